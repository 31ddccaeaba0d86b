// Package plugintest provides a fake API server and a fake kube-scheduler for the tests
// and benchmarks of package plugins. This module cannot import the real ones;
// scheduler/integration tests against those.
//
// A method that fails ends the test.
package plugintest

// Package integration contains only tests and benchmarks. They run kallot-scheduler, the
// Overcommitter and a ConfigFactory against a real control plane; see package testcluster.
package integration

// +k8s:deepcopy-gen=package

// Package agent holds the object in which Katalyst's node agent reports to
// package overcommit. It is a separate package because it has an API group of its own.
package agent

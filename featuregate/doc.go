// Package featuregate selects the optional parts of Dynamic Resource Allocation,
// and parses that selection from Kubernetes feature gate names.
//
// [Features] is a plain value that callers pass to the allocator. The package
// has no state and reads no process-wide gate, so allocators with different
// features can run side by side. Give an allocator the features of the
// kube-scheduler whose results it should predict: [Default] for a scheduler
// without feature gates, or [Parse] of that scheduler's DRA gates.
//
// The fields and defaults are those of Kubernetes 1.38, or of 1.37 under the
// build tag kube137.
package featuregate

// Package manifest reads Kubernetes objects from YAML and JSON: handwritten files,
// Helm output and the output of kubectl get.
//
// [Load] returns the objects as an API server would store them, in the fields that
// affect scheduling: typed, defaulted, and for resource.k8s.io converted to v1.
// Kinds that do not affect scheduling are skipped. Ambiguous or invalid input is an
// error that names the file, the object and the field.
//
// # Order and ownership
//
// Objects are returned in the order of the paths, then of their position in the
// file. The caller owns them, and may modify them unless it sets [Loader.ReadOnly].
// The helpers ([Of], [Nodes], [PendingClaims], [Classes], [SampledReports] and
// others) never modify them, and return the same pointers where possible.
//
// # Concurrency and cost
//
// All functions are safe for concurrent use. Documents and List items are
// decoded on all processors, and no goroutine outlives the call. Time and
// memory are linear in the input. If a file exceeds 256 MiB, or another limit in
// docs/limits.md, reading stops with [ErrLimit].
package manifest

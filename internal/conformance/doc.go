// Package conformance runs upstream's own table of allocator tests against
// kallot.
//
// The table is internal to k8s.io/dynamic-resource-allocation/structured. Go lets
// any package below that path import it, so this is a module of its own with such
// a path. It is never published. These commands run it on 1.38 and on 1.37:
//
//	go -C internal/conformance test ./...
//	hack/kube137 go -C internal/conformance test ./...
package conformance

// Package testcluster runs tests against a real control plane on loopback: etcd,
// kube-apiserver and the resource-claim controller, built from the tool lines of this
// module's go.mod and kept in Go's build cache.
//
// The scheduler is the test binary itself, run as another process (see [RunTestsOrScheduler]), so it
// needs no second link step and runs under the race detector when the tests do. It has the
// permissions that the manifests in deploy grant.
//
// There is no kubelet: a bound pod stays Pending, and is deleted immediately. There is no
// garbage collector either, and namespaces are never deleted.
//
// Tests share one control plane, so they must not be parallel. They must run in a direct
// subdirectory of the module's root; see [GetModuleFilePath].
package testcluster

// Package dracompat isolates the differences between the DRA APIs of Kubernetes
// 1.38, the default, and Kubernetes 1.37, which the build tag kube137 selects.
//
// It has type aliases, accessors, and one constant for each allocation rule that
// differs, so that the search, the verifier and the explanations are written
// once. To drop 1.37, delete the *_kube137.go files and inline the constants.
package dracompat

// Package rules implements the standard placement rules, and one rule for each
// algorithm of the library. [NewRegistry] registers them under the names of
// kube-scheduler's plugins.
//
// The standard rules return the filter results and scores of Kubernetes 1.37. A rule is
// skipped while the cluster has none of its objects. Ordering, concurrency and
// ownership are those of package placement. Each rule takes constant time per node,
// except for inter-pod affinity and topology spread, which first iterate over the pods
// that their selectors match, and claims, which search the node's devices.
package rules

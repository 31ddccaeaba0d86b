// Package placement combines scheduling rules and places pods without an API server.
//
// A [Registry] stores rules by name, and compiles a provider, a Policy or a
// KubeSchedulerConfiguration into an immutable [Profile]. A [Cluster] is a snapshot of
// nodes and pods with the state of the profile's rules. A [Simulator] places pods on
// it, drains nodes, preempts, and reverts those changes. Package rules provides a
// registry with the standard rules.
//
// # Rules
//
// A [Rule] decodes a pod once and returns [Steps], closures that filter, score and
// reserve. Through optional interfaces it receives events, is forked, sorts the queue,
// groups pods and edits nodes. A scheduler with its own scheduling loop calls the same
// rules through [Attempt].
//
// # Ordering
//
// Pods are placed by priority and then in input order. Rules run in registration order,
// except that a rule runs after its [Definition.RunsAfter]. Ties in score are broken by
// node name. The result depends neither on the order of events nor on the cache. The
// current time is a parameter.
//
// # Concurrency and ownership
//
// A Profile is safe for concurrent use. A Cluster or Simulator is not, but a fork may
// be used by another goroutine. Objects are retained and never modified, and callers
// must not modify them either.
//
// # Cost
//
// The first pod of an equivalence class takes time linear in the node count. For later
// pods, rules with a [Steps.Key] evaluate only the nodes that have changed, and a pod
// that fits its hinted node costs one filter call. A fork takes constant time, and the
// first change after it copies one word for every 64 nodes.
package placement

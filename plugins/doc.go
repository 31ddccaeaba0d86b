// Package plugins runs the library's rules in a cluster.
//
// A [Set] adapts rules to kube-scheduler plugins. It imports only
// k8s.io/kube-scheduler/framework; the scheduler module links it into kube-scheduler. An
// [Overcommitter] scales the capacity of nodes. A [ConfigFactory] keeps a placement
// cluster and an Inventory in sync with informers, for a scheduler with its own scheduling
// loop. docs/plugins.md lists the CRDs and permissions that each requires, and
// docs/scheduler-preemption.md describes the plugin [KallotPreemption].
//
// # Ordering
//
// No scheduling cycle starts until every informer has synced. A cycle sees a constant
// state, because events are deferred until Reserve. If a controller or the clock changes
// the cluster earlier, the cycle continues on a fork, and Reserve evaluates the selected
// node again on the live cluster. No scheduling cycle waits for an API request.
//
// PreBind writes the allocated CPUs, devices and reservation to the pod's annotations,
// from which a restarted scheduler rebuilds its state.
//
// # Concurrency and ownership
//
// A Set's factories must be called from one goroutine, as kube-scheduler does. Everything
// else is safe for concurrent use. Goroutines stop when the context passed to the factory
// or to Run is canceled. Objects from informers are retained and never modified.
//
// A Set starts to write status, place reservations and revoke pods when the scheduler's
// informers start. With leader election, set delayCacheUntilActive so that only the leader
// does.
//
// # Cost
//
// While no rule has objects, PreFilter returns Skip without locking the cluster, and
// Reserve only assumes the pod. Otherwise a cycle usually costs one call of each rule's
// Prepare, and a plugin whose rule does not apply to the pod is skipped. The results of
// Filter and Score are cached by [placement.Steps.Key] until the node, its pods or an
// object that they depend on changes, and for about one second at most. A preemption dry
// run forks the cluster only if a rule's result for the node can change. Re-evaluating
// unschedulable pods uses at most 10% of one core. Status is compared in memory twice a
// second, in time linear in the number of quotas, pod groups and reservations, and only
// changes are written.
package plugins

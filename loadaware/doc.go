// +groupName=slo.koordinator.sh
// +versionName=v1alpha1

// Package loadaware filters and scores nodes by their measured usage, plus the
// estimated usage of pods that the measurement does not include yet.
//
// Add nodes, pods and [NodeMetric] reports to a [Ledger]. Decode a pod with
// [Ledger.Prepare], evaluate one node with [Ledger.Filter] and [Ledger.Score] or
// all nodes with [Ledger.Rank], and call [Ledger.Reserve] on the selected node so
// that its load includes the pod. Without Koordinator's node agent, a [History]
// builds the reports from usage samples or from metrics.k8s.io.
//
// # Ordering
//
// Events may arrive in any order and more than once. The only order-dependent
// state is the time at which a pod was first observed on its node, which
// substitutes for a missing PodScheduled condition. The package reads no clock.
//
// # Concurrency and ownership
//
// All methods are safe for concurrent use, and a [Prepared] is immutable.
// Arguments are not modified, and API objects are not retained.
//
// # Cost
//
// Filter, Score, a pod event and a node event take time linear in the number of
// tracked resources. A report also takes time linear in the pods of its node.
// Filter, Score and Rank do not allocate. Arithmetic is exact up to 2^63-1 units.
package loadaware

// +groupName=overcommit.katalyst.kubewharf.io
// +versionName=v1alpha1

// Package overcommit scales the allocatable cpu and memory of nodes above their
// physical capacity.
//
// A [NodeOvercommitConfig] assigns ratios to a pool of nodes. A [Ledger] caches
// configs, nodes, pods and the reports of node agents, and computes:
//
//   - Which config applies to which node: [Ledger.Match].
//   - The annotations and status of a node: [Ledger.Annotations] for a controller,
//     [Ledger.ScaleUpdate] for an admission webhook on node status, and
//     [Ledger.Scale] for a simulation.
//   - Whether a pod fits, given that pinned CPUs cannot be overcommitted:
//     [Ledger.Filter]. It runs in addition to the NodeResourcesFit check of
//     requests against the scaled allocatable.
//
// [Ratio], [RatiosAt], [RealtimeRatio] and [PinnedCPUs] need no ledger. The types
// and annotations are those of Katalyst.
//
// # Ordering
//
// Events may arrive in any order and more than once. If several configs select one
// pool, the newest applies, with ties broken by name. The package reads no clock.
//
// # Concurrency and ownership
//
// All methods are safe for concurrent use, and a [Prepared] is immutable.
// Arguments are not modified, and API objects are not retained.
//
// # Cost
//
// The cost of an event or of a query on one node is independent of the cluster
// size. Match also sorts the node names that it returns. Filter does not allocate.
// Ratios are exact decimals, and results saturate at 2^63-1 units.
package overcommit

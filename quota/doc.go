// +groupName=scheduling.sigs.k8s.io
// +versionName=v1alpha1

// Package quota shares a cluster among a tree of groups, each with a guaranteed
// min and a hard max. It reads Koordinator's ElasticQuota objects, labels and
// annotations.
//
// A [Ledger] receives quotas, nodes and pods, including pending pods, which count
// as demand. From them it computes each group's runtime, or current limit: its
// min up to its demand, plus a weighted share of what its siblings do not use. A
// scheduler then calls
//
//   - [Ledger.Order] or [Ledger.Load] to sort its queue;
//   - [Ledger.Admit] or [Ledger.AdmitGang] before it filters nodes, followed by
//     [Ledger.Reserve] and, on failure, [Ledger.Release];
//   - [Ledger.Reclaim] and then [Ledger.Preempt] to select victims on a node, or
//     [Ledger.Displace] for a preemptor that is charged to no group;
//   - [Ledger.Revoke], periodically, to evict from groups that have exceeded
//     their runtime for too long.
//
// # Devices
//
// DRA devices are charged in plain values, so the package needs no CEL and no
// allocator. [Ledger.ComputeCharge] and [Ledger.ComputePoolTotal] convert devices to
// quota keys, and [Ledger.SetClaim] and [Ledger.SetCapacity] store the amounts.
// [Ledger.GetHeadroom] returns the limit for an allocator's search, and
// [Ledger.TryReserve] tests and reserves its result.
//
// # Ordering
//
// Events are idempotent and may arrive in any order. Results depend only on the
// latest objects, with ties broken by name. The exceptions are reserved pods, the
// timers of Revoke, and a quota that conflicts with the tree: the groups that
// were set first stay active.
//
// # Concurrency and ownership
//
// All methods may be called concurrently. Admit and Reserve are two steps, so admit
// and reserve one pod before the next, as a scheduling cycle does, or use
// TryReserve. Inputs are never changed. The ledger keeps the pods that it is given,
// and no other object.
//
// # Cost
//
// For a prepared pod, an event or an admission costs the depth of its group times
// the group's resources, and allocates only when the ledger grows or has just
// been forked. Runtimes are computed lazily. If a parent's runtime covers the
// demand of all its children, nothing is distributed; otherwise the first query
// after a change in demand redistributes it, in a few passes over the siblings. A
// new quota costs its depth and the pods that move to it. While edits are
// deferred, a quota event may also cost the subtrees of those groups. Fork takes
// constant time.
//
// A claim event also costs the claim's consumers or, while it is pending, the pods
// that reference it. So does an event of one of those pods. The first
// scheduling.x-k8s.io quota of a namespace reads every pod that has LabelName.
package quota

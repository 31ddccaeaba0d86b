// +groupName=scheduling.koordinator.sh
// +versionName=v1alpha1

// Package reservation reserves node capacity for pods that do not exist yet.
//
// A [Reservation] is scheduled like a pod. From then on only its owners may use
// the capacity. A [Ledger] tracks the reserved amounts in addition to the
// scheduler's own pod accounting, which it reads through [Node]. For each
// resource:
//
//	reserved = size - requests of the owners, at least 0
//	usable   = reserved - the amount in AnnotationSetAside, at least 0
//	free     = allocatable - requests of all pods - reserved of all reservations
//
// A pod may use what is free, and what is usable in one reservation that it owns.
//
// # Ordering
//
// Events may arrive in any order and more than once. The state then equals a
// rebuild from the objects at the time last passed to [Ledger.Expire], except for
// results of [Ledger.Reserve] that are not yet observed. Ties go to the smallest
// name.
//
// # Concurrency and ownership
//
// A Ledger is safe for concurrent use. Arguments are not changed. The ledger
// keeps each Reservation and a [Prepared] keeps its pod, so the caller must not
// change those afterwards.
//
// # Cost
//
// Owners are indexed, so [Ledger.Prepare] takes time proportional to the pod's
// labels and to the reservations that it might own. For a pod that owns none,
// [Ledger.Filter] is one lookup and one comparison per resource, for any number
// of reservations. Filter and Score allocate nothing. An event takes time
// proportional to the resources of one reservation.
package reservation

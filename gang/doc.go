// +groupName=scheduling.sigs.k8s.io
// +versionName=v1alpha1

// Package gang schedules groups of pods all together or not at all.
//
// A [Ledger] is a state machine. Its inputs are pods, PodGroups, scheduling
// attempts and the time; its outputs are [Actions] for the scheduler to execute.
// A scheduler calls it in this order for each pod:
//
//	Gate       PreEnqueue: whether the pod may enter the queue
//	Try        PreFilter: whether it should be scheduled now
//	CheckRoom  PreFilter: whether free capacity suffices for its group
//	Fail       PostFilter: it has no feasible node, or
//	Permit     it has a node, and waits until the group is ready
//	Release    Unreserve: it lost that node
//
// The scheduler calls [Ledger.Expire] at [Ledger.NextDeadline]. [Ledger.Why]
// returns the reason why a member is not yet allowed.
//
// A gang is a set of pods with a minimum. A group is a set of gangs that start
// together; most are one gang. Gangs are declared by Koordinator's annotations,
// by a [PodGroup] of either scheduler-plugins API group, or by Kubernetes' own
// PodGroup.
//
// # Ordering
//
// Events may arrive in any order and more than once. The state then equals a
// rebuild from the objects, except for what depends on history: the pods waiting
// at Permit, timers, failed attempts, whether a group was once satisfied, and
// which settings were seen first if the pods of a gang declare different ones.
// Lists of pods are sorted by namespace and name.
//
// # Concurrency and ownership
//
// A Ledger is safe for concurrent use. Arguments are not changed and API objects
// are not kept. Results belong to the caller.
//
// # Cost
//
// An event takes a few hash lookups whatever the size of the gang, plus the time
// to list the pods in its Actions. After Min pods have succeeded, a pod event may
// also read each unbound member once. [Ledger.CheckRoom] reads each pending member
// once, and each node once per distinct request.
package gang

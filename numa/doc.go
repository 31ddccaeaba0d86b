// +groupName=topology.node.k8s.io
// +versionName=v1alpha1

// Package numa selects NUMA zones and exclusive CPUs for pods.
//
// The result is only a pod annotation. A node agent must enforce it: an unmodified
// kubelet ignores the annotation and selects CPUs itself.
//
// There are three entry points. A [Ledger] tracks nodes, topologies and pods, and
// filters, scores and reserves for a scheduler. [Solve] selects zones from integer
// amounts, for CPUs, memory and devices at once. [Topology.PickCPUs] selects CPUs
// on one machine.
//
// # Ordering
//
// Equal input gives equal results. Zone sets are ordered by width (the number of
// zones), then by score, then by lowest IDs. Ties among CPUs also go to the lowest
// IDs. Events may arrive in any order.
//
// # Concurrency and ownership
//
// Everything is safe for concurrent use. A [Topology], a [Prepared] and a [CPUSet]
// are immutable. Arguments are not modified, and API objects are not retained.
//
// # Cost
//
// Filter and Score read counters and do not allocate. If the pod fits in one zone,
// their time is proportional to zones times resources; [Solve] gives the bound for
// wider sets. The time of an event is proportional to the pods and cores of one
// node, unless it is a Pod or Node update that changes no field that is read here.
package numa

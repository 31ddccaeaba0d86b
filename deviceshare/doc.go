// +groupName=scheduling.koordinator.sh
// +versionName=v1alpha1

// Package deviceshare allocates individual GPUs, RDMA NICs and FPGAs to pods,
// whole or in part, from Koordinator's Device objects.
//
// The result is an annotation. A node agent must enforce it: an unmodified kubelet
// ignores it, and this package does not limit a container's use of a device.
//
// Send Devices, Nodes and Pods to a [Ledger], in any order. Call [Ledger.Prepare]
// once for each pod, [Ledger.Filter] and [Ledger.Score] for each node, and
// [Ledger.Reserve] for the selected node. Write the [Allocation] to the pod before
// binding it; a new ledger is rebuilt from those annotations. To align devices
// with a pod's CPUs and memory, pass a [Provider] to package numa.
//
// # Order
//
// GPUs are selected from the node's partition table if it has one, else from the
// narrowest PCIe switch or NUMA zone that has enough, preferring one that is in
// use, else by score. Other devices are selected by score. Ties go to the lowest
// minor, so the same state gives the same result. docs/deviceshare.md has the full
// rules.
//
// # Concurrency and ownership
//
// A Ledger is safe for concurrent use, and so is a [Prepared]. Arguments are
// neither modified nor retained, and the caller owns the results.
//
// # Cost
//
// Filter and Score do not allocate memory. For most pods they take one pass over
// the node's devices of the requested types. A required partition costs at most
// the square of the table's size. Devices that must share PCIe switches are found
// by an exact search that is polynomial in the number of devices. An event takes
// time linear in the number of pods that request devices on its node.
package deviceshare

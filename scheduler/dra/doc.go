// Package dra is a kube-scheduler plugin that allocates devices with an
// [allocator.Inventory], in place of the in-tree DynamicResources plugin. It requires
// Kubernetes 1.37, so build it with -tags kube137.
//
// It wraps the in-tree plugin. The Inventory filters and scores nodes and selects the
// devices, for claims, extended resources and pod groups alike. Queueing, the checks of
// allocated claims, binding and deallocation are those of the in-tree plugin.
//
// In kube-scheduler, informers update the Inventory. With any other SharedDRAManager, such
// as the cluster autoscaler's snapshot, each cycle reads the manager's lists.
//
// Every cycle is delegated to the in-tree plugin if the feature DRANodeAllocatableResources
// is enabled, or if another profile of the same scheduler enables DynamicResources.
//
// A search that reaches its time or step limit leaves the result for that node unknown. If
// no other node fits, the pod stays pending and preempts nothing.
package dra

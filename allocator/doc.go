// Package allocator allocates devices to Kubernetes ResourceClaims.
//
// It returns the results of k8s.io/dynamic-resource-allocation/structured v0.38.0,
// device for device, and has the same names, so a caller switches by changing an
// import. Under the build tag kube137 it matches v0.37.4 instead. The few cases in
// which it differs are listed in docs/allocator.md.
//
// # Entry points
//
// [NewAllocator] takes a snapshot of a cluster, for one pod. An [Inventory] is
// updated by events instead, which makes each query far cheaper, and it supports
// more queries:
//
//   - whether claims fit: [Inventory.Fits]
//   - why they do not: [Inventory.Explain] and [Inventory.ExplainNodes]
//   - how many copies fit: [Inventory.Copies]
//   - several pods together: [Inventory.AllocateGang]
//   - which claims to preempt: [Inventory.Victims]
//   - the devices with the least fragmentation: [Inventory.Pack]
//   - simulation: [Inventory.Fork] and [Inventory.CopyNode]
//
// [Verify] checks an allocation from any allocator.
//
// # Order
//
// The result is the first solution in this order: claims, requests and
// alternatives as given; pools by driver and name, those with binding conditions
// last; slices by name; devices as listed. Only share IDs are random.
//
// # Outcomes
//
// The claims fit; or they do not, which is no error; or there is an error. An
// [ErrFailedAllocationOnNode] concerns one node. Any other error names the invalid
// object and field, or is the context's. Wording may change between releases.
//
// # Cost
//
// Most claims cost one pass over a node's devices. Allocation is NP-hard, so
// some cost more; a search stops when its context ends, or with [ErrSearchLimit].
//
// Everything here is safe for concurrent use, and no input is ever changed.
package allocator

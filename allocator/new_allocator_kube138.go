//go:build !kube137

package allocator

import (
	"context"

	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
)

// NewAllocator returns an Allocator over a snapshot of a cluster. It is cheap
// enough to call for every pod: it only indexes the slices by node, and reads a
// node's devices when Allocate is called for that node.
//
// Convert each slice once, with [draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice].
// Under the build tag kube137, slices has the resource/v1 type instead.
//
// state and slices must not change while the allocator is in use. Pass the same
// celCache to every allocator, because selector results are cached for as long as
// celCache lives. If celCache is nil, the allocator creates its own.
//
// An [Inventory] is faster for a caller that receives changes as events.
func NewAllocator(_ context.Context, features Features, state AllocatedState, classes DeviceClassLister,
	slices []*draapi.ResourceSlice, celCache *cel.Cache,
) (Allocator, error) {
	return newSnapshotAllocator(features, state, classes, slices, celCache)
}

// SetConvertedSlice is [Inventory.SetSlice] for a slice that is already converted,
// as upstream's informer and tracker deliver it. It does not exist under the build
// tag kube137.
func (inv *Inventory) SetConvertedSlice(slice *draapi.ResourceSlice) error {
	return inv.storeSlice(slice)
}

//go:build kube137

package allocator

import (
	"context"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
)

// NewAllocator returns an Allocator over a snapshot of a cluster. It is cheap
// enough to call for every pod: it only indexes the slices by node, and reads a
// node's devices when Allocate is called for that node.
//
// state and slices must not change while the allocator is in use. Pass the same
// celCache to every allocator, because selector results are cached for as long as
// celCache lives. If celCache is nil, the allocator creates its own.
//
// An [Inventory] is faster for a caller that receives changes as events.
func NewAllocator(_ context.Context, features Features, state AllocatedState, classes DeviceClassLister,
	slices []*resourceapi.ResourceSlice, celCache *cel.Cache,
) (Allocator, error) {
	return newSnapshotAllocator(features, state, classes, slices, celCache)
}

package rules

import (
	"slices"
	"sync"
	"sync/atomic"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/cow"
)

// A crossNodeDependencyIndex tracks the cross-node pools, in which an allocation on one node can
// change the free capacity of another: through a device that is accessible from both, or through
// a counter set that devices of both consume.
type crossNodeDependencyIndex struct {
	refCountsByCrossNodePool          cow.Map[allocator.PoolName, int] // counts its multi-node slices and shared counter sets
	multiNodeOrCounterConsumingSlices cow.Map[string, sliceSummary]
	sliceCountsByCounterSetAndNode    cow.Map[counterSetName, cow.Map[string, int]] // by node, the number of slices that consume the set

	// isCrossNodeByClassName caches mayClassSelectCrossNodeDevice. Forks share it until a slice
	// or a class changes.
	isCrossNodeByClassName *sync.Map
	// deallocationVersion is constant while devices of cross-node pools are only allocated. No
	// two forks have the same value, because they share deallocationVersionCounter.
	deallocationVersion        int64
	deallocationVersionCounter *atomic.Int64
}

// A sliceSummary has the fields of a ResourceSlice that the index reads, so that it does not
// retain the devices.
type sliceSummary struct {
	pool                allocator.PoolName
	nodeName            *string
	consumedCounterSets []string
}

type counterSetName struct {
	pool allocator.PoolName
	name string
}

func (x *crossNodeDependencyIndex) setSlice(owner *cow.Owner, slice *resourceapi.ResourceSlice) {
	x.removeSlice(owner, slice.Name)
	summary := sliceSummary{getSlicePool(slice), slice.Spec.NodeName, listConsumedCounterSets(slice)}
	if summary.nodeName == nil || len(summary.consumedCounterSets) > 0 {
		x.updateSliceCounts(owner, summary, 1)
		x.multiNodeOrCounterConsumingSlices.Set(owner, slice.Name, summary)
	}
	x.resetClassCache()
}

func (x *crossNodeDependencyIndex) removeSlice(owner *cow.Owner, name string) {
	if slice, ok := x.multiNodeOrCounterConsumingSlices.Get(name); ok {
		x.updateSliceCounts(owner, slice, -1)
		x.multiNodeOrCounterConsumingSlices.Delete(owner, name)
	}
	x.resetClassCache()
}

// updateSliceCounts adds delta, which is 1 or -1, to the counts of slice.
func (x *crossNodeDependencyIndex) updateSliceCounts(owner *cow.Owner, slice sliceSummary, delta int) {
	nodeName := slice.nodeName
	if nodeName == nil {
		cow.AddToCount(owner, &x.refCountsByCrossNodePool, slice.pool, delta)
		return
	}
	for _, name := range slice.consumedCounterSets {
		set := counterSetName{slice.pool, name}
		sliceCountsByNode := x.sliceCountsByCounterSetAndNode.EditOrAdd(owner, set)
		wasShared := sliceCountsByNode.Len() > 1
		cow.AddToCount(owner, sliceCountsByNode, *nodeName, delta)
		if isShared := sliceCountsByNode.Len() > 1; isShared != wasShared {
			cow.AddToCount(owner, &x.refCountsByCrossNodePool, slice.pool, delta)
		}
		if sliceCountsByNode.Len() == 0 {
			x.sliceCountsByCounterSetAndNode.Delete(owner, set)
		}
	}
}

func (x *crossNodeDependencyIndex) hasCrossNodePools() bool {
	return x.refCountsByCrossNodePool.Len() > 0
}

func (x *crossNodeDependencyIndex) resetClassCache() {
	if x.hasCrossNodePools() {
		x.isCrossNodeByClassName = new(sync.Map)
	}
}

func (x *crossNodeDependencyIndex) advanceDeallocationVersion() {
	x.deallocationVersion = x.deallocationVersionCounter.Add(1)
}

// recordDeallocation is called when allocation, which may be nil, is removed or replaced.
func (x *crossNodeDependencyIndex) recordDeallocation(allocation *resourceapi.AllocationResult) {
	if allocation == nil || !x.hasCrossNodePools() {
		return
	}
	for i := range allocation.Devices.Results {
		if _, isCrossNode := x.refCountsByCrossNodePool.Get(getResultPool(&allocation.Devices.Results[i])); isCrossNode {
			x.advanceDeallocationVersion()
			return
		}
	}
}

// mayClaimsUseCrossNodeDevices returns false if only the allocations on a node decide whether
// claims fit that node.
func (r *claimsRule) mayClaimsUseCrossNodeDevices(claims []*resourceapi.ResourceClaim) bool {
	return r.crossNodeIndex.hasCrossNodePools() && slices.ContainsFunc(claims, func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(listRequestedClassNames(claim), r.mayClassSelectCrossNodeDevice)
	})
}

// mayReservationsUseCrossNodeDevices returns false if only the events of a node can change the
// devices that are reserved on it.
func (r *claimsRule) mayReservationsUseCrossNodeDevices() bool {
	if r.crossNodeIndex.hasCrossNodePools() && r.claimStateByReservation.Len() > 0 {
		for className := range r.classNamesEverRequestedByPlaceholders.All() {
			if r.mayClassSelectCrossNodeDevice(className) {
				return true
			}
		}
	}
	return false
}

// mayClassSelectCrossNodeDevice requires that there are cross-node pools.
func (r *claimsRule) mayClassSelectCrossNodeDevice(className string) bool {
	index := &r.crossNodeIndex
	if cached, ok := index.isCrossNodeByClassName.Load(className); ok {
		return cached.(bool)
	}
	if _, exists := r.classesByName.Get(className); !exists { // It is not cached, so that names do not leak.
		return true
	}
	isCrossNode := false
	for pool := range index.refCountsByCrossNodePool.All() {
		if !r.inventory.IsPoolRejectedByClass(pool, className) {
			isCrossNode = true
			break
		}
	}
	index.isCrossNodeByClassName.Store(className, isCrossNode)
	return isCrossNode
}

func listRequestedClassNames(claim *resourceapi.ResourceClaim) (classNames []string) {
	for i := range claim.Spec.Devices.Requests {
		for _, alternative := range listAlternatives(&claim.Spec.Devices.Requests[i]) {
			classNames = append(classNames, alternative.className)
		}
	}
	return classNames
}

func listConsumedCounterSets(slice *resourceapi.ResourceSlice) (names []string) {
	for i := range slice.Spec.Devices {
		for _, consumption := range slice.Spec.Devices[i].ConsumesCounters {
			names = append(names, consumption.CounterSet)
		}
	}
	slices.Sort(names)
	return slices.Clone(slices.Compact(names)) // without the capacity for duplicates
}

package allocator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// A snapshotAllocator is the Allocator that NewAllocator returns. A pod usually
// tries a node once, so node-local pools are compiled into scratch space and
// discarded. Multi-node pools are compiled once and kept.
type snapshotAllocator struct {
	engine  searchEngine
	state   AllocatedState
	classes DeviceClassLister

	// The slices that name one node form a linked list of indexes plus one, from
	// the last slice to the first.
	slices                       []*dracompat.Slice
	lastSliceOneBasedIndexByNode map[string]int32
	previousSliceOneBasedIndexes []int32

	// multiNodePools has the pools with a slice that names no node.
	multiNodePools   []*multiNodePool
	multiNodePoolIDs sets.Set[poolID]
	multiNodeIndex   multiNodePoolIndex

	// These indexes are built when a node first needs them.
	summariesOnce, sharedDevicesOnce, resultConsumptionsOnce sync.Once
	summariesByPool                                          map[poolID]*poolSummary
	sharedDevices                                            sets.Set[DeviceID]
	resultConsumptionsByPool                                 map[poolID][]resultCounterConsumption
}

// A multiNodePool is a catalog with the usage of each of its compiled pools.
type multiNodePool struct {
	catalog             *sliceCatalog
	usageByCompiledPool boundedFIFOCache[*compiledPool, poolUsage]
}

// snapshotBuffers is the scratch space of a snapshotAllocator for one node.
type snapshotBuffers struct {
	slices []*dracompat.Slice
	pools  []*reusableCompiledPool
	// unselectablePoolSlices has the slices of each pool that no request can select from.
	unselectablePoolSlices [][]*dracompat.Slice
}

// A reusableCompiledPool is reused from node to node.
type reusableCompiledPool struct {
	pool  compiledPool
	usage poolUsage
	// previousNodeDeviceNames has the last node's device names, which the next node mostly shares.
	previousNodeDeviceNames []draapi.UniqueString
}

func newSnapshotAllocator(features Features, state AllocatedState, classes DeviceClassLister, slices []*dracompat.Slice, celCache *cel.Cache) (Allocator, error) {
	a := &snapshotAllocator{
		state:                        state,
		classes:                      classes,
		slices:                       slices,
		lastSliceOneBasedIndexByNode: make(map[string]int32, len(slices)/2),
		previousSliceOneBasedIndexes: make([]int32, len(slices)),
	}
	for i, slice := range slices {
		if slice == nil {
			return nil, fmt.Errorf("slices[%d] is nil", i)
		}
	}
	// The slices of a node are usually adjacent, so the map is updated once for each run.
	for start := 0; start < len(slices); {
		node := getNodeName(slices[start])
		a.previousSliceOneBasedIndexes[start] = a.lastSliceOneBasedIndexByNode[node]
		end := start + 1
		for ; end < len(slices) && getNodeName(slices[end]) == node; end++ {
			a.previousSliceOneBasedIndexes[end] = int32(end)
		}
		a.lastSliceOneBasedIndexByNode[node] = int32(end)
		start = end
	}
	a.engine.config = newEngineConfig(features, celCache)
	if a.lastSliceOneBasedIndexByNode[""] != 0 {
		a.indexMultiNodePools()
	}
	return a, nil
}

func getNodeName(slice *dracompat.Slice) string { return ptr.Deref(slice.Spec.NodeName, "") }

// GetStats implements [AllocatorExtended].
func (a *snapshotAllocator) GetStats() Stats { return a.engine.getStats() }

// Allocate implements [Allocator].
func (a *snapshotAllocator) Allocate(ctx context.Context, node *v1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	s, err := a.engine.acquireSearch(ctx, node)
	if err != nil {
		return nil, err
	}
	defer a.engine.releaseSearch(s)
	planErr := s.buildPlan(claims, a.classes)
	if err := a.gatherPools(s); err != nil {
		return nil, err
	}
	if planErr != nil {
		return nil, s.addPoolErrorToPlanError(planErr)
	}
	results, err := s.allocateClaims()
	if results != nil || err != nil {
		return results, err
	}
	// An invalid pool is an error for claims that do not fit, even if they could not use it.
	for _, poolSlices := range s.snapshotBuffers.unselectablePoolSlices {
		if pool := &a.compileLocalPool(s, poolSlices).pool; pool.isInvalid() {
			return nil, &poolError{report: pool.makeProblemReport()}
		}
	}
	return nil, nil
}

// appendNodeSlices appends the slices on nodeName, in the caller's order.
func (a *snapshotAllocator) appendNodeSlices(list []*dracompat.Slice, nodeName string) []*dracompat.Slice {
	for i := a.lastSliceOneBasedIndexByNode[nodeName]; i != 0; i = a.previousSliceOneBasedIndexes[i-1] {
		list = append(list, a.slices[i-1])
	}
	slices.Reverse(list)
	return list
}

func (a *snapshotAllocator) indexMultiNodePools() {
	a.multiNodePoolIDs = sets.New[poolID]()
	members := map[poolID][]*dracompat.Slice{}
	var order []poolID
	for _, slice := range a.appendNodeSlices(nil, "") {
		if id := getPoolID(slice); !a.multiNodePoolIDs.Has(id) {
			a.multiNodePoolIDs.Insert(id)
			order = append(order, id)
		}
	}
	for _, slice := range a.slices {
		if id := getPoolID(slice); a.multiNodePoolIDs.Has(id) {
			members[id] = append(members[id], slice)
		}
	}
	var keys []nodeIndexKey
	owner := cow.NewOwner()
	for i, id := range order {
		catalog := newSliceCatalog(a.engine.config.features, members[id])
		a.multiNodePools = append(a.multiNodePools, &multiNodePool{catalog: catalog})
		for _, scopes := range catalog.scopesBySlice {
			keys = appendNodeIndexKeys(keys[:0], scopes)
			a.multiNodeIndex.updatePoolRefCounts(owner, int32(i), keys, +1)
		}
	}
}

// gatherPools adds the pools that the node of s can use to s.devices.
func (a *snapshotAllocator) gatherPools(s *nodeSearch) error {
	a.gatherLocalPools(s)
	s.poolIndexBuffer = a.multiNodeIndex.appendCandidatePools(s.poolIndexBuffer[:0], s.node)
	for _, i := range s.poolIndexBuffer {
		multiNode := a.multiNodePools[i]
		pool, err := multiNode.catalog.getPoolForNode(s.node)
		if err != nil {
			return err
		}
		if pool == nil {
			continue
		}
		usage := multiNode.usageByCompiledPool.get(pool)
		if usage == nil {
			usage = new(poolUsage)
			a.computeUsage(usage, pool, make([]draapi.UniqueString, len(pool.devices)))
			multiNode.usageByCompiledPool.put(pool, usage)
		}
		s.devices.addPool(usage).isMultiNode = true
	}
	return nil
}

func (a *snapshotAllocator) gatherLocalPools(s *nodeSearch) {
	buffers := &s.snapshotBuffers
	buffers.slices = buffers.slices[:0]
	buffers.pools = buffers.pools[:0]
	buffers.unselectablePoolSlices = buffers.unselectablePoolSlices[:0]
	if s.node.Name == "" {
		return
	}
	buffers.slices = a.appendNodeSlices(buffers.slices, s.node.Name)
	local := buffers.slices
	if len(a.multiNodePools) > 0 {
		local = slices.DeleteFunc(local, func(slice *dracompat.Slice) bool { return a.multiNodePoolIDs.Has(getPoolID(slice)) })
	}
	slices.SortStableFunc(local, func(x, y *dracompat.Slice) int { return comparePoolIDs(getPoolID(x), getPoolID(y)) })
	for len(local) > 0 {
		id, count := getPoolID(local[0]), 1
		for count < len(local) && getPoolID(local[count]) == id {
			count++
		}
		if s.plan.rejectsDriver(id.driver) {
			buffers.unselectablePoolSlices = append(buffers.unselectablePoolSlices, local[:count])
		} else if compiled := a.compileLocalPool(s, local[:count]); !compiled.pool.isOutdatedForNode {
			compiled.previousNodeDeviceNames = scratch.Resize(compiled.previousNodeDeviceNames, len(compiled.pool.devices))
			a.computeUsage(&compiled.usage, &compiled.pool, compiled.previousNodeDeviceNames)
			s.devices.addPool(&compiled.usage)
		}
		local = local[count:]
	}
}

// compileLocalPool compiles the slices of one pool that name the node of s.
func (a *snapshotAllocator) compileLocalPool(s *nodeSearch, poolSlices []*dracompat.Slice) *reusableCompiledPool {
	slot := scratch.AppendReusedElement(&s.snapshotBuffers.pools)
	if *slot == nil {
		*slot = new(reusableCompiledPool)
	}
	pool, features := &(*slot).pool, a.engine.config.features
	needsMissingGate := func(slice *dracompat.Slice) bool { return getMissingGate(features, slice) != "" }
	// Finding a valueFrom takes a pass over every counter, which compiling makes
	// anyway. So a pool is compiled first, and filtered only if that finds a reason.
	if features.PartitionableDevices && (features.CompatibilityGroups || !slices.ContainsFunc(poolSlices, hasCompatibilityGroups)) {
		pool.compileSlices(features, poolSlices, a)
		if !pool.isOutdatedForNode && pool.errorMessage == "" && !pool.mayUseSharedConsumableCapacity || !slices.ContainsFunc(poolSlices, needsMissingGate) {
			return *slot
		}
	}
	pool.compileSlices(features, slices.DeleteFunc(poolSlices, needsMissingGate), a)
	return *slot
}

// getPoolSummary implements poolSummarizer.
func (a *snapshotAllocator) getPoolSummary(id poolID) *poolSummary {
	a.summariesOnce.Do(func() {
		a.summariesByPool = map[poolID]*poolSummary{}
		for _, slice := range a.slices {
			summary := a.summariesByPool[getPoolID(slice)]
			if summary == nil {
				summary = new(poolSummary)
				a.summariesByPool[getPoolID(slice)] = summary
			}
			summary.addSliceUnlessOutdated(slice)
		}
	})
	return a.summariesByPool[id].finalizeOnce(a.engine.config.features)
}

// computeUsage fills usage from the allocated state. internedNameHints has one likely
// interned name for each device, and is updated.
func (a *snapshotAllocator) computeUsage(usage *poolUsage, pool *compiledPool, internedNameHints []draapi.UniqueString) {
	usage.resetForPool(pool)
	state := &a.state
	hasShares := len(state.AllocatedSharedDeviceIDs)+len(state.AggregatedCapacity) > 0
	if hasShares || len(state.AllocatedDevices) > 0 {
		id := DeviceID{Driver: dracompat.InternName(pool.id.driver, draapi.NullUniqueString), Pool: dracompat.InternName(pool.id.name, draapi.NullUniqueString)}
		for deviceIndex := range pool.devices {
			device := &pool.devices[deviceIndex]
			internedNameHints[deviceIndex] = dracompat.InternName(device.name, internedNameHints[deviceIndex])
			id.Device = internedNameHints[deviceIndex]
			allocation := deviceAllocation{isExclusive: state.AllocatedDevices.Has(id)}
			if hasShares {
				allocation.consumedCapacity, allocation.isShared = state.AggregatedCapacity[id]
				// A share without capacity matters only for counters and for exclusive use.
				if !allocation.isShared && (len(device.fixedConsumption) > 0 || dracompat.ShareBlocksExclusiveUse && !pool.isShareable(deviceIndex)) {
					allocation.isShared = a.hasShare(id)
				}
			}
			if allocation.isExclusive || allocation.isShared {
				usage.setDeviceAllocation(deviceIndex, allocation)
			}
		}
	}
	if len(pool.counters.sets) > 0 {
		usage.computeCounterBalanceAndAvailability(nil, a.getResultConsumptions(pool.id))
	}
}

func (a *snapshotAllocator) hasShare(id DeviceID) bool {
	a.sharedDevicesOnce.Do(func() { a.sharedDevices = dracompat.GetSharedDevices(&a.state) })
	return a.sharedDevices.Has(id)
}

func (a *snapshotAllocator) getResultConsumptions(id poolID) []resultCounterConsumption {
	a.resultConsumptionsOnce.Do(func() {
		a.resultConsumptionsByPool = map[poolID][]resultCounterConsumption{}
		for device, record := range dracompat.IterateConsumedCounters(&a.state) {
			pool := makePoolID(device.Driver.String(), device.Pool.String())
			a.resultConsumptionsByPool[pool] = appendResultConsumptions(a.resultConsumptionsByPool[pool], record)
		}
	})
	return a.resultConsumptionsByPool[id]
}

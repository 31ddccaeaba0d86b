package allocator

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/dracompat"
)

// A poolRecord is an Inventory's state for one pool. Its owner may change it, and
// readers fill its caches.
type poolRecord struct {
	// nodeIndependentUsage caches the usage of a pool that is the same for every node that can access it.
	nodeIndependentUsage atomic.Pointer[poolUsage]
	id                   poolID
	multiNodeSliceCount  int32 // slices that name no node

	cowOwner            *cow.Owner
	slicesByName        cow.Map[string, *sliceRecord]
	allocatedDevices    cow.Map[dracompat.Name, *allocatedDevice]
	catalog             *atomic.Pointer[sliceCatalog]
	usageByCompiledPool boundedFIFOCache[*compiledPool, poolUsage] // if the pool differs between nodes

	// previousUsage is the usage from before devicesChangedSincePreviousUsage were edited. It saves a
	// large pool from looking up every device after each claim event.
	previousUsage                    *poolUsage
	devicesChangedSincePreviousUsage []dracompat.Name
}

// maxDeviceChangesForIncrementalUsage is the number of edits after which previousUsage is dropped.
const maxDeviceChangesForIncrementalUsage = 64

func (st *inventoryState) getPool(poolIndex int32) *poolRecord { return *st.pools.At(int(poolIndex)) }

// getOrCreatePoolAndClearUsage returns the record of a pool, without its cached usages. The caller
// changes it and then calls removePoolIfEmpty.
func (st *inventoryState) getOrCreatePoolAndClearUsage(id poolID) (poolIndex int32, record *poolRecord) {
	index, stored := st.pools.EditOrAdd(st.cowOwner, id)
	old := *stored
	switch {
	case old == nil:
		*stored = &poolRecord{cowOwner: st.cowOwner, id: id, catalog: new(atomic.Pointer[sliceCatalog])}
		return int32(index), *stored
	case !st.cowOwner.Owns(old.cowOwner):
		*stored = &poolRecord{
			cowOwner: st.cowOwner, id: old.id, multiNodeSliceCount: old.multiNodeSliceCount, slicesByName: old.slicesByName, allocatedDevices: old.allocatedDevices,
			catalog: old.catalog, previousUsage: old.previousUsage, devicesChangedSincePreviousUsage: slices.Clip(old.devicesChangedSincePreviousUsage),
		}
	}
	record = *stored
	if usage := old.nodeIndependentUsage.Load(); usage != nil || len(old.devicesChangedSincePreviousUsage) >= maxDeviceChangesForIncrementalUsage {
		record.previousUsage = usage
		record.devicesChangedSincePreviousUsage = nil
	}
	record.nodeIndependentUsage.Store(nil)
	record.usageByCompiledPool.clear()
	return int32(index), record
}

func (st *inventoryState) removePoolIfEmpty(record *poolRecord) {
	if record.slicesByName.Len() == 0 && record.allocatedDevices.Len() == 0 {
		st.pools.Delete(st.cowOwner, record.id)
	}
}

func (r *poolRecord) getOrBuildCatalog(features Features) *sliceCatalog {
	if catalog := r.catalog.Load(); catalog != nil {
		return catalog
	}
	members := make([]*dracompat.Slice, 0, r.slicesByName.Len())
	for _, slice := range r.slicesByName.All() {
		members = append(members, slice.api)
	}
	slices.SortFunc(members, func(a, b *dracompat.Slice) int { return cmp.Compare(a.Name, b.Name) })
	r.catalog.CompareAndSwap(nil, newSliceCatalog(features, members))
	return r.catalog.Load()
}

func (r *poolRecord) getDeviceAllocation(name dracompat.Name) deviceAllocation {
	device, ok := r.allocatedDevices.Get(name)
	if !ok {
		return deviceAllocation{}
	}
	return deviceAllocation{isExclusive: len(device.exclusiveResults) > 0, isShared: device.sharedResults.Len() > 0, consumedCapacity: device.consumedCapacity}
}

// getUsageForNode returns the usage of the part of the pool that is visible to node, or
// nil. Unless the pool has a multi-node slice, one of its slices must name node.
func (r *poolRecord) getUsageForNode(features Features, node *v1.Node) (*poolUsage, error) {
	catalog := r.getOrBuildCatalog(features)
	pool, err := catalog.getPoolForNode(node)
	if pool == nil {
		return nil, err
	}
	return r.getOrComputeUsage(catalog, pool), nil
}

func (r *poolRecord) getOrComputeUsage(catalog *sliceCatalog, pool *compiledPool) *poolUsage {
	if usage := cmp.Or(r.nodeIndependentUsage.Load(), r.usageByCompiledPool.get(pool)); usage != nil {
		return usage
	}
	usage := r.computeUsage(catalog, pool)
	if catalog.hasUniformNodeScope && (r.multiNodeSliceCount > 0) == (catalog.scopesBySlice[0][0].nodeName == "") {
		r.nodeIndependentUsage.Store(usage)
		return usage
	}
	return r.usageByCompiledPool.put(pool, usage)
}

// lastUsageID only generates unique IDs. No result depends on its value.
var lastUsageID atomic.Uint64

func (r *poolRecord) computeUsage(catalog *sliceCatalog, pool *compiledPool) *poolUsage {
	usage := &poolUsage{id: lastUsageID.Add(1)}
	updateDevice := func(deviceIndex int) {
		usage.setDeviceAllocation(deviceIndex, r.getDeviceAllocation(pool.devices[deviceIndex].name))
	}
	usage.resetForPool(pool)
	if r.previousUsage != nil && r.previousUsage.pool == pool {
		copy(usage.words, r.previousUsage.words)
		usage.consumedCapacityByDevice = slices.Clone(r.previousUsage.consumedCapacityByDevice)
		for _, name := range r.devicesChangedSincePreviousUsage {
			if deviceIndex := pool.findAccessibleDeviceIndex(name); deviceIndex >= 0 {
				updateDevice(deviceIndex)
			}
		}
	} else if r.allocatedDevices.Len() > 0 {
		for deviceIndex := range pool.accessibleDeviceCount {
			updateDevice(deviceIndex)
		}
	}
	for deviceIndex := pool.accessibleDeviceCount; deviceIndex < len(pool.devices); deviceIndex++ {
		updateDevice(deviceIndex)
	}
	if len(pool.counters.sets) == 0 {
		return usage
	}
	var recorded []resultCounterConsumption
	if dracompat.IsSharedConsumableCapacityEnabled(catalog.features) {
		for _, device := range r.allocatedDevices.All() {
			recorded = append(recorded, device.consumedCounters...)
		}
	}
	usage.computeCounterBalanceAndAvailability(r.getUnpublishedDeviceConsumption(catalog, pool), recorded)
	return usage
}

// getUnpublishedDeviceConsumption returns the fixed amounts of findUnpublishedDevices, in name order.
func (r *poolRecord) getUnpublishedDeviceConsumption(catalog *sliceCatalog, pool *compiledPool) (consumption []counterConsumption) {
	devices := r.findUnpublishedDevices(catalog, pool)
	if len(devices) == 0 {
		return nil
	}
	compareNames := func(a, b dracompat.Name) int { return cmp.Compare(dracompat.FormatName(a), dracompat.FormatName(b)) }
	for _, name := range slices.SortedFunc(maps.Keys(devices), compareNames) {
		for _, api := range devices[name].consumesCounters {
			if index := pool.counters.findSet(api.CounterSet); index >= 0 {
				set := &pool.counters.sets[index]
				// The error is for counters that were removed with the device, which are skipped.
				consumedAmounts, _ := set.appendFixedConsumedAmounts(nil, catalog.features, api.Counters, new(fixedConsumptionStatus))
				consumption = append(consumption, counterConsumption{index, set.getCompatibilityGroupMask(api.CompatibilityGroups), consumedAmounts})
			}
		}
	}
	return consumption
}

// findUnpublishedDevices returns the allocated devices that the driver no longer
// publishes. They still occupy the hardware.
func (r *poolRecord) findUnpublishedDevices(catalog *sliceCatalog, pool *compiledPool) (unpublishedDevices map[dracompat.Name]publishedConsumption) {
	for name, device := range r.allocatedDevices.All() {
		if pool.findAccessibleDeviceIndex(name) < 0 {
			if unpublishedDevices == nil {
				unpublishedDevices = map[dracompat.Name]publishedConsumption{}
			}
			unpublishedDevices[name] = device.lastPublishedConsumption
		}
	}
	if len(unpublishedDevices) == 0 {
		return nil
	}
	for _, slice := range catalog.slices {
		for i := range slice.Spec.Devices {
			device, generation := &slice.Spec.Devices[i], slice.Spec.Pool.Generation
			switch last, ok := unpublishedDevices[device.Name]; {
			case ok && generation >= pool.generation:
				delete(unpublishedDevices, device.Name) // It is published for other nodes.
			case ok && last.isReplacedBy(generation):
				unpublishedDevices[device.Name] = publishedConsumption{generation, device.ConsumesCounters}
			}
		}
	}
	return unpublishedDevices
}

// iterateNodePools yields every pool that may be visible to node. It uses *buffer as scratch space.
func (st *inventoryState) iterateNodePools(node *v1.Node, buffer *[]int32) iter.Seq[*poolRecord] {
	return func(yield func(*poolRecord) bool) {
		multiNodePoolIndexes := (*buffer)[:0]
		refs, _ := st.poolRefsByNode.Get(node.Name)
		for _, ref := range refs {
			if record := st.getPool(ref.poolIndex); record.multiNodeSliceCount > 0 {
				multiNodePoolIndexes = append(multiNodePoolIndexes, ref.poolIndex)
			} else if !yield(record) {
				return
			}
		}
		*buffer = st.multiNodePools.appendCandidatePools(multiNodePoolIndexes, node)
		for _, poolIndex := range *buffer {
			if !yield(st.getPool(poolIndex)) {
				return
			}
		}
	}
}

// gatherPools adds the pools that the node of s can use to s.devices. They are
// immutable, so the search needs no lock.
func (st *inventoryState) gatherPools(s *nodeSearch, selection poolSelection) (err error) {
	for record := range st.iterateNodePools(s.node, &s.poolIndexBuffer) {
		usage := record.nodeIndependentUsage.Load()
		if usage == nil {
			if usage, err = record.getUsageForNode(s.control.config.features, s.node); err != nil {
				return err
			}
		}
		switch {
		case usage == nil:
		case selection == poolsOfDriversAcceptedByClaims && s.plan.rejectsDriver(record.id.driver):
			s.skippedPoolUsages = append(s.skippedPoolUsages, usage)
		default:
			view := s.devices.addPool(usage)
			view.taintRules = st.taints.appendPoolRules(&s.taintRuleBuffer, record.id)
			view.isMultiNode = record.multiNodeSliceCount > 0
		}
	}
	return nil
}

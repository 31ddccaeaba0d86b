package allocator

import (
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/dracompat"
)

// An Assumption identifies one call of [Inventory.Assume]. It is also valid in
// later forks. The zero Assumption identifies nothing.
type Assumption struct{ record *claimRecord }

// ErrConflict means that an allocation cannot be assumed, because its claim or
// what it needs has been allocated since it was computed.
var ErrConflict = errors.New("the allocation is out of date")

// Assume records an allocation that has not been stored in the claim yet, until it
// is forgotten, the claim is removed, or SetClaim supplies the stored one. The
// claim need not have a name.
//
// It returns [ErrConflict] rather than allocate a device, a counter or capacity
// twice. To record a stored allocation, use [Inventory.SetClaim].
func (inv *Inventory) Assume(claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) (Assumption, error) {
	if claim == nil {
		return Assumption{}, errors.New("cannot assume a nil claim")
	}
	if allocation == nil {
		return Assumption{}, fmt.Errorf("cannot assume a nil allocation for claim %q", claim.Name)
	}
	record, err := newClaimRecord(inv.engine.config.features, claim, allocation)
	if err != nil {
		return Assumption{}, err
	}
	record.isAssumed = true
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if _, known := inv.state.claims.Get(record.getKey()); known {
		return Assumption{}, fmt.Errorf("claim %s: %w: the claim is allocated", record.name, ErrConflict)
	}
	if result := inv.state.findConflictingResult(inv.engine.config.features, record.nonAdminResults); result != nil {
		return Assumption{}, fmt.Errorf("claim %s: %w: device %s/%s is not available", record.name, ErrConflict, result.pool, result.device)
	}
	inv.state.addClaim(record)
	return Assumption{record}, nil
}

// Forget removes an assumption. It does nothing if that has been forgotten or
// replaced already.
func (inv *Inventory) Forget(assumption Assumption) {
	if assumption.record == nil {
		return
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if current, _ := inv.state.claims.Get(assumption.record.getKey()); current == assumption.record {
		inv.state.removeClaim(current)
	}
}

// findConflictingResult returns one of results that needs more than is free, or nil.
func (st *inventoryState) findConflictingResult(features Features, results []resultRecord) *resultRecord {
	for i := range results {
		id := results[i].pool
		if slices.ContainsFunc(results[:i], func(earlierResult resultRecord) bool { return earlierResult.pool == id }) {
			continue
		}
		if record := st.pools.Get(id); record != nil {
			if conflict := (*record).findConflictingResult(features, results[i:]); conflict != nil {
				return conflict
			}
		}
	}
	return nil
}

// findConflictingResult tests those of results that are from this pool, as the first is. While a
// driver replaces its slices node by node, nodes have different generations, and
// the results may be from any of them.
func (r *poolRecord) findConflictingResult(features Features, results []resultRecord) (conflict *resultRecord) {
	hasShares := false
	for i := range results {
		result := &results[i]
		if result.pool != r.id {
			continue
		}
		allocation := r.getDeviceAllocation(result.device)
		isEarlierExclusive := func(earlierResult resultRecord) bool {
			return earlierResult.device == result.device && earlierResult.pool == result.pool && !earlierResult.isShare
		}
		if allocation.isExclusive || slices.ContainsFunc(results[:i], isEarlierExclusive) ||
			dracompat.ShareBlocksExclusiveUse && allocation.isShared && !result.isShare {
			return result
		}
		hasShares = hasShares || allocation.isShared || result.isShare
	}
	catalog := r.getOrBuildCatalog(features)
	if !hasShares && !catalog.hasCounterSets { // This avoids compiling a pool that may span the cluster.
		return nil
	}
	generations := catalog.listGenerationsPossiblyInUse()
	publishesDevice := func(generation int64) bool {
		pool := catalog.getPoolUpToGeneration(generation)
		return pool != nil && pool.findAccessibleDeviceIndex(results[0].device) >= 0
	}
	// The recorded amounts of an unpublished device count in every generation.
	if slices.ContainsFunc(generations, publishesDevice) {
		generations = slices.DeleteFunc(generations, func(generation int64) bool { return !publishesDevice(generation) })
	}
	for _, generation := range generations {
		pool := catalog.getPoolUpToGeneration(generation)
		if pool == nil {
			continue
		}
		conflict = r.findOvercommittingResult(r.getOrComputeUsage(catalog, pool), results)
		if conflict == nil {
			break
		}
	}
	return conflict
}

// listGenerationsPossiblyInUse returns the generations that some node may be using.
func (c *sliceCatalog) listGenerationsPossiblyInUse() []int64 {
	generations := make([]int64, 0, 1)
	for _, slice := range c.slices {
		if generation := slice.Spec.Pool.Generation; !slices.Contains(generations, generation) {
			generations = append(generations, generation)
		}
	}
	if c.hasUniformNodeScope && len(generations) > 1 {
		return []int64{slices.Max(generations)}
	}
	return generations
}

// findOvercommittingResult returns the first of results for which usage lacks capacity or counters.
func (r *poolRecord) findOvercommittingResult(usage *poolUsage, results []resultRecord) *resultRecord {
	pool := usage.pool
	var balance counterBalance
	balance.copyFrom(&usage.counterBalance)
	for n := range results {
		result := &results[n]
		if result.pool != r.id {
			continue
		}
		allocation := r.getDeviceAllocation(result.device)
		for _, earlier := range results[:n] {
			if earlier.pool == result.pool && earlier.device == result.device {
				allocation.isShared = true
				allocation.consumedCapacity = getAdjustedCapacity(allocation.consumedCapacity, earlier.consumedCapacity, ConsumedCapacity.Add)
			}
		}
		switch i := pool.findAccessibleDeviceIndex(result.device); {
		case i < 0: // The device is unpublished, so only its recorded amounts are known.
		case allocation.isShared && pool.isShareable(i) && !result.isShare, exceedsCapacity(pool.devices[i].api, allocation.consumedCapacity, result.consumedCapacity):
			return result
		case allocation.isShared: // The first share has consumed the fixed amounts.
		case !balance.canConsume(&pool.counters, pool.devices[i].fixedConsumption, nil):
			return result
		default:
			for _, entry := range pool.devices[i].fixedConsumption {
				balance.subtractAllocatedConsumption(&pool.counters, entry)
			}
		}
		for _, recorded := range result.consumedCounters {
			if balance.subtractResultConsumption(&pool.counters, recorded).IsNegative() {
				return result
			}
		}
	}
	return nil
}

// exceedsCapacity reports whether device lacks the capacity for share in addition to consumed.
func exceedsCapacity(device *dracompat.Device, consumed, share ConsumedCapacity) bool {
	if len(share) == 0 {
		return false
	}
	for _, deviceCapacity := range dracompat.AppendCapacities(make([]dracompat.Capacity, 0, 4), device) {
		if share[deviceCapacity.Name] == nil {
			continue
		}
		total := share[deviceCapacity.Name].DeepCopy()
		if before := consumed[deviceCapacity.Name]; before != nil {
			total.Add(*before)
		}
		if total.Cmp(deviceCapacity.Value) > 0 {
			return true
		}
	}
	return false
}

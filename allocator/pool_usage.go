package allocator

import (
	"errors"
	"slices"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// A deviceAllocation is what allocated claims have of one device.
type deviceAllocation struct {
	isExclusive, isShared bool
	consumedCapacity      ConsumedCapacity
}

// A poolUsage is what allocated claims have of a pool. Apart from solutions, it does not
// change once a search can see it.
type poolUsage struct {
	pool              *compiledPool
	words             []deviceUsageMasks
	inlineWordStorage [1]deviceUsageMasks // backs words for a small pool
	isPoolInvalid     bool                // pool.isInvalid(), readable without loading the pool
	// id is unique among the usages of all Inventories, and 0 for any other usage.
	id        uint64
	solutions solutionCache
	// consumedCapacityByDevice has an entry for each device, or is empty if no device has a share.
	consumedCapacityByDevice []deviceConsumedCapacity
	counterBalance           counterBalance
	// fixedConsumptionError is set if a fixed counter amount of an allocated device cannot be computed.
	fixedConsumptionError error
}

// A deviceUsageMasks has one bit for each of 64 devices.
type deviceUsageMasks struct {
	exclusive, shared uint64
	// A blockedByCounters device cannot be allocated, whatever the request: a counter is
	// exhausted, is used by incompatible devices, or rejects its fixed amount.
	blockedByCounters uint64
}

// A deviceConsumedCapacity is the sum of the shares of one device.
type deviceConsumedCapacity struct {
	byName ConsumedCapacity
	// amountsByCapacityIndex has the same amounts in the order of the device's sorted capacities.
	// It is computed only for a pool retained across searches, which is queried repeatedly.
	amountsByCapacityIndex []amount.Amount
}

func (u *poolUsage) resetForPool(pool *compiledPool) {
	u.pool = pool
	if u.words == nil {
		u.words = u.inlineWordStorage[:]
	}
	u.words = scratch.ResizeZeroed(u.words, bitset.CountWords(len(pool.devices)))
	u.isPoolInvalid = pool.isInvalid()
	u.consumedCapacityByDevice = u.consumedCapacityByDevice[:0]
	u.fixedConsumptionError = nil
}

// setDeviceAllocation records the allocation of device deviceIndex.
func (u *poolUsage) setDeviceAllocation(deviceIndex int, allocation deviceAllocation) {
	word, bit := &u.words[deviceIndex>>6], uint64(1)<<(deviceIndex&63)
	word.exclusive &^= bit
	word.shared &^= bit
	if allocation.isExclusive {
		word.exclusive |= bit
	}
	if allocation.isShared {
		word.shared |= bit
	}
	if len(u.consumedCapacityByDevice) == 0 && len(allocation.consumedCapacity) > 0 {
		u.consumedCapacityByDevice = scratch.ResizeZeroed(u.consumedCapacityByDevice, len(u.pool.devices))
	}
	if len(u.consumedCapacityByDevice) > 0 {
		u.consumedCapacityByDevice[deviceIndex] = deviceConsumedCapacity{byName: allocation.consumedCapacity}
	}
	if u.pool.isRetainedAcrossSearches && len(allocation.consumedCapacity) > 0 {
		capacities := dracompat.AppendCapacities(make([]dracompat.Capacity, 0, 4), u.pool.devices[deviceIndex].api)
		sortCapacities(capacities)
		u.consumedCapacityByDevice[deviceIndex].amountsByCapacityIndex = appendConsumedAmounts(nil, allocation.consumedCapacity, capacities)
	}
}

// appendConsumedAmounts appends the consumed amount of each of capacities.
func appendConsumedAmounts(amounts []amount.Amount, consumed ConsumedCapacity, capacities []dracompat.Capacity) []amount.Amount {
	amounts = slices.Grow(amounts, len(capacities))
	for i := range capacities {
		var used amount.Amount
		if quantity := consumed[capacities[i].Name]; quantity != nil {
			used = convertQuantityToAmount(quantity)
		}
		amounts = append(amounts, used)
	}
	return amounts
}

func (u *poolUsage) getConsumedCapacity(deviceIndex int) deviceConsumedCapacity {
	if len(u.consumedCapacityByDevice) == 0 {
		return deviceConsumedCapacity{}
	}
	return u.consumedCapacityByDevice[deviceIndex]
}

// computeCounterBalanceAndAvailability computes u.counterBalance from the fixed amounts of the allocated devices,
// those of allocated devices that are unpublished, and the recorded valueFrom
// amounts. It then sets blockedByCounters.
func (u *poolUsage) computeCounterBalanceAndAvailability(unpublishedDeviceConsumption []counterConsumption, resultConsumptions []resultCounterConsumption) {
	pool, counters := u.pool, &u.pool.counters
	u.counterBalance.remainingAmounts = append(u.counterBalance.remainingAmounts[:0], counters.counterTotals...)
	u.counterBalance.commonCompatibilityGroupsBySet = scratch.ResizeFilled(u.counterBalance.commonCompatibilityGroupsBySet, len(counters.sets), anyCompatibilityGroup)
	for w := range u.words {
		for bit := range bitset.IterateBits(u.words[w].exclusive | u.words[w].shared) {
			for _, entry := range pool.devices[w<<6+bit].fixedConsumption {
				u.counterBalance.subtractAllocatedConsumption(counters, entry)
			}
			if err := counters.fixedConsumptionErrorByDevice[w<<6+bit]; u.fixedConsumptionError == nil && !errors.Is(err, errNoCounterValue) {
				u.fixedConsumptionError = err
			}
		}
	}
	for _, entry := range unpublishedDeviceConsumption {
		u.counterBalance.subtractAllocatedConsumption(counters, entry)
	}
	for _, record := range resultConsumptions {
		u.counterBalance.subtractResultConsumption(counters, record)
	}
	// Kubernetes allocates no counter of a pool while any of them is negative.
	areAllCountersBlocked := u.fixedConsumptionError != nil || u.counterBalance.isOvercommitted()
	for w := range pool.flagMasksByWord {
		flags, word := &pool.flagMasksByWord[w], &u.words[w]
		// The first share of a device has consumed its fixed amounts.
		needsFixedConsumption := flags.consumesCounters &^ (flags.shareable & word.shared)
		if areAllCountersBlocked {
			word.blockedByCounters = needsFixedConsumption | flags.hasRequestDependentConsumption
			continue
		}
		word.blockedByCounters = needsFixedConsumption & (flags.violatesConsumptionPolicy | flags.hasFixedConsumptionError)
		for bit := range bitset.IterateBits(needsFixedConsumption &^ word.blockedByCounters) {
			if !u.counterBalance.canConsume(counters, pool.devices[w<<6+bit].fixedConsumption, nil) {
				word.blockedByCounters |= 1 << bit
			}
		}
	}
}

package allocator

import (
	"cmp"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// A deviceAssignment is the devices picked so far and what they consume. Picks are
// undone in reverse order.
type deviceAssignment struct {
	control *searchControl
	devices *nodeDevices
	filter  *deviceFilter
	plan    *claimPlan

	picks       []devicePick
	constraints constraintSet
	// exclusivelyPickedDevices has the devices picked for exclusive use without admin access.
	// fixedCounterConsumers has those whose fixed counter amounts a pick has consumed.
	exclusivelyPickedDevices, fixedCounterConsumers bitset.Set

	// The remaining capacity of a shareable device is computed on first use. It is
	// at remainingCapacityOffsetByDevice[device] in remainingCapacity.
	devicesWithComputedCapacity     bitset.Set
	remainingCapacityOffsetByDevice []int32
	remainingCapacity               []amount.Amount

	// counterBalanceByPool has the counters of each pool after the picks. One is empty until it is first used.
	counterBalanceByPool      []counterBalance
	compatibilityGroupUndoLog []compatibilityGroupMask // for undoLastPick
	bitsetStorage             []uint64
}

type devicePick struct {
	option       *optionState
	deviceNumber int
	// hasConsumedFixedCounters is set if this pick consumed the device's fixed counter amounts.
	hasConsumedFixedCounters bool
}

func (a *deviceAssignment) resetForPlan(plan *claimPlan) {
	a.plan = plan
	a.picks = a.picks[:0]
	a.constraints.resetForPlan(plan)
	if wordCount := len(a.devices.words); len(a.exclusivelyPickedDevices) != wordCount {
		partitionBitsetStorage(&a.bitsetStorage, wordCount, &a.exclusivelyPickedDevices, &a.fixedCounterConsumers, &a.devicesWithComputedCapacity)
	}
	clear(a.bitsetStorage)
	a.remainingCapacity = a.remainingCapacity[:0]
	if a.devices.counterSetCount > 0 {
		a.compatibilityGroupUndoLog = a.compatibilityGroupUndoLog[:0]
		a.counterBalanceByPool = scratch.Resize(a.counterBalanceByPool, len(a.devices.poolViews))
		for i := range a.counterBalanceByPool {
			a.counterBalanceByPool[i].commonCompatibilityGroupsBySet = a.counterBalanceByPool[i].commonCompatibilityGroupsBySet[:0]
		}
	}
}

// fillAvailableDevices fills set with the devices that are not in use for o, and returns
// it. Admin access conflicts only with picks of its own claim, in either order.
func (a *deviceAssignment) fillAvailableDevices(o *optionState, set bitset.Set) bitset.Set {
	for w := range set {
		word := &a.devices.words[w]
		set[w] = word.flagMasks.all
		if !o.spec.hasAdminAccess {
			set[w] &^= word.usage.exclusive | a.exclusivelyPickedDevices[w]
		}
	}
	if a.plan.hasAdminAccess {
		for _, pick := range a.picks {
			if pick.option.spec.claimIndex == o.spec.claimIndex && !a.devices.isShareable(pick.deviceNumber) {
				set.Remove(pick.deviceNumber)
			}
		}
	}
	return set
}

// getIncrementalFixedConsumption returns the fixed counter amounts that picking device deviceNumber would
// consume without admin access. A shareable device consumes them only once.
func (a *deviceAssignment) getIncrementalFixedConsumption(deviceNumber int) []counterConsumption {
	word := &a.devices.words[deviceNumber>>6]
	if !hasBit(word.flagMasks.consumesCounters&^(word.flagMasks.shareable&(word.usage.shared|a.fixedCounterConsumers[deviceNumber>>6])), deviceNumber) {
		return nil
	}
	return word.view.pool.devices[deviceNumber-word.view.firstDeviceNumber].fixedConsumption
}

// getRequestDependentConsumption returns the valueFrom amounts that picking device deviceNumber for o would consume.
func (a *deviceAssignment) getRequestDependentConsumption(o *optionState, deviceNumber int) []counterConsumption {
	if !dracompat.SupportsSharedConsumableCapacity || !hasBit(a.devices.words[deviceNumber>>6].flagMasks.hasRequestDependentConsumption, deviceNumber) {
		return nil
	}
	return a.filter.getRequestDependentConsumption(o, deviceNumber).consumption
}

// getCounterConsumption returns the counter amounts that picking device deviceNumber for o would consume.
func (a *deviceAssignment) getCounterConsumption(o *optionState, deviceNumber int) (fixedConsumption, requestDependentAmounts []counterConsumption) {
	if o.spec.hasAdminAccess || !hasBit(a.devices.words[deviceNumber>>6].flagMasks.consumesCounters, deviceNumber) {
		return nil, nil
	}
	return a.getIncrementalFixedConsumption(deviceNumber), a.getRequestDependentConsumption(o, deviceNumber)
}

// getCounterBalance returns the counters of a pool after the picks so far.
func (a *deviceAssignment) getCounterBalance(view *nodePoolView) *counterBalance {
	balance := &a.counterBalanceByPool[view.index]
	if len(balance.commonCompatibilityGroupsBySet) == 0 {
		balance.copyFrom(&view.usage.counterBalance)
	}
	return balance
}

// canConsumeCounters reports whether the counters of device deviceNumber cover fixedConsumption and requestDependentAmounts.
func (a *deviceAssignment) canConsumeCounters(deviceNumber int, fixedConsumption, requestDependentAmounts []counterConsumption) bool {
	if len(fixedConsumption)+len(requestDependentAmounts) == 0 {
		return true
	}
	word := &a.devices.words[deviceNumber>>6]
	return !hasBit(word.usage.blockedByCounters, deviceNumber) && a.getCounterBalance(word.view).canConsume(&word.view.pool.counters, fixedConsumption, requestDependentAmounts)
}

// hasEnoughCounters reports whether enough counters remain for o to pick usable device deviceNumber.
func (a *deviceAssignment) hasEnoughCounters(o *optionState, deviceNumber int) bool {
	fixedConsumption, requestDependentAmounts := a.getCounterConsumption(o, deviceNumber)
	return a.canConsumeCounters(deviceNumber, fixedConsumption, requestDependentAmounts)
}

// getRemainingCapacity returns what remains of shareable device deviceNumber after the picks so
// far. share is any share of that device, and supplies its capacities.
func (a *deviceAssignment) getRemainingCapacity(deviceNumber int, share *capacityShare) []amount.Amount {
	if !a.devicesWithComputedCapacity.Has(deviceNumber) {
		a.devicesWithComputedCapacity.Add(deviceNumber)
		view, i := a.devices.locateDevice(deviceNumber)
		a.remainingCapacityOffsetByDevice = scratch.Resize(a.remainingCapacityOffsetByDevice, 64*len(a.devices.words))
		a.remainingCapacityOffsetByDevice[deviceNumber] = int32(len(a.remainingCapacity))
		a.remainingCapacity = share.appendRemainingCapacity(a.remainingCapacity, view.usage.getConsumedCapacity(i))
	}
	return a.remainingCapacity[a.remainingCapacityOffsetByDevice[deviceNumber]:][:len(share.capacityTotals)]
}

// hasEnoughCapacity reports whether enough capacity remains for o to pick device
// deviceNumber, which must be in o.matchingDevices.
func (a *deviceAssignment) hasEnoughCapacity(o *optionState, deviceNumber int) bool {
	if a.devices.isShareable(deviceNumber) {
		share := a.filter.getShare(o, deviceNumber)
		return amount.HasEnoughAvailable(a.getRemainingCapacity(deviceNumber, share), share.consumedAmounts)
	}
	if dracompat.ShareBlocksExclusiveUse { // Then deviceFilter has handled the case below.
		return true
	}
	// A device that is no longer shareable may still have shares.
	view, i := a.devices.locateDevice(deviceNumber)
	consumed := view.usage.getConsumedCapacity(i)
	if len(consumed.byName) == 0 || !a.control.config.features.ConsumableCapacity {
		return true
	}
	share, _ := a.filter.computeShare(o.spec, view.pool, i) // Filtering found no error.
	return share != nil && amount.HasEnoughAvailable(share.appendRemainingCapacity(a.remainingCapacity, consumed)[len(a.remainingCapacity):], share.consumedAmounts)
}

// getCounterError returns the error that Kubernetes reports for the counters of
// device deviceNumber, which is in o.pickDependentErrorDevices, if it tries deviceNumber now. It returns nil if there is
// none, or if an earlier test rejects the device.
func (a *deviceAssignment) getCounterError(o *optionState, deviceNumber int) error {
	word := &a.devices.words[deviceNumber>>6]
	if !hasBit(word.flagMasks.consumesCounters, deviceNumber) || !o.spec.isModeAll && !a.hasEnoughCapacity(o, deviceNumber) {
		return nil
	}
	fixedConsumption, requestDependentAmounts := a.getCounterConsumption(o, deviceNumber)
	for i := range fixedConsumption {
		if !a.getCounterBalance(word.view).hasCommonCompatibilityGroup(&fixedConsumption[i]) {
			return nil
		}
	}
	var err error
	violatesPolicy := len(fixedConsumption) > 0 && hasBit(word.flagMasks.violatesConsumptionPolicy, deviceNumber)
	if len(fixedConsumption) > 0 {
		err = word.view.pool.counters.fixedConsumptionErrorByDevice[deviceNumber-word.view.firstDeviceNumber]
	}
	if hasBit(word.flagMasks.hasRequestDependentConsumption, deviceNumber) {
		requestDependentResult := a.filter.getRequestDependentConsumption(o, deviceNumber)
		err = cmp.Or(err, requestDependentResult.err)
		violatesPolicy = violatesPolicy || requestDependentResult.violatesConsumptionPolicy
	}
	if err == nil && !violatesPolicy && len(fixedConsumption)+len(requestDependentAmounts) > 0 {
		err = word.view.usage.fixedConsumptionError
	}
	if err == nil {
		return nil
	}
	return a.plan.wrapOptionError(o.spec, err)
}

// pickDevice picks device deviceNumber, which must be available and usable, for o if capacity,
// counters and constraints allow it. The tests are in Kubernetes' order, which
// determines the errors. After false, control.stopError is set if the search must stop.
func (a *deviceAssignment) pickDevice(o *optionState, deviceNumber int) bool {
	spec := o.spec
	fixedConsumption, requestDependentAmounts := a.getCounterConsumption(o, deviceNumber)
	if !spec.isModeAll && !a.hasEnoughCapacity(o, deviceNumber) || !a.canConsumeCounters(deviceNumber, fixedConsumption, requestDependentAmounts) ||
		len(spec.constraints) > 0 && !a.constraints.checkDeviceOrStopSearch(spec, deviceNumber) || spec.isModeAll && !a.hasEnoughCapacity(o, deviceNumber) {
		return false
	}
	if a.devices.isShareable(deviceNumber) {
		share := a.filter.getShare(o, deviceNumber)
		amount.Subtract(a.getRemainingCapacity(deviceNumber, share), share.consumedAmounts)
	} else if !spec.hasAdminAccess {
		a.exclusivelyPickedDevices.Add(deviceNumber)
	}
	if len(fixedConsumption) > 0 {
		a.fixedCounterConsumers.Add(deviceNumber)
		a.consumeCounters(deviceNumber, fixedConsumption)
	}
	if len(requestDependentAmounts) > 0 {
		a.consumeCounters(deviceNumber, requestDependentAmounts)
	}
	if len(spec.constraints) > 0 {
		a.constraints.addDevice(spec, deviceNumber)
	}
	a.picks = append(a.picks, devicePick{option: o, deviceNumber: deviceNumber, hasConsumedFixedCounters: len(fixedConsumption) > 0})
	return true
}

// pickFirstCandidatesUnchecked picks the first count of candidates for o. They must be usable
// and exclusive, consume no counters, and satisfy the constraints together.
func (a *deviceAssignment) pickFirstCandidatesUnchecked(o *optionState, count int, candidates bitset.Set) {
	end := len(a.picks) + count
	for d := range candidates.All() {
		if !o.spec.hasAdminAccess {
			a.exclusivelyPickedDevices.Add(d)
		}
		if len(o.spec.constraints) > 0 {
			a.constraints.addDevice(o.spec, d)
		}
		a.appendPickWithoutConsuming(o, d)
		if len(a.picks) == end {
			break
		}
	}
}

// appendPickWithoutConsuming only appends to a.picks.
func (a *deviceAssignment) appendPickWithoutConsuming(o *optionState, deviceNumber int) {
	a.picks = append(a.picks, devicePick{option: o, deviceNumber: deviceNumber})
}

func (a *deviceAssignment) undoLastPick() {
	pick := scratch.Pop(&a.picks)
	o, d := pick.option, pick.deviceNumber
	a.constraints.removeLastDevice(o.spec)
	if requestDependentAmounts := a.getRequestDependentConsumption(o, d); len(requestDependentAmounts) > 0 {
		a.restoreCounters(d, requestDependentAmounts)
	}
	if pick.hasConsumedFixedCounters {
		a.fixedCounterConsumers.Remove(d)
		a.restoreCounters(d, a.devices.getDevice(d).fixedConsumption)
	}
	if a.devices.isShareable(d) {
		share := a.filter.getShare(o, d)
		amount.Add(a.getRemainingCapacity(d, share), share.consumedAmounts)
	} else if !o.spec.hasAdminAccess {
		a.exclusivelyPickedDevices.Remove(d)
	}
}

// undoPicksFromIndex undoes all picks after the first firstPickIndex.
func (a *deviceAssignment) undoPicksFromIndex(firstPickIndex int) {
	for len(a.picks) > firstPickIndex {
		a.undoLastPick()
	}
}

func (a *deviceAssignment) consumeCounters(deviceNumber int, consumption []counterConsumption) {
	view := a.devices.words[deviceNumber>>6].view
	balance := &a.counterBalanceByPool[view.index]
	for i := range consumption {
		entry := &consumption[i]
		a.compatibilityGroupUndoLog = append(a.compatibilityGroupUndoLog, balance.commonCompatibilityGroupsBySet[entry.setIndex])
		balance.commonCompatibilityGroupsBySet[entry.setIndex] &= entry.compatibilityGroups
		amount.Subtract(view.pool.counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), entry.consumedAmounts)
	}
}

func (a *deviceAssignment) restoreCounters(deviceNumber int, consumption []counterConsumption) {
	view := a.devices.words[deviceNumber>>6].view
	balance := &a.counterBalanceByPool[view.index]
	for i := len(consumption) - 1; i >= 0; i-- {
		entry := &consumption[i]
		balance.commonCompatibilityGroupsBySet[entry.setIndex] = scratch.Pop(&a.compatibilityGroupUndoLog)
		amount.Add(view.pool.counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), entry.consumedAmounts)
	}
}

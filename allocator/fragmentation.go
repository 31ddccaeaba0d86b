package allocator

import (
	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A devicePacker computes the fragmentation cost of a pick: how much it takes from
// future claims, from about 0 to about 1.
type devicePacker struct {
	control    *searchControl
	devices    *nodeDevices
	filter     *deviceFilter
	attributes *attributeTable
	assignment *deviceAssignment

	groupingAttributeAccessors []attributeAccessor
	deviceCountsByAttribute    []deviceCountsByValue
	freeDevices                bitset.Set // devices that could still be picked
	// squaredCounterFractionByDevice has the square of the fraction of its counter sets that each device
	// consumes, so that one large partition outweighs the small ones that it overlaps.
	squaredCounterFractionByDevice []float64
	devicesByCounterSet            [][]int32
	squaredFractionSumByCounterSet []float64 // the sum of squaredCounterFractionByDevice
	savedPicks                     []devicePick
}

// deviceCountsByValue counts the devices of one pool by the value of one attribute.
type deviceCountsByValue struct {
	view                      *nodePoolView
	column                    *attributeColumn
	totalByValue, freeByValue []int32
}

func (p *devicePacker) resetForPlan(plan *claimPlan, freeDeviceStorage bitset.Set) {
	p.freeDevices = freeDeviceStorage
	p.squaredCounterFractionByDevice = scratch.Resize(p.squaredCounterFractionByDevice, 64*len(p.devices.words))
	p.squaredFractionSumByCounterSet = scratch.ResizeZeroed(p.squaredFractionSumByCounterSet, p.devices.counterSetCount)
	p.devicesByCounterSet = scratch.Resize(p.devicesByCounterSet, p.devices.counterSetCount)
	for setIndex := range p.devicesByCounterSet {
		p.devicesByCounterSet[setIndex] = p.devicesByCounterSet[setIndex][:0]
	}
	p.deviceCountsByAttribute = p.deviceCountsByAttribute[:0]
	p.groupingAttributeAccessors = append(p.groupingAttributeAccessors[:0], p.control.config.packingGroupAccessors...)
	// Similar pods will have the same constraints, so their attributes also form groups.
	for _, accessor := range plan.accessors {
		if accessor.derivedProgram == nil {
			p.groupingAttributeAccessors = append(p.groupingAttributeAccessors, accessor)
		}
	}
	for i := range p.devices.poolViews {
		p.addPool(&p.devices.poolViews[i])
	}
}

func (p *devicePacker) addPool(view *nodePoolView) {
	pool := view.pool
	for i := range pool.accessibleDeviceCount {
		fraction := 0.0
		for _, entry := range pool.devices[i].fixedConsumption {
			fraction = max(fraction, amount.GetMeanConsumedFraction(entry.consumedAmounts, pool.counters.getSetAmounts(entry.setIndex, pool.counters.counterTotals)))
		}
		p.squaredCounterFractionByDevice[view.firstDeviceNumber+i] = fraction * fraction
		for _, entry := range pool.devices[i].fixedConsumption {
			setIndex := view.firstCounterSetNumber + entry.setIndex
			p.devicesByCounterSet[setIndex] = append(p.devicesByCounterSet[setIndex], int32(view.firstDeviceNumber+i))
			p.squaredFractionSumByCounterSet[setIndex] += fraction * fraction
		}
	}
	for i := range p.groupingAttributeAccessors {
		if column := p.attributes.getOrBuildColumn(&p.groupingAttributeAccessors[i], pool); len(column.values) > 1 {
			counts := scratch.AppendReusedElement(&p.deviceCountsByAttribute)
			counts.view = view
			counts.column = column
			counts.totalByValue = scratch.ResizeZeroed(counts.totalByValue, len(column.values))
			for _, cell := range column.cells {
				if cell >= 0 {
					counts.totalByValue[cell]++
				}
			}
		}
	}
}

// updateFreeDevices recomputes p.freeDevices and the free group counts for the current picks.
func (p *devicePacker) updateFreeDevices() {
	assignment := p.assignment
	for w := range p.freeDevices {
		word := &p.devices.words[w]
		p.freeDevices[w] = word.flagMasks.all &^ (word.usage.exclusive | word.usage.blockedByCounters | assignment.exclusivelyPickedDevices[w])
		if len(assignment.picks) == 0 { // Then blockedByCounters is exact.
			continue
		}
		for bit := range bitset.IterateBits(p.freeDevices[w] & word.flagMasks.consumesCounters) {
			if d := w<<6 + bit; !assignment.canConsumeCounters(d, assignment.getIncrementalFixedConsumption(d), nil) {
				p.freeDevices.Remove(d)
			}
		}
	}
	for i := range p.deviceCountsByAttribute {
		counts := &p.deviceCountsByAttribute[i]
		counts.freeByValue = scratch.ResizeZeroed(counts.freeByValue, len(counts.totalByValue))
		for j, cell := range counts.column.cells {
			if cell >= 0 && p.freeDevices.Has(counts.view.firstDeviceNumber+j) {
				counts.freeByValue[cell]++
			}
		}
	}
}

// attributeGroupCostWeight makes groups a tie-breaker among partitions and shares.
const attributeGroupCostWeight = 1.0 / 256

// getFragmentationCost returns the cost of picking device deviceNumber, for which enough counters
// and capacity remain, as the first of neededDeviceCount more devices of o.
func (p *devicePacker) getFragmentationCost(o *optionState, neededDeviceCount, deviceNumber int) float64 {
	groupCost := p.getAttributeGroupCost(neededDeviceCount, deviceNumber)
	fixedConsumption, requestDependentAmounts := p.assignment.getCounterConsumption(o, deviceNumber)
	cost := attributeGroupCostWeight * groupCost
	if len(requestDependentAmounts) > 0 {
		cost += p.getMinFreeCounterFraction(deviceNumber, requestDependentAmounts) // This is best fit.
	}
	switch {
	case len(fixedConsumption) > 0:
		return cost + p.getPartitionOverlapCost(deviceNumber, fixedConsumption, requestDependentAmounts)
	case p.devices.isShareable(deviceNumber):
		return cost + p.getMinFreeCapacityFraction(o, deviceNumber) // This is best fit.
	}
	return groupCost
}

// getPartitionOverlapCost returns the fraction of squaredFractionSumByCounterSet that the fixed and
// valueFrom consumption of device deviceNumber makes unallocatable, summed over its counter sets.
func (p *devicePacker) getPartitionOverlapCost(deviceNumber int, fixedConsumption, requestDependentAmounts []counterConsumption) (cost float64) {
	view := p.devices.words[deviceNumber>>6].view
	balance, counters := p.assignment.getCounterBalance(view), &view.pool.counters
	for _, entry := range requestDependentAmounts {
		amount.Subtract(counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), entry.consumedAmounts)
	}
	for _, entry := range fixedConsumption {
		remaining, savedCompatibilityGroups := counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), balance.commonCompatibilityGroupsBySet[entry.setIndex]
		blockedSquaredFractionSum := 0.0
		amount.Subtract(remaining, entry.consumedAmounts)
		balance.commonCompatibilityGroupsBySet[entry.setIndex] &= entry.compatibilityGroups
		for _, member := range p.devicesByCounterSet[view.firstCounterSetNumber+entry.setIndex] {
			if other := int(member); p.freeDevices.Has(other) && (other == deviceNumber || !balance.canConsume(counters, p.assignment.getIncrementalFixedConsumption(other), nil)) {
				blockedSquaredFractionSum += p.squaredCounterFractionByDevice[other]
			}
		}
		amount.Add(remaining, entry.consumedAmounts)
		balance.commonCompatibilityGroupsBySet[entry.setIndex] = savedCompatibilityGroups
		if blockedSquaredFractionSum > 0 {
			cost += blockedSquaredFractionSum / p.squaredFractionSumByCounterSet[view.firstCounterSetNumber+entry.setIndex]
		}
	}
	for _, entry := range requestDependentAmounts {
		amount.Add(counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), entry.consumedAmounts)
	}
	return cost
}

// getAttributeGroupCost prefers, for each attribute, the group with the fewest free devices in
// excess of neededDeviceCount, and a partly used group to an unused one. A group with no excess
// costs 0.
func (p *devicePacker) getAttributeGroupCost(neededDeviceCount, deviceNumber int) float64 {
	view, i := p.devices.locateDevice(deviceNumber)
	cost, attributeCount := 0.0, 0.0
	for j := range p.deviceCountsByAttribute {
		counts := &p.deviceCountsByAttribute[j]
		if counts.view != view || counts.column.cells[i] < 0 {
			continue
		}
		total, free := float64(counts.totalByValue[counts.column.cells[i]]), float64(counts.freeByValue[counts.column.cells[i]])
		attributeCount++
		cost += max(0, free-float64(neededDeviceCount)) / total / 2
		if free == total && free > float64(neededDeviceCount) {
			cost += 0.5
		}
	}
	return cost / max(1, attributeCount)
}

// getMinFreeCapacityFraction returns the smallest free fraction of any capacity of
// device deviceNumber, which is shareable and in o.matchingDevices.
func (p *devicePacker) getMinFreeCapacityFraction(o *optionState, deviceNumber int) float64 {
	share, smallest := p.filter.getShare(o, deviceNumber), 1.0
	for i, remaining := range p.assignment.getRemainingCapacity(deviceNumber, share) {
		if total := share.capacityTotals[i].ToFloat64(); total > 0 {
			smallest = min(smallest, remaining.ToFloat64()/total)
		}
	}
	return max(0, smallest)
}

// getMinFreeCounterFraction returns the smallest free fraction of any counter of device deviceNumber
// that valueFrom consumes.
func (p *devicePacker) getMinFreeCounterFraction(deviceNumber int, requestDependentAmounts []counterConsumption) float64 {
	view := p.devices.words[deviceNumber>>6].view
	balance, counters := p.assignment.getCounterBalance(view), &view.pool.counters
	smallest := 1.0
	for _, entry := range requestDependentAmounts {
		remaining, totals := counters.getSetAmounts(entry.setIndex, balance.remainingAmounts), counters.getSetAmounts(entry.setIndex, counters.counterTotals)
		for _, use := range entry.consumedAmounts {
			smallest = min(smallest, remaining[use.Index].ToFloat64()/max(1, totals[use.Index].ToFloat64()))
		}
	}
	return max(0, smallest)
}

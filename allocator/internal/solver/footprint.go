package solver

import (
	"math"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A weightVector has one dimension for each index in a counter set or a list of
// capacities, modulo amountDimensionCount, and one for exclusive devices. Summing
// unrelated counters that have the same dimension only weakens a bound.
type weightVector [dimensionCount]float64

const (
	amountDimensionCount     = 16
	exclusiveDeviceDimension = amountDimensionCount
	dimensionCount           = amountDimensionCount + 1
)

// roundingToleranceFactor scales a capacity, so that rounding never rejects an exact fit.
const roundingToleranceFactor = 1 + 1e-9

// A consumptionLowerBound is a lower bound on what a unit consumes.
type consumptionLowerBound struct {
	weights weightVector
	// sizeSortKey is the approximate fraction of a counter set or shareable device. It
	// only orders item types.
	sizeSortKey float64
}

func (f *consumptionLowerBound) addScaled(other *consumptionLowerBound, factor int) {
	f.sizeSortKey += float64(factor) * other.sizeSortKey
	for dimension := range f.weights {
		f.weights[dimension] += float64(factor) * other.weights[dimension]
	}
}

func (f *consumptionLowerBound) addConsumedAmounts(consumedAmounts []amount.Consumption, totals []amount.Amount) {
	for _, use := range consumedAmounts {
		f.weights[use.Index%amountDimensionCount] += use.Amount.ToFloat64()
	}
	f.sizeSortKey += amount.GetMeanConsumedFraction(consumedAmounts, totals)
}

func (f *consumptionLowerBound) addCounterSetConsumptions(m *problemModel, deviceNumber int, list []CounterSetConsumption) {
	for _, consumption := range list {
		f.addConsumedAmounts(consumption.ConsumedAmounts, m.state.GetCounterSet(deviceNumber, consumption.CounterSetNumber).Totals)
	}
}

// A footprintCache has the minimum footprint of one device for each option.
type footprintCache struct {
	minFootprintByOption          []consumptionLowerBound
	isComputedByOption            []bool
	counterFreeExclusiveFootprint consumptionLowerBound // of an exclusive device without counters
}

func (c *footprintCache) reset(optionCount int) {
	c.counterFreeExclusiveFootprint = consumptionLowerBound{weights: weightVector{exclusiveDeviceDimension: 1}, sizeSortKey: exclusiveDeviceSortKey}
	c.minFootprintByOption = scratch.Resize(c.minFootprintByOption, optionCount)
	c.isComputedByOption = scratch.ResizeZeroed(c.isComputedByOption, optionCount)
}

// getMinFootprint returns, in each dimension, at most what any candidate of d consumes.
func (c *footprintCache) getMinFootprint(m *problemModel, d *Demand) *consumptionLowerBound {
	if m.isExclusiveWithoutCounters(d) {
		return &c.counterFreeExclusiveFootprint
	}
	optionIndex := m.representativeByOption[d.OptionIndex]
	minimum := &c.minFootprintByOption[optionIndex]
	if c.isComputedByOption[optionIndex] {
		return minimum
	}
	c.isComputedByOption[optionIndex] = true
	minimum.sizeSortKey = math.Inf(1)
	for dimension := range minimum.weights {
		minimum.weights[dimension] = math.Inf(1)
	}
	for wordIndex, allocatable := range m.problem.Options[optionIndex].AllocatableDevices {
		counterFreeExclusiveDevices := allocatable &^ (m.problem.CounterConsumers[wordIndex] | m.problem.ShareableDevices[wordIndex])
		// Counter-free exclusive devices have equal footprints, so the lowest one represents them all.
		for bit := range bitset.IterateBits(allocatable&^counterFreeExclusiveDevices | counterFreeExclusiveDevices&-counterFreeExclusiveDevices) {
			deviceFootprint := computeFootprint(m, optionIndex, wordIndex<<6+bit)
			minimum.sizeSortKey = min(minimum.sizeSortKey, deviceFootprint.sizeSortKey)
			for dimension := range minimum.weights {
				minimum.weights[dimension] = min(minimum.weights[dimension], deviceFootprint.weights[dimension])
			}
		}
	}
	return minimum
}

// exclusiveDeviceSortKey orders units without counters by their number of devices.
const exclusiveDeviceSortKey = 1.0 / 1024

func computeFootprint(m *problemModel, optionIndex, deviceNumber int) (f consumptionLowerBound) {
	if m.problem.ShareableDevices.Has(deviceNumber) { // Another share may incur the fixed consumption.
		share := m.state.GetShare(optionIndex, deviceNumber)
		f.addConsumedAmounts(share.ConsumedAmounts, share.Totals)
	} else {
		f.weights[exclusiveDeviceDimension], f.sizeSortKey = 1, exclusiveDeviceSortKey
		f.addCounterSetConsumptions(m, deviceNumber, m.getFixedConsumption(deviceNumber))
	}
	f.addCounterSetConsumptions(m, deviceNumber, m.getRequestDependentConsumption(optionIndex, deviceNumber))
	return f
}

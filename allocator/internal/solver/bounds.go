package solver

import (
	"math"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A unitCountUpperBound is an upper bound on the units that some bins can take. Each count
// is a sum of maxima for single bins, so no packing exceeds it.
type unitCountUpperBound struct {
	// maxCounts bounds the units of each item type, and maxPrefixSums those of each type
	// together with all earlier types.
	maxCounts, maxPrefixSums countVector
}

// addBound adds the bound of further bins, up to totalUnitCounts and totalPrefixSums.
func (b *unitCountUpperBound) addBound(other *unitCountUpperBound, totalUnitCounts, totalPrefixSums *countVector) {
	b.maxCounts.addSaturating(&other.maxCounts, totalUnitCounts)
	b.maxPrefixSums.addSaturating(&other.maxPrefixSums, totalPrefixSums)
}

func (b *unitCountUpperBound) admitsUnitCounts(unitCounts *countVector) bool {
	prefixSums := unitCounts.getPrefixSums()
	return unitCounts.isAtMost(&b.maxCounts) && prefixSums.isAtMost(&b.maxPrefixSums)
}

// A countAndWeightBound also bounds the total weights of the units.
type countAndWeightBound struct {
	units   unitCountUpperBound
	weights weightVector
}

// computeRemainingComponentsKeysAndBounds sets remainingComponentsKeyID and remainingComponentsBound of every component.
func (p *binPacker) computeRemainingComponentsKeysAndBounds() {
	var suffix, componentBound countAndWeightBound
	suffixID, totalPrefixSums := int32(-1), p.items.getCappedPrefixSums(&p.items.cappedUnitCounts)
	for i := len(p.components) - 1; i >= 0; i-- {
		c := &p.components[i]
		if i == len(p.components)-1 || c.packingEquivalenceID != p.components[i+1].packingEquivalenceID {
			componentBound = p.computeBound(c)
		}
		suffix.units.addBound(&componentBound.units, &p.items.cappedUnitCounts, &totalPrefixSums)
		for _, dimension := range p.items.dimensionsWithNonzeroWeight {
			suffix.weights[dimension] += componentBound.weights[dimension]
		}
		p.keys.startKey(keyRemainingComponentsOrBins)
		p.keys.appendWords(uint64(c.packingEquivalenceID), uint64(suffixID))
		suffixID = p.keys.internCurrentKey()
		c.remainingComponentsKeyID, c.remainingComponentsBound = suffixID, suffix
	}
}

func (p *binPacker) computeBound(c *connectedComponent) (bound countAndWeightBound) {
	items := &p.items
	if !c.hasListedPatterns {
		for i, item := range items.types {
			if c.candidateDemandMask>>item.firstUnitDemandIndex&1 != 0 {
				bound.units.maxCounts.addCount(i, item.cappedUnitCount)
			}
		}
		bound.units.maxPrefixSums, bound.weights = items.getCappedPrefixSums(&bound.units.maxCounts), c.freeCapacity
		return bound
	}
	for patterns := c.maximalPatternWords; len(patterns) > 0; patterns = patterns[len(items.cappedUnitCounts):] {
		cappedPattern := (*countVector)(patterns).getElementwiseMin(&items.cappedUnitCounts)
		prefixSums, weights := items.getCappedPrefixSums(&cappedPattern), items.sumWeights(&cappedPattern)
		bound.units.maxCounts.setElementwiseMax(&cappedPattern)
		bound.units.maxPrefixSums.setElementwiseMax(&prefixSums)
		for _, dimension := range items.dimensionsWithNonzeroWeight {
			bound.weights[dimension] = max(bound.weights[dimension], weights[dimension])
		}
	}
	return bound
}

// isWithinBound reports whether unitCounts is within the bound of the components from startIndex on.
func (p *binPacker) isWithinBound(startIndex int, unitCounts *countVector) bool {
	if startIndex == len(p.components) {
		return unitCounts.isZero()
	}
	bound := &p.components[startIndex].remainingComponentsBound
	if !bound.units.admitsUnitCounts(unitCounts) {
		return false
	}
	weights := p.items.sumWeights(unitCounts)
	for _, dimension := range p.items.dimensionsWithNonzeroWeight {
		if weights[dimension] > bound.weights[dimension]*roundingToleranceFactor {
			return false
		}
	}
	return true
}

// hasEnoughCapacity reports whether the free capacity of the components covers the
// footprints of each item type alone, and of all types together. Footprints are
// lower bounds, so every solution passes. It only divides and adds, so it runs
// before patterns are listed, and it also counts the units beyond cappedUnitCount.
func (p *binPacker) hasEnoughCapacity() bool {
	var free weightVector
	for i := range p.components {
		for _, dimension := range p.items.dimensionsWithNonzeroWeight {
			free[dimension] += p.components[i].freeCapacity[dimension] * roundingToleranceFactor
		}
	}
	for _, item := range p.items.types {
		missing := float64(item.requiredUnitCount)
		for i := 0; i < len(p.components) && missing > 0; i++ {
			missing -= p.getMaxUnits(&p.components[i], item)
		}
		if missing > 0 {
			return false
		}
		for _, dimension := range p.items.dimensionsWithNonzeroWeight {
			free[dimension] -= float64(item.requiredUnitCount) * item.footprint.weights[dimension]
			if free[dimension] < 0 {
				return false
			}
		}
	}
	return true
}

// getMaxUnits returns an upper bound on the units of item that c can take.
func (p *binPacker) getMaxUnits(c *connectedComponent, item *itemType) float64 {
	if c.candidateDemandMask>>item.firstUnitDemandIndex&1 == 0 || !item.hasSingleDeviceUnits && !p.hasEnoughDistinctValues(c, item) {
		return 0
	}
	maxUnits := math.Inf(1)
	for _, dimension := range p.items.dimensionsWithNonzeroWeight {
		if weight := item.footprint.weights[dimension]; weight > 0 {
			maxUnits = min(maxUnits, math.Floor(c.freeCapacity[dimension]*roundingToleranceFactor/weight))
		}
	}
	return maxUnits
}

// hasEnoughDistinctValues reports whether c has a value for each device that one
// match group of item has under a distinct constraint, such as enough cores on a socket.
func (p *binPacker) hasEnoughDistinctValues(c *connectedComponent, item *itemType) bool {
	m := p.model
	for i := range m.constraintStates {
		if !m.constraintStates[i].IsDistinct || m.constraintStates[i].IsDisabled {
			continue
		}
		required := 0
		p.seenAttributeValueIDs = scratch.ResizeZeroed(p.seenAttributeValueIDs, bitset.CountWords(m.values.valueIDUpperBound))
		for unitDemandIndex := item.firstUnitDemandIndex; unitDemandIndex < item.firstUnitDemandIndex+item.demandsPerUnit; unitDemandIndex++ {
			if attributeIndex, applies := m.findAttribute(p.items.unitDemands[unitDemandIndex], i); applies {
				required += p.items.unitDemands[unitDemandIndex].DeviceCount
				p.collectCandidateValues(c, unitDemandIndex, attributeIndex)
			}
		}
		if p.seenAttributeValueIDs.Count() < required {
			return false
		}
	}
	return true
}

// collectCandidateValues adds to p.seenAttributeValueIDs the values of the candidates of the unit demand at
// unitDemandIndex in c.
func (p *binPacker) collectCandidateValues(c *connectedComponent, unitDemandIndex, attributeIndex int) {
	for _, member := range c.devices {
		if member.candidateDemandMask>>unitDemandIndex&1 != 0 {
			for _, value := range p.model.values.getValues(attributeIndex, int(member.deviceNumber)) {
				p.seenAttributeValueIDs.Add(int(value))
			}
		}
	}
}

package solver

import (
	"math/bits"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A patternList has the maximal vectors of units that the components with one
// description can take.
type patternList struct {
	maxCoveredUnitCounts countVector // the list is complete for any demand up to this
	patternsKeyID        int32       // of the key with the patterns, or -1 if there are too many
}

// maxPatterns is the length above which enumerating a component for each demand
// is cheaper than scanning its list.
const maxPatterns = 300

// loadPatterns gives the component at componentIndex its patterns, if there are few enough.
// They then replace its description as its packingEquivalenceID.
func (p *binPacker) loadPatterns(componentIndex int) {
	c := &p.components[componentIndex]
	for len(p.patternListByEquivalenceID) <= int(c.packingEquivalenceID) {
		p.patternListByEquivalenceID = append(p.patternListByEquivalenceID, patternList{})
	}
	list := &p.patternListByEquivalenceID[c.packingEquivalenceID]
	if !p.items.cappedUnitCounts.isAtMost(&list.maxCoveredUnitCounts) {
		*list = patternList{p.items.cappedUnitCounts, p.enumerateAndInternPatterns(componentIndex)}
	}
	c.hasListedPatterns = list.patternsKeyID >= 0
	if c.hasListedPatterns {
		c.packingEquivalenceID, c.maximalPatternWords = list.patternsKeyID, p.keys.getWordsAfterKind(list.patternsKeyID)
	}
}

// enumerateAndInternPatterns returns the value for patternList.patternsKeyID. It has a budget of its own.
func (p *binPacker) enumerateAndInternPatterns(componentIndex int) int32 {
	savedRemainingSteps := p.budget.remainingSteps
	p.budget.remainingSteps = p.model.problem.MaxPatternListingSteps
	p.foundPatterns = p.foundPatterns[:0]
	filler := p.newFiller(componentIndex, &p.items.cappedUnitCounts)
	filler.isListingPatterns = true
	filler.counterConflictMasks = p.findCounterConflictMasks(filler.devices)
	tooMany := filler.enumerateUnitsFrom(0, 0, 0) && !slices.Contains(p.foundPatterns, p.items.cappedUnitCounts)
	p.budget.remainingSteps = savedRemainingSteps
	if tooMany {
		return -1
	}
	p.keys.startKey(keyPatternList)
	for i := range p.foundPatterns {
		p.keys.appendWords(p.foundPatterns[i][:]...)
	}
	return p.keys.internCurrentKey()
}

// findCounterConflictMasks returns for each of devices the mask of those whose counters cannot
// be consumed together with its own, such as overlapping partitions. No pattern has
// such a pair, and skipping it is cheaper than a failing State.TakeDevice on every branch. It
// returns nil if there are too many devices for a mask, or too few item types for
// the listing to cost more than testing all pairs.
func (p *binPacker) findCounterConflictMasks(devices []componentDevice) []uint64 {
	if len(devices) > 64 || len(p.items.types) < 3 {
		return nil
	}
	m := p.model
	var laterFixedConsumers uint64 // the devices whose consumption is the same for every option
	for i, member := range devices {
		if d := int(member.deviceNumber); m.problem.CounterConsumers.Has(d) && !m.problem.ShareableDevices.Has(d) && !m.devicesWithRequestDependentConsumption.Has(d) {
			laterFixedConsumers |= 1 << i
		}
	}
	takeDevice := func(i int) bool {
		return m.state.TakeDeviceUnconstrained(p.items.unitDemands[bits.TrailingZeros64(devices[i].candidateDemandMask)].OptionIndex, int(devices[i].deviceNumber))
	}
	p.counterConflictMasks = scratch.ResizeZeroed(p.counterConflictMasks, len(devices))
	for i := range bitset.IterateBits(laterFixedConsumers) {
		laterFixedConsumers &^= 1 << i
		if laterFixedConsumers == 0 || !p.budget.addUnbudgetedSteps(bits.OnesCount64(laterFixedConsumers)) || !takeDevice(i) {
			continue
		}
		for j := range bitset.IterateBits(laterFixedConsumers) {
			if takeDevice(j) {
				m.state.UndoTake()
				continue
			}
			p.counterConflictMasks[i] |= 1 << j
			p.counterConflictMasks[j] |= 1 << i
		}
		m.state.UndoTake()
	}
	return p.counterConflictMasks
}

// addPatternAndCheckOverflow adds pattern unless a known pattern dominates it, and removes the
// patterns that it dominates. It reports whether there are too many.
func (p *binPacker) addPatternAndCheckOverflow(pattern *countVector) bool {
	kept := p.foundPatterns[:0]
	for i := range p.foundPatterns {
		if pattern.isAtMost(&p.foundPatterns[i]) {
			return false // Then pattern dominates no other, so the list is unchanged.
		}
		if !p.foundPatterns[i].isAtMost(pattern) {
			kept = append(kept, p.foundPatterns[i])
		}
	}
	p.foundPatterns = append(kept, *pattern)
	return len(p.foundPatterns) > maxPatterns
}

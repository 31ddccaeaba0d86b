package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/scratch"
)

// A binPacker decides whether units can be packed into components, such as MIG
// profiles into GPUs, shares into NICs or match groups into NUMA nodes. It fills one
// component after another, bounds what the later ones can take, and memoizes the
// result for each remaining demand. Components are identified by what they can
// take, so the memo also serves equal components and later queries.
type binPacker struct {
	model  *problemModel
	budget *stepBudget

	keys       keyInterner
	items      itemTypeList
	builder    componentBuilder
	components []connectedComponent

	alternativeSearch alternativeSearch

	patternListByEquivalenceID []patternList // indexed by the ID of a component's description
	memoKeys                   intern.KeyInterner
	resultsByMemoKey           []memoResult // indexed by the ID in memoKeys

	// Buffers.
	takenDevices          bitset.Set
	seenAttributeValueIDs bitset.Set
	foundPatterns         []countVector
	counterConflictMasks  []uint64
}

type memoResult uint8

const (
	resultUnknown memoResult = iota
	resultFeasible
	resultInfeasible
)

func (p *binPacker) reset(m *problemModel, symmetry *symmetryClasses, budget *stepBudget) {
	p.model, p.budget = m, budget
	p.items.reset(m, &p.keys)
	p.builder.model, p.builder.symmetry = m, symmetry
	p.builder.keys, p.builder.items = &p.keys, &p.items
	p.takenDevices = scratch.ResizeZeroed(p.takenDevices, m.problem.DeviceSetWordCount)
	p.clearMemo()
}

func (p *binPacker) clearMemo() {
	p.keys.internedKeys.Reset()
	p.memoKeys.Reset()
	p.patternListByEquivalenceID, p.resultsByMemoKey = p.patternListByEquivalenceID[:0], p.resultsByMemoKey[:0]
}

func (p *binPacker) getMemoBytes() int {
	const patternListBytes = 40
	return p.keys.internedKeys.EstimateMemoryBytes() + patternListBytes*len(p.patternListByEquivalenceID) + p.memoKeys.EstimateMemoryBytes()
}

// isFeasible returns false only if demands[:requiredDemandCount] cannot be satisfied together
// with one alternative of each of disjunctions, which has ranges of the other demands.
// areAlternativesExact is false if it has omitted or relaxed the alternatives.
func (p *binPacker) isFeasible(demands []Demand, requiredDemandCount int, disjunctions []Disjunction) (feasible, areAlternativesExact bool) {
	items := &p.items
	items.selectDemandsForPacking(demands, requiredDemandCount)
	if len(items.selectedDemandIndexes) == 0 {
		return true, true
	}
	if p.getMemoBytes() > p.model.problem.MaxMemoBytes/4 {
		p.clearMemo()
	}
	items.buildTypes(demands, requiredDemandCount)
	if len(disjunctions) > 0 && (items.isTruncated || items.countMaxUnits(demands, disjunctions) > maxUnitCount) {
		feasible, _ = p.isFeasible(demands[:requiredDemandCount], requiredDemandCount, nil)
		return feasible, false
	}
	if len(items.types) == 0 {
		return true, true
	}
	feasible = p.packItems(demands, disjunctions)
	// In a component with one value, any devices satisfy a match constraint.
	return feasible, !p.builder.hasComponentWithMultipleAttributeValues || !slices.ContainsFunc(demands, func(d Demand) bool { return d.enforcement == enforceSameComponentOnly })
}

func (p *binPacker) packItems(demands []Demand, disjunctions []Disjunction) bool {
	p.components = p.builder.buildComponents(p.components)
	if len(p.components) == 0 || !p.budget.addUnbudgetedSteps(len(p.builder.devices)) || !p.hasEnoughCapacity() {
		return false
	}
	for i := range p.components {
		p.loadPatterns(i)
	}
	p.computeRemainingComponentsKeysAndBounds()
	if len(disjunctions) > 0 {
		return !p.budget.isSearchStopped && p.alternativeSearch.isFeasible(p, demands, disjunctions)
	}
	return !p.budget.isSearchStopped && p.isWithinBound(0, &p.items.cappedUnitCounts) && p.mayPack(0, &p.items.cappedUnitCounts)
}

// mayPack reports whether the components from firstBinIndex on can take remainingUnitCounts, or
// whether the budget is exhausted.
func (p *binPacker) mayPack(firstBinIndex int, remainingUnitCounts *countVector) bool {
	if remainingUnitCounts.isZero() || firstBinIndex == len(p.components) {
		return remainingUnitCounts.isZero()
	}
	c := &p.components[firstBinIndex]
	memoKeyID, added := p.memoKeys.Add([]uint64{uint64(c.remainingComponentsKeyID), remainingUnitCounts[0], remainingUnitCounts[1], remainingUnitCounts[2], remainingUnitCounts[3]})
	if added {
		p.resultsByMemoKey = append(p.resultsByMemoKey, resultUnknown)
		if p.getMemoBytes() > p.model.problem.MaxMemoBytes/2 {
			p.budget.remainingSteps = -1
		}
	}
	if p.resultsByMemoKey[memoKeyID] != resultUnknown {
		return p.resultsByMemoKey[memoKeyID] == resultFeasible
	}
	feasible := false
	if c.hasListedPatterns {
		for patterns := c.maximalPatternWords; len(patterns) > 0 && !feasible; patterns = patterns[len(remainingUnitCounts):] {
			rest := remainingUnitCounts.subtractSaturating((*countVector)(patterns))
			feasible = !p.budget.tryConsumeStep() || p.isWithinBound(firstBinIndex+1, &rest) && p.mayPack(firstBinIndex+1, &rest)
		}
	} else {
		filler := p.newFiller(firstBinIndex, remainingUnitCounts)
		feasible = filler.enumerateUnitsFrom(0, 0, 0)
	}
	switch {
	case !feasible:
		p.resultsByMemoKey[memoKeyID] = resultInfeasible
	case !p.budget.isExhausted():
		p.resultsByMemoKey[memoKeyID] = resultFeasible
	}
	return feasible
}

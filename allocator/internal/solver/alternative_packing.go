package solver

import (
	"cmp"
	"math"
	"slices"

	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/scratch"
)

// An alternativeSearch chooses one alternative of each disjunction for a binPacker
// whose item types include all alternatives. A choice only adds units to a
// countVector, so the components and their patterns are built once, and choices
// with the same sum are tried once.
type alternativeSearch struct {
	packer        *binPacker
	disjunctions  []packerDisjunction
	visitedStates intern.KeyInterner // pairs of a disjunction index and the unit counts to pack
}

type packerDisjunction struct {
	alternatives []packerAlternative // in ascending order of size
	// minRemainingPrefixSums and minRemainingWeights are lower bounds on what this disjunction and all
	// later ones add, whichever alternatives are chosen.
	minRemainingPrefixSums countVector
	minRemainingWeights    weightVector
}

type packerAlternative struct {
	unitCounts  countVector
	sizeSortKey float64
}

// isFeasible reports whether some choice can be packed together with the required
// units, or whether the budget is exhausted. disjunctions has ranges of demands.
func (s *alternativeSearch) isFeasible(packer *binPacker, demands []Demand, disjunctions []Disjunction) bool {
	s.packer = packer
	s.visitedStates.Reset()
	s.disjunctions = scratch.Resize(s.disjunctions, len(disjunctions)+1)
	sentinel := &s.disjunctions[len(disjunctions)]
	sentinel.minRemainingPrefixSums, sentinel.minRemainingWeights = countVector{}, weightVector{}
	for i, disjunction := range slices.Backward(disjunctions) {
		s.loadDisjunction(i, demands, disjunction)
	}
	return s.chooseAlternativesFrom(0, packer.items.cappedRequiredUnitCounts)
}

func (s *alternativeSearch) loadDisjunction(index int, demands []Demand, disjunction Disjunction) {
	items := &s.packer.items
	current, later := &s.disjunctions[index], &s.disjunctions[index+1]
	current.alternatives = current.alternatives[:0]
	current.minRemainingPrefixSums = items.getCappedPrefixSums(&items.cappedUnitCounts)
	for _, dimension := range items.dimensionsWithNonzeroWeight {
		current.minRemainingWeights[dimension] = math.Inf(1)
	}
	for i := disjunction.StartIndex; i < disjunction.EndIndex; i++ {
		item := items.itemTypeByDemand[i]
		count := item.getUnitCount(&demands[i])
		alternative := packerAlternative{sizeSortKey: float64(count) * item.footprint.sizeSortKey}
		alternative.unitCounts.addCount(slices.Index(items.types, item), count)
		current.alternatives = append(current.alternatives, alternative)
		prefixSums := alternative.unitCounts.getPrefixSums()
		current.minRemainingPrefixSums = current.minRemainingPrefixSums.getElementwiseMin(&prefixSums)
		for _, dimension := range items.dimensionsWithNonzeroWeight {
			current.minRemainingWeights[dimension] = min(current.minRemainingWeights[dimension], float64(count)*item.footprint.weights[dimension])
		}
	}
	slices.SortStableFunc(current.alternatives, func(a, b packerAlternative) int { return cmp.Compare(a.sizeSortKey, b.sizeSortKey) })
	current.minRemainingPrefixSums = current.minRemainingPrefixSums.getElementwiseSum(&later.minRemainingPrefixSums)
	for _, dimension := range items.dimensionsWithNonzeroWeight {
		current.minRemainingWeights[dimension] += later.minRemainingWeights[dimension]
	}
}

// chooseAlternativesFrom adds an alternative of the disjunction at index, and of each later one, to unitsToPack.
func (s *alternativeSearch) chooseAlternativesFrom(index int, unitsToPack countVector) bool {
	p := s.packer
	if !p.budget.tryConsumeStep() {
		return true
	}
	if !s.isWithinBound(index, &unitsToPack) {
		return false
	}
	if index == len(s.disjunctions)-1 {
		return p.mayPack(0, &unitsToPack)
	}
	// The search ends at the first success, so a visited state has failed.
	if _, added := s.visitedStates.Add([]uint64{uint64(index), unitsToPack[0], unitsToPack[1], unitsToPack[2], unitsToPack[3]}); !added {
		return false
	}
	for _, alternative := range s.disjunctions[index].alternatives {
		if s.chooseAlternativesFrom(index+1, unitsToPack.getElementwiseSum(&alternative.unitCounts)) {
			return true
		}
	}
	return false
}

// isWithinBound reports whether unitCounts, plus the least that the disjunctions from
// startIndex on add, is within the bound of all components.
func (s *alternativeSearch) isWithinBound(startIndex int, unitCounts *countVector) bool {
	items := &s.packer.items
	bound, firstRemaining := &s.packer.components[0].remainingComponentsBound, &s.disjunctions[startIndex]
	prefixSums := unitCounts.getPrefixSums()
	prefixSums = prefixSums.getElementwiseSum(&firstRemaining.minRemainingPrefixSums)
	if !unitCounts.isAtMost(&bound.units.maxCounts) || !prefixSums.isAtMost(&bound.units.maxPrefixSums) {
		return false
	}
	weights := items.sumWeights(unitCounts)
	for _, dimension := range items.dimensionsWithNonzeroWeight {
		if weights[dimension]+firstRemaining.minRemainingWeights[dimension] > bound.weights[dimension]*roundingToleranceFactor {
			return false
		}
	}
	return true
}

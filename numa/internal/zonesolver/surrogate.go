package zonesolver

import (
	"math/bits"

	"github.com/kallot/kallot/internal/scratch"
)

const (
	// maxZonesWithoutSurrogate is the candidate count up to which the search
	// costs less than fitMultipliersAndCheckBound.
	maxZonesWithoutSurrogate = 8
	maxMultiplierRounds      = 24
	// Amounts are scaled to scaledAmountBits and weights to scaledWeightBits, so that a sum
	// over all zones and constraints fits in an int64.
	scaledAmountBits = 16
	scaledWeightBits = 36
)

// surrogateConstraint is a weighted sum of all sum constraints. A set that
// satisfies each of them has a value of at least weightedRequestedAmount, for any non-negative
// multipliers. With well-fitted multipliers this one bound is nearly as tight as
// all constraints together. No single constraint is, because the zones with the
// most free CPU are not those with the most free memory.
type surrogateConstraint struct {
	weightedRequestedAmount  int64               // the weighted sum of the needs
	weightedAmountPrefixSums [MaxZones + 1]int64 // weightedAmountPrefixSums[i] is the value of branchingOrder[:i]
	terms                    []surrogateTerm
}

// surrogateTerm is a sumConstraint scaled to scaledAmountBits. requestedAmount is rounded down and
// amounts are rounded up, so that no feasible set is pruned.
type surrogateTerm struct {
	requestedAmount, weight int64
	amounts                 [MaxZones]int64
}

// fitMultipliersAndCheckBound sorts branchingOrder by descending value. It returns false if the bound
// proves that no set of the given width is feasible. Each round takes the width
// zones of highest value, and raises the weights of the constraints they violate.
func (s *surrogateConstraint) fitMultipliersAndCheckBound(sums []sumConstraint, branchingOrder []uint8, width int) bool {
	if len(branchingOrder) <= maxZonesWithoutSurrogate {
		s.weightedRequestedAmount = 0
		clear(s.weightedAmountPrefixSums[:len(branchingOrder)+1])
		return true
	}
	s.loadTerms(sums, branchingOrder)
	for round := 0; ; round++ {
		s.recomputeWeightedAmountsAndSort(branchingOrder)
		if s.weightedAmountPrefixSums[width] < s.weightedRequestedAmount {
			return false
		}
		if round == maxMultiplierRounds || !s.adjustWeights(branchingOrder[:width], round) {
			return true
		}
	}
}

func (s *surrogateConstraint) loadTerms(sums []sumConstraint, branchingOrder []uint8) {
	s.terms = scratch.Resize(s.terms, len(sums))[:0]
	for _, sum := range sums {
		if sum.requestedAmount == 0 {
			continue
		}
		shift := max(bits.Len64(uint64(sum.requestedAmount))-scaledAmountBits, 0)
		s.terms = s.terms[:len(s.terms)+1]
		term := &s.terms[len(s.terms)-1]
		term.requestedAmount, term.weight = sum.requestedAmount>>shift, 1<<scaledWeightBits
		for _, z := range branchingOrder {
			term.amounts[z] = (min(sum.amounts[z], sum.requestedAmount)-1)>>shift + 1
		}
	}
}

// recomputeWeightedAmountsAndSort recomputes weightedRequestedAmount and weightedAmountPrefixSums from the weights, and sorts branchingOrder.
func (s *surrogateConstraint) recomputeWeightedAmountsAndSort(branchingOrder []uint8) {
	var weightedAmounts [MaxZones]int64
	s.weightedRequestedAmount = 0
	for i := range s.terms {
		term := &s.terms[i]
		multiplier := term.weight / term.requestedAmount
		s.weightedRequestedAmount += multiplier * term.requestedAmount
		for _, z := range branchingOrder {
			weightedAmounts[z] += multiplier * term.amounts[z]
		}
	}
	// Insertion sort, because branchingOrder changes little between rounds.
	for i, z := range branchingOrder {
		for ; i > 0 && weightedAmounts[branchingOrder[i-1]] < weightedAmounts[z]; i-- {
			branchingOrder[i] = branchingOrder[i-1]
		}
		branchingOrder[i] = z
	}
	for i, z := range branchingOrder {
		s.weightedAmountPrefixSums[i+1] = s.weightedAmountPrefixSums[i] + weightedAmounts[z]
	}
}

// adjustWeights changes each weight in proportion to the deficit of zones in that
// term, with a step size that decreases with round. It reports whether any term
// has a positive deficit.
func (s *surrogateConstraint) adjustWeights(zones []uint8, round int) (hasDeficit bool) {
	var maxWeight int64
	for i := range s.terms {
		term := &s.terms[i]
		deficit := term.requestedAmount
		for _, z := range zones {
			deficit -= term.amounts[z]
		}
		hasDeficit = hasDeficit || deficit > 0
		change := term.weight / term.requestedAmount * deficit * 32 / int64(round+4)
		term.weight += min(max(change, -term.weight/2), term.weight/2)
		maxWeight = max(maxWeight, term.weight)
	}
	excessBits := bits.Len64(uint64(maxWeight)) - scaledWeightBits
	for i := range s.terms {
		term := &s.terms[i]
		term.weight = max(term.weight<<max(-excessBits, 0)>>max(excessBits, 0), 1<<(scaledAmountBits+4))
	}
	return hasDeficit
}

package zonesolver

import (
	"math"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/scratch"
)

// The limits that numa.Solve documents.
const (
	maxZonesForExactSearch = 16
	maxStepsPerWidth       = 1 << 11
	maxStepsForLastWidth   = 1 << 16
	maxStepsToOptimize     = 1 << 11
)

// zoneSetSearch is a branch and bound over the zone sets of one width. It prunes a
// partial set only if the best remaining zones cannot complete it, so it misses
// no solution unless stepsLeft is exhausted.
type zoneSetSearch struct {
	constraints constraintSet
	surrogate   surrogateConstraint
	ranking     zoneSetRanking

	width                int
	branchingOrder       []uint8               // the candidate zones
	suffixZones          [MaxZones + 1]ZoneSet // suffixZones[i] contains branchingOrder[i:]
	partialSums          []int64               // by depth and constraint: the sum over the partial set
	suffixSumUpperBounds []int64               // by zone count, index in branchingOrder and constraint: see computeSuffixSumUpperBounds

	isOptimizing        bool // whether to continue after the first feasible set
	foundZones          ZoneSet
	stepsLeft           int
	hasReachedStepLimit bool
}

// findSmallestFeasibleSet returns a feasible set of the least width from minWidth to
// maxWidth, or 0.
func (s *zoneSetSearch) findSmallestFeasibleSet(minWidth, maxWidth int) ZoneSet {
	if minWidth <= 1 && maxWidth >= 1 {
		if zone := s.findSingleZone(); zone != 0 {
			return zone
		}
	}
	combinable := s.constraints.allowedZones &^ s.constraints.singleZoneOnly
	maxWidth = min(maxWidth, combinable.Len())
	if maxWidth < 2 || !s.constraints.satisfiesMonotoneConstraints(combinable) {
		return 0
	}
	for _, sum := range s.constraints.sumConstraints {
		minWidth = max(minWidth, sum.getMinZoneCount(combinable))
	}
	for width := max(minWidth, 2); width <= maxWidth; width++ {
		maxSteps := maxStepsPerWidth
		if width == maxWidth {
			maxSteps = maxStepsForLastWidth
		}
		if zones := s.findFeasibleSetOfWidth(width, maxSteps); zones != 0 {
			return zones
		}
	}
	return 0
}

// findLargestFeasibleSet returns a feasible set of the greatest width, or 0. If the set of
// all combinable zones is infeasible, so is each of its subsets.
func (s *zoneSetSearch) findLargestFeasibleSet() ZoneSet {
	if width := (s.constraints.allowedZones &^ s.constraints.singleZoneOnly).Len(); width > 1 {
		if zones := s.findSmallestFeasibleSet(width, width); zones != 0 {
			return zones
		}
	}
	return s.findSingleZone()
}

// findSingleZone is the fast path for width 1, which needs no bound tables.
func (s *zoneSetSearch) findSingleZone() ZoneSet {
	for z := range s.constraints.getCandidateZones(1).All() {
		if s.constraints.satisfiesNonSumConstraints(1 << z) {
			return 1 << z
		}
	}
	return 0
}

func (s *zoneSetSearch) findFeasibleSetOfWidth(width, maxSteps int) ZoneSet {
	candidates := s.constraints.getCandidateZones(width)
	if candidates.Len() < width {
		return 0
	}
	s.width, s.branchingOrder = width, s.branchingOrder[:0]
	for z := range candidates.All() {
		s.branchingOrder = append(s.branchingOrder, uint8(z))
	}
	if !s.surrogate.fitMultipliersAndCheckBound(s.constraints.sumConstraints, s.branchingOrder, width) {
		return 0
	}
	s.computeSuffixSumUpperBounds()
	s.isOptimizing, s.foundZones = false, 0
	s.runSearch(maxSteps)
	return s.foundZones
}

// findBestScoredSet returns the best scored set with the width of found, which must
// be the result of the previous search.
func (s *zoneSetSearch) findBestScoredSet(found ZoneSet, input *Input, offer *Offer) ZoneSet {
	candidates := s.constraints.getCandidateZones(found.Len())
	if candidates == found {
		return found
	}
	s.ranking.initBest(input, offer, found)
	if found.Len() == 1 {
		for z := range (candidates &^ found).All() {
			if zone := ZoneSet(1) << z; s.constraints.satisfiesNonSumConstraints(zone) {
				s.ranking.updateBest(zone)
			}
		}
		return s.ranking.bestZones
	}
	s.ranking.computeAmountBounds(candidates)
	s.isOptimizing, s.foundZones = true, 0
	s.runSearch(maxStepsToOptimize)
	return s.ranking.bestZones
}

// computeSuffixSumUpperBounds fills suffixSumUpperBounds: for each k, i and sum constraint, the greatest
// amount that k zones of branchingOrder[i:] can add.
func (s *zoneSetSearch) computeSuffixSumUpperBounds() {
	n, sumCount := len(s.branchingOrder), len(s.constraints.sumConstraints)
	s.suffixZones[n] = 0
	for i := n - 1; i >= 0; i-- {
		s.suffixZones[i] = s.suffixZones[i+1] | 1<<s.branchingOrder[i]
	}
	s.partialSums = scratch.Resize(s.partialSums, (s.width+1)*sumCount)
	clear(s.partialSums[:sumCount])
	stride := (n + 1) * sumCount
	s.suffixSumUpperBounds = scratch.Resize(s.suffixSumUpperBounds, (s.width+1)*stride)
	clear(s.suffixSumUpperBounds[:stride])
	for k := 1; k <= s.width; k++ {
		bounds, previous := s.suffixSumUpperBounds[k*stride:], s.suffixSumUpperBounds[(k-1)*stride+sumCount:]
		for c, sum := range s.constraints.sumConstraints {
			// The other width-k zones precede these, so i is at least width-k.
			var bound int64
			for i := n - k; i >= s.width-k; i-- {
				bound = max(bound, checked.SaturatingAddNonNegative(sum.amounts[s.branchingOrder[i]], previous[i*sumCount+c]))
				bounds[i*sumCount+c] = bound
			}
		}
	}
}

func (s *zoneSetSearch) runSearch(maxSteps int) {
	s.stepsLeft = maxSteps
	if len(s.branchingOrder) <= maxZonesForExactSearch {
		s.stepsLeft = math.MaxInt
	}
	s.extendSet(0, 0, s.width, 0)
	s.hasReachedStepLimit = s.hasReachedStepLimit || s.stepsLeft < 0
}

// extendSet adds remainingZoneCount zones of branchingOrder[startIndex:] to selectedZones, whose
// value in s.surrogate is surrogateValue. Every bound is non-increasing along branchingOrder,
// so the first bound that fails ends the loop.
func (s *zoneSetSearch) extendSet(selectedZones ZoneSet, startIndex, remainingZoneCount int, surrogateValue int64) {
	n, sumCount := len(s.branchingOrder), len(s.constraints.sumConstraints)
	offset := (s.width - remainingZoneCount) * sumCount
	current, next := s.partialSums[offset:offset+sumCount], s.partialSums[offset+sumCount:offset+2*sumCount]
	prefixValues := &s.surrogate.weightedAmountPrefixSums
	for i := startIndex; i+remainingZoneCount <= n && surrogateValue+prefixValues[i+remainingZoneCount]-prefixValues[i] >= s.surrogate.weightedRequestedAmount; i++ {
		s.stepsLeft--
		if s.stepsLeft < 0 {
			return
		}
		zone, bounds := s.branchingOrder[i], s.suffixSumUpperBounds[(remainingZoneCount*(n+1)+i)*sumCount:]
		satisfiesSumConstraints := remainingZoneCount == 1
		for c, sum := range s.constraints.sumConstraints {
			if checked.SaturatingAddNonNegative(current[c], bounds[c]) < sum.requestedAmount {
				return
			}
			next[c] = checked.SaturatingAddNonNegative(current[c], sum.amounts[zone])
			satisfiesSumConstraints = satisfiesSumConstraints && next[c] >= sum.requestedAmount
		}
		if s.isOptimizing && !s.ranking.canImprove(selectedZones, s.suffixZones[i], remainingZoneCount, current, bounds) {
			return
		}
		if remainingZoneCount > 1 {
			s.extendSet(selectedZones|1<<zone, i+1, remainingZoneCount-1, surrogateValue+prefixValues[i+1]-prefixValues[i])
		} else if satisfiesSumConstraints {
			s.visitLeaf(selectedZones | 1<<zone)
		}
		if s.foundZones != 0 {
			return
		}
	}
}

func (s *zoneSetSearch) visitLeaf(zones ZoneSet) {
	switch {
	case !s.constraints.satisfiesNonSumConstraints(zones):
	case s.isOptimizing:
		s.ranking.updateBest(zones)
	default:
		s.foundZones = zones
	}
}

package preemption

import (
	"slices"
	"sort"

	"github.com/kallot/kallot/internal/checked"
)

// The limits of a search with more than MaxCandidatesForExactSearch. A search that has neither a
// result nor Query.ExclusiveCostUpperBound may use limitMultiplierWithoutResult times as much.
const (
	maxSearchSteps               = 1 << 12
	maxDryRuns                   = 1 << 8
	limitMultiplierWithoutResult = 16
)

// A nodeSearch is a branch and bound over the subsets of the candidates. It selects the
// most important victim first and the others from the cheaper candidates, so its first
// result is that of kube-scheduler's reprieval, and the first choice fixes most of the cost.
type nodeSearch struct {
	selection                  *Selection
	node                       *NodeProblem
	query                      Query
	assumedEvictedUnits        []*EvictionUnit // the units that count as evicted at no cost
	initialShortfallByCapacity []int64         // by capacity, after assumedEvictedUnits

	candidatesByCost []Candidate // the cheapest first, and the dependencies last
	// firstPreemptorDependencyIndex is an index in candidatesByCost. Dry runs are monotone only below it.
	firstPreemptorDependencyIndex int
	// Row i of these tables has, for each capacity and for candidatesByCost[:i], the sum that
	// they free, and the most that they free for one victim pod.
	freedPrefixSums, prefixMaxFreedPerPod []int64
	shortfallsByDepth                     []int64 // row i has the shortfalls after chosenVictims[:i]
	chosenVictims                         []Candidate

	bestVictims            []Candidate
	bestCost               Cost
	isFound, isApproximate bool
	// hasFailedDryRun is true once a dry run has failed, which shows that covering the shortfalls
	// does not imply a fit.
	hasFailedDryRun        bool
	stepCount, dryRunCount int
}

func (s *nodeSearch) assumeEvicted(candidate Candidate) {
	s.assumedEvictedUnits = append(s.assumedEvictedUnits, candidate.EvictionUnit)
	subtractFreed(s.initialShortfallByCapacity, s.initialShortfallByCapacity, candidate.MaxFreedByCapacity)
}

func subtractFreed(result, shortfalls, freedAmounts []int64) {
	for i := range result {
		result[i] = max(shortfalls[i]-freedAmounts[i], 0)
	}
}

func hasNoShortfall(shortfalls []int64) bool {
	return !slices.ContainsFunc(shortfalls, func(amount int64) bool { return amount > 0 })
}

func (s *nodeSearch) getInitialCost() Cost {
	if s.query.maxTierAndPriority == nil {
		return Cost{}
	}
	return *s.query.maxTierAndPriority
}

func (s *nodeSearch) findBestVictims(candidates []Candidate) {
	if !s.isCheaperThanBest(s.getInitialCost()) {
		return
	}
	if hasNoShortfall(s.initialShortfallByCapacity) && s.fitsInDryRun(nil, nil) {
		s.recordResult(nil, s.getInitialCost())
		return
	}
	if len(candidates) > MaxCandidatesForExactSearch && s.node.FitsAfterEvicting != nil && !s.query.AcceptsFirstResult {
		s.tryDisjointVictimSets(slices.Clone(candidates))
	}
	s.searchSubsets(candidates)
}

// tryDisjointVictimSets records the first result, then the first without its victims, and so
// on. That tries each partitioned or shared device, which the capacities cannot tell apart.
func (s *nodeSearch) tryDisjointVictimSets(candidates []Candidate) {
	for range maxDisjointVictimSets {
		firstResultSearch := nodeSearch{selection: s.selection, node: s.node, query: s.query, assumedEvictedUnits: s.assumedEvictedUnits, initialShortfallByCapacity: s.initialShortfallByCapacity, hasFailedDryRun: s.hasFailedDryRun}
		firstResultSearch.query.ExclusiveCostUpperBound, firstResultSearch.query.AcceptsFirstResult = nil, true
		firstResultSearch.searchSubsets(candidates)
		s.hasFailedDryRun = firstResultSearch.hasFailedDryRun
		if firstResultSearch.isFound && s.isCheaperThanBest(firstResultSearch.bestCost) {
			s.recordResult(firstResultSearch.bestVictims, firstResultSearch.bestCost)
		}
		if !firstResultSearch.isFound || !firstResultSearch.hasFailedDryRun {
			return
		}
		candidates = slices.DeleteFunc(candidates, func(candidate Candidate) bool {
			return slices.ContainsFunc(firstResultSearch.bestVictims, func(victim Candidate) bool { return victim.EvictionUnit == candidate.EvictionUnit })
		})
	}
}

func (s *nodeSearch) searchSubsets(candidates []Candidate) {
	s.candidatesByCost = candidates
	s.firstPreemptorDependencyIndex = movePreemptorDependenciesLast(candidates)
	size := (len(candidates) + 1) * len(s.initialShortfallByCapacity)
	tables := make([]int64, 3*size)
	s.freedPrefixSums = tables[:size]
	s.prefixMaxFreedPerPod = tables[size : 2*size]
	s.shortfallsByDepth = tables[2*size:]
	s.chosenVictims = make([]Candidate, 0, len(candidates))
	copy(s.shortfallsByDepth, s.initialShortfallByCapacity)
	for i, candidate := range candidates {
		for j, freed := range candidate.MaxFreedByCapacity {
			s.getRow(s.freedPrefixSums, i+1)[j] = checked.SaturatingAdd(s.getRow(s.freedPrefixSums, i)[j], freed)
			s.getRow(s.prefixMaxFreedPerPod, i+1)[j] = max(s.getRow(s.prefixMaxFreedPerPod, i)[j], divideRoundingUp(freed, int64(candidate.costWithoutBudgetsOrTier.PodCount)))
		}
	}
	s.tryNextVictims(len(candidates), s.getInitialCost())
}

// movePreemptorDependenciesLast is a stable partition. It returns the index of the first dependency, or
// len(candidates).
func movePreemptorDependenciesLast(candidates []Candidate) int {
	isDependency := func(c Candidate) bool { return c.IsPreemptorDependency }
	if !slices.ContainsFunc(candidates, isDependency) {
		return len(candidates)
	}
	dependencies := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return !c.IsPreemptorDependency })
	first := len(slices.DeleteFunc(candidates, isDependency))
	copy(candidates[first:], dependencies)
	return first
}

func (s *nodeSearch) getRow(table []int64, row int) []int64 {
	return table[row*len(s.initialShortfallByCapacity) : (row+1)*len(s.initialShortfallByCapacity)]
}

func divideRoundingUp(dividend, divisor int64) int64 {
	if dividend == 0 || divisor == 1 {
		return dividend
	}
	return (dividend-1)/divisor + 1
}

// tryNextVictims tries each of s.candidatesByCost[:candidateEndIndex] as the next victim.
// s.chosenVictims, whose cost is chosenCost, does not suffice.
func (s *nodeSearch) tryNextVictims(candidateEndIndex int, chosenCost Cost) {
	firstSufficientIndex := -1 // the lowest index whose prefix passes the dry run, once known
	for i := 0; i < candidateEndIndex; i++ {
		candidate := s.candidatesByCost[i]
		remainingShortfalls := s.getRow(s.shortfallsByDepth, len(s.chosenVictims)+1)
		subtractFreed(remainingShortfalls, s.getRow(s.shortfallsByDepth, len(s.chosenVictims)), candidate.MaxFreedByCapacity)
		minAdditionalPodCount, canCoverShortfalls := s.computeMinAdditionalPodCount(remainingShortfalls, i)
		if i < firstSufficientIndex || !canCoverShortfalls || !s.isCheaperThanBestWithMorePods(chosenCost.Plus(candidate.costWithoutBudgetsOrTier), minAdditionalPodCount) {
			continue
		}
		if s.markApproximateIfStoppingEarly() {
			return
		}
		if s.hasFailedDryRun && firstSufficientIndex < 0 && i < s.firstPreemptorDependencyIndex {
			firstSufficientIndex = s.findFirstSufficientIndex(i, min(candidateEndIndex, s.firstPreemptorDependencyIndex))
			if i < firstSufficientIndex {
				continue
			}
		}
		s.tryCandidate(i, chosenCost, minAdditionalPodCount)
	}
}

// computeMinAdditionalPodCount returns a lower bound of the number of victim pods among
// s.candidatesByCost[:candidateEndIndex] that cover shortfalls, and false if all of them do not.
func (s *nodeSearch) computeMinAdditionalPodCount(shortfalls []int64, candidateEndIndex int) (count int, canCoverShortfalls bool) {
	freedSums, maxFreedPerPod := s.getRow(s.freedPrefixSums, candidateEndIndex), s.getRow(s.prefixMaxFreedPerPod, candidateEndIndex)
	for i, shortfall := range shortfalls {
		if shortfall > freedSums[i] {
			return 0, false
		}
		count = max(count, int(divideRoundingUp(shortfall, maxFreedPerPod[i])))
	}
	return count, true
}

// findFirstSufficientIndex returns the lowest i in [start, end) for which s.chosenVictims and
// s.candidatesByCost[:i+1] pass the dry run, or end.
func (s *nodeSearch) findFirstSufficientIndex(start, end int) int {
	if !s.fitsInDryRun(s.chosenVictims, s.candidatesByCost[:end]) {
		return end
	}
	return start + sort.Search(end-1-start, func(offset int) bool { return s.fitsInDryRun(s.chosenVictims, s.candidatesByCost[:start+offset+1]) })
}

func (s *nodeSearch) tryCandidate(index int, chosenCost Cost, minAdditionalPodCount int) {
	s.stepCount++
	candidate, selection := s.candidatesByCost[index], s.selection
	if !selection.keepsGangMinimum(candidate.EvictionUnit) || candidate.IsWholeGang() && slices.ContainsFunc(s.chosenVictims, func(c Candidate) bool { return c.Gang != nil && c.Gang.WholeGangUnit == candidate.EvictionUnit }) {
		return
	}
	cost := chosenCost.Plus(candidate.costWithoutBudgetsOrTier)
	tier, isEligible := selection.policy.GetTier(candidate.EvictionUnit)
	violationsBefore := selection.budgetViolationCount
	selection.applyEvictionDelta(candidate.EvictionUnit, +1)
	cost.BudgetViolationCount += selection.budgetViolationCount - violationsBefore
	s.chosenVictims = append(s.chosenVictims, candidate)
	if len(s.chosenVictims) > 1 && (!isEligible || tier > cost.MaxPolicyTier) {
		tier, isEligible = selection.findTierRequiredToEvictAll(appendUnits(nil, s.chosenVictims))
	}
	cost.MaxPolicyTier = max(cost.MaxPolicyTier, tier)

	switch {
	case !isEligible || s.query.maxTierAndPriority != nil && cost.MaxPolicyTier > s.query.maxTierAndPriority.MaxPolicyTier || !s.isCheaperThanBestWithMorePods(cost, minAdditionalPodCount):
	case minAdditionalPodCount == 0 && s.fitsInDryRun(s.chosenVictims, nil):
		s.recordResult(s.chosenVictims, cost)
	case s.isCheaperThanBestWithMorePods(cost, max(minAdditionalPodCount, 1)):
		s.tryNextVictims(index, cost)
	}
	s.chosenVictims = s.chosenVictims[:len(s.chosenVictims)-1]
	selection.applyEvictionDelta(candidate.EvictionUnit, -1)
}

// fitsInDryRun reports whether the preemptor fits without victimsAppliedToSelection and
// unappliedVictims.
func (s *nodeSearch) fitsInDryRun(victimsAppliedToSelection, unappliedVictims []Candidate) bool {
	fits := !s.query.RequiresPolicyAdmission || s.selection.AdmitsPreemptorAfterEvicting(appendUnits(nil, unappliedVictims))
	if fits && s.node.FitsAfterEvicting != nil {
		s.dryRunCount++
		fits = s.node.FitsAfterEvicting(appendUnits(appendUnits(slices.Clip(s.assumedEvictedUnits), victimsAppliedToSelection), unappliedVictims), s.query.PreemptorCount)
	}
	s.hasFailedDryRun = s.hasFailedDryRun || !fits
	return fits
}

func (s *nodeSearch) isCheaperThanBest(cost Cost) bool {
	if s.isFound {
		return cost.Compare(s.bestCost) < 0
	}
	return s.query.ExclusiveCostUpperBound == nil || cost.Compare(*s.query.ExclusiveCostUpperBound) < 0
}

func (s *nodeSearch) isCheaperThanBestWithMorePods(cost Cost, morePods int) bool {
	cost.PodCount += morePods
	return s.isCheaperThanBest(cost)
}

func (s *nodeSearch) recordResult(victims []Candidate, cost Cost) {
	s.bestVictims = slices.Clone(victims)
	s.bestCost = cost
	s.isFound = true
}

// markApproximateIfStoppingEarly is called only with a branch left to search, so true makes the result
// approximate.
func (s *nodeSearch) markApproximateIfStoppingEarly() bool {
	factor := 1
	if !s.isFound && s.query.ExclusiveCostUpperBound == nil {
		factor = limitMultiplierWithoutResult
	}
	isOverLimit := len(s.candidatesByCost) > MaxCandidatesForExactSearch && (s.stepCount > factor*maxSearchSteps || s.dryRunCount > factor*maxDryRuns)
	s.isApproximate = s.isApproximate || isOverLimit || s.isFound && s.query.AcceptsFirstResult
	return s.isApproximate
}

// reprieveVictims returns victims without those, from firstReprievableIndex on, that the preemptor
// does not need. No victim is charged to the selection.
func (s *nodeSearch) reprieveVictims(victims []Candidate, firstReprievableIndex int) []Candidate {
	for i := firstReprievableIndex; i < len(victims); {
		others := slices.Concat(victims[:i], victims[i+1:])
		shortfalls := slices.Clone(s.initialShortfallByCapacity)
		for _, victim := range others {
			subtractFreed(shortfalls, shortfalls, victim.MaxFreedByCapacity)
		}
		if hasNoShortfall(shortfalls) && s.fitsInDryRun(nil, others) {
			victims = others
		} else {
			i++
		}
	}
	return victims
}

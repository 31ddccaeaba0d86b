package preemption

import (
	"maps"
	"slices"
	"sort"
)

// A MultiNodeResult is the victims for several copies of a preemptor on several nodes.
type MultiNodeResult struct {
	Result
	// HasCrossNodeConflict is true if a budget, a gang's surplus or the Policy spans nodes in a way that
	// invalidated a combination of their victims. Another search may then do better.
	HasCrossNodeConflict bool
	// HasReachedStepLimit is true if no victims were found, although some may exist.
	HasReachedStepLimit bool
}

// A multiNodeSearch combines the cheapest victims of each node for each number of slots.
type multiNodeSearch struct {
	selection      *Selection
	nodes          []*NodeProblem
	preemptorCount int
	// nodeIndexesByUnit has the indexes in nodes at which each unit is a candidate.
	nodeIndexesByUnit map[*EvictionUnit][]int
	units             []*EvictionUnit // the keys of nodeIndexesByUnit, in the order of nodes

	isApproximate, hasCrossNodeConflict, hasReachedStepLimit bool
}

func (s *Selection) newMultiNodeSearch(nodes []*NodeProblem, preemptorCount int) *multiNodeSearch {
	g := &multiNodeSearch{selection: s, nodes: nodes, preemptorCount: preemptorCount, nodeIndexesByUnit: make(map[*EvictionUnit][]int, 4*len(nodes))}
	for i, node := range nodes {
		node.Candidates = s.filterAndSortCandidates(node.Candidates)
		onlyThisNode := []int{i}
		for _, candidate := range node.Candidates {
			if nodeIndexes, ok := g.nodeIndexesByUnit[candidate.EvictionUnit]; ok {
				g.nodeIndexesByUnit[candidate.EvictionUnit] = append(nodeIndexes, i) // onlyThisNode has no unused capacity
			} else {
				g.nodeIndexesByUnit[candidate.EvictionUnit] = onlyThisNode
				g.units = append(g.units, candidate.EvictionUnit)
			}
		}
	}
	return g
}

// FitsWithAllEligibleCandidatesEvicted reports whether preemptorCount preemptors fit nodes with every
// eligible candidate evicted. False proves that preemption does not help.
func (s *Selection) FitsWithAllEligibleCandidatesEvicted(nodes []*NodeProblem, preemptorCount int) bool {
	return sumFittingPreemptors(nodes, preemptorCount, func(c Candidate) bool {
		_, isEligible := s.policy.GetTier(c.EvictionUnit)
		return isEligible
	}) >= preemptorCount
}

// sumFittingPreemptors stops counting at limit.
func sumFittingPreemptors(nodes []*NodeProblem, limit int, isEvicted func(Candidate) bool) (total int) {
	for i := 0; i < len(nodes) && total < limit; i++ {
		total += nodes[i].countFittingPreemptors(limit-total, isEvicted)
	}
	return total
}

// FindCheapestMultiNodeVictims returns the cheapest victims with which preemptorCount preemptors fit
// nodes together. The selection must be empty, and stays so. admissionVictimCandidates are the
// units, on any node, that may be evicted so that the Policy admits the preemptor.
//
// It is exact if the nodes' results are, no budget or limit of the Policy couples them, and
// at most MaxCandidatesForExactSearch units span nodes. With that many units in all it is always exact.
func (s *Selection) FindCheapestMultiNodeVictims(nodes []*NodeProblem, preemptorCount int, admissionVictimCandidates []*EvictionUnit) MultiNodeResult {
	g := s.newMultiNodeSearch(nodes, preemptorCount)
	best := g.searchTierAndPriorityLimits()
	if !best.IsFound && g.hasCrossNodeConflict {
		best = g.searchWithPenalties()
	}
	if best.IsFound && !s.AdmitsPreemptorAfterEvicting(best.Units) {
		g.hasCrossNodeConflict = true
		best = s.ExtendVictimsForAdmission(best.Units, admissionVictimCandidates)
	}
	if g.hasCrossNodeConflict {
		if exact, ok := g.searchAllSubsetsIfFewUnits(admissionVictimCandidates); ok {
			return MultiNodeResult{Result: exact}
		}
	}
	if best.IsFound {
		best = g.reprieveUnits(best.Units, nil)
	}
	best.IsApproximate = g.isApproximate || g.hasCrossNodeConflict
	return MultiNodeResult{best, g.hasCrossNodeConflict, g.hasReachedStepLimit}
}

// searchTierAndPriorityLimits returns the result with the fewest violations at the lowest tier and
// priority. For a fixed limit on both, the remaining criteria are sums over nodes.
func (g *multiNodeSearch) searchTierAndPriorityLimits() (best Result) {
	rankSet := map[int64]bool{0: true}
	for _, unit := range g.units {
		rankSet[unit.costWithoutBudgetsOrTier.MaxPriorityRank] = true
	}
	ranks := slices.Sorted(maps.Keys(rankSet))
	for tier := 0; tier <= HighestTier; tier++ {
		lowestRankIndex := sort.Search(len(ranks), func(i int) bool {
			return sumFittingPreemptors(g.nodes, g.preemptorCount, func(c Candidate) bool {
				return c.policyTier <= tier && c.costWithoutBudgetsOrTier.MaxPriorityRank <= ranks[i]
			}) >= g.preemptorCount
		})
		if lowestRankIndex == len(ranks) {
			continue
		}
		if result := g.searchPriorityLimits(tier, ranks[lowestRankIndex:]); isCheaperResult(result, best) {
			best = result
		}
		if best.IsFound && best.Cost.BudgetViolationCount == 0 {
			break
		}
	}
	return best
}

func isCheaperResult(a, b Result) bool {
	return a.IsFound && (!b.IsFound || a.Cost.Compare(b.Cost) < 0)
}

func (g *multiNodeSearch) searchPriorityLimits(tier int, priorityRanks []int64) Result {
	best := g.searchMultiNodeUnits(Cost{MaxPolicyTier: tier, MaxPriorityRank: priorityRanks[0]})
	if len(priorityRanks) == 1 || best.IsFound && best.Cost.BudgetViolationCount == 0 {
		return best
	}
	highestRankResult := g.searchMultiNodeUnits(Cost{MaxPolicyTier: tier, MaxPriorityRank: priorityRanks[len(priorityRanks)-1]})
	if !isCheaperResult(highestRankResult, best) {
		return best
	}
	best = highestRankResult
	sort.Search(len(priorityRanks)-2, func(i int) bool {
		result := g.searchMultiNodeUnits(Cost{MaxPolicyTier: tier, MaxPriorityRank: priorityRanks[i+1]})
		if isCheaperResult(result, best) {
			best = result
		}
		return result.IsFound && result.Cost.BudgetViolationCount <= highestRankResult.Cost.BudgetViolationCount
	})
	return best
}

// searchAllSubsetsIfFewUnits treats all nodes as one problem. It returns false if there are too
// many units, or if an approximate search finds no victims.
func (g *multiNodeSearch) searchAllSubsetsIfFewUnits(admissionVictimCandidates []*EvictionUnit) (Result, bool) {
	if len(g.units) > MaxCandidatesForExactSearch || len(admissionVictimCandidates) > MaxCandidatesForExactSearch {
		return Result{}, false
	}
	var combinedProblem NodeProblem
	for i, unit := range slices.Concat(g.units, admissionVictimCandidates) {
		if i < len(g.units) || g.nodeIndexesByUnit[unit] == nil {
			combinedProblem.Candidates = append(combinedProblem.Candidates, Candidate{EvictionUnit: unit})
		}
	}
	combinedProblem.FitsAfterEvicting = func(victims []*EvictionUnit, _ int) bool {
		return sumFittingPreemptors(g.nodes, g.preemptorCount, func(c Candidate) bool { return slices.Contains(victims, c.EvictionUnit) }) >= g.preemptorCount
	}
	result := g.selection.FindCheapestVictims(&combinedProblem, Query{PreemptorCount: 1, RequiresPolicyAdmission: true})
	return result, result.IsFound || !result.IsApproximate
}

// ReprieveUnneededUnits returns units without those that preemptorCount preemptors do not need on nodes,
// which it tries from the most important one. allowsReprieve, which may be nil, can veto each
// reprieval; it receives a function that lists the remaining units. The selection must be
// empty, and stays so.
func (s *Selection) ReprieveUnneededUnits(nodes []*NodeProblem, preemptorCount int, units []*EvictionUnit, allowsReprieve func(listUnits func() []*EvictionUnit) bool) Result {
	return s.newMultiNodeSearch(nodes, preemptorCount).reprieveUnits(units, allowsReprieve)
}

func (g *multiNodeSearch) reprieveUnits(units []*EvictionUnit, allowsReprieve func(listUnits func() []*EvictionUnit) bool) Result {
	s := g.selection
	candidatesByCost := s.filterAndSortCandidates(NewCandidates(units))
	for _, unit := range units {
		s.Add(unit)
	}
	slots, total := make([]int, len(g.nodes)), 0
	recountSlots := func(indexes ...int) {
		for _, i := range indexes {
			total -= slots[i]
			slots[i] = g.nodes[i].countFittingPreemptors(g.preemptorCount, s.containsCandidateUnit)
			total += slots[i]
		}
	}
	for i := range g.nodes {
		recountSlots(i)
	}
	var savedSlots []int
	for _, candidate := range slices.Backward(candidatesByCost) {
		indexes, savedTotal := g.nodeIndexesByUnit[candidate.EvictionUnit], total
		savedSlots = savedSlots[:0]
		for _, i := range indexes {
			savedSlots = append(savedSlots, slots[i])
		}
		s.Remove(candidate.EvictionUnit)
		recountSlots(indexes...)
		if total >= g.preemptorCount && s.policy.AdmitsPreemptor() && (allowsReprieve == nil || allowsReprieve(s.listUnits)) {
			continue
		}
		s.Add(candidate.EvictionUnit)
		total = savedTotal
		for position, i := range indexes {
			slots[i] = savedSlots[position]
		}
	}
	result := Result{Units: s.RemoveAllUnits()}
	result.Cost, result.IsFound = s.EvaluateEviction(result.Units)
	return result
}

// CountFittingPreemptorsPerNode returns how many copies of the preemptor fit each of nodes without
// evictedUnits, at most limit.
func CountFittingPreemptorsPerNode(nodes []*NodeProblem, evictedUnits []*EvictionUnit, limit int) []int {
	isEvicted := make(map[*EvictionUnit]bool, len(evictedUnits))
	for _, unit := range evictedUnits {
		isEvicted[unit] = true
	}
	slots := make([]int, len(nodes))
	for i, node := range nodes {
		slots[i] = node.countFittingPreemptors(limit, func(c Candidate) bool { return isEvicted[c.EvictionUnit] })
	}
	return slots
}

package preemption

import (
	"cmp"
	"slices"
	"sort"
)

// maxSubsetNodePairs limits the subsets of multi-node units times the nodes.
const maxSubsetNodePairs = 1 << 18

// A multiNodeUnitSearch selects among the units that are candidates on several nodes, for one
// maxTierAndPriority. Such a unit is a fixed cost, after which the nodes are independent.
type multiNodeUnitSearch struct {
	*multiNodeSearch
	maxTierAndPriority      Cost
	evictableMultiNodeUnits []*EvictionUnit
	// optionsKeyWeightByMultiNodeUnit has a distinct bit for each of evictableMultiNodeUnits in enumerateSubsets, and 1 in
	// tryGreedyPrefixes. The sum over the units selected on a node identifies its options.
	optionsKeyWeightByMultiNodeUnit map[*EvictionUnit]int
	optionsByKey                    map[nodeVictimOptionsKey]nodeVictimOptions
	// preemptorCountNeedingVictims is the number of preemptors that do not fit if only the terminating
	// units are removed.
	preemptorCountNeedingVictims int
	best                         Result
}

type nodeVictimOptionsKey struct{ nodeIndex, selectedUnitKeyWeightSum int }

// nodeVictimOptions are the ways in which one node can provide slots.
type nodeVictimOptions struct {
	preemptorCountWithoutFurtherVictims int // without further running victims
	options                             []nodeVictimOption
}

func (g *multiNodeSearch) searchMultiNodeUnits(maxTierAndPriority Cost) Result {
	s := multiNodeUnitSearch{multiNodeSearch: g, maxTierAndPriority: maxTierAndPriority, optionsKeyWeightByMultiNodeUnit: map[*EvictionUnit]int{}, optionsByKey: make(map[nodeVictimOptionsKey]nodeVictimOptions, len(g.nodes))}
	for _, unit := range g.units {
		if len(g.nodeIndexesByUnit[unit]) > 1 && !unit.IsTerminating() && unit.costWithoutBudgetsOrTier.MaxPriorityRank <= maxTierAndPriority.MaxPriorityRank {
			s.optionsKeyWeightByMultiNodeUnit[unit] = 1
			if tier, _ := g.selection.policy.GetTier(unit); tier <= maxTierAndPriority.MaxPolicyTier {
				s.evictableMultiNodeUnits = append(s.evictableMultiNodeUnits, unit)
			}
		}
	}
	s.preemptorCountNeedingVictims = g.preemptorCount - sumFittingPreemptors(g.nodes, g.preemptorCount, Candidate.IsTerminating)
	if len(s.evictableMultiNodeUnits) == 0 || len(s.evictableMultiNodeUnits) <= MaxCandidatesForExactSearch && len(g.nodes)<<len(s.evictableMultiNodeUnits) <= maxSubsetNodePairs {
		s.enumerateSubsets()
	} else {
		g.isApproximate = true
		s.tryGreedyPrefixes()
	}
	return s.best
}

func (s *multiNodeUnitSearch) enumerateSubsets() {
	for i, unit := range s.evictableMultiNodeUnits {
		s.optionsKeyWeightByMultiNodeUnit[unit] = 1 << i
	}
	for mask := range 1 << len(s.evictableMultiNodeUnits) {
		s.trySubset(slices.DeleteFunc(slices.Clone(s.evictableMultiNodeUnits), func(unit *EvictionUnit) bool { return mask&s.optionsKeyWeightByMultiNodeUnit[unit] == 0 }))
	}
}

// tryGreedyPrefixes sorts s.evictableMultiNodeUnits by cost per slot. It tries the shortest prefix
// with which the other units suffice, the shortest that suffices alone, and some between.
func (s *multiNodeUnitSearch) tryGreedyPrefixes() {
	freedSlotsByUnit := map[*EvictionUnit]float64{}
	for _, node := range s.nodes {
		scarcestCapacityIndex := node.findScarcestCapacity()
		for _, candidate := range node.Candidates {
			freedSlots := 1.0
			if scarcestCapacityIndex >= 0 {
				freedSlots = min(float64(candidate.MaxFreedByCapacity[scarcestCapacityIndex])/float64(node.Capacities[scarcestCapacityIndex].Request), float64(s.preemptorCount))
			}
			freedSlotsByUnit[candidate.EvictionUnit] += freedSlots
		}
	}
	getCostPerSlot := func(unit *EvictionUnit) float64 {
		return float64(unit.costWithoutBudgetsOrTier.PodCount) / min(freedSlotsByUnit[unit], float64(s.preemptorCount))
	}
	slices.SortStableFunc(s.evictableMultiNodeUnits, func(a, b *EvictionUnit) int { return cmp.Compare(getCostPerSlot(a), getCostPerSlot(b)) })
	minPrefixLengthByUnit := make(map[*EvictionUnit]int, len(s.evictableMultiNodeUnits))
	for i, unit := range s.evictableMultiNodeUnits {
		minPrefixLengthByUnit[unit] = i + 1
	}
	findShortestPrefix := func(evictsSingleNodeUnits bool) int {
		return sort.Search(len(s.evictableMultiNodeUnits), func(length int) bool {
			return sumFittingPreemptors(s.nodes, s.preemptorCount, func(c Candidate) bool {
				if s.optionsKeyWeightByMultiNodeUnit[c.EvictionUnit] != 0 {
					return minPrefixLengthByUnit[c.EvictionUnit] != 0 && minPrefixLengthByUnit[c.EvictionUnit] <= length
				}
				return c.IsTerminating() || evictsSingleNodeUnits && c.policyTier <= s.maxTierAndPriority.MaxPolicyTier && c.costWithoutBudgetsOrTier.MaxPriorityRank <= s.maxTierAndPriority.MaxPriorityRank
			}) >= s.preemptorCount
		})
	}
	minPrefixLength, maxPrefixLength := findShortestPrefix(true), findShortestPrefix(false)
	const intervalCount = 4
	for step, previousLength := 0, -1; step <= intervalCount; step++ {
		if length := minPrefixLength + (maxPrefixLength-minPrefixLength)*step/intervalCount; length != previousLength {
			previousLength = length
			s.trySubset(s.evictableMultiNodeUnits[:length])
		}
	}
	s.hasCrossNodeConflict = s.hasCrossNodeConflict || !s.best.IsFound
}

// trySubset evicts subset, combines the nodes' options, and records a better result.
func (s *multiNodeUnitSearch) trySubset(subset []*EvictionUnit) {
	selection := s.selection
	fixedCost, isAllowed := selection.EvaluateEviction(subset)
	if !isAllowed || fixedCost.MaxPolicyTier > s.maxTierAndPriority.MaxPolicyTier || s.best.IsFound && fixedCost.Compare(s.best.Cost) >= 0 {
		return
	}
	for _, unit := range subset {
		selection.Add(unit)
		selection.policy.Restore(unit) // The policy may allow it only as the last victim.
	}
	missingSlots, optionsByNode := s.preemptorCount, make([][]nodeVictimOption, len(s.nodes))
	for i := range s.nodes {
		nodeOptions := s.getOrComputeNodeVictimOptions(i)
		missingSlots -= nodeOptions.preemptorCountWithoutFurtherVictims
		optionsByNode[i] = nodeOptions.options
	}
	for _, unit := range subset {
		selection.policy.Evict(unit)
	}
	chosen, isFound, isExact := solveKnapsack(optionsByNode, missingSlots)
	s.isApproximate = s.isApproximate || !isExact
	predictedCost := s.maxTierAndPriority.Plus(fixedCost)
	for _, option := range chosen {
		predictedCost = predictedCost.Plus(option.cost)
		for _, unit := range option.units {
			selection.Add(unit)
		}
	}
	for _, unit := range s.units {
		if unit.IsTerminating() {
			selection.Add(unit)
		}
	}
	result := Result{Units: selection.RemoveAllUnits()}
	if !isFound {
		return
	}
	result.Cost, result.IsFound = selection.EvaluateEviction(result.Units)
	s.hasCrossNodeConflict = s.hasCrossNodeConflict || !result.IsFound || result.Cost.Compare(predictedCost) > 0
	if isCheaperResult(result, s.best) {
		s.best = result
	}
}

// getOrComputeNodeVictimOptions returns the options of s.nodes[nodeIndex], given the selected
// multi-node units.
func (s *multiNodeUnitSearch) getOrComputeNodeVictimOptions(nodeIndex int) nodeVictimOptions {
	node, key := *s.nodes[nodeIndex], nodeVictimOptionsKey{nodeIndex: nodeIndex}
	if len(s.optionsKeyWeightByMultiNodeUnit) > 0 {
		node.Candidates = slices.DeleteFunc(slices.Clone(node.Candidates), func(c Candidate) bool {
			keyWeight := s.optionsKeyWeightByMultiNodeUnit[c.EvictionUnit]
			if _, isSelected := s.selection.insertionIndexByUnit[c.EvictionUnit]; isSelected {
				key.selectedUnitKeyWeightSum += keyWeight
				return false
			}
			return keyWeight != 0 || s.selection.ContainsUnitOrItsWholeGang(c.EvictionUnit) // a member of a selected gang would count twice
		})
	}
	result, ok := s.optionsByKey[key]
	if ok {
		return result
	}
	isAlreadyEvicted := func(c Candidate) bool {
		return c.IsTerminating() || s.selection.ContainsUnitOrItsWholeGang(c.EvictionUnit)
	}
	result.preemptorCountWithoutFurtherVictims = node.countFittingPreemptors(s.preemptorCount, isAlreadyEvicted)
	maxSlots := node.countFittingPreemptors(min(result.preemptorCountWithoutFurtherVictims+s.preemptorCountNeedingVictims, s.preemptorCount), func(Candidate) bool { return true })
	for slots := result.preemptorCountWithoutFurtherVictims + 1; slots <= maxSlots; slots++ {
		victims := s.selection.FindCheapestVictims(&node, Query{PreemptorCount: slots, maxTierAndPriority: &s.maxTierAndPriority})
		s.isApproximate = s.isApproximate || victims.IsApproximate
		if !victims.IsFound {
			break
		}
		if slots < maxSlots {
			slots = max(slots, node.countFittingPreemptors(maxSlots, func(c Candidate) bool { return isAlreadyEvicted(c) || slices.Contains(victims.Units, c.EvictionUnit) }))
		}
		result.options = append(result.options, nodeVictimOption{slots - result.preemptorCountWithoutFurtherVictims, victims.Cost, victims.Units})
	}
	s.optionsByKey[key] = result
	return result
}

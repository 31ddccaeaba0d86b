package preemption

import (
	"cmp"
	"slices"
)

// maxPenaltyRounds limits the rounds of searchWithPenalties.
const maxPenaltyRounds = 8

// A rankedNode is a node on which victims can free a slot.
type rankedNode struct {
	*NodeProblem
	fittingPreemptorCount   int
	victimsForNextPreemptor Result // the victims for one more slot
	ineligibleVictimPenalty int
}

// searchWithPenalties finds victims if the cheapest ones exceed a limit that spans nodes, such
// as what a quota group may lose. Each round takes slots node by node, and then penalizes the
// units that have become ineligible. The next round prefers the nodes that need few of them.
// If all rounds fail, it backtracks.
func (g *multiNodeSearch) searchWithPenalties() Result {
	s := g.selection
	var ranked []rankedNode
	freeSlots := 0
	for _, node := range g.nodes {
		slots := node.countFittingPreemptors(g.preemptorCount, s.containsCandidateUnit)
		freeSlots += slots
		if victims := s.FindCheapestVictims(node, Query{PreemptorCount: slots + 1}); victims.IsFound {
			ranked = append(ranked, rankedNode{NodeProblem: node, fittingPreemptorCount: slots, victimsForNextPreemptor: victims})
		}
	}
	penalties := map[*EvictionUnit]int{}
	for range maxPenaltyRounds {
		slices.SortStableFunc(ranked, func(a, b rankedNode) int {
			return cmp.Or(cmp.Compare(a.ineligibleVictimPenalty, b.ineligibleVictimPenalty), a.victimsForNextPreemptor.Cost.Compare(b.victimsForNextPreemptor.Cost))
		})
		missingSlots := g.preemptorCount - freeSlots
		for i := 0; i < len(ranked) && missingSlots > 0; i++ {
			missingSlots -= s.addVictimsForMorePreemptors(ranked[i].NodeProblem, ranked[i].fittingPreemptorCount, missingSlots)
		}
		isFeasible := sumFittingPreemptors(g.nodes, g.preemptorCount, s.containsCandidateUnit) >= g.preemptorCount
		for _, unit := range g.units {
			if _, isEligible := s.policy.GetTier(unit); !isEligible || !s.keepsGangMinimum(unit) {
				penalties[unit] += unit.costWithoutBudgetsOrTier.PodCount
			}
		}
		result := Result{Units: s.RemoveAllUnits()}
		if isFeasible {
			result.Cost, result.IsFound = s.EvaluateEviction(result.Units)
			return result
		}
		for i := range ranked {
			ranked[i].ineligibleVictimPenalty = 0
			for _, unit := range ranked[i].victimsForNextPreemptor.Units {
				ranked[i].ineligibleVictimPenalty += penalties[unit]
			}
		}
	}
	return g.searchByBacktracking(ranked, g.preemptorCount-freeSlots)
}

// addVictimsForMorePreemptors selects the victims for one more slot of node at a time, and returns the
// number of slots gained beyond fittingPreemptorCount, at most maxAddedSlots.
func (s *Selection) addVictimsForMorePreemptors(node *NodeProblem, fittingPreemptorCount, maxAddedSlots int) (addedSlots int) {
	for ; addedSlots < maxAddedSlots; addedSlots++ {
		victims := s.FindCheapestVictims(node, Query{PreemptorCount: fittingPreemptorCount + addedSlots + 1})
		if !victims.IsFound {
			break
		}
		for _, unit := range victims.Units {
			s.Add(unit)
		}
	}
	return addedSlots
}

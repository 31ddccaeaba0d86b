package preemption

import (
	"math/rand/v2"
	"slices"
)

const (
	// maxBacktrackingSteps limits a backtrackingSearch. A step is the test of one unit.
	maxBacktrackingSteps = 1 << 17
	// stepsPerDryRun is the additional cost of a step on a node with NodeProblem.FitsAfterEvicting.
	stepsPerDryRun = 64
)

// A UnitKeyEncoder is a Policy that can tell which units are interchangeable.
type UnitKeyEncoder interface {
	// AppendUnitEquivalenceKey appends a key to key. Units with equal keys must be eligible in the same
	// states, and their evictions must change the state equally.
	AppendUnitEquivalenceKey(key []byte, unit *EvictionUnit) []byte
}

// A backtrackingSearch finds victims that the Policy and the gangs allow, regardless of their cost.
// It tries the subsets of each node's candidates in turn, and records the states that have failed.
// It is complete unless it reaches maxBacktrackingSteps.
type backtrackingSearch struct {
	*multiNodeSearch
	rankedNodes []rankedNode
	// maxAddedSlotsFromPosition[i] is the number of slots that rankedNodes[i:] gain if all their
	// candidates are evicted.
	maxAddedSlotsFromPosition []int

	runningVictims []*EvictionUnit // the running units in the selection
	// Interchangeable units share a random hash. victimsHash is the sum over runningVictims, so it
	// identifies them as a multiset. A collision can only lose a result.
	hashesByEquivalenceKey map[unitEquivalenceKey]uint64
	hashesByUnit           map[*EvictionUnit]uint64
	victimsHash            uint64
	random                 *rand.PCG

	// minFailedMissingSlotsByState has the lowest number of missing slots with which each state has failed.
	minFailedMissingSlotsByState map[backtrackingState]int
	stepCount                    int
}

type unitEquivalenceKey struct {
	policyKey string
	gang      *Gang
}

type backtrackingState struct {
	nodePosition int
	victimsHash  uint64
}

// searchByBacktracking returns victims with which nodes gain missingSlots beyond their fittingPreemptorCount.
func (g *multiNodeSearch) searchByBacktracking(nodes []rankedNode, missingSlots int) Result {
	b := &backtrackingSearch{
		multiNodeSearch: g, rankedNodes: nodes, maxAddedSlotsFromPosition: make([]int, len(nodes)+1), random: rand.NewPCG(0, 0),
		hashesByEquivalenceKey: map[unitEquivalenceKey]uint64{}, hashesByUnit: map[*EvictionUnit]uint64{}, minFailedMissingSlotsByState: map[backtrackingState]int{},
	}
	for i, node := range slices.Backward(nodes) {
		b.maxAddedSlotsFromPosition[i] = b.maxAddedSlotsFromPosition[i+1] + node.countFittingPreemptors(g.preemptorCount, func(Candidate) bool { return true }) - node.fittingPreemptorCount
	}
	for _, unit := range g.units {
		if unit.IsTerminating() {
			g.selection.Add(unit)
		}
	}
	isFound := b.searchFromNode(0, missingSlots)
	result := Result{Units: g.selection.RemoveAllUnits()}
	if !isFound {
		g.hasReachedStepLimit = b.stepCount > maxBacktrackingSteps
		return Result{}
	}
	result.Cost, result.IsFound = g.selection.EvaluateEviction(result.Units)
	return result
}

// searchFromNode reports whether rankedNodes[position:] can gain missingSlots. If so, the selection
// has their victims, and otherwise it is unchanged.
func (b *backtrackingSearch) searchFromNode(position, missingSlots int) bool {
	if missingSlots <= 0 {
		return true
	}
	state := backtrackingState{position, b.victimsHash}
	minFailedMissingSlots, hasFailed := b.minFailedMissingSlotsByState[state]
	if hasFailed && minFailedMissingSlots <= missingSlots || missingSlots > b.maxAddedSlotsFromPosition[position] || b.stepCount > maxBacktrackingSteps {
		return false
	}
	node := &b.rankedNodes[position]
	slots, requiredSlots := b.countSlotsAfterEvictingFromIndex(node, len(node.Candidates)), node.fittingPreemptorCount+missingSlots
	if slots >= requiredSlots || b.tryVictimsOnNode(position, 0, slots, requiredSlots) || b.searchFromNode(position+1, requiredSlots-slots) {
		return true
	}
	b.minFailedMissingSlotsByState[state] = missingSlots
	return false
}

// tryVictimsOnNode is searchFromNode with further victims among Candidates[firstCandidateIndex:] of
// one node. That has currentSlots now, and would need requiredSlots if the later nodes gained none.
func (b *backtrackingSearch) tryVictimsOnNode(position, firstCandidateIndex, currentSlots, requiredSlots int) bool {
	node := &b.rankedNodes[position]
	for i := firstCandidateIndex; i < len(node.Candidates) && b.stepCount <= maxBacktrackingSteps; i++ {
		candidate := node.Candidates[i]
		if node.FitsAfterEvicting == nil && slices.ContainsFunc(node.Candidates[firstCandidateIndex:i], func(triedCandidate Candidate) bool {
			return b.getOrAssignUnitHash(triedCandidate.EvictionUnit) == b.getOrAssignUnitHash(candidate.EvictionUnit) && slices.Equal(triedCandidate.MaxFreedByCapacity, candidate.MaxFreedByCapacity) &&
				!b.selection.ContainsUnitOrItsWholeGang(triedCandidate.EvictionUnit)
		}) {
			continue
		}
		if b.countSlotsAfterEvictingFromIndex(node, i) == currentSlots {
			break
		}
		if !b.tryPushVictim(candidate.EvictionUnit) {
			continue
		}
		newSlots := b.countSlotsAfterEvictingFromIndex(node, len(node.Candidates))
		if newSlots >= requiredSlots || newSlots > currentSlots && b.searchFromNode(position+1, requiredSlots-newSlots) || b.tryVictimsOnNode(position, i+1, newSlots, requiredSlots) {
			return true
		}
		b.popVictim()
	}
	return false
}

// countSlotsAfterEvictingFromIndex returns the slots of node without the selection and
// node.Candidates[firstEvictedCandidateIndex:].
func (b *backtrackingSearch) countSlotsAfterEvictingFromIndex(node *rankedNode, firstEvictedCandidateIndex int) int {
	b.stepCount++
	if node.FitsAfterEvicting != nil {
		b.stepCount += stepsPerDryRun
	}
	index := -1
	return node.countFittingPreemptors(b.preemptorCount, func(c Candidate) bool {
		index++
		return index >= firstEvictedCandidateIndex || b.selection.containsCandidateUnit(c)
	})
}

// tryPushVictim selects unit if some order of eviction allows it together with b.runningVictims.
func (b *backtrackingSearch) tryPushVictim(unit *EvictionUnit) bool {
	s := b.selection
	if s.ContainsUnitOrItsWholeGang(unit) || !s.keepsGangMinimum(unit) ||
		unit.IsWholeGang() && slices.ContainsFunc(b.runningVictims, func(victim *EvictionUnit) bool { return victim.Gang != nil && victim.Gang.WholeGangUnit == unit }) {
		return false
	}
	_, isEligible := s.policy.GetTier(unit)
	s.Add(unit)
	b.runningVictims = append(b.runningVictims, unit)
	b.victimsHash += b.getOrAssignUnitHash(unit)
	if !isEligible {
		b.stepCount += len(b.runningVictims)
		_, isEligible = s.findTierRequiredToEvictAll(b.runningVictims)
	}
	if !isEligible {
		b.popVictim()
	}
	return isEligible
}

func (b *backtrackingSearch) popVictim() {
	unit := b.runningVictims[len(b.runningVictims)-1]
	b.runningVictims = b.runningVictims[:len(b.runningVictims)-1]
	b.victimsHash -= b.getOrAssignUnitHash(unit)
	b.selection.Remove(unit)
}

func (b *backtrackingSearch) getOrAssignUnitHash(unit *EvictionUnit) uint64 {
	if hash, ok := b.hashesByUnit[unit]; ok {
		return hash
	}
	var policyKey []byte
	encoder, hasEncoder := b.selection.policy.(UnitKeyEncoder)
	isInterchangeable := hasEncoder && len(b.nodeIndexesByUnit[unit]) == 1
	if isInterchangeable {
		policyKey = encoder.AppendUnitEquivalenceKey(nil, unit)
	}
	key := unitEquivalenceKey{string(policyKey), unit.Gang}
	hash, isKnown := b.hashesByEquivalenceKey[key]
	if !isKnown || !isInterchangeable {
		hash = b.random.Uint64()
	}
	if isInterchangeable {
		b.hashesByEquivalenceKey[key] = hash
	}
	b.hashesByUnit[unit] = hash
	return hash
}

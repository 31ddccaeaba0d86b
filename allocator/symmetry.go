package allocator

import "github.com/kallot/kallot/internal/bitset"

// areSymmetric reports whether no request can distinguish exclusive devices a and b.
// Exchanging them then maps each branch of the search to an equivalent one.
func (l *branchLookahead) areSymmetric(a, b int) bool {
	return l.solverAdapter.solver.AreSymmetric(a, b) && l.assignment.exclusivelyPickedDevices.Has(a) == l.assignment.exclusivelyPickedDevices.Has(b) &&
		(l.dfs.costLimiter == nil || l.dfs.costLimiter.doDevicesHaveEqualCosts(a, b))
}

func (l *branchLookahead) areAllSymmetric(candidates bitset.Set) bool {
	first := candidates.FindFirstMemberFrom(0)
	for d := range candidates.All() {
		if !l.areSymmetric(first, d) {
			return false
		}
	}
	return true
}

// removeCandidatesEquivalentToFailed removes candidates that would fail like failedDeviceNumber, which
// was tried as the first of neededCount more devices of o. The branch of a symmetric
// device is equivalent, so it has no solution or error either.
func (l *branchLookahead) removeCandidatesEquivalentToFailed(o *optionState, neededCount, failedDeviceNumber int, candidates bitset.Set) {
	if l.attributes.hasIncomparableValue || l.canPruningChangeErrors() { // Then a device's index distinguishes it.
		return
	}
	for d := range candidates.All() {
		if l.areSymmetric(failedDeviceNumber, d) {
			candidates.Remove(d)
		}
	}
	for _, ref := range o.spec.constraints {
		if l.isMatchConstraintWithoutPicks(ref.constraintIndex) && !l.mayCauseError(o, candidates) {
			l.removeCandidatesWithInfeasibleValue(o, neededCount, ref.accessorIndex, failedDeviceNumber, candidates)
		}
	}
}

// removeCandidatesWithInfeasibleValue tests with one query whether o can have all its devices
// among the candidates with the value of failedDeviceNumber, under a match constraint
// that has no device yet. If not, it removes those that have no other value: a
// branch with one of them has only devices with that value.
func (l *branchLookahead) removeCandidatesWithInfeasibleValue(o *optionState, neededCount, accessorIndex, failedDeviceNumber int, candidates bitset.Set) {
	values := l.attributes.getDeviceValueIDs(accessorIndex, failedDeviceNumber)
	if len(values) != 1 {
		return
	}
	value, savedUsedWordCount := values[0], l.scratchSets.UsedWordCount
	withValue, withOtherValue := l.scratchSets.PushEmpty(), l.scratchSets.PushEmpty()
	for w, deviceMask := range candidates {
		for _, group := range l.attributes.getOrLoadWord(accessorIndex, w, 0).valueGroups {
			if group.valueID == value {
				withValue[w] = group.deviceMask & deviceMask
			} else {
				withOtherValue[w] |= group.deviceMask
			}
		}
	}
	if withValue.Count() < neededCount || !l.mayBranchContainSolutionOrError(o, neededCount, l.scratchSets.PushCopy(withValue)) {
		for w := range candidates {
			candidates[w] &^= withValue[w] &^ withOtherValue[w]
		}
	}
	l.scratchSets.UsedWordCount = savedUsedWordCount
}

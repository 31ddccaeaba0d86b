package preemption

import "slices"

// maxVictimReplacementSteps limits the units that ExtendVictimsForAdmission tries to reprieve in favor of
// larger ones.
const maxVictimReplacementSteps = 1 << 14

// ExtendVictimsForAdmission returns requiredVictims with the cheapest of candidates that make the
// Policy admit the preemptor. The selection must be empty, and stays so.
func (s *Selection) ExtendVictimsForAdmission(requiredVictims, candidates []*EvictionUnit) Result {
	isRequired := make(map[*EvictionUnit]bool, len(requiredVictims))
	for _, unit := range requiredVictims {
		isRequired[unit] = true
		if unit.Gang != nil {
			isRequired[unit.Gang.WholeGangUnit] = true // if it is selected, it has replaced unit
		}
		s.Add(unit)
	}
	isAdmitted := s.AddVictimsUntilAdmitted(candidates)
	best := Result{Units: s.RemoveAllUnits()}
	if isAdmitted {
		best.Cost, best.IsFound = s.EvaluateEviction(best.Units)
	}
	if !best.IsFound || best.Cost.PodCount < 2 || len(best.Units) <= len(requiredVictims) {
		return best
	}
	stepCount := 0
	for _, candidate := range s.filterAndSortCandidates(NewCandidates(candidates)) {
		stepCount += len(best.Units)
		if stepCount > maxVictimReplacementSteps {
			break
		}
		if result := s.addReplacementAndReprieveOthers(best.Units, candidate.EvictionUnit, isRequired); isCheaperResult(result, best) {
			best = result
		}
	}
	return best
}

// addReplacementAndReprieveOthers returns units and replacement, without those that admission then does not
// need. The selection must be empty, and stays so.
func (s *Selection) addReplacementAndReprieveOthers(units []*EvictionUnit, replacement *EvictionUnit, isRequired map[*EvictionUnit]bool) Result {
	for _, unit := range units {
		s.Add(unit)
	}
	s.Add(replacement)
	for _, unit := range slices.Backward(s.listUnits()) {
		if unit != replacement && !isRequired[unit] {
			s.reprieveIfPreemptorStaysAdmitted(unit)
		}
	}
	result := Result{Units: s.RemoveAllUnits()}
	result.Cost, result.IsFound = s.EvaluateEviction(result.Units)
	return result
}

// reprieveIfPreemptorStaysAdmitted removes unit, unless the Policy would then reject the preemptor.
func (s *Selection) reprieveIfPreemptorStaysAdmitted(unit *EvictionUnit) {
	s.Remove(unit)
	if !s.policy.AdmitsPreemptor() {
		s.Add(unit)
	}
}

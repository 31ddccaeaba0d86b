package solver

import "slices"

// mayBinFitUnits returns false only if the bin at binIndex cannot take packedUnits.
// remainingUnitCounts has the units that earlier bins have not taken.
func (p *matchGroupPacker) mayBinFitUnits(binIndex int, remainingUnitCounts, packedUnits *countVector) bool {
	p.loadBinDemands(binIndex, remainingUnitCounts, packedUnits)
	return len(p.binDemands) == 0 || p.chooseMatchValues(0, true)
}

// loadBinDemands sets p.binDemands, and p.binMatchConstraintIndexes to its active match constraints.
func (p *matchGroupPacker) loadBinDemands(binIndex int, remainingUnitCounts, packedUnits *countVector) {
	p.binDemands, p.binMatchConstraintIndexes = p.binDemands[:0], p.binMatchConstraintIndexes[:0]
	for i, item := range p.items.types {
		firstUnit := item.cappedUnitCount - remainingUnitCounts.getCount(i)
		for _, d := range item.demands[firstUnit*item.demandsPerUnit:][:packedUnits.getCount(i)*item.demandsPerUnit] {
			candidates := p.scratchSets.PushCopy(d.Candidates)
			candidates.And(p.bins[binIndex].devices)
			p.binDemands = append(p.binDemands, Demand{OptionIndex: d.OptionIndex, DeviceCount: d.DeviceCount, Candidates: candidates})
			for _, ref := range p.model.getConstraintRefs(d) {
				if p.model.isActiveMatch(ref) {
					getOrAssignOrdinal(&p.binMatchConstraintIndexes, int32(ref.ConstraintIndex))
				}
			}
		}
	}
}

// chooseMatchValues branches on the common value of p.binMatchConstraintIndexes[binConstraintIndex] and
// of the later constraints. After true, p.binDemands has only candidates with the chosen values.
// Without mustCheckFeasibility, p.binDemands is known to be feasible, so a constraint with only
// one possible value needs no check.
func (p *matchGroupPacker) chooseMatchValues(binConstraintIndex int, mustCheckFeasibility bool) bool {
	if binConstraintIndex == len(p.binMatchConstraintIndexes) {
		return !mustCheckFeasibility || p.checker.isFeasible(p.model, p.budget, p.binDemands)
	}
	constraintIndex, start := int(p.binMatchConstraintIndexes[binConstraintIndex]), len(p.matchValueStack)
	p.matchValueStack = p.model.appendMatchValues(p.matchValueStack, constraintIndex, p.binDemands)
	valueCount := len(p.matchValueStack) - start
	defer func() { p.matchValueStack = p.matchValueStack[:start] }()
	savedStart := len(p.savedCandidateWordStack)
	p.savedCandidateWordStack = appendCandidates(p.savedCandidateWordStack, p.binDemands)
	saved := p.savedCandidateWordStack[savedStart:]
	defer func() { p.savedCandidateWordStack = p.savedCandidateWordStack[:savedStart] }()
	for i := range valueCount {
		if valueCount > 1 && !p.budget.tryConsumeStep() {
			return true
		}
		// Once a value has failed, a relaxation may exclude the others at once.
		if i == 1 && !p.checker.isFeasible(p.model, p.budget, p.binDemands) {
			return false
		}
		// Each constraint starts at another value, since they compete for devices.
		value := p.matchValueStack[start+(binConstraintIndex+i)%valueCount]
		if p.model.restrictToValueAndCheckCounts(p.binDemands, constraintIndex, value) && p.chooseMatchValues(binConstraintIndex+1, mustCheckFeasibility || valueCount > 1) {
			return true
		}
		restoreCandidates(p.binDemands, saved)
	}
	return false
}

// appendMatchValues appends the values that a match constraint can still have,
// according to the first of demands to which it applies.
func (m *problemModel) appendMatchValues(values []int32, constraintIndex int, demands []Demand) []int32 {
	start, state := len(values), &m.constraintStates[constraintIndex]
	for i := range demands {
		attributeIndex, applies := m.findAttribute(&demands[i], constraintIndex)
		if !applies {
			continue
		}
		for wordIndex, candidates := range demands[i].Candidates {
			for _, mask := range m.values.getMasks(attributeIndex, wordIndex) {
				if mask.DeviceMask&candidates != 0 && !slices.Contains(values[start:], mask.ValueID) &&
					(!state.HasPickedDevice || slices.Contains(state.CommonValues, mask.ValueID)) {
					values = append(values, mask.ValueID)
				}
			}
		}
		break
	}
	return values
}

// restrictToValueAndCheckCounts removes the candidates without value from the demands to which
// the constraint at constraintIndex applies, and reports whether each of those still has enough.
func (m *problemModel) restrictToValueAndCheckCounts(demands []Demand, constraintIndex int, value int32) bool {
	enough := true
	for i := range demands {
		d := &demands[i]
		attributeIndex, applies := m.findAttribute(d, constraintIndex)
		if !applies {
			continue
		}
		for wordIndex, candidates := range d.Candidates {
			if candidates != 0 {
				d.Candidates[wordIndex] &= m.values.getDevicesWithValue(attributeIndex, wordIndex, value)
			}
		}
		enough = enough && d.Candidates.Count() >= d.DeviceCount
	}
	return enough
}

func appendCandidates(savedCandidateWords []uint64, demands []Demand) []uint64 {
	for i := range demands {
		savedCandidateWords = append(savedCandidateWords, demands[i].Candidates...)
	}
	return savedCandidateWords
}

// restoreCandidates copies the result of appendCandidates back, and returns the rest of savedCandidateWords.
func restoreCandidates(demands []Demand, savedCandidateWords []uint64) []uint64 {
	for i := range demands {
		savedCandidateWords = savedCandidateWords[copy(demands[i].Candidates, savedCandidateWords):]
	}
	return savedCandidateWords
}

package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// removeDominatedAlternatives removes each alternative that is satisfiable only
// if another one is, such as all but the last of "4 GPUs, else 2, else 1". A
// solution that uses a removed alternative contains one that uses a kept one.
func (s *Solver) removeDominatedAlternatives(disjunction *Disjunction) {
	alternatives := s.getAlternatives(*disjunction)
	kept := alternatives[:0]
	for _, next := range alternatives {
		if !slices.ContainsFunc(kept, func(other Demand) bool { return s.dominatesAlternative(&other, &next) }) {
			kept = slices.DeleteFunc(kept, func(other Demand) bool { return s.dominatesAlternative(&next, &other) })
			kept = append(kept, next)
		}
	}
	disjunction.EndIndex = disjunction.StartIndex + len(kept)
}

// dominatesAlternative reports whether a can be satisfied by a subset of any devices that
// satisfy b, without consuming more of any capacity or counter.
func (s *Solver) dominatesAlternative(a, b *Demand) bool {
	m := &s.model
	if a.DeviceCount > b.DeviceCount || !slices.Equal(m.getConstraintRefs(a), m.getConstraintRefs(b)) {
		return false
	}
	for wordIndex, devices := range b.Candidates {
		if devices&^a.Candidates[wordIndex] != 0 {
			return false
		}
		for bit := range bitset.IterateBits(devices & (m.problem.ShareableDevices[wordIndex] | m.devicesWithRequestDependentConsumption[wordIndex])) {
			if !s.consumesNoMore(a.OptionIndex, b.OptionIndex, wordIndex<<6+bit) {
				return false
			}
		}
	}
	return true
}

// consumesNoMore reports whether optionA consumes at most what optionB does on deviceNumber.
func (s *Solver) consumesNoMore(optionA, optionB, deviceNumber int) bool {
	m := &s.model
	if m.problem.ShareableDevices.Has(deviceNumber) && !isConsumptionAtMost(m.state.GetShare(optionA, deviceNumber).ConsumedAmounts, m.state.GetShare(optionB, deviceNumber).ConsumedAmounts) {
		return false
	}
	s.consumptionBuffer = append(s.consumptionBuffer[:0], m.getRequestDependentConsumption(optionA, deviceNumber)...)
	return slices.EqualFunc(s.consumptionBuffer, m.getRequestDependentConsumption(optionB, deviceNumber), func(x, y CounterSetConsumption) bool {
		return x.CounterSetNumber == y.CounterSetNumber && isConsumptionAtMost(x.ConsumedAmounts, y.ConsumedAmounts)
	})
}

// isConsumptionAtMost reports whether a and b have the same indexes, and no amount of a
// exceeds that of b.
func isConsumptionAtMost(a, b []amount.Consumption) bool {
	return slices.EqualFunc(a, b, func(x, y amount.Consumption) bool {
		return x.Index == y.Index && !y.Amount.Minus(x.Amount).IsNegative()
	})
}

// countRequestsByConstraint sets s.requestCountByConstraint for the demands of the query and undecidedDisjunctions.
func (s *Solver) countRequestsByConstraint(undecidedDisjunctions []Disjunction) {
	m := &s.model
	s.requestCountByConstraint = scratch.ResizeZeroed(s.requestCountByConstraint, len(m.constraintStates))
	if len(m.constraintStates) == 0 {
		return
	}
	for i := range s.query.Demands {
		for _, ref := range m.getConstraintRefs(&s.query.Demands[i]) {
			s.requestCountByConstraint[ref.ConstraintIndex]++
		}
	}
	for _, disjunction := range undecidedDisjunctions {
		s.constraintsCountedForDisjunction = scratch.ResizeZeroed(s.constraintsCountedForDisjunction, bitset.CountWords(len(m.constraintStates)))
		for _, d := range s.getAlternatives(disjunction) {
			for _, ref := range m.getConstraintRefs(&d) {
				if !s.constraintsCountedForDisjunction.Has(ref.ConstraintIndex) {
					s.constraintsCountedForDisjunction.Add(ref.ConstraintIndex)
					s.requestCountByConstraint[ref.ConstraintIndex]++
				}
			}
		}
	}
}

// hasSharedConstraint reports whether an active constraint of d applies to another request too.
func (s *Solver) hasSharedConstraint(d *Demand) bool {
	return slices.ContainsFunc(s.model.getConstraintRefs(d), func(ref ConstraintRef) bool {
		return s.model.isConstraintActive(ref) && s.requestCountByConstraint[ref.ConstraintIndex] > 1
	})
}

// hasVacuousConstraints reports whether every candidate of d alone satisfies it: d
// needs one device, and no other request is under its constraints.
func (s *Solver) hasVacuousConstraints(d *Demand) bool {
	return d.DeviceCount == 1 && !s.hasSharedConstraint(d)
}

// getEnforcementMode returns how the binPacker can treat the constraints of alternative d,
// and whether that is equivalent to d instead of a relaxation. It cannot enforce
// them through the State, because it packs several alternatives of one request at once.
func (s *Solver) getEnforcementMode(d *Demand) (mode constraintEnforcementMode, exact bool) {
	m := &s.model
	switch {
	case s.hasVacuousConstraints(d):
		return enforceNothing, true
	case !m.hasActiveConstraint(d):
		// Merged units may put two devices of d on one shareable device.
		return enforceNothing, d.DeviceCount == 1 || !d.Candidates.Intersects(m.problem.ShareableDevices)
	case s.hasSharedConstraint(d) || m.hasActiveDistinctConstraint(d):
		return enforceNothing, false
	}
	return enforceSameComponentOnly, true
}

// shouldUseBinPacker reports whether the binPacker should choose among the alternatives of
// disjunction. Without counters or shares, matching and branching are faster.
func (s *Solver) shouldUseBinPacker(disjunction Disjunction) bool {
	return slices.ContainsFunc(s.getAlternatives(disjunction), func(d Demand) bool { return !s.model.isExclusiveWithoutCounters(&d) })
}

func (s *Solver) needsBranching(disjunction Disjunction) bool {
	return !s.shouldUseBinPacker(disjunction) || slices.ContainsFunc(s.getAlternatives(disjunction), func(d Demand) bool {
		_, exact := s.getEnforcementMode(&d)
		return !exact
	})
}

// sortBranchingDisjunctionsFirst orders the disjunctions so that those that need branching come first.
func (s *Solver) sortBranchingDisjunctionsFirst() {
	s.countRequestsByConstraint(s.query.Disjunctions)
	branching, nonBranching := s.query.Disjunctions[:0], s.binPackerDisjunctions[:0]
	for _, disjunction := range s.query.Disjunctions {
		if s.needsBranching(disjunction) {
			branching = append(branching, disjunction)
		} else {
			nonBranching = append(nonBranching, disjunction)
		}
	}
	copy(s.query.Disjunctions[len(branching):], nonBranching)
	s.binPackerDisjunctions = nonBranching
}

// buildPackerInput sets s.binPackerDemands and s.binPackerDisjunctions.
func (s *Solver) buildPackerInput(demands []Demand, undecidedDisjunctions []Disjunction) {
	s.countRequestsByConstraint(undecidedDisjunctions)
	s.binPackerDemands, s.binPackerDisjunctions = s.binPackerDemands[:0], s.binPackerDisjunctions[:0]
	for _, d := range demands {
		if s.hasVacuousConstraints(&d) { // It can then share an item type with other demands.
			d.enforcement = enforceNothing
		}
		s.binPackerDemands = append(s.binPackerDemands, d)
	}
	for _, disjunction := range undecidedDisjunctions {
		if !s.shouldUseBinPacker(disjunction) {
			continue
		}
		start := len(s.binPackerDemands)
		for _, d := range s.getAlternatives(disjunction) {
			d.enforcement, _ = s.getEnforcementMode(&d)
			s.binPackerDemands = append(s.binPackerDemands, d)
		}
		s.binPackerDisjunctions = append(s.binPackerDisjunctions, Disjunction{start, len(s.binPackerDemands)})
	}
}

// findMatchConstraintOfDemandAndAlternative returns an active match constraint that applies to a demand and to
// an alternative of one of disjunctions, or -1.
func (s *Solver) findMatchConstraintOfDemandAndAlternative(disjunctions []Disjunction) int {
	m := &s.model
	for _, disjunction := range disjunctions {
		for _, alternative := range s.getAlternatives(disjunction) {
			for _, ref := range m.getConstraintRefs(&alternative) {
				if m.isActiveMatch(ref) && slices.ContainsFunc(s.query.Demands, func(d Demand) bool {
					_, applies := m.findAttribute(&d, ref.ConstraintIndex)
					return applies
				}) {
					return ref.ConstraintIndex
				}
			}
		}
	}
	return -1
}

// branchOnMatchValues branches on the common value of a match constraint, which every
// solution has. With one value the constraint is inactive, so that the binPacker
// can choose among the alternatives under it.
func (s *Solver) branchOnMatchValues(constraintIndex, disjunctionIndex, firstAlternativeIndex int) bool {
	m, q := &s.model, s.query
	savedState, savedStart := m.constraintStates[constraintIndex], len(s.savedCandidateWordStack)
	s.savedCandidateWordStack = appendCandidates(appendCandidates(s.savedCandidateWordStack, q.Demands), q.Alternatives)
	saved, valueStart := s.savedCandidateWordStack[savedStart:], len(s.matchValueStack)
	s.matchValueStack = m.appendMatchValues(s.matchValueStack, constraintIndex, q.Demands)
	values, feasible := s.matchValueStack[valueStart:], false
	for i := 0; i < len(values) && !feasible; i++ {
		m.constraintStates[constraintIndex] = ConstraintState{HasPickedDevice: true, CommonValues: values[i : i+1]}
		m.restrictToValueAndCheckCounts(q.Alternatives, constraintIndex, values[i])
		feasible = m.restrictToValueAndCheckCounts(q.Demands, constraintIndex, values[i]) && s.searchAlternatives(disjunctionIndex, firstAlternativeIndex)
		restoreCandidates(q.Alternatives, restoreCandidates(q.Demands, saved))
	}
	m.constraintStates[constraintIndex] = savedState
	s.savedCandidateWordStack, s.matchValueStack = s.savedCandidateWordStack[:savedStart], s.matchValueStack[:valueStart]
	return feasible
}

// searchAlternatives branches on the disjunction at disjunctionIndex and on all later ones.
// The caller has excluded the alternatives before firstAlternativeIndex.
func (s *Solver) searchAlternatives(disjunctionIndex, firstAlternativeIndex int) bool {
	q := s.query
	undecided := q.Disjunctions[disjunctionIndex:]
	if constraintIndex := s.findMatchConstraintOfDemandAndAlternative(undecided); constraintIndex >= 0 && !q.DependsOnTakeOrder && s.budget.remainingSteps >= 0 {
		return s.branchOnMatchValues(constraintIndex, disjunctionIndex, firstAlternativeIndex)
	}
	feasible, isBranchingUnnecessary := s.checkRelaxation(undecided)
	s.budget.remainingSteps -= len(q.Demands)
	if !feasible || isBranchingUnnecessary || s.budget.remainingSteps < 0 {
		return feasible
	}
	for i, alternative := range s.getAlternatives(undecided[0])[firstAlternativeIndex:] {
		// Two equivalent disjunctions can exchange their choices, so some solution
		// has them in ascending order.
		nextFirstAlternativeIndex := 0
		if len(undecided) > 1 && s.areEquivalent(undecided[0], undecided[1]) {
			nextFirstAlternativeIndex = firstAlternativeIndex + i
		}
		q.Demands = append(q.Demands, alternative)
		feasible := s.budget.addUnbudgetedSteps(len(q.Demands)) && s.searchAlternatives(disjunctionIndex+1, nextFirstAlternativeIndex)
		scratch.Pop(&q.Demands)
		if feasible {
			return true
		}
	}
	return false
}

func (s *Solver) areEquivalent(a, b Disjunction) bool {
	return slices.EqualFunc(s.getAlternatives(a), s.getAlternatives(b), func(x, y Demand) bool {
		first, second := s.model.getOption(&x), s.model.getOption(&y)
		return x.DeviceCount == y.DeviceCount && first.CapacityRequirementID == second.CapacityRequirementID &&
			slices.Equal(first.Constraints, second.Constraints) && slices.Equal(x.Candidates, y.Candidates)
	})
}

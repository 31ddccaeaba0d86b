package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A counterFreeExclusiveSolver decides the counter-free exclusive demands of a query, if one of them has an
// active constraint. A counter-free exclusive demand has only exclusive candidates without
// counters, and no admin access. Enumerating the devices of such demands takes
// exponential time, so it uses flows and matchings instead.
//
// It keeps the last solution that it found, so that most later picks need no query.
type counterFreeExclusiveSolver struct {
	model  *problemModel
	budget *stepBudget

	checker          distinctAssignmentChecker
	matchGroupPacker matchGroupPacker

	// The last solution, if hasSolution. wasSolutionReplacedInQuery is set when it is replaced.
	hasSolution, wasSolutionReplacedInQuery bool
	solutionGroups                          demandGroupList
	solution                                deviceFlow
	groupIndexByOption                      []int32 // -1 for an option that the solution does not have

	// Buffers.
	counterFreeExclusiveDemands, otherDemands []Demand
	counterFreeExclusiveCandidates            bitset.Set
	counterFreeExclusiveConstraints           bitset.Set
}

func (s *counterFreeExclusiveSolver) reset(m *problemModel, budget *stepBudget) {
	s.model, s.budget = m, budget
	s.hasSolution = false
	s.matchGroupPacker.reset(m, budget, &s.checker)
}

// checkCounterFreeExclusiveDemands returns false only if the counter-free exclusive demands are
// infeasible. remainingDemands has the demands that other algorithms must still check: all of them,
// unless the counter-free exclusive ones are proved feasible and are independent of the others
// and of disjunctions.
func (s *counterFreeExclusiveSolver) checkCounterFreeExclusiveDemands(demands []Demand, disjunctions []Disjunction, alternatives []Demand) (remainingDemands []Demand, mayBeFeasible bool) {
	m := s.model
	if !slices.ContainsFunc(demands, func(d Demand) bool { return m.hasActiveConstraint(&d) && m.isExclusiveWithoutCounters(&d) }) {
		return demands, true
	}
	s.partitionDemands(demands)
	independent := !slices.ContainsFunc(s.otherDemands, s.interactsWithCounterFreeExclusiveDemands)
	for _, disjunction := range disjunctions {
		independent = independent && !slices.ContainsFunc(alternatives[disjunction.StartIndex:disjunction.EndIndex], s.interactsWithCounterFreeExclusiveDemands)
	}
	if !slices.ContainsFunc(s.counterFreeExclusiveDemands, func(d Demand) bool { return slices.ContainsFunc(m.getConstraintRefs(&d), m.isActiveMatch) }) {
		if !s.checker.isFeasible(m, s.budget, s.counterFreeExclusiveDemands) {
			return nil, false
		}
		if independent && s.checker.wasLastResultExact() {
			s.findAndStoreSolution(s.counterFreeExclusiveDemands)
			return s.otherDemands, true
		}
		return demands, true
	}
	restrictedDemands, mayBeFeasible := s.matchGroupPacker.packMatchGroups(s.counterFreeExclusiveDemands)
	if !mayBeFeasible {
		return nil, false
	}
	if independent && restrictedDemands != nil && s.findAndStoreSolution(restrictedDemands) {
		return s.otherDemands, true
	}
	return demands, s.checker.isFeasible(m, s.budget, s.counterFreeExclusiveDemands)
}

func (s *counterFreeExclusiveSolver) partitionDemands(demands []Demand) {
	m := s.model
	s.counterFreeExclusiveDemands, s.otherDemands = s.counterFreeExclusiveDemands[:0], s.otherDemands[:0]
	s.counterFreeExclusiveCandidates = scratch.ResizeZeroed(s.counterFreeExclusiveCandidates, m.problem.DeviceSetWordCount)
	s.counterFreeExclusiveConstraints = scratch.ResizeZeroed(s.counterFreeExclusiveConstraints, bitset.CountWords(len(m.constraintStates)))
	for _, d := range demands {
		if !m.isExclusiveWithoutCounters(&d) {
			s.otherDemands = append(s.otherDemands, d)
			continue
		}
		s.counterFreeExclusiveDemands = append(s.counterFreeExclusiveDemands, d)
		s.counterFreeExclusiveCandidates.Or(d.Candidates)
		for _, ref := range m.getConstraintRefs(&d) {
			s.counterFreeExclusiveConstraints.Add(ref.ConstraintIndex)
		}
	}
}

func (s *counterFreeExclusiveSolver) interactsWithCounterFreeExclusiveDemands(d Demand) bool {
	return d.Candidates.Intersects(s.counterFreeExclusiveCandidates) || slices.ContainsFunc(s.model.getConstraintRefs(&d), func(ref ConstraintRef) bool {
		return s.counterFreeExclusiveConstraints.Has(ref.ConstraintIndex) && s.model.isConstraintActive(ref)
	})
}

// findAndStoreSolution reports whether it has found a solution for demands, any of whose
// candidates satisfy the match constraints.
func (s *counterFreeExclusiveSolver) findAndStoreSolution(demands []Demand) bool {
	list := &s.solutionGroups
	list.buildGroups(s.model, demands)
	s.wasSolutionReplacedInQuery = true
	s.hasSolution = list.isEquivalentToDemands && !slices.ContainsFunc(list.groups, func(g demandGroup) bool { return g.mayHaveMultiValuedDevice }) &&
		s.solution.assignDevices(s.model, s.budget, list.groups, 0)
	s.groupIndexByOption = scratch.ResizeFilled(s.groupIndexByOption, len(s.model.problem.Options), -1)
	for i, d := range demands {
		s.groupIndexByOption[d.OptionIndex] = list.groupIndexByDemand[i]
	}
	return s.hasSolution
}

// HasSolutionFor reports whether the solver has kept a solution to the last
// feasible query that has devices for the option at optionIndex.
func (s *Solver) HasSolutionFor(optionIndex int) bool {
	return s.counterFreeExclusiveSolver.hasSolution && s.counterFreeExclusiveSolver.groupIndexByOption[optionIndex] >= 0
}

// TryPinDeviceInSolution tries to adapt the kept solution to the caller having picked deviceNumber
// for the option at optionIndex, and reports whether it could. If so, what remains of the last
// feasible query is still feasible. Otherwise the solution is unchanged, and only a new query can
// decide.
func (s *Solver) TryPinDeviceInSolution(optionIndex, deviceNumber int) bool {
	return s.HasSolutionFor(optionIndex) && s.counterFreeExclusiveSolver.solution.tryPinDevice(int(s.counterFreeExclusiveSolver.groupIndexByOption[optionIndex]), deviceNumber)
}

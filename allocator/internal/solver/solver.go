// Package solver decides whether the remaining requests of a device allocation
// can be satisfied together. The allocator's depth-first search uses it to prune
// branches.
//
// The solver need not find the first solution, so it searches in any order:
// bipartite matching decides exclusive devices, flows and graph matching decide
// distinct constraints, and bin packing decides counters, shares and match
// constraints. Its error is one-sided: if it skips a check or reaches a limit, it
// reports "feasible", so it never prunes a branch that has a solution.
//
// The input is integers only: a [Problem], a [State] and a [Query].
package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
)

// A Solver evaluates queries about one problem. It reuses its memory across
// calls of [Solver.Reset], and is not safe for concurrent use.
type Solver struct {
	model                      problemModel
	budget                     stepBudget
	symmetry                   symmetryClasses
	matcher                    bipartiteMatcher
	counterFreeExclusiveSolver counterFreeExclusiveSolver
	packer                     binPacker

	query *Query
	// maxStepsPerQuery doubles whenever a query exhausts it, so that a hard proof is
	// eventually completed.
	maxStepsPerQuery int

	// requestCountByConstraint has, for each constraint, the number of requests to which it may apply.
	requestCountByConstraint []int32
	// binPackerDemands has the demands for the binPacker, and then the alternatives of
	// binPackerDisjunctions.
	binPackerDemands      []Demand
	binPackerDisjunctions []Disjunction

	// Buffers.
	consumptionBuffer                []CounterSetConsumption
	constraintsCountedForDisjunction bitset.Set
	savedCandidateWordStack          []uint64
	matchValueStack                  []int32
}

const initialStepsPerQuery = 1 << 15

// Reset starts a new problem. The solver retains state and the slices of problem.
func (s *Solver) Reset(problem *Problem, state State) {
	s.model.reset(problem, state)
	s.budget = stepBudget{state: state}
	s.maxStepsPerQuery = initialStepsPerQuery
	s.budget.addUnbudgetedSteps(s.symmetry.classifyAndCountDevices(&s.model))
	s.counterFreeExclusiveSolver.reset(&s.model, &s.budget)
	s.packer.reset(&s.model, &s.symmetry, &s.budget)
}

// IsFeasible returns false only if query has no solution, or if State.TryConsumeSteps
// has stopped the search. It leaves the State as it found it.
func (s *Solver) IsFeasible(query *Query) bool {
	s.query = query
	s.budget.remainingSteps = min(s.maxStepsPerQuery, query.MaxSteps)
	s.model.loadConstraints()
	if !s.canMatchAdminDemands() {
		return false
	}
	for i := range query.Disjunctions {
		s.removeDominatedAlternatives(&query.Disjunctions[i])
	}
	s.sortBranchingDisjunctionsFirst()
	s.counterFreeExclusiveSolver.wasSolutionReplacedInQuery = false
	feasible := s.searchAlternatives(0, 0)
	if feasible != s.counterFreeExclusiveSolver.wasSolutionReplacedInQuery { // The kept solution is not that of the last feasible query.
		s.counterFreeExclusiveSolver.hasSolution = false
	}
	if s.budget.remainingSteps < 0 {
		s.maxStepsPerQuery *= 2
	}
	return feasible
}

func (s *Solver) getAlternatives(d Disjunction) []Demand {
	return s.query.Alternatives[d.StartIndex:d.EndIndex]
}

// checkRelaxation returns false only if the demands of the query cannot be satisfied
// together with the undecided disjunctions. isBranchingUnnecessary reports that branching on
// those would prove nothing more.
func (s *Solver) checkRelaxation(undecidedDisjunctions []Disjunction) (feasible, isBranchingUnnecessary bool) {
	q := s.query
	hasNoAdminAccess := func(o *RequestOption) bool { return !o.HasAdminAccess }
	if q.DependsOnTakeOrder {
		return s.canMatchDevices(q.Demands, undecidedDisjunctions, hasNoAdminAccess), len(undecidedDisjunctions) == 0
	}
	demands, feasible := s.counterFreeExclusiveSolver.checkCounterFreeExclusiveDemands(q.Demands, undecidedDisjunctions, q.Alternatives)
	if !feasible || !s.canMatchDevices(demands, undecidedDisjunctions, hasNoAdminAccess) || !s.canMatchDistinctValues(demands) {
		return false, true
	}
	s.buildPackerInput(demands, undecidedDisjunctions)
	feasible, isBranchingUnnecessary = s.packer.isFeasible(s.binPackerDemands, len(demands), s.binPackerDisjunctions)
	return feasible, isBranchingUnnecessary && !slices.ContainsFunc(undecidedDisjunctions, s.needsBranching)
}

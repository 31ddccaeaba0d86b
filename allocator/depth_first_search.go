package allocator

import (
	"math"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A depthFirstSearch tries requests, options and devices in Kubernetes' order and
// backtracks as Kubernetes does, so the first solution or error that it finds is the
// same. It differs only in pruning branches that contain neither.
type depthFirstSearch struct {
	control     *searchControl
	devices     *nodeDevices
	options     *optionTable
	filter      *deviceFilter
	assignment  *deviceAssignment
	lookahead   *branchLookahead
	scratchSets *scratch.BitsetStack
	plan        *claimPlan
	// packer, if set, replaces Kubernetes' order of devices.
	packer *devicePacker
	// costLimiter, if set, excludes the solutions that exceed a CostLimit.
	costLimiter *costLimiter

	pruning        pruningLevel
	backtrackCount int
	restartAtStep  int64 // the search restarts when control.stepCount exceeds it
}

// A pruningLevel is how much the search looks ahead before it enters a branch. After
// too many backtracks, the search restarts at the next level.
type pruningLevel int

const (
	// pruneNothing filters devices only when the search reaches them. It is enough
	// for most claims.
	pruneNothing pruningLevel = iota
	// pruneByCounting checks that each request still has enough candidates.
	pruneByCounting
	// pruneBySolver checks that all requests can still be satisfied together.
	pruneBySolver
)

const (
	// maxStepsBeforePruneByCounting steps cost about one round of counting.
	maxStepsBeforePruneByCounting = 24
	// maxBacktracksBeforeSolver backtracks cost about one solver call.
	maxBacktracksBeforeSolver = 48
	// initialRestartStepsPerRequest sets the first restartAtStep at pruneBySolver. Tight
	// claims need a fraction of it.
	initialRestartStepsPerRequest = 1 << 14
	neverRestart                  = math.MaxInt64
)

// A branchOutcome is the result of searching one branch.
type branchOutcome int

const (
	branchInfeasible branchOutcome = iota
	// branchExceedsResultLimit is infeasible with any other devices too, because the
	// claim would have more results than the API allows.
	branchExceedsResultLimit
	branchSolved
	// branchStopped is an error if control.stopError is set, and otherwise a restart.
	branchStopped
)

// runSearch searches from the first request, starting at minPruning, and leaves a
// solution in s.assignment.
func (s *depthFirstSearch) runSearch(minPruning pruningLevel) (bool, error) {
	s.restartAtStep = neverRestart
	for s.pruning = minPruning; s.pruning < pruneBySolver; s.pruning = s.getNextPruningLevel() {
		if fits, done := s.runSearchAttempt(); done {
			return fits, s.control.stopError
		}
	}
	// A proof can be far harder than the solution that plain backtracking finds early.
	// So the two alternate with growing step limits, and neither delays the other much.
	for stepsPerAttempt := initialRestartStepsPerRequest * int64(max(len(s.plan.requests), 16)); ; stepsPerAttempt *= 4 {
		for _, s.pruning = range [...]pruningLevel{pruneBySolver, pruneNothing} {
			s.restartAtStep = s.control.stepCount + stepsPerAttempt
			if fits, done := s.runSearchAttempt(); done {
				return fits, s.control.stopError
			}
		}
	}
}

func (s *depthFirstSearch) runSearchAttempt() (fits, isDone bool) {
	if !s.control.tryConsumeSteps(1) {
		return false, true
	}
	s.backtrackCount = 0
	if s.pruning == pruneBySolver {
		s.lookahead.startSolver()
	}
	outcome := s.allocateFromRequest(0)
	return outcome == branchSolved && s.control.stopError == nil, outcome != branchStopped || s.control.stopError != nil
}

func (s *depthFirstSearch) getNextPruningLevel() pruningLevel {
	if s.plan.shouldSkipPruneByCounting() {
		return s.control.config.tuning.maxPruning
	}
	return s.pruning + 1
}

// allocateFromRequest allocates request requestIndex and all later requests.
func (s *depthFirstSearch) allocateFromRequest(requestIndex int) branchOutcome {
	if requestIndex == len(s.plan.requests) {
		return branchSolved
	}
	options := s.options
	options.chosenOptionByRequest[requestIndex] = nil
	if options.isRequestSkipped(requestIndex) {
		return s.allocateFromRequest(requestIndex + 1)
	}
	result := branchExceedsResultLimit
	for i := s.plan.requests[requestIndex].firstOptionIndex; i < s.plan.requests[requestIndex].endOptionIndex; i++ {
		if options.disabledOptions.Has(i) {
			continue
		}
		switch outcome := s.allocateFromOption(&options.states[i]); outcome {
		case branchSolved, branchStopped:
			return outcome
		case branchInfeasible:
			result = branchInfeasible
		case branchExceedsResultLimit:
		}
	}
	if s.plan.isFirstRequestOfClaim(requestIndex) {
		return branchInfeasible // The result limit of this claim does not affect earlier claims.
	}
	return result
}

// allocateFromOption allocates a request with its option o, and then all later requests.
func (s *depthFirstSearch) allocateFromOption(o *optionState) branchOutcome {
	switch {
	case !s.control.tryConsumeSteps(1):
		return branchStopped
	case o.spec.isModeAll && o.deviceCount == 0:
		return branchInfeasible
	case s.options.mayExceedResultLimit && s.options.countEarlierDevicesInClaim(o.spec.requestIndex)+o.deviceCount > resourceapi.AllocationResultsMaxSize:
		return branchExceedsResultLimit
	}
	s.options.chosenOptionByRequest[o.spec.requestIndex] = o
	savedUsedWordCount := s.scratchSets.UsedWordCount
	var outcome branchOutcome
	switch candidates := s.assignment.fillAvailableDevices(o, s.scratchSets.PushUninitialized()); {
	case s.costLimiter != nil:
		outcome = s.costLimiter.pickDevicesAndContinue(o, candidates)
	case o.spec.isModeAll:
		outcome = s.pickAllDevicesAndContinue(o, candidates)
	default:
		outcome = s.pickDevicesAndContinue(o, o.deviceCount, candidates, false)
	}
	s.scratchSets.UsedWordCount = savedUsedWordCount
	return outcome
}

// pickAllDevicesAndContinue picks all o.matchingDevices for o, and then allocates all later requests.
func (s *depthFirstSearch) pickAllDevicesAndContinue(o *optionState, candidates bitset.Set) branchOutcome {
	if s.pruning > pruneNothing && !s.lookahead.mayBranchContainSolutionOrError(o, o.deviceCount, candidates) {
		return s.getFailureOutcome()
	}
	pickCount := len(s.assignment.picks)
	for d := range o.matchingDevices.All() {
		if !candidates.Has(d) || o.pickDependentErrorDevices.Has(d) && s.stopOnCounterError(o, d) || !o.devicesPassingAllFilters.Has(d) || !s.assignment.pickDevice(o, d) {
			s.assignment.undoPicksFromIndex(pickCount)
			return s.getFailureOutcome()
		}
	}
	outcome := s.allocateFromRequest(o.spec.requestIndex + 1)
	if outcome != branchSolved {
		s.assignment.undoPicksFromIndex(pickCount)
	}
	if outcome == branchInfeasible && s.countBacktrackAndCheckRestart() {
		return branchStopped
	}
	return outcome
}

// usesLookahead reports whether the search looks ahead before the next pick. At
// pruneByCounting, the lookahead before the first pick usually leads to a solution,
// so the later ones start only after a backtrack.
func (s *depthFirstSearch) usesLookahead() bool {
	return s.pruning == pruneBySolver ||
		s.pruning == pruneByCounting && (s.backtrackCount > 0 || len(s.assignment.picks) == 0 || s.packer != nil)
}

// pickDevicesAndContinue picks neededCount more devices for o from candidates, and then allocates all
// later requests. It removes each device that it tries from candidates, so it visits
// each combination once. skipLookahead is set if the lookahead is known to succeed.
func (s *depthFirstSearch) pickDevicesAndContinue(o *optionState, neededCount int, candidates bitset.Set, skipLookahead bool) branchOutcome {
	if neededCount == 0 {
		return s.allocateFromRequest(o.spec.requestIndex + 1)
	}
	if s.costLimiter != nil && !s.costLimiter.narrowCandidates(o, neededCount, candidates) {
		return s.getFailureOutcome()
	}
	if !s.usesLookahead() {
		switch s.narrowAndClassifyCandidates(o, neededCount, candidates) {
		case tooFewCandidates:
			return s.getFailureOutcome()
		case enoughIndependentCandidates:
			if o.spec.requestIndex == len(s.plan.requests)-1 && s.costLimiter == nil && s.control.tryConsumeSteps(neededCount) {
				s.assignment.pickFirstCandidatesUnchecked(o, neededCount, candidates)
				return branchSolved
			}
		case maybeEnoughCandidates:
		}
	} else if !skipLookahead && !s.lookahead.mayBranchContainSolutionOrError(o, neededCount, candidates) {
		return s.getFailureOutcome()
	}
	// If all candidates are symmetric, the choice among them cannot affect feasibility.
	skipLookahead = s.pruning == pruneBySolver && s.lookahead.areAllSymmetric(candidates)
	for d := s.advanceToNextUsableDevice(o, neededCount, candidates); d >= 0; d = s.advanceToNextUsableDevice(o, neededCount, candidates) {
		candidates.Remove(d)
		if s.control.stepCount > s.restartAtStep {
			return branchStopped
		}
		if !s.control.tryConsumeSteps(1) || !s.assignment.pickDevice(o, d) {
			continue
		}
		var outcome branchOutcome
		if neededCount == 1 {
			outcome = s.allocateFromRequest(o.spec.requestIndex + 1)
		} else {
			savedUsedWordCount := s.scratchSets.UsedWordCount
			outcome = s.pickDevicesAndContinue(o, neededCount-1, s.scratchSets.PushCopy(candidates), skipLookahead)
			s.scratchSets.UsedWordCount = savedUsedWordCount
		}
		if outcome == branchSolved {
			return branchSolved
		}
		s.assignment.undoLastPick()
		if outcome != branchInfeasible {
			return outcome
		}
		if s.countBacktrackAndCheckRestart() {
			return branchStopped
		}
		if s.pruning == pruneBySolver {
			s.lookahead.removeCandidatesEquivalentToFailed(o, neededCount, d, candidates)
		}
	}
	return s.getFailureOutcome()
}

// getFailureOutcome returns the outcome of a branch that cannot continue.
func (s *depthFirstSearch) getFailureOutcome() branchOutcome {
	if s.control.stopError != nil {
		return branchStopped
	}
	return branchInfeasible
}

// countBacktrackAndCheckRestart counts one backtrack, and reports whether the search should restart
// at the next pruning level.
func (s *depthFirstSearch) countBacktrackAndCheckRestart() bool {
	s.backtrackCount++
	if s.pruning >= s.control.config.tuning.maxPruning || s.restartAtStep != neverRestart {
		return false
	}
	return s.pruning == pruneNothing && s.control.stepCount > maxStepsBeforePruneByCounting ||
		s.pruning == pruneByCounting && s.backtrackCount > maxBacktracksBeforeSolver
}

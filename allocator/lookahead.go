package allocator

import (
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A branchLookahead tests whether a branch of the search may contain a solution or an
// error. A false positive only costs time. It has no false negatives, so it cannot
// change the result.
type branchLookahead struct {
	control       *searchControl
	devices       *nodeDevices
	options       *optionTable
	filter        *deviceFilter
	attributes    *attributeTable
	assignment    *deviceAssignment
	dfs           *depthFirstSearch
	scratchSets   *scratch.BitsetStack
	solverAdapter *solverAdapter // created on first use

	// query has what the current and later requests still require. A request with
	// several possible options is a disjunction.
	query       solver.Query
	valueFilter infeasibleMatchValueFilter
	// pickCountAtSolverSolution is the number of picks to which the solver's kept solution applies.
	pickCountAtSolverSolution int
}

// mayBranchContainSolutionOrError reports whether the branch in which o picks neededCount more
// devices from candidates may contain a solution or an error. It may remove candidates that
// lead to neither.
//
// The search reaches a request that may cause an error only if all earlier requests
// are satisfied, so only those earlier requests are tested.
func (l *branchLookahead) mayBranchContainSolutionOrError(o *optionState, neededCount int, candidates bitset.Set) bool {
	if l.mayCauseError(o, candidates) || l.canPruningChangeErrors() {
		return l.control.stopError == nil
	}
	query, useSolver := &l.query, l.dfs.pruning == pruneBySolver
	query.Demands = append(query.Demands[:0], solver.Demand{OptionIndex: o.spec.index, DeviceCount: neededCount, Candidates: candidates})
	query.Disjunctions, query.Alternatives = query.Disjunctions[:0], query.Alternatives[:0]
	savedUsedWordCount := l.scratchSets.UsedWordCount
	feasible := l.narrowCandidates(&query.Demands[0])
	if feasible && useSolver && l.tryExtendSolverSolution(o) {
		feasible = l.removeCandidatesWithoutFeasibleMatchValue()
	} else {
		feasible = feasible && l.addLaterRequestsToQuery(o) && l.removeCandidatesWithoutFeasibleMatchValue() && (!useSolver || l.checkFeasibilityWithSolver())
	}
	l.scratchSets.UsedWordCount = savedUsedWordCount
	l.control.tryConsumeSteps((len(query.Demands) + len(query.Alternatives)) * (len(l.devices.words) + len(l.options.plan.constraints)) / lookaheadChecksPerSearchStep)
	return feasible && l.control.stopError == nil
}

// lookaheadChecksPerSearchStep is how many checks of one demand against one device word or constraint
// count as a search step, so that the search limit also bounds large gangs and nodes.
const lookaheadChecksPerSearchStep = 16

// addLaterRequestsToQuery adds the requests after that of o to l.query, up to the first that may
// cause an error. It reports whether each has an option with enough candidates.
func (l *branchLookahead) addLaterRequestsToQuery(o *optionState) bool {
	minClaimDeviceCount := o.deviceCount
	if l.options.mayExceedResultLimit {
		minClaimDeviceCount += l.options.countEarlierDevicesInClaim(o.spec.requestIndex)
	}
	for r := o.spec.requestIndex + 1; r < len(l.options.plan.requests); r++ {
		if l.options.plan.isFirstRequestOfClaim(r) {
			minClaimDeviceCount = 0
		}
		if l.options.isRequestSkipped(r) {
			continue
		}
		start, minCount := len(l.query.Alternatives), resourceapi.AllocationResultsMaxSize
		for i := l.options.plan.requests[r].firstOptionIndex; i < l.options.plan.requests[r].endOptionIndex; i++ {
			later := &l.options.states[i]
			if l.options.disabledOptions.Has(i) || later.spec.isModeAll && later.deviceCount == 0 || minClaimDeviceCount+later.deviceCount > resourceapi.AllocationResultsMaxSize {
				continue
			}
			d := solver.Demand{OptionIndex: i, DeviceCount: later.deviceCount, Candidates: l.assignment.fillAvailableDevices(later, l.scratchSets.PushUninitialized())}
			if l.mayCauseError(later, d.Candidates) {
				l.query.Alternatives = l.query.Alternatives[:start]
				return true
			}
			if l.narrowCandidates(&d) {
				l.query.Alternatives = append(l.query.Alternatives, d)
				minCount = min(minCount, d.DeviceCount)
			}
		}
		minClaimDeviceCount += minCount
		switch len(l.query.Alternatives) - start {
		case 0:
			return false
		case 1:
			l.query.Demands = append(l.query.Demands, scratch.Pop(&l.query.Alternatives))
		default:
			l.query.Disjunctions = append(l.query.Disjunctions, solver.Disjunction{StartIndex: start, EndIndex: len(l.query.Alternatives)})
		}
	}
	return true
}

// mayCauseError reports whether trying one of candidates for o may cause an error.
func (l *branchLookahead) mayCauseError(o *optionState, candidates bitset.Set) bool {
	if !o.isFullyFiltered {
		l.filterAllDevices(o)
	}
	return !l.control.ignoresDeviceErrors && o.errorProneDevices.Intersects(candidates)
}

// canPruningChangeErrors reports whether pruning even an infeasible branch could change
// which errors occur. Kubernetes stops trying devices for a request once the claim
// would exceed its result limit, and only searching the branch detects that.
func (l *branchLookahead) canPruningChangeErrors() bool {
	if !l.options.mayExceedResultLimit {
		return false
	}
	for i := range l.options.states {
		if o := &l.options.states[i]; l.mayCauseError(o, o.errorProneDevices) {
			return true
		}
	}
	return false
}

// filterAllDevices filters every available device for o, and sets o.allocatableDevices and o.errorProneDevices.
func (l *branchLookahead) filterAllDevices(o *optionState) {
	o.isFullyFiltered = true
	for w := range l.devices.words {
		word := &l.devices.words[w]
		deviceMask, devicesLackingCounters := word.flagMasks.all, uint64(0)
		if !o.spec.hasAdminAccess {
			deviceMask, devicesLackingCounters = deviceMask&^word.usage.exclusive, word.usage.blockedByCounters
		}
		if untestedDevices := deviceMask &^ o.testedDevices[w]; untestedDevices != 0 {
			l.filter.tryFilterAndRecordDevices(o, w, untestedDevices)
		}
		allocatable, errorProne := o.devicesPassingAllFilters[w]&deviceMask&^devicesLackingCounters, o.alwaysErrorDevices[w]|o.pickDependentErrorDevices[w]
		for _, ref := range o.spec.constraints {
			errorProne |= allocatable & l.attributes.getOrLoadWord(ref.accessorIndex, w, allocatable).devicesWithInvalidValue
		}
		if o.spec.isModeAll && len(o.spec.constraints) > 0 {
			errorProne |= allocatable // For allocationMode All, a violated constraint is an error.
		}
		o.allocatableDevices[w] = allocatable
		o.errorProneDevices[w] = errorProne
	}
}

// narrowCandidates removes the candidates that are not allocatable or that a constraint
// rejects, and reports whether enough remain.
func (l *branchLookahead) narrowCandidates(d *solver.Demand) bool {
	d.Candidates.And(l.options.states[d.OptionIndex].allocatableDevices)
	for _, ref := range l.options.plan.options[d.OptionIndex].constraints {
		for w, deviceMask := range d.Candidates {
			d.Candidates[w] = l.assignment.constraints.filterDevices(ref, w, deviceMask)
		}
	}
	return d.Candidates.Count() >= d.DeviceCount
}

package allocator

import (
	"errors"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A conflictFinder reduces claims that do not fit to a minimal conflict.
type conflictFinder struct {
	search                 *nodeSearch
	passingDevicesByOption []bitset.Set // the devices that pass every test of each option
	// hasReachedStepLimit is set once a search has ended at its step limit.
	hasReachedStepLimit bool
}

// reduceToMinimalConflict disables each constraint and request in turn, and enables it again only
// if the rest fit without it. Disabling more never makes claims infeasible, so each
// one that remains is necessary. The others stay disabled.
func (x *conflictFinder) reduceToMinimalConflict(reports []RequestReport) Conflict {
	plan, options := x.search.plan, &x.search.options
	constraints := x.search.assignment.constraints.states
	options.disabledOptions = scratch.ResizeZeroed(options.disabledOptions, bitset.CountWords(len(plan.options)))
	// The simplest conflict is one request that lacks devices.
	for r, request := range plan.requests {
		hasEnoughDevices := func(report RequestReport) bool { return !report.lacksDevices() || report.Needs == 0 && !report.All }
		if !slices.ContainsFunc(reports[request.firstOptionIndex:request.endOptionIndex], hasEnoughDevices) {
			options.disabledOptions.ResetToFirstN(len(plan.options))
			x.forEachOption(r, options.disabledOptions.Remove)
			for i := range constraints {
				constraints[i].isDisabledByExplain = true
			}
			return Conflict{Requests: []RequestName{plan.getRequestName(r)}}
		}
	}
	for i := range constraints {
		constraints[i].isDisabledByExplain = true
		constraints[i].isDisabledByExplain = !x.mayEnabledRequestsFit()
	}
	var conflict Conflict
	for r := len(plan.requests) - 1; r >= 0; r-- {
		x.forEachOption(r, options.disabledOptions.Add)
		if x.mayEnabledRequestsFit() {
			x.forEachOption(r, options.disabledOptions.Remove)
			conflict.Requests = append(conflict.Requests, plan.getRequestName(r))
		}
	}
	slices.Reverse(conflict.Requests)
	for i := range constraints {
		if !constraints[i].isDisabledByExplain {
			conflict.Constraints = append(conflict.Constraints, x.describeConstraint(i))
		}
	}
	return conflict
}

func (x *conflictFinder) forEachOption(requestIndex int, visit func(optionIndex int)) {
	request := &x.search.plan.requests[requestIndex]
	for i := request.firstOptionIndex; i < request.endOptionIndex; i++ {
		visit(i)
	}
}

// conflictSearchStepDivisor limits each search of a conflictFinder to a fraction of maxSteps.
// A subset of easy claims can be hard, and an approximate conflict is better than none.
const conflictSearchStepDivisor = 64

// mayEnabledRequestsFit searches with the enabled requests and constraints. It returns true
// at the step limit, so that the conflict stays infeasible.
func (x *conflictFinder) mayEnabledRequestsFit() bool {
	control := &x.search.control
	if control.stopError != nil {
		return false
	}
	maxSteps := control.maxSteps
	control.maxSteps = min(maxSteps, control.stepCount+maxSteps/conflictSearchStepDivisor)
	control.nextLimitCheckStep = 0
	fits, err := x.search.dfs.runSearch(pruneByCounting) // Any other error stays in control, and Explain returns it.
	if errors.Is(err, ErrSearchLimit) {
		fits = true
		control.stopError = nil
		x.hasReachedStepLimit = true
	}
	control.maxSteps = maxSteps
	x.search.assignment.undoPicksFromIndex(0)
	return fits
}

// isInfeasibleWhenIdle reports whether e.Conflict would remain with every claim released. It
// searches only if the device counts do not decide that.
func (x *conflictFinder) isInfeasibleWhenIdle(e *Explanation) bool {
	reports := e.getConflictingReports()
	if !slices.ContainsFunc(reports, func(r *RequestReport) bool { return r.hasDevicesBlockedByClaims() || !r.lacksDevices() }) {
		return true
	}
	if r := reports[0]; len(reports) == 1 && len(e.Conflict.Constraints) == 0 && !r.All && r.Needs <= resourceapi.AllocationResultsMaxSize && x.hasOnlyExclusiveDevicesWithoutCounters() {
		return r.Left+r.InUse+r.NoCapacity < r.Needs
	}
	return x.doesConflictRemainAfterFreeingDevices()
}

// hasOnlyExclusiveDevicesWithoutCounters reports whether no pool of the node has a shareable device or a counter set.
func (x *conflictFinder) hasOnlyExclusiveDevicesWithoutCounters() bool {
	for i := range x.search.devices.poolViews {
		if pool := x.search.devices.poolViews[i].pool; pool.hasShareableDevice || len(pool.counters.sets) > 0 {
			return false
		}
	}
	return true
}

// doesConflictRemainAfterFreeingDevices searches the conflict again as if no device of the node were
// allocated, which shows whether waiting can help. It invalidates x.passingDevicesByOption.
func (x *conflictFinder) doesConflictRemainAfterFreeingDevices() bool {
	s := x.search
	for i := range s.devices.poolViews {
		view := &s.devices.poolViews[i]
		view.usage = new(poolUsage)
		view.usage.resetForPool(view.pool)
		view.usage.computeCounterBalanceAndAvailability(nil, nil)
	}
	disabledOptions, constraints := slices.Clone(s.options.disabledOptions), slices.Clone(s.assignment.constraints.states)
	if err := s.initSearchState(); err != nil {
		s.control.stopWithError(err)
		return false
	}
	s.control.ignoresDeviceErrors = true
	s.options.disabledOptions = append(s.options.disabledOptions, disabledOptions...)
	for i := range constraints {
		s.assignment.constraints.states[i].isDisabledByExplain = constraints[i].isDisabledByExplain
	}
	return !x.mayEnabledRequestsFit()
}

func (x *conflictFinder) describeConstraint(constraintIndex int) ConstraintReport {
	plan := x.search.plan
	constraint := plan.constraints[constraintIndex]
	report := ConstraintReport{Claim: plan.formatClaim(constraint.claimIndex), Index: constraint.indexInClaim, Distinct: constraint.isDistinct}
	for j := range plan.options {
		if accessorIndex, applies := plan.options[j].findAccessorIndex(constraintIndex); applies && !x.search.options.disabledOptions.Has(j) {
			report.Attribute = string(plan.accessors[accessorIndex].attribute)
			report.Offers = append(report.Offers, Offer{plan.options[j].fullName, x.countDevicesByValue(accessorIndex, x.passingDevicesByOption[j])})
		}
	}
	return report
}

func (x *conflictFinder) countDevicesByValue(accessorIndex int, devices bitset.Set) (counts []ValueCount) {
	attributes := &x.search.attributes
	countIndexByValueID := map[int32]int{}
	for d := range devices.All() {
		for _, valueID := range attributes.getDeviceValueIDs(accessorIndex, d) {
			if _, known := countIndexByValueID[valueID]; !known {
				countIndexByValueID[valueID] = len(counts)
				counts = append(counts, ValueCount{Value: attributes.dictionary.values[valueID].String()})
			}
			counts[countIndexByValueID[valueID]].Devices++
		}
	}
	return counts
}

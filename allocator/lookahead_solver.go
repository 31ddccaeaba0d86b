package allocator

import (
	"math"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/bitset"
)

// maxConstraintsForCountPruning is the number of constraints above which one round of
// counting costs about as much as a solver query.
const maxConstraintsForCountPruning = 8

// shouldSkipPruneByCounting reports whether pruneByCounting would only delay the solver.
// Counting visits every request and constraint before each pick, and ignores
// distinct constraints.
func (p *claimPlan) shouldSkipPruneByCounting() bool {
	return len(p.requests) > resourceapi.DeviceRequestsMaxSize || len(p.constraints) > maxConstraintsForCountPruning ||
		slices.ContainsFunc(p.constraints, func(c plannedConstraint) bool { return c.isDistinct })
}

// startSolver filters all devices for every option, and resets the solver.
func (l *branchLookahead) startSolver() {
	if l.solverAdapter == nil {
		l.solverAdapter = &solverAdapter{
			control: l.control, devices: l.devices, options: l.options,
			filter: l.filter, attributes: l.attributes, assignment: l.assignment,
		}
	}
	for i := range l.options.states {
		if o := &l.options.states[i]; !o.isFullyFiltered {
			l.filterAllDevices(o)
		}
	}
	l.solverAdapter.buildProblem()
	l.solverAdapter.solver.Reset(&l.solverAdapter.problem, l.solverAdapter)
}

// checkFeasibilityWithSolver passes l.query to the solver.
func (l *branchLookahead) checkFeasibilityWithSolver() bool {
	l.query.MaxSteps = int(min(l.dfs.restartAtStep-l.control.stepCount, math.MaxInt32))
	l.query.DependsOnTakeOrder = l.attributes.hasIncomparableValue
	if len(l.query.Disjunctions) > 0 {
		l.addTriedPartitionsToCandidates(&l.query.Demands[0])
	}
	if !l.removeCandidatesLackingResources() || !l.solverAdapter.solver.IsFeasible(&l.query) {
		return false
	}
	l.pickCountAtSolverSolution = len(l.assignment.picks)
	return true
}

// addTriedPartitionsToCandidates adds the partitions that the search has already tried to the
// candidates of d, the current request. They are in no solution, so the result is
// the same. But d can then share an item type with equal alternatives of later
// requests, which keeps the solver's memo valid.
func (l *branchLookahead) addTriedPartitionsToCandidates(d *solver.Demand) {
	o := &l.options.states[d.OptionIndex]
	if len(o.spec.constraints) > 0 {
		return
	}
	candidates := l.assignment.fillAvailableDevices(o, l.scratchSets.PushUninitialized())
	for w := range candidates {
		flags := l.devices.words[w].flagMasks
		candidates[w] &= o.allocatableDevices[w] & flags.consumesCounters &^ (flags.shareable | o.errorProneDevices[w])
	}
	candidates.Or(d.Candidates)
	d.Candidates = candidates
}

// tryExtendSolverSolution reports whether the solution that the solver has kept has devices
// for o, and can be adapted to the picks since then. That is much cheaper than a
// query, and prunes nothing.
func (l *branchLookahead) tryExtendSolverSolution(o *optionState) bool {
	picks := l.assignment.picks
	if len(picks) <= l.pickCountAtSolverSolution || !l.solverAdapter.solver.HasSolutionFor(o.spec.index) {
		return false
	}
	for _, pick := range picks[l.pickCountAtSolverSolution:] {
		if !l.solverAdapter.solver.TryPinDeviceInSolution(pick.option.spec.index, pick.deviceNumber) {
			return false
		}
		l.pickCountAtSolverSolution++
	}
	return true
}

// removeCandidatesLackingResources removes the candidates for which the picks so far have left
// too few counters or too little capacity, and reports whether every demand still
// has enough. Later picks only consume more, so no solution has such a candidate.
func (l *branchLookahead) removeCandidatesLackingResources() bool {
	testedForFixedCounters, lackingFixedCounters := l.scratchSets.PushEmpty(), l.scratchSets.PushEmpty()
	for i := range l.query.Alternatives {
		l.removeDemandCandidatesLackingResources(&l.query.Alternatives[i], testedForFixedCounters, lackingFixedCounters)
	}
	for i := range l.query.Demands {
		d := &l.query.Demands[i]
		l.removeDemandCandidatesLackingResources(d, testedForFixedCounters, lackingFixedCounters)
		if d.Candidates.Count() < d.DeviceCount {
			return false
		}
	}
	return l.control.tryConsumeSteps(len(l.query.Demands) + testedForFixedCounters.Count())
}

// removeDemandCandidatesLackingResources caches the test of a device's fixed consumption in
// testedForFixedCounters and lackingFixedCounters, because it is the same for every option.
func (l *branchLookahead) removeDemandCandidatesLackingResources(d *solver.Demand, testedForFixedCounters, lackingFixedCounters bitset.Set) {
	o := &l.options.states[d.OptionIndex]
	for w := range d.Candidates {
		word := &l.devices.words[w]
		if consumers := d.Candidates[w] & word.flagMasks.consumesCounters; !o.spec.hasAdminAccess && consumers != 0 {
			for bit := range bitset.IterateBits(consumers &^ testedForFixedCounters[w]) {
				if deviceNumber := w<<6 + bit; !l.assignment.canConsumeCounters(deviceNumber, l.assignment.getIncrementalFixedConsumption(deviceNumber), nil) {
					lackingFixedCounters.Add(deviceNumber)
				}
			}
			testedForFixedCounters[w] |= consumers
			d.Candidates[w] &^= lackingFixedCounters[w]
			d.Candidates[w] &^= l.findDevicesLackingCounters(o, w, d.Candidates[w]&word.flagMasks.hasRequestDependentConsumption)
		}
		if word.flagMasks.shareable == 0 && len(word.view.usage.consumedCapacityByDevice) == 0 {
			continue
		}
		for bit := range bitset.IterateBits(d.Candidates[w]) {
			if !l.assignment.hasEnoughCapacity(o, w<<6+bit) {
				d.Candidates[w] &^= 1 << bit
			}
		}
	}
}

// findDevicesLackingCounters returns the devices of deviceMask, in word wordIndex, for which too
// few counters remain for o. Symmetric devices consume the same, so it tests one of each run.
func (l *branchLookahead) findDevicesLackingCounters(o *optionState, wordIndex int, deviceMask uint64) (lackingMask uint64) {
	lastTestedDevice, hasEnoughCounters := -1, false
	for bit := range bitset.IterateBits(deviceMask) {
		if d := wordIndex<<6 + bit; lastTestedDevice < 0 || !l.solverAdapter.solver.AreSymmetric(lastTestedDevice, d) {
			lastTestedDevice, hasEnoughCounters = d, l.assignment.hasEnoughCounters(o, d)
		}
		if !hasEnoughCounters {
			lackingMask |= 1 << bit
		}
	}
	return lackingMask
}

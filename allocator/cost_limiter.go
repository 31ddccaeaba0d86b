package allocator

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/scratch"
)

// A costLimiter keeps a depthFirstSearch within a costLimitSet. It derives the remaining
// amounts from the picks, and so has nothing to undo.
//
// The lookahead and the solver ignore limits. They test a relaxation, so what they prune
// has no solution within the limits either. Only symmetry needs costs.
type costLimiter struct {
	search *nodeSearch
	// perResultCostTable has Cost.PerResult of each allocatable device, by option, device and limit
	// key. The last limit key is the sum of the others. It detects alternatives whose keys are
	// exhausted together, although each key alone could be avoided.
	perResultCostTable []int64
	costTableRowLength int
	hasCostByLimitKey  []bool // whether some device has a cost for the limit key
	// devicesWithPerDeviceCost has the devices with a Cost.PerDevice for some option.
	devicesWithPerDeviceCost bitset.Set
	// infeasibleStates has the keys of the branches that had no solution.
	infeasibleStates     map[string]struct{}
	infeasibleStateBytes int

	// remainingByLimitKey has the amounts that remain after the picks. narrowCandidates
	// sets it, and mayLimitsCoverRequests reads it.
	remainingByLimitKey []int64

	// Buffers.
	remainingAfterPickBuffer, costBuffer, minCostBuffer []int64
	pickSignatureBuffer                                 []pickSignature
	pickBuffer                                          []devicePick
	stateKeyBuffer                                      []byte
}

// attachToSearch makes the next search of s respect s.costLimits.
func (l *costLimiter) attachToSearch(s *nodeSearch) {
	l.search = s
	s.dfs.costLimiter = l
	l.costTableRowLength = len(s.costLimits.remainingByLimitKey) + 1
	l.perResultCostTable = scratch.Resize(l.perResultCostTable, len(s.options.states)*64*len(s.devices.words)*l.costTableRowLength)
	l.hasCostByLimitKey = scratch.ResizeZeroed(l.hasCostByLimitKey, l.costTableRowLength)
	l.devicesWithPerDeviceCost = scratch.ResizeZeroed(l.devicesWithPerDeviceCost, len(s.devices.words))
	l.infeasibleStates = nil
	l.infeasibleStateBytes = 0
	for i := range s.options.states {
		o := &s.options.states[i]
		if !o.isFullyFiltered {
			s.lookahead.filterAllDevices(o)
		}
		for d := range o.allocatableDevices.All() {
			l.fillPerResultCosts(o, d)
		}
	}
}

func (l *costLimiter) getPerResultCosts(o *optionState, deviceNumber int) []int64 {
	return l.perResultCostTable[(o.spec.index*64*len(o.allocatableDevices)+deviceNumber)*l.costTableRowLength:][:l.costTableRowLength]
}

func (l *costLimiter) fillPerResultCosts(o *optionState, deviceNumber int) {
	costs, sumIndex := l.getPerResultCosts(o, deviceNumber), l.costTableRowLength-1
	clear(costs)
	for i := range l.search.costLimits.limits {
		limit := &l.search.costLimits.limits[i]
		if !limit.appliesToClaim[o.spec.claimIndex] {
			continue
		}
		cost := limit.meter.getCostOrStopSearch(l.search, o, deviceNumber)
		if len(cost.perDevice) > 0 {
			l.devicesWithPerDeviceCost.Add(deviceNumber)
		}
		for k, key := range limit.keys {
			if amount := findAmount(cost.perResult, key); amount > 0 {
				costs[limit.firstLimitKeyIndex+k] = amount
				costs[sumIndex] = checked.SaturatingAddNonNegative(costs[sumIndex], amount)
				l.hasCostByLimitKey[limit.firstLimitKeyIndex+k] = true
				l.hasCostByLimitKey[sumIndex] = true
			}
		}
	}
}

// doDevicesHaveEqualCosts reports whether exchanging devices a and b, which the solver has found
// symmetric, leaves every cost unchanged.
func (l *costLimiter) doDevicesHaveEqualCosts(a, b int) bool {
	if l.devicesWithPerDeviceCost.Has(a) || l.devicesWithPerDeviceCost.Has(b) {
		return false
	}
	for i := range l.search.options.states {
		o := &l.search.options.states[i]
		if o.allocatableDevices.Has(a) != o.allocatableDevices.Has(b) || o.allocatableDevices.Has(a) && !slices.Equal(l.getPerResultCosts(o, a), l.getPerResultCosts(o, b)) {
			return false
		}
	}
	return true
}

// pickDevicesAndContinue picks the devices of o, and then allocates all later requests. It records a
// branch without a solution, because requests that are similar reach the same state in
// exponentially many orders.
func (l *costLimiter) pickDevicesAndContinue(o *optionState, candidates bitset.Set) (outcome branchOutcome) {
	dfs := &l.search.dfs
	if _, known := l.infeasibleStates[string(l.encodeStateKey(o))]; known {
		return branchInfeasible
	}
	switch {
	case !o.spec.isModeAll:
		outcome = dfs.pickDevicesAndContinue(o, o.deviceCount, candidates, false)
	case l.narrowCandidates(o, o.deviceCount, candidates) && l.areAllMatchingDevicesWithinLimits(o):
		outcome = dfs.pickAllDevicesAndContinue(o, candidates)
	default:
		return dfs.getFailureOutcome()
	}
	// With an incomparable value, the outcome also depends on the order of the picks.
	if outcome == branchInfeasible && !l.search.attributes.hasIncomparableValue && l.infeasibleStateBytes < maxSearchMemoBytes {
		if l.infeasibleStates == nil {
			l.infeasibleStates = map[string]struct{}{}
		}
		l.infeasibleStates[string(l.encodeStateKey(o))] = struct{}{}
		l.infeasibleStateBytes += len(l.stateKeyBuffer)
	}
	return outcome
}

// areAllMatchingDevicesWithinLimits reports whether all o.matchingDevices are within the limits together.
func (l *costLimiter) areAllMatchingDevicesWithinLimits(o *optionState) bool {
	l.pickBuffer = append(l.pickBuffer[:0], l.search.assignment.picks...)
	for d := range o.matchingDevices.All() {
		l.pickBuffer = append(l.pickBuffer, devicePick{option: o, deviceNumber: d})
	}
	return l.search.costLimits.computeRemainingAndCheckLimits(l.search, &l.remainingByLimitKey, l.pickBuffer)
}

// A pickSignature has what later requests can observe of a pick: its device, admin access, capacity
// requirement and, within its claim, constraints.
type pickSignature struct{ deviceNumber, adminAccessBit, capacityRequirementID, optionEquivalenceKey uint64 }

// encodeStateKey returns a key that is equal for branches that start with o and have equal
// outcomes.
func (l *costLimiter) encodeStateKey(o *optionState) []byte {
	picks := l.search.assignment.picks
	l.pickSignatureBuffer = l.pickSignatureBuffer[:0]
	for _, pick := range picks {
		spec := pick.option.spec
		signature := pickSignature{deviceNumber: uint64(pick.deviceNumber), adminAccessBit: convertBoolToBit(spec.hasAdminAccess), capacityRequirementID: spec.capacity.equivalenceID}
		switch {
		case l.devicesWithPerDeviceCost.Has(pick.deviceNumber):
			signature.optionEquivalenceKey = uint64(2*spec.index + 2)
		case spec.claimIndex == o.spec.claimIndex:
			signature.optionEquivalenceKey = uint64(2*l.findFirstOptionWithSameConstraints(spec) + 1)
		}
		l.pickSignatureBuffer = append(l.pickSignatureBuffer, signature)
	}
	slices.SortFunc(l.pickSignatureBuffer, func(a, b pickSignature) int {
		return cmp.Or(cmp.Compare(a.deviceNumber, b.deviceNumber), cmp.Compare(a.adminAccessBit, b.adminAccessBit), cmp.Compare(a.capacityRequirementID, b.capacityRequirementID), cmp.Compare(a.optionEquivalenceKey, b.optionEquivalenceKey))
	})
	l.search.costLimits.computeRemainingAndCheckLimits(l.search, &l.remainingByLimitKey, picks)
	l.stateKeyBuffer = binary.AppendUvarint(l.stateKeyBuffer[:0], uint64(o.spec.index))
	for _, amount := range l.remainingByLimitKey {
		l.stateKeyBuffer = binary.AppendVarint(l.stateKeyBuffer, amount)
	}
	for _, signature := range l.pickSignatureBuffer {
		for _, field := range [...]uint64{signature.deviceNumber, signature.adminAccessBit, signature.capacityRequirementID, signature.optionEquivalenceKey} {
			l.stateKeyBuffer = binary.AppendUvarint(l.stateKeyBuffer, field)
		}
	}
	l.search.control.tryConsumeSteps(len(picks))
	return l.stateKeyBuffer
}

// findFirstOptionWithSameConstraints returns the index of the first option with the constraints of spec.
func (l *costLimiter) findFirstOptionWithSameConstraints(spec *requestOption) int {
	options, i := l.search.plan.options, 0
	for !slices.Equal(options[i].constraints, spec.constraints) {
		i++
	}
	return i
}

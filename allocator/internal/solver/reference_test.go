package solver_test

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/int128"
)

// A referenceState is a random problem with a naive implementation of
// solver.State. Each counter set and each shareable device has one amount.
type referenceState struct {
	problem                solver.Problem
	devices                []referenceDevice
	isDistinctByConstraint []bool
	counterSetTotals       []int
	// optionIndexesByRequest has the options of each request, and deviceCountByOption the device count of each option.
	optionIndexesByRequest [][]int
	deviceCountByOption    []int
	picks                  []referencePick
}

type referenceDevice struct {
	valueMaskByAttribute    [attributeCount]uint32 // a bit mask for each attribute
	counterSetNumber        int
	fixedCounterConsumption int
	// hasRequestDependentConsumption makes the device also consume the option's CapacityRequirementID from its counter set.
	hasRequestDependentConsumption bool
	capacity                       int // if shareable
}

type referencePick struct {
	optionIndex, deviceNumber int
	ignoresConstraints        bool
}

const (
	attributeCount     = 3
	valuesPerAttribute = 8
)

func generateReferenceState(rng *rand.Rand) *referenceState {
	s := &referenceState{counterSetTotals: []int{3 + rng.IntN(6), 3 + rng.IntN(6), 3 + rng.IntN(6)}}
	s.problem = solver.Problem{
		DeviceSetWordCount: 1, AttributeCount: attributeCount, CounterSetCount: len(s.counterSetTotals),
		ShareableDevices: bitset.New(64), CounterConsumers: bitset.New(64), SymmetryExemptDevices: bitset.New(64),
		MaxPatternListingSteps: 6000 * rng.IntN(2), MaxMemoBytes: 1 << 20,
	}
	s.generateDevices(rng)
	constrained := rng.IntN(4) > 0
	for claimIndex := range 1 + rng.IntN(3) {
		var refs []solver.ConstraintRef
		for attributeIndex := range attributeCount {
			if constrained && rng.IntN(5) < 3 {
				refs = append(refs, solver.ConstraintRef{ConstraintIndex: len(s.isDistinctByConstraint), AttributeIndex: attributeIndex})
				s.isDistinctByConstraint = append(s.isDistinctByConstraint, rng.IntN(8) < 1+5*min(attributeIndex, 1))
			}
		}
		for range 1 + rng.IntN(2) {
			s.generateRequest(rng, claimIndex, refs)
		}
	}
	s.problem.ConstraintCount = len(s.isDistinctByConstraint)
	return s
}

func (s *referenceState) generateDevices(rng *rand.Rand) {
	// The probabilities, in quarters, that a device consumes counters or is shareable.
	consumerProbabilityInQuarters, shareableProbabilityInQuarters := []int{0, 0, 2, 4}[rng.IntN(4)], []int{0, 0, 0, 1, 4}[rng.IntN(5)]
	maxListLength, allowsRequestDependentConsumption := 1+rng.IntN(3), rng.IntN(2) == 0
	for i := range 4 + rng.IntN(6) {
		d := referenceDevice{counterSetNumber: rng.IntN(len(s.counterSetTotals)), fixedCounterConsumption: rng.IntN(3), capacity: 2 + rng.IntN(4)}
		d.valueMaskByAttribute = [attributeCount]uint32{1 << rng.IntN(2), 1 << (valuesPerAttribute + rng.IntN(5))}
		for _, value := range rng.Perm(valuesPerAttribute)[:1+rng.IntN(maxListLength)] {
			d.valueMaskByAttribute[2] |= 1 << (2*valuesPerAttribute + value)
		}
		if rng.IntN(4) < consumerProbabilityInQuarters {
			s.problem.CounterConsumers.Add(i)
			d.hasRequestDependentConsumption = allowsRequestDependentConsumption && rng.IntN(4) > 0
		}
		if rng.IntN(4) < shareableProbabilityInQuarters {
			s.problem.ShareableDevices.Add(i)
		}
		s.devices = append(s.devices, d)
	}
}

func (s *referenceState) generateRequest(rng *rand.Rand, claimIndex int, refs []solver.ConstraintRef) {
	var options []int
	for range []int{1, 1, 2, 3}[rng.IntN(4)] {
		option := solver.RequestOption{
			ClaimIndex: claimIndex, CapacityRequirementID: 1 + rng.Uint64N(3),
			AllocatableDevices: bitset.Set{1<<len(s.devices) - 1},
		}
		if rng.IntN(3) == 0 {
			option.AllocatableDevices[0] &= rng.Uint64() | rng.Uint64()
		}
		for _, ref := range refs {
			if rng.IntN(8) > 0 {
				option.Constraints = append(option.Constraints, ref)
			}
		}
		options = append(options, len(s.deviceCountByOption))
		s.problem.Options, s.deviceCountByOption = append(s.problem.Options, option), append(s.deviceCountByOption, 1+rng.IntN(3))
	}
	s.optionIndexesByRequest = append(s.optionIndexesByRequest, options)
}

func toAmounts(n int) []amount.Amount { return []amount.Amount{int128.FromInt64(int64(n))} }

func toConsumptions(n int) []amount.Consumption {
	return []amount.Consumption{{Amount: toAmounts(n)[0]}}
}

func (s *referenceState) getRequestedAmount(optionIndex int) int {
	return int(s.problem.Options[optionIndex].CapacityRequirementID)
}

// getCommonAndRepeatedValues returns the values that all picked devices under the constraint at
// constraintIndex have, and those that at least two have. Without such a device, commonValueMask is
// all ones.
func (s *referenceState) getCommonAndRepeatedValues(constraintIndex int) (commonValueMask, repeatedValueMask uint32) {
	commonValueMask = math.MaxUint32
	var seen uint32
	for _, p := range s.picks {
		for _, ref := range s.problem.Options[p.optionIndex].Constraints {
			if values := s.devices[p.deviceNumber].valueMaskByAttribute[ref.AttributeIndex]; ref.ConstraintIndex == constraintIndex && !p.ignoresConstraints {
				commonValueMask &= values
				repeatedValueMask |= seen & values
				seen |= values
			}
		}
	}
	return commonValueMask, repeatedValueMask
}

func (s *referenceState) GetConstraint(constraintIndex int) solver.ConstraintState {
	common, _ := s.getCommonAndRepeatedValues(constraintIndex)
	state := solver.ConstraintState{IsDistinct: s.isDistinctByConstraint[constraintIndex], HasPickedDevice: common != math.MaxUint32}
	for value := range bitset.IterateBits(uint64(common)) {
		state.CommonValues = append(state.CommonValues, int32(value))
	}
	return state
}

func (s *referenceState) AppendValueMasks(masks []solver.ValueDeviceMask, attributeIndex, _ int, _ uint64) []solver.ValueDeviceMask {
	for value := range int32(attributeCount * valuesPerAttribute) {
		mask := solver.ValueDeviceMask{ValueID: value}
		for i := range s.devices {
			if s.devices[i].valueMaskByAttribute[attributeIndex]>>value&1 != 0 {
				mask.DeviceMask |= 1 << i
			}
		}
		if mask.DeviceMask != 0 {
			masks = append(masks, mask)
		}
	}
	return masks
}

func (s *referenceState) isPicked(deviceNumber int) bool {
	return slices.ContainsFunc(s.picks, func(p referencePick) bool { return p.deviceNumber == deviceNumber })
}

func (s *referenceState) AppendFixedConsumption(list []solver.CounterSetConsumption, deviceNumber int) []solver.CounterSetConsumption {
	if !s.problem.CounterConsumers.Has(deviceNumber) || s.problem.ShareableDevices.Has(deviceNumber) && s.isPicked(deviceNumber) {
		return list
	}
	return append(list, solver.CounterSetConsumption{CounterSetNumber: s.devices[deviceNumber].counterSetNumber, ConsumedAmounts: toConsumptions(s.devices[deviceNumber].fixedCounterConsumption)})
}

func (s *referenceState) AppendRequestDependentConsumption(list []solver.CounterSetConsumption, optionIndex, deviceNumber int) []solver.CounterSetConsumption {
	if !s.devices[deviceNumber].hasRequestDependentConsumption {
		return list
	}
	return append(list, solver.CounterSetConsumption{CounterSetNumber: s.devices[deviceNumber].counterSetNumber, ConsumedAmounts: toConsumptions(s.getRequestedAmount(optionIndex))})
}

func (s *referenceState) getAvailableCounterAmount(counterSetNumber int) int {
	available, seen := s.counterSetTotals[counterSetNumber], uint64(0)
	for _, p := range s.picks {
		d := &s.devices[p.deviceNumber]
		if !s.problem.CounterConsumers.Has(p.deviceNumber) || d.counterSetNumber != counterSetNumber {
			continue
		}
		if seen>>p.deviceNumber&1 == 0 {
			available -= d.fixedCounterConsumption
		}
		if d.hasRequestDependentConsumption {
			available -= s.getRequestedAmount(p.optionIndex)
		}
		seen |= 1 << p.deviceNumber
	}
	return available
}

func (s *referenceState) GetCounterSet(_, counterSetNumber int) solver.CounterSetState {
	return solver.CounterSetState{Available: toAmounts(s.getAvailableCounterAmount(counterSetNumber)), Totals: toAmounts(s.counterSetTotals[counterSetNumber])}
}

func (s *referenceState) getAvailableCapacity(deviceNumber int) int {
	available := s.devices[deviceNumber].capacity
	for _, p := range s.picks {
		if p.deviceNumber == deviceNumber {
			available -= s.getRequestedAmount(p.optionIndex)
		}
	}
	return available
}

func (s *referenceState) GetShare(optionIndex, deviceNumber int) solver.Share {
	return solver.Share{
		ConsumedAmounts: toConsumptions(s.getRequestedAmount(optionIndex)),
		Available:       toAmounts(s.getAvailableCapacity(deviceNumber)),
		Totals:          toAmounts(s.devices[deviceNumber].capacity),
	}
}

func (s *referenceState) isSatisfied(ref solver.ConstraintRef) bool {
	common, repeated := s.getCommonAndRepeatedValues(ref.ConstraintIndex)
	if s.isDistinctByConstraint[ref.ConstraintIndex] {
		return repeated == 0
	}
	return common != 0
}

func (s *referenceState) TakeDevice(optionIndex, deviceNumber int) bool {
	return s.tryAddPick(referencePick{optionIndex: optionIndex, deviceNumber: deviceNumber})
}

func (s *referenceState) TakeDeviceUnconstrained(optionIndex, deviceNumber int) bool {
	return s.tryAddPick(referencePick{optionIndex: optionIndex, deviceNumber: deviceNumber, ignoresConstraints: true})
}

func (s *referenceState) tryAddPick(pick referencePick) bool {
	optionIndex, deviceNumber := pick.optionIndex, pick.deviceNumber
	shareable := s.problem.ShareableDevices.Has(deviceNumber)
	if !s.problem.Options[optionIndex].AllocatableDevices.Has(deviceNumber) || !shareable && s.isPicked(deviceNumber) {
		return false
	}
	s.picks = append(s.picks, pick)
	valid := s.getAvailableCounterAmount(s.devices[deviceNumber].counterSetNumber) >= 0 && (!shareable || s.getAvailableCapacity(deviceNumber) >= 0)
	for _, ref := range s.problem.Options[optionIndex].Constraints {
		valid = valid && s.isSatisfied(ref)
	}
	if !valid {
		s.UndoTake()
	}
	return valid
}

func (s *referenceState) UndoTake() { s.picks = s.picks[:len(s.picks)-1] }

func (*referenceState) TryConsumeSteps(int) bool { return true }

// A searchPosition requires remainingDeviceCount more devices, from startDeviceIndex on, for one
// option of a request, and then all later requests.
type searchPosition struct{ requestIndex, optionIndex, remainingDeviceCount, startDeviceIndex int }

// searchExhaustively reports whether there is a solution from position.
func (s *referenceState) searchExhaustively(position searchPosition) bool {
	if position.remainingDeviceCount == 0 {
		next := position.requestIndex + 1
		return next == len(s.optionIndexesByRequest) || slices.ContainsFunc(s.optionIndexesByRequest[next], func(optionIndex int) bool {
			return s.searchExhaustively(searchPosition{next, optionIndex, s.deviceCountByOption[optionIndex], 0})
		})
	}
	for deviceNumber := position.startDeviceIndex; deviceNumber < len(s.devices); deviceNumber++ {
		if s.TakeDevice(position.optionIndex, deviceNumber) {
			found := s.searchExhaustively(searchPosition{position.requestIndex, position.optionIndex, position.remainingDeviceCount - 1, deviceNumber + 1})
			s.UndoTake()
			if found {
				return true
			}
		}
	}
	return false
}

func (s *referenceState) buildDemand(optionIndex, count, startDeviceIndex int) solver.Demand {
	d := solver.Demand{OptionIndex: optionIndex, DeviceCount: count, Candidates: bitset.New(64)}
	for deviceNumber := startDeviceIndex; deviceNumber < len(s.devices); deviceNumber++ {
		if s.TakeDevice(optionIndex, deviceNumber) {
			s.UndoTake()
			d.Candidates.Add(deviceNumber)
		}
	}
	return d
}

func (s *referenceState) buildQuery(position searchPosition) *solver.Query {
	query := &solver.Query{MaxSteps: 1 << 20, Demands: []solver.Demand{s.buildDemand(position.optionIndex, position.remainingDeviceCount, position.startDeviceIndex)}}
	for _, options := range s.optionIndexesByRequest[position.requestIndex+1:] {
		if len(options) == 1 {
			query.Demands = append(query.Demands, s.buildDemand(options[0], s.deviceCountByOption[options[0]], 0))
			continue
		}
		start := len(query.Alternatives)
		for _, optionIndex := range options {
			query.Alternatives = append(query.Alternatives, s.buildDemand(optionIndex, s.deviceCountByOption[optionIndex], 0))
		}
		query.Disjunctions = append(query.Disjunctions, solver.Disjunction{StartIndex: start, EndIndex: len(query.Alternatives)})
	}
	return query
}

package solver

import (
	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
)

// A Problem is the part of the input that is constant during one search. Devices,
// options, constraints, attributes, attribute values and counter sets are each
// identified by a dense index.
type Problem struct {
	// DeviceSetWordCount is the length of every set of devices.
	DeviceSetWordCount int

	ConstraintCount, AttributeCount, CounterSetCount int

	Options []RequestOption
	// ShareableDevices has the devices that several requests can use at once.
	ShareableDevices bitset.Set
	// CounterConsumers has the devices that consume counters.
	CounterConsumers bitset.Set
	// SymmetryExemptDevices has devices that the caller distinguishes from all others for a
	// reason that is not part of the problem.
	SymmetryExemptDevices bitset.Set

	// MaxPatternListingSteps limits the steps for listing the patterns of one component.
	MaxPatternListingSteps int
	// MaxMemoBytes limits the memory for memoized results.
	MaxMemoBytes int
}

// A RequestOption is one way to satisfy a request: the request itself, or one of its
// alternatives.
type RequestOption struct {
	ClaimIndex int
	// HasAdminAccess options consume nothing, and compete for exclusive devices only
	// with the options of their own claim.
	HasAdminAccess bool
	// CapacityRequirementID is equal only for options that have the same share and the same
	// request-dependent consumption on every device.
	CapacityRequirementID uint64
	Constraints           []ConstraintRef
	// AllocatableDevices has the devices that pass every test that is independent of other
	// allocations.
	AllocatableDevices bitset.Set
}

// A ConstraintRef applies a constraint to one attribute of an option's devices.
type ConstraintRef struct{ ConstraintIndex, AttributeIndex int }

// A ConstraintState is the current state of a constraint. A match constraint requires
// one value that all its devices have. A distinct constraint forbids any value
// that two of its devices have.
type ConstraintState struct {
	IsDistinct bool
	// IsDisabled makes the constraint accept every device.
	IsDisabled bool
	// HasPickedDevice reports whether a device has been taken under the constraint.
	HasPickedDevice bool
	// CommonValues has the values that all devices of a match constraint have, if HasPickedDevice.
	CommonValues []int32
}

// A ValueDeviceMask has the devices of one 64-bit word that have an attribute value.
type ValueDeviceMask struct {
	DeviceMask uint64
	ValueID    int32
}

// A CounterSetConsumption is what a device consumes from one counter set.
type CounterSetConsumption struct {
	CounterSetNumber int
	// CompatibilityGroups is the bit mask of the device's compatibility groups in the set.
	CompatibilityGroups uint64
	ConsumedAmounts     []amount.Consumption
}

// A CounterSetState is the current state of a counter set.
type CounterSetState struct {
	Available, Totals []amount.Amount
	// CommonCompatibilityGroups is the bit mask of the compatibility groups that all users have in common.
	CommonCompatibilityGroups uint64
}

// A Share is what an option consumes of the capacities of a shareable device,
// with the current state of those capacities.
type Share struct {
	ConsumedAmounts   []amount.Consumption
	Available, Totals []amount.Amount
}

// State is the solver's access to the caller's partial allocation. The solver
// passes only devices that are allocatable for the option, and does not modify
// returned slices.
type State interface {
	// GetConstraint returns the state of a constraint.
	GetConstraint(constraintIndex int) ConstraintState
	// AppendValueMasks appends one mask for each value of an attribute in one word of
	// devices. The masks must cover requiredDeviceMask, and may cover more.
	AppendValueMasks(masks []ValueDeviceMask, attributeIndex, wordIndex int, requiredDeviceMask uint64) []ValueDeviceMask

	// AppendFixedConsumption appends the consumption of deviceNumber that is the same for every
	// option, with an entry for each of its counter sets. It appends nothing for a shareable device
	// whose first share has already consumed it.
	AppendFixedConsumption(list []CounterSetConsumption, deviceNumber int) []CounterSetConsumption
	// AppendRequestDependentConsumption appends the consumption of deviceNumber that depends on
	// optionIndex. Every share consumes it. The result is constant during one search, and its
	// CompatibilityGroups are ignored.
	AppendRequestDependentConsumption(list []CounterSetConsumption, optionIndex, deviceNumber int) []CounterSetConsumption
	// GetCounterSet returns the state of a counter set from which deviceNumber consumes.
	GetCounterSet(deviceNumber, counterSetNumber int) CounterSetState
	// GetShare returns the share of optionIndex on the shareable device deviceNumber.
	GetShare(optionIndex, deviceNumber int) Share

	// TakeDevice allocates deviceNumber to optionIndex if counters, capacities and constraints
	// allow it. The solver never takes an exclusive device twice.
	TakeDevice(optionIndex, deviceNumber int) bool
	// TakeDeviceUnconstrained is like TakeDevice, but neither checks nor changes any constraint.
	TakeDeviceUnconstrained(optionIndex, deviceNumber int) bool
	// UndoTake reverses the last successful TakeDevice or TakeDeviceUnconstrained.
	UndoTake()
	// TryConsumeSteps accounts for work, and reports whether the search may continue.
	TryConsumeSteps(count int) bool
}

// A Demand requires DeviceCount different devices out of Candidates for an option.
// Each candidate is allocatable, and State.TakeDevice would accept it as the next device. In
// particular it has a value under each constraint that is not disabled, unless
// Query.DependsOnTakeOrder is set.
type Demand struct {
	OptionIndex int
	DeviceCount int
	Candidates  bitset.Set

	enforcement constraintEnforcementMode
}

// A constraintEnforcementMode is how the bin packing treats the constraints of a demand.
type constraintEnforcementMode uint8

const (
	enforceFully constraintEnforcementMode = iota
	// enforceSameComponentOnly only keeps the devices of the demand in one component.
	enforceSameComponentOnly
	enforceNothing
)

// A Disjunction is a range of Query.Alternatives, one of which must be satisfied.
type Disjunction struct{ StartIndex, EndIndex int }

// A Query is the requests that remain to be satisfied. [Solver.IsFeasible] may
// modify its slices.
type Query struct {
	Demands      []Demand
	Disjunctions []Disjunction
	Alternatives []Demand
	// DependsOnTakeOrder reports that the result of State.TakeDevice may depend on the order
	// of the calls. The solver then only checks that there are enough devices.
	DependsOnTakeOrder bool
	// MaxSteps limits the solver's backtracking for this query.
	MaxSteps int
}

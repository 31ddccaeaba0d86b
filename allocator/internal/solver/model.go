package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A problemModel is the solver's input and the tables derived from it. Only [Solver]
// writes its fields; the algorithms read them.
type problemModel struct {
	problem Problem
	state   State
	values  valueTable
	// devicesWithRequestDependentConsumption has the devices whose counter consumption depends on the option.
	devicesWithRequestDependentConsumption bitset.Set
	// representativeOptions has one of each set of options with equal allocatable devices and
	// consumption, and representativeByOption the one that stands for each option.
	representativeOptions, representativeByOption []int
	// constraintStates is the state of each constraint at the start of the query.
	constraintStates []ConstraintState

	consumptionBuffer []CounterSetConsumption
}

func (m *problemModel) reset(problem *Problem, state State) {
	m.problem, m.state = *problem, state
	m.values.reset(problem, state)
	m.devicesWithRequestDependentConsumption = scratch.ResizeZeroed(m.devicesWithRequestDependentConsumption, problem.DeviceSetWordCount)
	m.findRepresentatives()
	for _, optionIndex := range m.representativeOptions {
		for wordIndex, allocatable := range problem.Options[optionIndex].AllocatableDevices {
			for bit := range bitset.IterateBits(allocatable & problem.CounterConsumers[wordIndex] &^ m.devicesWithRequestDependentConsumption[wordIndex]) {
				m.consumptionBuffer = state.AppendRequestDependentConsumption(m.consumptionBuffer[:0], optionIndex, wordIndex<<6+bit)
				if len(m.consumptionBuffer) > 0 {
					m.devicesWithRequestDependentConsumption[wordIndex] |= 1 << bit
				}
			}
		}
	}
}

func (m *problemModel) findRepresentatives() {
	options := m.problem.Options
	m.representativeOptions, m.representativeByOption = m.representativeOptions[:0], m.representativeByOption[:0]
	for i := range options {
		index := slices.IndexFunc(m.representativeOptions, func(other int) bool {
			a, b := &options[i], &options[other]
			return a.CapacityRequirementID == b.CapacityRequirementID && a.HasAdminAccess == b.HasAdminAccess && slices.Equal(a.AllocatableDevices, b.AllocatableDevices)
		})
		if index < 0 {
			index = len(m.representativeOptions)
			m.representativeOptions = append(m.representativeOptions, i)
		}
		m.representativeByOption = append(m.representativeByOption, m.representativeOptions[index])
	}
}

func (m *problemModel) loadConstraints() {
	m.constraintStates = scratch.Resize(m.constraintStates, m.problem.ConstraintCount)
	for i := range m.constraintStates {
		m.constraintStates[i] = m.state.GetConstraint(i)
	}
}

func (m *problemModel) getOption(d *Demand) *RequestOption { return &m.problem.Options[d.OptionIndex] }

func (m *problemModel) getConstraintRefs(d *Demand) []ConstraintRef {
	if d.enforcement == enforceNothing {
		return nil
	}
	return m.getOption(d).Constraints
}

func (m *problemModel) takeDevice(d *Demand, deviceNumber int) bool {
	if d.enforcement == enforceFully {
		return m.state.TakeDevice(d.OptionIndex, deviceNumber)
	}
	return m.state.TakeDeviceUnconstrained(d.OptionIndex, deviceNumber)
}

// findAttribute returns the index of the attribute that the constraint at constraintIndex compares
// for the devices of d, and whether that constraint applies to d.
func (m *problemModel) findAttribute(d *Demand, constraintIndex int) (attributeIndex int, applies bool) {
	for _, ref := range m.getConstraintRefs(d) {
		if ref.ConstraintIndex == constraintIndex {
			return ref.AttributeIndex, true
		}
	}
	return 0, false
}

// isConstraintActive reports whether the constraint can reject a combination of candidates.
// A match constraint with one common value cannot, because every candidate has it.
func (m *problemModel) isConstraintActive(ref ConstraintRef) bool {
	c := &m.constraintStates[ref.ConstraintIndex]
	return !c.IsDisabled && (c.IsDistinct || !c.HasPickedDevice || len(c.CommonValues) > 1)
}

func (m *problemModel) isActiveMatch(ref ConstraintRef) bool {
	return !m.constraintStates[ref.ConstraintIndex].IsDistinct && m.isConstraintActive(ref)
}

func (m *problemModel) isActiveDistinct(ref ConstraintRef) bool {
	return m.constraintStates[ref.ConstraintIndex].IsDistinct && m.isConstraintActive(ref)
}

func (m *problemModel) hasActiveConstraint(d *Demand) bool {
	return slices.ContainsFunc(m.getConstraintRefs(d), m.isConstraintActive)
}

func (m *problemModel) hasActiveDistinctConstraint(d *Demand) bool {
	return slices.ContainsFunc(m.getConstraintRefs(d), m.isActiveDistinct)
}

// isExclusiveWithoutCounters reports whether d has only exclusive candidates without counters, and no admin access.
func (m *problemModel) isExclusiveWithoutCounters(d *Demand) bool {
	return !m.getOption(d).HasAdminAccess && !d.Candidates.Intersects(m.problem.CounterConsumers) && !d.Candidates.Intersects(m.problem.ShareableDevices)
}

// getFixedConsumption returns a list that is valid until the next call of it or
// of getRequestDependentConsumption.
func (m *problemModel) getFixedConsumption(deviceNumber int) []CounterSetConsumption {
	if !m.problem.CounterConsumers.Has(deviceNumber) {
		return nil
	}
	m.consumptionBuffer = m.state.AppendFixedConsumption(m.consumptionBuffer[:0], deviceNumber)
	return m.consumptionBuffer
}

// getRequestDependentConsumption returns a list that is valid until the next call of it or
// of getFixedConsumption.
func (m *problemModel) getRequestDependentConsumption(optionIndex, deviceNumber int) []CounterSetConsumption {
	if !m.devicesWithRequestDependentConsumption.Has(deviceNumber) {
		return nil
	}
	m.consumptionBuffer = m.state.AppendRequestDependentConsumption(m.consumptionBuffer[:0], optionIndex, deviceNumber)
	return m.consumptionBuffer
}

// A stepBudget limits the backtracking of one query. An algorithm that exhausts
// it reports "feasible", which is always safe.
type stepBudget struct {
	state          State
	remainingSteps int
	// isSearchStopped reports that State.TryConsumeSteps has returned false.
	isSearchStopped bool
}

// addUnbudgetedSteps accounts for polynomial work, which the budget does not limit, and
// reports whether the search may continue.
func (b *stepBudget) addUnbudgetedSteps(count int) bool {
	b.isSearchStopped = !b.state.TryConsumeSteps(count)
	return !b.isSearchStopped
}

// tryConsumeStep takes one step from the budget, and reports whether one was left and the search
// may continue.
func (b *stepBudget) tryConsumeStep() bool {
	b.remainingSteps--
	return b.remainingSteps >= 0 && b.addUnbudgetedSteps(1)
}

// forceConsumeSteps takes count steps that were already made from the budget, and
// reports whether the search may continue, even if the budget is exhausted.
func (b *stepBudget) forceConsumeSteps(count int) bool {
	b.remainingSteps -= count
	return b.addUnbudgetedSteps(count)
}

func (b *stepBudget) isExhausted() bool { return b.remainingSteps < 0 || b.isSearchStopped }

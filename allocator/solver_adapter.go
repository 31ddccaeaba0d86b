package allocator

import (
	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A solverAdapter translates a search into the solver's integer input. It
// implements [solver.State].
type solverAdapter struct {
	control    *searchControl
	devices    *nodeDevices
	options    *optionTable
	filter     *deviceFilter
	attributes *attributeTable
	assignment *deviceAssignment

	solver  solver.Solver
	problem solver.Problem
	// unconstrainedCopyByOption has an entry for each option, which is set if the option has constraints.
	unconstrainedCopyByOption []unconstrainedOptionCopy
}

// An unconstrainedOptionCopy is a copy of an option without its constraints.
type unconstrainedOptionCopy struct {
	state optionState
	spec  requestOption
}

func (a *solverAdapter) buildProblem() {
	p := &a.problem
	p.DeviceSetWordCount, p.CounterSetCount = len(a.devices.words), a.devices.counterSetCount
	p.ConstraintCount, p.AttributeCount = len(a.options.plan.constraints), len(a.options.plan.accessors)
	p.MaxPatternListingSteps, p.MaxMemoBytes = a.control.config.tuning.maxPatternListingSteps, maxSearchMemoBytes
	p.ShareableDevices, p.CounterConsumers = p.ShareableDevices[:0], p.CounterConsumers[:0]
	p.SymmetryExemptDevices = scratch.ResizeZeroed(p.SymmetryExemptDevices, len(a.devices.words))
	for w := range a.devices.words {
		word := &a.devices.words[w]
		p.ShareableDevices = append(p.ShareableDevices, word.flagMasks.shareable)
		p.CounterConsumers = append(p.CounterConsumers, word.flagMasks.consumesCounters)
		if len(word.view.usage.consumedCapacityByDevice) == 0 {
			continue
		}
		for bit := range bitset.IterateBits(word.flagMasks.all) { // An exclusive device may have allocated shares.
			if len(word.view.usage.getConsumedCapacity(word.wordIndexInPool<<6+bit).byName) > 0 {
				p.SymmetryExemptDevices[w] |= 1 << bit
			}
		}
	}
	p.Options = scratch.Resize(p.Options, len(a.options.states))
	a.unconstrainedCopyByOption = scratch.Resize(a.unconstrainedCopyByOption, len(a.options.states))
	for i := range a.options.states {
		o := &a.options.states[i]
		if len(o.spec.constraints) > 0 {
			copied := &a.unconstrainedCopyByOption[i]
			copied.state, copied.spec = *o, *o.spec
			copied.state.spec, copied.spec.constraints = &copied.spec, nil
		}
		refs := p.Options[i].Constraints[:0]
		for _, ref := range o.spec.constraints {
			refs = append(refs, solver.ConstraintRef{ConstraintIndex: ref.constraintIndex, AttributeIndex: ref.accessorIndex})
		}
		p.Options[i] = solver.RequestOption{
			ClaimIndex: o.spec.claimIndex, HasAdminAccess: o.spec.hasAdminAccess, CapacityRequirementID: o.spec.capacity.equivalenceID,
			Constraints: refs, AllocatableDevices: o.allocatableDevices,
		}
		// Whether such a device causes an error depends on more than the solver compares.
		p.SymmetryExemptDevices.Or(o.errorProneDevices)
		if o.spec.isModeAll { // Mode All takes its devices in order, and the first rejection decides the outcome.
			p.SymmetryExemptDevices.Or(o.matchingDevices)
		}
	}
}

func (a *solverAdapter) GetConstraint(constraintIndex int) solver.ConstraintState {
	state := &a.assignment.constraints.states[constraintIndex]
	return solver.ConstraintState{
		IsDistinct:      a.options.plan.constraints[constraintIndex].isDistinct,
		IsDisabled:      state.isDisabledByExplain,
		HasPickedDevice: state.deviceCount > 0,
		CommonValues:    state.valueIDStack[state.currentValuesStart:],
	}
}

func (a *solverAdapter) AppendValueMasks(masks []solver.ValueDeviceMask, attributeIndex, wordIndex int, requiredDeviceMask uint64) []solver.ValueDeviceMask {
	for _, group := range a.attributes.getOrLoadWord(attributeIndex, wordIndex, requiredDeviceMask).valueGroups {
		masks = append(masks, solver.ValueDeviceMask{DeviceMask: group.deviceMask, ValueID: group.valueID})
	}
	return masks
}

func (a *solverAdapter) AppendFixedConsumption(list []solver.CounterSetConsumption, deviceNumber int) []solver.CounterSetConsumption {
	return a.appendConsumptionWithNodeCounterSetNumbers(list, deviceNumber, a.assignment.getIncrementalFixedConsumption(deviceNumber))
}

func (a *solverAdapter) AppendRequestDependentConsumption(list []solver.CounterSetConsumption, optionIndex, deviceNumber int) []solver.CounterSetConsumption {
	return a.appendConsumptionWithNodeCounterSetNumbers(list, deviceNumber, a.assignment.getRequestDependentConsumption(&a.options.states[optionIndex], deviceNumber))
}

// appendConsumptionWithNodeCounterSetNumbers appends consumption to list, with the counter set indexes of
// deviceNumber's pool converted to the node's counter set numbers.
func (a *solverAdapter) appendConsumptionWithNodeCounterSetNumbers(list []solver.CounterSetConsumption, deviceNumber int, consumption []counterConsumption) []solver.CounterSetConsumption {
	firstCounterSetNumber := a.devices.words[deviceNumber>>6].view.firstCounterSetNumber
	for i := range consumption {
		entry := &consumption[i]
		list = append(list, solver.CounterSetConsumption{CounterSetNumber: firstCounterSetNumber + entry.setIndex, CompatibilityGroups: uint64(entry.compatibilityGroups), ConsumedAmounts: entry.consumedAmounts})
	}
	return list
}

func (a *solverAdapter) GetCounterSet(deviceNumber, counterSet int) solver.CounterSetState {
	view := a.devices.words[deviceNumber>>6].view
	setIndexInPool, counters := counterSet-view.firstCounterSetNumber, &view.pool.counters
	balance := a.assignment.getCounterBalance(view)
	return solver.CounterSetState{
		Available:                 counters.getSetAmounts(setIndexInPool, balance.remainingAmounts),
		Totals:                    counters.getSetAmounts(setIndexInPool, counters.counterTotals),
		CommonCompatibilityGroups: uint64(balance.commonCompatibilityGroupsBySet[setIndexInPool]),
	}
}

func (a *solverAdapter) GetShare(optionIndex, deviceNumber int) solver.Share {
	share := a.filter.getShare(&a.options.states[optionIndex], deviceNumber)
	return solver.Share{ConsumedAmounts: share.consumedAmounts, Available: a.assignment.getRemainingCapacity(deviceNumber, share), Totals: share.capacityTotals}
}

func (a *solverAdapter) TakeDevice(optionIndex, deviceNumber int) bool {
	return a.assignment.pickDevice(&a.options.states[optionIndex], deviceNumber)
}

func (a *solverAdapter) TakeDeviceUnconstrained(optionIndex, deviceNumber int) bool {
	if len(a.options.states[optionIndex].spec.constraints) == 0 {
		return a.TakeDevice(optionIndex, deviceNumber)
	}
	return a.assignment.pickDevice(&a.unconstrainedCopyByOption[optionIndex].state, deviceNumber)
}

func (a *solverAdapter) UndoTake() { a.assignment.undoLastPick() }

func (a *solverAdapter) TryConsumeSteps(count int) bool {
	return a.control.tryConsumeSteps(count)
}

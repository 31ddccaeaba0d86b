package allocator

import (
	"fmt"
	"slices"

	"github.com/kallot/kallot/internal/scratch"
)

// A constraintSet has the state of each constraint of a plan under the picks so far.
type constraintSet struct {
	control    *searchControl
	attributes *attributeTable
	plan       *claimPlan
	states     []constraintState
	undoLog    []valueIDStackRange
}

// A constraintState has in valueIDStack[currentValuesStart:] the values that all of a
// matchAttribute constraint's devices have, or that any of a distinctAttribute constraint's has.
type constraintState struct {
	valueIDStack        []int32
	currentValuesStart  int
	deviceCount         int
	isDisabledByExplain bool // by Explain
}

type valueIDStackRange struct{ start, end int }

func (c *constraintSet) resetForPlan(plan *claimPlan) {
	c.plan = plan
	c.undoLog = c.undoLog[:0]
	c.states = scratch.Resize(c.states, len(plan.constraints))
	for i := range c.states {
		c.states[i] = constraintState{valueIDStack: c.states[i].valueIDStack[:0]}
	}
}

// checkDeviceOrStopSearch reports whether device deviceNumber satisfies every constraint of spec. It stops
// the search if Kubernetes treats the violation as an error.
func (c *constraintSet) checkDeviceOrStopSearch(spec *requestOption, deviceNumber int) bool {
	for _, ref := range spec.constraints {
		if c.filterDevices(ref, deviceNumber>>6, 1<<(deviceNumber&63)) != 0 {
			continue
		}
		switch {
		case c.control.ignoresDeviceErrors || c.control.stopError != nil:
		case hasBit(c.attributes.getOrLoadWord(ref.accessorIndex, deviceNumber>>6, 0).devicesWithInvalidValue, deviceNumber):
			c.control.stopWithError(c.attributes.getAttributeError(spec, ref, deviceNumber))
		case spec.isModeAll:
			c.control.stopWithError(c.plan.wrapOptionError(spec, fmt.Errorf("allocationMode is All, but device %s violates spec.devices.constraints[%d]",
				c.attributes.devices.formatDevice(deviceNumber), c.plan.constraints[ref.constraintIndex].indexInClaim)))
		}
		return false
	}
	return true
}

// filterDevices returns the devices of deviceMask, in word wordIndex, that the constraint of ref
// accepts next.
func (c *constraintSet) filterDevices(ref constraintRef, wordIndex int, deviceMask uint64) uint64 {
	accepted, _ := c.classifyDevices(ref, wordIndex, deviceMask)
	return accepted
}

// classifyDevices is filterDevices that also returns the devices of deviceMask with an invalidCell.
func (c *constraintSet) classifyDevices(ref constraintRef, wordIndex int, deviceMask uint64) (acceptedMask, invalidMask uint64) {
	state := &c.states[ref.constraintIndex]
	if state.isDisabledByExplain || deviceMask == 0 {
		return deviceMask, 0
	}
	word := c.attributes.getOrLoadWord(ref.accessorIndex, wordIndex, deviceMask)
	if state.deviceCount == 0 {
		return deviceMask & (word.devicesWithValue | word.devicesWithIncomparableValue), deviceMask & word.devicesWithInvalidValue
	}
	var overlapping uint64
	for _, valueID := range state.valueIDStack[state.currentValuesStart:] {
		for _, group := range word.valueGroups {
			if group.valueID == valueID {
				overlapping |= group.deviceMask
				break
			}
		}
	}
	if c.plan.constraints[ref.constraintIndex].isDistinct {
		return deviceMask & word.devicesWithValue &^ overlapping, deviceMask & word.devicesWithInvalidValue
	}
	return deviceMask & overlapping, deviceMask & word.devicesWithInvalidValue
}

// hasOnlySingleValueMatchConstraints reports whether every constraint of spec is a matchAttribute with one
// common value. Another pick then cannot change which devices they accept.
func (c *constraintSet) hasOnlySingleValueMatchConstraints(spec *requestOption) bool {
	for _, ref := range spec.constraints {
		if state := &c.states[ref.constraintIndex]; c.plan.constraints[ref.constraintIndex].isDistinct || len(state.valueIDStack)-state.currentValuesStart != 1 {
			return false
		}
	}
	return true
}

// addDevice adds device deviceNumber to every constraint of spec.
func (c *constraintSet) addDevice(spec *requestOption, deviceNumber int) {
	for _, ref := range spec.constraints {
		state := &c.states[ref.constraintIndex]
		c.undoLog = append(c.undoLog, valueIDStackRange{state.currentValuesStart, len(state.valueIDStack)})
		state.deviceCount++
		if state.deviceCount == 1 || c.plan.constraints[ref.constraintIndex].isDistinct {
			state.valueIDStack = append(state.valueIDStack, c.attributes.getDeviceValueIDs(ref.accessorIndex, deviceNumber)...)
		} else if common := state.valueIDStack[state.currentValuesStart:]; len(common) > 1 {
			state.currentValuesStart = len(state.valueIDStack)
			for _, value := range c.attributes.getDeviceValueIDs(ref.accessorIndex, deviceNumber) {
				if slices.Contains(common, value) {
					state.valueIDStack = append(state.valueIDStack, value)
				}
			}
		}
	}
}

// removeLastDevice reverses the last addDevice, which must have been for spec.
func (c *constraintSet) removeLastDevice(spec *requestOption) {
	for i := len(spec.constraints) - 1; i >= 0; i-- {
		state, saved := &c.states[spec.constraints[i].constraintIndex], scratch.Pop(&c.undoLog)
		state.valueIDStack = state.valueIDStack[:saved.end]
		state.currentValuesStart = saved.start
		state.deviceCount--
	}
}

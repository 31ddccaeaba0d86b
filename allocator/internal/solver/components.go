package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A connectedComponent is a set of candidates that has no counter set,
// and no value of an active constraint, in common with the other components. The
// components are the bins of the bin packing.
type connectedComponent struct {
	devices             []componentDevice
	candidateDemandMask uint64 // the unit demands for which any of its devices is a candidate
	// packingEquivalenceID is equal only for components that can take the same vectors of units.
	packingEquivalenceID int32
	// maximalPatternWords has the maximal such vectors, four words each, if hasListedPatterns.
	maximalPatternWords []uint64
	hasListedPatterns   bool
	freeCapacity        weightVector // what is still free

	// remainingComponentsKeyID and remainingComponentsBound describe this component together with all later ones.
	remainingComponentsKeyID int32
	remainingComponentsBound countAndWeightBound
}

type componentDevice struct {
	candidateDemandMask uint64 // the unit demands for which it is a candidate
	deviceNumber        int32
	// previousSymmetricIndex is the index in the component of the last earlier device
	// that is symmetric to this one, or -1.
	previousSymmetricIndex int32
}

// A componentBuilder splits the candidates of an itemTypeList into components.
type componentBuilder struct {
	model    *problemModel
	symmetry *symmetryClasses
	keys     *keyInterner
	items    *itemTypeList

	// constrainedDemandMask has the unit demands with an active constraint.
	constrainedDemandMask uint64
	// hasComponentWithMultipleAttributeValues reports whether a component has several values under active constraints.
	hasComponentWithMultipleAttributeValues bool
	firstAttributeValueInComponent          int32 // of the component that is being described, or -1

	// Buffers.
	candidates                  bitset.Set
	demandMaskByDevice          []uint64
	devices                     []componentDevice
	connectedDevices            unionFind
	indexBuffer                 []int32
	lastPositionBySymmetryClass []devicePosition
	seenCounterSetAndValueIDs   []int32
}

type devicePosition struct{ componentIndex, index int32 }

// buildComponents overwrites components, and returns it.
func (b *componentBuilder) buildComponents(components []connectedComponent) []connectedComponent {
	b.hasComponentWithMultipleAttributeValues = false
	b.loadCandidateDevices()
	b.connectDevices()
	components = components[:0]
	b.indexBuffer = scratch.Resize(b.indexBuffer, len(b.devices))
	componentOfRoot := b.indexBuffer
	b.lastPositionBySymmetryClass = scratch.ResizeFilled(b.lastPositionBySymmetryClass, b.symmetry.classIDUpperBound, devicePosition{componentIndex: -1})
	for i, member := range b.devices {
		root := b.connectedDevices.findRoot(i)
		if root == i {
			componentOfRoot[i] = int32(len(components))
			c := scratch.AppendReusedElement(&components)
			c.devices, c.candidateDemandMask = c.devices[:0], 0
		}
		c := &components[componentOfRoot[root]]
		if class := b.symmetry.classByDevice[member.deviceNumber]; class >= 0 {
			last := &b.lastPositionBySymmetryClass[class]
			if last.componentIndex == componentOfRoot[root] && c.devices[last.index].candidateDemandMask == member.candidateDemandMask {
				member.previousSymmetricIndex = last.index
			}
			*last = devicePosition{componentOfRoot[root], int32(len(c.devices))}
		}
		c.devices = append(c.devices, member)
		c.candidateDemandMask |= member.candidateDemandMask
	}
	for i := range components {
		components[i].packingEquivalenceID = b.encodeComponentAndSumFreeCapacity(&components[i])
	}
	return components
}

func (b *componentBuilder) loadCandidateDevices() {
	wordCount := b.model.problem.DeviceSetWordCount
	b.candidates = scratch.ResizeZeroed(b.candidates, wordCount)
	b.demandMaskByDevice = scratch.Resize(b.demandMaskByDevice, 64*wordCount)
	for _, d := range b.items.unitDemands {
		b.candidates.Or(d.Candidates)
	}
	for deviceNumber := range b.candidates.All() {
		b.demandMaskByDevice[deviceNumber] = 0
	}
	b.constrainedDemandMask = 0
	for unitDemandIndex, d := range b.items.unitDemands {
		for deviceNumber := range d.Candidates.All() {
			b.demandMaskByDevice[deviceNumber] |= 1 << unitDemandIndex
		}
		if b.model.hasActiveConstraint(d) {
			b.constrainedDemandMask |= 1 << unitDemandIndex
		}
	}
	b.devices = b.devices[:0]
	for deviceNumber := range b.candidates.All() {
		b.devices = append(b.devices, componentDevice{candidateDemandMask: b.demandMaskByDevice[deviceNumber], deviceNumber: int32(deviceNumber), previousSymmetricIndex: -1})
	}
}

// connectDevices connects the devices that consume from one counter set or have
// one value. Symmetric devices with neither are connected too, so that they form
// one bin.
func (b *componentBuilder) connectDevices() {
	m := b.model
	setCount, valueCount := m.problem.CounterSetCount, m.values.valueIDUpperBound
	b.connectedDevices.reset(len(b.devices))
	b.indexBuffer = scratch.ResizeFilled(b.indexBuffer, setCount+valueCount+b.symmetry.classIDUpperBound, -1)
	firstDeviceByCounterSet := b.indexBuffer
	firstDeviceByValue := b.indexBuffer[setCount:]
	firstDeviceByClass := b.indexBuffer[setCount+valueCount:]
	for i, member := range b.devices {
		deviceNumber := int(member.deviceNumber)
		if i > 0 && b.devices[i-1].candidateDemandMask == member.candidateDemandMask && b.symmetry.classByDevice[b.devices[i-1].deviceNumber] == b.symmetry.classByDevice[deviceNumber] {
			b.connectedDevices.mergeSets(i-1, i)
			continue
		}
		for _, consumption := range m.getFixedConsumption(deviceNumber) {
			b.connectedDevices.mergeWithOrSetFirst(&firstDeviceByCounterSet[consumption.CounterSetNumber], i)
		}
		for unitDemandIndex := range bitset.IterateBits(b.getRequestDependentDemandMask(member)) {
			for _, consumption := range m.getRequestDependentConsumption(b.items.unitDemands[unitDemandIndex].OptionIndex, deviceNumber) {
				b.connectedDevices.mergeWithOrSetFirst(&firstDeviceByCounterSet[consumption.CounterSetNumber], i)
			}
		}
		for unitDemandIndex := range bitset.IterateBits(member.candidateDemandMask & b.constrainedDemandMask) {
			for _, ref := range m.getConstraintRefs(b.items.unitDemands[unitDemandIndex]) {
				if m.isConstraintActive(ref) {
					for _, value := range m.values.getValues(ref.AttributeIndex, deviceNumber) {
						b.connectedDevices.mergeWithOrSetFirst(&firstDeviceByValue[value], i)
					}
				}
			}
		}
		if class := b.symmetry.classByDevice[deviceNumber]; class >= 0 && !m.problem.CounterConsumers.Has(deviceNumber) && member.candidateDemandMask&b.constrainedDemandMask == 0 {
			b.connectedDevices.mergeWithOrSetFirst(&firstDeviceByClass[class], i)
		}
	}
}

// getRequestDependentDemandMask returns the unit demands that may have request-dependent
// consumption on member.
func (b *componentBuilder) getRequestDependentDemandMask(member componentDevice) uint64 {
	if b.model.devicesWithRequestDependentConsumption.Has(int(member.deviceNumber)) {
		return member.candidateDemandMask
	}
	return 0
}

// Flags in the header word of a device's description.
const (
	flagShareable uint64 = 1 << iota
	flagRequestDependent
	flagSymmetric
	headerFlagBitCount = iota
)

// encodeComponentAndSumFreeCapacity sets c.freeCapacity, and returns an ID that is equal only for
// isomorphic components. Counter sets and values are renumbered within c.
func (b *componentBuilder) encodeComponentAndSumFreeCapacity(c *connectedComponent) int32 {
	m := b.model
	b.keys.startKey(keyComponent)
	b.keys.appendWord(uint64(b.items.shapeListID))
	b.seenCounterSetAndValueIDs, b.firstAttributeValueInComponent = b.seenCounterSetAndValueIDs[:0], -1
	c.freeCapacity = weightVector{}
	for _, member := range c.devices {
		deviceNumber := int(member.deviceNumber)
		b.keys.appendWord(member.candidateDemandMask)
		if member.previousSymmetricIndex >= 0 {
			b.keys.appendWord(flagSymmetric | uint64(member.previousSymmetricIndex)<<headerFlagBitCount)
			c.freeCapacity[exclusiveDeviceDimension]++
			continue
		}
		b.encodeFixedConsumption(c, deviceNumber)
		for unitDemandIndex := range bitset.IterateBits(b.getRequestDependentDemandMask(member)) {
			b.encodeRequestDependentConsumption(c, b.items.unitDemands[unitDemandIndex].OptionIndex, deviceNumber)
		}
		if m.problem.ShareableDevices.Has(deviceNumber) {
			b.encodeShares(c, member)
		} else {
			c.freeCapacity[exclusiveDeviceDimension]++
		}
		for unitDemandIndex := range bitset.IterateBits(member.candidateDemandMask & b.constrainedDemandMask) {
			b.encodeAttributeValues(b.items.unitDemands[unitDemandIndex], deviceNumber)
		}
	}
	return b.keys.internCurrentKey()
}

// encodeFixedConsumption writes the header word of device deviceNumber, and its counter sets.
func (b *componentBuilder) encodeFixedConsumption(c *connectedComponent, deviceNumber int) {
	fixed := b.model.getFixedConsumption(deviceNumber)
	var header uint64
	if b.model.problem.ShareableDevices.Has(deviceNumber) {
		header |= flagShareable
	}
	if b.model.devicesWithRequestDependentConsumption.Has(deviceNumber) {
		header |= flagRequestDependent
	}
	if len(fixed) > 0 {
		header |= uint64(b.symmetry.consumedAmountsIDByDevice[deviceNumber]+1) << headerFlagBitCount
	}
	b.keys.appendWord(header)
	for i := range fixed {
		b.encodeCounterSet(c, deviceNumber, fixed[i].CounterSetNumber)
	}
}

func (b *componentBuilder) encodeRequestDependentConsumption(c *connectedComponent, optionIndex, deviceNumber int) {
	list := b.model.getRequestDependentConsumption(optionIndex, deviceNumber)
	b.keys.appendWord(uint64(len(list)))
	for _, consumption := range list {
		b.keys.appendConsumedAmounts(consumption.ConsumedAmounts)
		b.encodeCounterSet(c, deviceNumber, consumption.CounterSetNumber)
	}
}

// encodeCounterSet writes the ordinal of counter set counterSetNumber, and its state when it first
// appears.
func (b *componentBuilder) encodeCounterSet(c *connectedComponent, deviceNumber, counterSetNumber int) {
	seenCount := len(b.seenCounterSetAndValueIDs)
	b.keys.appendWord(uint64(getOrAssignOrdinal(&b.seenCounterSetAndValueIDs, int32(counterSetNumber))))
	if len(b.seenCounterSetAndValueIDs) > seenCount {
		state := b.model.state.GetCounterSet(deviceNumber, counterSetNumber)
		b.keys.appendWord(state.CommonCompatibilityGroups)
		b.encodeAndAddFreeCapacity(c, state.Available)
	}
}

// encodeAndAddFreeCapacity writes available, and adds it to c.freeCapacity. A negative amount
// adds nothing, because it does not reduce the other amounts of its dimension.
func (b *componentBuilder) encodeAndAddFreeCapacity(c *connectedComponent, available []amount.Amount) {
	b.keys.appendWord(uint64(len(available)))
	for i, a := range available {
		b.keys.appendAmount(a)
		c.freeCapacity[i%amountDimensionCount] += max(0, a.ToFloat64())
	}
}

func (b *componentBuilder) encodeShares(c *connectedComponent, member componentDevice) {
	var share Share
	for unitDemandIndex := range bitset.IterateBits(member.candidateDemandMask) {
		share = b.model.state.GetShare(b.items.unitDemands[unitDemandIndex].OptionIndex, int(member.deviceNumber))
		b.keys.appendConsumedAmounts(share.ConsumedAmounts)
	}
	b.encodeAndAddFreeCapacity(c, share.Available)
}

func (b *componentBuilder) encodeAttributeValues(d *Demand, deviceNumber int) {
	m := b.model
	for _, ref := range m.getConstraintRefs(d) {
		if !m.isConstraintActive(ref) {
			continue
		}
		constraint := &m.constraintStates[ref.ConstraintIndex]
		for _, value := range m.values.getValues(ref.AttributeIndex, deviceNumber) {
			if !constraint.HasPickedDevice || constraint.IsDistinct || slices.Contains(constraint.CommonValues, value) {
				b.keys.appendWord(1 + uint64(getOrAssignOrdinal(&b.seenCounterSetAndValueIDs, int32(m.problem.CounterSetCount)+value)))
				if b.firstAttributeValueInComponent < 0 {
					b.firstAttributeValueInComponent = value
				}
				b.hasComponentWithMultipleAttributeValues = b.hasComponentWithMultipleAttributeValues || value != b.firstAttributeValueInComponent
			}
		}
		b.keys.appendWord(0)
	}
}

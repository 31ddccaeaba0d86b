package solver

import (
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// symmetryClasses partitions the devices. Two exclusive devices are symmetric if
// no option can distinguish them: they are allocatable for the same options, and have
// the same attribute values and counter consumption for each.
type symmetryClasses struct {
	// classByDevice has the class of each device. A device without a symmetric device may
	// have a negative class of its own.
	classByDevice     []int32
	classIDUpperBound int // exceeds every class
	// consumedAmountsIDByDevice identifies the fixed consumption of each device, without its counter sets.
	// It is -1 for a device without any.
	consumedAmountsIDByDevice []int32

	keys               keyInterner
	allocatableDevices bitset.Set // buffer: the devices that are allocatable for any option
}

// AreSymmetric reports whether exchanging devices a and b, while both are free,
// maps every solution to a solution.
func (s *Solver) AreSymmetric(a, b int) bool {
	return s.symmetry.classByDevice[a] == s.symmetry.classByDevice[b]
}

// classifyAndCountDevices returns the number of devices that it has examined.
func (c *symmetryClasses) classifyAndCountDevices(m *problemModel) int {
	problem := &m.problem
	c.keys.internedKeys.Reset()
	c.classByDevice = scratch.Resize(c.classByDevice, 64*problem.DeviceSetWordCount)
	c.consumedAmountsIDByDevice = scratch.Resize(c.consumedAmountsIDByDevice, 64*problem.DeviceSetWordCount)
	c.allocatableDevices = scratch.ResizeZeroed(c.allocatableDevices, problem.DeviceSetWordCount)
	for i := range problem.Options {
		c.allocatableDevices.Or(problem.Options[i].AllocatableDevices)
	}
	for deviceNumber := range c.classByDevice {
		c.classByDevice[deviceNumber] = -1 - int32(deviceNumber)
	}
	for deviceNumber := range c.allocatableDevices.All() {
		fixed := m.getFixedConsumption(deviceNumber)
		c.consumedAmountsIDByDevice[deviceNumber] = c.computeConsumedAmountsID(fixed)
		if !problem.SymmetryExemptDevices.Has(deviceNumber) && !problem.ShareableDevices.Has(deviceNumber) {
			c.classByDevice[deviceNumber] = c.computeClass(m, deviceNumber, fixed)
		}
	}
	c.classIDUpperBound = c.keys.internedKeys.Len()
	return c.allocatableDevices.Count()
}

func (c *symmetryClasses) computeConsumedAmountsID(fixedConsumption []CounterSetConsumption) int32 {
	if len(fixedConsumption) == 0 {
		return -1
	}
	c.keys.startKey(keyConsumedAmounts)
	for _, consumption := range fixedConsumption {
		c.keys.appendWord(consumption.CompatibilityGroups)
		c.keys.appendConsumedAmounts(consumption.ConsumedAmounts)
	}
	return c.keys.internCurrentKey()
}

// Tags for the parts of a class's key. They exceed every index.
const (
	tagRequestDependentConsumption uint64 = 1 << (60 + iota)
	tagAttribute
	tagAllocatable
)

func (c *symmetryClasses) computeClass(m *problemModel, deviceNumber int, fixedConsumption []CounterSetConsumption) int32 {
	keys := &c.keys
	keys.startKey(keySymmetryClass)
	keys.appendWord(uint64(c.consumedAmountsIDByDevice[deviceNumber]))
	for _, consumption := range fixedConsumption {
		keys.appendWord(uint64(consumption.CounterSetNumber))
	}
	for _, i := range m.representativeOptions {
		if !m.problem.Options[i].AllocatableDevices.Has(deviceNumber) {
			continue
		}
		keys.appendWord(tagAllocatable | uint64(i))
		for _, consumption := range m.getRequestDependentConsumption(i, deviceNumber) {
			keys.appendWord(tagRequestDependentConsumption | uint64(consumption.CounterSetNumber))
			keys.appendConsumedAmounts(consumption.ConsumedAmounts)
		}
	}
	for attributeIndex := range m.problem.AttributeCount {
		if bitset.Set(m.values.constrainedDevicesByAttributeAndWord[attributeIndex*m.problem.DeviceSetWordCount:]).Has(deviceNumber) {
			keys.appendWord(tagAttribute)
			for _, value := range m.values.getValues(attributeIndex, deviceNumber) {
				keys.appendWord(uint64(value))
			}
		}
	}
	return keys.internCurrentKey()
}

package solver

import (
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A valueTable has the attribute values of the allocatable devices, indexed both by
// word and by device.
type valueTable struct {
	valueIDUpperBound  int // exceeds every value
	deviceSetWordCount int

	// masksByAttributeAndWord[maskStarts[i]:maskStarts[i+1]] belongs to i = attribute*deviceSetWordCount + word.
	masksByAttributeAndWord []ValueDeviceMask
	maskStarts              []int32
	// valuesByAttributeAndDevice[valueStarts[i]:valueStarts[i+1]] belongs to i = attribute*deviceSetWordCount*64 + device.
	valuesByAttributeAndDevice []int32
	valueStarts                []int32

	// constrainedDevicesByAttributeAndWord has, for each attribute and word, the devices that are
	// allocatable for an option with a constraint on the attribute.
	constrainedDevicesByAttributeAndWord []uint64
	// isMultiValuedByAttribute reports for each attribute whether a device has several values.
	isMultiValuedByAttribute []bool
	// firstValuePartitionByAttribute has a partition for each attribute, which is empty until first
	// used.
	firstValuePartitionByAttribute []firstValuePartition
	lastDeviceByValue              []int32 // buffer, for each value
}

// A firstValuePartition partitions the devices by their first value of one attribute.
type firstValuePartition struct {
	firstValueByDevice []int32
	// nextDeviceWithSameValue links the devices with the same first value into a cycle.
	nextDeviceWithSameValue []int32
}

func (t *valueTable) reset(problem *Problem, state State) {
	t.deviceSetWordCount = problem.DeviceSetWordCount
	t.constrainedDevicesByAttributeAndWord = scratch.ResizeZeroed(t.constrainedDevicesByAttributeAndWord, problem.AttributeCount*t.deviceSetWordCount)
	for i := range problem.Options {
		for _, ref := range problem.Options[i].Constraints {
			bitset.Set(t.constrainedDevicesByAttributeAndWord[ref.AttributeIndex*t.deviceSetWordCount:][:t.deviceSetWordCount]).Or(problem.Options[i].AllocatableDevices)
		}
	}
	t.isMultiValuedByAttribute = scratch.ResizeZeroed(t.isMultiValuedByAttribute, problem.AttributeCount)
	t.masksByAttributeAndWord, t.maskStarts = t.masksByAttributeAndWord[:0], append(t.maskStarts[:0], 0)
	for i, constrainedDeviceMask := range t.constrainedDevicesByAttributeAndWord {
		if constrainedDeviceMask != 0 {
			t.masksByAttributeAndWord = state.AppendValueMasks(t.masksByAttributeAndWord, i/t.deviceSetWordCount, i%t.deviceSetWordCount, constrainedDeviceMask)
		}
		t.maskStarts = append(t.maskStarts, int32(len(t.masksByAttributeAndWord)))
	}
	t.buildValuesByDevice()
	t.firstValuePartitionByAttribute = scratch.Resize(t.firstValuePartitionByAttribute, problem.AttributeCount)
	for i := range t.firstValuePartitionByAttribute {
		t.firstValuePartitionByAttribute[i].firstValueByDevice = t.firstValuePartitionByAttribute[i].firstValueByDevice[:0]
	}
}

// buildValuesByDevice fills valuesByAttributeAndDevice and valueStarts from
// masksByAttributeAndWord, by a counting sort.
func (t *valueTable) buildValuesByDevice() {
	t.valueIDUpperBound = 0
	t.valueStarts = scratch.ResizeZeroed(t.valueStarts, 64*len(t.constrainedDevicesByAttributeAndWord)+2)
	for i := range t.constrainedDevicesByAttributeAndWord {
		var seen uint64
		for _, mask := range t.masksByAttributeAndWord[t.maskStarts[i]:t.maskStarts[i+1]] {
			t.valueIDUpperBound = max(t.valueIDUpperBound, int(mask.ValueID)+1)
			if seen&mask.DeviceMask != 0 {
				t.isMultiValuedByAttribute[i/t.deviceSetWordCount] = true
			}
			seen |= mask.DeviceMask
			for bit := range bitset.IterateBits(mask.DeviceMask) {
				t.valueStarts[i<<6+bit+2]++
			}
		}
	}
	for i := 1; i < len(t.valueStarts); i++ {
		t.valueStarts[i] += t.valueStarts[i-1]
	}
	t.valuesByAttributeAndDevice = scratch.Resize(t.valuesByAttributeAndDevice, int(t.valueStarts[len(t.valueStarts)-1]))
	for i := range t.constrainedDevicesByAttributeAndWord {
		for _, mask := range t.masksByAttributeAndWord[t.maskStarts[i]:t.maskStarts[i+1]] {
			for bit := range bitset.IterateBits(mask.DeviceMask) {
				next := &t.valueStarts[i<<6+bit+1]
				t.valuesByAttributeAndDevice[*next] = mask.ValueID
				*next++
			}
		}
	}
}

func (t *valueTable) getMasks(attributeIndex, wordIndex int) []ValueDeviceMask {
	i := attributeIndex*t.deviceSetWordCount + wordIndex
	return t.masksByAttributeAndWord[t.maskStarts[i]:t.maskStarts[i+1]]
}

func (t *valueTable) getValues(attributeIndex, deviceNumber int) []int32 {
	i := attributeIndex*t.deviceSetWordCount<<6 + deviceNumber
	return t.valuesByAttributeAndDevice[t.valueStarts[i]:t.valueStarts[i+1]]
}

// getDevicesWithValue returns the devices of word wordIndex that have value.
func (t *valueTable) getDevicesWithValue(attributeIndex, wordIndex int, value int32) uint64 {
	for _, mask := range t.getMasks(attributeIndex, wordIndex) {
		if mask.ValueID == value {
			return mask.DeviceMask
		}
	}
	return 0
}

// getOrBuildFirstValuePartition returns a partition that covers the devices with a value of the
// attribute at attributeIndex.
func (t *valueTable) getOrBuildFirstValuePartition(attributeIndex int) *firstValuePartition {
	partition := &t.firstValuePartitionByAttribute[attributeIndex]
	if len(partition.firstValueByDevice) > 0 {
		return partition
	}
	partition.firstValueByDevice, partition.nextDeviceWithSameValue = scratch.Resize(partition.firstValueByDevice, 64*t.deviceSetWordCount), scratch.Resize(partition.nextDeviceWithSameValue, 64*t.deviceSetWordCount)
	t.lastDeviceByValue = scratch.ResizeFilled(t.lastDeviceByValue, t.valueIDUpperBound, -1)
	for deviceNumber := range partition.firstValueByDevice {
		values := t.getValues(attributeIndex, deviceNumber)
		if len(values) == 0 {
			continue
		}
		partition.firstValueByDevice[deviceNumber], partition.nextDeviceWithSameValue[deviceNumber] = values[0], int32(deviceNumber)
		if last := t.lastDeviceByValue[values[0]]; last >= 0 {
			partition.nextDeviceWithSameValue[deviceNumber], partition.nextDeviceWithSameValue[last] = partition.nextDeviceWithSameValue[last], int32(deviceNumber)
		}
		t.lastDeviceByValue[values[0]] = int32(deviceNumber)
	}
	return partition
}

// collectValues adds to values every value of the attribute at attributeIndex that one of devices
// has.
func (t *valueTable) collectValues(values bitset.Set, attributeIndex int, devices bitset.Set) {
	for wordIndex, deviceMask := range devices {
		if deviceMask == 0 {
			continue
		}
		for _, mask := range t.getMasks(attributeIndex, wordIndex) {
			if mask.DeviceMask&deviceMask != 0 {
				values.Add(int(mask.ValueID))
			}
		}
	}
}

package solver

import (
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A deviceFlow assigns exclusive devices to groups, so that the devices of each
// group have distinct values. That is a maximum flow in the network
//
//	source → group → (group, value) → device → sink
//
// in which every edge after the first has capacity 1. It uses one distinct
// constraint of each group and one value of each device. Ignoring the others is a
// relaxation.
type deviceFlow struct {
	deviceSets, valueSets scratch.BitsetStack
	groups                []flowGroup
	assignedDevices       bitset.Set
	groupByDevice         []int32 // the group of each assigned device
	// pinnedDevices has the assigned devices that no augmenting path may move.
	pinnedDevices  bitset.Set
	visitedDevices bitset.Set
	visitedGroups  bitset.Set
	visitCount     int
}

type flowGroup struct {
	candidates bitset.Set
	// valuePartition is nil without a distinct constraint.
	valuePartition *firstValuePartition
	usedValues     bitset.Set
}

func (g *flowGroup) isValueUsed(deviceNumber int) bool {
	return g.valuePartition != nil && g.usedValues.Has(int(g.valuePartition.firstValueByDevice[deviceNumber]))
}

// flowVisitsPerStep converts assigned and visited devices to steps.
const flowVisitsPerStep = 4

// assignDevices reports whether every group can have its deviceCount. It also returns false if the
// search has been stopped. It uses the distinct constraint at constraintIndexInGroup of each
// group, or else its last one.
func (f *deviceFlow) assignDevices(m *problemModel, budget *stepBudget, groups []demandGroup, constraintIndexInGroup int) bool {
	f.deviceSets.Reset(m.problem.DeviceSetWordCount)
	f.valueSets.Reset(bitset.CountWords(m.values.valueIDUpperBound))
	f.assignedDevices, f.pinnedDevices = f.deviceSets.PushEmpty(), f.deviceSets.PushEmpty()
	f.visitedDevices = f.deviceSets.PushUninitialized()
	f.groupByDevice = scratch.Resize(f.groupByDevice, 64*m.problem.DeviceSetWordCount)
	f.groups, f.visitCount = f.groups[:0], 0
	for i := range groups {
		group := flowGroup{candidates: groups[i].candidates}
		if distinct := groups[i].distinctConstraints; len(distinct) > 0 {
			group.valuePartition = m.values.getOrBuildFirstValuePartition(distinct[min(constraintIndexInGroup, len(distinct)-1)].AttributeIndex)
			group.usedValues = f.valueSets.PushEmpty()
		}
		f.groups = append(f.groups, group)
	}
	feasible := true
	for i := 0; i < len(groups) && feasible; i++ {
		for missing := f.assignFreeDevicesAndCountMissing(i, groups[i].deviceCount); missing > 0 && feasible; missing-- {
			f.clearVisited()
			feasible = f.augmentGroup(i)
		}
	}
	return budget.forceConsumeSteps(1+f.visitCount/flowVisitsPerStep) && feasible
}

func (f *deviceFlow) clearVisited() {
	copy(f.visitedDevices, f.pinnedDevices)
	f.visitedGroups = scratch.ResizeZeroed(f.visitedGroups, bitset.CountWords(len(f.groups)))
}

func (f *deviceFlow) assignDevice(groupIndex, deviceNumber int) {
	f.assignedDevices.Add(deviceNumber)
	f.groupByDevice[deviceNumber] = int32(groupIndex)
	if g := &f.groups[groupIndex]; g.valuePartition != nil {
		g.usedValues.Add(int(g.valuePartition.firstValueByDevice[deviceNumber]))
	}
}

func (f *deviceFlow) releaseDevice(deviceNumber int) {
	f.assignedDevices.Remove(deviceNumber)
	if g := &f.groups[f.groupByDevice[deviceNumber]]; g.valuePartition != nil {
		g.usedValues.Remove(int(g.valuePartition.firstValueByDevice[deviceNumber]))
	}
}

// assignFreeDevicesAndCountMissing assigns up to count free devices to group, and returns how many are missing.
func (f *deviceFlow) assignFreeDevicesAndCountMissing(groupIndex, count int) int {
	g := &f.groups[groupIndex]
	for wordIndex, candidates := range g.candidates {
		for bit := range bitset.IterateBits(candidates &^ f.assignedDevices[wordIndex]) {
			if count == 0 {
				return 0
			}
			if deviceNumber := wordIndex<<6 + bit; !g.isValueUsed(deviceNumber) {
				f.assignDevice(groupIndex, deviceNumber)
				f.visitCount++
				count--
			}
		}
	}
	return count
}

// augmentGroup assigns one more device to group. On failure it changes nothing.
func (f *deviceFlow) augmentGroup(groupIndex int) bool {
	f.visitedGroups.Add(groupIndex)
	if f.assignFreeDevicesAndCountMissing(groupIndex, 1) == 0 {
		return true
	}
	g := &f.groups[groupIndex]
	for wordIndex, candidates := range g.candidates {
		for bit := range bitset.IterateBits(candidates & f.assignedDevices[wordIndex] &^ f.visitedDevices[wordIndex]) {
			if deviceNumber := wordIndex<<6 + bit; !g.isValueUsed(deviceNumber) && f.tryUnassignDevice(deviceNumber) {
				f.assignDevice(groupIndex, deviceNumber)
				return true
			}
		}
	}
	return false
}

// tryUnassignDevice reports whether device is free, after its owner, if any, has
// replaced it with another device. On failure it changes nothing.
func (f *deviceFlow) tryUnassignDevice(deviceNumber int) bool {
	if !f.assignedDevices.Has(deviceNumber) {
		return true
	}
	if f.visitedDevices.Has(deviceNumber) {
		return false
	}
	f.visitedDevices.Add(deviceNumber)
	f.visitCount++
	owner := int(f.groupByDevice[deviceNumber])
	if g := &f.groups[owner]; g.valuePartition != nil {
		for other := int(g.valuePartition.nextDeviceWithSameValue[deviceNumber]); other != deviceNumber; other = int(g.valuePartition.nextDeviceWithSameValue[other]) {
			if g.candidates.Has(other) && f.tryUnassignDevice(other) {
				f.releaseDevice(deviceNumber)
				f.assignDevice(owner, other)
				return true
			}
		}
	}
	if f.visitedGroups.Has(owner) || !f.augmentGroup(owner) {
		return false
	}
	f.releaseDevice(deviceNumber)
	return true
}

// tryPinDevice changes a complete assignment so that group has device permanently,
// and reports whether that is possible. On failure it changes nothing.
func (f *deviceFlow) tryPinDevice(groupIndex, deviceNumber int) bool {
	g := &f.groups[groupIndex]
	if !g.candidates.Has(deviceNumber) || f.pinnedDevices.Has(deviceNumber) {
		return false
	}
	if !f.assignedDevices.Has(deviceNumber) || int(f.groupByDevice[deviceNumber]) != groupIndex {
		replaced := f.findReplaceableDevice(groupIndex, deviceNumber)
		if replaced < 0 {
			return false
		}
		f.releaseDevice(replaced)
		if !f.tryMoveDevice(groupIndex, deviceNumber) {
			f.assignDevice(groupIndex, replaced)
			return false
		}
	}
	f.pinnedDevices.Add(deviceNumber)
	return true
}

// findReplaceableDevice returns the device of group that has the value of device, or
// else its last unpinned device. It returns -1 if the former is pinned, or if group has no unpinned
// device.
func (f *deviceFlow) findReplaceableDevice(groupIndex, deviceNumber int) int {
	g := &f.groups[groupIndex]
	requiresSameValue, last := g.isValueUsed(deviceNumber), -1
	for wordIndex, candidates := range g.candidates {
		for bit := range bitset.IterateBits(candidates & f.assignedDevices[wordIndex] &^ f.pinnedDevices[wordIndex]) {
			other := wordIndex<<6 + bit
			if int(f.groupByDevice[other]) == groupIndex && (!requiresSameValue || g.valuePartition.firstValueByDevice[other] == g.valuePartition.firstValueByDevice[deviceNumber]) {
				last = other
			}
		}
	}
	return last
}

// tryMoveDevice assigns device, whose value group does not use, to group.
func (f *deviceFlow) tryMoveDevice(groupIndex, deviceNumber int) bool {
	g := &f.groups[groupIndex]
	if g.valuePartition != nil { // The augmenting path must not give group this value.
		g.usedValues.Add(int(g.valuePartition.firstValueByDevice[deviceNumber]))
	}
	f.clearVisited()
	if f.tryUnassignDevice(deviceNumber) {
		f.assignDevice(groupIndex, deviceNumber)
		return true
	}
	if g.valuePartition != nil {
		g.usedValues.Remove(int(g.valuePartition.firstValueByDevice[deviceNumber]))
	}
	return false
}

package solver

// A componentFiller enumerates the ways to pack units into one component, by
// taking the devices through the State. It either lists the component's patterns
// or, if there are too many, continues the bin packing from each way in turn.
type componentFiller struct {
	packer                   *binPacker
	componentIndex           int
	devices                  []componentDevice
	candidateDemandMask      uint64
	unitsToPack, packedUnits countVector
	isListingPatterns        bool
	// cumulativeCompletedUnitCount counts the units that were completed on any branch.
	cumulativeCompletedUnitCount int
	// counterConflictMasks, if not nil, is the result of findCounterConflictMasks, and conflictingDeviceMask the union of
	// its entries for the taken devices.
	counterConflictMasks  []uint64
	conflictingDeviceMask uint64
}

func (p *binPacker) newFiller(componentIndex int, unitsToPack *countVector) componentFiller {
	c := &p.components[componentIndex]
	return componentFiller{packer: p, componentIndex: componentIndex, devices: c.devices, candidateDemandMask: c.candidateDemandMask, unitsToPack: *unitsToPack}
}

// A partialUnit is a unit whose devices are being chosen.
type partialUnit struct {
	itemTypeIndex int
	// firstDeviceIndex is the index of its first device, at which unitCountAtFirstDevice units of the
	// item type start.
	firstDeviceIndex, unitCountAtFirstDevice int
}

// enumerateUnitsFrom adds units of item type itemTypeIndex and later types, and reports whether to stop
// the enumeration. Units of one type are interchangeable, so the next unit of itemTypeIndex
// starts no earlier than startDeviceIndex, where unitCountAtStartDevice units have started.
func (f *componentFiller) enumerateUnitsFrom(itemTypeIndex, startDeviceIndex, unitCountAtStartDevice int) bool {
	p := f.packer
	if f.isListingPatterns && f.packedUnits == f.unitsToPack { // This pattern dominates every other.
		p.foundPatterns = append(p.foundPatterns[:0], f.packedUnits)
		return true
	}
	completedBefore := f.cumulativeCompletedUnitCount
	for ; itemTypeIndex < len(p.items.types); itemTypeIndex++ {
		item := p.items.types[itemTypeIndex]
		if f.candidateDemandMask>>item.firstUnitDemandIndex&1 != 0 && f.packedUnits.getCount(itemTypeIndex) < f.unitsToPack.getCount(itemTypeIndex) {
			if unitCountAtStartDevice >= item.maxUnitsWithSameFirstDevice {
				startDeviceIndex, unitCountAtStartDevice = startDeviceIndex+1, 0
			}
			if f.takeDevicesAndContinue(partialUnit{itemTypeIndex, startDeviceIndex, unitCountAtStartDevice}, 0, item.getDeviceCountPerUnit(item.demands[0]), startDeviceIndex) {
				return true
			}
		}
		if !f.isListingPatterns {
			// The remaining units of types up to itemTypeIndex must fit into later components.
			rest := f.unitsToPack.subtractSaturating(&f.packedUnits)
			rest = rest.getPrefix(itemTypeIndex + 1)
			if !p.isWithinBound(f.componentIndex+1, &rest) {
				return false
			}
		}
		startDeviceIndex, unitCountAtStartDevice = 0, 0
	}
	switch {
	case f.cumulativeCompletedUnitCount > completedBefore: // A superset has been enumerated, and dominates.
		return false
	case f.isListingPatterns:
		return p.addPatternAndCheckOverflow(&f.packedUnits)
	}
	rest := f.unitsToPack.subtractSaturating(&f.packedUnits)
	return p.mayPack(f.componentIndex+1, &rest)
}

// takeDevicesAndContinue takes remainingDeviceCount more devices, from startDeviceIndex on, for
// the demand of unit at memberDemandIndex. It then continues with the other members and with
// further units, and reports whether to stop the enumeration.
func (f *componentFiller) takeDevicesAndContinue(unit partialUnit, memberDemandIndex, remainingDeviceCount, startDeviceIndex int) bool {
	p := f.packer
	item := p.items.types[unit.itemTypeIndex]
	if remainingDeviceCount == 0 {
		memberDemandIndex++
		if memberDemandIndex < item.demandsPerUnit {
			return f.takeDevicesAndContinue(unit, memberDemandIndex, item.demands[memberDemandIndex].DeviceCount, 0)
		}
		f.cumulativeCompletedUnitCount++
		f.packedUnits.addCount(unit.itemTypeIndex, 1)
		stop := f.enumerateUnitsFrom(unit.itemTypeIndex, unit.firstDeviceIndex, unit.unitCountAtFirstDevice)
		f.packedUnits.addCount(unit.itemTypeIndex, -1)
		return stop
	}
	// Each match group has its own constraints, so each unit must use the next match group.
	demandIndex := memberDemandIndex
	if !item.hasSingleDeviceUnits {
		demandIndex += item.demandsPerUnit * (item.cappedUnitCount - f.unitsToPack.getCount(unit.itemTypeIndex) + f.packedUnits.getCount(unit.itemTypeIndex))
	}
	d, unitDemandBit := item.demands[demandIndex], uint64(1)<<(item.firstUnitDemandIndex+memberDemandIndex)
	isFirstDevice := memberDemandIndex == 0 && remainingDeviceCount == item.getDeviceCountPerUnit(item.demands[0])
	for i := startDeviceIndex; i+remainingDeviceCount <= len(f.devices); i++ {
		candidate := &f.devices[i]
		deviceNumber := int(candidate.deviceNumber)
		if candidate.candidateDemandMask&unitDemandBit == 0 || f.conflictingDeviceMask>>uint(i)&1 != 0 || p.takenDevices.Has(deviceNumber) {
			continue
		}
		// An earlier free symmetric device has been tried, with the same result.
		if previous := int(candidate.previousSymmetricIndex); previous >= startDeviceIndex && !p.takenDevices.Has(int(f.devices[previous].deviceNumber)) {
			continue
		}
		if !p.budget.tryConsumeStep() {
			return true
		}
		if !p.model.takeDevice(d, deviceNumber) {
			continue
		}
		if !p.model.problem.ShareableDevices.Has(deviceNumber) {
			p.takenDevices.Add(deviceNumber)
		}
		next := unit
		if isFirstDevice {
			next.firstDeviceIndex, next.unitCountAtFirstDevice = i, 1
			if i == unit.firstDeviceIndex {
				next.unitCountAtFirstDevice += unit.unitCountAtFirstDevice
			}
		}
		savedConflictingDeviceMask := f.conflictingDeviceMask
		if f.counterConflictMasks != nil {
			f.conflictingDeviceMask |= f.counterConflictMasks[i]
		}
		stop := f.takeDevicesAndContinue(next, memberDemandIndex, remainingDeviceCount-1, i+1)
		f.conflictingDeviceMask = savedConflictingDeviceMask
		p.takenDevices.Remove(deviceNumber)
		p.model.state.UndoTake()
		if stop {
			return true
		}
	}
	return false
}

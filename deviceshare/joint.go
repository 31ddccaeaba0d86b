package deviceshare

import (
	"iter"
	"slices"
)

// prepareJointAllocation sets e.jointAllocationPrimaryKind; the other joint types are secondary. If requiresSamePCIeSwitch
// is set, it also removes the candidates whose switch has no candidate of some
// joint type.
func (e *nodeEvaluation) prepareJointAllocation() {
	e.jointAllocationPrimaryKind = e.pod.jointlyAllocatedKinds[0]
	// Secondary devices are selected by score only, which could violate a required
	// partition or scope.
	if e.hasGPUSetConstraint() && slices.Contains(e.pod.jointlyAllocatedKinds, gpu) {
		e.jointAllocationPrimaryKind = gpu
	}
	if !e.pod.requiresSamePCIeSwitch {
		return
	}
	var devicesOnFeasibleSwitches [kindCount]deviceMask
	for switchDevices := range e.iterateDevicesBySwitch(e.candidatesByKind[e.jointAllocationPrimaryKind]) {
		if !slices.ContainsFunc(e.pod.jointlyAllocatedKinds, func(k deviceKind) bool { return switchDevices[k]&e.candidatesByKind[k] == 0 }) {
			devicesOnFeasibleSwitches[gpu] |= switchDevices[gpu]
			devicesOnFeasibleSwitches[rdma] |= switchDevices[rdma]
			devicesOnFeasibleSwitches[fpga] |= switchDevices[fpga]
		}
	}
	for _, k := range e.pod.jointlyAllocatedKinds {
		e.candidatesByKind[k] &= devicesOnFeasibleSwitches[k]
	}
}

// selectJointDevices selects the primary devices, and then the secondary devices
// on their switches.
func (e *nodeEvaluation) selectJointDevices() (selection deviceSelection, code Code) {
	e.prepareJointAllocation()
	primaries, code := e.selectDevicesOfKind(e.jointAllocationPrimaryKind)
	switch {
	case code != Fits && e.pod.requiresSamePCIeSwitch:
		return selection, NoCommonSwitch
	case code != Fits:
		return selection, code
	}
	selection[e.jointAllocationPrimaryKind] = primaries
	for _, k := range e.pod.jointlyAllocatedKinds {
		if k != e.jointAllocationPrimaryKind && !e.checksFeasibilityOnly {
			selection[k] = e.selectSecondaryDevices(k, primaries)
		}
	}
	return selection, Fits
}

// iterateDevicesBySwitch yields, for each switch that has one of primaries, the devices
// of every type on that switch.
func (e *nodeEvaluation) iterateDevicesBySwitch(primaries deviceMask) iter.Seq[*[kindCount]deviceMask] {
	return func(yield func(*[kindCount]deviceMask) bool) {
		devices := e.node.layout.pools[e.jointAllocationPrimaryKind].devices
		for rest := primaries; rest != 0; {
			switchDevices := &devices[rest.lowestIndex()].sameSwitchDevices
			rest &= (rest - 1) &^ switchDevices[e.jointAllocationPrimaryKind]
			if switchDevices[e.jointAllocationPrimaryKind] != 0 && !yield(switchDevices) {
				return
			}
		}
	}
}

// selectSecondaryDevices selects devices of type k round-robin from the switches
// of primaries, and then from any switch. It selects one for each of those
// switches even if the pod requests fewer.
func (e *nodeEvaluation) selectSecondaryDevices(k deviceKind, primaries deviceMask) (selectedDevices deviceMask) {
	var scores deviceScores
	e.scoreCandidates(k, &scores)
	targetCount := 0
	for range e.iterateDevicesBySwitch(primaries) {
		targetCount++
	}
	targetCount = max(targetCount, e.requiredDeviceCounts[k])
	for selectedDevices.count() < targetCount {
		var bestPerSwitch deviceMask
		for switchDevices := range e.iterateDevicesBySwitch(primaries) {
			if unselected := switchDevices[k] & e.candidatesByKind[k] &^ selectedDevices; unselected != 0 {
				bestPerSwitch |= indexToMask(scores.findBestDeviceIndex(unselected))
			}
		}
		if bestPerSwitch == 0 {
			return selectedDevices | scores.selectBestDevices(e.candidatesByKind[k]&^selectedDevices, targetCount-selectedDevices.count())
		}
		selectedDevices |= scores.selectBestDevices(bestPerSwitch, targetCount-selectedDevices.count())
	}
	return selectedDevices
}

// A secondaryDeviceCounts has a device count for each of the two types other than the primary.
type secondaryDeviceCounts [kindCount - 1]int

func (e *nodeEvaluation) countSecondariesOnSwitch(switchDevices *[kindCount]deviceMask) secondaryDeviceCounts {
	a, b := (e.jointAllocationPrimaryKind+1)%kindCount, (e.jointAllocationPrimaryKind+2)%kindCount
	return secondaryDeviceCounts{(switchDevices[a] & e.candidatesByKind[a]).count(), (switchDevices[b] & e.candidatesByKind[b]).count()}
}

// getSecondaryDemand returns the requested number of devices of each secondary type.
func (e *nodeEvaluation) getSecondaryDemand() (demand secondaryDeviceCounts) {
	for _, k := range e.pod.jointlyAllocatedKinds {
		if k != e.jointAllocationPrimaryKind {
			demand[(k+kindCount-e.jointAllocationPrimaryKind-1)%kindCount] = e.requiredDeviceCounts[k]
		}
	}
	return demand
}

// canCompleteSelection reports whether pickedDevices can be extended, from candidates, to
// a feasible set of devices of type k.
func (e *nodeEvaluation) canCompleteSelection(k deviceKind, pickedDevices, candidates deviceMask) bool {
	remainingDeviceCount := e.requiredDeviceCounts[k] - pickedDevices.count()
	if candidates.count() < remainingDeviceCount {
		return false
	}
	if !e.pod.requiresSamePCIeSwitch || k != e.jointAllocationPrimaryKind {
		return true
	}
	// After prepareJointAllocation every candidate's switch has a secondary device of each type,
	// so adding a switch never makes a set infeasible. Only the totals remain to be
	// checked.
	demand := e.getSecondaryDemand()
	for switchDevices := range e.iterateDevicesBySwitch(pickedDevices) {
		supply := e.countSecondariesOnSwitch(switchDevices)
		demand[0], demand[1] = demand[0]-supply[0], demand[1]-supply[1]
		candidates &^= switchDevices[k]
	}
	return demand[0] <= 0 && demand[1] <= 0 || e.canCoverDemand(demand, candidates, remainingDeviceCount)
}

// canCoverDemand reports whether some set of at most maxSwitchCount switches of
// candidates supplies demand.
func (e *nodeEvaluation) canCoverDemand(demand secondaryDeviceCounts, candidates deviceMask, maxSwitchCount int) bool {
	var total secondaryDeviceCounts
	switchCount := 0
	for switchDevices := range e.iterateDevicesBySwitch(candidates) {
		supply := e.countSecondariesOnSwitch(switchDevices)
		total[0] += supply[0]
		total[1] += supply[1]
		switchCount++
	}
	switch {
	case maxSwitchCount == 0 || total[0] < demand[0] || total[1] < demand[1]:
		return false
	case maxSwitchCount >= min(switchCount, max(demand[0], demand[1])):
		return true
	}
	return e.canCoverDemandByKnapsack(demand, candidates, maxSwitchCount)
}

// canCoverDemandByKnapsack is the general case of canCoverDemand. It takes at most MaxDevices³ steps.
func (e *nodeEvaluation) canCoverDemandByKnapsack(demand secondaryDeviceCounts, candidates deviceMask, maxSwitchCount int) bool {
	// maxSecondKindCountPlusOne[n][a] is one plus the maximum count of the second type on at most n
	// switches that have at least a of the first type, or 0 if there are no such
	// switches.
	var maxSecondKindCountPlusOne [MaxDevices + 1][MaxDevices + 1]uint8
	firstKindDemand := max(demand[0], 0)
	for n := range maxSwitchCount + 1 {
		maxSecondKindCountPlusOne[n][0] = 1
	}
	for switchDevices := range e.iterateDevicesBySwitch(candidates) {
		supply := e.countSecondariesOnSwitch(switchDevices)
		for n := maxSwitchCount; n > 0; n-- {
			for a := range firstKindDemand + 1 {
				if countWithoutSwitchPlusOne := maxSecondKindCountPlusOne[n-1][max(a-supply[0], 0)]; countWithoutSwitchPlusOne != 0 {
					maxSecondKindCountPlusOne[n][a] = max(maxSecondKindCountPlusOne[n][a], countWithoutSwitchPlusOne+uint8(supply[1]))
				}
			}
		}
	}
	return int(maxSecondKindCountPlusOne[maxSwitchCount][firstKindDemand]) > max(demand[1], 0)
}

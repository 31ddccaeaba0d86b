package numa

import (
	"slices"

	"github.com/kallot/kallot/internal/scratch"
	"github.com/kallot/kallot/numa/internal/zonesolver"
)

// containerAdmissionSimulator simulates a kubelet in container scope. The kubelet aligns
// each container separately and does not backtrack, so it can reject a pod that
// fits in one zone, and admit one that does not.
type containerAdmissionSimulator struct {
	// hasResultForAllContainers is set when resourceStates and pinnedMemoryZoneSets contain the result
	// for the whole pod.
	hasResultForAllContainers bool
	resourceStates            []resourceAdmissionState // parallel to Prepared.requests
	pinnedMemoryZoneSets      []ZoneSet                // the distinct sets across which the containers' memory is pinned

	memoryGroupByZone      []ZoneSet // Problem.MemoryGroups, including the containers admitted so far
	requiredZoneIndicators []int64   // by zone: 1 if the container's set must include it
}

// resourceAdmissionState tracks one resource, by zone, across the containers of a pod.
type resourceAdmissionState struct {
	kubeletCapacityByZone      []int64 // nil if the kubelet does not align the resource
	freeByZone                 []int64 // available to the next container, so it includes reusableFromInitContainers
	allocatedByZone            []int64
	reusableFromInitContainers []int64 // allocated to init containers and not yet reused
}

func (e *nodeEvaluation) resetAdmissionSimulator() {
	a := &e.admission
	a.resourceStates, a.pinnedMemoryZoneSets = scratch.Resize(a.resourceStates, len(e.pod.requests)), a.pinnedMemoryZoneSets[:0]
	a.memoryGroupByZone = append(a.memoryGroupByZone[:0], e.node.memoryGroupByZone...)
	for i := range a.resourceStates {
		freeByZone, kubeletCapacity := e.getKubeletAmounts(&e.pod.requests[i])
		resourceState, zoneCount := &a.resourceStates[i], len(a.memoryGroupByZone)
		*resourceState = resourceAdmissionState{kubeletCapacity, append(resourceState.freeByZone[:0], freeByZone...), scratch.ResizeZeroed(resourceState.allocatedByZone, zoneCount), scratch.ResizeZeroed(resourceState.reusableFromInitContainers, zoneCount)}
	}
}

// admitContainers sets e.selectedZones to the union of the zones of all containers.
func (e *nodeEvaluation) admitContainers(devices Provider) Code {
	e.resetAdmissionSimulator()
	var podZones ZoneSet
	for i := range e.pod.containers {
		zones, code := e.admitContainer(&e.pod.containers[i], devices)
		if code != Fits {
			return code
		}
		podZones |= zones
	}
	if podZones == 0 {
		return Fits
	}
	t := e.node.topology
	if e.cpuRequest.Count > 0 {
		// The pod can bind more CPUs than the kubelet pins. resolveAndCheckCPURequest has checked
		// that all zones together have enough.
		coreConstraint := e.updateBindableCPUsAndGetCoreConstraint(nil)
		if zonesolver.SumAmounts(e.bindableCPUsByZone[:], podZones) < int64(e.cpuRequest.Count) || coreConstraint != nil && !coreConstraint.Fits(podZones) {
			podZones = zonesolver.NewFullSet(len(t.zones))
		}
	}
	e.selectedZones, e.admission.hasResultForAllContainers = Zones{podZones, t.zoneIDs}, true
	return Fits
}

// admitContainer aligns one container. It returns no zones if there is nothing to align.
func (e *nodeEvaluation) admitContainer(c *containerRequests, devices Provider) (ZoneSet, Code) {
	a, t := &e.admission, e.node.topology
	if !c.receivesAllPodDevices {
		devices = nil
	}
	e.solver.LoadOffer(devices, t.zoneIDs)
	input := e.newSolverInput(t.kubelet.TopologyPolicy, true, devices)
	pinsMemory := e.setContainerDemands(&input, c)
	if len(input.Demands) == 0 && !e.solver.HasDevices() {
		return 0, Fits
	}
	result := e.solver.Solve(&input, true)
	switch result.Status {
	case zonesolver.Fits:
	case zonesolver.NoSingleZone:
		return 0, KubeletWouldRefuse
	default:
		return 0, codeByStatus[result.Status]
	}
	for i, requestedAmount := range c.alignableAmountsByRequestIndex {
		if a.resourceStates[i].kubeletCapacityByZone != nil {
			a.resourceStates[i].allocateAmount(&e.pod.requests[i], requestedAmount, result.Zones, c.isNonSidecarInitContainer)
		}
	}
	if pinsMemory {
		a.pinMemory(result.Zones)
	}
	return result.Zones, Fits
}

// setContainerDemands sets input.Demands for c, and reports whether the kubelet
// pins its memory.
func (e *nodeEvaluation) setContainerDemands(input *zonesolver.Input, c *containerRequests) (pinsMemory bool) {
	a := &e.admission
	e.demands, a.requiredZoneIndicators = e.demands[:0], scratch.ResizeZeroed(a.requiredZoneIndicators, input.ZoneCount)
	for i, requestedAmount := range c.alignableAmountsByRequestIndex {
		resourceState := &a.resourceStates[i]
		if requestedAmount == 0 || resourceState.kubeletCapacityByZone == nil {
			continue
		}
		d := Demand{Need: requestedAmount, Free: resourceState.freeByZone, Capacity: resourceState.kubeletCapacityByZone}
		if e.pod.requests[i].alignment == AlignAsMemory {
			d.Alignment = AlignAsMemory
			input.MemoryGroupByZone = a.memoryGroupByZone
			pinsMemory = true
		} else {
			// The kubelet's hints include only sets that contain every reusable CPU and device.
			for z, amount := range resourceState.reusableFromInitContainers {
				a.requiredZoneIndicators[z] |= min(amount, 1)
			}
		}
		e.demands = append(e.demands, d)
	}
	if requiredZoneCount := zonesolver.SumAmounts(a.requiredZoneIndicators, zonesolver.NewFullSet(input.ZoneCount)); requiredZoneCount > 0 {
		e.demands = append(e.demands, Demand{Need: requiredZoneCount, Free: a.requiredZoneIndicators, Capacity: a.requiredZoneIndicators, Alignment: AlignNever})
	}
	input.Demands = e.demands
	return pinsMemory
}

func (a *resourceAdmissionState) allocateAmount(req *weightedResourceRequest, requestedAmount int64, zones ZoneSet, isReusable bool) {
	for requestedAmount > 0 && zones != 0 {
		z := selectNextKubeletZone(zones, req.Name, requestedAmount, a.freeByZone, a.kubeletCapacityByZone)
		part := min(requestedAmount, a.freeByZone[z])
		reused := min(part, a.reusableFromInitContainers[z])
		a.allocatedByZone[z] += part - reused
		if isReusable {
			a.reusableFromInitContainers[z] += part - reused
		} else {
			a.reusableFromInitContainers[z], a.freeByZone[z] = a.reusableFromInitContainers[z]-reused, a.freeByZone[z]-part
		}
		requestedAmount, zones = requestedAmount-part, zones&^(1<<z)
	}
}

func (a *containerAdmissionSimulator) pinMemory(zones ZoneSet) {
	addMemoryGroup(a.memoryGroupByZone, zones)
	if !slices.Contains(a.pinnedMemoryZoneSets, zones) {
		a.pinnedMemoryZoneSets = append(a.pinnedMemoryZoneSets, zones)
	}
}

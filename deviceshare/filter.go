package deviceshare

import "k8s.io/apimachinery/pkg/labels"

// A nodeEvaluation evaluates one pod on one node. It is stack-allocated.
type nodeEvaluation struct {
	pod    *Prepared
	node   *nodeState
	scorer *deviceScorer
	// candidatesByKind contains the devices that fit the request, and requiredDeviceCounts the number that
	// the pod needs.
	candidatesByKind     [kindCount]deviceMask
	requiredDeviceCounts [kindCount]int
	// jointAllocationPrimaryKind is the type that a joint allocation selects first.
	jointAllocationPrimaryKind deviceKind
	// checksFeasibilityOnly makes selectDevices return as soon as it knows that a selection
	// exists. Only its Code is then meaningful.
	checksFeasibilityOnly bool
}

// fitsIdleGPUFastPath is a fast path that accepts a pod with a plain GPU request. Unless
// the request has a topology level, it reads only the nodeState struct, because cache misses
// dominate the cost in a large cluster.
func (e *nodeEvaluation) fitsIdleGPUFastPath() bool {
	r, u := &e.pod.requests[gpu], &e.node.usage[gpu]
	return len(e.pod.requestedKinds) == 1 && len(e.pod.vendorRequests) == 0 && r.deviceCount > 0 && r.amountPerDevice[memoryBytesIndex] <= u.idleGPUMemoryBytesLowerBound && u.idleGPUs.count() >= r.deviceCount &&
		r.selector == nil && r.vfSelector == nil && !r.requiresIdlePCIeSwitch && !e.hasDeviceSetConstraint() && e.checkGPUSupport() == Fits
}

// filterDevicesInAllZones sets e.candidatesByKind, across all zones, and checks that there are
// enough of each type.
func (e *nodeEvaluation) filterDevicesInAllZones() Code {
	for _, k := range e.pod.requestedKinds {
		if e.node.layout.pools[k].allDevices == 0 {
			return NoGPU + Code(k)
		}
	}
	if code := e.checkGPUSupport(); code != Fits {
		return code
	}
	for _, k := range e.pod.requestedKinds {
		e.computeCandidatesAndRequiredCount(k)
		if e.candidatesByKind[k].count() < e.requiredDeviceCounts[k] {
			return InsufficientGPU + Code(k)
		}
	}
	return Fits
}

// checkGPUSupport runs the GPU checks that do not depend on usage.
func (e *nodeEvaluation) checkGPUSupport() Code {
	r, n := &e.pod.requests[gpu], e.node
	switch {
	case r.deviceCount == 0:
	case r.isSharedGPU && n.labels.isModelUnshareable:
		return SharingUnsupported
	case r.isSharedGPU && e.pod.gpuIsolationProvider != "" && e.pod.gpuIsolationProvider != n.labels.isolationProvider:
		return IsolationMismatch
	case r.requiresSingleDevice && r.deviceCount > 1, r.requiredTopologyLevel != unknownLevel && !e.usesTopologyScopes():
		return ScopeUnusable
	case e.requiresPartitionTableEntry() && (n.partitionTable == nil || len(n.partitionTable.getPartitions(r.deviceCount)) == 0):
		return NoPartitionOfSize
	}
	return Fits
}

func (e *nodeEvaluation) usesTopologyScopes() bool {
	r := &e.pod.requests[gpu]
	return len(e.node.layout.topologyScopes) > 0 && (!r.isSharedGPU || r.deviceCount == 1)
}

// requiresPartitionTableEntry reports whether the GPUs must be an entry of the partition table.
func (e *nodeEvaluation) requiresPartitionTableEntry() bool {
	r := &e.pod.requests[gpu]
	return (e.node.requiresPartitionTableEntry || e.pod.requiresPartitionTableEntry) && r.deviceCount > 0 && !r.isSharedGPU
}

func (e *nodeEvaluation) computeCandidatesAndRequiredCount(k deviceKind) {
	r := &e.pod.requests[k]
	p := &e.node.layout.pools[k]
	u := &e.node.usage[k]
	candidates := p.matchSelector(r.selector)
	e.requiredDeviceCounts[k] = r.deviceCount
	switch {
	case r.requestsAllMatchingDevices:
		e.requiredDeviceCounts[k] = max(1, candidates.count())
	case r.hasOnlyVendorResources:
		// As with a percentage, the amount is at most one device or a multiple of one.
		if count, divisible := p.countDevicesForVendorRequests(e.pod.vendorRequests); divisible {
			e.requiredDeviceCounts[k] = count
		}
	}
	candidates &= p.filterByFreeCapacity(&r.amountPerDevice, u)
	if len(p.vendorResources) > 0 {
		candidates = e.filterByVendorResources(k, candidates)
	}
	if r.requiresIdlePCIeSwitch || r.vfSelector != nil {
		for i := range candidates.all() {
			d := &p.devices[i]
			if r.requiresIdlePCIeSwitch && (d.sameSwitchDevices[k]|indexToMask(i))&u.allocatedDevices != 0 || r.vfSelector != nil && d.findFreeVF(r.vfSelector, u) == nil {
				candidates &^= indexToMask(i)
			}
		}
	}
	e.candidatesByKind[k] = candidates
}

func (p *devicePool) matchSelector(selector labels.Selector) (matchingDevices deviceMask) {
	if selector == nil {
		return p.allDevices
	}
	for i := range p.devices {
		if selector.Matches(p.devices[i].labels) {
			matchingDevices |= indexToMask(i)
		}
	}
	return matchingDevices
}

// filterByFreeCapacity returns the healthy devices that have requested free, with
// memory checked both in bytes and as a ratio.
func (p *devicePool) filterByFreeCapacity(requested *deviceAmount, u *poolUsage) (feasibleDevices deviceMask) {
	if requested[memoryBytesIndex] <= u.idleGPUMemoryBytesLowerBound {
		feasibleDevices = u.idleGPUs // requested percentages are at most 100, which an idle GPU has
	}
	for rest := p.healthyDevices &^ feasibleDevices; rest != 0; rest &= rest - 1 {
		i := rest.lowestIndex()
		free := &u.freeByDevice[i]
		if free[coreOrDevicePercentIndex] < requested[coreOrDevicePercentIndex] || free[memoryRatioIndex] < requested[memoryRatioIndex] || free[memoryBytesIndex] < requested[memoryBytesIndex] {
			continue
		}
		if resolved := requested.deriveMemoryBytesOrRatio(&p.devices[i].capacity); free[memoryRatioIndex] >= resolved[memoryRatioIndex] && free[memoryBytesIndex] >= resolved[memoryBytesIndex] {
			feasibleDevices |= indexToMask(i)
		}
	}
	return feasibleDevices
}

// findFreeVF returns the free virtual function with the lowest bus ID in a matching group, or nil.
func (d *compiledDevice) findFreeVF(selector labels.Selector, u *poolUsage) (lowestBusIDVF *indexedVF) {
	for _, group := range d.vfGroups {
		if !selector.Matches(group.labels) {
			continue
		}
		for i := range group.vfs {
			if candidate := &group.vfs[i]; !u.allocatedVFs.Has(candidate.indexInPool) {
				if lowestBusIDVF == nil || candidate.BusID < lowestBusIDVF.BusID {
					lowestBusIDVF = candidate
				}
				break
			}
		}
	}
	return lowestBusIDVF
}

// restrictCandidatesAndCheckCount intersects e.candidatesByKind[k] with allowedDevices, and reports whether
// enough remain.
func (e *nodeEvaluation) restrictCandidatesAndCheckCount(k deviceKind, allowedDevices deviceMask) bool {
	e.candidatesByKind[k] &= allowedDevices
	return e.candidatesByKind[k].count() >= e.requiredDeviceCounts[k]
}

// checkDeviceSetConstraints returns the Code that selectDevices would, given enough
// candidates of each type. Without a constraint on the set of devices, any
// candidates are feasible.
func (e *nodeEvaluation) checkDeviceSetConstraints() Code {
	if !e.hasDeviceSetConstraint() {
		return Fits
	}
	dryRun := *e
	dryRun.checksFeasibilityOnly = true
	_, code := dryRun.selectDevices()
	return code
}

func (e *nodeEvaluation) hasDeviceSetConstraint() bool {
	return e.pod.requiresSamePCIeSwitch || e.hasGPUSetConstraint()
}

func (e *nodeEvaluation) hasGPUSetConstraint() bool {
	return e.requiresPartitionTableEntry() || e.pod.requests[gpu].requiredTopologyLevel > machineLevel
}

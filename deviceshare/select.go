package deviceshare

// A deviceSelection is the devices selected for a pod, by type.
type deviceSelection [kindCount]deviceMask

// A deviceScores has a score for each device of a pool. Devices are ordered by
// descending score and then by minor, so the zero value orders them by minor.
type deviceScores [MaxDevices]uint8

// findBestDeviceIndex returns the index of the best of candidates, which must not be empty.
func (s *deviceScores) findBestDeviceIndex(candidates deviceMask) int {
	best := candidates.lowestIndex()
	for i := range candidates.all() {
		if s[i] > s[best] {
			best = i
		}
	}
	return best
}

// selectBestDevices returns the best maxCount of candidates, or all if there are fewer.
func (s *deviceScores) selectBestDevices(candidates deviceMask, maxCount int) (selected deviceMask) {
	if candidates.count() <= maxCount {
		return candidates
	}
	for range maxCount {
		selected |= indexToMask(s.findBestDeviceIndex(candidates &^ selected))
	}
	return selected
}

// selectDevices selects the devices of every requested type. Both Filter and
// Reserve use it. It requires enough candidates of each type, and may remove
// devices from e.candidatesByKind.
func (e *nodeEvaluation) selectDevices() (selection deviceSelection, code Code) {
	if e.pod.jointlyAllocatedKinds != nil {
		selection, code = e.selectJointDevices()
		if code != Fits {
			return deviceSelection{}, code
		}
	}
	for _, k := range e.pod.requestedKinds {
		if selection[k] != 0 || e.checksFeasibilityOnly && (k != gpu || !e.hasGPUSetConstraint()) {
			continue
		}
		selection[k], code = e.selectDevicesOfKind(k)
		if code != Fits {
			return deviceSelection{}, code
		}
	}
	return selection, Fits
}

// selectDevicesOfKind tries the partition table, then the topology tree, then the
// order of scores.
func (e *nodeEvaluation) selectDevicesOfKind(k deviceKind) (deviceMask, Code) {
	if k == gpu && e.node.partitionTable != nil && !e.pod.requests[gpu].isSharedGPU && (!e.checksFeasibilityOnly || e.requiresPartitionTableEntry()) {
		switch devices := e.selectPartition(); {
		case devices != 0:
			return devices, Fits
		case e.requiresPartitionTableEntry():
			return 0, NoFreePartition
		}
	}
	var devices deviceMask
	switch {
	case e.checksFeasibilityOnly && (k != gpu || e.pod.requests[gpu].requiredTopologyLevel <= machineLevel):
		devices = e.selectFromCandidates(k, nil, e.candidatesByKind[k])
	case k == gpu && e.usesTopologyScopes():
		devices = e.selectGPUsByTopology()
	default:
		var scores deviceScores
		e.scoreCandidates(k, &scores)
		devices = e.selectFromCandidates(k, &scores, e.candidatesByKind[k])
	}
	if devices == 0 {
		return 0, NoFreeScope
	}
	return devices, Fits
}

// selectFromCandidates returns the first feasible subset of candidates, in the
// lexicographic order defined by scores, or 0. It adds a device only if the set
// can still be completed, so it finds the result of a backtracking search without
// backtracking. With e.checksFeasibilityOnly it returns all of candidates instead of the subset.
func (e *nodeEvaluation) selectFromCandidates(k deviceKind, scores *deviceScores, candidates deviceMask) (selected deviceMask) {
	if !e.canCompleteSelection(k, 0, candidates) {
		return 0
	}
	if e.checksFeasibilityOnly {
		return candidates
	}
	for selected.count() < e.requiredDeviceCounts[k] {
		next := indexToMask(scores.findBestDeviceIndex(candidates))
		candidates &^= next
		if e.canCompleteSelection(k, selected|next, candidates) {
			selected |= next
		}
	}
	return selected
}

// buildGrants converts selection to the grants of the pod.
func (e *nodeEvaluation) buildGrants(selection deviceSelection) []compiledGrant {
	grants := make([]compiledGrant, 0, selection[gpu].count()+selection[rdma].count()+selection[fpga].count())
	for _, k := range e.pod.requestedKinds {
		r, vendorAmounts := &e.pod.requests[k], e.getVendorAmountsPerDevice(k)
		for i := range selection[k].all() {
			d := &e.node.layout.pools[k].devices[i]
			grant := compiledGrant{kind: k, minor: d.minor, id: d.id, amount: r.amountPerDevice.deriveMemoryBytesOrRatio(&d.capacity), vendorAmounts: vendorAmounts}
			if r.vfSelector != nil {
				grant.vfs = []VirtualFunction{d.findFreeVF(r.vfSelector, &e.node.usage[k]).VirtualFunction}
			}
			grants = append(grants, grant)
		}
	}
	return grants
}

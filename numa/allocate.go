package numa

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/numa/internal/zonesolver"
)

// buildPodRecord converts the result of evaluatePod to a podRecord. It cannot
// fail, because the counts that evaluatePod checked are exact.
func (e *nodeEvaluation) buildPodRecord(node string) *podRecord {
	p := e.pod
	r := &podRecord{
		uid: p.uid, node: node, requestsByResourceID: p.requestsByResourceID, isPinnableByKubelet: p.isPinnableByKubelet, exclusivePolicy: p.resourceSpec.ExclusivePolicy,
		assumedAllocation: &assumedAllocation{zones: e.selectedZones, replacesStatusAnnotation: p.hasStatusAnnotation}, awaitsKubeletAdmission: true, hasStartedOnPreviousNode: p.hasStartedOnPreviousNode,
	}
	var cpuCountsByZone []int64
	if e.cpuRequest.Count > 0 {
		cpuCountsByZone = e.splitCPUsAcrossZones()
		r.cpus = e.pickCPUs(cpuCountsByZone)
		if spec := p.resourceSpec.withResolvedBindPolicy(&e.cpuRequest); spec != p.resourceSpec {
			r.assumedAllocation.newResourceSpecAnnotation = encodeJSON(spec)
		}
	}
	if e.selectedZones.Constrained() {
		r.zoneAmounts = e.splitRequests(cpuCountsByZone)
	}
	if e.admission.hasResultForAllContainers && len(e.admission.pinnedMemoryZoneSets) > 1 {
		r.memoryGroupZoneIDs = e.node.topology.toZoneIDLists(e.admission.pinnedMemoryZoneSets)
	}
	return r
}

// splitCPUsAcrossZones returns the CPU count of each zone, or nil if the cpuPicker may use any zones.
func (e *nodeEvaluation) splitCPUsAcrossZones() []int64 {
	zones, bindable := e.selectedZones.Set, e.bindableCPUsByZone[:len(e.node.freeCPUsByZone)]
	if zones == 0 {
		if e.cpuRequest.Strategy != config.NUMADistributeEvenly {
			return nil
		}
		e.updateBindableCPUsAndGetCoreConstraint(nil)
		zones = zonesolver.FindZonesWithAtLeast(bindable, 1)
	}
	if cpuCountsByZone := e.getKubeletCPUCountsByZone(); cpuCountsByZone != nil {
		return cpuCountsByZone
	}
	if e.needsCoreSubsetSum() {
		cpuCountsByZone := make([]int64, len(bindable))
		e.wholeCoreConstraint.splitCPUCountAcrossZones(zones, cpuCountsByZone)
		return cpuCountsByZone
	}
	return splitEvenly(int64(e.cpuRequest.Count), e.getCPUGranularity(), bindable, zones)
}

// getKubeletCPUCountsByZone returns the CPU count of each zone as the kubelet allocates
// them to the containers. It returns nil unless the pod can bind exactly those
// counts.
func (e *nodeEvaluation) getKubeletCPUCountsByZone() (cpuCountsByZone []int64) {
	if !e.admission.hasResultForAllContainers || !e.pod.dependsOnKubeletScope || e.needsCoreSubsetSum() {
		return nil
	}
	cpuRequestIndex := slices.IndexFunc(e.pod.requests, func(req weightedResourceRequest) bool { return req.Name == corev1.ResourceCPU })
	for z, milli := range e.admission.resourceStates[cpuRequestIndex].allocatedByZone {
		cpuCountsByZone = append(cpuCountsByZone, milli/milliPerCPU)
		if cpuCountsByZone[z] > e.bindableCPUsByZone[z] || cpuCountsByZone[z]%e.getCPUGranularity() != 0 {
			return nil
		}
	}
	if zonesolver.SumAmounts(cpuCountsByZone, e.selectedZones.Set) != int64(e.cpuRequest.Count) {
		return nil
	}
	return cpuCountsByZone
}

// splitEvenly divides totalAmount among zones, in multiples of granularity. It starts with the
// zone that has the least free, so that its shortfall is spread over the others.
func splitEvenly(totalAmount, granularity int64, freeByZone []int64, zones ZoneSet) []int64 {
	order := slices.Collect(zones.All())
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(freeByZone[a], freeByZone[b]) })
	amountsByZone := make([]int64, len(freeByZone))
	for i, z := range order {
		amountsByZone[z] = min(freeByZone[z], totalAmount/int64(len(order)-i)) / granularity * granularity
		totalAmount -= amountsByZone[z]
	}
	return amountsByZone
}

func (e *nodeEvaluation) pickCPUs(cpuCountsByZone []int64) (cpus CPUSet) {
	n, request := e.node, e.cpuRequest
	if cpuCountsByZone == nil {
		cpus, _ = n.topology.selectCPUs(&request, &n.allocatedCPUs)
	}
	for z, count := range cpuCountsByZone {
		if count > 0 {
			request.Count, request.Zones = int(count), 1<<z
			part, _ := n.topology.selectCPUs(&request, &n.allocatedCPUs)
			cpus = cpus.Union(part)
		}
	}
	return cpus
}

func (e *nodeEvaluation) splitRequests(cpuCountsByZone []int64) (zoneAmounts []zoneResourceAmount) {
	t := e.node.topology
	for i, req := range e.pod.requests {
		r := slices.Index(t.resourceNames, req.Name)
		// The shared CPUs and memory of a pod with pod-level resources are in no zone.
		if r < 0 || req.Amount == 0 || e.pod.hasPodLevelResources && e.isExemptFromZoneLimits(&req) {
			continue
		}
		byZone, scale := cpuCountsByZone, int64(milliPerCPU)
		if req.Name != corev1.ResourceCPU || cpuCountsByZone == nil {
			byZone, scale = e.splitRequestAcrossZones(i, e.node.amplifiedZoneFree[r]), 1
		}
		for z, value := range byZone {
			if value > 0 {
				zoneAmounts = append(zoneAmounts, zoneResourceAmount{t.zoneIDs[z], resources.Entry{Name: req.Name, Amount: value * scale}})
			}
		}
	}
	return zoneAmounts
}

// splitRequestAcrossZones divides e.pod.requests[requestIndex] among e.selectedZones: first the part that the
// kubelet allocates, in the kubelet's order, then the remainder evenly.
func (e *nodeEvaluation) splitRequestAcrossZones(requestIndex int, freeByZone []int64) []int64 {
	req, amountsByZone := &e.pod.requests[requestIndex], make([]int64, len(freeByZone))
	switch {
	case e.admission.hasResultForAllContainers:
		copy(amountsByZone, e.admission.resourceStates[requestIndex].allocatedByZone)
	case e.hasSelectedZonesByKubeletEmulation && req.Name == corev1.ResourceCPU && e.isPinnedByKubelet():
		pinnable, kubeletCapacity := e.getKubeletAmounts(req)
		amountsByZone = splitMilliCPUInKubeletOrder(e.pod.kubeletPinnedMilliCPU, pinnable, kubeletCapacity, e.selectedZones.Set)
	}
	remainder := req.Amount - zonesolver.SumAmounts(amountsByZone, e.selectedZones.Set)
	if !e.hasSelectedZonesForWholePod || remainder <= 0 {
		return amountsByZone
	}
	remainingFree := make([]int64, len(freeByZone))
	for z := range remainingFree {
		remainingFree[z] = max(freeByZone[z]-amountsByZone[z], 0)
	}
	for z, amount := range splitEvenly(remainder, 1, remainingFree, e.selectedZones.Set) {
		amountsByZone[z] += amount
	}
	return amountsByZone
}

// toAllocation returns a deep copy, which the caller may modify.
func (r *podRecord) toAllocation() Allocation {
	a := Allocation{CPUs: r.cpus}
	for _, group := range r.memoryGroupZoneIDs {
		a.MemoryGroups = append(a.MemoryGroups, slices.Clone(group))
	}
	if r.assumedAllocation != nil {
		a.newResourceSpecAnnotation, a.replacesStatusAnnotation = r.assumedAllocation.newResourceSpecAnnotation, r.assumedAllocation.replacesStatusAnnotation
	}
	for _, s := range r.zoneAmounts {
		i, found := slices.BinarySearchFunc(a.Zones, s.zoneID, func(z ZoneAllocation, id int) int { return cmp.Compare(z.ID, id) })
		if !found {
			a.Zones = slices.Insert(a.Zones, i, ZoneAllocation{s.zoneID, corev1.ResourceList{}})
		}
		maps.Copy(a.Zones[i].Resources, resources.List{s.Entry}.ToResourceList())
	}
	return a
}

// getZones returns the zones that Reserve selected for an assumed pod, or else the
// zones in r.zoneAmounts.
func (r *podRecord) getZones(t *Topology) (zones Zones) {
	if r.assumedAllocation != nil {
		return r.assumedAllocation.zones
	}
	if t == nil {
		return zones
	}
	for _, s := range r.zoneAmounts {
		if z, known := t.findZoneIndex(s.zoneID); known {
			zones = Zones{zones.Set | 1<<z, t.zoneIDs}
		}
	}
	return zones
}

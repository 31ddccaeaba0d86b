package numa

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// podRecord is the requests and allocation of one pod. It is immutable.
type podRecord struct {
	uid                  types.UID
	node                 string
	requestsByResourceID resources.Vector
	isPinnableByKubelet  bool // as in Prepared
	exclusivePolicy      config.CPUExclusivePolicy
	podAllocation
	unknownAllocationErr error // not nil if podAllocation is unknown

	rawStatusAndSpecAnnotations  [2]string // the source of podAllocation and exclusivePolicy
	hasMalformedStatusAnnotation bool      // if set, podAllocation is unknown or that of an earlier event

	// awaitsKubeletAdmission is set until the kubelet has admitted the pod. Until then
	// Zone.Available does not account for it.
	awaitsKubeletAdmission   bool
	hasStartedOnPreviousNode bool // as in Prepared
	// assumedAllocation is set by Reserve, and is nil once SetPod has seen the pod bound.
	assumedAllocation *assumedAllocation
}

// podAllocation is an Allocation with integer amounts.
type podAllocation struct {
	cpus               CPUSet
	zoneAmounts        []zoneResourceAmount
	memoryGroupZoneIDs [][]int
}

// zoneResourceAmount is the amount of one resource that is allocated to a pod in one zone.
type zoneResourceAmount struct {
	zoneID int
	resources.Entry
}

type assumedAllocation struct {
	zones                     Zones
	newResourceSpecAnnotation string // as in Allocation
	replacesStatusAnnotation  bool
}

// nodeState is the state of one node. It is immutable: an event builds a new one,
// so that a reader needs the lock only for the map lookup.
type nodeState struct {
	nodeSettings
	topology             *Topology // or nil
	nodeErr, topologyErr error
	pods                 []*podRecord

	nodeUsage
	nodeAvailability
	equivalenceKeyDigest *keys.LazyDigest // of buildEquivalenceKey; storeNodeState replaces it
}

// nodeUsage is the sum over the node's pods. It is never subtracted from, because
// two records can list the same CPU: when a pod is removed, it is recomputed from
// the others.
type nodeUsage struct {
	requestsExcludingCPUSets                    resources.Vector // excludes the cpu of pods with a cpuset
	allocatedCPUs                               HeldCPUs
	zoneUsageExcludingCPUSets                   [][]int64 // by resource and zone; also excludes the cpu of pods with a cpuset
	multiZoneCPUSetZones, singleZoneCPUSetZones ZoneSet   // the zones of cpusets that span several zones, and one zone
	memoryGroupByZone                           []ZoneSet
	podWithUnknownAllocation                    *podRecord // the pod with the lowest UID among those with a unknownAllocationErr
}

// nodeAvailability is the capacities and free amounts that nodeEvaluation reads. It is
// derived from nodeUsage.
type nodeAvailability struct {
	amplifiedZoneCapacity, amplifiedZoneFree [][]int64 // by resource and zone, amplified
	amplifiedZoneUsage                       [][]int64 // amplifiedZoneCapacity minus amplifiedZoneFree, except that it can exceed the capacity
	amplifiedUsedMilliCPU                    int64     // the cpu usage of the whole node, amplified
	freePinnableMilliCPUByZone               []int64   // by zone: the millicores of whole free CPUs, not amplified

	freeCPUs       freeCPUCounts
	freeCPUsByZone []freeCPUCounts
	// The subset sums of the sizes of completely free cores. They are set only if
	// cores differ in size.
	freeCoreSubsetSums       bitset.Set
	freeCoreSubsetSumsByZone []bitset.Set
}

var unknownNode = &nodeState{equivalenceKeyDigest: new(keys.LazyDigest)}

func (n *nodeState) hasError() bool { return n.nodeErr != nil || n.topologyErr != nil }

func (n *nodeState) usesNUMA() bool {
	return n.topology != nil || n.bindPolicy != "" || n.topologyPolicy != "" || n.cpuAmplificationRatio != 0 || n.hasError()
}

func (n *nodeState) isEmpty() bool { return !n.hasNodeObject && !n.usesNUMA() && len(n.pods) == 0 }

// recomputeUsage rebuilds n.nodeUsage and n.nodeAvailability from n.pods.
func (n *nodeState) recomputeUsage() {
	n.nodeUsage = nodeUsage{}
	if t := n.topology; t != nil {
		n.zoneUsageExcludingCPUSets, n.memoryGroupByZone = newMatrix(len(t.resourceNames), len(t.zones)), make([]ZoneSet, len(t.zones))
	}
	for _, pod := range n.pods {
		n.addPodUsage(pod)
	}
	n.computeAvailability()
}

// withPod returns a copy of n that includes pod.
func (n *nodeState) withPod(pod *podRecord) *nodeState {
	next := *n
	next.pods = slices.Concat(n.pods, []*podRecord{pod})
	next.requestsExcludingCPUSets, next.memoryGroupByZone = slices.Clone(n.requestsExcludingCPUSets), slices.Clone(n.memoryGroupByZone)
	next.zoneUsageExcludingCPUSets = newMatrix(len(n.zoneUsageExcludingCPUSets), len(n.memoryGroupByZone))
	for r := range n.zoneUsageExcludingCPUSets {
		copy(next.zoneUsageExcludingCPUSets[r], n.zoneUsageExcludingCPUSets[r])
	}
	next.addPodUsage(pod)
	next.computeAvailability()
	return &next
}

// withoutPod returns a copy of n that excludes pod.
func (n *nodeState) withoutPod(pod *podRecord) *nodeState {
	next := *n
	next.pods = slices.DeleteFunc(slices.Clone(n.pods), func(r *podRecord) bool { return r == pod })
	next.recomputeUsage()
	return &next
}

func newMatrix(rowCount, columnCount int) [][]int64 {
	matrix, cells := make([][]int64, rowCount), make([]int64, rowCount*columnCount)
	for r := range matrix {
		matrix[r] = cells[r*columnCount:][:columnCount:columnCount]
	}
	return matrix
}

func (n *nodeState) addPodUsage(pod *podRecord) {
	if pod.unknownAllocationErr != nil && (n.podWithUnknownAllocation == nil || pod.uid < n.podWithUnknownAllocation.uid) {
		n.podWithUnknownAllocation = pod
	}
	hasCPUSet := !pod.cpus.IsZero()
	n.requestsExcludingCPUSets = append(n.requestsExcludingCPUSets, make(resources.Vector, max(len(pod.requestsByResourceID)-len(n.requestsExcludingCPUSets), 0))...)
	for id, amount := range pod.requestsByResourceID {
		if resources.ID(id) != resources.CPU || !hasCPUSet {
			n.requestsExcludingCPUSets[id] = checked.SaturatingAddNonNegative(n.requestsExcludingCPUSets[id], amount)
		}
	}
	n.allocatedCPUs.addCPUs(pod.cpus, pod.exclusivePolicy)
	if n.topology == nil {
		return
	}
	if zones := n.topology.getZonesOfCPUs(pod.cpus); zones.Len() > 1 {
		n.multiZoneCPUSetZones |= zones
	} else {
		n.singleZoneCPUSetZones |= zones
	}
	n.topology.addPodZoneAmounts(n.zoneUsageExcludingCPUSets, pod)
	n.addMemoryGroups(pod)
}

// addMemoryGroups records the sets across which the static memory policy pins the
// memory of pod.
func (n *nodeState) addMemoryGroups(pod *podRecord) {
	var memoryZones ZoneSet
	for _, s := range pod.zoneAmounts {
		z, known := n.topology.findZoneIndex(s.zoneID)
		if known && pod.isPinnableByKubelet && isMemoryOrHugePages(s.Name) && slices.Contains(n.topology.resourceNames, s.Name) {
			memoryZones |= 1 << z
		}
	}
	if len(pod.memoryGroupZoneIDs) == 0 {
		addMemoryGroup(n.memoryGroupByZone, memoryZones)
	}
	for _, ids := range pod.memoryGroupZoneIDs {
		addMemoryGroup(n.memoryGroupByZone, n.topology.toZoneSet(ids))
	}
}

// addMemoryGroup records in groupByZone that memory is pinned across zones.
func addMemoryGroup(groupByZone []ZoneSet, zones ZoneSet) {
	for z := range zones.All() {
		groupByZone[z] |= zones
	}
}

func (h *HeldCPUs) addCPUs(cpus CPUSet, policy config.CPUExclusivePolicy) {
	set := &h.None
	switch policy {
	case config.CPUExclusivePolicyPCPULevel:
		set = &h.PCPULevel
	case config.CPUExclusivePolicyNUMANodeLevel:
		set = &h.NUMANodeLevel
	}
	*set = set.Union(cpus)
}

func (n *nodeState) computeAvailability() {
	pinnedCPUs := n.allocatedCPUs.None.Union(n.allocatedCPUs.PCPULevel).Union(n.allocatedCPUs.NUMANodeLevel)
	n.nodeAvailability = nodeAvailability{amplifiedUsedMilliCPU: checked.SaturatingAddNonNegative(n.requestsExcludingCPUSets.Get(resources.CPU), n.cpuAmplificationRatio.amplifyMilliCPU(int64(pinnedCPUs.Len())*milliPerCPU))}
	t := n.topology
	if t == nil {
		return
	}
	n.computeFreeCPUCountsAndSubsetSums()
	n.amplifiedZoneCapacity = slices.Clone(t.allocatableByResourceAndZone)
	n.amplifiedZoneUsage = slices.Clone(n.zoneUsageExcludingCPUSets)
	cpuResourceIndex := slices.Index(t.resourceNames, corev1.ResourceCPU)
	var unattributedMilliCPUByZone []int64
	for r, usage := range n.computeUnattributedUsage() {
		if r == cpuResourceIndex {
			unattributedMilliCPUByZone = usage
			continue
		}
		for z := range usage {
			usage[z] = checked.SaturatingAddNonNegative(usage[z], n.zoneUsageExcludingCPUSets[r][z])
		}
		n.amplifiedZoneUsage[r] = usage
	}
	if cpuResourceIndex >= 0 {
		n.updateCPUCapacityAndUsage(cpuResourceIndex, pinnedCPUs, unattributedMilliCPUByZone)
	}
	n.amplifiedZoneFree = newMatrix(len(t.resourceNames), len(t.zones))
	for r, freeByZone := range n.amplifiedZoneFree {
		for z := range freeByZone {
			freeByZone[z] = max(n.amplifiedZoneCapacity[r][z]-n.amplifiedZoneUsage[r][z], 0)
		}
	}
}

// updateCPUCapacityAndUsage adds the exclusive CPUs to the usage of the resource at
// cpuResourceIndex, and amplifies that resource. They are pinnedCPUs, and unattributedMilliCPUByZone by zone,
// which may be nil.
func (n *nodeState) updateCPUCapacityAndUsage(cpuResourceIndex int, pinnedCPUs CPUSet, unattributedMilliCPUByZone []int64) {
	t := n.topology
	rows := newMatrix(3, len(t.zones))
	capacity := rows[0]
	used := rows[1]
	pinnable := rows[2]
	copy(used, unattributedMilliCPUByZone)
	t.addCPUSetMilliByZone(used, pinnedCPUs)
	for z, allocatable := range t.allocatableByResourceAndZone[cpuResourceIndex] {
		pinnable[z] = max(allocatable-checked.SaturatingAddNonNegative(n.zoneUsageExcludingCPUSets[cpuResourceIndex][z], used[z]), 0) / milliPerCPU * milliPerCPU
		capacity[z], used[z] = n.cpuAmplificationRatio.amplifyMilliCPU(allocatable), checked.SaturatingAddNonNegative(n.zoneUsageExcludingCPUSets[cpuResourceIndex][z], n.cpuAmplificationRatio.amplifyMilliCPU(used[z]))
	}
	n.amplifiedZoneCapacity[cpuResourceIndex] = capacity
	n.amplifiedZoneUsage[cpuResourceIndex] = used
	n.freePinnableMilliCPUByZone = pinnable
}

func (n *nodeState) computeFreeCPUCountsAndSubsetSums() {
	t := n.topology
	n.freeCPUsByZone = make([]freeCPUCounts, len(t.zones))
	free := t.getFreeThreadMasksByCore(nil, &n.allocatedCPUs)
	for i, c := range t.cores {
		n.freeCPUs.addCore(free[i], c.threadMask)
		n.freeCPUsByZone[c.zoneIndex].addCore(free[i], c.threadMask)
	}
	if t.uniformThreadsPerCore > 0 || len(t.cores) == 0 {
		return
	}
	n.freeCoreSubsetSums = newSubsetSums(n.freeCPUs.wholeCoreCPUs)
	for _, zone := range n.freeCPUsByZone {
		n.freeCoreSubsetSumsByZone = append(n.freeCoreSubsetSumsByZone, newSubsetSums(zone.wholeCoreCPUs))
	}
	for i, c := range t.cores {
		if free[i] == c.threadMask {
			addShiftedSubsetSums(n.freeCoreSubsetSums, n.freeCoreSubsetSums, len(c.cpuIDs))
			addShiftedSubsetSums(n.freeCoreSubsetSumsByZone[c.zoneIndex], n.freeCoreSubsetSumsByZone[c.zoneIndex], len(c.cpuIDs))
		}
	}
}

// newSubsetSums returns the set {0}, with capacity for sums up to maxSum.
func newSubsetSums(maxSum int) bitset.Set {
	sums := bitset.New(maxSum + 1)
	sums.Add(0)
	return sums
}

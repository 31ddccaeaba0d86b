package numa

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/checked"
)

// A node reports usage in two ways, Machine.PinnedCPUs and Zone.Available. Both
// overlap with the allocations in pod annotations. This file merges the three so
// that nothing is counted twice.

// initReportedUsage sets t.reportedUsageByResourceAndZone from the Available list of each zone.
func (t *Topology) initReportedUsage(m Machine) error {
	for i, zone := range m.Zones {
		amounts, err := convertQuantities(field.NewPath("zones").Index(i).Child("available"), zone.Available)
		if err != nil {
			return err
		}
		z, _ := t.findZoneIndex(zone.ID)
		for _, available := range amounts {
			r := slices.Index(t.resourceNames, available.Name)
			if r < 0 || available.Amount >= t.allocatableByResourceAndZone[r][z] {
				continue
			}
			if t.reportedUsageByResourceAndZone == nil {
				t.reportedUsageByResourceAndZone = newMatrix(len(t.resourceNames), len(t.zones))
			}
			t.reportedUsageByResourceAndZone[r][z] = t.allocatableByResourceAndZone[r][z] - available.Amount
		}
	}
	return nil
}

// addPodZoneAmounts adds pod.zoneAmounts to usedByResourceAndZone, by resource and zone. It omits the cpu that
// is counted from a cpuset instead: pod.cpus, or the pod's entry in t.pinnedCPUsByPod.
func (t *Topology) addPodZoneAmounts(usedByResourceAndZone [][]int64, pod *podRecord) {
	hasCPUSet := !pod.cpus.IsZero() && len(t.cores) > 0
	for _, s := range t.getZoneAmountsWithoutPinnedCPUs(pod) {
		z, known := t.findZoneIndex(s.zoneID)
		r := slices.Index(t.resourceNames, s.Name)
		if known && r >= 0 && (!hasCPUSet || s.Name != corev1.ResourceCPU) {
			usedByResourceAndZone[r][z] = checked.SaturatingAddNonNegative(usedByResourceAndZone[r][z], s.Amount)
		}
	}
}

// getZoneAmountsWithoutPinnedCPUs returns pod.zoneAmounts minus the CPUs that the kubelet has pinned
// for pod, which t.allocatableByResourceAndZone already excludes.
func (t *Topology) getZoneAmountsWithoutPinnedCPUs(pod *podRecord) []zoneResourceAmount {
	pinned, found := t.pinnedCPUsByPod[pod.uid]
	if !found {
		return pod.zoneAmounts
	}
	zoneAmounts := slices.Clone(pod.zoneAmounts)
	// subtractCPU subtracts milli from the cpu entries of zoneAmounts for which matches is true,
	// and returns the part of milli that exceeds them.
	subtractCPU := func(milli int64, matches func(zoneID int) bool) int64 {
		for i := range zoneAmounts {
			if s := &zoneAmounts[i]; s.Name == corev1.ResourceCPU && matches(s.zoneID) {
				part := min(s.Amount, milli)
				s.Amount -= part
				milli -= part
			}
		}
		return milli
	}
	var unmatchedMilliCPU int64
	t.forEachThread(pinned, func(thread hardwareThread) {
		pinnedZoneID := t.zoneIDs[t.cores[thread.coreIndex].zoneIndex]
		unmatchedMilliCPU += subtractCPU(milliPerCPU, func(zoneID int) bool { return zoneID == pinnedZoneID })
	})
	// The kubelet may have used other zones than those in the annotation.
	subtractCPU(unmatchedMilliCPU, func(int) bool { return true })
	return zoneAmounts
}

// addCPUSetMilliByZone adds 1000m to milliByZone for each CPU of cpus. It skips reserved
// CPUs, which t.allocatableByResourceAndZone already excludes.
func (t *Topology) addCPUSetMilliByZone(milliByZone []int64, cpus CPUSet) {
	t.forEachThread(cpus, func(thread hardwareThread) {
		if t.unreservedThreadMaskByCore[thread.coreIndex]&thread.threadMaskBit != 0 {
			z := t.cores[thread.coreIndex].zoneIndex
			milliByZone[z] = checked.SaturatingAddNonNegative(milliByZone[z], milliPerCPU)
		}
	})
}

// computeUnattributedUsage returns, by resource and zone, the part of
// Topology.reportedUsageByResourceAndZone that exceeds the allocations of n.pods. It is nil if the
// node reports no usage. A pod that the kubelet has not admitted cannot be in the
// report, so its allocation counts in addition to the reported usage.
func (n *nodeState) computeUnattributedUsage() [][]int64 {
	t := n.topology
	if t.reportedUsageByResourceAndZone == nil {
		return nil
	}
	usage := newMatrix(len(t.resourceNames), len(t.zones))
	var cpus CPUSet
	for _, pod := range n.pods {
		if !pod.awaitsKubeletAdmission {
			t.addPodZoneAmounts(usage, pod)
			cpus = cpus.Union(pod.cpus)
		}
	}
	if cpuResourceIndex := slices.Index(t.resourceNames, corev1.ResourceCPU); cpuResourceIndex >= 0 {
		t.addCPUSetMilliByZone(usage[cpuResourceIndex], cpus)
	}
	for r, byZone := range usage {
		for z, attributed := range byZone {
			byZone[z] = max(t.reportedUsageByResourceAndZone[r][z]-attributed, 0)
		}
	}
	return usage
}

// isAwaitingKubeletAdmission reports whether the kubelet has not yet admitted the bound
// pod. old is the pod's previous record, or nil. The API server always sets
// status.phase, so a pod without one is from a manifest or a simulation: it
// counts as running, unless this ledger has just placed it.
func isAwaitingKubeletAdmission(pod *corev1.Pod, old *podRecord) bool {
	if old != nil && old.awaitsKubeletAdmission && old.node == pod.Spec.NodeName && (old.hasStartedOnPreviousNode || pod.Status.Phase == "") {
		return true
	}
	return pod.Status.Phase == corev1.PodPending && pod.Status.StartTime == nil
}

// hasStarted reports whether the status of pod shows that a kubelet has admitted it.
func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.StartTime != nil || pod.Status.Phase == corev1.PodRunning
}

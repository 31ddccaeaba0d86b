package rules

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// plannedAllocationExclusion excludes the CPUs, NUMA zone amounts and shared devices that are planned
// for nominated pods from the allocation of one attempt. NodeNUMAResource and DeviceShare share it.
type plannedAllocationExclusion struct{ planned placement.PlannedObjects }

// excludePlanned implements Steps.ExcludePlannedObjects.
func (e *plannedAllocationExclusion) excludePlanned(planned placement.PlannedObjects, _ *placement.Attempt) (hasExclusions bool) {
	e.planned = planned
	return planned.CountPods() > 0
}

// listNominees returns the nominees of node, with their planned annotations.
func (e *plannedAllocationExclusion) listNominees(node string) (nominees []*corev1.Pod) {
	if e.planned.CountPods() == 0 {
		return nil
	}
	for _, obj := range e.planned.ListOnNode(node) {
		if pod, isPod := obj.(*corev1.Pod); isPod {
			nominees = append(nominees, pod)
		}
	}
	return nominees
}

// listNomineesWithZonesOrRequiredBindPolicy omits the nominees that can use any CPUs, which are kept by amount.
func (e *plannedAllocationExclusion) listNomineesWithZonesOrRequiredBindPolicy(node string) []*corev1.Pod {
	return slices.DeleteFunc(e.listNominees(node), func(pod *corev1.Pod) bool {
		var allocation numa.Allocation
		var spec struct {
			RequiredPolicy string `json:"requiredCPUBindPolicy"`
		}
		hasZones := json.Unmarshal([]byte(pod.Annotations[numa.AnnotationResourceStatus]), &allocation) == nil && len(allocation.Zones) > 0
		hasRequiredPolicy := json.Unmarshal([]byte(pod.Annotations[numa.AnnotationResourceSpec]), &spec) == nil && spec.RequiredPolicy != ""
		return !hasZones && !hasRequiredPolicy
	})
}

// An allocationLedger reads the allocations of pods from their annotations. L is its own type.
type allocationLedger[L any] interface {
	SetPod(pod *corev1.Pod) error
	RemovePod(uid types.UID)
	Fork() L
}

// addPlannedAllocations adds the allocations of nominees to ledger, until remove is called.
func addPlannedAllocations[L allocationLedger[L]](ledger L, nominees []*corev1.Pod) (remove func()) {
	for _, pod := range nominees {
		// The placeholder has no requests, since those of the victims still count.
		placeholder := &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}}
		placeholder.UID = getPlaceholderUID(pod)
		_ = ledger.SetPod(placeholder) // cannot fail: a ledger encoded the annotations
	}
	return func() {
		for _, pod := range nominees {
			ledger.RemovePod(getPlaceholderUID(pod))
		}
	}
}

func getPlaceholderUID(pod *corev1.Pod) types.UID { return "planned for " + pod.UID }

// getLedgerWithPlannedAllocations returns ledger, or a fork of it with the allocations of nominees.
func getLedgerWithPlannedAllocations[L allocationLedger[L]](ledger L, nominees []*corev1.Pod) L {
	if len(nominees) > 0 {
		ledger = ledger.Fork()
		addPlannedAllocations(ledger, nominees)
	}
	return ledger
}

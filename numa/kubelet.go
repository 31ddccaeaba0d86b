package numa

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
)

// Kubelet is the part of a kubelet's configuration that affects NUMA admission.
type Kubelet struct {
	// TopologyPolicy is the topology manager's policy, or empty for none.
	TopologyPolicy Policy
	// Scope is the topology manager's scope. If it is empty, the scope is unknown and
	// a pod must be admitted in both.
	Scope Scope
	// FullPCPUsOnly is the static CPU policy's option full-pcpus-only.
	FullPCPUsOnly bool
	// SharesCPUs means that the CPU manager's policy is none, so that it gives the
	// topology manager no hints.
	SharesCPUs bool
	// HasStaticMemoryPolicy means that the memory manager's policy is Static, so that it
	// pins the memory and huge pages of Guaranteed pods. Its default is None.
	HasStaticMemoryPolicy bool
}

// Scope is the unit that a kubelet's topology manager aligns.
type Scope string

// The scopes.
const (
	// ContainerScope, the kubelet's default, aligns one container after another.
	ContainerScope Scope = "container"
	// PodScope aligns the pod as a whole.
	PodScope Scope = "pod"
)

var scopes = []Scope{ContainerScope, PodScope}

func (k *Kubelet) validateFields() error {
	path := field.NewPath("kubelet")
	return cmp.Or(apis.ValidateEmptyOrOneOf(path.Child("topologyPolicy"), k.TopologyPolicy, topologyPolicies...), apis.ValidateEmptyOrOneOf(path.Child("scope"), k.Scope, scopes...))
}

// hasKubeletHints reports whether any hint provider of the kubelet has hints for
// the pod. If none has, the kubelet admits it under every policy. Call
// e.solver.LoadOffer first.
func (e *nodeEvaluation) hasKubeletHints() bool {
	return e.solver.HasDevices() || e.isPinnedByKubelet() || slices.ContainsFunc(e.pod.requests, func(req weightedResourceRequest) bool {
		return req.Amount > 0 && e.getAlignment(&req) != AlignNever && slices.Contains(e.node.topology.resourceNames, req.Name)
	})
}

// getAlignment returns req.alignment under the memory policy of the node's kubelet.
func (e *nodeEvaluation) getAlignment(req *weightedResourceRequest) Alignment {
	if req.alignment == AlignAsMemory && !e.node.topology.kubelet.HasStaticMemoryPolicy {
		return AlignNever
	}
	return req.alignment
}

// isExemptFromZoneLimits reports whether req may exceed the free amount of the pod's
// zones. That is so where only the kubelet has a topology policy, and its CPU or
// memory manager skips req: for a Guaranteed pod's memory under the memory policy
// None, and for a pod with pod-level resources.
func (e *nodeEvaluation) isExemptFromZoneLimits(req *weightedResourceRequest) bool {
	switch {
	case e.hasPolicyAnnotationOrLabel():
		return false
	case req.Name == corev1.ResourceCPU:
		return e.pod.hasPodLevelResources && e.cpuRequest.Count == 0
	case req.alignment == AlignAsMemory:
		return !e.node.topology.kubelet.HasStaticMemoryPolicy
	}
	return e.pod.hasPodLevelResources && isMemoryOrHugePages(req.Name)
}

func (e *nodeEvaluation) isPinnedByKubelet() bool {
	return e.pod.kubeletPinnedMilliCPU > 0 && !e.node.topology.kubelet.SharesCPUs && e.node.freePinnableMilliCPUByZone != nil
}

// violatesFullPCPUsOnly reports whether the option full-pcpus-only rejects the
// pod. The option applies to each container, in both scopes.
func (e *nodeEvaluation) violatesFullPCPUsOnly() bool {
	t := e.node.topology
	if !t.kubelet.FullPCPUsOnly || t.uniformThreadsPerCore < 2 {
		return false
	}
	return slices.ContainsFunc(e.pod.containers, func(c containerRequests) bool {
		return c.kubeletPinnedMilliCPU%(int64(t.uniformThreadsPerCore)*milliPerCPU) != 0
	})
}

// simulateKubelet sets e.selectedZones to the zones that the kubelet selects.
// requiresWholePodAlignment means that the pod's annotation or the node's label also
// requires the whole pod to be aligned.
func (e *nodeEvaluation) simulateKubelet(requiresWholePodAlignment bool, devices Provider, optimizesScore bool) Code {
	k := &e.node.topology.kubelet
	if requiresWholePodAlignment || k.Scope != ContainerScope {
		code := e.selectZonesForWholePod(k.TopologyPolicy, true, devices, optimizesScore)
		if code != Fits || k.Scope == PodScope || !e.pod.dependsOnKubeletScope {
			return code
		}
	}
	if code := e.admitContainers(devices); code != Fits {
		return code
	}
	if requiresWholePodAlignment && k.TopologyPolicy == SingleNUMANode && e.selectedZones.Set.Len() > 1 {
		return NoSingleZone
	}
	return Fits
}

// getKubeletAmounts returns, by zone, the free and total amounts that the kubelet
// uses to align req. They are nil if it does not align the resource.
func (e *nodeEvaluation) getKubeletAmounts(req *weightedResourceRequest) (freeByZone, capacityByZone []int64) {
	n := e.node
	switch r := slices.Index(n.topology.resourceNames, req.Name); {
	case r < 0:
	case req.Name == corev1.ResourceCPU && e.isPinnedByKubelet():
		return n.freePinnableMilliCPUByZone, n.topology.kubeletCapacityByResourceAndZone[r]
	case e.getAlignment(req) != AlignNever:
		return n.amplifiedZoneFree[r], n.topology.kubeletCapacityByResourceAndZone[r]
	}
	return nil, nil
}

// selectNextKubeletZone returns the member of zones from which the kubelet
// allocates next. The CPU manager takes a completely free zone with at most requestedAmount,
// or else the zone with the least free. Memory and devices are taken in order of
// zone ID.
func selectNextKubeletZone(zones ZoneSet, name corev1.ResourceName, requestedAmount int64, freeByZone, capacityByZone []int64) int {
	needsWholeZone := func(zoneIndex int) bool {
		return freeByZone[zoneIndex] == capacityByZone[zoneIndex] && freeByZone[zoneIndex] <= requestedAmount
	}
	next := -1
	for zoneIndex := range zones.All() {
		switch {
		case name != corev1.ResourceCPU:
			return zoneIndex
		case next < 0, needsWholeZone(zoneIndex) && !needsWholeZone(next), needsWholeZone(zoneIndex) == needsWholeZone(next) && freeByZone[zoneIndex] < freeByZone[next]:
			next = zoneIndex
		}
	}
	return next
}

// splitMilliCPUInKubeletOrder divides requestedMilliCPU among zones in the CPU manager's order.
func splitMilliCPUInKubeletOrder(requestedMilliCPU int64, freeByZone, capacityByZone []int64, zones ZoneSet) []int64 {
	milliCPUByZone := make([]int64, len(freeByZone))
	for zones != 0 {
		z := selectNextKubeletZone(zones, corev1.ResourceCPU, requestedMilliCPU, freeByZone, capacityByZone)
		milliCPUByZone[z] = min(requestedMilliCPU, freeByZone[z])
		requestedMilliCPU, zones = requestedMilliCPU-milliCPUByZone[z], zones&^(1<<z)
	}
	return milliCPUByZone
}

package numa

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// The annotations of a NodeResourceTopology.
const (
	cpuTopologyAnnotation      = "node.koordinator.sh/cpu-topology"
	cpuManagerPolicyAnnotation = "kubelet.koordinator.sh/cpu-manager-policy"
	podCPUAllocsAnnotation     = "node.koordinator.sh/pod-cpu-allocs"
	nodeReservationAnnotation  = "node.koordinator.sh/reservation"
	systemQOSAnnotation        = "node.koordinator.sh/system-qos-resource"
)

// The values with which a report describes the kubelet's topology manager.
var (
	kubeletByTopologyPolicyName = map[string]Kubelet{
		"BestEffort":                   {TopologyPolicy: BestEffort},
		"BestEffortPodLevel":           {TopologyPolicy: BestEffort, Scope: PodScope},
		"BestEffortContainerLevel":     {TopologyPolicy: BestEffort, Scope: ContainerScope},
		"Restricted":                   {TopologyPolicy: Restricted},
		"RestrictedPodLevel":           {TopologyPolicy: Restricted, Scope: PodScope},
		"RestrictedContainerLevel":     {TopologyPolicy: Restricted, Scope: ContainerScope},
		"SingleNUMANodePodLevel":       {TopologyPolicy: SingleNUMANode, Scope: PodScope},
		"SingleNUMANodeContainerLevel": {TopologyPolicy: SingleNUMANode, Scope: ContainerScope},
	}
	policyByAttributeValue = map[string]Policy{
		"none": "", "best-effort": BestEffort, "restricted": Restricted, "single-numa-node": SingleNUMANode,
	}
)

// Topology decodes and validates the report.
func (r *NodeResourceTopology) Topology() (t *Topology, err error) {
	var m Machine
	err = cmp.Or(r.readTopologyAndMemoryPolicies(&m.Kubelet), r.readZones(&m), r.readCPUsAndCPUManagerPolicy(&m), r.readReservedAndPinnedCPUs(&m))
	if err == nil {
		t, err = NewTopology(m)
	}
	if err != nil {
		return nil, fmt.Errorf("NodeResourceTopology %q: %w", r.Name, err)
	}
	return t, nil
}

func (r *NodeResourceTopology) readTopologyAndMemoryPolicies(k *Kubelet) error {
	for _, name := range r.TopologyPolicies {
		*k = cmp.Or(*k, kubeletByTopologyPolicyName[name])
	}
	k.HasStaticMemoryPolicy = r.impliesStaticMemoryPolicy()
	for i, attribute := range r.Attributes {
		var err error
		switch path := field.NewPath("attributes").Index(i).Child("value"); attribute.Name {
		case "topologyManagerPolicy":
			k.TopologyPolicy = policyByAttributeValue[attribute.Value]
			err = apis.ValidateEmptyOrOneOf(path, attribute.Value, slices.Sorted(maps.Keys(policyByAttributeValue))...)
		case "topologyManagerScope":
			k.Scope = Scope(attribute.Value)
			err = apis.ValidateEmptyOrOneOf(path, k.Scope, scopes...)
		case "memoryManagerPolicy":
			k.HasStaticMemoryPolicy = attribute.Value == "Static"
			err = apis.ValidateEmptyOrOneOf(path, attribute.Value, "None", "Static")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// impliesStaticMemoryPolicy infers the memory policy Static where no attribute states the
// policy. Koordinator's agent lists each zone's memory under every policy, so its
// reports imply nothing. Other exporters report the state of the memory manager,
// which reserves or allocates memory in a zone only under Static.
func (r *NodeResourceTopology) impliesStaticMemoryPolicy() bool {
	if r.Annotations[cpuTopologyAnnotation] != "" || r.Annotations[cpuManagerPolicyAnnotation] != "" {
		return false
	}
	for _, zone := range r.Zones {
		for _, res := range zone.Resources {
			if zone.Type != "Node" || res.Name != string(corev1.ResourceMemory) {
				continue
			}
			allocatable := resources.ToSaturatedAmount(corev1.ResourceMemory, res.Allocatable)
			if allocatable > 0 && allocatable < resources.ToSaturatedAmount(corev1.ResourceMemory, res.Capacity) ||
				res.isAvailableFieldSet() && resources.ToSaturatedAmount(corev1.ResourceMemory, res.Available) < allocatable {
				return true
			}
		}
	}
	return false
}

func (r *NodeResourceTopology) readZones(m *Machine) error {
	for i, zone := range r.Zones {
		if zone.Type != "Node" {
			continue
		}
		path := field.NewPath("zones").Index(i)
		number, hasPrefix := strings.CutPrefix(zone.Name, "node-")
		id, err := strconv.ParseUint(number, 10, 31)
		if !hasPrefix || err != nil {
			return field.Invalid(path.Child("name"), zone.Name, "must have the form node-<id>")
		}
		decoded := Zone{ID: int(id), Allocatable: corev1.ResourceList{}, Capacity: corev1.ResourceList{}, Available: corev1.ResourceList{}}
		for j, res := range zone.Resources {
			name := corev1.ResourceName(res.Name)
			if _, isDuplicate := decoded.Allocatable[name]; isDuplicate {
				return field.Duplicate(path.Child("resources").Index(j).Child("name"), res.Name)
			}
			decoded.Allocatable[name], decoded.Capacity[name] = res.Allocatable, res.Capacity
			if res.isAvailableFieldSet() {
				decoded.Available[name] = res.Available
			}
		}
		m.Zones = append(m.Zones, decoded)
	}
	return nil
}

func (r *NodeResourceTopology) readCPUsAndCPUManagerPolicy(m *Machine) error {
	var layout struct {
		Detail []CPU `json:"detail"`
	}
	var manager struct {
		Policy       string            `json:"policy"`
		Options      map[string]string `json:"options"`
		ReservedCPUs CPUSet            `json:"reservedCPUs"`
	}
	err := cmp.Or(decodeAnnotation(r.Annotations, cpuTopologyAnnotation, &layout), decodeAnnotation(r.Annotations, cpuManagerPolicyAnnotation, &manager))
	m.CPUs, m.Reserved = layout.Detail, m.Reserved.Union(manager.ReservedCPUs)
	m.Kubelet.FullPCPUsOnly = manager.Policy == "static" && manager.Options["full-pcpus-only"] == "true"
	m.Kubelet.SharesCPUs = manager.Policy == "none"
	return err
}

func (r *NodeResourceTopology) readReservedAndPinnedCPUs(m *Machine) error {
	var pods []struct {
		UID              types.UID `json:"uid"`
		CPUSet           CPUSet    `json:"cpuset"`
		ManagedByKubelet bool      `json:"managedByKubelet"`
	}
	var reservation struct {
		ReservedCPUs CPUSet `json:"reservedCPUs"`
	}
	systemQOSResource := struct {
		CPUSet    CPUSet `json:"cpuset"`
		Exclusive bool   `json:"cpusetExclusive"`
	}{Exclusive: true}
	err := cmp.Or(
		decodeAnnotation(r.Annotations, podCPUAllocsAnnotation, &pods),
		decodeAnnotation(r.Annotations, nodeReservationAnnotation, &reservation),
		decodeAnnotation(r.Annotations, systemQOSAnnotation, &systemQOSResource),
	)
	m.Reserved = m.Reserved.Union(reservation.ReservedCPUs)
	if systemQOSResource.Exclusive {
		m.Reserved = m.Reserved.Union(systemQOSResource.CPUSet)
	}
	m.PinnedCPUs = map[types.UID]CPUSet{}
	for _, pod := range pods {
		if pod.ManagedByKubelet && pod.UID != "" {
			m.PinnedCPUs[pod.UID] = m.PinnedCPUs[pod.UID].Union(pod.CPUSet)
		}
	}
	return err
}

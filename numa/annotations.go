package numa

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// The annotations of a pod. Each value is JSON.
const (
	// AnnotationResourceSpec contains the pod's CPU bind and exclusive policies.
	AnnotationResourceSpec = "scheduling.koordinator.sh/resource-spec"
	// AnnotationTopologySpec contains the pod's topology policy.
	AnnotationTopologySpec = "scheduling.koordinator.sh/numa-topology-spec"
	// AnnotationResourceStatus contains the pod's Allocation.
	AnnotationResourceStatus = "scheduling.koordinator.sh/resource-status"
)

var (
	bindPolicies = []config.CPUBindPolicy{
		config.CPUBindPolicyFullPCPUs, config.CPUBindPolicySpreadByPCPUs,
		config.CPUBindPolicyDefault, config.CPUBindPolicyConstrainedBurst,
	}
	exclusivePolicies = []config.CPUExclusivePolicy{
		config.CPUExclusivePolicyNone, config.CPUExclusivePolicyPCPULevel, config.CPUExclusivePolicyNUMANodeLevel,
	}
	allocateStrategies = []config.NUMAAllocateStrategy{
		config.NUMAMostAllocated, config.NUMALeastAllocated, config.NUMADistributeEvenly,
	}
)

func isFullOrSpreadPCPUsPolicy(policy config.CPUBindPolicy) bool {
	return policy == config.CPUBindPolicyFullPCPUs || policy == config.CPUBindPolicySpreadByPCPUs
}

func isEmptyOrKnown[T ~string](value T, knownValues []T) bool {
	return value == "" || slices.Contains(knownValues, value)
}

// decodeAnnotation unmarshals annotations[key] into target. If the annotation is
// absent or empty, target is unchanged.
func decodeAnnotation(annotations map[string]string, key string, target any) error {
	text := annotations[key]
	if text == "" {
		return nil
	}
	if err := json.Unmarshal([]byte(text), target); err != nil {
		return apis.NewMalformedError(apis.NewAnnotationPath(key), err)
	}
	return nil
}

// encodeJSON marshals a value of one of this package's types, which cannot fail.
func encodeJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

type resourceSpec struct {
	RequiredBindPolicy  config.CPUBindPolicy      `json:"requiredCPUBindPolicy,omitempty"`
	PreferredBindPolicy config.CPUBindPolicy      `json:"preferredCPUBindPolicy,omitempty"`
	ExclusivePolicy     config.CPUExclusivePolicy `json:"preferredCPUExclusivePolicy,omitempty"`
}

func readResourceSpec(annotations map[string]string) (spec resourceSpec, err error) {
	if annotations[AnnotationResourceSpec] == "" {
		return spec, nil
	}
	path := apis.NewAnnotationPath(AnnotationResourceSpec)
	err = decodeAnnotation(annotations, AnnotationResourceSpec, &spec)
	return spec, cmp.Or(err,
		apis.ValidateEmptyOrOneOf(path.Child("requiredCPUBindPolicy"), spec.RequiredBindPolicy, bindPolicies...),
		apis.ValidateEmptyOrOneOf(path.Child("preferredCPUBindPolicy"), spec.PreferredBindPolicy, bindPolicies...),
		apis.ValidateEmptyOrOneOf(path.Child("preferredCPUExclusivePolicy"), spec.ExclusivePolicy, exclusivePolicies...),
	)
}

// withResolvedBindPolicy sets the unspecified bind policies of spec to request.Bind,
// so that a node agent does not need the scheduler's defaults.
func (spec resourceSpec) withResolvedBindPolicy(request *CPURequest) resourceSpec {
	if request.Required {
		spec.RequiredBindPolicy = request.Bind
	}
	if spec.PreferredBindPolicy == config.CPUBindPolicyDefault || spec.PreferredBindPolicy == "" && spec.RequiredBindPolicy == "" {
		spec.PreferredBindPolicy = request.Bind
	}
	return spec
}

type topologySpec struct {
	Policy                       Policy                      `json:"numaTopologyPolicy"`
	SingleAndMultiZoneSeparation string                      `json:"singleNUMANodeExclusive"`
	Strategy                     config.NUMAAllocateStrategy `json:"numaAllocateStrategy"`
}

func readTopologySpec(annotations map[string]string) (spec topologySpec, err error) {
	if annotations[AnnotationTopologySpec] == "" {
		return spec, nil
	}
	path := apis.NewAnnotationPath(AnnotationTopologySpec)
	err = decodeAnnotation(annotations, AnnotationTopologySpec, &spec)
	return spec, cmp.Or(err,
		apis.ValidateEmptyOrOneOf(path.Child("numaTopologyPolicy"), spec.Policy, topologyPolicies...),
		apis.ValidateEmptyOrOneOf(path.Child("singleNUMANodeExclusive"), spec.SingleAndMultiZoneSeparation, "Required", "Preferred"),
		apis.ValidateEmptyOrOneOf(path.Child("numaAllocateStrategy"), spec.Strategy, allocateStrategies...),
	)
}

// separatesSingleAndMultiZonePods reports whether single-zone and multi-zone pods must use
// different zones.
func (spec *topologySpec) separatesSingleAndMultiZonePods() bool {
	return spec.SingleAndMultiZoneSeparation == "Required" || spec.SingleAndMultiZoneSeparation == "" && spec.Policy != ""
}

// Allocation is the CPUs and zone resources allocated to a pod. Its JSON is the
// value of AnnotationResourceStatus.
type Allocation struct {
	// CPUs is empty unless the pod binds CPUs.
	CPUs CPUSet `json:"cpuset,omitzero"`
	// Zones is empty unless a topology policy applies. It is sorted by ID.
	Zones []ZoneAllocation `json:"numaNodeResources,omitempty"`
	// MemoryGroups lists the sets of zone IDs over which the kubelet pins the
	// containers' memory. It is empty unless they differ between containers.
	MemoryGroups [][]int `json:"memoryGroups,omitempty"`

	newResourceSpecAnnotation string // the pod's new AnnotationResourceSpec, if it changes
	replacesStatusAnnotation  bool   // whether the pod already has an AnnotationResourceStatus
}

// ZoneAllocation is the part of a pod's requests that is allocated in one zone.
type ZoneAllocation struct {
	// ID is the zone's ID, not its index.
	ID        int                 `json:"node"`
	Resources corev1.ResourceList `json:"resources,omitempty"`
}

// Annotations returns the annotations to write to the pod before it is bound, or
// nil if there are none.
func (a Allocation) Annotations() map[string]string {
	if a.CPUs.IsZero() && len(a.Zones) == 0 && !a.replacesStatusAnnotation {
		return nil
	}
	annotations := map[string]string{AnnotationResourceStatus: encodeJSON(a)}
	if a.newResourceSpecAnnotation != "" {
		annotations[AnnotationResourceSpec] = a.newResourceSpecAnnotation
	}
	return annotations
}

func readStatusAnnotation(annotations map[string]string) (podAllocation, error) {
	var status struct {
		Allocation
		Zones []struct {
			ZoneAllocation
			Resources resources.LengthLimitedResourceList `json:"resources"`
		} `json:"numaNodeResources"`
	}
	if err := decodeAnnotation(annotations, AnnotationResourceStatus, &status); err != nil {
		return podAllocation{}, err
	}
	var zoneAmounts []zoneResourceAmount
	for i, zone := range status.Zones {
		path := apis.NewAnnotationPath(AnnotationResourceStatus).Child("numaNodeResources").Index(i)
		if zone.ID < 0 {
			return podAllocation{}, field.Invalid(path.Child("node"), zone.ID, "must not be negative")
		}
		amounts, err := convertQuantities(path.Child("resources"), zone.Resources.ToResourceList())
		if err != nil {
			return podAllocation{}, err
		}
		for _, amount := range amounts {
			zoneAmounts = append(zoneAmounts, zoneResourceAmount{zone.ID, amount})
		}
	}
	return podAllocation{status.CPUs, zoneAmounts, status.MemoryGroups}, nil
}

func convertQuantities(path *field.Path, quantities corev1.ResourceList) (resources.List, error) {
	list, err := resources.NewList(quantities)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

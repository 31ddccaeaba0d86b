package deviceshare

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/json"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// An allocationHint is one device type's entry in AnnotationHint.
type allocationHint struct {
	Selector              *metav1.LabelSelector `json:"selector"`
	VFSelector            *metav1.LabelSelector `json:"vfSelector"`
	AllocateStrategy      string                `json:"allocateStrategy"`
	RequiredTopologyScope string                `json:"requiredTopologyScope"`
	ExclusivePolicy       string                `json:"exclusivePolicy"`
}

// jointAllocationSpec is the JSON schema of AnnotationJoint.
type jointAllocationSpec struct {
	DeviceTypes   []DeviceType `json:"deviceTypes"`
	RequiredScope string       `json:"requiredScope"`
}

// partitionSpec is the JSON schema of AnnotationPartitionSpec.
type partitionSpec struct {
	AllocatePolicy   string                           `json:"allocatePolicy"`
	RingBusBandwidth *resources.LengthLimitedQuantity `json:"ringBusBandwidth"`
}

const (
	strategyAllMatchingDevices    = "ApplyForAll"
	strategyQuantityAsDeviceCount = "RequestsAsCount"
	exclusivePolicyDeviceLevel    = "DeviceLevel"
	exclusivePolicyPCIeLevel      = "PCIeLevel"
	jointScopeSamePCIe            = "SamePCIe"
	partitionPolicyRestricted     = "Restricted"
)

var topologyLevelByScopeName = map[string]topologyLevel{"Node": machineLevel, "NUMANode": zoneLevel, "PCIe": switchLevel}

// decodeAnnotationStrictly decodes annotations[key], if it is present. An unknown
// field is an error, because a misspelt requirement would otherwise be ignored.
func decodeAnnotationStrictly[T any](annotations map[string]string, key string) (value T, found bool, err error) {
	text, found := annotations[key]
	if !found {
		return value, false, nil
	}
	strictErrs, err := json.UnmarshalStrict([]byte(text), &value)
	if err := cmp.Or(err, errors.Join(strictErrs...)); err != nil {
		return value, true, apis.NewMalformedError(apis.NewAnnotationPath(key), err)
	}
	return value, true, nil
}

func parseHints(annotations map[string]string) (hints [kindCount]allocationHint, err error) {
	byType, _, err := decodeAnnotationStrictly[map[DeviceType]allocationHint](annotations, AnnotationHint)
	if err != nil {
		return hints, err
	}
	for _, t := range slices.Sorted(maps.Keys(byType)) {
		k, known := parseKind(t)
		if !known {
			return hints, field.NotSupported(apis.NewAnnotationPath(AnnotationHint), t, deviceTypeByKind[:])
		}
		hints[k] = byType[t]
		if err := hints[k].validateFields(getHintPath(k)); err != nil {
			return hints, err
		}
	}
	return hints, nil
}

func getHintPath(k deviceKind) *field.Path {
	return apis.NewAnnotationPath(AnnotationHint).Key(string(deviceTypeByKind[k]))
}

func (h *allocationHint) validateFields(path *field.Path) error {
	return errors.Join(
		apis.ValidateEmptyOrOneOf(path.Child("allocateStrategy"), h.AllocateStrategy, strategyAllMatchingDevices, strategyQuantityAsDeviceCount),
		apis.ValidateEmptyOrOneOf(path.Child("requiredTopologyScope"), h.RequiredTopologyScope, "Device", "PCIe", "NUMANode", "Node"),
		apis.ValidateEmptyOrOneOf(path.Child("exclusivePolicy"), h.ExclusivePolicy, exclusivePolicyDeviceLevel, exclusivePolicyPCIeLevel),
	)
}

// applyHint copies the fields of h that do not change the amounts to r.
func (r *deviceRequest) applyHint(k deviceKind, h *allocationHint) (err error) {
	r.requiresIdlePCIeSwitch = h.ExclusivePolicy == exclusivePolicyPCIeLevel
	if k == gpu {
		r.requiredTopologyLevel, r.requiresSingleDevice = topologyLevelByScopeName[h.RequiredTopologyScope], h.RequiredTopologyScope == "Device"
	}
	r.selector, err = compileSelector(h.Selector)
	if err != nil {
		return apis.NewMalformedError(getHintPath(k).Child("selector"), err)
	}
	r.vfSelector, err = compileSelector(h.VFSelector)
	if err != nil {
		return apis.NewMalformedError(getHintPath(k).Child("vfSelector"), err)
	}
	return nil
}

func compileSelector(s *metav1.LabelSelector) (labels.Selector, error) {
	if s == nil {
		return nil, nil
	}
	return metav1.LabelSelectorAsSelector(s)
}

func (p *Prepared) applyJointAnnotation(annotations map[string]string) error {
	spec, found, err := decodeAnnotationStrictly[jointAllocationSpec](annotations, AnnotationJoint)
	if !found || err != nil {
		return err
	}
	for _, t := range spec.DeviceTypes {
		k, known := parseKind(t)
		if known && p.requests[k].deviceCount > 0 && !p.requests[k].requestsAllMatchingDevices && !slices.Contains(p.jointlyAllocatedKinds, k) {
			p.jointlyAllocatedKinds = append(p.jointlyAllocatedKinds, k)
		}
	}
	if len(p.jointlyAllocatedKinds) < 2 {
		p.jointlyAllocatedKinds = nil
	}
	p.requiresSamePCIeSwitch = p.jointlyAllocatedKinds != nil && spec.RequiredScope == jointScopeSamePCIe
	return apis.ValidateEmptyOrOneOf(apis.NewAnnotationPath(AnnotationJoint).Child("requiredScope"), spec.RequiredScope, jointScopeSamePCIe)
}

func (p *Prepared) applyPartitionSpecAnnotation(annotations map[string]string) error {
	spec, found, err := decodeAnnotationStrictly[partitionSpec](annotations, AnnotationPartitionSpec)
	if !found || err != nil {
		return err
	}
	path := apis.NewAnnotationPath(AnnotationPartitionSpec)
	p.requiresPartitionTableEntry, p.requiresTopScorePartition = true, spec.AllocatePolicy == partitionPolicyRestricted
	p.minRingBusBandwidth, err = parseBandwidth(spec.RingBusBandwidth, path)
	return cmp.Or(err, apis.ValidateEmptyOrOneOf(path.Child("allocatePolicy"), spec.AllocatePolicy, "BestEffort", partitionPolicyRestricted))
}

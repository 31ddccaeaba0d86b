package manifest

import (
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	resourcev1alpha3 "k8s.io/api/resource/v1alpha3"
	resourcev1beta1 "k8s.io/api/resource/v1beta1"
	resourcev1beta2 "k8s.io/api/resource/v1beta2"
	"k8s.io/apimachinery/pkg/util/validation/field"
	beta1 "k8s.io/dynamic-resource-allocation/api/v1beta1"
	beta2 "k8s.io/dynamic-resource-allocation/api/v1beta2"

	"github.com/kallot/kallot/allocator"
)

// This file has the API server's validations without which a typo would silently
// change a result. Size limits are omitted, because the allocator has none, and the
// allocator compiles the selectors.

var (
	classKind         = newKindDecoder(resourceapi.SchemeGroupVersion, clusterScoped, validateDeviceClass)
	sliceKind         = newKindDecoder(resourceapi.SchemeGroupVersion, clusterScoped, validateResourceSlice)
	taintRuleKind     = newKindDecoder(resourceapi.SchemeGroupVersion, clusterScoped, validateDeviceTaintRule)
	claimKind         = newKindDecoder(resourceapi.SchemeGroupVersion, namespaced, defaultAndValidateClaim)
	claimTemplateKind = newKindDecoder(resourceapi.SchemeGroupVersion, namespaced, defaultAndValidateClaimTemplate)
)

var draKinds = []kindDecoder{
	classKind, sliceKind, taintRuleKind, claimKind, claimTemplateKind,

	newConvertingDecoder(classKind, resourcev1beta2.SchemeGroupVersion, beta2.Convert_v1beta2_DeviceClass_To_v1_DeviceClass),
	newConvertingDecoder(sliceKind, resourcev1beta2.SchemeGroupVersion, beta2.Convert_v1beta2_ResourceSlice_To_v1_ResourceSlice),
	newConvertingDecoder(taintRuleKind, resourcev1beta2.SchemeGroupVersion, beta2.Convert_v1beta2_DeviceTaintRule_To_v1_DeviceTaintRule),
	newConvertingDecoder(claimKind, resourcev1beta2.SchemeGroupVersion, beta2.Convert_v1beta2_ResourceClaim_To_v1_ResourceClaim),
	newConvertingDecoder(claimTemplateKind, resourcev1beta2.SchemeGroupVersion, beta2.Convert_v1beta2_ResourceClaimTemplate_To_v1_ResourceClaimTemplate),

	newConvertingDecoder(classKind, resourcev1beta1.SchemeGroupVersion, beta1.Convert_v1beta1_DeviceClass_To_v1_DeviceClass),
	newConvertingDecoder(sliceKind, resourcev1beta1.SchemeGroupVersion, beta1.Convert_v1beta1_ResourceSlice_To_v1_ResourceSlice),
	newConvertingDecoder(claimKind, resourcev1beta1.SchemeGroupVersion, beta1.Convert_v1beta1_ResourceClaim_To_v1_ResourceClaim),
	newConvertingDecoder(claimTemplateKind, resourcev1beta1.SchemeGroupVersion, beta1.Convert_v1beta1_ResourceClaimTemplate_To_v1_ResourceClaimTemplate),

	taintRuleKind.withVersion(resourcev1alpha3.SchemeGroupVersion),
}

func validateDeviceClass(class *resourceapi.DeviceClass) field.ErrorList {
	return validateSelectors(class.Spec.Selectors, field.NewPath("spec", "selectors"))
}

func validateDeviceTaintRule(rule *resourceapi.DeviceTaintRule) field.ErrorList {
	errs := validateTaintSelector(rule.Spec.DeviceSelector, field.NewPath("spec", "deviceSelector"))
	return append(errs, validateTaint(rule.Spec.Taint, field.NewPath("spec", "taint"))...)
}

func validateTaint(taint resourceapi.DeviceTaint, path *field.Path) field.ErrorList {
	return append(validateRequired(taint.Key, path, "key"), validateRequired(taint.Effect, path, "effect")...)
}

func validateResourceSlice(slice *resourceapi.ResourceSlice) field.ErrorList {
	spec, path := &slice.Spec, field.NewPath("spec")
	errs := slices.Concat(
		validateRequired(spec.Driver, path, "driver"),
		validateRequired(spec.Pool.Name, path, "pool.name"),
		validateRequired(spec.Pool.ResourceSliceCount, path, "pool.resourceSliceCount"),
	)
	devicesPath := path.Child("devices")
	for i := range spec.Devices {
		errs = append(errs, validateDevice(&spec.Devices[i], devicesPath.Index(i))...)
	}
	return errs
}

func validateDevice(device *resourceapi.Device, path *field.Path) field.ErrorList {
	errs := append(validateRequired(device.Name, path, "name"), validateCounterConsumption(device, path)...)
	for name, a := range device.Attributes {
		if countTrue(a.IntValue != nil, a.BoolValue != nil, a.StringValue != nil, a.VersionValue != nil,
			a.IntValues != nil, a.BoolValues != nil, a.StringValues != nil, a.VersionValues != nil) != 1 {
			errs = append(errs, field.Required(path.Child("attributes").Key(string(name)), "exactly one of int, bool, string, version or their lists"))
		}
	}
	for i, taint := range device.Taints {
		errs = append(errs, validateTaint(taint, path.Child("taints").Index(i))...)
	}
	return sortByField(errs)
}

func defaultAndValidateClaim(claim *resourceapi.ResourceClaim) field.ErrorList {
	claim.Spec = allocator.ApplyClaimDefaults(claim.Spec)
	return validateDeviceClaim(&claim.Spec.Devices, field.NewPath("spec", "devices"))
}

func defaultAndValidateClaimTemplate(template *resourceapi.ResourceClaimTemplate) field.ErrorList {
	template.Spec.Spec = allocator.ApplyClaimDefaults(template.Spec.Spec)
	return validateDeviceClaim(&template.Spec.Spec.Devices, field.NewPath("spec", "spec", "devices"))
}

func validateDeviceClaim(claim *resourceapi.DeviceClaim, path *field.Path) (errs field.ErrorList) {
	names := requestNames{}
	for i := range claim.Requests {
		errs = append(errs, validateRequest(&claim.Requests[i], names, path.Child("requests").Index(i))...)
	}
	for i, constraint := range claim.Constraints {
		path := path.Child("constraints").Index(i)
		if countTrue(constraint.MatchAttribute != nil, constraint.DistinctAttribute != nil) != 1 {
			errs = append(errs, field.Required(path, `exactly one of "matchAttribute" and "distinctAttribute"`))
		}
		errs = append(errs, names.validateReferences(constraint.Requests, path.Child("requests"))...)
	}
	for i, config := range claim.Config {
		errs = append(errs, names.validateReferences(config.Requests, path.Child("config").Index(i).Child("requests"))...)
	}
	return errs
}

// requestNames contains "request" and "request/subrequest" for one claim.
type requestNames map[string]bool

func (n requestNames) addAndValidateName(parentRequestPrefix, name string, path *field.Path) field.ErrorList {
	if n[parentRequestPrefix+name] {
		return field.ErrorList{field.Duplicate(path.Child("name"), name)}
	}
	n[parentRequestPrefix+name] = true
	return validateRequired(name, path, "name")
}

func (n requestNames) validateReferences(references []string, path *field.Path) (errs field.ErrorList) {
	for i, name := range references {
		if !n[name] {
			errs = append(errs, field.Invalid(path.Index(i), name, "the claim has no request of this name"))
		}
	}
	return errs
}

func validateRequest(request *resourceapi.DeviceRequest, names requestNames, path *field.Path) field.ErrorList {
	errs := names.addAndValidateName("", request.Name, path)
	if countTrue(request.Exactly != nil, len(request.FirstAvailable) > 0) != 1 {
		errs = append(errs, field.Required(path, `exactly one of "exactly" and "firstAvailable"`))
	}
	if r := request.Exactly; r != nil {
		errs = append(errs, requestFields{r.DeviceClassName, r.Selectors, r.AllocationMode, r.Count, r.Tolerations}.validateFields(path.Child("exactly"))...)
	}
	for i := range request.FirstAvailable {
		r, path := &request.FirstAvailable[i], path.Child("firstAvailable").Index(i)
		errs = append(errs, names.addAndValidateName(request.Name+"/", r.Name, path)...)
		errs = append(errs, requestFields{r.DeviceClassName, r.Selectors, r.AllocationMode, r.Count, r.Tolerations}.validateFields(path)...)
	}
	return errs
}

// requestFields contains the fields that an exact request and a subrequest share.
type requestFields struct {
	deviceClassName string
	selectors       []resourceapi.DeviceSelector
	mode            resourceapi.DeviceAllocationMode
	count           int64
	tolerations     []resourceapi.DeviceToleration
}

func (f requestFields) validateFields(path *field.Path) field.ErrorList {
	errs := slices.Concat(
		validateRequired(f.deviceClassName, path, "deviceClassName"),
		validateSelectors(f.selectors, path.Child("selectors")),
		validateOneOf(f.mode, path.Child("allocationMode"), resourceapi.DeviceAllocationModeExactCount, resourceapi.DeviceAllocationModeAll),
	)
	switch {
	case f.count < 0:
		errs = append(errs, field.Invalid(path.Child("count"), f.count, "must be greater than zero"))
	case f.mode != resourceapi.DeviceAllocationModeExactCount && f.count != 0:
		errs = append(errs, field.Invalid(path.Child("count"), f.count, "must be unset when allocationMode is All"))
	}
	for i := range f.tolerations {
		toleration, path := &f.tolerations[i], path.Child("tolerations").Index(i)
		errs = append(errs, validateOneOf(toleration.Operator, path.Child("operator"), resourceapi.DeviceTolerationOpEqual, resourceapi.DeviceTolerationOpExists)...)
	}
	return errs
}

func validateSelectors(selectors []resourceapi.DeviceSelector, path *field.Path) (errs field.ErrorList) {
	for i, selector := range selectors {
		if selector.CEL == nil || strings.TrimSpace(selector.CEL.Expression) == "" {
			errs = append(errs, field.Required(path.Index(i).Child("cel", "expression"), ""))
		}
	}
	return errs
}

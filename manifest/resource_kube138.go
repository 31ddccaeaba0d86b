//go:build !kube137

package manifest

import (
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// kubernetesMinor is the Kubernetes version whose API types this build decodes.
const kubernetesMinor = "1.38"

// validateCounterConsumption checks that each counter that device consumes has
// exactly one of value and valueFrom.
func validateCounterConsumption(device *resourceapi.Device, path *field.Path) (errs field.ErrorList) {
	for i, consumption := range device.ConsumesCounters {
		for name, requirement := range consumption.Counters {
			getPath := func() *field.Path { return path.Child("consumesCounters").Index(i).Child("counters").Key(name) }
			switch {
			case (requirement.Value == nil) == (requirement.ValueFrom == nil):
				errs = append(errs, field.Required(getPath(), `exactly one of "value" and "valueFrom"`))
			case requirement.ValueFrom != nil && requirement.ValueFrom.CapacityName == "":
				errs = append(errs, field.Required(getPath().Child("valueFrom", "capacityName"), ""))
			}
		}
	}
	return errs
}

// validateTaintSelector checks the field all of selector, which may be nil. Without
// the check, "all: false" would select every device.
func validateTaintSelector(selector *resourceapi.DeviceTaintSelector, path *field.Path) field.ErrorList {
	switch {
	case selector == nil || selector.All == nil:
	case !*selector.All:
		return field.ErrorList{field.Invalid(path.Child("all"), false, "must be true or unset")}
	case selector.Driver != nil || selector.Pool != nil || selector.Device != nil:
		return field.ErrorList{field.Forbidden(path.Child("all"), "must not be combined with driver, pool or device")}
	}
	return nil
}

// checkUnknownFieldIsIgnorable returns nil, because every field that is known to be
// unsafe to ignore is in the 1.38 API.
func checkUnknownFieldIsIgnorable(_, _ string) error { return nil }

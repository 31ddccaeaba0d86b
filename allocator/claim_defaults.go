package allocator

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// ApplyClaimDefaults returns spec with the defaults of the API server: allocationMode
// ExactCount, count 1 in that mode, and the toleration operator Equal. Call it for a
// claim or template that was built in code, because allocation requires these fields.
//
// It does not modify spec. The result shares memory with it, and nothing is allocated
// if no default is missing.
func ApplyClaimDefaults(spec resourceapi.ResourceClaimSpec) resourceapi.ResourceClaimSpec {
	if !slices.ContainsFunc(spec.Devices.Requests, lacksRequestDefaults) {
		return spec
	}
	defaulted := spec.DeepCopy()
	for _, request := range defaulted.Devices.Requests {
		if exact := request.Exactly; exact != nil {
			setOptionDefaults(&exact.AllocationMode, &exact.Count, exact.Tolerations)
		}
		for i := range request.FirstAvailable {
			subrequest := &request.FirstAvailable[i]
			setOptionDefaults(&subrequest.AllocationMode, &subrequest.Count, subrequest.Tolerations)
		}
	}
	return *defaulted
}

func lacksRequestDefaults(request resourceapi.DeviceRequest) bool {
	if exact := request.Exactly; exact != nil && lacksOptionDefaults(exact.AllocationMode, exact.Count, exact.Tolerations) {
		return true
	}
	return slices.ContainsFunc(request.FirstAvailable, func(subrequest resourceapi.DeviceSubRequest) bool {
		return lacksOptionDefaults(subrequest.AllocationMode, subrequest.Count, subrequest.Tolerations)
	})
}

func lacksOptionDefaults(mode resourceapi.DeviceAllocationMode, count int64, tolerations []resourceapi.DeviceToleration) bool {
	return mode == "" || mode == resourceapi.DeviceAllocationModeExactCount && count == 0 ||
		slices.ContainsFunc(tolerations, func(t resourceapi.DeviceToleration) bool { return t.Operator == "" })
}

func setOptionDefaults(mode *resourceapi.DeviceAllocationMode, count *int64, tolerations []resourceapi.DeviceToleration) {
	*mode = cmp.Or(*mode, resourceapi.DeviceAllocationModeExactCount)
	if *mode == resourceapi.DeviceAllocationModeExactCount {
		*count = cmp.Or(*count, 1)
	}
	for i := range tolerations {
		tolerations[i].Operator = cmp.Or(tolerations[i].Operator, resourceapi.DeviceTolerationOpEqual)
	}
}

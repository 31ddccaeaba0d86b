//go:build !kube137

package dracompat

import resourceapi "k8s.io/api/resource/v1"

// GetExtendedResourceCapacity returns spec.extendedResourceRequest.capacity of class, or nil.
func GetExtendedResourceCapacity(class *resourceapi.DeviceClass) *resourceapi.CapacityRequirements {
	if request := class.Spec.ExtendedResourceRequest; request != nil {
		return request.Capacity
	}
	return nil
}

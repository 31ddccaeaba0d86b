//go:build kube137

package dracompat

import resourceapi "k8s.io/api/resource/v1"

// GetExtendedResourceCapacity returns nil: Kubernetes 1.37 has no spec.extendedResourceRequest.
func GetExtendedResourceCapacity(*resourceapi.DeviceClass) *resourceapi.CapacityRequirements {
	return nil
}

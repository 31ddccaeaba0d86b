package allocator

import (
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/dracompat"
)

// getMissingGate returns a feature gate that is off and that slice needs, or "".
// Kubernetes ignores such a slice.
func getMissingGate(features Features, slice *dracompat.Slice) string {
	if !features.PartitionableDevices && (slice.Spec.PerDeviceNodeSelection != nil || len(slice.Spec.SharedCounters) > 0) {
		return gatePartitionableDevices
	}
	return getMissingCounterGate(features, slice)
}

// getMissingCounterGate is getMissingGate for the gates that also apply when
// Kubernetes counts a pool's slices on other nodes.
func getMissingCounterGate(features Features, slice *dracompat.Slice) string {
	switch {
	case dracompat.SupportsSharedConsumableCapacity && !dracompat.IsSharedConsumableCapacityEnabled(features) && usesSharedConsumableCapacity(slice):
		return gateSharedConsumableCapacity
	case !features.CompatibilityGroups && hasCompatibilityGroups(slice):
		return gateCompatibilityGroups
	}
	return ""
}

func hasCompatibilityGroups(slice *dracompat.Slice) bool {
	for i := range slice.Spec.Devices {
		for j := range slice.Spec.Devices[i].ConsumesCounters {
			if len(slice.Spec.Devices[i].ConsumesCounters[j].CompatibilityGroups) > 0 {
				return true
			}
		}
	}
	return false
}

// usesSharedConsumableCapacity reports whether slice has a consumptionPolicy or a valueFrom.
func usesSharedConsumableCapacity(slice *dracompat.Slice) bool {
	for i := range slice.Spec.SharedCounters {
		for _, counter := range slice.Spec.SharedCounters[i].Counters {
			if dracompat.GetConsumptionPolicy(&counter) != nil {
				return true
			}
		}
	}
	for i := range slice.Spec.Devices {
		if hasCounterDependingOnCapacity(&slice.Spec.Devices[i], func(resourceapi.QualifiedName) bool { return true }) {
			return true
		}
	}
	return false
}

// hasCounterDependingOnCapacity reports whether matchesCapacityName is true for the capacityName of some valueFrom of device.
func hasCounterDependingOnCapacity(device *dracompat.Device, matchesCapacityName func(resourceapi.QualifiedName) bool) bool {
	for i := range device.ConsumesCounters {
		for _, requirement := range device.ConsumesCounters[i].Counters {
			if name, ok := dracompat.GetSourceCapacityName(&requirement); ok && matchesCapacityName(name) {
				return true
			}
		}
	}
	return false
}

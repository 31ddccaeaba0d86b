package featuregate

import "k8s.io/apimachinery/pkg/util/sets"

// FeaturesAll has every feature on. It is a variable because upstream's
// FeaturesAll is one; treat it as a constant.
var FeaturesAll = FromGates(func(string) bool { return true })

// Default returns the features of a scheduler that was given no feature gates:
// of Kubernetes 1.38, or of 1.37 under the build tag kube137.
func Default() Features {
	features := Features{
		AdminAccess:            true,
		ConsumableCapacity:     true,
		DeviceBindingAndStatus: true,
		DeviceTaints:           true,
		PartitionableDevices:   true,
		PrioritizedList:        true,
	}
	features.setVersionSpecificDefaults()
	return features
}

// Set returns the names of the features that are on, as upstream writes them.
// DeviceBindingAndStatus is "DRADeviceBindingConditions", or under the build tag
// kube137 the names of both of its gates, joined by "+".
func (f Features) Set() sets.Set[string] {
	names := sets.New[string]()
	for _, binding := range f.listGateBindings() {
		switch {
		case !*binding.enabled:
		case binding.joinedGateNames == deviceBindingGateNames:
			names.Insert(deviceBindingFeatureName)
		default:
			names.Insert(binding.joinedGateNames)
		}
	}
	return names
}

const deviceBindingGateNames = "DRADeviceBindingConditions+DRAResourceClaimDeviceStatus"

// A featureGateBinding links a field of Features to the gates that it needs.
type featureGateBinding struct {
	joinedGateNames string // joined by "+"
	enabled         *bool
}

func (f *Features) listGateBindings() []featureGateBinding {
	return f.appendVersionSpecificBindings([]featureGateBinding{
		{"DRAAdminAccess", &f.AdminAccess},
		{"DRADeviceCompatibilityGroups", &f.CompatibilityGroups},
		{"DRAConsumableCapacity", &f.ConsumableCapacity},
		{"DRADerivedAttributes", &f.DerivedAttributes},
		{deviceBindingGateNames, &f.DeviceBindingAndStatus},
		{"DRADeviceTaints", &f.DeviceTaints},
		{"DRAFractionalCapacityRange", &f.FractionalCapacityRange},
		{"DRAListTypeAttributes", &f.ListTypeAttributes},
		{"DRAOptionalNodeOperations", &f.OptionalNodeOperations},
		{"DRAPartitionableDevices", &f.PartitionableDevices},
		{"DRAPrioritizedList", &f.PrioritizedList},
	})
}

//go:build kube137

package featuregate

// Features selects the optional parts of allocation. The zero value has all of
// them off.
//
// The fields match those of Features in
// k8s.io/dynamic-resource-allocation/structured in name and order, so each type
// converts to the other.
type Features struct {
	// AdminAccess allows requests for devices that are in use (gate
	// DRAAdminAccess).
	AdminAccess bool
	// CompatibilityGroups restricts which devices may consume one counter set
	// together (gate DRADeviceCompatibilityGroups).
	CompatibilityGroups bool
	// ConsumableCapacity allows several claims to share the capacity of a
	// device, and distinctAttribute constraints (gate DRAConsumableCapacity).
	ConsumableCapacity bool
	// DerivedAttributes allows a request to compute the attributes that
	// constraints compare (gate DRADerivedAttributes).
	DerivedAttributes bool
	// DeviceBindingAndStatus allows devices with binding conditions. It needs
	// both DRADeviceBindingConditions and DRAResourceClaimDeviceStatus.
	DeviceBindingAndStatus bool
	// DeviceTaints excludes tainted devices from requests that do not tolerate
	// the taint (gate DRADeviceTaints).
	DeviceTaints bool
	// FractionalCapacityRange allows fractions in the range of a capacity's
	// request policy (gate DRAFractionalCapacityRange).
	FractionalCapacityRange bool
	// ListTypeAttributes allows attributes whose value is a list (gate
	// DRAListTypeAttributes).
	ListTypeAttributes bool
	// OptionalNodeOperations allows slices whose devices skip preparation on
	// the node (gate DRAOptionalNodeOperations).
	OptionalNodeOperations bool
	// PartitionableDevices allows devices that consume shared counters, and
	// node selection per device (gate DRAPartitionableDevices).
	PartitionableDevices bool
	// PrioritizedList allows firstAvailable requests (gate DRAPrioritizedList).
	PrioritizedList bool
}

// deviceBindingFeatureName is the element of [Features.Set] for DeviceBindingAndStatus.
const deviceBindingFeatureName = deviceBindingGateNames

// setVersionSpecificDefaults enables the features that only this minor has on by default.
func (f *Features) setVersionSpecificDefaults() {}

// appendVersionSpecificBindings appends the features that only this minor has.
func (f *Features) appendVersionSpecificBindings(bindings []featureGateBinding) []featureGateBinding {
	return bindings
}

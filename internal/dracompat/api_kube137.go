//go:build kube137

package dracompat

import (
	"cmp"
	"hash/maphash"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/utils/ptr"
)

const isKube138 = false

// The types that the allocator reads.
type (
	// Slice is a ResourceSlice in the form that NewAllocator takes.
	Slice = resourceapi.ResourceSlice
	// Device is a device of a Slice.
	Device = resourceapi.Device
	// CounterSet is a counter set of a Slice.
	CounterSet = resourceapi.CounterSet
	// CounterConsumption is what a Device consumes of one CounterSet.
	CounterConsumption = resourceapi.DeviceCounterConsumption
	// CounterRequirement is what a Device consumes of one counter.
	CounterRequirement = resourceapi.Counter
	// Name is the name of a driver, pool, device or counter set in a Slice.
	Name = string
	// CapacityName is the key of a capacity in the allocated state.
	CapacityName = resourceapi.QualifiedName
	// AttributeValue is the value of a device's attribute, or of a derived attribute.
	AttributeValue = resourceapi.DeviceAttribute
)

// ConvertSlice returns slice, which needs no conversion.
func ConvertSlice(slice *resourceapi.ResourceSlice) (*Slice, error) { return slice, nil }

// MakeName converts text to a Name.
func MakeName(text string) Name { return text }

// FormatName converts name to a string.
func FormatName(name Name) string { return name }

// HashName returns a hash of name.
func HashName(seed maphash.Seed, name Name) uint64 { return maphash.String(seed, name) }

// InternName returns name as a UniqueString. It reuses likelyResult if that equals name.
func InternName(name Name, likelyResult draapi.UniqueString) draapi.UniqueString {
	if likelyResult != draapi.NullUniqueString && likelyResult.String() == name {
		return likelyResult
	}
	return draapi.MakeUniqueString(name)
}

// IsForAllNodes returns spec.allNodes of slice.
func IsForAllNodes(slice *Slice) bool { return ptr.Deref(slice.Spec.AllNodes, false) }

// BindsToNode returns bindsToNode of device.
func BindsToNode(device *Device) bool { return ptr.Deref(device.BindsToNode, false) }

// An AttributeName is the name of an attribute, decoded for lookups.
type AttributeName struct {
	domain                    string
	identifier, qualifiedName resourceapi.QualifiedName
}

// ParseAttributeName decodes the attribute name of a constraint.
func ParseAttributeName(name resourceapi.FullyQualifiedName) AttributeName {
	domain, identifier, hasDomain := strings.Cut(string(name), "/")
	if !hasDomain {
		identifier = domain
	}
	return AttributeName{domain, resourceapi.QualifiedName(identifier), resourceapi.QualifiedName(name)}
}

// LookupAttribute returns the named attribute of a device of driver.
func LookupAttribute(device *Device, driver Name, name *AttributeName) (AttributeValue, bool) {
	attribute, ok := device.Attributes[name.qualifiedName]
	if !ok && name.domain == driver { // A driver may omit its own domain.
		attribute, ok = device.Attributes[name.identifier]
	}
	return attribute, ok
}

// AppendScalars appends the values of attribute, and returns its shape. allowsLists is
// the ListTypeAttributes feature, without which the list fields are ignored.
func AppendScalars(scalars []Scalar, attribute AttributeValue, allowsLists bool) ([]Scalar, AttributeShape) {
	switch {
	case allowsLists && len(attribute.IntValues) > 0:
		return appendList(scalars, attribute.IntValues, makeIntScalar)
	case allowsLists && len(attribute.BoolValues) > 0:
		return appendList(scalars, attribute.BoolValues, makeBoolScalar)
	case allowsLists && len(attribute.StringValues) > 0:
		return appendList(scalars, attribute.StringValues, makeStringScalar)
	case allowsLists && len(attribute.VersionValues) > 0:
		return appendList(scalars, attribute.VersionValues, makeVersionScalar)
	case attribute.StringValue != nil:
		return append(scalars, makeStringScalar(*attribute.StringValue)), ScalarValue
	case attribute.IntValue != nil:
		return append(scalars, makeIntScalar(*attribute.IntValue)), ScalarValue
	case attribute.BoolValue != nil:
		return append(scalars, makeBoolScalar(*attribute.BoolValue)), ScalarValue
	case attribute.VersionValue != nil:
		return append(scalars, makeVersionScalar(*attribute.VersionValue)), ScalarValue
	}
	return scalars, UnsupportedValue
}

// MayHaveCapacity reports whether device may have a capacity.
func MayHaveCapacity(device *Device) bool { return device.Capacity != nil }

// AreCapacitiesPolicyFreeAndNonNegative reports whether no capacity of device has a requestPolicy or a
// negative value. A request without capacity requirements then always gets it whole.
func AreCapacitiesPolicyFreeAndNonNegative(device *Device) bool {
	for _, capacity := range device.Capacity {
		if !isNonNegativeWithoutPolicy(&capacity.Value, capacity.RequestPolicy) {
			return false
		}
	}
	return true
}

// AppendCapacities appends the capacities of device, in any order.
func AppendCapacities(capacities []Capacity, device *Device) []Capacity {
	for name, capacity := range device.Capacity {
		capacities = append(capacities, Capacity{Name: name, Value: capacity.Value, Policy: capacity.RequestPolicy})
	}
	return capacities
}

// ParseCapacityName returns name, because 1.37 compares names as written.
func ParseCapacityName(name resourceapi.QualifiedName) CapacityName { return name }

// QualifyCapacityName returns name, because 1.37 compares names as written.
func QualifyCapacityName(name CapacityName, _ Name) CapacityName { return name }

// CompareCapacityNames orders capacity names alphabetically.
func CompareCapacityNames(a, b CapacityName) int { return cmp.Compare(a, b) }

// FormatCapacityNameAsInSlice returns the name of capacity in the form that its slice uses.
func FormatCapacityNameAsInSlice(capacity *Capacity) resourceapi.QualifiedName { return capacity.Name }

// GetConsumptionPolicy returns nil, because 1.37 has no consumptionPolicy.
func GetConsumptionPolicy(*resourceapi.Counter) *resourceapi.CapacityRequestPolicy { return nil }

// GetFixedAmount returns value of requirement.
func GetFixedAmount(requirement *CounterRequirement) *resource.Quantity { return &requirement.Value }

// GetSourceCapacityName returns false, because 1.37 has no valueFrom.
func GetSourceCapacityName(*CounterRequirement) (resourceapi.QualifiedName, bool) {
	return "", false
}

// MakeCounterRequirement returns a requirement for a fixed amount.
func MakeCounterRequirement(value resource.Quantity) CounterRequirement {
	return CounterRequirement{Value: value}
}

//go:build !kube137

package dracompat

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/blang/semver/v4"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	draapi "k8s.io/dynamic-resource-allocation/api"
)

const isKube138 = true

// The types that the allocator reads.
type (
	// Slice is a ResourceSlice in the form that NewAllocator takes.
	Slice = draapi.ResourceSlice
	// Device is a device of a Slice.
	Device = draapi.Device
	// CounterSet is a counter set of a Slice.
	CounterSet = draapi.CounterSet
	// CounterConsumption is what a Device consumes of one CounterSet.
	CounterConsumption = draapi.DeviceCounterConsumption
	// CounterRequirement is what a Device consumes of one counter.
	CounterRequirement = resourceapi.CounterRequirement
	// Name is the name of a driver, pool, device or counter set in a Slice.
	Name = draapi.UniqueString
	// CapacityName is the key of a capacity in the allocated state.
	CapacityName = draapi.FullyQualifiedName
	// AttributeValue is the value of a device's attribute, or of a derived attribute.
	AttributeValue = any
)

// ConvertSlice returns slice as a Slice, which may share memory with it.
func ConvertSlice(slice *resourceapi.ResourceSlice) (*Slice, error) {
	converted := new(Slice)
	if err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(slice, converted, nil); err != nil {
		return nil, fmt.Errorf("slice %s: %w", slice.Name, err)
	}
	return converted, nil
}

// MakeName converts text to a Name.
func MakeName(text string) Name {
	if text == "" {
		return draapi.NullUniqueString // as ConvertSlice does
	}
	return draapi.MakeUniqueString(text)
}

// FormatName converts name to a string.
func FormatName(name Name) string { return name.String() }

// HashName returns a hash of name.
func HashName(seed maphash.Seed, name Name) uint64 { return maphash.Comparable(seed, name) }

// InternName returns name, which is already a UniqueString.
func InternName(name Name, _ draapi.UniqueString) draapi.UniqueString { return name }

// IsForAllNodes returns spec.allNodes of slice.
func IsForAllNodes(slice *Slice) bool { return slice.Spec.AllNodes }

// BindsToNode returns bindsToNode of device.
func BindsToNode(device *Device) bool { return device.BindsToNode }

// An AttributeName is the name of an attribute, decoded for lookups.
type AttributeName struct{ name draapi.FullyQualifiedName }

// MakeAttributeName returns the name domain/identifier.
func MakeAttributeName(domain, identifier string) AttributeName {
	return AttributeName{draapi.FullyQualifiedName{Domain: draapi.MakeUniqueString(domain), Identifier: draapi.MakeUniqueString(identifier)}}
}

// ParseAttributeName decodes the attribute name of a constraint.
func ParseAttributeName(name resourceapi.FullyQualifiedName) AttributeName {
	domain, identifier, _ := strings.Cut(string(name), "/")
	return MakeAttributeName(domain, identifier)
}

// LookupAttribute returns the named attribute of a device of driver.
func LookupAttribute(device *Device, _ Name, name *AttributeName) (AttributeValue, bool) {
	return device.Attributes.Lookup(name.name)
}

// AppendScalars appends the values of attribute, and returns its shape. The
// third parameter is the ListTypeAttributes feature.
func AppendScalars(scalars []Scalar, attribute AttributeValue, _ bool) ([]Scalar, AttributeShape) {
	makeVersion := func(version semver.Version) Scalar { return makeVersionScalar(version.String()) }
	switch value := attribute.(type) {
	case string:
		return append(scalars, makeStringScalar(value)), ScalarValue
	case int64:
		return append(scalars, makeIntScalar(value)), ScalarValue
	case bool:
		return append(scalars, makeBoolScalar(value)), ScalarValue
	case semver.Version:
		return append(scalars, makeVersion(value)), ScalarValue
	case []string:
		return appendList(scalars, value, makeStringScalar)
	case []int64:
		return appendList(scalars, value, makeIntScalar)
	case []bool:
		return appendList(scalars, value, makeBoolScalar)
	case []semver.Version:
		return appendList(scalars, value, makeVersion)
	}
	return scalars, UnsupportedValue
}

// MayHaveCapacity reports whether device may have a capacity.
func MayHaveCapacity(device *Device) bool { return device.Capacity.Nested != nil }

// AreCapacitiesPolicyFreeAndNonNegative reports whether no capacity of device has a requestPolicy or a
// negative value. A request without capacity requirements then always gets it whole.
func AreCapacitiesPolicyFreeAndNonNegative(device *Device) bool {
	for _, byIdentifier := range device.Capacity.Nested {
		for _, capacity := range byIdentifier {
			if !isNonNegativeWithoutPolicy(&capacity.Value, capacity.RequestPolicy) {
				return false
			}
		}
	}
	return true
}

// AppendCapacities appends the capacities of device, in any order.
func AppendCapacities(capacities []Capacity, device *Device) []Capacity {
	for domain, byIdentifier := range device.Capacity.Nested {
		for identifier, capacity := range byIdentifier {
			capacities = append(capacities, Capacity{
				Name:                   CapacityName{Domain: domain, Identifier: identifier},
				Value:                  capacity.Value,
				Policy:                 capacity.RequestPolicy,
				IsDomainOmittedInSlice: domain == device.Capacity.DriverName && !device.Capacity.DriverNameQualifiedIDs.Has(identifier),
			})
		}
	}
	return capacities
}

// ParseCapacityName decodes name. [QualifyCapacityName] supplies a missing domain.
func ParseCapacityName(name resourceapi.QualifiedName) CapacityName {
	return draapi.MakeFullyQualifiedName(name, draapi.NullUniqueString, draapi.MakeUniqueString)
}

// QualifyCapacityName returns the capacity that name means for a device of driver.
func QualifyCapacityName(name CapacityName, driver Name) CapacityName {
	if name.Domain == draapi.NullUniqueString {
		name.Domain = driver
	}
	return name
}

// CompareCapacityNames orders capacity names alphabetically.
func CompareCapacityNames(a, b CapacityName) int {
	if a.Domain != b.Domain {
		return cmp.Compare(a.Domain.String(), b.Domain.String())
	}
	return cmp.Compare(a.Identifier.String(), b.Identifier.String())
}

// FormatCapacityNameAsInSlice returns the name of capacity in the form that its slice uses.
func FormatCapacityNameAsInSlice(capacity *Capacity) resourceapi.QualifiedName {
	if capacity.IsDomainOmittedInSlice {
		return resourceapi.QualifiedName(capacity.Name.Identifier.String())
	}
	return resourceapi.QualifiedName(capacity.Name.String())
}

// GetConsumptionPolicy returns consumptionPolicy of counter.
func GetConsumptionPolicy(counter *resourceapi.Counter) *resourceapi.CapacityRequestPolicy {
	return counter.ConsumptionPolicy
}

// GetFixedAmount returns value of requirement, which may be nil.
func GetFixedAmount(requirement *CounterRequirement) *resource.Quantity { return requirement.Value }

// GetSourceCapacityName returns valueFrom.capacityName of requirement, if valueFrom is set.
func GetSourceCapacityName(requirement *CounterRequirement) (resourceapi.QualifiedName, bool) {
	if requirement.ValueFrom == nil {
		return "", false
	}
	return requirement.ValueFrom.CapacityName, true
}

// MakeCounterRequirement returns a requirement for a fixed amount.
func MakeCounterRequirement(value resource.Quantity) CounterRequirement {
	return CounterRequirement{Value: &value}
}

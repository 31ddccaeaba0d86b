//go:build !kube137

package dracompat

import (
	"sync"

	"github.com/blang/semver/v4"
	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
)

// A SliceConverter converts slices as [ConvertSlice] does, but their devices share equal
// attributes and capacities. Devices of one model differ in little more than a UUID, so
// this saves most of the memory. LookupUniqueString of a result may find only the driver.
//
// The zero value is ready to use, and it is safe for concurrent use.
type SliceConverter struct {
	mutex               sync.Mutex
	attributeMapBuilder nestedMapBuilder[attributeValueKey, AttributeValue]
	capacityMapBuilder  nestedMapBuilder[resourceapi.DeviceCapacity, *draapi.DeviceCapacity]
	deviceBuffer        []resourceapi.Device
}

// An attributeValueKey identifies the value of an attribute.
type attributeValueKey struct {
	// scalar has the verbatim text of a version.
	scalar Scalar
	// nonScalarAttribute is a copy of an attribute without a single value, so no two such keys are equal.
	nonScalarAttribute *resourceapi.DeviceAttribute
}

// ConvertSlice returns slice as a Slice, which may share memory with it.
func (c *SliceConverter) ConvertSlice(slice *resourceapi.ResourceSlice) (*Slice, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	// Kubernetes converts the other fields, so none that it adds later is lost.
	withoutAttributesAndCapacities := *slice
	if len(slice.Spec.Devices) > 0 {
		c.deviceBuffer = append(c.deviceBuffer[:0], slice.Spec.Devices...)
		defer clear(c.deviceBuffer)
		withoutAttributesAndCapacities.Spec.Devices = c.deviceBuffer
	}
	for i := range withoutAttributesAndCapacities.Spec.Devices {
		withoutAttributesAndCapacities.Spec.Devices[i].Attributes = nil
		withoutAttributesAndCapacities.Spec.Devices[i].Capacity = nil
	}
	converted, err := ConvertSlice(&withoutAttributesAndCapacities)
	if err != nil {
		return nil, err
	}
	driver := draapi.MakeUniqueString(slice.Spec.Driver)
	for i := range converted.Spec.Devices {
		if !c.tryConvertAttributesAndCapacities(driver, &slice.Spec.Devices[i], &converted.Spec.Devices[i]) {
			return ConvertSlice(slice)
		}
	}
	return &Slice{ObjectMeta: converted.ObjectMeta, Spec: converted.Spec}, nil
}

// tryConvertAttributesAndCapacities sets the attributes and capacities of target. It returns false if source has
// an invalid attribute.
func (c *SliceConverter) tryConvertAttributesAndCapacities(driver Name, source *resourceapi.Device, target *Device) bool {
	if source.Attributes != nil {
		if !c.tryStartMapWithAttributes(driver, source.Attributes) {
			return false
		}
		built := c.attributeMapBuilder.buildMap()
		target.Attributes = draapi.DeviceAttributes{Nested: built.byDomain, DriverNameQualifiedIDs: built.identifiersWithExplicitDriverDomain, DriverName: driver}
	}
	if source.Capacity != nil {
		c.startMapWithCapacities(driver, source.Capacity)
		built := c.capacityMapBuilder.buildMap()
		target.Capacity = draapi.DeviceCapacities{Nested: built.byDomain, DriverNameQualifiedIDs: built.identifiersWithExplicitDriverDomain, DriverName: driver}
	}
	return true
}

// tryStartMapWithAttributes returns false if an attribute is invalid.
func (c *SliceConverter) tryStartMapWithAttributes(driver Name, attributes map[resourceapi.QualifiedName]resourceapi.DeviceAttribute) bool {
	c.attributeMapBuilder.startMap(driver)
	for name, attribute := range attributes {
		var key attributeValueKey
		switch {
		case attribute.IntValue != nil:
			key.scalar = makeIntScalar(*attribute.IntValue)
		case attribute.BoolValue != nil:
			key.scalar = makeBoolScalar(*attribute.BoolValue)
		case attribute.StringValue != nil:
			key.scalar = makeStringScalar(*attribute.StringValue)
		case attribute.VersionValue != nil:
			key.scalar = Scalar{Kind: VersionKind, Text: *attribute.VersionValue}
		default:
			key.nonScalarAttribute = new(attribute)
		}
		if !c.attributeMapBuilder.tryAddEntry(name, key, attributeValueKey.makeAttribute) {
			return false
		}
	}
	return true
}

func (k attributeValueKey) makeAttribute() (attribute AttributeValue, isValid bool) {
	switch {
	case k.nonScalarAttribute != nil:
		return makeListAttribute(k.nonScalarAttribute)
	case k.scalar.Kind == IntKind:
		return k.scalar.Number, true
	case k.scalar.Kind == BoolKind:
		return k.scalar.Number != 0, true
	case k.scalar.Kind == StringKind:
		return k.scalar.Text, true
	}
	version, err := semver.Parse(k.scalar.Text)
	return version, err == nil
}

func makeListAttribute(source *resourceapi.DeviceAttribute) (attribute AttributeValue, isValid bool) {
	switch {
	case len(source.IntValues) > 0:
		return source.IntValues, true
	case len(source.BoolValues) > 0:
		return source.BoolValues, true
	case len(source.StringValues) > 0:
		return source.StringValues, true
	}
	versions := make([]semver.Version, len(source.VersionValues))
	for i, text := range source.VersionValues {
		var err error
		if versions[i], err = semver.Parse(text); err != nil {
			return nil, false
		}
	}
	return versions, len(versions) > 0
}

func (c *SliceConverter) startMapWithCapacities(driver Name, capacities map[resourceapi.QualifiedName]resourceapi.DeviceCapacity) {
	c.capacityMapBuilder.startMap(driver)
	for name, capacity := range capacities {
		c.capacityMapBuilder.tryAddEntry(name, capacity, func(capacity resourceapi.DeviceCapacity) (*draapi.DeviceCapacity, bool) {
			return &draapi.DeviceCapacity{Value: capacity.Value, RequestPolicy: capacity.RequestPolicy}, true
		})
	}
}

package compactslice

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync/atomic"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// A Compactor creates Slices. The zero value is ready to use, and it is safe for concurrent use.
type Compactor struct {
	// attributeCache is direct-mapped by hashAttribute. A collision costs only an allocation.
	attributeCache [4096]atomic.Pointer[Attribute]
}

// CompactObject returns a [Slice] if obj is a ResourceSlice, and otherwise obj. The result
// shares memory with obj, which is not modified.
func (c *Compactor) CompactObject(obj runtime.Object) runtime.Object {
	slice, ok := obj.(*resourceapi.ResourceSlice)
	if !ok {
		return obj
	}
	compact := &Slice{ResourceSlice: *slice, AttributesByDevice: make([][]*Attribute, len(slice.Spec.Devices))}
	compact.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for i := range compact.Spec.Devices {
		device := &compact.Spec.Devices[i]
		if device.Attributes == nil {
			continue
		}
		attributes := make([]*Attribute, 0, len(device.Attributes))
		for name, value := range device.Attributes {
			attributes = append(attributes, c.internAttribute(name, &value))
		}
		slices.SortFunc(attributes, func(a, b *Attribute) int { return cmp.Compare(a.Name, b.Name) })
		compact.AttributesByDevice[i], device.Attributes = attributes, nil
	}
	return compact
}

func (c *Compactor) internAttribute(name resourceapi.QualifiedName, value *resourceapi.DeviceAttribute) *Attribute {
	slot := &c.attributeCache[hashAttribute(name, value)%uint64(len(c.attributeCache))]
	attribute := slot.Load()
	if attribute == nil || attribute.Name != name || !areEqualScalars(&attribute.Value, value) {
		attribute = &Attribute{name, *value}
		slot.Store(attribute)
	}
	return attribute
}

var attributeHashSeed = maphash.MakeSeed()

func hashAttribute(name resourceapi.QualifiedName, value *resourceapi.DeviceAttribute) uint64 {
	hash := maphash.String(attributeHashSeed, string(name)) + uint64(ptr.Deref(value.IntValue, 0))
	if text := cmp.Or(value.StringValue, value.VersionValue); text != nil {
		hash += maphash.String(attributeHashSeed, *text)
	}
	if ptr.Deref(value.BoolValue, false) {
		hash++
	}
	return hash
}

// areEqualScalars reports whether a and b are equal, and neither has a list.
func areEqualScalars(a, b *resourceapi.DeviceAttribute) bool {
	return ptr.Equal(a.StringValue, b.StringValue) && ptr.Equal(a.VersionValue, b.VersionValue) &&
		ptr.Equal(a.IntValue, b.IntValue) && ptr.Equal(a.BoolValue, b.BoolValue) && !hasList(a) && !hasList(b)
}

func hasList(value *resourceapi.DeviceAttribute) bool {
	return value.IntValues != nil || value.BoolValues != nil || value.StringValues != nil || value.VersionValues != nil
}

// Package compactslice stores ResourceSlices in a fraction of their memory. The attribute map of
// a device takes 1 to 3 KiB, and a unique value such as a UUID prevents devices from sharing one.
// The command therefore compacts each slice as it is decoded, and the packages that read
// attributes expand one slice at a time.
package compactslice

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Slice is a ResourceSlice whose devices share equal attributes. It is for reading only. Its
// fields are exported because equality.Semantic cannot compare other fields.
type Slice struct {
	// ResourceSlice has all fields except spec.devices[].attributes.
	resourceapi.ResourceSlice
	// AttributesByDevice has the attributes of each device, sorted by name.
	AttributesByDevice [][]*Attribute
}

// An Attribute is one entry of spec.devices[].attributes.
type Attribute struct {
	Name  resourceapi.QualifiedName
	Value resourceapi.DeviceAttribute
}

// DeepCopyObject implements runtime.Object. The copy is expanded.
func (s *Slice) DeepCopyObject() runtime.Object { return s.expandAttributes().DeepCopy() }

func (s *Slice) expandAttributes() *resourceapi.ResourceSlice {
	slice := new(s.ResourceSlice)
	slice.Spec.Devices = slices.Clone(s.Spec.Devices)
	for i, attributes := range s.AttributesByDevice {
		if attributes == nil {
			continue
		}
		valuesByName := make(map[resourceapi.QualifiedName]resourceapi.DeviceAttribute, len(attributes))
		for _, attribute := range attributes {
			valuesByName[attribute.Name] = attribute.Value
		}
		slice.Spec.Devices[i].Attributes = valuesByName
	}
	return slice
}

// ExpandObject returns the original ResourceSlice if obj is a [Slice], and otherwise obj. The
// result shares memory with obj.
func ExpandObject(obj runtime.Object) runtime.Object {
	if compact, ok := obj.(*Slice); ok {
		return compact.expandAttributes()
	}
	return obj
}

// UnwrapObjectWithoutAttributes is [ExpandObject] for a caller that reads no attributes. It omits them, and does
// not allocate.
func UnwrapObjectWithoutAttributes(obj runtime.Object) runtime.Object {
	if compact, ok := obj.(*Slice); ok {
		return &compact.ResourceSlice
	}
	return obj
}

// UnwrapObjectsWithoutAttributes returns the result of [UnwrapObjectWithoutAttributes] for each of objects.
func UnwrapObjectsWithoutAttributes(objects []runtime.Object) []runtime.Object {
	unwrapped := make([]runtime.Object, len(objects))
	for i, obj := range objects {
		unwrapped[i] = UnwrapObjectWithoutAttributes(obj)
	}
	return unwrapped
}

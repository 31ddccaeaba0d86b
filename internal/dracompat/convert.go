package dracompat

import (
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// SliceConversionCopiesAttributes is true if a converted slice does not retain the attribute maps of
// the original.
const SliceConversionCopiesAttributes = isKube138

// ConvertSlices applies [ConvertSlice] to each slice. A nil slice stays nil.
func ConvertSlices(slices []*resourceapi.ResourceSlice) ([]*Slice, error) {
	converted := make([]*Slice, len(slices))
	for i, slice := range slices {
		if slice == nil {
			continue
		}
		var err error
		converted[i], err = ConvertSlice(slice)
		if err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// A Capacity is one capacity of a device.
type Capacity struct {
	Name   CapacityName
	Value  resource.Quantity
	Policy *resourceapi.CapacityRequestPolicy
	// IsDomainOmittedInSlice is set if the slice omits the domain that Name has.
	IsDomainOmittedInSlice bool
}

func isNonNegativeWithoutPolicy(value *resource.Quantity, policy *resourceapi.CapacityRequestPolicy) bool {
	return policy == nil && value.Sign() >= 0
}

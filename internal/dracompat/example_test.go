package dracompat_test

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/dracompat"
)

// The same code reads an attribute on both minors.
func Example() {
	slice, err := dracompat.ConvertSlice(&resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
		Driver: "gpu.example.com",
		Devices: []resourceapi.Device{{
			Name:       "gpu-0",
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"model": {StringValue: new("h100")}},
		}},
	}})
	if err != nil {
		fmt.Println(err)
		return
	}
	device := &slice.Spec.Devices[0]
	attribute, _ := dracompat.LookupAttribute(device, slice.Spec.Driver, new(dracompat.ParseAttributeName("gpu.example.com/model")))
	scalars, _ := dracompat.AppendScalars(nil, attribute, false)
	fmt.Println(dracompat.FormatName(device.Name), scalars[0].Text)
	// Output: gpu-0 h100
}

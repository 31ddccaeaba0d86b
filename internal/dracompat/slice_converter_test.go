package dracompat_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/dracompat"
)

func pickValue[T any](rng *rand.Rand, values ...T) T { return values[rng.IntN(len(values))] }

// newRandomDevice draws from few names and values, so that maps repeat and names collide.
func newRandomDevice(rng *rand.Rand, name string) resourceapi.Device {
	device := resourceapi.Device{Name: name, BindsToNode: new(rng.IntN(2) == 0)}
	pickName := func() resourceapi.QualifiedName {
		return resourceapi.QualifiedName(pickValue(rng, "", "", "a.com/", "b.com/", "/") + pickValue(rng, "x", "y", "x/y", ""))
	}
	if rng.IntN(8) > 0 {
		device.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{}
		for range rng.IntN(4) {
			device.Attributes[pickName()] = pickValue(rng, []resourceapi.DeviceAttribute{
				{IntValue: new(rng.Int64N(2))},
				{BoolValue: new(rng.IntN(2) == 0)},
				{StringValue: new(pickValue(rng, "", "1.0.0", fmt.Sprint(rng.Int())))},
				{VersionValue: new(pickValue(rng, "1.0.0", "1.0.0+a", "1.0.0-rc.1"))},
				{IntValue: new(int64(1)), StringValue: new("a")},
				pickValue(rng, []resourceapi.DeviceAttribute{
					{}, {IntValues: []int64{rng.Int64N(2)}}, {BoolValues: []bool{true}}, {StringValues: []string{"a", "b"}}, {VersionValues: []string{"1.0.0"}},
				}...),
			}...)
		}
	}
	if rng.IntN(8) > 0 {
		device.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{}
		for range rng.IntN(3) {
			device.Capacity[pickName()] = resourceapi.DeviceCapacity{
				Value:         resource.MustParse(pickValue(rng, "1Ki", "1024", "1e30")),
				RequestPolicy: pickValue(rng, nil, nil, &resourceapi.CapacityRequestPolicy{Default: resource.NewQuantity(rng.Int64N(2), resource.DecimalSI)}),
			}
		}
	}
	return device
}

func requireSameConversion(t *testing.T, converter *dracompat.SliceConverter, slice *resourceapi.ResourceSlice) {
	original := slice.DeepCopy()
	expected, err := dracompat.ConvertSlice(original)
	require.NoError(t, err)
	actual, err := converter.ConvertSlice(slice)
	require.NoError(t, err)
	require.Equal(t, expected.ObjectMeta, actual.ObjectMeta)
	require.Equal(t, expected.Spec, actual.Spec)
	require.Equal(t, original, slice)
}

func TestSliceConverterMatchesConvertSlice(t *testing.T) {
	rng, converter := rand.New(rand.NewPCG(1, 2)), new(dracompat.SliceConverter)
	for i := range 3000 {
		slice := &resourceapi.ResourceSlice{Name: fmt.Sprint(i), Spec: resourceapi.ResourceSliceSpec{Driver: pickValue(rng, "a.com", "a.com", "b.com", "")}}
		for j := range rng.IntN(6) {
			slice.Spec.Devices = append(slice.Spec.Devices, newRandomDevice(rng, fmt.Sprint(j)))
		}
		requireSameConversion(t, converter, slice)
	}
	for _, invalid := range []resourceapi.DeviceAttribute{{VersionValue: new("1.0")}, {VersionValues: []string{"1.0.0", "x"}}} {
		requireSameConversion(t, converter, &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Devices: []resourceapi.Device{
			{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"invalid": invalid, "valid": {IntValue: new(int64(1))}}},
		}}})
	}
}

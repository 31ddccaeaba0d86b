package compactslice

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// newRandomSlice returns a slice whose attributes have few distinct names and values, of which
// many have equal hashes.
func newRandomSlice(random *rand.Rand) *resourceapi.ResourceSlice {
	slice := &resourceapi.ResourceSlice{Name: "slice", Spec: resourceapi.ResourceSliceSpec{Driver: "gpu.example.com"}}
	for i := range random.IntN(5) {
		device := resourceapi.Device{Name: fmt.Sprint("gpu-", i)}
		if random.IntN(5) > 0 {
			device.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{}
			for range random.IntN(12) {
				number := random.Int64N(3)
				text := fmt.Sprint("1.0.", number)
				values := []resourceapi.DeviceAttribute{
					{}, {IntValue: &number}, {BoolValue: new(number == 0)}, {StringValue: &text}, {VersionValue: &text},
					{IntValues: []int64{number}}, {BoolValues: []bool{number == 0}}, {StringValues: []string{text}}, {VersionValues: []string{text}},
				}
				device.Attributes[resourceapi.QualifiedName(fmt.Sprint("name", random.IntN(200)))] = values[random.IntN(len(values))]
			}
		}
		slice.Spec.Devices = append(slice.Spec.Devices, device)
	}
	return slice
}

func TestExpandObjectRestoresTheSlice(t *testing.T) {
	require.Equal(t, 8, reflect.TypeFor[resourceapi.DeviceAttribute]().NumField(), "areEqualScalars must compare a new field")
	random, compactor := rand.New(rand.NewPCG(1, 2)), new(Compactor)
	for range 2000 {
		slice := newRandomSlice(random)
		expected := slice.DeepCopy()
		compact := compactor.CompactObject(slice)
		require.Equal(t, expected, slice, "the input is unchanged")
		require.Equal(t, expected, ExpandObject(compact))
		require.Equal(t, expected, compact.DeepCopyObject())
		require.True(t, equality.Semantic.DeepEqual(compact, new(Compactor).CompactObject(expected)), "equal slices have equal compact forms")
		for i := range expected.Spec.Devices {
			expected.Spec.Devices[i].Attributes = nil
		}
		require.Equal(t, expected, UnwrapObjectWithoutAttributes(compact))
	}
}

func TestDevicesShareEqualAttributes(t *testing.T) {
	slice := new(resourceapi.ResourceSlice)
	for range 2 {
		attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"model": {StringValue: new("a100")}}
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Attributes: attributes})
	}
	attributes := new(Compactor).CompactObject(slice).(*Slice).AttributesByDevice
	require.Same(t, attributes[0][0], attributes[1][0])
}

func TestOtherKindsAreUnchanged(t *testing.T) {
	node := new(corev1.Node)
	require.Same(t, node, new(Compactor).CompactObject(node))
	require.Same(t, node, ExpandObject(node))
	require.Same(t, node, UnwrapObjectWithoutAttributes(node))
}

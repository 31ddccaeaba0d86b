package allocator_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dratest"
)

func TestIsDeviceAllocatedMatchesUpstream(t *testing.T) {
	require.False(t, allocator.IsDeviceAllocated(allocator.MakeDeviceID("d", "pool", "a"), nil))
	runForSeeds(t, 500, func(t *testing.T, seed uint64) string {
		c := dratest.GenerateCase(seed)
		state, hasShare := c.BuildAllocatedState(), false
		// A caller's state may record a share in only one of the two fields.
		switch seed % 3 {
		case 1:
			state.AggregatedCapacity = nil
		case 2:
			state.AllocatedSharedDeviceIDs = nil
		}
		for _, slice := range c.Slices {
			for _, device := range slice.Spec.Devices {
				id := allocator.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name)
				expected := structured.IsDeviceAllocated(id, &state)
				require.Equal(t, expected, allocator.IsDeviceAllocated(id, &state), id)
				hasShare = hasShare || expected && !state.AllocatedDevices.Has(id)
			}
		}
		return fmt.Sprint("has a share: ", hasShare)
	}, "has a share: true")
}

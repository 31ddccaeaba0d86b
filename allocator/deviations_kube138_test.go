//go:build !kube137

package allocator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// Upstream adds 1e24 to 3n, rejects that device, and keeps a rounding residue of 10u.
func TestRejectedDeviceLeavesNoResidueInCounter(t *testing.T) {
	newHardware := func(node string, _ int) []*resourceapi.ResourceSlice {
		var devices []resourceapi.Device
		for _, amount := range []string{"3n", "1e24", "2n"} {
			devices = append(devices, resourceapi.Device{Name: "uses-" + amount, ConsumesCounters: []resourceapi.DeviceCounterConsumption{
				{CounterSet: "set", Counters: map[string]resourceapi.CounterRequirement{"units": {Value: new(resource.MustParse(amount))}}},
			}})
		}
		sets := []resourceapi.CounterSet{{Name: "set", Counters: map[string]resourceapi.Counter{"units": {Value: resource.MustParse("8n")}}}}
		return workload.Pool(workload.PlainClass, node, resourceapi.ResourceSliceSpec{SharedCounters: sets}, resourceapi.ResourceSliceSpec{Devices: devices})
	}
	c := newNodeCase(newHardware, workload.Request("r", workload.PlainClass, 2))
	actual := allocateWithAllPruningStrategies(t.Context(), c)
	assert.Equal(t, []string{"uses-3n", "uses-2n"}, listDeviceNames(actual.Results...))
	comparison, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	assert.Equal(t, dratest.DeviationExactCounterSums, comparison)
}

// Upstream charges the empty requirement what uses-all left, which is 0, and allocates free.
func TestEmptyRequirementOfAllocatedDeviceConsumesWholeCounter(t *testing.T) {
	total := resource.MustParse("3")
	newHardware := func(node string, _ int) []*resourceapi.ResourceSlice {
		newDevice := func(name string, value *resource.Quantity) resourceapi.Device {
			return resourceapi.Device{Name: name, ConsumesCounters: []resourceapi.DeviceCounterConsumption{
				{CounterSet: "set", Counters: map[string]resourceapi.CounterRequirement{"units": {Value: value}}},
			}}
		}
		devices := []resourceapi.Device{newDevice("uses-all", &total), newDevice("empty", nil), newDevice("free", new(resource.MustParse("0")))}
		sets := []resourceapi.CounterSet{{Name: "set", Counters: map[string]resourceapi.Counter{"units": {Value: total}}}}
		return workload.Pool(workload.PlainClass, node, resourceapi.ResourceSliceSpec{SharedCounters: sets}, resourceapi.ResourceSliceSpec{Devices: devices})
	}
	c := newNodeCase(newHardware, workload.Request("r", workload.PlainClass, 1))
	allocation := new(resourceapi.AllocationResult)
	for _, device := range []string{"uses-all", "empty"} {
		allocation.Devices.Results = append(allocation.Devices.Results, resourceapi.DeviceRequestAllocationResult{
			Request: "r", Driver: c.Slices[0].Spec.Driver, Pool: c.Slices[0].Spec.Pool.Name, Device: device,
		})
	}
	c.AllocatedClaims = []*resourceapi.ResourceClaim{workload.Claim("allocated", workload.Request("r", workload.PlainClass, 2))}
	c.AllocatedClaims[0].Status.Allocation = allocation

	actual := allocateWithAllPruningStrategies(t.Context(), c)
	assert.Equal(t, dratest.NoFit, actual.Kind)
	comparison, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	assert.Equal(t, dratest.DeviationEmptyCounterRequirement, comparison)
}

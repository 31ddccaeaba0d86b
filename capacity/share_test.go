package capacity_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

func TestRemainingAgreesWithBigNumbers(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 0))
	id := capacity.MakeDeviceID("driver", "pool", "device")
	for range 5000 {
		device := &resourceapi.Device{Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"x": {Value: *generateQuantity(rng)}}}
		consumed, expected := capacity.NewConsumedCapacityCollection(), convertToRat(device.Capacity["x"].Value)
		for range 4 {
			share := capacity.Share{"x": *generateQuantity(rng)}
			amount := convertToRat(share["x"])
			require.Equal(t, amount.Cmp(expected) <= 0, share.Fits(device, consumed[id]))
			consumed.Insert(capacity.NewDeviceConsumedCapacity(id, share))
			expected.Sub(expected, amount)
			require.Equal(t, expected.String(), convertToRat(capacity.Remaining(device, consumed[id])["x"]).String())
		}
	}
}

func TestNewShare(t *testing.T) {
	nic := &workload.SharedNICs(1)("node", 0)[0].Spec.Devices[0]
	newShare := func(name resourceapi.QualifiedName, amount string) (capacity.Share, bool, error) {
		return capacity.NewShare(&resourceapi.CapacityRequirements{Requests: capacity.Share{name: *parseQuantity(amount)}}, nic, false)
	}
	share, allowed, err := newShare("ingressBandwidth", "10G")
	require.NoError(t, err)
	assert.True(t, allowed)
	assert.Equal(t, "1G", new(share["egressBandwidth"]).String(), "an omitted capacity consumes its default")
	assert.False(t, share.Fits(nil, nil))

	for name, amount := range map[resourceapi.QualifiedName]string{"vfs": "2", "unknown": "1"} {
		_, allowed, err = newShare(name, amount)
		require.NoError(t, err)
		assert.False(t, allowed, name)
	}
	_, _, err = newShare("ingressBandwidth", "1e30")
	assert.ErrorContains(t, err, "device nic-0: capacity ingressBandwidth")
}

func TestResolveShare(t *testing.T) {
	device := &resourceapi.Device{Name: "a", Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
		"m": {Value: *parseQuantity("8")}, "n": {Value: *parseQuantity("8")}, "d/n": {Value: *parseQuantity("2")},
	}}
	resolveRequests := func(requests capacity.Share) (capacity.Share, bool, error) {
		return capacity.ResolveShare("d", &resourceapi.CapacityRequirements{Requests: requests}, device, false)
	}
	share, allowed, err := resolveRequests(capacity.Share{"d/m": *parseQuantity("1"), "n": *parseQuantity("3")})
	require.NoError(t, err)
	require.Equal(t, dracompat.CapacityDomainDefaultsToDriver, allowed)
	if !allowed {
		return
	}
	assert.Equal(t, capacity.Share{"m": *parseQuantity("1"), "d/n": *parseQuantity("3")}, share)
	assert.False(t, share.Fits(device, nil), "d/n replaces n")

	consumed := capacity.NewDeviceConsumedCapacity(capacity.MakeDeviceID("d", "pool", "a"), capacity.Share{"m": *parseQuantity("5"), "d/n": *parseQuantity("1")})
	remaining := capacity.Remaining(device, consumed.ConsumedCapacity)
	assert.Equal(t, "3", new(remaining["m"]).String())
	assert.Equal(t, "1", new(remaining["d/n"]).String())

	_, _, err = resolveRequests(capacity.Share{"d/m": *parseQuantity("1"), "m": *parseQuantity("1")})
	assert.ErrorContains(t, err, "capacity.requests has both m and d/m")
}

// A quantity past 64 bits keeps its digits behind a pointer, which Add writes through.
func TestLargeQuantitiesAreDeepCopied(t *testing.T) {
	const large = "123456789012345678901"
	request, one := parseQuantity(large), *parseQuantity("1")
	amount, _, err := capacity.Consumed(request, resourceapi.DeviceCapacity{RequestPolicy: makeRangePolicy("1", "", "")}, false)
	require.NoError(t, err)
	amount.Add(one)
	for _, copied := range capacity.NewDeviceConsumedCapacity(capacity.DeviceID{}, capacity.Share{"x": *request}).ConsumedCapacity {
		copied.Add(one)
	}
	assert.Equal(t, large, convertToRat(*request).RatString())
}

func TestStateOf(t *testing.T) {
	cluster := workload.NewCluster(1, workload.SharedNICs(4))
	slice, share := cluster.Slices[0], capacity.Share{"vfs": *parseQuantity("1")}
	newDeviceID := func(name string) capacity.DeviceID {
		return capacity.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, name)
	}
	cluster.AllocateDevice(slice, "nic-0", nil)
	cluster.AllocateDevice(slice, "nic-1", share)
	cluster.AllocateDevice(slice, "nic-1", share)
	cluster.AllocateDevice(slice, "nic-2", share).Status.Allocation.Devices.Results[0].AdminAccess = new(true)
	cluster.AllocatedClaims = append(cluster.AllocatedClaims, nil, workload.Claim("pending"))

	state := capacity.StateOf(featuregate.Default(), cluster.AllocatedClaims)
	assert.Equal(t, []capacity.DeviceID{newDeviceID("nic-0")}, state.AllocatedDevices.UnsortedList())
	assert.Equal(t, []capacity.DeviceID{newDeviceID("nic-1")}, dracompat.GetSharedDevices(&state).UnsortedList())
	assert.Len(t, state.AggregatedCapacity, 1)
	assert.Equal(t, "2", state.AggregatedCapacity[newDeviceID("nic-1")][dracompat.QualifyCapacityName(dracompat.ParseCapacityName("vfs"), dracompat.MakeName(slice.Spec.Driver))].String())

	state = capacity.StateOf(featuregate.Features{}, cluster.AllocatedClaims)
	assert.ElementsMatch(t, []capacity.DeviceID{newDeviceID("nic-0"), newDeviceID("nic-1")}, state.AllocatedDevices.UnsortedList())
	assert.Empty(t, state.AggregatedCapacity)
}

func TestGenerateShareID(t *testing.T) {
	first, second := capacity.GenerateShareID(), capacity.GenerateShareID()
	assert.NotEqual(t, first, second)
}

package quota_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/quota"
)

const gibibyte = 1 << 30

var (
	h100Class = quota.DeviceClass{Name: "h100", ExtendedResourceName: "example.com/gpu"}
	a100Class = quota.DeviceClass{Name: "a100", ExtendedResourceName: "example.com/gpu"}
	h100Key   = quota.GetDeviceCountKey("h100")
	a100Key   = quota.GetDeviceCountKey("a100")
)

// newDeviceClassMappingArgs maps the classes h100 and a100 to the key "mapped".
func newDeviceClassMappingArgs(sources ...config.DeviceClassSource) ledgerArgs {
	return ledgerArgs{DeviceClassMappings: []config.DeviceClassMapping{{Name: "mapped", DeviceClassNames: []string{"h100", "a100"}, Sources: sources}}}
}

func newMemorySource() *config.DeviceQuantitySource {
	return &config.DeviceQuantitySource{Name: "memory", Driver: "d"}
}

func newPartition(id string, memory int64) quota.Device {
	return quota.Device{ID: id, Driver: "d", ConsumesCounters: quota.CounterSets{"gpu-0": {"memory": memory}}}
}

func (c testLedger) computeCharge(results ...quota.DeviceAllocationResult) quota.Charge {
	c.t.Helper()
	charge, err := c.ComputeCharge(results...)
	require.NoError(c.t, err)
	return charge
}

// kueue#14044: of two classes with one extended name, only the allocated one is charged.
func TestResultIsChargedToEveryKeyOfItsClass(t *testing.T) {
	c := newEmptyLedger(t, newDeviceClassMappingArgs())
	device := quota.Device{Driver: "d", Capacity: map[string]int64{"memory": 8, "d/memory": 80, "other.io/lanes": 4}}
	require.Equal(t, quota.Charge{Amounts: quota.Amounts{
		"h100.deviceclass.resource.k8s.io/devices": 1,
		"deviceclass.resource.kubernetes.io/h100":  1,
		"example.com/gpu":                          1,
		"mapped":                                   1,
		"memory.deviceclass/h100":                  80,
		"other.io/lanes.deviceclass/h100":          4,
	}}, c.computeCharge(
		quota.DeviceAllocationResult{Class: h100Class, Device: device},
		quota.DeviceAllocationResult{Class: a100Class, Device: device, AdminAccess: true},
	))
}

// kueue#14200.
func TestTwoExtendedResourceNamesInOneMappingAreBothCharged(t *testing.T) {
	charge := newEmptyLedger(t, newDeviceClassMappingArgs()).computeCharge(
		quota.DeviceAllocationResult{Class: h100Class},
		quota.DeviceAllocationResult{Class: quota.DeviceClass{Name: "a100", ExtendedResourceName: "mapped"}},
	)
	require.EqualValues(t, 2, charge.Amounts["mapped"])
}

func TestShareIsChargedItsConsumedCapacity(t *testing.T) {
	c := newEmptyLedger(t, newDeviceClassMappingArgs(config.DeviceClassSource{Capacity: newMemorySource()}))
	device := quota.Device{Driver: "d", Shareable: true, Capacity: map[string]int64{"memory": 80 * gibibyte}}
	share := quota.DeviceAllocationResult{Class: h100Class, Device: device, ConsumedCapacity: map[string]int64{"d/memory": 4 * gibibyte}}
	otherDriverResult := quota.DeviceAllocationResult{Class: a100Class, Device: quota.Device{Driver: "other", Capacity: device.Capacity}}
	charge := c.computeCharge(share, otherDriverResult)
	require.EqualValues(t, 4*gibibyte, charge.Amounts["memory.deviceclass/h100"])
	require.EqualValues(t, 4*gibibyte, charge.Amounts["mapped"], "the source is for one driver")
}

func TestPartitionIsChargedItsCounters(t *testing.T) {
	c := newEmptyLedger(t, newDeviceClassMappingArgs(config.DeviceClassSource{Counter: newMemorySource()}))
	result := quota.DeviceAllocationResult{Class: h100Class, Device: newPartition("small", 10*gibibyte)}
	require.EqualValues(t, 10*gibibyte, c.computeCharge(result).Amounts["mapped"])

	result.Device.Shareable = true
	result.ConsumedCounters = quota.CounterSets{"gpu-0": {"memory": 3}}
	charge := c.computeCharge(result, result)
	require.EqualValues(t, 6, charge.Amounts["mapped"])
	require.Equal(t, map[string]quota.Amounts{"small": {"mapped": 10 * gibibyte}}, charge.OncePerSharedDevice)
}

func TestSourceSelectorIsEvaluatedByTheCaller(t *testing.T) {
	source := newMemorySource()
	source.DeviceSelector.CEL = &resourceapi.CELDeviceSelector{Expression: "expression"}
	c := newEmptyLedger(t, newDeviceClassMappingArgs(config.DeviceClassSource{Counter: source}))
	result := quota.DeviceAllocationResult{Class: h100Class, Device: newPartition("p", 5)}
	_, err := c.ComputeCharge(result)
	require.ErrorContains(t, err, "MatchesSelector is nil")

	for selected, expected := range map[string]int64{"expression": 5, "another": 0} {
		result.Device.MatchesSelector = func(expression string) (bool, error) { return expression == selected, nil }
		require.Equal(t, expected, c.computeCharge(result).Amounts["mapped"])
	}
	result.Device.MatchesSelector = func(string) (bool, error) { return false, errors.ErrUnsupported }
	_, err = c.ComputeCharge(result)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

// kueue#12897, kueue#12909 and KAI-Scheduler#1873.
func TestChargesSaturateAndRejectNegativeAmounts(t *testing.T) {
	c := newEmptyLedger(t, newDeviceClassMappingArgs(config.DeviceClassSource{Counter: newMemorySource()}))
	huge := quota.DeviceAllocationResult{Class: h100Class, Device: newPartition("p", math.MaxInt64)}
	require.EqualValues(t, math.MaxInt64, c.computeCharge(huge, huge, huge).Amounts["mapped"])
	_, err := c.ComputeCharge(quota.DeviceAllocationResult{Class: h100Class, Device: newPartition("p", -1)})
	require.EqualError(t, err, `device "p": ConsumesCounters[gpu-0][memory] is -1, but must not be negative`)
}

func TestPoolTotal(t *testing.T) {
	bothClasses := []quota.DeviceClass{h100Class, a100Class}
	computeTotal := func(a ledgerArgs, devices ...quota.Device) quota.Amounts {
		var pool []quota.PoolDevice
		for _, device := range devices {
			pool = append(pool, quota.PoolDevice{Device: device, Classes: bothClasses})
		}
		total, err := newEmptyLedger(t, a).ComputePoolTotal(pool, quota.CounterSets{"gpu-0": {"memory": 40}, "unused": {"memory": 40}})
		require.NoError(t, err)
		return total
	}
	unpartitionedDevice := quota.Device{Driver: "d", Capacity: map[string]int64{"memory": 80}}
	total := computeTotal(newDeviceClassMappingArgs(), unpartitionedDevice, unpartitionedDevice)
	require.Equal(t, []int64{2, 2, 2, 160}, []int64{total[h100Key], total["mapped"], total["example.com/gpu"], total["memory.deviceclass/a100"]})

	unpartitionedDevice.Shareable = true
	total = computeTotal(newDeviceClassMappingArgs(config.DeviceClassSource{Capacity: newMemorySource()}), unpartitionedDevice, unpartitionedDevice)
	require.Equal(t, []int64{quota.Unbounded, 160}, []int64{total[h100Key], total["mapped"]})

	counterSourceArgs := newDeviceClassMappingArgs(config.DeviceClassSource{Counter: newMemorySource()})
	total = computeTotal(counterSourceArgs, newPartition("a", 20), newPartition("b", 20))
	require.Equal(t, []int64{2, 40}, []int64{total[h100Key], total["mapped"]}, "disjoint partitions")
	total = computeTotal(counterSourceArgs, newPartition("a", 20), newPartition("b", 40))
	require.Equal(t, []int64{quota.Unbounded, 40}, []int64{total[h100Key], total["mapped"]}, "overlapping partitions")
}

func TestInvalidMappingsAreRejected(t *testing.T) {
	counter, capacity := config.DeviceClassSource{Counter: newMemorySource()}, config.DeviceClassSource{Capacity: newMemorySource()}
	duplicateClassMappings := append(newDeviceClassMappingArgs().DeviceClassMappings, config.DeviceClassMapping{Name: "other", DeviceClassNames: []string{"a100"}})
	for expected, a := range map[string]ledgerArgs{
		`deviceClassMappings[1].deviceClassNames[0]: Duplicate value: "a100"`: {DeviceClassMappings: duplicateClassMappings},
		"deviceClassMappings[0].name: Required":                               {DeviceClassMappings: make([]config.DeviceClassMapping, 1)},
		"sources[1]: Forbidden":                                               newDeviceClassMappingArgs(counter, capacity),
		"sources[0]: Required":                                                newDeviceClassMappingArgs(config.DeviceClassSource{}),
		"sources[0].counter.driver: Required":                                 newDeviceClassMappingArgs(config.DeviceClassSource{Counter: &config.DeviceQuantitySource{}}),
	} {
		_, err := quota.NewLedger(a)
		require.ErrorContains(t, err, expected)
	}
}

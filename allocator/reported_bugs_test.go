package allocator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// These tests restate public reports against device allocators, each as a small
// input. A bare number is an issue of kubernetes/kubernetes.

const plainDriver = workload.PlainClass

// newNodeCase returns an idle node with hardware, and one claim with requests.
func newNodeCase(hardware workload.Hardware, requests ...resourceapi.DeviceRequest) *dratest.Case {
	claims := []*resourceapi.ResourceClaim{workload.Claim("pod", requests...)}
	return dratest.NewCaseFromScenario(workload.Scenario{Cluster: workload.NewCluster(1, hardware), Claims: claims})
}

// newCounterHardware returns hardware with one counter, and devices a, b and so on that
// consume consumptionByDevice of it. The devices are in the second slice.
func newCounterHardware(driver string, counterTotal int64, consumptionByDevice ...int64) workload.Hardware {
	newCounters := func(n int64) map[string]resourceapi.Counter {
		return map[string]resourceapi.Counter{"units": {Value: *resource.NewQuantity(n, resource.DecimalSI)}}
	}
	return func(node string, _ int) []*resourceapi.ResourceSlice {
		var devices []resourceapi.Device
		for i, n := range consumptionByDevice {
			use := resourceapi.DeviceCounterConsumption{CounterSet: "set", Counters: map[string]dracompat.CounterRequirement{
				"units": dracompat.MakeCounterRequirement(*resource.NewQuantity(n, resource.DecimalSI)),
			}}
			devices = append(devices, resourceapi.Device{Name: string(rune('a' + i)), ConsumesCounters: []resourceapi.DeviceCounterConsumption{use}})
		}
		sets := []resourceapi.CounterSet{{Name: "set", Counters: newCounters(counterTotal)}}
		return workload.Pool(driver, node, resourceapi.ResourceSliceSpec{SharedCounters: sets}, resourceapi.ResourceSliceSpec{Devices: devices})
	}
}

// markDeviceInLastSliceAllocated allocates device deviceIndex of the last slice, or share of it if share is not nil.
func markDeviceInLastSliceAllocated(c *dratest.Case, deviceIndex int, share capacity.Share) *dratest.Case {
	cluster, slice := workload.Cluster{AllocatedClaims: c.AllocatedClaims}, c.Slices[len(c.Slices)-1]
	cluster.AllocateDevice(slice, slice.Spec.Devices[deviceIndex].Name, share)
	c.AllocatedClaims = cluster.AllocatedClaims
	return c
}

func newPlainRequest(count int, selectors ...string) resourceapi.DeviceRequest {
	return workload.Request("r", plainDriver, count, selectors...)
}

func newAdminRequest(count int) resourceapi.DeviceRequest {
	request := newPlainRequest(count)
	request.Exactly.AdminAccess = new(true)
	return request
}

// requireOutcome checks that the outcome of c is expectedKindOrDeviceNames, which is a kind or the first
// claim's device names, and that it is upstream's or a documented deviation.
func requireOutcome[T string | dratest.OutcomeKind](t *testing.T, c *dratest.Case, expectedKindOrDeviceNames T) dratest.Outcome {
	t.Helper()
	actual := allocateWithAllPruningStrategies(t.Context(), c)
	summary := string(actual.Kind)
	if actual.Kind == dratest.Allocated {
		var names []string
		for _, result := range actual.Results[0].Devices.Results {
			names = append(names, result.Device)
		}
		summary = strings.Join(names, " ")
	}
	require.Equal(t, string(expectedKindOrDeviceNames), summary, actual)
	_, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	return actual
}

func TestReportedPoolBugs(t *testing.T) {
	t.Run("141829: mode All on an incomplete pool fails that node only", func(t *testing.T) {
		c := newNodeCase(workload.Plain(2), workload.All("r", plainDriver))
		cluster := workload.NewCluster(2, workload.Plain(2))
		c.Slices = cluster.Slices
		c.Slices[0].Spec.Pool.ResourceSliceCount = 2
		requireOutcome(t, c, dratest.NodeError)
		c.Node = cluster.Nodes[1]
		requireOutcome(t, c, "gpu-0 gpu-1")
	})
	t.Run("141117: slices that disagree on their count are invalid in any order", func(t *testing.T) {
		for _, request := range []resourceapi.DeviceRequest{newPlainRequest(1), workload.All("r", plainDriver)} {
			for wrongCountSliceIndex := range 2 {
				c := newNodeCase(workload.Plain(129), request)
				c.Slices[wrongCountSliceIndex].Spec.Pool.ResourceSliceCount = 1
				requireOutcome(t, c, dratest.NodeError)
				slices.Reverse(c.Slices)
				requireOutcome(t, c, dratest.NodeError)
			}
		}
	})
	t.Run("KAI 2100: a pool that needs a feature is not used without it", func(t *testing.T) {
		c := newNodeCase(newCounterHardware(plainDriver, 1, 1), newPlainRequest(1))
		requireOutcome(t, c, "a")
		c.Features = featuregate.Features{}
		requireOutcome(t, c, dratest.NoFit)
	})
}

func TestReportedCounterBugs(t *testing.T) {
	makeFirstCounterDeviceShareable := func(c *dratest.Case) *dratest.Case {
		c.Slices[1].Spec.Devices[0].AllowMultipleAllocations = new(true)
		return c
	}
	t.Run("140729: admin access is not charged", func(t *testing.T) {
		requireOutcome(t, markDeviceInLastSliceAllocated(newNodeCase(newCounterHardware(plainDriver, 8, 8), newAdminRequest(1)), 0, nil), "a")
		// Nor does it leave less for an ordinary request, even as a share of the same device.
		ordinary := workload.Request("ordinary", plainDriver, 1)
		requireOutcome(t, newNodeCase(newCounterHardware(plainDriver, 8, 8, 8), newAdminRequest(1), ordinary), "a b")
		requireOutcome(t, markDeviceInLastSliceAllocated(makeFirstCounterDeviceShareable(newNodeCase(newCounterHardware(plainDriver, 8, 8, 8), newAdminRequest(1), ordinary)), 1, nil), dratest.NoFit)
	})
	t.Run("139034: a shared device's counters count", func(t *testing.T) {
		c := makeFirstCounterDeviceShareable(newNodeCase(newCounterHardware(plainDriver, 1, 1, 1), newPlainRequest(1, "!device.allowMultipleAllocations")))
		requireOutcome(t, c, "b")
		requireOutcome(t, markDeviceInLastSliceAllocated(c, 0, capacity.Share{}), dratest.NoFit)
	})
	t.Run("134100, 140433: a second share does not consume fixed amounts again", func(t *testing.T) {
		c := markDeviceInLastSliceAllocated(makeFirstCounterDeviceShareable(newNodeCase(newCounterHardware(plainDriver, 4, 3), newPlainRequest(1))), 0, capacity.Share{})
		c.AllocatedClaims[0].Status.Allocation.Devices.Results[0].ConsumedCapacity = nil
		requireOutcome(t, c, "a")

		c = makeFirstCounterDeviceShareable(newNodeCase(newCounterHardware(plainDriver, 4, 3), newPlainRequest(1)))
		c.Slices[1].Spec.Devices[0].Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"slots": {
			Value: resource.MustParse("2"), RequestPolicy: &resourceapi.CapacityRequestPolicy{Default: new(resource.MustParse("1"))},
		}}
		requireOutcome(t, markDeviceInLastSliceAllocated(c, 0, capacity.Share{"slots": resource.MustParse("1")}), "a")
	})
	t.Run("140436: a rejected candidate leaks nothing", func(t *testing.T) {
		c := newNodeCase(newCounterHardware(plainDriver, 1, 1, 1), newPlainRequest(1))
		c.Slices[1].Spec.Devices[0].Taints = []resourceapi.DeviceTaint{{Key: "hot", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
		requireOutcome(t, c, "b")
	})
	t.Run("140434: pools of two drivers have separate counters", func(t *testing.T) {
		c := newNodeCase(newCounterHardware(plainDriver, 1, 1), newPlainRequest(1), workload.Request("nic", workload.NICClass, 1))
		c.Slices = append(c.Slices, newCounterHardware(workload.NICClass, 1, 1)(c.Node.Name, 0)...)
		requireOutcome(t, c, "a a")
	})
	t.Run("138882: mode All with counters", func(t *testing.T) {
		requireOutcome(t, newNodeCase(newCounterHardware(plainDriver, 1, 1), workload.All("r", plainDriver)), "a")
	})
}

func TestReportedRequestBugs(t *testing.T) {
	t.Run("136709: a missing attribute is named", func(t *testing.T) {
		request := workload.Request("r", workload.GPUClass, 1, `device.attributes["gpu.nvidia.com"].index < 2`)
		actual := requireOutcome(t, newNodeCase(workload.GPUs(8), request), dratest.Fatal)
		for _, part := range []string{"gpu-0", "index", "has()"} {
			assert.ErrorContains(t, actual.Err, part)
		}
	})
	t.Run("137528: a selector that matches nothing is no error", func(t *testing.T) {
		request := workload.Request("r", workload.GPUClass, 1, `device.attributes["gpu.nvidia.com"].productName.contains("H100")`)
		requireOutcome(t, newNodeCase(workload.GPUs(8), request), dratest.NoFit)
	})
	t.Run("140441: rounding neither overflows nor divides by zero", func(t *testing.T) {
		for _, step := range []string{"2", "0"} {
			c := newNodeCase(workload.SharedNICs(1), workload.Bandwidth("r", 1))
			c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Capacity.Requests["ingressBandwidth"] = resource.MustParse("9223372036854775807")
			r := c.Slices[0].Spec.Devices[0].Capacity["ingressBandwidth"].RequestPolicy.ValidRange
			r.Min, r.Step = new(resource.MustParse("0")), new(resource.MustParse(step))
			assert.ErrorContains(t, requireOutcome(t, c, dratest.Fatal).Err, "ingressBandwidth")
		}
	})
	t.Run("140438: distinctAttribute sees all values", func(t *testing.T) {
		c := newNodeCase(workload.Plain(4), newPlainRequest(3))
		for i, value := range []int64{1, 2, 1, 3} {
			c.Slices[0].Spec.Devices[i].Attributes["port"] = resourceapi.DeviceAttribute{IntValue: &value}
		}
		workload.Distinct(c.ClaimsToAllocate[0], plainDriver+"/port")
		requireOutcome(t, c, "gpu-0 gpu-1 gpu-3")
	})
	t.Run("131269: admin access gets each device once", func(t *testing.T) {
		requireOutcome(t, newNodeCase(workload.Plain(2), newAdminRequest(2)), "gpu-0 gpu-1")
	})
	t.Run("131660, 137347: a failed All does not affect the next alternative", func(t *testing.T) {
		request := workload.FirstAvailable("r", workload.All("all", plainDriver), workload.Request("one", plainDriver, 1))
		actual := requireOutcome(t, markDeviceInLastSliceAllocated(newNodeCase(workload.Plain(2), request), 1, nil), "gpu-0")
		assert.Equal(t, "r/one", actual.Results[0].Devices.Results[0].Request)
	})
	t.Run("138765: claims allocated together leave capacity for each other", func(t *testing.T) {
		newSizeRequest := func(name, size string) resourceapi.DeviceRequest {
			return workload.Request(name, plainDriver, 1, fmt.Sprintf(`device.attributes[%q].size == %q`, plainDriver, size))
		}
		request := workload.FirstAvailable("r", newSizeRequest("whole", "whole"), newSizeRequest("half", "half"))
		c := newNodeCase(newCounterHardware(plainDriver, 2, 2, 1, 1), request)
		for i, size := range []string{"whole", "half", "half"} {
			c.Slices[1].Spec.Devices[i].Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"size": {StringValue: &size}}
		}
		requireOutcome(t, c, "a")
		c.ClaimsToAllocate = append(c.ClaimsToAllocate, workload.Claim("second", request))
		assert.Equal(t, "c", requireOutcome(t, c, "b").Results[1].Devices.Results[0].Device)
	})
}

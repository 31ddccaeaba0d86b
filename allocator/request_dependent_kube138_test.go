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

// newRequestDependentCounterCase returns devices a, b and c in the second slice. They consume the
// capacity request "bw" from the counter "link" of the set "s", which has the total
// 10 and newRangePolicy.
func newRequestDependentCounterCase(requests ...resourceapi.DeviceRequest) *dratest.Case {
	var devices []resourceapi.Device
	for _, name := range []string{"a", "b", "c"} {
		devices = append(devices, resourceapi.Device{Name: name, ConsumesCounters: []resourceapi.DeviceCounterConsumption{{
			CounterSet: "s", Counters: map[string]resourceapi.CounterRequirement{"link": newRequestDependentRequirement("bw")},
		}}})
	}
	link := resourceapi.Counter{Value: resource.MustParse("10"), ConsumptionPolicy: newRangePolicy()}
	sets := []resourceapi.CounterSet{{Name: "s", Counters: map[string]resourceapi.Counter{"link": link}}}
	return newPoolCase([]resourceapi.ResourceSliceSpec{{SharedCounters: sets}, {Devices: devices}}, requests...)
}

func newRequestDependentRequirement(name resourceapi.QualifiedName) resourceapi.CounterRequirement {
	return resourceapi.CounterRequirement{ValueFrom: &resourceapi.CounterValueFrom{CapacityName: name}}
}

func newFixedAmount(value string) resourceapi.CounterRequirement {
	return resourceapi.CounterRequirement{Value: new(resource.MustParse(value))}
}

// The functions from here to addClaimWithConsumedCounters are edits of newRequestDependentCounterCase, or return one.

func setCounter(name, total string, policy *resourceapi.CapacityRequestPolicy) func(*dratest.Case) {
	return func(c *dratest.Case) {
		c.Slices[0].Spec.SharedCounters[0].Counters[name] = resourceapi.Counter{Value: resource.MustParse(total), ConsumptionPolicy: policy}
	}
}

// setCounterRequirement sets what the devices at deviceIndexes consume of counter.
func setCounterRequirement(counter string, requirement resourceapi.CounterRequirement, deviceIndexes ...int) func(*dratest.Case) {
	return func(c *dratest.Case) {
		for _, i := range deviceIndexes {
			c.Slices[1].Spec.Devices[i].ConsumesCounters[0].Counters[counter] = requirement
		}
	}
}

// addBusCounterSet adds the set "bus", whose counter "lanes" has the total 8.
func addBusCounterSet(c *dratest.Case) {
	sets := &c.Slices[0].Spec.SharedCounters
	*sets = append(*sets, resourceapi.CounterSet{Name: "bus", Counters: map[string]resourceapi.Counter{"lanes": {Value: resource.MustParse("8")}}})
}

func makeFirstDeviceShareable(c *dratest.Case) {
	c.Slices[1].Spec.Devices[0].AllowMultipleAllocations = new(true)
}

func disableSharedCapacity(c *dratest.Case) { c.Features.SharedConsumableCapacity = false }

// addClaimWithConsumedCounters allocates device, which need not be published, to a claim of the
// same name. Its consumedCounters has counters, such as "link=4", for the set "s".
func addClaimWithConsumedCounters(device, counters string) func(*dratest.Case) {
	return func(c *dratest.Case) {
		claim := new(workload.Cluster).AllocateDevice(c.Slices[1], device, nil)
		claim.Name = device
		claim.Status.Allocation.Devices.Results[0].ConsumedCounters = []resourceapi.CounterSetConsumption{
			{CounterSet: "s", Counters: parseQuantities[string](counters)},
		}
		c.AllocatedClaims = append(c.AllocatedClaims, claim)
	}
}

func TestRequestDependentCounterRules(t *testing.T) {
	newCase := func(count int, capacities string, edits ...func(*dratest.Case)) *dratest.Case {
		return editCase(newRequestDependentCounterCase(newCapacityRequest(count, capacities)), edits...)
	}
	newModeAllCase := func(capacities string, edits ...func(*dratest.Case)) *dratest.Case {
		c := newCase(0, capacities, edits...)
		c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.AllocationMode = resourceapi.DeviceAllocationModeAll
		return c
	}
	removePolicy := setCounter("link", "10", nil)
	limitToOneSlot := []func(*dratest.Case){setCounter("slots", "1", nil), setCounterRequirement("slots", newFixedAmount("1"), 0, 1, 2)}
	consumeBus := func(c *dratest.Case) {
		addBusCounterSet(c)
		device := &c.Slices[1].Spec.Devices[0]
		device.ConsumesCounters = append(device.ConsumesCounters, resourceapi.DeviceCounterConsumption{
			CounterSet: "bus", Counters: map[string]resourceapi.CounterRequirement{"lanes": newRequestDependentRequirement("d/bw")},
		})
	}
	addCapacity := func(c *dratest.Case) {
		c.Slices[1].Spec.Devices[0].Capacity = newShareableDeviceList("bw=4", nil)[0].Capacity
	}
	markFirstDeviceAllocated := func(c *dratest.Case) { markDeviceInLastSliceAllocated(c, 0, nil) }
	twoShares := []resourceapi.DeviceRequest{newCapacityRequest(1, "bw=3"), newCapacityRequest(1, "bw=5")}

	for _, tc := range []struct {
		name     string
		input    *dratest.Case
		expected string
	}{
		{"the policy rounds the request", newCase(1, "bw=3"), "a{s:link=4}"},
		{"qualified request", newCase(1, "d/bw=3"), "a{s:link=4}"},
		{"request with both forms", newCase(1, "bw=3,d/bw=3"), fatalErrorText},
		{"unknown capacity", newCase(1, "other=3"), noFitText},
		{"default", newRequestDependentCounterCase(newPlainRequest(1)), "a{s:link=2}"},
		{"no default", newCase(1, "", removePolicy), "a{s:link=10}"},
		{"zero is recorded", newCase(1, "bw=0", removePolicy), "a{s:link=0}"},
		{"records are in the order of consumesCounters", newCase(1, "bw=3", consumeBus), "a{s:link=4}{bus:lanes=3}"},
		{"policy violation", newCase(1, "bw=7"), noFitText},
		{"two devices", newCase(2, "bw=3"), "a{s:link=4} b{s:link=4}"},
		{"three devices", newCase(3, "bw=3"), noFitText},
		{"the policy rounds a fixed amount", newCase(3, "", setCounterRequirement("link", newFixedAmount("3"), 0, 1, 2)), noFitText},
		{"a fixed amount is not recorded", newCase(2, "", setCounterRequirement("link", newFixedAmount("3"), 0, 1, 2)), "a b"},

		{"admin access ignores the policy", newRequestDependentCounterCase(newAdminCapacityRequest("bw=7")), "a"},
		{"admin access ignores records", editCase(newRequestDependentCounterCase(newAdminCapacityRequest("bw=10")), addClaimWithConsumedCounters("a", "link=6")), "a"},
		{"admin access past the total", newRequestDependentCounterCase(newAdminCapacityRequest("bw=11")), noFitText},

		{"two shares", editCase(newRequestDependentCounterCase(twoShares...), makeFirstDeviceShareable), "a(){s:link=4} a(){s:link=6}"},
		{"only the first share consumes fixed amounts", editCase(editCase(newRequestDependentCounterCase(twoShares...), makeFirstDeviceShareable), limitToOneSlot...), "a(){s:link=4} a(){s:link=6}"},
		{"exclusive devices consume fixed amounts", editCase(newRequestDependentCounterCase(twoShares...), limitToOneSlot...), noFitText},
		{"capacity and valueFrom both apply", newCase(1, "bw=3", makeFirstDeviceShareable, addCapacity), "a(bw=3){s:link=4}"},
		{"capacity rejects what valueFrom allows", newCase(1, "bw=5", makeFirstDeviceShareable, addCapacity), "b{s:link=6}"},

		{"record that leaves enough", newCase(1, "bw=3", addClaimWithConsumedCounters("a", "link=6")), "b{s:link=4}"},
		{"record of an unpublished device", newCase(1, "bw=3", addClaimWithConsumedCounters("unpublished", "link=8")), noFitText},
		{"record of an unknown counter", newCase(1, "bw=3", addClaimWithConsumedCounters("a", "other=99")), "b{s:link=4}"},
		{"missing record", newCase(1, "bw=6", markFirstDeviceAllocated), "b{s:link=6}"},
		{"allocated fixed amount that violates the policy", newCase(1, "bw=3", setCounterRequirement("link", newFixedAmount("7"), 0), markFirstDeviceAllocated), noFitText},
		{"a record overcommits another counter", newCase(1, "bw=2", setCounter("slots", "1", nil), addClaimWithConsumedCounters("a", "slots=2")), noFitText},

		{"mode All excludes a valueFrom past the total", newModeAllCase("bw=3", setCounter("small", "2", nil), setCounterRequirement("small", newRequestDependentRequirement("bw"), 0)), "b{s:link=4} c{s:link=4}"},
		{"mode All excludes a valueFrom that violates the policy", newModeAllCase("bw=7", removePolicy, setCounter("strict", "10", newRangePolicy()), setCounterRequirement("strict", newRequestDependentRequirement("bw"), 0, 1)), "c{s:link=7}"},
		{"mode All includes a fixed amount that violates the policy", newModeAllCase("", setCounterRequirement("link", newFixedAmount("7"), 0)), noFitText},

		{"feature off", newCase(1, "", disableSharedCapacity), noFitText},
		{"feature off, mode All", newModeAllCase("", removePolicy, disableSharedCapacity), nodeErrorText},
		{"feature off ignores records", newCase(1, "", removePolicy, setCounterRequirement("link", newFixedAmount("3"), 0, 1, 2), addClaimWithConsumedCounters("a", "link=9"), disableSharedCapacity), "b"},

		// Upstream panics on these.
		{"zero step", newCase(1, "bw=3", func(c *dratest.Case) {
			c.Slices[0].Spec.SharedCounters[0].Counters["link"].ConsumptionPolicy.ValidRange.Step.Set(0)
		}), fatalErrorText},
		{"feature off, neither value nor valueFrom", newCase(1, "", removePolicy, setCounterRequirement("link", resourceapi.CounterRequirement{}, 0, 1, 2), disableSharedCapacity), fatalErrorText},
	} {
		t.Run(tc.name, func(t *testing.T) { requireOutcomeFromAllAllocators(t, tc.input, tc.expected) })
	}
}

// The slices keep their addresses, so a cache that is keyed by address would miss the edits.
func TestInPlaceCounterEditsChangeOutcome(t *testing.T) {
	c := newRequestDependentCounterCase(newCapacityRequest(1, "bw=3"))
	converted := c.ConvertSlices()
	counters := converted[0].Spec.SharedCounters[0].Counters
	requirements := converted[1].Spec.Devices[0].ConsumesCounters[0].Counters
	requireRepeatedOutcome(t, c, converted, "a{s:link=4}")
	counters["link"].ConsumptionPolicy.ValidRange.Step.Set(4)
	requireRepeatedOutcome(t, c, converted, "a{s:link=6}")
	counters["link"] = resourceapi.Counter{Value: resource.MustParse("5")}
	requireRepeatedOutcome(t, c, converted, "a{s:link=3}")
	requirements["link"].ValueFrom.CapacityName = "other"
	requireRepeatedOutcome(t, c, converted, "b{s:link=3}")
	counters["link"] = resourceapi.Counter{Value: resource.MustParse("2")}
	requireRepeatedOutcome(t, c, converted, noFitText)
}

func TestResultCounterConsumptionSharesNoMemory(t *testing.T) {
	// The second amount does not fit in 64 bits, so its Quantity has a pointer.
	for _, amount := range []string{"3", "18446744073709551617"} {
		request := newCapacityRequest(1, "bw="+amount)
		requireResultsShareNoMemory(t, editCase(newRequestDependentCounterCase(request, request), setCounter("link", "1e21", nil), makeFirstDeviceShareable))
	}
	requireResultsShareNoMemory(t, editCase(newRequestDependentCounterCase(newPlainRequest(1)), setCounter("link", "18446744073709551617", nil)))
}

func TestSetConvertedSliceRejectsUnnamedSlices(t *testing.T) {
	c := newRequestDependentCounterCase(newPlainRequest(1))
	inv, unnamed := newCaseInventory(t, c), c.ConvertSlices()[0]
	unnamed.Name = ""
	require.ErrorContains(t, inv.SetConvertedSlice(nil), "resource slice is nil")
	require.ErrorContains(t, inv.SetConvertedSlice(unnamed), "has no metadata.name")
	assert.Equal(t, []string{"a"}, allocateAndListDeviceNames(t, inv, c))
}

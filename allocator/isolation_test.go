package allocator_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// These tests check that no cache changes a result.

// cacheWarmupCalls is more calls than any cache needs before it stores a result.
const cacheWarmupCalls = 50

// requireRepeatedOutcome checks that formatOutcome is expected for each of many new
// allocators over convertedSlices.
func requireRepeatedOutcome(t *testing.T, c *dratest.Case, convertedSlices []*dracompat.Slice, expected string) {
	t.Helper()
	for range cacheWarmupCalls {
		require.Equal(t, expected, formatOutcome(allocateWithConvertedSlices(t.Context(), c, convertedSlices, allocator.DefaultStrategy)))
	}
}

// The slices keep their addresses, so a cache that is keyed by address would miss the edits.
func TestPolicyEditsInPlaceAreSeen(t *testing.T) {
	c := newDeviceCase(newShareableDeviceList("m=10", newRangePolicy()), newCapacityRequest(1, "m=3"))
	converted := c.ConvertSlices()
	policy := dracompat.AppendCapacities(nil, &converted[0].Spec.Devices[0])[0].Policy
	requireRepeatedOutcome(t, c, converted, "a(m=4)")
	policy.ValidRange.Step.Set(4)
	requireRepeatedOutcome(t, c, converted, "a(m=6)")
	policy.ValidRange.Max.Set(5)
	requireRepeatedOutcome(t, c, converted, noFitText)
	policy.ValidRange = nil
	policy.ValidValues = []resource.Quantity{resource.MustParse("2"), resource.MustParse("8")}
	requireRepeatedOutcome(t, c, converted, "a(m=8)")
	policy.ValidValues[1].Set(7)
	requireRepeatedOutcome(t, c, converted, "a(m=7)")
	c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Capacity = nil
	requireRepeatedOutcome(t, c, converted, "a(m=2)")
	policy.Default.Set(7)
	requireRepeatedOutcome(t, c, converted, "a(m=7)")
}

// overwriteQuantities changes each of quantities in place, and adds an entry.
func overwriteQuantities[K ~string](quantities map[K]resource.Quantity) {
	for name, quantity := range quantities {
		quantity.Add(resource.MustParse("1"))
		quantities[name] = quantity
	}
	if quantities != nil {
		quantities["added"] = resource.MustParse("1")
	}
}

// overwriteDeviceResult changes everything that the allocator has computed for result, in place.
func overwriteDeviceResult(result *resourceapi.DeviceRequestAllocationResult) {
	overwriteQuantities(result.ConsumedCapacity)
	records := dracompat.GetConsumedCounters(result)
	for i := range records {
		records[i].CounterSet = "overwritten"
		overwriteQuantities(records[i].Counters)
	}
	if result.ShareID != nil {
		*result.ShareID = "overwritten"
	}
	if result.AdminAccess != nil {
		*result.AdminAccess = false
	}
}

// requireResultsShareNoMemory overwrites each part of the results of c in turn, and
// checks that the other parts, later results and the input are unchanged.
func requireResultsShareNoMemory(t *testing.T, c *dratest.Case) {
	t.Helper()
	original := c.Clone()
	for _, a := range []allocator.Allocator{newCaseAllocator(t, c), newCaseInventory(t, c)} {
		var allocations, copies []resourceapi.AllocationResult
		for range 2 {
			results, err := a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
			require.NoError(t, err)
			require.NotEmpty(t, results)
			for _, result := range results {
				allocations = append(allocations, result)
				copies = append(copies, *result.DeepCopy())
			}
		}
		for i, allocation := range allocations {
			require.Equal(t, copies[i].NodeSelector, allocation.NodeSelector)
			allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0] = "overwritten"
			for j := range allocation.Devices.Results {
				require.Equal(t, copies[i].Devices.Results[j], allocation.Devices.Results[j])
				overwriteDeviceResult(&allocation.Devices.Results[j])
			}
			_ = append(allocation.Devices.Results, resourceapi.DeviceRequestAllocationResult{})
		}
		results, err := a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
		require.NoError(t, err)
		require.Empty(t, dratest.DiffAllocations(copies[:len(results)], results))
	}
	require.True(t, reflect.DeepEqual(original, c), "the input has changed")
}

func TestResultsShareNoMemory(t *testing.T) {
	const quantityAbove64Bits = "18446744073709551617" // Such a Quantity has a pointer.
	addClaimCopy := func(c *dratest.Case) {
		c.ClaimsToAllocate = append(c.ClaimsToAllocate, workload.Claim("copy", c.ClaimsToAllocate[0].Spec.Devices.Requests...))
	}
	small, large := newCapacityRequest(1, "m=2"), newCapacityRequest(1, "m="+quantityAbove64Bits)
	largeDefault := &resourceapi.CapacityRequestPolicy{Default: new(resource.MustParse(quantityAbove64Bits))}
	for name, c := range map[string]*dratest.Case{
		"one device":    newNodeCase(workload.Plain(1), newPlainRequest(1)),
		"admin access":  newNodeCase(workload.Plain(2), newAdminRequest(2)),
		"two claims":    editCase(newDeviceCase(newShareableDeviceList("m=10", newRangePolicy()), small, small), addClaimCopy),
		"large request": newDeviceCase(newShareableDeviceList("m=1e21", nil), large, large),
		"large default": newDeviceCase(newShareableDeviceList("m=1e21", largeDefault), newPlainRequest(1), newPlainRequest(1)),
		"large total":   newDeviceCase(newShareableDeviceList("m="+quantityAbove64Bits, nil), newPlainRequest(1)),
	} {
		t.Run(name, func(t *testing.T) { requireResultsShareNoMemory(t, c) })
	}
}

// Once a class's selector is known to require one driver, the search skips the
// pools of other drivers. Upstream reports an invalid pool of any driver.
func TestInvalidPoolOfAnotherDriverIsANodeError(t *testing.T) {
	for name, hardware := range map[string]workload.Hardware{"node-local": workload.NICs(2), "multi-node": workload.PerRack(workload.NICs(2))} {
		t.Run(name, func(t *testing.T) {
			fitting := newNodeCase(workload.Plain(2), newPlainRequest(2))
			otherDriverSlice := hardware(fitting.Node.Name, 0)[0]
			otherDriverSlice.Spec.Devices[1].Name = otherDriverSlice.Spec.Devices[0].Name
			fitting.Slices = append(fitting.Slices, otherDriverSlice)
			tooLarge := fitting.Clone()
			tooLarge.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Count = 3
			inv := newCaseInventory(t, fitting)
			prepared := prepareClaims(t, inv, tooLarge.ClaimsToAllocate...)
			for range cacheWarmupCalls {
				requireOutcomeFromAllAllocators(t, fitting, "gpu-0 gpu-1")
				requireOutcomeFromAllAllocators(t, tooLarge, nodeErrorText)
				_, err := inv.Fits(t.Context(), tooLarge.Node, prepared)
				require.ErrorIs(t, err, allocator.ErrFailedAllocationOnNode)
				_, _, err = inv.Pack(t.Context(), tooLarge.Node, prepared)
				require.ErrorIs(t, err, allocator.ErrFailedAllocationOnNode)
				explanation, err := inv.Explain(t.Context(), tooLarge.Node, prepared)
				require.NoError(t, err)
				require.Len(t, explanation.Pools, 1)
				require.Equal(t, allocator.PoolInvalid, explanation.Pools[0].Problem)
			}
		})
	}
}

//go:build !kube137

package allocator_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// allocateBandwidthAndFormatOutcome returns formatOutcome for one device with the capacity request bw.
func allocateBandwidthAndFormatOutcome(t *testing.T, inv *allocator.Inventory, bandwidth string) string {
	return formatOutcome(allocateFromInventory(t, inv, newRequestDependentCounterCase(newCapacityRequest(1, "bw="+bandwidth))))
}

// newClaimWithConsumedCounters returns the claim that addClaimWithConsumedCounters adds.
func newClaimWithConsumedCounters(device, counters string) *resourceapi.ResourceClaim {
	return editCase(newRequestDependentCounterCase(), addClaimWithConsumedCounters(device, counters)).AllocatedClaims[0]
}

// unpublishFirstDevice removes the first device of newRequestDependentCounterCase from inv.
func unpublishFirstDevice(t *testing.T, inv *allocator.Inventory, c *dratest.Case) {
	slice := c.Slices[1].DeepCopy()
	slice.Spec.Devices = slice.Spec.Devices[1:]
	require.NoError(t, inv.SetSlice(slice))
}

func TestSetClaimUpdatesResultCounterConsumption(t *testing.T) {
	inv := newCaseInventory(t, newRequestDependentCounterCase())
	for range 2 {
		require.NoError(t, inv.SetClaim(newClaimWithConsumedCounters("a", "link=6")))
		assert.Equal(t, "b{s:link=4}", allocateBandwidthAndFormatOutcome(t, inv, "4"))
		assert.Equal(t, noFitText, allocateBandwidthAndFormatOutcome(t, inv, "6"))
	}

	err := inv.SetClaim(newClaimWithConsumedCounters("a", "link=-1"))
	require.ErrorContains(t, err, "claim default/a: allocation.devices.results[0].consumedCounters[0].counters[link] is negative: -1")
	_, err = inv.Assume(&resourceapi.ResourceClaim{}, newClaimWithConsumedCounters("b", "link=-1").Status.Allocation)
	require.ErrorContains(t, err, "counters[link] is negative")
	assert.Equal(t, "b{s:link=4}", allocateBandwidthAndFormatOutcome(t, inv, "4"), "a rejected claim changed the inventory")
	assert.Equal(t, noFitText, allocateBandwidthAndFormatOutcome(t, inv, "6"), "a rejected claim changed the inventory")

	fork, smaller := inv.Fork(), newClaimWithConsumedCounters("a", "link=4")
	require.NoError(t, fork.SetClaim(smaller))
	overwriteDeviceResult(&smaller.Status.Allocation.Devices.Results[0]) // The inventory keeps nothing of a claim.
	assert.Equal(t, "b{s:link=6}", allocateBandwidthAndFormatOutcome(t, fork, "6"))
	assert.Equal(t, noFitText, allocateBandwidthAndFormatOutcome(t, inv, "6"))
	inv.RemoveClaim("default", "a")
	assert.Equal(t, "a{s:link=6}", allocateBandwidthAndFormatOutcome(t, inv, "6"))
}

// kubernetes#140802: the inventory also keeps the fixed amounts of such a device.
func TestUnpublishedDeviceConsumesEachAmountOnce(t *testing.T) {
	c := editCase(newRequestDependentCounterCase(newCapacityRequest(2, "bw=2")),
		setCounter("slots", "2", nil), setCounterRequirement("slots", newFixedAmount("1"), 0, 1, 2), addClaimWithConsumedCounters("a", "link=4"))
	inv := newCaseInventory(t, c)
	unpublishFirstDevice(t, inv, c)
	assert.Equal(t, "b{s:link=6}", allocateBandwidthAndFormatOutcome(t, inv, "6"))
	assert.Empty(t, allocateAndListDeviceNames(t, inv, c), "one slot is left")
	inv.RemoveClaim("default", "a")
	assert.Equal(t, []string{"b", "c"}, allocateAndListDeviceNames(t, inv, c))
}

func TestAssumeRejectsOvercommittedRequestDependentCounter(t *testing.T) {
	assumeClaims := func(inv *allocator.Inventory, claims ...*resourceapi.ResourceClaim) error {
		var allocation resourceapi.AllocationResult
		for _, claim := range claims {
			allocation.Devices.Results = append(allocation.Devices.Results, claim.Status.Allocation.Devices.Results...)
		}
		_, err := inv.Assume(&resourceapi.ResourceClaim{}, &allocation)
		return err
	}
	newShare := func(id types.UID, counters string) *resourceapi.ResourceClaim {
		claim := newClaimWithConsumedCounters("a", counters)
		claim.Status.Allocation.Devices.Results[0].ShareID = &id
		return claim
	}
	t.Run("exclusive devices", func(t *testing.T) {
		inv := newCaseInventory(t, newRequestDependentCounterCase())
		require.ErrorIs(t, assumeClaims(inv, newClaimWithConsumedCounters("a", "link=6"), newClaimWithConsumedCounters("b", "link=6")), allocator.ErrConflict)
		require.NoError(t, assumeClaims(inv, newClaimWithConsumedCounters("a", "link=6")))
		require.ErrorIs(t, assumeClaims(inv, newClaimWithConsumedCounters("b", "link=6")), allocator.ErrConflict)
		require.NoError(t, assumeClaims(inv, newClaimWithConsumedCounters("b", "link=4")))
		assert.Equal(t, noFitText, allocateBandwidthAndFormatOutcome(t, inv, "2"))
	})
	t.Run("shares", func(t *testing.T) {
		inv := newCaseInventory(t, editCase(newRequestDependentCounterCase(), makeFirstDeviceShareable))
		require.NoError(t, assumeClaims(inv, newShare("1", "link=6")))
		require.ErrorIs(t, assumeClaims(inv, newShare("2", "link=6")), allocator.ErrConflict)
		require.NoError(t, assumeClaims(inv, newShare("2", "link=4")))
	})
	t.Run("device unpublished since the allocation was computed", func(t *testing.T) {
		c := editCase(newRequestDependentCounterCase(), addClaimWithConsumedCounters("b", "link=6"))
		inv := newCaseInventory(t, c)
		unpublishFirstDevice(t, inv, c)
		require.ErrorIs(t, assumeClaims(inv, newClaimWithConsumedCounters("a", "link=6")), allocator.ErrConflict)
		require.ErrorIs(t, assumeClaims(inv, newClaimWithConsumedCounters("a", "link=2"), newClaimWithConsumedCounters("c", "link=4")), allocator.ErrConflict)
		require.ErrorIs(t, assumeClaims(inv, newClaimWithConsumedCounters("c", "link=4"), newClaimWithConsumedCounters("a", "link=2")), allocator.ErrConflict)
		require.NoError(t, assumeClaims(inv, newClaimWithConsumedCounters("a", "link=4")))
	})
}

func TestAssumeRejectsExclusiveUseOfDeviceWithShare(t *testing.T) {
	c := newDeviceCase([]resourceapi.Device{{Name: "a"}}, newPlainRequest(1))
	inv := newCaseInventory(t, c)
	result := allocateFromInventory(t, inv, c).Results[0]
	share := markShareAllocated(c, "").AllocatedClaims[0]
	require.NoError(t, inv.SetClaim(share))
	_, err := inv.Assume(c.ClaimsToAllocate[0], &result)
	require.ErrorIs(t, err, allocator.ErrConflict)

	report := explainCase(t, c).Requests[0]
	assert.Equal(t, 1, report.InUse)
	assert.Equal(t, []types.NamespacedName{getClaimName(share)}, report.Holders)

	inv.RemoveClaim(share.Namespace, share.Name)
	_, err = inv.Assume(c.ClaimsToAllocate[0], &result)
	assert.NoError(t, err)
}

func TestCopiesWithRequestDependentCounters(t *testing.T) {
	const limit = math.MaxInt
	for name, tc := range map[string]struct {
		input    *dratest.Case
		expected int
	}{
		"limited by the counter": {newRequestDependentCounterCase(newCapacityRequest(1, "bw=3")), 2},
		"limited by the devices": {newRequestDependentCounterCase(newCapacityRequest(1, "bw=2")), 3},
		"after a record":         {editCase(newRequestDependentCounterCase(newCapacityRequest(1, "bw=2")), addClaimWithConsumedCounters("unpublished", "link=8")), 1},
		"shares":                 {editCase(newRequestDependentCounterCase(newCapacityRequest(1, "bw=2")), makeFirstDeviceShareable), 5},
		"shares of zero":         {editCase(newRequestDependentCounterCase(newCapacityRequest(1, "bw=0")), makeFirstDeviceShareable, setCounter("link", "10", nil)), limit},
		"admin access":           {newRequestDependentCounterCase(newAdminCapacityRequest("bw=7")), limit},
	} {
		inv := newCaseInventory(t, tc.input)
		actual, err := inv.Copies(t.Context(), tc.input.Node, prepareClaims(t, inv, tc.input.ClaimsToAllocate...), limit)
		require.NoError(t, err, name)
		assert.Equal(t, tc.expected, actual, name)
	}
}

// First fit would put both 30G functions on one port, and leave no port for the second 70G.
func TestAllocateGangWithRequestDependentCounters(t *testing.T) {
	c := newNodeCase(workload.VirtualFunctions(2, 3))
	c.ClaimsToAllocate = slices.Concat(newClaims(2, workload.Bandwidth("r", 30)), newClaims(3, workload.Bandwidth("r", 70)))
	var pods [][]*resourceapi.ResourceClaim
	for i, claim := range c.ClaimsToAllocate {
		claim.Name = string(rune('a' + i))
		pods = append(pods, []*resourceapi.ResourceClaim{claim})
	}
	inv := newCaseInventory(t, c)
	results, err := inv.AllocateGang(t.Context(), c.Node, pods)
	require.NoError(t, err)
	assert.Nil(t, results)

	c.ClaimsToAllocate = c.ClaimsToAllocate[:4]
	results, err = inv.AllocateGang(t.Context(), c.Node, pods[:4])
	require.NoError(t, err)
	assert.Equal(t, []string{"port-0-vf-0", "port-1-vf-0", "port-0-vf-1", "port-1-vf-1"}, listDeviceNames(slices.Concat(results...)...))
	assert.NoError(t, c.VerifyAllocation(t.Context(), slices.Concat(results...)))
}

func TestExplainWithRequestDependentCounters(t *testing.T) {
	request := newCapacityRequest(1, "bw=3")
	// The claim's device was republished without the counter that the claim has recorded.
	removeFirstConsumption := func(c *dratest.Case) { c.Slices[1].Spec.Devices[0].ConsumesCounters = nil }
	moveConsumedCountersToAnotherSet := func(c *dratest.Case) {
		addBusCounterSet(c)
		c.AllocatedClaims[0].Status.Allocation.Devices.Results[0].ConsumedCounters[0].CounterSet = "bus"
	}
	for name, tc := range map[string]struct {
		input      *dratest.Case
		expected   allocator.RequestReport
		evenIfIdle bool
	}{
		"policy violation": {newRequestDependentCounterCase(newCapacityRequest(1, "bw=7")), allocator.RequestReport{TooSmall: 3}, true},
		"past the total":   {editCase(newRequestDependentCounterCase(request), setCounter("link", "2", nil)), allocator.RequestReport{TooSmall: 3}, true},
		"record": {
			editCase(newRequestDependentCounterCase(request), addClaimWithConsumedCounters("a", "link=8")),
			allocator.RequestReport{InUse: 1, NoCounters: 2, Holders: []types.NamespacedName{{Namespace: "default", Name: "a"}}}, false,
		},
		"record of an unpublished device": {
			editCase(newRequestDependentCounterCase(request), addClaimWithConsumedCounters("unpublished", "link=8"), addClaimWithConsumedCounters("unrelated", "")),
			allocator.RequestReport{NoCounters: 3, Holders: []types.NamespacedName{{Namespace: "default", Name: "unpublished"}}}, false,
		},
		"record of a changed device": {
			editCase(newRequestDependentCounterCase(request), addClaimWithConsumedCounters("a", "link=8"), removeFirstConsumption),
			allocator.RequestReport{TooSmall: 1, NoCounters: 2, Holders: []types.NamespacedName{{Namespace: "default", Name: "a"}}}, false,
		},
		"record that overcommits another set": {
			editCase(newRequestDependentCounterCase(request), addClaimWithConsumedCounters("unpublished", "lanes=9"), moveConsumedCountersToAnotherSet),
			allocator.RequestReport{NoCounters: 3, Holders: []types.NamespacedName{{Namespace: "default", Name: "unpublished"}}}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			expected := tc.expected
			expected.RequestName = allocator.RequestName{Claim: "default/pod", Request: "r0"}
			expected.DeviceClass = plainDriver
			expected.Needs, expected.Seen = 1, 3
			explanation := explainCase(t, tc.input)
			assert.Equal(t, []allocator.RequestReport{expected}, explanation.Requests)
			assert.Equal(t, tc.evenIfIdle, explanation.Conflict.EvenIfIdle)
			if tc.evenIfIdle {
				return
			}
			inv := newCaseInventory(t, tc.input)
			victims, _, err := inv.Victims(t.Context(), tc.input.Node, prepareClaims(t, inv, tc.input.ClaimsToAllocate...), listAllCandidates(tc.input))
			require.NoError(t, err)
			assert.Equal(t, []allocator.Candidate{{Claim: expected.Holders[0]}}, victims)
		})
	}
}

func TestExplainNamesTheSharedCapacityFeatureGate(t *testing.T) {
	for name, edit := range map[string]func(*dratest.Case){
		"valueFrom":         setCounter("link", "10", nil),
		"consumptionPolicy": setCounterRequirement("link", newFixedAmount("2"), 0, 1, 2),
		"both":              func(*dratest.Case) {},
	} {
		c := editCase(newRequestDependentCounterCase(newPlainRequest(1)), edit, disableSharedCapacity)
		expected := allocator.PoolReport{Driver: "d", Pool: c.Node.Name, Problem: allocator.PoolNeedsFeature, Detail: "DRASharedConsumableCapacity"}
		assert.Equal(t, []allocator.PoolReport{expected}, explainCase(t, c).Pools, name)
	}
}

func TestCopyNodeHasNoResultCounterConsumption(t *testing.T) {
	c := editCase(newRequestDependentCounterCase(newCapacityRequest(2, "bw=3")), addClaimWithConsumedCounters("a", "link=6"))
	inv, template := newCaseInventory(t, c), c.Node.Name
	require.NoError(t, inv.CopyNode(template, "new"))
	c.Node.Name = "new"
	outcome := allocateFromInventory(t, inv, c)
	require.Equal(t, "a{s:link=4} b{s:link=4}", formatOutcome(outcome))
	_, err := inv.Assume(c.ClaimsToAllocate[0], &outcome.Results[0])
	require.NoError(t, err)
	assert.Empty(t, allocateAndListDeviceNames(t, inv, c))
	assert.Equal(t, "b{s:link=4}", allocateBandwidthAndFormatOutcome(t, inv, "4"), "the template's counter has changed")
}

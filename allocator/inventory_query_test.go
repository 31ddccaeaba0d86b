package allocator_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

func TestCopiesCountsPodsAllocatedSequentially(t *testing.T) {
	const limit = 5
	runForValidGeneratedCases(t, 600, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		before := allocateFromInventory(t, inv, c)
		expected, lastOutcome := 0, dratest.Outcome{}
		for current := c; expected < limit; expected++ {
			lastOutcome = allocateWithAllPruningStrategies(t.Context(), current)
			if errors.Is(lastOutcome.Err, allocator.ErrSearchLimit) { // Its limit is lower than the inventory's.
				return "search limit"
			}
			_, err := dratest.CheckOutcome(t.Context(), current, lastOutcome)
			require.NoError(t, err)
			if lastOutcome.Kind != dratest.Allocated {
				break
			}
			current = copyCaseWithAllocations(current, lastOutcome.Results)
		}
		actual, err := inv.Copies(t.Context(), c.Node, prepared, limit)
		require.Equal(t, expected, actual, c)
		require.Equal(t, lastOutcome.Err != nil, err != nil, lastOutcome)
		require.True(t, before.IsEquivalent(allocateFromInventory(t, inv, c)), "the inventory has changed")
		return fmt.Sprint(actual)
	}, "0", "1", "2", "3", "5")
}

func TestCopies(t *testing.T) {
	countCopies := func(c *dratest.Case, limit int) int {
		inv := newCaseInventory(t, c)
		n, err := inv.Copies(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...), limit)
		require.NoError(t, err)
		return n
	}
	assert.Equal(t, 2, countCopies(newNodeCase(workload.Plain(2), newPlainRequest(1)), 4), "kueue 15664")
	assert.Equal(t, 8, countCopies(newNodeCase(workload.SharedNICs(4), workload.Bandwidth("r", 40)), 100))
	assert.Equal(t, math.MaxInt, countCopies(newNodeCase(workload.Plain(2), newAdminRequest(1)), math.MaxInt))
	assert.Zero(t, countCopies(newNodeCase(workload.Plain(2), newPlainRequest(1)), -1))
}

// fitsByExhaustiveSearch tries every assignment of one device from each of candidateDeviceNamesByPod.
func fitsByExhaustiveSearch(t *testing.T, c *dratest.Case, candidateDeviceNamesByPod [][]string) bool {
	if len(candidateDeviceNamesByPod) == 0 {
		return true
	}
	return slices.ContainsFunc(candidateDeviceNamesByPod[0], func(device string) bool {
		singleDeviceCase := *c
		singleDeviceCase.ClaimsToAllocate = []*resourceapi.ResourceClaim{workload.Claim("pod", workload.Request("r", workload.MIGClass, 1))}
		result := resourceapi.DeviceRequestAllocationResult{Request: "r", Driver: workload.GPUClass, Pool: c.Node.Name, Device: device}
		results := []resourceapi.AllocationResult{*(&workload.Cluster{}).AllocateDevice(c.Slices[0], device, nil).Status.Allocation}
		results[0].Devices.Results[0] = result
		return singleDeviceCase.VerifyAllocation(t.Context(), results) == nil && fitsByExhaustiveSearch(t, copyCaseWithAllocations(c, results), candidateDeviceNamesByPod[1:])
	})
}

func TestAllocateGangMatchesExhaustiveSearch(t *testing.T) {
	profiles := []string{workload.MIG1g, workload.MIG1gLarge, workload.MIG2g, workload.MIG3g, workload.MIG4g}
	runForSeeds(t, 125, func(t *testing.T, seed uint64) string {
		c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: workload.NewCluster(1, workload.MIG(1)).Fill(0.1, seed)})
		var claimsByPod [][]*resourceapi.ResourceClaim
		candidateDeviceNamesByPod := make([][]string, 3)
		for i, base5Digits := 0, seed; i < len(candidateDeviceNamesByPod); i, base5Digits = i+1, base5Digits/5 {
			claim := workload.Claim(fmt.Sprint("pod-", i), workload.Partitions("r", profiles[base5Digits%5], 1))
			claimsByPod, c.ClaimsToAllocate = append(claimsByPod, []*resourceapi.ResourceClaim{claim}), append(c.ClaimsToAllocate, claim)
			for _, d := range c.Slices[1].Spec.Devices {
				if *d.Attributes["profile"].StringValue == profiles[base5Digits%5] {
					candidateDeviceNamesByPod[i] = append(candidateDeviceNamesByPod[i], d.Name)
				}
			}
		}
		results, err := newCaseInventory(t, c).AllocateGang(t.Context(), c.Node, claimsByPod)
		require.NoError(t, err)
		require.Equal(t, fitsByExhaustiveSearch(t, c, candidateDeviceNamesByPod), results != nil)
		if results == nil {
			return "no fit"
		}
		require.NoError(t, c.VerifyAllocation(t.Context(), slices.Concat(results...)))
		return "fits"
	}, "fits", "no fit")
}

func TestAllocateGang(t *testing.T) {
	wholeOrHalf := workload.FirstAvailable("r", workload.Partitions("whole", workload.MIG7g, 1), workload.Partitions("half", workload.MIG3g, 1))
	c := newNodeCase(workload.MIG(1), wholeOrHalf)
	inv := newCaseInventory(t, c)
	allocateGang := func(pods ...[]*resourceapi.ResourceClaim) (requests [][]string) {
		results, err := inv.AllocateGang(t.Context(), c.Node, pods)
		require.NoError(t, err)
		for _, pod := range results {
			requests = append(requests, listRequestNames(pod))
		}
		return requests
	}
	newPodClaims := func(name string) []*resourceapi.ResourceClaim {
		return []*resourceapi.ResourceClaim{workload.Claim(name, wholeOrHalf)}
	}
	halves, whole := [][]string{{"r/half"}, {"r/half"}}, [][]string{{"r/whole"}, {"r/whole"}}
	assert.Equal(t, halves, allocateGang(newPodClaims("a"), newPodClaims("b")), "138765")
	assert.Equal(t, whole, allocateGang(newPodClaims("a"), newPodClaims("a")), "one claim that both pods have")
	unnamed := newPodClaims("")
	assert.Equal(t, halves, allocateGang(unnamed, newPodClaims("")))
	assert.Equal(t, whole, allocateGang(unnamed, unnamed))
	assert.Equal(t, [][]string{nil, nil}, allocateGang(nil, nil), "pods without claims")
	assert.Nil(t, allocateGang(newPodClaims("a"), newPodClaims("b"), newPodClaims("c")))
	_, err := inv.AllocateGang(t.Context(), c.Node, [][]*resourceapi.ResourceClaim{nil, {nil}})
	assert.ErrorContains(t, err, "claimsByPod[1][0]")
}

func TestFitsFailsIfNodeSelectorCannotBeBuilt(t *testing.T) {
	c := newNodeCase(workload.PerRack(workload.Plain(1)), newPlainRequest(1))
	selector := c.Slices[0].Spec.NodeSelector
	selector.NodeSelectorTerms = slices.Repeat(selector.NodeSelectorTerms, 2)
	inv := newCaseInventory(t, c)
	fits, err := inv.Fits(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
	assert.False(t, fits)
	assert.ErrorContains(t, err, "2 terms")
}

func TestPreparedReflectsClassUpdatesButNotClaimEdits(t *testing.T) {
	c := newNodeCase(workload.Plain(2), newPlainRequest(2))
	inv := newCaseInventory(t, c)
	prepared := prepareClaims(t, inv, c.ClaimsToAllocate...)
	fitsInInventory := func(inv *allocator.Inventory) bool {
		fits, err := inv.Fits(t.Context(), c.Node, prepared)
		require.NoError(t, err)
		return fits
	}
	c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Count = 3
	assert.True(t, fitsInInventory(inv))
	assert.True(t, fitsInInventory(newCaseInventory(t, c)), "another inventory")
	require.NoError(t, inv.SetClass(workload.Class(plainDriver, "false")))
	assert.False(t, fitsInInventory(inv))
	inv.RemoveClass(plainDriver)
	_, err := inv.Fits(t.Context(), c.Node, prepared)
	assert.ErrorContains(t, err, "device class "+plainDriver)
}

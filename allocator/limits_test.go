package allocator_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

func TestPackFitsWhereverAllocateDoesWithinStepLimit(t *testing.T) {
	c := dratest.NewCaseFromScenario(workload.Scenario{
		Cluster: workload.NewCluster(1, workload.MIG(8)),
		Claims:  newClaims(1, workload.Partitions("a", workload.MIG1g, 2), workload.Partitions("b", workload.MIG1g, 2)),
	})
	firstFit := allocateFromInventory(t, newCaseInventory(t, c), c).Results
	firstFitFallbackCount := 0
	for stepCount := int64(10); stepCount < 600; stepCount += 10 {
		inv := newCaseInventory(t, c, allocator.WithSearchSteps(stepCount))
		if allocateFromInventory(t, inv, c).Kind != dratest.Allocated {
			continue
		}
		results, _, err := inv.Pack(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
		require.NoError(t, err, stepCount)
		require.NoError(t, c.VerifyAllocation(t.Context(), results))
		if dratest.DiffAllocations(firstFit, results) == "" {
			firstFitFallbackCount++
		}
	}
	require.Positive(t, firstFitFallbackCount)
}

func listAllCandidates(c *dratest.Case) (candidates []allocator.Candidate) {
	for _, claim := range c.AllocatedClaims {
		candidates = append(candidates, allocator.Candidate{Claim: getClaimName(claim)})
	}
	return candidates
}

func TestCancelledVictimsReturnsTheContextsError(t *testing.T) {
	// With more selectors than a pool caches, each search evaluates them again.
	var requests []resourceapi.DeviceRequest
	for i := range 2 {
		var selectors []string
		for j := range 20 {
			selectors = append(selectors, fmt.Sprintf(`device.attributes["gpu.example.com"].index == %d || %d < 0`, i, j))
		}
		requests = append(requests, workload.All(fmt.Sprint("gpu", i), workload.PlainClass, selectors...))
	}
	cluster := workload.NewCluster(1, workload.Plain(2)).AllocateDevicesIf(func(*resourceapi.Device) bool { return true })
	c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: newClaims(1, requests...)})
	inv := newCaseInventory(t, c)
	prepared := prepareClaims(t, inv, c.ClaimsToAllocate...)
	for contextCallCount, done := int64(0), false; !done; contextCallCount += 7 {
		chosen, ok, err := inv.Victims(newCancelAfterCallsContext(t, contextCallCount), c.Node, prepared, listAllCandidates(c))
		done = err == nil
		if done {
			require.True(t, ok, contextCallCount)
			require.Len(t, chosen, 2)
		} else {
			require.ErrorIs(t, err, context.Canceled)
		}
	}
}

func TestVictimSearchWithManyMatchValuesStaysNearStepLimit(t *testing.T) {
	const limit = 100_000
	cluster := workload.NewCluster(1, workload.CPUs(32, 16)).AllocateDevicesIf(func(*resourceapi.Device) bool { return true })
	claim := workload.Match(workload.Claim("core", workload.Request("cpus", workload.CPUClass, 2)), "dra.cpu/coreID")
	c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster})
	inv := newCaseInventory(t, c, allocator.WithSearchSteps(limit))
	chosen, ok, err := inv.Victims(t.Context(), c.Node, prepareClaims(t, inv, claim), listAllCandidates(c))
	require.NoError(t, err)
	require.True(t, ok)
	require.Len(t, chosen, 2)
	require.Less(t, inv.GetStats().NumAllocateOneInvocations, int64(2*limit))
}

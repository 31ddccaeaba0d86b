package allocator_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// mutateClaim changes one field of claim in place, if it has that field.
func mutateClaim(rng *rand.Rand, claim *resourceapi.ResourceClaim) {
	spec := &claim.Spec.Devices
	if len(spec.Constraints) > 0 && rng.IntN(3) == 0 {
		constraint := &spec.Constraints[rng.IntN(len(spec.Constraints))]
		constraint.MatchAttribute, constraint.DistinctAttribute = constraint.DistinctAttribute, constraint.MatchAttribute
		return
	}
	if len(spec.Requests) == 0 {
		return
	}
	request := spec.Requests[rng.IntN(len(spec.Requests))].Exactly
	if request == nil {
		return
	}
	switch rng.IntN(5) {
	case 0:
		request.Count = max(request.Count-1, 1)
	case 1:
		request.Selectors = nil
	case 2:
		request.Capacity = nil
	case 3:
		request.DerivedAttributes = nil
	default:
		request.Tolerations = []resourceapi.DeviceToleration{{Operator: resourceapi.DeviceTolerationOpExists}}
	}
}

// An inventory that has cached similar claims on every node must return what a new one does.
func TestCachedSolutionsMatchNewSearches(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 7))
	for seed := range uint64(400) {
		c := dratest.GenerateCase(seed)
		const maxSteps = 20_000
		inv := allocator.NewInventory(c.Features, allocator.WithCELCache(c.GetCELCache()), allocator.WithSearchSteps(maxSteps))
		for _, class := range c.Classes {
			require.NoError(t, inv.SetClass(class))
		}
		for _, slice := range c.Slices {
			_ = inv.SetSlice(slice) // A slice with an invalid node selector is left out of both.
		}
		for _, claim := range c.AllocatedClaims {
			_ = inv.SetClaim(claim)
		}
		unqueried := inv.Fork()
		for round := range 4 {
			for _, node := range dratest.NewNodes()[:2] {
				c.Node = node
				// A taint rule disables the cache, and the effect None changes no result.
				uncached := unqueried.Fork()
				require.NoError(t, uncached.SetTaintRule(&resourceapi.DeviceTaintRule{Name: "all", Spec: resourceapi.DeviceTaintRuleSpec{
					DeviceSelector: &resourceapi.DeviceTaintSelector{},
					Taint:          resourceapi.DeviceTaint{Key: "note", Effect: resourceapi.DeviceTaintEffectNone},
				}}))
				expected := allocateFromInventory(t, uncached, c)
				for range 2 {
					actual := allocateFromInventory(t, inv, c)
					require.True(t, expected.IsEquivalent(actual), "seed %d, round %d:\nexpected %v\nactual   %v", seed, round, expected, actual)
				}
			}
			mutateClaim(rng, c.ClaimsToAllocate[rng.IntN(len(c.ClaimsToAllocate))])
		}
	}
}

func TestSolutionIsCachedUntilAnyPoolChanges(t *testing.T) {
	claim := workload.Match(workload.Claim("pod", workload.Request("gpus", workload.GPUClass, 2), workload.Request("nics", workload.NICClass, 2)), workload.PCIeRoot)
	c := dratest.NewCaseFromScenario(workload.Scenario{
		Cluster: workload.NewCluster(1, workload.GPUs(16), workload.NICs(16)), Claims: []*resourceapi.ResourceClaim{claim},
	})
	inv := newCaseInventory(t, c)
	allocate := func() (dratest.Outcome, int64) {
		before := inv.GetStats().NumAllocateOneInvocations
		results, err := inv.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
		require.NoError(t, err)
		return dratest.ClassifyOutcome(results, err, allocator.ErrFailedAllocationOnNode), inv.GetStats().NumAllocateOneInvocations - before
	}
	for _, resultIndex := range []int{0, 2} { // first a GPU, then a NIC
		searched, searchSteps := allocate()
		cached, cachedSteps := allocate()
		require.True(t, searched.IsEquivalent(dratest.RunUpstreamAllocator(t.Context(), c)))
		assert.True(t, searched.IsEquivalent(cached))
		assert.Greater(t, searchSteps, cachedSteps)

		allocation := resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: searched.Results[0].Devices.Results[resultIndex:][:1]}}
		other := newAllocatedClaim(allocation.Devices.Results[0].Device, allocation)
		require.NoError(t, inv.SetClaim(other))
		c.AllocatedClaims = append(c.AllocatedClaims, other)
	}
	last, _ := allocate()
	assert.True(t, last.IsEquivalent(dratest.RunUpstreamAllocator(t.Context(), c)))
}

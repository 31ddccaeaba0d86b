package allocator_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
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

func listCandidates(c *dratest.Case, getImportance func() int64) (candidates []allocator.Candidate) {
	for _, claim := range c.AllocatedClaims {
		candidates = append(candidates, allocator.Candidate{Claim: getClaimName(claim), Importance: getImportance()})
	}
	return candidates
}

func getZeroImportance() int64 { return 0 }

func copyCaseWithoutVictims(c *dratest.Case, victims []allocator.Candidate) *dratest.Case {
	return copyCaseWithoutAllocatedClaims(c, func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(victims, func(v allocator.Candidate) bool { return v.Claim == getClaimName(claim) })
	})
}

// computeEvictionCost orders sets of victims: by the most important, then by their
// number, then by the importance of the others.
func computeEvictionCost(victims []allocator.Candidate) []int64 {
	var importances []int64
	for _, v := range victims {
		importances = append(importances, v.Importance)
	}
	slices.SortFunc(importances, func(a, b int64) int { return cmp.Compare(b, a) })
	if len(victims) == 0 {
		return nil
	}
	return slices.Insert(importances, 1, int64(len(victims)))
}

func TestVictimsMatchExhaustiveSearch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	runForValidGeneratedCases(t, 1000, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		candidates := listCandidates(c, func() int64 { return rng.Int64N(3) })
		return compareVictimsWithBestSubset(t, c, inv, prepared, candidates[:min(len(candidates), 6)])
	}, "no sufficient subset", "1 victims", "2 victims")
}

// compareVictimsWithBestSubset compares Victims with the best subset of candidates, and returns the kind of case.
func compareVictimsWithBestSubset(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared, candidates []allocator.Candidate) string {
	before := allocateFromInventory(t, inv, c)
	if before.Kind != dratest.NoFit {
		return "not rejected"
	}
	var best []allocator.Candidate
	for subsetMask := 1; subsetMask < 1<<len(candidates); subsetMask++ {
		var released []allocator.Candidate
		for i, candidate := range candidates {
			if subsetMask>>i&1 != 0 {
				released = append(released, candidate)
			}
		}
		switch actual := allocateWithAllPruningStrategies(t.Context(), copyCaseWithoutVictims(c, released)); {
		case actual.Err != nil:
			return "error"
		case actual.Kind == dratest.Allocated && (best == nil || slices.Compare(computeEvictionCost(released), computeEvictionCost(best)) < 0):
			best = released
		}
	}
	victims, ok, err := inv.Victims(t.Context(), c.Node, prepared, candidates)
	require.NoError(t, err)
	require.True(t, before.IsEquivalent(allocateFromInventory(t, inv, c)), "the inventory has changed")
	require.Equal(t, computeEvictionCost(best), computeEvictionCost(victims), c)
	require.Equal(t, best != nil, ok)
	if !ok {
		return "no sufficient subset"
	}
	requireExpectedFitOrError(t, copyCaseWithoutVictims(c, victims), true, "after the eviction")
	return fmt.Sprint(min(len(victims), 3), " victims")
}

// requireMinimalVictims returns the victims among candidates, having checked that
// they are sufficient and that none can be reprieved.
func requireMinimalVictims(t *testing.T, c *dratest.Case, candidates []allocator.Candidate) []allocator.Candidate {
	t.Helper()
	inv := newCaseInventory(t, c)
	victims, ok, err := inv.Victims(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...), candidates)
	require.NoError(t, err)
	require.True(t, ok)
	after := copyCaseWithoutVictims(c, victims)
	actual := allocateWithAllPruningStrategies(t.Context(), after)
	require.Equal(t, dratest.Allocated, actual.Kind)
	require.NoError(t, after.VerifyAllocation(t.Context(), actual.Results))
	for i := range victims {
		fewer := copyCaseWithoutVictims(c, slices.Delete(slices.Clone(victims), i, i+1))
		require.Equal(t, dratest.NoFit, allocateWithAllPruningStrategies(t.Context(), fewer).Kind, "%v can be reprieved", victims[i])
	}
	return victims
}

// On these nodes there are too many candidates to try all subsets, but the
// fewest victims follow from how many claims each GPU, cache or NIC has.
func TestVictimsOnLargeNodes(t *testing.T) {
	newCPUClaim := func(n int) *resourceapi.ResourceClaim {
		return workload.Match(workload.Claim("pod", workload.Request("r", workload.CPUClass, n)), workload.CacheL3)
	}
	newClaim := func(request resourceapi.DeviceRequest) *resourceapi.ResourceClaim {
		return workload.Claim("pod", request)
	}
	getGPU := func(device string) string { return device[:len("gpu-0")] }
	getL3CacheID := func(device string) string {
		var cpu int
		_, err := fmt.Sscanf(device, "cpudev%d", &cpu)
		require.NoError(t, err)
		return fmt.Sprint(cpu / 16)
	}
	for name, tc := range map[string]struct {
		hardware                       workload.Hardware
		claim                          *resourceapi.ResourceClaim
		getGroupKey                    func(device string) string
		groupCount, requiredGroupCount int
		maxRemainingClaimsPerGroup     int
	}{
		"a whole GPU":      {workload.MIG(8), newClaim(workload.Partitions("r", workload.MIG7g, 1)), getGPU, 8, 1, 0},
		"three whole GPUs": {workload.MIG(8), newClaim(workload.Partitions("r", workload.MIG7g, 3)), getGPU, 8, 3, 0},
		"CPUs on a cache":  {workload.CPUs(8, 16), newCPUClaim(12), getL3CacheID, 8, 1, 4},
		"a large share":    {workload.SharedNICs(8), newClaim(workload.Bandwidth("r", 70)), func(device string) string { return device }, 8, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			runForSeeds(t, 8, func(t *testing.T, seed uint64) string {
				cluster := workload.NewCluster(1, tc.hardware).Fill(0.75, seed)
				c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{tc.claim}})
				claimCounts := map[string]int{}
				for _, claim := range c.AllocatedClaims {
					claimCounts[tc.getGroupKey(listDeviceNames(*claim.Status.Allocation)[0])]++
				}
				counts := append(listValuesSortedByKey(claimCounts), make([]int, tc.groupCount-len(claimCounts))...)
				slices.Sort(counts)
				expected := 0
				for _, n := range counts[:tc.requiredGroupCount] {
					expected += max(0, n-tc.maxRemainingClaimsPerGroup)
				}
				require.Len(t, requireMinimalVictims(t, c, listCandidates(c, getZeroImportance)), expected)
				rng := rand.New(rand.NewPCG(seed, 2))
				requireMinimalVictims(t, c, listCandidates(c, func() int64 { return rng.Int64N(4) }))
				return fmt.Sprint("evicts: ", expected > 0)
			}, "evicts: true")
		})
	}
}

// KEP 5690, autoscaler 7683.
func TestVictimsEvictOnePartitionNotSeven(t *testing.T) {
	for fullGPU := range 2 {
		cluster := workload.NewCluster(1, workload.MIG(2))
		for start := range 7 {
			cluster.AllocateDevice(cluster.Slices[0], fmt.Sprintf("gpu-%d-mig-1g10gb-19-%d", fullGPU, start), nil)
		}
		onlyClaim := cluster.AllocateDevice(cluster.Slices[0], fmt.Sprintf("gpu-%d-mig-1g10gb-19-3", 1-fullGPU), nil)
		claim := workload.Claim("pod", workload.Partitions("r", workload.MIG7g, 1))
		c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}})
		candidates := listCandidates(c, getZeroImportance)
		assert.Equal(t, candidates[7:], requireMinimalVictims(t, c, candidates))

		onlyClaim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{UID: "a"}, {UID: "b"}}
		candidates[7].Leaving = []types.UID{"a"}
		assert.Len(t, requireMinimalVictims(t, c, candidates), 7, "a shared claim is released only with all its pods")
		candidates[7].Leaving = []types.UID{"b", "a"}
		assert.Len(t, requireMinimalVictims(t, c, candidates), 1)

		candidates[7].Importance = 1
		assert.Len(t, requireMinimalVictims(t, c, candidates), 7, "importance comes before number")
	}
}

func TestVictimsIgnoreUnknownAndRepeatedCandidates(t *testing.T) {
	c := markDeviceInLastSliceAllocated(markDeviceInLastSliceAllocated(newNodeCase(workload.Plain(2), newPlainRequest(1)), 0, nil), 1, nil)
	first, second := getClaimName(c.AllocatedClaims[0]), getClaimName(c.AllocatedClaims[1])
	victims := requireMinimalVictims(t, c, []allocator.Candidate{
		{Claim: types.NamespacedName{Name: "absent"}}, {}, {Claim: first}, {Claim: second, Importance: 1}, {Claim: first, Importance: 2},
	})
	assert.Equal(t, []allocator.Candidate{{Claim: second, Importance: 1}}, victims)
}

// With one CPU in each allocated claim, the fewest victims are those of the cores
// with the fewest allocated CPUs.
func TestVictimsForWholeCoresAreFewest(t *testing.T) {
	const coreCount, maxSteps = 15, 200_000
	runForSeeds(t, 12, func(t *testing.T, seed uint64) string {
		cores := workload.WholeCores{
			CoreCount: coreCount, Occupancy: []float64{1, 0.9, 0.8}[seed%3], MaxClaimSize: 1, SameNUMANode: seed%2 == 1,
		}
		c := dratest.NewCaseFromScenario(cores.Build(seed))
		allocatedCPUCountByCore := make([]int, 128)
		for _, claim := range c.AllocatedClaims {
			var cpu int
			_, err := fmt.Sscanf(listDeviceNames(*claim.Status.Allocation)[0], "cpudev%d", &cpu)
			require.NoError(t, err)
			allocatedCPUCountByCore[cpu/2]++
		}
		expected, coresPerZone := 2*coreCount, len(allocatedCPUCountByCore)
		if cores.SameNUMANode {
			coresPerZone /= 4
		}
		for zone := range slices.Chunk(allocatedCPUCountByCore, coresPerZone) {
			slices.Sort(zone)
			sum := 0
			for _, count := range zone[:coreCount] {
				sum += count
			}
			expected = min(expected, sum)
		}
		inv := newCaseInventory(t, c)
		victims, ok, err := inv.Victims(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...), listCandidates(c, getZeroImportance))
		require.NoError(t, err)
		require.True(t, ok)
		require.Len(t, victims, expected)
		require.Less(t, inv.GetStats().NumAllocateOneInvocations, int64(maxSteps))
		require.Equal(t, dratest.Allocated, allocateWithinSteps(t, copyCaseWithoutVictims(c, victims), maxConstrainedCaseSteps).Kind)
		return fmt.Sprint("has victims: ", expected > 0)
	}, "has victims: true")
}

func TestVictimsForWholeCoresAreMinimalAmongLargerClaims(t *testing.T) {
	runForSeeds(t, 4, func(t *testing.T, seed uint64) string {
		cores := workload.WholeCores{CoreCount: 15, Occupancy: 0.95, MaxClaimSize: 4, Interleaved: seed%2 == 1}
		c := dratest.NewCaseFromScenario(cores.Build(seed))
		rng := rand.New(rand.NewPCG(seed, 2))
		require.NotEmpty(t, requireMinimalVictims(t, c, listCandidates(c, func() int64 { return rng.Int64N(3) })))
		return "minimal"
	})
}

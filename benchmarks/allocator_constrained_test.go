package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

// BenchmarkAllocatorConstrained is like BenchmarkAllocatorTight, for claims with
// distinct constraints or many alternatives.
func BenchmarkAllocatorConstrained(b *testing.B) {
	for _, kind := range workload.ListConstrainedKinds() {
		runTightClaimBenchmarks(b, kind.Name, kind.Build)
	}
}

// BenchmarkAllocatorDistinct times three claims for 16, 24 and 20 distinct cores of
// one NUMA node each, and a claim for 17 devices with two of 32 links each.
func BenchmarkAllocatorDistinct(b *testing.B) {
	for _, impl := range uncachedAllocatorImpls {
		b.Run("family=numa-cores/impl="+impl.name, func(b *testing.B) {
			timeHardClaims(b, impl, workload.BuildDistinctCoreClaims([]int{24, 21, 20, 22}, []int{16, 24, 20}), true)
		})
		b.Run("family=link-ring/impl="+impl.name, func(b *testing.B) {
			timeHardClaims(b, impl, workload.BuildLinkRing(32, 17), false)
		})
	}
}

// BenchmarkInventoryPackConstrained times Pack. One op is one of 50 random claims of a kind.
func BenchmarkInventoryPackConstrained(b *testing.B) {
	for _, kind := range workload.ListConstrainedKinds() {
		b.Run("kind="+kind.Name+"/impl=kallot", func(b *testing.B) {
			var queries []func()
			for i := range uint64(50) {
				s, _ := kind.Build(2 * i)
				inventory := loadInventory(b, s.Cluster)
				prepared := prepareInventoryClaims(b, inventory, s.Claims...)
				queries = append(queries, func() {
					if results, _, err := inventory.Pack(b.Context(), s.Nodes[0], prepared); results == nil {
						b.Fatalf("seed %d is known to fit: %v", 2*i, err)
					}
				})
				queries[i]() // The first call compiles the pools.
			}
			for i := 0; b.Loop(); i++ {
				queries[i%len(queries)]()
			}
		})
	}
}

// BenchmarkInventoryWholeCoreVictims times Victims for 15 whole cores among 256 CPUs.
func BenchmarkInventoryWholeCoreVictims(b *testing.B) {
	for _, cores := range []workload.WholeCores{
		{CoreCount: 15, Occupancy: 1, MaxClaimSize: 1},
		{CoreCount: 15, Occupancy: 0.9, MaxClaimSize: 1},
		{CoreCount: 15, Occupancy: 0.9, MaxClaimSize: 4, Interleaved: true},
		{CoreCount: 15, Occupancy: 0.9, MaxClaimSize: 4, SameNUMANode: true},
	} {
		for _, importanceLevelCount := range []int64{1, 3} {
			name := fmt.Sprintf("occupancy=%g/size=%d/numa=%t/levels=%d/impl=kallot", cores.Occupancy, cores.MaxClaimSize, cores.SameNUMANode, importanceLevelCount)
			b.Run(name, func(b *testing.B) { timeWholeCoreVictims(b, cores.Build(allocatorSeed), importanceLevelCount) })
		}
	}
}

func timeWholeCoreVictims(b *testing.B, s workload.Scenario, importanceLevelCount int64) {
	inventory, rng := loadInventory(b, s.Cluster), rand.New(rand.NewPCG(allocatorSeed, 0))
	prepared := prepareInventoryClaims(b, inventory, s.Claims...)
	var candidates, victims []allocator.Candidate
	for _, claim := range s.AllocatedClaims {
		name := types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
		candidates = append(candidates, allocator.Candidate{Claim: name, Importance: rng.Int64N(importanceLevelCount)})
	}
	for b.Loop() {
		var err error
		if victims, _, err = inventory.Victims(b.Context(), s.Nodes[0], prepared, candidates); err != nil {
			b.Fatal(err)
		}
	}
	require.NotEmpty(b, victims)
	for _, victim := range victims {
		inventory.RemoveClaim(victim.Claim.Namespace, victim.Claim.Name)
	}
	fits, err := inventory.Fits(b.Context(), s.Nodes[0], prepared)
	require.NoError(b, err)
	require.True(b, fits)
}

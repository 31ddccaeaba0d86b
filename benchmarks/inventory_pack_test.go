package benchmarks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

// migProfileDistribution is the mix of a shared cluster: mostly notebooks and small
// models, and a third that need half a GPU or more.
var migProfileDistribution = []struct {
	name                   string
	percent, sizeInEighths int
}{
	{workload.MIG1g, 35, 1}, {workload.MIG1gLarge, 10, 2}, {workload.MIG2g, 20, 2},
	{workload.MIG3g, 15, 4}, {workload.MIG4g, 10, 4}, {workload.MIG7g, 10, 8},
}

// A claimArrival is a claim, which is not retried if it is rejected.
type claimArrival struct {
	profileIndex int
	start, end   float64
}

// generateArrivals returns Poisson arrivals with exponential lifetimes that, if
// all were admitted, would on average fill the fraction memoryUtilization of the GPUs' memory.
func generateArrivals(claimCount, gpuCount int, memoryUtilization float64) []claimArrival {
	var weightedProfileIndexes []int
	meanSize := 0.0
	for i, p := range migProfileDistribution {
		weightedProfileIndexes = append(weightedProfileIndexes, slices.Repeat([]int{i}, p.percent)...)
		meanSize += float64(p.percent*p.sizeInEighths) / 100
	}
	rng, now := rand.New(rand.NewPCG(allocatorSeed, 0)), 0.0
	stream := make([]claimArrival, claimCount)
	for i := range stream {
		now += rng.ExpFloat64() * meanSize / (memoryUtilization * float64(8*gpuCount))
		stream[i] = claimArrival{weightedProfileIndexes[rng.IntN(len(weightedProfileIndexes))], now, now + rng.ExpFloat64()}
	}
	return stream
}

// A packingPolicy selects a node and devices, or returns nil.
type packingPolicy func(context.Context, *allocator.Inventory, []*corev1.Node, []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error)

// allocateOnFirstNode returns kube-scheduler's allocation on the first feasible node.
func allocateOnFirstNode(ctx context.Context, inventory *allocator.Inventory, nodes []*corev1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	for _, node := range nodes {
		if results, err := inventory.Allocate(ctx, node, claims); results != nil || err != nil {
			return results, err
		}
	}
	return nil, nil
}

// packOnBestNode packs on the node with the highest score.
func packOnBestNode(ctx context.Context, inventory *allocator.Inventory, nodes []*corev1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	prepared, err := inventory.Prepare(claims)
	if err != nil {
		return nil, err
	}
	best, highest := nodes[0], int64(-1)
	for _, node := range nodes {
		score, fits, err := inventory.Score(ctx, node, prepared)
		if err != nil {
			return nil, err
		}
		if fits && score.Packing > highest {
			best, highest = node, score.Packing
		}
	}
	results, _, err := inventory.Pack(ctx, best, prepared)
	return results, err
}

// countRejections replays stream, and counts the rejected claims of half a GPU
// or more, and the others.
func countRejections(b *testing.B, c *workload.Cluster, stream []claimArrival, policy packingPolicy) (largeClaimCount, smallClaimCount int) {
	inventory, endTimeByAssumption := loadInventory(b, c), map[allocator.Assumption]float64{}
	for _, arrival := range stream {
		for assumption, end := range endTimeByAssumption {
			if end <= arrival.start {
				inventory.Forget(assumption)
				delete(endTimeByAssumption, assumption)
			}
		}
		profile := migProfileDistribution[arrival.profileIndex]
		claim := workload.Claim("", workload.Partitions("gpu", profile.name, 1))
		results, err := policy(b.Context(), inventory, c.Nodes, []*resourceapi.ResourceClaim{claim})
		require.NoError(b, err)
		switch {
		case results != nil:
			assumption, err := inventory.Assume(claim, &results[0]) // It fails if a device is overcommitted.
			require.NoError(b, err)
			endTimeByAssumption[assumption] = arrival.end
		case profile.sizeInEighths >= 4:
			largeClaimCount++
		default:
			smallClaimCount++
		}
	}
	return largeClaimCount, smallClaimCount
}

// BenchmarkInventoryPacking replays one stream of MIG claims on 64 GPUs under first
// fit and under packing. Its main result is the rejection counts.
func BenchmarkInventoryPacking(b *testing.B) {
	const (
		nodes       = 8
		gpusPerNode = 8
		claims      = 10000
	)
	cluster := workload.NewCluster(nodes, workload.MIG(gpusPerNode))
	for _, memoryUtilizationPercent := range []int{70, 80, 90} {
		stream := generateArrivals(claims, nodes*gpusPerNode, float64(memoryUtilizationPercent)/100)
		for i, policy := range []packingPolicy{allocateOnFirstNode, packOnBestNode} {
			b.Run(fmt.Sprintf("load=%d/claims=%d/policy=%s", memoryUtilizationPercent, claims, []string{"first-fit", "pack"}[i]), func(b *testing.B) {
				b.ReportAllocs()
				var large, small int
				for b.Loop() {
					large, small = countRejections(b, cluster, stream, policy)
				}
				b.ReportMetric(float64(large), "large-rejected")
				b.ReportMetric(float64(small), "small-rejected")
			})
		}
	}
}

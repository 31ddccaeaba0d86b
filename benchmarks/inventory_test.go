package benchmarks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/churn"
)

func prepareInventoryClaims(b *testing.B, inventory *allocator.Inventory, claims ...*resourceapi.ResourceClaim) *allocator.Prepared {
	prepared, err := inventory.Prepare(claims)
	require.NoError(b, err)
	return prepared
}

// timeInventoryQuery times query on each of nodes, and reports ns/node.
func timeInventoryQuery(b *testing.B, nodes []*corev1.Node, query func(context.Context, *corev1.Node) error) {
	require.NotEmpty(b, nodes)
	ctx := b.Context()
	for _, node := range nodes { // Pools are compiled on first use.
		require.NoError(b, query(ctx, node))
	}
	b.ReportAllocs()
	for b.Loop() {
		for _, node := range nodes {
			if err := query(ctx, node); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(nodes)), "ns/node")
}

// BenchmarkInventoryFits times the feasibility query.
func BenchmarkInventoryFits(b *testing.B) {
	for _, w := range append(workload.Ordinary(), workload.Shared()...) {
		b.Run("workload="+w.Name+"/impl=kallot", func(b *testing.B) {
			s := w.Build(w.Nodes, allocatorSeed)
			inventory := loadInventory(b, s.Cluster)
			prepared := prepareInventoryClaims(b, inventory, s.Claims...)
			timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) error {
				_, err := inventory.Fits(ctx, node, prepared)
				return err
			})
			for i, expected := range allocateOnNodes(b, allocatorUpstream.loadState(b, s.Cluster), s, s.Nodes[:10]) {
				fits, _ := inventory.Fits(b.Context(), s.Nodes[i], prepared)
				require.Equal(b, expected != nil, fits)
			}
		})
	}
}

// buildInfeasibleScenario returns a workload on a nearly full cluster, with only the
// nodes on which the pod does not fit.
func buildInfeasibleScenario(b *testing.B, w workload.Workload) (workload.Scenario, *allocator.Inventory, *allocator.Prepared) {
	w.Fill = 0.9
	s := w.Build(w.Nodes/4, allocatorSeed)
	inventory := loadInventory(b, s.Cluster)
	prepared := prepareInventoryClaims(b, inventory, s.Claims...)
	s.Nodes = slices.DeleteFunc(s.Nodes, func(node *corev1.Node) bool {
		fits, err := inventory.Fits(b.Context(), node, prepared)
		require.NoError(b, err)
		return fits
	})
	return s, inventory, prepared
}

// BenchmarkInventoryExplain times the explanation of a rejection, without its text.
func BenchmarkInventoryExplain(b *testing.B) {
	for _, w := range workload.Ordinary() {
		b.Run("workload="+w.Name+"/impl=kallot", func(b *testing.B) {
			s, inventory, prepared := buildInfeasibleScenario(b, w)
			var last *allocator.Explanation
			timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) (err error) {
				last, err = inventory.Explain(ctx, node, prepared)
				return err
			})
			require.NotEmpty(b, last.Conflict.Requests)
		})
	}
}

// BenchmarkInventoryVictims times the choice among all claims on a node, which
// have three levels of importance.
func BenchmarkInventoryVictims(b *testing.B) {
	for _, w := range workload.Ordinary() {
		b.Run("workload="+w.Name+"/impl=kallot", func(b *testing.B) {
			s, inventory, prepared := buildInfeasibleScenario(b, w)
			rng, candidates := rand.New(rand.NewPCG(allocatorSeed, 0)), map[string][]allocator.Candidate{}
			for _, claim := range s.AllocatedClaims {
				node := claim.Status.Allocation.Devices.Results[0].Pool
				name := types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
				candidates[node] = append(candidates[node], allocator.Candidate{Claim: name, Importance: rng.Int64N(3)})
			}
			nodes, victimsByNode := s.Nodes[:min(len(s.Nodes), 20)], map[*corev1.Node][]allocator.Candidate{}
			timeInventoryQuery(b, nodes, func(ctx context.Context, node *corev1.Node) (err error) {
				victimsByNode[node], _, err = inventory.Victims(ctx, node, prepared, candidates[node.Name])
				return err
			})
			for node, victims := range victimsByNode {
				for _, victim := range victims {
					inventory.RemoveClaim(victim.Claim.Namespace, victim.Claim.Name)
				}
				fits, _ := inventory.Fits(b.Context(), node, prepared)
				require.Equal(b, len(victims) > 0, fits)
			}
		})
	}
}

// newLargeGPUCluster returns a cluster with eight GPUs on each node, and claims on four of them.
// To keep set-up short, the lists of devices repeat after 1,500 nodes. An Inventory remembers
// far fewer UUIDs, so it converts each as a new one.
func newLargeGPUCluster(nodeCount int) *workload.Cluster {
	templateSlices, rng := workload.NewCluster(1500, workload.GPUs(8)).Slices, rand.New(rand.NewPCG(allocatorSeed, 0))
	c := workload.NewCluster(nodeCount, func(node string, i int) []*resourceapi.ResourceSlice {
		return workload.Pool(workload.GPUClass, node, resourceapi.ResourceSliceSpec{Devices: templateSlices[i%len(templateSlices)].Spec.Devices})
	})
	for _, slice := range c.Slices {
		for _, i := range rng.Perm(8)[:4] {
			c.AllocateDevice(slice, slice.Spec.Devices[i].Name, nil)
		}
	}
	return c
}

// loadAndCompileInventory also evaluates every node, because pools compile on first use.
func loadAndCompileInventory(b *testing.B, c *workload.Cluster) *allocator.Inventory {
	inventory := loadInventory(b, c)
	prepared := prepareInventoryClaims(b, inventory, workload.Ordinary()[0].Claim())
	for _, node := range c.Nodes {
		if fits, err := inventory.Fits(b.Context(), node, prepared); !fits {
			b.Fatalf("no fit on %s: %v", node.Name, err)
		}
	}
	return inventory
}

// BenchmarkInventoryScale times loading, with the memory kept beyond the API
// objects, and a dry run: fork, assume, evaluate and discard.
func BenchmarkInventoryScale(b *testing.B) {
	for _, nodeCount := range []int{5000, 50000} {
		cluster := sync.OnceValue(func() *workload.Cluster { return newLargeGPUCluster(nodeCount) })
		nameSuffix := fmt.Sprintf("/nodes=%d/claims=%d/impl=kallot", nodeCount, 4*nodeCount)
		b.Run("op=load"+nameSuffix, func(b *testing.B) {
			c := cluster()
			before := churn.MeasureLiveHeap()
			b.ReportAllocs()
			var inventory *allocator.Inventory
			seconds := measureCPUSeconds(b, func() {
				for b.Loop() {
					inventory = loadAndCompileInventory(b, c)
				}
			})
			b.ReportMetric(1e9*seconds/float64(b.N*nodeCount), "cpu-ns/node")
			b.ReportMetric(float64(churn.MeasureLiveHeap()-before)/float64(8*nodeCount), "B/GPU")
			runtime.KeepAlive(inventory)
		})
		b.Run("op=dry-run"+nameSuffix, func(b *testing.B) { timeInventoryDryRun(b, cluster()) })
	}
}

func timeInventoryDryRun(b *testing.B, c *workload.Cluster) {
	inventory, ctx := loadAndCompileInventory(b, c), b.Context()
	fourGPUClaim := workload.Claim("pod", workload.Request("gpus", workload.GPUClass, 4))
	oneGPUClaim := workload.Ordinary()[0].Claim()
	prepared, allocations := prepareInventoryClaims(b, inventory, fourGPUClaim), make([]resourceapi.AllocationResult, len(c.Nodes))
	for i, node := range c.Nodes {
		results, err := inventory.Allocate(ctx, node, []*resourceapi.ResourceClaim{oneGPUClaim})
		require.NoError(b, err)
		allocations[i] = results[0]
	}
	runtime.GC() // of the set-up
	b.ReportAllocs()
	for i := 0; b.Loop(); i = (i + 7919) % len(c.Nodes) {
		fork := inventory.Fork()
		if _, err := fork.Assume(oneGPUClaim, &allocations[i]); err != nil {
			b.Fatal(err)
		}
		if fits, err := fork.Fits(ctx, c.Nodes[i], prepared); fits || err != nil {
			b.Fatalf("four GPUs fit where three are free: %v", err)
		}
	}
}

// BenchmarkInventoryUpdate times one event on a pool that all nodes share, and
// the query after it. Neither should depend on the number of nodes.
func BenchmarkInventoryUpdate(b *testing.B) {
	w := workload.Shared()[0]
	for _, nodeCount := range []int{200, 2000} {
		scenario := sync.OnceValue(func() workload.Scenario { return w.Build(nodeCount, allocatorSeed) })
		for _, event := range []string{"claim", "slice"} {
			b.Run(fmt.Sprintf("event=%s/devices=1024/nodes=%d/impl=kallot", event, nodeCount), func(b *testing.B) {
				s := scenario()
				inventory := loadInventory(b, s.Cluster)
				prepared := prepareInventoryClaims(b, inventory, s.Claims...)
				slice := s.Slices[slices.IndexFunc(s.Slices, func(s *resourceapi.ResourceSlice) bool { return s.Spec.NodeName == nil })]
				claim := s.AllocatedClaims[slices.IndexFunc(s.AllocatedClaims, func(c *resourceapi.ResourceClaim) bool { return c.Status.Allocation.NodeSelector == nil })]
				applyEvent := func() error { return inventory.SetClaim(claim) }
				if event == "slice" {
					applyEvent = func() error { return inventory.SetSlice(slice) }
				}
				b.ReportAllocs()
				for b.Loop() {
					updateErr := applyEvent()
					if fits, err := inventory.Fits(b.Context(), s.Nodes[0], prepared); !fits || updateErr != nil {
						b.Fatal(updateErr, err)
					}
				}
			})
		}
	}
}

package benchmarks

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

// runInventoryWorkloads runs a benchmark on the ordinary workloads, at a fifth of
// their size.
func runInventoryWorkloads(b *testing.B, run func(*testing.B, workload.Scenario, *allocator.Inventory, *allocator.Prepared)) {
	for _, w := range workload.Ordinary() {
		b.Run("workload="+w.Name+"/impl=kallot", func(b *testing.B) {
			s := w.Build(w.Nodes/5, 2)
			inventory := loadInventory(b, s.Cluster)
			run(b, s, inventory, prepareInventoryClaims(b, inventory, s.Claims...))
		})
	}
}

// BenchmarkInventoryScore times the packing score.
func BenchmarkInventoryScore(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		var best int64
		timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) error {
			score, _, err := inventory.Score(ctx, node, prepared)
			best = max(best, score.Packing)
			return err
		})
		require.Positive(b, best)
	})
}

// BenchmarkInventoryCopies times counting the pods that fit on a node.
func BenchmarkInventoryCopies(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		maxCopies := 0
		timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) error {
			copyCount, err := inventory.Copies(ctx, node, prepared, 100)
			maxCopies = max(maxCopies, copyCount)
			return err
		})
		require.Positive(b, maxCopies)
	})
}

// BenchmarkInventoryGang times allocating the claims of as many pods together as
// would fit one after another.
func BenchmarkInventoryGang(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		memberClaimsByNode := map[*corev1.Node][][]*resourceapi.ResourceClaim{}
		for _, node := range s.Nodes {
			copyCount, err := inventory.Copies(b.Context(), node, prepared, 100)
			require.NoError(b, err)
			for i := range copyCount {
				claim := s.Claims[0].DeepCopy()
				claim.Name = fmt.Sprint("pod-", i)
				memberClaimsByNode[node] = append(memberClaimsByNode[node], []*resourceapi.ResourceClaim{claim})
			}
		}
		timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) error {
			results, err := inventory.AllocateGang(ctx, node, memberClaimsByNode[node])
			if err == nil && len(results) != len(memberClaimsByNode[node]) {
				return fmt.Errorf("%d pods do not fit on %s", len(memberClaimsByNode[node]), node.Name)
			}
			return err
		})
	})
}

// BenchmarkInventoryNewNode times an autoscaler's query: fork, copy a node,
// and evaluate the copy.
func BenchmarkInventoryNewNode(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		added := &corev1.Node{}
		added.Name = "new"
		timeInventoryQuery(b, s.Nodes[1:2], func(ctx context.Context, template *corev1.Node) error {
			fork := inventory.Fork()
			if err := fork.CopyNode(template.Name, added.Name); err != nil {
				return err
			}
			if fits, err := fork.Fits(ctx, added, prepared); !fits {
				return fmt.Errorf("no fit on an empty node: %w", err)
			}
			return nil
		})
	})
}

// BenchmarkInventoryParallel calls Fits from all processors at once, as a scheduler's
// filter does.
func BenchmarkInventoryParallel(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		ctx := b.Context()
		b.ReportAllocs()
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			for i := 0; pb.Next(); i++ {
				if _, err := inventory.Fits(ctx, s.Nodes[i%len(s.Nodes)], prepared); err != nil {
					b.Error(err)
				}
			}
		})
	})
}

// BenchmarkVerify times checking one allocation.
func BenchmarkVerify(b *testing.B) {
	for _, w := range workload.Ordinary() {
		for _, nodeCount := range []int{w.Nodes / 10, w.Nodes} {
			b.Run(fmt.Sprintf("workload=%s/nodes=%d/impl=kallot", w.Name, nodeCount), func(b *testing.B) {
				s := w.Build(nodeCount, 2)
				features := s.GetFeatures()
				in := allocator.VerifyInput{
					Features: features, State: s.State(), Classes: s.Classes, Slices: s.Slices, CELCache: newAllocatorCELCache(features), Claims: s.Claims,
				}
				var results []resourceapi.AllocationResult
				for i, nodeResults := range allocateOnNodes(b, allocatorKallot.loadState(b, s.Cluster), s, s.Nodes) {
					if nodeResults != nil {
						in.Node, results = s.Nodes[i], nodeResults
					}
				}
				require.NoError(b, allocator.Verify(b.Context(), in, results))
				b.ReportAllocs()
				for b.Loop() {
					if err := allocator.Verify(b.Context(), in, results); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

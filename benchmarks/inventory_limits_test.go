package benchmarks

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

var deviceCountMeter = allocator.NewCostMeter(func(allocator.DeviceUse) (allocator.Cost, error) {
	return allocator.Cost{PerResult: allocator.Amounts{"devices": 1}}, nil
})

// BenchmarkInventoryLimit times Fits without a limit, with one that does not bind, and
// with one that is exhausted.
func BenchmarkInventoryLimit(b *testing.B) {
	runInventoryWorkloads(b, func(b *testing.B, s workload.Scenario, inventory *allocator.Inventory, prepared *allocator.Prepared) {
		for _, limit := range []struct {
			name      string
			remaining allocator.Amounts
		}{{"none", nil}, {"slack", allocator.Amounts{"devices": 1000}}, {"exhausted", allocator.Amounts{"devices": 0}}} {
			b.Run("limit="+limit.name, func(b *testing.B) {
				limited, err := prepared.WithCostLimits(allocator.CostLimit{Meter: deviceCountMeter, Remaining: limit.remaining})
				require.NoError(b, err)
				anyFits := false
				timeInventoryQuery(b, s.Nodes, func(ctx context.Context, node *corev1.Node) error {
					fits, err := inventory.Fits(ctx, node, limited)
					anyFits = anyFits || fits
					return err
				})
				require.Equal(b, limit.name != "exhausted", anyFits)
			})
		}
	})
}

// BenchmarkInventoryCluster times the queries of a queueing system, for one GPU on
// 5,000 nodes.
func BenchmarkInventoryCluster(b *testing.B) {
	cluster := workload.NewCluster(5000, workload.GPUs(8))
	inventory := loadInventory(b, cluster)
	prepared := prepareInventoryClaims(b, inventory, workload.Claim("gpu", workload.Request("gpu", workload.GPUClass, 1)))
	timeQuery := func(name string, expected int64, query func() (int64, error)) {
		b.Run("query="+name+"/impl=kallot", func(b *testing.B) {
			actual, err := query() // Pools are compiled on first use.
			for b.Loop() {
				actual, err = query()
			}
			require.NoError(b, err)
			require.Equal(b, expected, actual)
		})
	}
	timeQuery("copies", 40_000, func() (int64, error) {
		count, err := inventory.CountCopiesAcrossNodes(b.Context(), cluster.Nodes, prepared, math.MaxInt)
		return int64(count), err
	})
	timeQuery("bounds", 1, func() (int64, error) {
		bounds, err := inventory.ComputeCostBounds(b.Context(), cluster.Nodes, prepared, deviceCountMeter)
		return bounds.Max["devices"], err
	})
}

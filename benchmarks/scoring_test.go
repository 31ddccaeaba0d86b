package benchmarks

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/scoring"
)

// BenchmarkScoringTally scores 5,000 nodes on cpu and memory.
func BenchmarkScoringTally(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	usedCPUAndMemory, scores := make([][2]int64, 5000), make([]int64, 5000)
	for i := 1; i < len(usedCPUAndMemory); i++ {
		usedCPUAndMemory[i] = [2]int64{random.Int64N(16000), random.Int64N(64 << 30)}
	}
	for _, strategy := range []scoring.Strategy{scoring.LeastAllocated, scoring.MostAllocated, scoring.BalancedAllocation} {
		b.Run("strategy="+string(strategy)+"/impl=kallot", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				for i := range usedCPUAndMemory {
					accumulator := scoring.NewTally(strategy)
					accumulator.Add(usedCPUAndMemory[i][0], 16000, 1)
					accumulator.Add(usedCPUAndMemory[i][1], 64<<30, 1)
					scores[i] = accumulator.Score()
				}
			}
			// The first node is empty.
			require.Equal(b, strategy == scoring.MostAllocated, scores[0] < slices.Max(scores))
		})
	}
}

package solver

import (
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// computeMaxMatchingSize returns the size of a maximum matching, by dynamic
// programming over the subsets of vertices.
func computeMaxMatchingSize(neighborMaskByVertex []uint) int {
	sizes := make([]int, 1<<len(neighborMaskByVertex))
	for subset := uint(1); subset < uint(len(sizes)); subset++ {
		rest := subset & (subset - 1)
		sizes[subset] = sizes[rest]
		for mates := neighborMaskByVertex[bits.TrailingZeros(subset)] & rest; mates != 0; mates &= mates - 1 {
			sizes[subset] = max(sizes[subset], 1+sizes[rest&^(mates&-mates)])
		}
	}
	return sizes[len(sizes)-1]
}

func TestGraphMatcherFindsMaximumMatching(t *testing.T) {
	var matcher graphMatcher
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		neighborMaskByVertex := make([]uint, 4+rng.IntN(10))
		var edges [][]int
		for range len(neighborMaskByVertex) + rng.IntN(len(neighborMaskByVertex)) {
			edge := rng.Perm(len(neighborMaskByVertex))[:2]
			neighborMaskByVertex[edge[0]] |= 1 << edge[1]
			neighborMaskByVertex[edge[1]] |= 1 << edge[0]
			edges = append(edges, edge)
		}
		expected := computeMaxMatchingSize(neighborMaskByVertex)
		for _, size := range []int{expected, expected + 1} {
			matcher.reset(len(neighborMaskByVertex))
			for _, edge := range edges {
				matcher.addEdgeAndMatchGreedily(int32(edge[0]), int32(edge[1]))
			}
			require.Equal(t, size == expected, matcher.tryAugmentToSize(size), "seed %d, size %d", seed, size)
		}
	}
}

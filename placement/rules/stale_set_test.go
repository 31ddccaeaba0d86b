package rules

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/cow"
)

func TestStaleSetKeepsDistinctKeysInOrderAndIsBounded(t *testing.T) {
	for _, keyCount := range []int{3, 40, 600} {
		r, owner := rand.New(rand.NewPCG(1, uint64(keyCount))), cow.NewOwner()
		var set, fork staleSet[int]
		var expected, expectedInFork []int
		for i := range 10_000 {
			if i == 100 {
				fork, expectedInFork = set, slices.Clone(expected)
				owner = cow.NewOwner()
			}
			key := r.IntN(keyCount)
			set.add(owner, key)
			if !slices.Contains(expected, key) {
				expected = append(expected, key)
			}
			require.LessOrEqual(t, set.overflowKeys.Len(), max(minStaleKeysBeforeCompaction, 4*keyCount))
		}
		require.Equal(t, expected, set.popAllKeys())
		require.True(t, set.isEmpty())
		require.Equal(t, expectedInFork, fork.popAllKeys())
	}
}

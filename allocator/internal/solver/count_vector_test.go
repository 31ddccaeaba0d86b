package solver

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCountVectorMatchesScalarArithmetic(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	generateVector := func(limit int) (c countVector) {
		for item := range maxItemTypes {
			c.addCount(item, rng.IntN(limit+1))
		}
		return c
	}
	for range 300 {
		a, b := generateVector(maxUnitCount), generateVector(maxUnitCount)
		small := generateVector(maxUnitCount / maxItemTypes)
		prefixLength := rng.IntN(maxItemTypes + 1)
		difference, minimum := a.subtractSaturating(&b), a.getElementwiseMin(&b)
		prefix, prefixSums := a.getPrefix(prefixLength), small.getPrefixSums()
		maximum, sum := a, minimum
		maximum.setElementwiseMax(&b)
		sum.addSaturating(&a, &b)
		expectedPrefixSum, isAtMost := 0, true
		for i := range maxItemTypes {
			x, y := a.getCount(i), b.getCount(i)
			expectedPrefixSum += small.getCount(i)
			isAtMost = isAtMost && small.getCount(i) <= y
			if i >= prefixLength {
				require.Zero(t, prefix.getCount(i))
			} else {
				require.Equal(t, x, prefix.getCount(i))
			}
			require.Equal(t,
				[]int{max(0, x-y), min(x, y), max(x, y), min(2*x, y), expectedPrefixSum},
				[]int{difference.getCount(i), minimum.getCount(i), maximum.getCount(i), sum.getCount(i), prefixSums.getCount(i)})
		}
		require.Equal(t, isAtMost, small.isAtMost(&b))
	}
}

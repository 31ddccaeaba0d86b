package bitset_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/bitset"
)

func Example() {
	free := bitset.New(100)
	free.ResetToFirstN(70)
	free.Remove(64)
	fmt.Println(free.Count(), free.FindFirstMemberFrom(64), free.FindFirstMemberFrom(70))
	// Output: 69 65 -1
}

func TestOperationsMatchReferenceSet(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	newRandomSets := func(n int) (bitset.Set, sets.Set[int]) {
		s, reference := bitset.New(n), sets.New[int]()
		for range rng.IntN(n) {
			i := rng.IntN(n)
			s.Add(i)
			reference.Insert(i)
		}
		return s, reference
	}
	for range 500 {
		n := 1 + rng.IntN(200)
		a, referenceA := newRandomSets(n)
		b, referenceB := newRandomSets(n)
		applyOperation := func(op func(bitset.Set, bitset.Set)) sets.Set[int] {
			s := slices.Clone(a)
			op(s, b)
			return sets.New(slices.Collect(s.All())...)
		}
		both := referenceA.Intersection(referenceB)
		require.Equal(t, both, applyOperation(bitset.Set.And))
		require.Equal(t, referenceA.Union(referenceB), applyOperation(bitset.Set.Or))
		require.Equal(t, both.Len() > 0, a.Intersects(b))
		require.Equal(t, referenceA.Len() == 0, a.IsEmpty())
		next := -1
		for i := n + 64; i >= 0; i-- {
			require.Equal(t, referenceA.Has(i), a.Has(i))
			if referenceA.Has(i) {
				next = i
			}
			require.Equal(t, next, a.FindFirstMemberFrom(i))
		}
	}
}

package intern_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/intern"
)

func ExampleKeyInterner() {
	var keys intern.KeyInterner
	fmt.Println(keys.Add([]uint64{4, 2}))
	fmt.Println(keys.Add([]uint64{4}))
	fmt.Println(keys.Add([]uint64{4, 2}))
	// Output:
	// 0 true
	// 1 true
	// 0 false
}

func TestKeysAgainstMap(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	var keys intern.KeyInterner
	for _, n := range []int{5000, 3, 0, 700} {
		keys.Reset()
		reference := map[string]int{}
		for range n {
			key := make([]uint64, rng.IntN(5))
			for i := range key {
				key[i] = rng.Uint64N(7)
			}
			expected, known := reference[fmt.Sprint(key)]
			if !known {
				expected = len(reference)
				reference[fmt.Sprint(key)] = expected
			}
			number, added := keys.Add(key)
			require.Equal(t, expected, number)
			require.Equal(t, !known, added)
		}
		require.Equal(t, len(reference), keys.Len())
	}
}

func TestIndexDistinguishesHashCollisions(t *testing.T) {
	var index intern.Index
	for item := range 100 {
		isItem := func(number int) bool { return number == item }
		require.Equal(t, -1, index.Find(7, isItem))
		index.Add(7, isItem)
		require.Equal(t, item, index.Find(7, isItem))
	}
}

func TestRefillingAllocatesNothing(t *testing.T) {
	var keys intern.KeyInterner
	fillKeys := func() {
		keys.Reset()
		for i := range uint64(500) {
			keys.Add([]uint64{i})
		}
	}
	fillKeys()
	require.Zero(t, testing.AllocsPerRun(3, fillKeys))
}

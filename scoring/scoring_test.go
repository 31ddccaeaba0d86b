package scoring

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLeastAndMostAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	computeExactPercent := func(part, whole int64) int64 {
		n := big.NewInt(part)
		return n.Mul(n, big.NewInt(100)).Quo(n, big.NewInt(whole)).Int64()
	}
	for range 10000 {
		shift := random.IntN(63)
		used, allocatable := random.Int64()>>shift, max(1, random.Int64()>>shift)
		require.Equal(t, computeExactPercent(max(0, allocatable-used), allocatable), Least(used, allocatable))
		require.Equal(t, computeExactPercent(min(used, allocatable), allocatable), Most(used, allocatable))
	}
	require.Equal(t, []int64{0, 0, 100, 0, 100}, []int64{Least(-1, 0), Most(1, 0), Least(math.MinInt64, 1), Most(-1, 1), Most(2, 1)})
}

func TestTally(t *testing.T) {
	increasingShape, err := NewShape(Point{0, 0}, Point{100, 10})
	require.NoError(t, err)
	type resource struct{ used, allocatable, weight int64 }
	for name, c := range map[string]struct {
		accumulator Tally
		resources   []resource
		expected    int64
	}{
		"nothing":                   {NewTally(BalancedAllocation), nil, 0},
		"weights":                   {Tally{}, []resource{{0, 4, 3}, {4, 4, 1}}, 75},
		"nothing allocatable":       {NewTally(MostAllocated), []resource{{2, 4, 1}, {1, 0, 1}}, 50},
		"a shape rounds to nearest": {increasingShape.NewTally(), []resource{{2, 4, 1}, {7, 8, 1}}, 69},
		"a shape skips zero scores": {increasingShape.NewTally(), []resource{{2, 4, 1}, {0, 8, 1}}, 50},
		"one is balanced":           {NewTally(BalancedAllocation), []resource{{2, 4, 1}}, 100},
		"three":                     {NewTally(BalancedAllocation), []resource{{0, 2, 1}, {1, 2, 9}, {5, 2, 1}}, 59},
		"many":                      {NewTally(BalancedAllocation), slices.Repeat([]resource{{0, 2, 1}, {2, 2, 1}}, 6), 50},
	} {
		for _, r := range c.resources {
			c.accumulator.Add(r.used, r.allocatable, r.weight)
		}
		require.Equal(t, c.expected, c.accumulator.Score(), name)
	}
	require.Zero(t, testing.AllocsPerRun(10, func() {
		for _, accumulator := range []Tally{NewTally(MostAllocated), NewTally(BalancedAllocation), increasingShape.NewTally()} {
			accumulator.Add(1, 2, 1)
			accumulator.Score()
		}
	}))
}

func TestShape(t *testing.T) {
	shape, err := NewShape(Point{20, 2}, Point{50, 10}, Point{80, 5})
	require.NoError(t, err)
	for used, expected := range map[int64]int64{0: 20, 20: 20, 21: 22, 50: 100, 51: 99, 79: 52, 80: 50, 100: 50, 200: 50} {
		require.Equal(t, expected, shape.Score(used, 100), used)
	}
	_, err = NewShape()
	require.ErrorContains(t, err, "at least one point")
	_, err = NewShape(Point{5, 11}, Point{5, 0}, Point{101, 0})
	for _, expected := range []string{"shape[0].score", "shape[1].utilization", "shape[2].utilization"} {
		require.ErrorContains(t, err, expected)
	}
}

func TestNormalizeTo(t *testing.T) {
	for _, c := range []struct {
		raw      []int64
		maxScore int64
		reverse  bool
		expected []int64
	}{
		{[]int64{0, 1, 3}, 10, false, []int64{0, 3, 10}},
		{[]int64{0, 1, 3}, 10, true, []int64{10, 7, 0}},
		{[]int64{0, 1, 3}, 100, true, []int64{100, 67, 0}},
		{[]int64{0, 0}, 100, false, []int64{0, 0}},
		{[]int64{0, 0}, 100, true, []int64{100, 100}},
		{[]int64{-5, math.MaxInt64 - 1, math.MaxInt64}, 100, false, []int64{0, 99, 100}},
	} {
		NormalizeTo(c.raw, c.maxScore, c.reverse)
		require.Equal(t, c.expected, c.raw)
	}
}

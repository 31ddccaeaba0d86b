package scoring_test

import (
	"fmt"

	"github.com/kallot/kallot/scoring"
)

// With the pod on it, a node would have 2 of 4 CPUs and 7 of 8 GiB requested.
func Example() {
	for _, strategy := range []scoring.Strategy{scoring.LeastAllocated, scoring.MostAllocated, scoring.BalancedAllocation} {
		accumulator := scoring.NewTally(strategy)
		accumulator.Add(2000, 4000, 1)
		accumulator.Add(7<<30, 8<<30, 1)
		fmt.Println(strategy, accumulator.Score())
	}
	// Output:
	// LeastAllocated 31
	// MostAllocated 68
	// BalancedAllocation 81
}

func ExampleBalanceGain() {
	scoreWithoutPod := scoring.Balanced(scoring.Fraction(1, 4), scoring.Fraction(6, 8))
	scoreWithPod := scoring.Balanced(scoring.Fraction(2, 4), scoring.Fraction(7, 8))
	fmt.Println(scoreWithoutPod, scoreWithPod, scoring.BalanceGain(scoreWithoutPod, scoreWithPod))
	// Output: 75 81 78
}

func ExampleNormalize() {
	scores := []int64{87, 50, 0}
	scoring.Normalize(scores)
	fmt.Println(scores)
	// Output: [100 57 0]
}

package preemption

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func sumOptions(options []nodeVictimOption) (slots int, cost Cost) {
	for _, option := range options {
		slots += option.addedPreemptorCount
		cost = cost.Plus(option.cost)
	}
	return slots, cost
}

// findMinCostExhaustively tries every combination.
func findMinCostExhaustively(optionsByNode [][]nodeVictimOption, missingSlots int) (best Cost, isFound bool) {
	if missingSlots <= 0 || len(optionsByNode) == 0 {
		return Cost{}, missingSlots <= 0
	}
	for _, option := range append([]nodeVictimOption{{}}, optionsByNode[0]...) {
		remainingNodesCost, ok := findMinCostExhaustively(optionsByNode[1:], missingSlots-option.addedPreemptorCount)
		if cost := remainingNodesCost.Plus(option.cost); ok && (!isFound || cost.Compare(best) < 0) {
			best, isFound = cost, true
		}
	}
	return best, isFound
}

func TestKnapsackMatchesExhaustiveSearch(t *testing.T) {
	r, greedyExactCaseCount := rand.New(rand.NewPCG(1, 2)), 0
	for range 1000 {
		optionsByNode, maxSlotIncrement := make([][]nodeVictimOption, 1+r.IntN(5)), 1+r.IntN(2)
		for i := range optionsByNode {
			var option nodeVictimOption
			for range 1 + r.IntN(3) {
				option.addedPreemptorCount += 1 + r.IntN(maxSlotIncrement)
				option.cost.PodCount += 1 + r.IntN(4)
				option.cost.BudgetViolationCount += r.IntN(8) / 7
				optionsByNode[i] = append(optionsByNode[i], option)
			}
		}
		missingSlots := 1 + r.IntN(8)
		expected, isFeasible := findMinCostExhaustively(optionsByNode, missingSlots)
		chosen, isFound, _ := solveKnapsack(slices.Clone(optionsByNode), missingSlots)
		require.Equal(t, isFeasible, isFound)
		if !isFound {
			continue
		}
		slots, cost := sumOptions(chosen)
		require.GreaterOrEqual(t, slots, missingSlots)
		require.Equal(t, expected, cost)

		edges, isGreedyExact := listConvexHullEdges(optionsByNode)
		slots, cost = sumOptions(solveKnapsackGreedily(optionsByNode, edges, missingSlots))
		require.GreaterOrEqual(t, slots, missingSlots)
		if isGreedyExact {
			require.Equal(t, expected, cost)
			greedyExactCaseCount++
		}
	}
	require.Greater(t, greedyExactCaseCount, 20)
}

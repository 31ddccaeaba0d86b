package preemption

import (
	"cmp"
	"slices"
)

// A nodeVictimOption is a set of victims on one node, and the slots that it adds. A node's
// options are sorted by slots.
type nodeVictimOption struct {
	addedPreemptorCount int
	cost                Cost
	units               []*EvictionUnit
}

// The dynamic program takes options times slots steps. It is used up to maxKnapsackStepsIfGreedyIsExact even
// if the greedy choice is exact, since it also breaks ties by age.
const (
	maxKnapsackStepsIfGreedyIsExact = 1 << 14
	maxKnapsackSteps                = 1 << 22
)

// solveKnapsack selects at most one option of each node, with at least unplacedPreemptorCount slots in
// total and the lowest cost.
func solveKnapsack(optionsByNode [][]nodeVictimOption, unplacedPreemptorCount int) (chosenOptions []nodeVictimOption, isFound, isExact bool) {
	if unplacedPreemptorCount <= 0 {
		return nil, true, true
	}
	optionsByNode = slices.DeleteFunc(optionsByNode, func(nodeOptions []nodeVictimOption) bool { return len(nodeOptions) == 0 })
	optionCount, totalSlots := 0, 0
	for _, nodeOptions := range optionsByNode {
		optionCount += len(nodeOptions)
		totalSlots += nodeOptions[len(nodeOptions)-1].addedPreemptorCount
	}
	if totalSlots < unplacedPreemptorCount {
		return nil, false, true
	}
	if stepCount := optionCount * unplacedPreemptorCount; stepCount > maxKnapsackStepsIfGreedyIsExact {
		edges, isGreedyExact := listConvexHullEdges(optionsByNode)
		if isGreedyExact || stepCount > maxKnapsackSteps {
			return solveKnapsackGreedily(optionsByNode, edges, unplacedPreemptorCount), true, isGreedyExact
		}
	}
	return solveKnapsackExactly(optionsByNode, unplacedPreemptorCount), true, true
}

func solveKnapsackExactly(optionsByNode [][]nodeVictimOption, unplacedPreemptorCount int) (chosenOptions []nodeVictimOption) {
	// minCostBySlotCount[n] is the lowest cost of at least n slots on the nodes so far, for n <=
	// maxReachableSlotCount.
	minCostBySlotCount, maxReachableSlotCount := make([]Cost, unplacedPreemptorCount+1), 0
	chosenOptionIndexesPlusOne := make([]int32, len(optionsByNode)*(unplacedPreemptorCount+1)) // by node and n, the option's index plus one
	for nodeIndex, nodeOptions := range optionsByNode {
		nextMaxReachableSlotCount := min(maxReachableSlotCount+nodeOptions[len(nodeOptions)-1].addedPreemptorCount, unplacedPreemptorCount)
		for n := nextMaxReachableSlotCount; n > 0; n-- {
			hasMinCost := n <= maxReachableSlotCount
			for i := range nodeOptions {
				remainingSlotCount := max(n-nodeOptions[i].addedPreemptorCount, 0)
				if remainingSlotCount > maxReachableSlotCount {
					continue
				}
				if cost := minCostBySlotCount[remainingSlotCount].Plus(nodeOptions[i].cost); !hasMinCost || cost.Compare(minCostBySlotCount[n]) < 0 {
					minCostBySlotCount[n], hasMinCost = cost, true
					chosenOptionIndexesPlusOne[nodeIndex*(unplacedPreemptorCount+1)+n] = int32(i + 1)
				}
			}
		}
		maxReachableSlotCount = nextMaxReachableSlotCount
	}
	for nodeIndex, n := len(optionsByNode)-1, unplacedPreemptorCount; n > 0; nodeIndex-- {
		if optionIndexPlusOne := chosenOptionIndexesPlusOne[nodeIndex*(unplacedPreemptorCount+1)+n]; optionIndexPlusOne > 0 {
			chosenOptions = append(chosenOptions, optionsByNode[nodeIndex][optionIndexPlusOne-1])
			n -= optionsByNode[nodeIndex][optionIndexPlusOne-1].addedPreemptorCount
		}
	}
	return chosenOptions
}

// A convexHullEdge is a step from one option of a node to a later one. Its cost has the
// differences of the additive fields, and the age of the later option.
type convexHullEdge struct {
	nodeIndex, endOptionIndex, addedPreemptorCount int
	addedCost                                      Cost
}

func newConvexHullEdge(options []nodeVictimOption, nodeIndex, startOptionIndex, endOptionIndex int) convexHullEdge {
	edge := convexHullEdge{nodeIndex, endOptionIndex, options[endOptionIndex].addedPreemptorCount, options[endOptionIndex].cost}
	if startOptionIndex >= 0 {
		edge.addedPreemptorCount -= options[startOptionIndex].addedPreemptorCount
		edge.addedCost.BudgetViolationCount -= options[startOptionIndex].cost.BudgetViolationCount
		edge.addedCost.PodCount -= options[startOptionIndex].cost.PodCount
		edge.addedCost.WholeGangCount -= options[startOptionIndex].cost.WholeGangCount
	}
	return edge
}

func compareCostPerPreemptor(a, b convexHullEdge) int {
	return cmp.Or(
		cmp.Compare(a.addedCost.BudgetViolationCount*b.addedPreemptorCount, b.addedCost.BudgetViolationCount*a.addedPreemptorCount),
		cmp.Compare(a.addedCost.PodCount*b.addedPreemptorCount, b.addedCost.PodCount*a.addedPreemptorCount),
		cmp.Compare(a.addedCost.WholeGangCount*b.addedPreemptorCount, b.addedCost.WholeGangCount*a.addedPreemptorCount),
	)
}

// listConvexHullEdges returns the edges of the lower convex hull of each node's options.
// isGreedyExact is true if no option is above its hull and all edges add equally many slots.
func listConvexHullEdges(optionsByNode [][]nodeVictimOption) (edges []convexHullEdge, isGreedyExact bool) {
	isGreedyExact = true
	for nodeIndex, nodeOptions := range optionsByNode {
		for from := -1; from < len(nodeOptions)-1; {
			best := newConvexHullEdge(nodeOptions, nodeIndex, from, from+1)
			for to := from + 2; to < len(nodeOptions); to++ {
				if other := newConvexHullEdge(nodeOptions, nodeIndex, from, to); compareCostPerPreemptor(other, best) < 0 {
					best, isGreedyExact = other, false
				}
			}
			edges = append(edges, best)
			isGreedyExact = isGreedyExact && best.addedPreemptorCount == edges[0].addedPreemptorCount
			from = best.endOptionIndex
		}
	}
	return edges, isGreedyExact
}

func solveKnapsackGreedily(optionsByNode [][]nodeVictimOption, edges []convexHullEdge, unplacedPreemptorCount int) (chosenOptions []nodeVictimOption) {
	slices.SortFunc(edges, func(a, b convexHullEdge) int {
		return cmp.Or(compareCostPerPreemptor(a, b), cmp.Compare(a.addedCost.AgeRank, b.addedCost.AgeRank), a.nodeIndex-b.nodeIndex, a.endOptionIndex-b.endOptionIndex)
	})
	chosenByNode := make([]nodeVictimOption, len(optionsByNode))
	for _, edge := range edges {
		option := optionsByNode[edge.nodeIndex][edge.endOptionIndex]
		if added := option.addedPreemptorCount - chosenByNode[edge.nodeIndex].addedPreemptorCount; unplacedPreemptorCount > 0 && added > 0 {
			unplacedPreemptorCount -= added
			chosenByNode[edge.nodeIndex] = option
		}
	}
	return slices.DeleteFunc(chosenByNode, func(option nodeVictimOption) bool { return option.addedPreemptorCount == 0 })
}

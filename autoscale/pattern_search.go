package autoscale

import (
	"math"
	"slices"
)

// A patternSearch enumerates the patterns of one bin depth first, starting with the one that
// fillNode gives.
type patternSearch struct {
	model                   *packingModel
	orderedShapes           []*podShape
	unplacedPodCountByShape []int // excludes the pods in currentPatternShapes
	stepsLeft               *int

	freeAmounts          []int64
	currentPatternShapes []*podShape
	// canPruneFrom reports that no pod from orderedShapes[position:] needs to be added. It may be nil.
	canPruneFrom func(position int) bool
	// visitCompletePattern receives each pattern that the search does not extend.
	visitCompletePattern func(*nodeState)
}

// stepsPerFilterCall is the cost of evaluating the rules once, in steps of a patternSearch.
const stepsPerFilterCall = 20

// tryAddPodAndExtendPattern adds a pod of orderedShapes[position] if it fits, searches on, and
// removes the pod again.
func (s *patternSearch) tryAddPodAndExtendPattern(position int, state *nodeState) (fits bool) {
	shape := s.orderedShapes[position]
	if s.unplacedPodCountByShape[shape.index] == 0 || !fitsCapacity(shape, s.freeAmounts) {
		return false
	}
	previousFilterCallCount := s.model.filterCallCount
	next := s.model.getOrComputeStateWithAddedPod(state, shape.class)
	*s.stepsLeft -= 1 + stepsPerFilterCall*(s.model.filterCallCount-previousFilterCallCount)
	if next == nil {
		return false
	}
	s.unplacedPodCountByShape[shape.index]--
	s.currentPatternShapes = append(s.currentPatternShapes, shape)
	addSignedRequests(s.freeAmounts, shape, -1)
	s.extendPattern(position, next)
	addSignedRequests(s.freeAmounts, shape, +1)
	s.currentPatternShapes = s.currentPatternShapes[:len(s.currentPatternShapes)-1]
	s.unplacedPodCountByShape[shape.index]++
	return true
}

// extendPattern completes the current pattern even after the step limit, so that the first
// pattern is always visited.
func (s *patternSearch) extendPattern(position int, state *nodeState) {
	isExtended := false
	for ; position < len(s.orderedShapes) && (*s.stepsLeft > 0 || !isExtended); position++ {
		if s.canPruneFrom != nil && s.canPruneFrom(position) {
			break
		}
		isExtended = s.tryAddPodAndExtendPattern(position, state) || isExtended
	}
	if !isExtended {
		s.visitCompletePattern(state)
	}
}

// isMaximal reports whether no remaining pod fits the current pattern.
func (s *patternSearch) isMaximal(state *nodeState) bool {
	return !slices.ContainsFunc(s.orderedShapes, func(shape *podShape) bool {
		return s.unplacedPodCountByShape[shape.index] > 0 && fitsCapacity(shape, s.freeAmounts) && s.model.getOrComputeStateWithAddedPod(state, shape.class) != nil
	})
}

// maxKnapsackSteps limits one call of findPatternWithMaxTotalPodCost.
const maxKnapsackSteps = 600

// findPatternWithMaxTotalPodCost solves the knapsack problem of bin by branch and bound.
// isOptimal is false if the search reached its step limit.
func (m *packingModel) findPatternWithMaxTotalPodCost(bin *binType, podCostByShape []float64, unplacedPodCountByShape []int) (best nodePattern, isOptimal bool) {
	// The bound merges the dimensions into one. The constant keeps each of them in it.
	surrogateWeightByDimension := make([]float64, len(bin.freeCapacityByDimension))
	for d, capacity := range bin.freeCapacityByDimension {
		if capacity > 0 && capacity < unlimitedCapacity {
			surrogateWeightByDimension[d] = (bin.priceShareByDimension[d] + 0.05) / float64(capacity)
		}
	}
	sumWeighted := func(amounts []int64) (sum float64) {
		for d, weight := range surrogateWeightByDimension {
			sum += weight * float64(amounts[d])
		}
		return sum
	}
	costDensityByShape := make([]float64, len(m.shapes))
	order := m.listShapesByDescendingRank(func(shape *podShape) float64 {
		if podCostByShape[shape.index] > 0 && unplacedPodCountByShape[shape.index] > 0 && m.fitsOnePodOfShape(bin, shape) {
			costDensityByShape[shape.index] = podCostByShape[shape.index] / max(sumWeighted(shape.requestByDimension), math.SmallestNonzeroFloat32)
		}
		return costDensityByShape[shape.index]
	})
	order = slices.DeleteFunc(order, func(shape *podShape) bool { return costDensityByShape[shape.index] == 0 })

	best, bestTotalPodCost := nodePattern{state: bin.initialState}, 0.0
	s := &patternSearch{model: m, orderedShapes: order, unplacedPodCountByShape: unplacedPodCountByShape, stepsLeft: new(maxKnapsackSteps), freeAmounts: slices.Clone(bin.freeCapacityByDimension)}
	s.canPruneFrom = func(position int) bool {
		shape := order[position]
		return fitsCapacity(shape, s.freeAmounts) && nodePattern{shapePerPod: s.currentPatternShapes}.sumPodCosts(podCostByShape)+costDensityByShape[shape.index]*sumWeighted(s.freeAmounts) <= bestTotalPodCost
	}
	s.visitCompletePattern = func(state *nodeState) {
		if totalPodCost := (nodePattern{shapePerPod: s.currentPatternShapes}).sumPodCosts(podCostByShape); totalPodCost > bestTotalPodCost {
			best, bestTotalPodCost = nodePattern{state, slices.Clone(s.currentPatternShapes)}, totalPodCost
		}
	}
	s.extendPattern(0, bin.initialState)
	return best, *s.stepsLeft > 0
}

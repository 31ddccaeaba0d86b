package autoscale

import (
	"cmp"
	"math"
	"slices"

	"github.com/kallot/kallot/internal/keys"
)

// The limits of the exhaustive search. A subproblem is a number of remaining pods of each shape.
const (
	maxExactSubproblems   = 1 << 16
	maxExactExistingNodes = 16
	maxExactSteps         = 1_000_000
	// These apply to the search over the least efficient nodes of a larger input.
	maxRepackSubproblems = 1 << 12
	maxRepackSteps       = 30_000
)

func countSubproblems(podCountByShape []int) float64 {
	product := 1.0
	for _, count := range podCountByShape {
		product *= float64(count + 1)
	}
	return product
}

// solveExactlyOrRepackWorstNodes searches for an optimal packing, for at most maxExactSteps steps
// per search, if the input is small. Otherwise it repacks the pods of the least efficient nodes of
// incumbent.
func (m *packingModel) solveExactlyOrRepackWorstNodes(incumbent *packing, podCountByShape []int) *packing {
	placeableCountByShape := slices.Clone(podCountByShape)
	for i, shape := range m.shapes {
		if !m.fitsAnyBin(shape) {
			placeableCountByShape[i] = 0
		}
	}
	if countSubproblems(placeableCountByShape) > maxExactSubproblems || len(m.existingBins) > maxExactExistingNodes {
		return m.repackWorstNodes(incumbent)
	}
	costLimit := incumbent.cost
	if m.hasUnplacedFeasiblePods(incumbent) {
		costLimit = math.Inf(1)
	}
	best, isExhaustive := m.searchPackings(m.newPacking(podCountByShape), placeableCountByShape, m.existingBins, costLimit, maxExactSteps)
	if best == nil && math.IsInf(costLimit, 1) { // Not all pods fit, so keep the selection of incumbent.
		for i := range placeableCountByShape {
			placeableCountByShape[i] = podCountByShape[i] - incumbent.unplacedPodCountByShape[i]
		}
		best, isExhaustive = m.searchPackings(m.newPacking(podCountByShape), placeableCountByShape, m.existingBins, incumbent.cost, maxExactSteps)
	}
	best = cmp.Or(best, incumbent)
	if isExhaustive && !m.hasInconclusiveFilterResult {
		m.exactlySolvedPodCountByShape, m.provenOptimalCost = placeableCountByShape, best.cost
	}
	return best
}

func (m *packingModel) repackWorstNodes(incumbent *packing) *packing {
	basePacking, repackedCountByShape := incumbent.clone(), make([]int, len(m.shapes))
	getEfficiency := func(pattern nodePattern) float64 {
		return pattern.sumPodCosts(m.podCostEstimateByShape) / pattern.getBin().price
	}
	firstTemplateNodeIndex := slices.IndexFunc(basePacking.nodes, func(pattern nodePattern) bool { return pattern.getBin().templateIndex >= 0 })
	if firstTemplateNodeIndex < 0 {
		return incumbent
	}
	slices.SortStableFunc(basePacking.nodes[firstTemplateNodeIndex:], func(a, b nodePattern) int { return cmp.Compare(getEfficiency(b), getEfficiency(a)) })
	for len(basePacking.nodes) > firstTemplateNodeIndex {
		worst, extendedCountByShape := basePacking.nodes[len(basePacking.nodes)-1], slices.Clone(repackedCountByShape)
		for _, shape := range worst.shapePerPod {
			extendedCountByShape[shape.index]++
		}
		if len(basePacking.nodes) < len(incumbent.nodes) && countSubproblems(extendedCountByShape) > maxRepackSubproblems {
			break
		}
		repackedCountByShape, basePacking.nodes = extendedCountByShape, basePacking.nodes[:len(basePacking.nodes)-1]
		basePacking.updateTotals(worst, -1)
	}
	best, _ := m.searchPackings(basePacking, repackedCountByShape, nil, incumbent.cost, maxRepackSteps)
	return cmp.Or(best, incumbent)
}

// A packingSearch is a branch and bound that adds one node at a time. Each node contains the first
// remaining pod and has no capacity for another, which loses no solution: moving a pod to an
// earlier node never raises the cost.
type packingSearch struct {
	model         *packingModel
	bins          []*binType
	orderedShapes []*podShape
	stepsLeft     int

	unplacedPodCountByShape             []int
	availableNodeCountByBin             []int
	totalPodCostUpperBoundByExistingBin []float64
	currentPatterns                     []nodePattern
	lowestCostBySubproblem              map[string]float64

	bestCost        float64
	bestPatterns    []nodePattern
	hasFoundPacking bool
}

// searchPackings returns the cheapest extension of basePacking by the given pods, or nil if it finds
// none that costs less than costLimit. isExhaustive is false if it reached stepLimit.
func (m *packingModel) searchPackings(basePacking *packing, podCountByShape []int, existingBins []*binType, costLimit float64, stepLimit int) (_ *packing, isExhaustive bool) {
	s := &packingSearch{
		model: m, bins: slices.Concat(existingBins, m.templateBins), stepsLeft: stepLimit,
		orderedShapes:           slices.DeleteFunc(m.listShapesByDescendingRank(m.getExistingNodeFillRank), func(shape *podShape) bool { return podCountByShape[shape.index] == 0 }),
		unplacedPodCountByShape: slices.Clone(podCountByShape), lowestCostBySubproblem: map[string]float64{}, bestCost: costLimit,
	}
	for _, bin := range existingBins {
		s.availableNodeCountByBin = append(s.availableNodeCountByBin, 1)
		s.totalPodCostUpperBoundByExistingBin = append(s.totalPodCostUpperBoundByExistingBin, m.computeTotalPodCostUpperBoundPerNode(bin, m.podCostEstimateByShape, podCountByShape))
	}
	for _, bin := range m.templateBins {
		s.availableNodeCountByBin = append(s.availableNodeCountByBin, basePacking.countAddableNodes(bin))
	}
	s.branchOnNextNode(basePacking.cost)
	if !s.hasFoundPacking {
		return nil, s.stepsLeft > 0
	}
	for _, pattern := range s.bestPatterns {
		basePacking.addNodes(pattern, 1)
	}
	return basePacking, s.stepsLeft > 0
}

func (s *packingSearch) branchOnNextNode(cost float64) {
	firstUnplacedPosition := slices.IndexFunc(s.orderedShapes, func(shape *podShape) bool { return s.unplacedPodCountByShape[shape.index] > 0 })
	if !isCheaper(cost+s.computeRemainingCostLowerBound(), s.bestCost) {
		return
	}
	if firstUnplacedPosition < 0 {
		s.bestCost, s.bestPatterns = cost, slices.Clone(s.currentPatterns)
		s.hasFoundPacking = true
		return
	}
	if s.stepsLeft <= 0 || !s.recordSubproblemIfCheaper(cost) {
		return
	}
	for i, bin := range s.bins {
		if s.availableNodeCountByBin[i] == 0 || !isCheaper(cost+bin.price, s.bestCost) {
			continue
		}
		nodeSearch := &patternSearch{model: s.model, orderedShapes: s.orderedShapes, unplacedPodCountByShape: s.unplacedPodCountByShape, stepsLeft: &s.stepsLeft, freeAmounts: slices.Clone(bin.freeCapacityByDimension)}
		nodeSearch.visitCompletePattern = func(state *nodeState) {
			if nodeSearch.isMaximal(state) {
				s.currentPatterns = append(s.currentPatterns, nodePattern{state, slices.Clone(nodeSearch.currentPatternShapes)})
				s.branchOnNextNode(cost + bin.price)
				s.currentPatterns = s.currentPatterns[:len(s.currentPatterns)-1]
			}
		}
		s.availableNodeCountByBin[i]--
		nodeSearch.tryAddPodAndExtendPattern(firstUnplacedPosition, bin.initialState)
		s.availableNodeCountByBin[i]++
	}
}

func (s *packingSearch) computeRemainingCostLowerBound() (bound float64) {
	for _, shape := range s.orderedShapes {
		bound += s.model.podCostEstimateByShape[shape.index] * float64(s.unplacedPodCountByShape[shape.index])
	}
	for i, totalPodCostBound := range s.totalPodCostUpperBoundByExistingBin {
		bound -= totalPodCostBound * float64(s.availableNodeCountByBin[i])
	}
	return max(bound, 0)
}

// recordSubproblemIfCheaper returns false if the current subproblem was reached before at no higher cost.
func (s *packingSearch) recordSubproblemIfCheaper(cost float64) bool {
	var key keys.Key
	for _, shape := range s.orderedShapes {
		key = key.AppendInts(int64(s.unplacedPodCountByShape[shape.index]))
	}
	for i, bin := range s.bins {
		if bin.maxNodeCount < math.MaxInt {
			key = key.AppendInts(int64(s.availableNodeCountByBin[i]))
		}
	}
	if lowest, isKnown := s.lowestCostBySubproblem[string(key)]; isKnown && !isCheaper(cost, lowest) {
		return false
	}
	s.lowestCostBySubproblem[string(key)] = cost
	return true
}

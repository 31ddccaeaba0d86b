package autoscale

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// A nodePattern is the content of one node.
type nodePattern struct {
	state       *nodeState
	shapePerPod []*podShape // one element for each pod; equal shapes are adjacent
}

func (p nodePattern) getBin() *binType { return p.state.bin }

func (p nodePattern) sumPodCosts(podCostByShape []float64) (total float64) {
	for _, shape := range p.shapePerPod {
		total += podCostByShape[shape.index]
	}
	return total
}

// countFillableNodes returns how many nodes with this pattern the remaining pods fill.
func (p nodePattern) countFillableNodes(unplacedPodCountByShape []int) int {
	nodeCount, runLength := math.MaxInt, 0
	for i, shape := range p.shapePerPod {
		runLength++
		if i+1 == len(p.shapePerPod) || p.shapePerPod[i+1] != shape {
			nodeCount, runLength = min(nodeCount, unplacedPodCountByShape[shape.index]/runLength), 0
		}
	}
	return nodeCount
}

// A packing is a partial or complete solution of the model.
type packing struct {
	nodes                   []nodePattern
	unplacedPodCountByShape []int
	nodeCountByTemplate     []int
	cost                    float64
}

func (m *packingModel) newPacking(podCountByShape []int) *packing {
	return &packing{unplacedPodCountByShape: slices.Clone(podCountByShape), nodeCountByTemplate: make([]int, len(m.templateBins))}
}

func (p *packing) clone() *packing {
	return &packing{slices.Clone(p.nodes), slices.Clone(p.unplacedPodCountByShape), slices.Clone(p.nodeCountByTemplate), p.cost}
}

// countAddableNodes returns how many more nodes of a template may be added.
func (p *packing) countAddableNodes(bin *binType) int {
	return bin.maxNodeCount - p.nodeCountByTemplate[bin.templateIndex]
}

func (p *packing) addNodes(pattern nodePattern, count int) {
	p.nodes = append(p.nodes, slices.Repeat([]nodePattern{pattern}, count)...)
	p.updateTotals(pattern, count)
}

func (p *packing) updateTotals(pattern nodePattern, nodeCountDelta int) {
	for _, shape := range pattern.shapePerPod {
		p.unplacedPodCountByShape[shape.index] -= nodeCountDelta
	}
	if bin := pattern.getBin(); bin.templateIndex >= 0 {
		p.nodeCountByTemplate[bin.templateIndex] += nodeCountDelta
		p.cost += float64(nodeCountDelta) * bin.price
	}
}

// comparePodCountsByPriority orders two counts by shape: fewer pods of the highest priority come first.
func (m *packingModel) comparePodCountsByPriority(a, b []int) int {
	differences := map[int32]int{}
	for i, shape := range m.shapes {
		differences[shape.priority] += a[i] - b[i]
	}
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(differences))) {
		if differences[priority] != 0 {
			return differences[priority]
		}
	}
	return 0
}

func (m *packingModel) selectBetterPacking(incumbent, candidate *packing) *packing {
	if order := m.comparePodCountsByPriority(candidate.unplacedPodCountByShape, incumbent.unplacedPodCountByShape); order < 0 || order == 0 && isCheaper(candidate.cost, incumbent.cost) {
		return candidate
	}
	return incumbent
}

// findBestPacking returns the best result of several heuristics, improved by an exhaustive search.
func (m *packingModel) findBestPacking(podCountByShape []int) *packing {
	start := m.fillExistingNodes(podCountByShape, m.listShapesByDescendingRank(m.getExistingNodeFillRank))
	best := m.packGreedily(start.clone(), m.templateBins, m.listFittingShapesByLargestDimension)
	if m.hasUnplacedFeasiblePods(best) {
		sortByDescendingPriority := func(order []*podShape) []*podShape {
			slices.SortStableFunc(order, func(a, b *podShape) int { return cmp.Compare(b.priority, a.priority) })
			return order
		}
		// Small pods first places the most of each priority.
		for _, sign := range []float64{1, -1} {
			order := sortByDescendingPriority(m.listShapesByDescendingRank(func(shape *podShape) float64 { return sign * m.getExistingNodeFillRank(shape) }))
			priorityOrderPacking := m.packGreedily(m.fillExistingNodes(podCountByShape, order), m.templateBins, func(*binType) []*podShape { return order })
			best = m.selectBetterPacking(best, priorityOrderPacking)
		}
	}
	if rounded := m.solveAndRoundLinearProgram(start.clone()); rounded != nil {
		best = m.selectBetterPacking(best, m.packGreedily(rounded, m.templateBins, m.listFittingShapesByLargestDimension))
	}
	for _, bin := range m.templateBins {
		for _, listOrderedShapes := range []func(*binType) []*podShape{m.listFittingShapesByLargestDimension, m.listFittingShapesByTotalSize} {
			if isCheaper(m.computeSingleTemplateLowerBound(bin, podCountByShape), best.cost) {
				best = m.selectBetterPacking(best, m.packGreedily(start.clone(), []*binType{bin}, listOrderedShapes))
			}
		}
	}
	return m.solveExactlyOrRepackWorstNodes(best, podCountByShape)
}

// hasUnplacedFeasiblePods reports whether p omits a pod that fits some node alone.
func (m *packingModel) hasUnplacedFeasiblePods(p *packing) bool {
	return slices.ContainsFunc(m.shapes, func(shape *podShape) bool { return p.unplacedPodCountByShape[shape.index] > 0 && m.fitsAnyBin(shape) })
}

func (m *packingModel) fitsAnyBin(shape *podShape) bool {
	return m.podCostEstimateByShape[shape.index] > 0 || slices.ContainsFunc(m.existingBins, func(bin *binType) bool { return m.fitsOnePodOfShape(bin, shape) })
}

// getExistingNodeFillRank ranks shapes for the existing nodes. Those that fit no template are highest,
// by how few nodes they fit. The rank of the others is their pod cost estimate.
func (m *packingModel) getExistingNodeFillRank(shape *podShape) float64 {
	if podCost := m.podCostEstimateByShape[shape.index]; podCost > 0 {
		return podCost
	}
	fittingNodeCount := 0
	for _, bin := range m.existingBins {
		if m.fitsOnePodOfShape(bin, shape) {
			fittingNodeCount++
		}
	}
	return math.MaxFloat64 / float64(1+fittingNodeCount)
}

// listShapesByDescendingRank returns the shapes in decreasing order of getRank.
func (m *packingModel) listShapesByDescendingRank(getRank func(*podShape) float64) []*podShape {
	ranks := make([]float64, len(m.shapes))
	for i, shape := range m.shapes {
		ranks[i] = getRank(shape)
	}
	order := slices.Clone(m.shapes)
	slices.SortFunc(order, func(a, b *podShape) int { return cmp.Or(cmp.Compare(ranks[b.index], ranks[a.index]), a.index-b.index) })
	return order
}

// listFittingShapesBySize returns the shapes that fit bin, in decreasing order of their sizes as combine folds them.
func (m *packingModel) listFittingShapesBySize(bin *binType, combine func(size, next float64) float64) []*podShape {
	order := m.listShapesByDescendingRank(func(shape *podShape) (size float64) {
		for d := 1; d < len(m.dimensions); d++ { // Dimension 0 is the pod count, which is equal for all.
			size = combine(size, bin.getNodeFraction(shape, d))
		}
		return size
	})
	return slices.DeleteFunc(order, func(shape *podShape) bool { return !m.fitsOnePodOfShape(bin, shape) })
}

func (m *packingModel) listFittingShapesByLargestDimension(bin *binType) []*podShape {
	return m.listFittingShapesBySize(bin, math.Max)
}

func (m *packingModel) listFittingShapesByTotalSize(bin *binType) []*podShape {
	return m.listFittingShapesBySize(bin, func(size, next float64) float64 { return size + next })
}

// fillNode adds as many of the remaining pods of each shape to one node as fit, in the given order.
func (m *packingModel) fillNode(bin *binType, order []*podShape, unplacedPodCountByShape []int) nodePattern {
	pattern, freeAmounts := nodePattern{state: bin.initialState}, slices.Clone(bin.freeCapacityByDimension)
	for _, shape := range order {
		for count := 0; count < unplacedPodCountByShape[shape.index] && fitsCapacity(shape, freeAmounts); count++ {
			next := m.getOrComputeStateWithAddedPod(pattern.state, shape.class)
			if next == nil {
				break
			}
			pattern = nodePattern{next, append(pattern.shapePerPod, shape)}
			addSignedRequests(freeAmounts, shape, -1)
		}
	}
	return pattern
}

func (m *packingModel) fillExistingNodes(podCountByShape []int, order []*podShape) *packing {
	p := m.newPacking(podCountByShape)
	for _, bin := range m.existingBins {
		if pattern := m.fillNode(bin, order, p.unplacedPodCountByShape); len(pattern.shapePerPod) > 0 {
			p.addNodes(pattern, 1)
		}
	}
	return p
}

// packGreedily fills one node of each of bins, adds the one with the highest ratio of estimated
// pod cost to price to p, and repeats. With one bin that is first-fit decreasing.
func (m *packingModel) packGreedily(p *packing, bins []*binType, listOrderedShapes func(*binType) []*podShape) *packing {
	patterns, orders := make([]nodePattern, len(bins)), make([][]*podShape, len(bins))
	for i, bin := range bins {
		orders[i] = slices.Clone(listOrderedShapes(bin))
	}
	for m.ctx.Err() == nil {
		var best nodePattern
		bestEfficiency := 0.0
		for i, bin := range bins {
			if p.countAddableNodes(bin) == 0 {
				continue
			}
			if patterns[i].state == nil || patterns[i].countFillableNodes(p.unplacedPodCountByShape) == 0 {
				orders[i] = slices.DeleteFunc(orders[i], func(shape *podShape) bool { return p.unplacedPodCountByShape[shape.index] == 0 })
				patterns[i] = m.fillNode(bin, orders[i], p.unplacedPodCountByShape)
			}
			if efficiency := patterns[i].sumPodCosts(m.podCostEstimateByShape) / bin.price; efficiency > bestEfficiency {
				best, bestEfficiency = patterns[i], efficiency
			}
		}
		if best.state == nil {
			break
		}
		p.addNodes(best, min(best.countFillableNodes(p.unplacedPodCountByShape), p.countAddableNodes(best.getBin())))
	}
	return p
}

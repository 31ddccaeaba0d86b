package autoscale

import (
	"math"
	"slices"
)

// computePodCostEstimates sets m.podCostEstimateByShape and the priceShareByDimension of the templates.
//
// Weights that sum to 1 divide a template's price among its dimensions and among the slot counts
// of the classes. A pod then costs its weighted share of the price, and its estimate is the lowest
// cost on any template. Every choice of weights gives a lower bound, and multiplicative updates
// toward the most loaded dimensions approach the best one.
func (m *packingModel) computePodCostEstimates() {
	dimensionCount := len(m.dimensions)
	type templateOption struct {
		templateIndex             int
		dimensionAndSlotFractions []float64 // by dimension, and last for the slots of the class
	}
	options, operationsPerIteration := make([][]templateOption, len(m.shapes)), 1
	weights, loads := make([][]float64, len(m.templateBins)), make([][]float64, len(m.templateBins))
	for t, bin := range m.templateBins {
		weights[t] = slices.Concat(slices.Repeat([]float64{1}, dimensionCount), slices.Repeat([]float64{1 / float64(len(m.classes))}, len(m.classes)))
		loads[t] = make([]float64, len(weights[t]))
		operationsPerIteration += len(weights[t])
		for _, shape := range m.shapes {
			if bin.maxNodeCount == 0 || !m.fitsOnePodOfShape(bin, shape) {
				continue
			}
			dimensionAndSlotFractions := make([]float64, dimensionCount+1)
			for d := range dimensionCount {
				dimensionAndSlotFractions[d] = bin.getNodeFraction(shape, d)
			}
			dimensionAndSlotFractions[dimensionCount] = 1 / float64(m.getOrComputeMaxPodCountOfClass(bin, shape.class))
			options[shape.index] = append(options[shape.index], templateOption{t, dimensionAndSlotFractions})
			operationsPerIteration += len(dimensionAndSlotFractions)
		}
	}
	const (
		maxOperations = 4_000_000
		minIterations = 20
		maxIterations = 200
	)
	bestTotal, podCostByShape := -1.0, make([]float64, len(m.shapes))
	for iteration := range min(max(maxOperations/operationsPerIteration, minIterations), maxIterations) {
		for t := range weights {
			updateWeights(weights[t], loads[t], 3/math.Sqrt(float64(iteration+1)))
			clear(loads[t])
		}
		total := 0.0
		for _, shape := range m.shapes {
			classWeightIndex, podCount := dimensionCount+shape.class.index, float64(len(shape.podIndexes))
			var best templateOption
			for _, option := range options[shape.index] {
				priceShare := option.dimensionAndSlotFractions[dimensionCount] * weights[option.templateIndex][classWeightIndex]
				for d, weight := range weights[option.templateIndex][:dimensionCount] {
					priceShare += option.dimensionAndSlotFractions[d] * weight
				}
				if cost := priceShare * m.templateBins[option.templateIndex].price; best.dimensionAndSlotFractions == nil || cost < podCostByShape[shape.index] {
					best, podCostByShape[shape.index] = option, cost
				}
			}
			if best.dimensionAndSlotFractions == nil {
				continue
			}
			total += podCount * podCostByShape[shape.index]
			loads[best.templateIndex][classWeightIndex] += podCount * best.dimensionAndSlotFractions[dimensionCount]
			for d := range dimensionCount {
				loads[best.templateIndex][d] += podCount * best.dimensionAndSlotFractions[d]
			}
		}
		if total > bestTotal {
			bestTotal, m.podCostEstimateByShape = total, slices.Clone(podCostByShape)
			for t, bin := range m.templateBins {
				bin.priceShareByDimension = slices.Clone(weights[t][:dimensionCount])
			}
		}
	}
}

// updateWeights increases the weights of the highest loads, and normalizes their sum to 1.
func updateWeights(weights, loads []float64, stepSize float64) {
	const minWeight = 1e-7 // keeps every pod cost estimate positive, and lets a weight recover
	highestLoad, sum := slices.Max(loads), 0.0
	for i := range weights {
		if highestLoad > 0 {
			weights[i] = max(weights[i]*math.Exp(stepSize*(loads[i]/highestLoad-1)), minWeight)
		}
		sum += weights[i]
	}
	for i := range weights {
		weights[i] /= sum
	}
}

func sumPodCosts(podCostByShape []float64, podCountByShape []int) (total float64) {
	for i, podCost := range podCostByShape {
		total += podCost * float64(podCountByShape[i])
	}
	return total
}

// computeLowerBound returns a lower bound on the cost of the given number of pods of each shape.
func (m *packingModel) computeLowerBound(podCountByShape []int) (bound float64) {
	if slices.Equal(podCountByShape, m.exactlySolvedPodCountByShape) {
		bound = m.provenOptimalCost
	}
	for _, podCostByShape := range [][]float64{m.podCostEstimateByShape, m.dualCostEstimateByShape} {
		total := sumPodCosts(podCostByShape, podCountByShape)
		for i := 0; i < len(m.existingBins) && total > bound; i++ {
			total -= m.computeTotalPodCostUpperBoundPerNode(m.existingBins[i], podCostByShape, podCountByShape)
		}
		bound = max(bound, total)
	}
	return bound
}

// computeTotalPodCostUpperBoundPerNode returns an upper bound on the total cost of the pods on one node of bin.
func (m *packingModel) computeTotalPodCostUpperBoundPerNode(bin *binType, podCostByShape []float64, podCountByShape []int) float64 {
	totalPodCostBoundByDimension := make([]float64, len(m.dimensions))
	highestPodCostByClass := make([]float64, len(m.classes))
	totalPodCostByClass := make([]float64, len(m.classes))
	for i, shape := range m.shapes {
		if podCountByShape[i] == 0 || podCostByShape[i] <= 0 || !m.fitsOnePodOfShape(bin, shape) {
			continue
		}
		maxPodCount := float64(podCountByShape[i])
		for d := range totalPodCostBoundByDimension {
			nodeFraction := bin.getNodeFraction(shape, d)
			totalPodCostBoundByDimension[d] = max(totalPodCostBoundByDimension[d], podCostByShape[i]/nodeFraction) // infinite if nodeFraction is 0
			maxPodCount = min(maxPodCount, math.Floor((1+costTolerance)/nodeFraction))
		}
		highestPodCostByClass[shape.class.index] = max(highestPodCostByClass[shape.class.index], podCostByShape[i])
		totalPodCostByClass[shape.class.index] += maxPodCount * podCostByShape[i]
	}
	total := 0.0
	for i, class := range m.classes {
		if totalPodCostByClass[i] > 0 {
			total += min(totalPodCostByClass[i], highestPodCostByClass[i]*float64(m.getOrComputeMaxPodCountOfClass(bin, class)))
		}
	}
	return min(total, slices.Min(totalPodCostBoundByDimension))
}

// computeSingleTemplateLowerBound returns a lower bound on the cost of adding only nodes of bin. It is
// infinite if some pod fits neither bin nor any existing node.
func (m *packingModel) computeSingleTemplateLowerBound(bin *binType, podCountByShape []int) float64 {
	requiredNodesByDimension := make([]float64, len(m.dimensions))
	for i, shape := range m.shapes {
		switch {
		case podCountByShape[i] == 0 || slices.ContainsFunc(m.existingBins, func(node *binType) bool { return m.fitsOnePodOfShape(node, shape) }):
		case !m.fitsOnePodOfShape(bin, shape):
			return math.Inf(1)
		default:
			for d := range requiredNodesByDimension {
				requiredNodesByDimension[d] += float64(podCountByShape[i]) * bin.getNodeFraction(shape, d)
			}
		}
	}
	return bin.price * math.Ceil(slices.Max(requiredNodesByDimension)*(1-costTolerance))
}

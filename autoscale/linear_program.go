package autoscale

import (
	"math"
	"slices"
)

// maxLinearProgramShapes limits the rows of the linear program, whose cost is cubic in them. With
// more shapes, the greedy heuristic has enough choice to fill its nodes.
const maxLinearProgramShapes = 64

// A linearProgram is the cutting-stock relaxation: minimize the price of a fractional number of
// nodes of each pattern, such that they contain every pod and respect each maximum count. It is
// solved by the revised simplex method, with patterns generated on demand.
//
// It has one row for each of shapes, and then one for each of binsWithNodeLimit.
type linearProgram struct {
	shapes            []*podShape
	binsWithNodeLimit []*binType

	basis        []linearProgramColumn
	basisInverse [][]float64
	basisValues  []float64
}

// A linearProgramColumn is a pattern, or else a slack variable or the penalty of an unplaced pod.
type linearProgramColumn struct {
	pattern nodePattern
	cost    float64
}

// solveAndRoundLinearProgram adds the integer part of the solution for the remaining pods to p. It
// returns nil if there are too many shapes.
func (m *packingModel) solveAndRoundLinearProgram(p *packing) *packing {
	lp := m.newLinearProgram(p)
	if len(lp.shapes) == 0 || len(lp.shapes) > maxLinearProgramShapes {
		return nil
	}
	const iterationsPerRow = 12
	podCostByShape := make([]float64, len(m.shapes))
	for range iterationsPerRow * len(lp.basis) {
		if m.ctx.Err() != nil {
			return nil
		}
		duals := lp.computeDuals()
		if lp.tryPivotOnSlack(duals) {
			continue
		}
		for row, shape := range lp.shapes {
			podCostByShape[shape.index] = max(duals[row], 0)
		}
		if !m.addImprovingPatternsAndUpdateDualEstimates(lp, p, podCostByShape) {
			break
		}
	}
	for row, column := range lp.basis {
		if pattern := column.pattern; pattern.state != nil {
			p.addNodes(pattern, min(int(max(lp.basisValues[row], 0)+1e-6), pattern.countFillableNodes(p.unplacedPodCountByShape), p.countAddableNodes(pattern.getBin())))
		}
	}
	return p
}

func (m *packingModel) newLinearProgram(p *packing) *linearProgram {
	lp, highestPrice := &linearProgram{}, 0.0
	for _, bin := range m.templateBins {
		highestPrice = max(highestPrice, bin.price)
	}
	for i, shape := range m.shapes {
		if p.unplacedPodCountByShape[i] > 0 && m.podCostEstimateByShape[i] > 0 && len(lp.shapes) <= maxLinearProgramShapes {
			lp.shapes = append(lp.shapes, shape)
			lp.basis = append(lp.basis, linearProgramColumn{cost: 100 * highestPrice})
			lp.basisValues = append(lp.basisValues, float64(p.unplacedPodCountByShape[i]))
		}
	}
	for _, bin := range m.templateBins {
		if bin.maxNodeCount < math.MaxInt {
			lp.binsWithNodeLimit = append(lp.binsWithNodeLimit, bin)
			lp.basis = append(lp.basis, linearProgramColumn{})
			lp.basisValues = append(lp.basisValues, float64(bin.maxNodeCount))
		}
	}
	for row := range lp.basis {
		lp.basisInverse = append(lp.basisInverse, lp.newUnitVector(row, 1))
	}
	return lp
}

// addImprovingPatternsAndUpdateDualEstimates finds each template's pattern with the highest total
// pod cost, pivots on those that lower the cost of program, and reports whether there was one. It
// also updates m.dualCostEstimateByShape.
func (m *packingModel) addImprovingPatternsAndUpdateDualEstimates(program *linearProgram, p *packing, podCostByShape []float64) (isImproved bool) {
	// The knapsacks are limited to p.unplacedPodCountByShape, so they bound only a packing that starts empty.
	yieldsValidLowerBound, highestPodCostToPriceRatio := len(m.existingBins) == 0, 0.0
	for _, bin := range m.templateBins {
		if bin.maxNodeCount == 0 {
			continue
		}
		pattern, isOptimal := m.findPatternWithMaxTotalPodCost(bin, podCostByShape, p.unplacedPodCountByShape)
		yieldsValidLowerBound, highestPodCostToPriceRatio = yieldsValidLowerBound && isOptimal, max(highestPodCostToPriceRatio, pattern.sumPodCosts(podCostByShape)/bin.price)
		coefficients := program.getCoefficients(pattern)
		if isCheaper(bin.price*(1+1e-6), computeDotProduct(program.computeDuals(), coefficients)) {
			isImproved = program.tryPivot(linearProgramColumn{pattern, bin.price}, coefficients) || isImproved
		}
	}
	areAllPodsUnplaced := !slices.ContainsFunc(program.shapes, func(shape *podShape) bool { return p.unplacedPodCountByShape[shape.index] < len(shape.podIndexes) })
	if yieldsValidLowerBound && areAllPodsUnplaced && highestPodCostToPriceRatio > 0 && sumPodCosts(podCostByShape, p.unplacedPodCountByShape)/highestPodCostToPriceRatio > sumPodCosts(m.dualCostEstimateByShape, p.unplacedPodCountByShape) {
		m.dualCostEstimateByShape = slices.Clone(podCostByShape)
		for i := range podCostByShape {
			m.dualCostEstimateByShape[i] /= highestPodCostToPriceRatio
		}
	}
	return isImproved
}

func (lp *linearProgram) newUnitVector(row int, value float64) []float64 {
	vector := make([]float64, len(lp.basis))
	vector[row] = value
	return vector
}

func (lp *linearProgram) getCoefficients(pattern nodePattern) []float64 {
	coefficients := make([]float64, len(lp.basis))
	for _, shape := range pattern.shapePerPod {
		coefficients[slices.Index(lp.shapes, shape)]++
	}
	if binIndex := slices.Index(lp.binsWithNodeLimit, pattern.getBin()); binIndex >= 0 {
		coefficients[len(lp.shapes)+binIndex] = 1
	}
	return coefficients
}

func computeDotProduct(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// computeDuals returns the marginal cost of each row.
func (lp *linearProgram) computeDuals() []float64 {
	duals := make([]float64, len(lp.basis))
	for i, column := range lp.basis {
		for row, element := range lp.basisInverse[i] {
			duals[row] += column.cost * element
		}
	}
	return duals
}

// tryPivotOnSlack lets the first slack variable that lowers the cost enter the basis, and reports
// whether there was one.
func (lp *linearProgram) tryPivotOnSlack(duals []float64) bool {
	tolerance := costTolerance * max(slices.Max(duals), -slices.Min(duals))
	for row, dual := range duals {
		sign := 1.0
		if row < len(lp.shapes) {
			sign = -1 // These rows are lower limits.
		}
		if sign*dual > tolerance && lp.tryPivot(linearProgramColumn{}, lp.newUnitVector(row, sign)) {
			return true
		}
	}
	return false
}

// tryPivot replaces a basis column with column. It returns false if none can leave.
func (lp *linearProgram) tryPivot(column linearProgramColumn, coefficients []float64) bool {
	direction, leavingRow := make([]float64, len(lp.basis)), -1
	for row := range direction {
		direction[row] = computeDotProduct(lp.basisInverse[row], coefficients)
		if direction[row] > costTolerance && (leavingRow < 0 || lp.basisValues[row]*direction[leavingRow] < lp.basisValues[leavingRow]*direction[row]) {
			leavingRow = row
		}
	}
	if leavingRow < 0 {
		return false
	}
	lp.basis[leavingRow] = column
	lp.basisValues[leavingRow] /= direction[leavingRow]
	pivotRow := lp.basisInverse[leavingRow]
	for i := range pivotRow {
		pivotRow[i] /= direction[leavingRow]
	}
	for row, factor := range direction {
		if row == leavingRow {
			continue
		}
		lp.basisValues[row] -= factor * lp.basisValues[leavingRow]
		for i, element := range pivotRow {
			lp.basisInverse[row][i] -= factor * element
		}
	}
	return true
}

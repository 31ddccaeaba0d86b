package scoring

// Strategy selects the formula that ranks nodes, zones or devices.
type Strategy string

// The strategies.
const (
	// LeastAllocated prefers lower utilization.
	LeastAllocated Strategy = "LeastAllocated"
	// MostAllocated prefers higher utilization.
	MostAllocated Strategy = "MostAllocated"
	// BalancedAllocation prefers equal utilization across resources.
	BalancedAllocation Strategy = "BalancedAllocation"
)

// Tally is an accumulator that combines the resources of one node, zone set or
// device into a score. Create one on the stack for each. The zero value is an
// empty LeastAllocated accumulator.
type Tally struct {
	formula                scoreFormula
	shape                  *Shape
	weightedSum, weightSum int64

	fractionCount          int
	fractions              [8]float64
	allFractionsOnOverflow []float64 // all fractions, if fractionCount exceeds len(fractions)
}

type scoreFormula uint8

const (
	leastFormula scoreFormula = iota
	mostFormula
	balancedFormula
	shapeFormula
)

// NewTally returns an empty Tally. An unknown strategy acts as LeastAllocated.
func NewTally(strategy Strategy) (t Tally) {
	switch strategy {
	case MostAllocated:
		t.formula = mostFormula
	case BalancedAllocation:
		t.formula = balancedFormula
	}
	return t
}

// Add adds one resource, unless allocatable or weight is not positive.
// BalancedAllocation otherwise ignores weight.
func (t *Tally) Add(used, allocatable, weight int64) {
	if allocatable <= 0 || weight <= 0 {
		return
	}
	var score int64
	switch t.formula {
	case leastFormula:
		score = Least(used, allocatable)
	case mostFormula:
		score = Most(used, allocatable)
	case balancedFormula:
		t.addFraction(Fraction(used, allocatable))
	case shapeFormula:
		score = t.shape.Score(used, allocatable)
		if score == 0 {
			return
		}
	}
	t.weightedSum += score * weight
	t.weightSum += weight
}

func (t *Tally) addFraction(f float64) {
	switch {
	case t.fractionCount < len(t.fractions):
		t.fractions[t.fractionCount] = f
	case t.allFractionsOnOverflow == nil:
		t.allFractionsOnOverflow = append(append(t.allFractionsOnOverflow, t.fractions[:]...), f)
	default:
		t.allFractionsOnOverflow = append(t.allFractionsOnOverflow, f)
	}
	t.fractionCount++
}

// Score returns the weighted mean of the resources, rounded down (to the nearest integer for a
// [Shape]), or their Balanced score. It is 0 if none was counted.
func (t *Tally) Score() int64 {
	switch {
	case t.weightSum == 0:
		return 0
	case t.formula == shapeFormula:
		return (2*t.weightedSum + t.weightSum) / (2 * t.weightSum)
	case t.formula != balancedFormula:
		return t.weightedSum / t.weightSum
	case t.allFractionsOnOverflow != nil:
		return Balanced(t.allFractionsOnOverflow...)
	}
	return Balanced(t.fractions[:t.fractionCount]...)
}

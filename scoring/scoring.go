package scoring

import (
	"math"
	"math/bits"

	"github.com/kallot/kallot/internal/checked"
)

// MaxScore is the best score. The worst is 0.
const MaxScore = 100

// Least returns the percentage of allocatable that is free, rounded down, and so
// spreads load. It is 0 if allocatable is not positive.
func Least(used, allocatable int64) int64 {
	if used >= allocatable || allocatable <= 0 {
		return 0
	}
	return computePercent(allocatable-max(used, 0), allocatable)
}

// Most returns the percentage of allocatable that is used, rounded down and at
// most 100, and so packs load. It is 0 if allocatable is not positive.
func Most(used, allocatable int64) int64 {
	if used <= 0 || allocatable <= 0 {
		return 0
	}
	return computePercent(min(used, allocatable), allocatable)
}

// computePercent returns part*100/whole. It requires 0 <= part <= whole and whole > 0.
func computePercent(part, whole int64) int64 {
	hi, lo := bits.Mul64(uint64(part), MaxScore)
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return int64(quotient)
}

// Fraction returns used/allocatable, clamped to [0, 1]. allocatable must be positive.
func Fraction(used, allocatable int64) float64 {
	return float64(min(max(used, 0), allocatable)) / float64(allocatable)
}

// Balanced returns 100 times (1 - the standard deviation of fractions), rounded
// down. Fewer than two fractions score MaxScore. It uses floating point in order
// to round as kube-scheduler does.
func Balanced(fractions ...float64) int64 {
	switch len(fractions) {
	case 0, 1:
		return MaxScore
	case 2:
		return Balanced2(fractions[0], fractions[1])
	}
	var total, squaredDeviationSum float64
	for _, f := range fractions {
		total += f
	}
	n := float64(len(fractions))
	for _, f := range fractions {
		squaredDeviationSum += (f - total/n) * (f - total/n)
	}
	return int64((1 - math.Sqrt(squaredDeviationSum/n)) * MaxScore)
}

// Balanced2 is Balanced for two fractions, in a form that is inlined.
func Balanced2(a, b float64) int64 { return int64((1 - math.Abs(a-b)/2) * MaxScore) }

// BalanceGain converts the Balanced scores of a node without and with a pod to
// kube-scheduler's score for that pod: 75 if they are equal, more if scoreWithPod is
// higher, and less if it is lower.
func BalanceGain(scoreWithoutPod, scoreWithPod int64) int64 {
	return MaxScore/2 + (MaxScore/2+scoreWithPod-scoreWithoutPod)/2
}

// Normalize scales scores in place so that the highest becomes MaxScore. Negative
// scores count as 0. If all scores are 0, they remain 0.
func Normalize(scores []int64) { NormalizeTo(scores, MaxScore, false) }

// NormalizeTo is Normalize with a chosen non-negative maxScore. With reverse,
// each result s becomes maxScore-s, so that the lowest raw score is the best.
func NormalizeTo(scores []int64, maxScore int64, reverse bool) {
	highestRawScore := int64(1)
	for _, score := range scores {
		highestRawScore = max(highestRawScore, score)
	}
	for i, raw := range scores {
		scores[i] = Normalized(raw, highestRawScore, maxScore, reverse)
	}
}

// Normalized returns the result of NormalizeTo for rawScore, given the
// highest of all scores.
func Normalized(rawScore, highestRawScore, maxScore int64, reverse bool) (score int64) {
	if rawScore > 0 && highestRawScore > 0 {
		score, _, _ = checked.MulDivNonNegative(rawScore, maxScore, highestRawScore)
	}
	if reverse {
		return maxScore - score
	}
	return score
}

// Package checked is int64 arithmetic that detects or saturates on overflow.
package checked

import (
	"math"
	"math/bits"
)

// Add returns a+b, and whether that fits in an int64.
func Add(a, b int64) (sum int64, ok bool) {
	sum = a + b
	return sum, (sum > a) == (b > 0)
}

// SaturatingAdd returns a+b, or the nearest int64. It suits an upper bound or a
// comparison, but not a total that is later subtracted from.
func SaturatingAdd(a, b int64) int64 {
	switch sum, ok := Add(a, b); {
	case ok:
		return sum
	case b > 0:
		return math.MaxInt64
	default:
		return math.MinInt64
	}
}

// SaturatingAddNonNegative is SaturatingAdd for non-negative a and b. It has no branch,
// for use in inner loops.
func SaturatingAddNonNegative(a, b int64) int64 {
	return int64(min(uint64(a)+uint64(b), math.MaxInt64))
}

// MulNonNegative returns a*b for non-negative a and b. Past the range of an int64 it
// returns math.MaxInt64 and false.
func MulNonNegative(a, b int64) (product int64, ok bool) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi != 0 || lo > math.MaxInt64 {
		return math.MaxInt64, false
	}
	return int64(lo), true
}

// MulDivNonNegative returns the quotient and remainder of a*b/divisor for non-negative a and b
// and positive divisor. The product may exceed an int64. If the quotient does, the
// result is math.MaxInt64, 0 and false.
func MulDivNonNegative(a, b, divisor int64) (quotient, remainder int64, ok bool) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(divisor) {
		return math.MaxInt64, 0, false
	}
	q, r := bits.Div64(hi, lo, uint64(divisor))
	if q > math.MaxInt64 {
		return math.MaxInt64, 0, false
	}
	return int64(q), int64(r), true
}

// Package int128 implements signed 128-bit integers for resource totals.
//
// Subtraction exactly reverses addition, so a total is correct again after a pod
// that requests exabytes is removed.
package int128

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
)

// Int is a signed 128-bit integer. The zero value is 0.
type Int struct{ hi, lo uint64 }

// FromInt64 converts n to an Int.
func FromInt64(n int64) Int { return Int{uint64(n >> 63), uint64(n)} }

// FromBig converts n, which must fit in 128 bits, to an Int.
func FromBig(n *big.Int) Int {
	lo := new(big.Int).And(n, new(big.Int).SetUint64(math.MaxUint64))
	return Int{uint64(new(big.Int).Rsh(n, 64).Int64()), lo.Uint64()}
}

// Mul returns a*b for non-negative a and b.
func Mul(a, b int64) Int {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return Int{hi, lo}
}

// Add adds n, which may be negative, to x.
func (x *Int) Add(n int64) { *x = x.Plus(FromInt64(n)) }

// Sub subtracts n, which may be negative, from x.
func (x *Int) Sub(n int64) { *x = x.Minus(FromInt64(n)) }

// Plus returns x+y.
func (x Int) Plus(y Int) Int {
	lo, carry := bits.Add64(x.lo, y.lo, 0)
	hi, _ := bits.Add64(x.hi, y.hi, carry)
	return Int{hi, lo}
}

// Minus returns x-y.
func (x Int) Minus(y Int) Int {
	lo, borrow := bits.Sub64(x.lo, y.lo, 0)
	hi, _ := bits.Sub64(x.hi, y.hi, borrow)
	return Int{hi, lo}
}

// IsNegative reports whether x < 0.
func (x Int) IsNegative() bool { return int64(x.hi) < 0 }

// Exceeds reports whether x > n.
func (x Int) Exceeds(n int64) bool { return FromInt64(n).Minus(x).IsNegative() }

// Compare returns -1, 0 or +1, as cmp.Compare does.
func (x Int) Compare(y Int) int {
	return cmp.Or(cmp.Compare(int64(x.hi), int64(y.hi)), cmp.Compare(x.lo, y.lo))
}

// ClampToNonNegativeInt64 returns x limited to the range from 0 to math.MaxInt64.
func (x Int) ClampToNonNegativeInt64() int64 {
	switch {
	case x.IsNegative():
		return 0
	case x.hi > 0 || x.lo > math.MaxInt64:
		return math.MaxInt64
	}
	return int64(x.lo)
}

// Uint64 returns x as a uint64, and reports whether it is in that type's range.
func (x Int) Uint64() (uint64, bool) { return x.lo, x.hi == 0 }

// DivideProductBySelf returns the quotient and remainder of a*b/x. It requires x > 0,
// a >= 0 and 0 <= b <= x, so that the quotient fits in an int64.
func (x Int) DivideProductBySelf(a, b int64) (int64, Int) {
	product := Mul(a, b)
	if x.hi == 0 {
		quotient, remainder := bits.Div64(product.hi, product.lo, x.lo)
		return int64(quotient), Int{lo: remainder}
	}
	quotient := new(big.Int).Quo(product.ToBig(), x.ToBig()).Uint64()
	hi, lo := bits.Mul64(quotient, x.lo)
	return int64(quotient), product.Minus(Int{hi + quotient*x.hi, lo})
}

// ToBig converts x to a new big.Int.
func (x Int) ToBig() *big.Int {
	n := big.NewInt(int64(x.hi))
	return n.Lsh(n, 64).Add(n, new(big.Int).SetUint64(x.lo))
}

// ToFloat64 returns x rounded to a float64.
func (x Int) ToFloat64() float64 { return float64(int64(x.hi))*(1<<64) + float64(x.lo) }

// AppendToKey appends the two words of x to key.
func (x Int) AppendToKey(key []uint64) []uint64 { return append(key, x.hi, x.lo) }

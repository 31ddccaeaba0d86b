package allocator

import (
	"math"
	"math/big"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/int128"
)

// saturatedAmount represents every quantity above maxExactQuantity. That is exact unless
// two different ones are compared, which callers reject with areDistinctSaturatedAmounts.
var saturatedAmount = int128.Mul(1<<57, 1<<57)

// convertQuantityToAmount converts q to billionths, without changing it.
func convertQuantityToAmount(q *resource.Quantity) amount.Amount {
	if whole, ok := q.AsInt64(); ok && whole >= 0 {
		return int128.Mul(whole, 1e9)
	}
	switch magnitude := math.Abs(q.AsApproximateFloat64()); {
	case q.IsZero():
		return amount.Amount{}
	case magnitude < 9e9 && q.Sign() > 0:
		return int128.FromInt64(q.ScaledValue(resource.Nano))
	case magnitude <= maxExactQuantity:
		return convertLargeQuantity(q.DeepCopy())
	case q.Sign() < 0:
		return amount.Amount{}.Minus(saturatedAmount)
	}
	return saturatedAmount
}

func convertLargeQuantity(q resource.Quantity) amount.Amount {
	q.RoundUp(resource.Nano)
	dec := q.AsDec()
	n := new(big.Int).Exp(big.NewInt(10), big.NewInt(9-int64(dec.Scale())), nil)
	return int128.FromBig(n.Mul(n, dec.UnscaledBig()))
}

// areDistinctSaturatedAmounts reports whether a and b differ, but both convert to saturatedAmount.
func areDistinctSaturatedAmounts(a, b resource.Quantity) bool {
	return convertQuantityToAmount(&a) == saturatedAmount && convertQuantityToAmount(&b) == saturatedAmount && !a.Equal(b)
}

// cloneQuantities returns a deep copy of quantities.
func cloneQuantities[K ~string](quantities map[K]resource.Quantity) map[K]resource.Quantity {
	clone := make(map[K]resource.Quantity, len(quantities))
	for name, quantity := range quantities {
		clone[name] = quantity.DeepCopy()
	}
	return clone
}

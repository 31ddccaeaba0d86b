package resources

import (
	"errors"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/quantities"
)

// The errors that those of ToAmount wrap.
var (
	ErrNegative = errors.New("must not be negative")
	ErrTooLarge = errors.New("is too large: the limit is 2^63-1 units, or millicores for cpu")
)

// ToAmount returns q in the unit of the named resource, rounded up. With
// ErrNegative the amount is 0, and with ErrTooLarge it is math.MaxInt64.
func ToAmount(name corev1.ResourceName, q resource.Quantity) (int64, error) {
	scale, scaleFactor := resource.Scale(0), 1.0
	if name == corev1.ResourceCPU {
		scale, scaleFactor = resource.Milli, 1000
	}
	// Exact comparison expands the exponent, which for 1e999999999 takes
	// minutes. The approximation decides all values except those near math.MaxInt64.
	switch sign, approximateAmount := q.Sign(), q.AsApproximateFloat64()*scaleFactor; {
	case sign == 0:
		return 0, nil
	case sign < 0:
		return 0, fmt.Errorf("%w, but is %s", ErrNegative, quantities.Format(q))
	case approximateAmount < 1<<62:
	case approximateAmount > 1<<64 || q.Cmp(*resource.NewScaledQuantity(math.MaxInt64, scale)) > 0:
		return math.MaxInt64, fmt.Errorf("%w, but the value is %s", ErrTooLarge, quantities.Format(q))
	}
	return q.ScaledValue(scale), nil
}

// ToSaturatedAmount returns the amount nearest to q. Use it for upper bounds.
func ToSaturatedAmount(name corev1.ResourceName, q resource.Quantity) int64 {
	amount, _ := ToAmount(name, q)
	return amount
}

// ToQuantity is the inverse of ToAmount.
func ToQuantity(name corev1.ResourceName, amount int64, format resource.Format) resource.Quantity {
	if name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(amount, format)
	}
	return *resource.NewQuantity(amount, format)
}

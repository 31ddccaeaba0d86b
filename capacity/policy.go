package capacity

import (
	"errors"
	"fmt"
	"math"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/quantities"
)

var (
	// ErrNegative reports that a request would consume a negative amount.
	ErrNegative = errors.New("amount is negative")
	// ErrNotRepresentable reports an amount that cannot be counted in steps: it
	// exceeds 64 bits, or is finer than the thousandths that a fractional range
	// is counted in.
	ErrNotRepresentable = errors.New("amount cannot be represented in the steps of requestPolicy.validRange")
	// ErrInvalidRange reports a range with a step or min that cannot be used for rounding.
	ErrInvalidRange = errors.New("requestPolicy.validRange needs a positive step and a min of at least zero")
)

// Consumed returns how much of capacity c a request consumes.
//
// A nil request consumes the policy's default, or else all of c. Any other request
// is rounded up to the policy's next valid value or step. Steps are counted in
// whole units, or in thousandths if fractionalRangeEnabled (the FractionalCapacityRange
// feature) is set and the range can be written in them.
//
// allowed is false if the policy forbids the amount. It does not
// depend on the remaining capacity: see [Share.Fits]. An error wraps [ErrNegative],
// [ErrNotRepresentable] or [ErrInvalidRange].
func Consumed(request *resource.Quantity, c resourceapi.DeviceCapacity, fractionalRangeEnabled bool) (amount resource.Quantity, allowed bool, err error) {
	policy := c.RequestPolicy
	switch {
	case request != nil && request.Sign() < 0 && dracompat.NegativeCapacityRequestIsError:
		amount = *request
	case request != nil:
		amount, err = roundUpToPolicy(*request, policy, fractionalRangeEnabled)
	case policy != nil && policy.Default != nil:
		amount = policy.Default.DeepCopy()
		if dracompat.RequestPolicyDefaultIsAlwaysAllowed && amount.Sign() >= 0 {
			return amount, true, nil
		}
	default:
		amount = c.Value.DeepCopy()
	}
	if err != nil {
		return resource.Quantity{}, false, err
	}
	if amount.Sign() < 0 {
		return resource.Quantity{}, false, fmt.Errorf("%w: %s", ErrNegative, amount.String())
	}
	if allowed, err = isAllowedByPolicy(policy, amount, fractionalRangeEnabled); err != nil {
		return resource.Quantity{}, false, err
	}
	return amount, allowed, nil
}

// roundUpToPolicy returns the least valid amount that covers the request, or the request
// if the policy has no such amount.
//
// Quantities are passed by value throughout, because Cmp may rewrite its receiver.
func roundUpToPolicy(request resource.Quantity, policy *resourceapi.CapacityRequestPolicy, fractionalRangeEnabled bool) (resource.Quantity, error) {
	switch {
	case policy == nil:
	case policy.ValidRange == nil || policy.ValidRange.Min == nil:
		for _, valid := range policy.ValidValues {
			if request.Cmp(valid) <= 0 {
				return valid.DeepCopy(), nil
			}
		}
	case request.Cmp(*policy.ValidRange.Min) < 0:
		return policy.ValidRange.Min.DeepCopy(), nil
	case policy.ValidRange.Step != nil:
		return roundUpToStep(request, policy.ValidRange, getStepScale(policy.ValidRange, fractionalRangeEnabled))
	}
	return request.DeepCopy(), nil
}

// roundUpToStep rounds up a request that is at least the range's minimum. The result
// has the format of the step.
func roundUpToStep(request resource.Quantity, r *resourceapi.CapacityRequestPolicyRange, scale resource.Scale) (resource.Quantity, error) {
	if r.Step.Sign() <= 0 || scale == resource.Milli && r.Min.Sign() < 0 {
		return resource.Quantity{}, newInvalidRangeError(r)
	}
	units, distance, ok := getUnitsAndDistanceToNextStep(request, r, scale)
	if !ok || units > math.MaxInt64-distance {
		return resource.Quantity{}, fmt.Errorf("%w: %s", ErrNotRepresentable, request.String())
	}
	units += distance
	switch {
	case scale != resource.Milli:
		return *resource.NewQuantity(units, r.Step.Format), nil
	case units%1000 == 0:
		return *resource.NewQuantity(units/1000, r.Step.Format), nil
	}
	return *resource.NewMilliQuantity(units, r.Step.Format), nil
}

func newInvalidRangeError(r *resourceapi.CapacityRequestPolicyRange) error {
	minText := "not set"
	if r.Min != nil {
		minText = quantities.Format(*r.Min)
	}
	return fmt.Errorf("%w: step is %s and min is %s", ErrInvalidRange, quantities.Format(*r.Step), minText)
}

// isAllowedByPolicy reports whether the policy allows an amount that is already rounded.
func isAllowedByPolicy(policy *resourceapi.CapacityRequestPolicy, amount resource.Quantity, fractionalRangeEnabled bool) (bool, error) {
	switch {
	case policy == nil:
		return true, nil
	case policy.Default != nil && amount == *policy.Default:
		// kube-scheduler exempts the default by its representation, not its value.
		return true, nil
	case policy.ValidRange != nil:
		return isAllowedByRange(amount, policy.ValidRange, fractionalRangeEnabled)
	}
	return len(policy.ValidValues) == 0 || slices.ContainsFunc(policy.ValidValues, amount.Equal), nil
}

func isAllowedByRange(amount resource.Quantity, r *resourceapi.CapacityRequestPolicyRange, fractionalRangeEnabled bool) (bool, error) {
	if r.Max != nil && amount.Cmp(*r.Max) > 0 {
		return false, nil
	}
	if r.Step == nil {
		return true, nil
	}
	scale := getStepScale(r, fractionalRangeEnabled)
	if scale == resource.Milli && !fitsMilliScale(&amount) {
		return false, nil
	}
	if r.Min == nil || r.Step.IsZero() {
		return false, newInvalidRangeError(r)
	}
	if amount.Equal(*r.Min) {
		return true, nil
	}
	_, distance, ok := getUnitsAndDistanceToNextStep(amount, r, scale)
	if !ok {
		return false, fmt.Errorf("%w: %s", ErrNotRepresentable, amount.String())
	}
	return distance == 0, nil
}

// getUnitsAndDistanceToNextStep returns an amount in units of the scale, and how many more units
// would put it on a step. The range has a minimum, and a step other than zero.
func getUnitsAndDistanceToNextStep(amount resource.Quantity, r *resourceapi.CapacityRequestPolicyRange, scale resource.Scale) (amountUnits, distance int64, ok bool) {
	amountUnits, okAmount := convertToUnits(amount, scale)
	minimum, okMin := convertToUnits(*r.Min, scale)
	step, okStep := convertToUnits(*r.Step, scale)
	if !okAmount || !okMin || !okStep || step == 0 {
		return 0, 0, false
	}
	step = max(step, -step)
	// Reducing both ends first keeps their difference within 64 bits.
	return amountUnits, floorMod(floorMod(minimum, step)-floorMod(amountUnits, step), step), true
}

// floorMod returns the remainder in [0, m).
func floorMod(x, m int64) int64 {
	x %= m
	if x < 0 {
		return x + m
	}
	return x
}

// getStepScale returns the unit in which the steps of a range are counted.
func getStepScale(r *resourceapi.CapacityRequestPolicyRange, fractionalRangeEnabled bool) resource.Scale {
	if fractionalRangeEnabled && r.Step.Sign() > 0 && fitsMilliScale(r.Min) && fitsMilliScale(r.Max) && fitsMilliScale(r.Step) {
		return resource.Milli
	}
	return 0
}

// fitsMilliScale reports whether q is absent or a 64-bit number of thousandths.
func fitsMilliScale(q *resource.Quantity) bool {
	if q == nil {
		return true
	}
	_, ok := convertToUnits(*q, resource.Milli)
	return ok
}

// convertToUnits converts q to units of the scale. Whole units are rounded up, while
// thousandths must be exact.
func convertToUnits(q resource.Quantity, scale resource.Scale) (int64, bool) {
	if scale == resource.Milli {
		units := q.MilliValue()
		return units, q.Cmp(*resource.NewMilliQuantity(units, q.Format)) == 0
	}
	if q.CmpInt64(math.MaxInt64) > 0 || q.CmpInt64(-math.MaxInt64) < 0 {
		return 0, false
	}
	return q.Value(), true
}

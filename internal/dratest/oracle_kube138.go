//go:build !kube137

package dratest

import (
	"bytes"
	"context"
	"encoding/json"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/structured"
)

// buildUpstreamAllocatedState builds the allocated state with upstream's code, so that the
// comparison also checks capacity.StateOf.
func buildUpstreamAllocatedState(c *Case) structured.AllocatedState {
	var state structured.AllocatedState
	structured.AddToAllocatedState(&state, func(yield func(*resourceapi.AllocationResult) bool) {
		for _, claim := range c.AllocatedClaims {
			if claim != nil && !yield(claim.Status.Allocation) {
				return
			}
		}
	}, structured.Features(c.Features))
	return state
}

// The deviations that only v0.38.0 has.
const (
	// DeviationExactCounterSums applies because upstream's Quantity rounds a sum to about 30 digits, so
	// adding 1e24 to a counter of nanos and subtracting it leaves a residue.
	DeviationExactCounterSums UpstreamComparison = "deviation: upstream rounds a sum of counters"
	// DeviationEmptyCounterRequirement applies to an allocated device whose counter requirement has
	// neither value nor valueFrom. Upstream charges what the devices before it left.
	DeviationEmptyCounterRequirement UpstreamComparison = "deviation: an allocated device has an empty counter requirement"
)

func reclassifyModeAllError(expected Outcome) (Outcome, UpstreamComparison) {
	return expected, SameAsUpstream
}

func checkOutcomesMatchOrKnownDeviation(ctx context.Context, c *Case, expected Outcome, comparison UpstreamComparison, actual Outcome) (UpstreamComparison, error) {
	if !expected.IsEquivalent(actual) {
		// 1e20 also exceeds every other generated quantity, but its sums are exact.
		if reducedCase, changed := replaceQuantity1e24With1e20(*c); changed {
			// Upstream orders pools by whether BindingConditions is nil, which JSON does not preserve.
			for i, slice := range c.Slices {
				for j, device := range slice.Spec.Devices {
					reducedCase.Slices[i].Spec.Devices[j].BindingConditions = device.BindingConditions
				}
			}
			reducedExpected, reducedActual := RunUpstreamAllocator(ctx, &reducedCase), actual
			// Both results pass through JSON, which turns empty lists into nil ones.
			reducedExpected.Results, _ = replaceQuantity1e24With1e20(reducedExpected.Results)
			reducedActual.Results, _ = replaceQuantity1e24With1e20(actual.Results)
			if reducedExpected.IsEquivalent(reducedActual) {
				return DeviationExactCounterSums, nil
			}
		}
		if filledCase, changed := fillEmptyCounterRequirements(c); changed && RunUpstreamAllocator(ctx, filledCase).IsEquivalent(actual) {
			return DeviationEmptyCounterRequirement, nil
		}
	}
	return checkOutcomesMatch(expected, comparison, actual)
}

// fillEmptyCounterRequirements returns a copy of c in which each empty counter requirement of
// an allocated device has the default amount as its value, and reports whether c had one.
func fillEmptyCounterRequirements(c *Case) (filled *Case, changed bool) {
	filled, state := c.Clone(), buildUpstreamAllocatedState(c)
	for _, slice := range filled.Slices {
		for _, device := range slice.Spec.Devices {
			id := structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name)
			if !structured.IsDeviceAllocated(id, &state) {
				continue
			}
			for _, consumption := range device.ConsumesCounters {
				for name, requirement := range consumption.Counters {
					if requirement.Value == nil && requirement.ValueFrom == nil {
						requirement.Value = findCounterDefaultOrTotal(filled, slice, consumption.CounterSet, name)
						consumption.Counters[name], changed = requirement, true
					}
				}
			}
		}
	}
	return filled, changed
}

// findCounterDefaultOrTotal returns the policy's default of a counter in the pool of slice, or
// else its total. It returns nil if the pool has no such counter.
func findCounterDefaultOrTotal(c *Case, slice *resourceapi.ResourceSlice, setName, counterName string) *resource.Quantity {
	for _, other := range c.Slices {
		for _, set := range other.Spec.SharedCounters {
			counter, found := set.Counters[counterName]
			if !found || set.Name != setName || !isSamePoolAndGeneration(slice, other) {
				continue
			}
			if policy := counter.ConsumptionPolicy; policy != nil && policy.Default != nil {
				return policy.Default
			}
			return &counter.Value
		}
	}
	return nil
}

// replaceQuantity1e24With1e20 returns a copy of value with 1e20 in place of each quantity
// 1e24, and reports whether it had one.
func replaceQuantity1e24With1e20[T Case | []resourceapi.AllocationResult](value T) (result T, changed bool) {
	data, err := json.Marshal(value)
	replaced := bytes.ReplaceAll(data, []byte(`"1e24"`), []byte(`"1e20"`))
	if err != nil || json.Unmarshal(replaced, &result) != nil {
		return value, false
	}
	return result, !bytes.Equal(data, replaced)
}

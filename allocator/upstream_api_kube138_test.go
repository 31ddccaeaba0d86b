//go:build !kube137

package allocator_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dratest"
)

// listAllocations returns a nil allocation, and those of c.AllocatedClaims.
func listAllocations(c *dratest.Case) []*resourceapi.AllocationResult {
	allocations := []*resourceapi.AllocationResult{nil}
	for _, claim := range c.AllocatedClaims {
		allocations = append(allocations, claim.Status.Allocation)
	}
	return allocations
}

func TestAddToAllocatedStateMatchesUpstream(t *testing.T) {
	runForSeeds(t, 1000, func(t *testing.T, seed uint64) string {
		c := dratest.GenerateCase(seed)
		var expected, actual allocator.AllocatedState
		// The first call fills a zero state, and the others add to it.
		for allocations := range slices.Chunk(listAllocations(c), 3) {
			structured.AddToAllocatedState(&expected, slices.Values(allocations), structured.Features(c.Features))
			allocator.AddToAllocatedState(&actual, slices.Values(allocations), c.Features)
			require.Equal(t, expected, actual)
		}
		require.Equal(t, dratest.GenerateCase(seed).AllocatedClaims, c.AllocatedClaims, "the allocations have changed")
		switch {
		case len(actual.ConsumedCounters) > 0:
			return "counters"
		case len(actual.AggregatedCapacity) > 0:
			return "shares"
		}
		return "exclusive devices"
	}, "counters", "shares", "exclusive devices")
}

func TestForEachAllocatedDeviceMatchesUpstream(t *testing.T) {
	type visitFunc = func(*resourceapi.AllocationResult, func(allocator.DeviceID), bool, func(allocator.SharedDeviceID), func(allocator.DeviceConsumedCapacity))
	runForSeeds(t, 500, func(t *testing.T, seed uint64) string {
		c, kind := dratest.GenerateCase(seed), "no capacity"
		listCallbackArguments := func(visit visitFunc) (arguments []any) {
			for _, allocation := range listAllocations(c) {
				visit(allocation,
					func(device allocator.DeviceID) { arguments = append(arguments, device) },
					seed%4 != 0,
					func(share allocator.SharedDeviceID) { arguments = append(arguments, share) },
					func(consumed allocator.DeviceConsumedCapacity) {
						arguments = append(arguments, consumed)
						kind = "capacity"
					})
			}
			return arguments
		}
		require.Equal(t, listCallbackArguments(structured.ForEachAllocatedDevice), listCallbackArguments(allocator.ForEachAllocatedDevice))
		return kind
	}, "capacity")
}

func TestResolveCounterConsumptionMatchesUpstream(t *testing.T) {
	requests := []*resource.Quantity{nil}
	for _, text := range []string{"-1", "0", "1m", "500m", "1", "2500m", "3", "7", "100", "1Gi", "3Gi", "9223372036854775807", "1e30"} {
		requests = append(requests, new(resource.MustParse(text)))
	}
	countByOutcome := map[string]int{}
	compareCounter := func(counter resourceapi.Counter, features allocator.Features) {
		for _, request := range requests {
			description := fmt.Sprintf("request %v of %v", request, &counter)
			actual, actualAllowed, actualErr := allocator.ResolveCounterConsumption(request, counter, features)
			expected, expectedAllowed, expectedErr := structured.ResolveCounterConsumption(request, counter, structured.Features(features))
			require.Equal(t, expectedErr != nil, actualErr != nil, "%s: %v, %v", description, expectedErr, actualErr)
			require.Equal(t, expectedAllowed, actualAllowed, description)
			require.Equal(t, expected.String(), actual.String(), description)
			countByOutcome[fmt.Sprint("allowed: ", actualAllowed, ", error: ", actualErr != nil)]++
		}
	}
	for seed := range uint64(500) {
		c := dratest.GenerateCase(seed)
		for _, slice := range c.Slices {
			for _, set := range slice.Spec.SharedCounters {
				for _, counter := range set.Counters {
					if !hasZeroStep(counter.ConsumptionPolicy) { // Upstream panics on it.
						compareCounter(counter, c.Features)
					}
				}
			}
		}
	}
	require.Len(t, countByOutcome, 3, "allowed amounts, violations and errors must all occur")
}

func hasZeroStep(policy *resourceapi.CapacityRequestPolicy) bool {
	return policy != nil && policy.ValidRange != nil && policy.ValidRange.Step != nil && policy.ValidRange.Step.IsZero()
}

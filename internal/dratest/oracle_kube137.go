//go:build kube137

package dratest

import (
	"context"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// The deviations from v0.37.4 that v0.38.0 has adopted.
const (
	DeviationModeAllUnusablePool UpstreamComparison = "deviation: mode All on an incomplete or invalid pool"
	DeviationAdminAccessCounters UpstreamComparison = "deviation: admin access consumes no counters"
	// DeviationAdminAccessCountersWithinBounds is DeviationAdminAccessCounters for a pod that also has ordinary requests, where
	// upstream gives bounds on the outcome but not the outcome itself.
	DeviationAdminAccessCountersWithinBounds UpstreamComparison = "deviation: admin access consumes no counters (within bounds)"
)

func buildUpstreamAllocatedState(c *Case) structured.AllocatedState { return c.BuildAllocatedState() }

// reclassifyModeAllError makes the error of mode All on an unusable pool a node error.
func reclassifyModeAllError(expected Outcome) (Outcome, UpstreamComparison) {
	if expected.Kind == Fatal && strings.Contains(expected.Err.Error(), "asks for all devices, but resource pool") {
		return Outcome{Kind: NodeError, Err: expected.Err}, DeviationModeAllUnusablePool
	}
	return expected, SameAsUpstream
}

func checkOutcomesMatchOrKnownDeviation(ctx context.Context, c *Case, expected Outcome, comparison UpstreamComparison, actual Outcome) (UpstreamComparison, error) {
	switch {
	case expected.Kind == NodeError && actual.Kind == Fatal && isFatalOnEveryNode(ctx, c):
		// Upstream stopped at mode All on an unusable pool, before the invalid request.
		return SameAsUpstream, nil
	case hasAdminAccessToCounters(c):
		return checkAdminAccessOutcomeBounds(ctx, c, expected, comparison, actual)
	}
	return checkOutcomesMatch(expected, comparison, actual)
}

// isFatalOnEveryNode reports whether c.ClaimsToAllocate are a fatal error even with no slices.
func isFatalOnEveryNode(ctx context.Context, c *Case) bool {
	withoutSlices := *c
	withoutSlices.Slices = nil
	return RunUpstreamAllocator(ctx, &withoutSlices).Kind == Fatal
}

// countRequestsByAdminAccess returns the number of requests with and without admin access.
func countRequestsByAdminAccess(c *Case) (adminCount, nonAdminCount int) {
	for _, claim := range c.ClaimsToAllocate {
		for _, request := range claim.Spec.Devices.Requests {
			if request.Exactly != nil && ptr.Deref(request.Exactly.AdminAccess, false) {
				adminCount++
			} else {
				nonAdminCount++
			}
		}
	}
	return adminCount, nonAdminCount
}

func hasAdminAccessToCounters(c *Case) bool {
	adminCount, _ := countRequestsByAdminAccess(c)
	return adminCount > 0 && c.Features.AdminAccess && c.Features.PartitionableDevices &&
		slices.ContainsFunc(c.Slices, func(s *resourceapi.ResourceSlice) bool { return len(s.Spec.SharedCounters) > 0 })
}

// cloneWithZeroCounters returns a copy of c in which every counter's total and consumption
// is zero, and no device has compatibility groups that are enforced.
func cloneWithZeroCounters(c *Case) *Case {
	clone := c.Clone()
	setToZero := func(counters map[string]resourceapi.Counter) {
		for name := range counters {
			counters[name] = resourceapi.Counter{}
		}
	}
	for _, slice := range clone.Slices {
		for _, set := range slice.Spec.SharedCounters {
			setToZero(set.Counters)
		}
		for _, device := range slice.Spec.Devices {
			for i := range device.ConsumesCounters {
				setToZero(device.ConsumesCounters[i].Counters)
				if c.Features.CompatibilityGroups {
					device.ConsumesCounters[i].CompatibilityGroups = nil
				}
			}
		}
	}
	return clone
}

// checkAdminAccessOutcomeBounds bounds actual by two of upstream's outcomes: counterConsumingOutcome, in which
// all requests consume counters, and counterFreeOutcome, in which none does. The three
// searches have the same order, and each visits all that the stricter one visits.
func checkAdminAccessOutcomeBounds(ctx context.Context, c *Case, counterConsumingOutcome Outcome, comparison UpstreamComparison, actual Outcome) (UpstreamComparison, error) {
	counterFreeOutcome, _ := getExpectedOutcome(ctx, cloneWithZeroCounters(c))
	_, nonAdminCount := countRequestsByAdminAccess(c)
	counterFreeOutcomeFails := counterFreeOutcome.Kind == NoFit || counterFreeOutcome.Kind == NodeError
	isCounterFreeOutcomeValid := counterFreeOutcome.Kind == Allocated && c.VerifyAllocation(ctx, counterFreeOutcome.Results) == nil
	mustMatchCounterFreeOutcome := nonAdminCount == 0 || counterFreeOutcomeFails || isCounterFreeOutcomeValid || counterFreeOutcome.Kind == Allocated && counterFreeOutcome.IsEquivalent(counterConsumingOutcome)
	switch {
	case counterFreeOutcome.Kind == StepLimitReached:
		return UpstreamStepLimitReached, nil
	case mustMatchCounterFreeOutcome && !actual.IsEquivalent(counterFreeOutcome):
		return "", &OutcomeMismatchError{counterFreeOutcome, actual}
	case actual.IsEquivalent(counterConsumingOutcome):
		return comparison, nil
	case mustMatchCounterFreeOutcome:
		return DeviationAdminAccessCounters, nil
	case actual.Kind == Fatal, actual.Kind == Allocated:
		return DeviationAdminAccessCountersWithinBounds, nil
	}
	return "", &OutcomeMismatchError{counterConsumingOutcome, actual}
}

//go:build !kube137

package dratest

import (
	"context"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

type deviceResult = resourceapi.DeviceRequestAllocationResult

// A caseWithUpstreamOutcome is a case with upstream's outcome.
type caseWithUpstreamOutcome struct {
	*Case
	ctx     context.Context
	outcome Outcome
}

// A resultWithDevice is a result of upstream, with its device and its request's capacities.
type resultWithDevice struct {
	*deviceResult
	device              *resourceapi.Device
	requestedCapacities map[resourceapi.QualifiedName]resource.Quantity
}

func (r resultWithDevice) hasAdminAccess() bool { return ptr.Deref(r.AdminAccess, false) }

func (r resultWithDevice) qualifyName(name string) resourceapi.QualifiedName {
	return resourceapi.QualifiedName(r.Driver + "/" + name)
}

// hasExactRequestResult reports whether predicate is true for a result of an exact request.
func (s *caseWithUpstreamOutcome) hasExactRequestResult(predicate func(resultWithDevice) bool) bool {
	for i, allocation := range s.outcome.Results {
		for _, result := range allocation.Devices.Results {
			for _, request := range s.ClaimsToAllocate[i].Spec.Devices.Requests {
				if request.Name == result.Request && predicate(resultWithDevice{
					&result, findDevice(s.Case, &result), ptr.Deref(request.Exactly.Capacity, resourceapi.CapacityRequirements{}).Requests,
				}) {
					return true
				}
			}
		}
	}
	return false
}

func (s *caseWithUpstreamOutcome) hasRequest(predicate func(resourceapi.DeviceRequest) bool) bool {
	return slices.ContainsFunc(s.ClaimsToAllocate, func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(claim.Spec.Devices.Requests, predicate)
	})
}

// A caseEdit modifies a case, and reports whether it did.
type caseEdit func(*Case) bool

// doesEditChangeOutcome reports whether edit changes the outcome.
func (s *caseWithUpstreamOutcome) doesEditChangeOutcome(edit caseEdit) bool {
	edited := s.Clone()
	return s.outcome.Kind != StepLimitReached && edit(edited) && !RunUpstreamAllocator(s.ctx, edited).IsEquivalent(s.outcome)
}

func newEditChangesOutcomePredicate(edit caseEdit) func(*caseWithUpstreamOutcome) bool {
	return func(s *caseWithUpstreamOutcome) bool { return s.doesEditChangeOutcome(edit) }
}

func newExactRequestResultPredicate(predicate func(resultWithDevice) bool) func(*caseWithUpstreamOutcome) bool {
	return func(s *caseWithUpstreamOutcome) bool { return s.hasExactRequestResult(predicate) }
}

func newFailurePredicate(kind OutcomeKind, message string) func(*caseWithUpstreamOutcome) bool {
	return func(s *caseWithUpstreamOutcome) bool {
		return s.outcome.Kind == kind && strings.Contains(s.outcome.Err.Error(), message)
	}
}

func newDeviceEdit(edit func(driver string, device *resourceapi.Device) bool) caseEdit {
	return func(c *Case) (edited bool) {
		for _, slice := range c.Slices {
			for i := range slice.Spec.Devices {
				edited = edit(slice.Spec.Driver, &slice.Spec.Devices[i]) || edited
			}
		}
		return edited
	}
}

func newCounterEdit(edit func(name string, counter *resourceapi.Counter) bool) caseEdit {
	return func(c *Case) (edited bool) {
		for _, slice := range c.Slices {
			for _, set := range slice.Spec.SharedCounters {
				for name, counter := range set.Counters {
					edited = edit(name, &counter) || edited
					set.Counters[name] = counter
				}
			}
		}
		return edited
	}
}

func newAllocatedClaimResultEdit(edit func(*Case, *deviceResult) bool) caseEdit {
	return func(c *Case) (edited bool) {
		for _, claim := range c.AllocatedClaims {
			edited = edit(c, &claim.Status.Allocation.Devices.Results[0]) || edited
		}
		return edited
	}
}

func raiseCounterValue(_ string, counter *resourceapi.Counter) bool {
	counter.Value = resource.MustParse("1e30")
	return true
}

func removeConsumptionPolicy(counter *resourceapi.Counter) bool {
	hadPolicy := counter.ConsumptionPolicy != nil
	counter.ConsumptionPolicy = nil
	return hadPolicy
}

func removeConsumedCounters(result *deviceResult) bool {
	hadRecords := len(result.ConsumedCounters) > 0
	result.ConsumedCounters = nil
	return hadRecords
}

// exceedsRequestDependentCounterTotal reports whether result records more of requestDependentCounterName than a set has.
func exceedsRequestDependentCounterTotal(c *Case, result *deviceResult) bool {
	for _, record := range result.ConsumedCounters {
		amount := record.Counters[requestDependentCounterName]
		for _, slice := range c.Slices {
			for _, set := range slice.Spec.SharedCounters {
				if isInPool(result, slice) && set.Name == record.CounterSet && amount.Cmp(set.Counters[requestDependentCounterName].Value) > 0 {
					return true
				}
			}
		}
	}
	return false
}

func isInPool(result *deviceResult, slice *resourceapi.ResourceSlice) bool {
	return slice.Spec.Driver == result.Driver && slice.Spec.Pool.Name == result.Pool
}

// findDevice returns the device of result, or nil.
func findDevice(c *Case, result *deviceResult) *resourceapi.Device {
	for _, slice := range c.Slices {
		for i := range slice.Spec.Devices {
			if isInPool(result, slice) && slice.Spec.Devices[i].Name == result.Device {
				return &slice.Spec.Devices[i]
			}
		}
	}
	return nil
}

func hasKey[T any](values map[resourceapi.QualifiedName]T, name resourceapi.QualifiedName) bool {
	_, ok := values[name]
	return ok
}

// deleteQualifiedDuplicateKey deletes the qualified form of name if values has both forms.
func deleteQualifiedDuplicateKey[T any](values map[resourceapi.QualifiedName]T, driver string, name resourceapi.QualifiedName) bool {
	qualified := resourceapi.QualifiedName(driver+"/") + name
	if !hasKey(values, name) || !hasKey(values, qualified) {
		return false
	}
	delete(values, qualified)
	return true
}

package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// A resolvedRequest is an exact request, or one subrequest of firstAvailable.
type resolvedRequest struct {
	spec resourceapi.ExactDeviceRequest
	// qualifiedName is the request field of its results. For an exact request, mainRequestName
	// is the same.
	qualifiedName, mainRequestName string
	claim                          *resourceapi.ResourceClaim
	class                          *resourceapi.DeviceClass
}

func (r *resolvedRequest) hasAdminAccess() bool { return ptr.Deref(r.spec.AdminAccess, false) }

// isTargetedByRequestNames reports whether names, the requests field of a constraint or
// configuration, applies to r.
func (r *resolvedRequest) isTargetedByRequestNames(names []string) bool {
	return len(names) == 0 || slices.Contains(names, r.qualifiedName) || slices.Contains(names, r.mainRequestName)
}

func listAlternatives(claim *resourceapi.ResourceClaim, request resourceapi.DeviceRequest) []*resolvedRequest {
	var alternatives []*resolvedRequest
	for _, sub := range request.FirstAvailable {
		alternatives = append(alternatives, &resolvedRequest{
			qualifiedName: request.Name + "/" + sub.Name, mainRequestName: request.Name, claim: claim,
			spec: resourceapi.ExactDeviceRequest{
				DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
				Tolerations: sub.Tolerations, Capacity: sub.Capacity, DerivedAttributes: sub.DerivedAttributes,
			},
		})
	}
	if alternatives == nil && request.Exactly != nil {
		return []*resolvedRequest{{spec: *request.Exactly, qualifiedName: request.Name, mainRequestName: request.Name, claim: claim}}
	}
	return alternatives
}

// resolveRequests returns, for each request of claim, the alternative that results name.
func resolveRequests(claim *resourceapi.ResourceClaim, results []resourceapi.DeviceRequestAllocationResult) ([]*resolvedRequest, error) {
	unmatchedNames := map[string]bool{}
	for _, result := range results {
		unmatchedNames[result.Request] = true
	}
	var resolved []*resolvedRequest
	for _, request := range claim.Spec.Devices.Requests {
		alternatives := listAlternatives(claim, request)
		if len(alternatives) != 1 {
			alternatives = slices.DeleteFunc(alternatives, func(r *resolvedRequest) bool { return !unmatchedNames[r.qualifiedName] })
			// Results cannot distinguish subrequests with the same name, so the first is used.
			alternatives = slices.CompactFunc(alternatives, func(a, b *resolvedRequest) bool { return a.qualifiedName == b.qualifiedName })
		}
		if len(alternatives) != 1 {
			parent := resolvedRequest{qualifiedName: request.Name, claim: claim}
			return nil, parent.newViolation(RuleRequest, "%d subrequests have results, expected 1", len(alternatives))
		}
		delete(unmatchedNames, alternatives[0].qualifiedName)
		resolved = append(resolved, alternatives[0])
	}
	for _, result := range results {
		if unmatchedNames[result.Request] {
			unknown := resolvedRequest{qualifiedName: result.Request, claim: claim}
			return nil, unknown.newViolation(RuleRequest, "the claim has no such request")
		}
	}
	return resolved, nil
}

// resolveAndCheckRequest checks the elements of results that name r, and returns their assignments.
func (v *allocationVerifier) resolveAndCheckRequest(ctx context.Context, r *resolvedRequest, results []resourceapi.DeviceRequestAllocationResult) ([]deviceAssignment, error) {
	if feature := v.findDisabledFeature(r); feature != "" {
		return nil, r.newViolation(RuleFeature, "the request needs %s", feature)
	}
	var err error
	r.class, err = v.input.Classes.Get(r.spec.DeviceClassName)
	if err != nil || r.class == nil {
		return nil, r.wrapError(errors.Join(fmt.Errorf("device class %q not found", r.spec.DeviceClassName), err))
	}
	var assignments []deviceAssignment
	for i := range results {
		if results[i].Request != r.qualifiedName {
			continue
		}
		assignment, err := v.resolveResult(r, &results[i])
		if err != nil {
			return nil, err
		}
		if err := v.checkAssignment(ctx, assignment); err != nil {
			return nil, err
		}
		assignments = append(assignments, assignment)
	}
	switch {
	case r.spec.AllocationMode == resourceapi.DeviceAllocationModeAll:
		return assignments, v.checkAllEligibleDevicesAllocated(ctx, r, assignments)
	case r.spec.AllocationMode != resourceapi.DeviceAllocationModeExactCount:
		return nil, r.wrapError(fmt.Errorf("unknown allocationMode %q", r.spec.AllocationMode))
	case int64(len(assignments)) != r.spec.Count:
		return nil, r.newViolation(RuleCount, "%d devices are allocated, but count is %d", len(assignments), r.spec.Count)
	}
	return assignments, nil
}

// findDisabledFeature returns a disabled feature that r needs, or "".
func (v *allocationVerifier) findDisabledFeature(r *resolvedRequest) string {
	switch {
	case r.qualifiedName != r.mainRequestName && !v.input.Features.PrioritizedList:
		return "PrioritizedList"
	case r.hasAdminAccess() && !v.input.Features.AdminAccess:
		return "AdminAccess"
	case r.spec.Capacity != nil && !v.input.Features.ConsumableCapacity:
		return "ConsumableCapacity"
	case len(r.spec.DerivedAttributes) > 0 && !v.input.Features.DerivedAttributes:
		return "DerivedAttributes"
	}
	return ""
}

// checkAllEligibleDevicesAllocated checks that assignments has every device that matches r.
func (v *allocationVerifier) checkAllEligibleDevicesAllocated(ctx context.Context, r *resolvedRequest, assignments []deviceAssignment) error {
	if len(assignments) == 0 {
		return r.newViolation(RuleCount, "allocationMode All needs at least one device")
	}
	for _, pool := range v.pools {
		if pool.unusableReason != "" {
			return r.newViolation(RulePool, "allocationMode All needs pool %s/%s, but %s", pool.driver, pool.name, pool.unusableReason)
		}
		for _, device := range pool.nodeDevices {
			if slices.ContainsFunc(assignments, func(a deviceAssignment) bool { return a.device.id == device.id }) {
				continue
			}
			omitted := deviceAssignment{device: device, request: r}
			err := v.checkDeviceEligibleForRequest(ctx, omitted)
			if err == nil {
				return omitted.newViolation(RuleCount, "allocationMode is All, but the device is not allocated")
			}
			if _, isViolation := errors.AsType[*Violation](err); !isViolation {
				return err
			}
		}
	}
	return nil
}

// checkConfig compares the elements of configs that a driver would apply to r
// with the configuration of its class and claim.
func checkConfig(r *resolvedRequest, configs []resourceapi.DeviceAllocationConfiguration) error {
	var expected, actual []resourceapi.DeviceAllocationConfiguration
	for _, c := range r.class.Spec.Config {
		expected = append(expected, resourceapi.DeviceAllocationConfiguration{Source: resourceapi.AllocationConfigSourceClass, DeviceConfiguration: c.DeviceConfiguration})
	}
	for _, c := range r.claim.Spec.Devices.Config {
		if r.isTargetedByRequestNames(c.Requests) {
			expected = append(expected, resourceapi.DeviceAllocationConfiguration{Source: resourceapi.AllocationConfigSourceClaim, DeviceConfiguration: c.DeviceConfiguration})
		}
	}
	for _, c := range configs {
		if r.isTargetedByRequestNames(c.Requests) {
			c.Requests = nil
			actual = append(actual, c)
		}
	}
	if !equality.Semantic.DeepEqual(expected, actual) {
		return r.newViolation(RuleConfig, "its %d configurations are not the %d of its class and claim, in order", len(actual), len(expected))
	}
	return nil
}

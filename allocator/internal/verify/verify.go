// Package verify checks an allocation against the DRA rules. It implements
// allocator.Verify.
//
// It reads resource/v1 objects and checks one rule after another. It must share
// no code with the search, so that the two cannot have the same bug.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// Input has the fields of allocator.VerifyInput.
type Input struct {
	Features featuregate.Features
	State    capacity.AllocatedState
	Classes  ClassGetter
	Slices   []*resourceapi.ResourceSlice
	CELCache *cel.Cache
	Node     *corev1.Node
	Claims   []*resourceapi.ResourceClaim
}

// A ClassGetter looks up device classes by name.
type ClassGetter interface {
	Get(name string) (*resourceapi.DeviceClass, error)
}

// CheckAllocation returns nil if results is a valid allocation for input, a
// [*Violation] if it is not, and another error if input is invalid.
func CheckAllocation(ctx context.Context, input Input, results []resourceapi.AllocationResult) error {
	switch {
	case input.Node == nil:
		return errors.New("verify: Node is nil")
	case input.Classes == nil:
		return errors.New("verify: Classes is nil")
	case slices.Contains(input.Claims, nil):
		return fmt.Errorf("verify: Claims[%d] is nil", slices.Index(input.Claims, nil))
	case slices.Contains(input.Slices, nil):
		return fmt.Errorf("verify: Slices[%d] is nil", slices.Index(input.Slices, nil))
	}
	if len(results) != len(input.Claims) {
		return &Violation{Rule: RuleRequest, Detail: fmt.Sprintf("%d allocations for %d claims", len(results), len(input.Claims))}
	}
	if input.CELCache == nil {
		input.CELCache = cel.NewCache(resourceapi.DeviceSelectorsMaxSize, cel.Features{
			EnableConsumableCapacity: input.Features.ConsumableCapacity,
			EnableListTypeAttributes: input.Features.ListTypeAttributes,
		})
	}
	v := &allocationVerifier{input: input, allocatedSharedDevices: dracompat.GetSharedDevices(&input.State)}
	if err := v.gatherPools(); err != nil {
		return err
	}
	var assignments []deviceAssignment
	for i, claim := range input.Claims {
		claimAssignments, err := v.resolveAndCheckClaim(ctx, claim, &results[i])
		if err != nil {
			return err
		}
		assignments = append(assignments, claimAssignments...)
	}
	return v.checkCombinedConsumption(assignments)
}

type allocationVerifier struct {
	input Input
	pools []*resourcePool
	// allocatedSharedDevices is the devices of State.AllocatedSharedDeviceIDs.
	allocatedSharedDevices sets.Set[capacity.DeviceID]
}

// A deviceAssignment is one result, with the device and request that it refers to.
type deviceAssignment struct {
	device  *publishedDevice
	request *resolvedRequest
	result  *resourceapi.DeviceRequestAllocationResult
}

// resolveAndCheckClaim checks the rules that do not depend on other claims, and returns the
// assignments of allocation.
func (v *allocationVerifier) resolveAndCheckClaim(ctx context.Context, claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) ([]deviceAssignment, error) {
	results := allocation.Devices.Results
	if len(results) > resourceapi.AllocationResultsMaxSize {
		return nil, newClaimViolation(claim, RuleCount, "%d results exceed the limit of %d", len(results), resourceapi.AllocationResultsMaxSize)
	}
	requests, err := resolveRequests(claim, results)
	if err != nil {
		return nil, err
	}
	var assignments []deviceAssignment
	for _, request := range requests {
		requestAssignments, err := v.resolveAndCheckRequest(ctx, request, results)
		if err != nil {
			return nil, err
		}
		if err := checkConfig(request, allocation.Devices.Config); err != nil {
			return nil, err
		}
		assignments = append(assignments, requestAssignments...)
	}
	for i := range claim.Spec.Devices.Constraints {
		if err := v.checkConstraint(ctx, claim, i, assignments); err != nil {
			return nil, err
		}
	}
	return assignments, v.checkNodeSelector(claim, allocation.NodeSelector, assignments)
}

//go:build kube137

package verify

import (
	"context"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/capacity"
)

// emptyDerivedListSatisfiesConstraint reports whether a constraint accepts a derived
// attribute whose value is an empty list.
const emptyDerivedListSatisfiesConstraint = false

func (d *publishedDevice) getCELDevice() (cel.Device, error) {
	return cel.Device{Driver: d.pool.driver, AllowMultipleAllocations: d.api.AllowMultipleAllocations, Attributes: d.api.Attributes, Capacity: d.api.Capacity}, nil
}

func evaluateDerivedAttribute(ctx context.Context, compiled cel.CompilationResult, device cel.Device) (*resourceapi.DeviceAttribute, error) {
	attribute, _, err := compiled.EvaluateDerivedAttribute(ctx, device)
	return attribute, err
}

// lookupConsumedCapacity returns the allocated amount of the named capacity, or nil.
func lookupConsumedCapacity(state *capacity.AllocatedState, device capacity.DeviceID, name resourceapi.QualifiedName) *resource.Quantity {
	return state.AggregatedCapacity[device][name]
}

func isShareIDAllocated(state *capacity.AllocatedState, device capacity.DeviceID, shareID *types.UID) bool {
	return state.AllocatedSharedDeviceIDs.Has(capacity.MakeSharedDeviceID(device, shareID))
}

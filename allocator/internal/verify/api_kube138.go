//go:build !kube137

package verify

import (
	"context"
	"fmt"

	"github.com/blang/semver/v4"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// emptyDerivedListSatisfiesConstraint reports whether a constraint accepts a derived
// attribute whose value is an empty list.
const emptyDerivedListSatisfiesConstraint = true

// getCELDevice converts only d, because most devices of a slice are never evaluated.
func (d *publishedDevice) getCELDevice() (cel.Device, error) {
	slice, err := dracompat.ConvertSlice(&resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
		Driver:  d.pool.driver,
		Devices: []resourceapi.Device{{Attributes: d.api.Attributes, Capacity: d.api.Capacity}},
	}})
	if err != nil {
		return cel.Device{}, err
	}
	return cel.Device{
		Driver:                   d.pool.driver,
		AllowMultipleAllocations: d.api.AllowMultipleAllocations,
		LookupUniqueString:       slice.LookupUniqueString,
		Attributes:               slice.Spec.Devices[0].Attributes,
		Capacity:                 slice.Spec.Devices[0].Capacity,
	}, nil
}

func evaluateDerivedAttribute(ctx context.Context, compiled cel.CompilationResult, device cel.Device) (*resourceapi.DeviceAttribute, error) {
	result, _, err := compiled.EvaluateDerivedAttribute(ctx, device)
	if err != nil {
		return nil, err
	}
	attribute := &resourceapi.DeviceAttribute{}
	switch value := result.(type) {
	case int64:
		attribute.IntValue = &value
	case bool:
		attribute.BoolValue = &value
	case string:
		attribute.StringValue = &value
	case semver.Version:
		attribute.VersionValue = new(value.String())
	case []int64:
		attribute.IntValues = value
	case []bool:
		attribute.BoolValues = value
	case []string:
		attribute.StringValues = value
	case []semver.Version:
		for _, version := range value {
			attribute.VersionValues = append(attribute.VersionValues, version.String())
		}
	default:
		return nil, fmt.Errorf("unsupported result type %T", result)
	}
	return attribute, nil
}

// lookupConsumedCapacity returns the allocated amount of the named capacity, or nil.
func lookupConsumedCapacity(state *capacity.AllocatedState, device capacity.DeviceID, name resourceapi.QualifiedName) *resource.Quantity {
	return state.AggregatedCapacity[device][draapi.MakeFullyQualifiedName(name, device.Driver, draapi.MakeUniqueString)]
}

// isShareIDAllocated returns false, because the allocated state has no share IDs.
func isShareIDAllocated(*capacity.AllocatedState, capacity.DeviceID, *types.UID) bool { return false }

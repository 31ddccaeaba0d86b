package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/dracompat"
)

// checkConstraint checks spec.devices.constraints[index] of claim.
func (v *allocationVerifier) checkConstraint(ctx context.Context, claim *resourceapi.ResourceClaim, index int, assignments []deviceAssignment) error {
	constraint := claim.Spec.Devices.Constraints[index]
	isMatchAttribute := constraint.MatchAttribute != nil
	attributeName := constraint.MatchAttribute
	if !isMatchAttribute {
		attributeName = constraint.DistinctAttribute
	}
	if attributeName == nil {
		return fmt.Errorf("claim %s/%s: spec.devices.constraints[%d] has neither matchAttribute nor distinctAttribute", claim.Namespace, claim.Name, index)
	}
	if !isMatchAttribute && dracompat.DistinctAttributeNeedsConsumableCapacity && !v.input.Features.ConsumableCapacity {
		return newClaimViolation(claim, RuleFeature, "distinctAttribute needs ConsumableCapacity")
	}
	// earlierDeviceValues is the intersection of the earlier devices' values for
	// matchAttribute, and their union for distinctAttribute.
	var earlierDeviceValues sets.Set[string]
	for i, assignment := range assignments {
		if !assignment.request.isTargetedByRequestNames(constraint.Requests) {
			continue
		}
		values, err := v.getConstraintValues(ctx, assignment, *attributeName, i)
		if err != nil {
			return assignment.wrapError(fmt.Errorf("attribute %s: %w", *attributeName, err))
		}
		common := values.Intersection(earlierDeviceValues)
		switch {
		case values == nil:
			return assignment.newViolation(RuleConstraint, "the device has no attribute %s", *attributeName)
		case earlierDeviceValues == nil:
			earlierDeviceValues = values
		case isMatchAttribute && len(common) == 0:
			return assignment.newViolation(RuleConstraint, "%s does not match that of the earlier devices", *attributeName)
		case isMatchAttribute:
			earlierDeviceValues = common
		case len(common) > 0:
			return assignment.newViolation(RuleConstraint, "%s is not distinct from that of the earlier devices", *attributeName)
		default:
			earlierDeviceValues = earlierDeviceValues.Union(values)
		}
	}
	return nil
}

// getConstraintValues returns the values of the named attribute, each prefixed
// with its type, or nil if the device lacks it. assignmentIndex identifies a.
func (v *allocationVerifier) getConstraintValues(ctx context.Context, a deviceAssignment, name resourceapi.FullyQualifiedName, assignmentIndex int) (sets.Set[string], error) {
	attribute, derived, err := v.lookupAttribute(ctx, a, name)
	if attribute == nil || err != nil {
		return nil, err
	}
	listsEnabled := v.input.Features.ListTypeAttributes
	values := sets.New[string]()
	insertValues(values, "int", getScalarOrList(attribute.IntValue, attribute.IntValues, listsEnabled))
	insertValues(values, "bool", getScalarOrList(attribute.BoolValue, attribute.BoolValues, listsEnabled))
	insertValues(values, "string", getScalarOrList(attribute.StringValue, attribute.StringValues, listsEnabled))
	versions, err := normalizeVersions(getScalarOrList(attribute.VersionValue, attribute.VersionValues, listsEnabled))
	if err != nil {
		return nil, err
	}
	insertValues(values, "version", versions)
	switch {
	case len(values) > 0, derived && listsEnabled && emptyDerivedListSatisfiesConstraint:
		return values, nil
	case dracompat.ConstraintOnUnsupportedAttributeIsError:
		return nil, errors.New("it has no value, or is a list while ListTypeAttributes is disabled")
	case listsEnabled:
		return nil, nil
	}
	// A value that is not a scalar is equal to no other device's.
	return sets.New(fmt.Sprint("unsupported ", assignmentIndex)), nil
}

// lookupAttribute returns the attribute that the request derives under name, or
// else the device's own, or else nil.
func (v *allocationVerifier) lookupAttribute(ctx context.Context, a deviceAssignment, name resourceapi.FullyQualifiedName) (attribute *resourceapi.DeviceAttribute, isDerived bool, err error) {
	for _, definition := range slices.Backward(a.request.spec.DerivedAttributes) {
		if definition.Name != name {
			continue
		}
		compiled := v.input.CELCache.GetOrCompileDerivedAttribute(definition.Expression)
		if compiled.Error != nil {
			return nil, true, compiled.Error
		}
		device, err := a.device.getCELDevice()
		if err != nil {
			return nil, true, err
		}
		attribute, err = evaluateDerivedAttribute(ctx, compiled, device)
		return attribute, true, err
	}
	for _, key := range []string{string(name), strings.TrimPrefix(string(name), a.device.pool.driver+"/")} {
		if published, ok := a.device.api.Attributes[resourceapi.QualifiedName(key)]; ok {
			return &published, false, nil
		}
	}
	return nil, false, nil
}

// getScalarOrList returns scalar if it is set, or else list if listsEnabled.
func getScalarOrList[T any](scalar *T, list []T, listsEnabled bool) []T {
	switch {
	case scalar != nil:
		return []T{*scalar}
	case listsEnabled:
		return list
	}
	return nil
}

func insertValues[T comparable](values sets.Set[string], typeName string, elements []T) {
	for _, element := range elements {
		values.Insert(fmt.Sprintf("%s %v", typeName, element))
	}
}

// normalizeVersions returns versions in the form in which constraints compare them.
func normalizeVersions(versions []string) ([]string, error) {
	if !dracompat.VersionsIgnoreBuildMetadata {
		return versions, nil
	}
	normalized := make([]string, len(versions))
	for i, text := range versions {
		version, err := semver.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("version %q: %w", text, err)
		}
		version.Build = nil
		normalized[i] = version.String()
	}
	return normalized, nil
}

package verify

import (
	"context"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/nodedeclaredfeatures/features/draoptionalnodeoperations"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/dracompat"
)

// checkAssignment checks the rules that depend on no other assignment.
func (v *allocationVerifier) checkAssignment(ctx context.Context, a deviceAssignment) error {
	if err := v.checkDeviceEligibleForRequest(ctx, a); err != nil {
		return err
	}
	if len(a.device.api.ConsumesCounters) > 0 && !v.input.Features.PartitionableDevices {
		return a.newViolation(RuleFeature, "the device needs PartitionableDevices")
	}
	isFeatureDeclared := slices.Contains(v.input.Node.Status.DeclaredFeatures, draoptionalnodeoperations.DRAOptionalNodeOperationsFeatureGate)
	if len(a.device.slice.Spec.SkipNodeOperations) > 0 && (!v.input.Features.OptionalNodeOperations || !isFeatureDeclared) {
		return a.newViolation(RuleFeature, "the device needs OptionalNodeOperations, which the node must also declare")
	}
	for _, taint := range a.device.api.Taints {
		preventsAllocation := taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
		tolerated := slices.ContainsFunc(a.request.spec.Tolerations, func(t resourceapi.DeviceToleration) bool {
			return resourceclaim.ToleratesTaint(t, taint)
		})
		if v.input.Features.DeviceTaints && preventsAllocation && !tolerated {
			return a.newViolation(RuleTaint, "taint %q is not tolerated", taint.Key)
		}
	}
	if field := v.findMismatchedResultField(a); field != "" {
		return a.newViolation(RuleCopiedField, "%s differs from its source", field)
	}
	return nil
}

// checkDeviceEligibleForRequest checks that allocationMode All would include the device for
// the request. It ignores taints and other allocations.
func (v *allocationVerifier) checkDeviceEligibleForRequest(ctx context.Context, a deviceAssignment) error {
	needsBinding := len(a.device.api.BindingConditions) > 0 || dracompat.BindsToNodeNeedsBindingFeature && ptr.Deref(a.device.api.BindsToNode, false)
	if needsBinding && !v.input.Features.DeviceBindingAndStatus {
		return a.newViolation(RuleFeature, "the device needs DeviceBindingAndStatus")
	}
	if err := v.checkSelectors(ctx, a); err != nil {
		return err
	}
	onNode, err := v.matchesNode(a.device.getNodeScope())
	if err != nil {
		return fmt.Errorf("device %s: %w", a.device.id, err)
	}
	if !onNode {
		return a.newViolation(RuleDevice, "the device is not available on node %q", v.input.Node.Name)
	}
	if !v.input.Features.ConsumableCapacity {
		return nil
	}
	if _, err := v.resolveShare(a); err != nil || !v.input.Features.PartitionableDevices {
		return err
	}
	_, err = v.resolveAllowedCounterAmounts(a, requestDependentAmounts)
	return err
}

func (v *allocationVerifier) checkSelectors(ctx context.Context, a deviceAssignment) error {
	selectors := slices.Concat(a.request.class.Spec.Selectors, a.request.spec.Selectors)
	if len(selectors) == 0 {
		return nil
	}
	device, err := a.device.getCELDevice()
	if err != nil {
		return a.wrapError(err)
	}
	classSelectorCount := len(a.request.class.Spec.Selectors)
	for i, selector := range selectors {
		switch {
		case selector.CEL == nil && i < classSelectorCount:
			return a.wrapError(fmt.Errorf("class %s: spec.selectors[%d].cel is not set", a.request.class.Name, i))
		case selector.CEL == nil:
			return a.wrapError(fmt.Errorf("selectors[%d].cel is not set", i-classSelectorCount))
		}
		compiled := v.input.CELCache.GetOrCompile(selector.CEL.Expression)
		if compiled.Error != nil {
			return a.wrapError(fmt.Errorf("selector %q: %w", selector.CEL.Expression, compiled.Error))
		}
		matches, _, err := compiled.DeviceMatches(ctx, device)
		if err != nil {
			return a.wrapError(fmt.Errorf("selector %q: %w", selector.CEL.Expression, err))
		}
		if !matches {
			return a.newViolation(RuleSelector, "the device does not match selector %q", selector.CEL.Expression)
		}
	}
	return nil
}

// findMismatchedResultField returns a field of a.result that differs from its source, or "".
func (v *allocationVerifier) findMismatchedResultField(a deviceAssignment) string {
	var conditions, failureConditions []string
	if v.input.Features.DeviceBindingAndStatus {
		conditions, failureConditions = a.device.api.BindingConditions, a.device.api.BindingFailureConditions
	}
	switch {
	case ptr.Deref(a.result.AdminAccess, false) != a.request.hasAdminAccess():
		return "adminAccess"
	case !equality.Semantic.DeepEqual(a.result.Tolerations, a.request.spec.Tolerations):
		return "tolerations"
	case !slices.Equal(a.result.BindingConditions, conditions):
		return "bindingConditions"
	case !slices.Equal(a.result.BindingFailureConditions, failureConditions):
		return "bindingFailureConditions"
	case !slices.Equal(a.result.SkipNodeOperations, a.device.slice.Spec.SkipNodeOperations):
		return "skipNodeOperations"
	}
	return ""
}

package verify

import (
	"slices"

	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// checkCombinedConsumption checks what the assignments of all claims consume, together with
// the allocated state.
func (v *allocationVerifier) checkCombinedConsumption(assignments []deviceAssignment) error {
	usageByPool := map[*resourcePool]*poolCounterUsage{}
	for i, assignment := range assignments {
		earlierAssignmentsOfDevice := slices.DeleteFunc(slices.Clone(assignments[:i]), func(other deviceAssignment) bool { return other.device.id != assignment.device.id })
		if err := v.checkNotInUse(assignment, earlierAssignmentsOfDevice); err != nil {
			return err
		}
		if err := v.checkShare(assignment, earlierAssignmentsOfDevice); err != nil {
			return err
		}
		// Only the first ordinary allocation of a device consumes its fixed amounts.
		isLaterShare := v.isShareable(assignment) && (v.hasAllocatedShare(assignment.device.id) || slices.ContainsFunc(earlierAssignmentsOfDevice, isNonAdminAccess))
		if err := v.checkAndConsumeCounters(assignment, !isLaterShare, usageByPool); err != nil {
			return err
		}
	}
	return nil
}

// isNonAdminAccess reports whether a is without admin access.
func isNonAdminAccess(a deviceAssignment) bool { return !a.request.hasAdminAccess() }

func (v *allocationVerifier) isShareable(a deviceAssignment) bool {
	return v.input.Features.ConsumableCapacity && ptr.Deref(a.device.api.AllowMultipleAllocations, false)
}

func (v *allocationVerifier) hasAllocatedShare(device capacity.DeviceID) bool {
	_, hasConsumedCapacity := v.input.State.AggregatedCapacity[device]
	return hasConsumedCapacity || v.allocatedSharedDevices.Has(device)
}

// checkNotInUse checks that a conflicts neither with the allocated state nor with
// earlierAssignmentsOfDevice.
func (v *allocationVerifier) checkNotInUse(a deviceAssignment, earlierAssignmentsOfDevice []deviceAssignment) error {
	if isNonAdminAccess(a) && v.input.State.AllocatedDevices.Has(a.device.id) {
		return a.newViolation(RuleInUse, "the device is already allocated")
	}
	if dracompat.ShareBlocksExclusiveUse && isNonAdminAccess(a) && !v.isShareable(a) && v.hasAllocatedShare(a.device.id) {
		return a.newViolation(RuleInUse, "the device is not shareable, but a share of it is allocated")
	}
	for _, other := range earlierAssignmentsOfDevice {
		// Admin access may overlap with other claims, but not within its own.
		mayOverlap := other.request.claim != a.request.claim && (!isNonAdminAccess(a) || !isNonAdminAccess(other))
		if other.request == a.request || !v.isShareable(a) && !mayOverlap {
			return a.newViolation(RuleInUse, "the device is also allocated to request %q of claim %q", other.request.qualifiedName, other.request.claim.Name)
		}
	}
	return nil
}

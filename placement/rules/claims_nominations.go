package rules

import (
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/placement"
)

// deferredNomineeDeviceExclusions are node-local planned devices. They are excluded when their node is first
// evaluated, so that an attempt does not take time linear in the nominees.
type deferredNomineeDeviceExclusions struct {
	planned              placement.PlannedObjects
	isAppliedByNodeIndex map[int]bool
}

// excludeNomineeDevicesAndQuota implements Steps.ExcludePlannedObjects, for devices and for quota.
func (p *claimsAttemptState) excludeNomineeDevicesAndQuota(planned placement.PlannedObjects, attemptWithNominees *placement.Attempt) (hasExclusions bool) {
	p.allocationInputCache.Clear()
	hasExclusions = planned.Len() > planned.CountPods()
	if hasExclusions {
		p.inventoryOutsideReservations = p.inventoryOutsideReservations.Fork()
		if p.mayUseCrossNodeDevices || p.claimStateByReservation.Len() > 0 {
			p.markPlannedDevicesAllocated(p.inventoryOutsideReservations, planned.ListAll(), p.claimSetsByExtendedRequestMask[0].claims)
		} else {
			p.deferredExclusions = &deferredNomineeDeviceExclusions{planned, map[int]bool{}}
		}
	}
	for i := range p.claimSetsByExtendedRequestMask {
		claimSet := &p.claimSetsByExtendedRequestMask[i]
		p.attempt.Abort(claimSet.addLimitsAfterNomineeCharges(placement.Shared[claimQuota](attemptWithNominees)))
		hasExclusions = hasExclusions || claimSet.hasLimitsLoweredByNominees
	}
	return hasExclusions
}

// excludeNomineeDevicesOnNode must precede each allocation on node.
func (p *claimsAttemptState) excludeNomineeDevicesOnNode(node *placement.Node) {
	if d := p.deferredExclusions; d != nil && !d.isAppliedByNodeIndex[node.Index()] {
		d.isAppliedByNodeIndex[node.Index()] = true
		p.markPlannedDevicesAllocated(p.inventoryOutsideReservations, d.planned.ListOnNode(node.Name()), p.claimSetsByExtendedRequestMask[0].claims)
	}
}

// addLimitsAfterNomineeCharges adds the limits that v has under quotaWithNominees, to which the nominees are charged.
func (v *unallocatedClaimSet) addLimitsAfterNomineeCharges(quotaWithNominees *claimQuota) (err error) {
	for _, limit := range quotaWithNominees.listPotentiallyExceededLimits(v.claims, v.claimBackedExtendedResources) {
		if !slices.ContainsFunc(v.potentiallyExceededQuotaLimits, func(existingLimit quotaGroupLimit) bool {
			return existingLimit.group == limit.group && maps.Equal(existingLimit.Remaining, limit.Remaining)
		}) {
			v.potentiallyExceededQuotaLimits, v.hasLimitsLoweredByNominees = append(v.potentiallyExceededQuotaLimits, limit), true
		}
	}
	if v.hasLimitsLoweredByNominees {
		v.preparedWithLimits, err = v.buildPreparedWithLimits()
	}
	return err
}

// markPlannedDevicesAllocated allocates in inventory the devices of the claims in plannedObjects, except for the
// claims that are allocated already or are in ownClaims.
func (r *claimsRule) markPlannedDevicesAllocated(inventory *allocator.Inventory, plannedObjects []runtime.Object, ownClaims []*resourceapi.ResourceClaim) {
	for _, obj := range plannedObjects {
		claim, ok := obj.(*resourceapi.ResourceClaim)
		if !ok {
			continue
		}
		name := apis.GetNamespacedName(claim)
		known, isKnown := r.claims.Get(name)
		isOwnClaim := slices.ContainsFunc(ownClaims, func(ownClaim *resourceapi.ResourceClaim) bool { return apis.GetNamespacedName(ownClaim) == name })
		if !isOwnClaim && (!isKnown || known.Status.Allocation == nil) {
			_ = inventory.SetClaim(podclaims.NewPlaceholderClaim(claim)) // cannot fail: an inventory computed the allocation
		}
	}
}

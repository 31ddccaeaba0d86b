package rules

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// TrackLiveClaims adapts the rule to a live scheduler with a DRA plugin that has these
// settings. It must be called before the first event.
//
// The rule then does not simulate the resource-claim controller: a stored allocation ends
// only with an event of its claim. It applies only while there is a quota or a reservation
// of devices, and otherwise leaves the allocation to that plugin.
func (r *claimsRule) TrackLiveClaims(features featuregate.Features, isPackingEnabled bool) {
	r.runsInLiveScheduler = true
	r.isPackingEnabled = isPackingEnabled
	r.inventory = allocator.NewInventory(features)
}

// SyncClaims applies the events so far to the charges of quotas and to the devices of
// reservations. A live scheduler calls it before it reads the quota ledger.
func (r *claimsRule) SyncClaims(c *placement.Cluster) {
	if rule, ok := r.quotaRule.Get(c); ok {
		rule.syncDeviceCharges(c, nil)
	}
	r.refreshReservationPlaceholderClaims(c)
}

// SimulateClaimController ends the effect of TrackLiveClaims in the fork c, so that evictions
// free claims there. It first sets currentClaims, which may be newer than the events so far.
// It then releases the claims of pods that no longer exist, and reports whether there were any.
func (r *claimsRule) SimulateClaimController(c *placement.Cluster, currentClaims []*resourceapi.ResourceClaim) (hasReleasedClaims bool) {
	for _, claim := range currentClaims {
		if record, _ := r.claims.Get(apis.GetNamespacedName(claim)); record.ResourceClaim != claim {
			_ = c.Set(claim) // The event handler logs an invalid claim.
		}
	}
	r.runsInLiveScheduler = false
	var deletedPods []*corev1.Pod
	for uid, names := range r.claimNamesByConsumerUID.All() {
		if c.Pod(uid) != nil {
			continue
		}
		record, _ := r.claims.Get(names[0])
		for _, consumer := range record.Status.ReservedFor {
			if consumer.UID == uid && consumer.APIGroup == "" && consumer.Resource == "pods" {
				deletedPods = append(deletedPods, &corev1.Pod{Namespace: record.Namespace, Name: consumer.Name, UID: uid})
			}
		}
	}
	for _, pod := range deletedPods {
		c.Remove(pod)
	}
	return len(deletedPods) > 0
}

// SetPlannedClaims marks the devices of claims as allocated, instead of those of the previous
// call. They are planned for preemptors, and are charged to no quota.
func (r *claimsRule) SetPlannedClaims(claims []*resourceapi.ResourceClaim) {
	removePlaceholders(r.inventory, r.preemptorPlaceholderClaims)
	r.crossNodeIndex.advanceDeallocationVersion()
	r.preemptorPlaceholderClaims = nil
	for _, claim := range claims {
		r.preemptorPlaceholderClaims = append(r.preemptorPlaceholderClaims, podclaims.NewPlaceholderClaim(claim))
	}
	r.addPlaceholders(r.preemptorPlaceholderClaims)
}

// isAllocatedByDRAPlugin reports whether the DRA plugin of a live scheduler allocates the pod's claims.
func (r *claimsRule) isAllocatedByDRAPlugin(a *placement.Attempt) bool {
	return r.runsInLiveScheduler && !a.IsPlanningGroup() && !a.Pod.StandIn() && r.claimStateByReservation.Len() == 0 && placement.Shared[claimQuota](a).deviceSyncer == nil
}

// removeStepsRunByDRAPlugin removes the steps that would repeat those of the DRA plugin.
func (p *claimsAttemptState) removeStepsRunByDRAPlugin(steps *placement.Steps) {
	steps.Score = nil
	steps.Normalize = nil
	steps.Scale = placement.Unscaled
	needsFilterSteps := p.attempt.IsPlanningGroup() || p.attempt.Pod.StandIn() || p.claimStateByReservation.Len() > 0
	for i := range p.claimSetsByExtendedRequestMask {
		needsFilterSteps = needsFilterSteps || len(p.claimSetsByExtendedRequestMask[i].potentiallyExceededQuotaLimits) > 0
	}
	if !needsFilterSteps {
		steps.Filter, steps.FilterAll = nil, nil
	}
}

// setClaimFromInformer applies an event of an informer, which may predate an assumed allocation.
func (r *claimsRule) setClaimFromInformer(claim *resourceapi.ResourceClaim) error {
	old, ok := r.claims.Get(apis.GetNamespacedName(claim))
	if ok && old.Status.Allocation != nil && isOlderVersion(claim, old.ResourceClaim) {
		return nil
	}
	if ok && old.isAllocationAssumed && claim.Status.Allocation == nil && (old.isCreationAssumed || old.UID == claim.UID) {
		assumed := *claim
		assumed.Status = old.Status
		return r.setClaim(claimRecord{ResourceClaim: &assumed, isAllocationAssumed: true})
	}
	if err := r.setClaim(claimRecord{ResourceClaim: claim}); err != nil {
		return err
	}
	// The API server names the claim for extended resources, which was assumed under another name.
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && isExtendedResourceClaim(claim) && claim.Status.Allocation != nil {
		names, _ := r.claimNamesByConsumerUID.Get(owner.UID)
		for _, name := range names {
			if record, _ := r.claims.Get(name); record.isCreationAssumed && isExtendedResourceClaim(record.ResourceClaim) {
				r.removeClaim(name)
			}
		}
	}
	return nil
}

// isOlderVersion reports whether claim is an earlier version of storedClaim.
func isOlderVersion(claim, storedClaim *resourceapi.ResourceClaim) bool {
	order, err := resourceversion.CompareResourceVersion(claim.ResourceVersion, storedClaim.ResourceVersion)
	return err == nil && order < 0 && claim.UID == storedClaim.UID
}

// IsClaimAssumed reports whether the named claim has an allocation that no event has confirmed.
func (r *claimsRule) IsClaimAssumed(name types.NamespacedName) bool {
	record, _ := r.claims.Get(name)
	return record.isAllocationAssumed
}

// GetReservationDeviceError returns why the named reservation lacked its devices at the last
// sync, or nil.
func (r *claimsRule) GetReservationDeviceError(name string) error {
	state, _ := r.claimStateByReservation.Get(name)
	return state.placeholderAllocationErr
}

// ReplaceAssumedClaims replaces the allocations that a has reserved with those of claims, which
// another allocator has chosen. After a rejection the caller must release a.
func (r *claimsRule) ReplaceAssumedClaims(a *placement.Attempt, claims []*resourceapi.ResourceClaim) placement.Reason {
	r.refreshReservationPlaceholderClaims(a.Cluster)
	reservationsAlreadyLackingDevices := r.listReservationsLackingDevices()
	replaced, err := r.replaceAssumedAllocations(a.Pod.Object.UID, claims)
	var rejection placement.Reason
	if err == nil {
		rejection, err = placement.Shared[claimQuota](a).tryReplaceCharges(a.Cluster, replaced)
	}
	if err != nil {
		return newUnresolvableRejection(CodeClaimUnallocatable, placement.Text(err.Error()))
	}
	if rejection.Refused() || a.Pod.Object.Labels[reservation.LabelIgnored] == "true" {
		return rejection
	}
	r.refreshReservationPlaceholderClaims(a.Cluster)
	for _, name := range r.listReservationsLackingDevices() {
		if !slices.Contains(reservationsAlreadyLackingDevices, name) {
			return newUnresolvableRejection(CodeClaimUnallocatable, placement.Text(fmt.Sprintf("the chosen devices belong to reservation %q", name)))
		}
	}
	return placement.Reason{}
}

// replaceAssumedAllocations sets the specs and allocations of the assumed claims of podUID to those
// of their counterparts in claims, and returns the updated claims.
func (r *claimsRule) replaceAssumedAllocations(podUID types.UID, claims []*resourceapi.ResourceClaim) (replacedClaims []*resourceapi.ResourceClaim, err error) {
	names, _ := r.claimNamesByConsumerUID.Get(podUID)
	for _, name := range names {
		record, _ := r.claims.Get(name)
		i := slices.IndexFunc(claims, func(claim *resourceapi.ResourceClaim) bool {
			return claim.Name == name.Name || isExtendedResourceClaim(claim) && isExtendedResourceClaim(record.ResourceClaim)
		})
		if i < 0 || !record.isAllocationAssumed {
			continue
		}
		claim := *record.ResourceClaim
		claim.Spec = claims[i].Spec
		claim.Status.Allocation = claims[i].Status.Allocation
		record.ResourceClaim = &claim
		if err := r.setClaim(record); err != nil {
			return nil, err
		}
		r.markReservationsStaleForClaim(&claim, claim.Status.Allocation)
		replacedClaims = append(replacedClaims, &claim)
	}
	return replacedClaims, nil
}

// releaseTerminatedConsumerClaims releases the claims of a terminal or deleted pod, or of a deleted PodGroup.
func (r *claimsRule) releaseTerminatedConsumerClaims(uid types.UID) {
	r.releaseConsumerClaims(uid, !r.runsInLiveScheduler)
}

package rules

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// claimQuota is the quota of one attempt's claims. The rule ElasticQuota writes it, and
// DynamicResources reads it. The zero value limits and charges nothing.
type claimQuota struct {
	deviceSyncer *deviceQuotaSyncer
	pod          *placement.Pod
	preparedPod  *quota.Prepared
	headrooms    []quota.Headroom
	// maxChargesByHeadroom has an upper bound on the charge to each of headrooms, or nil if that is unknown.
	maxChargesByHeadroom []allocator.Amounts
	// eventCountAtAdmission is deviceQuotaSyncState.eventCount when headrooms were computed.
	eventCountAtAdmission uint64
	// areHeadroomsCurrent is true if no event occurred between that and the Reserve step of ElasticQuota.
	areHeadroomsCurrent bool
}

// admitWithClaims is Ledger.Admit for a pod that may use claims. It also sets the attempt's
// claimQuota.
func (r *quotaRule) admitWithClaims(s *deviceQuotaSyncer, a *placement.Attempt, pod *quota.Prepared) (quota.Reason, error) {
	q := placement.Shared[claimQuota](a)
	*q = claimQuota{deviceSyncer: s, pod: a.Pod, preparedPod: pod, eventCountAtAdmission: s.eventCount}
	if a.Cluster.Pod(a.Pod.Object.UID) == nil { // The ledger has no headroom for a pod that it does not contain.
		fork := r.forkRule()
		if err := fork.ledger.SetPod(a.Pod.Object); err != nil {
			return quota.Reason{}, err
		}
		s = fork.syncDeviceCharges(a.Cluster, a.Pod)
	}
	q.headrooms = s.ledger.GetHeadroom(pod)
	for _, headroom := range q.headrooms {
		q.maxChargesByHeadroom = append(q.maxChargesByHeadroom, s.sumMaxCharges(headroom.PendingClaims))
	}
	return s.getLedgerWithUnusedClaimsPending(a.Pod.Object).Admit(pod), nil
}

// getLedgerWithUnusedClaimsPending returns s.ledger, or a fork in which the allocated claims of pod that
// have no consumer are pending. Their charges move to the pod's group with its first use.
func (s *deviceQuotaSyncer) getLedgerWithUnusedClaimsPending(pod *corev1.Pod) *quota.Ledger {
	ledger := s.ledger
	for id := range iterateNamedClaims(pod) {
		record, _ := s.claimsRule.claims.Get(id)
		charge, isAllocated := s.chargeByAllocatedClaim.Get(id)
		if !isAllocated || len(record.Status.ReservedFor) > 0 || record.Labels[quota.LabelName] != "" {
			continue
		}
		if ledger == s.ledger {
			ledger = ledger.Fork()
		}
		_ = ledger.SetClaim(quota.Claim{ID: id, Consumers: []types.UID{pod.UID}, Charge: charge.Charge, MinAmounts: charge.Amounts}) // It accepted these amounts before.
	}
	return ledger
}

// iterateNamedClaims yields the claims whose names are in the spec or status of pod.
func iterateNamedClaims(pod *corev1.Pod) iter.Seq[quota.ClaimID] {
	return func(yield func(quota.ClaimID) bool) {
		for _, entry := range pod.Spec.ResourceClaims {
			if name := entry.ResourceClaimName; name != nil && !yield(quota.ClaimID{Namespace: pod.Namespace, Name: *name}) {
				return
			}
		}
		for _, status := range pod.Status.ResourceClaimStatuses {
			if name := status.ResourceClaimName; name != nil && !yield(quota.ClaimID{Namespace: pod.Namespace, Name: *name}) {
				return
			}
		}
	}
}

// sumMaxCharges returns nil if a bound is unknown. The result is for reading only.
func (s *deviceQuotaSyncer) sumMaxCharges(ids []quota.ClaimID) allocator.Amounts {
	total := allocator.Amounts{}
	for _, id := range ids {
		encodedSpec, _ := s.encodedSpecByPendingClaim.Get(id)
		bounds, ok := s.chargeBoundsBySpec.Get(encodedSpec)
		if !ok || bounds.hasComputationError {
			return nil
		}
		if len(ids) == 1 && bounds.Max != nil {
			return bounds.Max
		}
		for name, amount := range bounds.Max {
			total[name] = checked.SaturatingAddNonNegative(total[name], amount)
		}
	}
	return total
}

// A quotaGroupLimit is the CostLimit of one quota group.
type quotaGroupLimit struct {
	allocator.CostLimit
	group string
}

// listPotentiallyExceededLimits returns the limits that an allocation of claims could exceed. The claims provide
// the pod's requests for claimBackedResources, and its other requests reduce the headroom.
func (q *claimQuota) listPotentiallyExceededLimits(claims []*resourceapi.ResourceClaim, claimBackedResources []corev1.ResourceName) (limits []quotaGroupLimit) {
	for i, headroom := range q.headrooms {
		limit := allocator.CostLimit{Meter: q.deviceSyncer.meter, Remaining: allocator.Amounts{}, AlreadyChargedDevices: headroom.AlreadyChargedDevices}
		for name, remaining := range headroom.Remaining {
			if i == 0 && !slices.Contains(claimBackedResources, name) {
				remaining = max(remaining-q.pod.Request(name), 0)
			}
			if q.maxChargesByHeadroom[i] == nil || q.maxChargesByHeadroom[i][name] > remaining {
				limit.Remaining[name] = remaining
			}
		}
		for index, claim := range claims {
			if q.findHeadroomIndex(claim) == i {
				limit.ClaimIndexes = append(limit.ClaimIndexes, index)
			}
		}
		if len(limit.Remaining) > 0 && len(limit.ClaimIndexes) > 0 {
			limits = append(limits, quotaGroupLimit{limit, headroom.Group})
		}
	}
	return limits
}

// findHeadroomIndex returns the index in q.headrooms of the group of claim. The claim for
// extended resources is in no Headroom.PendingClaims, and belongs to the pod's group.
func (q *claimQuota) findHeadroomIndex(claim *resourceapi.ResourceClaim) int {
	return max(0, slices.IndexFunc(q.headrooms, func(h quota.Headroom) bool { return slices.Contains(h.PendingClaims, apis.GetNamespacedName(claim)) }))
}

// tryChargeAllocationsOrDefer is tryChargeAllocations for the claims of claimSet. If the pod's only headroom is current and
// covers every possible allocation, it leaves the charge to the next sync.
func (q *claimQuota) tryChargeAllocationsOrDefer(claimSet *unallocatedClaimSet, results []resourceapi.AllocationResult) (placement.Reason, error) {
	if q.areHeadroomsCurrent && len(q.headrooms) == 1 && q.maxChargesByHeadroom[0] != nil && len(claimSet.potentiallyExceededQuotaLimits) == 0 {
		return placement.Reason{}, nil
	}
	if q.deviceSyncer != nil && !q.areHeadroomsCurrent {
		q.deviceSyncer.rule.syncDeviceCharges(q.deviceSyncer.cluster, nil)
	}
	return q.tryChargeAllocations(claimSet.claims, results, claimSet.claimBackedExtendedResources)
}

// tryReplaceCharges replaces the charges of the pod's assumed claims with those of claims, unless
// that exceeds a limit.
func (q *claimQuota) tryReplaceCharges(c *placement.Cluster, claims []*resourceapi.ResourceClaim) (placement.Reason, error) {
	if q.deviceSyncer == nil {
		return placement.Reason{}, nil
	}
	var results []resourceapi.AllocationResult
	for _, claim := range claims {
		q.deviceSyncer.ledger.RemoveClaim(apis.GetNamespacedName(claim))
		q.deviceSyncer.rule.markDeviceChargesStale(c, claim)
		results = append(results, *claim.Status.Allocation)
	}
	pod := cmp.Or(c.Pod(q.pod.Object.UID), q.pod)
	return q.tryChargeAllocations(claims, results, listClaimBackedResources(pod, c.Node(pod.NodeName())))
}

// tryChargeAllocations charges the new allocations of claims, unless that exceeds a limit.
func (q *claimQuota) tryChargeAllocations(claims []*resourceapi.ResourceClaim, results []resourceapi.AllocationResult, claimBackedResources []corev1.ResourceName) (placement.Reason, error) {
	if q.deviceSyncer == nil || len(results) == 0 {
		return placement.Reason{}, nil
	}
	charged := make([]quota.Claim, len(results))
	for i := range results {
		claim := *claims[i]
		claim.Status = resourceapi.ResourceClaimStatus{Allocation: &results[i]}
		charge := q.deviceSyncer.computeAllocationCharge(&claim, nil)
		if charge.err != nil {
			return placement.Reason{}, charge.err
		}
		charged[i] = q.deviceSyncer.convertAllocatedClaim(&claim, charge.Charge)
		if isExtendedResourceClaim(&claim) {
			charged[i].ReplacedExtendedResources = claimBackedResources
		}
	}
	reason, err := q.deviceSyncer.ledger.TryReserve(q.preparedPod, charged...)
	return convertQuotaReason(reason), err
}

// appendToKey appends the values that determine the results under l, except AlreadyChargedDevices.
func (l *quotaGroupLimit) appendToKey(key keys.Key) keys.Key {
	key = key.AppendStrings(l.group).AppendInts(int64(len(l.ClaimIndexes)), int64(len(l.Remaining)))
	for _, index := range l.ClaimIndexes {
		key = key.AppendInts(int64(index))
	}
	for _, name := range slices.Sorted(maps.Keys(l.Remaining)) {
		key = key.AppendStrings(string(name)).AppendInts(l.Remaining[name])
	}
	return key
}

// quotaLimitRejectionDetail is the Detail of a node whose free devices all exceed one of the limits.
type quotaLimitRejectionDetail []quotaGroupLimit

func (limits quotaLimitRejectionDetail) String() string {
	var parts []string
	for _, limit := range limits {
		for _, name := range slices.Sorted(maps.Keys(limit.Remaining)) {
			remaining := resources.List{{Name: name, Amount: limit.Remaining[name]}}.ToResourceList()[name]
			parts = append(parts, fmt.Sprintf("quota %q has %s of %s remaining", limit.group, &remaining, name))
		}
	}
	return "node(s) had free devices only above the quota (" + strings.Join(parts, ", ") + ")"
}

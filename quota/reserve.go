package quota

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Reserve counts pod as used before the event that shows it bound. It does not
// test the quota; call Admit first, or use TryReserve. It is idempotent.
func (l *Ledger) Reserve(pod *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reservePod(pod)
}

func (s *ledgerState) reservePod(pod *Prepared) {
	slot, st := s.getPodSlotAndState(pod.podOrClaimEntryKey)
	if !pod.isTerminal && (st.pod == nil || !st.pod.isBound) {
		s.setPodEntryAndUpdateClaims(pod.podOrClaimEntryKey, slot, podState{pod: cmp.Or(st.pod, pod), isObserved: st.isObserved, isReserved: true})
	}
}

// TryReserve atomically tests and reserves pod together with claims, the new
// allocations of its pending claims. It makes the tests of Admit with the exact
// charges. On a rejection or an error the ledger is unchanged. It is idempotent.
//
// Each claim is assumed to be allocated, with pod as its consumer; Allocated,
// Consumers and MinAmounts are ignored. The assumption ends when SetClaim reports an
// allocation, with RemoveClaim, or when every pod that reserved the claim is
// released or removed. A claim that is already allocated is not charged again.
func (l *Ledger) TryReserve(pod *Prepared, claims ...Claim) (reason Reason, err error) {
	specs := make([]*claimSpec, len(claims))
	for i, claim := range claims {
		claim.Allocated = true
		claim.Consumers = []types.UID{pod.pod.UID}
		claim.MinAmounts = nil
		specs[i], err = parseClaim(claim)
		if err != nil {
			return Reason{}, err
		}
	}
	if pod.isTerminal {
		return Reason{}, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, stateBefore := l.getPodSlotAndState(pod.podOrClaimEntryKey)
	snapshots := l.snapshotChargedGroups(cmp.Or(stateBefore.pod, pod), specs, &reason)
	if reason.Refused() {
		return reason, nil
	}

	l.reservePod(pod)
	versionsBefore := make([]claimVersions, len(specs))
	for i, spec := range specs {
		versionsBefore[i] = l.assumeClaim(spec)
	}
	requests := l.sumUsageIncreases(snapshots)
	l.rejectGroupRequestsOverLimits(requests, true, &reason)
	if reason.Refused() {
		for i, spec := range slices.Backward(specs) {
			l.setClaimVersions(spec.id, versionsBefore[i])
		}
		l.replaceEntryAndUpdateClaims(pod.podOrClaimEntryKey, stateBefore)
	}
	return reason, nil
}

// A groupSnapshot is a copy of the accounts of a group.
type groupSnapshot struct {
	groupSlot int32
	accounts  []resourceAccount
}

// snapshotChargedGroups returns snapshots of the groups that pod and claims resolve
// to. If one of them names an invalid group, it sets reason and returns nil.
func (s *ledgerState) snapshotChargedGroups(pod *Prepared, claims []*claimSpec, reason *Reason) (snapshots []groupSnapshot) {
	entries := []*Prepared{pod}
	for _, spec := range claims {
		entries = append(entries, &Prepared{podBucketKey: spec.getBucketKey(pod), namespace: spec.id.Namespace})
	}
	for _, entry := range entries {
		bucket := s.newBucketWithResolvedGroup(s.getBucketKey(entry))
		if !pod.isBound && s.rejectIfBucketGroupInvalid(&bucket, reason) {
			return nil
		}
		if !slices.ContainsFunc(snapshots, func(snapshot groupSnapshot) bool { return snapshot.groupSlot == bucket.groupSlot }) {
			snapshots = append(snapshots, groupSnapshot{bucket.groupSlot, slices.Clone(s.getGroup(bucket.groupSlot).accounts)})
		}
	}
	return snapshots
}

// sumUsageIncreases returns by how much the usage of each group has grown since
// its snapshot.
func (s *ledgerState) sumUsageIncreases(snapshots []groupSnapshot) *groupRequests {
	requests := &groupRequests{isIncludedInUsage: true}
	for _, snapshot := range snapshots {
		var total, nonPreemptible amountList
		for i, after := range s.getGroup(snapshot.groupSlot).accounts {
			before := &snapshot.accounts[i]
			total = append(total, resourceAmount{after.name, max(after.used.Minus(before.used).ClampToNonNegativeInt64(), 0)})
			nonPreemptible = append(nonPreemptible, resourceAmount{after.name, max(after.nonPreemptibleUsed.Minus(before.nonPreemptibleUsed).ClampToNonNegativeInt64(), 0)})
		}
		s.addGroupRequest(requests, snapshot.groupSlot, total, nonPreemptible, 0)
	}
	return requests
}

// assumeClaim assumes the allocation spec, which has one consumer, and returns the
// claim's previous versions. If another pod has assumed the claim, that allocation
// stays and gains the consumer.
func (s *ledgerState) assumeClaim(spec *claimSpec) claimVersions {
	record, _ := s.claims.Get(spec.id)
	if record.observed != nil && record.observed.isAllocated {
		return record.claimVersions
	}
	if alreadyAssumed, consumer := record.assumed, spec.consumers[0]; alreadyAssumed != nil && !slices.Equal(alreadyAssumed.consumers, spec.consumers) {
		spec = new(*alreadyAssumed)
		if !slices.Contains(spec.consumers, consumer) {
			spec.consumers = append(slices.Clip(spec.consumers), consumer)
		}
	}
	s.setClaimVersions(spec.id, claimVersions{observed: record.observed, assumed: spec})
	return record.claimVersions
}

// Release undoes Reserve and TryReserve. It is idempotent, and has no effect on a
// pod that has since been observed as bound.
func (l *Ledger) Release(pod *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	slot, st := l.getPodSlotAndState(pod.podOrClaimEntryKey)
	if !st.isReserved {
		return
	}
	var next podState
	if st.isObserved {
		next = podState{pod: st.pod, isObserved: true}
	}
	l.setPodEntryAndUpdateClaims(pod.podOrClaimEntryKey, slot, next)
	l.releaseAssumedClaims(pod.pod.UID)
}

// releaseAssumedClaims removes the pod uid from the consumers of assumed claims,
// and drops the assumptions that have no consumer left.
func (s *ledgerState) releaseAssumedClaims(uid types.UID) {
	ids, _ := s.claimIDsByConsumer.Get(uid)
	for _, id := range ids {
		record, _ := s.claims.Get(id)
		if record.assumed == nil {
			continue
		}
		assumed := new(*record.assumed)
		assumed.consumers = slices.DeleteFunc(slices.Clone(assumed.consumers), func(other types.UID) bool { return other == uid })
		if len(assumed.consumers) == 0 {
			assumed = nil
		}
		s.setClaimVersions(id, claimVersions{observed: record.observed, assumed: assumed})
	}
}

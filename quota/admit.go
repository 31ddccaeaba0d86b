package quota

import (
	"slices"
	"strings"

	"github.com/kallot/kallot/internal/int128"
)

// Admit checks whether pod fits its quota. It tests, in this order, the group's
// runtime, its min if the pod is protected, and with EnableCheckParentQuota the
// runtime of each ancestor, nearest first. A pod that is already placed is
// admitted. A pod that has not been set, or has scheduling gates, counts as
// demand during the call. Each pending claim of pod adds its Claim.MinAmounts.
func (l *Ledger) Admit(pod *Prepared) (reason Reason) {
	l.runQueryWithPodsAsDemand([]*Prepared{pod}, func(mayRefreshRuntimeQuotas bool) bool {
		_, entry := l.podOrClaimEntries.Find(pod.podOrClaimEntryKey)
		if entry == nil || entry.isBoundOrReserved() {
			return true
		}
		if l.rejectIfGroupInvalid(entry, &reason) {
			return true
		}
		if len(l.listPendingClaimEntries(entry.pod)) > 0 {
			areRuntimeQuotasCurrent := l.rejectGroupRequestsOverLimits(l.sumGroupRequests([]*Prepared{pod}, &reason), mayRefreshRuntimeQuotas, &reason)
			reason.Pods = 0
			return areRuntimeQuotasCurrent
		}
		var buffer groupPathBuffer
		path, ok := l.computeRuntimeQuotas(entry.groupSlot, mayRefreshRuntimeQuotas, &buffer)
		if ok {
			l.rejectIfPodOverLimits(path, pod, &reason)
		}
		return ok
	})
	return reason
}

func (s *ledgerState) rejectIfPodOverLimits(path groupPath, pod *Prepared, reason *Reason) {
	if s.rejectIfOverRuntimeQuota(path, 0, pod.request, false, OverLimit, reason) || pod.isNonPreemptible && rejectIfNonPreemptibleOverMin(path.groups[0], pod.request, false, reason) {
		return
	}
	for level := 1; s.isAncestorQuotaCheckEnabled && level < path.countNonRootLevels(); level++ {
		if s.rejectIfOverRuntimeQuota(path, level, pod.request, false, OverParentLimit, reason) {
			return
		}
	}
}

// AdmitGang is Admit for pods that must all be placed: it tests the sum of those
// that are not placed yet, and counts a claim that they share once. They may
// belong to different groups.
func (l *Ledger) AdmitGang(pods []*Prepared) (reason Reason) {
	l.runQueryWithPodsAsDemand(pods, func(mayRefreshRuntimeQuotas bool) bool {
		return l.rejectGroupRequestsOverLimits(l.sumGroupRequests(pods, &reason), mayRefreshRuntimeQuotas, &reason)
	})
	return reason
}

// A groupRequest is the sum that several pods and claims request from one group.
type groupRequest struct {
	groupSlot             int32
	podCount              int
	total, nonPreemptible amountList
}

// groupRequests are the requests to leaf groups and, with isAncestorQuotaCheckEnabled, to their
// ancestors.
type groupRequests struct {
	leaves, ancestors []*groupRequest
	isIncludedInUsage bool // the groups' usage includes the requests
}

// addGroupRequest adds total, of which nonPreemptible is a part, to the requests to the
// leaf group in groupSlot and to the ancestors that admission tests.
func (s *ledgerState) addGroupRequest(requests *groupRequests, groupSlot int32, total, nonPreemptible amountList, podCount int) {
	addTotal := func(list *[]*groupRequest, groupSlot int32) *groupRequest {
		index := slices.IndexFunc(*list, func(request *groupRequest) bool { return request.groupSlot == groupSlot })
		if index < 0 {
			index = len(*list)
			*list = append(*list, &groupRequest{groupSlot: groupSlot})
		}
		request := (*list)[index]
		request.podCount += podCount
		request.total.addSaturating(total)
		return request
	}
	addTotal(&requests.leaves, groupSlot).nonPreemptible.addSaturating(nonPreemptible)
	for g := s.getGroup(groupSlot); s.isAncestorQuotaCheckEnabled && g.parentSlot > rootSlot; g = s.getGroup(g.parentSlot) {
		addTotal(&requests.ancestors, g.parentSlot)
	}
}

// sumGroupRequests sums the requests of the pods that are not placed, and the lower
// bounds of their pending claims. If one names an invalid group, it sets reason and
// returns no requests.
func (s *ledgerState) sumGroupRequests(pods []*Prepared, reason *Reason) *groupRequests {
	requests := &groupRequests{}
	addEntry := func(entry *podOrClaimEntry, total amountList, podCount int) (isValid bool) {
		var nonPreemptible amountList
		if entry.pod.isNonPreemptible {
			nonPreemptible = total
		}
		s.addGroupRequest(requests, entry.groupSlot, total, nonPreemptible, podCount)
		return !s.rejectIfGroupInvalid(entry, reason)
	}
	countedPods, countedClaims := make(map[int32]bool, len(pods)), map[ClaimID]bool{}
	for _, pod := range pods {
		slot, entry := s.podOrClaimEntries.Find(pod.podOrClaimEntryKey)
		if entry == nil || entry.isBoundOrReserved() || countedPods[slot] {
			continue
		}
		countedPods[slot] = true
		if !addEntry(entry, entry.pod.request, 1) {
			return &groupRequests{}
		}
		for _, pendingClaimEntry := range s.listPendingClaimEntries(entry.pod) {
			claim := pendingClaimEntry.pod.claimDetails
			if !countedClaims[claim.claimID] && !addEntry(pendingClaimEntry, claim.minRequest, 0) {
				return &groupRequests{}
			}
			countedClaims[claim.claimID] = true
		}
	}
	return requests
}

// rejectGroupRequestsOverLimits sets reason for the first of requests that exceeds a limit. It
// returns false if runtimes are stale and mayRefreshRuntimeQuotas is not set.
func (s *ledgerState) rejectGroupRequestsOverLimits(requests *groupRequests, mayRefreshRuntimeQuotas bool, reason *Reason) (areRuntimeQuotasCurrent bool) {
	for _, request := range append(requests.leaves, requests.ancestors...) {
		var buffer groupPathBuffer
		path, ok := s.computeRuntimeQuotas(request.groupSlot, mayRefreshRuntimeQuotas, &buffer)
		if !ok {
			return false
		}
		code := OverLimit
		if path.groups[0].spec.isParent {
			code = OverParentLimit
		}
		if s.rejectIfOverRuntimeQuota(path, 0, request.total, requests.isIncludedInUsage, code, reason) ||
			rejectIfNonPreemptibleOverMin(path.groups[0], request.nonPreemptible, requests.isIncludedInUsage, reason) {
			reason.Pods = request.podCount
			break
		}
	}
	return true
}

// rejectIfGroupInvalid sets reason and returns true if entry names a group that is
// missing or is a parent. Such a pod is counted in the default group, since it may
// already be running.
func (s *ledgerState) rejectIfGroupInvalid(entry *podOrClaimEntry, reason *Reason) bool {
	return entry.groupSlot == defaultSlot && s.rejectIfBucketGroupInvalid(s.podBucketsByLabelOrNamespace.At(entry.bucketSlot), reason)
}

func (s *ledgerState) rejectIfBucketGroupInvalid(bucket *podBucket, reason *Reason) bool {
	switch bucket.referencedGroupSlot {
	case bucket.groupSlot:
		return false
	case noSlot:
		reason.Code, reason.Group = UnknownGroup, strings.TrimPrefix(bucket.key.String(), labelBucketKeyPrefix)
	default:
		reason.Code, reason.Group = NotALeaf, s.getGroup(bucket.referencedGroupSlot).spec.name
	}
	return true
}

// checkAmountExceedsLimit reports whether amount is requested and takes usage above limit. It
// also returns usage without amount, which usage includes if alreadyCharged is set.
func checkAmountExceedsLimit(usage int128Sum, amount, limit int64, alreadyCharged bool) (usageWithoutAmount int128Sum, exceeds bool) {
	if alreadyCharged {
		usage.Add(-amount)
	}
	return usage, amount > 0 && usage.Plus(int128.FromInt64(amount)).Exceeds(limit)
}

// rejectIfOverRuntimeQuota sets reason and returns true if request exceeds the runtime of
// the group at level of path. Only the requested resources are tested.
func (s *ledgerState) rejectIfOverRuntimeQuota(path groupPath, level int, request amountList, alreadyCharged bool, code Code, reason *Reason) bool {
	g := path.groups[level]
	for i := range g.accounts {
		account, limit := &g.accounts[i], path.getRuntimeQuota(level, i)
		amount := request.get(account.name)
		used, exceeds := checkAmountExceedsLimit(account.used, amount, limit, alreadyCharged)
		if !exceeds {
			continue
		}
		reason.Code, reason.Group = code, g.spec.name
		excess := reason.addExcess(g.spec, account, used, amount, limit)
		excess.ScaledMin, excess.Shared = s.getScaledMinAndParentTotal(path, level, i)
		switch {
		case limit == account.max:
			excess.Source = FromMax
		case limit < account.min && excess.ScaledMin < account.min:
			excess.Source = FromScaledMin
		default:
			excess.Source = FromShare
		}
	}
	return reason.Code != Fits
}

// rejectIfNonPreemptibleOverMin is rejectIfOverRuntimeQuota for the non-preemptible request and the min of g.
func rejectIfNonPreemptibleOverMin(g *quotaGroup, request amountList, alreadyCharged bool, reason *Reason) bool {
	for i := range g.accounts {
		account := &g.accounts[i]
		amount := request.get(account.name)
		if used, exceeds := checkAmountExceedsLimit(account.nonPreemptibleUsed, amount, account.min, alreadyCharged); exceeds && account.hasMin {
			reason.Code, reason.Group = OverProtectedMin, g.spec.name
			reason.addExcess(g.spec, account, used, amount, account.min).Source = FromMin
		}
	}
	return reason.Code != Fits
}

package quota

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/int128"
)

// Headroom is how much more may be charged to one group.
type Headroom struct {
	// Group is the name of the group.
	Group string
	// PendingClaims are the pod's pending claims that would be charged to Group.
	PendingClaims []ClaimID
	// Remaining has an amount, at least 0, for each key that Group limits: its
	// runtime minus used, and no more than the other limits that Admit tests
	// leave. A key that is absent is unlimited. The pod's own requests are not
	// subtracted, since it depends on the node whether a claim replaces them.
	Remaining Amounts
	// AlreadyChargedDevices are the devices whose Charge.OncePerSharedDevice is already charged to
	// Group, and so costs nothing more.
	AlreadyChargedDevices sets.Set[string]
}

// GetHeadroom returns the limits for the allocation of the pending claims of pod.
// The first element is for the pod's own group. One more follows for each other
// group that such a claim names in Claim.Group. The result is nil for a terminal pod.
//
// A runtime never exceeds the group's demand, so set the pending claims first.
func (l *Ledger) GetHeadroom(pod *Prepared) (headrooms []Headroom) {
	l.runQueryWithPodsAsDemand([]*Prepared{pod}, func(mayRefreshRuntimeQuotas bool) bool {
		headrooms = nil
		_, entry := l.podOrClaimEntries.Find(pod.podOrClaimEntryKey)
		if entry == nil {
			return true
		}
		groupSlots := []int32{entry.groupSlot}
		claimIDsByGroupSlot := map[int32][]ClaimID{}
		for _, pendingClaimEntry := range l.listPendingClaimEntries(entry.pod) {
			if !slices.Contains(groupSlots, pendingClaimEntry.groupSlot) {
				groupSlots = append(groupSlots, pendingClaimEntry.groupSlot)
			}
			claimIDsByGroupSlot[pendingClaimEntry.groupSlot] = append(claimIDsByGroupSlot[pendingClaimEntry.groupSlot], pendingClaimEntry.pod.claimDetails.claimID)
		}
		for _, groupSlot := range groupSlots {
			var buffer groupPathBuffer
			path, ok := l.computeRuntimeQuotas(groupSlot, mayRefreshRuntimeQuotas, &buffer)
			if !ok {
				return false
			}
			headrooms = append(headrooms, Headroom{
				Group: path.groups[0].spec.name, PendingClaims: claimIDsByGroupSlot[groupSlot],
				Remaining: l.computeRemainingHeadroom(path, pod.isNonPreemptible), AlreadyChargedDevices: l.listChargedDevices(groupSlot),
			})
		}
		return true
	})
	return headrooms
}

// computeRemainingHeadroom returns Headroom.Remaining for path.groups[0]. isNonPreemptible adds
// the limit on non-preemptible pods.
func (s *ledgerState) computeRemainingHeadroom(path groupPath, isNonPreemptible bool) Amounts {
	accounts := path.groups[0].accounts
	remaining := make(Amounts, len(accounts))
	for i := range accounts {
		account := &accounts[i]
		free := computeFree(path.getRuntimeQuota(0, i), account.used)
		if isNonPreemptible && account.hasMin {
			free = min(free, computeFree(account.min, account.nonPreemptibleUsed))
		}
		for level := 1; s.isAncestorQuotaCheckEnabled && level < path.countNonRootLevels(); level++ {
			free = min(free, computeFree(path.getRuntimeQuota(level, i), path.groups[level].accounts[i].used))
		}
		remaining[account.name.Value()] = free
	}
	return remaining
}

func computeFree(limit int64, used int128Sum) int64 {
	if used.Exceeds(limit) {
		return 0
	}
	return int128.FromInt64(limit).Minus(used).ClampToNonNegativeInt64()
}

func (s *ledgerState) listChargedDevices(groupSlot int32) sets.Set[string] {
	references, ok := s.deviceReferenceCounts.Get(deviceDeduplicationScope{groupSlot: groupSlot})
	if !ok {
		return nil
	}
	devices := sets.New[string]()
	for amount := range references.All() {
		devices.Insert(amount.deviceID)
	}
	return devices
}

package quota

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/preemption"
)

// A Revocation lists the victims that bring one group within its runtime.
type Revocation struct {
	Group string
	Victims
}

// RevokeInterval returns how often to call Revoke. It is 0 unless both
// MonitorAllQuotas and EnableRuntimeQuota are set.
func (l *Ledger) RevokeInterval() time.Duration { return l.revokeInterval }

// Revoke checks each leaf group except the system group, and returns, sorted
// by name, those that were last within their runtime more than DelayEvictTime
// before now. The victims are the least important pods whose eviction removes the
// excess usage, or all unprotected pods if no set does. The group's delay then
// restarts. Terminating pods count as removed. The caller evicts the victims.
func (l *Ledger) Revoke(now time.Time, d Disruptions) (revocations []Revocation) {
	if l.revokeInterval == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	overdueHeadroomsByGroupSlot := l.advanceRevokeTimersAndGetOverdueHeadrooms(now)
	if len(overdueHeadroomsByGroupSlot) == 0 {
		return nil
	}
	candidates := map[int32][]preemption.Victim{}
	for slot := range l.podBucketsByLabelOrNamespace.IterateSlotsAndKeys() {
		bucket := l.podBucketsByLabelOrNamespace.At(slot)
		for podSlot := bucket.firstPodSlot; overdueHeadroomsByGroupSlot[bucket.groupSlot] != nil && podSlot != 0; podSlot = l.podOrClaimEntries.At(podSlot).nextPodSlot {
			if entry := l.podOrClaimEntries.At(podSlot); entry.pod.claimDetails == nil && entry.isBoundOrReserved() {
				candidates[bucket.groupSlot] = append(candidates[bucket.groupSlot], preemption.Victim{Pod: entry.pod.pod, Priority: entry.pod.priority})
			}
		}
	}
	unitBuilder := l.newUnitBuilder(d, slices.Concat(slices.Collect(maps.Values(candidates))...))
	for groupSlot, headrooms := range overdueHeadroomsByGroupSlot {
		policy := l.newPolicy(modeRevokeOveruse, groupSlot)
		policy.headrooms = headrooms
		selection := preemption.NewSelection(policy)
		selection.AddVictimsUntilAdmitted(unitBuilder.ListUnits(candidates[groupSlot]))
		if selected := selection.RemoveAllUnits(); len(selected) > 0 {
			cost, _ := selection.EvaluateEviction(selected)
			revocations = append(revocations, Revocation{l.getGroup(groupSlot).spec.name, newVictims(selected, cost)})
		}
	}
	slices.SortFunc(revocations, func(a, b Revocation) int { return strings.Compare(a.Group, b.Group) })
	return revocations
}

// advanceRevokeTimersAndGetOverdueHeadrooms advances the timers, and returns the headrooms of the groups
// whose delay has expired, by slot.
func (s *ledgerState) advanceRevokeTimersAndGetOverdueHeadrooms(now time.Time) map[int32][]*resourceHeadroom {
	overdue := map[int32][]*resourceHeadroom{}
	var buffer groupPathBuffer
	var headrooms []resourceHeadroom
	for slot := defaultSlot; int(slot) < s.groups.GetSlotUpperBound(); slot++ {
		if spec := s.getGroup(slot).spec; spec == nil || spec.isParent {
			continue
		}
		path, _ := s.computeRuntimeQuotas(slot, true, &buffer)
		g, isOverRuntimeQuota := path.groups[0], false
		headrooms = headrooms[:0]
		for i := range g.accounts {
			account := &g.accounts[i]
			free := int128.FromInt64(path.getRuntimeQuota(0, i)).Minus(account.used).Plus(account.terminatingUsage)
			headrooms, isOverRuntimeQuota = append(headrooms, resourceHeadroom{groupSlot: slot, name: account.name, freeAfterRequest: free}), isOverRuntimeQuota || free.IsNegative()
		}
		if isOverRuntimeQuota && g.hasRevokeDelayStartTime {
			if now.Sub(g.revokeDelayStartTime) <= s.revokeDelay {
				continue
			}
			for _, headroom := range headrooms {
				overdue[slot] = append(overdue[slot], new(headroom))
			}
		}
		g.hasRevokeDelayStartTime, g.revokeDelayStartTime = true, now
	}
	return overdue
}

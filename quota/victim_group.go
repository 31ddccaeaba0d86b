package quota

import (
	"slices"

	"github.com/kallot/kallot/internal/int128"
)

// A victimGroup is a leaf group that may lose pods, as one VictimPolicy sees it.
type victimGroup struct {
	slot             int32
	isPreemptorGroup bool
	// accountsByLevel has the accounts of the group and of its ancestors, up to the last one that is
	// not an ancestor of the preemptor's group. Victim groups share those of a common ancestor.
	accountsByLevel   [][]victimGroupAccount
	affectedHeadrooms []*resourceHeadroom // those that its usage counts in

	// isPreemptorBranchWithinMin applies to the level at which the two paths diverge.
	isPreemptorBranchWithinMin bool
	// These describe the state before any eviction.
	wasInitiallyAboveRuntimeQuota, wasInitiallyReclaimable bool
}

// A victimGroupAccount is a group's usage of one resource after the evictions so far.
type victimGroupAccount struct {
	name                    internedResourceName
	nonTerminatingUsage     int128Sum // without the terminating pods of a leaf
	runtimeQuota, scaledMin int64
	hasMin                  bool
}

func (p *VictimPolicy) getOrCreateVictimGroup(slot int32) *victimGroup {
	group := p.victimGroupsBySlot[slot]
	if group != nil {
		return group
	}
	s := p.state
	group = &victimGroup{slot: slot, isPreemptorGroup: slot == p.preemptorGroupSlot}
	p.victimGroupsBySlot[slot] = group
	path, preemptorPath := s.listSlotAndAncestors(slot), s.listSlotAndAncestors(p.preemptorGroupSlot)
	for _, headroom := range p.headrooms {
		if slices.Contains(path, headroom.groupSlot) {
			group.affectedHeadrooms = append(group.affectedHeadrooms, headroom)
		}
	}
	commonAncestorCount := 0
	for commonAncestorCount < min(len(path), len(preemptorPath))-1 && path[len(path)-1-commonAncestorCount] == preemptorPath[len(preemptorPath)-1-commonAncestorCount] {
		commonAncestorCount++
	}
	for _, groupSlot := range path[:len(path)-commonAncestorCount] {
		if groupSlot != rootSlot {
			group.accountsByLevel = append(group.accountsByLevel, p.getOrCreateVictimGroupAccounts(groupSlot))
		}
	}
	if p.modes&modeReclaimBorrowed == 0 || !s.isRuntimeQuotaEnabled || group.isPreemptorGroup || commonAncestorCount == 0 {
		return group // A built-in group has no ancestor in common with another group.
	}
	group.isPreemptorBranchWithinMin = p.staysWithinMinAfterRequest(preemptorPath[len(preemptorPath)-1-commonAncestorCount])
	for i, account := range group.accountsByLevel[0] {
		usedWithTerminating := s.getGroup(slot).accounts[i].used
		group.wasInitiallyAboveRuntimeQuota = group.wasInitiallyAboveRuntimeQuota || usedWithTerminating.Exceeds(account.runtimeQuota) && p.isRequestedAndLimited(account.name)
		group.wasInitiallyReclaimable = group.wasInitiallyReclaimable || group.wasInitiallyAboveRuntimeQuota || group.isPreemptorBranchWithinMin && usedWithTerminating.Exceeds(account.scaledMin)
	}
	return group
}

// hasReclaimableGroup reports whether some group may lose pods regardless of their priority.
func (p *VictimPolicy) hasReclaimableGroup() bool {
	if p.cachedHasReclaimableGroup == nil {
		p.cachedHasReclaimableGroup = new(false)
		for slot := range p.state.podBucketsByLabelOrNamespace.IterateSlotsAndKeys() {
			if p.getOrCreateVictimGroup(p.state.podBucketsByLabelOrNamespace.At(slot).groupSlot).wasInitiallyReclaimable {
				*p.cachedHasReclaimableGroup = true
				break
			}
		}
	}
	return *p.cachedHasReclaimableGroup
}

// listSlotAndAncestors returns slot and its ancestors, nearest first.
func (s *ledgerState) listSlotAndAncestors(slot int32) (path []int32) {
	for ; slot != noSlot; slot = s.getGroup(slot).parentSlot {
		path = append(path, slot)
	}
	return path
}

func (p *VictimPolicy) getOrCreateVictimGroupAccounts(slot int32) []victimGroupAccount {
	accounts, ok := p.accountsByGroupSlot[slot]
	if ok {
		return accounts
	}
	var buffer groupPathBuffer
	path, _ := p.state.computeRuntimeQuotas(slot, true, &buffer)
	for i, account := range path.groups[0].accounts {
		scaledMin, _ := p.state.getScaledMinAndParentTotal(path, 0, i)
		accounts = append(accounts, victimGroupAccount{account.name, account.used.Minus(account.terminatingUsage), path.getRuntimeQuota(0, i), scaledMin, account.hasMin})
	}
	p.accountsByGroupSlot[slot] = accounts
	return accounts
}

// staysWithinMinAfterRequest reports whether the preemptors request a resource for which the group
// in slot has a min, and leave it within its min in all such resources.
func (p *VictimPolicy) staysWithinMinAfterRequest(slot int32) (isWithin bool) {
	for i, account := range p.getOrCreateVictimGroupAccounts(slot) {
		if !account.hasMin || p.requestUpperBound.get(account.name) == 0 {
			continue
		}
		ledgerAccount := &p.state.getGroup(slot).accounts[i] // account may already reflect evictions
		if ledgerAccount.used.Minus(ledgerAccount.terminatingUsage).Plus(int128.FromInt64(max(p.requestLowerBound.get(account.name), 1))).Exceeds(account.scaledMin) {
			return false
		}
		isWithin = true
	}
	return isWithin
}

// isRequestedAndLimited reports whether the preemptors request the resource and their group limits it.
func (p *VictimPolicy) isRequestedAndLimited(name internedResourceName) bool {
	return p.requestUpperBound.get(name) > 0 && p.state.getGroup(p.preemptorGroupSlot).findAccount(name, 0) != nil
}

// isAboveRuntimeQuota reports whether group exceeds its runtime in a resource of victimUsage for which
// isRequestedAndLimited is true.
func (p *VictimPolicy) isAboveRuntimeQuota(group *victimGroup, victimUsage amountList) bool {
	return slices.ContainsFunc(group.accountsByLevel[0], func(a victimGroupAccount) bool {
		return a.nonTerminatingUsage.Exceeds(a.runtimeQuota) && victimUsage.get(a.name) > 0 && p.isRequestedAndLimited(a.name)
	})
}

// isProtectedByMin reports whether some level of group is within its min in a resource of
// victimUsage. An ancestor protects too, or the group could reclaim what it has just lost.
func (p *VictimPolicy) isProtectedByMin(group *victimGroup, victimUsage amountList) bool {
	return slices.ContainsFunc(group.accountsByLevel, func(accounts []victimGroupAccount) bool {
		return slices.ContainsFunc(accounts, func(a victimGroupAccount) bool {
			return a.hasMin && !a.nonTerminatingUsage.Exceeds(a.scaledMin) && victimUsage.get(a.name) > 0
		})
	})
}

// isAboveMin reports whether every level is above its min in a resource of victimUsage. A
// resource without a min counts only if victimUsage has none with a min: a quota that guarantees
// GPUs and only caps cpu must not lose its GPUs for the cpu that its pods use.
func (d *victimGroup) isAboveMin(victimUsage amountList) bool {
	for _, accounts := range d.accountsByLevel {
		usesResourceWithMin := slices.ContainsFunc(accounts, func(a victimGroupAccount) bool { return a.hasMin && victimUsage.get(a.name) > 0 })
		if !slices.ContainsFunc(accounts, func(a victimGroupAccount) bool {
			return a.hasMin == usesResourceWithMin && a.nonTerminatingUsage.Exceeds(a.scaledMin) && victimUsage.get(a.name) > 0
		}) {
			return false
		}
	}
	return true
}

// keepsMinAfterEviction reports whether the group uses at least its min of each resource of
// victimUsage after it has lost victimUsage.
func (d *victimGroup) keepsMinAfterEviction(victimUsage amountList) bool {
	return !slices.ContainsFunc(d.accountsByLevel[0], func(a victimGroupAccount) bool {
		amount := victimUsage.get(a.name)
		return amount > 0 && a.nonTerminatingUsage.Minus(int128.FromInt64(amount)).Minus(int128.FromInt64(a.scaledMin)).IsNegative()
	})
}

// subtractUsage subtracts sign times amounts from the usage.
func (d *victimGroup) subtractUsage(amounts amountList, sign int64, isTerminating bool) {
	for _, headroom := range d.affectedHeadrooms {
		headroom.freeAfterRequest.Add(sign * amounts.get(headroom.name))
	}
	if isTerminating {
		return
	}
	for _, accounts := range d.accountsByLevel {
		for i := range accounts {
			accounts[i].nonTerminatingUsage.Add(-sign * amounts.get(accounts[i].name))
		}
	}
}

package quota

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/preemption"
)

// The tiers of victims, the preferred one first.
const (
	tierEvictedFirst               = iota // every other eligible victim, such as one above its runtime
	tierWithinRuntimeQuotaAboveMin        // within its runtime, and above its min
	tierAdmittedPreemptorGroup            // in the group of a preemptor that its quota admits already
)

// evictionModes is a set of grounds for eviction.
type evictionModes uint8

const (
	modeReclaimBorrowed           evictionModes = 1 << iota // other groups' borrowed resources
	modePreemptInSameGroup                                  // lower priority in the preemptor's group
	modePreemptInGroupsAboveMin                             // lower priority in a group above its min
	modePreemptInGroupsKeepingMin                           // lower priority in a group that keeps its min
	modeRevokeOveruse                                       // any preemptible, non-terminating pod in preemptorGroupSlot
	modePreemptInAnyGroup                                   // lower priority in any group
)

// A VictimPolicy decides which pods one preemptor, or one gang, may evict. It keeps the
// runtimes as they were before any eviction, since an evicted pod is recreated and is
// demand again. It does not follow the ledger's events, and is not safe for concurrent use.
type VictimPolicy struct {
	state              *ledgerState
	modes              evictionModes
	preemptorPriority  int32
	preemptors         []*Prepared
	preemptorGroupSlot int32 // noSlot if the preemptor is charged to no group
	// protectsDefaultGroupInUnlimitedResources is true if DisableDefaultQuotaPreemption applies to the resources
	// that the default group does not limit.
	protectsDefaultGroupInUnlimitedResources bool

	// The bounds of the preemptors' charge to preemptorGroupSlot, pending claims included.
	requestLowerBound, requestUpperBound amountList
	headrooms                            []*resourceHeadroom
	wasAdmittedBeforeEviction            bool // before any eviction

	accountsByGroupSlot         map[int32][]victimGroupAccount
	victimGroupsBySlot          map[int32]*victimGroup
	cachedHasReclaimableGroup   *bool // the result of hasReclaimableGroup, once it is computed
	chargesByUnitIndex          []cachedUnitCharges
	evictedConsumerCountByClaim map[*Prepared]int // by the entry of a shared claim
}

// A resourceHeadroom is a limit minus usage and request, for one resource of one group.
// The victims must raise it to at least 0.
type resourceHeadroom struct {
	groupSlot        int32
	name             internedResourceName
	freeAfterRequest int128Sum
}

// NewVictimPolicy returns the policy for preemptors, which are placed together, have the
// given priority and must not be empty. It returns nil if no eviction can admit them. If
// arePreemptorsUncharged is true, they are charged to no group, as in [Ledger.Displace].
func (l *Ledger) NewVictimPolicy(preemptors []*Prepared, priority int32, arePreemptorsUncharged bool) *VictimPolicy {
	modes := modeReclaimBorrowed | modePreemptInSameGroup | modePreemptInGroupsAboveMin
	switch {
	case arePreemptorsUncharged:
		modes = modePreemptInGroupsKeepingMin
	case priority >= preemption.SystemCriticalPriority:
		modes |= modePreemptInAnyGroup
	}
	p := l.newPreemptorPolicy(preemptors, priority, modes)
	if p != nil && !arePreemptorsUncharged {
		p.protectsDefaultGroupInUnlimitedResources = l.isDefaultGroupPreemptionExplicit && !l.isDefaultGroupPreemptible
	}
	return p
}

func (s *ledgerState) newPolicy(modes evictionModes, preemptorGroupSlot int32) *VictimPolicy {
	return &VictimPolicy{
		state: s, modes: modes, preemptorGroupSlot: preemptorGroupSlot, protectsDefaultGroupInUnlimitedResources: !s.isDefaultGroupPreemptible,
		accountsByGroupSlot: map[int32][]victimGroupAccount{}, victimGroupsBySlot: map[int32]*victimGroup{},
		evictedConsumerCountByClaim: map[*Prepared]int{},
	}
}

func (l *Ledger) newPreemptorPolicy(preemptors []*Prepared, priority int32, modes evictionModes) *VictimPolicy {
	s := &l.Fork().ledgerState
	p := s.newPolicy(modes, noSlot)
	p.preemptorPriority, p.preemptors = priority, preemptors
	if modes == modePreemptInGroupsKeepingMin {
		return p
	}
	for _, pod := range preemptors {
		if slot, storedState := s.getPodSlotAndState(pod.podOrClaimEntryKey); !storedState.accountsForPod(pod) {
			s.setPodEntryAndUpdateClaims(pod.podOrClaimEntryKey, slot, podState{pod: pod})
		}
	}
	var rejection Reason
	requests := s.sumGroupRequests(preemptors, &rejection)
	if len(requests.leaves) == 0 {
		return nil
	}
	for _, pod := range preemptors {
		if _, entry := s.podOrClaimEntries.Find(pod.podOrClaimEntryKey); entry != nil && !entry.isBoundOrReserved() && entry.groupSlot == requests.leaves[0].groupSlot {
			p.requestUpperBound.addSaturating(entry.pod.request)
			for _, pendingClaimEntry := range s.listPendingClaimEntries(entry.pod) {
				p.requestUpperBound.addSaturating(pendingClaimEntry.pod.request)
			}
		}
	}
	if !p.trySetRequestsAndHeadrooms(requests) {
		return nil
	}
	return p
}

// trySetRequestsAndHeadrooms records the limits that admission tests. It returns false if the protected
// pods exceed their min, which no eviction changes.
func (p *VictimPolicy) trySetRequestsAndHeadrooms(requests *groupRequests) bool {
	p.preemptorGroupSlot, p.requestLowerBound = requests.leaves[0].groupSlot, requests.leaves[0].total
	for _, request := range slices.Concat(requests.leaves, requests.ancestors) {
		var buffer groupPathBuffer
		path, _ := p.state.computeRuntimeQuotas(request.groupSlot, true, &buffer)
		if rejectIfNonPreemptibleOverMin(path.groups[0], request.nonPreemptible, false, new(Reason)) {
			return false
		}
		for i := range path.groups[0].accounts {
			account := &path.groups[0].accounts[i]
			if amount := request.total.get(account.name); amount > 0 {
				p.headrooms = append(p.headrooms, &resourceHeadroom{request.groupSlot, account.name, int128.FromInt64(path.getRuntimeQuota(0, i) - amount).Minus(account.used)})
			}
		}
	}
	p.wasAdmittedBeforeEviction = p.AdmitsPreemptor()
	return true
}

// WithExactCharge returns the policy for the charge that the preemptors have in
// ledgerAfterPlacement, where their claims are allocated. That charge may exceed the lower bound
// that p applies. The result is p if it does not, and nil if no eviction can admit them.
func (p *VictimPolicy) WithExactCharge(ledgerAfterPlacement *Ledger) *VictimPolicy {
	if p.modes == modePreemptInGroupsKeepingMin || p.state.claims.Len() == 0 {
		return p
	}
	stateAfterPlacement, requests := &ledgerAfterPlacement.Fork().ledgerState, &groupRequests{}
	addEntry := func(entry *podOrClaimEntry) {
		var nonPreemptible amountList
		if entry.pod.isNonPreemptible {
			nonPreemptible = entry.pod.request
		}
		stateAfterPlacement.addGroupRequest(requests, entry.groupSlot, entry.pod.request, nonPreemptible, 0)
	}
	countedClaims := map[ClaimID]bool{}
	for _, pod := range p.preemptors {
		if _, entry := stateAfterPlacement.podOrClaimEntries.Find(pod.podOrClaimEntryKey); entry != nil {
			addEntry(entry)
		}
		for allocatedClaimEntry := range stateAfterPlacement.iterateAllocatedClaimEntries(pod) {
			id := allocatedClaimEntry.pod.claimDetails.claimID
			if record, _ := p.state.claims.Get(id); !countedClaims[id] && (record.getEffective() == nil || !record.getEffective().isAllocated) {
				countedClaims[id] = true
				addEntry(allocatedClaimEntry)
			}
		}
	}
	if len(countedClaims) == 0 || p.coversRequests(requests) {
		return p
	}
	exactChargePolicy := p.state.newPolicy(p.modes, noSlot)
	exactChargePolicy.preemptorPriority, exactChargePolicy.protectsDefaultGroupInUnlimitedResources = p.preemptorPriority, p.protectsDefaultGroupInUnlimitedResources
	exactChargePolicy.requestUpperBound = p.requestUpperBound
	if !exactChargePolicy.trySetRequestsAndHeadrooms(requests) {
		return nil
	}
	return exactChargePolicy
}

// coversRequests reports whether p already applies a charge as large as requests.
func (p *VictimPolicy) coversRequests(requests *groupRequests) bool {
	leaf := requests.leaves[0]
	return len(requests.leaves) == 1 && leaf.groupSlot == p.preemptorGroupSlot && !slices.ContainsFunc(p.state.getGroup(p.preemptorGroupSlot).accounts, func(a resourceAccount) bool {
		return leaf.total.get(a.name) > p.requestLowerBound.get(a.name)
	})
}

// AdmitsPreemptor reports whether the preemptors fit their quota after the evictions so far.
func (p *VictimPolicy) AdmitsPreemptor() bool {
	return !slices.ContainsFunc(p.headrooms, isHeadroomNegative)
}

func isHeadroomNegative(headroom *resourceHeadroom) bool {
	return headroom.freeAfterRequest.IsNegative()
}

// ListAdmissionBlockers returns the placed pods whose eviction may reduce the usage by
// which the preemptors exceed their quota.
func (p *VictimPolicy) ListAdmissionBlockers() (pods []*corev1.Pod) {
	s := p.state
	for bucketSlot := range s.podBucketsByLabelOrNamespace.IterateSlotsAndKeys() {
		bucket := s.podBucketsByLabelOrNamespace.At(bucketSlot)
		if !slices.ContainsFunc(p.getOrCreateVictimGroup(bucket.groupSlot).affectedHeadrooms, isHeadroomNegative) {
			continue
		}
		for podSlot := bucket.firstPodSlot; podSlot != 0; podSlot = s.podOrClaimEntries.At(podSlot).nextPodSlot {
			if entry := s.podOrClaimEntries.At(podSlot); entry.pod.claimDetails == nil && entry.isBoundOrReserved() {
				pods = append(pods, entry.pod.pod)
			}
		}
	}
	return pods
}

// EstimateTier returns a lower bound of the tier of every unit that contains pod, and
// false if there is no such unit. priority is the pod's effective priority. The result depends
// only on that, the pod's group, whether it is terminating, and which resources it requests.
func (p *VictimPolicy) EstimateTier(pod *corev1.Pod, priority int32) (tier int, mayBeEligible bool) {
	if priority >= p.preemptorPriority && !p.hasReclaimableGroup() {
		return tierEvictedFirst, false
	}
	_, entry := p.state.podOrClaimEntries.Find(cow.NewHashedKey(string(pod.UID)))
	if entry == nil {
		return tierEvictedFirst, priority < p.preemptorPriority
	}
	group := p.getOrCreateVictimGroup(entry.groupSlot)
	switch hasLowerPriority := priority < p.preemptorPriority; {
	case entry.pod.isTerminating:
		return tierEvictedFirst, hasLowerPriority || group.wasInitiallyReclaimable
	case group.isPreemptorGroup:
		return p.getPreemptorGroupTier(), hasLowerPriority
	case hasLowerPriority && (p.modes&(modePreemptInGroupsKeepingMin|modePreemptInAnyGroup) != 0 || !p.isProtectedByMin(group, entry.pod.request)) || group.wasInitiallyAboveRuntimeQuota:
		return tierEvictedFirst, true
	}
	return tierWithinRuntimeQuotaAboveMin, group.wasInitiallyReclaimable
}

// GetTier reports whether unit may be evicted next, and in which tier.
func (p *VictimPolicy) GetTier(unit *preemption.EvictionUnit) (tier int, isEligible bool) {
	charges, hasLowerPriority := p.getOrComputeCharges(unit), unit.GetMaxPriority() < p.preemptorPriority
	for i := range charges {
		chargeTier, ok := p.getChargeTier(&charges[i], hasLowerPriority, unit.IsTerminating())
		if !ok {
			return 0, false
		}
		tier = max(tier, chargeTier)
	}
	return tier, len(charges) > 0 || hasLowerPriority
}

func (p *VictimPolicy) getChargeTier(charge *victimCharge, hasLowerPriority, isTerminating bool) (tier int, isEligible bool) {
	group := charge.victimGroup
	switch {
	case p.modes == modeRevokeOveruse:
		return tierEvictedFirst, group.isPreemptorGroup && !charge.hasNonPreemptiblePod && !isTerminating
	case hasLowerPriority && p.modes&modePreemptInAnyGroup != 0:
		return tierEvictedFirst, true
	case isTerminating:
		return tierEvictedFirst, hasLowerPriority && (group.isPreemptorGroup || p.modes != modePreemptInSameGroup) || group.wasInitiallyReclaimable
	case charge.hasNonPreemptiblePod || p.isProtectedInDefaultGroup(charge):
		return 0, false
	case group.isPreemptorGroup:
		return p.getPreemptorGroupTier(), hasLowerPriority && p.modes&modePreemptInSameGroup != 0
	case p.modes == modePreemptInGroupsKeepingMin:
		return tierEvictedFirst, hasLowerPriority && group.slot != systemSlot && group.keepsMinAfterEviction(charge.maxFreedAmounts)
	case hasLowerPriority && p.modes&modePreemptInGroupsAboveMin != 0 && !p.isProtectedByMin(group, charge.maxFreedAmounts):
		return tierEvictedFirst, true
	case !group.wasInitiallyReclaimable:
		return 0, false
	case p.isAboveRuntimeQuota(group, charge.maxFreedAmounts):
		return tierEvictedFirst, true
	}
	return tierWithinRuntimeQuotaAboveMin, group.isPreemptorBranchWithinMin && group.isAboveMin(charge.maxFreedAmounts)
}

// getPreemptorGroupTier makes an admitted preemptor take back what others have borrowed before
// it evicts pods of its own group.
func (p *VictimPolicy) getPreemptorGroupTier() int {
	if p.wasAdmittedBeforeEviction && p.preemptorGroupSlot >= builtinGroupCount && p.modes&modePreemptInAnyGroup == 0 {
		return tierAdmittedPreemptorGroup
	}
	return tierEvictedFirst
}

// unlimitedBuiltinMax is the default max of a built-in group, which stands for no limit.
const unlimitedBuiltinMax = math.MaxInt64 / 5

// isProtectedInDefaultGroup applies DisableDefaultQuotaPreemption.
func (p *VictimPolicy) isProtectedInDefaultGroup(charge *victimCharge) bool {
	group := charge.victimGroup
	if group.slot != defaultSlot || p.state.isDefaultGroupPreemptible {
		return false
	}
	return p.protectsDefaultGroupInUnlimitedResources || slices.ContainsFunc(group.accountsByLevel[0], func(a victimGroupAccount) bool {
		return a.runtimeQuota < unlimitedBuiltinMax && charge.maxFreedAmounts.get(a.name) > 0
	})
}

// AppendUnitEquivalenceKey appends a key that is equal only for units for which GetTier and Evict do the same.
func (p *VictimPolicy) AppendUnitEquivalenceKey(key []byte, unit *preemption.EvictionUnit) []byte {
	result := keys.Key(key).AppendBools(unit.GetMaxPriority() < p.preemptorPriority, unit.IsTerminating())
	for _, charge := range p.getOrComputeCharges(unit) {
		result = result.AppendInts(int64(charge.victimGroup.slot), int64(len(charge.unsharedAmounts))).AppendBools(charge.hasNonPreemptiblePod, len(charge.sharedClaimEntries) > 0)
		for _, amount := range charge.unsharedAmounts {
			result = result.AppendStrings(string(amount.name.Value())).AppendInts(amount.value)
		}
		if len(charge.sharedClaimEntries) > 0 { // what the unit frees depends on the other consumers
			result = result.AppendStrings(string(unit.Victims[0].Pod.UID)).AppendInts(int64(len(unit.Victims)))
		}
	}
	return result
}

// Evict credits the groups of unit with what its eviction frees.
func (p *VictimPolicy) Evict(unit *preemption.EvictionUnit) { p.applyEviction(unit, +1) }

// Restore reverts Evict.
func (p *VictimPolicy) Restore(unit *preemption.EvictionUnit) { p.applyEviction(unit, -1) }

func (p *VictimPolicy) applyEviction(unit *preemption.EvictionUnit, sign int) {
	for _, charge := range p.getOrComputeCharges(unit) {
		charge.victimGroup.subtractUsage(charge.unsharedAmounts, int64(sign), unit.IsTerminating())
		for _, claim := range charge.sharedClaimEntries {
			wasFreed := p.evictedConsumerCountByClaim[claim] >= claim.claimDetails.activeConsumerCount
			p.evictedConsumerCountByClaim[claim] += sign
			if wasFreed != (p.evictedConsumerCountByClaim[claim] >= claim.claimDetails.activeConsumerCount) {
				charge.victimGroup.subtractUsage(claim.request, int64(sign), false)
			}
		}
	}
}

// A victimCharge is what the pods of one unit use in one group.
type victimCharge struct {
	victimGroup          *victimGroup
	unsharedAmounts      amountList  // their requests, and the claims that have one consumer
	sharedClaimEntries   []*Prepared // the entries of the other claims, once for each consumer
	maxFreedAmounts      amountList  // unsharedAmounts plus sharedClaimEntries
	hasNonPreemptiblePod bool
}

// cachedUnitCharges is an element of a cache. Units of different builders may have equal indexes.
type cachedUnitCharges struct {
	unit    *preemption.EvictionUnit
	charges []victimCharge
}

func (p *VictimPolicy) getOrComputeCharges(unit *preemption.EvictionUnit) []victimCharge {
	if missingCount := unit.IndexInBuilder + 1 - len(p.chargesByUnitIndex); missingCount > 0 {
		p.chargesByUnitIndex = append(p.chargesByUnitIndex, make([]cachedUnitCharges, max(missingCount, len(p.chargesByUnitIndex)))...)
	}
	cached := &p.chargesByUnitIndex[unit.IndexInBuilder]
	if cached.unit != unit {
		*cached = cachedUnitCharges{unit, p.computeCharges(unit)}
	}
	return cached.charges
}

func (p *VictimPolicy) computeCharges(unit *preemption.EvictionUnit) (charges []victimCharge) {
	for _, victim := range unit.Victims {
		_, entry := p.state.podOrClaimEntries.Find(cow.NewHashedKey(string(victim.Pod.UID)))
		if entry == nil {
			continue
		}
		index := slices.IndexFunc(charges, func(c victimCharge) bool { return c.victimGroup.slot == entry.groupSlot })
		if index < 0 {
			index = len(charges)
			charges = append(charges, victimCharge{victimGroup: p.getOrCreateVictimGroup(entry.groupSlot)})
		}
		p.addVictimToCharge(&charges[index], entry)
	}
	for i := range charges {
		charges[i].setMaxFreedAmounts()
	}
	return charges
}

// addVictimToCharge adds victimEntry to charge, with the claims of its group that it consumes.
func (p *VictimPolicy) addVictimToCharge(charge *victimCharge, victimEntry *podOrClaimEntry) {
	charge.hasNonPreemptiblePod = charge.hasNonPreemptiblePod || victimEntry.pod.isNonPreemptible
	charge.unsharedAmounts.addSaturating(victimEntry.pod.request)
	for allocatedClaimEntry := range p.state.iterateAllocatedClaimEntries(victimEntry.pod) {
		switch claim := allocatedClaimEntry.pod; {
		case allocatedClaimEntry.groupSlot != victimEntry.groupSlot || claim.isTerminating != victimEntry.pod.isTerminating: // activeConsumerCount omits terminating pods
		case claim.claimDetails.activeConsumerCount > 1:
			charge.sharedClaimEntries = append(charge.sharedClaimEntries, claim)
		default:
			charge.unsharedAmounts.addSaturating(claim.request)
		}
	}
}

func (c *victimCharge) setMaxFreedAmounts() {
	c.maxFreedAmounts = c.unsharedAmounts
	if len(c.sharedClaimEntries) > 0 {
		c.maxFreedAmounts = slices.Clone(c.unsharedAmounts)
	}
	for i, claim := range c.sharedClaimEntries {
		if !slices.Contains(c.sharedClaimEntries[:i], claim) {
			c.maxFreedAmounts.addSaturating(claim.request)
		}
	}
}

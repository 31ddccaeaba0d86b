package quota

import (
	"math"
	"slices"
	"time"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
)

// The slots of the built-in groups.
const (
	noSlot int32 = iota - 1
	rootSlot
	systemSlot
	defaultSlot
	builtinGroupCount
)

// A quotaGroup is a node of the tree. Its parent is noSlot for the built-in
// groups and for the root of a separate tree.
type quotaGroup struct {
	accountsOwner *cow.Owner        // of accounts
	accounts      []resourceAccount // parallel to spec.settingsByResource; the root has one for each resource in use
	parentSlot    int32
	spec          *quotaSpec

	childrenOwner     *cow.Owner
	childSlots        []int32
	areChildrenSorted bool // by name

	hasRevokeDelayStartTime bool      // Revoke has seen the group
	revokeDelayStartTime    time.Time // when Revoke last found the group within its runtime, or selected victims
}

// A resourceAccount is one group's totals for one resource.
type resourceAccount struct {
	resourceSettings
	clampedDemand    int64 // min(max(requested, nonLendableMin), max)
	lastRuntimeQuota int64 // its share at the parent's last distributeRuntimeQuota
	// lastTotalDistributedToChildren is the total from which the children's runtimes were
	// computed, or staleDistributedTotal if any other input has changed since.
	lastTotalDistributedToChildren int64
	zeroWeightChildCount           int32 // children with weight 0 and a positive max, which never borrow
	childCount                     int32 // children that have an account for the resource
	usageTotals

	terminatingUsage     int128Sum // the part of used, in a leaf, that is terminating
	childMinSum          int128Sum
	nonExemptChildMinSum int128Sum // the part of childMinSum that must fit in min
	clusterCapacity      int128Sum // of the nodes, in the root
}

const staleDistributedTotal = -1

// usageTotals are the totals that propagate from a group to its ancestors.
type usageTotals struct {
	requested int128Sum // by its pods, or the demand of its children
	used      int128Sum

	nonPreemptibleRequested, nonPreemptibleUsed int128Sum
	// usedOrChildGuaranteeSum is used in a leaf and the children's guarantees in a parent. It
	// is kept only when usage is guaranteed.
	usedOrChildGuaranteeSum int128Sum
}

func (t usageTotals) negate() usageTotals {
	var zero int128Sum
	return usageTotals{
		zero.Minus(t.requested), zero.Minus(t.used),
		zero.Minus(t.nonPreemptibleRequested), zero.Minus(t.nonPreemptibleUsed), zero.Minus(t.usedOrChildGuaranteeSum),
	}
}

func (account *resourceAccount) getGuaranteed() int64 {
	return max(account.min, account.usedOrChildGuaranteeSum.ClampToNonNegativeInt64())
}

func (account *resourceAccount) computeDemand() int64 {
	return min(max(account.requested.ClampToNonNegativeInt64(), account.nonLendableMin), account.max)
}

// findAccount returns the account of the resource name, or nil. Below the top
// level a parent and its children have the same resources, so the account's index
// in one of them is a good hint.
func (g *quotaGroup) findAccount(name internedResourceName, accountIndexHint int) *resourceAccount {
	if accountIndexHint < len(g.accounts) && g.accounts[accountIndexHint].name == name {
		return &g.accounts[accountIndexHint]
	}
	for i := range g.accounts {
		if g.accounts[i].name == name {
			return &g.accounts[i]
		}
	}
	return nil
}

func (s *ledgerState) getGroup(slot int32) *quotaGroup { return s.groups.At(int(slot)) }

// findActiveGroupSlot returns the slot of the active group name, or noSlot.
func (s *ledgerState) findActiveGroupSlot(name string) int32 {
	if slot, ok := s.groups.FindSlot(name); ok {
		return int32(slot)
	}
	return noSlot
}

// getWritableGroup returns the group in slot, with writable accounts.
func (s *ledgerState) getWritableGroup(slot int32) *quotaGroup {
	g := s.getGroup(slot)
	if g.accountsOwner != s.owner {
		g = s.groups.EditAt(s.owner, int(slot))
		g.accountsOwner, g.accounts = s.owner, slices.Clone(g.accounts)
	}
	return g
}

// getGroupWithWritableChildren returns the group in slot, with writable accounts and children.
func (s *ledgerState) getGroupWithWritableChildren(slot int32) *quotaGroup {
	g := s.getWritableGroup(slot)
	if g.childrenOwner != s.owner {
		g.childrenOwner, g.childSlots = s.owner, slices.Clone(g.childSlots)
	}
	return g
}

// typicalTreeDepth sizes the buffers that keep a path on the stack.
const typicalTreeDepth = 8

// appendGroupAndAncestors appends the group in slot and its ancestors to buffer, nearest
// first.
func (s *ledgerState) appendGroupAndAncestors(slot int32, writable bool, buffer []*quotaGroup) []*quotaGroup {
	for slot != noSlot {
		g := s.getGroup(slot)
		if writable && g.accountsOwner != s.owner {
			g = s.getWritableGroup(slot)
		}
		buffer, slot = append(buffer, g), g.parentSlot
	}
	return buffer
}

// propagateChange adds change to the resource name of path[0], and the resulting
// changes to its ancestors. It stops where max has absorbed the whole change.
func (s *ledgerState) propagateChange(path []*quotaGroup, name internedResourceName, accountIndexHint int, change *usageTotals) {
	var zero int128Sum
	hasNonPreemptibleChange := change.nonPreemptibleRequested != zero || change.nonPreemptibleUsed != zero
	requestedDelta, guaranteedUsageDelta := change.requested, change.usedOrChildGuaranteeSum
	for _, g := range path {
		account := g.findAccount(name, accountIndexHint)
		account.used = account.used.Plus(change.used)
		if hasNonPreemptibleChange {
			account.nonPreemptibleRequested = account.nonPreemptibleRequested.Plus(change.nonPreemptibleRequested)
			account.nonPreemptibleUsed = account.nonPreemptibleUsed.Plus(change.nonPreemptibleUsed)
		}
		if s.isUsageGuaranteed && guaranteedUsageDelta != zero {
			before := account.getGuaranteed()
			account.usedOrChildGuaranteeSum, account.lastTotalDistributedToChildren = account.usedOrChildGuaranteeSum.Plus(guaranteedUsageDelta), staleDistributedTotal
			guaranteedUsageDelta = int128.FromInt64(account.getGuaranteed() - before)
		}
		if requestedDelta != zero {
			before := account.clampedDemand
			account.requested, account.lastTotalDistributedToChildren = account.requested.Plus(requestedDelta), staleDistributedTotal
			account.clampedDemand = account.computeDemand()
			requestedDelta = int128.FromInt64(account.clampedDemand - before)
		} else if change.used == zero && guaranteedUsageDelta == zero && !hasNonPreemptibleChange {
			return
		}
	}
}

// insertOrReplaceGroup adds the group spec to the tree, or replaces its spec. Its pods must
// have been subtracted. If it has children, its resources must stay the same.
func (s *ledgerState) insertOrReplaceGroup(spec *quotaSpec) {
	if slot := s.findActiveGroupSlot(spec.name); slot != noSlot {
		s.detachGroup(slot)
	}
	parentSlot := s.findActiveGroupSlot(spec.parentName)
	slot, g := s.groups.EditOrAdd(s.owner, spec.name)
	accounts := make([]resourceAccount, len(spec.settingsByResource))
	if len(g.childSlots) > 0 {
		copy(accounts, g.accounts)
	}
	for i := range accounts {
		account := &accounts[i]
		account.resourceSettings, account.lastTotalDistributedToChildren = spec.settingsByResource[i], staleDistributedTotal
		account.clampedDemand = account.computeDemand()
	}
	g.accountsOwner = s.owner
	g.accounts = accounts
	g.spec = spec
	g.parentSlot = parentSlot
	for _, namespace := range spec.namespaces {
		s.groupSlotByListedNamespace.Set(s.owner, namespace, int32(slot))
	}
	if parentSlot != noSlot {
		parentGroup := s.getGroupWithWritableChildren(parentSlot)
		parentGroup.childSlots, parentGroup.areChildrenSorted = append(parentGroup.childSlots, int32(slot)), false
		s.addToAncestors(g, +1)
	}
}

// detachGroup subtracts the group in slot from its ancestors' totals, and
// releases its namespaces.
func (s *ledgerState) detachGroup(slot int32) {
	g := s.getGroup(slot)
	for _, namespace := range g.spec.namespaces {
		s.groupSlotByListedNamespace.Delete(s.owner, namespace)
	}
	if g.parentSlot == noSlot {
		return
	}
	parentGroup := s.getGroupWithWritableChildren(g.parentSlot)
	last := len(parentGroup.childSlots) - 1
	if parentGroup.childSlots[last] != slot {
		parentGroup.childSlots[slices.Index(parentGroup.childSlots, slot)], parentGroup.areChildrenSorted = parentGroup.childSlots[last], false
	}
	parentGroup.childSlots = parentGroup.childSlots[:last]
	s.addToAncestors(g, -1)
	s.pruneRootAccounts()
}

// addToAncestors adds g to the totals of its ancestors, or with sign -1 subtracts it.
func (s *ledgerState) addToAncestors(g *quotaGroup, sign int64) {
	path := s.appendGroupAndAncestors(g.parentSlot, true, make([]*quotaGroup, 0, typicalTreeDepth))
	for i := range g.accounts {
		account := &g.accounts[i]
		parentAccount := path[0].findAccount(account.name, i)
		if parentAccount == nil {
			parentAccount = s.addRootAccount(account.name)
		}
		parentAccount.lastTotalDistributedToChildren = staleDistributedTotal
		parentAccount.childCount += int32(sign)
		parentAccount.childMinSum.Add(sign * account.min)
		if !g.spec.isExemptFromMinSumCheck {
			parentAccount.nonExemptChildMinSum.Add(sign * account.min)
		}
		if account.weight == 0 && account.max > 0 {
			parentAccount.zeroWeightChildCount += int32(sign)
		}
		change := account.usageTotals
		change.requested, change.usedOrChildGuaranteeSum = int128.FromInt64(account.clampedDemand), int128.FromInt64(account.getGuaranteed())
		if sign < 0 {
			change = change.negate()
		}
		s.propagateChange(path, account.name, i, &change)
	}
}

func (s *ledgerState) addRootAccount(name internedResourceName) *resourceAccount {
	root := s.getWritableGroup(rootSlot)
	root.accounts = append(root.accounts, resourceAccount{resourceSettings: resourceSettings{name: name, max: math.MaxInt64}, lastTotalDistributedToChildren: staleDistributedTotal})
	return &root.accounts[len(root.accounts)-1]
}

// pruneRootAccounts drops the resources that no group limits and no node has.
func (s *ledgerState) pruneRootAccounts() {
	root := s.getWritableGroup(rootSlot)
	root.accounts = slices.DeleteFunc(root.accounts, func(account resourceAccount) bool {
		return account.childCount == 0 && account.clusterCapacity == int128Sum{}
	})
}

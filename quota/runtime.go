package quota

import (
	"slices"
	"strings"
	"sync"
)

// typicalResourceCount sizes the buffers that keep a path's runtimes on the
// stack.
const typicalResourceCount = 6

// A groupPath is a group and its ancestors, nearest first, with their runtimes
// for the resources of that group.
type groupPath struct {
	groups        []*quotaGroup
	runtimeQuotas []int64
}

func (path groupPath) getRuntimeQuota(level, resourceIndex int) int64 {
	return path.runtimeQuotas[resourceIndex*len(path.groups)+level]
}

// countNonRootLevels returns how many of the groups have limits: all except the
// root.
func (path groupPath) countNonRootLevels() int {
	if topLevel := len(path.groups) - 1; path.groups[topLevel].spec == rootSpec {
		return topLevel
	}
	return len(path.groups)
}

// groupPathBuffer is stack space for a groupPath.
type groupPathBuffer struct {
	groups        [typicalTreeDepth]*quotaGroup
	runtimeQuotas [typicalTreeDepth * typicalResourceCount]int64
}

// computeRuntimeQuotas computes the runtimes from the top of the tree down to the
// group in slot. If a parent's runtime must be redistributed, it does so when
// mayRefreshRuntimeQuotas is set, which needs the write lock, and otherwise returns false.
func (s *ledgerState) computeRuntimeQuotas(slot int32, mayRefreshRuntimeQuotas bool, buffer *groupPathBuffer) (_ groupPath, ok bool) {
	path := s.appendGroupAndAncestors(slot, mayRefreshRuntimeQuotas, buffer.groups[:0])
	topLevel := len(path) - 1
	runtimeQuotas := buffer.runtimeQuotas[:]
	if size := len(path) * len(path[0].accounts); size > len(runtimeQuotas) {
		runtimeQuotas = make([]int64, size)
	}
	for i := range path[0].accounts {
		name, runtimeQuotaByLevel := path[0].accounts[i].name, runtimeQuotas[i*len(path):]
		parentAccount := path[topLevel].findAccount(name, i)
		total := s.computeParentlessRuntimeQuota(path[topLevel], parentAccount)
		runtimeQuotaByLevel[topLevel] = total
		for level := topLevel - 1; level >= 0; level-- {
			account := path[level].findAccount(name, i)
			switch {
			case !s.isRuntimeQuotaEnabled:
				total = account.max
			case parentAccount.zeroWeightChildCount == 0 && !parentAccount.requested.Exceeds(total) && !s.isUsageGuaranteed:
				total = account.clampedDemand // total covers the demand of all children.
			case parentAccount.lastTotalDistributedToChildren == total:
				total = account.lastRuntimeQuota
			case mayRefreshRuntimeQuotas:
				s.distributeRuntimeQuota(name, path[level].parentSlot, i, total)
				total = account.lastRuntimeQuota
			default:
				return groupPath{}, false
			}
			runtimeQuotaByLevel[level], parentAccount = total, account
		}
	}
	return groupPath{path, runtimeQuotas}, true
}

// computeParentlessRuntimeQuota returns the runtime of a group that has no parent.
func (s *ledgerState) computeParentlessRuntimeQuota(g *quotaGroup, account *resourceAccount) int64 {
	switch {
	case g.spec == rootSpec:
		total := account.clusterCapacity
		for _, slot := range [...]int32{systemSlot, defaultSlot} {
			if builtinAccount := s.getGroup(slot).findAccount(account.name, 0); builtinAccount != nil {
				total = total.Minus(builtinAccount.used)
			}
		}
		return total.ClampToNonNegativeInt64()
	case !s.isRuntimeQuotaEnabled || g.spec.isBuiltin():
		return account.max
	case s.isUsageGuaranteed:
		return max(account.getGuaranteed(), min(account.clampedDemand, account.separateTreeTotal))
	}
	return min(account.clampedDemand, account.separateTreeTotal)
}

// computeScaledMin returns a child's min, reduced in proportion if parentTotal
// does not cover the mins of all children.
func (s *ledgerState) computeScaledMin(account, parentAccount *resourceAccount, parentTotal int64) int64 {
	switch {
	case s.isUsageGuaranteed:
		return account.getGuaranteed()
	case s.isMinScalingEnabled && parentAccount.childMinSum.Exceeds(parentTotal):
		scaled, _ := parentAccount.childMinSum.DivideProductBySelf(parentTotal, account.min)
		return scaled
	}
	return account.min
}

// getScaledMinAndParentTotal returns the scaled min of the resource at resourceIndex for the group
// at level, and the parent's total that it was scaled to.
func (s *ledgerState) getScaledMinAndParentTotal(path groupPath, level, resourceIndex int) (scaledMin, parentTotal int64) {
	g := path.groups[level]
	account := &g.accounts[resourceIndex]
	switch {
	case !s.isRuntimeQuotaEnabled || g.spec.isBuiltin():
		return account.min, 0
	case g.parentSlot == noSlot:
		return min(account.min, account.separateTreeTotal), account.separateTreeTotal
	}
	parentTotal = path.getRuntimeQuota(level+1, resourceIndex)
	return s.computeScaledMin(account, path.groups[level+1].findAccount(account.name, resourceIndex), parentTotal), parentTotal
}

// runtimeQuotaDistributionBuffers is the working memory of distributeRuntimeQuota.
type runtimeQuotaDistributionBuffers struct {
	shareDivider
	accounts []*resourceAccount
	shares   []int64
}

var runtimeQuotaDistributionBufferPool = sync.Pool{New: func() any { return new(runtimeQuotaDistributionBuffers) }}

// distributeRuntimeQuota divides total of the resource name among the children of
// the group in parentSlot, and stores their runtimes.
func (s *ledgerState) distributeRuntimeQuota(name internedResourceName, parentSlot int32, accountIndexHint int, total int64) {
	buffers := runtimeQuotaDistributionBufferPool.Get().(*runtimeQuotaDistributionBuffers)
	defer runtimeQuotaDistributionBufferPool.Put(buffers)
	parentAccount := s.getWritableGroup(parentSlot).findAccount(name, accountIndexHint)
	accounts := buffers.accounts[:0]
	shares := buffers.shares[:0]
	requests := buffers.requests[:0]

	undistributed := total
	for _, childSlot := range s.sortAndGetChildSlots(parentSlot) {
		account := s.getWritableGroup(childSlot).findAccount(name, accountIndexHint)
		if account == nil {
			continue
		}
		share := s.computeScaledMin(account, parentAccount, total)
		if !s.isUsageGuaranteed {
			share = min(share, account.clampedDemand)
		}
		undistributed = max(undistributed-share, 0)
		if account.clampedDemand > share && account.weight > 0 {
			requests = append(requests, shareRequest{weight: account.weight, unmetDemand: account.clampedDemand - share, shareIndex: len(shares)})
			share = account.clampedDemand
		}
		accounts, shares = append(accounts, account), append(shares, share)
	}
	buffers.accounts = accounts
	buffers.shares = shares
	buffers.requests = requests

	buffers.reduceSharesToFitCapacity(undistributed, shares)
	for i, account := range accounts {
		account.lastRuntimeQuota = shares[i]
	}
	parentAccount.lastTotalDistributedToChildren = total
	clear(accounts)
}

// sortAndGetChildSlots sorts the children of the group in parentSlot lazily, which
// keeps loading linear.
func (s *ledgerState) sortAndGetChildSlots(parentSlot int32) []int32 {
	g := s.getGroup(parentSlot)
	if !g.areChildrenSorted {
		g = s.getGroupWithWritableChildren(parentSlot)
		slices.SortFunc(g.childSlots, func(a, b int32) int {
			return strings.Compare(s.getGroup(a).spec.name, s.getGroup(b).spec.name)
		})
		g.areChildrenSorted = true
	}
	return g.childSlots
}

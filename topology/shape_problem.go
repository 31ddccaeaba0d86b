package topology

import (
	"cmp"
	"math"
	"slices"
)

// singleShapeProblem is the placement of the members of one shape of one group, which has an
// exact solution. It is valid while the slots and existingMemberCounts are unchanged.
type singleShapeProblem struct {
	tree  *Tree
	group *compiledGroup
	slots slotTable
	// existingMemberCounts counts the group's members that are bound, or placed earlier in the search.
	existingMemberCounts domainCounts
	// countMultipleByDepth is group.countMultipleByDepth, or nil while other shapes remain to be placed.
	countMultipleByDepth []int
	// compareAncestorGroupLocality, if not nil, orders candidates before the group's own criteria.
	compareAncestorGroupLocality func(a, b domainID) int

	// newMemberCount is the number of new members. Frontiers are cut off there.
	newMemberCount        int
	acceptedRangeByDomain map[domainID]memberCountRange
	frontierByDomain      map[domainID]paretoFrontier
	// emptyChildCapacityBuffer backs the result of getOccupiedAndEmptyChildCapacities.
	emptyChildCapacityBuffer []int
}

// memberCountRange has the numbers of new members that a domain accepts: those from minCount to
// maxCount, in steps of its level's multiple. It is empty if minCount exceeds maxCount.
type memberCountRange struct{ minCount, maxCount int }

var emptyRange = memberCountRange{minCount: 1, maxCount: 0}

func (r memberCountRange) containsCount(count int) bool {
	return r.minCount <= count && count <= r.maxCount
}

// domainCandidate is a domain that can contain all members.
type domainCandidate struct {
	requiredDomain  domainID
	enclosingDomain domainID
	// cachedCost is computed on first use by getCandidateCost.
	cachedCost addedDomainCountsByLevel
}

func (p *singleShapeProblem) getCountMultipleAtDepth(depth int) int {
	if p.countMultipleByDepth == nil {
		return 1
	}
	return p.countMultipleByDepth[depth]
}

func (p *singleShapeProblem) getAcceptedCountRange(id domainID) memberCountRange {
	if p.countMultipleByDepth == nil {
		return memberCountRange{maxCount: int(min(p.slots[id], math.MaxInt32))}
	}
	return p.computeAcceptedRangeWithMultiples(id)
}

func (p *singleShapeProblem) computeAcceptedRangeWithMultiples(id domainID) memberCountRange {
	domain := &p.tree.domains[id]
	multiple := p.countMultipleByDepth[domain.depth]
	result := memberCountRange{maxCount: int(min(p.slots[id], math.MaxInt32))}
	if multiple == 1 {
		return result
	}
	hasChildrenWithMultiple := len(domain.children) > 0 && p.countMultipleByDepth[domain.depth+1] > 1
	if hasChildrenWithMultiple {
		if cached, isCached := p.acceptedRangeByDomain[id]; isCached {
			return cached
		}
		result = p.sumAcceptedCountRanges(domain.children)
	}
	if result.minCount <= result.maxCount {
		result.minCount = roundUpToMultipleWithOffset(result.minCount, p.existingMemberCounts[id], multiple)
		result.maxCount = roundDownToMultipleWithOffset(result.maxCount, p.existingMemberCounts[id], multiple)
	}
	if hasChildrenWithMultiple {
		if p.acceptedRangeByDomain == nil {
			p.acceptedRangeByDomain = map[domainID]memberCountRange{}
		}
		p.acceptedRangeByDomain[id] = result
	}
	return result
}

func (p *singleShapeProblem) sumAcceptedCountRanges(children []domainID) memberCountRange {
	var sum memberCountRange
	for _, child := range children {
		childRange := p.getAcceptedCountRange(child)
		if childRange.minCount > childRange.maxCount {
			return emptyRange
		}
		sum.minCount += childRange.minCount
		sum.maxCount += childRange.maxCount
	}
	return sum
}

// countPlaceableMembers returns the most new members, up to limit, that fit in id, which contains
// all existing members. The result is negative if the multiples cannot be met.
func (p *singleShapeProblem) countPlaceableMembers(id domainID, limit int) int {
	accepted := p.getAcceptedCountRange(id)
	if accepted.minCount > accepted.maxCount {
		return -1
	}
	count := min(accepted.maxCount, limit)
	if p.countMultipleByDepth != nil {
		count = roundDownToMultipleWithOffset(count, p.existingMemberCounts[id], p.countMultipleByDepth[0])
	}
	if count < accepted.minCount {
		return -1
	}
	return count
}

// chooseDomainAndSetMemberCount returns the best candidate for minCount to maxCount new members among
// requiredDomains, which are in path order, and sets p.newMemberCount. minCount is positive.
func (p *singleShapeProblem) chooseDomainAndSetMemberCount(requiredDomains []domainID, minCount, maxCount int) (best domainCandidate, isFound bool) {
	p.newMemberCount = 0
	p.frontierByDomain = nil
	for _, requiredDomain := range requiredDomains {
		p.newMemberCount = max(p.newMemberCount, p.countPlaceableMembers(requiredDomain, maxCount))
	}
	if p.newMemberCount < minCount {
		return best, false
	}
	var enclosingDomains []domainID
	for _, requiredDomain := range requiredDomains {
		if !p.getAcceptedCountRange(requiredDomain).containsCount(p.newMemberCount) {
			continue
		}
		enclosingDomains = p.appendSmallestFittingDomains(enclosingDomains[:0], requiredDomain)
		for _, enclosing := range enclosingDomains {
			candidate := domainCandidate{requiredDomain: requiredDomain, enclosingDomain: enclosing}
			if !isFound || p.compareCandidates(&candidate, &best) < 0 {
				best, isFound = candidate, true
			}
		}
	}
	return best, isFound
}

// appendSmallestFittingDomains appends the domains inside id that can contain all members, and
// have no child that can. No other domain can be the best: such a child has no more
// slots than its parent, and needs fewer domains at its own level.
func (p *singleShapeProblem) appendSmallestFittingDomains(result []domainID, id domainID) []domainID {
	initialLength := len(result)
	switch {
	case p.group.source.Unconstrained:
	case p.tree.domains[id].depth == p.tree.getNodeDepth()-1 && p.canRankNodesBySlotsOnly():
		if node := p.findBestFitNode(id); node != noDomain {
			result = append(result, node)
		}
	default:
		for _, child := range p.tree.domains[id].children {
			if p.slots[child] >= int64(p.newMemberCount) && p.existingMemberCounts.isEntirelyInDomain(child) && p.getAcceptedCountRange(child).containsCount(p.newMemberCount) {
				result = p.appendSmallestFittingDomains(result, child)
			}
		}
	}
	if len(result) == initialLength {
		result = append(result, id)
	}
	return result
}

// canRankNodesBySlotsOnly reports whether only their slots distinguish sibling nodes.
func (p *singleShapeProblem) canRankNodesBySlotsOnly() bool {
	return len(p.existingMemberCounts) == 0 && p.countMultipleByDepth == nil && p.group.peerPodCountsByDomain == nil && p.compareAncestorGroupLocality == nil
}

// findBestFitNode returns the first node of parent with the fewest slots that suffice, or noDomain.
func (p *singleShapeProblem) findBestFitNode(parent domainID) domainID {
	best := noDomain
	leastExcess := uint64(maxNodeSlots) + 1
	for _, node := range p.tree.domains[parent].children {
		// A negative difference wraps, and so exceeds leastExcess.
		if excess := uint64(p.slots[node] - int64(p.newMemberCount)); excess < leastExcess {
			best, leastExcess = node, excess
		}
	}
	return best
}

// compareCandidates applies criteria 2 to 4. Both candidates come from
// appendSmallestFittingDomains, or have equal depth.
func (p *singleShapeProblem) compareCandidates(a, b *domainCandidate) int {
	if p.compareAncestorGroupLocality != nil {
		if order := p.compareAncestorGroupLocality(a.enclosingDomain, b.enclosingDomain); order != 0 {
			return order
		}
	}
	preferredDepth := p.group.preferredDepth
	depthA, depthB := p.tree.domains[a.enclosingDomain].depth, p.tree.domains[b.enclosingDomain].depth
	if order := cmp.Compare(min(depthB, preferredDepth), min(depthA, preferredDepth)); order != 0 {
		return order
	}
	if levelCount := preferredDepth - depthA; levelCount > 0 {
		if order := slices.Compare(p.getCandidateCost(a)[:levelCount], p.getCandidateCost(b)[:levelCount]); order != 0 {
			return order
		}
	}
	if order := p.comparePeerPodCounts(a.enclosingDomain, b.enclosingDomain); order != 0 {
		return order
	}
	if order := cmp.Or(cmp.Compare(p.slots[a.enclosingDomain], p.slots[b.enclosingDomain]), cmp.Compare(depthB, depthA)); order != 0 {
		return order
	}
	if p.group.source.Unconstrained || depthA == p.tree.getNodeDepth() {
		return 0
	}
	return slices.Compare(p.getCandidateCost(a), p.getCandidateCost(b))
}

// comparePeerPodCounts compares the attracting pods from the preferred level upward.
func (p *singleShapeProblem) comparePeerPodCounts(a, b domainID) int {
	peerPodCounts := p.group.peerPodCountsByDomain
	if peerPodCounts == nil {
		return 0
	}
	a = p.tree.findAncestorOrSelf(a, p.group.preferredDepth)
	b = p.tree.findAncestorOrSelf(b, p.group.preferredDepth)
	for a != b && peerPodCounts[a] == peerPodCounts[b] {
		a = p.tree.domains[a].parent
		b = p.tree.domains[b].parent
	}
	return cmp.Compare(peerPodCounts[b], peerPodCounts[a])
}

func (p *singleShapeProblem) getCandidateCost(candidate *domainCandidate) addedDomainCountsByLevel {
	if candidate.cachedCost == nil {
		candidate.cachedCost = p.computeLeastCost(candidate.enclosingDomain, p.newMemberCount)
	}
	return candidate.cachedCost
}

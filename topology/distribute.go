package topology

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// distributeMembers assigns p.newMemberCount members to the nodes of enclosingDomain, in the group's mode.
func (p *singleShapeProblem) distributeMembers(enclosingDomain domainID) []nodeMemberCount {
	if p.group.source.Unconstrained {
		result := p.appendFewestSlotsFirstPlacement(nil, enclosingDomain, p.newMemberCount)
		slices.SortFunc(result, func(a, b nodeMemberCount) int { return p.tree.comparePaths(a.node, b.node) })
		return result
	}
	result := p.appendOptimalPlacement(nil, enclosingDomain, p.newMemberCount)
	depth := max(p.group.preferredDepth, p.tree.domains[enclosingDomain].depth+1)
	if p.group.source.Balance && depth <= p.tree.getNodeDepth() {
		return p.balanceMembers(result, depth)
	}
	return result
}

// appendFewestSlotsFirstPlacement fills the domains with the fewest slots first: those of the next
// level that has a multiple of its own, or else the nodes.
func (p *singleShapeProblem) appendFewestSlotsFirstPlacement(result []nodeMemberCount, id domainID, count int) []nodeMemberCount {
	nodeDepth := p.tree.getNodeDepth()
	depth := p.tree.domains[id].depth + 1
	if count == 0 {
		return result
	}
	if depth > nodeDepth {
		return append(result, nodeMemberCount{id, count})
	}
	for depth < nodeDepth && p.getCountMultipleAtDepth(depth) == p.getCountMultipleAtDepth(depth+1) {
		depth++
	}
	domains := p.tree.appendDescendantsAtDepthOrSelf(nil, id, depth)
	domains = slices.DeleteFunc(domains, func(domain domainID) bool { return p.slots[domain] == 0 })
	slices.SortStableFunc(domains, func(a, b domainID) int { return cmp.Compare(p.slots[a], p.slots[b]) })
	minCountForLaterDomains := p.sumAcceptedCountRanges(domains).minCount
	for _, domain := range domains {
		accepted := p.getAcceptedCountRange(domain)
		minCountForLaterDomains -= accepted.minCount
		domainMemberCount := min(accepted.maxCount, count-minCountForLaterDomains)
		result = p.appendFewestSlotsFirstPlacement(result, domain, domainMemberCount)
		count -= domainMemberCount
	}
	return result
}

// balanceMembers redistributes a placement over the domains at depth that it or an existing
// member uses. Members move only inside the finest domain that has a larger multiple.
func (p *singleShapeProblem) balanceMembers(placement []nodeMemberCount, depth int) []nodeMemberCount {
	totals := domainCounts{}
	maps.Copy(totals, p.existingMemberCounts)
	for _, entry := range placement {
		totals.addToNodeAndAncestors(p.tree, entry.node, entry.count)
	}
	largerMultipleDepth := depth - 1
	for largerMultipleDepth > 0 && p.getCountMultipleAtDepth(largerMultipleDepth) == p.getCountMultipleAtDepth(depth) {
		largerMultipleDepth--
	}
	var result []nodeMemberCount
	domains := totals.listDomainsAtDepth(p.tree, depth)
	for len(domains) > 0 {
		largerMultipleAncestor := p.tree.findAncestorOrSelf(domains[0], largerMultipleDepth)
		end := 1
		for end < len(domains) && p.tree.containsDomain(largerMultipleAncestor, domains[end]) {
			end++
		}
		for i, count := range p.equalizeCounts(domains[:end], totals[largerMultipleAncestor]-p.existingMemberCounts[largerMultipleAncestor], p.getCountMultipleAtDepth(depth)) {
			result = p.appendOptimalPlacement(result, domains[i], count)
		}
		domains = domains[end:]
	}
	return result
}

// equalizeCounts divides newMemberCount among domains, adding countMultiple members at a time to those with the fewest.
func (p *singleShapeProblem) equalizeCounts(domains []domainID, newMemberCount, countMultiple int) []int {
	counts := make([]int, len(domains))
	for i, domain := range domains {
		counts[i] = p.getAcceptedCountRange(domain).minCount
		newMemberCount -= counts[i]
	}
	for newMemberCount > 0 {
		leastTotal := math.MaxInt
		for i, domain := range domains {
			if counts[i] < p.getAcceptedCountRange(domain).maxCount {
				leastTotal = min(leastTotal, p.existingMemberCounts[domain]+counts[i])
			}
		}
		for i, domain := range domains {
			if newMemberCount > 0 && counts[i] < p.getAcceptedCountRange(domain).maxCount && p.existingMemberCounts[domain]+counts[i] == leastTotal {
				counts[i] += countMultiple
				newMemberCount -= countMultiple
			}
		}
	}
	return counts
}

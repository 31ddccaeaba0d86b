package topology

import "slices"

// nodeMemberCount is a number of new members on a node.
type nodeMemberCount struct {
	node  domainID
	count int
}

// getOccupiedAndEmptyChildCapacities returns the total capacity of the children of id that have existing
// members, and the positive capacities of the others, descending. The next call reuses the slice.
func (p *singleShapeProblem) getOccupiedAndEmptyChildCapacities(id domainID) (occupiedChildrenCapacity int, emptyChildCapacities []int) {
	emptyChildCapacities = p.emptyChildCapacityBuffer[:0]
	for _, child := range p.tree.domains[id].children {
		capacity := p.getAcceptedCountRange(child).maxCount
		if p.existingMemberCounts[child] > 0 {
			occupiedChildrenCapacity += capacity
		} else if capacity > 0 {
			emptyChildCapacities = append(emptyChildCapacities, capacity)
		}
	}
	slices.Sort(emptyChildCapacities)
	slices.Reverse(emptyChildCapacities)
	p.emptyChildCapacityBuffer = emptyChildCapacities
	return occupiedChildrenCapacity, emptyChildCapacities
}

// countFewestChildren returns how many of descendingCapacities are needed to add up to memberCount, and
// by how much their sum exceeds it.
func countFewestChildren(descendingCapacities []int, memberCount int) (childCount, slack int) {
	for memberCount > 0 {
		memberCount -= descendingCapacities[childCount]
		childCount++
	}
	return childCount, -memberCount
}

// getFrontier returns the frontier of a domain above the nodes, from its own level down.
func (p *singleShapeProblem) getFrontier(id domainID) paretoFrontier {
	if cached, isCached := p.frontierByDomain[id]; isCached {
		return cached
	}
	childrenFrontier := p.computeChildrenFrontier(id)
	leastCount := p.getAcceptedCountRange(id).minCount
	multiple := p.getCountMultipleAtDepth(p.tree.domains[id].depth)
	existingCount := p.existingMemberCounts[id]
	result := paretoFrontier{levelCount: childrenFrontier.levelCount + 1, memberCounts: make([]int, 0, len(childrenFrontier.memberCounts))}
	result.flattenedCosts = make([]int32, 0, len(childrenFrontier.memberCounts)*result.levelCount)
	for i, count := range childrenFrontier.memberCounts {
		count = roundDownToMultipleWithOffset(count, existingCount, multiple)
		if count < leastCount {
			continue
		}
		leastCount = count + 1
		var ownCost int32
		if count > 0 && existingCount == 0 {
			ownCost = 1
		}
		result.memberCounts = append(result.memberCounts, count)
		result.flattenedCosts = append(append(result.flattenedCosts, ownCost), childrenFrontier.getCost(i)...)
	}
	if p.frontierByDomain == nil {
		p.frontierByDomain = map[domainID]paretoFrontier{}
	}
	p.frontierByDomain[id] = result
	return result
}

func (p *singleShapeProblem) computeChildrenFrontier(id domainID) paretoFrontier {
	domain := &p.tree.domains[id]
	levelCount := p.tree.getNodeDepth() - domain.depth
	if levelCount == 1 {
		return p.computeNodeParentFrontier(id)
	}
	merger := frontierMerger{maxMemberCount: int(min(int64(p.newMemberCount), p.slots[id]))}
	result := newEmptyDomainSetFrontier(levelCount)
	for _, child := range domain.children {
		if p.getAcceptedCountRange(child).maxCount > 0 {
			result = merger.mergeFrontiers(p.getFrontier(child), result)
		}
	}
	return result
}

// computeNodeParentFrontier needs no knapsack: the largest nodes go first.
func (p *singleShapeProblem) computeNodeParentFrontier(parent domainID) paretoFrontier {
	totalCapacity, capacities := p.getOccupiedAndEmptyChildCapacities(parent)
	maxLength := min(len(capacities), p.newMemberCount) + 1
	result := paretoFrontier{levelCount: 1, memberCounts: make([]int, 0, maxLength), flattenedCosts: make([]int32, 0, maxLength)}
	for addedNodeCount := 0; ; addedNodeCount++ {
		result.memberCounts = append(result.memberCounts, min(totalCapacity, p.newMemberCount))
		result.flattenedCosts = append(result.flattenedCosts, int32(addedNodeCount))
		if totalCapacity >= p.newMemberCount || addedNodeCount == len(capacities) {
			return result
		}
		totalCapacity += capacities[addedNodeCount]
	}
}

// computeSuffixFrontiers returns the children of id that an optimal placement of count
// members may use, and for each index the frontier of the children from there on.
//
// The fewest children follow from sorting. An entry is pruned if even the largest
// children cannot complete it within that number, so no optimum is lost.
func (p *singleShapeProblem) computeSuffixFrontiers(id domainID, count int) (children []domainID, suffixFrontiers []paretoFrontier) {
	occupiedChildrenCapacity, capacities := p.getOccupiedAndEmptyChildCapacities(id)
	childCount, _ := countFewestChildren(capacities, count-occupiedChildrenCapacity)
	merger := frontierMerger{maxMemberCount: count, minMemberCountByAddedDomainCount: make([]int, childCount+1)}
	merger.minMemberCountByAddedDomainCount[childCount] = count - occupiedChildrenCapacity
	for i := range childCount {
		merger.minMemberCountByAddedDomainCount[childCount-i-1] = merger.minMemberCountByAddedDomainCount[childCount-i] - capacities[i]
	}
	domain := &p.tree.domains[id]
	for _, child := range domain.children {
		if capacity := p.getAcceptedCountRange(child).maxCount; capacity > 0 && (p.existingMemberCounts[child] > 0 || !merger.shouldPruneEntry(capacity, 1)) {
			children = append(children, child)
		}
	}
	suffixFrontiers = make([]paretoFrontier, len(children)+1)
	suffixFrontiers[len(children)] = newEmptyDomainSetFrontier(p.tree.getNodeDepth() - domain.depth)
	for i, child := range slices.Backward(children) {
		suffixFrontiers[i] = merger.mergeFrontiers(p.getFrontier(child), suffixFrontiers[i+1])
	}
	return children, suffixFrontiers
}

// computeLeastCost returns the cost, at the levels below id, of count members that fit in id.
func (p *singleShapeProblem) computeLeastCost(id domainID, count int) addedDomainCountsByLevel {
	if p.tree.domains[id].depth == p.tree.getNodeDepth()-1 {
		occupiedChildrenCapacity, capacities := p.getOccupiedAndEmptyChildCapacities(id)
		childCount, _ := countFewestChildren(capacities, count-occupiedChildrenCapacity)
		return addedDomainCountsByLevel{int32(childCount)}
	}
	_, suffixFrontiers := p.computeSuffixFrontiers(id, count)
	return suffixFrontiers[0].findLeastCost(count)
}

// appendOptimalPlacement appends, in path order, the placement of count members in id that has the
// least cost, and among those gives the most members to the first children.
func (p *singleShapeProblem) appendOptimalPlacement(result []nodeMemberCount, id domainID, count int) []nodeMemberCount {
	switch depth := p.tree.domains[id].depth; {
	case count == 0:
		return result
	case depth == p.tree.getNodeDepth():
		return append(result, nodeMemberCount{id, count})
	case depth == p.tree.getNodeDepth()-1:
		return p.appendFewestNodesPlacement(result, id, count)
	}
	children, suffixFrontiers := p.computeSuffixFrontiers(id, count)
	minCountForLaterChildren := p.sumAcceptedCountRanges(children).minCount
	for i, child := range children {
		minCountForLaterChildren -= p.getAcceptedCountRange(child).minCount
		leastCost := suffixFrontiers[i].findLeastCost(count)
		childFrontier := p.getFrontier(child)
		for entryIndex, capacity := range slices.Backward(childFrontier.memberCounts) {
			childMemberCount := min(capacity, count-minCountForLaterChildren)
			restCost := suffixFrontiers[i+1].findLeastCost(count - childMemberCount)
			if restCost != nil && compareCostSum(childFrontier.getCost(entryIndex), restCost, leastCost) == 0 {
				result = p.appendOptimalPlacement(result, child, childMemberCount)
				count -= childMemberCount
				break
			}
		}
	}
	return result
}

// appendFewestNodesPlacement is appendOptimalPlacement for a parent of nodes. It starts from the largest
// nodes, and in path order exchanges the smallest of those still ahead for the current
// node while the slack covers the difference.
func (p *singleShapeProblem) appendFewestNodesPlacement(result []nodeMemberCount, parent domainID, count int) []nodeMemberCount {
	occupiedChildrenCapacity, capacities := p.getOccupiedAndEmptyChildCapacities(parent)
	newNodeCount, slack := countFewestChildren(capacities, count-occupiedChildrenCapacity)
	unmatchedCapacities := capacities[:newNodeCount]
	nodes := p.tree.domains[parent].children
	minCountForLaterNodes := p.sumAcceptedCountRanges(nodes).minCount
	for _, node := range nodes {
		accepted := p.getAcceptedCountRange(node)
		if p.existingMemberCounts[node] == 0 {
			if len(unmatchedCapacities) == 0 || unmatchedCapacities[len(unmatchedCapacities)-1]-accepted.maxCount > slack {
				continue
			}
			index := slices.Index(unmatchedCapacities, accepted.maxCount)
			if index < 0 {
				index = len(unmatchedCapacities) - 1
			}
			slack -= unmatchedCapacities[index] - accepted.maxCount
			unmatchedCapacities = slices.Delete(unmatchedCapacities, index, index+1)
		}
		minCountForLaterNodes -= accepted.minCount
		if placedCount := min(accepted.maxCount, count-minCountForLaterNodes); placedCount > 0 {
			result = append(result, nodeMemberCount{node, placedCount})
			count -= placedCount
		}
	}
	return result
}

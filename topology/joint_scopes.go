package topology

import (
	"cmp"
	"slices"
)

// placementGoal selects how many members and children of each group a backtrackingSearch places.
type placementGoal int

const (
	placeAll placementGoal = iota
	placeMinimum
)

// countChildrenOrMembersToPlace returns the number of children of g to place, or else of its pending members.
func (g *compiledGroup) countChildrenOrMembersToPlace(goal placementGoal) int {
	switch {
	case g.hasChildren() && goal == placeAll:
		return len(g.placeableChildren)
	case g.hasChildren():
		return g.minChildCount
	case goal == placeAll:
		return g.maxMembersToPlace
	}
	return g.minMembersToPlace
}

// computeMinSlotsByShape returns, by shape index, a lower bound on the slots that g needs for goal.
func (s *Search) computeMinSlotsByShape(g *compiledGroup, goal placementGoal) []int {
	demands := make([]int, len(s.shapes))
	targetCount := g.countChildrenOrMembersToPlace(goal)
	for _, shape := range g.pendingShapes {
		demands[shape.shapeIndex] = max(targetCount-(g.subtreePendingMemberCount-len(shape.members)), 0)
	}
	if !g.hasChildren() {
		return demands
	}
	demandsByShape := make([][]int, len(s.shapes))
	for _, child := range g.placeableChildren {
		for shapeIndex, demand := range s.computeMinSlotsByShape(child, goal) {
			demandsByShape[shapeIndex] = append(demandsByShape[shapeIndex], demand)
		}
	}
	for shapeIndex, childDemands := range demandsByShape {
		slices.Sort(childDemands)
		for _, demand := range childDemands[:targetCount] {
			demands[shapeIndex] += demand
		}
	}
	return demands
}

// childSlotRequirement is a lower bound on what some children need: minSlotCount slots of a
// shape in one domain at depth.
type childSlotRequirement struct {
	shapeIndex   int
	depth        int
	minSlotCount int
}

// countChildrenByMinRequirement returns how many children of g need at least each childSlotRequirement that occurs.
func (j *backtrackingSearch) countChildrenByMinRequirement(g *compiledGroup) map[childSlotRequirement]int {
	exactCounts := map[childSlotRequirement]int{}
	for _, child := range g.placeableChildren {
		for shapeIndex, demand := range j.search.computeMinSlotsByShape(child, j.goal) {
			if demand > 0 && child.requiredDepth > 0 {
				exactCounts[childSlotRequirement{shapeIndex, child.requiredDepth, demand}]++
			}
		}
	}
	counts := make(map[childSlotRequirement]int, len(exactCounts))
	for requirement := range exactCounts {
		for other, count := range exactCounts {
			if other.shapeIndex == requirement.shapeIndex && other.depth >= requirement.depth && other.minSlotCount >= requirement.minSlotCount {
				counts[requirement] += count
			}
		}
	}
	return counts
}

// mayFitChildren is a necessary condition: a domain with n slots takes at most n/minSlotCount
// children with a given requirement, and only optionalChildCount children may be left out.
func (j *backtrackingSearch) mayFitChildren(scope domainID, childCountsByRequirement map[childSlotRequirement]int, optionalChildCount int) bool {
	for requirement, childCount := range childCountsByRequirement {
		slots := j.remainingSlotsByShape[requirement.shapeIndex]
		var maxChildCount int64
		for _, id := range j.tree.appendDescendantsAtDepthOrSelf(nil, scope, requirement.depth) {
			maxChildCount += slots[id] / int64(requirement.minSlotCount)
		}
		if maxChildCount < int64(childCount-optionalChildCount) {
			return false
		}
	}
	return true
}

// filterAndSortDomains removes the domains, all of one depth, whose slots cannot suffice for g, and
// sorts the others by the criteria for the shape with the most members.
func (j *backtrackingSearch) filterAndSortDomains(g *compiledGroup, domains []domainID) []domainID {
	demands := j.search.computeMinSlotsByShape(g, j.goal)
	maxDemandShapeIndex := 0
	for shapeIndex, demand := range demands {
		if demand == 0 {
			continue
		}
		slots := j.refreshAndGetRemainingSlots(shapeIndex)
		domains = slices.DeleteFunc(domains, func(id domainID) bool { return slots[id] < int64(demand) })
		if cmp.Or(cmp.Compare(demand, demands[maxDemandShapeIndex]), cmp.Compare(j.search.shapes[maxDemandShapeIndex], j.search.shapes[shapeIndex])) > 0 {
			maxDemandShapeIndex = shapeIndex
		}
	}
	if g.hasChildren() && len(domains) > 0 {
		childCountsByRequirement := j.countChildrenByMinRequirement(g)
		for requirement := range childCountsByRequirement {
			j.refreshAndGetRemainingSlots(requirement.shapeIndex)
		}
		optionalChildCount := len(g.placeableChildren) - g.countChildrenOrMembersToPlace(j.goal)
		domains = slices.DeleteFunc(domains, func(id domainID) bool { return !j.mayFitChildren(id, childCountsByRequirement, optionalChildCount) })
	}
	if len(domains) < 2 || demands[maxDemandShapeIndex] == 0 {
		return domains
	}
	problem := j.newSingleShapeProblem(g, maxDemandShapeIndex, nil)
	problem.newMemberCount = demands[maxDemandShapeIndex]
	candidates := make([]*domainCandidate, len(domains))
	for i, id := range domains {
		candidates[i] = &domainCandidate{enclosingDomain: id}
	}
	slices.SortStableFunc(candidates, problem.compareCandidates)
	for i, candidate := range candidates {
		domains[i] = candidate.enclosingDomain
	}
	return domains
}

// newSingleShapeProblem returns the placement of one shape of g in the current state.
func (j *backtrackingSearch) newSingleShapeProblem(g *compiledGroup, shapeIndex int, countMultipleByDepth []int) *singleShapeProblem {
	problem := &singleShapeProblem{tree: j.tree, group: g, slots: j.refreshAndGetRemainingSlots(shapeIndex), existingMemberCounts: j.boundAndPlacedMemberCountsByGroup[g.index], countMultipleByDepth: countMultipleByDepth}
	ancestorGroup := g.parent
	for ancestorGroup != nil && ancestorGroup.preferredDepth == ancestorGroup.requiredDepth {
		ancestorGroup = ancestorGroup.parent
	}
	if ancestorGroup != nil {
		problem.compareAncestorGroupLocality = func(a, b domainID) int { return j.compareAncestorGroupLocality(ancestorGroup, problem.slots, a, b) }
	}
	return problem
}

// compareAncestorGroupLocality keeps the children of ancestorGroup in few domains of its preferred level: a
// domain that it already uses goes first, and then the one with the most slots.
func (j *backtrackingSearch) compareAncestorGroupLocality(ancestorGroup *compiledGroup, slots slotTable, a, b domainID) int {
	placedMemberCounts := j.boundAndPlacedMemberCountsByGroup[ancestorGroup.index]
	for depth := ancestorGroup.requiredDepth + 1; depth <= min(ancestorGroup.preferredDepth, j.tree.domains[a].depth, j.tree.domains[b].depth); depth++ {
		ancestorA, ancestorB := j.tree.findAncestorOrSelf(a, depth), j.tree.findAncestorOrSelf(b, depth)
		order := cmp.Compare(min(placedMemberCounts[ancestorB], 1), min(placedMemberCounts[ancestorA], 1))
		if order == 0 && placedMemberCounts[ancestorA] == 0 {
			order = cmp.Compare(slots[ancestorB], slots[ancestorA])
		}
		if order != 0 {
			return order
		}
	}
	return 0
}

// areDomainsInterchangeable reports whether the rest of the search has the same outcome if g takes
// domain a as if it takes b. With one shape, no multiples and no finer required level,
// only the slot counts of sibling domains matter.
func (j *backtrackingSearch) areDomainsInterchangeable(g *compiledGroup, a, b domainID) bool {
	if !j.hasOneShapeWithoutCountMultiples || g.requiredDepth < j.maxRequiredDepth || j.tree.domains[a].parent != j.tree.domains[b].parent {
		return false
	}
	boundMemberCounts := j.search.groups[0].boundMemberCountsByDomain
	slots := j.refreshAndGetRemainingSlots(0)
	return slots[a] == slots[b] && boundMemberCounts[a] == 0 && boundMemberCounts[b] == 0
}

package topology

import (
	"cmp"
	"slices"
)

// hasReachedMinimum reports whether g has reached its minimum in the current state.
func (j *backtrackingSearch) hasReachedMinimum(g *compiledGroup) bool {
	if !g.hasChildren() {
		return j.countNewMembers(g) >= g.minMembersToPlace
	}
	missingCount := g.minChildCount
	for _, child := range g.placeableChildren {
		if j.hasReachedMinimum(child) {
			missingCount--
		}
	}
	return missingCount <= 0
}

// selectRequiredLevelDomain returns the domain in scope that the members of g fix, or noDomain.
// If g has no member in the tree, it returns the domain with the most slots.
func (j *backtrackingSearch) selectRequiredLevelDomain(g *compiledGroup, scope domainID) domainID {
	domains := j.search.listEligibleDomains(g, j.boundAndPlacedMemberCountsByGroup[g.index], scope, g.requiredDepth)
	if len(domains) == 0 {
		return noDomain
	}
	slots := j.refreshAndGetRemainingSlots(0)
	return slices.MaxFunc(domains, func(a, b domainID) int { return cmp.Compare(slots[a], slots[b]) })
}

// placeOptionalChildren adds the minimum of each optional descendant of g that still fits.
func (j *backtrackingSearch) placeOptionalChildren(g *compiledGroup, scope domainID) {
	if !g.hasChildren() {
		return
	}
	j.isExhaustivePass = false
	scope = j.selectRequiredLevelDomain(g, scope)
	if scope == noDomain {
		return
	}
	for _, child := range g.placeableChildren {
		if j.hasReachedMinimum(child) || j.runWithHalfOfRemainingBacktracks(0, func() bool { return j.placeGroup(child, scope, nil) }) {
			j.placeOptionalChildren(child, scope)
		}
	}
}

// placeSurplusMembers adds the members beyond the minimum that still fit to g and its descendants.
func (j *backtrackingSearch) placeSurplusMembers(g *compiledGroup, scope domainID) {
	if !j.hasReachedMinimum(g) || j.countNewMembers(g) == g.subtreePendingMemberCount {
		return
	}
	if len(g.pendingShapes) == 1 {
		j.redoPlacementWithMoreMembers(g, scope)
		return
	}
	scope = j.selectRequiredLevelDomain(g, scope)
	if scope == noDomain {
		return
	}
	for _, child := range g.placeableChildren {
		j.placeSurplusMembers(child, scope)
	}
	for _, shape := range g.pendingShapes {
		remainingCount := len(shape.members)
		for _, placement := range j.undoLog {
			if placement.group == g && placement.shapeIndex == shape.shapeIndex {
				remainingCount -= placement.count
			}
		}
		problem := j.newSingleShapeProblem(g, shape.shapeIndex, g.countMultipleByDepth)
		if best, isFound := problem.chooseDomainAndSetMemberCount([]domainID{scope}, 1, remainingCount); isFound {
			j.pushOptimalPlacements(problem, shape.shapeIndex, best)
		}
	}
}

// redoPlacementWithMoreMembers places a group with one shape anew if more of its members fit.
// Adding to its minimum would not do, since best fit put that in the tightest domain.
func (j *backtrackingSearch) redoPlacementWithMoreMembers(g *compiledGroup, scope domainID) {
	shapeIndex := g.pendingShapes[0].shapeIndex
	placedCount := j.countNewMembers(g)
	undoLogLength := len(j.undoLog)
	for _, placement := range j.undoLog[:undoLogLength] {
		if placement.group == g {
			placement.count = -placement.count
			j.pushPlacement(placement)
		}
	}
	problem := j.newSingleShapeProblem(g, shapeIndex, g.countMultipleByDepth)
	best, isFound := problem.chooseDomainAndSetMemberCount(j.search.listEligibleDomains(g, g.boundMemberCountsByDomain, scope, g.requiredDepth), placedCount+1, g.maxMembersToPlace)
	if isFound {
		j.pushOptimalPlacements(problem, shapeIndex, best)
	} else {
		j.undoToLogLength(undoLogLength)
	}
}

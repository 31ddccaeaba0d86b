package topology

import "slices"

// shapeMemberCount is a positive number of members of one shape to place.
type shapeMemberCount struct {
	shapeIndex int
	count      int
}

// chooseShapeCountsAndPlace divides remainingMemberCount among the shapes of g that chosenCounts does not cover
// yet, and places them. Shapes with few members, such as a leader, are the last to be left out.
func (j *backtrackingSearch) chooseShapeCountsAndPlace(g *compiledGroup, scope domainID, chosenCounts []int, remainingMemberCount int, next continuation) bool {
	if len(chosenCounts) == len(g.pendingShapes) {
		var shapeCounts []shapeMemberCount
		for i, count := range chosenCounts {
			if count > 0 {
				shapeCounts = append(shapeCounts, shapeMemberCount{g.pendingShapes[i].shapeIndex, count})
			}
		}
		// The last shape completes the multiples, so then it must be the largest.
		if !j.isExhaustivePass && g.countMultipleByDepth == nil {
			slices.Reverse(shapeCounts)
		}
		return j.placeShapeMembers(g, scope, shapeCounts, next)
	}
	getMaxShapeMemberCount := func(shape pendingShapeMembers) int {
		return int(min(int64(len(shape.members)), j.refreshAndGetRemainingSlots(shape.shapeIndex)[scope]))
	}
	leastCount := remainingMemberCount
	for _, shape := range g.pendingShapes[len(chosenCounts)+1:] {
		leastCount -= getMaxShapeMemberCount(shape)
	}
	mostCount := min(getMaxShapeMemberCount(g.pendingShapes[len(chosenCounts)]), remainingMemberCount)
	for count := mostCount; count >= max(leastCount, 0); count-- {
		if count < mostCount && !j.tryConsumeBacktrack() {
			return false
		}
		if j.chooseShapeCountsAndPlace(g, scope, append(chosenCounts, count), remainingMemberCount-count, next) {
			return true
		}
	}
	return false
}

// placeShapeMembers places the members of shapeCounts in order. Earlier ones count as bound members for later ones.
func (j *backtrackingSearch) placeShapeMembers(g *compiledGroup, scope domainID, shapeCounts []shapeMemberCount, next continuation) bool {
	if len(shapeCounts) == 0 {
		return next.placeRest()
	}
	shapeCount := shapeCounts[0]
	isLast := len(shapeCounts) == 1
	if j.isExhaustivePass && (!isLast || next != nil) {
		return j.tryAllNodeDistributions(g, scope, shapeCount, func() bool {
			if isLast && !j.newSingleShapeProblem(g, shapeCount.shapeIndex, g.countMultipleByDepth).getAcceptedCountRange(scope).containsCount(0) {
				return false
			}
			return j.placeShapeMembers(g, scope, shapeCounts[1:], next)
		})
	}
	var countMultipleByDepth []int
	if isLast {
		countMultipleByDepth = g.countMultipleByDepth
	}
	problem := j.newSingleShapeProblem(g, shapeCount.shapeIndex, countMultipleByDepth)
	best, isFound := problem.chooseDomainAndSetMemberCount([]domainID{scope}, shapeCount.count, shapeCount.count)
	if !isFound {
		return false
	}
	undoLogLength := len(j.undoLog)
	j.pushOptimalPlacements(problem, shapeCount.shapeIndex, best)
	if j.placeShapeMembers(g, scope, shapeCounts[1:], next) {
		return true
	}
	j.undoToLogLength(undoLogLength)
	return false
}

// tryAllNodeDistributions tries every distribution of shapeCount over the nodes of scope.
func (j *backtrackingSearch) tryAllNodeDistributions(g *compiledGroup, scope domainID, shapeCount shapeMemberCount, next continuation) bool {
	slots := j.refreshAndGetRemainingSlots(shapeCount.shapeIndex)
	var nodeSlotCounts []nodeMemberCount
	for _, node := range j.tree.appendDescendantsAtDepthOrSelf(nil, scope, j.tree.getNodeDepth()) {
		if slots[node] > 0 {
			nodeSlotCounts = append(nodeSlotCounts, nodeMemberCount{node, int(slots[node])})
		}
	}
	// slack is the number of slots in nodeSlotCounts that may stay unused.
	var placeFrom func(nodeSlotCounts []nodeMemberCount, memberCount int, slack int64) bool
	placeFrom = func(nodeSlotCounts []nodeMemberCount, memberCount int, slack int64) bool {
		if memberCount == 0 {
			return next()
		}
		undoLogLength := len(j.undoLog)
		isFirst := true
		for i := 0; slack >= 0; i++ {
			capacity := nodeSlotCounts[i].count
			for count := min(capacity, memberCount); count > 0 && int64(capacity-count) <= slack; count-- {
				if !isFirst && !j.tryConsumeBacktrack() {
					return false
				}
				isFirst = false
				j.pushPlacement(groupShapeNodePlacement{g, shapeCount.shapeIndex, nodeMemberCount{nodeSlotCounts[i].node, count}})
				if placeFrom(nodeSlotCounts[i+1:], memberCount-count, slack-int64(capacity-count)) {
					return true
				}
				j.undoToLogLength(undoLogLength)
			}
			slack -= int64(capacity)
		}
		return false
	}
	return placeFrom(nodeSlotCounts, shapeCount.count, slots[scope]-int64(shapeCount.count))
}

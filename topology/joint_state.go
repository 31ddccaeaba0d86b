package topology

import (
	"encoding/binary"
	"maps"
	"slices"
)

// backtrackingState has the members placed so far by a backtrackingSearch, and the slots that they leave.
type backtrackingState struct {
	search *Search
	// remainingSlotsByShape has a private table for each shape. Read it through refreshAndGetRemainingSlots.
	remainingSlotsByShape []slotTable
	// staleNodesByShape has, for each shape, the nodes whose slots must be recomputed.
	staleNodesByShape []map[domainID]struct{}
	// placedMemberCountsByNodeAndShape has the placed members of each node, by shape index.
	placedMemberCountsByNodeAndShape map[domainID][]int
	// boundAndPlacedMemberCountsByGroup counts the bound and placed members, by group index.
	boundAndPlacedMemberCountsByGroup []domainCounts
	// undoLog is the undo log. An entry with a negative count removes members.
	undoLog []groupShapeNodePlacement
}

// slotsWithOtherShapesKey identifies a call of Request.CountRemainingSlots.
type slotsWithOtherShapesKey struct {
	node       domainID
	shapeIndex int
	// encodedOtherShapeCounts has the shape indexes and counts as varints.
	encodedOtherShapeCounts string
}

func newBacktrackingState(s *Search) backtrackingState {
	state := backtrackingState{search: s, placedMemberCountsByNodeAndShape: map[domainID][]int{}}
	for _, table := range s.slotsByShape {
		state.remainingSlotsByShape = append(state.remainingSlotsByShape, slices.Clone(table))
		state.staleNodesByShape = append(state.staleNodesByShape, map[domainID]struct{}{})
	}
	for _, g := range s.groups {
		state.boundAndPlacedMemberCountsByGroup = append(state.boundAndPlacedMemberCountsByGroup, maps.Clone(g.boundMemberCountsByDomain))
	}
	return state
}

func (state *backtrackingState) pushPlacement(placement groupShapeNodePlacement) {
	state.undoLog = append(state.undoLog, placement)
	state.applyPlacement(placement, placement.count)
}

// undoToLogLength reverts the placements in undoLog from index logLength on.
func (state *backtrackingState) undoToLogLength(logLength int) {
	for _, placement := range state.undoLog[logLength:] {
		state.applyPlacement(placement, -placement.count)
	}
	state.undoLog = state.undoLog[:logLength]
}

func (state *backtrackingState) applyPlacement(placement groupShapeNodePlacement, memberCountDelta int) {
	memberCountsByShape := state.placedMemberCountsByNodeAndShape[placement.node]
	if memberCountsByShape == nil {
		memberCountsByShape = make([]int, len(state.remainingSlotsByShape))
		state.placedMemberCountsByNodeAndShape[placement.node] = memberCountsByShape
	}
	memberCountsByShape[placement.shapeIndex] += memberCountDelta
	for _, stale := range state.staleNodesByShape {
		stale[placement.node] = struct{}{}
	}
	for g := placement.group; g != nil; g = g.parent {
		state.boundAndPlacedMemberCountsByGroup[g.index].addToNodeAndAncestors(state.search.tree, placement.node, memberCountDelta)
	}
}

// countNewMembers returns the new members of g and its descendants.
func (state *backtrackingState) countNewMembers(g *compiledGroup) int {
	return state.boundAndPlacedMemberCountsByGroup[g.index][rootID] - g.boundMemberCountsByDomain[rootID]
}

// listMergedPlacements returns undoLog with the entries of each group, shape and node summed.
func (state *backtrackingState) listMergedPlacements() []groupShapeNodePlacement {
	var placements []groupShapeNodePlacement
	indexes := map[groupShapeNodePlacement]int{}
	for _, entry := range state.undoLog {
		key := entry
		key.count = 0
		index, isKnown := indexes[key]
		if !isKnown {
			index = len(placements)
			indexes[key] = index
			placements = append(placements, key)
		}
		placements[index].count += entry.count
	}
	return slices.DeleteFunc(placements, func(placement groupShapeNodePlacement) bool { return placement.count == 0 })
}

// refreshAndGetRemainingSlots returns the remaining slots of a shape. The table is valid until the next change.
func (state *backtrackingState) refreshAndGetRemainingSlots(shapeIndex int) slotTable {
	table := state.remainingSlotsByShape[shapeIndex]
	stale := state.staleNodesByShape[shapeIndex]
	if len(stale) == 0 {
		return table
	}
	for _, node := range slices.Sorted(maps.Keys(stale)) {
		memberCountsByShape := state.placedMemberCountsByNodeAndShape[node]
		slots := state.search.countSlotsWithOtherShapes(node, shapeIndex, memberCountsByShape)
		state.search.tree.setNodeSlotsAndUpdateAncestors(table, node, slots-memberCountsByShape[shapeIndex])
	}
	clear(stale)
	return table
}

// countSlotsWithOtherShapes returns the slots of a shape on node beside the other shapes of memberCountsByShape.
func (s *Search) countSlotsWithOtherShapes(node domainID, shapeIndex int, memberCountsByShape []int) int {
	slots := int(s.slotsByShape[shapeIndex][node])
	if slots == 0 {
		return 0
	}
	var others []ShapeCount
	var encodedOthers []byte
	usedFraction := 0.0
	for otherIndex, count := range memberCountsByShape {
		if otherIndex != shapeIndex && count > 0 {
			others = append(others, ShapeCount{Shape: s.shapes[otherIndex], Count: count})
			encodedOthers = binary.AppendUvarint(binary.AppendUvarint(encodedOthers, uint64(otherIndex)), uint64(count))
			usedFraction += float64(count) / float64(s.slotsByShape[otherIndex][node])
		}
	}
	if len(others) == 0 {
		return slots
	}
	if s.request.CountRemainingSlots == nil {
		const roundingTolerance = 1e-9
		return int(float64(slots)*(1-usedFraction) + roundingTolerance)
	}
	key := slotsWithOtherShapesKey{node, shapeIndex, string(encodedOthers)}
	slotsWithOtherShapes, isCached := s.slotsWithOtherShapesCache[key]
	if !isCached {
		slotsWithOtherShapes = s.request.CountRemainingSlots(s.tree.domains[node].name, s.shapes[shapeIndex], others)
		if s.slotsWithOtherShapesCache == nil {
			s.slotsWithOtherShapesCache = map[slotsWithOtherShapesKey]int{}
		}
		s.slotsWithOtherShapesCache[key] = slotsWithOtherShapes
	}
	return min(slots, max(slotsWithOtherShapes, 0))
}

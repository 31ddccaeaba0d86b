package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A Search yields the assignments of one gang, at most one for each required domain, best
// first. It reads its Tree and its Request, so neither may change while it is in use.
// It is not safe for concurrent use.
type Search struct {
	tree    *Tree
	request Request
	// groups is in the order of the request, so the outermost is first.
	groups             []*compiledGroup
	shapes             []string
	shapeIndexesByName map[string]int
	// slotsByShape has a table for each shape, which is the tree's own unless isSlotTableCloned is set.
	slotsByShape      []slotTable
	isSlotTableCloned []bool
	// returnedRequiredDomains has the required domains that Next has returned, in order.
	returnedRequiredDomains []domainID
	// shouldRetryLastDomainOnSetSlots is true if the next SetSlots call makes the last of
	// returnedRequiredDomains eligible again.
	shouldRetryLastDomainOnSetSlots bool
	slotsWithOtherShapesCache       map[slotsWithOtherShapesKey]int
}

// groupShapeNodePlacement is a number of new members of one shape of a group on a node.
type groupShapeNodePlacement struct {
	group      *compiledGroup
	shapeIndex int
	nodeMemberCount
}

// FindAssignment returns the best assignment for request. It is [Tree.NewSearch] and then [Search.Next].
func (t *Tree) FindAssignment(request Request) (*Assignment, error) {
	search, err := t.NewSearch(request)
	if err != nil {
		return nil, err
	}
	return search.Next()
}

// NewSearch validates request. An invalid group gives an [*InputError].
func (t *Tree) NewSearch(request Request) (*Search, error) {
	if request.MaxBacktracks < 0 {
		return nil, &InputError{Group: request.Group.Name, Field: "MaxBacktracks", Detail: fmt.Sprintf("%d is negative", request.MaxBacktracks)}
	}
	s := &Search{tree: t, request: request, shapeIndexesByName: map[string]int{}}
	if _, err := s.compileGroup(&s.request.Group, nil, 1); err != nil {
		return nil, err
	}
	s.slotsByShape = make([]slotTable, len(s.shapes))
	s.isSlotTableCloned = make([]bool, len(s.shapes))
	for i, shape := range s.shapes {
		s.slotsByShape[i] = t.slotsByShape[shape]
		if s.slotsByShape[i] == nil {
			s.slotsByShape[i] = make(slotTable, len(t.domains))
		}
	}
	return s, nil
}

// SetSlots overrides the slots of shape on node for this search only, and makes the
// required domain that Next returned last eligible again. Call it when an assignment
// fails verification on a node, or to simulate an eviction.
func (s *Search) SetSlots(shape, node string, slots int) {
	shapeIndex, hasShape := s.shapeIndexesByName[shape]
	id, hasNode := s.tree.nodesByName[node]
	if !hasShape || !hasNode {
		return
	}
	if !s.isSlotTableCloned[shapeIndex] {
		s.slotsByShape[shapeIndex] = slices.Clone(s.slotsByShape[shapeIndex])
		s.isSlotTableCloned[shapeIndex] = true
	}
	s.tree.setNodeSlotsAndUpdateAncestors(s.slotsByShape[shapeIndex], id, slots)
	maps.DeleteFunc(s.slotsWithOtherShapesCache, func(key slotsWithOtherShapesKey, _ int) bool { return key.node == id })
	if s.shouldRetryLastDomainOnSetSlots {
		s.returnedRequiredDomains = s.returnedRequiredDomains[:len(s.returnedRequiredDomains)-1]
		s.shouldRetryLastDomainOnSetSlots = false
	}
}

// listEligibleDomains returns the domains at depth inside scope, or scope if it is finer,
// that contain all of existingMemberCounts and are inside a named domain of the required level of
// g.
func (s *Search) listEligibleDomains(g *compiledGroup, existingMemberCounts domainCounts, scope domainID, depth int) []domainID {
	return slices.DeleteFunc(s.tree.appendDescendantsAtDepthOrSelf(nil, scope, depth), func(id domainID) bool {
		isRequiredDomainUnnamed := g.requiredDepth > 0 && s.tree.domains[s.tree.findAncestorOrSelf(id, g.requiredDepth)].name == ""
		return isRequiredDomainUnnamed || !existingMemberCounts.isEntirelyInDomain(id)
	})
}

// Next returns the best assignment in a required domain that it has not returned yet.
// The error is a [*Rejection] or [ErrSearchLimit]. A gang without pending members gets
// an assignment without placements.
func (s *Search) Next() (*Assignment, error) {
	root := s.groups[0]
	s.shouldRetryLastDomainOnSetSlots = false
	if rejection := s.findSlotIndependentRejection(); rejection != nil {
		return nil, rejection
	}
	requiredDomains := s.listEligibleDomains(root, root.boundMemberCountsByDomain, rootID, root.requiredDepth)
	if len(s.returnedRequiredDomains) > 0 {
		returned := slices.Sorted(slices.Values(s.returnedRequiredDomains))
		requiredDomains = slices.DeleteFunc(requiredDomains, func(id domainID) bool {
			_, isReturned := slices.BinarySearch(returned, id)
			return isReturned
		})
	}
	requiredDomain, placements, err := s.placeGang(requiredDomains)
	if err != nil {
		return nil, err
	}
	if requiredDomain == noDomain {
		return nil, s.explainRejection()
	}
	s.returnedRequiredDomains = append(s.returnedRequiredDomains, requiredDomain)
	s.shouldRetryLastDomainOnSetSlots = true
	return s.buildAssignment(requiredDomain, placements), nil
}

// placeGang returns noDomain if the gang fits in none of requiredDomains.
func (s *Search) placeGang(requiredDomains []domainID) (requiredDomain domainID, placements []groupShapeNodePlacement, err error) {
	root := s.groups[0]
	switch {
	case len(requiredDomains) == 0:
		return noDomain, nil, nil
	case root.subtreePendingMemberCount == 0:
		return requiredDomains[0], nil, nil
	case len(root.pendingShapes) != 1:
		return newBacktrackingSearch(s).placeGang(requiredDomains)
	}
	problem := singleShapeProblem{tree: s.tree, group: root, slots: s.slotsByShape[0], existingMemberCounts: root.boundMemberCountsByDomain, countMultipleByDepth: root.countMultipleByDepth}
	best, isFound := problem.chooseDomainAndSetMemberCount(requiredDomains, max(root.minMembersToPlace, 1), root.maxMembersToPlace)
	if !isFound {
		return noDomain, nil, nil
	}
	for _, entry := range problem.distributeMembers(best.enclosingDomain) {
		placements = append(placements, groupShapeNodePlacement{group: root, nodeMemberCount: entry})
	}
	return best.requiredDomain, placements, nil
}

// buildAssignment gives the members of each shape to its nodes in path order.
func (s *Search) buildAssignment(requiredDomain domainID, placements []groupShapeNodePlacement) *Assignment {
	t := s.tree
	slices.SortStableFunc(placements, func(a, b groupShapeNodePlacement) int {
		return cmp.Or(cmp.Compare(a.group.index, b.group.index), t.comparePaths(a.node, b.node))
	})
	memberCountsByDomain := maps.Clone(s.groups[0].boundMemberCountsByDomain)
	for _, placement := range placements {
		memberCountsByDomain.addToNodeAndAncestors(t, placement.node, placement.count)
	}
	assignment := &Assignment{
		Placements:          make([]Placement, 0, memberCountsByDomain[rootID]-s.groups[0].boundMemberCountsByDomain[rootID]),
		RequiredDomain:      t.describeDomain(t.findAncestorOrSelf(requiredDomain, s.groups[0].requiredDepth)),
		DomainCountsByLevel: make([]int, t.getNodeDepth()),
	}
	for len(placements) > 0 {
		end := 1
		for end < len(placements) && placements[end].group == placements[0].group {
			end++
		}
		assignment.Placements = s.appendMemberPlacements(assignment.Placements, placements[:end])
		placements = placements[end:]
	}
	enclosing := rootID
	for id := range memberCountsByDomain {
		depth := t.domains[id].depth
		if depth > 0 {
			assignment.DomainCountsByLevel[depth-1]++
		}
		if depth > t.domains[enclosing].depth && memberCountsByDomain.isEntirelyInDomain(id) {
			enclosing = id
		}
	}
	assignment.EnclosingDomain = t.describeDomain(enclosing)
	return assignment
}

// appendMemberPlacements appends the members of one group in rank order.
func (s *Search) appendMemberPlacements(result []Placement, placements []groupShapeNodePlacement) []Placement {
	type memberNode struct {
		member *Member
		node   domainID
	}
	g := placements[0].group
	assigned := make([]memberNode, 0, g.subtreePendingMemberCount)
	for _, shape := range g.pendingShapes {
		members := shape.members
		for _, placement := range placements {
			if placement.shapeIndex != shape.shapeIndex {
				continue
			}
			for _, member := range members[:placement.count] {
				assigned = append(assigned, memberNode{member, placement.node})
			}
			members = members[placement.count:]
		}
	}
	if len(g.pendingShapes) > 1 {
		slices.SortStableFunc(assigned, func(a, b memberNode) int { return compareRanks(a.member, b.member) })
	}
	for _, entry := range assigned {
		result = append(result, Placement{Group: g.source.Name, Member: entry.member.Name, Node: s.tree.domains[entry.node].name})
	}
	return result
}

package topology

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// maxGroupNestingDepth bounds the nesting of groups, and so detects a cycle.
	maxGroupNestingDepth = 16
	// maxMemberCountMultiple bounds an effective multiple, so that it cannot overflow.
	maxMemberCountMultiple = 1 << 30
)

// compiledGroup is a validated Group with levels, nodes and shapes replaced by indexes.
type compiledGroup struct {
	source *Group
	parent *compiledGroup
	// index is the position in Search.groups.
	index int
	// placeableChildren has the children without hasTooFewMembersOrChildren, in the order of placement.
	placeableChildren []*compiledGroup
	// pendingShapes is sorted by ascending member count.
	pendingShapes []pendingShapeMembers

	requiredDepth int
	// preferredDepth is at least requiredDepth.
	preferredDepth int
	// countMultipleByDepth has the effective multiple by depth, or is nil if all are 1.
	countMultipleByDepth []int
	// boundMemberCountsByDomain includes the members of descendants.
	boundMemberCountsByDomain domainCounts
	peerPodCountsByDomain     domainCounts

	// minMembersToPlace and maxMembersToPlace bound the members to place, and respect multiples.
	minMembersToPlace int
	maxMembersToPlace int
	minChildCount     int
	// subtreePendingMemberCount includes the pending members of placeableChildren, recursively.
	subtreePendingMemberCount int
	// hasTooFewMembersOrChildren reports that the group has too few members or children for its minimum.
	hasTooFewMembersOrChildren bool
}

// pendingShapeMembers has the pending members of one shape in a group, in rank order.
type pendingShapeMembers struct {
	shapeIndex int
	members    []*Member
}

// domainCounts has a count for each node, and for each domain the sum over its nodes.
type domainCounts map[domainID]int

func (c domainCounts) addToNodeAndAncestors(t *Tree, node domainID, count int) {
	for id := node; id != noDomain; id = t.domains[id].parent {
		c[id] += count
		if c[id] == 0 {
			delete(c, id)
		}
	}
}

// isEntirelyInDomain reports whether the whole count is inside id.
func (c domainCounts) isEntirelyInDomain(id domainID) bool { return len(c) == 0 || c[id] == c[rootID] }

// listDomainsAtDepth returns the domains at depth that have a count, in path order.
func (c domainCounts) listDomainsAtDepth(t *Tree, depth int) []domainID {
	var ids []domainID
	for id := range c {
		if t.domains[id].depth == depth {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, t.comparePaths)
	return ids
}

func (g *compiledGroup) hasChildren() bool { return len(g.source.Children) > 0 }

func (g *compiledGroup) newInputError(field, format string, args ...any) error {
	return &InputError{Group: g.source.Name, Field: field, Detail: fmt.Sprintf(format, args...)}
}

// compileGroup appends source and its descendants to s.groups.
func (s *Search) compileGroup(source *Group, parent *compiledGroup, nestingDepth int) (*compiledGroup, error) {
	g := &compiledGroup{source: source, parent: parent, index: len(s.groups), boundMemberCountsByDomain: domainCounts{}}
	s.groups = append(s.groups, g)
	if nestingDepth > maxGroupNestingDepth {
		return nil, g.newInputError("Children", "groups are nested more than %d deep, or form a cycle", maxGroupNestingDepth)
	}
	if err := s.compileLevels(g); err != nil {
		return nil, err
	}
	for node, count := range source.PeerPodCountsByNode {
		if id, exists := s.tree.nodesByName[node]; exists && count > 0 {
			if g.peerPodCountsByDomain == nil {
				g.peerPodCountsByDomain = domainCounts{}
			}
			g.peerPodCountsByDomain.addToNodeAndAncestors(s.tree, id, min(count, maxNodeSlots))
		}
	}
	if g.hasChildren() {
		return g, s.compileChildren(g, nestingDepth)
	}
	if err := s.compileMultiples(g); err != nil {
		return nil, err
	}
	return g, s.compileMembers(g)
}

func (s *Search) compileLevels(g *compiledGroup) error {
	source := g.source
	requiredDepth, err := s.resolveLevelDepth(g, "RequiredLevel", source.RequiredLevel)
	if err != nil {
		return err
	}
	preferredDepth, err := s.resolveLevelDepth(g, "PreferredLevel", source.PreferredLevel)
	if err != nil {
		return err
	}
	if source.Unconstrained && (source.PreferredLevel != "" || source.Balance) {
		return g.newInputError("Unconstrained", "cannot be combined with PreferredLevel or Balance")
	}
	g.requiredDepth = requiredDepth
	g.preferredDepth = max(preferredDepth, requiredDepth)
	return nil
}

func (s *Search) resolveLevelDepth(g *compiledGroup, field, level string) (depth int, err error) {
	for depth := range s.tree.getNodeDepth() + 1 {
		if s.tree.getLevelName(depth) == level {
			return depth, nil
		}
	}
	return 0, g.newInputError(field, "level %q is not one of %q", level, s.tree.levels)
}

func (s *Search) compileMultiples(g *compiledGroup) error {
	if len(g.source.MemberMultiplesByLevel) == 0 {
		return nil
	}
	multiples := slices.Repeat([]int{1}, s.tree.getNodeDepth()+1)
	for _, level := range slices.Sorted(maps.Keys(g.source.MemberMultiplesByLevel)) {
		depth, err := s.resolveLevelDepth(g, "MemberMultiplesByLevel", level)
		if err != nil {
			return err
		}
		multiple := g.source.MemberMultiplesByLevel[level]
		if multiple < 1 {
			return g.newInputError("MemberMultiplesByLevel", "the multiple of level %q is %d, but must be positive", level, multiple)
		}
		for coarserDepth := range depth + 1 {
			factor := multiple / computeGCD(multiple, multiples[coarserDepth])
			if factor > maxMemberCountMultiple/multiples[coarserDepth] {
				return g.newInputError("MemberMultiplesByLevel", "the least common multiple exceeds %d", maxMemberCountMultiple)
			}
			multiples[coarserDepth] *= factor
		}
	}
	if multiples[0] > 1 {
		g.countMultipleByDepth = multiples
	}
	return nil
}

func computeGCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (s *Search) compileMembers(g *compiledGroup) error {
	source := g.source
	if source.MinCount < 0 {
		return g.newInputError("MinCount", "%d is negative", source.MinCount)
	}
	if source.MinChildCount != 0 {
		return g.newInputError("MinChildCount", "%d requires Children", source.MinChildCount)
	}
	minCount := cmp.Or(source.MinCount, len(source.Members))
	multiple := 1
	if g.countMultipleByDepth != nil {
		multiple = g.countMultipleByDepth[0]
	}
	if minCount%multiple != 0 {
		return g.newInputError("MemberMultiplesByLevel", "the minimum of %d members is not a multiple of %d", minCount, multiple)
	}
	for i := range source.Members {
		member := &source.Members[i]
		if member.Node == "" {
			s.addPendingMember(g, member)
		} else if node, exists := s.tree.nodesByName[member.Node]; exists {
			g.boundMemberCountsByDomain.addToNodeAndAncestors(s.tree, node, 1)
		}
	}
	for _, shape := range g.pendingShapes {
		slices.SortStableFunc(shape.members, compareRanks)
	}
	slices.SortFunc(g.pendingShapes, func(a, b pendingShapeMembers) int {
		return cmp.Or(cmp.Compare(len(a.members), len(b.members)), strings.Compare(s.shapes[a.shapeIndex], s.shapes[b.shapeIndex]))
	})
	boundCount := len(source.Members) - g.subtreePendingMemberCount
	if minCount > boundCount {
		g.minMembersToPlace = roundUpToMultipleWithOffset(min(minCount, len(source.Members))-boundCount, g.boundMemberCountsByDomain[rootID], multiple)
	}
	g.maxMembersToPlace = max(roundDownToMultipleWithOffset(g.subtreePendingMemberCount, g.boundMemberCountsByDomain[rootID], multiple), 0)
	g.hasTooFewMembersOrChildren = len(source.Members) < max(minCount, 1) || g.minMembersToPlace > g.maxMembersToPlace
	return nil
}

func (s *Search) addPendingMember(g *compiledGroup, member *Member) {
	shapeIndex, isKnown := s.shapeIndexesByName[member.Shape]
	if !isKnown {
		shapeIndex = len(s.shapes)
		s.shapeIndexesByName[member.Shape] = shapeIndex
		s.shapes = append(s.shapes, member.Shape)
	}
	index := slices.IndexFunc(g.pendingShapes, func(shape pendingShapeMembers) bool { return shape.shapeIndex == shapeIndex })
	if index < 0 {
		index = len(g.pendingShapes)
		g.pendingShapes = append(g.pendingShapes, pendingShapeMembers{shapeIndex: shapeIndex})
	}
	g.pendingShapes[index].members = append(g.pendingShapes[index].members, member)
	g.subtreePendingMemberCount++
}

func compareRanks(a, b *Member) int {
	switch {
	case a.Rank != nil && b.Rank != nil && *a.Rank != *b.Rank:
		return cmp.Compare(*a.Rank, *b.Rank)
	case a.Rank != nil && b.Rank == nil:
		return -1
	case a.Rank == nil && b.Rank != nil:
		return 1
	}
	return strings.Compare(a.Name, b.Name)
}

func (s *Search) compileChildren(g *compiledGroup, nestingDepth int) error {
	source := g.source
	if len(source.Members) > 0 || source.MinCount != 0 || len(source.MemberMultiplesByLevel) > 0 || source.Unconstrained || source.Balance {
		return g.newInputError("Children", "cannot be combined with Members, MinCount, MemberMultiplesByLevel, Unconstrained or Balance")
	}
	if source.MinChildCount < 0 {
		return g.newInputError("MinChildCount", "%d is negative", source.MinChildCount)
	}
	for i := range source.Children {
		child, err := s.compileGroup(&source.Children[i], g, nestingDepth+1)
		if err != nil {
			return err
		}
		for id, count := range child.boundMemberCountsByDomain {
			g.boundMemberCountsByDomain[id] += count
		}
		if !child.hasTooFewMembersOrChildren {
			g.placeableChildren = append(g.placeableChildren, child)
			g.subtreePendingMemberCount += child.subtreePendingMemberCount
		}
	}
	g.minChildCount = cmp.Or(source.MinChildCount, len(source.Children))
	g.hasTooFewMembersOrChildren = len(g.placeableChildren) < g.minChildCount
	// The most constrained child goes first: a finer level, and then more members.
	slices.SortStableFunc(g.placeableChildren, func(a, b *compiledGroup) int {
		return cmp.Or(
			cmp.Compare(b.requiredDepth, a.requiredDepth),
			cmp.Compare(b.subtreePendingMemberCount, a.subtreePendingMemberCount),
			strings.Compare(a.source.Name, b.source.Name),
		)
	})
	return nil
}

// roundUpToMultipleWithOffset returns the least number at or above count whose sum with offset is divisible by multiple.
func roundUpToMultipleWithOffset(count, offset, multiple int) int {
	return roundDownToMultipleWithOffset(count+multiple-1, offset, multiple)
}

// roundDownToMultipleWithOffset returns the greatest number at or below count whose sum with offset is
// divisible by multiple. The result may be negative.
func roundDownToMultipleWithOffset(count, offset, multiple int) int {
	return count - (count+offset)%multiple
}

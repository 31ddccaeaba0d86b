package topology_test

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/topology"
)

// referenceProblem is a gang of one shape, solved by exhaustive search.
type referenceProblem struct {
	randomTree
	group                   topology.Group
	pendingCount            int
	boundMemberCountsByNode map[string]int
}

func generateSingleShapeProblem(rng *rand.Rand) referenceProblem {
	p := referenceProblem{randomTree: generateTree(rng, 7, 3), pendingCount: 1 + rng.IntN(8), boundMemberCountsByNode: map[string]int{}}
	p.group = topology.Group{Name: "gang", Members: newMembers(p.pendingCount), PreferredLevel: p.pickLevel(rng)}
	if rng.IntN(3) == 0 {
		p.group.RequiredLevel = p.pickLevel(rng)
	}
	for range max(rng.IntN(7)-3, 0) {
		node := p.nodes[rng.IntN(len(p.nodes))]
		p.boundMemberCountsByNode[node]++
		p.group.Members = append(p.group.Members, newBoundMembers(node)...)
	}
	if rng.IntN(4) == 0 {
		p.group.PeerPodCountsByNode = map[string]int{p.nodes[rng.IntN(len(p.nodes))]: 1, p.nodes[rng.IntN(len(p.nodes))]: 2}
	}
	p.group.MinCount = 1 + rng.IntN(len(p.group.Members))
	switch rng.IntN(6) {
	case 0, 1:
		p.group.MemberMultiplesByLevel = map[string]int{p.pickLevel(rng): 2}
		p.group.MinCount = 2 * ((p.group.MinCount + 1) / 2)
	case 2:
		p.group.MemberMultiplesByLevel = map[string]int{p.pickLevel(rng): 2}
		p.group.MemberMultiplesByLevel[p.pickLevel(rng)] = 3 + rng.IntN(2)
		p.group.MinCount = 4
		if slices.Contains(slices.Collect(maps.Values(p.group.MemberMultiplesByLevel)), 3) {
			p.group.MinCount = 6
		}
	}
	return p
}

// sumNewAndBoundMemberCounts returns the counts of the new and the bound members.
func (p referenceProblem) sumNewAndBoundMemberCounts(newMemberCountsByNode map[string]int) map[string]int {
	totals := maps.Clone(p.boundMemberCountsByNode)
	for node, count := range newMemberCountsByNode {
		totals[node] += count
	}
	return totals
}

// visitValidAssignments calls visit with every valid assignment of at least one new member.
func (p referenceProblem) visitValidAssignments(visit func(newMemberCountsByNode map[string]int)) {
	newMemberCountsByNode := map[string]int{}
	var assignFrom func(nodeIndex, placedCount int)
	assignFrom = func(nodeIndex, placedCount int) {
		if nodeIndex == len(p.nodes) {
			boundCount := len(p.group.Members) - p.pendingCount
			if placedCount > 0 && placedCount+boundCount >= p.group.MinCount && p.satisfiesLevelAndMultiples(p.group, p.sumNewAndBoundMemberCounts(newMemberCountsByNode)) {
				visit(newMemberCountsByNode)
			}
			return
		}
		node := p.nodes[nodeIndex]
		assignFrom(nodeIndex+1, placedCount)
		for count := 1; count <= min(p.capacityByNode[node], p.pendingCount-placedCount); count++ {
			newMemberCountsByNode[node] = count
			assignFrom(nodeIndex+1, placedCount+count)
		}
		delete(newMemberCountsByNode, node)
	}
	assignFrom(0, 0)
}

// computeSortKey turns the documented criteria into a vector, of which the smallest is best.
func (p referenceProblem) computeSortKey(newMemberCountsByNode map[string]int) []int {
	totals := p.sumNewAndBoundMemberCounts(newMemberCountsByNode)
	nodeDepth := len(p.levels) + 1
	preferredDepth := max(p.findDepth(p.group.PreferredLevel), p.findDepth(p.group.RequiredLevel))
	var newDomainCounts []int
	enclosingDepth := 0
	for depth := 1; depth <= nodeDepth; depth++ {
		usedCount := len(sumByDomain(totals, depth))
		newDomainCounts = append(newDomainCounts, usedCount-len(sumByDomain(p.boundMemberCountsByNode, depth)))
		if usedCount == 1 {
			enclosingDepth = depth
		}
	}
	usedNode := slices.Min(slices.Collect(maps.Keys(newMemberCountsByNode)))
	enclosing := getPathPrefix(usedNode, enclosingDepth)

	key := append([]int{-sumByDomain(newMemberCountsByNode, 0)[""]}, newDomainCounts[:preferredDepth]...)
	for depth := min(enclosingDepth, preferredDepth); depth > 0; depth-- {
		key = append(key, -sumByDomain(p.group.PeerPodCountsByNode, depth)[getPathPrefix(usedNode, depth)])
	}
	key = append(key, sumByDomain(p.capacityByNode, enclosingDepth)[enclosing])
	key = append(key, newDomainCounts[preferredDepth:]...)
	for depth := 1; depth <= nodeDepth; depth++ {
		sums := sumByDomain(newMemberCountsByNode, depth)
		for _, node := range p.nodes {
			key = append(key, -sums[getPathPrefix(node, depth)])
		}
	}
	return key
}

// findBestAssignment returns nil if the gang does not fit.
func (p referenceProblem) findBestAssignment() (bestAssignment map[string]int) {
	var bestKey []int
	p.visitValidAssignments(func(newMemberCountsByNode map[string]int) {
		if bestAssignment != nil && sumByDomain(newMemberCountsByNode, 0)[""] < -bestKey[0] {
			return
		}
		if key := p.computeSortKey(newMemberCountsByNode); bestAssignment == nil || slices.Compare(key, bestKey) < 0 {
			bestAssignment, bestKey = maps.Clone(newMemberCountsByNode), key
		}
	})
	return bestAssignment
}

func TestOneShapeEqualsExhaustiveSearch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	fitCount := 0
	const caseCount = 3000
	for range caseCount {
		p := generateSingleShapeProblem(rng)
		assignment, err := newTree(t, p.levels, p.capacityByNode).FindAssignment(topology.Request{Group: p.group})
		expected := p.findBestAssignment()
		if expected == nil {
			require.ErrorAs(t, err, new(*topology.Rejection), "%+v", p)
			continue
		}
		fitCount++
		require.NoError(t, err, "%+v", p)
		require.Equal(t, expected, countByNode(assignment), "%+v", p)
		for index, count := range assignment.DomainCountsByLevel {
			require.Len(t, sumByDomain(p.sumNewAndBoundMemberCounts(expected), index+1), count, "%+v", p)
		}
	}
	require.Greater(t, fitCount, caseCount/3)
}

func TestBalanceMaximizesTheSmallestCount(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	changedCount := 0
	for range 1500 {
		p := generateSingleShapeProblem(rng)
		tree := newTree(t, p.levels, p.capacityByNode)
		unbalancedAssignment, err := tree.FindAssignment(topology.Request{Group: p.group})
		depth := max(p.findDepth(p.group.PreferredLevel), p.findDepth(p.group.RequiredLevel))
		if err != nil || len(unbalancedAssignment.EnclosingDomain.Path) > len(p.levels) {
			continue
		}
		depth = max(depth, len(unbalancedAssignment.EnclosingDomain.Path)+1)
		p.group.Balance = true
		actual := selectMemberCountsByNode(t, tree, p.group)
		domains := slices.Sorted(maps.Keys(sumByDomain(p.sumNewAndBoundMemberCounts(countByNode(unbalancedAssignment)), depth)))
		// getSmallestCount returns -1 for an assignment with other domains or another size.
		getSmallestCount := func(newMemberCountsByNode map[string]int) int {
			sums := sumByDomain(p.sumNewAndBoundMemberCounts(newMemberCountsByNode), depth)
			if sumByDomain(newMemberCountsByNode, 0)[""] != len(unbalancedAssignment.Placements) || !slices.Equal(domains, slices.Sorted(maps.Keys(sums))) {
				return -1
			}
			return slices.Min(slices.Collect(maps.Values(sums)))
		}
		expectedCount := 0
		isValid := false
		p.visitValidAssignments(func(newMemberCountsByNode map[string]int) {
			expectedCount = max(expectedCount, getSmallestCount(newMemberCountsByNode))
			isValid = isValid || maps.Equal(newMemberCountsByNode, actual)
		})
		require.True(t, isValid, "%+v: %v", p, actual)
		if len(p.group.MemberMultiplesByLevel) == 0 {
			require.Equal(t, expectedCount, getSmallestCount(actual), "%+v", p)
		}
		require.GreaterOrEqual(t, getSmallestCount(actual), getSmallestCount(countByNode(unbalancedAssignment)), "%+v", p)
		if !maps.Equal(actual, countByNode(unbalancedAssignment)) {
			changedCount++
		}
	}
	require.Greater(t, changedCount, 20)
}

func TestUnconstrainedPlacesTheMostMembers(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 1000 {
		p := generateSingleShapeProblem(rng)
		p.group.PreferredLevel = ""
		p.group.Unconstrained = true
		actual := map[string]int{}
		if assignment, err := newTree(t, p.levels, p.capacityByNode).FindAssignment(topology.Request{Group: p.group}); err == nil {
			actual = countByNode(assignment)
		}
		mostCount := 0
		isValid := len(actual) == 0
		p.visitValidAssignments(func(newMemberCountsByNode map[string]int) {
			mostCount = max(mostCount, sumByDomain(newMemberCountsByNode, 0)[""])
			isValid = isValid || maps.Equal(newMemberCountsByNode, actual)
		})
		require.True(t, isValid, "%+v: %v", p, actual)
		require.Equal(t, mostCount, sumByDomain(actual, 0)[""], "%+v", p)
	}
}

// multiShapeProblem is a gang with several shapes or with children, whose shapes compete for CPUs.
type multiShapeProblem struct {
	randomTree
	model   cpuModel
	group   topology.Group
	pending []topology.Member
}

func (p *multiShapeProblem) generateGroup(rng *rand.Rand, name string, nestingDepth int, shapes []string) topology.Group {
	group := topology.Group{Name: name}
	if rng.IntN(3) > 0 {
		group.RequiredLevel = p.pickLevel(rng)
	}
	if rng.IntN(3) == 0 {
		group.PreferredLevel = p.pickLevel(rng)
	}
	if rng.IntN(3) < 2-nestingDepth {
		for i := range 2 + rng.IntN(2) {
			group.Children = append(group.Children, p.generateGroup(rng, name+string(rune('a'+i)), nestingDepth+1, shapes))
		}
		if rng.IntN(4) == 0 {
			group.MinChildCount = 1 + rng.IntN(len(group.Children))
		}
		return group
	}
	for i := range 1 + rng.IntN(max(4-nestingDepth, 2)) {
		member := topology.Member{Name: name + string(rune('0'+i)), Shape: shapes[rng.IntN(len(shapes))]}
		if i > 0 && rng.IntN(10) == 0 {
			member.Node = p.nodes[rng.IntN(len(p.nodes))]
		} else {
			p.pending = append(p.pending, member)
		}
		group.Members = append(group.Members, member)
	}
	if rng.IntN(4) == 0 {
		group.MinCount = len(group.Members) - rng.IntN(len(group.Members))
	}
	if cmp.Or(group.MinCount, len(group.Members))%2 == 0 && rng.IntN(4) == 0 {
		group.MemberMultiplesByLevel = map[string]int{p.pickLevel(rng): 2}
	}
	return group
}

// evaluateGroup returns the member counts of group by node, and whether it reaches its
// minimum. isValid reports that no group with new members violates a constraint.
func (p *multiShapeProblem) evaluateGroup(group topology.Group, nodesByMember map[string]string) (memberCountsByNode map[string]int, reachesMinimum, hasNewMembers, isValid bool) {
	memberCountsByNode = map[string]int{}
	placedMemberOrChildCount := 0
	isValid = true
	for _, member := range group.Members {
		if node := cmp.Or(member.Node, nodesByMember[member.Name]); node != "" {
			memberCountsByNode[node]++
			placedMemberOrChildCount++
			hasNewMembers = hasNewMembers || member.Node == ""
		}
	}
	for _, child := range group.Children {
		childCounts, childReachesMinimum, childHasNewMembers, isChildValid := p.evaluateGroup(child, nodesByMember)
		for node, count := range childCounts {
			memberCountsByNode[node] += count
		}
		if childReachesMinimum {
			placedMemberOrChildCount++
		}
		hasNewMembers = hasNewMembers || childHasNewMembers
		isValid = isValid && isChildValid
	}
	reachesMinimum = placedMemberOrChildCount >= cmp.Or(group.MinCount, group.MinChildCount, len(group.Members), len(group.Children))
	return memberCountsByNode, reachesMinimum, hasNewMembers, isValid && (!hasNewMembers || reachesMinimum && p.satisfiesLevelAndMultiples(group, memberCountsByNode))
}

func (p *multiShapeProblem) isValidAssignment(nodesByMember map[string]string) bool {
	usedCPUs := map[string]int{}
	for _, member := range p.pending {
		if node := nodesByMember[member.Name]; node != "" {
			usedCPUs[node] += p.model.requestedCPUsByShape[member.Shape]
			if usedCPUs[node] > p.capacityByNode[node] {
				return false
			}
		}
	}
	_, _, hasNewMembers, isValid := p.evaluateGroup(p.group, nodesByMember)
	return hasNewMembers && isValid
}

// hasValidAssignment reports whether a valid assignment exists that leaves out at most maxOmittedCount of members.
func (p *multiShapeProblem) hasValidAssignment(members []topology.Member, nodesByMember map[string]string, freeCPUs map[string]int, maxOmittedCount int) bool {
	if len(members) == 0 {
		return p.isValidAssignment(nodesByMember)
	}
	cpuCount := p.model.requestedCPUsByShape[members[0].Shape]
	for _, node := range p.nodes {
		if freeCPUs[node] >= cpuCount {
			nodesByMember[members[0].Name] = node
			freeCPUs[node] -= cpuCount
			if p.hasValidAssignment(members[1:], nodesByMember, freeCPUs, maxOmittedCount) {
				return true
			}
			freeCPUs[node] += cpuCount
		}
	}
	delete(nodesByMember, members[0].Name)
	return maxOmittedCount > 0 && p.hasValidAssignment(members[1:], nodesByMember, freeCPUs, maxOmittedCount-1)
}

func TestBacktrackingSearchFindsAnAssignmentIfOneExists(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	fitCount, rejectedCount := 0, 0
	for fitCount+rejectedCount < 2500 {
		p := &multiShapeProblem{randomTree: generateTree(rng, 4, 5)}
		p.model = cpuModel{p.capacityByNode, map[string]int{"small": 1, "medium": 2, "large": 3}}
		p.group = p.generateGroup(rng, "g", 0, []string{"small", "medium", "large"}[:1+rng.IntN(3)])
		if len(p.pending) > 5 {
			continue
		}
		assignment, err := p.model.newTree(t, p.levels).FindAssignment(topology.Request{Group: p.group, CountRemainingSlots: p.model.countRemainingSlots})
		if rejection, isRejected := errors.AsType[*topology.Rejection](err); isRejected {
			rejectedCount++
			if rejection.Reason != topology.BoundMembersSplit {
				require.False(t, p.hasValidAssignment(p.pending, map[string]string{}, maps.Clone(p.capacityByNode), math.MaxInt), "%+v", p)
			}
			continue
		}
		require.NoError(t, err, "%+v", p)
		fitCount++
		nodesByMember := map[string]string{}
		for _, placement := range assignment.Placements {
			nodesByMember[placement.Member] = placement.Node
		}
		require.Len(t, nodesByMember, len(assignment.Placements))
		require.True(t, p.isValidAssignment(nodesByMember), "%+v: %v", p, nodesByMember)
		if len(nodesByMember) < len(p.pending) {
			require.False(t, p.hasValidAssignment(p.pending, map[string]string{}, maps.Clone(p.capacityByNode), 0), "all members fit in %+v", p)
		}
	}
	require.Greater(t, min(fitCount, rejectedCount), 500)
}

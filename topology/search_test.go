package topology_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/topology"
)

var (
	rackLevels  = []string{"rack"}
	blockLevels = []string{"block", "rack"}
)

func TestSelectOneShape(t *testing.T) {
	for _, test := range []struct {
		name            string
		levels          []string
		slots, expected map[string]int
		group           topology.Group
	}{{
		name: "fewest racks before best fit", levels: blockLevels,
		slots:    map[string]int{"x/1/n": 2, "x/2/n": 2, "x/3/n": 2, "x/4/n": 2, "y/1/n": 5, "y/2/n": 4},
		group:    topology.Group{Members: newMembers(8), RequiredLevel: "block", PreferredLevel: "rack"},
		expected: map[string]int{"y/1/n": 5, "y/2/n": 3},
	}, {
		name: "best fit without a preferred level", levels: blockLevels,
		slots:    map[string]int{"x/1/n": 5, "x/2/n": 4, "y/1/n": 3, "y/2/n": 3, "y/3/n": 2},
		group:    topology.Group{Members: newMembers(8), RequiredLevel: "block"},
		expected: map[string]int{"y/1/n": 3, "y/2/n": 3, "y/3/n": 2},
	}, {
		name: "a smaller domain that is too small", levels: rackLevels, // kueue#5375
		slots:    map[string]int{"a/n": 1, "b/n": 2},
		group:    topology.Group{Members: newMembers(2), PreferredLevel: "rack"},
		expected: map[string]int{"b/n": 2},
	}, {
		name: "an empty name is no domain", levels: rackLevels, // kubernetes#140308
		slots:    map[string]int{"/n": 2, "a/n": 9},
		group:    topology.Group{Members: newMembers(2), RequiredLevel: "rack"},
		expected: map[string]int{"a/n": 2},
	}, {
		name: "equal names in two parents are two domains", levels: blockLevels,
		slots:    map[string]int{"x/1/m": 1, "y/1/n": 1, "y/2/n": 5},
		group:    topology.Group{Members: newMembers(2), RequiredLevel: "rack"},
		expected: map[string]int{"y/2/n": 2},
	}, {
		name: "a recreated member stays in the required domain", levels: rackLevels, // koordinator#3181
		slots:    map[string]int{"a/n": 1, "b/m": 0, "b/n": 8},
		group:    topology.Group{Members: append(newMembers(1), newBoundMembers("b/m")...), RequiredLevel: "rack"},
		expected: map[string]int{"b/n": 1},
	}, {
		name: "a member on a removed node counts toward the minimum", levels: rackLevels,
		slots:    map[string]int{"a/n": 1},
		group:    topology.Group{Members: append(newMembers(1), newBoundMembers("removed")...), RequiredLevel: "rack"},
		expected: map[string]int{"a/n": 1},
	}, {
		name: "no pending member", levels: rackLevels,
		slots:    map[string]int{"a/n": 1},
		group:    topology.Group{Members: newBoundMembers("a/n"), RequiredLevel: "rack"},
		expected: map[string]int{},
	}, {
		name: "balance", levels: rackLevels,
		slots:    map[string]int{"a/n": 10, "b/n": 10},
		group:    topology.Group{Members: newMembers(12), PreferredLevel: "rack", Balance: true},
		expected: map[string]int{"a/n": 6, "b/n": 6},
	}, {
		name: "unconstrained fills the smallest nodes", levels: rackLevels,
		slots:    map[string]int{"a/m": 8, "a/n": 3, "b/m": 1, "b/n": 2},
		group:    topology.Group{Members: newMembers(4), Unconstrained: true},
		expected: map[string]int{"b/m": 1, "b/n": 2, "a/n": 1},
	}, {
		name: "attraction before best fit", levels: rackLevels,
		slots:    map[string]int{"a/n": 2, "b/m": 0, "b/n": 8},
		group:    topology.Group{Members: newMembers(2), PreferredLevel: topology.NodeLevel, PeerPodCountsByNode: map[string]int{"b/m": 1}},
		expected: map[string]int{"b/n": 2},
	}} {
		t.Run(test.name, func(t *testing.T) {
			require.Equal(t, test.expected, selectMemberCountsByNode(t, newTree(t, test.levels, test.slots), test.group))
		})
	}
}

// As text, rank 10 would precede rank 2.
func TestRanksFollowPathOrder(t *testing.T) {
	tree := newTree(t, rackLevels, map[string]int{"b/m": 1, "a/n": 1, "a/m": 1, "c/n": 1})
	members := []topology.Member{{Name: "z"}, {Name: "p10", Rank: new(10)}, {Name: "a"}, {Name: "p2", Rank: new(2)}, {Name: "p9", Rank: new(9)}}
	for i := range members {
		members[i].Shape = workerShape
	}
	assignment, err := tree.FindAssignment(topology.Request{Group: topology.Group{Name: "g", Members: members, MinCount: 2}})
	require.NoError(t, err)
	require.Equal(t, "[{g p2 a/m} {g p9 a/n} {g p10 b/m} {g a c/n}]", fmt.Sprint(assignment.Placements))
}

func newChildrenRequiringOneRack(sizes ...int) (children []topology.Group) {
	for i, size := range sizes {
		children = append(children, topology.Group{Name: fmt.Sprint("child-", i), Members: newMembers(size), RequiredLevel: "rack"})
	}
	return children
}

// selectMemberCountsByGroupAndDomain returns the member count of each group in each domain at
// depth.
func selectMemberCountsByGroupAndDomain(t *testing.T, tree *topology.Tree, group topology.Group, depth int) map[string]map[string]int {
	t.Helper()
	assignment, err := tree.FindAssignment(topology.Request{Group: group})
	require.NoError(t, err)
	memberCountsByGroupAndDomain := map[string]map[string]int{}
	for _, placement := range assignment.Placements {
		if memberCountsByGroupAndDomain[placement.Group] == nil {
			memberCountsByGroupAndDomain[placement.Group] = map[string]int{}
		}
		memberCountsByGroupAndDomain[placement.Group][getPathPrefix(placement.Node, depth)]++
	}
	return memberCountsByGroupAndDomain
}

func TestChildrenArePackedIntoRequiredDomains(t *testing.T) { // volcano#5189
	tree := newTree(t, rackLevels, map[string]int{"a/n": 5, "b/n": 4})
	expected := map[string]map[string]int{"child-0": {"a": 2}, "child-1": {"a": 3}, "child-2": {"b": 4}}
	require.Equal(t, expected, selectMemberCountsByGroupAndDomain(t, tree, topology.Group{Children: newChildrenRequiringOneRack(2, 3, 4)}, 1))

	// Best fit puts the largest child in rack b, and must backtrack.
	tree = newTree(t, rackLevels, map[string]int{"a/n": 7, "b/n": 6})
	expected = map[string]map[string]int{"child-0": {"a": 5}, "child-1": {"b": 3}, "child-2": {"b": 3}, "child-3": {"a": 2}}
	require.Equal(t, expected, selectMemberCountsByGroupAndDomain(t, tree, topology.Group{Children: newChildrenRequiringOneRack(5, 3, 3, 2)}, 1))
}

func TestChildrenUseFewDomainsOfThePreferredLevel(t *testing.T) {
	tree := newTree(t, blockLevels, map[string]int{"w/1/n": 2, "x/1/n": 2, "y/1/n": 3, "y/2/n": 3, "z/1/n": 3, "z/2/n": 3})
	assignment, err := tree.FindAssignment(topology.Request{Group: topology.Group{Children: newChildrenRequiringOneRack(2, 2, 2, 2), PreferredLevel: "block"}})
	require.NoError(t, err)
	require.Equal(t, []int{2, 4, 4}, assignment.DomainCountsByLevel)
}

func TestChildMinimumsArePlacedBeforeSurplusMembers(t *testing.T) {
	tree := newTree(t, rackLevels, map[string]int{"a/n": 6})
	children := newChildrenRequiringOneRack(6, 2, 9)
	children[0].MinCount = 2
	expected := map[string]map[string]int{"child-0": {"a": 4}, "child-1": {"a": 2}}
	require.Equal(t, expected, selectMemberCountsByGroupAndDomain(t, tree, topology.Group{Children: children, MinChildCount: 2}, 1))
}

func TestManyEqualChildrenAreRejectedWithoutSearch(t *testing.T) {
	slots := map[string]int{}
	for rack := range 70 {
		slots[fmt.Sprint(rack, "/n")] = 15
	}
	group := topology.Group{Children: newChildrenRequiringOneRack(slices.Repeat([]int{10}, 71)...)}
	_, err := newTree(t, rackLevels, slots).FindAssignment(topology.Request{Group: group, MaxBacktracks: 1})
	require.Equal(t, topology.NoJointAssignment, requireRejection(t, err).Reason)
}

func TestShapesCompeteForNodes(t *testing.T) {
	for _, test := range []struct {
		name               string
		cpusByNode         map[string]int
		leaderCPUs         int
		workerCount        int
		expectedLeaderNode string
	}{
		{"the leader takes the remainder", map[string]int{"a/1": 2, "a/2": 4, "a/3": 3}, 1, 4, "a/3"}, // kueue#13383
		{"workers fit only without the leader", map[string]int{"a/1": 4, "b/1": 6}, 1, 2, "b/1"},      // kueue#10778
		{"the last unit is used once", map[string]int{"a/1": 2, "b/1": 2, "b/2": 2}, 2, 1, "b/2"},     // kueue#11287
		{"the leader needs the largest node", map[string]int{"a/1": 4, "a/2": 2, "a/3": 2}, 4, 2, "a/1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			model := cpuModel{test.cpusByNode, map[string]int{"leader": test.leaderCPUs, workerShape: 2}}
			group := topology.Group{Members: append(newShapeMembers("leader", 1), newMembers(test.workerCount)...), RequiredLevel: "rack"}
			assignment, err := model.newTree(t, rackLevels).FindAssignment(topology.Request{Group: group, CountRemainingSlots: model.countRemainingSlots})
			require.NoError(t, err)
			require.Len(t, assignment.Placements, test.workerCount+1)
			require.Contains(t, assignment.Placements, topology.Placement{Member: "leader-0", Node: test.expectedLeaderNode})
		})
	}
}

func TestShapesShareNodesProportionallyByDefault(t *testing.T) {
	tree := newTree(t, nil, map[string]int{"n": 4})
	tree.SetSlots("leader", "n", 2)
	group := topology.Group{Members: append(newShapeMembers("leader", 1), newMembers(4)...), MinCount: 1}
	require.Equal(t, map[string]int{"n": 3}, selectMemberCountsByNode(t, tree, group))
}

func TestSingleLeaderTriesEveryNodeDespiteBacktrackLimit(t *testing.T) {
	model := cpuModel{map[string]int{}, map[string]int{"leader": 1, workerShape: 2}}
	for i := range 300 {
		model.freeCPUsByNode[fmt.Sprint(i)] = 2
	}
	group := topology.Group{Members: append(newShapeMembers("leader", 1), newMembers(300)...)}
	_, err := model.newTree(t, nil).FindAssignment(topology.Request{Group: group, CountRemainingSlots: model.countRemainingSlots, MaxBacktracks: 1})
	require.Equal(t, topology.NoJointAssignment, requireRejection(t, err).Reason)
}

func TestSearchLimitIsNotARejection(t *testing.T) {
	tree := newTree(t, rackLevels, map[string]int{"a/n": 7, "b/n": 9, "c/n": 11, "d/n": 13})
	request := topology.Request{Group: topology.Group{Children: newChildrenRequiringOneRack(6, 6, 4, 4, 4, 4, 4, 2, 2, 2)}, MaxBacktracks: 3}
	_, err := tree.FindAssignment(request)
	require.ErrorIs(t, err, topology.ErrSearchLimit)

	request.MaxBacktracks = 0
	_, err = tree.FindAssignment(request)
	require.Equal(t, topology.NoJointAssignment, requireRejection(t, err).Reason)
}

// The search changes no slots of the tree, so failed attempts leave the domain idle (KAI-Scheduler#1217).
func TestNextYieldsEachRequiredDomain(t *testing.T) {
	tree := newTree(t, rackLevels, map[string]int{"a/n": 9, "b/m": 2, "b/n": 2, "c/n": 1})
	request := topology.Request{Group: topology.Group{Members: newMembers(2), RequiredLevel: "rack"}}
	search, err := tree.NewSearch(request)
	require.NoError(t, err)
	requireNext := func(expected map[string]int) {
		t.Helper()
		assignment, err := search.Next()
		require.NoError(t, err)
		require.Equal(t, expected, countByNode(assignment))
	}
	requireNext(map[string]int{"b/m": 2})
	search.SetSlots(workerShape, "b/m", 1)
	requireNext(map[string]int{"b/n": 2})
	requireNext(map[string]int{"a/n": 2})
	_, err = search.Next()
	require.Equal(t, topology.CandidatesExhausted, requireRejection(t, err).Reason)
	search.SetSlots(workerShape, "c/n", 2)
	requireNext(map[string]int{"c/n": 2})
	require.Equal(t, map[string]int{"b/m": 2}, selectMemberCountsByNode(t, tree, request.Group))
}

func TestRejectionMessages(t *testing.T) {
	tree := newTree(t, blockLevels, map[string]int{"x/1/n": 3, "x/2/n": 5, "y/1/n": 7})
	for expected, group := range map[string]topology.Group{
		`group "g" needs 9 slots in one domain of level "block", but the best domain, "x", has 8`: {Members: newMembers(9), RequiredLevel: "block"},
		`group "g" needs 8 slots in one domain of level "block", but the best domain, "x", has 6`: {
			Members: newMembers(8), RequiredLevel: "block", MemberMultiplesByLevel: map[string]int{"rack": 2},
		},
		`group "g" needs 16 slots, but the cluster has 15`: {Members: newMembers(16)},
		`group "g" has fewer members than its minimum`:     {Members: newMembers(1), MinCount: 2},
		`group "g" requires one node, but has members bound in "x/1/x/1/n" and in "y/1/y/1/n"`: {
			Members: append(newMembers(1), newBoundMembers("y/1/n", "x/1/n")...), RequiredLevel: topology.NodeLevel,
		},
		`group "child-1" needs 8 slots in one domain of level "rack", but the best domain, "y/1", has 7`: {Children: newChildrenRequiringOneRack(1, 8)},
		`the members of group "g" do not fit together in the cluster`:                                    {Children: newChildrenRequiringOneRack(6, 6)},
	} {
		group.Name = "g"
		_, err := tree.FindAssignment(topology.Request{Group: group})
		require.EqualError(t, requireRejection(t, err), expected)
	}
}

func TestRejectionIsUnderOneKilobyte(t *testing.T) { // koordinator#3191
	longName := strings.Repeat("é\x00", 2000)
	slots := map[string]int{}
	for rack := range 2000 {
		slots[fmt.Sprint(rack, "/n")] = 1
	}
	slots[longName+"/n"] = 2
	group := topology.Group{Name: longName, Members: newMembers(3), RequiredLevel: longName}
	_, err := newTree(t, []string{longName}, slots).FindAssignment(topology.Request{Group: group})
	require.Equal(t, 2, requireRejection(t, err).BestDomainSlots)
	require.Less(t, len(err.Error()), 1024)
}

func TestInvalidGroupNamesTheField(t *testing.T) {
	cycle := []topology.Group{{Name: "g"}}
	cycle[0].Children = cycle
	for _, test := range []struct {
		group    topology.Group
		expected string
	}{
		{topology.Group{Members: newMembers(5), MemberMultiplesByLevel: map[string]int{"rack": 2}}, "MemberMultiplesByLevel: the minimum of 5 members is not a multiple of 2"}, // kueue#15277
		{topology.Group{Members: newMembers(4), MemberMultiplesByLevel: map[string]int{"rack": 4, topology.NodeLevel: 6}}, "MemberMultiplesByLevel: the minimum of 4 members is not a multiple of 12"},
		{topology.Group{MemberMultiplesByLevel: map[string]int{"rack": 0}}, `MemberMultiplesByLevel: the multiple of level "rack" is 0, but must be positive`},
		{topology.Group{MemberMultiplesByLevel: map[string]int{"rack": 1 << 20, topology.NodeLevel: 1<<20 + 1}}, "MemberMultiplesByLevel: the least common multiple exceeds 1073741824"},
		{topology.Group{RequiredLevel: "zone"}, `RequiredLevel: level "zone" is not one of ["rack"]`},
		{topology.Group{PreferredLevel: "zone"}, `PreferredLevel: level "zone" is not one of ["rack"]`},
		{topology.Group{MinCount: -1}, "MinCount: -1 is negative"},
		{topology.Group{MinChildCount: 1}, "MinChildCount: 1 requires Children"},
		{topology.Group{Unconstrained: true, Balance: true}, "Unconstrained: cannot be combined with PreferredLevel or Balance"},
		{topology.Group{Members: newMembers(1), Children: newChildrenRequiringOneRack(1)}, "Children: cannot be combined with Members, MinCount, MemberMultiplesByLevel, Unconstrained or Balance"},
		{cycle[0], "Children: groups are nested more than 16 deep, or form a cycle"},
	} {
		test.group.Name = "g"
		_, err := newTree(t, rackLevels, nil).FindAssignment(topology.Request{Group: test.group})
		require.ErrorAs(t, err, new(*topology.InputError))
		require.EqualError(t, err, `group "g": `+test.expected)
	}
}

package topology_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/topology"
)

// workerShape is the shape of the members of newMembers.
const workerShape = "worker"

// newTree returns a tree with the slots of workerShape. A node's name is its path, such
// as "block/rack/node".
func newTree(t testing.TB, levels []string, slotsByNode map[string]int) *topology.Tree {
	t.Helper()
	tree, err := topology.NewTree(levels...)
	require.NoError(t, err)
	for node, slots := range slotsByNode {
		require.NoError(t, tree.SetNode(node, strings.Split(node, "/")[:len(levels)]))
		tree.SetSlots(workerShape, node, slots)
	}
	return tree
}

func newShapeMembers(shape string, count int) []topology.Member {
	members := make([]topology.Member, count)
	for i := range members {
		members[i] = topology.Member{Name: fmt.Sprint(shape, "-", i), Shape: shape}
	}
	return members
}

func newMembers(count int) []topology.Member { return newShapeMembers(workerShape, count) }

func newBoundMembers(nodes ...string) (members []topology.Member) {
	for i, node := range nodes {
		members = append(members, topology.Member{Name: fmt.Sprint("bound-", i), Node: node})
	}
	return members
}

// getPathPrefix returns the domain at depth of a node that is named by its path.
func getPathPrefix(node string, depth int) string {
	return strings.Join(strings.Split(node, "/")[:depth], "/")
}

// sumByDomain sums countsByNode over each domain at depth, and omits zeros.
func sumByDomain(countsByNode map[string]int, depth int) map[string]int {
	sums := map[string]int{}
	for node, count := range countsByNode {
		if count > 0 {
			sums[getPathPrefix(node, depth)] += count
		}
	}
	return sums
}

func countByNode(assignment *topology.Assignment) map[string]int {
	counts := map[string]int{}
	for _, placement := range assignment.Placements {
		counts[placement.Node]++
	}
	return counts
}

func selectMemberCountsByNode(t *testing.T, tree *topology.Tree, group topology.Group) map[string]int {
	t.Helper()
	assignment, err := tree.FindAssignment(topology.Request{Group: group})
	require.NoError(t, err)
	return countByNode(assignment)
}

func requireRejection(t *testing.T, err error) *topology.Rejection {
	t.Helper()
	var rejection *topology.Rejection
	require.ErrorAs(t, err, &rejection)
	return rejection
}

// cpuModel has nodes with free CPUs, and shapes that request CPUs.
type cpuModel struct {
	freeCPUsByNode       map[string]int
	requestedCPUsByShape map[string]int
}

func (m cpuModel) newTree(t testing.TB, levels []string) *topology.Tree {
	t.Helper()
	tree := newTree(t, levels, m.freeCPUsByNode)
	for node := range m.freeCPUsByNode {
		for shape := range m.requestedCPUsByShape {
			tree.SetSlots(shape, node, m.countRemainingSlots(node, shape, nil))
		}
	}
	return tree
}

func (m cpuModel) countRemainingSlots(node, shape string, otherShapeCounts []topology.ShapeCount) int {
	free := m.freeCPUsByNode[node]
	for _, other := range otherShapeCounts {
		free -= other.Count * m.requestedCPUsByShape[other.Shape]
	}
	return free / m.requestedCPUsByShape[shape]
}

// randomTree has nodes that are named by their paths.
type randomTree struct {
	levels         []string
	nodes          []string
	capacityByNode map[string]int
}

func generateTree(rng *rand.Rand, maxNodeCount, maxCapacity int) randomTree {
	tree := randomTree{levels: []string{"zone", "block", "rack"}[rng.IntN(4):], capacityByNode: map[string]int{}}
	for i := range 2 + rng.IntN(maxNodeCount-1) {
		var path []string
		for range tree.levels {
			path = append(path, fmt.Sprint(rng.IntN(5)/2))
		}
		tree.capacityByNode[strings.Join(append(path, fmt.Sprint("n", i)), "/")] = rng.IntN(maxCapacity + 1)
	}
	tree.nodes = slices.Sorted(maps.Keys(tree.capacityByNode))
	return tree
}

// listLevelNames returns the level names by depth.
func (r randomTree) listLevelNames() []string {
	return slices.Concat([]string{""}, r.levels, []string{topology.NodeLevel})
}

func (r randomTree) findDepth(level string) int { return slices.Index(r.listLevelNames(), level) }

func (r randomTree) pickLevel(rng *rand.Rand) string {
	return r.listLevelNames()[rng.IntN(len(r.levels)+2)]
}

// satisfiesLevelAndMultiples checks the required level and the multiples of group for its member counts.
func (r randomTree) satisfiesLevelAndMultiples(group topology.Group, countsByNode map[string]int) bool {
	for level, multiple := range group.MemberMultiplesByLevel {
		for _, count := range sumByDomain(countsByNode, r.findDepth(level)) {
			if count%multiple != 0 {
				return false
			}
		}
	}
	return len(sumByDomain(countsByNode, r.findDepth(group.RequiredLevel))) <= 1
}

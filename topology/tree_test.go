package topology_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/topology"
)

func TestTreeRejectsInvalidLevelsAndPaths(t *testing.T) {
	_, err := topology.NewTree("rack", "rack")
	require.EqualError(t, err, `levels[1]: duplicate level "rack"`)
	_, err = topology.NewTree("")
	require.EqualError(t, err, `levels[0]: the name "" is reserved`)
	_, err = topology.NewTree(slices.Repeat(rackLevels, 17)...)
	require.EqualError(t, err, "levels: 17 levels exceed the maximum of 16")

	tree := newTree(t, rackLevels, map[string]int{"a/n": 3})
	require.EqualError(t, tree.SetNode("a/n", nil), `node "a/n": path has 0 names, but the tree has 1 levels`)
	require.Equal(t, map[string]int{"a/n": 3}, selectMemberCountsByNode(t, tree, topology.Group{Members: newMembers(3), RequiredLevel: "rack"}))
}

func TestIncrementalUpdatesMatchRebuiltTree(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	tree := newTree(t, blockLevels, nil)
	pathsByNode := map[string][]string{}
	slotsByNode := map[string]int{}
	for range 1500 {
		node := fmt.Sprint("n", rng.IntN(12))
		switch rng.IntN(5) {
		case 0:
			tree.RemoveNode(node)
			delete(pathsByNode, node)
			delete(slotsByNode, node)
		case 1, 2:
			pathsByNode[node] = []string{fmt.Sprint(rng.IntN(3)), fmt.Sprint(rng.IntN(3))}
			require.NoError(t, tree.SetNode(node, pathsByNode[node]))
		default:
			slots := rng.IntN(5)
			tree.SetSlots(workerShape, node, slots)
			if pathsByNode[node] != nil {
				slotsByNode[node] = slots
			}
		}
		rebuilt := newTree(t, blockLevels, nil)
		for node, path := range pathsByNode {
			require.NoError(t, rebuilt.SetNode(node, path))
			rebuilt.SetSlots(workerShape, node, slotsByNode[node])
			domain, _ := tree.FindNode(node)
			require.Equal(t, append(slices.Clip(path), node), domain.Path)
		}
		require.Equal(t, rebuilt.ListNodes(topology.Domain{}), tree.ListNodes(topology.Domain{}))
		request := topology.Request{Group: topology.Group{Members: newMembers(5), RequiredLevel: "block", PreferredLevel: "rack"}}
		expected, expectedErr := rebuilt.FindAssignment(request)
		actual, err := tree.FindAssignment(request)
		require.Equal(t, expected, actual)
		require.Equal(t, expectedErr, err)
	}
}

func TestChurnWithUniqueNamesDoesNotLeak(t *testing.T) {
	const liveCount = 50
	tree := newTree(t, blockLevels, nil)
	heapBefore := churn.MeasureLiveHeap()
	for event := range churn.IterateEventsWithReaders(t, 20_000) {
		name := fmt.Sprint(event)
		require.NoError(t, tree.SetNode(name, []string{fmt.Sprint(event / 10), name}))
		tree.SetSlots(name, name, 1)
		tree.RemoveNode(fmt.Sprint(event - liveCount))
		tree.RemoveShape(fmt.Sprint(event - liveCount))
	}
	require.LessOrEqual(t, len(tree.ListNodes(topology.Domain{})), liveCount)
	heapBefore.AssertGrowthBelow(t, 256<<10, tree)
}

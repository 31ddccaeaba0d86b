package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/topology"
)

const (
	nodesPerRack  = 10
	racksPerBlock = 10
	gpusPerNode   = 8
	// workerPodShape is a pod with one GPU.
	workerPodShape = "worker"
)

func formatTopologyNodeName(index int) string { return fmt.Sprintf("node-%05d", index) }

func getTopologyPath(nodeIndex int) []string {
	rack := nodeIndex / nodesPerRack
	return []string{fmt.Sprintf("block-%03d", rack/racksPerBlock), fmt.Sprint("rack-", rack%racksPerBlock)}
}

func newTopologyTree(b *testing.B, nodeCount int, getSlots func() int) *topology.Tree {
	tree, err := topology.NewTree("block", "rack")
	require.NoError(b, err)
	for i := range nodeCount {
		require.NoError(b, tree.SetNode(formatTopologyNodeName(i), getTopologyPath(i)))
		tree.SetSlots(workerPodShape, formatTopologyNodeName(i), getSlots())
	}
	return tree
}

func newTopologyGroup(memberCount int, requiredLevel string) topology.Group {
	group := topology.Group{Name: "train", RequiredLevel: requiredLevel, PreferredLevel: "rack"}
	for rank := range memberCount {
		group.Members = append(group.Members, topology.Member{Name: fmt.Sprint("train-", rank), Shape: workerPodShape, Rank: new(rank)})
	}
	return group
}

// measureUpstreamWallTimePerNode returns U in nanoseconds, for the Kubernetes minor of this build.
func measureUpstreamWallTimePerNode(b *testing.B) float64 {
	w := workload.Ordinary()[0]
	scenario := w.Build(w.Nodes, allocatorSeed)
	factory := allocatorUpstream.loadState(b, scenario.Cluster)
	allocateOnNodes(b, factory, scenario, scenario.Nodes[:1]) // compiles the selectors
	start := time.Now()
	nodeCount := 0
	for ; time.Since(start) < time.Second/2; nodeCount += len(scenario.Nodes) {
		_, err := countFeasibleNodes(b.Context(), factory, scenario)
		require.NoError(b, err)
	}
	return float64(time.Since(start)) / float64(nodeCount)
}

// BenchmarkTopologySelect chooses the nodes of a gang of one-GPU pods once slots are
// cached. x-5000-nodes is the growth of the time with ten times the nodes.
func BenchmarkTopologySelect(b *testing.B) {
	upstreamWallTimePerNode := measureUpstreamWallTimePerNode(b)
	for _, gang := range []struct {
		name  string
		group topology.Group
	}{
		{"4", newTopologyGroup(4, "block")},
		{"100", newTopologyGroup(100, "block")},
		{"1000", newTopologyGroup(1000, "")}, // A block has 800 GPUs.
		{"100x10", topology.Group{Children: newTopologyChildren(100, 10)}},
	} {
		for _, cluster := range []struct {
			name                  string
			leastSlots, mostSlots int
		}{{"idle", gpusPerNode, gpusPerNode}, {"half-full", 0, gpusPerNode}, {"fragmented", 0, 3}} {
			var nanosecondsPerOpAt5000Nodes float64
			for _, nodeCount := range []int{5000, 50000} {
				b.Run(fmt.Sprintf("members=%s/cluster=%s/nodes=%d/impl=kallot", gang.name, cluster.name, nodeCount), func(b *testing.B) {
					rng := rand.New(rand.NewPCG(1, 2))
					tree := newTopologyTree(b, nodeCount, func() int { return cluster.leastSlots + rng.IntN(cluster.mostSlots-cluster.leastSlots+1) })
					b.ReportAllocs()
					var err error
					for b.Loop() {
						_, err = tree.FindAssignment(topology.Request{Group: gang.group})
					}
					require.NoError(b, err)
					nanosecondsPerOp := float64(b.Elapsed()) / float64(b.N)
					b.ReportMetric(nanosecondsPerOp/upstreamWallTimePerNode, "U")
					if nodeCount == 5000 {
						nanosecondsPerOpAt5000Nodes = nanosecondsPerOp
					} else if nanosecondsPerOpAt5000Nodes > 0 {
						b.ReportMetric(nanosecondsPerOp/nanosecondsPerOpAt5000Nodes, "x-5000-nodes")
					}
				})
			}
		}
	}
}

func newTopologyChildren(childCount, membersPerChild int) (children []topology.Group) {
	for i := range childCount {
		child := newTopologyGroup(membersPerChild, "rack")
		child.Name = fmt.Sprint("child-", i)
		children = append(children, child)
	}
	return children
}

func BenchmarkTopologyEvent(b *testing.B) {
	for _, event := range []string{"slots", "remove-add"} {
		for _, nodeCount := range []int{5000, 50000} {
			b.Run(fmt.Sprintf("event=%s/nodes=%d/impl=kallot", event, nodeCount), func(b *testing.B) {
				tree := newTopologyTree(b, nodeCount, func() int { return gpusPerNode })
				nodes := tree.ListNodes(topology.Domain{})
				var paths [][]string
				for i := range nodes {
					paths = append(paths, getTopologyPath(i))
				}
				b.ReportAllocs()
				var err error
				for n := 0; b.Loop(); n++ {
					i := n * 7919 % nodeCount
					if event == "remove-add" {
						tree.RemoveNode(nodes[i])
						err = tree.SetNode(nodes[i], paths[i])
					}
					tree.SetSlots(workerPodShape, nodes[i], n%7)
				}
				require.NoError(b, err)
			})
		}
	}
}

package benchmarks

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

const allocatorSeed = 1

// maxComparedNodes bounds the nodes on which results are compared with upstream's.
const maxComparedNodes = 1000

// BenchmarkAllocatorOrdinary times the seven workloads of the headline figure.
func BenchmarkAllocatorOrdinary(b *testing.B) {
	for _, w := range workload.Ordinary() {
		runAllocatorWorkload(b, w, w.Nodes)
	}
}

// BenchmarkAllocatorLargeCluster times the same workloads on 5,000 nodes. The MIG
// cluster has 720,000 devices, and needs several GB of memory.
func BenchmarkAllocatorLargeCluster(b *testing.B) {
	for _, w := range workload.Ordinary() {
		runAllocatorWorkload(b, w, 5000)
	}
}

// BenchmarkAllocatorLargeNodesAndSharedPools times larger nodes and shared pools.
func BenchmarkAllocatorLargeNodesAndSharedPools(b *testing.B) {
	for _, w := range append(workload.Shared(), workload.LargeMIG()) {
		runAllocatorWorkload(b, w, w.Nodes)
	}
}

// BenchmarkAllocatorSmallCluster times clusters too small to amortize the set-up for each pod.
func BenchmarkAllocatorSmallCluster(b *testing.B) {
	for _, w := range workload.Ordinary() {
		runAllocatorWorkload(b, w, 10)
	}
}

// BenchmarkAllocatorCold times the case in which nothing can be reused: one
// node, and a selector never seen before in every pod.
func BenchmarkAllocatorCold(b *testing.B) {
	cluster := workload.NewCluster(1, workload.GPUs(8), workload.NICs(8)).Fill(0.5, allocatorSeed)
	newScenario := func(i int) workload.Scenario {
		selector := fmt.Sprintf(`device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("%d")) >= 0`, 1<<30+i)
		claim := workload.Claim("pod", workload.Request("gpu", workload.GPUClass, 1, selector))
		return workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}}
	}
	for _, impl := range uncachedAllocatorImpls {
		b.Run("nodes=1/impl="+impl.name, func(b *testing.B) {
			factory := impl.loadState(b, cluster)
			expected := allocateOnNodes(b, allocatorUpstream.loadState(b, cluster), newScenario(0), cluster.Nodes)
			require.Empty(b, dratest.DiffAllocations(expected[0], allocateOnNodes(b, factory, newScenario(0), cluster.Nodes)[0]))
			b.ReportAllocs()
			for i := 1; b.Loop(); i++ {
				if feasibleCount, err := countFeasibleNodes(b.Context(), factory, newScenario(i)); feasibleCount != 1 {
					b.Fatalf("pod %d does not fit: %v", i, err)
				}
			}
		})
	}
}

func runAllocatorWorkload(b *testing.B, w workload.Workload, nodeCount int) {
	runAllocatorScenario(b, fmt.Sprintf("workload=%s/nodes=%d", w.Name, nodeCount), func() workload.Scenario { return w.Build(nodeCount, allocatorSeed) })
}

// runAllocatorScenario times every implementation on one scenario.
func runAllocatorScenario(b *testing.B, name string, build func() workload.Scenario) {
	b.Run(name, func(b *testing.B) {
		// Built on demand, so that selecting one benchmark builds one cluster.
		scenario := sync.OnceValue(build)
		var expected [][]resourceapi.AllocationResult
		for _, impl := range allocatorImpls {
			b.Run("impl="+impl.name, func(b *testing.B) {
				s := scenario()
				factory := impl.loadState(b, s.Cluster)
				if impl.name != allocatorUpstream.name {
					if expected == nil {
						expected = allocateOnNodes(b, allocatorUpstream.loadState(b, s.Cluster), s, s.Nodes[:min(len(s.Nodes), maxComparedNodes)])
					}
					// An inventory compiles a pool on first use. Allocating on all nodes
					// here excludes that from the time, which would else depend on -benchtime.
					actual := allocateOnNodes(b, factory, s, s.Nodes)
					for i := range expected {
						require.Empty(b, dratest.DiffAllocations(expected[i], actual[i]), s.Nodes[i].Name)
					}
				}
				timePodOnAllNodes(b, factory, s)
			})
		}
	})
}

// timePodOnAllNodes times one pod over every node, construction included.
func timePodOnAllNodes(b *testing.B, factory allocatorFactory, s workload.Scenario) {
	// Compile the selectors first: BenchmarkAllocatorCold measures that cost.
	allocateOnNodes(b, factory, s, s.Nodes[:min(len(s.Nodes), 3)])
	b.ReportAllocs()
	var feasibleCount int
	for b.Loop() {
		var err error
		feasibleCount, err = countFeasibleNodes(b.Context(), factory, s)
		if err != nil {
			b.Fatal(err)
		}
	}
	require.Positive(b, feasibleCount, "the pod fits on no node")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(s.Nodes)), "ns/node")
}

// countFeasibleNodes returns the number of nodes on which the pod fits.
func countFeasibleNodes(ctx context.Context, factory allocatorFactory, s workload.Scenario) (feasibleCount int, err error) {
	a, err := factory(ctx)
	if err != nil {
		return 0, err
	}
	for _, node := range s.Nodes {
		results, err := a.Allocate(ctx, node, s.Claims)
		if err != nil {
			return 0, err
		}
		if results != nil {
			feasibleCount++
		}
	}
	return feasibleCount, nil
}

func allocateOnNodes(tb testing.TB, factory allocatorFactory, s workload.Scenario, nodes []*corev1.Node) [][]resourceapi.AllocationResult {
	a, err := factory(tb.Context())
	require.NoError(tb, err)
	resultsByNode := make([][]resourceapi.AllocationResult, len(nodes))
	for i, node := range nodes {
		resultsByNode[i], err = a.Allocate(tb.Context(), node, s.Claims)
		require.NoError(tb, err, node.Name)
	}
	return resultsByNode
}

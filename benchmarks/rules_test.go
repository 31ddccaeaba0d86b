package benchmarks

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// BenchmarkRules has every rule on, and the objects of one ruleScenario present.
// "load" loads them into an empty cluster. The other cases place a batch of pods:
// each the "first" of its workload, the "only" pod of a simulator, "further" replicas, pods that are "rejected"
// by every node, or pods that "preempt" to get a node of their own.
func BenchmarkRules(b *testing.B) {
	for _, scenario := range ruleScenarios {
		for _, nodeCount := range placementNodeCounts {
			b.Run(fmt.Sprintf("feature=%s/nodes=%d", scenario.name, nodeCount), func(b *testing.B) { scenario.runBenchmarks(b, nodeCount) })
		}
	}
}

func (f ruleScenario) runBenchmarks(b *testing.B, nodeCount int) {
	objects := sync.OnceValue(func() []runtime.Object { return f.newClusterObjects(b, nodeCount) })
	var cluster *placement.Cluster
	b.Run("op=load/impl=kallot", func(b *testing.B) {
		objects, heapBytesBefore := objects(), measureLiveHeapBytes()
		b.ReportAllocs()
		for b.Loop() {
			cluster = loadRulesCluster(b, objects)
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*nodeCount), "ns/node")
		b.ReportMetric(float64(measureLiveHeapBytes()-heapBytesBefore)/float64(nodeCount), "B/node")
	})
	requestWholeNode := f.addWholeNodeRequest
	if requestWholeNode == nil {
		requestWholeNode = requestAllCPUs
	}
	requestWholeNodeWithPriority := combinePodConfigurators(requestWholeNode, func(pod *corev1.Pod, _ int) { placetest.WithPriority(10)(pod) })
	for _, c := range []struct {
		name string
		pods []*corev1.Pod
	}{
		{"first", f.newPods("pending", 20, 1, f.configurePod)},
		{"only", f.newPods("pending", 1, 1, f.configurePod)},
		{"further", f.newPods("pending", min(nodeCount, 400), min(nodeCount/2, 200), f.configurePod)},
		{"rejected", f.newPods("large", 10, 1, requestWholeNode)},
		{"preempt", f.newPods("large", 2, 1, requestWholeNodeWithPriority)},
	} {
		if f.name == "loadaware" && c.name == "preempt" {
			continue // no eviction brings a pod of all CPUs under the threshold
		}
		b.Run("op="+c.name+"/impl=kallot", func(b *testing.B) {
			if cluster == nil {
				cluster = loadRulesCluster(b, objects())
			}
			measurePlacement(b, cluster, c.pods, placement.Options{NoHints: true, Preempt: c.name == "preempt"}, c.name != "rejected")
		})
	}
}

func measurePlacement(b *testing.B, cluster *placement.Cluster, pods []*corev1.Pod, options placement.Options, expectPlaced bool) {
	// Indexes and compiled devices are built on first use, and then kept.
	s := placement.NewSimulator(cluster)
	s.Fork()
	outcome := s.Place(b.Context(), pods, options)
	require.NoError(b, s.Revert())
	b.ReportAllocs()
	cpuSeconds := measureCPUSeconds(b, func() {
		for b.Loop() {
			outcome = placement.NewSimulator(cluster.Fork()).Place(b.Context(), pods, options)
		}
	})
	b.ReportMetric(1e9*cpuSeconds/float64(b.N*len(pods)), "cpu-ns/pod")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(pods)), "ns/pod")
	for _, r := range outcome.Results {
		require.NoError(b, r.Err)
		require.Equal(b, expectPlaced, r.Node != "", "%s: %v", r.Pod.Name, r.Refusal)
		require.Equal(b, options.Preempt, len(r.Victims) > 0)
	}
}

package benchmarks

import (
	"fmt"
	goruntime "runtime"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// BenchmarkGrowth loads a cluster and places one pod for each node. "growth" is the CPU time
// for 5,000 nodes and pods divided by that for 500, which is run ten times as often.
func BenchmarkGrowth(b *testing.B) {
	const smallNodeCount, sizeFactor = 500, 10
	runScenario := func(name string, measure func(b *testing.B, nodeCount, runCount int) float64) {
		b.Run("shape="+name+"/impl=kallot", func(b *testing.B) {
			var smallSeconds, largeSeconds float64
			for b.Loop() {
				smallSeconds += measure(b, smallNodeCount, sizeFactor)
				largeSeconds += measure(b, smallNodeCount*sizeFactor, 1)
			}
			b.ReportMetric(0, "ns/op") // it includes generating the clusters
			b.ReportMetric(largeSeconds/smallSeconds, "growth")
			b.ReportMetric(1e9*largeSeconds/float64(b.N*smallNodeCount*sizeFactor), "cpu-ns/pod")
		})
	}
	for _, scenario := range placetest.ScalabilityScenarios {
		runScenario(scenario.Name, func(b *testing.B, nodeCount, runCount int) float64 {
			return measurePlacementCPUSeconds(b, scenario, placement.Options{}, nodeCount, runCount)
		})
		runScenario(scenario.Name+"+firstFit+preempt", func(b *testing.B, nodeCount, runCount int) float64 {
			return measurePlacementCPUSeconds(b, scenario, placement.Options{FirstFit: true, Preempt: true}, nodeCount, runCount)
		})
	}
	runScenario("gangStream", func(b *testing.B, nodeCount, runCount int) float64 {
		return measureGangStreamCPUSeconds(b, "", nodeCount, runCount)
	})
	runScenario("topologyGangStream", func(b *testing.B, nodeCount, runCount int) float64 {
		return measureGangStreamCPUSeconds(b, ", schedulingConstraints: {topology: [{key: rack}]}", nodeCount, runCount)
	})
}

// measureGangStreamCPUSeconds is measurePlacementCPUSeconds for gangs of four that arrive one at a time, each with its
// PodGroup. extraPodGroupSpecYAML is appended to the spec of each.
func measureGangStreamCPUSeconds(b *testing.B, extraPodGroupSpecYAML string, nodeCount, runCount int) float64 {
	const gangSize, rackSize = 4, 10
	var nodes []runtime.Object
	var groups []*schedulingv1beta1.PodGroup
	var pods []*corev1.Pod
	for i := range nodeCount {
		nodes = append(nodes, placetest.NewNode(fmt.Sprintf("node-%05d", i), "cpu=16,memory=64Gi", fmt.Sprint("rack=r", i/rackSize)))
		if i%gangSize == 0 {
			groups = append(groups, placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf(
				"metadata: {namespace: ns, name: gang-%d}, spec: {schedulingPolicy: {gang: {minCount: %d}}%s}", i, gangSize, extraPodGroupSpecYAML)))
		}
		pods = append(pods, placetest.NewPod(fmt.Sprint("pod-", i), "cpu=6,memory=1Gi"))
		pods[i].Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &groups[i/gangSize].Name}
	}
	return measureCPUSeconds(b, func() {
		for range runCount {
			simulator := placement.NewSimulator(loadRulesCluster(b, nodes))
			for i, group := range groups {
				require.NoError(b, simulator.Cluster().Set(group))
				require.True(b, simulator.Place(b.Context(), pods[i*gangSize:][:gangSize], placement.Options{}).AllPlaced())
			}
		}
	}) / float64(runCount)
}

// measurePlacementCPUSeconds returns the mean CPU seconds of runCount runs.
func measurePlacementCPUSeconds(b *testing.B, scenario placetest.ScalabilityScenario, options placement.Options, nodeCount, runCount int) float64 {
	objects, pods := scenario.NewCluster(nodeCount, 1)
	var outcome placement.Outcome
	seconds := measureCPUSeconds(b, func() {
		for range runCount {
			outcome = placement.NewSimulator(loadRulesCluster(b, objects)).Place(b.Context(), pods, options)
		}
	})
	placedCount := 0
	for _, result := range outcome.Results {
		require.NoError(b, result.Err)
		if result.Node != "" && result.StandIn == "" {
			placedCount++
		}
	}
	require.Greater(b, placedCount, nodeCount*3/4)
	return seconds / float64(runCount)
}

// measureCPUSeconds returns the CPU time that the process uses during run, which starts
// without garbage.
func measureCPUSeconds(b *testing.B, run func()) float64 {
	goruntime.GC()
	start := getProcessCPUTime(b)
	run()
	return (getProcessCPUTime(b) - start).Seconds()
}

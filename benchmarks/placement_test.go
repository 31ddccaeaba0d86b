package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

var placementNodeCounts = []int{100, 5000, 50000}

// newPlacementCluster returns a cluster with every rule. Its nodes have three sizes and
// five zones, some have taints, and each runs up to three pods.
func newPlacementCluster(b *testing.B, nodeCount int) *placement.Cluster {
	b.Helper()
	c, err := rules.NewCluster()
	if err != nil {
		b.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(uint64(nodeCount), 1))
	sizes := []string{"cpu=32,memory=128Gi", "cpu=64,memory=256Gi", "cpu=96,memory=192Gi"}
	running := []*corev1.Pod{
		placetest.NewPod("", "cpu=2,memory=3Gi"), placetest.NewPod("", "cpu=500m,memory=7Gi"), placetest.NewPod("", "cpu=7,memory=9Gi"),
		placetest.NewPod("", "cpu=1,memory=1Gi", withHostPort(9100)),
	}
	for i := range nodeCount {
		node := placetest.NewNode(fmt.Sprintf("node-%05d", i), sizes[rng.IntN(3)], fmt.Sprint("zone=z", rng.IntN(5)), fmt.Sprint("pool=p", rng.IntN(4)), "os=linux")
		switch rng.IntN(10) {
		case 0:
			node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: fmt.Sprint("team", rng.IntN(3)), Effect: corev1.TaintEffectNoSchedule}}
		case 1:
			node.Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
		}
		requireNoError(b, c.Set(node))
		for j := range rng.IntN(4) {
			pod := newPodReplica(running[rng.IntN(len(running))], fmt.Sprint("running-", i, "-", j))
			pod.Spec.NodeName = node.Name
			requireNoError(b, c.Set(pod))
		}
	}
	return c
}

func requireNoError(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func withHostPort(port int32) placetest.PodOption {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: port}} }
}

// newPlacementPod returns a pod that uses the resource, taint, affinity and port rules.
func newPlacementPod(options ...placetest.PodOption) *corev1.Pod {
	return placetest.NewPod("pod", "cpu=250m,memory=512Mi", append([]placetest.PodOption{
		placetest.WithLabels("app=web"), placetest.WithControllerOwner("ReplicaSet", "web"), withHostPort(8080),
		placetest.WithSpec(`nodeSelector: {os: linux}, tolerations: [{key: dedicated, value: team0}], affinity: {nodeAffinity: {
			requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: NotIn, values: [z4]}]}]},
			preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, preference: {matchExpressions: [{key: pool, operator: In, values: [p1]}]}}]}}`),
	}, options...)...)
}

func newPodReplica(template *corev1.Pod, name string) *corev1.Pod {
	pod := *template
	pod.Name, pod.UID = name, types.UID(name)
	return &pod
}

// timePlacementInBatches measures the time per pod to place pods, and removes them with the
// timer stopped.
func timePlacementInBatches(b *testing.B, s *placement.Simulator, pods []*corev1.Pod, options placement.Options) (lastBatchOutcome placement.Outcome) {
	b.ReportAllocs()
	s.Place(b.Context(), pods, options)
	for placedCount := 0; placedCount < b.N; placedCount += len(pods) {
		b.StopTimer()
		for _, pod := range pods {
			s.Cluster().Remove(pod)
		}
		if placedCount == 0 {
			b.ResetTimer()
		}
		b.StartTimer()
		lastBatchOutcome = s.Place(b.Context(), pods[:min(len(pods), b.N-placedCount)], options)
	}
	b.StopTimer()
	if !lastBatchOutcome.AllPlaced() {
		b.Fatalf("not all placed: %+v", lastBatchOutcome.Results[len(lastBatchOutcome.Results)-1])
	}
	return lastBatchOutcome
}

func newPodReplicas(template *corev1.Pod, n int) (pods []*corev1.Pod) {
	for i := range n {
		pods = append(pods, newPodReplica(template, fmt.Sprint("pod-", i)))
	}
	return pods
}

// BenchmarkPlacementPod is the time for one pod, from its API object to its
// binding. "first" filters and scores every node, "further" is a later pod of
// the same workload, and "hinted" is placed on its previous node.
func BenchmarkPlacementPod(b *testing.B) {
	antiAffinity := placetest.WithSpec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
		[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}`)
	spread := placetest.WithSpec(`topologySpreadConstraints:
		[{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]`)
	sidecar := placetest.WithSpec("initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 128Mi}}}]")
	cases := []struct {
		name    string
		pod     *corev1.Pod
		options placement.Options
	}{
		{"first", newPlacementPod(), placement.Options{NoHints: true, NoCache: true}},
		{"further", newPlacementPod(), placement.Options{NoHints: true}},
		{"hinted", newPlacementPod(), placement.Options{}},
		{"hinted-sidecar", newPlacementPod(sidecar), placement.Options{}},
		{"firstfit", newPlacementPod(), placement.Options{NoHints: true, FirstFit: true}},
		{"antiaffinity", newPlacementPod(antiAffinity), placement.Options{NoHints: true}},
		{"spread", newPlacementPod(spread), placement.Options{NoHints: true}},
	}
	for _, nodeCount := range placementNodeCounts {
		var cluster *placement.Cluster
		for _, c := range cases {
			b.Run(fmt.Sprintf("nodes=%d/pod=%s/impl=kallot", nodeCount, c.name), func(b *testing.B) {
				if cluster == nil {
					cluster = newPlacementCluster(b, nodeCount)
				}
				batchSize := min(nodeCount/4, 200, b.N)
				last := timePlacementInBatches(b, placement.NewSimulator(cluster.Fork()), newPodReplicas(c.pod, batchSize), c.options)
				if hinted := !c.options.NoHints; hinted != (last.Searches == 0) {
					b.Fatalf("%d searches", last.Searches)
				}
			})
		}
	}
}

// BenchmarkPlacementDryRun measures the dry runs, which do not change the cluster.
func BenchmarkPlacementDryRun(b *testing.B) {
	for _, nodeCount := range placementNodeCounts[:2] {
		runCase := func(name string, expectedAllPlaced bool, executeDryRun func(b *testing.B, s *placement.Simulator, i int) placement.Outcome) {
			b.Run(fmt.Sprintf("nodes=%d/op=%s/impl=kallot", nodeCount, name), func(b *testing.B) {
				s, allAsExpected := placement.NewSimulator(newPlacementCluster(b, nodeCount)), true
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					allAsExpected = executeDryRun(b, s, i).AllPlaced() == expectedAllPlaced && allAsExpected
				}
				if !allAsExpected {
					b.Fatalf("AllPlaced() = %t, expected %t", !expectedAllPlaced, expectedAllPlaced)
				}
			})
		}
		newPlaceDryRun := func(pod *corev1.Pod, options placement.Options) func(*testing.B, *placement.Simulator, int) placement.Outcome {
			return func(b *testing.B, s *placement.Simulator, _ int) placement.Outcome {
				s.Fork()
				outcome := s.Place(b.Context(), []*corev1.Pod{pod}, options)
				requireNoError(b, s.Revert())
				return outcome
			}
		}
		runCase("revert", true, newPlaceDryRun(newPlacementPod(), placement.Options{NoHints: true}))
		runCase("reject", false, newPlaceDryRun(placetest.NewPod("huge", "cpu=100"), placement.Options{}))
		runCase("preempt", true, newPlaceDryRun(placetest.NewPod("urgent", "cpu=1", placetest.WithPriority(1), withHostPort(9100)), placement.Options{
			Preempt: true, NoHints: true, Accept: hasPodWithHostPort,
		}))
		runCase("drain", true, func(b *testing.B, s *placement.Simulator, i int) placement.Outcome {
			outcome, err := s.CanDrain(b.Context(), fmt.Sprintf("node-%05d", i%nodeCount), placement.Options{FirstFit: true, ForceDrain: true})
			requireNoError(b, err)
			return outcome
		})
	}
}

func hasPodWithHostPort(node *placement.Node) bool {
	for _, pod := range node.Pods() {
		if len(pod.Object.Spec.Containers[0].Ports) > 0 {
			return true
		}
	}
	return false
}

// BenchmarkPlacementFill places 30 pods a node, of 50 workloads, and reports the
// heap that the cluster, the simulator and the results take beyond the API objects.
func BenchmarkPlacementFill(b *testing.B) {
	for _, nodeCount := range []int{500, 5000} {
		b.Run(fmt.Sprintf("nodes=%d/pods=%d/impl=kallot", nodeCount, 30*nodeCount), func(b *testing.B) {
			var templates, pods []*corev1.Pod
			for i := range 50 {
				templates = append(templates, placetest.NewPod("", fmt.Sprintf("cpu=%dm,memory=%dMi", 100+10*i, 2000-20*i), placetest.WithLabels(fmt.Sprint("app=a", i))))
			}
			for i := range 30 * nodeCount {
				pods = append(pods, newPodReplica(templates[i/100%len(templates)], fmt.Sprint("pod-", i)))
			}
			var s *placement.Simulator
			var outcome placement.Outcome
			before := measureLiveHeapBytes()
			b.ReportAllocs()
			for b.Loop() {
				s = placement.NewSimulator(newPlacementCluster(b, nodeCount))
				outcome = s.Place(b.Context(), pods, placement.Options{})
			}
			b.ReportMetric(float64(measureLiveHeapBytes()-before)/(1<<20), "MiB")
			if !outcome.AllPlaced() || s.Cluster().Pod(pods[0].UID).NodeName() == "" {
				b.Fatal("not all placed")
			}
			runtime.KeepAlive(pods)
		})
	}
}

func measureLiveHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

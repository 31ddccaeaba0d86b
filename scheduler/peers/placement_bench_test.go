package peers

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// podsPerBatch is the number of pods that are placed before they are removed again.
const podsPerBatch = 100

// populateCluster passes to addObject nodeCount nodes of three sizes, some tainted, that run up to ten
// pods each.
func populateCluster(b *testing.B, nodeCount int, addObject func(runtime.Object) error) {
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range nodeCount {
		node := placetest.NewNode(fmt.Sprint("node-", i), fmt.Sprintf("cpu=%d,memory=256Gi", 32<<rng.IntN(3)), fmt.Sprint("zone=z", rng.IntN(5)), fmt.Sprint("pool=p", rng.IntN(4)))
		if n := rng.IntN(10); n < 2 {
			node.Spec.Taints = []corev1.Taint{{Key: "special", Effect: []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule}[n]}}
		}
		require.NoError(b, addObject(node))
		for j := range rng.IntN(11) {
			requests := fmt.Sprintf("cpu=%dm,memory=%dGi", 100+rng.IntN(2500), 1+rng.IntN(16))
			require.NoError(b, addObject(placetest.NewPod(fmt.Sprint("running-", i, "-", j), requests, placetest.WithNodeName(node.Name))))
		}
	}
}

// newPendingPods returns podsPerBatch pods, in groups of replicasPerWorkload identical pods.
func newPendingPods(replicasPerWorkload int) (pods []*corev1.Pod) {
	for i := range podsPerBatch {
		workloadIndex := i / replicasPerWorkload
		pods = append(pods, placetest.NewPod(fmt.Sprint("pod-", i), fmt.Sprintf("cpu=%dm,memory=%dMi", 250+workloadIndex, 512+workloadIndex),
			placetest.WithControllerOwner("ReplicaSet", fmt.Sprint("app-", workloadIndex)), placetest.WithSpec(fmt.Sprintf(`
			schedulerName: default-scheduler, affinity: {nodeAffinity: {
			requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: NotIn, values: [z%d]}]}]},
			preferredDuringSchedulingIgnoredDuringExecution: [{weight: %d, preference: {matchExpressions: [{key: pool, operator: In, values: [p1]}]}}]}}`, workloadIndex%5, 1+workloadIndex))))
	}
	return pods
}

// BenchmarkFrameworkPlacement places a batch of pods sequentially. kallot scores every
// node. kube-scheduler does so with scored=all; with scored=default it scores a percentage
// of the nodes, which is 10% of 5,000.
func BenchmarkFrameworkPlacement(b *testing.B) {
	for _, nodeCount := range []int{500, 5000} {
		for _, replicas := range []int{1, podsPerBatch} {
			for _, scored := range []struct {
				name    string
				percent int32
			}{{"all", 100}, {"default", 0}} {
				name := fmt.Sprintf("nodes=%d/replicas=%d/scored=%s", nodeCount, replicas, scored.name)
				b.Run(name+"/impl=upstream", func(b *testing.B) { benchmarkUpstreamPlacement(b, nodeCount, newPendingPods(replicas), scored.percent) })
				b.Run(name+"/impl=kallot", func(b *testing.B) { benchmarkKallotPlacement(b, nodeCount, newPendingPods(replicas)) })
			}
		}
	}
}

func reportTimePerPod(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*podsPerBatch), "ns/pod")
}

func benchmarkKallotPlacement(b *testing.B, nodeCount int, pods []*corev1.Pod) {
	cluster := newKallotCluster(b, commonPluginsConfigPrefix)
	populateCluster(b, nodeCount, cluster.Set)
	var outcome placement.Outcome
	b.ReportAllocs()
	for b.Loop() {
		// A new simulator has no cached results from the previous batch.
		outcome = placement.NewSimulator(cluster.Fork()).Place(b.Context(), pods, placement.Options{NoHints: true})
	}
	reportTimePerPod(b)
	require.True(b, outcome.AllPlaced())
}

func benchmarkUpstreamPlacement(b *testing.B, nodeCount int, pods []*corev1.Pod, percentageOfNodesToScore int32) {
	u := newKubeScheduler(b, commonPluginsConfigPrefix, scheduler.WithPercentageOfNodesToScore(&percentageOfNodesToScore))
	populateCluster(b, nodeCount, u.AddObject)
	require.NoError(b, u.Cache.UpdateSnapshot(discardLogger, u.snapshot))
	b.ReportAllocs()
	for b.Loop() {
		var placed []*corev1.Pod
		for _, pod := range pods {
			bound, err := u.scheduleAndAssumePod(b, pod)
			if err != nil {
				b.Fatal(err)
			}
			placed = append(placed, bound)
		}
		b.StopTimer()
		for _, pod := range placed {
			require.NoError(b, u.Cache.ForgetPod(discardLogger, pod))
		}
		b.StartTimer()
	}
	reportTimePerPod(b)
}

// scheduleAndAssumePod runs a scheduling cycle up to the binding. The pod passes through the queue,
// which signs it and counts the cycle, as batching requires.
func (u *kubeScheduler) scheduleAndAssumePod(b *testing.B, pod *corev1.Pod) (*corev1.Pod, error) {
	u.SchedulingQueue.Add(b.Context(), pod)
	queued, err := u.NextEntity(discardLogger)
	if err != nil {
		return nil, err
	}
	defer u.SchedulingQueue.Done(pod.UID)
	if err := u.Cache.UpdateSnapshot(discardLogger, u.snapshot); err != nil {
		return nil, err
	}
	result, err := u.SchedulePod(b.Context(), u.framework, framework.NewCycleState(), queued.(*framework.QueuedPodInfo))
	if err != nil {
		return nil, err
	}
	bound := copyWithNodeName(pod, result.SuggestedHost)
	return bound, u.Cache.AssumePod(discardLogger, bound)
}

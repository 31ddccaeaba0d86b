package benchmarks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

const (
	infeasiblePreemptionNodeCount = 1000
	infeasibleGangSize            = 30
)

// newClusterWithHighPriorityPods returns full nodes of five CPUs, of which a preemptor of priority 10 can
// free two. The last freeableNodeCount nodes can be freed completely.
func newClusterWithHighPriorityPods(freeableNodeCount int) (objects []runtime.Object) {
	for nodeIndex := range infeasiblePreemptionNodeCount {
		name := fmt.Sprintf("n%04d", nodeIndex)
		objects = append(objects, placetest.NewNode(name, "cpu=5"))
		for i := range 5 {
			pod := placetest.NewPod(fmt.Sprint(name, "-", i), "cpu=1", placetest.WithNodeName(name))
			if i < 3 && nodeIndex < infeasiblePreemptionNodeCount-freeableNodeCount {
				placetest.WithPriority(20)(pod)
			}
			objects = append(objects, pod)
		}
	}
	return objects
}

// newClusterWithTooFewReclaimablePods returns full nodes of five CPUs, on which three CPUs can only be freed with a
// pod of the quota group "scarce". That may lose one pod fewer than a gang needs.
func newClusterWithTooFewReclaimablePods(borrowingGroupCount int) (objects []runtime.Object) {
	addQuota := func(name string, minCPUs int) {
		objects = append(objects, &quota.ElasticQuota{Namespace: name, Name: name, Spec: quota.ElasticQuotaSpec{
			Min: placetest.ParseResources(fmt.Sprint("cpu=", minCPUs)), Max: placetest.ParseResources("cpu=1M"),
		}})
	}
	addQuota("ns", 3*infeasibleGangSize)
	addQuota("scarce", 3*infeasiblePreemptionNodeCount-infeasibleGangSize+1)
	for groupIndex := range borrowingGroupCount {
		addQuota(fmt.Sprint("victim-group-", groupIndex), 0)
	}
	for nodeIndex := range infeasiblePreemptionNodeCount {
		name := fmt.Sprintf("n%04d", nodeIndex)
		objects = append(objects, placetest.NewNode(name, "cpu=5"))
		for i := range 5 {
			pod := placetest.NewPod(fmt.Sprint(name, "-", i), "cpu=1", placetest.WithNodeName(name), placetest.WithPriority(20))
			pod.Namespace = "scarce"
			if i >= 3 {
				pod.Namespace = fmt.Sprint("victim-group-", nodeIndex%borrowingGroupCount)
			}
			objects = append(objects, pod)
		}
	}
	return objects
}

// BenchmarkInfeasiblePreemption times one Place call for replicas of a pod or a gang that no
// eviction helps, on 1,000 nodes.
func BenchmarkInfeasiblePreemption(b *testing.B) {
	newPreemptor := func(name string) *corev1.Pod {
		return placetest.NewPod(name, "cpu=3", placetest.WithPriority(10), placetest.WithControllerOwner("ReplicaSet", "app"))
	}
	newPodReplica := func(name string) []*corev1.Pod { return []*corev1.Pod{newPreemptor(name)} }
	newIndexedPodReplica := func(name string) []*corev1.Pod {
		pod := newPreemptor(name)
		pod.Labels, pod.Spec.Hostname = map[string]string{"statefulset.kubernetes.io/pod-name": name}, name
		return []*corev1.Pod{pod}
	}
	newGang := func(name string) (members []*corev1.Pod) {
		for i := range infeasibleGangSize {
			members = append(members, newPreemptor(fmt.Sprint(name, "-", i)))
			members[i].Annotations = map[string]string{gang.AnnotationName: name, gang.AnnotationMinAvailable: fmt.Sprint(infeasibleGangSize)}
		}
		return members
	}
	for _, variant := range []struct {
		name       string
		objects    []runtime.Object
		newReplica func(name string) []*corev1.Pod
	}{
		{"pod", newClusterWithHighPriorityPods(0), newPodReplica},
		{"indexedPod", newClusterWithHighPriorityPods(0), newIndexedPodReplica},
		{"gangWithoutCapacity", newClusterWithHighPriorityPods(infeasibleGangSize - 1), newGang},
		{"gangWithTwoVictimGroups", newClusterWithTooFewReclaimablePods(1), newGang},
		{"gangWithManyVictimGroups", newClusterWithTooFewReclaimablePods(100), newGang},
	} {
		for _, replicaCount := range []int{1, 10} {
			b.Run(fmt.Sprintf("variant=%s/replicas=%d/impl=kallot", variant.name, replicaCount), func(b *testing.B) {
				var pods []*corev1.Pod
				for i := range replicaCount {
					pods = append(pods, variant.newReplica(fmt.Sprint("replica-", i))...)
				}
				measureInfeasiblePreemption(b, loadRulesCluster(b, variant.objects), pods)
			})
		}
	}
}

func measureInfeasiblePreemption(b *testing.B, cluster *placement.Cluster, pods []*corev1.Pod) {
	_, err := cluster.Prepare(b.Context(), pods[0]) // loading ends with the first use of the quota ledger
	require.NoError(b, err)
	var outcome placement.Outcome
	b.ReportAllocs()
	cpuSeconds := measureCPUSeconds(b, func() {
		for b.Loop() {
			outcome = placement.NewSimulator(cluster.Fork()).Place(b.Context(), pods, placement.Options{Preempt: true})
		}
	})
	b.ReportMetric(1e9*cpuSeconds/float64(b.N), "cpu-ns/op")
	for _, result := range outcome.Results {
		require.NoError(b, result.Err)
		require.Empty(b, result.Node)
	}
}

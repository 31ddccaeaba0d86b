//go:build unix

package peers

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	clienttesting "k8s.io/client-go/testing"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

const (
	rackLabel         = "example.com/rack"
	topologyNodeCount = 5000
	topologyRackCount = 50
)

// BenchmarkTopologyGangs times kube-scheduler's own loop, from the queue to the last binding
// at a fake API server, on native gangs that each require one of 50 racks of 100 nodes. Run
// it alone, with -benchtime 1x. x-upstream is the ratio of the elapsed times of the default profile
// and the shipped one, and cpu-x-upstream that of their CPU times. algorithm-x-upstream is
// that of the time to select the nodes. It excludes Permit, where kube-scheduler's
// GangScheduling takes time quadratic in the gang's size under both profiles.
func BenchmarkTopologyGangs(b *testing.B) {
	featuregatetesting.SetFeatureGatesDuringTest(b, utilfeature.DefaultFeatureGate, featuregatetesting.FeatureOverrides{
		features.GenericWorkload: true, features.TopologyAwareWorkloadScheduling: true,
	})
	for _, queue := range []struct{ gangSize, gangCount int }{{4, 200}, {1000, 1}} {
		timesByImpl := map[string]gangQueueTimes{}
		for _, impl := range []string{"upstream", "kallot"} {
			b.Run(fmt.Sprintf("members=%d/gangs=%d/impl=%s", queue.gangSize, queue.gangCount, impl), func(b *testing.B) {
				for b.Loop() {
					timesByImpl[impl] = timeGangQueue(b, impl, queue.gangSize, queue.gangCount)
				}
				times := timesByImpl[impl]
				b.ReportMetric(float64(times.elapsed)/float64(times.cycleCount), "ns/op")
				b.ReportMetric(float64(times.cpu)/float64(times.cycleCount), "cpu-ns/op")
				b.ReportMetric(float64(times.nodeSelectionTime)/float64(times.cycleCount), "algorithm-ns/op")
				if upstream, isMeasured := timesByImpl["upstream"]; isMeasured && impl == "kallot" {
					b.ReportMetric(float64(upstream.elapsed)/float64(times.elapsed), "x-upstream")
					b.ReportMetric(float64(upstream.cpu)/float64(times.cpu), "cpu-x-upstream")
					b.ReportMetric(float64(upstream.nodeSelectionTime)/float64(max(times.nodeSelectionTime, 1)), "algorithm-x-upstream")
				}
			})
		}
	}
}

type gangQueueTimes struct {
	cycleTimes
	nodeSelectionTime time.Duration
}

// getPodGroupAlgorithmTime returns the time that this process has spent selecting nodes for pod groups.
// It is zero if an earlier scheduler has registered the metrics without GenericWorkload.
func getPodGroupAlgorithmTime(b *testing.B) time.Duration {
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(b, err)
	for _, family := range families {
		if family.GetName() == "scheduler_podgroup_scheduling_algorithm_duration_seconds" {
			return time.Duration(family.GetMetric()[0].GetHistogram().GetSampleSum() * float64(time.Second))
		}
	}
	return 0
}

func timeGangQueue(b *testing.B, impl string, gangSize, gangCount int) gangQueueTimes {
	schedulerName := map[string]string{"upstream": corev1.DefaultSchedulerName, "kallot": "kallot"}[impl]
	var objects []runtime.Object
	racksByNode, groupsByPod := map[string]string{}, map[string]string{}
	for i := range topologyNodeCount {
		node := placetest.NewNode(fmt.Sprint("node-", i), "cpu=64,memory=256Gi,pods=110")
		node.Labels = map[string]string{corev1.LabelHostname: node.Name, rackLabel: fmt.Sprint("rack-", i%topologyRackCount)}
		racksByNode[node.Name] = node.Labels[rackLabel]
		objects = append(objects, node)
	}
	for i := range gangCount {
		group := &schedulingv1beta1.PodGroup{Name: fmt.Sprint("gang-", i), Spec: schedulingv1beta1.PodGroupSpec{
			SchedulingPolicy:      schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(gangSize)}},
			SchedulingConstraints: &schedulingv1beta1.PodGroupSchedulingConstraints{Topology: []schedulingv1beta1.TopologyConstraint{{Key: rackLabel}}},
		}}
		for rank := range gangSize {
			pod := placetest.NewPod(fmt.Sprint(group.Name, "-", rank), "cpu=4,memory=1Gi")
			pod.Spec.SchedulerName = schedulerName
			pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &group.Name}
			group.Namespace = pod.Namespace
			groupsByPod[pod.Name] = group.Name
			objects = append(objects, pod)
		}
		objects = append(objects, group)
	}
	server, bindings := plugintest.NewServer(b, objects...), make(chan *corev1.Binding, len(groupsByPod))
	server.Client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		bindings <- action.(clienttesting.CreateAction).GetObject().(*corev1.Binding)
		return true, nil, nil
	})
	server.Client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	u := startSchedulerWithProfile(b, impl, server)

	startAlgorithmTime := getPodGroupAlgorithmTime(b)
	start, startCPU := time.Now(), getProcessCPUTime(b)
	go u.Run(klog.NewContext(b.Context(), discardLogger))
	usedGroupRackPairs := map[[2]string]bool{} // by group and rack
	for range groupsByPod {
		select {
		case binding := <-bindings:
			usedGroupRackPairs[[2]string{groupsByPod[binding.Name], racksByNode[binding.Target.Name]}] = true
		case <-time.After(5 * time.Minute):
			require.FailNow(b, "no pod was bound within the timeout")
		}
	}
	times := cycleTimes{cycleCount: gangCount, elapsed: time.Since(start), cpu: getProcessCPUTime(b) - startCPU}
	require.Len(b, usedGroupRackPairs, gangCount)
	return gangQueueTimes{times, getPodGroupAlgorithmTime(b) - startAlgorithmTime}
}

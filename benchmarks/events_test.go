package benchmarks

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
)

// ledgerEventHandlers are the event methods of a ledger with one node.
type ledgerEventHandlers struct {
	setNode   func(*corev1.Node) error
	setPod    func(*corev1.Pod) error
	removePod func(types.UID)
	// newPod returns a pod that runs on the node.
	newPod func(uid string) *corev1.Pod
	// getScore returns the node's score, which reflects its free resources.
	getScore func() int64
}

// timeEvents times the events that are frequent in a running cluster: an update of a pod
// or node that changes no relevant field, and the deletion and creation of a pod.
func timeEvents(b *testing.B, node *corev1.Node, newHandlers func(b *testing.B, podCount int) ledgerEventHandlers) {
	for _, podCount := range []int{10, 100, 1000} {
		handlers, pods := newHandlers(b, podCount), make([]*corev1.Pod, podCount)
		require.NoError(b, handlers.setNode(node))
		scoreWithoutPods := handlers.getScore()
		for i := range pods {
			pods[i] = handlers.newPod(fmt.Sprint("pod-", i))
			require.NoError(b, handlers.setPod(pods[i]))
		}
		scoreWithPods := handlers.getScore()
		require.NotEqual(b, scoreWithoutPods, scoreWithPods)
		timeEvent := func(event string, apply func(*corev1.Pod) error) {
			b.Run(fmt.Sprintf("event=%s/pods=%d/impl=kallot", event, podCount), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if err := apply(pods[i%podCount]); err != nil {
						b.Fatal(err)
					}
				}
				require.Equal(b, scoreWithPods, handlers.getScore())
			})
		}
		timeEvent("node-update", func(*corev1.Pod) error { return handlers.setNode(node) })
		timeEvent("pod-update", handlers.setPod)
		timeEvent("delete-create", func(pod *corev1.Pod) error { handlers.removePod(pod.UID); return handlers.setPod(pod) })
	}
}

func newEventNode(labels map[string]string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: labels}, Status: corev1.NodeStatus{Allocatable: newQuotaResources(64, 256)}}
}

// newBoundPodForEvents returns a bound pod. podCount such pods request half of the node's cpu.
func newBoundPodForEvents(uid string, podCount int) *corev1.Pod {
	pod := newQuotaPod(uid, "", corev1.ResourceList{"cpu": *resource.NewMilliQuantity(int64(32_000/podCount), resource.DecimalSI), "memory": resource.MustParse("64Mi")})
	pod.Spec.NodeName = "node"
	return pod
}

func BenchmarkNUMAEvent(b *testing.B) {
	node := newEventNode(map[string]string{"node.koordinator.sh/numa-topology-policy": string(numa.BestEffort)})
	timeEvents(b, node, func(b *testing.B, podCount int) ledgerEventHandlers {
		l, _ := newNUMACluster(b, 0, 2, "")
		l.SetTopology("node", newNUMATopology(b, 2, 16))
		probe := prepareNUMAPod(b, l, newNUMAPod("probe", 4))
		newPod := func(uid string) *corev1.Pod {
			pod := newBoundPodForEvents(uid, podCount)
			allocation, _ := l.Reserve(prepareNUMAPod(b, l, pod), "node", nil)
			pod.Annotations = allocation.Annotations()
			return pod
		}
		return ledgerEventHandlers{l.SetNode, l.SetPod, l.RemovePod, newPod, func() int64 { return l.Score(probe, "node", nil) }}
	})
}

func BenchmarkDeviceShareEvent(b *testing.B) {
	timeEvents(b, newEventNode(map[string]string{deviceshare.LabelModel: "H100"}), func(b *testing.B, podCount int) ledgerEventHandlers {
		l := newDeviceShareCluster(b, 0, 8).ledger
		require.NoError(b, l.SetDevice(newDeviceShareDevice("node", 8)))
		probe, err := l.Prepare(deviceshareRequests[1].newPod())
		require.NoError(b, err)
		minor := int32(0)
		newPod := func(uid string) *corev1.Pod {
			pod, gpuMemoryAmounts := newBoundPodForEvents(uid, podCount), map[corev1.ResourceName]int64{deviceshare.ResourceGPUMemory: 320 << 30 / int64(podCount)}
			minor = (minor + 1) % 8
			pod.Annotations = deviceshare.Allocation{deviceshare.GPU: {{Minor: minor, Resources: newDeviceShareResources(gpuMemoryAmounts)}}}.Annotations()
			return pod
		}
		return ledgerEventHandlers{l.SetNode, l.SetPod, l.RemovePod, newPod, func() int64 { return l.Score(probe, "node", numa.Zones{}) }}
	})
}

func BenchmarkLoadAwareEvent(b *testing.B) {
	timeEvents(b, newEventNode(nil), func(b *testing.B, podCount int) ledgerEventHandlers {
		l, _, pod := newLoadAwareCluster(b, config.LoadAwareSchedulingArgs{}, 0, 0)
		report := &loadaware.NodeMetric{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Status: loadaware.NodeMetricStatus{
			UpdateTime: &metav1.Time{Time: loadreference.Now()}, NodeMetric: &loadaware.NodeMetricInfo{NodeUsage: loadaware.ResourceMap{Resources: newQuotaResources(1, 1)}},
		}}
		probe, err := l.Prepare(pod, loadreference.Now())
		require.NoError(b, errors.Join(err, l.SetNodeMetric(report)))
		setPod := func(pod *corev1.Pod) error { return l.SetPod(pod, loadreference.Now()) }
		newPod := func(uid string) *corev1.Pod { return newBoundPodForEvents(uid, podCount) }
		return ledgerEventHandlers{l.SetNode, setPod, l.RemovePod, newPod, func() int64 { return l.Score(probe, "node") }}
	})
}

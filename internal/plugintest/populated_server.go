package plugintest

import (
	"fmt"
	"math/rand/v2"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kallot/kallot/internal/placetest"
)

const (
	// PodsPerNode is the number of running pods on a node of [NewPopulatedServer].
	// Together they request half of its 32 CPUs.
	PodsPerNode = 4
	// MaxNodesWithPods limits the nodes that get pods, which are slow to create.
	MaxNodesWithPods = 5000

	nodesPerQuota       = 50
	nodesPerReservation = 10
)

// FormatNodeName returns the name of node nodeIndex of [NewPopulatedServer].
func FormatNodeName(nodeIndex int) string { return fmt.Sprint("node-", nodeIndex) }

// WithQuota assigns a pod to quota quotaIndex of [NewPopulatedServer].
func WithQuota(quotaIndex int) placetest.PodOption {
	return WithLabel("quota.scheduling.koordinator.sh/name", fmt.Sprint("team-", quotaIndex))
}

// WithLabel adds a label to a pod.
func WithLabel(key, value string) placetest.PodOption {
	return func(pod *corev1.Pod) {
		if pod.Labels == nil {
			pod.Labels = map[string]string{}
		}
		pod.Labels[key] = value
	}
}

// NewRunningPod returns the pod at podIndex of the node at nodeIndex of [NewPopulatedServer].
func NewRunningPod(nodeIndex, podIndex int) *corev1.Pod {
	return placetest.NewPod(fmt.Sprint("running-", nodeIndex, "-", podIndex), "cpu=4,memory=8Gi", placetest.WithNodeName(FormatNodeName(nodeIndex)), WithQuota(nodeIndex/nodesPerQuota), WithLabel("app", fmt.Sprint("app-", podIndex)))
}

// NewPopulatedServer returns a server with nodeCount nodes, their running pods, extraObjects,
// and the custom objects that the named plugins read:
//
//	ElasticQuota         a quota for the pods of every 50 nodes, with unused capacity
//	NodeOvercommitment   a static CPU manager on each node
//	LoadAwareScheduling  a report for each node, one in ten of them overloaded
//	Reservation          2 CPUs on every tenth node, for the label reserved=true
//	NodeNUMAResource     two zones on each node, of which a pod gets one
//	DeviceShare          4 GPUs in each zone
func NewPopulatedServer(t testing.TB, nodeCount int, plugins []string, extraObjects ...runtime.Object) *Server {
	watch.DefaultChanSize = int32(100 + nodeCount) // A fake watch panics when its channel is full.
	s := NewServer(t, extraObjects...)
	// No pod is in a PodGroup, and the fake client would copy all pods to apply the
	// selector.
	s.Client.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return !action.(clienttesting.ListAction).GetListRestrictions().Labels.Empty(), new(corev1.PodList), nil
	})
	s.Client.PrependWatchReactor("pods", func(action clienttesting.Action) (bool, watch.Interface, error) {
		return !action.(clienttesting.WatchAction).GetWatchRestrictions().Labels.Empty(), watch.NewFake(), nil
	})
	for i := range nodeCount {
		node := placetest.NewNode(FormatNodeName(i), "cpu=32,memory=256Gi,koordinator.sh/gpu=800", fmt.Sprint("zone=z", i%5))
		if slices.Contains(plugins, "NodeOvercommitment") {
			node.Annotations = map[string]string{"katalyst.kubewharf.io/cpu_overcommit_ratio": "2"}
		}
		s.upsertObject(s.Client.Tracker(), corev1.SchemeGroupVersion.WithResource("nodes"), node, "")
		for j := 0; j < PodsPerNode && i < MaxNodesWithPods; j++ {
			s.UpsertPod(NewRunningPod(i, j))
		}
	}
	for _, plugin := range plugins {
		s.createObjectsForPlugin(plugin, nodeCount)
	}
	return s
}

func (s *Server) createObjectsForPlugin(plugin string, nodeCount int) {
	withName := func(obj *unstructured.Unstructured, name string) *unstructured.Unstructured {
		obj.SetName(name)
		obj.SetUID(types.UID(name))
		return obj
	}
	createForEachNode := func(variants ...*unstructured.Unstructured) {
		rng := rand.New(rand.NewPCG(1, 1))
		for i := range nodeCount {
			s.storeCustomObject(withName(variants[rng.IntN(len(variants))], FormatNodeName(i)))
		}
	}
	switch plugin {
	case "ElasticQuota":
		quota := newCustomObject("ElasticQuota", `metadata: {namespace: ns}, spec: {min: {cpu: "1000", memory: 4Ti}, max: {cpu: "1600", memory: 8Ti}}`)
		for i := 0; i < nodeCount; i += nodesPerQuota {
			s.storeCustomObject(withName(quota, fmt.Sprint("team-", i/nodesPerQuota)))
		}
	case "NodeOvercommitment":
		createForEachNode(newCustomObject("CustomNodeResource", `metadata: {annotations: {katalyst.kubewharf.io/overcommit_cpu_manager: static}}`))
	case "LoadAwareScheduling":
		var reports []*unstructured.Unstructured
		for _, cpuCount := range []int{1, 1, 2, 2, 3, 3, 4, 4, 5, 30} {
			reports = append(reports, newCustomObject("NodeMetric", fmt.Sprintf(`status: {updateTime: %q, nodeMetric: {nodeUsage: {resources: {cpu: "%d", memory: 32Gi}}}}`,
				time.Now().UTC().Format(time.RFC3339), cpuCount)))
		}
		createForEachNode(reports...)
	case "Reservation":
		reservation := newCustomObject("Reservation", `spec: {ttl: 0s, owners: [{labelSelector: {matchLabels: {reserved: "true"}}}],
			template: {spec: {containers: [{resources: {requests: {cpu: "2", memory: 2Gi}}}]}}}, status: {phase: Available, allocatable: {cpu: "2", memory: 2Gi}}`)
		for i := 0; i < nodeCount; i += nodesPerReservation {
			reservation.Object["status"].(map[string]any)["nodeName"] = FormatNodeName(i)
			s.storeCustomObject(withName(reservation, fmt.Sprint("reservation-", i)))
		}
	case "NodeNUMAResource":
		cpus := joinItems(32, func(i int) string { return fmt.Sprintf(`{"id":%d,"core":%d,"socket":%d,"node":%[3]d}`, i, i/2, i/16) })
		createForEachNode(newCustomObject("NodeResourceTopology", `metadata: {annotations: {node.koordinator.sh/cpu-topology: '{"detail":[`+cpus+`]}'}},
			topologyPolicies: [SingleNUMANodePodLevel], zones: [{name: node-0, type: Node}, {name: node-1, type: Node}]`))
	case "DeviceShare":
		createForEachNode(newCustomObject("Device", "spec: {devices: ["+joinItems(8, func(i int) string {
			return fmt.Sprintf(`{type: gpu, minor: %d, health: true, topology: {nodeID: %d, pcieID: "%d"},
				resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: 16Gi}}`, i, i/4, i/2)
		})+"]}"))
	}
}

func joinItems(itemCount int, formatItem func(int) string) string {
	items := make([]string, itemCount)
	for i := range items {
		items[i] = formatItem(i)
	}
	return strings.Join(items, ",")
}

// WaitUntilProcessIsIdle blocks until the process makes fewer than 100 allocations in each of three
// consecutive 10 ms intervals, so that a benchmark does not time the start-up of informers
// and status writers.
func WaitUntilProcessIsIdle() {
	var stats goruntime.MemStats
	for previousMallocs, idleIntervalCount := uint64(0), 0; idleIntervalCount < 3; previousMallocs = stats.Mallocs {
		time.Sleep(10 * time.Millisecond)
		goruntime.ReadMemStats(&stats)
		if stats.Mallocs-previousMallocs < 100 {
			idleIntervalCount++
		} else {
			idleIntervalCount = 0
		}
	}
	goruntime.GC()
}

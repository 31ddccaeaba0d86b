package integration

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/cpuset"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

const gpuResource = string(deviceshare.ResourceGPU)

func newTypeMeta(version schema.GroupVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: version.String(), Kind: kind}
}

// newTwoZoneNUMATopology returns a topology with 16 CPUs in two zones, and a policy that restricts
// each pod to one zone.
func newTwoZoneNUMATopology(t *testing.T, node string) *numa.NodeResourceTopology {
	var cpus []numa.CPU
	for id := range 16 {
		cpus = append(cpus, numa.CPU{ID: id, Core: id / 2, Socket: id / 8, Zone: id / 8})
	}
	layout, err := json.Marshal(map[string]any{"detail": cpus})
	require.NoError(t, err)
	return &numa.NodeResourceTopology{
		TypeMeta:         newTypeMeta(numa.SchemeGroupVersion, "NodeResourceTopology"),
		ObjectMeta:       metav1.ObjectMeta{Name: node, Annotations: map[string]string{"node.koordinator.sh/cpu-topology": string(layout)}},
		TopologyPolicies: []string{"SingleNUMANodePodLevel"},
		Zones:            []numa.TopologyZone{{Name: "node-0", Type: "Node"}, {Name: "node-1", Type: "Node"}},
	}
}

// newNodeGPUDevices returns the GPUs of node, the first half of them in zone 0.
func newNodeGPUDevices(node string, gpuCount int32) *deviceshare.Device {
	device := &deviceshare.Device{TypeMeta: newTypeMeta(deviceshare.SchemeGroupVersion, "Device"), ObjectMeta: metav1.ObjectMeta{Name: node}}
	for minor := range gpuCount {
		zone := 2 * minor / gpuCount
		device.Spec.Devices = append(device.Spec.Devices, deviceshare.DeviceInfo{
			Type: deviceshare.GPU, Minor: &minor, Health: true, Topology: &deviceshare.DeviceTopology{NodeID: zone, PCIeID: fmt.Sprint(zone)},
			Resources: testcluster.ParseResources("koordinator.sh/gpu-core=100", "koordinator.sh/gpu-memory-ratio=100", "koordinator.sh/gpu-memory=16Gi"),
		})
	}
	return device
}

func newQuota(name, minimum, maximum string) *quota.ElasticQuota {
	return &quota.ElasticQuota{
		TypeMeta:   newTypeMeta(quota.SchemeGroupVersion, "ElasticQuota"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       quota.ElasticQuotaSpec{Min: testcluster.ParseResources(minimum), Max: testcluster.ParseResources(maximum)},
	}
}

func newPodGroup(name string, minMember int32) *gang.PodGroup {
	return &gang.PodGroup{
		TypeMeta:   newTypeMeta(gang.SchemeGroupVersion, "PodGroup"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       gang.PodGroupSpec{MinMember: minMember},
	}
}

// newReservation returns a reservation for the pods with the label owner=name.
func newReservation(name string, resourceQuantities ...string) *reservation.Reservation {
	return &reservation.Reservation{
		TypeMeta:   newTypeMeta(reservation.SchemeGroupVersion, "Reservation"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: reservation.ReservationSpec{
			Template: &corev1.PodTemplateSpec{Spec: testcluster.NewPod(name, resourceQuantities...).Spec},
			Owners:   []reservation.Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"owner": name}}}},
		},
	}
}

// withLabels adds labels to pod. keysAndValues alternates keys and values.
func withLabels(pod *corev1.Pod, keysAndValues ...string) *corev1.Pod {
	for i := 0; i < len(keysAndValues); i += 2 {
		pod.Labels[keysAndValues[i]] = keysAndValues[i+1]
	}
	return pod
}

// withExclusiveCPUs makes pod request exclusive CPUs.
func withExclusiveCPUs(pod *corev1.Pod) *corev1.Pod {
	return withLabels(pod, "koordinator.sh/qosClass", "LSR")
}

func newGangMembers(podGroupName string, memberCount int, resourceQuantities ...string) (pods []*corev1.Pod) {
	for i := range memberCount {
		pods = append(pods, withLabels(testcluster.NewPod(fmt.Sprint(podGroupName, "-", i), resourceQuantities...), gang.LabelPodGroup, podGroupName))
	}
	return pods
}

func getAllocatedCPUs(t *testing.T, pod *corev1.Pod) cpuset.CPUSet {
	t.Helper()
	var status struct{ CPUSet string }
	require.NoError(t, json.Unmarshal([]byte(pod.Annotations[numa.AnnotationResourceStatus]), &status), pod.Name)
	cpus, err := cpuset.Parse(status.CPUSet)
	require.NoError(t, err)
	return cpus
}

func getAllocatedGPUs(t *testing.T, pod *corev1.Pod) (minors []int) {
	t.Helper()
	var allocation struct{ GPU []struct{ Minor int } }
	require.NoError(t, json.Unmarshal([]byte(pod.Annotations[deviceshare.AnnotationAllocated]), &allocation), pod.Name)
	for _, gpu := range allocation.GPU {
		minors = append(minors, gpu.Minor)
	}
	return minors
}

// waitForValue refreshes object until getValue returns expected.
func waitForValue[T any](c *testcluster.Cluster, object testcluster.Object, expected T, getValue func() T) {
	c.WaitUntil(func() error {
		c.Get(object)
		if !equality.Semantic.DeepEqual(getValue(), expected) {
			return fmt.Errorf("%s: got %v, expected %v", object.GetName(), getValue(), expected)
		}
		return nil
	})
}

func waitForQuotaCPUUsage(c *testcluster.Cluster, group *quota.ElasticQuota, expectedCPUCount int64) {
	waitForValue(c, group, expectedCPUCount, func() int64 { return group.Status.Used.Cpu().Value() })
}

// waitUntilTerminatingAndDelete waits until pod is terminating and deletes it, as a kubelet would.
func waitUntilTerminatingAndDelete(c *testcluster.Cluster, pod *corev1.Pod) {
	waitForValue(c, pod, true, func() bool { return pod.DeletionTimestamp != nil })
	c.Delete(pod)
}

// waitUntilPodAtPermit waits until pod has reserved a node and waits for its gang.
func waitUntilPodAtPermit(c *testcluster.Cluster, pod *corev1.Pod) {
	waitForValue(c, pod, true, func() bool { return pod.Status.NominatedNodeName != "" })
}

package deviceshare_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

const testNodeName = "host"

var anyZones numa.Zones

// parseResources reads "gpu=50 nvidia.com/gpu=1". Bare device names get Koordinator's prefix.
func parseResources(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for item := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(item, "=")
		if !strings.Contains(name, "/") && name != "cpu" && name != "memory" {
			name = "koordinator.sh/" + name
		}
		list[corev1.ResourceName(name)] = resource.MustParse(value)
	}
	return list
}

// newPod returns a pod with requests. annotationKeysAndValues alternates keys and values.
func newPod(name, requests string, annotationKeysAndValues ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: parseResources(requests)}}}},
	}
	for i := 0; i < len(annotationKeysAndValues); i += 2 {
		pod.Annotations[annotationKeysAndValues[i]] = annotationKeysAndValues[i+1]
	}
	return pod
}

// newPodWithAllocatedDevice returns a pod on the host that has amounts of one device allocated.
func newPodWithAllocatedDevice(kind deviceshare.DeviceType, minor int32, amounts string) *corev1.Pod {
	allocated := deviceshare.Allocation{kind: {{Minor: minor, Resources: parseResources(amounts)}}}
	return newBoundPodCopy(newPod(fmt.Sprint(kind, minor, amounts), ""), testNodeName, allocated)
}

func newPodWithAllocatedGPU(minor int32) *corev1.Pod {
	return newPodWithAllocatedDevice(deviceshare.GPU, minor, "gpu-core=100 gpu-memory-ratio=100 gpu-memory=16Gi")
}

func newBoundPodCopy(pod *corev1.Pod, nodeName string, allocated deviceshare.Allocation) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.NodeName, pod.Annotations = nodeName, allocated.Annotations()
	return pod
}

func newGPUInfo(minor int32, memoryCapacity string, topology *deviceshare.DeviceTopology) deviceshare.DeviceInfo {
	return deviceshare.DeviceInfo{
		Type: deviceshare.GPU, Minor: &minor, Health: true, Topology: topology,
		Resources: parseResources("gpu-core=100 gpu-memory-ratio=100 gpu-memory=" + memoryCapacity),
	}
}

func newDeviceInfo(kind deviceshare.DeviceType, minor int32, topology *deviceshare.DeviceTopology) deviceshare.DeviceInfo {
	return deviceshare.DeviceInfo{Type: kind, Minor: &minor, Health: true, Topology: topology, Resources: parseResources(string(kind) + "=100")}
}

// newSwitchTopology returns the topology of a device on the switch at switchIndex. Each zone has two switches.
func newSwitchTopology(switchIndex int32) *deviceshare.DeviceTopology {
	return &deviceshare.DeviceTopology{NodeID: switchIndex / 2, PCIeID: fmt.Sprint("p", switchIndex)}
}

func newDevice(devices ...deviceshare.DeviceInfo) *deviceshare.Device {
	return &deviceshare.Device{ObjectMeta: metav1.ObjectMeta{Name: testNodeName}, Spec: deviceshare.DeviceSpec{Devices: devices}}
}

// newEightGPUDevice returns eight 16Gi GPUs followed by four NICs. Each switch has
// two GPUs and a NIC.
func newEightGPUDevice(edits ...func(*deviceshare.Device)) *deviceshare.Device {
	device := newDevice()
	for i := range int32(8) {
		device.Spec.Devices = append(device.Spec.Devices, newGPUInfo(i, "16Gi", newSwitchTopology(i/2)))
	}
	for i := range int32(4) {
		device.Spec.Devices = append(device.Spec.Devices, newDeviceInfo(deviceshare.RDMA, i, newSwitchTopology(i)))
	}
	for _, edit := range edits {
		edit(device)
	}
	return device
}

func withPartitionTable(table string) func(*deviceshare.Device) {
	return func(d *deviceshare.Device) {
		d.Annotations = map[string]string{deviceshare.AnnotationPartitions: table}
	}
}

func newTestNode(labels map[string]string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: testNodeName, Labels: labels}}
}

func newMostAllocatedArgs() config.DeviceShareArgs {
	var args config.DeviceShareArgs
	args.Default()
	args.ScoringStrategy.Type = config.MostAllocated
	return args
}

func newLedger(t testing.TB, args config.DeviceShareArgs, device *deviceshare.Device, pods ...*corev1.Pod) *deviceshare.Ledger {
	t.Helper()
	ledger, err := deviceshare.NewLedger(args)
	require.NoError(t, err)
	if device != nil {
		require.NoError(t, ledger.SetDevice(device))
	}
	for _, pod := range pods {
		require.NoError(t, ledger.SetPod(pod))
	}
	return ledger
}

func preparePod(t testing.TB, ledger *deviceshare.Ledger, pod *corev1.Pod) *deviceshare.Prepared {
	t.Helper()
	p, err := ledger.Prepare(pod)
	require.NoError(t, err)
	return p
}

// reserveOnFork reserves on a fork, and checks that Filter returns the same Reason.
func reserveOnFork(t testing.TB, ledger *deviceshare.Ledger, pod *corev1.Pod, zones numa.Zones) (deviceshare.Allocation, deviceshare.Reason) {
	t.Helper()
	p := preparePod(t, ledger, pod)
	allocation, reason := ledger.Fork().Reserve(p, testNodeName, zones)
	require.Equal(t, reason, ledger.Filter(p, testNodeName, zones), "Filter and Reserve disagree")
	return allocation, reason
}

// formatOutcome returns the code of a rejection, or else the minors: "gpu[0 1] rdma[0]".
func formatOutcome(allocation deviceshare.Allocation, reason deviceshare.Reason) string {
	if reason.Code != deviceshare.Fits {
		return reason.Code.String()
	}
	var parts []string
	for _, kind := range allDeviceTypes {
		var minors []int32
		for _, grant := range allocation[kind] {
			minors = append(minors, grant.Minor)
		}
		if minors != nil {
			parts = append(parts, fmt.Sprint(string(kind), minors))
		}
	}
	return strings.Join(parts, " ")
}

var allDeviceTypes = []deviceshare.DeviceType{deviceshare.GPU, deviceshare.RDMA, deviceshare.FPGA}

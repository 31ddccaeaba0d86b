package rules

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// newDeviceNode returns a node of newNUMANode's size, with GPUs 0 and 1 in zone 0 and 2 and 3 in zone 1.
func newDeviceNode(name string) (*corev1.Node, *deviceshare.Device) {
	node, device := newNUMANode(name), &deviceshare.Device{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.Allocatable[deviceshare.ResourceGPU] = resource.MustParse("400")
	for minor := range int32(4) {
		device.Spec.Devices = append(device.Spec.Devices, deviceshare.DeviceInfo{
			Type: deviceshare.GPU, Minor: &minor, Health: true, Topology: &deviceshare.DeviceTopology{NodeID: minor / 2, PCIeID: fmt.Sprint(minor / 2)},
			Resources: corev1.ResourceList{
				deviceshare.ResourceGPUCore:        resource.MustParse("100"),
				deviceshare.ResourceGPUMemoryRatio: resource.MustParse("100"),
				deviceshare.ResourceGPUMemory:      resource.MustParse("16Gi"),
			},
		})
	}
	return node, device
}

func newDevicePod(name string, cpuCount, gpuPercent int64) *corev1.Pod {
	pod := newNUMAPod(name, cpuCount)
	pod.Spec.Containers[0].Resources.Requests[deviceshare.ResourceGPU] = *resource.NewQuantity(gpuPercent, resource.DecimalSI)
	return pod
}

func newRunningDevicePod(name string, minor int) *corev1.Pod {
	pod := newDevicePod(name, 0, 100)
	pod.Spec.NodeName, pod.Annotations = "a", map[string]string{
		deviceshare.AnnotationAllocated: fmt.Sprintf(`{"gpu":[{"minor":%d,"resources":{"koordinator.sh/gpu-memory-ratio":100}}]}`, minor),
	}
	return pod
}

func parseDeviceGrants(t *testing.T, result placement.Result) []deviceshare.Grant {
	t.Helper()
	var allocation deviceshare.Allocation
	require.NoError(t, json.Unmarshal([]byte(result.Annotations[deviceshare.AnnotationAllocated]), &allocation), result.Refusal)
	return allocation[deviceshare.GPU]
}

func TestDeviceShareIsSkippedWithoutDevices(t *testing.T) {
	node, _ := newDeviceNode("a")
	result := placeObjects(t, placement.Options{}, node, newRunningDevicePod("old", 0), newDevicePod("p", 1, 100))[0]
	require.Equal(t, "a", result.Node)
	require.Empty(t, result.Annotations)
}

func TestDeviceShareIsolatesInvalidInput(t *testing.T) {
	a, invalidDevice := newDeviceNode("a")
	b, validDevice := newDeviceNode("b")
	invalidDevice.Spec.Devices[1].Minor = nil
	results := placeObjects(t, placement.Options{}, a, invalidDevice, b, validDevice, newDevicePod("invalid", 1, 150), newDevicePod("p", 1, 400), newDevicePod("q", 1, 100))
	require.ErrorContains(t, results[0].Err, "multiple of 100")
	require.Equal(t, "b", results[1].Node)
	require.Contains(t, results[2].Refusal.String(), "spec.devices[1].minor")
}

func TestDeviceShareSpreadsOverNodes(t *testing.T) {
	a, deviceA := newDeviceNode("a")
	b, deviceB := newDeviceNode("b")
	// deviceOnlyPod requests no other resource, so no other rule distinguishes the nodes.
	deviceOnlyPod := newRunningDevicePod("old", 0)
	deviceOnlyPod.Spec.Containers = nil
	require.Equal(t, "b", placeObjects(t, placement.Options{}, a, deviceA, b, deviceB, deviceOnlyPod, newDevicePod("p", 1, 100))[0].Node)
}

func TestDeviceShareStepsKeyIncludesDeviceHints(t *testing.T) {
	node, device := newDeviceNode("a")
	podWithPCIeHint := newDevicePod("strict", 1, 300)
	podWithPCIeHint.Annotations = map[string]string{deviceshare.AnnotationHint: `{"gpu":{"requiredTopologyScope":"PCIe"}}`}
	results := placeObjects(t, placement.Options{}, node, device, podWithPCIeHint, newDevicePod("easy", 1, 300))
	require.Contains(t, results[0].Refusal.String(), deviceshare.Reason{Code: deviceshare.NoFreeScope}.String())
	require.Len(t, parseDeviceGrants(t, results[1]), 3)
}

func TestDeviceSharePreemptionFreesAZone(t *testing.T) {
	node, device := newDeviceNode("a")
	pod, higherPriorityPod := newDevicePod("p", 2, 200), newRunningDevicePod("kept", 0)
	pod.Spec.Priority, higherPriorityPod.Spec.Priority = new(int32(9500)), new(int32(9900))
	result := placeObjects(t, placement.Options{Preempt: true}, node, device, newTopologyReport(t, "a"), higherPriorityPod, newRunningDevicePod("victim", 3), pod)[0]
	require.Len(t, result.Victims, 1)
	require.Equal(t, "8-9", parseCPUSet(t, result))
	require.EqualValues(t, 2, parseDeviceGrants(t, result)[0].Minor)
}

func TestDeviceShareRelease(t *testing.T) {
	node, device := newDeviceNode("a")
	c, err := NewCluster()
	require.NoError(t, err)
	_, err = c.Load([]runtime.Object{node, device, newTopologyReport(t, "a"), newRunningDevicePod("old", 0)}, time.Time{})
	require.NoError(t, err)
	for _, name := range []string{"p", "q"} {
		a, err := c.Prepare(t.Context(), newDevicePod(name, 2, 200))
		require.NoError(t, err)
		_, rejection := a.Reserve(c.Node("a"))
		require.False(t, rejection.Refused(), rejection)
		require.Contains(t, a.Annotations(), deviceshare.AnnotationAllocated)
		a.Release()
	}
}

func TestDevicesAndCPUsShareTheirZones(t *testing.T) {
	placedCount, rejectedCount := 0, 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		var objects []runtime.Object
		for i, policy := range []numa.Policy{numa.SingleNUMANode, numa.Restricted, numa.BestEffort, ""} {
			node, device := newDeviceNode(fmt.Sprint("n", i))
			report := newTopologyReport(t, node.Name)
			if policy != "" { // otherwise the kubelet's
				node.Labels, report.TopologyPolicies = map[string]string{"node.koordinator.sh/numa-topology-policy": string(policy)}, nil
			}
			objects = append(objects, node, device, report)
		}
		for i := range 24 {
			objects = append(objects, newDevicePod(fmt.Sprint("p", i), 1+random.Int64N(5), []int64{30, 60, 100, 200, 300}[random.IntN(5)]))
		}
		allocatedPercentByGPU := map[string]int64{}
		for _, result := range placeObjects(t, placement.Options{}, objects...) {
			if result.Node == "" {
				require.Empty(t, result.Refusal.Rule, "seed %d: Reserve rejected a node that passed Filter", seed)
				rejectedCount++
				continue
			}
			placedCount++
			var status numa.Allocation
			require.NoError(t, json.Unmarshal([]byte(result.Annotations[numa.AnnotationResourceStatus]), &status))
			cpuZones, gpuZones := map[int]bool{}, map[int]bool{}
			for _, zone := range status.Zones {
				cpuZones[zone.ID] = true
			}
			for _, grant := range parseDeviceGrants(t, result) {
				gpu, share := fmt.Sprint(result.Node, "/", grant.Minor), grant.Resources[deviceshare.ResourceGPUMemoryRatio]
				allocatedPercentByGPU[gpu] += share.Value()
				require.LessOrEqual(t, allocatedPercentByGPU[gpu], int64(100), "seed %d: %s", seed, gpu)
				gpuZones[int(grant.Minor/2)] = true
			}
			switch result.Node {
			case "n0", "n3":
				require.Len(t, gpuZones, 1, "seed %d", seed)
				require.Equal(t, gpuZones, cpuZones, "seed %d", seed)
			case "n1":
				require.Subset(t, gpuZones, cpuZones, "seed %d", seed)
			}
		}
	}
	require.Greater(t, min(placedCount, rejectedCount), 100)
}

const npuCore corev1.ResourceName = "huawei.com/npu-core"

// newNPUNode returns a newDeviceNode whose four devices have 8 npuCore each.
func newNPUNode(name string) (*corev1.Node, *deviceshare.Device) {
	node, device := newDeviceNode(name)
	node.Status.Allocatable[npuCore] = resource.MustParse("32")
	for _, info := range device.Spec.Devices {
		info.Resources[npuCore] = resource.MustParse("8")
	}
	return node, device
}

func newNPUPod(name string, gpuPercent, npuCoreCount int64) *corev1.Pod {
	pod := newDevicePod(name, 1, gpuPercent)
	pod.Spec.Containers[0].Resources.Requests[npuCore] = *resource.NewQuantity(npuCoreCount, resource.DecimalSI)
	return pod
}

func TestDeviceShareEnforcesVendorResources(t *testing.T) {
	for _, gpuPercent := range []int64{0, 10} {
		node, device := newNPUNode("a")
		objects := []runtime.Object{node, device, newNPUPod("too-large", gpuPercent, 9)}
		for i := range 5 {
			objects = append(objects, newNPUPod(fmt.Sprint("p", i), gpuPercent, 5))
		}
		require.Equal(t, "-aaaa-", formatResultNodeNames(placeObjects(t, placement.Options{}, objects...)), "percent %d", gpuPercent)
	}
}

func TestReservationReservesVendorResourcesOnADevice(t *testing.T) {
	node, device := newNPUNode("a")
	npuReservation := newGPUReservation("r", 10, "a")
	npuReservation.Spec.Template.Spec = newNPUPod("", 10, 5).Spec
	objects := []runtime.Object{node, device, npuReservation}
	for i := range 4 {
		objects = append(objects, newNPUPod(fmt.Sprint("p", i), 10, 5))
	}
	require.Equal(t, "aaa-", formatResultNodeNames(placeObjects(t, placement.Options{}, objects...)))
}

func TestDeviceShareCountsUnannotatedPods(t *testing.T) {
	node, device := newDeviceNode("a")
	node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("4")
	unannotated := newNUMAPod("unannotated", 0)
	unannotated.Spec.NodeName = "a"
	unannotated.Spec.Containers[0].Resources.Requests["nvidia.com/gpu"] = resource.MustParse("3")
	results := placeObjects(t, placement.Options{}, unannotated, node, device, newDevicePod("p", 1, 100), newDevicePod("q", 1, 100))
	require.Equal(t, "a-", formatResultNodeNames(results))
}

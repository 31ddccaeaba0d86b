package deviceshare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
)

// newNPUDevice returns two 16Gi devices with 8 npu-core each, and a NIC with 4 queues.
func newNPUDevice() *deviceshare.Device {
	device := newDevice(newGPUInfo(0, "16Gi", nil), newGPUInfo(1, "16Gi", nil), newDeviceInfo("rdma", 0, nil))
	for i := range 2 {
		device.Spec.Devices[i].Resources = parseResources("gpu-memory=16Gi gpu-memory-ratio=100 huawei.com/npu-core=8")
	}
	device.Spec.Devices[2].Resources = parseResources("rdma=100 example.com/queues=4")
	return device
}

func TestVendorResources(t *testing.T) {
	const oneGiRequest = "gpu.shared=1 gpu-memory=1Gi "
	// Its annotation omits npu-core, which only the requests show.
	podWithUnannotatedCores := newBoundPodCopy(newPod("old", oneGiRequest+"huawei.com/npu-core=6"), testNodeName, deviceshare.Allocation{"gpu": {{Minor: 0, Resources: parseResources("gpu-memory=1Gi")}}})
	runScenarios(t, []selectionScenario{
		{name: "idle devices", device: newNPUDevice(), cases: []requestCase{
			{oneGiRequest + "huawei.com/npu-core=8", nil, "gpu[0]"},
			{oneGiRequest + "huawei.com/npu-core=9", nil, "InsufficientGPU"},
			{"gpu.shared=2 gpu-memory=2Gi huawei.com/npu-core=16", nil, "gpu[0 1]"},
			{"gpu.shared=2 gpu-memory=2Gi huawei.com/npu-core=17", nil, "InsufficientGPU"},
			{"gpu-memory-ratio=200 huawei.com/npu-core=16", nil, "gpu[0 1]"},
			{"huawei.com/npu-core=8", nil, "gpu[0]"},
			{"huawei.com/npu-core=9", nil, "InsufficientGPU"},
			{"huawei.com/npu-core=16", nil, "gpu[0 1]"},
			{"huawei.com/npu-core=24", nil, "InsufficientGPU"},
			{"rdma=1 example.com/queues=5", nil, "InsufficientRDMA"},
			{oneGiRequest + "example.com/queues=4", nil, "gpu[0] rdma[0]"},
			{oneGiRequest + "example.com/unlisted=99", nil, "gpu[0]"},
			{"example.com/unlisted=99", nil, ""},
		}},
		{name: "idle GPUs of which one lists the resource", device: newEightGPUDevice(func(d *deviceshare.Device) {
			d.Spec.Devices[3].Resources = parseResources("gpu-core=100 gpu-memory-ratio=100 gpu-memory=16Gi example.com/encoders=2")
		}), cases: []requestCase{
			{"gpu=10 example.com/encoders=2", nil, "gpu[3]"},
			{"gpu=10 example.com/encoders=3", nil, "InsufficientGPU"},
		}},
		{name: "an annotation without the resource", args: newMostAllocatedArgs(), device: newNPUDevice(), runningPods: []*corev1.Pod{podWithUnannotatedCores}, cases: []requestCase{
			{oneGiRequest + "huawei.com/npu-core=2", nil, "gpu[0]"},
			{oneGiRequest + "huawei.com/npu-core=3", nil, "gpu[1]"},
		}},
		{
			name: "a whole device is exclusive", device: newNPUDevice(),
			runningPods: []*corev1.Pod{newPodWithAllocatedDevice("gpu", 0, "gpu-memory-ratio=100"), newPodWithAllocatedDevice("gpu", 1, "huawei.com/npu-core=1")},
			cases:       []requestCase{{"gpu-memory-ratio=100", nil, "InsufficientGPU"}, {"huawei.com/npu-core=7", nil, "gpu[1]"}, {"huawei.com/npu-core=8", nil, "InsufficientGPU"}},
		},
	})
}

func TestVendorResourcesAreRecorded(t *testing.T) {
	for _, requests := range []string{"gpu-memory=1Gi huawei.com/npu-core=5", "huawei.com/npu-core=5"} {
		live := newLedger(t, config.DeviceShareArgs{}, newNPUDevice())
		rebuilt, forkBeforeReserve := live.Fork(), live.Fork()
		for i := range 2 {
			allocation := mustReserve(t, live, newPod(fmt.Sprint(i), requests))
			require.Contains(t, allocation.Annotations()[deviceshare.AnnotationAllocated], `"huawei.com/npu-core":"5"`)
			require.NoError(t, rebuilt.SetPod(newBoundPodCopy(newPod(fmt.Sprint(i), ""), testNodeName, allocation)))
		}
		for _, ledger := range []*deviceshare.Ledger{live, rebuilt} {
			require.Equal(t, "InsufficientGPU", formatOutcome(reserveOnFork(t, ledger, newPod("third", requests), anyZones)))
			require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, newPod("small", "huawei.com/npu-core=3"), anyZones)))
		}
		require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, forkBeforeReserve, newPod("third", requests), anyZones)))
	}
}

func TestVendorOnlyRequestSkipsNodesThatDoNotListIt(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice())
	other := newNPUDevice()
	other.Name = "other"
	require.NoError(t, ledger.SetDevice(other))
	require.True(t, ledger.IsVendorResource("huawei.com/npu-core"))
	require.Empty(t, formatOutcome(reserveOnFork(t, ledger, newPod("pod", "huawei.com/npu-core=9"), anyZones)))
	require.Equal(t, "rdma[0]", formatOutcome(reserveOnFork(t, ledger, newPod("pod", "huawei.com/npu-core=9 rdma=1"), anyZones)))
	ledger.RemoveDevice(other.Name)
	require.False(t, ledger.IsVendorResource("huawei.com/npu-core"))
}

func TestTooManyVendorResources(t *testing.T) {
	deviceResources := ""
	for i := range 65 {
		deviceResources += fmt.Sprintf(" example.com/r%d=1", i)
	}
	device := newNPUDevice()
	device.Spec.Devices[0].Resources = parseResources(deviceResources)
	require.ErrorContains(t, newLedger(t, config.DeviceShareArgs{}, nil).SetDevice(device), "spec.devices[0].resources: Too many: 65")
}

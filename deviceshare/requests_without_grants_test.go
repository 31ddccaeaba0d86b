package deviceshare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
)

// newUnannotatedPods returns a pod on the host, without annotations, for each of requests.
func newUnannotatedPods(requests ...string) (pods []*corev1.Pod) {
	for i, text := range requests {
		pods = append(pods, newBoundPodCopy(newPod(fmt.Sprint("unannotated-", i), text), testNodeName, nil))
	}
	return pods
}

func TestUnannotatedPodsOccupyWholeDevices(t *testing.T) {
	for requests, expectedOccupiedGPUCount := range map[string]int{
		"cpu=1 example.com/other=3":        0,
		"nvidia.com/gpu=2":                 2,
		"amd.com/gpu=7":                    7,
		"nvidia.com/gpu=8":                 8,
		"nvidia.com/gpu=1T":                8,
		"gpu=10":                           1,
		"kubernetes.io/gpu=300":            3,
		"gpu.shared=3 gpu-memory=3Gi":      3,
		"gpu=150":                          2,
		"gpu-core=50":                      1,
		"nvidia.com/gpu=2 amd.com/gpu=1":   3,
		"nvidia.com/gpu=2 gpu-memory=1Gi":  3,
		"gpu.shared=3 gpu-memory-ratio=10": 3,
	} {
		ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(), newUnannotatedPods(requests)...)
		reservedPodCount := 0
		for ; reservedPodCount <= 8; reservedPodCount++ {
			// No two of these fit on one GPU.
			if _, reason := ledger.Reserve(preparePod(t, ledger, newPod(fmt.Sprint(reservedPodCount), "gpu=60")), testNodeName, anyZones); reason.Refused() {
				break
			}
		}
		require.Equal(t, 8-expectedOccupiedGPUCount, reservedPodCount, requests)
	}
}

func TestUnannotatedPods(t *testing.T) {
	twoGPUs := newDevice(newGPUInfo(0, "16Gi", nil), newGPUInfo(1, "80Gi", nil))
	podsSharingEachGPU := []*corev1.Pod{newPodWithAllocatedDevice("gpu", 0, "gpu-memory-ratio=20"), newPodWithAllocatedDevice("gpu", 1, "gpu-memory-ratio=20")}
	runScenarios(t, []selectionScenario{
		{name: "the largest device is taken", device: twoGPUs, runningPods: newUnannotatedPods("nvidia.com/gpu=1"), cases: []requestCase{
			{"gpu=100", nil, "gpu[0]"}, {"gpu-memory=17Gi", nil, "InsufficientGPU"},
		}},
		{name: "an annotated device is not taken", device: twoGPUs, runningPods: append(newUnannotatedPods("nvidia.com/gpu=1"), podsSharingEachGPU[1]), cases: []requestCase{
			{"gpu=80", nil, "gpu[1]"}, {"gpu=81", nil, "InsufficientGPU"},
		}},
		{name: "a share can be on any used device", device: twoGPUs, runningPods: append(newUnannotatedPods("gpu=50"), podsSharingEachGPU...), cases: []requestCase{
			{"gpu.shared=2 gpu-memory-ratio=60", nil, "gpu[0 1]"}, {"gpu=31", nil, "InsufficientGPU"},
		}},
		{name: "a whole request can be on any used device", device: twoGPUs, runningPods: append(newUnannotatedPods("nvidia.com/gpu=1"), podsSharingEachGPU...), cases: []requestCase{
			{"gpu=1", nil, "InsufficientGPU"},
		}},
		{name: "a single device is charged exactly", device: newDevice(newGPUInfo(0, "16Gi", nil)), runningPods: newUnannotatedPods("gpu=30", "gpu=20"), cases: []requestCase{
			{"gpu=50", nil, "gpu[0]"}, {"gpu=51", nil, "InsufficientGPU"},
		}},
		{name: "NICs", device: newEightGPUDevice(), runningPods: newUnannotatedPods("rdma=300"), cases: []requestCase{
			{"rdma=100", nil, "rdma[3]"}, {"rdma=200", nil, "InsufficientRDMA"},
		}},
		{name: "vendor resources", device: newNPUDevice(), runningPods: newUnannotatedPods("huawei.com/npu-core=8"), cases: []requestCase{
			{"huawei.com/npu-core=8", nil, "gpu[1]"}, {"huawei.com/npu-core=16", nil, "InsufficientGPU"},
		}},
		{name: "a node without a Device object", runningPods: newUnannotatedPods("nvidia.com/gpu=1"), cases: []requestCase{{"nvidia.com/gpu=1", nil, ""}}},
	})
}

func TestUnannotatedPodLifecycle(t *testing.T) {
	pod := newUnannotatedPods("nvidia.com/gpu=1")[0]
	ledger := newLedger(t, config.DeviceShareArgs{}, nil, pod)
	require.NoError(t, ledger.SetDevice(newEightGPUDevice()))
	require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger), "the Device arrived after the pod")

	annotatedPod := newBoundPodCopy(pod, testNodeName, deviceshare.Allocation{"gpu": {{Minor: 7, Resources: parseResources("gpu-memory-ratio=100")}}})
	require.NoError(t, ledger.SetPod(annotatedPod))
	require.Equal(t, "gpu[6]", formatOutcomeForOneGPU(t, ledger), "the pod gained an annotation")

	require.NoError(t, ledger.SetPod(pod))
	require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger), "the pod lost its annotation")

	pod.Status.Phase = corev1.PodSucceeded
	require.NoError(t, ledger.SetPod(pod))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger), "the pod finished")
}

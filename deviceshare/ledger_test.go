package deviceshare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/scoring"
)

func withVFsAndGPUID(d *deviceshare.Device) {
	d.Spec.Devices[0].ID = "GPU-a"
	d.Spec.Devices[8].VFGroups = []deviceshare.VFGroup{
		{Labels: map[string]string{"use": "storage"}, VFs: []deviceshare.VirtualFunction{{Minor: 3, BusID: "1f:00.4"}, {Minor: 2, BusID: "1f:00.3"}}},
		{Labels: map[string]string{"use": "general"}, VFs: []deviceshare.VirtualFunction{{Minor: 1, BusID: "1f:00.2"}}},
	}
}

func mustReserve(t *testing.T, ledger *deviceshare.Ledger, pod *corev1.Pod) deviceshare.Allocation {
	t.Helper()
	allocation, reason := ledger.Reserve(preparePod(t, ledger, pod), testNodeName, anyZones)
	require.Equal(t, deviceshare.Fits, reason.Code)
	return allocation
}

// formatOutcomeForOneGPU returns the outcome for a new pod that requests one whole GPU.
func formatOutcomeForOneGPU(t *testing.T, ledger *deviceshare.Ledger) string {
	t.Helper()
	return formatOutcome(reserveOnFork(t, ledger, newPod("probe", "nvidia.com/gpu=1"), anyZones))
}

func TestAnnotationFormat(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(withVFsAndGPUID))
	allocation := mustReserve(t, ledger, newPod("pod", "gpu=50 rdma=1", hintAnnotationKey, `{"rdma":{"vfSelector":{}}}`))
	require.Equal(t, map[string]string{"scheduling.koordinator.sh/device-allocated": `{"gpu":[{"minor":0,"id":"GPU-a","resources":` +
		`{"koordinator.sh/gpu-core":"50","koordinator.sh/gpu-memory":"8Gi","koordinator.sh/gpu-memory-ratio":"50"}}],` +
		`"rdma":[{"minor":0,"resources":{"koordinator.sh/rdma":"1"},"extension":{"vfs":[{"minor":1,"busID":"1f:00.2"}]}}]}`,
	}, allocation.Annotations())
}

func TestVirtualFunctionsAreAllocatedOnce(t *testing.T) {
	live := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(withVFsAndGPUID))
	rebuilt := live.Fork()
	const storageVFHint, anyVFHint = `{"rdma":{"vfSelector":{"matchLabels":{"use":"storage"}}}}`, `{"rdma":{"vfSelector":{}}}`
	for i, hintAndExpectedBusID := range [][2]string{{storageVFHint, "1f:00.3"}, {anyVFHint, "1f:00.2"}, {anyVFHint, "1f:00.4"}} {
		pod := newPod(fmt.Sprint(i), "rdma=1", hintAnnotationKey, hintAndExpectedBusID[0])
		allocation := mustReserve(t, live, pod)
		require.Equal(t, hintAndExpectedBusID[1], allocation[deviceshare.RDMA][0].Extension.VFs[0].BusID)
		require.NoError(t, rebuilt.SetPod(newBoundPodCopy(pod, testNodeName, allocation)))
	}
	for _, ledger := range []*deviceshare.Ledger{live, rebuilt} {
		pod := newPod("late", "rdma=1", hintAnnotationKey, anyVFHint)
		require.Equal(t, "InsufficientRDMA", formatOutcome(reserveOnFork(t, ledger, pod, anyZones)))
		ledger.RemovePod("0")
		require.Equal(t, "1f:00.3", mustReserve(t, ledger, pod)[deviceshare.RDMA][0].Extension.VFs[0].BusID)
	}
}

// koordinator#1289
func TestPodLifecycle(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newDevice(newGPUInfo(0, "16Gi", nil)))
	pod := newPod("pod", "gpu=50")
	p := preparePod(t, ledger, pod)
	requireHalfAllocated := func(message string) {
		t.Helper()
		require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, newPod("probe", "gpu=50"), anyZones)), message)
		require.Equal(t, "InsufficientGPU", formatOutcome(reserveOnFork(t, ledger, newPod("probe", "gpu=51"), anyZones)), message)
	}
	allocation := mustReserve(t, ledger, pod)
	require.Equal(t, allocation, mustReserve(t, ledger, pod))
	requireHalfAllocated("reserved twice")
	require.NoError(t, ledger.SetPod(pod))
	requireHalfAllocated("an update before binding")
	ledger.Release(p)
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger))

	boundPod := newBoundPodCopy(pod, testNodeName, allocation)
	require.NoError(t, ledger.SetPod(newBoundPodCopy(pod, "", allocation)))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger), "an annotation left by a failed bind")
	for range 2 {
		require.NoError(t, ledger.SetPod(boundPod))
		requireHalfAllocated("bound")
	}
	ledger.Release(p)
	requireHalfAllocated("a late Release")
	require.Equal(t, deviceshare.BoundElsewhere, ledger.Filter(p, "other", anyZones).Code)

	podWithSameName := pod.DeepCopy()
	podWithSameName.UID = "successor"
	ledger.RemovePod(podWithSameName.UID)
	requireHalfAllocated("another pod of the same name")
	boundPod.Status.Phase = corev1.PodSucceeded
	require.NoError(t, ledger.SetPod(boundPod))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger))
}

func TestAssumedAllocationIsReleasedWhenPodChangesNode(t *testing.T) {
	ledger, pod := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice()), newPod("pod", "gpu=100")
	mustReserve(t, ledger, pod)
	allocation, reason := ledger.Reserve(preparePod(t, ledger, pod), "other", anyZones)
	require.Empty(t, formatOutcome(allocation, reason))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger))

	mustReserve(t, ledger, pod)
	require.NoError(t, ledger.SetPod(newBoundPodCopy(pod, testNodeName, nil)))
	require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger))
	require.NoError(t, ledger.SetPod(newBoundPodCopy(pod, "other", nil)))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger))
}

// koordinator#1186
func TestUsageIsKeptAfterDeviceObjectRemoval(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, nil, newPodWithAllocatedGPU(0))
	for range 2 {
		require.Equal(t, "DeviceMissing", formatOutcomeForOneGPU(t, ledger))
		require.NoError(t, ledger.SetDevice(newEightGPUDevice()))
		require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger))
		ledger.RemoveDevice(testNodeName)
	}

	idle := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice())
	require.NoError(t, idle.SetNode(newTestNode(nil)))
	idle.RemoveDevice(testNodeName)
	require.Equal(t, "DeviceMissing", formatOutcomeForOneGPU(t, idle))
	idle.RemoveNode(testNodeName)
	require.Empty(t, formatOutcomeForOneGPU(t, idle))
}

func TestRemovingPodFromOvercommittedDeviceRecomputesFreeCapacity(t *testing.T) {
	first, second := newPodWithAllocatedDevice("gpu", 0, "gpu-memory-ratio=70"), newPodWithAllocatedDevice("gpu", 0, "gpu-memory-ratio=60")
	ledger := newLedger(t, config.DeviceShareArgs{}, newDevice(newGPUInfo(0, "16Gi", nil)), first, second)
	require.Equal(t, "InsufficientGPU", formatOutcome(reserveOnFork(t, ledger, newPod("probe", "gpu=1"), anyZones)))
	ledger.RemovePod(first.UID)
	require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, newPod("probe", "gpu=40"), anyZones)))
	require.Equal(t, "InsufficientGPU", formatOutcome(reserveOnFork(t, ledger, newPod("probe", "gpu=41"), anyZones)))
}

// koordinator#1959
func TestForkAddsAndRemovesPods(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(), newPodWithAllocatedGPU(0))
	forkWithNominatedPod, forkWithoutVictim := ledger.Fork(), ledger.Fork()
	mustReserve(t, forkWithNominatedPod, newPod("nominee", "gpu=100"))
	forkWithoutVictim.RemovePod(newPodWithAllocatedGPU(0).UID)
	require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger))
	ledger.RemoveDevice(testNodeName)
	require.Equal(t, "gpu[2]", formatOutcomeForOneGPU(t, forkWithNominatedPod))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, forkWithoutVictim))
}

func TestNodeScores(t *testing.T) {
	keepFourDevices := func(d *deviceshare.Device) { d.Spec.Devices = d.Spec.Devices[:4] }
	getScore := func(ledger *deviceshare.Ledger, requests string, annotations ...string) int64 {
		return ledger.Score(preparePod(t, ledger, newPod("pod", requests, annotations...)), testNodeName, anyZones)
	}
	var leastAllocatedArgs config.DeviceShareArgs
	scores := []int64{
		getScore(newLedger(t, leastAllocatedArgs, newEightGPUDevice(keepFourDevices), newPodWithAllocatedGPU(0)), "nvidia.com/gpu=2"),
		getScore(newLedger(t, leastAllocatedArgs, newEightGPUDevice(keepFourDevices)), "nvidia.com/gpu=2"),
		getScore(newLedger(t, leastAllocatedArgs, nil), "nvidia.com/gpu=2"),
	}
	require.Equal(t, []int64{62, 87, 0}, scores)
	scoring.Normalize(scores)
	require.Equal(t, []int64{71, 100, 0}, scores)

	require.EqualValues(t, (50+25)/2, getScore(newLedger(t, newMostAllocatedArgs(), newEightGPUDevice(keepFourDevices), newPodWithAllocatedGPU(0)), "nvidia.com/gpu=2"))
	require.EqualValues(t, (87+100)/2+75, getScore(newLedger(t, leastAllocatedArgs, newEightGPUDevice()), "gpu=100 rdma=100"))
	deviceWithTwoEligibleNICs := newEightGPUDevice(func(d *deviceshare.Device) {
		d.Spec.Devices[8].Health, d.Spec.Devices[9].Labels = false, map[string]string{"standby": ""}
	})
	const notStandbyHint = `{"rdma":{"selector":{"matchExpressions":[{"key":"standby","operator":"DoesNotExist"}]}}}`
	require.EqualValues(t, 50, getScore(newLedger(t, leastAllocatedArgs, deviceWithTwoEligibleNICs), "rdma=100", hintAnnotationKey, notStandbyHint))
}

func TestFilterAndScoreDoNotAllocateMemory(t *testing.T) {
	for seed := range 60 {
		random := newRandomSource(seed)
		ref, device := newRandomMachine(random)
		ledger := newLedger(t, ref.getArgs(), device)
		p := preparePod(t, ledger, ref.generatePodAndSetRequests(random, "pod"))
		require.Zero(t, testing.AllocsPerRun(3, func() {
			ledger.Filter(p, testNodeName, anyZones)
			ledger.Score(p, testNodeName, anyZones)
		}), "seed %d", seed)
	}
}

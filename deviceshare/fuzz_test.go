package deviceshare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
)

// requireAllocationRoundTrip checks that Filter and Reserve agree, and that what Reserve
// records is read back as the same allocation.
func requireAllocationRoundTrip(t *testing.T, ledger *deviceshare.Ledger, requests string, annotationKeysAndValues ...string) {
	t.Helper()
	pod := newPod("fuzzed", requests, annotationKeysAndValues...)
	p, err := ledger.Prepare(pod)
	if err != nil {
		require.ErrorContains(t, err, `pod "ns/fuzzed"`)
		return
	}
	require.GreaterOrEqual(t, ledger.Score(p, testNodeName, anyZones), int64(0))
	if allocation, _ := reserveOnFork(t, ledger, pod, anyZones); allocation != nil {
		require.NoError(t, ledger.SetPod(newBoundPodCopy(pod, testNodeName, allocation)))
		require.Equal(t, allocation, mustReserve(t, ledger, pod))
	}
}

func FuzzPod(f *testing.F) {
	f.Add(int64(0), int64(50), int64(200), int64(0), int64(1), `{"rdma":{"vfSelector":{}}}`, jointSpecRequireSameSwitch, `{"ringBusBandwidth":"1Gi"}`)
	f.Add(int64(2), int64(0), int64(0), int64(1<<30), int64(200), formatGPUScopeHint("PCIe"), jointSpecPreferSameSwitch, `{"allocatePolicy":"Restricted"}`)
	f.Fuzz(func(t *testing.T, sharedGPUCount, corePercent, memoryRatio, memoryBytes, rdmaPercent int64, hint, jointSpec, partitionSpec string) {
		ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(withVFsAndGPUID, withPartitionTable(`{"2":[{"minors":[0,1],"ringBusBandwidth":"2Gi"}]}`)))
		requests := fmt.Sprintf("gpu.shared=%d gpu-core=%d gpu-memory-ratio=%d gpu-memory=%d rdma=%d", sharedGPUCount, corePercent, memoryRatio, memoryBytes, rdmaPercent)
		requireAllocationRoundTrip(t, ledger, requests, hintAnnotationKey, hint, jointAllocationAnnotationKey, jointSpec, partitionSpecAnnotationKey, partitionSpec)
	})
}

func FuzzPartitionTable(f *testing.F) {
	f.Add(`{"2":[{"minors":[0,1],"gpuLinkType":"NVLink","ringBusBandwidth":"400Gi","allocationScore":1}],"4":[]}`)
	f.Add(`{"2":[{"minors":[0,99],"allocationScore":-2147483648},{"minors":[2,3]}]}`)
	f.Fuzz(func(t *testing.T, table string) {
		ledger := newLedger(t, config.DeviceShareArgs{}, nil)
		err := ledger.SetDevice(newEightGPUDevice(withPartitionTable(table)))
		require.ErrorIs(t, ledger.Fault(testNodeName), err)
		requireAllocationRoundTrip(t, ledger, "nvidia.com/gpu=2")
	})
}

func FuzzAllocatedAnnotation(f *testing.F) {
	f.Add(`{"gpu":[{"minor":0,"resources":{"koordinator.sh/gpu-memory-ratio":"1Pi"}}],"npu":[{}]}`)
	f.Add(`{"rdma":[{"minor":0,"resources":{"kubernetes.io/rdma":1},"extension":{"vfs":[{"minor":1,"busID":"1f:00.2"}]}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		ledger, boundPod := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice(withVFsAndGPUID)), newPodWithAllocatedGPU(0)
		boundPod.Annotations[deviceshare.AnnotationAllocated] = text
		if err := ledger.SetPod(boundPod); err != nil {
			require.ErrorContains(t, err, deviceshare.AnnotationAllocated)
		}
		requireAllocationRoundTrip(t, ledger.Fork(), "gpu-memory=1Gi rdma=1", hintAnnotationKey, `{"rdma":{"vfSelector":{}}}`)
		ledger.RemovePod(boundPod.UID)
		require.Equal(t, "gpu[0 1 2 3 4 5 6 7] rdma[0 1 2 3]", formatOutcome(reserveOnFork(t, ledger, newPod("all", "nvidia.com/gpu=8 rdma=400"), anyZones)))
	})
}

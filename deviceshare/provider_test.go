package deviceshare_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

// newNUMALedger returns a NUMA ledger whose host has 8 CPUs and 32Gi in each zone.
func newNUMALedger(t *testing.T, policy numa.Policy, zoneIDs ...int) *numa.Ledger {
	t.Helper()
	var machine numa.Machine
	for _, id := range zoneIDs {
		machine.Zones = append(machine.Zones, numa.Zone{ID: id, Allocatable: parseResources("cpu=8 memory=32Gi")})
	}
	numaLedger := mustSucceed(numa.NewLedger(config.NodeNUMAResourceArgs{}))
	numaLedger.SetTopology(testNodeName, mustSucceed(numa.NewTopology(machine)))
	node := newTestNode(map[string]string{"node.koordinator.sh/numa-topology-policy": string(policy)})
	node.Status.Allocatable = parseResources("cpu=64 memory=256Gi")
	require.NoError(t, numaLedger.SetNode(node))
	return numaLedger
}

func chooseZones(t *testing.T, numaLedger *numa.Ledger, deviceLedger *deviceshare.Ledger, pod *corev1.Pod) (numa.Zones, numa.Reason) {
	t.Helper()
	provider := deviceLedger.Provider(preparePod(t, deviceLedger, pod), testNodeName)
	defer provider.Close()
	return numaLedger.Zones(mustSucceed(numaLedger.Prepare(pod)), testNodeName, provider)
}

func TestNUMAAlignment(t *testing.T) {
	newDeviceWithGPUAt := func(topology *deviceshare.DeviceTopology) *deviceshare.Device {
		return newDevice(newGPUInfo(0, "16Gi", topology), newDeviceInfo("rdma", 0, newSwitchTopology(2)))
	}
	anyZoneTopology := &deviceshare.DeviceTopology{NodeID: -1}
	for _, c := range []struct {
		name                string
		policy              numa.Policy
		isAlignmentDisabled bool
		device              *deviceshare.Device
		runningPods         []*corev1.Pod
		requests            string
		expectedZones       numa.ZoneSet
		expected            string
	}{
		{"the preferred GPUs select the zone", numa.SingleNUMANode, false, newEightGPUDevice(), []*corev1.Pod{newPodWithAllocatedGPU(4)}, "cpu=2 memory=1Gi nvidia.com/gpu=2", 0b10, "gpu[6 7]"},
		{"too many for a zone", numa.SingleNUMANode, false, newEightGPUDevice(), nil, "cpu=2 nvidia.com/gpu=5", 0, "NoSingleZone"},
		{"widths differ, Restricted", numa.Restricted, false, newEightGPUDevice(), nil, "cpu=10 nvidia.com/gpu=1", 0, "NoAlignedZones"},
		{"widths differ, BestEffort", numa.BestEffort, false, newEightGPUDevice(), nil, "cpu=10 nvidia.com/gpu=1", 0b11, "gpu[0]"},
		{"disabled: any zone", numa.SingleNUMANode, true, newEightGPUDevice(), nil, "cpu=2 nvidia.com/gpu=5", 0b01, "gpu[0 1 2 3 4]"},
		{"disabled: still tested", numa.Restricted, true, newEightGPUDevice(), nil, "cpu=2 nvidia.com/gpu=9", 0b01, "InsufficientGPU"},
		{"Filter reports a rejection that is independent of zones", numa.Restricted, false, newEightGPUDevice(), nil, "cpu=2 fpga=1", 0b01, "NoFPGA"},
		{"a device in every zone", numa.Restricted, false, newDeviceWithGPUAt(anyZoneTopology), nil, "cpu=10 gpu=100", 0b11, "gpu[0]"},
		{"a device in every zone, and a NIC in one", numa.SingleNUMANode, false, newDeviceWithGPUAt(anyZoneTopology), nil, "cpu=2 gpu=100 rdma=1", 0b10, "gpu[0] rdma[0]"},
		{"a device in no zone", numa.BestEffort, false, newDeviceWithGPUAt(nil), nil, "gpu=100", 0, "InsufficientDevices"},
		{"no Device object", numa.SingleNUMANode, false, nil, nil, "cpu=2 nvidia.com/gpu=1", 0b01, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			ledger := newLedger(t, config.DeviceShareArgs{DisableDeviceNUMATopologyAlignment: c.isAlignmentDisabled}, c.device, c.runningPods...)
			pod := newPod("pod", c.requests)
			zones, reason := chooseZones(t, newNUMALedger(t, c.policy, 0, 1), ledger, pod)
			actual := reason.Code.String()
			if reason.Code == numa.Fits {
				actual = formatOutcome(reserveOnFork(t, ledger, pod, zones))
			}
			require.Equal(t, c.expected, actual)
			require.Equal(t, c.expectedZones, zones.Set)
		})
	}
}

func TestScoreCountsTheChosenZones(t *testing.T) {
	firstZone := numa.Zones{Set: 0b01, IDs: []int{0, 1}}
	for isAlignmentDisabled, expected := range map[bool]int64{false: (75 + 100) / 2, true: (75 + 87) / 2} {
		ledger := newLedger(t, config.DeviceShareArgs{DisableDeviceNUMATopologyAlignment: isAlignmentDisabled}, newEightGPUDevice(), newPodWithAllocatedGPU(4))
		require.Equal(t, expected, ledger.Score(preparePod(t, ledger, newPod("pod", "gpu=100")), testNodeName, firstZone))
	}
}

// findBestZones tries every set. It prefers the narrowest, then one that yields
// the same GPUs as all zones, then the lowest.
func (ref *referenceAllocator) findBestZones() (best numa.ZoneSet) {
	filterGPUs := func(chosenDevices deviceList) deviceList {
		return filterDevices(chosenDevices, func(c *referenceDevice) bool { return c.kind == deviceshare.GPU })
	}
	preferredGPUs, bestRank := filterGPUs(ref.allocateDevices(randomMachineZoneIDs)), 99
	for set := numa.ZoneSet(1); set < 8; set++ {
		chosenDevices, rank := ref.allocateDevices(toZoneIDs(set)), 2*set.Len()
		if !slices.Equal(filterGPUs(chosenDevices), preferredGPUs) {
			rank++
		}
		if chosenDevices != nil && rank < bestRank {
			best, bestRank = set, rank
		}
	}
	return best
}

func TestZonesAgreeWithBruteForce(t *testing.T) {
	caseCountByZoneCount := map[int]int{}
	for seed := range 400 {
		random := newRandomSource(seed)
		ref, device := newRandomMachine(random)
		if filterDevices(ref.devices, func(c *referenceDevice) bool { return c.topology != nil && c.topology.NodeID == -1 }) != nil {
			continue // Such devices may leave the zones unconstrained, which TestNUMAAlignment covers.
		}
		ledger, numaLedger := newLedger(t, ref.getArgs(), device), newNUMALedger(t, numa.Restricted, randomMachineZoneIDs...)
		for i := range 4 {
			pod := ref.generatePodAndSetRequests(random, string(rune('a'+i)))
			zones, reason := chooseZones(t, numaLedger, ledger, pod)
			expected := ref.findBestZones()
			caseCountByZoneCount[expected.Len()]++
			if expected == 0 {
				require.True(t, reason.Code != numa.Fits || ledger.Filter(preparePod(t, ledger, pod), testNodeName, zones).Code != deviceshare.Fits, "seed %d", seed)
				continue
			}
			require.Equal(t, expected, zones.Set, "seed %d, pod %d: %v", seed, i, reason)
			allocation, _ := ledger.Reserve(preparePod(t, ledger, pod), testNodeName, zones)
			chosen := ref.allocateDevices(toZoneIDs(expected))
			require.Equal(t, ref.formatDevices(chosen), formatAllocation(allocation), "seed %d, pod %d", seed, i)
			ref.markAllocated(chosen)
		}
	}
	require.Len(t, caseCountByZoneCount, 4, "every width, and none, should occur")
}

package deviceshare_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

// randomMachineZoneIDs are the zones of random machines.
var randomMachineZoneIDs = []int{0, 3, 8}

type randomSource struct{ *rand.Rand }

func newRandomSource(seed int) randomSource {
	return randomSource{rand.New(rand.NewPCG(uint64(seed), 1))}
}

func (d randomSource) hasChanceOneIn(n int) bool { return d.IntN(n) == 0 }

func toJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// newRandomMachine returns an idle machine, as a referenceAllocator and as a Device.
func newRandomMachine(random randomSource) (*referenceAllocator, *deviceshare.Device) {
	ref, device := &referenceAllocator{usesMostAllocated: random.hasChanceOneIn(2)}, newDevice()
	switchCount, hasIrregularTopology := 1+random.IntN(5), random.hasChanceOneIn(5)
	for _, kind := range allDeviceTypes {
		minor := int32(0)
		for range 3 + random.IntN(6) {
			switchIndex := random.IntN(switchCount)
			c := &referenceDevice{kind: kind, minor: minor, healthy: !random.hasChanceOneIn(12), matchesSelector: !random.hasChanceOneIn(4), capacity: [3]int64{100}}
			c.topology = &deviceshare.DeviceTopology{NodeID: int32(randomMachineZoneIDs[switchIndex%3]), PCIeID: fmt.Sprint("p", switchIndex)}
			if hasIrregularTopology && random.hasChanceOneIn(4) {
				c.topology = []*deviceshare.DeviceTopology{nil, {NodeID: -1, PCIeID: "p9"}, {NodeID: c.topology.NodeID}}[random.IntN(3)]
			}
			info := newDeviceInfo(kind, minor, c.topology)
			if kind == deviceshare.GPU {
				c.capacity = [3]int64{100, 100, []int64{16 << 30, 80 << 30}[random.IntN(2)]}
				info = newGPUInfo(minor, fmt.Sprint(c.capacity[2]), c.topology)
			}
			info.Health, info.Labels = c.healthy, map[string]string{"selected": fmt.Sprint(c.matchesSelector)}
			ref.devices, device.Spec.Devices = append(ref.devices, c), append(device.Spec.Devices, info)
			minor += 1 + random.Int32N(30)
		}
	}
	random.Shuffle(len(ref.devices), func(i, j int) { s := device.Spec.Devices; s[i], s[j] = s[j], s[i] })
	if gpus := ref.listByType(deviceshare.GPU); random.hasChanceOneIn(3) {
		ref.partitionsBySize = map[int][]referencePartition{}
		for range 12 {
			entry := referencePartition{Score: 1 + random.IntN(2)}
			for _, i := range random.Perm(len(gpus))[:1+random.IntN(min(4, len(gpus)))] {
				entry.Minors = append(entry.Minors, gpus[i].minor)
			}
			ref.partitionsBySize[len(entry.Minors)] = append(ref.partitionsBySize[len(entry.Minors)], entry)
		}
		withPartitionTable(toJSON(ref.partitionsBySize))(device)
	}
	return ref, device
}

func (ref *referenceAllocator) getArgs() config.DeviceShareArgs {
	if ref.usesMostAllocated {
		return newMostAllocatedArgs()
	}
	return config.DeviceShareArgs{}
}

// generatePodAndSetRequests returns a pod, and sets the requests of the referenceAllocator to match it.
func (ref *referenceAllocator) generatePodAndSetRequests(random randomSource, name string) *corev1.Pod {
	*ref = referenceAllocator{devices: ref.devices, partitionsBySize: ref.partitionsBySize, usesMostAllocated: ref.usesMostAllocated, requests: map[deviceshare.DeviceType]referenceRequest{}}
	requests, hints := "", map[deviceshare.DeviceType]map[string]any{}
	for _, i := range random.Perm(3)[:1+random.IntN(3)] {
		kind := allDeviceTypes[i]
		request := referenceRequest{deviceCount: 1 + random.IntN(4), hasSelector: random.hasChanceOneIn(6), requiresIdlePCIeSwitch: random.hasChanceOneIn(12)}
		hints[kind] = map[string]any{}
		requests += " " + ref.randomizeAndFormatRequest(random, kind, &request, hints[kind])
		if request.hasSelector {
			hints[kind]["selector"] = map[string]any{"matchLabels": map[string]string{"selected": "true"}}
		}
		if request.requiresIdlePCIeSwitch {
			hints[kind]["exclusivePolicy"] = "PCIeLevel"
		}
		ref.requests[kind], ref.jointAllocationTypes = request, append(ref.jointAllocationTypes, kind)
	}
	pod := newPod(name, requests, hintAnnotationKey, toJSON(hints))
	ref.jointAllocationTypes = ref.jointAllocationTypes[random.IntN(4)/3:]
	if len(ref.jointAllocationTypes) < 2 {
		ref.jointAllocationTypes = nil
	}
	ref.requiresSamePCIeSwitch, ref.requiresPartitionTableEntry = !random.hasChanceOneIn(3), ref.partitionsBySize != nil && random.hasChanceOneIn(3)
	pod.Annotations[jointAllocationAnnotationKey] = toJSON(map[string]any{"deviceTypes": ref.jointAllocationTypes, "requiredScope": map[bool]string{true: "SamePCIe"}[ref.requiresSamePCIeSwitch]})
	if ref.requiresPartitionTableEntry {
		ref.requiresTopScorePartition = random.hasChanceOneIn(2)
		pod.Annotations[partitionSpecAnnotationKey] = toJSON(map[string]string{"allocatePolicy": map[bool]string{true: "Restricted"}[ref.requiresTopScorePartition]})
	}
	return pod
}

func (ref *referenceAllocator) randomizeAndFormatRequest(random randomSource, kind deviceshare.DeviceType, request *referenceRequest, hint map[string]any) string {
	deviceCount := int64(request.deviceCount)
	if kind == deviceshare.GPU && random.hasChanceOneIn(4) {
		ref.requiredTopologyLevel = 1 + random.IntN(3)
		hint["requiredTopologyScope"] = []string{"", "Node", "NUMANode", "PCIe"}[ref.requiredTopologyLevel]
	}
	switch requestForm := random.IntN(4); {
	case kind != deviceshare.GPU && requestForm == 0:
		request.amountPerDevice[0] = 100
		return fmt.Sprintf("%s=%d", kind, 100*deviceCount)
	case kind != deviceshare.GPU && requestForm == 1:
		request.deviceCount, request.amountPerDevice[0] = 1, 1+random.Int64N(60)
		return fmt.Sprintf("%s=%d", kind, request.amountPerDevice[0])
	case kind != deviceshare.GPU:
		request.amountPerDevice[0], hint["allocateStrategy"] = 1, "RequestsAsCount"
		return fmt.Sprintf("%s=%d", kind, deviceCount)
	case requestForm < 2:
		request.amountPerDevice = [3]int64{100, 100}
		return fmt.Sprint("nvidia.com/gpu=", deviceCount)
	case requestForm == 2:
		request.amountPerDevice = [3]int64{random.Int64N(50), 1 + random.Int64N(60)}
		return fmt.Sprintf("gpu.shared=%d gpu-core=%d gpu-memory-ratio=%d", deviceCount, deviceCount*request.amountPerDevice[0], deviceCount*request.amountPerDevice[1])
	}
	request.deviceCount, request.amountPerDevice = 1, [3]int64{2: 1 + random.Int64N(20<<30)}
	return fmt.Sprint("gpu-memory=", request.amountPerDevice[2])
}

func formatAllocation(allocation deviceshare.Allocation) (lines []string) {
	for _, kind := range allDeviceTypes {
		for _, grant := range allocation[kind] {
			var values [3]int64
			for name, q := range grant.Resources {
				values[1+slices.Index([]corev1.ResourceName{deviceshare.ResourceGPUMemoryRatio, deviceshare.ResourceGPUMemory}, name)] = q.Value()
			}
			lines = append(lines, fmt.Sprint(kind, grant.Minor, values))
		}
	}
	return lines
}

func (ref *referenceAllocator) markAllocated(chosenDevices deviceList) {
	for _, c := range chosenDevices {
		for i, amount := range ref.getRequestedAmounts(c) {
			c.allocatedAmounts[i] += amount
		}
	}
}

// toZoneIDs returns the IDs of a set of zones, or nil for the empty set.
func toZoneIDs(set numa.ZoneSet) (ids []int) {
	for zoneIndex := range set.All() {
		ids = append(ids, randomMachineZoneIDs[zoneIndex])
	}
	return ids
}

// The referenceAllocator tracks usage independently, so this also shows that no
// capacity is allocated twice.
func TestAgreesWithBruteForce(t *testing.T) {
	codeCounts := map[deviceshare.Code]int{}
	for seed := range 1500 {
		random := newRandomSource(seed)
		ref, device := newRandomMachine(random)
		ledger := newLedger(t, ref.getArgs(), device)
		for i := range 8 {
			pod, zones := ref.generatePodAndSetRequests(random, fmt.Sprint(i)), anyZones
			if random.hasChanceOneIn(4) {
				zones = numa.Zones{Set: numa.ZoneSet(1 + random.IntN(7)), IDs: randomMachineZoneIDs}
			}
			p, expected := preparePod(t, ledger, pod), ref.allocateDevices(toZoneIDs(zones.Set))
			filterReason := ledger.Filter(p, testNodeName, zones)
			actual, reason := ledger.Reserve(p, testNodeName, zones)
			require.Equal(t, ref.formatDevices(expected), formatAllocation(actual), "seed %d, pod %d: %v", seed, i, reason)
			require.Equal(t, filterReason, reason, "seed %d, pod %d", seed, i)
			ref.markAllocated(expected)
			codeCounts[reason.Code]++
		}
	}
	for _, code := range []deviceshare.Code{deviceshare.Fits, deviceshare.NoCommonSwitch, deviceshare.NoFreePartition, deviceshare.NoFreeScope} {
		require.Greater(t, codeCounts[code], 20, "the generator rarely reaches %s", code)
	}
}

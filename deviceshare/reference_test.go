package deviceshare_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kallot/kallot/deviceshare"
)

// This file is the reference implementation: it lists every set of devices, sorts
// the sets by preference, and takes the first feasible one.

type referenceDevice struct {
	kind                       deviceshare.DeviceType
	minor                      int32
	healthy                    bool
	matchesSelector            bool
	topology                   *deviceshare.DeviceTopology
	capacity, allocatedAmounts [3]int64 // core or percent, ratio, bytes
}

type referenceRequest struct {
	deviceCount            int
	amountPerDevice        [3]int64
	hasSelector            bool
	requiresIdlePCIeSwitch bool
}

type referencePartition struct {
	Minors []int32 `json:"minors"`
	Score  int     `json:"allocationScore"`
}

type referenceAllocator struct {
	devices           []*referenceDevice
	partitionsBySize  map[int][]referencePartition
	usesMostAllocated bool

	requests                                               map[deviceshare.DeviceType]referenceRequest
	requiredTopologyLevel                                  int // 0 for none, then machine, zone and switch
	requiresPartitionTableEntry, requiresTopScorePartition bool
	jointAllocationTypes                                   []deviceshare.DeviceType
	requiresSamePCIeSwitch                                 bool
}

type deviceList = []*referenceDevice

func (c *referenceDevice) isUsed() bool { return c.allocatedAmounts != [3]int64{} }

func (c *referenceDevice) getPCIeID() string {
	return cmp.Or(c.topology, &deviceshare.DeviceTopology{}).PCIeID
}

func filterDevices(list deviceList, keep func(*referenceDevice) bool) (kept deviceList) {
	for _, c := range list {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

func (ref *referenceAllocator) listByType(kind deviceshare.DeviceType) deviceList {
	return filterDevices(ref.devices, func(c *referenceDevice) bool { return c.kind == kind })
}

func (ref *referenceAllocator) getRequestedAmounts(c *referenceDevice) [3]int64 {
	requested := ref.requests[c.kind].amountPerDevice
	if requested[2] > 0 {
		requested[1] = requested[2] * 100 / c.capacity[2]
	} else {
		requested[2] = requested[1] * c.capacity[2] / 100
	}
	return requested
}

// listCandidates returns the devices that fit, by descending score. zones may be nil.
func (ref *referenceAllocator) listCandidates(kind deviceshare.DeviceType, zones []int) deviceList {
	request := ref.requests[kind]
	list := filterDevices(ref.listByType(kind), func(c *referenceDevice) bool {
		for i, requested := range ref.getRequestedAmounts(c) {
			if c.allocatedAmounts[i]+requested > c.capacity[i] {
				return false
			}
		}
		usedOnSameSwitch := filterDevices(ref.listByType(kind), func(o *referenceDevice) bool {
			return o.isUsed() && (o == c || o.getPCIeID() != "" && o.getPCIeID() == c.getPCIeID())
		})
		inZones := zones == nil || c.topology != nil && (c.topology.NodeID == -1 || slices.Contains(zones, int(c.topology.NodeID)))
		return c.healthy && inZones && (c.matchesSelector || !request.hasSelector) && (!request.requiresIdlePCIeSwitch || usedOnSameSwitch == nil)
	})
	slices.SortFunc(list, ref.compareByScore)
	return list
}

func (ref *referenceAllocator) compareByScore(a, b *referenceDevice) int {
	return cmp.Or(ref.computeScore(b)-ref.computeScore(a), int(a.minor-b.minor))
}

func (ref *referenceAllocator) computeScore(c *referenceDevice) int {
	dimensions := []int{0}
	if c.kind == deviceshare.GPU {
		dimensions = []int{1, 2}
	}
	var sum int64
	for _, i := range dimensions {
		scoredAmount := c.allocatedAmounts[i] + ref.requests[c.kind].amountPerDevice[i]
		if !ref.usesMostAllocated {
			scoredAmount = c.capacity[i] - scoredAmount
		}
		sum += scoredAmount * 100 / c.capacity[i]
	}
	return int(sum) / len(dimensions)
}

// listSubsets lists the sets of size devices in lexicographic order.
func listSubsets(list deviceList, size int) (sets []deviceList) {
	if size == 0 {
		return []deviceList{nil}
	}
	for i, c := range list {
		for _, rest := range listSubsets(list[i+1:], size-1) {
			sets = append(sets, append(deviceList{c}, rest...))
		}
	}
	return sets
}

type rankedSet struct {
	set     deviceList
	sortKey []int
}

func sortByKey(candidates []rankedSet) (sets []deviceList) {
	slices.SortStableFunc(candidates, func(a, b rankedSet) int { return slices.Compare(a.sortKey, b.sortKey) })
	for _, c := range candidates {
		sets = append(sets, c.set)
	}
	return sets
}

// listSelections lists every allowed set of one type, best first.
func (ref *referenceAllocator) listSelections(kind deviceshare.DeviceType, zones []int) (sets []deviceList) {
	request, feasible := ref.requests[kind], ref.listCandidates(kind, zones)
	if kind != deviceshare.GPU {
		return listSubsets(feasible, request.deviceCount)
	}
	isSharedGPU := request.amountPerDevice[1] < 100
	ignoresTopology := isSharedGPU && request.deviceCount > 1 || filterDevices(ref.listByType(kind), func(c *referenceDevice) bool { return c.topology == nil }) != nil
	if ignoresTopology && ref.requiredTopologyLevel > 0 {
		return nil
	}
	if !isSharedGPU {
		if sets = ref.listPartitionSelections(feasible); ref.requiresPartitionTableEntry {
			return sets
		}
	}
	if ignoresTopology {
		return append(sets, listSubsets(feasible, request.deviceCount)...)
	}
	return append(sets, ref.listSelectionsByTopology(feasible, isSharedGPU)...)
}

// isSameScope reports whether two devices share their machine, zone or switch.
func isSameScope(a, b *referenceDevice, topologyLevel int) bool {
	return topologyLevel <= 1 || a.topology.NodeID == b.topology.NodeID && (topologyLevel == 2 || a.getPCIeID() != "" && a.getPCIeID() == b.getPCIeID())
}

func isInOneScope(set deviceList, topologyLevel int) bool {
	return len(filterDevices(set, func(c *referenceDevice) bool { return isSameScope(c, set[0], topologyLevel) })) == len(set)
}

func (ref *referenceAllocator) listSelectionsByTopology(feasibleDevices deviceList, isSharedGPU bool) []deviceList {
	slices.SortFunc(feasibleDevices, func(a, b *referenceDevice) int { return int(a.minor - b.minor) })
	var candidates []rankedSet
	for _, set := range listSubsets(feasibleDevices, ref.requests[deviceshare.GPU].deviceCount) {
		for depth := max(1, ref.requiredTopologyLevel); depth <= 3 && isInOneScope(set, depth); depth++ {
			key := []int{-depth, 0, 0, 0, 0}
			for level := 1; level <= depth; level++ {
				if filterDevices(ref.listByType(deviceshare.GPU), func(c *referenceDevice) bool { return c.isUsed() && isSameScope(c, set[0], level) }) != nil {
					key[1]--
				}
			}
			if isSharedGPU {
				key[2] = -ref.computeScore(set[0])
			}
			if depth > 1 {
				key[3] = int(set[0].topology.NodeID)
			}
			if depth > 2 {
				key[4] = int(set[0].getPCIeID()[1])
			}
			candidates = append(candidates, rankedSet{set, key})
		}
	}
	return sortByKey(candidates)
}

func getTopScore(entries []referencePartition) (topScore int) {
	for _, e := range entries {
		topScore = max(topScore, e.Score)
	}
	return topScore
}

func (ref *referenceAllocator) listPartitionSelections(feasibleDevices deviceList) []deviceList {
	count := ref.requests[deviceshare.GPU].deviceCount
	var candidates []rankedSet
	for _, e := range ref.partitionsBySize[count] {
		set := filterDevices(feasibleDevices, func(c *referenceDevice) bool { return !c.isUsed() && slices.Contains(e.Minors, c.minor) })
		if len(set) < count || !isInOneScope(set, ref.requiredTopologyLevel) || ref.requiresTopScorePartition && e.Score < getTopScore(ref.partitionsBySize[count]) {
			continue
		}
		weightedFreePartitionScore := 0
		for size, weight := range map[int]int{8: 10000, 4: 100, 2: 1} {
			for _, other := range ref.partitionsBySize[size] {
				unavailableGPUs := filterDevices(ref.listByType(deviceshare.GPU), func(c *referenceDevice) bool {
					return slices.Contains(other.Minors, c.minor) && (c.isUsed() || slices.Contains(set, c))
				})
				if size >= count && other.Score == getTopScore(ref.partitionsBySize[size]) && unavailableGPUs == nil {
					weightedFreePartitionScore += weight * other.Score
				}
			}
		}
		candidates = append(candidates, rankedSet{set, []int{-e.Score, -weightedFreePartitionScore}})
	}
	return sortByKey(candidates)
}

func getPCIeIDSet(set deviceList) map[string]bool {
	switches := map[string]bool{}
	for _, c := range set {
		switches[c.getPCIeID()] = true
	}
	return switches
}

func (ref *referenceAllocator) selectSecondaries(kind deviceshare.DeviceType, primaries deviceList, zones []int) deviceList {
	primarySwitches := getPCIeIDSet(primaries)
	delete(primarySwitches, "")
	list := ref.listCandidates(kind, zones)
	rankOnSwitch := map[*referenceDevice]int{}
	countBySwitch := map[string]int{}
	for _, c := range list {
		rankOnSwitch[c] = len(ref.devices)
		if primarySwitches[c.getPCIeID()] {
			rankOnSwitch[c] = countBySwitch[c.getPCIeID()]
			countBySwitch[c.getPCIeID()]++
		}
	}
	slices.SortStableFunc(list, func(a, b *referenceDevice) int { return rankOnSwitch[a] - rankOnSwitch[b] })
	list = list[:min(len(list), max(ref.requests[kind].deviceCount, len(primarySwitches)))]
	if len(list) < ref.requests[kind].deviceCount || ref.requiresSamePCIeSwitch && (getPCIeIDSet(primaries)[""] || !maps.Equal(getPCIeIDSet(list), primarySwitches)) {
		return nil
	}
	return list
}

func (ref *referenceAllocator) selectJointDevices(zones []int) deviceList {
	primary := ref.jointAllocationTypes[0]
	if slices.Contains(ref.jointAllocationTypes, deviceshare.GPU) && (ref.requiredTopologyLevel > 1 || ref.requiresPartitionTableEntry && ref.requests[deviceshare.GPU].amountPerDevice[1] == 100) {
		primary = deviceshare.GPU
	}
next:
	for _, primaries := range ref.listSelections(primary, zones) {
		chosen := slices.Clone(primaries)
		for _, kind := range ref.jointAllocationTypes {
			if kind == primary {
				continue
			}
			secondaries := ref.selectSecondaries(kind, primaries, zones)
			if secondaries == nil || kind == deviceshare.GPU && ref.listSelections(kind, zones) == nil {
				continue next
			}
			chosen = append(chosen, secondaries...)
		}
		return chosen
	}
	return nil
}

// allocateDevices returns the pod's devices in the order of ref.devices, or nil.
func (ref *referenceAllocator) allocateDevices(zones []int) deviceList {
	var chosen deviceList
	if ref.jointAllocationTypes != nil {
		if chosen = ref.selectJointDevices(zones); chosen == nil {
			return nil
		}
	}
	for kind := range ref.requests {
		if slices.Contains(ref.jointAllocationTypes, kind) {
			continue
		}
		sets := ref.listSelections(kind, zones)
		if sets == nil {
			return nil
		}
		chosen = append(chosen, sets[0]...)
	}
	return filterDevices(ref.devices, func(c *referenceDevice) bool { return slices.Contains(chosen, c) })
}

func (ref *referenceAllocator) formatDevices(chosenDevices deviceList) (lines []string) {
	for _, c := range chosenDevices {
		lines = append(lines, fmt.Sprint(c.kind, c.minor, ref.getRequestedAmounts(c)))
	}
	return lines
}

package deviceshare

import (
	"cmp"
	"slices"
)

// A topologyLevel is a level of the topology tree.
type topologyLevel int8

const (
	unknownLevel topologyLevel = iota // also the level of GPUs without a topology
	machineLevel
	zoneLevel
	switchLevel
)

// A topologyScope is the GPUs of a machine, a zone or a PCIe switch.
type topologyScope struct {
	level topologyLevel
	gpus  deviceMask
	// enclosingZoneGPUs contains, for a switch, the GPUs of its zone.
	enclosingZoneGPUs deviceMask
}

func buildTopologyScopes(gpus []deviceInfoWithPath, devicesBySwitch map[string][kindCount]deviceMask) []topologyScope {
	if len(gpus) == 0 || slices.ContainsFunc(gpus, func(g deviceInfoWithPath) bool { return g.Topology == nil }) {
		return nil
	}
	var switches, zones []topologyScope
	var machineGPUs deviceMask
	pcieIDs := listSortedDistinctTopologyValues(gpus, func(topology *DeviceTopology) string { return topology.PCIeID })
	for _, zoneID := range listSortedDistinctTopologyValues(gpus, func(topology *DeviceTopology) int32 { return topology.NodeID }) {
		var zoneGPUs deviceMask
		for i, g := range gpus {
			if g.Topology.NodeID == zoneID {
				zoneGPUs |= indexToMask(i)
			}
		}
		for _, pcieID := range pcieIDs {
			if switchGPUs := devicesBySwitch[pcieID][gpu] & zoneGPUs; switchGPUs != 0 {
				switches = append(switches, topologyScope{switchLevel, switchGPUs, zoneGPUs})
			}
		}
		zones = append(zones, topologyScope{level: zoneLevel, gpus: zoneGPUs})
		machineGPUs |= zoneGPUs
	}
	return slices.Concat(switches, zones, []topologyScope{{level: machineLevel, gpus: machineGPUs}})
}

// listSortedDistinctTopologyValues returns the distinct results of getValue over gpus, in ascending order.
func listSortedDistinctTopologyValues[T cmp.Ordered](gpus []deviceInfoWithPath, getValue func(*DeviceTopology) T) []T {
	values := make([]T, len(gpus))
	for i, g := range gpus {
		values[i] = getValue(g.Topology)
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// getNarrowestTopologyLevel returns the level of the narrowest scope that contains devices.
func (l *deviceLayout) getNarrowestTopologyLevel(devices deviceMask) topologyLevel {
	for _, s := range l.topologyScopes {
		if devices.isSubsetOf(s.gpus) {
			return s.level
		}
	}
	return unknownLevel
}

// countUsedScopesFromRoot counts the scopes on the path from the root to s that have a GPU
// in usedDevices. It omits the machine, which is on every path, unless s is the machine.
func (s *topologyScope) countUsedScopesFromRoot(usedDevices deviceMask) int {
	switch {
	case s.gpus&usedDevices != 0 && s.level == switchLevel:
		return 2
	case (s.gpus|s.enclosingZoneGPUs)&usedDevices != 0:
		return 1
	}
	return 0
}

// selectGPUsByTopology selects GPUs from the narrowest scope that satisfies the request.
// Among those it prefers the highest countUsedScopesFromRoot, which keeps idle switches
// and zones unfragmented.
func (e *nodeEvaluation) selectGPUsByTopology() (best deviceMask) {
	request := &e.pod.requests[gpu]
	var scores deviceScores // all zero, which orders the GPUs by minor, unless set below
	if request.isSharedGPU && !e.checksFeasibilityOnly {
		e.scoreCandidates(gpu, &scores)
	}
	minLevel, bestPriority := request.requiredTopologyLevel, -1
	for _, s := range e.node.layout.topologyScopes {
		if s.level < minLevel {
			break
		}
		devices := e.selectFromCandidates(gpu, &scores, e.candidatesByKind[gpu]&s.gpus)
		if devices == 0 {
			continue
		}
		if e.checksFeasibilityOnly {
			return devices
		}
		// Scores are at most 100, so they only break ties.
		priority := s.countUsedScopesFromRoot(e.node.usage[gpu].allocatedDevices)<<7 | int(scores[devices.lowestIndex()])
		if priority > bestPriority {
			best = devices
			bestPriority = priority
			minLevel = s.level
		}
	}
	return best
}

package numa

import "github.com/kallot/kallot/internal/keys"

// NodeEquivalenceKey returns a string that is equal for nodes on which every pending pod gets the same
// results from Filter, Zones and Score without devices. It is empty for a node that must be
// evaluated individually. Its format may change between releases.
func (l *Ledger) NodeEquivalenceKey(node string) string {
	l.mu.RLock()
	n := l.getNodeState(node)
	l.mu.RUnlock()
	if n.hasError() || n.podWithUnknownAllocation != nil || n.freeCoreSubsetSums != nil {
		return ""
	}
	return n.equivalenceKeyDigest.GetOrCompute(n.buildEquivalenceKey)
}

// buildEquivalenceKey encodes everything in n that a nodeEvaluation reads.
func (n *nodeState) buildEquivalenceKey() keys.Key {
	key := make(keys.Key, 0, 256).AppendStrings(string(n.bindPolicy), string(n.topologyPolicy), string(n.allocateStrategy)).AppendInts(int64(n.cpuAmplificationRatio), n.amplifiedUsedMilliCPU)
	key = appendLengthPrefixedLists(key, n.unreservedAllocatable, n.requestsExcludingCPUSets)
	t := n.topology
	if t == nil {
		return key
	}
	key = key.AppendStrings(string(t.kubelet.TopologyPolicy), string(t.kubelet.Scope)).
		AppendBools(t.kubelet.FullPCPUsOnly, t.kubelet.SharesCPUs, t.kubelet.HasStaticMemoryPolicy, t.hasReportedZones, len(t.cores) == 0).
		AppendInts(int64(t.uniformThreadsPerCore), int64(n.multiZoneCPUSetZones), int64(n.singleZoneCPUSetZones), int64(len(t.zoneIDs)), int64(len(t.resourceNames)))
	key = n.freeCPUs.appendTo(appendLengthPrefixedLists(key, n.freePinnableMilliCPUByZone))
	for z, id := range t.zoneIDs {
		key = n.freeCPUsByZone[z].appendTo(key.AppendInts(int64(id), int64(n.memoryGroupByZone[z])))
	}
	for r, name := range t.resourceNames {
		// amplifiedZoneFree is derived from these rows.
		key = appendLengthPrefixedLists(key.AppendStrings(string(name)), t.kubeletCapacityByResourceAndZone[r], n.amplifiedZoneCapacity[r], n.amplifiedZoneUsage[r])
	}
	return key
}

func appendLengthPrefixedLists(key keys.Key, rows ...[]int64) keys.Key {
	for _, row := range rows {
		key = key.AppendInts(int64(len(row))).AppendInts(row...)
	}
	return key
}

func (t *freeCPUCounts) appendTo(key keys.Key) keys.Key {
	return key.AppendInts(int64(t.cpuCount), int64(t.wholeCoreCPUs), int64(t.coresWithFreeThread))
}

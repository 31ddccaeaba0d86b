package deviceshare

import (
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/kallot/kallot/internal/keys"
)

// NodeEquivalenceKey returns a string that is equal for nodes on which every pending pod gets the same
// results from Filter, Score and Provider. It is empty for a node that must be evaluated
// individually. Its format may change between releases.
func (l *Ledger) NodeEquivalenceKey(nodeName string) string {
	l.mu.RLock()
	n, isKnown := l.nodesByName.Get(nodeName)
	l.mu.RUnlock()
	switch {
	case !isKnown:
		return keys.Key{}.AppendInts(int64(Fits)).String()
	case n.layout == nil && n.getCodeWithoutLayout() != InvalidNode:
		return keys.Key{}.AppendInts(int64(n.getCodeWithoutLayout())).String()
	case n.layout == nil || n.labels.partitionPolicyErr != nil || n.podAnnotationErr != nil:
		return "" // the error names the node
	}
	return n.equivalenceKeyDigest.GetOrCompute(n.buildEquivalenceKey)
}

// buildEquivalenceKey encodes everything in n that a nodeEvaluation reads. n.layout must not be nil.
func (n *nodeState) buildEquivalenceKey() keys.Key {
	key := append(make(keys.Key, 0, 256), n.layout.equivalenceDigest[:]...).
		AppendStrings(n.labels.vendor, n.labels.model, n.labels.isolationProvider).AppendBools(n.requiresPartitionTableEntry, n.labels.isModelUnshareable)
	for k := range n.usage {
		key = n.usage[k].appendToKey(key, &n.layout.pools[k])
	}
	return key
}

func (u *poolUsage) appendToKey(key keys.Key, pool *devicePool) keys.Key {
	key = key.AppendInts(int64(u.allocatedDevices), int64(u.idleGPUs))
	for i := range u.freeByDevice {
		if u.freeByDevice[i] != pool.devices[i].capacity {
			key = key.AppendInts(int64(i)).AppendInts(u.freeByDevice[i][:]...)
		}
	}
	key = key.AppendInts(-1)
	for _, free := range u.freeByVendorResourceAndDevice {
		key = key.AppendInts(free...)
	}
	for _, word := range u.allocatedVFs {
		key = key.AppendInts(int64(word))
	}
	return key
}

// computeDigest hashes everything in l except the IDs of devices and virtual functions, which
// only allocations contain. partitionsAnnotation is the source of l.partitionTable.
func (l *deviceLayout) computeDigest(partitionsAnnotation string) [sha256.Size]byte {
	key := make(keys.Key, 0, 1024).AppendStrings(partitionsAnnotation).AppendInts(int64(len(l.topologyScopes)))
	for _, scope := range l.topologyScopes {
		key = key.AppendInts(int64(scope.level), int64(scope.gpus), int64(scope.enclosingZoneGPUs))
	}
	for k := range l.pools {
		pool := &l.pools[k]
		key = key.AppendInts(int64(len(pool.devices)), int64(len(pool.zones)), int64(len(pool.vendorResources)), int64(pool.healthyDevices), int64(pool.anyZoneDevices))
		for _, zone := range pool.zones {
			key = key.AppendInts(int64(zone.id), int64(zone.members))
		}
		for _, resource := range pool.vendorResources {
			key = key.AppendStrings(string(resource.name)).AppendInts(int64(len(resource.capacityByDevice))).AppendInts(resource.capacityByDevice...)
		}
		for i := range pool.devices {
			key = pool.devices[i].appendToKey(key)
		}
	}
	return sha256.Sum256(key)
}

func (d *compiledDevice) appendToKey(key keys.Key) keys.Key {
	key = appendLabels(key, d.labels).AppendInts(d.capacity[:]...).AppendInts(int64(d.minor), int64(len(d.vfGroups)))
	for _, devices := range d.sameSwitchDevices {
		key = key.AppendInts(int64(devices))
	}
	for _, group := range d.vfGroups {
		key = appendLabels(key, group.labels).AppendInts(int64(len(group.vfs)))
		for _, vf := range group.vfs {
			key = key.AppendInts(int64(vf.indexInPool))
		}
	}
	return key
}

func appendLabels(key keys.Key, labels map[string]string) keys.Key {
	key = key.AppendInts(int64(len(labels)))
	if len(labels) == 0 {
		return key
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		key = key.AppendStrings(name, labels[name])
	}
	return key
}

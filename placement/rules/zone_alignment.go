package rules

import (
	"slices"

	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// zoneAlignment aligns CPUs and devices to the same NUMA zones. NodeNUMAResource and
// DeviceShare each set their fields in Prepare, unless they are skipped.
type zoneAlignment struct {
	attempt       *placement.Attempt
	ledger        *numa.Ledger
	pod           *numa.Prepared
	stepsCacheKey string             // Steps.Key of both rules
	pruning       *placement.Pruning // Steps.Pruning of both rules

	nomineeExclusion   plannedAllocationExclusion
	openDeviceProvider func(node string) closableDeviceProvider

	// getNodeEquivalenceKey is Steps.NodeEquivalenceKey of both rules, or nil.
	getNodeEquivalenceKey func(*placement.Node) string

	// selectedZonesByNodeIndex caches, by node index, what filterNodes found for a pod with devices.
	selectedZonesByNodeIndex map[int]selectedZones
}

type selectedZones struct {
	zones numa.Zones
	score int64
}

// closableDeviceProvider is a numa.Provider that must be closed after one query.
type closableDeviceProvider interface {
	numa.Provider
	Close()
}

// getLedgerWithNomineeAllocations returns z.ledger with the allocations that are planned for the nominees of node.
func (z *zoneAlignment) getLedgerWithNomineeAllocations(node string) *numa.Ledger {
	return getLedgerWithPlannedAllocations(z.ledger, z.nomineeExclusion.listNomineesWithZonesOrRequiredBindPolicy(node))
}

// withDeviceProvider calls query with the provider of the pod's devices on node, or
// with nil if the pod requests none.
func (z *zoneAlignment) withDeviceProvider(node string, query func(numa.Provider)) {
	if z.openDeviceProvider == nil {
		query(nil)
		return
	}
	provider := z.openDeviceProvider(node)
	defer provider.Close()
	query(provider)
}

// getZones returns the zones for the pod's devices: before reserveZones those that it
// would select, and afterwards those that it selected.
func (z *zoneAlignment) getZones(node string) (zones numa.Zones, rejection placement.Reason) {
	if z.ledger == nil {
		return zones, rejection
	}
	var reason numa.Reason
	z.withDeviceProvider(node, func(devices numa.Provider) {
		zones, reason = z.getLedgerWithNomineeAllocations(node).Zones(z.pod, node, devices)
	})
	return zones, z.convertReason(node, reason)
}

// getCachedZones is getZones before reserveZones. It reuses the results of filterNodes.
func (z *zoneAlignment) getCachedZones(node *placement.Node) (numa.Zones, placement.Reason) {
	if selected, ok := z.selectedZonesByNodeIndex[node.Index()]; ok {
		return selected.zones, placement.Reason{}
	}
	return z.getZones(node.Name())
}

func (z *zoneAlignment) filterNodes(c *placement.Cluster, nodeIndexes []int) []int {
	const minNodesForCache = 8 // for fewer nodes the table costs more than it saves
	if z.openDeviceProvider == nil || len(nodeIndexes) < minNodesForCache {
		return slices.DeleteFunc(nodeIndexes, func(index int) bool { return z.filterNode(c.NodeAt(index)).Refused() })
	}
	z.selectedZonesByNodeIndex = make(map[int]selectedZones, len(nodeIndexes))
	return slices.DeleteFunc(nodeIndexes, func(index int) bool {
		var selected selectedZones
		var reason numa.Reason
		name := c.NodeAt(index).Name()
		z.withDeviceProvider(name, func(devices numa.Provider) {
			selected.zones, selected.score, reason = z.getLedgerWithNomineeAllocations(name).ZonesAndScore(z.pod, name, devices)
		})
		if !reason.Refused() {
			z.selectedZonesByNodeIndex[index] = selected
		}
		return z.convertReason(name, reason).Refused()
	})
}

func (z *zoneAlignment) filterNode(node *placement.Node) placement.Reason {
	var reason numa.Reason
	z.withDeviceProvider(node.Name(), func(devices numa.Provider) {
		reason = z.getLedgerWithNomineeAllocations(node.Name()).Filter(z.pod, node.Name(), devices)
	})
	return z.convertReason(node.Name(), reason)
}

func (z *zoneAlignment) scoreNode(node *placement.Node) (score int64) {
	if selected, ok := z.selectedZonesByNodeIndex[node.Index()]; ok {
		return selected.score
	}
	z.withDeviceProvider(node.Name(), func(devices numa.Provider) {
		score = z.getLedgerWithNomineeAllocations(node.Name()).Score(z.pod, node.Name(), devices)
	})
	return score
}

func (z *zoneAlignment) filterAndScoreNode(node *placement.Node) (_ placement.Reason, score int64) {
	var reason numa.Reason
	z.withDeviceProvider(node.Name(), func(devices numa.Provider) {
		reason, score = z.getLedgerWithNomineeAllocations(node.Name()).FilterAndScore(z.pod, node.Name(), devices)
	})
	return z.convertReason(node.Name(), reason), score
}

func (z *zoneAlignment) reserveZones(node *placement.Node) (map[string]string, placement.Reason) {
	defer addPlannedAllocations(z.ledger, z.nomineeExclusion.listNomineesWithZonesOrRequiredBindPolicy(node.Name()))()
	var allocation numa.Allocation
	var reason numa.Reason
	z.withDeviceProvider(node.Name(), func(devices numa.Provider) { allocation, reason = z.ledger.Reserve(z.pod, node.Name(), devices) })
	return allocation.Annotations(), z.convertReason(node.Name(), reason)
}

func (z *zoneAlignment) convertReason(node string, reason numa.Reason) placement.Reason {
	if reason.Code == numa.SearchLimit {
		return z.attempt.NewSearchLimitReason(reason)
	}
	rejection := convertReason(reason, reason.Code)
	if reason.Code == numa.InvalidNode {
		if nodeErr := z.ledger.Fault(node); nodeErr != nil {
			rejection.Detail = placement.Text(nodeErr.Error())
		}
	}
	return rejection
}

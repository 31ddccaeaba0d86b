package deviceshare

import (
	"slices"
	"sync"

	"github.com/kallot/kallot/numa"
)

// bestGPUZonesScoreBonus is added, for each requested type, to the score of a set
// that contains getZonesOfBestGPUs. It outweighs the scores of cpu and memory.
const bestGPUZonesScoreBonus = 500

// Provider adds the devices of one pod on one node to the selection of NUMA zones.
// It reads a snapshot of the node from its creation, and is not safe for
// concurrent use.
type Provider struct {
	providerPool *sync.Pool
	evaluation   nodeEvaluation
	// isApplicable is false if the provider is skipped.
	isApplicable bool
	// devicesByZone contains the devices of each zone index of the last Offer call.
	devicesByZone [numa.MaxZones][kindCount]deviceMask
}

var _ numa.Provider = (*Provider)(nil)

// Provider returns the pod's numa.Provider for a node. Pass it to a numa.Ledger,
// and pass the resulting zones to Filter, Score and Reserve.
//
// It is skipped if alignment is disabled, if the node has no Device object, or if
// the pod fits in no set of zones. In the last case Filter returns the reason.
func (l *Ledger) Provider(p *Prepared, nodeName string) *Provider {
	provider := l.providerPool.Get().(*Provider)
	if !p.Empty() && !l.ignoresNUMAZones {
		_, provider.isApplicable = l.initEvaluationWithLock(&provider.evaluation, p, nodeName)
	}
	return provider
}

// Close returns p to a pool. It must not be used afterwards.
func (p *Provider) Close() {
	p.evaluation, p.isApplicable = nodeEvaluation{}, false
	p.providerPool.Put(p)
}

// Offer implements numa.Provider.
func (p *Provider) Offer(zoneIDs []int, offer *numa.Offer) {
	e := &p.evaluation
	p.isApplicable = p.isApplicable && e.filterDevicesInAllZones() == Fits && e.checkDeviceSetConstraints() == Fits
	if !p.isApplicable {
		return
	}
	zones, hasZoneLocalDeviceOfRequestedKind := p.indexDevicesByZone(zoneIDs)
	if !hasZoneLocalDeviceOfRequestedKind {
		// The result of Fits is the same for every set of zones.
		if !p.Fits(0) {
			offer.Zones = getAllZones(zoneIDs)
		}
		return
	}
	offer.Zones = zones
	if e.pod.requiresSamePCIeSwitch {
		e.prepareJointAllocation() // tightens the counts below, which prunes more sets
	}
	for _, k := range e.pod.requestedKinds {
		pool := &e.node.layout.pools[k]
		free, capacity := offer.Demand(int64(e.requiredDeviceCounts[k] - (e.candidatesByKind[k] & pool.anyZoneDevices).count()))
		for zoneIndex := range offer.Zones.All() {
			zoneDevices := p.devicesByZone[zoneIndex][k]
			free[zoneIndex], capacity[zoneIndex] = int64((zoneDevices & e.candidatesByKind[k]).count()), int64(zoneDevices.count())
		}
	}
	offer.Favorite, offer.Bonus = p.getZonesOfBestGPUs(offer.Zones), bestGPUZonesScoreBonus*int64(len(e.pod.requestedKinds))
}

func getAllZones(zoneIDs []int) numa.ZoneSet { return 1<<len(zoneIDs) - 1 }

// indexDevicesByZone fills p.devicesByZone. It returns the zones that have devices, and
// whether any device of a requested type is local to one of them.
func (p *Provider) indexDevicesByZone(zoneIDs []int) (zonesWithDevices numa.ZoneSet, hasZoneLocalDeviceOfRequestedKind bool) {
	clear(p.devicesByZone[:len(zoneIDs)])
	for k := range kindCount {
		pool, isKindRequested := &p.evaluation.node.layout.pools[k], p.evaluation.pod.requests[k].deviceCount > 0
		if isKindRequested && pool.anyZoneDevices != 0 {
			zonesWithDevices = getAllZones(zoneIDs)
		}
		for _, z := range pool.zones {
			if zoneIndex, ok := slices.BinarySearch(zoneIDs, z.id); ok {
				p.devicesByZone[zoneIndex][k] = z.members
				zonesWithDevices |= 1 << zoneIndex
				hasZoneLocalDeviceOfRequestedKind = hasZoneLocalDeviceOfRequestedKind || isKindRequested
			}
		}
	}
	return zonesWithDevices, hasZoneLocalDeviceOfRequestedKind
}

// getZonesOfBestGPUs returns the zones of the GPUs that the pod gets within
// allowedZones. Selections are totally ordered, so every feasible set that contains
// these zones yields the same GPUs.
func (p *Provider) getZonesOfBestGPUs(allowedZones numa.ZoneSet) (zones numa.ZoneSet) {
	e := p.evaluation
	if e.requiredDeviceCounts[gpu] == 0 || !p.restrictToZonesAndCheckCounts(&e, allowedZones) {
		return 0
	}
	selection, _ := e.selectDevices()
	for zoneIndex := range allowedZones.All() {
		if p.devicesByZone[zoneIndex][gpu]&selection[gpu] != 0 {
			zones |= 1 << zoneIndex
		}
	}
	return zones
}

// Fits implements numa.Provider.
func (p *Provider) Fits(zones numa.ZoneSet) bool {
	e := p.evaluation
	return !p.isApplicable || p.restrictToZonesAndCheckCounts(&e, zones) && e.checkDeviceSetConstraints() == Fits
}

func (p *Provider) restrictToZonesAndCheckCounts(e *nodeEvaluation, zones numa.ZoneSet) bool {
	for _, k := range e.pod.requestedKinds {
		allowed := e.node.layout.pools[k].anyZoneDevices
		for zoneIndex := range zones.All() {
			allowed |= p.devicesByZone[zoneIndex][k]
		}
		if !e.restrictCandidatesAndCheckCount(k, allowed) {
			return false
		}
	}
	return true
}

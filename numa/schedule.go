package numa

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/numa/internal/zonesolver"
	"github.com/kallot/kallot/scoring"
)

// Zones is the zones selected for a pod on a node. The zero value means that no
// topology policy constrains the pod.
type Zones struct {
	// Set contains indexes into IDs.
	Set ZoneSet
	// IDs lists all zones of the node in ascending order. Do not modify it.
	IDs []int
}

// Constrained reports whether a topology policy restricts the pod to z.Set.
func (z Zones) Constrained() bool { return z.Set != 0 }

// Has reports whether the pod may use the zone with the given ID.
func (z Zones) Has(zoneID int) bool {
	index, known := slices.BinarySearch(z.IDs, zoneID)
	return !z.Constrained() || known && z.Set.Has(index)
}

// lookUpNodeAndPod returns the state of node, and the pod's record if it is on that
// node. The Code is BoundElsewhere if the pod is bound to another.
func (l *Ledger) lookUpNodeAndPod(p *Prepared, node string) (*nodeState, *podRecord, Code) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.lookUpNodeAndPodLocked(p, node)
}

func (l *Ledger) lookUpNodeAndPodLocked(p *Prepared, node string) (*nodeState, *podRecord, Code) {
	switch record, _ := l.pods.Get(p.uid); {
	case record != nil && record.node == node:
		return l.getNodeState(node), record, Fits
	case record != nil && record.assumedAllocation == nil:
		return nil, nil, BoundElsewhere
	}
	return l.getNodeState(node), nil, Fits
}

// Filter reports whether Reserve would succeed. It does not allocate. In Filter,
// Zones, Score and Reserve, devices may be nil.
func (l *Ledger) Filter(p *Prepared, node string, devices Provider) Reason {
	n, record, code := l.lookUpNodeAndPod(p, node)
	if record != nil || code != Fits {
		return Reason{code}
	}
	e := l.newEvaluation(p, n)
	defer e.returnToPool()
	return Reason{e.evaluatePod(devices, false)}
}

// Zones returns the zones that Reserve would select, or those that are already
// allocated to the pod. It does not allocate memory.
func (l *Ledger) Zones(p *Prepared, node string, devices Provider) (Zones, Reason) {
	zones, _, reason := l.ZonesAndScore(p, node, devices)
	return zones, reason
}

// Score rates a node from 0 to 100, by the usage of the zones that Reserve would
// select or, without a topology policy, of the whole node. It is 0 if the pod does
// not fit or is already on the node. Score does not allocate.
func (l *Ledger) Score(p *Prepared, node string, devices Provider) int64 {
	_, score, _ := l.computeZonesAndScore(p, node, devices)
	return score
}

// FilterAndScore returns the results of Filter and Score from one search.
func (l *Ledger) FilterAndScore(p *Prepared, node string, devices Provider) (Reason, int64) {
	_, score, code := l.computeZonesAndScore(p, node, devices)
	if code == SearchLimit { // Filter stops at the first zones that fit, and may finish.
		return l.Filter(p, node, devices), 0
	}
	return Reason{code}, score
}

// ZonesAndScore returns the results of Zones and Score from one search.
func (l *Ledger) ZonesAndScore(p *Prepared, node string, devices Provider) (Zones, int64, Reason) {
	zones, score, code := l.computeZonesAndScore(p, node, devices)
	return zones, score, Reason{code}
}

func (l *Ledger) computeZonesAndScore(p *Prepared, node string, devices Provider) (Zones, int64, Code) {
	n, record, code := l.lookUpNodeAndPod(p, node)
	if record != nil {
		return record.getZones(n.topology), 0, code
	}
	if code != Fits || p.hasNoRequests {
		return Zones{}, 0, code
	}
	e := l.newEvaluation(p, n)
	defer e.returnToPool()
	if code := e.evaluatePod(devices, true); code != Fits {
		return Zones{}, 0, code
	}
	if l.options.scoresZeroWithoutAlignment && !e.selectedZones.Constrained() && e.cpuRequest.Count == 0 {
		return e.selectedZones, 0, Fits
	}
	accumulator := scoring.NewTally(l.options.nodeScoring)
	for i := range p.requests {
		if req := &p.requests[i]; req.nodeWeight > 0 {
			used, capacity := e.getUsage(req)
			accumulator.Add(checked.SaturatingAddNonNegative(used, e.getAmplifiedRequestAmount(req)), capacity, req.nodeWeight)
		}
	}
	return e.selectedZones, accumulator.Score(), Fits
}

// getUsage returns the usage and capacity of req's resource in e.selectedZones, or on the
// whole node if e.selectedZones is unconstrained.
func (e *nodeEvaluation) getUsage(req *weightedResourceRequest) (used, capacity int64) {
	n := e.node
	if e.selectedZones.Constrained() {
		if r := slices.Index(n.topology.resourceNames, req.Name); r >= 0 {
			return zonesolver.SumAmounts(n.amplifiedZoneUsage[r], e.selectedZones.Set), zonesolver.SumAmounts(n.amplifiedZoneCapacity[r], e.selectedZones.Set)
		}
		return 0, 0
	}
	if req.Name == corev1.ResourceCPU {
		return n.amplifiedUsedMilliCPU, n.unreservedAllocatable.Get(resources.CPU)
	}
	return n.requestsExcludingCPUSets.Get(req.nodeResourceID), n.unreservedAllocatable.Get(req.nodeResourceID)
}

// Reserve allocates zones and CPUs to the pod, and assumes that allocation until
// Release, or until SetPod sees the pod bound. Write Allocation.Annotations to the
// pod before binding it; otherwise that SetPod drops the allocation. A second
// Reserve on the same node returns the same allocation, and on another node
// replaces it.
func (l *Ledger) Reserve(p *Prepared, node string, devices Provider) (Allocation, Reason) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, record, code := l.lookUpNodeAndPodLocked(p, node)
	switch {
	case code != Fits:
		return Allocation{}, Reason{code}
	case record != nil:
		return record.toAllocation(), Reason{}
	}
	e := l.newEvaluation(p, n)
	defer e.returnToPool()
	if code := e.evaluatePod(devices, true); code != Fits {
		return Allocation{}, Reason{code}
	}
	next := e.buildPodRecord(node)
	old, _ := l.pods.Get(p.uid)
	l.replacePodRecord(old, next)
	return next.toAllocation(), Reason{}
}

// Release undoes Reserve. It has no effect on a pod that SetPod has seen bound,
// because a bind that returned an error may have succeeded.
func (l *Ledger) Release(p *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if record, _ := l.pods.Get(p.uid); record != nil && record.assumedAllocation != nil {
		l.replacePodRecord(record, nil)
	}
}

package deviceshare

import "github.com/kallot/kallot/numa"

// Filter reports whether the pod's devices can be allocated on nodeName, within zones.
// Pass the zero Zones if no topology policy applies.
func (l *Ledger) Filter(p *Prepared, nodeName string, zones numa.Zones) Reason {
	if p.Empty() {
		return Reason{}
	}
	var e nodeEvaluation
	if code, needsSelection := l.initEvaluationWithLock(&e, p, nodeName); !needsSelection {
		return Reason{code}
	}
	if !zones.Constrained() && e.fitsIdleGPUFastPath() {
		return Reason{}
	}
	return Reason{l.evaluateNode(&e, &zones)}
}

// Score rates a node that passed Filter. It is the sum of a score from 0 to 100
// for each requested type, so up to 300: normalise it across nodes, as
// scoring.Normalize does. A node without a Device object scores 0.
func (l *Ledger) Score(p *Prepared, nodeName string, zones numa.Zones) (score int64) {
	var e nodeEvaluation
	if _, needsSelection := l.initEvaluationWithLock(&e, p, nodeName); !needsSelection {
		return 0
	}
	for _, k := range e.pod.requestedKinds {
		pool := &e.node.layout.pools[k]
		score += e.scoreDeviceTotals(k, pool.matchSelector(e.pod.requests[k].selector)&l.getDevicesInZones(pool, &zones))
	}
	return score
}

// Reserve allocates the pod's devices, and assumes that allocation until Release,
// RemovePod, or a SetPod with another allocation. It succeeds exactly when Filter
// does.
//
// The Allocation is nil if the pod requests no device or the node has no Device
// object. A second Reserve on the same node returns the same devices, and on
// another node releases the first allocation.
func (l *Ledger) Reserve(p *Prepared, nodeName string, zones numa.Zones) (Allocation, Reason) {
	if p.Empty() {
		return nil, Reason{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var e nodeEvaluation
	code, needsSelection := l.initEvaluation(&e, p, nodeName)
	if needsSelection {
		code = l.evaluateNode(&e, &zones)
	}
	if code != Fits {
		return nil, Reason{code}
	}
	record, found := l.pods.Get(p.uid)
	switch {
	case needsSelection:
		selection, _ := e.selectDevices()
		record = &podRecord{uid: p.uid, nodeName: nodeName, grants: e.buildGrants(selection)}
		l.addRecord(record)
	case !found || record.nodeName != nodeName:
		l.removeRecord(p.uid)
		return nil, Reason{}
	}
	return buildAllocation(record.grants), Reason{}
}

// Release undoes Reserve. It has no effect on a pod that SetPod has seen bound,
// because a bind that returned an error may have succeeded.
func (l *Ledger) Release(p *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if record, ok := l.pods.Get(p.uid); ok && !record.isBound {
		l.removeRecord(p.uid)
	}
}

// initEvaluation initializes e. If there are no devices to select, needsSelection
// is false and code is the final result.
func (l *Ledger) initEvaluation(e *nodeEvaluation, p *Prepared, nodeName string) (code Code, needsSelection bool) {
	switch record, found := l.pods.Get(p.uid); {
	case found && record.nodeName == nodeName:
		return Fits, false
	case found && record.isBound:
		return BoundElsewhere, false
	}
	n, known := l.nodesByName.Get(nodeName)
	switch {
	case !known:
		return Fits, false
	case n.layout == nil:
		return n.getCodeWithoutLayout(), false
	}
	p = p.getVariantForLayout(n.layout)
	switch {
	case p.Empty():
		return Fits, false
	case n.labels.partitionPolicyErr != nil || n.podAnnotationErr != nil:
		return InvalidNode, false
	}
	e.pod = p
	e.node = n
	e.scorer = &l.scorer
	return Fits, true
}

func (l *Ledger) initEvaluationWithLock(e *nodeEvaluation, p *Prepared, nodeName string) (code Code, needsSelection bool) {
	l.mu.RLock()
	code, needsSelection = l.initEvaluation(e, p, nodeName)
	l.mu.RUnlock()
	return code, needsSelection
}

// evaluateNode sets e.candidatesByKind to the devices that fit within zones, and checks
// that they have a feasible subset.
func (s *ledgerOptions) evaluateNode(e *nodeEvaluation, zones *numa.Zones) Code {
	if code := e.filterDevicesInAllZones(); code != Fits {
		return code
	}
	if zones.Constrained() {
		for _, k := range e.pod.requestedKinds {
			if !e.restrictCandidatesAndCheckCount(k, s.getDevicesInZones(&e.node.layout.pools[k], zones)) {
				return InsufficientInZones
			}
		}
	}
	return e.checkDeviceSetConstraints()
}

// getDevicesInZones returns the devices of pool that zones allows.
func (s *ledgerOptions) getDevicesInZones(pool *devicePool, zones *numa.Zones) deviceMask {
	if s.ignoresNUMAZones || !zones.Constrained() {
		return pool.allDevices
	}
	members := pool.anyZoneDevices
	for _, z := range pool.zones {
		if zones.Has(z.id) {
			members |= z.members
		}
	}
	return members
}

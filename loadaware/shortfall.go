package loadaware

import "k8s.io/apimachinery/pkg/types"

// A Shortfall is a threshold that rejects a pod on a node. The pod passes it only if Free,
// plus the load of the pods that leave the node, is at least Request. That is also sufficient,
// unless the node exceeds the threshold without the pod.
type Shortfall struct {
	// Request is positive, and greater than Free.
	Request, Free int64

	ledger                     *Ledger
	node                       *nodeState
	resourceIndex              int
	countsOnlyProdPriorityLoad bool
}

// AppendShortfalls appends the thresholds that reject p on node, except those of resources for
// which p has no estimate. They are valid until the ledger changes.
func (l *Ledger) AppendShortfalls(shortfalls []Shortfall, p *Prepared, node string) []Shortfall {
	l.mu.RLock()
	defer l.mu.RUnlock()
	slot, ok := l.nodes.FindSlot(node)
	if !ok {
		return shortfalls
	}
	inputs := l.evaluationInputsByPriorityCategory[p.pod.category].At(slot)
	if code := l.filterNode(p, inputs).Code; code != UsageExceeded && code != AggregatedUsageExceeded {
		return shortfalls
	}
	n := l.nodes.At(slot)
	for r, estimate := range p.pod.estimatedUsage {
		headroom := inputs.getResourceHeadroom(r)
		if estimate == 0 || headroom.acceptsEstimate(estimate) {
			continue
		}
		shortfall := Shortfall{Request: estimate, Free: headroom.headroomAtCurrentLoad, ledger: l, node: n, resourceIndex: r, countsOnlyProdPriorityLoad: n.thresholds[p.pod.category].loadMode.prodOnly}
		if estimate > headroom.headroomAtZeroLoad { // It needs only a headroom of 0.
			shortfall.Request, shortfall.Free = 1, headroom.headroomAtCurrentLoad+1
		}
		shortfalls = append(shortfalls, shortfall)
	}
	return shortfalls
}

// GetLoadFreedByRemoval returns the load that the removal of the pod uid from the node subtracts. That
// excludes usage which stays in the node's report.
func (s Shortfall) GetLoadFreedByRemoval(uid types.UID) int64 {
	s.ledger.mu.RLock()
	defer s.ledger.mu.RUnlock()
	pod, ok := s.node.pods.Get(uid)
	if !ok {
		return 0
	}
	var buffer [firstOtherResourceIndex]podLoadTotals
	sums := buffer[:]
	if len(pod.estimatedUsage) > len(sums) {
		sums = make([]podLoadTotals, len(pod.estimatedUsage))
	}
	s.node.addPodLoad(sums, pod, +1)
	if s.countsOnlyProdPriorityLoad {
		return sums[s.resourceIndex].prodPriorityLoad.ClampToNonNegativeInt64()
	}
	return sums[s.resourceIndex].estimatedUnreportedUsage.ClampToNonNegativeInt64()
}

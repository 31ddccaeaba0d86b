package reservation

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/scoring"
)

// Choice is the reservation that a pod uses on a node. The zero value is none.
type Choice struct {
	Name string
	UID  types.UID
	// Order is the reservation's [LabelOrder], or 0.
	Order int64
	// Score is the reservation's utilization with the pod, from 0 to 100.
	Score int64
}

// Annotations returns what must be written to the pod before it is bound. For no
// reservation the value is empty, and replaces any that an earlier attempt left.
func (c Choice) Annotations() map[string]string {
	var text []byte
	if c.Name != "" {
		text, _ = json.Marshal(allocatedAnnotation{c.Name, c.UID}) // Two strings cannot fail.
	}
	return map[string]string{AnnotationAllocated: string(text)}
}

// isBetterThan reports whether c is preferred to other, which may be the zero
// value.
func (c Choice) isBetterThan(other Choice) bool {
	switch {
	case other.Name == "":
		return true
	case c.Order == 0 && other.Order == 0:
		return cmp.Or(cmp.Compare(other.Score, c.Score), strings.Compare(c.Name, other.Name)) < 0
	case c.Order == 0 || other.Order == 0:
		return other.Order == 0
	}
	return cmp.Or(cmp.Compare(c.Order, other.Order), strings.Compare(c.Name, other.Name)) < 0
}

// Choose returns the reservation that p would use on node: of those in which it
// fits, the one with the smallest order label, else the one with the highest
// utilization. A pod that requires no reservation may fit without one.
func (l *Ledger) Choose(p *Prepared, node Node) (Choice, Reason) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.chooseReservation(p, node)
}

// Filter checks whether p fits node, in a reservation or in unreserved capacity.
func (l *Ledger) Filter(p *Prepared, node Node) Reason {
	_, reason := l.Choose(p, node)
	return reason
}

// Score rates a node by the reservation that the pod would use there, from 0 to
// 100. Pass the scores of all nodes through [Ledger.Normalize].
func (l *Ledger) Score(p *Prepared, node Node) int64 {
	choice, _ := l.Choose(p, node)
	return choice.Score
}

// mostPreferredNodeScore is the raw score of the node with the smallest order label. It is
// far above every other score.
const mostPreferredNodeScore = 10 * scoring.MaxScore

// Normalize rewrites the scores of the nodes that passed Filter, where scores[i]
// is that of nodeAt(i). The node of the fitting reservation with the smallest
// order label scores far above the others, and the best node gets 100.
func (l *Ledger) Normalize(p *Prepared, scores []int64, nodeAt func(i int) Node) {
	if p.hasMatchWithPreferenceOrder {
		best, bestIndex := Choice{}, -1
		for i := range scores {
			if choice, _ := l.Choose(p, nodeAt(i)); choice.Order != 0 && choice.isBetterThan(best) {
				best, bestIndex = choice, i
			}
		}
		if bestIndex >= 0 {
			scores[bestIndex] = mostPreferredNodeScore
		}
	}
	scoring.Normalize(scores)
}

// Reserve repeats Choose and records the result: a pod is charged to its
// reservation, and a reservation from PrepareReservation reserves its capacity.
// Call it before node counts the pod, and for one pod at a time. A second call
// for the same node has no effect.
func (l *Ledger) Reserve(p *Prepared, node Node) (Choice, Reason) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.representedReservation != nil {
		return Choice{}, l.assumeReservationOnNode(p, node)
	}
	if podRecord, ok := l.ownerPods.Get(p.pod.UID); ok {
		name, ok := l.namesByID.Get(podRecord.reservationID)
		if !ok || podRecord.node != node.Name() {
			return Choice{}, Reason{Code: NotPending}
		}
		return Choice{Name: name, UID: podRecord.reservationID.uid, Order: l.getEntry(name).preferenceOrder}, Reason{}
	}
	choice, reason := l.chooseReservation(p, node)
	if choice.Name != "" {
		key := reservationUsageKey{newReservationID(choice.Name, choice.UID), node.Name()}
		l.setOwnerPod(p.pod.UID, &ownerPod{reservationUsageKey: key, pod: newPodReference(p.pod), requests: p.requests, isAssumed: true})
	}
	return choice, reason
}

func (l *Ledger) assumeReservationOnNode(p *Prepared, node Node) Reason {
	e := l.getEntry(p.representedReservation.object.Name)
	switch {
	case e == nil || e.id != p.representedReservation.id || !e.isUnexpiredAndNonTerminal() || !slices.Equal(e.resources, p.representedReservation.resources):
		return Reason{Code: NotPending}
	case e.node == node.Name():
		return Reason{}
	case e.node != "":
		return Reason{Code: NotPending}
	}
	_, reason := l.chooseReservation(p, node)
	if !reason.Refused() {
		l.reinsertEntry(e, node.Name())
	}
	return reason
}

// Release undoes Reserve, unless its result has since been observed in an event.
func (l *Ledger) Release(p *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.representedReservation != nil {
		if e := l.getEntry(p.representedReservation.object.Name); e != nil && e.isAssumed && e.id == p.representedReservation.id {
			l.reinsertEntry(e, "")
		}
	} else if podRecord, ok := l.ownerPods.Get(p.pod.UID); ok && podRecord.isAssumed {
		l.setOwnerPod(p.pod.UID, nil)
	}
}

func (s *ledgerState) chooseReservation(p *Prepared, node Node) (Choice, Reason) {
	fitInput, nodeName := nodeFitInput{pod: p, node: node}, node.Name()
	if !p.ignoresReservations {
		fitInput.nodeReservedTotals, _ = s.reservedTotalsByNode.Get(nodeName)
	}
	candidates := make([]*reservationEntry, 0, 16)
	for _, spec := range p.matchesByNode[nodeName] {
		e := s.getEntry(spec.object.Name)
		if e != nil && e.acceptsOwners && e.node == nodeName && (e.reservationSpec == spec || p.findExclusion(e.reservationSpec) == notExcluded) && p.affinity.matchesSelectors(e.object, node) {
			candidates = append(candidates, e)
		}
	}
	fitInput.candidateReservationCount = int64(len(candidates))

	var best Choice
	rejection := Reason{Code: NoCandidate}
	deviceNode, isDeviceNode := node.(DeviceAwareNode)
	for _, e := range candidates {
		if reason := fitInput.checkFit(e); reason.Refused() {
			rejection = reason
		} else if isDeviceNode && !deviceNode.HasDevicesFor(e.object.Name) {
			rejection = Reason{Code: LacksDevices}
		} else if choice := (Choice{e.object.Name, e.object.UID, e.preferenceOrder, e.computeMeanUtilization(p.requests)}); choice.isBetterThan(best) {
			best = choice
		}
	}
	switch {
	case best.Name != "":
		return best, Reason{}
	case p.requiresReservation:
		return best, rejection
	}
	return best, fitInput.checkFit(nil)
}

// A nodeFitInput is the input for checking one pod against one node.
type nodeFitInput struct {
	pod  *Prepared
	node Node
	nodeReservedTotals
	candidateReservationCount int64 // the pod slots of the pod's candidates, which do not count against it
}

// checkFit checks the pod against the free capacity plus what is usable in e,
// which may be nil.
func (f *nodeFitInput) checkFit(e *reservationEntry) Reason {
	if e != nil && e.hasRestrictedAllocatePolicy && e.ownerCount >= e.maxOwnerPods {
		return Reason{ExceedsReservation, corev1.ResourcePods}
	}
	for _, request := range f.pod.requestsToFit {
		var usable int64
		if request.Name == corev1.ResourcePods {
			usable = f.candidateReservationCount
		} else if e != nil {
			if i, reserved := e.findResource(request.Name); reserved != nil {
				if usable = e.getUsableAmount(i); e.hasRestrictedAllocatePolicy && reserved.countsTowardRestrictedLimitAndStatus && request.Amount > usable {
					return Reason{ExceedsReservation, request.Name}
				}
			}
		}
		// usable is part of the reserved total, so neither difference can overflow.
		switch unrequested := f.node.Unrequested(request.Name); {
		case request.Amount > unrequested:
			return Reason{Insufficient, request.Name}
		case f.unallocatedAmounts.getAmount(request.Name)-usable > unrequested-request.Amount:
			return Reason{Reserved, request.Name}
		}
	}
	for _, requested := range f.pod.hostPorts {
		for i := range f.ports {
			if reserved := &f.ports[i]; resources.PortsConflict(requested, reserved.ContainerPort) && (e == nil || reserved.reservationName != e.object.Name) {
				return Reason{Code: PortReserved}
			}
		}
	}
	return Reason{}
}

// computeMeanUtilization returns the mean utilization of the resources of e, with requests
// added. A resource whose size would be exceeded counts as 0.
func (e *reservationEntry) computeMeanUtilization(requests resources.List) int64 {
	var sum, resourceCount int64
	for i, reserved := range e.resources {
		if reserved.size == 0 {
			continue
		}
		resourceCount++
		used, ok := requests.Get(reserved.name), true
		if reserved.countsTowardRestrictedLimitAndStatus {
			used, ok = checked.Add(used, e.allocatedAmounts[i])
		}
		if ok && used <= reserved.size {
			sum += scoring.Most(used, reserved.size)
		}
	}
	return sum / max(resourceCount, 1)
}

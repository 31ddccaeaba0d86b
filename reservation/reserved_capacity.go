package reservation

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/resources"
)

// A Hold is the remaining reserved capacity of one reservation.
type Hold struct {
	Name    string
	Amounts corev1.ResourceList
}

// HeldFrom returns the reserved capacity on node that p cannot use, in the
// resources for which isRequested is true: that of every reservation except the
// one that p uses, sorted by name. It is for callers that map amounts to specific
// devices.
func (l *Ledger) HeldFrom(p *Prepared, node Node, isRequested func(corev1.ResourceName) bool) (holds []Hold) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	nodeTotals, _ := l.reservedTotalsByNode.Get(node.Name())
	if p.ignoresReservations || !slices.ContainsFunc(nodeTotals.unallocatedAmounts, func(t resourceTotal) bool { return isRequested(t.name) }) {
		return nil
	}
	usedReservationName := l.findUsedReservation(p, node)
	for name := range nodeTotals.reservationNames.All() {
		var amounts resources.List
		for e, i := l.getEntry(name), 0; name != usedReservationName && i < len(e.resources); i++ {
			if e.getUnallocatedAmount(i) > 0 && isRequested(e.resources[i].name) {
				amounts = append(amounts, resources.Entry{Name: e.resources[i].name, Amount: e.getUnallocatedAmount(i)})
			}
		}
		if amounts != nil {
			holds = append(holds, Hold{name, amounts.ToResourceList()})
		}
	}
	slices.SortFunc(holds, func(a, b Hold) int { return strings.Compare(a.Name, b.Name) })
	return holds
}

// GetPlacement returns the node on which the named reservation reserves capacity, or "",
// and the sorted UIDs of its owner pods there, including assumed ones.
func (l *Ledger) GetPlacement(name string) (nodeName string, ownerPodUIDs []types.UID) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	e := l.getEntry(name)
	if e == nil || !e.reservesCapacity {
		return "", nil
	}
	usage, _ := l.reservationUsages.Get(reservationUsageKey{e.id, e.node})
	for uid := range usage.pods.All() {
		ownerPodUIDs = append(ownerPodUIDs, uid)
	}
	slices.Sort(ownerPodUIDs)
	return e.node, ownerPodUIDs
}

// FindUsedReservation returns the name of the reservation that Reserve assigned to p, or
// would assign on node. It is empty for none.
func (l *Ledger) FindUsedReservation(p *Prepared, node Node) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.findUsedReservation(p, node)
}

func (s *ledgerState) findUsedReservation(p *Prepared, node Node) string {
	if podRecord, ok := s.ownerPods.Get(p.pod.UID); ok {
		name, _ := s.namesByID.Get(podRecord.reservationID)
		return name
	}
	choice, _ := s.chooseReservation(p, node)
	return choice.Name
}

// Held returns the reserved capacity on nodeName that owners do not use, including one pod slot
// for each reservation.
func (l *Ledger) Held(nodeName string) corev1.ResourceList {
	l.mu.RLock()
	defer l.mu.RUnlock()
	nodeTotals, _ := l.reservedTotalsByNode.Get(nodeName)
	var reserved resources.List
	for _, t := range nodeTotals.unallocatedAmounts {
		reserved = append(reserved, resources.Entry{Name: t.name, Amount: t.sum.ClampToNonNegativeInt64()})
	}
	return reserved.ToResourceList()
}

// HasReservationsOn reports whether any reservation reserves capacity on nodeName.
func (l *Ledger) HasReservationsOn(nodeName string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, found := l.reservedTotalsByNode.Get(nodeName)
	return found
}

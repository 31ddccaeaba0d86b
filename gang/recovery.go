package gang

import "k8s.io/apimachinery/pkg/types"

// ListGangs returns the ID of every gang that an object references, in unspecified order.
func (l *Ledger) ListGangs() []ID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	ids := make([]ID, 0, l.gangs.Len())
	for id := range l.gangs.All() {
		ids = append(ids, id)
	}
	return ids
}

// ListPendingMembers returns the members of the gang id that have no node.
func (l *Ledger) ListPendingMembers(id ID) []types.UID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if g := l.getGang(id); g != nil {
		return appendUIDs(nil, l.listPods([]*gangState{g}, stagePending))
	}
	return nil
}

// ResetGroupSatisfied clears [Info.Satisfied] for the group of the gang id, so that its pending
// members must start together again. Call it before evicting the bound members of a group
// that never reached its minimum; the others would otherwise take their nodes one by one.
func (l *Ledger) ResetGroupSatisfied(id ID) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.getGang(id); g == nil || g.effectiveDeclaration == nil {
		return actions
	}
	g := l.getOrCreateWritableGang(id)
	group := l.getOrCreateWritableGroup(g)
	for _, gangInGroup := range l.listGangs(group) {
		l.getOrCreateWritableGang(gangInGroup.id).hasGroupEverStarted = false
	}
	group.hasEverStarted = false
	l.reconcileGang(g, group, &actions)
	return actions
}

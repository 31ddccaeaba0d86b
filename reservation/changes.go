package reservation

// maxLoggedChanges is the capacity of the ring buffer ledgerState.changedNameRingBuffer.
const maxLoggedChanges = 256

func (s *ledgerState) logChange(name string) {
	s.changedNameRingBuffer.Set(s.cowOwner, s.changeCount%maxLoggedChanges, name)
	s.changeCount++
}

// ListPlacementChanges returns the names, possibly repeated, of the reservations whose
// [Ledger.GetPlacement] may have changed since the call that returned sinceVersion. Pass 0
// at first. A fork continues the versions of its parent. If isComplete is false, the log has
// overflowed and every reservation may have changed.
func (l *Ledger) ListPlacementChanges(sinceVersion int) (names []string, version int, isComplete bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if sinceVersion < max(0, l.changeCount-maxLoggedChanges) || sinceVersion > l.changeCount {
		return nil, l.changeCount, false
	}
	for i := sinceVersion; i < l.changeCount; i++ {
		names = append(names, l.changedNameRingBuffer.GetOrZero(i%maxLoggedChanges))
	}
	return names, l.changeCount, true
}

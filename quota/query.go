package quota

// runQueryWithPodsAsDemand calls query while all of pods count as demand. Most queries complete
// under the read lock. One that finds stale runtimes returns false, and is called
// again under the write lock with mayRefreshRuntimeQuotas set.
func (l *Ledger) runQueryWithPodsAsDemand(pods []*Prepared, query func(mayRefreshRuntimeQuotas bool) (hasQueryCompleted bool)) {
	l.mu.RLock()
	hasQueryCompleted := l.accountsForAllPods(pods) && query(false)
	l.mu.RUnlock()
	if hasQueryCompleted {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pod := range pods {
		if slot, before := l.getPodSlotAndState(pod.podOrClaimEntryKey); !before.accountsForPod(pod) {
			l.setPodEntryAndUpdateClaims(pod.podOrClaimEntryKey, slot, podState{pod: pod})
			defer l.replaceEntryAndUpdateClaims(pod.podOrClaimEntryKey, before)
		}
	}
	query(true)
}

func (s *ledgerState) accountsForAllPods(pods []*Prepared) bool {
	for _, pod := range pods {
		if _, st := s.getPodSlotAndState(pod.podOrClaimEntryKey); !st.accountsForPod(pod) {
			return false
		}
	}
	return true
}

// accountsForPod reports whether st already accounts for pod, so that a query needs no
// temporary update.
func (st podState) accountsForPod(pod *Prepared) bool {
	return pod.isTerminal || st.pod != nil && (st.isBoundOrReserved() || st.countsAsDemand() && st.pod.hasSameCharge(pod))
}

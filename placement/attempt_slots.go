package placement

// CountSlots returns how many copies of the pod fit node together, at most limit. It is
// 0 if a filter rejects node, and otherwise the minimum of the rules' [Steps.Slots]. If
// the count is below limit, limitingRule names the rule that limits it.
//
// It does not apply [Attempt.Admit], or limits that span nodes such as quotas, topology
// spread and multi-node device pools. The count is then an upper bound, which reserving
// the copies in a fork confirms. It is not safe for concurrent use.
func (a *Attempt) CountSlots(node *Node, limit int) (count int, limitingRule string) {
	if limit <= 0 {
		return 0, ""
	}
	if limitingRule, rejection := a.Filter(node); rejection.Refused() {
		return 0, limitingRule
	}
	count = limit
	for _, isCostly := range [...]bool{false, true} { // inexpensive rules lower the limit of the searches
		for i := range a.steps {
			s := &a.steps[i]
			if count == 1 || s.Slots == nil || s.Costly != isCostly {
				continue
			}
			if slots := max(s.Slots(node, count), 1); slots < count {
				count, limitingRule = slots, a.Cluster.getRuleName(s.ruleIndex)
			}
		}
	}
	return count, limitingRule
}

package placement

import (
	"cmp"
	"iter"
	"slices"
)

// A groupAttempt is the state of one attempt to place a group.
type groupAttempt struct {
	*placementRun
	assumedMembers  []assumedMember
	checkpoint      *Cluster // the state before the first assumed pod
	permitRejection *Refusal // why the assumed pods are not permitted yet
}

type assumedMember struct {
	queueEntry
	attempt *Attempt
}

// placeGroupMinimum tries to place the group's minimum. It returns the rejection for the members
// without a result, or nil if they can be placed individually.
func (r *placementRun) placeGroupMinimum(members []queueEntry) (planner *groupPlanner, failure *Refusal, err error) {
	planner, err = r.newGroupPlanner(members)
	if planner != nil {
		members = r.sortMembersByPriorityAndRank(members, planner.constraints.Pending)
	}
	if err == nil && planner != nil && planner.hasInterMemberConstraints() {
		failure, err = r.placeConstrainedGroup(members, planner)
		if err != nil && !planner.constraints.RequiresPlan {
			failure, err = r.placeMembersGreedilyOrByPlan(members, nil), nil // the error concerns only the invalid member
		}
	} else if err == nil {
		failure = r.placeMembersGreedilyOrByPlan(members, planner)
	}
	return planner, failure, err
}

// sortMembersByPriorityAndRank returns members by priority and then in the order of podsByRank, so that the
// input order cannot decide whether the group starts. Adjacent replicas are interchangeable,
// and keep their input order.
func (r *placementRun) sortMembersByPriorityAndRank(members []queueEntry, podsByRank []*Pod) []queueEntry {
	replicaRunIndexByPod := make(map[*Pod]int, len(podsByRank))
	replicaRunIndex := 0
	for i, pod := range podsByRank {
		if i > 0 && !areReplicas(pod, podsByRank[i-1]) {
			replicaRunIndex++
		}
		replicaRunIndexByPod[pod] = replicaRunIndex
	}
	if replicaRunIndex == 0 {
		return members
	}
	return slices.SortedStableFunc(slices.Values(members), func(a, b queueEntry) int {
		return cmp.Or(cmp.Compare(r.getPriority(b), r.getPriority(a)), replicaRunIndexByPod[a.pod]-replicaRunIndexByPod[b.pod])
	})
}

func (r *placementRun) placeGroup(members []queueEntry) {
	var failure *Refusal
	var err error
	if r.options.Preempt {
		failure, err = r.placeGroupMinimumWithPreemption(members)
	} else {
		_, failure, err = r.placeGroupMinimum(members)
	}
	for _, e := range members {
		switch result := r.getResult(e); {
		case result.Tried() || r.ctx.Err() != nil:
		case err != nil:
			result.Err = err
		case failure == nil:
			r.placeSinglePod(e, true) // an optional member, whose constraints the filters enforce
			continue
		default:
			r.rejectPod(result, failure)
		}
		r.updateProgressAndStopCondition(e)
	}
}

// placeMembersGreedilyOrByPlan places the members one at a time, by their scores. If the group then does
// not start, it tries a plan of planner, which may be nil. It returns the rejection for the
// members without a result.
func (r *placementRun) placeMembersGreedilyOrByPlan(members []queueEntry, planner *groupPlanner) *Refusal {
	failure, memberToRetryFirst := r.tryPlaceMembersGreedily(members)
	if memberToRetryFirst != nil {
		failure = r.retryGroupStartingWith(members, *memberToRetryFirst, failure)
	}
	wasRejected := slices.ContainsFunc(members, func(e queueEntry) bool { return r.getResult(e).Refusal != nil })
	if planner != nil && wasRejected && !r.isAnyPlaced(members) && planner.mayPlanSucceedAfterGreedyFailure() {
		if assignment, _ := planner.findAssignment(); assignment != nil && r.commitAssignment(members, planner, assignment) == nil { // after an error, the results so far stand
			return nil
		}
	}
	if failure != nil && slices.ContainsFunc(members, func(e queueEntry) bool { return r.getResult(e).Refusal.IsUnknown() }) {
		return newSearchLimitRejection("a search for another member reached its limit, so it is unknown whether the group fits")
	}
	return failure
}

// tryPlaceMembersGreedily returns the rejection for the members without a result. If no member was
// placed, memberToRetryFirst is the first member that was rejected while a non-equivalent member
// was assumed.
func (r *placementRun) tryPlaceMembersGreedily(members []queueEntry) (failure *Refusal, memberToRetryFirst *queueEntry) {
	t := groupAttempt{placementRun: r}
	failure = r.admitGroup(members)
	for e := range r.orderRequiredFirst(members) {
		if failure != nil || r.ctx.Err() != nil {
			break
		}
		failure = t.tryPlaceMember(e)
		if memberToRetryFirst == nil && r.getResult(e).Refusal != nil && len(t.assumedMembers) > 0 && e.pod.encodeEquivalenceKey() != t.assumedMembers[0].pod.encodeEquivalenceKey() {
			memberToRetryFirst = new(e)
		}
	}
	if len(t.assumedMembers) == 0 {
		return failure, nil
	}
	r.restoreClusterFrom(t.checkpoint)
	if r.isAnyPlaced(members) {
		memberToRetryFirst = nil
	}
	return cmp.Or(failure, t.permitRejection), memberToRetryFirst
}

// retryGroupStartingWith tries the group again, starting with first and the members that have equal
// requests. Otherwise scoring would spread small members over the nodes that large ones
// need, in every attempt. If the retry fails too, the original results are restored.
// Unlike a plan, it uses the scores, and needs no GroupConstrainer.
func (r *placementRun) retryGroupStartingWith(members []queueEntry, first queueEntry, originalFailure *Refusal) *Refusal {
	leadingMembers, originalResults := []queueEntry{first}, make([]Result, len(members))
	var others []queueEntry
	for i, e := range members {
		originalResults[i], *r.getResult(e) = *r.getResult(e), Result{Pod: r.getResult(e).Pod}
		switch {
		case e == first:
		case slices.Equal(e.pod.requests, first.pod.requests):
			leadingMembers = append(leadingMembers, e)
		default:
			others = append(others, e)
		}
	}
	if retryFailure, _ := r.tryPlaceMembersGreedily(append(leadingMembers, others...)); r.isAnyPlaced(members) {
		return retryFailure
	}
	for i, e := range members {
		*r.getResult(e) = originalResults[i]
	}
	return originalFailure
}

func (r *placementRun) isAnyPlaced(members []queueEntry) bool {
	return slices.ContainsFunc(members, func(e queueEntry) bool { return r.getResult(e).Node != "" })
}

// orderRequiredFirst yields the required members and then the optional ones. It calls
// Grouper.Needs lazily, since the failure of one member makes the next one required.
func (r *placementRun) orderRequiredFirst(members []queueEntry) iter.Seq[queueEntry] {
	return func(yield func(queueEntry) bool) {
		var optionalMembers []queueEntry
		for _, e := range members {
			if !r.cluster.rules[e.group.ruleIndex].(Grouper).Needs(e.pod) {
				optionalMembers = append(optionalMembers, e)
			} else if !yield(e) {
				return
			}
		}
		slices.Values(optionalMembers)(yield)
	}
}

func (r *placementRun) admitGroup(members []queueEntry) *Refusal {
	c, pods := r.cluster, make([]*Pod, len(members))
	for i, e := range members {
		pods[i] = e.pod
	}
	c.refreshNodesIgnoringErrors()
	for i, admitter := range iterateRulesImplementing[GroupAdmitter](c) {
		if !c.isPredicateEnabled(i, pods[0]) {
			continue
		}
		if reason := admitter.AdmitGroup(c, slices.Clone(pods), r.options.Preempt); reason.Refused() {
			return &Refusal{Rule: c.getRuleName(i), Reason: reason}
		}
	}
	return nil
}

// tryPlaceMember returns the reason to abandon the group, or nil to continue.
func (t *groupAttempt) tryPlaceMember(e queueEntry) *Refusal {
	a, result := new(Attempt), t.getResult(e)
	if len(t.assumedMembers) == 0 {
		t.checkpoint = t.cluster.Fork()
	} else {
		a.steps = make([]ruleSteps, 0, len(t.assumedMembers[0].attempt.steps))
	}
	var checkpointBeforeEvictions *Cluster
	if !t.tryReserve(a, e, true, &checkpointBeforeEvictions) {
		return t.handleMemberFailure(a, result, checkpointBeforeEvictions != nil)
	}
	t.assumedMembers = append(t.assumedMembers, assumedMember{e, a})
	ruleName, permitResult := a.Permit()
	t.permitRejection = &Refusal{Rule: ruleName, Reason: getReasonOrGroupFailed(permitResult)}
	switch permitResult.Action {
	case Abandon:
		return t.permitRejection
	case Proceed:
		for _, member := range t.assumedMembers {
			t.bindPod(member.attempt, t.getResult(member.queueEntry))
		}
		t.assumedMembers = nil
	}
	return nil
}

func (t *groupAttempt) handleMemberFailure(a *Attempt, result *Result, hasEvictedVictims bool) *Refusal {
	var failResult Verdict
	var ruleName string
	if result.Refusal != nil {
		ruleName, failResult = a.Fail(result.Refusal.toReason())
	}
	if failResult.Action != Abandon && !hasEvictedVictims {
		return nil
	}
	// Evictions for a failed member can be reverted only together with the whole group.
	if len(t.assumedMembers) == 0 {
		t.restoreClusterFrom(t.checkpoint)
	}
	return &Refusal{Rule: ruleName, Reason: getReasonOrGroupFailed(failResult)}
}

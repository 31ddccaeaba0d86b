package gang

import (
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/types"
)

// A group whose attempt is aborted is activated again after a backoff that starts
// at initialBackoff and doubles with each consecutive abort.
const (
	initialBackoff      = time.Second
	maxBackoffDoublings = 6
)

// Try reports whether the pending pod uid should be scheduled now. It repeats
// [Ledger.Gate], and fails fast: once a Strict group has aborted its attempt, the
// remaining members are rejected before they reserve nodes that they would have
// to release.
//
// The next attempt begins when every pending member has failed or been rejected,
// when a member is added or the settings change, after [Ledger.CapacityChanged],
// or after a backoff of 1 to 64 seconds, whichever is first. With
// skipCheckScheduleCycle it begins immediately. A pod with a nominated node never
// fails fast.
func (l *Ledger) Try(uid types.UID, now time.Time) Reason {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, g, group := l.getWritableMemberState(uid)
	if g == nil || m.stage != stagePending {
		return Reason{}
	}
	if reason := l.checkGate(g, group); reason.Refused() {
		return reason
	}
	hasCapacityChanged := group.observedCapacityGeneration != l.capacityGeneration
	if group.isAttemptAborted && (hasCapacityChanged || group.failedMemberCount == group.pendingPodCount || !now.Before(group.retryAt)) || hasCapacityChanged && group.waitingPodCount == 0 {
		l.beginAttempt(group)
	}
	if group.isAttemptAborted && group.isStrictFor(g) && !m.pod.isNominated {
		l.markMemberFailed(g, group, m, m.failureCause)
		return group.latestAttemptFirstFailure
	}
	if m.failedAttemptSerial == group.attemptSerial {
		l.storeMemberAndUpdateCounts(g, group, m, m.withStageAndNoFailure(stagePending))
	}
	return Reason{}
}

// Permit records that a node has been reserved for the pod uid. If uid is in
// neither actions.Allow nor actions.Reject, the pod waits at Permit for at most timeout. A pod that
// is in no gang is allowed.
func (l *Ledger) Permit(uid types.UID, now time.Time) (timeout time.Duration, actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, g, group := l.getWritableMemberState(uid)
	switch {
	case g == nil || m.stage > stageWaiting:
		return 0, Actions{Allow: []types.UID{uid}}
	case group == nil:
		return 0, Actions{Reject: []types.UID{uid}}
	case m.stage == stageWaiting:
		return g.effectiveDeclaration.Timeout, actions
	}
	if group.isAttemptAborted {
		l.beginAttempt(group)
	}
	l.storeMemberAndUpdateCounts(g, group, m, m.withStageAndNoFailure(stageWaiting))
	l.reconcileGroup(g, group, &actions)
	if m, _ = l.findMember(uid); m.stage != stageWaiting {
		return 0, actions
	}
	l.permitDeadlines.Set(l.owner, uid, now.Add(g.effectiveDeclaration.Timeout))
	if !group.hasActivatedPendingMembers {
		l.activatePendingPods(group, &actions)
		group.hasActivatedPendingMembers = true
	}
	return g.effectiveDeclaration.Timeout, actions
}

// Fail records that the pending pod uid has no feasible node, or was rejected for
// a cause other than its gang. A Strict group aborts its attempt once the members
// that have not failed cannot reach the minimum.
func (l *Ledger) Fail(uid types.UID, cause string, now time.Time) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m, g, group := l.getWritableMemberState(uid); group != nil && m.stage == stagePending && !l.checkGate(g, group).Refused() {
		l.recordFailureAndAbortIfInfeasible(g, group, m, cause, now, &actions)
	}
	return actions
}

// Release records that the pod uid lost its reserved node before it was bound,
// with the same consequences as [Ledger.Fail]. It ignores a pod without a
// reserved node, such as one that the ledger has just rejected.
func (l *Ledger) Release(uid types.UID, cause string, now time.Time) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch m, g, group := l.getWritableMemberState(uid); {
	case m.stage != stageWaiting && m.stage != stageBinding:
	case group == nil:
		l.storeMemberAndUpdateCounts(g, nil, m, m.withStageAndNoFailure(stagePending))
	default:
		l.recordFailureAndAbortIfInfeasible(g, group, m, cause, now, &actions)
	}
	return actions
}

// CapacityChanged records that free capacity may have increased, for example
// because a node was added. Groups that aborted their attempt stop failing fast.
func (l *Ledger) CapacityChanged() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.capacityGeneration++
}

// NextDeadline returns the earliest Permit or backoff deadline, and false
// if there is none.
func (l *Ledger) NextDeadline() (time.Time, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, permitDeadline, hasPermitDeadline := l.permitDeadlines.PeekEarliest()
	if _, backoffDeadline, ok := l.backoffDeadlinesByGroupKey.PeekEarliest(); ok && (!hasPermitDeadline || backoffDeadline.Before(permitDeadline)) {
		return backoffDeadline, true
	}
	return permitDeadline, hasPermitDeadline
}

// Expire rejects the waiting pods whose deadline is at or before now, and
// activates the groups whose backoff has expired.
func (l *Ledger) Expire(now time.Time) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for uid, deadline, ok := l.permitDeadlines.PeekEarliest(); ok && !deadline.After(now); uid, deadline, ok = l.permitDeadlines.PeekEarliest() {
		m, g, group := l.getWritableMemberState(uid)
		actions.Reject = append(actions.Reject, uid)
		l.recordFailureAndAbortIfInfeasible(g, group, m, "timed out waiting for the other members", now, &actions)
	}
	for key, deadline, ok := l.backoffDeadlinesByGroupKey.PeekEarliest(); ok && !deadline.After(now); key, deadline, ok = l.backoffDeadlinesByGroupKey.PeekEarliest() {
		l.backoffDeadlinesByGroupKey.Delete(l.owner, key)
		group, _ := l.groups.Get(unique.Make(key))
		if group.hasMinMembersInAllGangs() {
			actions.Wake = appendUIDs(actions.Wake, l.listPods(l.listGangs(group), stagePending))
		}
	}
	return actions
}

// getWritableMemberState returns the member uid, and writable copies of its gang and group.
// The gang is nil for an unknown pod; the group is also nil for an undefined
// gang.
func (l *Ledger) getWritableMemberState(uid types.UID) (gangMember, *gangState, *gangGroup) {
	m, ok := l.findMember(uid)
	if !ok {
		return m, nil, nil
	}
	g := l.getOrCreateWritableGang(m.pod.gangID)
	return m, g, l.getOrCreateWritableGroup(g)
}

func (l *Ledger) markMemberFailed(g *gangState, group *gangGroup, old gangMember, cause string) {
	updated := old.withStageAndNoFailure(stagePending)
	updated.failedAttemptSerial, updated.failureCause = group.attemptSerial, cause
	l.storeMemberAndUpdateCounts(g, group, old, updated)
}

func (l *Ledger) recordFailureAndAbortIfInfeasible(g *gangState, group *gangGroup, m gangMember, cause string, now time.Time, actions *Actions) {
	if group.failedMemberCount == 0 && !group.isAttemptAborted {
		group.latestAttemptFirstFailure = Reason{Code: MemberFailed, Gang: g.id, Pod: m.pod.name, Cause: cause}
	}
	l.markMemberFailed(g, group, m, cause)
	if group.isStrictFor(g) && (group.isAttemptAborted || !canReachMinMembers(g, group)) {
		l.abortAttempt(group, now, actions)
	}
}

func (l *Ledger) abortAttempt(group *gangGroup, now time.Time, actions *Actions) {
	actions.GaveUp = true
	if group.isAttemptAborted {
		return
	}
	l.rejectWaitingPods(l.listGangs(group), group, actions)
	group.queueTimestamp, group.retryAt = now, now.Add(initialBackoff<<min(group.consecutiveAbortCount, maxBackoffDoublings))
	group.consecutiveAbortCount++
	group.isAttemptAborted, group.observedCapacityGeneration = true, l.capacityGeneration
	l.backoffDeadlinesByGroupKey.Set(l.owner, group.key.Value(), group.retryAt)
	if !l.delaysRetryAfterAbort {
		l.beginAttempt(group)
	}
}

// canReachMinMembers reports whether g would be ready if every pending member that has
// not failed in this attempt got a node.
func canReachMinMembers(g *gangState, group *gangGroup) bool {
	return g.countPlacedMembersTowardMin()+g.countInStage(stagePending)-g.countFailedMembers(group.attemptSerial) >= g.effectiveDeclaration.Min
}

// beginAttempt starts a new attempt of group, in which no pending member has
// failed.
func (l *Ledger) beginAttempt(group *gangGroup) {
	group.attemptSerial, group.observedCapacityGeneration = l.allocateSerial(), l.capacityGeneration
	group.failedMemberCount = 0
	group.hasActivatedPendingMembers = false
	group.hasPassedCapacityCheck = false
	group.isAttemptAborted = false
}

// reconcileGroup appends to actions those that the counts of group require
// after a change to g. A nil g means that a gang has left the group.
func (l *Ledger) reconcileGroup(g *gangState, group *gangGroup, actions *Actions) {
	if group.gangCount == 0 {
		l.groups.Delete(l.owner, group.key)
		l.backoffDeadlinesByGroupKey.Delete(l.owner, group.key.Value())
		return
	}
	if group.memberCount == 0 {
		group.hasEverStarted = false
	}
	switch {
	case group.waitingPodCount == 0:
	case group.canPassPermit():
		l.allowWaitingPods(group, actions)
	case l.hasInfeasibleStrictWaitingPods(g, group):
		// No backoff is needed: the gate or a member's own failure already blocks the
		// group.
		l.rejectWaitingPods(l.listGangs(group), group, actions)
		l.beginAttempt(group)
	}
	if isGateOpen := group.hasMinMembersInAllGangs() || group.hasEverStarted && group.onceSatisfiedPolicyGangCount > 0; isGateOpen != group.wasMinMemberGateOpen {
		group.wasMinMemberGateOpen = isGateOpen
		if isGateOpen {
			l.activatePendingPods(group, actions)
		}
	}
}

// hasInfeasibleStrictWaitingPods reports whether group has Strict pods waiting at Permit although,
// after members were removed, it can no longer become ready.
func (l *Ledger) hasInfeasibleStrictWaitingPods(g *gangState, group *gangGroup) bool {
	if !group.hasMinMembersInAllGangs() {
		return group.strictWaitingPodCount > boolToInt(group.hasEverStarted)*group.strictOnceSatisfiedPolicyWaitingPodCount
	}
	return g != nil && group.isStrictFor(g) && g.countFailedMembers(group.attemptSerial) > 0 && !canReachMinMembers(g, group)
}

func (l *Ledger) allowWaitingPods(group *gangGroup, actions *Actions) {
	actions.Allow = l.moveWaitingPodsAndAppendUIDs(l.listGangs(group), group, stageBinding, 0, actions.Allow)
	l.beginAttempt(group)
	group.latestAttemptFirstFailure, group.consecutiveAbortCount = Reason{}, 0
	l.backoffDeadlinesByGroupKey.Delete(l.owner, group.key.Value())
}

// rejectWaitingPods rejects the waiting pods of gangs. It counts them as failed,
// so that they do not prolong the attempt.
func (l *Ledger) rejectWaitingPods(gangs []*gangState, group *gangGroup, actions *Actions) {
	actions.Reject = l.moveWaitingPodsAndAppendUIDs(gangs, group, stagePending, group.attemptSerial, actions.Reject)
}

// moveWaitingPodsAndAppendUIDs moves the waiting pods of gangs to targetStage, and appends
// their UIDs to uids.
func (l *Ledger) moveWaitingPodsAndAppendUIDs(gangs []*gangState, group *gangGroup, targetStage memberStage, failedAttemptSerial uint64, uids []types.UID) []types.UID {
	pods := l.listPods(gangs, stageWaiting)
	for _, pod := range pods {
		old, _ := l.findMemberByKey(pod.hashedUID)
		updated := old.withStageAndNoFailure(targetStage)
		updated.failedAttemptSerial = failedAttemptSerial
		l.storeMemberAndUpdateCounts(l.getOrCreateWritableGang(pod.gangID), group, old, updated)
	}
	return appendUIDs(uids, pods)
}

func (l *Ledger) activatePendingPods(group *gangGroup, actions *Actions) {
	actions.Wake = appendUIDs(actions.Wake, l.listPods(l.listGangs(group), stagePending))
}

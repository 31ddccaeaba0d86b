package gang

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Gate reports whether the pod uid may enter the scheduling queue: every gang of
// its group must be defined and have its minimum number of members. Being gated
// is not a failed attempt. An unknown uid passes, so call SetPod first.
func (l *Ledger) Gate(uid types.UID) Reason {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if _, g, group := l.getMemberState(uid); g != nil {
		return l.checkGate(g, group)
	}
	return Reason{}
}

// getMemberState is the read-only form of getWritableMemberState.
func (l *Ledger) getMemberState(uid types.UID) (gangMember, *gangState, *gangGroup) {
	m, ok := l.findMember(uid)
	if !ok {
		return m, nil, nil
	}
	g := l.getGang(m.pod.gangID)
	return m, g, l.getGroup(g)
}

func (l *Ledger) checkGate(podGang *gangState, group *gangGroup) Reason {
	if group == nil {
		return Reason{Code: Undefined, Gang: podGang.id}
	}
	if group.hasMinMembersInAllGangs() || group.isExemptFromMinMemberGate(podGang) {
		return Reason{}
	}
	for _, id := range group.gangIDs {
		switch g := l.getGang(id); {
		case g == nil || g.effectiveDeclaration == nil:
			return Reason{Code: Undefined, Gang: id}
		case g.effectiveDeclaration.groupKey != group.key:
			return Reason{Code: GroupMismatch, Gang: id}
		case g.countMembers()+g.succeededCountTowardMin < g.effectiveDeclaration.Min:
			return Reason{Code: TooFewMembers, Gang: id, Have: g.countMembers() + g.succeededCountTowardMin, Need: g.effectiveDeclaration.Min}
		}
	}
	return Reason{}
}

// Why returns the reason why the member uid is not yet allowed. For a pending
// member that is the gate's reason, else its own last failure, else the first
// failure of its group's latest attempt. The reason is zero only for a pod that
// is allowed, bound, terminal or unknown.
func (l *Ledger) Why(uid types.UID) Reason {
	l.mu.RLock()
	defer l.mu.RUnlock()
	m, g, group := l.getMemberState(uid)
	if g == nil || m.stage > stageWaiting {
		return Reason{}
	}
	switch reason := l.checkGate(g, group); {
	case reason.Refused():
		return reason
	case m.stage == stageWaiting:
		return l.explainWaiting(g, group)
	case m.failureCause != "" && (!group.latestAttemptFirstFailure.Refused() || group.latestAttemptFirstFailure.Code == MemberFailed):
		return Reason{Code: MemberFailed, Gang: g.id, Pod: m.pod.name, Cause: m.failureCause}
	case group.latestAttemptFirstFailure.Refused() && !group.isExemptFromMinMemberGate(g):
		return group.latestAttemptFirstFailure
	}
	return Reason{Code: Untried, Gang: g.id}
}

// explainWaiting returns a reason that names a gang of group that is not ready.
func (l *Ledger) explainWaiting(reportedGang *gangState, group *gangGroup) Reason {
	for _, g := range l.listGangs(group) {
		if !group.isExemptFromMinMemberGate(g) && g.countPlacedMembersTowardMin() < g.effectiveDeclaration.Min {
			reportedGang = g
			break
		}
	}
	return Reason{Code: AwaitingMembers, Gang: reportedGang.id, Have: reportedGang.countPlacedMembersTowardMin(), Need: reportedGang.effectiveDeclaration.Min}
}

// Info is a snapshot of a gang.
type Info struct {
	// Settings is nil while the gang is undefined.
	Settings *Settings
	// These counts partition the members. A waiting member has a reserved node and
	// is not bound yet.
	Pending, Waiting, Bound int
	// Succeeded is how many succeeded pods count toward the minimum.
	Succeeded int
	// Missing is how many more members need a node before the gang is ready.
	Missing int
	// Satisfied reports that the gang's group has started at least once.
	Satisfied bool
}

// Info returns a snapshot of the gang id, and whether any object references it.
func (l *Ledger) Info(id ID) (Info, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	g := l.getGang(id)
	if g == nil {
		return Info{}, false
	}
	info := Info{Pending: g.countInStage(stagePending), Waiting: g.countInStage(stageWaiting) + g.countInStage(stageBinding), Bound: g.countInStage(stageBound)}
	if group := l.getGroup(g); group != nil {
		s := g.effectiveDeclaration.Settings
		s.Group, s.Warnings = slices.Clone(s.Group), slices.Clone(s.Warnings)
		info.Settings = &s
		info.Succeeded = g.succeededCountTowardMin
		info.Missing = group.countMissingMembers(g)
		info.Satisfied = group.hasEverStarted
	}
	return info, true
}

// Placed returns the waiting and bound members of the gang id. A caller that
// evicts more of them than the surplus over the minimum should evict all.
func (l *Ledger) Placed(id ID) []types.UID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if g := l.getGang(id); g != nil {
		return appendUIDs(nil, l.listPods([]*gangState{g}, stageWaiting, stageBinding, stageBound))
	}
	return nil
}

// ListMembers returns the bound, waiting and pending members of the gang id, in
// unspecified order.
func (l *Ledger) ListMembers(id ID) (uids []types.UID) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if g := l.getGang(id); g != nil {
		for _, stage := range []memberStage{stageBound, stageBinding, stageWaiting, stagePending} {
			for m := range l.iterateMembers(g, stage) {
				uids = append(uids, m.pod.uid)
			}
		}
	}
	return uids
}

// Round returns the scheduling order of the pending pods in the group of uid, for
// a scheduler that processes them consecutively. pods[:requiredCount] bring every gang
// to its minimum if all get a node, so the surplus of one gang cannot take
// capacity that another requires. Both parts are sorted by priority first. The
// result is empty if the pod need not wait for others.
func (l *Ledger) Round(uid types.UID) (pods []types.UID, requiredCount int) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, _, group := l.getMemberState(uid)
	if group == nil || group.canPassPermit() {
		return nil, 0
	}
	var required, surplus []*Prepared
	for _, g := range l.listGangs(group) {
		pendingPods := l.listPods([]*gangState{g}, stagePending)
		slices.SortStableFunc(pendingPods, comparePriorityDescending)
		gangRequiredCount := min(len(pendingPods), group.countMissingMembers(g))
		required, surplus = append(required, pendingPods[:gangRequiredCount]...), append(surplus, pendingPods[gangRequiredCount:]...)
	}
	slices.SortStableFunc(required, comparePriorityDescending)
	slices.SortStableFunc(surplus, comparePriorityDescending)
	return appendUIDs(nil, append(required, surplus...)), len(required)
}

// countMissingMembers returns how many more members of g need a node.
func (group *gangGroup) countMissingMembers(g *gangState) int {
	if group.isExemptFromMinMemberGate(g) {
		return 0
	}
	return max(0, g.effectiveDeclaration.Min-g.countPlacedMembersTowardMin())
}

// labelSubPriority orders pods of equal priority.
const labelSubPriority = "koordinator.sh/priority"

// Compare orders a scheduling queue so that the pods of a group are adjacent: by
// priority, by the label koordinator.sh/priority, by when the group was created
// or last aborted an attempt, and then by group, gang and name. A pod in no gang
// counts as a group of its own.
func (l *Ledger) Compare(a, b *corev1.Pod) int {
	if c := cmp.Or(cmp.Compare(getPriority(b), getPriority(a)), cmp.Compare(getSubPriority(b), getSubPriority(a))); c != 0 {
		return c
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	x, y := l.getQueueSortKey(a), l.getQueueSortKey(b)
	return cmp.Or(x.timestamp.Compare(y.timestamp), compareIDs(x.firstGangIDInGroup, y.firstGangIDInGroup), compareIDs(x.gangID, y.gangID),
		strings.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
}

type queueSortKey struct {
	timestamp                  time.Time
	firstGangIDInGroup, gangID ID
}

func (l *Ledger) getQueueSortKey(pod *corev1.Pod) queueSortKey {
	if _, g, group := l.getMemberState(pod.UID); group != nil {
		return queueSortKey{group.queueTimestamp, group.gangIDs[0], g.id}
	}
	return queueSortKey{timestamp: pod.CreationTimestamp.Time, firstGangIDInGroup: ID{Namespace: pod.Namespace, Name: pod.Name}}
}

func getPriority(pod *corev1.Pod) int32 {
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}

func getSubPriority(pod *corev1.Pod) int {
	text, ok := pod.Labels[labelSubPriority]
	if !ok {
		return 0
	}
	n, _ := strconv.Atoi(text) // A comparator cannot return an error, so an invalid label counts as 0.
	return n
}

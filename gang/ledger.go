package gang

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/cow"
)

// Actions lists what the scheduler must do after an event. The ledger's state
// already reflects them.
type Actions struct {
	// Allow lists the pods that stop waiting and are bound.
	Allow []types.UID
	// Reject lists the pods that stop waiting and release their nodes. [Ledger.Why]
	// returns the reason for each.
	Reject []types.UID
	// Wake lists the pending pods to activate in the scheduling queue.
	Wake []types.UID
	// GaveUp reports that a failure has aborted the attempt of the pod's group, so
	// its other members need not be scheduled.
	GaveUp bool
}

// Ledger tracks gangs and decides when their pods may be bound.
type Ledger struct {
	ledgerOptions
	mu sync.RWMutex
	ledgerState
}

type ledgerOptions struct {
	defaultTimeout        time.Duration
	defaultPolicy         MatchPolicy
	delaysRetryAfterAbort bool
}

// NewLedger returns an empty ledger. Unset args take their defaults.
func NewLedger(args config.CoschedulingArgs) (*Ledger, error) {
	args = *args.DeepCopy()
	args.Default()
	if err := args.Validate(); err != nil {
		return nil, err
	}
	opts := ledgerOptions{
		defaultTimeout:        args.DefaultTimeout.Duration,
		defaultPolicy:         MatchPolicy(*args.DefaultMatchPolicy),
		delaysRetryAfterAbort: !args.SkipCheckScheduleCycle,
	}
	return &Ledger{ledgerOptions: opts, ledgerState: ledgerState{owner: cow.NewOwner()}}, nil
}

// Fork returns an independent copy in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	child := &Ledger{ledgerOptions: l.ledgerOptions, ledgerState: l.ledgerState}
	l.owner, child.owner = cow.NewOwner(), cow.NewOwner()
	return child
}

// Synced records that all pods that existed at start-up have been set.
//
// Before this call, one bound member marks its group as satisfied, which restores
// that flag after a restart. After it, a pod that another scheduler binds counts
// as one bound member and does not mark the group.
func (l *Ledger) Synced() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isSynced = true
}

// SetPod adds or updates pod, identified by its UID. A pod that is in no gang, or
// is being deleted, is removed.
func (l *Ledger) SetPod(pod *corev1.Pod) (Actions, error) {
	if _, inGang := IDOf(pod); !inGang {
		return l.RemovePod(pod.UID), nil // Most pods take this path, which allocates nothing.
	}
	prepared, err := l.Prepare(pod)
	if err != nil {
		return Actions{}, err
	}
	return l.SetPrepared(prepared), nil
}

// SetPrepared is SetPod for a pod that is already decoded.
func (l *Ledger) SetPrepared(pod *Prepared) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, known := l.findMemberByKey(pod.hashedUID)
	if known && (pod.isIgnored || pod.gangID != old.pod.gangID) {
		l.removeMember(old, &actions)
		old, known = gangMember{}, false
	}
	if pod.isIgnored {
		return actions
	}
	updated := old
	if !known {
		updated.arrivalSerial = l.allocateSerial()
	}
	updated.pod = pod
	// An update without spec.nodeName does not release the node reserved for the
	// pod.
	if pod.stage != stagePending || updated.stage > stageBinding {
		updated = updated.withStageAndNoFailure(pod.stage)
	}
	g := l.getOrCreateWritableGang(pod.gangID)
	group := l.getOrCreateWritableGroup(g)
	l.storeMemberAndUpdateCounts(g, group, old, updated)
	if updated.stage == stageBound && old.stage != stageBound && (old.stage == stageBinding || !l.isSynced) {
		g.hasGroupEverStarted = true
	}
	if updated.stage != stageFinished && (g.oldestMemberCreationTime.IsZero() || pod.creationTime.Before(g.oldestMemberCreationTime)) {
		g.oldestMemberCreationTime = pod.creationTime
	}
	if !known && updated.stage == stagePending && group != nil && group.isAttemptAborted {
		l.beginAttempt(group) // The new member may make the group schedulable.
	}
	l.reconcileGang(g, group, &actions)
	return actions
}

// RemovePod removes the pod uid. If it was waiting at Permit, that counts as a
// failure of its gang, and the caller releases the pod's own node.
func (l *Ledger) RemovePod(uid types.UID) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m, ok := l.findMember(uid); ok {
		l.removeMember(m, &actions)
	}
	return actions
}

func (l *Ledger) removeMember(m gangMember, actions *Actions) {
	g := l.getOrCreateWritableGang(m.pod.gangID)
	group := l.getOrCreateWritableGroup(g)
	l.storeMemberAndUpdateCounts(g, group, m, gangMember{})
	l.reconcileGang(g, group, actions)
}

// SetPodGroup records a new or changed PodGroup, whose settings apply immediately.
// One without an apiVersion is taken to be of [SchemeGroupVersion].
func (l *Ledger) SetPodGroup(pg *PodGroup) (Actions, error) {
	declaration, err := l.readPodGroup(pg)
	if err != nil {
		return Actions{}, err
	}
	source := sourceKoordinatorPodGroup
	if pg.GroupVersionKind().Group == SchedulerPluginsGroupVersion.Group {
		source = sourceSchedulerPluginsPodGroup
	}
	return l.setDeclaration(ID{Namespace: pg.Namespace, Name: pg.Name}, source, declaration), nil
}

// SetNativePodGroup is SetPodGroup for Kubernetes' own kind. As in Kubernetes,
// the gang is Strict, counts running members and waits five minutes.
func (l *Ledger) SetNativePodGroup(pg *schedulingv1beta1.PodGroup) (Actions, error) {
	declaration, err := l.readNativePodGroup(pg)
	if err != nil {
		return Actions{}, err
	}
	return l.setDeclaration(ID{Namespace: pg.Namespace, Name: pg.Name}, sourceNativePodGroup, declaration), nil
}

// RemovePodGroup removes the PodGroup id of apiGroup, one of the three supported
// API groups. Its pods remain, and are gated unless another source defines their
// gang.
func (l *Ledger) RemovePodGroup(apiGroup string, id ID) Actions {
	switch apiGroup {
	case schedulingv1beta1.GroupName:
		return l.setDeclaration(id, sourceNativePodGroup, nil)
	case SchedulerPluginsGroupVersion.Group:
		return l.setDeclaration(id, sourceSchedulerPluginsPodGroup, nil)
	case SchemeGroupVersion.Group, "":
		return l.setDeclaration(id, sourceKoordinatorPodGroup, nil)
	}
	return Actions{}
}

func (l *Ledger) setDeclaration(id ID, sourceIndex int, declaration *gangDeclaration) (actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.getOrCreateWritableGang(id)
	g.declarationsBySource[sourceIndex] = declaration
	l.reconcileGang(g, l.getOrCreateWritableGroup(g), &actions)
	return actions
}

// reconcileGang updates the effective declaration and the group of g after a
// change to its pods or declarations. group is its group before the change.
func (l *Ledger) reconcileGang(g *gangState, group *gangGroup, actions *Actions) {
	l.updateDeclarationFromPods(g)
	var effective *gangDeclaration
	for _, d := range g.declarationsBySource {
		if effective = d; d != nil {
			break
		}
	}
	if areDeclarationsEquivalent(effective, g.effectiveDeclaration) {
		g.effectiveDeclaration = effective
	} else {
		group = l.moveGangToDeclaredGroup(g, group, effective, actions)
	}
	if g.countMembers() == 0 {
		g.hasGroupEverStarted, g.oldestMemberCreationTime = false, time.Time{}
	}
	if group != nil {
		l.updateSucceededCountTowardMin(g, group)
		group.hasEverStarted = group.hasEverStarted || g.hasGroupEverStarted || group.gangWithMinBoundCount == len(group.gangIDs)
		if group.queueTimestamp.IsZero() {
			group.queueTimestamp = g.oldestMemberCreationTime
		}
		l.reconcileGroup(g, group, actions)
	} else if g.countMembers()+g.countInStage(stageFinished) == 0 {
		l.gangs.Delete(l.owner, g.id)
	}
}

// updateDeclarationFromPods updates g.declarationsBySource[sourcePods]. The settings seen
// first remain while any member declares them, or no member declares others. A
// gang whose pods were all edited or replaced thus has the same settings as after
// a restart.
func (l *Ledger) updateDeclarationFromPods(g *gangState) {
	if g.countMembers() == 0 {
		g.declarationsBySource[sourcePods] = nil
	}
	if g.memberCountMatchingPodDeclaration > 0 || g.declaringMemberCount == 0 {
		return
	}
	var earliestDeclaringMember gangMember
	var declarations []*gangDeclaration
	for stage := range stageFinished {
		for m := range l.iterateMembers(g, stage) {
			if m.pod.declaration == nil {
				continue
			}
			declarations = append(declarations, m.pod.declaration)
			if earliestDeclaringMember.pod == nil || m.arrivalSerial < earliestDeclaringMember.arrivalSerial {
				earliestDeclaringMember = *m
			}
		}
	}
	g.declarationsBySource[sourcePods] = earliestDeclaringMember.pod.declaration
	for _, d := range declarations {
		g.memberCountMatchingPodDeclaration += boolToInt(areDeclarationsEquivalent(d, earliestDeclaringMember.pod.declaration))
	}
}

// moveGangToDeclaredGroup moves g from group to the group that declaration names, and
// returns the latter. Either group may be nil, and they may be the same.
func (l *Ledger) moveGangToDeclaredGroup(g *gangState, group *gangGroup, declaration *gangDeclaration, actions *Actions) *gangGroup {
	leavesGroup := group != nil && (declaration == nil || declaration.groupKey != group.key)
	if leavesGroup {
		l.rejectWaitingPods([]*gangState{g}, group, actions)
	}
	if group != nil {
		group.addCounts(g.computeCounts(), -1)
		l.beginAttempt(group)
	}
	g.effectiveDeclaration = declaration
	if leavesGroup {
		l.reconcileGroup(nil, group, actions)
	}
	if group = l.getOrCreateWritableGroup(g); group != nil {
		group.addCounts(g.computeCounts(), +1)
		l.beginAttempt(group)
		group.wasMinMemberGateOpen = false // Activates the members, since the new settings may open the gate.
	}
	return group
}

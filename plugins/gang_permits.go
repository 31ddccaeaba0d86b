package plugins

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
)

// gangRule is the interface of the Coscheduling rule that a live scheduler uses.
type gangRule interface {
	placement.GroupAdmitter
	GangLedger() *gang.Ledger
	OnGangActions(func(gang.Actions))
	RecordEviction(*placement.Pod)
}

// gangPermitCoordinator applies the gang ledger's decisions to the pods that wait at Permit. The
// live cluster's mutex guards it.
type gangPermitCoordinator struct {
	rule                         gangRule
	waitingMembers               map[types.UID]*waitingMember
	partlyBoundGroupsByFirstGang map[gang.ID]*partlyBoundGroup // by the first gang of the group
}

// A waitingMember is a pod at Permit.
type waitingMember struct {
	pod      *corev1.Pod
	deadline time.Time
	// permitDecision is nil until the ledger allows or rejects the pod. One that precedes the
	// pod's entry in the scheduler's waiting list stays here until GetWaitingPod returns
	// the pod.
	permitDecision *fwk.Status
}

// eventReasonGangTimeout is the reason of the Events for both kinds of timeout.
const eventReasonGangTimeout = "GangTimeout"

// startGangPermitCoordinator subscribes to the decisions of the gang ledger, and returns the pods to
// schedule first. The caller must have locked the cluster.
func (s *Set) startGangPermitCoordinator(ctx context.Context) (podsToScheduleFirst []*corev1.Pod) {
	liveRule, ok := placement.RuleOf[gangRule](s.cluster)
	if !ok {
		return nil
	}
	s.permitCoordinator = gangPermitCoordinator{rule: liveRule, waitingMembers: map[types.UID]*waitingMember{}, partlyBoundGroupsByFirstGang: map[gang.ID]*partlyBoundGroup{}}
	liveRule.GangLedger().Synced()
	liveRule.OnGangActions(func(actions gang.Actions) { s.applyGangActions(ctx, actions) })
	return s.trackGroupsWithInterruptedBind()
}

// isGangAwaitingStart reports whether the gang of pod has fewer bound and succeeded members than
// its minimum, in a group that has never started.
func (g *gangPermitCoordinator) isGangAwaitingStart(pod *corev1.Pod) bool {
	if g.rule == nil {
		return false
	}
	id, _ := gang.IDOf(pod)
	info, _ := g.rule.GangLedger().Info(id)
	return info.Settings != nil && !info.Satisfied && info.Bound+info.Succeeded < info.Settings.Min
}

// recordUnreserve must be called before the ledger releases pod. If the pod was allowed as
// a part of its group's start, the other members may be bound without it.
func (g *gangPermitCoordinator) recordUnreserve(pod *corev1.Pod, wasReservedBeforeGangStart bool) {
	delete(g.waitingMembers, pod.UID)
	if wasReservedBeforeGangStart && !g.rule.GangLedger().Why(pod.UID).Refused() {
		id, _ := gang.IDOf(pod)
		info, _ := g.rule.GangLedger().Info(id)
		g.trackPartlyBoundGroup(info.Settings)
	}
}

// applyGangActions allows, rejects and activates the pods in actions. The caller must have
// locked the cluster.
func (s *Set) applyGangActions(ctx context.Context, actions gang.Actions) {
	permits, ledger := &s.permitCoordinator, s.permitCoordinator.rule.GangLedger()
	for _, uid := range actions.Allow {
		permits.setDecision(uid, fwk.NewStatus(fwk.Success))
	}
	if len(actions.Reject) > 0 {
		s.reportPermitTimeout(actions.Reject)
		// Unreserve raises an event that requeues the failed member, which would activate
		// the other members again. The backoff breaks that busy loop.
		pendingMemberUIDs, _ := ledger.Round(actions.Reject[0])
		backoffDeadline := s.unschedulablePods.backOffGang(s.getPodObjects(append(pendingMemberUIDs, actions.Reject...)), time.Now())
		// The timestamp makes each message unique, so that the scheduler updates the pod's
		// condition. The scheduling queue can drop a pod that is rejected at Permit, and
		// only a pod update adds it again.
		backoffMessage := "; the gang backs off until " + backoffDeadline.UTC().Format(metav1.RFC3339Micro)
		for _, uid := range actions.Reject {
			permits.setDecision(uid, fwk.NewStatus(fwk.Unschedulable, ledger.Why(uid).String()+backoffMessage))
		}
	}
	permits.deliverDecisions(s.handle)
	s.activatePods(ctx, s.getPodObjects(actions.Wake))
}

// reportPermitTimeout records an Event for each of the rejected pods whose deadline has
// passed.
func (s *Set) reportPermitTimeout(rejectedPodUIDs []types.UID) {
	for _, uid := range rejectedPodUIDs {
		if member := s.permitCoordinator.waitingMembers[uid]; member != nil && member.permitDecision == nil && !member.deadline.After(s.cluster.Now()) {
			id, _ := gang.IDOf(member.pod)
			gangTimeoutCount.WithLabelValues(gangTimeoutStagePermit).Inc()
			s.handle.EventRecorder().Eventf(member.pod, nil, corev1.EventTypeWarning, eventReasonGangTimeout, "Scheduling",
				"%s", truncateEventMessage("Released its node, because the other members of gang "+id.String()+" got none within the timeout"))
		}
	}
}

// getPodObjects returns the pods of uids that exist in the cluster. The caller must have
// locked the cluster.
func (s *Set) getPodObjects(uids []types.UID) (pods []*corev1.Pod) {
	for _, uid := range uids {
		if pod := s.cluster.Pod(uid); pod != nil {
			pods = append(pods, pod.Object)
		}
	}
	return pods
}

func (g *gangPermitCoordinator) setDecision(uid types.UID, decision *fwk.Status) {
	if member := g.waitingMembers[uid]; member != nil {
		member.permitDecision = decision
	}
}

func (g *gangPermitCoordinator) deliverDecisions(handle fwk.Handle) {
	for uid, member := range g.waitingMembers {
		decision := member.permitDecision
		if decision == nil {
			continue
		}
		pod := handle.GetWaitingPod(uid)
		if pod == nil {
			continue
		}
		delete(g.waitingMembers, uid)
		if decision.IsSuccess() {
			pod.Allow(Coscheduling)
		} else {
			pod.Reject(Coscheduling, decision.Message())
		}
	}
}

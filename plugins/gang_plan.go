package plugins

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/placement"
)

// gangPlanIdleTimeout is how long a plan lasts while none of its members starts a cycle.
const gangPlanIdleTimeout = 10 * time.Second

// A gangPlan has the nodes that the first member's cycle has selected for a whole group.
// The cycle of each member is then restricted to its node. A plan is not persisted: bound
// members determine the domains of the next one. Only scheduling cycles use it, and they
// are serial.
type gangPlan struct {
	// nodeNameByMember is nil if the group is rejected, or if neither a topology constraint, pod
	// affinity nor a shared claim requires a plan.
	nodeNameByMember map[types.UID]string
	rejection        placement.Reason
	priority         int32
	// membersAwaitingCycle has the members that have not started a cycle under this plan.
	membersAwaitingCycle map[types.UID]*corev1.Pod
	deadline             time.Time
	// isFromPlacementGenerator is true if KallotTopology replaces the plan in each pod group cycle.
	isFromPlacementGenerator bool
	// reservationOrder is nil if the members can be reserved in any order.
	reservationOrder *memberReservationOrder
	// owningPlacementCycleState identifies the pod group cycle of a plan with an order that is not from the generator.
	// The plan lasts for exactly that cycle, so that Permit decides equally for all members.
	owningPlacementCycleState fwk.PlacementCycleState

	// nodeAwaitingReserve is the node of the latest member, until Reserve. If it is set when
	// another cycle starts, that member has failed.
	nodeAwaitingReserve string
	// firstFailedNodeName is the first such node in a pod group cycle, which continues after a failure.
	firstFailedNodeName  string
	usesFrameworkFilters bool
	// avoidedNodes have rejected a member although the framework's filters accepted it in
	// an earlier plan, as an extender may.
	avoidedNodes sets.Set[string]
}

func (plan *gangPlan) isActive(now time.Time) bool {
	return len(plan.membersAwaitingCycle) > 0 && plan.nodeAwaitingReserve == "" && now.Before(plan.deadline)
}

func (plan *gangPlan) isValidFor(uid types.UID, state fwk.CycleState) bool {
	switch {
	case plan == nil || plan.membersAwaitingCycle[uid] == nil:
		return false
	case plan.owningPlacementCycleState != nil:
		return plan.owningPlacementCycleState == state.GetPlacementCycleState()
	}
	return plan.isFromPlacementGenerator || plan.isActive(time.Now())
}

// hasKueuePodSetAnnotation reports whether pod may have one of Kueue's topology annotations.
func hasKueuePodSetAnnotation(pod *corev1.Pod) bool {
	for key := range pod.Annotations {
		if strings.HasPrefix(key, "kueue.x-k8s.io/podset-") {
			return true
		}
	}
	return false
}

// mayHaveGroupConstraints reports whether pod has a topology annotation, or whether pod affinity or
// a shared claim may constrain it relative to other members.
func mayHaveGroupConstraints(pod *corev1.Pod) bool {
	return len(getRequiredAffinityTerms(pod)) > 0 ||
		slices.ContainsFunc(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimName != nil }) ||
		pod.Annotations[networktopology.AnnotationSpec] != "" || hasKueuePodSetAnnotation(pod)
}

// PreFilter admits the gang of pod, and restricts pod to its planned node if its group has
// topology constraints. It defers pod until the members that precede it in the plan's order
// are reserved.
func (p *coschedulingPlugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	result, status := p.preFilterAndAdmitGang(ctx, state, pod, nodes)
	if !status.IsSuccess() && !status.IsSkip() || !p.mayHavePlan(state, pod) {
		return result, status
	}
	c, _ := p.set.getCycleState(state)
	isNativeGroupCycle := isInNativeGroupCycle(state, pod)
	// This is a simulation, or a preemption has planned the gang. A nomination has no order,
	// which the members of a native group may need.
	if c.firstPreFilterPlugin == nil || c.plannedNode != "" && (!isNativeGroupCycle || !p.hasOrderedPlan(state, c)) {
		return result, status
	}
	plan := p.getOrCreatePlan(ctx, state, c)
	if !isNativeGroupCycle && plan.reservationOrder.isWaitingForEarlierStage(pod.UID) {
		p.set.requeuePodWithBackoff(pod, p.profile) // Reserve does not activate pod if the plan ends first.
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "waiting for the members of its group that precede it under their pod affinity or topology spread constraints")
	}
	delete(plan.membersAwaitingCycle, pod.UID)
	if plan.nodeNameByMember == nil && !plan.rejection.Refused() {
		return result, status
	}
	c.gangPlan, c.plannedNode = plan, plan.nodeNameByMember[pod.UID]
	if c.plannedNode == "" {
		p.set.requeuePodWithBackoff(pod, p.profile)
		if plan.rejection.IsUnknown() && plan.rejection.Unresolvable && c.clusterView != nil {
			c.recordSearchLimit()
		}
		return nil, toFrameworkStatus(plan.explainMemberWithoutNode())
	}
	plan.firstFailedNodeName = cmp.Or(plan.firstFailedNodeName, plan.nodeAwaitingReserve)
	plan.nodeAwaitingReserve, plan.deadline = c.plannedNode, time.Now().Add(gangPlanIdleTimeout)
	if isNativeGroupCycle {
		p.simulatePlannedOrder(ctx, state, pod, plan)
	}
	return &fwk.PreFilterResult{NodeNames: sets.New(c.plannedNode)}, nil
}

// hasOrderedPlan reports whether the group of c.pod has a valid plan with a reservation order.
func (p *coschedulingPlugin) hasOrderedPlan(state fwk.CycleState, c *cycleState) bool {
	plan := p.set.unschedulablePods.getGangPlan(c.pod.UID)
	return plan.isValidFor(c.pod.UID, state) && plan.reservationOrder != nil
}

func isInNativeGroupCycle(state fwk.CycleState, pod *corev1.Pod) bool {
	return pod.Spec.SchedulingGroup != nil && state.IsPodGroupSchedulingCycle()
}

func (p *coschedulingPlugin) mayHavePlan(state fwk.CycleState, pod *corev1.Pod) bool {
	if isInNativeGroupCycle(state, pod) {
		return p.set.profileNamesWithTopologyPlugin.Has(p.handle.ProfileName())
	}
	return isScheduledAsGangMember(pod) || hasKueuePodSetAnnotation(pod) && !isDeferredResize(pod)
}

func (plan *gangPlan) explainMemberWithoutNode() placement.Reason {
	if plan.rejection.Refused() {
		return plan.rejection
	}
	return placement.Reason{Code: placement.CodeNoNode, Detail: placement.Text("the topology domain of its group has no capacity left for this pod")}
}

// isGroupRejectedOrPodPlanned reports, for a failed cycle, whether the whole group was rejected or the pod
// had a planned node. It is false for a surplus member that the plan leaves out.
func (c *cycleState) isGroupRejectedOrPodPlanned() bool {
	return c != nil && c.gangPlan != nil && (c.gangPlan.rejection.Refused() || c.plannedNode != "")
}

func (p *coschedulingPlugin) Reserve(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	status := p.rulePlugin.Reserve(ctx, state, pod, nodeName)
	if !status.IsSuccess() {
		return status
	}
	var unblocked []*corev1.Pod
	switch c, _ := p.set.getCycleState(state); {
	case c.gangPlan != nil:
		c.gangPlan.nodeAwaitingReserve = ""
		unblocked = c.gangPlan.reservationOrder.markReservedAndAdvanceStage(pod.UID)
	case c.plannedNode != "":
		unblocked = p.set.listOrderDependentNominees(pod.UID)
	}
	if len(unblocked) > 0 && !isInNativeGroupCycle(state, pod) {
		p.set.activatePods(ctx, unblocked)
	}
	return status
}

// requeuePodWithBackoff makes the activation loop retry pod with a backoff, since any event may
// change a plan.
func (s *Set) requeuePodWithBackoff(pod *corev1.Pod, profile *schedulerProfile) {
	live := s.lockCluster()
	defer s.unlockCluster()
	if live.Pod(pod.UID) != nil {
		s.unschedulablePods.resetEntry(pod, *profile).recordPodLevelRejection()
	}
}

func (p *coschedulingPlugin) getOrCreatePlan(ctx context.Context, state fwk.CycleState, c *cycleState) *gangPlan {
	previous := p.set.unschedulablePods.getGangPlan(c.pod.UID)
	if previous.isValidFor(c.pod.UID, state) {
		return previous
	}
	builder := &gangPlanBuilder{set: p.set, handle: p.handle, frameworkState: state, clusterView: c.clusterView}
	if !isInNativeGroupCycle(state, c.pod) {
		builder.setPendingMembers(c.pod)
		return builder.createAndAssignPlan(ctx)
	}
	builder.setMembersFromNativeGroup(c.pod)
	plan := builder.createAndAssignPlan(ctx)
	if plan.reservationOrder != nil {
		plan.owningPlacementCycleState = state.GetPlacementCycleState()
	}
	return plan
}

// setPendingMembers sets r.pendingMembers to pod and the other pending pods of its gang group or
// Kueue workload, and r.mayNeedPlan.
func (r *gangPlanBuilder) setPendingMembers(pod *corev1.Pod) {
	s := r.set
	s.lockClusterKeepingViewAttached(r.clusterView)
	defer s.unlockCluster()
	r.pendingMembers = []*corev1.Pod{pod}
	rule, ok := placement.RuleOf[gangPlanningRule](s.cluster)
	cyclePod := s.cluster.Pod(pod.UID)
	if !ok || cyclePod == nil || rule.Group(cyclePod) == "" {
		return
	}
	pending := []*placement.Pod{cyclePod}
	for _, member := range listPendingGroupCandidates(s.cluster, rule, cyclePod) {
		if member != nil && member != cyclePod && member.NodeName() == "" && member.Object.DeletionTimestamp == nil && len(member.Object.Spec.SchedulingGates) == 0 {
			pending = append(pending, member)
		}
	}
	r.pendingMembers = toPodObjects(pending)
	constraints, err := rule.ConstrainGroup(s.cluster, pending)
	r.mayNeedPlan = err != nil || constraints.RequiresPlan || len(pending) > 1 && slices.ContainsFunc(r.pendingMembers, mayHaveGroupConstraints)
}

// gangPlanningRule is the interface of the Coscheduling rule that planning uses.
type gangPlanningRule interface {
	gangRule
	placement.GroupConstrainer
}

// listPendingGroupCandidates returns at least the pending pods of the group of cyclePod.
func listPendingGroupCandidates(c *placement.Cluster, rule gangPlanningRule, cyclePod *placement.Pod) (pods []*placement.Pod) {
	id, hasGang := gang.IDOf(cyclePod.Object)
	if info, _ := rule.GangLedger().Info(id); hasGang && info.Settings != nil {
		for _, id := range info.Settings.Group {
			for _, uid := range rule.GangLedger().ListPendingMembers(id) {
				pods = append(pods, c.Pod(uid))
			}
		}
		return pods
	}
	group := rule.Group(cyclePod)
	for pod := range c.Pods() {
		if pod.NodeName() == "" && pod.Object.Spec.SchedulerName == cyclePod.Object.Spec.SchedulerName && rule.Group(pod) == group {
			pods = append(pods, pod)
		}
	}
	return pods
}

// getGangPlan returns the latest plan that includes the pod uid, or nil.
func (u *unschedulablePods) getGangPlan(uid types.UID) *gangPlan {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.gangPlanByMember[uid]
}

// replaceGangPlan makes plan that of the pod uid, and ends its previous one.
func (u *unschedulablePods) replaceGangPlan(uid types.UID, plan *gangPlan) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.gangPlanByMember == nil {
		u.gangPlanByMember = map[types.UID]*gangPlan{}
	}
	if previous := u.gangPlanByMember[uid]; previous != nil {
		previous.membersAwaitingCycle = nil
	}
	u.gangPlanByMember[uid] = plan
}

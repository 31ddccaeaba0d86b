package plugins

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// gangPlanner is the state that consecutive plans share. Only scheduling cycles use it.
type gangPlanner struct {
	// simulator caches slots across the forks of the live cluster.
	simulator *placement.Simulator
	// slotCacheResetTime is when the cached slots were last discarded.
	slotCacheResetTime time.Time
	// activePlans may have members that are neither assumed nor bound yet.
	activePlans []*gangPlan
}

// A gangPlanBuilder has the inputs for creating one gangPlan.
type gangPlanBuilder struct {
	set            *Set
	handle         fwk.Handle
	frameworkState fwk.CycleState    // Its clones become the states of the members.
	clusterView    *cycleClusterView // nil unless a pod's cycle has one

	// pendingMembers are the pending pods of the group.
	pendingMembers []*corev1.Pod
	// mayNeedPlan is false if the group is known to need no plan.
	mayNeedPlan bool
	// nativeMembers has the pending, assumed and bound pods of a native group, or is nil.
	nativeMembers nativeGroupPodsByUID
}

// createAndAssignPlan replaces the plans of r.pendingMembers.
func (r *gangPlanBuilder) createAndAssignPlan(ctx context.Context) *gangPlan {
	s, startTime := r.set, time.Now()
	plan := &gangPlan{
		priority:             corev1helpers.PodPriority(r.pendingMembers[0]),
		membersAwaitingCycle: make(map[types.UID]*corev1.Pod, len(r.pendingMembers)),
		deadline:             startTime.Add(gangPlanIdleTimeout),
	}
	previous := s.unschedulablePods.getGangPlan(r.pendingMembers[0].UID)
	r.assignPlan(plan)
	if !r.mayNeedPlan {
		return plan
	}
	plan.enableFiltersOrAvoidNodeAfterFailure(previous)
	plan.usesFrameworkFilters = plan.usesFrameworkFilters || slices.ContainsFunc(r.pendingMembers, hasPersistentVolumes)
	result, err := r.selectNodes(ctx, plan, previous != nil && previous.rejection.Refused())
	switch {
	case err != nil:
		plan.rejection = newErrorReason(err)
	case result == nil:
		return plan
	case result.Rejection != nil:
		plan.rejection = result.Rejection.Reason
		if !plan.rejection.Refused() {
			plan.rejection = placement.Reason{Code: placement.CodeNoNode, Detail: result.Rejection}
		}
	default:
		plan.nodeNameByMember = result.Nodes
		plan.reservationOrder = newMemberReservationOrder(result.ReserveOrder, plan.membersAwaitingCycle)
	}
	if plan.rejection.Refused() { // The other members reuse it, so that planning takes a bounded share of the time.
		plan.deadline = time.Now().Add(max(minActivationInterval, recheckIntervalToDurationRatio*time.Since(startTime)))
	} else if r.nativeMembers == nil { // A pod group cycle has all its members.
		s.gangPlanner.activePlans = append(s.gangPlanner.activePlans, plan)
		if previous != nil || plan.reservationOrder != nil {
			s.activatePods(ctx, slices.DeleteFunc(r.pendingMembers[1:], func(pod *corev1.Pod) bool { return plan.nodeNameByMember[pod.UID] == "" }))
		}
	}
	return plan
}

// assignPlan skips a pod whose deletion or binding has been handled, which would leak.
func (r *gangPlanBuilder) assignPlan(plan *gangPlan) {
	s := r.set
	s.lockClusterKeepingViewAttached(r.clusterView)
	defer s.unlockCluster()
	for _, pod := range r.pendingMembers {
		plan.membersAwaitingCycle[pod.UID] = pod
		if s.ensurePodInCluster(s.cluster, pod) && s.cluster.Pod(pod.UID).Object.Spec.NodeName == "" {
			s.unschedulablePods.replaceGangPlan(pod.UID, plan)
		}
	}
}

// enableFiltersOrAvoidNodeAfterFailure escalates after a member has failed on its planned node: the next plan
// also runs the framework's filters, and the one after that avoids the node.
func (plan *gangPlan) enableFiltersOrAvoidNodeAfterFailure(previous *gangPlan) {
	if previous == nil {
		return
	}
	failedNode := cmp.Or(previous.firstFailedNodeName, previous.nodeAwaitingReserve)
	plan.avoidedNodes = previous.avoidedNodes
	plan.usesFrameworkFilters = previous.usesFrameworkFilters || failedNode != ""
	if previous.usesFrameworkFilters && failedNode != "" {
		plan.avoidedNodes = plan.avoidedNodes.Clone().Insert(failedNode)
	}
}

// hasPersistentVolumes reports whether kube-scheduler's volume filters, which no kallot plugin
// replaces, apply to pod.
func hasPersistentVolumes(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil
	})
}

// selectNodes runs the simulator's search on a fork. Like other cached results, slots
// ignore changes to objects other than nodes and pods for maxCachedResultAge. Every assignment is
// verified on the current state, and a rejection is confirmed with fresh counts.
func (r *gangPlanBuilder) selectNodes(ctx context.Context, plan *gangPlan, wasPreviousPlanRejected bool) (*placement.GroupPlan, error) {
	planner, planningCluster := &r.set.gangPlanner, r.forkClusterWithCompetingPods(ctx, plan)
	if len(planningCluster.preemptors) == 0 {
		return nil, errPodDeleted
	}
	var options placement.GroupOptions
	if plan.usesFrameworkFilters {
		// No member is the pod of this search, so PreFilter runs for each.
		filters := newFrameworkFilters(&victimSearch{set: r.set, handle: r.handle, frameworkState: r.frameworkState, pod: new(corev1.Pod), postPreemption: planningCluster})
		options.AcceptNode = func(pod *corev1.Pod, node *placement.Node) bool {
			return !plan.avoidedNodes.Has(node.Name()) && filters.filterNode(ctx, pod.UID, node.Name(), toPodObjects(node.Pods()), nil).IsSuccess()
		}
	}
	if planner.simulator == nil {
		planner.simulator = placement.NewSimulator(planningCluster.cluster)
	}
	reusesSlotCache := !wasPreviousPlanRejected && time.Since(planner.slotCacheResetTime) < maxCachedResultAge && !r.set.hasCustomRules()
	for {
		if !reusesSlotCache {
			planner.slotCacheResetTime = time.Now()
		}
		planner.simulator.SwitchCluster(planningCluster.cluster, reusesSlotCache)
		result, err := planner.simulator.PlanGroup(ctx, planningCluster.preemptors, options)
		switch {
		case err != nil || result == nil || len(result.Nodes) == len(planningCluster.preemptors):
			return result, err
		case reusesSlotCache:
			reusesSlotCache = false
		case result.Rejection != nil && len(plan.avoidedNodes) > 0:
			plan.avoidedNodes = sets.New[string]()
		default:
			return result, nil
		}
	}
}

// forkClusterWithCompetingPods returns the cluster in which the nominees and the planned members of other
// groups, if they have at least the priority of plan, are on their nodes.
func (r *gangPlanBuilder) forkClusterWithCompetingPods(ctx context.Context, plan *gangPlan) *postPreemptionCluster {
	s := r.set
	planningCluster := &postPreemptionCluster{cluster: s.lockCluster().Fork(), isPreemptorGang: true}
	s.syncNominations()
	nominees := s.listNomineesAtOrAbovePriority(plan.priority, nil)
	s.unlockCluster()

	fork := planningCluster.cluster
	addNativeGroupsToFork(fork, r.nativeMembers, r.handle.SnapshotSharedLister())
	for _, pod := range r.pendingMembers {
		if member := fork.Pod(pod.UID); member != nil && member.NodeName() == "" {
			planningCluster.preemptors = append(planningCluster.preemptors, member.Object)
		}
	}
	planningCluster.simulateClaimControllerAndUnreserveWaitingMembers(s)
	bindNominees(fork, slices.DeleteFunc(nominees, func(member nominee) bool { return plan.membersAwaitingCycle[member.pod.UID] != nil }))
	now := time.Now()
	s.gangPlanner.activePlans = slices.DeleteFunc(s.gangPlanner.activePlans, func(other *gangPlan) bool { return !other.isActive(now) })
	for _, other := range s.gangPlanner.activePlans {
		if other.priority >= plan.priority {
			other.reserveRemainingMembers(ctx, fork)
		}
	}
	return planningCluster
}

// reserveRemainingMembers skips a member that no longer fits, whose own cycle ends the plan.
func (plan *gangPlan) reserveRemainingMembers(ctx context.Context, fork *placement.Cluster) {
	for uid := range plan.membersAwaitingCycle {
		pod, node := fork.Pod(uid), fork.Node(plan.nodeNameByMember[uid])
		if pod == nil || node == nil {
			continue
		}
		if attempt, err := fork.Prepare(ctx, pod.Object); err == nil {
			attempt.Reserve(node)
		}
	}
}

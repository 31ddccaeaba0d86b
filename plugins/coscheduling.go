package plugins

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// coschedulingPlugin extends rulePlugin with gang admission and the Permit extension
// point.
type coschedulingPlugin struct{ *rulePlugin }

var _ interface {
	fwk.PreEnqueuePlugin
	fwk.PermitPlugin
} = (*coschedulingPlugin)(nil)

// preFilterAndAdmitGang runs the rule's PreFilter step, and admits the gang of pod.
func (p *coschedulingPlugin) preFilterAndAdmitGang(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	result, status := p.rulePlugin.PreFilter(ctx, state, pod, nodes)
	if !isScheduledAsGangMember(pod) || !status.IsSuccess() && !status.IsSkip() {
		return result, status
	}
	c, _ := p.set.getCycleState(state)
	if c.clusterView == nil { // A search for victims prepares the other members.
		return result, status
	}
	if rejection := p.admitGroup(c); rejection.Refused() {
		c.podOutcome.recordPodLevelRejection()
		return nil, toFrameworkStatus(rejection)
	}
	c.memoizedCanPlaceGroupWithPreemption = sync.OnceValue(func() bool { return p.canPlaceGroupWithPreemption(ctx, pod.UID) })
	return result, nil
}

// Filter rejects a preemption dry run for a gang member unless preemption makes its whole
// group schedulable.
func (p *coschedulingPlugin) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	c, _ := p.set.getCycleState(state)
	if c != nil && c.memoizedCanPlaceGroupWithPreemption != nil && c.dryRun != nil && c.dryRun.hasVictims() && !c.memoizedCanPlaceGroupWithPreemption() {
		return toFrameworkStatus(newErrorReason(errGangDoesNotFit))
	}
	return p.rulePlugin.Filter(ctx, state, pod, info)
}

// canPlaceGroupWithPreemption reports whether podUID gets a node when the pending members of its
// group are placed on a fork of the cluster, with preemption. It returns true if
// getPendingMembersIfBoundedByAllocatable returns nil.
func (p *coschedulingPlugin) canPlaceGroupWithPreemption(ctx context.Context, podUID types.UID) bool {
	fork := p.set.forkCluster()
	members := p.getPendingMembersIfBoundedByAllocatable(fork, podUID)
	if members == nil {
		return true
	}
	outcome := placement.NewSimulator(fork).Place(ctx, toPodObjects(members), placement.Options{Preempt: true, FirstFit: true, NoHints: true})
	return outcome.Results[0].Node != ""
}

// getPendingMembersIfBoundedByAllocatable returns the pending members of the group of podUID, that pod first.
// It returns nil if the pod depends on no other pod, or if areRequestsBoundedByAllocatable is false
// for the members.
func (p *coschedulingPlugin) getPendingMembersIfBoundedByAllocatable(c *placement.Cluster, podUID types.UID) (members []*placement.Pod) {
	rule, ok := placement.RuleOf[gangRule](c)
	if !ok {
		return nil
	}
	memberUIDs, _ := rule.GangLedger().Round(podUID)
	podIndex := slices.Index(memberUIDs, podUID)
	if podIndex < 0 {
		return nil
	}
	memberUIDs[0], memberUIDs[podIndex] = memberUIDs[podIndex], memberUIDs[0]
	for _, member := range memberUIDs {
		pod := c.Pod(member)
		if pod == nil {
			return nil
		}
		members = append(members, pod)
	}
	if !p.areRequestsBoundedByAllocatable(c, members) {
		return nil
	}
	return members
}

// isScheduledAsGangMember reports whether pod is scheduled together with a gang. A deferred resize is not.
func isScheduledAsGangMember(pod *corev1.Pod) bool {
	_, ok := gang.IDOf(stripSchedulingGroup(pod))
	return ok && !isDeferredResize(pod)
}

// admitGroup rejects a member whose group is in backoff, or would not fit even on empty
// nodes. A gang with members waiting at Permit has already been admitted.
func (p *coschedulingPlugin) admitGroup(c *cycleState) placement.Reason {
	p.set.lockClusterKeepingViewAttached(c.clusterView) // The ledger's record of attempts affects no prepared step.
	defer p.set.unlockCluster()
	live, rule := p.set.cluster, p.set.permitCoordinator.rule
	podOutcome := c.podOutcome
	if rule == nil {
		return placement.Reason{}
	}
	if podOutcome.isInGangBackoff(time.Now()) {
		detail := rule.GangLedger().Why(podOutcome.pod.UID)
		return placement.Reason{Code: placement.CodeGroupFailed, Detail: detail, Unresolvable: true}
	}
	// Calling AdmitGroup for every member would take time quadratic in the gang's size.
	id, _ := gang.IDOf(podOutcome.pod)
	if info, _ := rule.GangLedger().Info(id); info.Waiting > 0 && !rule.GangLedger().Try(podOutcome.pod.UID, live.Now()).Refused() {
		return placement.Reason{}
	}
	if members := p.getPendingMembersIfBoundedByAllocatable(live, podOutcome.pod.UID); members != nil {
		return rule.AdmitGroup(live, members, true)
	}
	return placement.Reason{}
}

// areRequestsBoundedByAllocatable reports whether node allocatable bounds every resource that pods
// request. It does not if a DeviceClass provides an extended resource, or if no node
// advertises one because the profile ignores it.
func (p *coschedulingPlugin) areRequestsBoundedByAllocatable(c *placement.Cluster, pods []*placement.Pod) bool {
	extendedResourceNames := sets.New[corev1.ResourceName]()
	for _, pod := range pods {
		for name := range pod.Requests() {
			if resources.IsExtended(name) {
				extendedResourceNames.Insert(name)
			}
		}
	}
	for name := range extendedResourceNames {
		if dra := p.handle.SharedDRAManager(); dra != nil && dra.DeviceClassResolver().GetDeviceClass(name) != nil || !isAllocatableOnAnyNode(c, name) {
			return false
		}
	}
	return true
}

func isAllocatableOnAnyNode(c *placement.Cluster, name corev1.ResourceName) bool {
	for node := range c.Nodes() {
		if node.Usage(name).Allocatable > 0 {
			return true
		}
	}
	return false
}

// PostFilter records a failed scheduling attempt for the gang of pod.
func (p *coschedulingPlugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	result, status := p.rulePlugin.PostFilter(ctx, state, pod, statuses)
	nodes, _ := p.handle.SnapshotSharedLister().NodeInfos().List()
	if status.Code() != fwk.Unschedulable || !isScheduledAsGangMember(pod) || len(nodes) == 0 || p.set.waitUntilReady(ctx) != nil {
		return result, status
	}
	firstNodeStatus := statuses.Get(nodes[0].Node().Name)
	if c, _ := p.set.getCycleState(state); firstNodeStatus != nil && firstNodeStatus.Plugin() == p.name && !c.isGroupRejectedOrPodPlanned() {
		return result, status // this plugin's other rejections are not failed attempts
	}
	cause := p.set.describeClosestFitRejections(state, nodes, statuses)
	live := p.set.lockCluster()
	defer p.set.unlockCluster()
	if node := live.Node(pod.Status.NominatedNodeName); node != nil && !p.isKallotPreemptionEnabled() && hasTerminatingPods(node) {
		return result, status // waiting for the victims of DefaultPreemption to terminate is not a failed attempt
	}
	if prepared := p.set.preparePod(ctx, live, pod); prepared.err == nil {
		prepared.attempt.Fail(placement.Reason{Code: placement.CodeNoNode, Detail: placement.Text(cause)})
	}
	return result, status
}

func (p *coschedulingPlugin) Permit(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) (*fwk.Status, time.Duration) {
	c, status := p.set.getCycleState(state)
	if c != nil && c.gangPlan != nil && c.gangPlan.reservationOrder.mayDependOnUnplacedSimulatedMember() {
		p.set.requeuePodWithBackoff(c.pod, p.profile)
		return fwk.NewStatus(fwk.Unschedulable, "a member of its group got no node, and the pod affinity or topology spread constraints of others may depend on it"), 0
	}
	if c == nil || c.assumedPlacement == nil || !isScheduledAsGangMember(pod) {
		return status, 0
	}
	p.set.lockCluster()
	defer p.set.unlockCluster()
	c.assumedPlacement.wasReservedBeforeGangStart = p.set.permitCoordinator.isGangAwaitingStart(pod)
	switch _, decision := c.assumedPlacement.attempt.Permit(); decision.Action {
	case placement.Wait:
		if p.set.permitCoordinator.waitingMembers != nil {
			p.set.permitCoordinator.waitingMembers[pod.UID] = &waitingMember{pod: pod, deadline: p.set.cluster.Now().Add(decision.Timeout)}
		}
		// The extra second lets the ledger's timeout expire first, because its rejection
		// explains why the group was not ready.
		return fwk.NewStatus(fwk.Wait, decision.Reason.String()), decision.Timeout + time.Second
	case placement.Abandon:
		return fwk.NewStatus(fwk.Unschedulable, decision.Reason.String()), 0
	default:
		return nil, 0
	}
}

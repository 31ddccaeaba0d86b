package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// startPreemption records the nomination of plan and removes its victims. The API requests
// run in a goroutine, so that none blocks the scheduling cycle.
func (v *victimSearch) startPreemption(ctx context.Context, plan *preemptionPlan) {
	s := v.set
	n := &nomination{unboundNominees: slices.Clone(plan.nominees), remainingVictims: slices.Clone(plan.victims), isGang: v.postPreemption.isPreemptorGang, deadline: v.computeNominationDeadline(plan)}
	if n.isGang {
		for i, member := range n.unboundNominees {
			if node, err := v.handle.SnapshotSharedLister().NodeInfos().Get(member.node.Name); err == nil {
				n.unboundNominees[i].podInfo = addPodToNodeInfo(node.Snapshot(), member.pod)
			}
		}
	}
	s.lockCluster()
	for _, member := range n.unboundNominees {
		if old := s.nominations.byNominee[member.pod.UID]; old != nil {
			s.endNomination(old)
		}
	}
	s.nominations.addNominationAndMarkOthersForRecheck(n)
	for _, other := range s.nominations.nominations {
		if len(plan.victims) == 0 && other != n { // The pod relies on their evictions.
			other.addBlockedPod(v.pod)
		}
	}
	s.unlockCluster()
	v.requeueMembersOnUnplannedNodes(plan)
	if v.nativeGroup == nil {
		s.activatePods(ctx, listNomineePods(plan.nominees[1:]))
	}

	var evictions []podEviction
	for _, victim := range plan.victims {
		cause := v.newPreemptionCause(victim)
		if victim.pod.DeletionTimestamp == nil && !s.requeueAssumedPod(victim.pod, cause) {
			evictions = append(evictions, podEviction{victim.pod, cause})
		}
	}
	if len(evictions) > 0 {
		go s.evictForNomination(n, plan, evictions, v.postPreemption.cluster)
	}
}

func (v *victimSearch) computeNominationDeadline(plan *preemptionPlan) time.Time {
	const maxGraceSeconds = 1 << 30 // A Duration overflows at about 2^33 s.
	var graceSeconds int64
	for _, victim := range plan.victims {
		graceSeconds = max(graceSeconds, ptr.Deref(victim.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	}
	timeout := defaultNominationTimeout
	if v.preemptionPlugin != nil {
		timeout = v.preemptionPlugin.nominationTimeout
	}
	return time.Now().Add(time.Duration(min(graceSeconds, maxGraceSeconds)) * time.Second).Add(timeout)
}

// requeueMembersOnUnplannedNodes requeues the members that wait at Permit on another node than plan has
// for them.
func (v *victimSearch) requeueMembersOnUnplannedNodes(plan *preemptionPlan) {
	for _, member := range v.postPreemption.waitingMembers {
		keepsNode := slices.ContainsFunc(plan.nominees, func(planned nominee) bool {
			return planned.pod.UID == member.pod.UID && planned.node.Name == member.nodeName
		})
		if waiting := v.handle.GetWaitingPod(member.pod.UID); waiting != nil && !keepsNode {
			waiting.Reject(Coscheduling, "preemption has planned other nodes for gang "+v.postPreemption.gangName)
		}
	}
}

// requeueAssumedPod returns pod to the scheduling queue and reports true, if it waits at
// Permit or in PreBind.
func (s *Set) requeueAssumedPod(pod *corev1.Pod, cause evictionCause) (isRequeued bool) {
	if pod.Spec.NodeName != "" {
		return false
	}
	if waiting := s.handle.GetWaitingPod(pod.UID); waiting != nil {
		isRequeued = waiting.Preempt(KallotPreemption, cause.message)
	} else if binding := s.handle.GetPodInPreBind(pod.UID); binding != nil {
		isRequeued = binding.CancelPod(cause.message)
	}
	if isRequeued {
		cause.message += "; the pod was not bound, and is requeued"
		s.recordEviction(pod, cause, evictionResultRequeued)
	}
	return isRequeued
}

// newPreemptionCause describes the eviction of victim. KallotPreemption deletes it, as
// DefaultPreemption does, so the search alone decides about PodDisruptionBudgets. A rule's plugin
// uses the Eviction API.
func (v *victimSearch) newPreemptionCause(victim victimPod) evictionCause {
	reason := fmt.Sprintf("its priority %d is higher than %d", corev1helpers.PodPriority(v.pod), corev1helpers.PodPriority(victim.pod))
	preemptorQuota, victimQuota := getQuotaName(v.postPreemption.cluster, v.pod), getQuotaName(v.postPreemption.cluster, victim.pod)
	isSystemPreemptor := strings.HasPrefix(v.pod.Spec.PriorityClassName, "system-")
	if !isSystemPreemptor && preemptorQuota != "" && preemptorQuota != victimQuota {
		reason = fmt.Sprintf("its quota %s reclaims resources that this pod borrows", preemptorQuota)
	}
	message := fmt.Sprintf("Preempted on node %s by %s, because %s", victim.nodeName, v.describePreemptor(), reason)
	cause := evictionCause{metricLabel: evictionCausePreemption, eventType: corev1.EventTypeNormal, eventReason: "Preempted", eventAction: "Preempting", message: message}
	cause.deletesWithoutEvictionAPI = v.preemptionPlugin != nil
	return cause
}

// getQuotaName returns the quota that governs pod, or "" if it is in a built-in group.
func getQuotaName(c *placement.Cluster, pod *corev1.Pod) string {
	rule, ok := placement.RuleOf[quotaRule](c)
	if !ok || !c.IsRuleActive(ElasticQuota) {
		return ""
	}
	prepared, err := rule.QuotaLedger().Prepare(pod)
	if err != nil {
		return ""
	}
	if name := rule.QuotaLedger().GroupOf(prepared); name != quota.DefaultGroup && name != quota.SystemGroup {
		return name
	}
	return ""
}

// evictForNomination fails n if an eviction fails. The nominees then drop their nominated
// nodes or select others, and are activated again when the backoff expires.
func (s *Set) evictForNomination(n *nomination, plan *preemptionPlan, evictions []podEviction, clusterWithBudgets *placement.Cluster) {
	ctx := s.backgroundContext
	err := s.evictPodsIfBudgetsAllow(ctx, evictions, clusterWithBudgets)
	if err == nil || ctx.Err() != nil {
		return
	}
	klog.FromContext(ctx).V(2).Info("Preemption failed", "pod", klog.KObj(plan.nominees[0].pod), "err", err)
	nodeNames := sets.New[string]()
	for _, member := range plan.nominees {
		nodeNames.Insert(member.node.Name)
	}
	if failure, ok := errors.AsType[*evictionError](err); ok && nodeNames.Has(failure.pod.Spec.NodeName) {
		nodeNames = sets.New(failure.pod.Spec.NodeName)
	}
	s.lockCluster()
	defer s.unlockCluster()
	s.syncNominees(n) // A deleted or bound pod must get no backoff state.
	s.failNomination(n, nodeNames, 0, err)
}

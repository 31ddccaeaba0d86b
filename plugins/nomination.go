package plugins

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
)

// A nominee is a pending pod with the placement that a preemption has planned for it.
type nominee struct {
	pod                *corev1.Pod
	podInfo            fwk.PodInfo  // for the framework's nominator; nil if the framework cannot create it
	node               *corev1.Node // the version for which the placement was computed
	plannedAnnotations map[string]string
	plannedClaims      []*resourceapi.ResourceClaim // with their planned allocations
}

// A victimPod is a pod that a preemption removes from nodeName. Its spec.nodeName is empty
// if it is only assumed.
type victimPod struct {
	pod      *corev1.Pod
	nodeName string
}

// A nomination reserves the resources that one preemption frees for its pod or gang. The
// live cluster's mutex guards it.
type nomination struct {
	unboundNominees    []nominee   // those that are not bound; empty once the nomination has ended
	remainingVictims   []victimPod // those that are still on their nodes
	maxNomineePriority int32       // the highest among the nominees
	isGang             bool
	deadline           time.Time

	// needsFeasibilityCheck is true if the planned placement may have become infeasible.
	needsFeasibilityCheck bool
	// needsActivationAtNextCheck is true if a nominee must be activated at nextFeasibilityCheckTime, before
	// which the placement is not checked again.
	needsActivationAtNextCheck bool
	nextFeasibilityCheckTime   time.Time

	// blockedPods were unschedulable during the nomination, and are activated at its end.
	blockedPods map[types.UID]*corev1.Pod
}

// A nominationTable has the nominations of all profiles. The live cluster's mutex guards
// all fields but hasNominations.
type nominationTable struct {
	hasNominations atomic.Bool
	// nominations also has the ended nominations whose victims are not terminating yet.
	nominations []*nomination
	byNominee   map[types.UID]*nomination
}

// addNominationAndMarkOthersForRecheck adds n to the table, and marks the nominations that n may displace
// for a feasibility check. The caller must have locked the cluster.
func (t *nominationTable) addNominationAndMarkOthersForRecheck(n *nomination) {
	if t.byNominee == nil {
		t.byNominee = map[types.UID]*nomination{}
	}
	nodeNames := sets.New[string]()
	n.maxNomineePriority = corev1helpers.PodPriority(n.unboundNominees[0].pod)
	for _, member := range n.unboundNominees {
		t.byNominee[member.pod.UID] = n
		n.maxNomineePriority = max(n.maxNomineePriority, corev1helpers.PodPriority(member.pod))
		nodeNames.Insert(member.node.Name)
	}
	for _, other := range t.nominations {
		if other.maxNomineePriority < n.maxNomineePriority && slices.ContainsFunc(other.unboundNominees, func(member nominee) bool { return nodeNames.Has(member.node.Name) }) {
			other.needsFeasibilityCheck, other.needsActivationAtNextCheck = true, true
		}
	}
	t.nominations = append(t.nominations, n)
	t.hasNominations.Store(true)
}

// getNominee returns the nominee with uid, which must exist.
func (n *nomination) getNominee(uid types.UID) nominee {
	return n.unboundNominees[slices.IndexFunc(n.unboundNominees, func(member nominee) bool { return member.pod.UID == uid })]
}

// isPodPending reports whether pod exists and has no node. The caller must have locked the
// cluster.
func (s *Set) isPodPending(pod *corev1.Pod) bool {
	clusterPod := s.cluster.Pod(pod.UID)
	return clusterPod != nil && clusterPod.NodeName() == ""
}

// listPendingNominees returns the nominees of n that are not assumed. The caller must have
// locked the cluster.
func (s *Set) listPendingNominees(n *nomination) []nominee {
	return slices.DeleteFunc(slices.Clone(n.unboundNominees), func(member nominee) bool { return !s.isPodPending(member.pod) })
}

func listNomineePods(nominees []nominee) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(nominees))
	for i, member := range nominees {
		pods[i] = member.pod
	}
	return pods
}

// endNomination releases the resources that n reserves, and activates the pods that may now
// get a different result. The caller must have locked the cluster.
func (s *Set) endNomination(n *nomination) {
	pending := listNomineePods(s.listPendingNominees(n))
	for _, member := range n.unboundNominees {
		delete(s.nominations.byNominee, member.pod.UID)
		s.handle.DeleteNominatedPodIfExists(member.pod)
	}
	s.activatePods(s.backgroundContext, slices.AppendSeq(pending, maps.Values(n.blockedPods)))
	n.unboundNominees, n.blockedPods = nil, nil
}

// failNomination ends n, and excludes excludedNodeNames from the next searches of its nominees for
// at least minBackoff. The caller must have locked the cluster.
func (s *Set) failNomination(n *nomination, excludedNodeNames sets.Set[string], minBackoff time.Duration, err error) {
	if pods := listNomineePods(n.unboundNominees); len(pods) > 0 {
		var backoff time.Duration
		for _, pod := range pods {
			backoff = max(backoff, s.unschedulablePods.getOrCreatePreemptionFailureHistory(pod).recordFailure(excludedNodeNames, minBackoff, err))
		}
		s.handle.EventRecorder().Eventf(pods[0], nil, corev1.EventTypeWarning, "FailedPreemption", "Preempting", "%s", truncateEventMessage(err.Error()))
		go s.activatePodsAfter(s.backgroundContext, pods, backoff)
	}
	n.remainingVictims = nil
	s.endNomination(n)
}

func (s *Set) activatePodsAfter(ctx context.Context, pods []*corev1.Pod, delay time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
		s.activatePods(ctx, pods)
	}
}

// syncNominations applies the state of the cluster and the time to all nominations. The
// caller must have locked the cluster.
func (s *Set) syncNominations() {
	table := &s.nominations
	if len(table.nominations) == 0 {
		return
	}
	now := time.Now()
	table.nominations = slices.DeleteFunc(table.nominations, func(n *nomination) bool {
		s.syncVictims(n)
		s.syncNominees(n)
		if now.After(n.deadline) {
			s.expireNomination(n)
		}
		if n.needsActivationAtNextCheck && !now.Before(n.nextFeasibilityCheckTime) {
			n.needsActivationAtNextCheck = false
			pending := s.listPendingNominees(n)
			s.activatePods(s.backgroundContext, listNomineePods(pending[:min(1, len(pending))]))
		}
		return len(n.unboundNominees) == 0 && len(n.remainingVictims) == 0
	})
	table.hasNominations.Store(len(table.nominations) > 0)
}

// syncVictims removes the victims that have left their nodes, and activates the nominees
// after the last one. An ended nomination keeps a victim only until it is terminating.
func (s *Set) syncVictims(n *nomination) {
	hadVictims := len(n.remainingVictims) > 0
	n.remainingVictims = slices.DeleteFunc(n.remainingVictims, func(victim victimPod) bool {
		pod := s.cluster.Pod(victim.pod.UID)
		return pod == nil || pod.NodeName() != victim.nodeName || len(n.unboundNominees) == 0 && pod.Object.DeletionTimestamp != nil
	})
	if hadVictims && len(n.remainingVictims) == 0 {
		s.activatePods(s.backgroundContext, listNomineePods(s.listPendingNominees(n)))
	}
}

// syncNominees removes the bound nominees, and ends n if one is deleted or none is left.
func (s *Set) syncNominees(n *nomination) {
	hadNominees, hasDeletedNominee := len(n.unboundNominees) > 0, false
	n.unboundNominees = slices.DeleteFunc(n.unboundNominees, func(member nominee) bool {
		switch pod, node := s.cluster.Pod(member.pod.UID), s.cluster.Node(member.node.Name); {
		case pod == nil || pod.Object.DeletionTimestamp != nil:
			hasDeletedNominee = true
		case pod.Object.Spec.NodeName != "":
			delete(s.nominations.byNominee, member.pod.UID)
			return true
		case !n.needsFeasibilityCheck && pod.NodeName() == "" && (node == nil || node.Object != member.node):
			n.needsFeasibilityCheck, n.needsActivationAtNextCheck = true, true
		}
		return false
	})
	if hasDeletedNominee || hadNominees && len(n.unboundNominees) == 0 {
		s.endNomination(n)
	}
}

// expireNomination excludes the nodes of the pending nominees for the longest backoff.
// Their victims are terminating and cost nothing, so a search would select them again.
func (s *Set) expireNomination(n *nomination) {
	nodeNames := sets.New[string]()
	for _, member := range s.listPendingNominees(n) {
		nodeNames.Insert(member.node.Name)
	}
	if len(nodeNames) == 0 {
		n.remainingVictims = nil
		s.endNomination(n)
		return
	}
	err := fmt.Errorf("the nomination for node %s timed out: its victims have not terminated, or their claims are still allocated", sets.List(nodeNames)[0])
	s.failNomination(n, nodeNames, maxEvictionBackoff, err)
}

// addBlockedPod makes the end of n activate pod, unless pod ignores n.
func (n *nomination) addBlockedPod(pod *corev1.Pod) {
	if len(n.unboundNominees) == 0 || n.maxNomineePriority < corev1helpers.PodPriority(pod) {
		return
	}
	if n.blockedPods == nil {
		n.blockedPods = map[types.UID]*corev1.Pod{}
	}
	n.blockedPods[pod.UID] = pod
}

// updateNominees replaces the placements of the nominees that are in updated.
func (n *nomination) updateNominees(updated []nominee) {
	byUID := make(map[types.UID]nominee, len(updated))
	for _, member := range updated {
		byUID[member.pod.UID] = member
	}
	for i, old := range n.unboundNominees {
		if member, ok := byUID[old.pod.UID]; ok {
			member.podInfo = old.podInfo
			n.unboundNominees[i] = member
		}
	}
}

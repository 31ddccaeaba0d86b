package plugins

import (
	"context"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// A memberReservationOrder is the order in which a plan has reserved its members. Required pod affinity
// and topology spread constraints may hold only in that order, whereas the scheduling queue
// has its own. Only scheduling cycles use it.
type memberReservationOrder struct {
	// stages are consecutive members whose order among each other affects no filter.
	stages             [][]*corev1.Pod
	stageIndexByMember map[types.UID]int
	reservedUIDs       sets.Set[types.UID]
	// unreservedCountByStage has the number of members of each stage that are not in reservedUIDs.
	unreservedCountByStage []int
	// currentStageIndex is the index of the first stage with such a member, or len(stages).
	currentStageIndex int

	// podInfos caches the arguments of AddPod and RemovePod, for a native group.
	podInfos map[types.UID]fwk.PodInfo
	// hasSimulatedMembers is true once simulatePlannedOrder has changed the state of a filter.
	hasSimulatedMembers bool
}

// newMemberReservationOrder returns nil if the members with orderedUIDs can be reserved in any order.
func newMemberReservationOrder(orderedUIDs []types.UID, members map[types.UID]*corev1.Pod) *memberReservationOrder {
	if !slices.ContainsFunc(orderedUIDs, func(uid types.UID) bool { return dependsOnReservationOrder(members[uid]) }) {
		return nil
	}
	order := &memberReservationOrder{stageIndexByMember: map[types.UID]int{}, reservedUIDs: sets.New[types.UID](), podInfos: map[types.UID]fwk.PodInfo{}}
	for i, uid := range orderedUIDs {
		if i == 0 || !canShareStage(members[orderedUIDs[i-1]], members[uid]) {
			order.stages = append(order.stages, nil)
			order.unreservedCountByStage = append(order.unreservedCountByStage, 0)
		}
		last := len(order.stages) - 1
		order.stages[last] = append(order.stages[last], members[uid])
		order.unreservedCountByStage[last]++
		order.stageIndexByMember[uid] = last
	}
	if len(order.stages) == 1 {
		return nil
	}
	return order
}

// dependsOnReservationOrder reports whether the order of reservations can change a filter's result for
// pod. Anti-affinity is symmetric, so it cannot.
func dependsOnReservationOrder(pod *corev1.Pod) bool {
	return len(getRequiredAffinityTerms(pod)) > 0 || hasRequiredSpread(pod)
}

func getRequiredAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		return affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func hasRequiredSpread(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(constraint corev1.TopologySpreadConstraint) bool {
		return constraint.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}

// canShareStage reports whether a and b have no required spread constraint, and have equal
// affinity terms that select both or neither. Such pods add no feasible domain for each other.
func canShareStage(a, b *corev1.Pod) bool {
	terms := getRequiredAffinityTerms(a)
	if hasRequiredSpread(a) || hasRequiredSpread(b) || !reflect.DeepEqual(terms, getRequiredAffinityTerms(b)) {
		return false
	}
	return !slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err != nil || a.Namespace != b.Namespace || selector.Matches(labels.Set(a.Labels)) != selector.Matches(labels.Set(b.Labels))
	})
}

// isWaitingForEarlierStage reports whether a member of a stage before that of uid is not reserved yet. o may
// be nil.
func (o *memberReservationOrder) isWaitingForEarlierStage(uid types.UID) bool {
	return o != nil && o.stageIndexByMember[uid] > o.currentStageIndex
}

// markReservedAndAdvanceStage returns the members of the next stage if uid completes the current one. o
// may be nil.
func (o *memberReservationOrder) markReservedAndAdvanceStage(uid types.UID) []*corev1.Pod {
	if o == nil || o.reservedUIDs.Has(uid) {
		return nil
	}
	o.reservedUIDs.Insert(uid)
	o.unreservedCountByStage[o.stageIndexByMember[uid]]--
	previousStage := o.currentStageIndex
	for o.currentStageIndex < len(o.stages) && o.unreservedCountByStage[o.currentStageIndex] == 0 {
		o.currentStageIndex++
	}
	if o.currentStageIndex == previousStage || o.currentStageIndex == len(o.stages) {
		return nil
	}
	return o.stages[o.currentStageIndex]
}

// mayDependOnUnplacedSimulatedMember reports, after the pod group cycle has evaluated all members, whether a
// member may have passed a filter only because of another that then got no node. o may be nil.
func (o *memberReservationOrder) mayDependOnUnplacedSimulatedMember() bool {
	return o != nil && o.hasSimulatedMembers && o.currentStageIndex < len(o.stages)
}

// simulatePlannedOrder is for a pod group cycle, in which a plugin can neither reorder nor
// defer members. It changes the PreFilter state of the inter-pod filters to the one in which
// plan has reserved pod: with the members of earlier stages, and without those of later ones.
func (p *coschedulingPlugin) simulatePlannedOrder(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, plan *gangPlan) {
	order := plan.reservationOrder
	if order == nil || !dependsOnReservationOrder(pod) {
		return
	}
	// The framework records which plugins have returned Skip only after the last PreFilter.
	skippedFilterPlugins := sets.New(inTreeFilterOrder...).Insert(p.set.draPluginSettings.PluginName)
	for _, plugin := range *p.profile {
		skippedFilterPlugins.Insert(plugin.name)
	}
	if len(getRequiredAffinityTerms(pod)) > 0 {
		skippedFilterPlugins.Delete("InterPodAffinity")
	}
	if hasRequiredSpread(pod) {
		skippedFilterPlugins.Delete("PodTopologySpread")
	}
	defer state.SetSkipFilterPlugins(state.GetSkipFilterPlugins())
	state.SetSkipFilterPlugins(skippedFilterPlugins)

	podStageIndex := order.stageIndexByMember[pod.UID]
	for index, stage := range order.stages {
		if index == podStageIndex {
			continue
		}
		isEarlier, updateState := index < podStageIndex, p.handle.RunPreFilterExtensionRemovePod
		if isEarlier {
			updateState = p.handle.RunPreFilterExtensionAddPod
		}
		for _, member := range stage {
			if order.reservedUIDs.Has(member.UID) == isEarlier {
				continue
			}
			if node, info := order.getNodeInfoAndPodInfo(p.handle, member, plan.nodeNameByMember[member.UID]); info != nil {
				order.hasSimulatedMembers = true
				_ = updateState(ctx, state, pod, info, node) // A filter that is not updated evaluates the actual state.
			}
		}
	}
}

// getNodeInfoAndPodInfo returns nil if the snapshot does not have the named node.
func (o *memberReservationOrder) getNodeInfoAndPodInfo(handle fwk.Handle, member *corev1.Pod, nodeName string) (fwk.NodeInfo, fwk.PodInfo) {
	node, err := handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return nil, nil
	}
	if o.podInfos[member.UID] == nil {
		o.podInfos[member.UID] = addPodToNodeInfo(node.Snapshot(), member)
	}
	return node, o.podInfos[member.UID]
}

// listOrderDependentNominees returns the pending nominees of the preemption of pod reservedNomineeUID for
// which its reservation may have made the planned node feasible.
func (s *Set) listOrderDependentNominees(reservedNomineeUID types.UID) []*corev1.Pod {
	s.lockCluster()
	defer s.unlockCluster()
	n := s.nominations.byNominee[reservedNomineeUID]
	if n == nil {
		return nil
	}
	return slices.DeleteFunc(listNomineePods(n.unboundNominees), func(pod *corev1.Pod) bool { return !dependsOnReservationOrder(pod) || !s.isPodPending(pod) })
}

package plugins

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// nativeGroupPodsByUID has the pods with spec.schedulingGroup, which the live cluster has without
// that field. The live cluster's mutex guards it.
type nativeGroupPodsByUID map[types.UID]*corev1.Pod

func (m *nativeGroupPodsByUID) setPod(pod *corev1.Pod) {
	if pod.Spec.SchedulingGroup == nil || pod.Spec.SchedulingGroup.PodGroupName == nil {
		return
	}
	if *m == nil {
		*m = nativeGroupPodsByUID{}
	}
	(*m)[pod.UID] = pod
}

// addNativeGroupsToFork sets members, their PodGroups and the CompositePodGroups above those in
// fork, so that preemption applies the minimum, disruptionMode and priority of each group.
func addNativeGroupsToFork(fork *placement.Cluster, members nativeGroupPodsByUID, snapshot fwk.SharedLister) {
	isGroupInFork, addedAncestors := map[types.NamespacedName]bool{}, sets.New[types.NamespacedName]()
	for _, uid := range slices.Sorted(maps.Keys(members)) {
		pod := members[uid]
		name := types.NamespacedName{Namespace: pod.Namespace, Name: *pod.Spec.SchedulingGroup.PodGroupName}
		if _, isVisited := isGroupInFork[name]; !isVisited {
			group, err := snapshot.PodGroups().Get(name.Namespace, name.Name)
			isGroupInFork[name] = err == nil && fork.Set(group) == nil
			if isGroupInFork[name] {
				addAncestorGroupsToFork(fork, name.Namespace, group.Spec.ParentCompositePodGroupName, snapshot, addedAncestors)
			}
		}
		if isGroupInFork[name] && fork.Pod(uid) != nil {
			_ = fork.Set(pod) // the event handler has already logged any error
		}
	}
}

// addAncestorGroupsToFork sets the named CompositePodGroup and its ancestors in fork, up to the first
// one in addedAncestors.
func addAncestorGroupsToFork(fork *placement.Cluster, namespace string, name *string, snapshot fwk.SharedLister, addedAncestors sets.Set[types.NamespacedName]) {
	for name != nil && !addedAncestors.Has(types.NamespacedName{Namespace: namespace, Name: *name}) {
		parent, err := snapshot.CompositePodGroups().Get(namespace, *name)
		if err != nil {
			return
		}
		addedAncestors.Insert(apis.GetNamespacedName(parent))
		logIfInvalid(parent, fork.Set(parent))
		name = parent.Spec.ParentCompositePodGroupName
	}
}

// listUnscheduledPods calls the method of Kubernetes 1.37 or that of 1.38.
func listUnscheduledPods(group fwk.PodGroupInfo) []*corev1.Pod {
	switch group := group.(type) {
	case interface{ GetAllUnscheduledPods() []*corev1.Pod }:
		return group.GetAllUnscheduledPods()
	case interface{ GetUnscheduledPods() []*corev1.Pod }:
		return group.GetUnscheduledPods()
	}
	return nil
}

// PodGroupPostFilter preempts for a native pod group as a whole.
func (p *preemptionPlugin) PodGroupPostFilter(ctx context.Context, groupState fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	s, members := p.set, listUnscheduledPods(group)
	state, ok := groupState.(fwk.CycleState) // Its clones become the states of the members.
	if !ok || len(members) == 0 {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if err := s.waitUntilReady(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	search := &victimSearch{set: s, handle: p.handle, preemptionPlugin: p, frameworkState: state, nativeGroup: group, pod: members[0]}
	for _, pod := range members {
		s.queueGate.recordPostFilterReached(pod.UID)
		if s.getNominatedNodeName(pod) != "" {
			search.pod = pod
		}
	}
	_, err := search.ensureNomination(ctx)
	status := search.newNominatedStatus()
	if err != nil {
		search.addBlockedPodToNominations()
		status = fwk.NewStatus(fwk.Unschedulable, "pod group preemption: "+err.Error())
	}
	result := &fwk.PodGroupPostFilterResult{NominatingInfos: map[types.NamespacedName]*fwk.NominatingInfo{}}
	for _, pod := range members {
		result.NominatingInfos[apis.GetNamespacedName(pod)] = newNominationResult(s.getNominatedNodeName(pod)).NominatingInfo
	}
	return result, status
}

// getNominatedNodeName returns "" unless pod is a nominee.
func (s *Set) getNominatedNodeName(pod *corev1.Pod) string {
	s.lockCluster()
	defer s.unlockCluster()
	if n := s.nominations.byNominee[pod.UID]; n != nil {
		return n.getNominee(pod.UID).node.Name
	}
	return ""
}

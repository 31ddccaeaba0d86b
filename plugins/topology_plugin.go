package plugins

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/placement"
)

// A topologyPlugin replaces TopologyPlacementGenerator, and makes Coscheduling plan native
// pod groups. It is a plugin of its own because a profile may have only one generator.
type topologyPlugin struct {
	set    *Set
	handle fwk.Handle
}

var _ interface {
	fwk.EnqueueExtensions
	fwk.PlacementGeneratePlugin
} = (*topologyPlugin)(nil)

func (s *Set) newTopologyPlugin(_ context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	s.profileNamesWithTopologyPlugin.Insert(handle.ProfileName())
	return &topologyPlugin{set: s, handle: handle}, nil
}

func (*topologyPlugin) Name() string { return KallotTopology }

func (p *topologyPlugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	coscheduling, err := p.findCoscheduling()
	if err != nil {
		return nil, err
	}
	return coscheduling.EventsToRegister(ctx)
}

func (p *topologyPlugin) findCoscheduling() (*rulePlugin, error) {
	if profile := p.set.profilesByName[p.handle.ProfileName()]; profile != nil {
		for _, plugin := range *profile {
			if plugin.name == Coscheduling {
				return plugin, nil
			}
		}
	}
	return nil, fmt.Errorf("profile %q enables %s without %s, which enforces its plans", p.handle.ProfileName(), KallotTopology, Coscheduling)
}

// GeneratePlacements plans the whole hierarchy when it is called for its root. It returns
// the parent as the only placement, since Coscheduling restricts each member to one node.
// The scheduler therefore evaluates each pod once, instead of once for each domain.
func (p *topologyPlugin) GeneratePlacements(ctx context.Context, groupState fwk.PodGroupCycleState, group fwk.PodGroupInfo, parent *fwk.Placement) (*fwk.GeneratePlacementsResult, *fwk.Status) {
	result := &fwk.GeneratePlacementsResult{Placements: []*fwk.Placement{parent}}
	if groupState.GetParentPlacementCycleState() != nil {
		return result, nil
	}
	members := listUnscheduledPods(group)
	if len(members) == 0 {
		return result, nil
	}
	coscheduling, err := p.findCoscheduling()
	if err == nil {
		err = p.set.waitUntilReady(ctx)
	}
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	state, ok := groupState.(fwk.CycleState)
	if !ok {
		return nil, fwk.AsStatus(fmt.Errorf("the pod group's cycle state has type %T, which is not a CycleState", groupState))
	}
	builder := &gangPlanBuilder{set: p.set, handle: p.handle, frameworkState: state, pendingMembers: members, nativeMembers: nativeGroupPodsByUID{}}
	builder.addNativeHierarchy(group)
	plan := builder.createAndAssignPlan(ctx)
	plan.isFromPlacementGenerator = true
	if plan.rejection.Refused() {
		p.set.requeuePodWithBackoff(members[0], coscheduling.profile)
		return nil, toFrameworkStatus(placement.Reason{Code: plan.rejection.Code, Detail: plan.rejection, Unresolvable: plan.rejection.IsUnknown()})
	}
	return result, nil
}

// addNativeHierarchy adds the pods of group and of its descendants to r.nativeMembers.
func (r *gangPlanBuilder) addNativeHierarchy(group fwk.PodGroupInfo) {
	if group.GetType() == fwk.PodGroupKeyType {
		r.addNativeGroup(group.GetNamespace(), group.GetName(), listUnscheduledPods(group))
	}
	for _, child := range group.GetChildren() {
		r.addNativeHierarchy(child)
	}
}

// setMembersFromNativeGroup is for a scheduler that calls no generator, because the feature gate
// TopologyAwareWorkloadScheduling is off. The constraints that mayHaveGroupConstraints detects still apply.
func (r *gangPlanBuilder) setMembersFromNativeGroup(pod *corev1.Pod) {
	name := *pod.Spec.SchedulingGroup.PodGroupName
	r.pendingMembers, r.nativeMembers = []*corev1.Pod{pod}, nativeGroupPodsByUID{}
	if state, err := r.handle.SnapshotSharedLister().PodGroupStates().Get(pod.Namespace, name); err == nil {
		for _, member := range state.UnscheduledPods() {
			if member.UID != pod.UID && len(member.Spec.SchedulingGates) == 0 {
				r.pendingMembers = append(r.pendingMembers, member)
			}
		}
	}
	r.addNativeGroup(pod.Namespace, name, r.pendingMembers)
}

// addNativeGroup adds pending and the scheduled pods of the named PodGroup to
// r.nativeMembers, and updates r.mayNeedPlan.
func (r *gangPlanBuilder) addNativeGroup(namespace, name string, pending []*corev1.Pod) {
	snapshot := r.handle.SnapshotSharedLister()
	for _, pod := range pending {
		r.nativeMembers.setPod(pod)
	}
	if state, err := snapshot.PodGroupStates().Get(namespace, name); err == nil {
		for _, pod := range state.ScheduledPods() {
			r.nativeMembers.setPod(pod)
		}
	}
	group, err := snapshot.PodGroups().Get(namespace, name)
	r.mayNeedPlan = r.mayNeedPlan || err != nil || slices.ContainsFunc(pending, mayHaveGroupConstraints) ||
		group.Spec.SchedulingConstraints != nil || group.Spec.ParentCompositePodGroupName != nil ||
		len(group.Spec.ResourceClaims) > 0 || group.Annotations[networktopology.AnnotationSpec] != ""
}

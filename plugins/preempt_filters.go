package plugins

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// frameworkRuleName is the rule through which a search for victims runs the framework's
// filters. It runs last, and has steps only under the context of newSimulationContext.
const frameworkRuleName = "SchedulerFrameworkFilters"

// standardRuleNames are the rules that the in-tree plugins of the same names replace in a
// scheduling cycle.
var standardRuleNames = []string{
	"NodeName", "NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit",
	"PodTopologySpread", "InterPodAffinity", "NodeDeclaredFeatures",
}

// A filterMode selects the filters of a simulation. All modes include the enabled rules.
type filterMode int

const (
	filterByStandardRules             filterMode = iota // the standard rules
	filterByStandardRulesAndFramework                   // the standard rules and the framework's filters
	filterByFramework                                   // the framework's filters
)

// frameworkFilters evaluates the profile's filters, such as those for volumes, for the
// preemptors of one search. It is safe for concurrent use.
type frameworkFilters struct {
	*victimSearch
	preemptorUIDs sets.Set[types.UID]
	// getPreemptorStates returns the state of each preemptor. One that is absent is not filtered.
	getPreemptorStates func(context.Context) map[types.UID]preemptorPreFilterState
}

// A preemptorPreFilterState is the result of PreFilter for a preemptor.
type preemptorPreFilterState struct {
	state                fwk.CycleState
	result               *fwk.PreFilterResult
	isRejectedOnAllNodes bool
}

// A preFilterRunner is kube-scheduler's implementation of [fwk.Handle].
type preFilterRunner interface {
	RunPreFilterPlugins(context.Context, fwk.CycleState, *corev1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string])
}

// A podAdder is kube-scheduler's implementation of [fwk.NodeInfo].
type podAdder interface{ AddPod(*corev1.Pod) }

func newFrameworkFilters(v *victimSearch) *frameworkFilters {
	f := &frameworkFilters{victimSearch: v, preemptorUIDs: sets.New[types.UID]()}
	for _, pod := range v.postPreemption.preemptors {
		f.preemptorUIDs.Insert(pod.UID)
	}
	var once sync.Once
	var states map[types.UID]preemptorPreFilterState
	f.getPreemptorStates = func(ctx context.Context) map[types.UID]preemptorPreFilterState {
		once.Do(func() { states = f.runPreFilters(ctx) })
		return states
	}
	return f
}

func (f *frameworkFilters) runPreFilters(ctx context.Context) map[types.UID]preemptorPreFilterState {
	states := map[types.UID]preemptorPreFilterState{}
	for _, pod := range f.postPreemption.preemptors {
		// Since cycleState.clusterView is nil, the plugins of the rules leave their filters to the simulation.
		p := preemptorPreFilterState{state: f.frameworkState.Clone()}
		p.state.Write(cycleStateKey, &cycleState{pod: pod, preparedPod: f.set.emptyPreparedPod, nodeReservedResourceFilter: f.set.nodesWithReservedResources.newFilter(pod)})
		if pod.UID != f.pod.UID || f.nativeGroup != nil {
			runner, ok := f.handle.(preFilterRunner)
			if !ok {
				continue
			}
			var status *fwk.Status
			p.result, status, _ = runner.RunPreFilterPlugins(ctx, p.state, f.getPreemptorWithoutNodeName(pod.UID))
			if f.postPreemption.rulesReplaceDRAPluginFilter && getPluginName(status) == f.set.draPluginSettings.PluginName {
				continue // It rejects a waiting member, whose allocation is pending.
			}
			p.isRejectedOnAllNodes = !status.IsSuccess() && status.Code() != fwk.Unschedulable
		}
		skippedFilterPlugins := p.state.GetSkipFilterPlugins().Clone()
		if f.postPreemption.isPreemptorGang { // They would need the members and victims of all other nodes.
			skippedFilterPlugins.Insert("PodTopologySpread", "InterPodAffinity")
		}
		if f.postPreemption.rulesReplaceDRAPluginFilter {
			skippedFilterPlugins.Insert(f.set.draPluginSettings.PluginName)
		}
		p.state.SetSkipFilterPlugins(skippedFilterPlugins)
		states[pod.UID] = p
	}
	return states
}

// getPreemptorWithoutNodeName returns a preemptor without the spec.nodeName that restricts a simulation.
func (f *frameworkFilters) getPreemptorWithoutNodeName(uid types.UID) *corev1.Pod {
	if uid == f.pod.UID {
		return f.pod
	}
	return f.postPreemption.cluster.Pod(uid).Object
}

func (f *frameworkFilters) listDisabledRules() []string {
	if f.cycle == nil {
		return nil
	}
	return f.cycle.firstPreFilterPlugin.profile.listDisabledRules(f.cycle.preparedPod)
}

type frameworkRuleContextKey struct{}

// newSimulationContext returns the context for a simulation in mode.
func (f *frameworkFilters) newSimulationContext(ctx context.Context, mode filterMode) context.Context {
	waivedRules := f.listDisabledRules()
	if mode == filterByFramework {
		waivedRules = append(waivedRules, standardRuleNames...)
	}
	return context.WithValue(ctx, frameworkRuleContextKey{}, placement.RuleFunc(func(_ context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
		for _, rule := range waivedRules {
			a.Waive(rule)
		}
		if uid := a.Pod.Object.UID; mode != filterByStandardRules && f.preemptorUIDs.Has(uid) {
			steps.Filter = func(node *placement.Node) placement.Reason {
				status := f.filterNode(ctx, uid, node.Name(), toPodObjects(node.Pods()), nil)
				if status.IsSuccess() {
					return placement.Reason{}
				}
				return placement.Reason{Code: placement.CodeNoNode, Detail: placement.Text(status.Message()), Unresolvable: status.Code() != fwk.Unschedulable}
			}
		}
		return steps, nil
	}))
}

func newFrameworkRule(placement.Setup) (placement.Rule, error) {
	return placement.RuleFunc(func(ctx context.Context, a *placement.Attempt) (placement.Steps, error) {
		if prepare, ok := ctx.Value(frameworkRuleContextKey{}).(placement.RuleFunc); ok {
			return prepare(ctx, a)
		}
		return placement.Steps{}, nil
	}), nil
}

// findFirstRejectedNodeName returns the node of the first nominee of plan that the framework's filters
// reject, or "".
func (f *frameworkFilters) findFirstRejectedNodeName(ctx context.Context, plan *preemptionPlan) string {
	victimUIDs := sets.New[types.UID]()
	for _, victim := range plan.victims {
		victimUIDs.Insert(victim.pod.UID)
	}
	var remoteVictims []victimPod
	if !f.postPreemption.isPreemptorGang {
		remoteVictims = slices.DeleteFunc(slices.Clone(plan.victims), func(victim victimPod) bool { return victim.nodeName == plan.nominees[0].node.Name })
	}
	podsByNode := map[string][]*corev1.Pod{}
	for _, member := range plan.nominees {
		name := member.node.Name
		pods, ok := podsByNode[name]
		if !ok {
			pods = slices.DeleteFunc(toPodObjects(f.postPreemption.cluster.Node(name).Pods()), func(pod *corev1.Pod) bool { return victimUIDs.Has(pod.UID) })
		}
		if !f.filterNode(ctx, member.pod.UID, name, pods, remoteVictims).IsSuccess() {
			return name
		}
		podsByNode[name] = append(pods, member.pod)
	}
	return ""
}

// filterNode runs the framework's filters for preemptorUID on the named node. It removes
// remoteVictims and the node's pods that are not in simulatedNodePods, and adds the other preemptors in
// simulatedNodePods. The framework adds the nominees of other nominations.
func (f *frameworkFilters) filterNode(ctx context.Context, preemptorUID types.UID, nodeName string, simulatedNodePods []*corev1.Pod, remoteVictims []victimPod) *fwk.Status {
	p, ok := f.getPreemptorStates(ctx)[preemptorUID]
	if !ok {
		return nil
	}
	if p.isRejectedOnAllNodes || !p.result.AllNodes() && !p.result.NodeNames.Has(nodeName) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "PreFilter has rejected the node")
	}
	nodes := f.handle.SnapshotSharedLister().NodeInfos()
	original, err := nodes.Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	node := original.Snapshot()
	state := p.state.Clone()
	preemptor := f.getPreemptorWithoutNodeName(preemptorUID)
	keptUIDs := sets.New[types.UID]()
	for _, pod := range simulatedNodePods {
		if pod.UID == preemptorUID || !f.preemptorUIDs.Has(pod.UID) {
			keptUIDs.Insert(pod.UID)
		}
	}
	for _, info := range original.GetPods() {
		if keptUIDs.Has(info.GetPod().UID) {
			continue
		}
		if err := node.RemovePod(klog.FromContext(ctx), info.GetPod()); err != nil {
			return fwk.AsStatus(err)
		}
		if status := f.handle.RunPreFilterExtensionRemovePod(ctx, state, preemptor, info, node); !status.IsSuccess() {
			return status
		}
	}
	for _, victim := range remoteVictims {
		if remoteNode, info := findPodInfo(nodes, victim); info != nil {
			if status := f.handle.RunPreFilterExtensionRemovePod(ctx, state, preemptor, info, remoteNode); !status.IsSuccess() {
				return status
			}
		}
	}
	for _, pod := range simulatedNodePods {
		if keptUIDs.Has(pod.UID) {
			continue
		}
		if info := addPodToNodeInfo(node, pod); info != nil {
			if status := f.handle.RunPreFilterExtensionAddPod(ctx, state, preemptor, info, node); !status.IsSuccess() {
				return status
			}
		}
	}
	return f.handle.RunFilterPluginsWithNominatedPods(ctx, state, preemptor, node)
}

// findPodInfo returns nil if the snapshot no longer has victim.
func findPodInfo(nodes fwk.NodeInfoLister, victim victimPod) (fwk.NodeInfo, fwk.PodInfo) {
	if node, err := nodes.Get(victim.nodeName); err == nil {
		for _, info := range node.GetPods() {
			if info.GetPod().UID == victim.pod.UID {
				return node, info
			}
		}
	}
	return nil, nil
}

// addPodToNodeInfo adds pod to node and returns its PodInfo, for which package framework has
// no constructor. It returns nil if node is not a podAdder.
func addPodToNodeInfo(node fwk.NodeInfo, pod *corev1.Pod) fwk.PodInfo {
	adder, ok := node.(podAdder)
	if !ok {
		return nil
	}
	adder.AddPod(pod)
	return node.GetPods()[len(node.GetPods())-1]
}

func toPodObjects(pods []*placement.Pod) []*corev1.Pod {
	objects := make([]*corev1.Pod, len(pods))
	for i, pod := range pods {
		objects[i] = pod.Object
	}
	return objects
}

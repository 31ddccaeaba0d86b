package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// maxPlansPerVictimSearch limits how many plans a search tries if the framework's filters
// reject them.
const maxPlansPerVictimSearch = 8

// recheckIntervalToDurationRatio is how long the result of a nomination check or a rejected gang plan is
// reused, in units of the time that computing it took. Otherwise every member of a gang would simulate the whole gang.
const recheckIntervalToDurationRatio = 9

// These errors are the reasons for not preempting, in the pod's condition.
var (
	errPolicyNever      = errors.New("the pod's preemptionPolicy is Never")
	errNoCandidateNodes = errors.New("evicting pods would not help on any node")
	errNoVictims        = errors.New("no node has victims whose eviction would make the pod schedulable")
	errGangDoesNotFit   = errors.New("preemption would not make the whole gang schedulable")
	errNoEvictionNeeded = errors.New("the pod may fit without evictions")
)

// A victimSearch is the preemption of one scheduling cycle. It selects victims by running
// the simulator on a fork, so its results are those of a simulation of the same objects.
type victimSearch struct {
	set              *Set
	handle           fwk.Handle
	preemptionPlugin *preemptionPlugin // nil if a rule's plugin preempts

	pod            *corev1.Pod
	frameworkState fwk.CycleState
	// nativeGroup is nil in the cycle of a single pod. Otherwise pod is one of its members,
	// and cycle and nodeStatuses are nil.
	nativeGroup  fwk.PodGroupInfo
	cycle        *cycleState // nil if an earlier PreFilter has rejected pod
	nodeStatuses fwk.NodeToStatusReader

	postPreemption *postPreemptionCluster
	filters        *frameworkFilters
	excludedNodes  sets.Set[string]
	victimCount    int // of the preemption that this search has started
}

// A preemptionPlan is the outcome of one simulation.
type preemptionPlan struct {
	nominees []nominee // in the order of the preemptors
	victims  []victimPod
}

func (v *victimSearch) runPostFilter(ctx context.Context) (*fwk.PostFilterResult, *fwk.Status) {
	nodeName, err := v.ensureNomination(ctx)
	if err == nil {
		return newNominationResult(nodeName), v.newNominatedStatus()
	}
	v.addBlockedPodToNominations()
	status := fwk.NewStatus(fwk.Unschedulable, "preemption: "+err.Error())
	if v.pod.Status.NominatedNodeName == "" || errors.Is(err, errPolicyNever) || errors.Is(err, errNoEvictionNeeded) {
		return nil, status
	}
	return newNominationResult(""), status
}

// newNominatedStatus returns a Success status, whose message goes to the pod's condition.
func (v *victimSearch) newNominatedStatus() *fwk.Status {
	if v.victimCount == 0 {
		return fwk.NewStatus(fwk.Success, "preemption: waiting for pods to terminate and for their claims to be deallocated")
	}
	return fwk.NewStatus(fwk.Success, fmt.Sprintf("preemption: preempting %d victims", v.victimCount))
}

// ensureNomination returns the node of the pod's nomination, which it creates if there is
// none or if that has become infeasible.
func (v *victimSearch) ensureNomination(ctx context.Context) (string, error) {
	if policy := v.pod.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return "", errPolicyNever
	}
	nodeName, wasNominated := v.revalidateOrEndNomination(ctx)
	if nodeName != "" {
		return nodeName, nil
	}
	// The statuses of a nominated gang member cover only its planned node.
	if v.nativeGroup == nil && (v.cycle == nil || !wasNominated && !v.hasCandidateNode()) {
		return "", errNoCandidateNodes
	}
	if !v.initClusterAndFiltersIfPodExists(ctx, nil) {
		return "", errPodDeleted
	}
	var lastFailure error
	v.excludedNodes, lastFailure = v.postPreemption.preemptionFailures.listNodesInBackoff(time.Now())
	plan, err := v.findPlan(ctx)
	switch {
	case err != nil && lastFailure != nil:
		return "", lastFailure
	case err != nil:
		return "", err
	case len(plan.victims) == 0 && !v.postPreemption.hasPendingResourceRelease:
		return "", errNoEvictionNeeded
	}
	v.victimCount = len(plan.victims)
	v.startPreemption(ctx, plan)
	return plan.nominees[0].node.Name, nil
}

// addBlockedPodToNominations makes the end of every nomination that may block the pod activate it.
func (v *victimSearch) addBlockedPodToNominations() {
	s := v.set
	if !s.nominations.hasNominations.Load() {
		return
	}
	s.lockCluster()
	defer s.unlockCluster()
	for _, n := range s.nominations.nominations {
		n.addBlockedPod(v.pod)
	}
}

// revalidateOrEndNomination returns the pod's planned node while its nomination is feasible. It ends
// an infeasible one.
func (v *victimSearch) revalidateOrEndNomination(ctx context.Context) (nodeName string, wasNominated bool) {
	s, began := v.set, time.Now()
	n, nodeName, needsCheck := v.findNominationAndScheduleCheck(began)
	if !needsCheck {
		return nodeName, n != nil
	}
	var plan *preemptionPlan
	if (v.cycle != nil || v.nativeGroup != nil) && v.initClusterAndFiltersIfPodExists(ctx, n) {
		plan = v.simulatePreemption(ctx, filterByStandardRules, placement.Options{})
	}
	isFeasible := plan != nil && len(plan.nominees) == len(v.postPreemption.preemptors) && v.filters.findFirstRejectedNodeName(ctx, plan) == ""
	s.lockCluster()
	defer s.unlockCluster()
	if !isFeasible || s.nominations.byNominee[v.pod.UID] != n {
		s.endNomination(n)
		return "", true
	}
	n.updateNominees(plan.nominees)
	n.needsFeasibilityCheck = false
	n.nextFeasibilityCheckTime = time.Now().Add(recheckIntervalToDurationRatio * time.Since(began))
	return nodeName, true
}

// findNominationAndScheduleCheck returns the pod's nomination and planned node, and whether to check them
// now. While victims terminate on unchanged nodes, the pod is expected not to fit.
func (v *victimSearch) findNominationAndScheduleCheck(now time.Time) (n *nomination, nodeName string, needsCheck bool) {
	s := v.set
	if !s.nominations.hasNominations.Load() {
		return nil, "", false
	}
	s.lockCluster()
	defer s.unlockCluster()
	s.syncNominations()
	n = s.nominations.byNominee[v.pod.UID]
	if n == nil {
		return nil, "", false
	}
	nodeName = n.getNominee(v.pod.UID).node.Name
	if v.nodeStatuses != nil && getPluginName(v.nodeStatuses.Get(nodeName)) == Coscheduling { // The gang backs off.
		return n, nodeName, false
	}
	n.needsFeasibilityCheck = n.needsFeasibilityCheck || len(n.remainingVictims) == 0 || v.nodeStatuses != nil && !v.isCandidateNode(nodeName)
	n.needsActivationAtNextCheck = n.needsFeasibilityCheck && now.Before(n.nextFeasibilityCheckTime)
	return n, nodeName, n.needsFeasibilityCheck && !n.needsActivationAtNextCheck
}

// isCandidateNode reports whether evictions may resolve the rejection of the named node. The
// DRA plugin marks its rejections as unresolvable, because DefaultPreemption does not wait
// for deallocation.
func (v *victimSearch) isCandidateNode(name string) bool {
	status := v.nodeStatuses.Get(name)
	return status.Code() == fwk.Unschedulable || v.set.findRuleForClaimSteps() != nil && getPluginName(status) == v.set.draPluginSettings.PluginName
}

func getPluginName(status *fwk.Status) string {
	if status == nil {
		return ""
	}
	return status.Plugin()
}

func (v *victimSearch) hasCandidateNode() bool {
	nodes, _ := v.handle.SnapshotSharedLister().NodeInfos().List() // A snapshot returns no error.
	return slices.ContainsFunc(nodes, func(node fwk.NodeInfo) bool { return v.isCandidateNode(node.Node().Name) })
}

// isNodeIncludedInSearch reports whether a search includes the named node. The statuses of one member
// of a gang do not apply to the others.
func (v *victimSearch) isNodeIncludedInSearch(name string) bool {
	return !v.excludedNodes.Has(name) && (v.postPreemption.isPreemptorGang || v.isCandidateNode(name))
}

// findPlan searches with the rules alone, which is much faster than the framework's filters.
// It adds those only if they disagree with the rules.
func (v *victimSearch) findPlan(ctx context.Context) (*preemptionPlan, error) {
	mode := filterByStandardRules
	acceptNode := func(node *placement.Node) bool { return v.isNodeIncludedInSearch(node.Name()) }
	// The rules repeat most rejections, so the statuses are read only after a plan ignores one.
	options := placement.Options{Preempt: true}
	if len(v.excludedNodes) > 0 || isDeferredResize(v.pod) {
		options.Accept = acceptNode
	}
	for range maxPlansPerVictimSearch {
		disabledRules := v.filters.listDisabledRules()
		plan := v.simulatePreemption(ctx, mode, options)
		usesNodeOutsideSearch := plan != nil && !v.isNodeIncludedInSearch(plan.nominees[0].node.Name)
		options.Accept = acceptNode
		if usesNodeOutsideSearch {
			continue
		}
		if !v.postPreemption.isPreemptorGang && !isDeferredResize(v.pod) {
			plan = v.replanWithFrameworkFilters(ctx, plan)
		}
		if plan == nil {
			break
		}
		rejectedNode := v.filters.findFirstRejectedNodeName(ctx, plan)
		switch {
		case !slices.Equal(disabledRules, v.filters.listDisabledRules()): // A filter ran for the first time, and the search must include it.
		case rejectedNode == "":
			return plan, nil
		case mode == filterByStandardRules:
			mode = filterByStandardRulesAndFramework
		default:
			v.excludedNodes.Insert(rejectedNode)
		}
	}
	if v.postPreemption.isPreemptorGang {
		return nil, errGangDoesNotFit
	}
	return nil, errNoVictims
}

// replanWithFrameworkFilters covers a profile that disables an in-tree filter or relaxes it with
// arguments, so that the standard rules are too strict. It searches again with the
// framework's filters in their place: on the node of a plan whose victims may be redundant,
// or else on the nodes that the rules reject as unresolvable and the framework does not.
func (v *victimSearch) replanWithFrameworkFilters(ctx context.Context, plan *preemptionPlan) *preemptionPlan {
	nodeNames := sets.New[string]()
	switch {
	case plan == nil:
		nodeNames = v.listCandidateNodesUnresolvableByStandardRules(ctx)
	case len(plan.victims) > 1:
		nodeNames.Insert(plan.nominees[0].node.Name)
	}
	if len(nodeNames) == 0 {
		return plan
	}
	frameworkPlan := v.simulatePreemption(ctx, filterByFramework, placement.Options{Preempt: true, Accept: func(node *placement.Node) bool { return nodeNames.Has(node.Name()) }})
	if plan == nil || frameworkPlan != nil && len(frameworkPlan.victims) < len(plan.victims) {
		return frameworkPlan
	}
	return plan
}

func (v *victimSearch) listCandidateNodesUnresolvableByStandardRules(ctx context.Context) sets.Set[string] {
	nodeNames := sets.New[string]()
	attempt, err := v.postPreemption.cluster.PrepareOnly(ctx, v.postPreemption.preemptors[0], func(rule string) bool {
		return slices.Contains(standardRuleNames, rule) || rule == claimsRuleName
	})
	if err != nil {
		return nodeNames
	}
	attempt.Waive(claimsRuleName) // It is prepared to exempt the extended resources of DeviceClasses.
	for node := range v.postPreemption.cluster.Nodes() {
		if _, rejection := attempt.Filter(node); rejection.Unresolvable && v.isNodeIncludedInSearch(node.Name()) {
			nodeNames.Insert(node.Name())
		}
	}
	return nodeNames
}

// simulatePreemption places the preemptors on a fork of v.postPreemption.cluster. It returns nil
// if that fails.
func (v *victimSearch) simulatePreemption(ctx context.Context, mode filterMode, options placement.Options) *preemptionPlan {
	ctx = v.filters.newSimulationContext(ctx, mode)
	if isDeferredResize(v.pod) {
		return v.postPreemption.planResize(ctx, v.pod, options.Accept)
	}
	options.NoHints, options.NoStandIns = true, true
	plan := v.postPreemption.newPlan(placement.NewSimulator(v.postPreemption.cluster.Fork()).Place(ctx, v.postPreemption.preemptors, options))
	if len(plan.nominees) == 0 || v.nativeGroup == nil && plan.nominees[0].pod.UID != v.pod.UID {
		return nil
	}
	return plan
}

// describePreemptor names the pod of the cycle, and its gang if that preempts as a whole.
func (v *victimSearch) describePreemptor() string {
	description := fmt.Sprintf("pod %s/%s (%s)", v.pod.Namespace, v.pod.Name, v.pod.UID)
	if v.postPreemption.isPreemptorGang {
		description += " of gang " + v.postPreemption.gangName
	}
	return description
}

package plugins

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// A postPreemptionCluster is the cluster as it will be when the running preemptions have completed:
// without their victims and the claims that await deallocation, and with the nominees that
// have at least the preemptor's priority. Simulations run on forks of it. The one that
// forkClusterWithCompetingPods builds for a gang plan keeps the victims.
type postPreemptionCluster struct {
	cluster *placement.Cluster
	// preemptors are the pods to place. The first is the pod of the cycle, except in a new
	// search for a native group.
	preemptors      []*corev1.Pod
	isPreemptorGang bool
	gangName        string
	// waitingMembers are the preemptors that wait at Permit, and are pending in cluster.
	waitingMembers []victimPod
	// hasPendingResourceRelease is true if cluster has resources free that are still in use.
	hasPendingResourceRelease bool
	// rulesReplaceDRAPluginFilter is true if the rules replace the filter of the DRA plugin.
	rulesReplaceDRAPluginFilter bool
	preemptionFailures          *preemptionFailureHistory // of the pod of the cycle
}

// initClusterAndFiltersIfPodExists sets v.postPreemption and v.filters. The preemptors are the pending nominees of
// nominationToRevalidate, restricted to their nodes, unless it is nil. It returns false if the pod
// has been deleted.
func (v *victimSearch) initClusterAndFiltersIfPodExists(ctx context.Context, nominationToRevalidate *nomination) bool {
	s := v.set
	live := s.lockCluster()
	var unscheduledPodGroupMembers []*corev1.Pod
	if v.nativeGroup != nil {
		unscheduledPodGroupMembers = slices.DeleteFunc(slices.Clone(listUnscheduledPods(v.nativeGroup)), func(pod *corev1.Pod) bool { return !s.ensurePodInCluster(live, pod) })
	}
	if !s.ensurePodInCluster(live, v.pod) {
		s.unlockCluster()
		return false
	}
	s.removeDeletedPodsFromNode(live, getBoundOrNominatedNodeName(v.pod))
	s.syncNominations()
	buildNodePartitions(ctx, live, v.pod)
	postPreemption := &postPreemptionCluster{cluster: live.Fork(), preemptionFailures: s.unschedulablePods.getOrCreatePreemptionFailureHistory(v.pod)}
	var victims []victimPod
	for _, n := range s.nominations.nominations {
		victims = append(victims, n.remainingVictims...)
	}
	competingNominees := s.listNomineesAtOrAbovePriority(corev1helpers.PodPriority(v.pod), nominationToRevalidate)
	var pendingNominees []nominee
	if nominationToRevalidate != nil {
		postPreemption.isPreemptorGang, pendingNominees = nominationToRevalidate.isGang, s.listPendingNominees(nominationToRevalidate)
	}
	nativeMembers := maps.Clone(s.podsWithSchedulingGroup)
	s.unlockCluster()

	addNativeGroupsToFork(postPreemption.cluster, nativeMembers, v.handle.SnapshotSharedLister())
	switch {
	case nominationToRevalidate != nil:
		postPreemption.setPreemptorsFromNominees(v.pod, pendingNominees)
	case v.nativeGroup != nil:
		postPreemption.preemptors = unscheduledPodGroupMembers
		postPreemption.isPreemptorGang, postPreemption.gangName = true, v.nativeGroup.GetNamespace()+"/"+v.nativeGroup.GetName()
	default:
		v.setPreemptors(postPreemption)
	}
	postPreemption.simulateClaimControllerAndUnreserveWaitingMembers(s)
	for _, victim := range victims {
		if pod := postPreemption.cluster.Pod(victim.pod.UID); pod != nil {
			postPreemption.cluster.Evict(pod)
			postPreemption.hasPendingResourceRelease = true
		}
	}
	bindNominees(postPreemption.cluster, competingNominees)
	v.postPreemption = postPreemption
	v.filters = newFrameworkFilters(v)
	return true
}

// buildNodePartitions builds in liveCluster the partitions of nodes that a simulation of pod reads. liveCluster
// then updates them on node events, and later forks need not build them again.
func buildNodePartitions(ctx context.Context, liveCluster *placement.Cluster, pod *corev1.Pod) {
	rules := []string{"TaintToleration", "NodeAffinity"}
	attempt, err := liveCluster.PrepareOnly(ctx, stripSchedulingGroup(pod), func(rule string) bool { return slices.Contains(rules, rule) })
	if err != nil {
		return // The simulation reports it.
	}
	for _, rule := range rules {
		if getPartition := attempt.StepsOf(rule).Alike; getPartition != nil {
			getPartition()
		}
	}
}

// setPreemptorsFromNominees makes pending the preemptors, with pod first.
func (f *postPreemptionCluster) setPreemptorsFromNominees(pod *corev1.Pod, pending []nominee) {
	for _, member := range pending {
		restricted := *f.cluster.Pod(member.pod.UID).Object
		restricted.Spec.NodeName, restricted.Status.NominatedNodeName = member.node.Name, member.node.Name
		f.preemptors = append(f.preemptors, &restricted)
		if last := len(f.preemptors) - 1; member.pod.UID == pod.UID {
			f.preemptors[0], f.preemptors[last] = f.preemptors[last], f.preemptors[0]
		}
	}
}

// setPreemptors makes the pod of the cycle the only preemptor, unless its gang is below its
// minimum. Then all members without a binding are planned together, including those that wait
// at Permit, since their nodes were chosen without regard to the cost of the others.
func (v *victimSearch) setPreemptors(postPreemption *postPreemptionCluster) {
	postPreemption.preemptors = []*corev1.Pod{stripSchedulingGroup(v.pod)}
	rule, ok := placement.RuleOf[gangRule](postPreemption.cluster)
	if !ok || !isScheduledAsGangMember(v.pod) {
		return
	}
	ledger := rule.GangLedger()
	uids, _ := ledger.Round(v.pod.UID)
	id, _ := gang.IDOf(postPreemption.preemptors[0])
	info, _ := ledger.Info(id)
	if info.Settings == nil || !slices.Contains(uids, v.pod.UID) {
		return
	}
	postPreemption.isPreemptorGang, postPreemption.gangName = true, id.String()
	for _, gangID := range info.Settings.Group {
		for _, uid := range ledger.Placed(gangID) {
			if pod := postPreemption.cluster.Pod(uid); pod != nil && pod.Object.Spec.NodeName == "" && v.handle.GetWaitingPod(uid) != nil {
				postPreemption.waitingMembers = append(postPreemption.waitingMembers, victimPod{pod.Object, pod.NodeName()})
				uids = append(uids, uid)
			}
		}
	}
	for _, uid := range uids {
		if pod := postPreemption.cluster.Pod(uid); pod != nil && uid != v.pod.UID {
			postPreemption.preemptors = append(postPreemption.preemptors, pod.Object)
		}
	}
}

// simulateClaimControllerAndUnreserveWaitingMembers makes evictions free claims in f.cluster, and then releases the
// waiting members. The claims are synced with the DRA plugin only if a preemptor may need
// them, since that takes time linear in their number.
func (f *postPreemptionCluster) simulateClaimControllerAndUnreserveWaitingMembers(s *Set) {
	rule, ok := placement.RuleOf[claimsRule](f.cluster)
	switch {
	case !ok || s.draPluginSettings.ListClaims == nil:
	case slices.ContainsFunc(f.preemptors, mayUseClaims):
		if claims, ok := s.draPluginSettings.ListClaims(); ok {
			f.rulesReplaceDRAPluginFilter = true
			f.hasPendingResourceRelease = rule.SimulateClaimController(f.cluster, claims)
		}
	case f.cluster.IsRuleActive(ElasticQuota): // The devices of victims count toward their quotas.
		rule.SimulateClaimController(f.cluster, nil)
	}
	for _, member := range f.waitingMembers {
		f.cluster.Remove(member.pod)
		_ = f.cluster.Set(member.pod) // The pod was assumed, so it is valid.
	}
}

// mayUseClaims reports whether pod has claims or requests an extended resource.
func mayUseClaims(pod *corev1.Pod) bool {
	requests, _ := resources.GetPodRequests(pod) // The simulation reports the error.
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(requests, func(e resources.Entry) bool {
		return resources.IsExtended(e.Name) || strings.HasPrefix(string(e.Name), resourceapi.ResourceDeviceClassPrefix)
	})
}

// newPlan converts the outcome of a simulation on a fork of f.cluster.
func (f *postPreemptionCluster) newPlan(outcome placement.Outcome) *preemptionPlan {
	plan := new(preemptionPlan)
	for _, result := range outcome.Results {
		if result.Node == "" {
			continue
		}
		member := nominee{pod: f.cluster.Pod(result.Pod.UID).Object, node: f.cluster.Node(result.Node).Object, plannedAnnotations: result.Annotations}
		for _, obj := range result.Written {
			if claim, ok := obj.(*resourceapi.ResourceClaim); ok {
				member.plannedClaims = append(member.plannedClaims, claim)
			}
		}
		plan.nominees = append(plan.nominees, member)
		for _, victim := range result.Victims {
			// A member may evict another that this simulation has placed.
			if pod := f.cluster.Pod(victim.UID); pod != nil && pod.NodeName() != "" {
				plan.victims = append(plan.victims, victimPod{pod.Object, pod.NodeName()})
			}
		}
	}
	return plan
}

// planResize returns the plan for the deferred resize of pod, or nil.
func (f *postPreemptionCluster) planResize(ctx context.Context, pod *corev1.Pod, acceptNode func(*placement.Node) bool) *preemptionPlan {
	attempt, err := prepareResizeVictimSearch(ctx, f.cluster, pod)
	if err != nil {
		return nil
	}
	node, victims := attempt.CheapestEviction(ctx, func(node *placement.Node) bool { return node.Name() == pod.Spec.NodeName && acceptNode(node) })
	if node == nil {
		return nil
	}
	plan := &preemptionPlan{nominees: []nominee{{pod: pod, node: node.Object}}}
	for _, victim := range victims {
		plan.victims = append(plan.victims, victimPod{victim.Object, victim.NodeName()})
	}
	return plan
}

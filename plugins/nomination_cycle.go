package plugins

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// This file makes a scheduling cycle count the planned placements of nominees as used. The
// framework's nominator does that for filters of a single node. Quotas and DRA devices,
// which span nodes, need the functions below.

// listCompetingNominees returns the nominees whose planned resources pod must not
// use: those of other nominations with at least its priority, and those of its own gang on
// its planned node. The caller must have locked the cluster.
func (s *Set) listCompetingNominees(pod *corev1.Pod) (competingNominees []nominee) {
	ownNomination := s.nominations.byNominee[pod.UID]
	competingNominees = s.listNomineesAtOrAbovePriority(corev1helpers.PodPriority(pod), ownNomination)
	if ownNomination != nil {
		nodeName := ownNomination.getNominee(pod.UID).node.Name
		for _, member := range ownNomination.unboundNominees {
			if member.node.Name == nodeName && member.pod.UID != pod.UID && s.isAwaitingPlannedNode(member) {
				competingNominees = append(competingNominees, member)
			}
		}
	}
	return competingNominees
}

// listNomineesAtOrAbovePriority returns the nominees with unused plans in the nominations, other than
// excludedNomination, with at least priority. The caller must have locked the cluster.
func (s *Set) listNomineesAtOrAbovePriority(priority int32, excludedNomination *nomination) (nominees []nominee) {
	for _, n := range s.nominations.nominations {
		for _, member := range n.unboundNominees {
			if n != excludedNomination && n.maxNomineePriority >= priority && s.isAwaitingPlannedNode(member) {
				nominees = append(nominees, member)
			}
		}
	}
	return nominees
}

// ListNominatedClaims returns the planned allocations of the preemptors that pod must not
// displace. A DRA plugin that has called [Set.TrackClaims] counts their devices as allocated
// in the cycle of pod. The claims are for reading only.
func (s *Set) ListNominatedClaims(pod *corev1.Pod) []*resourceapi.ResourceClaim {
	if !s.nominations.hasNominations.Load() {
		return nil
	}
	s.lockCluster()
	defer s.unlockCluster()
	s.syncNominations()
	return s.listCompetingNomineeClaims(pod, s.listCompetingNominees(pod))
}

// listCompetingNomineeClaims returns the distinct claims of competingNominees. It omits those that they share
// with pod or with an assumed member of their gang, since the real allocation replaces the
// planned one. The caller must have locked the cluster.
func (s *Set) listCompetingNomineeClaims(pod *corev1.Pod, competingNominees []nominee) (claims []*resourceapi.ResourceClaim) {
	claimNamesToSkip := sets.New[types.NamespacedName]()
	for _, n := range s.nominations.nominations {
		for _, member := range n.unboundNominees {
			if len(member.plannedClaims) > 0 && (member.pod.UID == pod.UID || !s.isAwaitingPlannedNode(member)) {
				for _, claim := range member.plannedClaims {
					claimNamesToSkip.Insert(apis.GetNamespacedName(claim))
				}
			}
		}
	}
	for _, member := range competingNominees {
		for _, claim := range member.plannedClaims {
			if name := apis.GetNamespacedName(claim); !claimNamesToSkip.Has(name) {
				claimNamesToSkip.Insert(name)
				claims = append(claims, claim)
			}
		}
	}
	return claims
}

// applyNominationsToCycle records in c the nominations that restrict its pod.
func (s *Set) applyNominationsToCycle(logger klog.Logger, c *cycleState) {
	s.lockCluster()
	defer s.unlockCluster()
	s.syncNominations()
	ownNomination := s.nominations.byNominee[c.pod.UID]
	if ownNomination != nil && ownNomination.isGang {
		c.plannedNode = ownNomination.getNominee(c.pod.UID).node.Name
	}
	for _, n := range s.nominations.nominations {
		if n != ownNomination && n.isGang {
			s.nominateInFramework(logger, s.listPendingNominees(n))
		}
	}
	competing := s.listCompetingNominees(c.pod)
	c.competingNomineeClaims = s.listCompetingNomineeClaims(c.pod, competing)
	if len(c.competingNomineeClaims) > 0 || s.cluster.IsRuleActive(ElasticQuota) || slices.ContainsFunc(competing, nominee.hasPlannedAnnotations) {
		c.competingNominees = competing
	}
}

// enforcesPlannedNode reports whether p restricts the pod of c to its planned node. On
// another, a gang member could take what is planned for another member.
func (p *rulePlugin) enforcesPlannedNode(c *cycleState) bool {
	return (c.plannedNode != "" || c.gangPlan != nil) && (p.name == Coscheduling || p == c.firstPreFilterPlugin && !p.set.isRuleEnabled(Coscheduling))
}

// isAwaitingPlannedNode reports whether member has not been assumed on its planned node. A member that
// waited at Permit on another node is assumed there until its rejection takes effect. The
// caller must have locked the cluster.
func (s *Set) isAwaitingPlannedNode(member nominee) bool {
	pod := s.cluster.Pod(member.pod.UID)
	return pod != nil && pod.Object.Spec.NodeName == "" && pod.NodeName() != member.node.Name
}

// nominateInFramework adds gang members to the framework's nominator, which otherwise has a
// member only after its own cycle, and drops it when it is rejected at Permit.
func (s *Set) nominateInFramework(logger klog.Logger, members []nominee) {
	for _, member := range members {
		if member.podInfo != nil {
			s.handle.AddNominatedPod(logger, member.podInfo, newNominationResult(member.node.Name).NominatingInfo)
		}
	}
}

// prepareCycleWithNominees prepares the rules for c.pod on fork, after it has bound the
// competing nominees there. The cycle then neither attaches a view nor caches results.
func (s *Set) prepareCycleWithNominees(ctx context.Context, c *cycleState, fork *placement.Cluster) {
	bindNominees(fork, c.competingNominees)
	c.preparedPod = s.preparePod(ctx, fork, c.pod)
	fork.Len() // builds the node order, which parallel filters must not do
	c.clusterView = &cycleClusterView{set: s, pod: c.pod}
	c.clusterView.isDetached.Store(true)
	c.clusterView.prepareOnForkOnce.Do(func() { c.clusterView.forkPreparedPod = c.preparedPod })
}

// excludeNomineeAllocations makes livePreparedPod allocate claims within
// the quota that the competing nominees leave, and none of their CPUs and shared devices.
func (c *cycleState) excludeNomineeAllocations(livePreparedPod *preparedPod) {
	if len(c.competingNominees) == 0 || livePreparedPod.attempt == nil || c.preparedPod.attempt == nil {
		return
	}
	if excludePlanned := livePreparedPod.attempt.StepsOf(claimsRuleName).ExcludePlannedObjects; excludePlanned != nil {
		excludePlanned(placement.PlannedObjects{}, c.preparedPod.attempt) // excludeDevicesOfPlannedClaims has excluded the devices.
	}
	var pods []*corev1.Pod
	for _, member := range c.competingNominees {
		if member.hasPlannedAnnotations() {
			pods = append(pods, member.newBoundPod())
		}
	}
	for _, rule := range []string{NodeNUMAResource, DeviceShare} {
		if excludePlanned := livePreparedPod.attempt.StepsOf(rule).ExcludePlannedObjects; excludePlanned != nil {
			excludePlanned(placement.NewPlannedObjectsFromPods(pods), c.preparedPod.attempt)
		}
	}
}

func (n nominee) hasPlannedAnnotations() bool { return len(n.plannedAnnotations) > 0 }

// newBoundPod returns a copy of the pod with its planned node and annotations.
func (n nominee) newBoundPod() *corev1.Pod {
	bound := *stripSchedulingGroup(n.pod)
	bound.Spec.NodeName = n.node.Name
	bound.Annotations = labels.Merge(bound.Annotations, n.plannedAnnotations)
	return &bound
}

// bindNominees binds nominees in fork as planned, even if their victims still use the
// resources.
func bindNominees(fork *placement.Cluster, nominees []nominee) {
	for _, member := range nominees {
		_ = fork.Set(member.newBoundPod()) // An annotation that conflicts with a victim's leaves the requests counted.
		for _, claim := range member.plannedClaims {
			_ = fork.Set(claim) // cannot fail: the inventory computed the allocation
		}
	}
}

// excludeDevicesOfPlannedClaims makes the rules of the live cluster allocate no device of claims. The
// caller must keep the cluster locked until it calls the function again with nil.
func (s *Set) excludeDevicesOfPlannedClaims(claims []*resourceapi.ResourceClaim) {
	if rule, ok := placement.RuleOf[claimsRule](s.cluster); ok {
		rule.SetPlannedClaims(claims)
	}
}

// listNominatedPodsToScheduleFirst returns the pending pods whose status.nominatedNodeName the framework
// cannot fully enforce, because they may need devices or quota. After a restart they must
// preempt again, at no cost, before any other pod is tried. The caller must have locked the
// cluster.
func (s *Set) listNominatedPodsToScheduleFirst() (pods []*corev1.Pod) {
	for clusterPod := range s.cluster.Pods() {
		pod := clusterPod.Object
		isNominated := clusterPod.NodeName() == "" && pod.Status.NominatedNodeName != "" && pod.DeletionTimestamp == nil
		if isNominated && s.preemptionPluginsByProfileName[pod.Spec.SchedulerName] != nil && (mayUseClaims(pod) || s.cluster.IsRuleActive(ElasticQuota)) {
			pods = append(pods, pod)
		}
	}
	return pods
}

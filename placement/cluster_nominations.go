package placement

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// isNominated reports whether the pod is pending and has status.nominatedNodeName.
func (p *Pod) isNominated() bool { return p.nodeName == "" && p.Object.Status.NominatedNodeName != "" }

// updateNominations records that pod, which may be nil, has replaced old, which may be nil.
func (c *Cluster) updateNominations(old, pod *Pod) {
	if old != nil && old.isNominated() {
		name := old.Object.Status.NominatedNodeName
		nominees := c.nomineesByNode.EditOrAdd(c.owner, name)
		nominees.Delete(c.owner, old.Object.UID)
		if nominees.Len() == 0 {
			c.nomineesByNode.Delete(c.owner, name)
		}
	}
	if pod != nil && pod.isNominated() {
		c.nomineesByNode.EditOrAdd(c.owner, pod.Object.Status.NominatedNodeName).Set(c.owner, pod.Object.UID, pod)
	}
	if c.nominationCache.nominees != nil {
		c.recordPodChangeInNominationCache(old, pod)
	}
}

// appendNominees appends the nominees of the named node, if that exists.
func (c *Cluster) appendNominees(nominees []*Pod, nodeName string) []*Pod {
	if onNode, ok := c.nomineesByNode.Get(nodeName); ok && c.Node(nodeName) != nil {
		for _, nominee := range onNode.All() {
			nominees = append(nominees, nominee)
		}
	}
	return nominees
}

// sortNominees sorts by descending effective priority, and then by importance.
func (c *Cluster) sortNominees(nominees []*Pod) {
	slices.SortFunc(nominees, func(a, b *Pod) int {
		return cmp.Or(cmp.Compare(c.getEffectivePriority(b), c.getEffectivePriority(a)), compareByDescendingImportance(a, b))
	})
}

// countPrecedingNominees returns how many of the sorted nominees precede pod, so that it must not
// use their resources: those of a higher priority, and of an equal one unless pod has a valid
// nomination too. The latter may include pod.
func (c *Cluster) countPrecedingNominees(ctx context.Context, pod *Pod, nominees []*Pod) (count int, includesEqualPriority bool) {
	priority := c.getEffectivePriority(pod)
	higherCount := sort.Search(len(nominees), func(i int) bool { return c.getEffectivePriority(nominees[i]) <= priority })
	count = sort.Search(len(nominees), func(i int) bool { return c.getEffectivePriority(nominees[i]) < priority })
	if count > higherCount && c.hasValidNomination(ctx, pod) {
		return higherCount, false
	}
	return count, true
}

// hasValidNomination reports whether pod will fit its nominated node. That is assumed for a gang
// member, which must not count the other members as preceding nominees.
func (c *Cluster) hasValidNomination(ctx context.Context, pod *Pod) bool {
	name := pod.Object.Status.NominatedNodeName
	if grouper, ok := RuleOf[VictimGrouper](c); name == "" || pod.hasSchedulingGroup || ok && grouper.GetVictimGang(pod) != "" {
		return name != ""
	}
	return c.Node(name) != nil && c.forkWithNomineesReserved(ctx, pod).reserveResultsByNomineeUID.Len() == 1
}

// addNominatedPodFilters makes the attempt's pod pass every rule a second time, in a fork in which
// the preceding nominees have replaced the terminating pods of their nodes. That keeps their
// resources, devices and quota. A nominee that would not fit even then keeps nothing.
func (a *Attempt) addNominatedPodFilters(ctx context.Context) {
	c := a.Cluster
	if c.nomineesByNode.Len() == 0 {
		return
	}
	nominees := c.refreshCacheAndGetNominees()
	count, includesEqualPriority := c.countPrecedingNominees(ctx, a.Pod, nominees)
	if count == 0 {
		return
	}
	fork := c.buildNominationForkFromCache(ctx, count, includesEqualPriority)
	if _, isReserved := fork.reserveResultsByNomineeUID.Get(a.Pod.Object.UID); isReserved {
		a.addFiltersFromNominationFork(ctx, c.forkWithNomineesReserved(ctx, omitPod(nominees[:count], a.Pod)...))
		return
	}
	a.addFiltersFromNominationFork(ctx, &fork.nominationFork)
	c.storeNominationFork(fork, includesEqualPriority) // after Prepare has built the indexes that it needs
}

// addNominatedPodFiltersForNode is addNominatedPodFilters for the nominees of one node.
func (a *Attempt) addNominatedPodFiltersForNode(ctx context.Context, nodeName string) {
	c := a.Cluster
	nominees := c.appendNominees(nil, nodeName)
	if len(nominees) == 0 {
		return
	}
	c.sortNominees(nominees)
	if count, _ := c.countPrecedingNominees(ctx, a.Pod, nominees); count > 0 {
		a.addFiltersFromNominationFork(ctx, c.forkWithNomineesReserved(ctx, omitPod(nominees[:count], a.Pod)...))
	}
}

// forkWithNomineesReserved returns a fork in which nominees are reserved. Their nodes must exist.
func (c *Cluster) forkWithNomineesReserved(ctx context.Context, nominees ...*Pod) *nominationFork {
	fork := &nominationFork{cluster: c.Fork()}
	fork.cluster.clearNominationCache()
	fork.reserveNominees(ctx, nominees, false)
	return fork
}

// omitPod returns a copy of pods without pod.
func omitPod(pods []*Pod, pod *Pod) []*Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(other *Pod) bool { return other.Object.UID == pod.Object.UID })
}

// isPending reports whether pod still exists and has no node.
func (c *Cluster) isPending(pod *Pod) bool {
	current := c.Pod(pod.Object.UID)
	return current != nil && current.nodeName == ""
}

// addFiltersFromNominationFork adds the rejections of all rules in fork, which must not change
// afterwards.
func (a *Attempt) addFiltersFromNominationFork(ctx context.Context, fork *nominationFork) {
	c, forkAttempt := fork.cluster, &Attempt{includesRule: a.includesRule}
	if fork.reserveResultsByNomineeUID.Len() == 0 || c.prepareAttempt(ctx, a.Pod, forkAttempt) != nil { // the same pod was prepared on a.Cluster
		return
	}
	for _, rule := range a.waivedRules {
		forkAttempt.Waive(rule)
	}
	a.plannedObjects = fork.plannedObjects
	for i := range a.steps {
		if step := &a.steps[i]; step.ExcludePlannedObjects != nil && step.ExcludePlannedObjects(a.plannedObjects, forkAttempt) {
			step.Key = ""
			step.Pruning = nil
		}
	}
	for i := range forkAttempt.steps {
		step := &forkAttempt.steps[i]
		added := ruleSteps{ruleIndex: step.ruleIndex, Steps: Steps{Refusal: step.Refusal}}
		if filter := step.Filter; filter != nil {
			added.Filter = func(node *Node) Reason { return filter(c.NodeAt(node.index)) }
		}
		if added.hasAnyStep() {
			a.steps = append(a.steps, added)
		}
	}
}

// areAwaitingClaimDeallocation reports whether pods are all nominated, and will fit their nodes once
// the claims of deleted pods are deallocated. They must not select further victims.
func (c *Cluster) areAwaitingClaimDeallocation(ctx context.Context, pods []*Pod) bool {
	if slices.ContainsFunc(pods, func(pod *Pod) bool { return c.Node(pod.Object.Status.NominatedNodeName) == nil }) {
		return false
	}
	fork := c.forkWithNomineesReserved(ctx, pods...)
	return fork.reserveResultsByNomineeUID.Len() == len(pods) && fork.hasReleasedClaims
}

// A nominationFork is a cluster in which nominated pods have replaced their victims.
type nominationFork struct {
	cluster                    *Cluster
	reserveResultsByNomineeUID cow.Map[types.UID, reserveResult] // of the nominees that fit
	plannedObjects             PlannedObjects
	rejectedNominees           []*Pod
	// Orphaned claims are searched once, for the first nominee that does not fit.
	hasCheckedOrphanedClaims, hasReleasedClaims bool
}

// A reserveResult is the result of Attempt.Reserve.
type reserveResult struct {
	nodeName       string
	annotations    map[string]string
	writtenObjects []runtime.Object
}

// reserveNominees reserves those of nominees that are pending and fit. It first removes the
// terminating pods of all their nodes, since each may need the quota of any. After that, or if
// hasRemovedPods is true, it tries the rejected nominees again.
func (f *nominationFork) reserveNominees(ctx context.Context, nominees []*Pod, hasRemovedPods bool) {
	c := f.cluster
	for _, nominee := range nominees {
		if !c.isPending(nominee) {
			continue
		}
		for _, pod := range slices.Clone(c.Node(nominee.Object.Status.NominatedNodeName).pods) {
			if pod.isTerminating {
				c.Remove(pod.Object)
				hasRemovedPods = true
			}
		}
	}
	if hasRemovedPods {
		nominees, f.rejectedNominees = slices.Concat(f.rejectedNominees, nominees), nil
	}
	for _, nominee := range nominees {
		if !c.isPending(nominee) {
			continue
		}
		if fits := f.tryReserve(ctx, nominee) || f.tryReleaseOrphanedClaimsOnce() && f.tryReserve(ctx, nominee); !fits {
			f.rejectedNominees = append(f.rejectedNominees, nominee)
		}
	}
}

func (f *nominationFork) tryReserve(ctx context.Context, nominee *Pod) bool {
	c, a := f.cluster, new(Attempt)
	if c.prepareAttempt(ctx, nominee, a) != nil {
		return false
	}
	node := c.Node(nominee.Object.Status.NominatedNodeName)
	rejection := a.runAdmitAndFilter(node)
	if !rejection.Refused() {
		_, rejection = a.Reserve(node)
	}
	if !rejection.Refused() {
		f.reserveResultsByNomineeUID.Set(c.owner, nominee.Object.UID, reserveResult{node.name, a.annotationsFromReserve, a.writtenObjects})
		f.plannedObjects.addObjects(c.owner, node.name, a.writtenObjects...)
		if len(a.annotationsFromReserve) > 0 {
			f.plannedObjects.addObjects(c.owner, node.name, a.newBoundPodObject(node.name))
		}
	}
	return !rejection.Refused()
}

// tryReleaseOrphanedClaimsOnce reports whether this call has released a claim.
func (f *nominationFork) tryReleaseOrphanedClaimsOnce() bool {
	if f.hasCheckedOrphanedClaims {
		return false
	}
	f.hasCheckedOrphanedClaims = true
	for _, releaser := range iterateRulesImplementing[ClaimReleaser](f.cluster) {
		f.hasReleasedClaims = releaser.ReleaseOrphanedClaims(f.cluster) || f.hasReleasedClaims
	}
	return f.hasReleasedClaims
}

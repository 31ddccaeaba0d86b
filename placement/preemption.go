package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/kallot/kallot/internal/preemption"
)

// A Trial is a preemption dry run for one pod and one node, on a fork of the cluster.
// The state of the rule that receives it does not change.
type Trial struct {
	// Node is the node as it is before any eviction.
	Node *Node

	search        *victimSearch
	fork          *Cluster
	removedPods   preemption.DryRunRemovalSet[*Pod]
	dryRunAttempt Attempt
	// hasReachedSearchLimit is true if a search reached its limit in a dry run on Node.
	hasReachedSearchLimit bool
}

// newTrial returns a dry run on fork, or on a fork of the attempt's cluster if that is nil.
func (s *victimSearch) newTrial(fork *Cluster) *Trial {
	t := &Trial{search: s, fork: fork}
	t.removedPods.OnRemove = func(pod *Pod) {
		if t.fork == nil {
			t.fork = s.currentPreemptorAttempt.Cluster.Fork()
		}
		t.fork.Remove(pod.Object)
	}
	t.removedPods.OnRestore = t.restorePod
	return t
}

// Evictable reports whether a pod is assumed or bound, and no rule protects it.
func (t *Trial) Evictable(pod *Pod) bool { return t.search.isEvictable(pod) }

// Remove removes an assumed or bound pod, of any node, from the fork.
func (t *Trial) Remove(pod *Pod) { t.removedPods.RemoveFromDryRun(pod) }

// Restore reverts Remove for pod.
func (t *Trial) Restore(pod *Pod) {
	t.removedPods.RestoreFunc(func(other *Pod) bool { return other == pod })
}

func (t *Trial) restorePod(pod *Pod) {
	restored := *pod
	if pod.reservingAttempt != nil {
		restored.Object, restored.reservingAttempt = new(*pod.Object), nil
		restored.Object.Spec.NodeName = pod.nodeName
	}
	_ = t.fork.setPod(&restored) // a rule that fails here also failed when the pod was first set
	for i, restorer := range iterateRulesImplementing[Restorer](t.fork) {
		restorer.Restore(t.search.cluster.rules[i], pod)
	}
}

// Fits reports whether all rules now admit the pod and accept the node. If the result is
// unknown it returns false, and all victims that are proposed for the node are discarded.
func (t *Trial) Fits() bool { return t.fitsPodCopies(1, nil) }

// fitsPodCopies is Fits for copyCount copies of the pod, without skippedRules.
func (t *Trial) fitsPodCopies(copyCount int, skippedRules []string) bool {
	s, a := t.search, &t.dryRunAttempt
	c := cmp.Or(t.fork, s.currentPreemptorAttempt.Cluster)
	if s.prepareAttempt(c, s.currentPreemptorAttempt.Pod, skippedRules, a) != nil {
		return false
	}
	a.addNominatedPodFiltersForNode(s.ctx, t.Node.name)
	node := c.NodeAt(t.Node.index)
	rejection := a.runAdmitAndFilter(node)
	if rejection.IsUnknown() {
		t.hasReachedSearchLimit = true
		s.hasReachedSearchLimit = true
	}
	fits := !rejection.Refused()
	if fits && copyCount > 1 {
		slots, _ := a.CountSlots(node, copyCount)
		fits = slots == copyCount
	}
	return fits && a.Err() == nil
}

// runAdmitAndFilter returns the rejection of Admit, or else that of Filter.
func (a *Attempt) runAdmitAndFilter(node *Node) Reason {
	_, rejection := a.Admit()
	if !rejection.Refused() {
		_, rejection = a.Filter(node)
	}
	return rejection
}

// ByPriority returns the cheapest victims among the evictable pods of lower priority than
// the preemptor, and leaves them removed.
func (t *Trial) ByPriority() []*Pod {
	s := t.search.cloneWithoutPolicy()
	s.reusableTrial = t
	alreadyRemoved := t.removedPods.ListRemovedItems()
	problem := s.newNodeProblem(t.Node.index)
	if problem == nil {
		return nil
	}
	problem.FitsAfterEvicting = func(units []*VictimUnit, _ int) bool {
		t.removedPods.SetRemovedItems(slices.Concat(alreadyRemoved, s.listVictims(units)))
		return t.Fits()
	}
	s.markDependencies(problem)
	if len(alreadyRemoved) > 0 {
		problem.clearCapacities()
	}
	victims := s.listVictims(s.selection.FindCheapestVictims(&problem.NodeProblem, preemption.Query{PreemptorCount: 1}).Units)
	t.removedPods.SetRemovedItems(slices.Concat(alreadyRemoved, victims))
	return victims
}

// compareByDescendingImportance orders pods by descending priority, then by start time and name.
func compareByDescendingImportance(a, b *Pod) int {
	return preemption.CompareByDescendingImportance(preemption.Victim{Pod: a.Object, Priority: a.priority}, preemption.Victim{Pod: b.Object, Priority: b.priority})
}

// Victims returns the cheapest pods whose eviction makes node feasible, or nil. It tries
// the rules' Preempt steps first. Nothing is evicted.
func (a *Attempt) Victims(ctx context.Context, node *Node) []*Pod {
	_, victims := a.findCheapestEviction(ctx, func() []int { return []int{node.index} })
	return victims
}

// CheapestEviction returns the node whose [Attempt.Victims] have the lowest cost, and
// those victims, or nil if preemption helps on no node. It considers the nodes for
// which accept returns true, or all nodes if accept is nil.
//
// It also returns nil if the pod may fit one of those nodes without preemption, because
// a search reached its limit there.
func (a *Attempt) CheapestEviction(ctx context.Context, accept func(*Node) bool) (*Node, []*Pod) {
	if a.hasUnknownFilterResult(accept) {
		return nil, nil
	}
	return a.findCheapestEviction(ctx, func() []int { return a.listResolvableNodeIndexes(accept) })
}

func (a *Attempt) findCheapestEviction(ctx context.Context, listNodeIndexes func() []int) (*Node, []*Pod) {
	s := newVictimSearch(ctx, a, []*Pod{a.Pod})
	if s == nil || !s.mayAnyPodBeVictim() {
		return nil, nil
	}
	s.skipsAlreadyFeasibleNodes = true
	plan := s.findCheapestSinglePodPlan(listNodeIndexes())
	if s.hasReachedSearchLimit {
		a.hasPreemptionHitSearchLimit.Store(true)
	}
	if plan == nil {
		return nil, nil
	}
	return a.Cluster.NodeAt(plan.nodeIndexByPreemptor[0]), plan.victims
}

// listResolvableNodeIndexes is listAcceptedNodeIndexes, without the nodes that a step's
// Pruning.Candidates exclude for a reason that no eviction resolves.
func (a *Attempt) listResolvableNodeIndexes(accept func(*Node) bool) []int {
	c := a.Cluster
	if step, candidates := a.findRestrictingStepAndCandidates(nil); step != nil {
		excluded := c.findNodeNotIn(candidates)
		if excluded != nil && step.Filter(excluded).Unresolvable {
			return slices.DeleteFunc(candidates, func(index int) bool { return accept != nil && !accept(c.NodeAt(index)) })
		}
	}
	return c.listAcceptedNodeIndexes(accept)
}

// listAcceptedNodeIndexes returns the indexes of the accepted nodes, sorted by name. The result
// is read-only.
func (c *Cluster) listAcceptedNodeIndexes(accept func(*Node) bool) []int {
	c.refreshNodesIgnoringErrors()
	if accept == nil {
		return c.getNodeIndexesSortedByName()
	}
	return slices.DeleteFunc(slices.Clone(c.getNodeIndexesSortedByName()), func(index int) bool { return !accept(c.NodeAt(index)) })
}

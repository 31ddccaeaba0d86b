package placement

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/hints"
)

// placeSinglePod places a pod that has no group. If searchAllNodes is false it tries only the
// nominated or hinted node, and leaves the pod untried if that node is rejected.
func (r *placementRun) placeSinglePod(e queueEntry, searchAllNodes bool) {
	a, result := r.reusableAttempt, r.getResult(e)
	r.reusableAttempt = nil
	if a == nil {
		a = new(Attempt)
	}
	var checkpoint *Cluster
	if r.tryReserve(a, e, searchAllNodes, &checkpoint) {
		if rule, permitResult := a.Permit(); permitResult.Action == Proceed {
			r.bindPod(a, result)
		} else {
			a.Release() // the pod has no group to wait for
			r.rejectPod(result, &Refusal{Rule: rule, Reason: getReasonOrGroupFailed(permitResult)})
		}
	}
	if result.Refusal != nil {
		a.Fail(result.Refusal.toReason())
	}
	if result.Node == "" && checkpoint != nil {
		r.restoreClusterFrom(checkpoint)
	}
	r.reusableAttempt = a
	r.updateProgressAndStopCondition(e)
}

// tryReserve runs an attempt up to Reserve, and reports whether the pod is now assumed.
// Before the first eviction it sets *checkpoint, if that is nil.
func (r *placementRun) tryReserve(a *Attempt, e queueEntry, searchAllNodes bool, checkpoint **Cluster) bool {
	result := r.getResult(e)
	result.Err = r.cluster.prepareAttempt(r.ctx, e.pod, a)
	if result.Err != nil {
		return false
	}
	result.Unchecked = a.uncheckedRequirements
	a.addNominatedPodFilters(r.ctx)
	node, diagnose := r.selectNode(a, searchAllNodes)
	if node == nil && diagnose != nil && r.options.Preempt && a.Err() == nil {
		node = r.evictCheapestVictimsAndPrepareAgain(a, result, checkpoint)
	}
	var rejection *Refusal
	if node == nil && diagnose != nil && a.Err() == nil {
		rejection = diagnose()
		if a.hasPreemptionHitSearchLimit.Load() {
			rejection = newSearchLimitRejection("a search reached its limit, so it is unknown whether preemption helps: " + rejection.String())
		}
	}
	if r.ctx.Err() != nil || a.Err() != nil {
		// The results of an aborted attempt are unreliable.
		r.searcher.invalidateCaches()
		r.clearCachedFailures()
		result.Victims = nil
		if r.ctx.Err() == nil {
			result.Err = a.Err()
		}
		return false
	}
	if node == nil {
		r.rejectPod(result, rejection)
		return false
	}
	r.podPreemptionFailures = nil // the pod may satisfy the affinity of another
	rule, reason := a.Reserve(node)
	if reason.Refused() {
		r.rejectPod(result, &Refusal{Rule: rule, Reason: reason})
	} else if r.unschedulableSimilarPods != nil {
		r.nodeIndexesReservedSinceFailure = append(r.nodeIndexesReservedSinceFailure, node.index)
	}
	return !reason.Refused()
}

// selectNode returns a node. If there is none and searchAllNodes is true, it returns a function
// that computes the rejection. That is deferred because it can cost more than a
// preemption that makes it unnecessary.
func (r *placementRun) selectNode(a *Attempt, searchAllNodes bool) (node *Node, diagnose func() *Refusal) {
	rule, reason := a.Admit()
	if node := r.getNominatedOrHintedNode(a.Pod); node != nil && !reason.Refused() {
		if _, rejection := a.Filter(node); !rejection.Refused() {
			return node, nil
		}
	}
	switch {
	case !searchAllNodes:
		return nil, nil
	case reason.Refused():
		return nil, func() *Refusal { return &Refusal{Rule: rule, Reason: reason} }
	}
	// Similar pods can differ in a field that some rule reads, and the result of a rule
	// without a key can change, so the plans must be equal too.
	p := &r.searcher.plan
	p.classifySteps(a)
	cacheable := len(p.filtersWithoutKey) == 0 && !r.options.NoCache
	if f := r.failuresByStepResultsKey[string(p.stepResultsKey)]; cacheable && f != nil && r.unschedulableSimilarPods.IsSimilarUnschedulable(a.Pod.Object) && r.isFailureCurrent(f, a) {
		return nil, func() *Refusal { return f.Refusal }
	}
	r.outcome.Searches++
	if node := r.searcher.findNode(a, &r.options); node != nil {
		return node, nil
	}
	return nil, func() *Refusal {
		rejection := r.searcher.diagnoseFailure(a, &r.options)
		if cacheable {
			r.recordFailure(a.Pod, string(p.stepResultsKey), rejection)
		}
		return rejection
	}
}

func (r *placementRun) recordFailure(pod *Pod, stepResultsKey string, rejection *Refusal) {
	if r.unschedulableSimilarPods == nil {
		r.unschedulableSimilarPods, r.failuresByStepResultsKey = new(hints.SimilarPods), map[string]*cachedFailure{}
	}
	r.unschedulableSimilarPods.SetUnschedulable(pod.Object)
	r.failuresByStepResultsKey[stepResultsKey] = &cachedFailure{rejection, len(r.nodeIndexesReservedSinceFailure)}
}

// isFailureCurrent reports whether the nodes reserved since f still reject the pod. A
// placement can free capacity, as the last owner of a reservation does.
func (r *placementRun) isFailureCurrent(f *cachedFailure, a *Attempt) bool {
	for ; f.firstUncheckedReservedNodeOffset < len(r.nodeIndexesReservedSinceFailure); f.firstUncheckedReservedNodeOffset++ {
		if _, rejection := a.Filter(r.cluster.NodeAt(r.nodeIndexesReservedSinceFailure[f.firstUncheckedReservedNodeOffset])); !rejection.Refused() {
			return false
		}
	}
	return true
}

// clearCachedFailures discards the cached failures. Call it when capacity may have been
// freed.
func (r *placementRun) clearCachedFailures() {
	if r.unschedulableSimilarPods != nil {
		r.outcome.OverflowingControllers = max(r.outcome.OverflowingControllers, r.unschedulableSimilarPods.OverflowingControllerCount())
	}
	r.unschedulableSimilarPods = nil
	r.failuresByStepResultsKey = nil
	r.podPreemptionFailures = nil
	r.nodeIndexesReservedSinceFailure = nil
}

// getNominatedOrHintedNode returns the pod's nominated or previous node, or nil.
func (r *placementRun) getNominatedOrHintedNode(pod *Pod) *Node {
	if name := pod.Object.Status.NominatedNodeName; name != "" {
		if node := r.cluster.Node(name); node != nil && r.options.allowsNode(node) {
			return node
		}
	}
	if r.options.NoHints {
		return nil
	}
	if name, ok := r.hints.Get(hints.HintKeyFromPod(pod.Object)); ok {
		if node := r.cluster.Node(name); node != nil && r.options.allowsNode(node) {
			return node
		}
	}
	return nil
}

func (r *placementRun) bindPod(a *Attempt, result *Result) {
	result.Node = a.reservedNodeName
	result.Annotations = a.annotationsFromReserve
	result.Written = a.writtenObjects
	if !r.options.NoHints {
		r.hints.Set(hints.HintKeyFromPod(a.Pod.Object), a.reservedNodeName)
	}
	r.groupPreemptionFailures = nil
	epoch := r.cluster.invalidationEpoch
	result.Err = a.Bind()
	if r.cluster.invalidationEpoch != epoch || a.Pod.StandIn() {
		r.clearCachedFailures()
	}
}

func (r *placementRun) rejectPod(result *Result, rejection *Refusal) {
	result.Refusal, result.Victims = rejection, nil
}

// markEvictedResults updates the results of pods that were placed and then evicted.
func (r *placementRun) markEvictedResults() {
	preemptorByVictimUID := map[types.UID]*corev1.Pod{}
	for i := range r.outcome.Results {
		for _, victim := range r.outcome.Results[i].Victims {
			preemptorByVictimUID[victim.UID] = r.outcome.Results[i].Pod
		}
	}
	for _, e := range r.queue {
		if preemptor, ok := preemptorByVictimUID[e.pod.Object.UID]; ok {
			result := r.getResult(e)
			result.Node = ""
			result.Annotations = nil
			result.Written = nil
			result.Refusal = &Refusal{Reason: Reason{Code: CodeEvicted, Detail: Text("it was placed, and then evicted for " + preemptor.Name)}}
		}
	}
}

func (r *placementRun) restoreClusterFrom(checkpoint *Cluster) {
	r.cluster.restoreFrom(checkpoint)
	r.clearCachedFailures()
}

// toReason converts r to the Reason that Steps.Fail receives.
func (r *Refusal) toReason() Reason {
	if r.Reason.Refused() {
		return r.Reason
	}
	return Reason{Code: CodeNoNode, Detail: Text(r.FormatCounts())}
}

func getReasonOrGroupFailed(v Verdict) Reason {
	if v.Reason.Refused() {
		return v.Reason
	}
	return Reason{Code: CodeGroupFailed, Detail: Text("its group was not placed as a whole")}
}

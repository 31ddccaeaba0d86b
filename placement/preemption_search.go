package placement

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/kallot/kallot/internal/preemption"
)

// maxDryRuns limits the dry runs of one pod's search once it has a result. Only nodes whose
// capacities do not explain a rejection need more than one.
const maxDryRuns = 1 << 13

// A boundRefinementStage says how a node's lower bound was computed. Each stage costs more, and is
// applied only to a node that could still be the cheapest.
type boundRefinementStage uint8

const (
	boundFromCapacities  boundRefinementStage = iota // priorities, tiers and capacities
	boundFromVictimUnits                             // the cheapest units that cover the capacities
)

// A nodeCostLowerBound is a lower bound of the cost of preemption on one node.
type nodeCostLowerBound struct {
	cost         preemption.Cost
	nodeIndex    int
	tieBreakRank int32
	stage        boundRefinementStage
}

func (b *nodeCostLowerBound) compare(other *nodeCostLowerBound) int {
	if order := b.cost.Compare(other.cost); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(b.tieBreakRank, other.tieBreakRank), cmp.Compare(other.stage, b.stage))
}

// A nodeCostHeap is a min-heap of bounds. Its users call heap.Fix instead of Push and Pop,
// which would allocate.
type nodeCostHeap []nodeCostLowerBound

func (q nodeCostHeap) Len() int           { return len(q) }
func (q nodeCostHeap) Less(i, j int) bool { return q[i].compare(&q[j]) < 0 }
func (q nodeCostHeap) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *nodeCostHeap) Push(bound any)    { *q = append(*q, bound.(nodeCostLowerBound)) }
func (q *nodeCostHeap) Pop() any          { return q.removeLast() }

func (q *nodeCostHeap) removeLast() nodeCostLowerBound {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (q *nodeCostHeap) addBound(bound nodeCostLowerBound) {
	*q = append(*q, bound)
	heap.Fix(q, len(*q)-1)
}

func (q *nodeCostHeap) removeLowest() nodeCostLowerBound {
	q.Swap(0, len(*q)-1)
	lowest := q.removeLast()
	if len(*q) > 0 {
		heap.Fix(q, 0)
	}
	return lowest
}

// A cheapestNodeSearch is a best-first search for the node with the cheapest victims.
type cheapestNodeSearch struct {
	*victimSearch
	queue nodeCostHeap
	// admissionCostLowerBound is a lower bound for every node: the cost of the victims that admission needs.
	admissionCostLowerBound preemption.Cost
	// findNodeVictims returns victims that cost less than limit, which may be nil.
	findNodeVictims func(index int, limit *preemption.Cost) preemption.Result
	// tryDeferNode, which may be nil, can take a node that has left the queue out of this search.
	tryDeferNode            func(nodeCostLowerBound) bool
	requiresPolicyAdmission bool
	hasPreemptSteps         bool // a rule has a Preempt step, so there are no bounds
	estimator               costEstimator
}

// enqueueNodeIfPreemptionMayHelp queues a node, unless its capacities prove that preemption does not help.
func (s *cheapestNodeSearch) enqueueNodeIfPreemptionMayHelp(nodeIndex, tieBreakRank int) {
	bound := nodeCostLowerBound{nodeIndex: nodeIndex, tieBreakRank: int32(tieBreakRank), stage: boundFromVictimUnits}
	if !s.hasPreemptSteps {
		bound.stage = boundFromCapacities
		cost, ok := s.estimator.computeCostLowerBound(s.victimSearch, nodeIndex)
		if !ok {
			return
		}
		bound.cost = s.clampToAdmissionCostLowerBound(cost)
	}
	s.queue.addBound(bound)
}

func (s *cheapestNodeSearch) clampToAdmissionCostLowerBound(cost preemption.Cost) preemption.Cost {
	if cost.Compare(s.admissionCostLowerBound) < 0 {
		return s.admissionCostLowerBound
	}
	return cost
}

// refineBound advances bound to boundFromVictimUnits. It returns false if preemption does not help.
func (s *cheapestNodeSearch) refineBound(bound *nodeCostLowerBound) (mayPreemptionHelp bool) {
	if problem := s.newNodeProblem(bound.nodeIndex); problem != nil {
		result := s.selection.FindCheapestVictims(&problem.NodeProblem, preemption.Query{PreemptorCount: 1, RequiresPolicyAdmission: s.requiresPolicyAdmission})
		s.isApproximate = s.isApproximate || result.IsApproximate
		bound.stage = boundFromVictimUnits
		bound.cost, mayPreemptionHelp = result.Cost, result.IsFound
	}
	bound.cost = s.clampToAdmissionCostLowerBound(bound.cost)
	return mayPreemptionHelp
}

// popCheapestNode returns the cheapest node and its victims, or a result that is not found. The
// queue keeps the other nodes that may help, and the result's node is removed from it.
func (s *cheapestNodeSearch) popCheapestNode(dryRunLimit int) (best nodeCostLowerBound, victims preemption.Result) {
	var boundsToRequeue []nodeCostLowerBound
	dryRunLimit += s.dryRunCount
	for len(s.queue) > 0 && s.ctx.Err() == nil && (!victims.IsFound || s.queue[0].compare(&best) < 0) {
		if victims.IsFound && s.dryRunCount > dryRunLimit {
			s.isApproximate = true
			break
		}
		bound := s.queue.removeLowest()
		if s.tryDeferNode != nil && s.tryDeferNode(bound) {
			continue
		}
		if bound.stage < boundFromVictimUnits {
			if s.refineBound(&bound) {
				s.queue.addBound(bound)
			}
			continue
		}
		var exclusiveCostLimit *preemption.Cost
		if victims.IsFound {
			exclusiveCostLimit = new(best.cost)
			if bound.tieBreakRank < best.tieBreakRank {
				*exclusiveCostLimit = exclusiveCostLimit.GetNextHigherCost()
			}
		}
		result := s.findNodeVictims(bound.nodeIndex, exclusiveCostLimit)
		s.isApproximate = s.isApproximate || result.IsApproximate
		switch {
		case result.IsFound:
			if victims.IsFound {
				boundsToRequeue = append(boundsToRequeue, best)
			}
			bound.cost = result.Cost
			best, victims = bound, result
		case exclusiveCostLimit != nil:
			bound.cost = *exclusiveCostLimit
			boundsToRequeue = append(boundsToRequeue, bound)
		}
	}
	for _, bound := range boundsToRequeue {
		s.queue.addBound(bound)
	}
	return best, victims
}

// findVictimsWithDryRuns returns the cheapest victims on a node, confirmed by dry runs.
func (s *cheapestNodeSearch) findVictimsWithDryRuns(problem *nodePreemptionProblem, exclusiveCostLimit *preemption.Cost, isFullDryRun bool) preemption.Result {
	s.enableDryRuns(problem, isFullDryRun)
	s.reusableTrial.hasReachedSearchLimit = false
	result := s.selection.FindCheapestVictims(&problem.NodeProblem, preemption.Query{PreemptorCount: 1, ExclusiveCostUpperBound: exclusiveCostLimit, RequiresPolicyAdmission: s.requiresPolicyAdmission})
	if s.reusableTrial.hasReachedSearchLimit || s.skipsAlreadyFeasibleNodes && len(result.Units) == 0 {
		return preemption.Result{} // a victim may have been selected only because its reprieval was unknown
	}
	return result
}

// findCheapestSinglePodPlan returns the cheapest plan for preemptors[0] on one of the nodes, or nil.
func (s *victimSearch) findCheapestSinglePodPlan(nodeIndexes []int) (best *verifiedPreemptionPlan) {
	search := cheapestNodeSearch{victimSearch: s, requiresPolicyAdmission: true, queue: make(nodeCostHeap, 0, len(nodeIndexes))}
	search.hasPreemptSteps = s.currentPreemptorAttempt.hasPreemptSteps()
	if !search.hasPreemptSteps && !search.tryInitAdmissionCandidatesAndLowerBound() {
		return nil
	}
	search.findNodeVictims = func(nodeIndex int, exclusiveCostLimit *preemption.Cost) preemption.Result {
		plan := search.findVerifiedPlanForNode(nodeIndex, exclusiveCostLimit)
		if plan == nil {
			return preemption.Result{}
		}
		best = plan
		return plan.Result
	}
	for rank, nodeIndex := range nodeIndexes {
		if s.cluster.NodeAt(nodeIndex).name == s.preemptors[0].Object.Status.NominatedNodeName {
			rank = -1 // its own terminating victims are preferred to others
		}
		search.enqueueNodeIfPreemptionMayHelp(nodeIndex, rank)
	}
	search.popCheapestNode(maxDryRuns)
	if s.ctx.Err() != nil {
		return nil
	}
	return best
}

// tryInitAdmissionCandidatesAndLowerBound sets admissionVictimCandidates and admissionCostLowerBound. It
// returns false if the policy rejects the pod regardless of evictions.
func (s *cheapestNodeSearch) tryInitAdmissionCandidatesAndLowerBound() bool {
	if s.selection.AdmitsPreemptorAfterEvicting(nil) {
		return true
	}
	s.admissionVictimCandidates = s.listAdmissionVictimCandidates()
	if len(s.admissionVictimCandidates) <= preemption.MaxCandidatesForExactSearch {
		result := s.selection.FindCheapestVictims(&preemption.NodeProblem{Candidates: preemption.NewCandidates(s.admissionVictimCandidates)}, preemption.Query{PreemptorCount: 1, RequiresPolicyAdmission: true})
		s.admissionCostLowerBound = result.Cost
		return result.IsFound
	}
	result := s.selection.ExtendVictimsForAdmission(nil, s.admissionVictimCandidates)
	s.admissionVictimCandidates, s.admissionCostLowerBound = s.addCheapestNonDependencyVictims(result.Units, s.admissionVictimCandidates), result.Cost
	s.isApproximate = true
	return result.IsFound
}

// findVerifiedPlanForNode returns a verified plan for one node that costs less than exclusiveCostLimit, or nil.
func (s *cheapestNodeSearch) findVerifiedPlanForNode(nodeIndex int, exclusiveCostLimit *preemption.Cost) *verifiedPreemptionPlan {
	if s.hasPreemptSteps {
		if plan := s.planFromPreemptSteps(nodeIndex); plan != nil {
			if exclusiveCostLimit != nil && plan.Cost.Compare(*exclusiveCostLimit) >= 0 {
				return nil
			}
			return plan
		}
	}
	problem := s.newNodeProblem(nodeIndex)
	if problem == nil {
		return nil
	}
	var plan *verifiedPreemptionPlan
	result := s.findVictimsWithDryRuns(problem, exclusiveCostLimit, false)
	if result.IsFound {
		plan = s.verifyPlan(result, []int{nodeIndex}, nil)
	}
	// Without dependencies the first search is exact, unless its result fails verification.
	if !s.markDependencies(problem) && (plan != nil || !result.IsFound) {
		return plan
	}
	if plan != nil {
		exclusiveCostLimit = &plan.Cost
	}
	if result = s.findVictimsWithDryRuns(problem, exclusiveCostLimit, true); result.IsFound {
		return cmp.Or(s.verifyPlan(result, []int{nodeIndex}, nil), plan)
	}
	return plan
}

// planFromPreemptSteps returns the first valid result of a rule's Preempt step, or nil.
func (s *cheapestNodeSearch) planFromPreemptSteps(nodeIndex int) *verifiedPreemptionPlan {
	node := s.cluster.NodeAt(nodeIndex)
	if _, rejection := s.currentPreemptorAttempt.Filter(node); rejection.Unresolvable {
		return nil
	}
	for i := range s.currentPreemptorAttempt.steps {
		preempt := s.currentPreemptorAttempt.steps[i].Preempt
		if preempt == nil {
			continue
		}
		s.dryRunCount++
		s.reusableTrial.removedPods.SetRemovedItems(nil)
		s.reusableTrial.Node, s.reusableTrial.hasReachedSearchLimit = node, false
		proposedVictims := preempt(s.reusableTrial)
		s.unitBuilder.ClearCache()
		if len(proposedVictims) == 0 || s.reusableTrial.hasReachedSearchLimit || slices.ContainsFunc(proposedVictims, func(pod *Pod) bool { return !s.isEvictable(pod) }) {
			continue
		}
		victims := make([]preemption.Victim, len(proposedVictims))
		for j, pod := range proposedVictims {
			victims[j] = s.newVictim(pod)
		}
		if result := s.unitBuilder.FindUnitsContainingVictims(victims); result.IsFound {
			if plan := s.cloneWithoutPolicy().verifyPlan(result, []int{nodeIndex}, nil); plan != nil {
				return plan
			}
		}
	}
	return nil
}

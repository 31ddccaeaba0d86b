package placement

import (
	"unique"

	"github.com/kallot/kallot/internal/preemption"
)

// A costEstimator computes lower bounds of the cost of nodes, for one victimSearch. It allocates
// only to fill a cache.
type costEstimator struct {
	// These describe the current node.
	node                         *Node
	exceededCapacities           []*CapacityCondition // those with a shortfall
	shortfallByCapacity          []int64              // by capacity, without the terminating pods
	remainingShortfallByCapacity []int64
	victimCandidates             []*rankedPod // the running pods that may be victims, the cheapest first

	estimatesByTierKey map[unique.Handle[string]]tierEstimate
}

// A tierEstimate is a result of VictimPolicy.EstimateTier.
type tierEstimate struct {
	tier          int
	mayBeEligible bool
}

// computeCostLowerBound returns false if the pods that may be victims do not cover the node's
// shortfalls.
//
// The cheapest pods that cover them give the lowest possible priority and age. The largest
// pod of at most that priority gives the lowest possible count.
func (e *costEstimator) computeCostLowerBound(s *victimSearch, nodeIndex int) (cost preemption.Cost, canCoverShortfalls bool) {
	e.node = s.currentPreemptorAttempt.Cluster.NodeAt(nodeIndex)
	inexpensiveCapacities, hasOmittedSteps := s.listCapacitiesOfSteps(e.node, false)
	cost, canCoverShortfalls = e.computeCostLowerBoundForCapacities(s, inexpensiveCapacities)
	if canCoverShortfalls && hasOmittedSteps {
		return e.computeCostLowerBoundForCapacities(s, s.listCapacities(e.node))
	}
	return cost, canCoverShortfalls
}

// computeCostLowerBoundForCapacities is computeCostLowerBound for some capacities of e.node.
func (e *costEstimator) computeCostLowerBoundForCapacities(s *victimSearch, capacities []CapacityCondition) (cost preemption.Cost, canCoverShortfalls bool) {
	e.collectShortfalls(capacities)
	if len(e.exceededCapacities) == 0 {
		return cost, true
	}
	lowestTier, isCovered := e.collectCandidates(s)
	if isCovered {
		return cost, true
	}
	e.remainingShortfallByCapacity = append(e.remainingShortfallByCapacity[:0], e.shortfallByCapacity...)
	for i, candidate := range e.victimCandidates {
		if !e.subtractUsage(e.remainingShortfallByCapacity, candidate) {
			continue
		}
		cost = preemption.NewPodCost(candidate.effectivePriority, candidate.ageRank)
		cost.MaxPolicyTier = lowestTier
		if i > 0 {
			cost.PodCount = e.computeMinVictimCount(candidate.effectivePriority)
		}
		return cost, true
	}
	return cost, false
}

func (e *costEstimator) collectShortfalls(capacities []CapacityCondition) {
	e.exceededCapacities, e.shortfallByCapacity = e.exceededCapacities[:0], e.shortfallByCapacity[:0]
	for i := range capacities {
		if capacity := &capacities[i]; capacity.Free < capacity.Request {
			e.exceededCapacities = append(e.exceededCapacities, capacity)
			e.shortfallByCapacity = append(e.shortfallByCapacity, capacity.getShortfall())
		}
	}
}

// collectCandidates sets e.victimCandidates, and subtracts the terminating pods from e.shortfallByCapacity.
func (e *costEstimator) collectCandidates(s *victimSearch) (lowestTier int, isCoveredByTerminatingPods bool) {
	e.victimCandidates = e.victimCandidates[:0]
	lowestTier = preemption.HighestTier
	pods := s.getOrBuildRankedPods(e.node)
	var estimate tierEstimate
	for i := range pods {
		pod := &pods[i]
		switch {
		case s.policy == nil:
			estimate.mayBeEligible = pod.effectivePriority < s.minPreemptorPriority
		case i == 0 || pod.evictionTierKey != pods[i-1].evictionTierKey || !pod.hasEvictionTierKey():
			estimate = e.estimateTier(s.policy, pod)
		}
		switch {
		case !estimate.mayBeEligible:
		case pod.isTerminating:
			isCoveredByTerminatingPods = e.subtractUsage(e.shortfallByCapacity, pod)
		default:
			lowestTier = min(lowestTier, estimate.tier)
			e.victimCandidates = append(e.victimCandidates, pod)
		}
	}
	return lowestTier, isCoveredByTerminatingPods
}

func (e *costEstimator) estimateTier(policy VictimPolicy, pod *rankedPod) tierEstimate {
	estimate, ok := e.estimatesByTierKey[pod.evictionTierKey]
	if ok {
		return estimate
	}
	estimate.tier, estimate.mayBeEligible = policy.EstimateTier(e.node.pods[pod.indexInNode].Object, pod.effectivePriority)
	if e.estimatesByTierKey == nil {
		e.estimatesByTierKey = map[unique.Handle[string]]tierEstimate{}
	}
	if pod.hasEvictionTierKey() {
		e.estimatesByTierKey[pod.evictionTierKey] = estimate
	}
	return estimate
}

func (e *costEstimator) subtractUsage(shortfalls []int64, pod *rankedPod) (areShortfallsCovered bool) {
	areShortfallsCovered = true
	for i := range shortfalls {
		shortfalls[i] = max(shortfalls[i]-pod.getUsage(e.exceededCapacities[i], e.node), 0)
		areShortfallsCovered = areShortfallsCovered && shortfalls[i] == 0
	}
	return areShortfallsCovered
}

// computeMinVictimCount returns a lower bound of the pods of at most maxPriority that cover e.shortfallByCapacity.
func (e *costEstimator) computeMinVictimCount(maxPriority int32) int {
	count := int64(1)
	for i, shortfall := range e.shortfallByCapacity {
		var maxUsage int64
		for _, candidate := range e.victimCandidates {
			if candidate.effectivePriority <= maxPriority {
				maxUsage = max(maxUsage, candidate.getUsage(e.exceededCapacities[i], e.node))
			}
		}
		if shortfall > 0 {
			count = max(count, (shortfall-1)/maxUsage+1)
		}
	}
	return int(count)
}

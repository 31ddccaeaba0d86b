package preemption

import (
	"math"
	"slices"

	"github.com/kallot/kallot/internal/checked"
)

// A CapacityConstraint is a necessary condition for copies of the preemptor on a node: Free plus
// what the victims free must cover Request for each copy. Request is positive.
type CapacityConstraint struct{ Request, Free int64 }

// A Candidate is a unit whose eviction may help on one node.
type Candidate struct {
	*EvictionUnit
	// MaxFreedByCapacity has, for each CapacityConstraint of the node, an upper bound of what the unit frees.
	MaxFreedByCapacity []int64
	// IsPreemptorDependency is true if evicting the unit may turn NodeProblem.FitsAfterEvicting from true into false.
	IsPreemptorDependency bool

	policyTier int
}

// NewCandidates returns units as candidates for a node without capacities.
func NewCandidates(units []*EvictionUnit) []Candidate {
	candidates := make([]Candidate, len(units))
	for i, unit := range units {
		candidates[i].EvictionUnit = unit
	}
	return candidates
}

// A NodeProblem is the victim selection problem of one node.
type NodeProblem struct {
	Capacities []CapacityConstraint
	Candidates []Candidate
	// FitsAfterEvicting is a dry run. It reports whether copies of the preemptor fit without victims,
	// which may overlap. A further victim must not turn true into false, unless it is a
	// dependency. It is called only if the capacities suffice. Nil means that they decide alone.
	FitsAfterEvicting func(victims []*EvictionUnit, copyCount int) bool
}

// computeShortfalls returns what victims must free of each capacity.
func (n *NodeProblem) computeShortfalls(preemptorCount int) []int64 {
	shortfalls := make([]int64, len(n.Capacities))
	for i, capacity := range n.Capacities {
		needed := int64(math.MaxInt64)
		if capacity.Request <= math.MaxInt64/int64(preemptorCount) {
			needed = capacity.Request * int64(preemptorCount)
		}
		shortfalls[i] = max(checked.SaturatingAdd(needed, -capacity.Free), 0)
	}
	return shortfalls
}

// countFittingPreemptors returns how many copies fit, at most limit, without the candidates for
// which isEvicted returns true.
func (n *NodeProblem) countFittingPreemptors(limit int, isEvicted func(Candidate) bool) int {
	var victims []*EvictionUnit
	var buffer [8]int64
	freedByCapacity := append(buffer[:0], make([]int64, len(n.Capacities))...)
	for _, candidate := range n.Candidates {
		if !isEvicted(candidate) {
			continue
		}
		if n.FitsAfterEvicting != nil {
			victims = append(victims, candidate.EvictionUnit)
		}
		for i, amount := range candidate.MaxFreedByCapacity {
			freedByCapacity[i] = checked.SaturatingAdd(freedByCapacity[i], amount)
		}
	}
	for i, capacity := range n.Capacities {
		limit = int(min(int64(limit), max(checked.SaturatingAdd(capacity.Free, freedByCapacity[i]), 0)/capacity.Request))
	}
	if n.FitsAfterEvicting == nil || limit == 0 || n.FitsAfterEvicting(victims, limit) {
		return limit
	}
	fitting, failing := 0, limit
	for failing-fitting > 1 {
		if middle := (fitting + failing) / 2; n.FitsAfterEvicting(victims, middle) {
			fitting = middle
		} else {
			failing = middle
		}
	}
	return fitting
}

// findScarcestCapacity returns the index of the capacity that allows the fewest copies, or -1.
func (n *NodeProblem) findScarcestCapacity() int {
	getSlots := func(i int) float64 { return float64(n.Capacities[i].Free) / float64(n.Capacities[i].Request) }
	scarcest := -1
	for i := range n.Capacities {
		if scarcest < 0 || getSlots(i) < getSlots(scarcest) {
			scarcest = i
		}
	}
	return scarcest
}

// A Query requests the cheapest victims on a node.
type Query struct {
	// PreemptorCount is how many copies of the preemptor must fit. It is at least 1.
	PreemptorCount int
	// ExclusiveCostUpperBound, unless nil, excludes the results that cost as much or more.
	ExclusiveCostUpperBound *Cost
	// RequiresPolicyAdmission makes Policy.AdmitsPreemptor a condition.
	RequiresPolicyAdmission bool
	// AcceptsFirstResult skips the proof of optimality.
	AcceptsFirstResult bool

	// maxTierAndPriority, unless nil, has the highest MaxPolicyTier and MaxPriorityRank allowed.
	// Results count as having them, since the victims on other nodes do.
	maxTierAndPriority *Cost
}

// A Result is a set of victims. None of them can be reprieved.
type Result struct {
	Units []*EvictionUnit
	Cost  Cost
	// IsFound is false if there is no such set.
	IsFound bool
	// IsApproximate is true if the search ended at a limit, so that a cheaper set may exist.
	IsApproximate bool
}

const (
	// MaxCandidatesForExactSearch is the number of candidates up to which a search has no limit.
	MaxCandidatesForExactSearch = 12
	// maxDisjointVictimSets limits the initial results of a search with more candidates. It
	// is enough for one on each GPU of a node.
	maxDisjointVictimSets = 16
)

// FindCheapestVictims returns the cheapest victims on node, in addition to the selection. The
// candidates that the selection contains count as evicted. The selection is unchanged.
func (s *Selection) FindCheapestVictims(node *NodeProblem, query Query) Result {
	search := nodeSearch{selection: s, node: node, query: query, initialShortfallByCapacity: node.computeShortfalls(query.PreemptorCount)}
	var running, terminating []Candidate
	running = make([]Candidate, 0, len(node.Candidates))
	for _, candidate := range node.Candidates {
		switch {
		case s.ContainsUnitOrItsWholeGang(candidate.EvictionUnit):
			search.assumeEvicted(candidate)
		case candidate.IsTerminating():
			terminating = append(terminating, candidate)
		case query.maxTierAndPriority == nil || candidate.costWithoutBudgetsOrTier.MaxPriorityRank <= query.maxTierAndPriority.MaxPriorityRank:
			running = append(running, candidate)
		}
	}
	withoutTerminating := search
	withoutTerminating.initialShortfallByCapacity = slices.Clone(search.initialShortfallByCapacity)
	terminating = s.filterAndSortCandidates(terminating)
	for _, candidate := range terminating {
		search.assumeEvicted(candidate)
		s.policy.Evict(candidate.EvictionUnit)
	}
	search.findBestVictims(s.filterAndSortCandidates(running))
	for _, candidate := range terminating {
		s.policy.Restore(candidate.EvictionUnit)
	}

	result := Result{Cost: search.bestCost, IsFound: search.isFound, IsApproximate: search.isApproximate}
	if !result.IsFound {
		return result
	}
	victims := search.bestVictims
	if search.isApproximate {
		victims = withoutTerminating.reprieveVictims(slices.Concat(victims, terminating), 0)
	} else if len(terminating) > 0 {
		slices.Reverse(terminating)
		victims = withoutTerminating.reprieveVictims(slices.Concat(victims, terminating), len(victims))
	}
	result.Units = appendUnits(nil, victims)
	if search.isApproximate {
		result.Cost, _ = s.EvaluateEviction(result.Units)
		result.Cost = search.getInitialCost().Plus(result.Cost)
	}
	return result
}

func appendUnits(units []*EvictionUnit, candidates []Candidate) []*EvictionUnit {
	units = slices.Grow(units, len(candidates))
	for _, candidate := range candidates {
		units = append(units, candidate.EvictionUnit)
	}
	return units
}

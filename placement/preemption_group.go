package placement

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/kallot/kallot/internal/preemption"
)

// maxCandidateNodesForDryRuns is the length of domainSearch.nodeProblems up to which all of those nodes
// are searched with dry runs, if their capacities prove not to be sufficient.
const maxCandidateNodesForDryRuns = 64

// A domainSearch finds the victims for all preemptors in one domain. It tries these methods,
// of which the first usually suffices:
//
//  1. Combine the slots that the nodes' capacities allow. That needs no dry run, and its cost
//     is a lower bound.
//  2. Combine the slots that dry runs confirm.
//  3. Place the members one by one, which handles any rule and any mix of shapes.
//
// If none finds a plan in any domain, a wholeGroupVictimSearch follows.
type domainSearch struct {
	*victimSearch
	nodeDomain
	allPreemptorsHaveSameShape bool
	nodeProblems               []*nodePreemptionProblem // for preemptors[0], on the nodes that preemption can make feasible
	solverNodeProblems         []*preemption.NodeProblem
	capacityOnlySearchResult   preemption.MultiNodeResult // of the first method
}

// findCheapestPlanInDomains returns the cheapest plan, or nil.
func (s *victimSearch) findCheapestPlanInDomains(domains []nodeDomain) (best *verifiedPreemptionPlan) {
	hasOneShape := !slices.ContainsFunc(s.preemptors[1:], func(pod *Pod) bool { return !haveSameShape(pod, s.preemptors[0]) })
	var admissionVictimCandidates []*VictimUnit
	if len(s.preemptors) > 1 {
		admissionVictimCandidates = s.listAdmissionVictimCandidates()
		if !s.selection.AdmitsPreemptorAfterEvicting(admissionVictimCandidates) {
			return nil
		}
		s.currentPreemptorAttempt = s.waiveInterMemberRejections(s.currentPreemptorAttempt)
	}
	var searches []*domainSearch
	for _, domain := range domains {
		d := &domainSearch{victimSearch: s, nodeDomain: domain, allPreemptorsHaveSameShape: hasOneShape}
		if len(s.preemptors) == 1 || d.tryCapacityOnlySearch(admissionVictimCandidates) {
			searches = append(searches, d)
		}
	}
	slices.SortStableFunc(searches, func(a, b *domainSearch) int {
		return compareDomainCosts(a.getCostLowerBound(), a.nodeDomain, b.getCostLowerBound(), b.nodeDomain)
	})
	var bestDomain nodeDomain
	for _, d := range searches {
		if s.ctx.Err() != nil || best != nil && compareDomainCosts(d.getCostLowerBound(), d.nodeDomain, best.Cost, bestDomain) > 0 {
			break
		}
		if plan := d.findCheapestPlanInDomain(admissionVictimCandidates); plan != nil && (best == nil || compareDomainCosts(plan.Cost, d.nodeDomain, best.Cost, bestDomain) < 0) {
			best, bestDomain = plan, d.nodeDomain
			best.domainIndex = d.indexInOptions
		}
	}
	if best == nil && len(s.preemptors) > 1 {
		return s.planByGroupDryRuns(searches, admissionVictimCandidates)
	}
	return best
}

// compareDomainCosts ranks the topology cost before the age of the victims.
func compareDomainCosts(costA preemption.Cost, a nodeDomain, costB preemption.Cost, b nodeDomain) int {
	ageOrder := cmp.Compare(costA.AgeRank, costB.AgeRank)
	costA.AgeRank, costB.AgeRank = 0, 0
	return cmp.Or(costA.Compare(costB), cmp.Compare(a.topologyCost, b.topologyCost), ageOrder, cmp.Compare(a.indexInOptions, b.indexInOptions))
}

// haveSameShape reports whether two members are likely to fit the same nodes equally often.
// The verification of a plan corrects a wrong guess.
func haveSameShape(a, b *Pod) bool {
	x, y := &a.Object.Spec, &b.Object.Spec
	return slices.Equal(a.requests, b.requests) && slices.Equal(a.hostPorts, b.hostPorts) && maps.Equal(x.NodeSelector, y.NodeSelector) &&
		x.NodeName == y.NodeName && reflect.DeepEqual(x.Affinity, y.Affinity) && reflect.DeepEqual(x.Tolerations, y.Tolerations) &&
		reflect.DeepEqual(x.ResourceClaims, y.ResourceClaims)
}

func (d *domainSearch) getCostLowerBound() preemption.Cost {
	if d.capacityOnlySearchResult.IsFound && !d.capacityOnlySearchResult.HasCrossNodeConflict {
		return d.capacityOnlySearchResult.Cost
	}
	return preemption.Cost{}
}

// countMembersWithFirstShape returns how many members have the shape of preemptors[0].
func (d *domainSearch) countMembersWithFirstShape() (count int) {
	if d.allPreemptorsHaveSameShape {
		return len(d.preemptors)
	}
	for _, pod := range d.preemptors {
		if haveSameShape(pod, d.preemptors[0]) {
			count++
		}
	}
	return count
}

// tryCapacityOnlySearch applies the first method. It returns false if the capacities prove that
// preemption does not help.
func (d *domainSearch) tryCapacityOnlySearch(admissionVictimCandidates []*VictimUnit) bool {
	for _, index := range d.nodeIndexes {
		if problem := d.newNodeProblem(index); problem != nil {
			d.nodeProblems = append(d.nodeProblems, problem)
			d.solverNodeProblems = append(d.solverNodeProblems, &problem.NodeProblem)
		}
	}
	if !d.selection.FitsWithAllEligibleCandidatesEvicted(d.solverNodeProblems, d.countMembersWithFirstShape()) {
		return false
	}
	if d.allPreemptorsHaveSameShape {
		d.capacityOnlySearchResult = d.findMultiNodeVictims(admissionVictimCandidates)
		return d.capacityOnlySearchResult.IsFound || d.capacityOnlySearchResult.IsApproximate
	}
	return true
}

func (d *domainSearch) findMultiNodeVictims(admissionVictimCandidates []*VictimUnit) preemption.MultiNodeResult {
	result := d.selection.FindCheapestMultiNodeVictims(d.solverNodeProblems, len(d.preemptors), admissionVictimCandidates)
	d.hasReachedSearchLimit = d.hasReachedSearchLimit || result.HasReachedStepLimit
	return result
}

func (d *domainSearch) findCheapestPlanInDomain(admissionVictimCandidates []*VictimUnit) *verifiedPreemptionPlan {
	if len(d.preemptors) == 1 {
		return d.findCheapestSinglePodPlan(d.nodeIndexes)
	}
	result, plan := d.capacityOnlySearchResult, d.assignSlotsAndVerifyPlan(d.capacityOnlySearchResult.Result)
	if plan == nil && result.IsFound && len(d.nodeProblems) <= maxCandidateNodesForDryRuns {
		for _, problem := range d.nodeProblems {
			d.enableDryRuns(problem, false)
		}
		result = d.findMultiNodeVictims(admissionVictimCandidates)
		plan = d.assignSlotsAndVerifyPlan(result.Result)
	}
	if plan != nil && !result.HasCrossNodeConflict {
		return plan
	}
	if other := d.planMembersSequentially(admissionVictimCandidates); other != nil && (plan == nil || other.Cost.Compare(plan.Cost) < 0) {
		return other
	}
	return plan
}

// assignSlotsAndVerifyPlan assigns the members to the slots that result leaves, and verifies that. It
// takes one slot from each node in turn, which suits spread constraints.
func (d *domainSearch) assignSlotsAndVerifyPlan(result preemption.Result) *verifiedPreemptionPlan {
	if !result.IsFound {
		return nil
	}
	var nodeIndexByPreemptor, nodeIndexesWithSlots []int
	slotCounts := preemption.CountFittingPreemptorsPerNode(d.solverNodeProblems, result.Units, len(d.preemptors))
	for round := 0; round < len(d.preemptors) && len(nodeIndexByPreemptor) < len(d.preemptors); round++ {
		for i, count := range slotCounts {
			if count > round {
				nodeIndexByPreemptor = append(nodeIndexByPreemptor, d.nodeProblems[i].nodeIndex)
			}
		}
		if round == 0 {
			nodeIndexesWithSlots = slices.Clone(nodeIndexByPreemptor)
		}
	}
	if len(nodeIndexByPreemptor) < len(d.preemptors) {
		return nil
	}
	return d.verifyPlan(result, nodeIndexByPreemptor[:len(d.preemptors)], nodeIndexesWithSlots)
}

package placement

import (
	"reflect"
	"slices"
	"sort"

	"github.com/kallot/kallot/internal/preemption"
)

// groupDryRunCostLimit limits the wholeGroupVictimSearches of one decision, in the unit of
// backtrackingCostLimit. An eviction costs as much as a reservation.
const groupDryRunCostLimit = 1 << 19

// A wholeGroupVictimSearch finds victims for a gang whose members cannot be placed one by one,
// because they differ or depend on other pods. Its dry run is the placement of the whole group.
type wholeGroupVictimSearch struct {
	*domainSearch
	*groupDryRunSharedState
	victimCandidatesForAdmission []*VictimUnit
	// candidates has each unit once, and candidateUnitsByNodeIndex has those of each node that a member may use.
	candidates                []preemption.Candidate
	candidateUnitsByNodeIndex map[int][]*VictimUnit
}

// groupDryRunSharedState is shared by the searches of all domains.
type groupDryRunSharedState struct {
	constraints                  *GroupConstraints
	memberSetsWithSameCandidates [][]*Pod
	slotCache                    slotCache
	accumulatedDryRunCost        int
}

// A groupDryRunResult is a plan whose victims the policy and the gangs may not allow.
type groupDryRunResult struct {
	*verifiedPreemptionPlan
	memberOrder []int // omits the members without a node
}

// planByGroupDryRuns returns the cheapest plan that it finds in one of domains, or nil.
func (s *victimSearch) planByGroupDryRuns(domains []*domainSearch, admissionVictimCandidates []*VictimUnit) (best *verifiedPreemptionPlan) {
	if len(domains) == 0 || areAllReplicas(s.preemptors) && !s.currentPreemptorAttempt.mayDependOnPods() {
		return nil
	}
	state := &groupDryRunSharedState{memberSetsWithSameCandidates: groupPodsByVictimCandidates(s.preemptors)}
	pending := slices.Concat(state.memberSetsWithSameCandidates...)
	state.constraints = &GroupConstraints{Pending: pending, Root: &Subgroup{Pending: pending, MinCount: len(pending)}}
	var bestDomain nodeDomain
	for _, d := range domains {
		f := &wholeGroupVictimSearch{domainSearch: d, groupDryRunSharedState: state, victimCandidatesForAdmission: admissionVictimCandidates}
		if s.ctx.Err() != nil || best != nil && state.accumulatedDryRunCost > groupDryRunCostLimit || !f.tryCollectCandidates(true) {
			continue
		}
		if plan := f.findPlan(); plan != nil && (best == nil || compareDomainCosts(plan.Cost, d.nodeDomain, best.Cost, bestDomain) < 0) {
			best, bestDomain = plan, d.nodeDomain
			best.domainIndex, best.IsApproximate = d.indexInOptions, true
		}
	}
	return best
}

// groupPodsByVictimCandidates divides pods into sets that have the same candidates. It ignores annotations,
// which often differ for every member.
func groupPodsByVictimCandidates(pods []*Pod) (sets [][]*Pod) {
	for _, pod := range pods {
		index := slices.IndexFunc(sets, func(set []*Pod) bool {
			x, y := pod.Object, set[0].Object
			return haveSameShape(pod, set[0]) && x.Namespace == y.Namespace && equalExceptPodNameAndIndex(x.Labels, y.Labels) &&
				reflect.DeepEqual(x.Spec.TopologySpreadConstraints, y.Spec.TopologySpreadConstraints)
		})
		if index < 0 {
			index = len(sets)
			sets = append(sets, nil)
		}
		sets[index] = append(sets[index], pod)
	}
	return sets
}

// tryCollectCandidates returns false if a member is invalid, or if areAllMembersRequired is true and
// one of memberSetsWithSameCandidates has too few slots without every eligible unit.
func (f *wholeGroupVictimSearch) tryCollectCandidates(areAllMembersRequired bool) bool {
	defer func(attempt *Attempt) { f.currentPreemptorAttempt = attempt }(f.currentPreemptorAttempt)
	f.candidateUnitsByNodeIndex = map[int][]*VictimUnit{}
	attempts := make([]*Attempt, len(f.memberSetsWithSameCandidates))
	for i, members := range f.memberSetsWithSameCandidates {
		attempts[i] = new(Attempt)
		if f.prepareAttempt(f.cluster, members[0], nil, attempts[i]) != nil {
			return false
		}
		f.currentPreemptorAttempt = f.waiveInterMemberRejections(attempts[i])
		if nodeProblems := f.buildNodeProblemsAndRecordUnits(); areAllMembersRequired && !f.selection.FitsWithAllEligibleCandidatesEvicted(nodeProblems, len(members)) {
			return false
		}
	}
	f.candidates = preemption.NewCandidates(f.listDistinctUnits(f.nodeIndexes, f.victimCandidatesForAdmission))
	for _, f.currentPreemptorAttempt = range attempts {
		for i := 0; i < len(f.candidates) && f.currentPreemptorAttempt.mayDependOnPods(); i++ {
			f.candidates[i].IsPreemptorDependency = f.candidates[i].IsPreemptorDependency || f.isPreemptorDependency(f.candidates[i].EvictionUnit, nil)
		}
	}
	return true
}

// buildNodeProblemsAndRecordUnits returns the problems for f.currentPreemptorAttempt, and adds their units to f.candidateUnitsByNodeIndex.
func (f *wholeGroupVictimSearch) buildNodeProblemsAndRecordUnits() (nodeProblems []*preemption.NodeProblem) {
	for _, index := range f.nodeIndexes {
		problem := f.newNodeProblem(index)
		if problem == nil {
			continue
		}
		nodeProblems = append(nodeProblems, &problem.NodeProblem)
		units := append(f.candidateUnitsByNodeIndex[index], f.listInterPodBlockerUnits(f.cluster.NodeAt(index))...)
		for _, candidate := range problem.Candidates {
			units = append(units, candidate.EvictionUnit)
		}
		f.candidateUnitsByNodeIndex[index] = removeDuplicateUnits(units)
	}
	return nodeProblems
}

// listInterPodBlockerUnits returns the blockers of the rules whose results the members change for each other.
func (f *wholeGroupVictimSearch) listInterPodBlockerUnits(node *Node) []*VictimUnit {
	var victims []preemption.Victim
	for i := range f.currentPreemptorAttempt.steps {
		if step := &f.currentPreemptorAttempt.steps[i]; step.FilterRequiresPod != nil && step.BlockersOnOtherNodes != nil {
			for _, pod := range step.BlockersOnOtherNodes(node) {
				victims = append(victims, f.newVictim(pod))
			}
		}
	}
	if len(victims) == 0 {
		return nil
	}
	return f.unitBuilder.ListUnits(victims)
}

// listDistinctUnits returns the distinct units of the nodes and of additionalUnits.
func (f *wholeGroupVictimSearch) listDistinctUnits(nodeIndexes []int, additionalUnits []*VictimUnit) []*VictimUnit {
	var units []*VictimUnit
	for _, index := range nodeIndexes {
		units = append(units, f.candidateUnitsByNodeIndex[index]...)
	}
	return removeDuplicateUnits(append(units, additionalUnits...))
}

func removeDuplicateUnits(units []*VictimUnit) []*VictimUnit {
	isListed := make(map[*VictimUnit]bool, len(units))
	return slices.DeleteFunc(units, func(unit *VictimUnit) bool {
		wasListed := isListed[unit]
		isListed[unit] = true
		return wasListed
	})
}

// findPlan selects the nodes with the cheapest units removed, and then the victims for those
// nodes. If that fails, it searches the subsets of all candidates.
func (f *wholeGroupVictimSearch) findPlan() *verifiedPreemptionPlan {
	units, firstDependencyIndex := f.selection.ListEligibleUnitsByCost(f.candidates)
	hasDependencies := firstDependencyIndex < len(units)
	if !hasDependencies && areAllReplicas(f.preemptors) {
		return nil // the slots of replicas have decided
	}
	evictionPrefix, dryRunResult := f.findShortestEvictionPrefix(units, firstDependencyIndex)
	if dryRunResult == nil && !hasDependencies {
		return nil
	}
	if dryRunResult != nil {
		if plan, _ := f.planMembersInOrder(dryRunResult.memberOrder, dryRunResult.nodeIndexByPreemptor, f.victimCandidatesForAdmission); plan != nil {
			return plan
		}
	}
	plan := f.searchVictimSubsets(len(units))
	if plan == nil && dryRunResult != nil {
		plan = f.planEvictionsOnlyOnNodes(dryRunResult.nodeIndexByPreemptor, evictionPrefix)
	}
	if plan == nil {
		return nil
	}
	return f.reprieveVictims(plan)
}

// findShortestEvictionPrefix returns the shortest prefix of units, the result of ListEligibleUnitsByCost,
// whose eviction lets the group start, and its placement. Both are nil if it finds none.
func (f *wholeGroupVictimSearch) findShortestEvictionPrefix(units []*VictimUnit, firstDependencyIndex int) (prefix []*VictimUnit, prefixResult *groupDryRunResult) {
	prefix = units[:firstDependencyIndex]
	prefixResult = f.evictUnitsAndPlaceMembers(prefix)
	if prefixResult == nil && firstDependencyIndex < len(units) {
		prefix, prefixResult = units, f.evictUnitsAndPlaceMembers(units)
	}
	if prefixResult == nil {
		return nil, nil
	}
	units = prefix
	sort.Search(len(units), func(length int) bool {
		if f.accumulatedDryRunCost > groupDryRunCostLimit {
			return false
		}
		dryRunResult := f.evictUnitsAndPlaceMembers(units[:length])
		if dryRunResult != nil {
			prefix, prefixResult = units[:length], dryRunResult
		}
		return dryRunResult != nil
	})
	return prefix, prefixResult
}

// searchVictimSubsets returns a plan whose victims the policy and the gangs allow, or nil.
func (f *wholeGroupVictimSearch) searchVictimSubsets(eligibleUnitCount int) *verifiedPreemptionPlan {
	wholeGroupProblem := preemption.NodeProblem{Candidates: f.candidates, FitsAfterEvicting: func(units []*VictimUnit, _ int) bool {
		return f.accumulatedDryRunCost <= groupDryRunCostLimit && f.evictUnitsAndPlaceMembers(units) != nil
	}}
	result := f.selection.FindCheapestVictims(&wholeGroupProblem, preemption.Query{PreemptorCount: 1, RequiresPolicyAdmission: true, AcceptsFirstResult: eligibleUnitCount > preemption.MaxCandidatesForExactSearch})
	if !result.IsFound && (result.IsApproximate || f.accumulatedDryRunCost > groupDryRunCostLimit) {
		f.hasReachedSearchLimit = true
	}
	return f.verifyVictimsByGroupDryRun(result)
}

// planEvictionsOnlyOnNodes returns the plan that evicts those of evictionPrefix that are candidates on
// nodeIndexes, or nil.
func (f *wholeGroupVictimSearch) planEvictionsOnlyOnNodes(nodeIndexes []int, evictionPrefix []*VictimUnit) *verifiedPreemptionPlan {
	isInPrefix := make(map[*VictimUnit]bool, len(evictionPrefix))
	for _, unit := range evictionPrefix {
		isInPrefix[unit] = true
	}
	units := slices.DeleteFunc(f.listDistinctUnits(nodeIndexes, nil), func(unit *VictimUnit) bool { return !isInPrefix[unit] })
	return f.verifyVictimsByGroupDryRun(f.selection.ExtendVictimsForAdmission(units, f.victimCandidatesForAdmission))
}

func (f *wholeGroupVictimSearch) verifyVictimsByGroupDryRun(result preemption.Result) *verifiedPreemptionPlan {
	if !result.IsFound {
		return nil
	}
	dryRunResult := f.evictUnitsAndPlaceMembers(result.Units)
	if dryRunResult == nil || !f.policyAllowsVictimsAfterPlacement(dryRunResult.forkWithReservedPods, result.Units) {
		return nil
	}
	dryRunResult.Result = result
	return dryRunResult.verifiedPreemptionPlan
}

// evictUnitsAndPlaceMembers evicts units, which may overlap, in a fork. It returns nil unless the group then starts.
func (f *wholeGroupVictimSearch) evictUnitsAndPlaceMembers(units []*VictimUnit) *groupDryRunResult {
	victims, fork := slices.Compact(f.listVictims(units)), f.cluster.Fork()
	for _, victim := range victims {
		fork.evictPod(victim)
	}
	planner := newGroupPlanner(f.ctx, fork, &f.slotCache, 0, f.constraints)
	planner.allowsJointAllocation = true
	planner.allowsNode = func(node *Node) bool {
		_, isCandidateNode := f.candidateUnitsByNodeIndex[node.index]
		return isCandidateNode
	}
	assignment, err := planner.findAssignment()
	if err != nil {
		f.firstPreemptorAttempt.abortErr.CompareAndSwap(nil, &err)
	}
	f.accumulatedDryRunCost += fork.Len() + reserveCallCost*(len(victims)+len(f.preemptors)+planner.reserveCallCount) + planner.failedBacktrackingCost
	if assignment == nil {
		f.hasReachedSearchLimit = f.hasReachedSearchLimit || planner.hasReachedSearchLimit || planner.isBacktrackingIncomplete()
		return nil
	}
	return f.toDryRunResult(assignment, victims)
}

func (f *wholeGroupVictimSearch) toDryRunResult(assignment *groupAssignment, victims []*Pod) *groupDryRunResult {
	indexesByPod := make(map[*Pod]int, len(f.preemptors))
	for i, pod := range f.preemptors {
		indexesByPod[pod] = i
	}
	dryRunResult := &groupDryRunResult{verifiedPreemptionPlan: &verifiedPreemptionPlan{
		victims: victims, nodeIndexByPreemptor: make([]int, len(f.preemptors)), forkWithReservedPods: assignment.forkWithReservedPods, attempts: make([]*Attempt, len(f.preemptors)),
	}}
	for _, member := range assignment.members {
		i := indexesByPod[member.pod]
		dryRunResult.nodeIndexByPreemptor[i], dryRunResult.attempts[i] = f.cluster.Node(member.nodeName).index, member.attempt
		dryRunResult.memberOrder = append(dryRunResult.memberOrder, i)
	}
	return dryRunResult
}

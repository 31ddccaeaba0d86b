package placement

import (
	"errors"
	"slices"
)

// evictCheapestVictimsAndPrepareAgain evicts the cheapest victims, prepares a again, and returns the node.
func (r *placementRun) evictCheapestVictimsAndPrepareAgain(a *Attempt, result *Result, checkpointBeforeEvictions **Cluster) *Node {
	c, encodeKey := r.cluster, func() string { return a.encodePreemptorKey(false) }
	if hasReachedSearchLimit, isCached := r.podPreemptionFailures.lookUpFailure(encodeKey); isCached {
		a.hasPreemptionHitSearchLimit.Store(hasReachedSearchLimit)
		return nil
	}
	node, victims := a.CheapestEviction(r.ctx, r.options.allowsNode)
	if node == nil {
		if !r.options.NoCache {
			r.podPreemptionFailures.recordFailure(encodeKey(), a.hasPreemptionHitSearchLimit.Load())
		}
		return nil
	}
	if *checkpointBeforeEvictions == nil {
		*checkpointBeforeEvictions = c.Fork()
	}
	for _, victim := range victims {
		c.evictPod(victim)
		result.Victims = append(result.Victims, victim.Object)
	}
	r.clearCachedFailures()
	a.Abort(c.prepareAttempt(r.ctx, a.Pod, a))
	a.addNominatedPodFilters(r.ctx)
	return c.NodeAt(node.index)
}

// placeGroupMinimumWithPreemption is placeGroupMinimum for Options.Preempt. The members that the minimum
// needs preempt together, and the others are then left to preempt individually.
func (r *placementRun) placeGroupMinimumWithPreemption(members []queueEntry) (failure *Refusal, err error) {
	if _, ok := r.cluster.rules[members[0].group.ruleIndex].(GroupConstrainer); !ok {
		_, failure, err = r.placeGroupMinimum(members) // without a known minimum, each member preempts for itself
		return failure, err
	}
	r.options.Preempt = false
	defer func() { r.options.Preempt = true }()
	clusterBeforePlacement := r.cluster.Fork() // a failed attempt leaves a rejection in the ledgers
	firstGroupDomainsIndex := len(r.outcome.Groups)
	planner, failure, err := r.placeGroupMinimum(members)
	skipsPreemption := failure.IsUnknown() && failure.Reason.Unresolvable
	if err == nil && !r.isAnyPlaced(members) && r.ctx.Err() == nil && !skipsPreemption && planner.constraints.Root != nil && !planner.constraints.Rejection.Refused() {
		failure = r.preemptForGroup(clusterBeforePlacement, members, planner, failure)
	}
	if err == nil && failure != nil && r.isAnyPlaced(members) && planner.constraints.RequiresPlan && planner.constraints.Root.hasReachedMinimum() {
		return r.preemptForUnplacedMembers(members, firstGroupDomainsIndex)
	}
	if failure == nil && r.isAnyPlaced(members) {
		for _, e := range members {
			if result := r.getResult(e); result.Refusal != nil {
				result.Refusal = nil
			}
		}
	}
	return failure, err
}

// preemptForUnplacedMembers repeats the attempt for the members of a started group that have no node
// yet, as a scheduler would. r.outcome.Groups[firstGroupDomainsIndex:] has the group's domains so far.
func (r *placementRun) preemptForUnplacedMembers(members []queueEntry, firstGroupDomainsIndex int) (failure *Refusal, err error) {
	unplacedMembers := slices.DeleteFunc(slices.Clone(members), func(e queueEntry) bool { return r.getResult(e).Node != "" })
	if len(unplacedMembers) == 0 {
		return nil, nil
	}
	earlierGroupDomains := slices.Clone(r.outcome.Groups[firstGroupDomainsIndex:])
	r.outcome.Groups = r.outcome.Groups[:firstGroupDomainsIndex]
	failure, err = r.placeGroupMinimumWithPreemption(unplacedMembers)
	for _, earlier := range earlierGroupDomains {
		if !slices.ContainsFunc(r.outcome.Groups[firstGroupDomainsIndex:], func(report GroupDomains) bool { return report.Name == earlier.Name }) {
			r.outcome.Groups = append(r.outcome.Groups, earlier)
		}
	}
	return failure, err
}

// preemptForGroup returns the rejection for the members without a result. Unless the group
// starts, it leaves the cluster unchanged and returns failure. At a search limit it instead clears
// the results, and returns an unknown rejection.
func (r *placementRun) preemptForGroup(clusterBeforePlacement *Cluster, members []queueEntry, planner *groupPlanner, failure *Refusal) *Refusal {
	if !hasOptionalSubgroups(planner.constraints.Root) && r.rejectsGroupRegardlessOfEvictions(members) {
		return failure
	}
	planner.cluster = clusterBeforePlacement
	hasReachedSearchLimit, isCached := r.groupPreemptionFailures.lookUpFailure(planner.encodePreemptorKey)
	if !isCached {
		failure = r.searchAndApplyGroupPlan(members, planner, failure)
		hasReachedSearchLimit = planner.hasReachedSearchLimit
	}
	if hasReachedSearchLimit && !r.isAnyPlaced(members) {
		r.swapResults(members, nil)
		return newSearchLimitRejection(ErrPreemptionUnknown.Error())
	}
	return failure
}

// searchAndApplyGroupPlan returns the rejection for the members without a result, which is failure
// unless the group starts. If it finds no plan, it records that in r.groupPreemptionFailures.
func (r *placementRun) searchAndApplyGroupPlan(members []queueEntry, planner *groupPlanner, failure *Refusal) *Refusal {
	hasFoundPlan := false
	tryApplyPlan := func(plan *verifiedPreemptionPlan) bool {
		hasFoundPlan = true
		rejection, isAnyMemberPlaced := r.applyGroupPlan(members, planner, plan)
		if isAnyMemberPlaced {
			failure = rejection
		}
		return isAnyMemberPlaced
	}
	planner.hasReachedSearchLimit = false
	if planner.hasInterMemberConstraints() {
		planner.proposeVictims(func(victims []*Pod) bool { return tryApplyPlan(&verifiedPreemptionPlan{victims: victims}) })
	} else if plan := planner.planPreemptionForGroupMinimum(); plan != nil {
		tryApplyPlan(plan)
	}
	if !r.isAnyPlaced(members) {
		if plan := planner.planPreemptionByGroupDryRuns(); plan != nil {
			tryApplyPlan(plan)
		}
	}
	if !hasFoundPlan && !r.options.NoCache {
		r.groupPreemptionFailures.recordFailure(planner.encodePreemptorKey(), planner.hasReachedSearchLimit)
	}
	return failure
}

// planPreemptionForGroupMinimum returns a plan for the members of the lowest ranks. If there is none, it tries
// the smallest members among those that preemption can place individually.
func (p *groupPlanner) planPreemptionForGroupMinimum() *verifiedPreemptionPlan {
	root, pending := p.constraints.Root, p.constraints.Pending
	required := listPodsRequiredForMinimum(root, func(pods []*Pod) []*Pod { return pods })
	plan := p.planPreemptionIgnoringTopology(required)
	if plan != nil || len(required) == len(pending) || !slices.ContainsFunc(pending, func(pod *Pod) bool { return !haveSameShape(pod, pending[0]) }) {
		return plan
	}
	var shapeRepresentatives []*Pod
	isPlaceable := map[*Pod]bool{} // by element of shapeRepresentatives
	smallestPlaceablePods := listPodsRequiredForMinimum(root, func(pods []*Pod) (candidates []*Pod) {
		for _, i := range slices.Backward(listIndexesByDescendingSize(pods)) {
			shapeIndex := slices.IndexFunc(shapeRepresentatives, func(other *Pod) bool { return haveSameShape(pods[i], other) })
			if shapeIndex < 0 {
				shapeIndex = len(shapeRepresentatives)
				shapeRepresentatives = append(shapeRepresentatives, pods[i])
				isPlaceable[pods[i]] = p.planPreemptionIgnoringTopology(pods[i:i+1]) != nil
			}
			if isPlaceable[shapeRepresentatives[shapeIndex]] {
				candidates = append(candidates, pods[i])
			}
		}
		return candidates
	})
	if len(smallestPlaceablePods) < len(required) {
		return nil
	}
	return p.planPreemptionIgnoringTopology(smallestPlaceablePods)
}

// planPreemptionIgnoringTopology returns a plan for pods, regardless of topology constraints, or nil.
func (p *groupPlanner) planPreemptionIgnoringTopology(pods []*Pod) *verifiedPreemptionPlan {
	if len(pods) == 0 {
		return nil
	}
	plan, err := p.cluster.planPreemption(p.ctx, pods, PreemptionOptions{Accept: p.allowsNode})
	p.hasReachedSearchLimit = p.hasReachedSearchLimit || errors.Is(err, ErrPreemptionUnknown) // the attempt without preemption has reported any other error
	return plan
}

// rejectsGroupRegardlessOfEvictions reports whether a GroupAdmitter rejects members regardless of evictions.
func (r *placementRun) rejectsGroupRegardlessOfEvictions(members []queueEntry) bool {
	r.options.Preempt = true
	rejection := r.admitGroup(members)
	r.options.Preempt = false
	return rejection != nil
}

// applyGroupPlan evicts the victims and starts the group. If that fails, it changes nothing.
func (r *placementRun) applyGroupPlan(members []queueEntry, planner *groupPlanner, plan *verifiedPreemptionPlan) (failure *Refusal, isAnyMemberPlaced bool) {
	if planner.hasInterMemberConstraints() {
		failure = r.evictVictimsAndReplanGroup(members, plan.victims)
	} else {
		assignment := &groupAssignment{forkWithReservedPods: plan.forkWithReservedPods}
		for _, a := range plan.attempts {
			assignment.members = append(assignment.members, assignedMember{requestMember: &requestMember{groupMember: &groupMember{pod: a.Pod}}, nodeName: a.reservedNodeName, attempt: a})
		}
		failure = r.commitAssignment(members, planner, assignment)
	}
	firstPlacedIndex := slices.IndexFunc(members, func(e queueEntry) bool { return r.getResult(e).Node != "" })
	if firstPlacedIndex >= 0 {
		r.recordVictimsInResults(members[firstPlacedIndex:], plan.victims)
	}
	return failure, firstPlacedIndex >= 0
}

// evictVictimsAndReplanGroup evicts victims, and lets the group's planner select among the freed nodes. It
// reverts the evictions if the group does not start.
func (r *placementRun) evictVictimsAndReplanGroup(members []queueEntry, victims []*Pod) *Refusal {
	checkpoint, previousResults := r.cluster.Fork(), r.swapResults(members, nil)
	for _, victim := range victims {
		r.cluster.evictPod(victim)
	}
	r.clearCachedFailures()
	_, failure, _ := r.placeGroupMinimum(members) // the same group was valid before
	if !r.isAnyPlaced(members) {
		r.restoreClusterFrom(checkpoint)
		r.swapResults(members, previousResults)
	}
	return failure
}

// recordVictimsInResults lists each victim in the result of the first member on its node, or else in
// that of members[0].
func (r *placementRun) recordVictimsInResults(members []queueEntry, victims []*Pod) {
	resultsByNode := make(map[string]*Result, len(members))
	for _, e := range slices.Backward(members) {
		resultsByNode[r.getResult(e).Node] = r.getResult(e)
	}
	for _, victim := range victims {
		result := resultsByNode[victim.nodeName]
		if result == nil {
			result = r.getResult(members[0])
		}
		result.Victims = append(result.Victims, victim.Object)
	}
}

// swapResults replaces the results of members, with empty ones if results is nil, and returns
// the previous ones.
func (r *placementRun) swapResults(members []queueEntry, results []Result) (previousResults []Result) {
	previousResults = make([]Result, len(members))
	for i, e := range members {
		result := r.getResult(e)
		previousResults[i], *result = *result, Result{Pod: result.Pod}
		if results != nil {
			*result = results[i]
		}
	}
	return previousResults
}

// listPodsRequiredForMinimum returns the pending members with which s reaches its minimum. listCandidates
// receives the members of a subgroup by rank, and returns those to use, the preferred one first.
func listPodsRequiredForMinimum(s *Subgroup, listCandidates func([]*Pod) []*Pod) (requiredPods []*Pod) {
	children := s.Children
	if s.MinChildCount > 0 && s.MinChildCount < len(children) {
		children = slices.Clone(children)
		slices.SortStableFunc(children, func(a, b *Subgroup) int {
			return len(listPodsRequiredForMinimum(a, listCandidates)) - len(listPodsRequiredForMinimum(b, listCandidates))
		})
		children = children[:s.MinChildCount]
	}
	for _, child := range children {
		requiredPods = append(requiredPods, listPodsRequiredForMinimum(child, listCandidates)...)
	}
	isRequired := make(map[*Pod]bool, len(requiredPods))
	for _, pod := range requiredPods {
		isRequired[pod] = true
	}
	for descendant := range s.iterateTree {
		for _, pod := range listCandidates(descendant.Pending) {
			if len(requiredPods) < s.MinCount && !isRequired[pod] {
				requiredPods = append(requiredPods, pod)
			}
		}
	}
	return requiredPods
}

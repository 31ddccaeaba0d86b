package placement

import "slices"

// newGroupPlanner returns nil if the group's rule is not a GroupConstrainer.
func (r *placementRun) newGroupPlanner(members []queueEntry) (*groupPlanner, error) {
	ruleIndex := members[0].group.ruleIndex
	constrainer, ok := r.cluster.rules[ruleIndex].(GroupConstrainer)
	if !ok {
		return nil, nil
	}
	pending := make([]*Pod, len(members))
	for i, e := range members {
		pending[i] = e.pod
	}
	constraints, err := constrainer.ConstrainGroup(r.cluster, pending)
	if err != nil {
		return nil, r.cluster.wrapRuleError(ruleIndex, err)
	}
	planner := newGroupPlanner(r.ctx, r.cluster, &r.slotCache, ruleIndex, constraints)
	planner.allowsJointAllocation = true
	if r.options.Accept != nil || r.options.FirstFit {
		planner.allowsNode = r.options.allowsNode
	}
	if r.options.NoCache {
		planner.cache = new(slotCache)
	}
	return planner, nil
}

// placeConstrainedGroup places a group by a plan. It returns the rejection for the members
// without a result, or nil if they can be placed individually.
func (r *placementRun) placeConstrainedGroup(members []queueEntry, planner *groupPlanner) (*Refusal, error) {
	if !planner.constraints.Rejection.Refused() && !hasOptionalSubgroups(planner.constraints.Root) {
		if rejection := r.admitGroup(members); rejection != nil {
			return rejection, nil
		}
	}
	assignment, err := planner.findAssignment()
	if err != nil {
		return nil, err
	}
	if assignment == nil {
		return planner.explainRejection(), nil
	}
	if rejection := r.commitAssignment(members, planner, assignment); rejection != nil || !planner.constraints.RequiresPlan {
		return rejection, nil
	}
	message := Text(planner.constraints.Root.Name + " has reached its minimum, and its domains have no capacity for this member")
	return &Refusal{Rule: r.cluster.getRuleName(planner.constrainerRuleIndex), Reason: Reason{Code: CodeTopology, Detail: message}}, nil
}

// hasOptionalSubgroups reports whether the group can start without some subgroup. A
// GroupAdmitter would count that subgroup's minimum as required.
func hasOptionalSubgroups(root *Subgroup) bool {
	return slices.ContainsFunc(slices.Collect(root.iterateTree), func(s *Subgroup) bool { return s.MinChildCount > 0 && s.MinChildCount < len(s.Children) })
}

// commitAssignment permits and binds the members in their fork, which then replaces the
// cluster. If a rule does not permit them, it changes nothing and returns the rejection.
func (r *placementRun) commitAssignment(members []queueEntry, planner *groupPlanner, assignment *groupAssignment) *Refusal {
	for i, member := range assignment.members {
		rule, permitResult := member.attempt.Permit()
		if permitResult.Action == Abandon || permitResult.Action == Wait && i == len(assignment.members)-1 {
			return &Refusal{Rule: rule, Reason: getReasonOrGroupFailed(permitResult)}
		}
	}
	results := make(map[*Pod]*Result, len(members))
	for _, e := range members {
		results[e.pod] = r.getResult(e)
		*results[e.pod] = Result{Pod: results[e.pod].Pod}
	}
	for _, member := range assignment.members {
		result := results[member.pod]
		result.Unchecked = member.attempt.uncheckedRequirements
		r.bindPod(member.attempt, result)
	}
	if planner.hasInterMemberConstraints() {
		r.outcome.Groups = append(r.outcome.Groups, planner.listDomains(assignment)...)
	}
	r.outcome.Searches++
	r.restoreClusterFrom(assignment.forkWithReservedPods.Fork()) // the rules of assignment.forkWithReservedPods have cached steps that refer to it
	return nil
}

// mayPlanSucceedAfterGreedyFailure reports whether a plan may start a group that failed when its members were
// placed one at a time. For replicas that need no joint allocation, it cannot.
func (p *groupPlanner) mayPlanSucceedAfterGreedyFailure() bool {
	pending := p.constraints.Pending
	if len(p.colocations) > 0 || !areAllReplicas(pending) {
		return true
	}
	a, err := p.prepareMemberAttempt(p.cluster, pending[0])
	return err == nil && len(pending) > 1 && a.findJointAllocatorRuleIndex() >= 0
}

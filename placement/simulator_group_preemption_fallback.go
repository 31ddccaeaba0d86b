package placement

import "slices"

// planPreemptionByGroupDryRuns returns a plan or nil. It lets the group's own placement select the
// members and their nodes, with the eligible units removed. That covers the choices that the other
// searches make greedily: among members above the minimum, and among the domains of subgroups.
func (p *groupPlanner) planPreemptionByGroupDryRuns() *verifiedPreemptionPlan {
	root, pending := p.constraints.Root, p.constraints.Pending
	required := listPodsRequiredForMinimum(root, func(pods []*Pod) []*Pod { return pods })
	hasMemberChoice := len(required) < len(pending) && !areAllReplicas(pending)
	hasDomainChoice := p.hasInterMemberConstraints() && len(root.Children)+len(root.MemberCountMultipleByLevel)+len(p.colocations) > 0
	if len(required) == 0 || !hasMemberChoice && !hasDomainChoice {
		return nil
	}
	dryRunResult := p.placeWithCheapestVictimsRemoved(required)
	if dryRunResult == nil {
		return nil
	}
	isPlaced := make(map[*Pod]bool, len(dryRunResult.memberOrder))
	for _, i := range dryRunResult.memberOrder {
		isPlaced[pending[i]] = true
	}
	required = listPodsRequiredForMinimum(root, func(pods []*Pod) []*Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(pod *Pod) bool { return !isPlaced[pod] })
	})
	if !p.hasInterMemberConstraints() {
		return p.planPreemptionIgnoringTopology(required)
	}
	isRequired := make(map[*Pod]bool, len(required))
	for _, pod := range required {
		isRequired[pod] = true
	}
	return p.planPreemptionOnFixedNodes(dryRunResult, isRequired)
}

// placeWithCheapestVictimsRemoved places the group without the cheapest units that preemptors may evict.
// The result is indexed like p.constraints.Pending, or nil.
func (p *groupPlanner) placeWithCheapestVictimsRemoved(preemptors []*Pod) *groupDryRunResult {
	d := p.newDomainSearch(preemptors)
	if d == nil {
		return nil
	}
	d.preemptors = p.constraints.Pending
	state := &groupDryRunSharedState{constraints: p.constraints, memberSetsWithSameCandidates: groupPodsByVictimCandidates(d.preemptors)}
	f := &wholeGroupVictimSearch{domainSearch: d, groupDryRunSharedState: state, victimCandidatesForAdmission: d.listAdmissionVictimCandidates()}
	if !f.tryCollectCandidates(false) {
		return nil
	}
	units, firstDependencyIndex := f.selection.ListEligibleUnitsByCost(f.candidates)
	if len(units) == 0 {
		return nil
	}
	_, dryRunResult := f.findShortestEvictionPrefix(units, firstDependencyIndex)
	p.hasReachedSearchLimit = p.hasReachedSearchLimit || dryRunResult == nil && f.hasReachedSearchLimit
	return dryRunResult
}

// planPreemptionOnFixedNodes returns a plan for the selected members on their nodes in dryRunResult,
// or nil.
func (p *groupPlanner) planPreemptionOnFixedNodes(dryRunResult *groupDryRunResult, isSelected map[*Pod]bool) *verifiedPreemptionPlan {
	var pods []*Pod
	var memberOrder, nodeIndexByPreemptor []int
	for _, i := range dryRunResult.memberOrder {
		if pod := p.constraints.Pending[i]; isSelected[pod] {
			memberOrder = append(memberOrder, len(pods))
			pods, nodeIndexByPreemptor = append(pods, pod), append(nodeIndexByPreemptor, dryRunResult.nodeIndexByPreemptor[i])
		}
	}
	d := p.newDomainSearch(pods)
	if d == nil {
		return nil
	}
	// d has no slots, so no reprieval moves a member out of its domain.
	plan, _ := d.planMembersInOrder(memberOrder, nodeIndexByPreemptor, d.listAdmissionVictimCandidates())
	return plan
}

// newDomainSearch returns a search over all allowed nodes, or nil if pods may not preempt.
func (p *groupPlanner) newDomainSearch(pods []*Pod) *domainSearch {
	firstPreemptorAttempt := new(Attempt)
	if len(pods) == 0 || p.cluster.prepareAttempt(p.ctx, pods[0], firstPreemptorAttempt) != nil {
		return nil // the attempt without preemption has reported the error
	}
	s := newVictimSearch(p.ctx, firstPreemptorAttempt, pods)
	if s == nil {
		return nil
	}
	return &domainSearch{victimSearch: s, nodeDomain: nodeDomain{nodeIndexes: p.cluster.listAcceptedNodeIndexes(p.allowsNode)}}
}

package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/preemption"
)

const (
	// minDryRunLimitPerMember is the lower bound of a member's dry run limit, which is otherwise
	// maxDryRuns divided by the member count.
	minDryRunLimitPerMember = 64
	// maxReprievalPodOperations limits the pods that are evicted or reserved to confirm reprievals.
	maxReprievalPodOperations = 1 << 15
	// maxMemberOrders limits the orders in which members of several shapes are placed.
	maxMemberOrders = 4
)

// A memberPlanner places the members of a gang one by one in a fork, each with its cheapest
// victims. The members of a shape share one queue of nodes, so each costs only a few
// evaluations. Budgets, gangs and the policy are charged across all of them.
type memberPlanner struct {
	cheapestNodeSearch
	fork                    *Cluster
	nodeIndexes             []int
	tieBreakRankByNodeIndex map[int]int
	fixedNodeIndexByMember  []int // by member; nil if the planner selects the nodes
	// currentShapeInitialAttempt is the attempt of the current shape before any of its members was placed.
	currentShapeInitialAttempt *Attempt
	// crossNodeFilters are the filters of the current member that depend on other nodes.
	crossNodeFilters []initialAndCurrentFilter
	// domains divides the nodes by the topology keys of the current shape.
	domains               *Partition
	deferredNodesByDomain map[int]*deferredDomainNodes // by part of domains
}

// A deferredDomainNodes has the nodes of one topology domain that were excluded by earlier members.
// Once they are not, they return to the queue one at a time, the cheapest first, so that a
// domain that alternates does not move all its nodes for each member.
type deferredDomainNodes struct {
	nodes                  nodeCostHeap
	hasCheapestNodeInQueue bool // the queue has a node of the domain that is as cheap as any of nodes
}

// An initialAndCurrentFilter is one rule's filter before and after the earlier members were placed.
type initialAndCurrentFilter struct{ initial, current func(*Node) Reason }

// planMembersSequentially returns a verified plan, or nil. The largest members are first, since small
// ones could take the only nodes that fit them. If one finds no node, its shape becomes the first.
func (d *domainSearch) planMembersSequentially(admissionVictimCandidates []*VictimUnit) *verifiedPreemptionPlan {
	memberOrder := listIndexesByDescendingSize(d.preemptors)
	for range maxMemberOrders {
		plan, rejectedMember := d.planMembersInOrder(memberOrder, nil, admissionVictimCandidates)
		if rejectedMember == nil || haveSameShape(rejectedMember, d.preemptors[memberOrder[0]]) {
			return plan
		}
		hasRejectedShape := func(i int) bool { return haveSameShape(d.preemptors[i], rejectedMember) }
		promoted := slices.DeleteFunc(slices.Clone(memberOrder), func(i int) bool { return !hasRejectedShape(i) })
		memberOrder = append(promoted, slices.DeleteFunc(memberOrder, hasRejectedShape)...)
	}
	return nil
}

// planMembersInOrder returns a verified plan, or the member that found no node, or neither.
// fixedNodeIndexByMember, unless nil, has the only node of each member.
func (d *domainSearch) planMembersInOrder(memberOrder, fixedNodeIndexByMember []int, admissionVictimCandidates []*VictimUnit) (plan *verifiedPreemptionPlan, rejectedMember *Pod) {
	search := *d.victimSearch
	p := &memberPlanner{fork: d.cluster.Fork(), nodeIndexes: d.nodeIndexes, tieBreakRankByNodeIndex: make(map[int]int, len(d.nodeIndexes))}
	p.victimSearch = &search
	p.reusableTrial = search.newTrial(p.fork)
	p.fixedNodeIndexByMember = fixedNodeIndexByMember
	p.rulesSkippedInFullDryRun = p.victimPolicyRuleNames
	p.tryDeferNode = p.deferIfExcludedByPlacedMembers
	p.findNodeVictims = func(nodeIndex int, exclusiveCostLimit *preemption.Cost) preemption.Result {
		defer p.reusableTrial.removedPods.SetRemovedItems(nil) // the next node is read from the same fork
		problem := p.newNodeProblem(nodeIndex)
		if problem == nil {
			return preemption.Result{}
		}
		return p.findVictimsWithDryRuns(problem, exclusiveCostLimit, p.markDependencies(problem))
	}
	for rank, nodeIndex := range d.nodeIndexes {
		p.tieBreakRankByNodeIndex[nodeIndex] = rank
	}
	nodeIndexByMember, rejectedMember := p.placeMembers(memberOrder)
	victimUnits := d.selection.RemoveAllUnits()
	d.hasReachedSearchLimit = d.hasReachedSearchLimit || p.hasReachedSearchLimit
	if rejectedMember != nil {
		return nil, rejectedMember
	}
	result := d.selection.ExtendVictimsForAdmission(victimUnits, admissionVictimCandidates)
	if !result.IsFound {
		return nil, nil
	}
	plan = d.verifyPlan(result, nodeIndexByMember, nil)
	if plan == nil {
		return nil, nil
	}
	plan = d.reprieveVictims(plan)
	plan.IsApproximate = true
	return plan, nil
}

// reprieveVictims removes from plan each unit without which it can still be verified. The
// slots of the first shape exclude most units without a verification.
func (d *domainSearch) reprieveVictims(plan *verifiedPreemptionPlan) *verifiedPreemptionPlan {
	podOperationCount := 0
	reassigner := memberReassigner{victimSearch: d.victimSearch, candidateNodeIndexes: d.nodeIndexes, memberOrder: listIndexesByDescendingSize(d.preemptors)}
	result := d.selection.ReprieveUnneededUnits(d.solverNodeProblems, d.countMembersWithFirstShape(), plan.Units, func(listUnits func() []*VictimUnit) bool {
		podOperationCount += len(plan.victims) + len(d.preemptors)
		if podOperationCount > maxReprievalPodOperations {
			return false
		}
		remaining := preemption.Result{Units: listUnits()}
		smallerPlan := d.verifyPlan(remaining, plan.nodeIndexByPreemptor, d.nodeIndexes)
		if smallerPlan == nil && !d.allPreemptorsHaveSameShape {
			smallerPlan = reassigner.findPlan(remaining)
		}
		if smallerPlan != nil {
			plan = smallerPlan
		}
		return smallerPlan != nil
	})
	plan.Result = result
	return plan
}

// placeMembers returns the node of each member, or else the first in memberOrder that has none.
func (p *memberPlanner) placeMembers(memberOrder []int) (nodeIndexByMember []int, rejectedMember *Pod) {
	nodeIndexByMember = make([]int, len(p.preemptors))
	for _, i := range memberOrder {
		nodeIndex, victims := p.prepareMemberAndFindVictims(i)
		if !victims.IsFound || !p.tryEvictVictimsAndReserveMember(nodeIndex, victims.Units) {
			return nil, p.preemptors[i]
		}
		nodeIndexByMember[i] = nodeIndex
	}
	return nodeIndexByMember, nil
}

// prepareMemberAndFindVictims sets p.currentPreemptorAttempt for preemptors[memberIndex], and returns its
// cheapest node and victims.
func (p *memberPlanner) prepareMemberAndFindVictims(memberIndex int) (nodeIndex int, victims preemption.Result) {
	pod := p.preemptors[memberIndex]
	p.currentPreemptorAttempt = new(Attempt)
	switch {
	case p.prepareAttempt(p.fork, pod, p.victimPolicyRuleNames, p.currentPreemptorAttempt) != nil:
	case p.fixedNodeIndexByMember != nil:
		return p.fixedNodeIndexByMember[memberIndex], p.findNodeVictims(p.fixedNodeIndexByMember[memberIndex], nil)
	case p.tryPrepareNodeQueueForPod(pod):
		best, victims := p.popCheapestNode(max(maxDryRuns/len(p.preemptors), minDryRunLimitPerMember))
		return best.nodeIndex, victims
	}
	return 0, preemption.Result{}
}

// listIndexesByDescendingSize returns the indexes of pods by decreasing size. A pod's size is the sum over
// resources of its request relative to the largest one, plus its number of claims.
func listIndexesByDescendingSize(pods []*Pod) []int {
	largestRequests := map[corev1.ResourceName]int64{}
	for _, pod := range pods {
		for name, amount := range pod.Requests() {
			largestRequests[name] = max(largestRequests[name], amount)
		}
	}
	sizes, order := make([]float64, len(pods)), make([]int, len(pods))
	for i, pod := range pods {
		order[i] = i
		sizes[i] = float64(len(pod.Object.Spec.ResourceClaims))
		for name, amount := range pod.Requests() {
			sizes[i] += float64(amount) / float64(max(largestRequests[name], 1))
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(sizes[b], sizes[a]) })
	return order
}

// tryPrepareNodeQueueForPod prepares the queue for pod, which is that of p.currentPreemptorAttempt.
func (p *memberPlanner) tryPrepareNodeQueueForPod(pod *Pod) bool {
	if p.currentShapeInitialAttempt == nil || !haveSameShape(pod, p.currentShapeInitialAttempt.Pod) {
		p.currentShapeInitialAttempt = new(Attempt)
		if p.prepareAttempt(p.fork.Fork(), pod, p.victimPolicyRuleNames, p.currentShapeInitialAttempt) != nil {
			return false
		}
		p.queue, p.deferredNodesByDomain = p.queue[:0], map[int]*deferredDomainNodes{}
		p.domains = p.fork.PartitionByLabels(listRequiredTopologyKeys(pod.Object)...)
		for rank, index := range p.nodeIndexes {
			p.enqueueNodeIfPreemptionMayHelp(index, rank)
		}
	}
	p.crossNodeFilters = p.crossNodeFilters[:0]
	for i := range p.currentPreemptorAttempt.steps {
		if step := &p.currentPreemptorAttempt.steps[i]; step.Filter != nil && step.Key == "" && step.Reserve == nil {
			p.crossNodeFilters = append(p.crossNodeFilters, initialAndCurrentFilter{p.currentShapeInitialAttempt.StepsOf(p.fork.getRuleName(step.ruleIndex)).Filter, step.Filter})
		}
	}
	for _, deferredNodes := range p.deferredNodesByDomain {
		if !deferredNodes.hasCheapestNodeInQueue && len(deferredNodes.nodes) > 0 && !p.isExcludedByPlacedMembers(deferredNodes.nodes[0].nodeIndex) {
			deferredNodes.hasCheapestNodeInQueue = true
			p.queue.addBound(deferredNodes.nodes.removeLowest())
		}
	}
	return true
}

// listRequiredTopologyKeys returns the keys of the pod's required inter-pod constraints.
func listRequiredTopologyKeys(pod *corev1.Pod) (keys []string) {
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			keys = append(keys, constraint.TopologyKey)
		}
	}
	var terms []corev1.PodAffinityTerm
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		terms = append(terms, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		terms = append(terms, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	for _, term := range terms {
		keys = append(keys, term.TopologyKey)
	}
	return keys
}

// deferIfExcludedByPlacedMembers is called for each node that leaves the queue.
func (p *memberPlanner) deferIfExcludedByPlacedMembers(bound nodeCostLowerBound) bool {
	domainIndex := p.domains.Of(bound.nodeIndex)
	deferredNodes := p.deferredNodesByDomain[domainIndex]
	if !p.isExcludedByPlacedMembers(bound.nodeIndex) {
		if deferredNodes != nil && len(deferredNodes.nodes) > 0 {
			p.queue.addBound(deferredNodes.nodes.removeLowest())
		}
		return false
	}
	if deferredNodes == nil {
		deferredNodes = new(deferredDomainNodes)
		p.deferredNodesByDomain[domainIndex] = deferredNodes
	}
	deferredNodes.nodes.addBound(bound)
	deferredNodes.hasCheapestNodeInQueue = false
	return true
}

// isExcludedByPlacedMembers reports whether a rule such as topology spread rejects the node only
// because of earlier members. No eviction changes that, but a later member may.
func (p *memberPlanner) isExcludedByPlacedMembers(nodeIndex int) bool {
	for _, filter := range p.crossNodeFilters {
		if filter.current(p.fork.NodeAt(nodeIndex)).Refused() && (filter.initial == nil || !filter.initial(p.currentShapeInitialAttempt.Cluster.NodeAt(nodeIndex)).Refused()) {
			return true
		}
	}
	return false
}

// tryEvictVictimsAndReserveMember evicts units, reserves the current member, and queues the changed nodes again.
func (p *memberPlanner) tryEvictVictimsAndReserveMember(nodeIndex int, units []*VictimUnit) bool {
	changedNodeIndexes := []int{nodeIndex}
	for _, unit := range units {
		p.selection.Add(unit)
	}
	for _, victim := range p.listVictims(units) {
		p.fork.Remove(victim.Object)
		changedNodeIndexes = append(changedNodeIndexes, p.cluster.getAssignedNode(victim).index)
	}
	reservingAttempt := new(Attempt)
	if p.prepareAttempt(p.fork, p.currentPreemptorAttempt.Pod, p.victimPolicyRuleNames, reservingAttempt) != nil {
		return false
	}
	if _, rejection := reservingAttempt.Reserve(p.fork.NodeAt(nodeIndex)); rejection.Refused() {
		return false
	}
	slices.Sort(changedNodeIndexes)
	for _, nodeIndex := range slices.Compact(changedNodeIndexes) {
		if rank, ok := p.tieBreakRankByNodeIndex[nodeIndex]; ok {
			p.queue.addBound(nodeCostLowerBound{nodeIndex: nodeIndex, tieBreakRank: int32(rank)})
		}
	}
	return true
}

package placement

import (
	"cmp"
	"slices"

	"github.com/kallot/kallot/topology"
)

// A planFailure is why a search found no assignment, or why one failed verification.
type planFailure struct {
	request *topologySearchRequest
	// slotShortage is set if the slots do not suffice.
	slotShortage *topology.Rejection

	// Otherwise rule rejected rejectedPod for reason. memberRejectedOnNode is nil if that is independent
	// of the node.
	rejectedPod          *Pod
	rule                 string
	reason               Reason
	memberRejectedOnNode *assignedMember
	// reservedSameShapeCountOnNode is how many members of the same shape its node had accepted.
	reservedSameShapeCountOnNode int
}

// An assignmentVerifier reserves the members of one assignment in a fork.
type assignmentVerifier struct {
	*topologySearchRequest
	fork *Cluster
	// canReassignOrOmitMembers lets a member take another node of its required domain, or be left out.
	canReassignOrOmitMembers bool
	reserved                 []assignedMember

	memberPodsByNode           map[string][]*Pod
	applyJointAllocationByNode map[string]func(*Attempt) // by node
}

// verifyAssignment returns the reserved assignment, or the first failure. If canReassignOrOmitMembers is
// true the assignment may differ from proposed.
func (p *groupPlanner) verifyAssignment(request *topologySearchRequest, proposed *groupAssignment, canReassignOrOmitMembers bool) (*groupAssignment, *planFailure, error) {
	members := proposed.members
	if canReassignOrOmitMembers && len(p.colocations) > 0 {
		// A member whose requirement a running pod meets has few nodes, so it chooses first.
		members = slices.SortedStableFunc(slices.Values(members), func(a, b assignedMember) int { return a.getReserveSortKey() - b.getReserveSortKey() })
	}
	for {
		v := assignmentVerifier{topologySearchRequest: request, fork: p.cluster.Fork(), canReassignOrOmitMembers: canReassignOrOmitMembers}
		failure, err := v.reserveMembers(members)
		if err != nil || failure != nil && !canReassignOrOmitMembers {
			return nil, failure, err
		}
		isReserved := make(map[*Pod]bool, len(v.reserved))
		for _, member := range v.reserved {
			isReserved[member.pod] = true
		}
		if !request.constraintTree.root.pruneSubgroupsAndReportMinimumReached(isReserved) || len(isReserved) == 0 {
			first := members[0].pod
			return nil, cmp.Or(failure, &planFailure{request: request, rejectedPod: first, reason: getReasonOrGroupFailed(Verdict{})}), nil
		}
		if len(isReserved) == len(v.reserved) {
			return &groupAssignment{constraintTree: request.constraintTree, members: v.reserved, forkWithReservedPods: v.fork}, nil, nil
		}
		members = slices.DeleteFunc(v.reserved, func(member assignedMember) bool { return !isReserved[member.pod] })
	}
}

func (m *requestMember) getReserveSortKey() int {
	switch {
	case m.isOptional:
		return 2
	case areReplicas(m.pod, m.podWithoutColocation):
		return 1
	}
	return 0
}

// pruneSubgroupsAndReportMinimumReached removes from isReserved the members of the subgroups that are below their
// minimum, and reports whether s has reached its own.
func (s *Subgroup) pruneSubgroupsAndReportMinimumReached(isReserved map[*Pod]bool) bool {
	var satisfiedChildCount, reservedMemberCount int
	for _, child := range s.Children {
		if child.pruneSubgroupsAndReportMinimumReached(isReserved) {
			satisfiedChildCount++
		}
	}
	var pending []*Pod
	for subgroup := range s.iterateTree {
		pending = append(pending, subgroup.Pending...)
	}
	for _, pod := range pending {
		if isReserved[pod] {
			reservedMemberCount++
		}
	}
	if reservedMemberCount >= s.MinCount && satisfiedChildCount >= s.MinChildCount {
		return true
	}
	for _, pod := range pending {
		delete(isReserved, pod)
	}
	return false
}

// reserveMembers returns the first failure that remains. With colocations it retries the
// rejected members while others succeed, so that a member may precede the one it depends on.
func (v *assignmentVerifier) reserveMembers(members []assignedMember) (*planFailure, error) {
	if v.usesJointAllocation {
		v.memberPodsByNode, v.applyJointAllocationByNode = map[string][]*Pod{}, map[string]func(*Attempt){}
		for _, member := range members {
			v.memberPodsByNode[member.nodeName] = append(v.memberPodsByNode[member.nodeName], member.pod)
		}
	}
	v.reserved = make([]assignedMember, 0, len(members))
	for {
		var firstFailure *planFailure
		var rejected []assignedMember
		for _, member := range members {
			failure, err := v.reserveMember(member)
			if err != nil || failure != nil && !v.canReassignOrOmitMembers && len(v.colocations) == 0 {
				return failure, err
			}
			if failure != nil {
				firstFailure = cmp.Or(firstFailure, failure)
				rejected = append(rejected, member)
			}
		}
		if len(rejected) == 0 || len(rejected) == len(members) || len(v.colocations) == 0 {
			return firstFailure, nil
		}
		members = rejected
	}
}

func (v *assignmentVerifier) reserveMember(member assignedMember) (*planFailure, error) {
	v.reserveCallCount++
	a, err := v.prepareMemberAttempt(v.fork, member.pod)
	if err != nil {
		return nil, err
	}
	rule, reason := a.Admit()
	if reason.Refused() {
		return &planFailure{request: v.topologySearchRequest, rejectedPod: member.pod, rule: rule, reason: reason}, nil
	}
	rule, reason = v.tryReserveOnNode(a, member.nodeName, v.appliesAcceptNodeToSlots)
	isReserved := !reason.Refused() || v.canReassignOrOmitMembers && v.tryReassignMember(a, member)
	if err := cmp.Or(v.ctx.Err(), a.Err()); err != nil {
		return nil, err
	}
	if isReserved {
		v.reserved = append(v.reserved, assignedMember{requestMember: member.requestMember, nodeName: a.reservedNodeName, attempt: a})
		return nil, nil
	}
	failure := &planFailure{request: v.topologySearchRequest, rejectedPod: member.pod, rule: rule, memberRejectedOnNode: new(member)}
	failure.reason = Reason{Code: reason.Code, Detail: Text(reason.String()), Unresolvable: reason.Unresolvable} // the fork changes
	for _, other := range v.reserved {
		if other.nodeName == member.nodeName && other.shape == member.shape {
			failure.reservedSameShapeCountOnNode++
		}
	}
	return failure, nil
}

func (v *assignmentVerifier) tryReserveOnNode(a *Attempt, nodeName string, appliesAcceptNode bool) (rule string, rejection Reason) {
	node := v.fork.Node(nodeName)
	if !v.isNodeAllowed(a.Pod, node, appliesAcceptNode) {
		return "", Reason{Code: CodeNotAllowed, Detail: Text("node(s) were not allowed")}
	}
	applyJointAllocation, isKnown := v.applyJointAllocationByNode[nodeName]
	if v.usesJointAllocation && !isKnown && !v.canReassignOrOmitMembers { // a member that moves could take devices of the joint allocation
		applyJointAllocation = v.allocateJointly(v.fork, v.memberPodsByNode[nodeName], node)
		v.applyJointAllocationByNode[nodeName] = applyJointAllocation
	}
	rule, rejection = a.filterAndReserveNode(node, applyJointAllocation)
	v.hasReachedSearchLimit = v.hasReachedSearchLimit || rejection.IsUnknown()
	return rule, rejection
}

// tryReassignMember reserves the first feasible node of the member's required domain that follows
// its own in path order, and reports whether there is one.
func (v *assignmentVerifier) tryReassignMember(a *Attempt, member assignedMember) bool {
	domain, _ := v.domains.tree.FindNode(member.nodeName)
	domain = topology.Domain{Level: getLevelName(member.requiredLevel), Path: domain.Path[:v.constraintTree.getDepth(member.requiredLevel)]}
	names := v.domains.tree.ListNodes(domain)
	start := slices.Index(names, member.nodeName)
	for offset := 1; offset < len(names); offset++ {
		name := names[(start+offset)%len(names)]
		if member.shape.slots.countsInTree[v.fork.Node(name).index] == 0 {
			continue
		}
		if _, rejection := v.tryReserveOnNode(a, name, true); !rejection.Refused() {
			return true
		}
	}
	return false
}

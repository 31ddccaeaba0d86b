package placement

import (
	"cmp"
	"slices"

	"github.com/kallot/kallot/internal/keys"
)

// Limits of a backtrackingSearch, in evaluations of one node.
const (
	backtrackingCostLimit = 1 << 16
	reserveCallCost       = 16
)

// A backtrackingSearch reserves members one at a time, in every order and on every node.
// Slots cannot express that one member makes a node feasible for another, so it is the
// fallback for inter-pod constraints. It returns the first maximal assignment.
type backtrackingSearch struct {
	*topologySearchRequest
	interchangeableMemberSets []*interchangeableMembers
	reservedMembers           []assignedMember
	// encodedNodeChoices has an element for each of reservedMembers, which encodes its interchangeableMembers and node.
	encodedNodeChoices []int64
	// visitedStates has the sorted choices of the states that were searched.
	visitedStates   map[string]bool
	accumulatedCost int
}

// An interchangeableMembers is interchangeable members of one subgroup, which are reserved in
// rank order.
type interchangeableMembers struct {
	members       []*requestMember
	reservedCount int
	// domainRequirements are those of the subgroup and its ancestors.
	domainRequirements []*domainRequirement
}

// A domainRequirement keeps the members of a subgroup in one domain of its required level.
type domainRequirement struct {
	requiredLevelDepth int
	// previouslyAssignedNodes has the nodes of the assigned members, and reservedNodes those of the search.
	previouslyAssignedNodes, reservedNodes []*Node
}

// mayBacktrackingFindAssignment reports whether an assignment may exist although the searches by
// slots have found none.
func (p *groupPlanner) mayBacktrackingFindAssignment() bool {
	pending := p.constraints.Pending
	switch {
	case p.SkipVerification || len(pending) < 2:
		return false
	case p.hasVerificationRejectedMemberOnNode || slices.ContainsFunc(pending, func(pod *Pod) bool { return len(pod.Object.Spec.TopologySpreadConstraints) > 0 }):
		return true
	}
	return (len(p.colocations) > 0 || p.reserveCallCount > 0) && !areAllReplicas(pending)
}

// searchByBacktracking returns nil if it finds no assignment, or if constraintTree has multiples.
func (p *groupPlanner) searchByBacktracking(constraintTree *groupConstraintTree) (*groupAssignment, error) {
	request, err := p.buildRequest(constraintTree, false, optionalMemberFractionDenominator)
	if err != nil || request.hasPodCountMultiples {
		return nil, err
	}
	s := &backtrackingSearch{topologySearchRequest: request, visitedStates: map[string]bool{}}
	s.addInterchangeableMemberSets(constraintTree.root, nil)
	isFound, err := s.tryExtendAssignment(p.cluster)
	if !isFound || err != nil {
		p.failedBacktrackingCost = s.accumulatedCost
		return nil, err
	}
	verified, _, err := p.verifyAssignment(request, &groupAssignment{constraintTree: constraintTree, members: s.reservedMembers}, false)
	return verified, err
}

// isBacktrackingIncomplete reports whether searchByBacktracking has reached its limit.
func (p *groupPlanner) isBacktrackingIncomplete() bool {
	return p.failedBacktrackingCost >= backtrackingCostLimit
}

func (s *backtrackingSearch) addInterchangeableMemberSets(subgroup *Subgroup, requirements []*domainRequirement) {
	if subgroup.Required != nil {
		requirement := &domainRequirement{requiredLevelDepth: s.constraintTree.getDepth(subgroup.Required)}
		for descendant := range subgroup.iterateTree {
			for _, pod := range descendant.Assigned {
				if node := s.cluster.Node(pod.nodeName); node != nil {
					requirement.previouslyAssignedNodes = append(requirement.previouslyAssignedNodes, node)
				}
			}
		}
		requirements = append(slices.Clip(requirements), requirement)
	}
	for i, pod := range subgroup.Pending {
		if i == 0 || !areReplicas(pod, subgroup.Pending[i-1]) {
			s.interchangeableMemberSets = append(s.interchangeableMemberSets, &interchangeableMembers{domainRequirements: requirements})
		}
		set := s.interchangeableMemberSets[len(s.interchangeableMemberSets)-1]
		set.members = append(set.members, &s.membersByRank[s.memberByPod[pod].rank])
	}
	for _, child := range subgroup.Children {
		s.addInterchangeableMemberSets(child, requirements)
	}
}

// tryExtendAssignment adds members to s.reservedMembers, which c has, and reports whether the group can
// then start. If it returns false, s.reservedMembers is unchanged.
func (s *backtrackingSearch) tryExtendAssignment(c *Cluster) (bool, error) {
	for setIndex, set := range s.interchangeableMemberSets {
		if set.reservedCount == len(set.members) || s.accumulatedCost >= backtrackingCostLimit {
			continue
		}
		if isFound, err := s.tryNodesForNextMember(c, setIndex); isFound || err != nil {
			return isFound, err
		}
	}
	isReserved := make(map[*Pod]bool, len(s.reservedMembers))
	for _, member := range s.reservedMembers {
		isReserved[member.pod] = true
	}
	return len(s.reservedMembers) > 0 && s.constraintTree.root.pruneSubgroupsAndReportMinimumReached(isReserved) && len(isReserved) == len(s.reservedMembers), nil
}

// tryNodesForNextMember calls tryExtendAssignment for each feasible node of the next member of a set.
func (s *backtrackingSearch) tryNodesForNextMember(c *Cluster, setIndex int) (bool, error) {
	set := s.interchangeableMemberSets[setIndex]
	member := set.members[set.reservedCount]
	s.accumulatedCost += reserveCallCost
	a, err := s.prepareMemberAttempt(c, member.pod)
	if err != nil {
		return false, err
	}
	if _, rejection := a.Admit(); rejection.Refused() {
		return false, nil
	}
	for node := range c.Nodes() {
		s.accumulatedCost++
		if s.accumulatedCost >= backtrackingCostLimit {
			break
		}
		if !s.meetsDomainRequirements(set, member, node) {
			continue
		}
		if _, rejection := a.Filter(node); rejection.Refused() || !s.isNodeAllowed(member.pod, node, true) {
			s.hasReachedSearchLimit = s.hasReachedSearchLimit || rejection.IsUnknown()
			continue
		}
		s.pushChoice(setIndex, node)
		if isFound, err := s.reserveLastChoiceAndRecurse(c); isFound || err != nil {
			return isFound, err
		}
		s.popChoice(set)
	}
	return false, cmp.Or(s.ctx.Err(), a.Err())
}

// reserveLastChoiceAndRecurse reserves the last of s.reservedMembers in a fork of c and extends the assignment,
// unless another order of the same choices was searched.
func (s *backtrackingSearch) reserveLastChoiceAndRecurse(c *Cluster) (bool, error) {
	stateKey := keys.New().AppendInts(slices.Sorted(slices.Values(s.encodedNodeChoices))...).String()
	if s.visitedStates[stateKey] {
		return false, nil
	}
	s.accumulatedCost += reserveCallCost
	fork, member := c.Fork(), s.reservedMembers[len(s.reservedMembers)-1]
	a, err := s.prepareMemberAttempt(fork, member.pod)
	if err != nil {
		return false, err
	}
	if _, rejection := a.filterAndReserveNode(fork.Node(member.nodeName), nil); rejection.Refused() {
		return false, a.Err()
	}
	s.visitedStates[stateKey] = true
	return s.tryExtendAssignment(fork)
}

func (s *backtrackingSearch) pushChoice(setIndex int, node *Node) {
	set := s.interchangeableMemberSets[setIndex]
	s.reservedMembers = append(s.reservedMembers, assignedMember{requestMember: set.members[set.reservedCount], nodeName: node.name})
	s.encodedNodeChoices = append(s.encodedNodeChoices, int64(setIndex)<<32|int64(node.index))
	set.reservedCount++
	for _, requirement := range set.domainRequirements {
		requirement.reservedNodes = append(requirement.reservedNodes, node)
	}
}

func (s *backtrackingSearch) popChoice(set *interchangeableMembers) {
	s.reservedMembers = s.reservedMembers[:len(s.reservedMembers)-1]
	s.encodedNodeChoices = s.encodedNodeChoices[:len(s.encodedNodeChoices)-1]
	set.reservedCount--
	for _, requirement := range set.domainRequirements {
		requirement.reservedNodes = requirement.reservedNodes[:len(requirement.reservedNodes)-1]
	}
}

// meetsDomainRequirements reports whether node has the labels that member needs, and is in the required
// domains of set.
func (s *backtrackingSearch) meetsDomainRequirements(set *interchangeableMembers, member *requestMember, node *Node) bool {
	for _, requirement := range set.domainRequirements {
		isInOtherDomain := func(other *Node) bool {
			return !s.constraintTree.haveSameDomain(node, other, requirement.requiredLevelDepth)
		}
		if len(requirement.reservedNodes) > 0 && isInOtherDomain(requirement.reservedNodes[0]) || slices.ContainsFunc(requirement.previouslyAssignedNodes, isInOtherDomain) {
			return false
		}
	}
	return member.shape.hasDomainAtLabelLevels(node) && member.shape.hasDomainAtComputedLevels(node)
}

// haveSameDomain compares the paths of a and b down to depth, as returned by getDepth.
func (l *groupConstraintTree) haveSameDomain(a, b *Node, depth int) bool {
	if depth > len(l.levels) {
		return a.name == b.name
	}
	return !slices.ContainsFunc(l.levels[:depth], func(level *Level) bool { return level.getDomain(a) != level.getDomain(b) })
}

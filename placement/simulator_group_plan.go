package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/topology"
)

// GroupOptions configure [Simulator.PlanGroup].
type GroupOptions struct {
	// AcceptNode is an additional filter. It is called for the selected nodes. Once it has
	// rejected one, it is called for all nodes, with one pod of each shape.
	AcceptNode func(pod *corev1.Pod, node *Node) bool
	// SkipVerification selects nodes by their slots alone, which are an upper bound under
	// quotas, inter-pod constraints, shared claims and multi-node device pools.
	SkipVerification bool
}

// A GroupPlan has the nodes for the pending pods of one group, or its rejection.
type GroupPlan struct {
	// Nodes has a node name for each pod that fits. Pods above the minimum may be absent.
	Nodes map[types.UID]string
	// ReserveOrder lists the keys of Nodes in the order in which verification has reserved the pods.
	// Required pod affinity and topology spread constraints may not hold in another.
	ReserveOrder []types.UID
	// Domains lists the domains that the group then uses.
	Domains []GroupDomains
	// Rejection is set if the group does not fit, or if that is unknown.
	Rejection *Refusal
}

// PlanGroup selects nodes for pods without changing the cluster. They must be the pending
// pods of one group, and must have been passed to [Cluster.Set]. It returns nil if the group
// has neither topology constraints nor a [Colocation], and an error if it is invalid.
//
// Unlike Place it does not use a [JointAllocator], so a scheduler can reserve the pods one
// at a time.
func (s *Simulator) PlanGroup(ctx context.Context, pods []*corev1.Pod, options GroupOptions) (*GroupPlan, error) {
	pending := make([]*Pod, len(pods))
	for i, obj := range pods {
		if obj == nil {
			return nil, fmt.Errorf("pods[%d] is nil", i)
		}
		var err error
		pending[i], err = s.cluster.getOrDecodePod(obj)
		if err != nil {
			return nil, err
		}
	}
	var planner *groupPlanner
	for i, constrainer := range iterateRulesImplementing[GroupConstrainer](s.cluster) {
		if planner == nil && len(pending) > 0 && s.cluster.isPredicateEnabled(i, pending[0]) && constrainer.Group(pending[0]) != "" {
			constraints, err := constrainer.ConstrainGroup(s.cluster, pending)
			if err != nil {
				return nil, err
			}
			planner = newGroupPlanner(ctx, s.cluster, &s.slotCache, i, constraints)
		}
	}
	if planner == nil || !planner.constraints.RequiresPlan && len(planner.colocations) == 0 {
		return nil, nil
	}
	planner.GroupOptions = options
	s.cluster.clearNominationCache()
	defer s.cluster.clearNominationCache()
	assignment, err := planner.findAssignment()
	if err != nil {
		return nil, err
	}
	if assignment == nil {
		return &GroupPlan{Rejection: planner.explainRejection()}, nil
	}
	plan := &GroupPlan{Nodes: make(map[types.UID]string, len(assignment.members)), Domains: planner.listDomains(assignment)}
	plan.ReserveOrder = make([]types.UID, len(assignment.members))
	for i, member := range assignment.members {
		plan.Nodes[member.pod.Object.UID] = member.nodeName
		plan.ReserveOrder[i] = member.pod.Object.UID
	}
	return plan, nil
}

// Limits of the verification of one group.
const (
	// A plan may try baseReserveCallLimit reservations, and reserveCallLimitPerMember more for
	// each member. After that its result is unknown.
	baseReserveCallLimit      = 4096
	reserveCallLimitPerMember = 16
	// maxSlotCorrectionRetries is how often a search is repeated with the slots of a node lowered
	// to the count that passed verification. After that, members move to any feasible node.
	maxSlotCorrectionRetries = 32
	// optionalMemberFractionDenominator is the number of decrements in which the size is reduced from all
	// members to the minimum, for a group whose minimum package topology cannot express.
	optionalMemberFractionDenominator = 8
)

// A groupPlanner is the state of the search for the nodes of one group. Package topology
// proposes assignments from slot counts, and the rules verify them in a fork.
type groupPlanner struct {
	GroupOptions
	ctx                  context.Context
	cluster              *Cluster
	cache                *slotCache
	constrainerRuleIndex int // the GroupConstrainer
	constraints          *GroupConstraints
	colocations          []Colocation
	// constraintTrees are tried in order. The first includes the colocations, if any restricts nodes.
	constraintTrees []*groupConstraintTree

	allowsNode            func(*Node) bool // nil allows all
	allowsJointAllocation bool             // whether a JointAllocator may be used
	ignoresAdmitRejection bool

	memberByPod                       map[*Pod]*groupMember
	cachedHaveEqualUncachedStepInputs *bool    // nil until haveEqualUncachedStepInputs is called
	slotCountingFork                  *Cluster // a fork for counting slots, or nil
	appliesAcceptNodeToSlots          bool     // whether slots include AcceptNode

	reserveCallCount      int
	hasReachedSearchLimit bool
	failureToReport       *planFailure // the first failure; recordSearchError may replace a slot shortage
	// hasVerificationRejectedMemberOnNode is true if verification has rejected a member on a node with a free slot.
	hasVerificationRejectedMemberOnNode bool
	// failedBacktrackingCost is the cost of a searchByBacktracking that found no assignment, in the unit
	// of backtrackingCostLimit.
	failedBacktrackingCost int
}

// A groupMember is a pending pod of the group.
type groupMember struct {
	pod  *Pod
	rank int
	// podWithoutColocation is pod without the requirements of the colocations.
	podWithoutColocation *Pod
}

// A groupConstraintTree is one form of the group's constraints.
type groupConstraintTree struct {
	levels []*Level
	root   *Subgroup
}

// A groupAssignment is a node for each member that is placed.
type groupAssignment struct {
	constraintTree *groupConstraintTree
	members        []assignedMember
	// forkWithReservedPods is the cluster in which the members are reserved, unless verification was skipped.
	forkWithReservedPods *Cluster
}

type assignedMember struct {
	*requestMember
	nodeName string
	attempt  *Attempt
}

func newGroupPlanner(ctx context.Context, c *Cluster, cache *slotCache, ruleIndex int, constraints *GroupConstraints) *groupPlanner {
	c.refreshNodesIgnoringErrors()
	p := &groupPlanner{ctx: ctx, cluster: c, cache: cache, constrainerRuleIndex: ruleIndex, constraints: constraints}
	if constraints.Rejection.Refused() {
		return p
	}
	for i, colocator := range iterateRulesImplementing[Colocator](c) {
		if c.isPredicateEnabled(i, constraints.Pending[0]) {
			p.colocations = append(p.colocations, colocator.ListColocations(ctx, c, constraints.Pending)...)
		}
	}
	declared := &groupConstraintTree{levels: constraints.Levels, root: constraints.Root}
	if colocated := buildColocatedConstraintTree(c, declared, p.colocations); colocated != nil {
		p.constraintTrees = append(p.constraintTrees, colocated)
	}
	p.constraintTrees = append(p.constraintTrees, declared)
	return p
}

// hasInterMemberConstraints reports whether the node of one member restricts those of others.
func (p *groupPlanner) hasInterMemberConstraints() bool {
	return p.constraints.RequiresPlan || len(p.constraintTrees) > 1
}

func (p *groupPlanner) indexMembers() {
	pending := p.constraints.Pending
	members := make([]groupMember, len(pending))
	p.memberByPod = make(map[*Pod]*groupMember, len(pending))
	for rank, pod := range pending {
		members[rank] = groupMember{pod: pod, rank: rank, podWithoutColocation: pod}
		p.memberByPod[pod] = &members[rank]
	}
	for _, colocation := range p.colocations {
		for _, pod := range colocation.Members {
			member := p.memberByPod[pod]
			if member.podWithoutColocation == pod {
				member.podWithoutColocation = new(*pod)
				member.podWithoutColocation.Object = new(*pod.Object)
			}
			colocation.RemoveRequirement(member.podWithoutColocation.Object)
		}
	}
}

// findAssignment returns nil if the group does not fit, or if that is unknown.
func (p *groupPlanner) findAssignment() (*groupAssignment, error) {
	if p.constraints.Rejection.Refused() {
		return nil, nil
	}
	p.indexMembers()
	constraintTrees := p.constraintTrees
	if p.SkipVerification {
		constraintTrees = constraintTrees[:1] // only verification enforces the colocations of the second
	}
	for _, constraintTree := range constraintTrees {
		for _, usesJointAllocation := range [...]bool{false, true} {
			if assignment, err := p.searchConstraintTree(constraintTree, usesJointAllocation); assignment != nil || err != nil {
				return assignment, err
			}
		}
	}
	if !p.mayBacktrackingFindAssignment() {
		return nil, nil
	}
	return p.searchByBacktracking(constraintTrees[len(constraintTrees)-1])
}

// searchConstraintTree searches with all members. Where the request cannot leave the choice of the
// optional members to the search, it then tries with fewer.
func (p *groupPlanner) searchConstraintTree(constraintTree *groupConstraintTree, usesJointAllocation bool) (*groupAssignment, error) {
	if usesJointAllocation && !p.allowsJointAllocation {
		return nil, nil
	}
	for optionalMemberFractionNumerator := optionalMemberFractionDenominator; optionalMemberFractionNumerator >= 0; optionalMemberFractionNumerator-- {
		request, err := p.buildRequest(constraintTree, usesJointAllocation, optionalMemberFractionNumerator)
		if err != nil || usesJointAllocation && !request.canAllocateJointly() {
			return nil, err
		}
		previousReserveCallCount := p.reserveCallCount
		if assignment, err := p.runSearch(request); assignment != nil || err != nil {
			return assignment, err
		}
		failedVerification := p.reserveCallCount > previousReserveCallCount
		if !request.preselectsOptionalMembers && !(request.hasOptionalMembers && request.hasPodCountMultiples && failedVerification) {
			break
		}
	}
	return nil, nil
}

// runSearch verifies the assignments of request, best first.
func (p *groupPlanner) runSearch(request *topologySearchRequest) (*groupAssignment, error) {
	search, err := request.startSearch()
	if err != nil {
		return nil, err
	}
	var failedAssignments []*groupAssignment // the first of each required domain
	seenDomains := map[string]bool{}
	for correctionCount := 0; p.hasReserveCallsLeftOrRecordLimit(); {
		proposal, err := search.Next()
		if err := cmp.Or(p.ctx.Err(), request.getError()); err != nil {
			return nil, err
		}
		if err != nil {
			p.recordSearchError(request, err)
			break
		}
		assignment := request.convertAssignment(proposal)
		if !p.appliesAcceptNodeToSlots && slices.ContainsFunc(assignment.members, p.isRejectedByAcceptNode) {
			p.appliesAcceptNodeToSlots = true
			return p.searchConstraintTree(request.constraintTree, request.usesJointAllocation)
		}
		if p.SkipVerification {
			return assignment, nil
		}
		verified, failure, err := p.verifyAssignment(request, assignment, false)
		if verified != nil || err != nil {
			return verified, err
		}
		p.failureToReport = cmp.Or(p.failureToReport, failure)
		if domain := proposal.RequiredDomain.String(); !seenDomains[domain] {
			seenDomains[domain] = true
			failedAssignments = append(failedAssignments, assignment)
		}
		if failure.memberRejectedOnNode == nil {
			break // no other node changes the rejection
		}
		p.hasVerificationRejectedMemberOnNode = true
		if request.hasPodCountMultiples || correctionCount < maxSlotCorrectionRetries && p.reserveCallCount < p.getReserveCallLimit()/4 {
			correctionCount++
			search.SetSlots(failure.memberRejectedOnNode.shape.key, failure.memberRejectedOnNode.nodeName, failure.reservedSameShapeCountOnNode)
		}
	}
	return p.reverifyWithReassignment(request, failedAssignments)
}

// reverifyWithReassignment verifies assignments again, and lets each member take any feasible
// node of its required domain. That would break multiples.
func (p *groupPlanner) reverifyWithReassignment(request *topologySearchRequest, assignments []*groupAssignment) (*groupAssignment, error) {
	for _, assignment := range assignments {
		if request.hasPodCountMultiples || !p.hasReserveCallsLeftOrRecordLimit() {
			break
		}
		if verified, _, err := p.verifyAssignment(request, assignment, true); verified != nil || err != nil {
			return verified, err
		}
	}
	return nil, nil
}

func (p *groupPlanner) recordSearchError(request *topologySearchRequest, err error) {
	rejection, isRejection := errors.AsType[*topology.Rejection](err)
	if !isRejection || request.hasUnknownSlots() {
		p.hasReachedSearchLimit = true
	}
	if isRejection {
		failure := &planFailure{request: request, slotShortage: rejection}
		// A later search of the same constraints has fewer members or more slots.
		if p.failureToReport == nil || p.failureToReport.slotShortage != nil && p.failureToReport.request.constraintTree == request.constraintTree {
			p.failureToReport = failure
		}
	}
}

func (p *groupPlanner) getReserveCallLimit() int {
	return baseReserveCallLimit + reserveCallLimitPerMember*len(p.constraints.Pending)
}

func (p *groupPlanner) hasReserveCallsLeftOrRecordLimit() bool {
	hasBudget := p.reserveCallCount < p.getReserveCallLimit()
	p.hasReachedSearchLimit = p.hasReachedSearchLimit || !hasBudget
	return hasBudget
}

func (p *groupPlanner) isRejectedByAcceptNode(member assignedMember) bool {
	return p.AcceptNode != nil && !p.AcceptNode(member.pod.Object, p.cluster.Node(member.nodeName))
}

// prepareMemberAttempt starts an attempt for pod on c, which is p.cluster or a fork of it.
func (p *groupPlanner) prepareMemberAttempt(c *Cluster, pod *Pod) (*Attempt, error) {
	a := &Attempt{isPlanningGroup: true}
	if err := c.prepareAttempt(p.ctx, pod, a); err != nil {
		return nil, err
	}
	a.addNominatedPodFilters(p.ctx)
	return a, nil
}

// IsPlanningGroup reports whether the attempt is part of the search for the nodes of a whole
// group. No other scheduler plugin then filters the nodes.
func (a *Attempt) IsPlanningGroup() bool { return a.isPlanningGroup }

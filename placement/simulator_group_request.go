package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/kallot/kallot/topology"
)

// A topologySearchRequest is a groupConstraintTree in the terms of package topology.
type topologySearchRequest struct {
	*groupPlanner
	constraintTree      *groupConstraintTree
	usesJointAllocation bool // whether slots and verification use a JointAllocator
	domains             *domainTree
	group               topology.Group

	membersByRank       []requestMember
	shapes              []*memberShape
	peerPodCountsByNode map[string]int

	// optionalMemberFractionNumerator, of optionalMemberFractionDenominator, is the share of the members above a minimum that is included.
	optionalMemberFractionNumerator int
	hasOptionalMembers              bool
	hasPodCountMultiples            bool
	// preselectsOptionalMembers is true if some subgroup has optional members and the search
	// must place those that optionalMemberFractionNumerator includes, which may be none.
	preselectsOptionalMembers bool
	err                       error
}

// A requestMember is a member with its position in one groupConstraintTree.
type requestMember struct {
	*groupMember
	shape *memberShape
	// requiredLevel is the finest required level of the subgroups that contain the member.
	requiredLevel *Level
	isOptional    bool
}

// inheritedSubgroupConstraints is what a subgroup inherits from its ancestors.
type inheritedSubgroupConstraints struct {
	name                  string
	levelsRequiringDomain []*Level
	requiredLevel         *Level
	// mandatoryMembers is set below a subgroup whose MinCount spans children. It has the pending
	// members that must all be placed; the others are left out.
	mandatoryMembers map[*Pod]bool
}

func (p *groupPlanner) buildRequest(constraintTree *groupConstraintTree, usesJointAllocation bool, optionalMemberFractionNumerator int) (*topologySearchRequest, error) {
	r := &topologySearchRequest{groupPlanner: p, constraintTree: constraintTree, usesJointAllocation: usesJointAllocation, optionalMemberFractionNumerator: optionalMemberFractionNumerator, membersByRank: make([]requestMember, len(p.memberByPod))}
	for _, pod := range p.constraints.PreferredAffinityPods {
		if r.peerPodCountsByNode == nil {
			r.peerPodCountsByNode = map[string]int{}
		}
		r.peerPodCountsByNode[pod.nodeName]++
	}
	r.group = r.convertSubgroup(constraintTree.root, inheritedSubgroupConstraints{})
	return r, r.err
}

func (r *topologySearchRequest) convertSubgroup(subgroup *Subgroup, inherited inheritedSubgroupConstraints) topology.Group {
	inherited.name = cmp.Or(subgroup.Name, inherited.name)
	inherited.levelsRequiringDomain = slices.Concat(inherited.levelsRequiringDomain, subgroup.LevelsRequiringDomain)
	if subgroup.Required != nil {
		inherited.levelsRequiringDomain = append(inherited.levelsRequiringDomain, subgroup.Required)
		inherited.requiredLevel = r.constraintTree.getFinerLevel(inherited.requiredLevel, subgroup.Required)
	}
	group := topology.Group{
		Name: inherited.name, RequiredLevel: getLevelName(subgroup.Required), PreferredLevel: getLevelName(subgroup.Preferred), PeerPodCountsByNode: r.peerPodCountsByNode,
	}
	if len(subgroup.Children) == 0 {
		r.setMembersAndConstraints(&group, subgroup, []*Subgroup{subgroup}, inherited)
		return group
	}
	isFlat := len(subgroup.MemberCountMultipleByLevel) > 0 || subgroup.canFlattenChildren()
	if inherited.mandatoryMembers == nil && (isFlat || subgroup.MinChildCount == 0) {
		inherited.mandatoryMembers = r.selectMandatoryMembers(subgroup)
	}
	if isFlat {
		r.setMembersAndConstraints(&group, subgroup, slices.Collect(subgroup.iterateTree), inherited)
		return group
	}
	ownMembersSubgroup := &Subgroup{Pending: subgroup.Pending, Assigned: subgroup.Assigned}
	group.MinChildCount = subgroup.MinChildCount
	for _, child := range append(slices.Clip(subgroup.Children), ownMembersSubgroup) {
		converted := r.convertSubgroup(child, inherited)
		isEmpty := len(converted.Members)+len(converted.Children) == 0
		if !isEmpty || inherited.mandatoryMembers == nil && child.MinCount+child.MinChildCount > 0 {
			group.Children = append(group.Children, converted)
		}
		isOptional := child != ownMembersSubgroup && child.MinCount+child.MinChildCount == 0 && len(child.Assigned) == 0
		if isOptional && group.MinChildCount > 1 {
			group.MinChildCount--
		}
	}
	if inherited.mandatoryMembers != nil || len(group.Children) == 0 {
		group.MinChildCount = 0
	}
	return group
}

// canFlattenChildren reports whether the children of s are equivalent to one set of
// members that must all be placed. Package topology is exact for such a set.
func (s *Subgroup) canFlattenChildren() bool {
	return s.MinChildCount == len(s.Children) && !slices.ContainsFunc(s.Children, func(child *Subgroup) bool {
		hasConstraints := child.Required != nil || child.Preferred != nil || len(child.MemberCountMultipleByLevel)+len(child.LevelsRequiringDomain) > 0 || child.FillsSmallestNodes
		return hasConstraints || len(child.Children) > 0 || child.MinCount != len(child.Pending)
	})
}

// iterateTree yields s and its descendants, parents first.
func (s *Subgroup) iterateTree(yield func(*Subgroup) bool) {
	for queue := []*Subgroup{s}; len(queue) > 0 && yield(queue[0]); {
		queue = append(queue[1:], queue[0].Children...)
	}
}

// selectMandatoryMembers returns the pending members below subgroup that its minimums require, by
// rank, and the request's share of the others.
func (r *topologySearchRequest) selectMandatoryMembers(subgroup *Subgroup) map[*Pod]bool {
	included := map[*Pod]bool{}
	var membersAboveLeafMinimums []*Pod
	for descendant := range subgroup.iterateTree {
		for i, pod := range descendant.Pending {
			if len(descendant.Children) == 0 && i < descendant.MinCount {
				included[pod] = true
			} else {
				membersAboveLeafMinimums = append(membersAboveLeafMinimums, pod)
			}
		}
	}
	slices.SortFunc(membersAboveLeafMinimums, func(a, b *Pod) int { return r.memberByPod[a].rank - r.memberByPod[b].rank })
	requiredCount := min(max(subgroup.MinCount-len(included), 0), len(membersAboveLeafMinimums))
	if len(included) == 0 {
		requiredCount = min(max(requiredCount, 1), len(membersAboveLeafMinimums))
	}
	r.preselectsOptionalMembers = r.preselectsOptionalMembers || requiredCount < len(membersAboveLeafMinimums)
	for _, pod := range membersAboveLeafMinimums[:r.computeIncludedMemberCount(requiredCount, len(membersAboveLeafMinimums))] {
		included[pod] = true
	}
	return included
}

// computeIncludedMemberCount returns requiredCount plus the request's share of the rest of totalCount.
func (r *topologySearchRequest) computeIncludedMemberCount(requiredCount, totalCount int) int {
	return requiredCount + (totalCount-requiredCount)*r.optionalMemberFractionNumerator/optionalMemberFractionDenominator
}

// setMembersAndConstraints gives group the members of memberSourceSubgroups, and the constraints of subgroup.
func (r *topologySearchRequest) setMembersAndConstraints(group *topology.Group, subgroup *Subgroup, memberSourceSubgroups []*Subgroup, inherited inheritedSubgroupConstraints) {
	var assignedCount int
	for _, source := range memberSourceSubgroups {
		pending := source.Pending
		if inherited.mandatoryMembers != nil {
			pending = slices.DeleteFunc(slices.Clone(pending), func(pod *Pod) bool { return !inherited.mandatoryMembers[pod] })
		} else if source.MinCount < len(pending) {
			r.hasOptionalMembers = true
			pending = pending[:max(r.computeIncludedMemberCount(source.MinCount, len(pending)), 1)]
		}
		group.Members = slices.Grow(group.Members, len(pending)+len(source.Assigned))
		var previous *requestMember
		for i, pod := range pending {
			member := &r.membersByRank[r.memberByPod[pod].rank]
			*member = requestMember{groupMember: r.memberByPod[pod], requiredLevel: inherited.requiredLevel, isOptional: inherited.mandatoryMembers == nil && i >= source.MinCount}
			r.assignShape(member, previous, inherited.levelsRequiringDomain)
			if r.err != nil {
				return
			}
			group.Members = append(group.Members, topology.Member{Name: strconv.Itoa(member.rank), Shape: member.shape.key, Rank: &member.rank})
			previous = member
		}
		for _, pod := range source.Assigned {
			group.Members = append(group.Members, topology.Member{Name: pod.Object.Name, Node: pod.nodeName})
		}
		assignedCount += len(source.Assigned)
	}
	group.Unconstrained = subgroup.FillsSmallestNodes
	group.Balance = r.constraints.BalancesAcrossDomains && !group.Unconstrained
	multiple := r.setPodCountMultiples(group, subgroup)
	// Members that have succeeded or were deleted can leave a count that multiple does not divide.
	group.MinCount = (assignedCount + subgroup.MinCount + multiple - 1) / multiple * multiple
	if inherited.mandatoryMembers != nil || assignedCount > 0 && assignedCount+subgroup.MinCount <= len(group.Members) && group.MinCount > len(group.Members) {
		group.MinCount = len(group.Members) / multiple * multiple
	}
	group.MinCount = max(group.MinCount, multiple)
}

// setPodCountMultiples copies the multiples of subgroup, and returns their least common multiple.
func (r *topologySearchRequest) setPodCountMultiples(group *topology.Group, subgroup *Subgroup) (leastCommonMultiple int) {
	leastCommonMultiple = 1
	for level, multiple := range subgroup.MemberCountMultipleByLevel {
		if group.MemberMultiplesByLevel == nil {
			group.MemberMultiplesByLevel = map[string]int{}
		}
		r.hasPodCountMultiples = true
		group.MemberMultiplesByLevel[getLevelName(level)] = multiple
		leastCommonMultiple = computeLeastCommonMultiple(leastCommonMultiple, multiple)
	}
	return leastCommonMultiple
}

// computeLeastCommonMultiple saturates at a value that package topology rejects.
func computeLeastCommonMultiple(a, b int) int {
	divisor := a
	for remainder := b; remainder > 0; {
		divisor, remainder = remainder, divisor%remainder
	}
	return int(min(int64(a)*int64(max(b/divisor, 1)), 1<<30+1))
}

// getLevelName returns the name of level in package topology.
func getLevelName(level *Level) string {
	switch level {
	case nil:
		return ""
	case NodeLevel():
		return topology.NodeLevel
	}
	return level.Name
}

// getDepth returns 0 for nil, which is the whole cluster, and more for finer levels.
func (l *groupConstraintTree) getDepth(level *Level) int {
	if level == NodeLevel() {
		return len(l.levels) + 1
	}
	return slices.Index(l.levels, level) + 1
}

func (l *groupConstraintTree) getFinerLevel(a, b *Level) *Level {
	if l.getDepth(b) > l.getDepth(a) {
		return b
	}
	return a
}

// startSearch updates the tree and the slots of every shape, and then starts the search.
func (r *topologySearchRequest) startSearch() (search *topology.Search, err error) {
	r.domains, err = r.cache.getOrBuildUpdatedTree(r.cluster, r.constraintTree.levels)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.constraintTree.root.Name, err)
	}
	for _, shape := range r.shapes {
		r.updateSlots(shape)
	}
	if err := cmp.Or(r.ctx.Err(), r.getError()); err != nil {
		*r.cache = slotCache{} // the counts of an aborted attempt are unreliable
		return nil, err
	}
	return r.domains.tree.NewSearch(topology.Request{Group: r.group, CountRemainingSlots: r.countSlotsWithOtherShapes})
}

func (r *topologySearchRequest) getError() error {
	for _, shape := range r.shapes {
		r.err = cmp.Or(r.err, shape.firstMemberAttempt.Err())
	}
	return r.err
}

// convertAssignment orders the members so that the required ones precede the optional ones.
func (r *topologySearchRequest) convertAssignment(proposal *topology.Assignment) *groupAssignment {
	members := make([]assignedMember, 0, len(proposal.Placements))
	var optionalMembers []assignedMember
	for _, placement := range proposal.Placements {
		rank, _ := strconv.Atoi(placement.Member) // setMembersAndConstraints formatted it
		if member := (assignedMember{requestMember: &r.membersByRank[rank], nodeName: placement.Node}); member.isOptional {
			optionalMembers = append(optionalMembers, member)
		} else {
			members = append(members, member)
		}
	}
	return &groupAssignment{constraintTree: r.constraintTree, members: append(members, optionalMembers...)}
}

package placement

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/kallot/kallot/internal/preemption"
	"github.com/kallot/kallot/topology"
)

// maxVictimSearches limits the victim searches of one groupVictimSelector, for a group with
// children or multiples.
const maxVictimSearches = 2048

// A sameDomainPreemptorSet is members that must share one domain. It has members or children.
type sameDomainPreemptorSet struct {
	// requiredLevelDepth is the depth of the required level, and assignedNodeNames has the nodes that
	// fix its domain.
	requiredLevelDepth int
	assignedNodeNames  []string

	members       []*requestMember
	children      []*sameDomainPreemptorSet
	minChildCount int
}

// A groupPreemptionState is the victims for some members, and a fork that has those members instead.
type groupPreemptionState struct {
	fork    *Cluster
	victims []*Pod
	cost    preemption.Cost
}

// A groupVictimSelector selects victims for the minimum of a group, domain by domain.
type groupVictimSelector struct {
	*topologySearchRequest
	searchCount int
}

// proposeVictims calls tryStartGroup with sets of victims, until that returns true.
func (p *groupPlanner) proposeVictims(tryStartGroup func(victims []*Pod) bool) {
	p.indexMembers()
	optionalMemberFractionNumerators := []int{0}
	if root := p.constraints.Root; root.hasReachedMinimum() && len(root.Pending) > 1 {
		optionalMemberFractionNumerators = []int{optionalMemberFractionDenominator, 0} // the members replace those of a gang that has started
	}
	for _, constraintTree := range p.constraintTrees {
		for _, optionalMemberFractionNumerator := range optionalMemberFractionNumerators {
			request, err := p.buildRequest(constraintTree, false, optionalMemberFractionNumerator)
			if err != nil { // the attempt without preemption has reported an invalid member
				return
			}
			g := &groupVictimSelector{topologySearchRequest: request}
			for _, set := range g.listAlternativePreemptorSets() {
				preemptionState := g.selectVictimsForSet(groupPreemptionState{fork: p.cluster}, set, slices.Collect(p.cluster.Nodes()))
				if p.ctx.Err() != nil || preemptionState != nil && len(preemptionState.victims) > 0 && tryStartGroup(preemptionState.victims) {
					return
				}
			}
		}
	}
}

// hasReachedMinimum reports whether s needs no pending member to reach its minimum.
func (s *Subgroup) hasReachedMinimum() bool { return s.MinCount+s.MinChildCount == 0 }

// listAlternativePreemptorSets first ignores the constraints below the root, since one search over all
// members finds the cheapest victims. If those do not suffice, the children preempt in turn.
func (g *groupVictimSelector) listAlternativePreemptorSets() []*sameDomainPreemptorSet {
	root := g.convertGroup(&g.group)
	if members, areMandatory := root.listMembers(); areMandatory && len(root.children) > 0 {
		return []*sameDomainPreemptorSet{{requiredLevelDepth: root.requiredLevelDepth, assignedNodeNames: root.assignedNodeNames, members: members}, root}
	}
	return []*sameDomainPreemptorSet{root}
}

func (g *groupVictimSelector) getDepthByLevelName(name string) int {
	if name == topology.NodeLevel {
		return g.constraintTree.getDepth(NodeLevel())
	}
	return slices.IndexFunc(g.constraintTree.levels, func(level *Level) bool { return level.Name == name }) + 1
}

func (g *groupVictimSelector) convertGroup(group *topology.Group) *sameDomainPreemptorSet {
	set := &sameDomainPreemptorSet{requiredLevelDepth: g.getDepthByLevelName(group.RequiredLevel), minChildCount: cmp.Or(group.MinChildCount, len(group.Children))}
	for i := range group.Children {
		child := g.convertGroup(&group.Children[i])
		set.assignedNodeNames = append(set.assignedNodeNames, child.assignedNodeNames...)
		if source := &group.Children[i]; len(source.Members) >= source.MinCount {
			set.children = append(set.children, child)
		}
	}
	// Large children go first, unless small ones can stand in for them.
	slices.SortStableFunc(set.children, func(a, b *sameDomainPreemptorSet) int {
		if set.minChildCount < len(set.children) {
			a, b = b, a
		}
		return b.countMembers() - a.countMembers()
	})
	for _, member := range group.Members {
		if member.Node != "" {
			set.assignedNodeNames = append(set.assignedNodeNames, member.Node)
		} else {
			rank, _ := strconv.Atoi(member.Name) // setMembersAndConstraints formatted it
			set.members = append(set.members, &g.membersByRank[rank])
		}
	}
	if len(set.assignedNodeNames) == 0 {
		levels := slices.SortedFunc(maps.Keys(group.MemberMultiplesByLevel), func(a, b string) int { return g.getDepthByLevelName(a) - g.getDepthByLevelName(b) })
		g.splitByPodCountMultiples(set, levels, group.MemberMultiplesByLevel)
	}
	return set
}

// splitByPodCountMultiples replaces the members of set with one child for each slice at levels[0].
func (g *groupVictimSelector) splitByPodCountMultiples(set *sameDomainPreemptorSet, levels []string, multiples map[string]int) {
	if len(levels) == 0 {
		return
	}
	membersPerChild := 1
	for _, level := range levels {
		membersPerChild = computeLeastCommonMultiple(membersPerChild, multiples[level])
	}
	for members := range slices.Chunk(set.members, membersPerChild) {
		child := &sameDomainPreemptorSet{requiredLevelDepth: g.getDepthByLevelName(levels[0]), members: members}
		g.splitByPodCountMultiples(child, levels[1:], multiples)
		set.children = append(set.children, child)
	}
	set.members, set.minChildCount = nil, len(set.children)
}

// listMembers returns the members of s and its descendants, and whether all are mandatory.
func (s *sameDomainPreemptorSet) listMembers() (members []*requestMember, areMandatory bool) {
	members, areMandatory = slices.Clip(s.members), s.minChildCount == len(s.children)
	for _, child := range s.children {
		childMembers, isChildMandatory := child.listMembers()
		members, areMandatory = append(members, childMembers...), areMandatory && isChildMandatory
	}
	return members, areMandatory
}

func (s *sameDomainPreemptorSet) countMembers() int {
	members, _ := s.listMembers()
	return len(members)
}

// selectVictimsForSet extends state with the cheapest victims for set among nodes. It returns nil if
// it finds none.
func (g *groupVictimSelector) selectVictimsForSet(state groupPreemptionState, set *sameDomainPreemptorSet, nodes []*Node) (best *groupPreemptionState) {
	domains := g.groupNodesByAllowedDomain(set, nodes)
	switch {
	case len(set.members) > 0:
		return g.selectVictimsForMembers(state, set.members, domains)
	case set.minChildCount == 0:
		return &state
	}
	for _, domain := range domains {
		current, missingChildCount := &state, set.minChildCount
		for i, child := range set.children {
			if missingChildCount == 0 || missingChildCount > len(set.children)-i || best != nil && current.cost.Compare(best.cost) >= 0 {
				break
			}
			if next := g.selectVictimsForSet(*current, child, domain); next != nil {
				current, missingChildCount = next, missingChildCount-1
			}
		}
		if missingChildCount == 0 && (best == nil || current.cost.Compare(best.cost) < 0) {
			best = current
		}
	}
	return best
}

// groupNodesByAllowedDomain divides nodes into the domains that set may use.
func (g *groupVictimSelector) groupNodesByAllowedDomain(set *sameDomainPreemptorSet, nodes []*Node) (domains [][]*Node) {
	getDomainPath := func(node *Node) (path string) {
		if set.requiredLevelDepth > len(g.constraintTree.levels) {
			return node.name
		}
		for _, level := range g.constraintTree.levels[:set.requiredLevelDepth] {
			path += level.getDomain(node) + "\x00"
		}
		return path
	}
	nodesByPath := map[string][]*Node{}
	for _, node := range nodes {
		path := getDomainPath(node)
		nodesByPath[path] = append(nodesByPath[path], node)
	}
	for _, name := range set.assignedNodeNames {
		if node := g.cluster.Node(name); node != nil && len(nodesByPath) > 0 {
			path := getDomainPath(node)
			maps.DeleteFunc(nodesByPath, func(other string, _ []*Node) bool { return other != path })
		}
	}
	for _, path := range slices.Sorted(maps.Keys(nodesByPath)) {
		domains = append(domains, nodesByPath[path])
	}
	return domains
}

// selectVictimsForMembers extends state with the cheapest victims for members in one of domains.
func (g *groupVictimSelector) selectVictimsForMembers(state groupPreemptionState, members []*requestMember, domains [][]*Node) *groupPreemptionState {
	g.searchCount++
	if g.searchCount > maxVictimSearches || len(domains) == 0 {
		g.hasReachedSearchLimit = g.hasReachedSearchLimit || len(domains) > 0
		return nil
	}
	pods := make([]*Pod, len(members))
	for i, member := range members {
		pods[i] = g.getPreemptorWithoutColocation(member)
	}
	options := PreemptionOptions{Accept: func(node *Node) bool {
		return g.isNodeAllowed(pods[0], node, false) && members[0].shape.hasDomainAtLabelLevels(node)
	}}
	for _, nodes := range domains {
		options.Domains = append(options.Domains, PreemptionDomain{Nodes: nodes})
	}
	plan, err := state.fork.planPreemption(g.ctx, pods, options)
	g.hasReachedSearchLimit = g.hasReachedSearchLimit || errors.Is(err, ErrPreemptionUnknown)
	if plan == nil || slices.ContainsFunc(plan.victims, func(victim *Pod) bool { return g.cluster.Pod(victim.Object.UID).nodeName == "" }) {
		return nil // a member that the search has reserved is no victim
	}
	return &groupPreemptionState{fork: plan.forkWithReservedPods, victims: slices.Concat(state.victims, plan.victims), cost: state.cost.Plus(plan.Cost)}
}

// getPreemptorWithoutColocation returns the member without the requirements that the constraint tree's domains
// replace. Shared claims remain, since their devices may need victims too.
func (g *groupVictimSelector) getPreemptorWithoutColocation(member *requestMember) *Pod {
	if member.podWithoutColocation == member.pod || len(g.constraintTrees) > 1 && g.constraintTree != g.constraintTrees[0] {
		return member.pod
	}
	pod := new(*member.podWithoutColocation)
	pod.Object = new(*pod.Object)
	pod.Object.Spec.ResourceClaims = member.pod.Object.Spec.ResourceClaims
	return pod
}

package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/topology"
)

// CodeTopology means that a group does not fit in the domains that its constraints allow.
const CodeTopology = "Topology"

// GroupDomains lists the domains of a placed group, or of one of its subgroups.
type GroupDomains struct {
	// Name is the [Subgroup.Name].
	Name string `json:"name"`
	// Levels is ordered from the coarsest level to that of the nodes.
	Levels []LevelDomains `json:"levels"`
}

// LevelDomains lists the domains of one level that have a member, sorted by name.
type LevelDomains struct {
	Level   string          `json:"level"`
	Domains []DomainMembers `json:"domains"`
}

// DomainMembers counts the placed and the previously bound members in one domain.
type DomainMembers struct {
	// Name is the domain's path, joined by slashes. That of a node is its name.
	Name        string `json:"name"`
	MemberCount int    `json:"members"`
}

// listDomains describes each named subgroup that got a member.
func (p *groupPlanner) listDomains(assignment *groupAssignment) (groups []GroupDomains) {
	nodeNames := make(map[*Pod]string, len(assignment.members))
	for _, member := range assignment.members {
		nodeNames[member.pod] = member.nodeName
	}
	for subgroup := range assignment.constraintTree.root.iterateTree {
		if subgroup.Name == "" {
			continue
		}
		memberCountsByNode, hasNewMember := map[string]int{}, false
		for descendant := range subgroup.iterateTree {
			for _, pod := range slices.Concat(descendant.Pending, descendant.Assigned) {
				if name := cmp.Or(nodeNames[pod], pod.nodeName); name != "" {
					memberCountsByNode[name]++
					hasNewMember = hasNewMember || pod.nodeName == ""
				}
			}
		}
		if hasNewMember {
			groups = append(groups, GroupDomains{Name: subgroup.Name, Levels: p.countMembersByLevel(assignment.constraintTree.levels, memberCountsByNode)})
		}
	}
	return groups
}

func (p *groupPlanner) countMembersByLevel(levels []*Level, memberCountsByNode map[string]int) (result []LevelDomains) {
	appendLevel := func(level *Level, counts map[string]int) {
		domains := make([]DomainMembers, 0, len(counts))
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			domains = append(domains, DomainMembers{Name: name, MemberCount: counts[name]})
		}
		if len(domains) > 0 {
			result = append(result, LevelDomains{Level: level.Name, Domains: domains})
		}
	}
	domainPathByNode := make(map[string]string, len(memberCountsByNode))
	for _, level := range levels {
		counts := map[string]int{}
		for name, count := range memberCountsByNode {
			if node := p.cluster.Node(name); node != nil && level.getDomain(node) != "" {
				domainPathByNode[name] = strings.TrimPrefix(domainPathByNode[name]+"/"+level.getDomain(node), "/")
				counts[domainPathByNode[name]] += count
			}
		}
		appendLevel(level, counts)
	}
	appendLevel(NodeLevel(), memberCountsByNode)
	return result
}

// Limits that keep a rejection under 1 KB, and its cost independent of the node count.
const (
	maxRejectionBytes = 900
	maxExplainedNodes = 16
)

// explainRejection describes why findAssignment returned nil.
func (p *groupPlanner) explainRejection() *Refusal {
	rejection := &Refusal{Rule: p.cluster.getRuleName(p.constrainerRuleIndex), Reason: p.constraints.Rejection}
	if rejection.Reason.Refused() {
		return rejection
	}
	name, failure := p.constraints.Root.Name, p.failureToReport
	var message, suffix string
	switch {
	case p.hasReachedSearchLimit:
		return newSearchLimitRejection("a search reached its limit, so it is unknown whether " + truncateText(name, maxRejectionBytes) + " fits")
	case failure.slotShortage != nil:
		if rejection := failure.request.findAdmitRejection(failure.slotShortage); rejection != nil {
			return rejection
		}
		message, suffix = failure.request.describeShortage(failure.slotShortage)
	case failure.memberRejectedOnNode == nil:
		return &Refusal{Rule: failure.rule, Reason: failure.reason}
	default:
		message = fmt.Sprintf("%s has enough slots%s, but its members do not fit together: pod %s on node %s: %s",
			name, describeRequiredLevel(failure.memberRejectedOnNode.requiredLevel), failure.rejectedPod.Object.Name, failure.memberRejectedOnNode.nodeName, failure.reason)
	}
	code := CodeTopology
	if p.isBacktrackingIncomplete() { // The reason stays resolvable, so that preemption is tried.
		code = CodeSearchLimit
		message += "; the search over other arrangements reached its limit"
	}
	rejection.Reason = Reason{Code: code, Detail: Text(truncateText(message, maxRejectionBytes) + suffix)}
	return rejection
}

func describeRequiredLevel(level *Level) string {
	switch level {
	case nil:
		return ""
	case NodeLevel():
		return " on one node"
	}
	return fmt.Sprintf(" in one domain of level %q", level.Name)
}

func truncateText(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "..."
}

// findAdmitRejection returns the node-independent rejection that explains shortage, or nil.
func (r *topologySearchRequest) findAdmitRejection(shortage *topology.Rejection) *Refusal {
	for _, shape := range r.shapes {
		if shape.isUnresolvablyRejectedByAdmit && (shortage.Shape == shape.key || shortage.Reason != topology.InsufficientSlots) {
			rule, reason := shape.firstMemberAttempt.Admit()
			return &Refusal{Rule: rule, Reason: reason}
		}
	}
	return nil
}

// describeShortage returns the level, the slots and the limiting request, and then whether
// the group would fit on idle nodes.
func (r *topologySearchRequest) describeShortage(shortage *topology.Rejection) (message, idleClusterFitSuffix string) {
	message = strings.Replace(shortage.Error(), "group "+strconv.Quote(shortage.Group), shortage.Group, 1)
	if shortage.Reason != topology.InsufficientSlots && shortage.Reason != topology.NoJointAssignment {
		return message, ""
	}
	if shortage.Shape != "" && (shortage.Level == "" || len(shortage.BestDomain.Path) > 0) {
		if slotLimitReason := r.describeSlotLimitReason(r.findShape(shortage.Shape), shortage.BestDomain); slotLimitReason != "" {
			message += "; its slots are limited by: " + slotLimitReason
		}
	}
	switch fits, isKnown := r.fitsIdleCluster(); {
	case !isKnown:
		return message, ""
	case fits:
		return message, "; it would fit if the nodes were idle"
	}
	return message, "; it would not fit even if the nodes were idle"
}

// describeSlotLimitReason describes why the nodes of domain that have no slot reject a member,
// and why the others reject one more than they have slots for, if that is another kind of reason.
func (r *topologySearchRequest) describeSlotLimitReason(shape *memberShape, domain topology.Domain) string {
	var withSlots, withoutSlots []*Node
	for _, name := range r.domains.tree.ListNodes(domain) {
		if node := r.cluster.Node(name); shape.slots.countsInTree[node.index] > 0 {
			withSlots = append(withSlots, node)
		} else {
			withoutSlots = append(withoutSlots, node)
		}
	}
	reasonWithoutSlots, reasonWithAllSlotsUsed := r.findMostFrequentRejection(shape, withoutSlots), r.findMostFrequentRejection(shape, withSlots)
	switch {
	case !reasonWithAllSlotsUsed.Refused() || reasonWithAllSlotsUsed.Code == reasonWithoutSlots.Code:
		return reasonWithoutSlots.String()
	case !reasonWithoutSlots.Refused():
		return reasonWithAllSlotsUsed.String()
	}
	return truncateText(reasonWithAllSlotsUsed.String(), maxRejectionBytes/3) + ", and " + reasonWithoutSlots.String()
}

// findMostFrequentRejection returns the most frequent reason for which the first maxExplainedNodes
// of nodes reject a member once their slots are used.
func (r *topologySearchRequest) findMostFrequentRejection(shape *memberShape, nodes []*Node) (mostFrequentReason Reason) {
	counts := map[string]int{}
	for _, node := range nodes[:min(len(nodes), maxExplainedNodes)] {
		slotCount := int(shape.slots.countsInTree[node.index])
		if slotCount >= len(shape.memberPods) {
			continue
		}
		r.evaluateWithMembersReserved(shape.memberPods[:slotCount], node.index, shape.memberPods[slotCount], func(a *Attempt, node *Node) {
			_, reason := a.Filter(node)
			if !reason.Refused() {
				return
			}
			text := reason.String()
			counts[text]++
			if counts[text] > counts[mostFrequentReason.String()] {
				mostFrequentReason = Reason{Code: reason.Code, Detail: Text(text)}
			}
		})
	}
	return mostFrequentReason
}

// An idleCluster is a fork with only DaemonSet and mirror pods. It is valid while the
// epoch, the groups and the node objects of the original are unchanged.
type idleCluster struct {
	cluster                                     *Cluster
	slotCache                                   slotCache
	invalidationEpoch, podGroupChangeGeneration uint64
	nodeObjects                                 []*corev1.Node
}

func (s *slotCache) getOrBuildIdleCluster(c *Cluster) *idleCluster {
	objects := make([]*corev1.Node, 0, c.Len())
	for node := range c.Nodes() {
		objects = append(objects, node.Object)
	}
	if s.idle != nil && s.idle.invalidationEpoch == c.invalidationEpoch && s.idle.podGroupChangeGeneration == c.podGroupChangeGeneration && slices.Equal(s.idle.nodeObjects, objects) {
		return s.idle
	}
	s.idle = &idleCluster{cluster: c.Fork(), invalidationEpoch: c.invalidationEpoch, podGroupChangeGeneration: c.podGroupChangeGeneration, nodeObjects: objects}
	for pod := range c.iterateAssignedPods() {
		if !isDaemonSetOrMirrorPod(pod.Object) {
			s.idle.cluster.evictPod(pod)
		}
	}
	return s.idle
}

// fitsIdleCluster compares the group with the slots of the idle nodes.
func (p *groupPlanner) fitsIdleCluster() (fits, isKnown bool) {
	idle := p.cache.getOrBuildIdleCluster(p.cluster)
	planner := newGroupPlanner(p.ctx, idle.cluster, &idle.slotCache, p.constrainerRuleIndex, p.constraints)
	planner.GroupOptions = GroupOptions{SkipVerification: true}
	planner.allowsNode, planner.allowsJointAllocation = p.allowsNode, p.allowsJointAllocation
	planner.ignoresAdmitRejection = true
	assignment, err := planner.findAssignment()
	return assignment != nil, err == nil && (assignment != nil || !planner.hasReachedSearchLimit)
}

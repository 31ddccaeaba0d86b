package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/topology"
)

// A colocationMerger adds colocations to a copy of a groupConstraintTree, as required levels. One domain
// is sufficient for a colocation but not always necessary, so the result may be stricter
// than the rules.
type colocationMerger struct {
	groupConstraintTree
	cluster            *Cluster
	domainCountByLevel map[*Level]int
	// subgroupByMember has the subgroup that lists each pending member.
	subgroupByMember map[*Pod]*Subgroup
	parentBySubgroup map[*Subgroup]*Subgroup
}

// A colocatedSet is members that must share one domain of level.
type colocatedSet struct {
	level   *Level
	members map[*Pod]bool
	// originalLevels are the levels of the colocations, which level may have replaced.
	originalLevels []*Level
}

// buildColocatedConstraintTree returns nil if no colocation restricts the choice of nodes.
func buildColocatedConstraintTree(c *Cluster, declaredTree *groupConstraintTree, colocations []Colocation) *groupConstraintTree {
	if len(colocations) == 0 {
		return nil
	}
	m := colocationMerger{cluster: c, domainCountByLevel: map[*Level]int{}, subgroupByMember: map[*Pod]*Subgroup{}, parentBySubgroup: map[*Subgroup]*Subgroup{}}
	m.levels = slices.Clone(declaredTree.levels)
	m.root = m.cloneSubgroup(declaredTree.root)
	var sets []*colocatedSet
	for _, colocation := range colocations {
		if level := m.findOrInsertLevel(colocation.Level); level != nil {
			sets = mergeColocation(sets, level, colocation)
		}
	}
	if len(sets) == 0 {
		return nil
	}
	slices.SortStableFunc(sets, func(a, b *colocatedSet) int { return m.getDepth(a.level) - m.getDepth(b.level) })
	for _, set := range sets {
		m.constrainSetToOneDomain(set)
	}
	return &m.groupConstraintTree
}

func (m *colocationMerger) cloneSubgroup(original *Subgroup) *Subgroup {
	clone := new(*original)
	clone.Children = nil
	for _, child := range original.Children {
		childClone := m.cloneSubgroup(child)
		m.parentBySubgroup[childClone] = clone
		clone.Children = append(clone.Children, childClone)
	}
	for _, pod := range clone.Pending {
		m.subgroupByMember[pod] = clone
	}
	return clone
}

// findOrInsertLevel returns the level of m.levels that has the domains of level, and inserts level if
// there is none. Instead of inserting, it returns NodeLevel() for single-node domains, and nil if all
// nodes are in one domain or m.levels has topology.MaxLevels levels.
func (m *colocationMerger) findOrInsertLevel(level *Level) *Level {
	if index := slices.IndexFunc(m.levels, func(other *Level) bool { return m.haveEqualDomains(level, other) }); index >= 0 {
		return m.levels[index]
	}
	if slices.Equal(level.LabelKeys, []string{corev1.LabelHostname}) || usesDomainFunc(level) && m.hasSingleNodeDomains(level) {
		return NodeLevel()
	}
	if m.countDomains(level) <= 1 || len(m.levels) == topology.MaxLevels {
		return nil
	}
	index := slices.IndexFunc(m.levels, func(other *Level) bool { return m.countDomains(other) > m.countDomains(level) })
	if index < 0 {
		index = len(m.levels)
	}
	inserted := new(*level)
	for slices.ContainsFunc(m.levels, func(other *Level) bool { return other.Name == inserted.Name }) {
		inserted.Name += "'"
	}
	m.levels = slices.Insert(m.levels, index, inserted)
	return inserted
}

func (m *colocationMerger) haveEqualDomains(a, b *Level) bool {
	if !usesDomainFunc(a) || !usesDomainFunc(b) {
		return usesDomainFunc(a) == usesDomainFunc(b) && slices.Equal(a.LabelKeys, b.LabelKeys)
	}
	for node := range m.cluster.Nodes() {
		if a.getDomain(node) != b.getDomain(node) {
			return false
		}
	}
	return true
}

// countDomains counts the nodes without a domain as one more domain.
func (m *colocationMerger) countDomains(level *Level) int {
	if !usesDomainFunc(level) {
		return m.cluster.PartitionByLabels(level.LabelKeys...).Len()
	}
	if _, isKnown := m.domainCountByLevel[level]; !isKnown {
		m.domainCountByLevel[level] = len(m.countNodesByDomain(level))
	}
	return m.domainCountByLevel[level]
}

func (m *colocationMerger) countNodesByDomain(level *Level) map[string]int {
	counts := map[string]int{}
	for node := range m.cluster.Nodes() {
		counts[level.getDomain(node)]++
	}
	return counts
}

func (m *colocationMerger) hasSingleNodeDomains(level *Level) bool {
	for domain, nodeCount := range m.countNodesByDomain(level) {
		if domain != "" && nodeCount > 1 {
			return false
		}
	}
	return true
}

// mergeColocation adds colocation to sets, and joins those of level that share a member with it.
func mergeColocation(sets []*colocatedSet, level *Level, colocation Colocation) []*colocatedSet {
	merged := &colocatedSet{level: level, members: map[*Pod]bool{}, originalLevels: []*Level{colocation.Level}}
	sets = slices.DeleteFunc(sets, func(set *colocatedSet) bool {
		if set.level != level || !slices.ContainsFunc(colocation.Members, func(pod *Pod) bool { return set.members[pod] }) {
			return false
		}
		for pod := range set.members {
			merged.members[pod] = true
		}
		merged.originalLevels = append(merged.originalLevels, set.originalLevels...)
		return true
	})
	for _, pod := range colocation.Members {
		merged.members[pod] = true
	}
	return append(sets, merged)
}

// constrainSetToOneDomain moves the members of set into a child of their subgroup. If they span
// subgroups, are a whole subgroup or have multiples, it constrains their nearest common ancestor instead.
func (m *colocationMerger) constrainSetToOneDomain(set *colocatedSet) {
	target := m.findCommonAncestor(set)
	directMembers := slices.DeleteFunc(slices.Clone(target.Pending), func(pod *Pod) bool { return !set.members[pod] })
	isWholeSubgroup := len(directMembers) == len(target.Pending) && len(target.Children)+len(target.Assigned) == 0
	if len(directMembers) == len(set.members) && !isWholeSubgroup && len(target.MemberCountMultipleByLevel) == 0 {
		child := &Subgroup{Pending: directMembers, Preferred: target.Preferred}
		target.Pending = slices.DeleteFunc(slices.Clone(target.Pending), func(pod *Pod) bool { return set.members[pod] })
		target.Children = append(target.Children, child)
		m.parentBySubgroup[child] = target
		for _, pod := range directMembers {
			m.subgroupByMember[pod] = child
		}
		target = child
	}
	target.Required = m.getFinerLevel(target.Required, set.level)
	target.LevelsRequiringDomain = slices.Concat(target.LevelsRequiringDomain, set.originalLevels)
}

func (m *colocationMerger) findCommonAncestor(set *colocatedSet) (ancestor *Subgroup) {
	isUnderAncestor := func(subgroup *Subgroup) bool {
		for subgroup != nil && subgroup != ancestor {
			subgroup = m.parentBySubgroup[subgroup]
		}
		return subgroup != nil
	}
	for pod := range set.members {
		if ancestor == nil {
			ancestor = m.subgroupByMember[pod]
		}
		for !isUnderAncestor(m.subgroupByMember[pod]) {
			ancestor = m.parentBySubgroup[ancestor]
		}
	}
	return ancestor
}

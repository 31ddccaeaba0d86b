package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/topology"
)

// Limits on the memory of a slotCache. It starts again when one is exceeded.
const (
	maxCachedTrees         = 16
	maxCachedShapesPerTree = 64 // of one tree
)

// A slotCache stores a tree for each hierarchy, with the slots of the recent shapes. A
// count is valid while its node has the same generation, so events need no explicit
// invalidation, and a changed node updates only its ancestors.
type slotCache struct {
	treesByLevelsKey map[string]*domainTree
	idle             *idleCluster
}

// A domainTree is a topology.Tree that follows the nodes of a cluster.
type domainTree struct {
	tree               *topology.Tree
	changes            ChangeTracker
	nodeObjectsByIndex []*corev1.Node // by node index
	slotsByShapeKey    map[string]*shapeSlots
}

// shapeSlots has the slots of one shape, by node index.
type shapeSlots struct {
	changes ChangeTracker
	// countsUnderCachedSteps has the counts under the steps with a key, and countsInTree those in the tree.
	countsUnderCachedSteps, countsInTree []int32
	// hasUncachedLimits is true if countsInTree may be below countsUnderCachedSteps.
	hasUncachedLimits bool
}

// getOrBuildUpdatedTree returns the up-to-date tree of levels.
func (s *slotCache) getOrBuildUpdatedTree(c *Cluster, levels []*Level) (*domainTree, error) {
	var key keys.Key
	names := make([]string, len(levels))
	for i, level := range levels {
		key, names[i] = level.appendKey(key), level.Name
	}
	t := s.treesByLevelsKey[string(key)]
	if t == nil || len(t.slotsByShapeKey) > maxCachedShapesPerTree || slices.ContainsFunc(levels, usesDomainFunc) {
		tree, err := topology.NewTree(names...)
		if err != nil {
			return nil, err
		}
		if s.treesByLevelsKey == nil || len(s.treesByLevelsKey) == maxCachedTrees {
			s.treesByLevelsKey = map[string]*domainTree{}
		}
		t = &domainTree{tree: tree, slotsByShapeKey: map[string]*shapeSlots{}}
		s.treesByLevelsKey[string(key)] = t
	}
	return t, t.updateNodes(c, levels)
}

func usesDomainFunc(level *Level) bool { return level.GetDomain != nil }

func (t *domainTree) updateNodes(c *Cluster, levels []*Level) error {
	t.nodeObjectsByIndex = extendToLength(t.nodeObjectsByIndex, c.nodeIndexUpperBound)
	var changedNodes []*Node
	t.changes.Update(c, func(index int, node *Node) {
		if index >= len(t.nodeObjectsByIndex) {
			return
		}
		old := t.nodeObjectsByIndex[index]
		if old != nil && (node == nil || node.name != old.Name) {
			t.tree.RemoveNode(old.Name)
			t.nodeObjectsByIndex[index] = nil
		}
		if node != nil && node.Object != old {
			changedNodes = append(changedNodes, node) // set after all removals, since a name can move to another index
		}
	})
	path := make([]string, len(levels))
	for _, node := range changedNodes {
		for i, level := range levels {
			path[i] = level.getDomain(node)
		}
		if err := t.tree.SetNode(node.name, path); err != nil {
			return err
		}
		t.nodeObjectsByIndex[node.index] = node.Object
		for key, slots := range t.slotsByShapeKey {
			if node.index < len(slots.countsInTree) {
				t.tree.SetSlots(key, node.name, int(slots.countsInTree[node.index]))
			}
		}
	}
	return nil
}

// updateSlots brings the slots of shape in the tree up to date.
func (r *topologySearchRequest) updateSlots(shape *memberShape) {
	c, slots := r.cluster, r.domains.slotsByShapeKey[shape.key]
	if slots == nil {
		slots = new(shapeSlots)
		r.domains.slotsByShapeKey[shape.key] = slots
	}
	shape.slots = slots
	slots.countsUnderCachedSteps, slots.countsInTree = extendToLength(slots.countsUnderCachedSteps, c.nodeIndexUpperBound), extendToLength(slots.countsInTree, c.nodeIndexUpperBound)

	var changedIndexes []int
	isAllInvalid := slots.changes.Update(c, func(index int, node *Node) {
		if node != nil {
			changedIndexes = append(changedIndexes, index)
		}
	})
	if isAllInvalid {
		changedIndexes = c.getNodeIndexes()
	}
	restrictingStep, candidates := shape.firstMemberAttempt.findRestrictingStepAndCandidates(nil)
	isCandidate := func(nodeIndex int) bool { return restrictingStep == nil || slices.Contains(candidates, nodeIndex) }
	cachedStepsAttempt := shape.firstMemberAttempt.withSlotLimitingSteps(func(step *ruleSteps) bool { return step.Key != "" })
	for _, index := range changedIndexes {
		node := c.NodeAt(index)
		slots.countsUnderCachedSteps[index] = 0
		if !shape.isUnresolvablyRejectedByAdmit && (isCandidate(index) || restrictingStep.Key == "") && shape.hasDomainAtLabelLevels(node) {
			slots.countsUnderCachedSteps[index] = int32(r.countSlots(cachedStepsAttempt, shape, node, shape.slotCountingLimit, nil))
		}
	}

	uncachedStepsAttempt := shape.firstMemberAttempt.withSlotLimitingSteps(func(step *ruleSteps) bool { return step.Key == "" })
	hasUncachedLimits := len(uncachedStepsAttempt.steps) > 0 || r.allowsNode != nil || r.appliesAcceptNodeToSlots || slices.ContainsFunc(shape.levelsRequiringDomain, usesDomainFunc)
	if hasUncachedLimits || slots.hasUncachedLimits {
		changedIndexes = c.getNodeIndexes()
	}
	slots.hasUncachedLimits = hasUncachedLimits
	for _, index := range changedIndexes {
		node, count := c.NodeAt(index), slots.countsUnderCachedSteps[index]
		if !isCandidate(index) {
			count = 0
		} else if hasUncachedLimits && count > 0 {
			count = r.applyUncachedLimits(uncachedStepsAttempt, shape, node, count)
		}
		if count != slots.countsInTree[index] {
			slots.countsInTree[index] = count
			r.domains.tree.SetSlots(shape.key, node.name, int(count))
		}
	}
}

// applyUncachedLimits applies to slotCount the restrictions that cannot be cached.
func (r *topologySearchRequest) applyUncachedLimits(uncachedStepsAttempt *Attempt, shape *memberShape, node *Node, slotCount int32) int32 {
	if !shape.hasDomainAtComputedLevels(node) || !r.isNodeAllowed(shape.memberPods[0], node, r.appliesAcceptNodeToSlots) {
		return 0
	}
	return int32(r.countSlots(uncachedStepsAttempt, shape, node, int(slotCount), nil))
}

// isNodeAllowed applies the caller's restrictions, and AcceptNode only if appliesAcceptNode is true.
func (p *groupPlanner) isNodeAllowed(pod *Pod, node *Node, appliesAcceptNode bool) bool {
	return (p.allowsNode == nil || p.allowsNode(node)) && (!appliesAcceptNode || p.AcceptNode == nil || p.AcceptNode(pod.Object, node))
}

// hasDomainAtLabelLevels reports whether node has a domain at each label level that shape needs.
func (shape *memberShape) hasDomainAtLabelLevels(node *Node) bool {
	return !slices.ContainsFunc(shape.levelsRequiringDomain, func(level *Level) bool {
		return !usesDomainFunc(level) && level.hasNoDomainFor(node)
	})
}

// hasDomainAtComputedLevels reports whether node has a domain at each computed level that shape needs.
func (shape *memberShape) hasDomainAtComputedLevels(node *Node) bool {
	return !slices.ContainsFunc(shape.levelsRequiringDomain, func(level *Level) bool {
		return usesDomainFunc(level) && level.hasNoDomainFor(node)
	})
}

func (l *Level) hasNoDomainFor(node *Node) bool {
	return !l.DefaultsToSingleNodeDomain && l.getDomain(node) == ""
}

// hasUnknownSlots reports whether a node has no slots only because a search reached its limit.
func (r *topologySearchRequest) hasUnknownSlots() bool {
	return slices.ContainsFunc(r.shapes, func(shape *memberShape) bool {
		return shape.firstMemberAttempt.hasUnknownFilterResult(func(node *Node) bool {
			return shape.slots.countsInTree[node.index] == 0 && shape.hasDomainAtLabelLevels(node) && r.isNodeAllowed(shape.memberPods[0], node, false)
		})
	})
}

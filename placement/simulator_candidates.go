package placement

import (
	"cmp"
	"slices"
)

// maxCandidatesWithoutEquivalenceClass is the node count above which evaluating each node for each pod costs more
// than an equivalence class does for a few replicas.
const maxCandidatesWithoutEquivalenceClass = 32

// findRestrictingStepAndCandidates returns the first step that only few nodes can pass, and those nodes in
// name order, appended to buffer[:0]. restrictingStep is nil if there is none.
func (a *Attempt) findRestrictingStepAndCandidates(buffer []int) (restrictingStep *ruleSteps, candidateNodeIndexes []int) {
	c := a.Cluster
	for i := range a.steps {
		restrictingStep = &a.steps[i]
		if restrictingStep.Filter == nil || restrictingStep.Pruning == nil || restrictingStep.Pruning.Candidates == nil {
			continue
		}
		if indexes, ok := restrictingStep.Pruning.Candidates(min(maxCandidatesWithoutEquivalenceClass, (c.Len()+3)/4)); ok {
			return restrictingStep, c.compactAndSortNodeIndexes(append(buffer[:0], indexes...))
		}
	}
	return nil, buffer
}

// findNodeNotIn returns the first node by name whose index is not in nodeIndexes, or nil.
func (c *Cluster) findNodeNotIn(nodeIndexes []int) *Node {
	for _, index := range c.getNodeIndexesSortedByName() {
		if !slices.Contains(nodeIndexes, index) {
			return c.NodeAt(index)
		}
	}
	return nil
}

// compactAndSortNodeIndexes removes duplicates and indexes without a node from nodeIndexes, and sorts the
// rest by name, in place.
func (c *Cluster) compactAndSortNodeIndexes(nodeIndexes []int) []int {
	nodeIndexes = slices.DeleteFunc(nodeIndexes, func(index int) bool { return !c.hasNodeObject(index) })
	slices.SortFunc(nodeIndexes, func(x, y int) int { return cmp.Compare(c.NodeAt(x).name, c.NodeAt(y).name) })
	return slices.Compact(nodeIndexes)
}

// findNodeAmong is findNode if only candidateNodeIndexes, which are in name order, can be feasible.
// It overwrites candidateNodeIndexes.
func (s *nodeSearcher) findNodeAmong(a *Attempt, o *Options, candidateNodeIndexes []int) *Node {
	c := a.Cluster
	feasibleNodeIndexes := slices.DeleteFunc(candidateNodeIndexes, func(index int) bool { return !isAllowedAndFeasible(a, o, c.NodeAt(index)) })
	if len(feasibleNodeIndexes) == 0 {
		return nil
	}
	s.totalScoreBuffer = extendToLength(s.totalScoreBuffer[:0], len(feasibleNodeIndexes))
	if o.FirstFit && o.Order == nil {
		return c.selectFirstFitAndAdvanceCursor(feasibleNodeIndexes)
	}
	for i := range a.steps {
		if step := &a.steps[i]; step.Score != nil && !o.FirstFit {
			a.addScores(step, feasibleNodeIndexes, s.cache.scoreUncached(c, step, feasibleNodeIndexes), s.totalScoreBuffer)
		}
	}
	return selectHighestScoringNode(c, o, feasibleNodeIndexes, s.totalScoreBuffer)
}

func isAllowedAndFeasible(a *Attempt, o *Options, node *Node) bool {
	if !o.allowsNode(node) {
		return false
	}
	_, rejection := a.Filter(node)
	return !rejection.Refused()
}

// selectFirstFitAndAdvanceCursor returns the node of feasibleNodeIndexes, which is in name order and
// not empty, that a first-fit search reaches first, and moves the cursor past it.
func (c *Cluster) selectFirstFitAndAdvanceCursor(feasibleNodeIndexes []int) *Node {
	nodeIndexesByName := c.getNodeIndexesSortedByName()
	compareName := func(index int, name string) int { return cmp.Compare(c.NodeAt(index).name, name) }
	next, _ := slices.BinarySearchFunc(feasibleNodeIndexes, c.NodeAt(nodeIndexesByName[c.firstFitStartPosition%len(nodeIndexesByName)]).name, compareName)
	node := c.NodeAt(feasibleNodeIndexes[next%len(feasibleNodeIndexes)])
	nameRank, _ := slices.BinarySearchFunc(nodeIndexesByName, node.name, compareName)
	c.firstFitStartPosition = nameRank + 1
	return node
}

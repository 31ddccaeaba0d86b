package placement

import (
	"cmp"
	"math/bits"
	"slices"
)

// A rankedScore is a node's score with its position in name order, which breaks ties.
type rankedScore struct {
	score    int64
	nameRank int
}

// infeasibleRankedScore is worse than the score of every feasible node, and not worse than others.
var infeasibleRankedScore = rankedScore{infeasibleScore, -1}

func (r rankedScore) isBetterThan(other rankedScore) bool {
	return r.score > other.score || r.score == other.score && r.nameRank < other.nameRank
}

// A scoreTreeNodeOrder orders the nodes by their parts in some partitions, and then by name, so
// that a topology domain is a range of positions.
type scoreTreeNodeOrder struct {
	lastNodeAPIObjectChangeGeneration uint64
	partitions                        []*Partition
	nodeIndexesSortedByName           []int
	nameRankByPosition                []int32
	positionByNodeIndex               []int32
}

func (l *scoreTreeNodeOrder) arrangeNodes(c *Cluster, conditions []FilterCondition) {
	l.lastNodeAPIObjectChangeGeneration = c.lastNodeAPIObjectChangeGeneration
	l.nodeIndexesSortedByName = c.getNodeIndexesSortedByName()
	l.partitions = l.partitions[:0]
	for _, condition := range conditions {
		l.partitions = append(l.partitions, condition.EquivalenceClasses)
	}
	l.nameRankByPosition = resizeSlice(l.nameRankByPosition, len(l.nodeIndexesSortedByName))
	for rank := range l.nameRankByPosition {
		l.nameRankByPosition[rank] = int32(rank)
	}
	for _, partition := range slices.Backward(l.partitions) {
		l.sortByPart(partition)
	}
	l.positionByNodeIndex = resizeSlice(l.positionByNodeIndex, c.nodeIndexUpperBound)
	for position := range l.nameRankByPosition {
		l.positionByNodeIndex[l.getNodeIndex(position)] = int32(position)
	}
}

// sortByPart is a stable counting sort of the positions.
func (l *scoreTreeNodeOrder) sortByPart(partition *Partition) {
	nextPositions := make([]int, partition.Len()+1)
	for _, index := range l.nodeIndexesSortedByName {
		nextPositions[partition.Of(index)+1]++
	}
	for part := range partition.Len() {
		nextPositions[part+1] += nextPositions[part]
	}
	for _, rank := range slices.Clone(l.nameRankByPosition) {
		part := partition.Of(l.nodeIndexesSortedByName[rank])
		l.nameRankByPosition[nextPositions[part]] = rank
		nextPositions[part]++
	}
}

func (l *scoreTreeNodeOrder) getNodeIndex(position int) int {
	return l.nodeIndexesSortedByName[l.nameRankByPosition[position]]
}

// supportsConditions reports whether l.partitions starts with the EquivalenceClasses of conditions.
func (l *scoreTreeNodeOrder) supportsConditions(conditions []FilterCondition) bool {
	return len(conditions) <= len(l.partitions) &&
		slices.EqualFunc(conditions, l.partitions[:len(conditions)], func(c FilterCondition, p *Partition) bool { return c.EquivalenceClasses == p })
}

// rejectsRange reports whether the positions from firstPosition to lastPosition are all in one domain that
// fails its condition.
func (l *scoreTreeNodeOrder) rejectsRange(conditions []FilterCondition, firstPosition, lastPosition int) bool {
	for _, condition := range conditions {
		if condition.EquivalenceClasses.Of(l.getNodeIndex(firstPosition)) != condition.EquivalenceClasses.Of(l.getNodeIndex(lastPosition)) {
			return false
		}
		if !condition.Passes(l.getNodeIndex(firstPosition)) {
			return true
		}
	}
	return false
}

// nodesPerLeaf trades the size of a scoreTree against the scan of a leaf.
const nodesPerLeaf = 16

// A scoreTree is a tournament tree over one score column of an equivalence class. Vertex v
// has the children 2v and 2v+1, and stores the best score of the positions below it.
type scoreTree struct {
	nodeOrder *scoreTreeNodeOrder
	// By node index. A node is infeasible if its element of unscaledScoreSums is infeasibleScore.
	scores, unscaledScoreSums []int64
	bestScoreByVertex         []rankedScore
}

func (t *scoreTree) buildVertices(nodeOrder *scoreTreeNodeOrder, scores, unscaledScoreSums []int64) {
	leafCount := 1 << bits.Len(uint(len(nodeOrder.nodeIndexesSortedByName)/nodesPerLeaf))
	*t = scoreTree{nodeOrder, scores, unscaledScoreSums, resizeSlice(t.bestScoreByVertex, 2*leafCount)}
	for vertex := len(t.bestScoreByVertex) - 1; vertex > 0; vertex-- {
		t.computeVertex(vertex)
	}
}

// updateNode applies a change to the score of the node with the given index.
func (t *scoreTree) updateNode(index int) {
	for vertex := len(t.bestScoreByVertex)/2 + int(t.nodeOrder.positionByNodeIndex[index])/nodesPerLeaf; vertex > 0; vertex /= 2 {
		t.computeVertex(vertex)
	}
}

func (t *scoreTree) computeVertex(vertex int) {
	if vertex < len(t.bestScoreByVertex)/2 {
		t.bestScoreByVertex[vertex] = t.bestScoreByVertex[t.getBetterChild(vertex)]
		return
	}
	t.bestScoreByVertex[vertex] = t.scanLeaf(vertex, infeasibleRankedScore, func(int) bool { return true })
}

func (t *scoreTree) getBetterChild(vertex int) int {
	if t.bestScoreByVertex[2*vertex+1].isBetterThan(t.bestScoreByVertex[2*vertex]) {
		return 2*vertex + 1
	}
	return 2 * vertex
}

// getPositionRange returns the positions below vertex. last is less than first if there are none.
func (t *scoreTree) getPositionRange(vertex int) (first, last int) {
	height := bits.Len(uint(len(t.bestScoreByVertex)/2)) - bits.Len(uint(vertex))
	first = (vertex<<height - len(t.bestScoreByVertex)/2) * nodesPerLeaf
	return first, min(first+nodesPerLeaf<<height, len(t.nodeOrder.nodeIndexesSortedByName)) - 1
}

func (t *scoreTree) scanLeaf(vertex int, best rankedScore, passes func(index int) bool) rankedScore {
	first, last := t.getPositionRange(vertex)
	for position := first; position <= last; position++ {
		rank := int(t.nodeOrder.nameRankByPosition[position])
		index := t.nodeOrder.nodeIndexesSortedByName[rank]
		if score := (rankedScore{t.scores[index], rank}); score.isBetterThan(best) && t.unscaledScoreSums[index] != infeasibleScore && passes(index) {
			best = score
		}
	}
	return best
}

// findBest returns the best of best and the nodes below vertex for which passes is true, by
// branch and bound. passes must imply conditions, which t.nodeOrder must support.
func (t *scoreTree) findBest(vertex int, best rankedScore, conditions []FilterCondition, passes func(index int) bool) rankedScore {
	if !t.bestScoreByVertex[vertex].isBetterThan(best) {
		return best
	}
	if first, last := t.getPositionRange(vertex); t.nodeOrder.rejectsRange(conditions, first, last) {
		return best
	}
	if vertex >= len(t.bestScoreByVertex)/2 {
		return t.scanLeaf(vertex, best, passes)
	}
	child := t.getBetterChild(vertex)
	return t.findBest(child^1, t.findBest(child, best, conditions, passes), conditions, passes)
}

// linearScansBeforeTreeBuild is the number of linear scans that cost about as much as building trees.
const linearScansBeforeTreeBuild = 8

// A scoreTreeIndex has the trees of an equivalence class: one for each scaled column, and one
// for the totals. It is built only for a class that is used repeatedly.
type scoreTreeIndex struct {
	nodeOrder             scoreTreeNodeOrder
	trees                 []scoreTree
	isCurrent             bool
	linearScansSinceBuild int // searches since the last build that could not use the trees
}

// tryPrepareScoreTreeIndex reports whether cl.scoreIndex can serve a search with conditions.
func (cl *equivalenceClass) tryPrepareScoreTreeIndex(c *Cluster, conditions []FilterCondition) bool {
	x := &cl.scoreIndex
	if x.isCurrent && x.nodeOrder.supportsConditions(conditions) {
		return true
	}
	x.linearScansSinceBuild++
	if x.linearScansSinceBuild <= linearScansBeforeTreeBuild {
		return false
	}
	x.linearScansSinceBuild = 0
	x.isCurrent = true
	x.nodeOrder.arrangeNodes(c, conditions)
	x.trees = resizeSlice(x.trees, len(cl.rawScoreColumns)+1)
	for i, column := range cl.rawScoreColumns {
		if len(column.rawScores) > 0 {
			x.trees[i].buildVertices(&x.nodeOrder, column.rawScores, cl.unscaledScoreSums)
		} else {
			x.trees[i].bestScoreByVertex = x.trees[i].bestScoreByVertex[:0]
		}
	}
	x.trees[len(cl.rawScoreColumns)].buildVertices(&x.nodeOrder, cl.totalScores, cl.unscaledScoreSums)
	return true
}

// updateNodes applies new results for changedNodeIndexes, or invalidates the trees if that is cheaper.
func (x *scoreTreeIndex) updateNodes(c *Cluster, changedNodeIndexes []int) {
	x.isCurrent = x.isCurrent && x.nodeOrder.lastNodeAPIObjectChangeGeneration == c.lastNodeAPIObjectChangeGeneration && len(changedNodeIndexes) <= maxCandidatesWithoutEquivalenceClass+c.nodeIndexUpperBound/nodesPerLeaf
	for i := 0; x.isCurrent && i < len(x.trees); i++ {
		for j := 0; len(x.trees[i].bestScoreByVertex) > 0 && j < len(changedNodeIndexes); j++ {
			x.trees[i].updateNode(changedNodeIndexes[j])
		}
	}
}

// findBestNodeAndCheckNormalization returns the feasible node with the highest total for which passes is true,
// or infeasibleRankedScore. It returns false if a scaled score does not have its maximum among
// those nodes, because cl.totalScores is then incorrect for them.
func (cl *equivalenceClass) findBestNodeAndCheckNormalization(c *Cluster, conditions []FilterCondition, passes func(index int) bool) (rankedScore, bool) {
	hasIndex := cl.tryPrepareScoreTreeIndex(c, conditions)
	// findBestInColumn calls passes only for a node that would improve on best.
	findBestInColumn := func(treeIndex int, scores []int64, best rankedScore, maxScore int64) rankedScore {
		if hasIndex {
			return cl.scoreIndex.trees[treeIndex].findBest(1, best, conditions, passes)
		}
		for rank, index := range c.getNodeIndexesSortedByName() {
			if scores[index] > best.score && cl.unscaledScoreSums[index] != infeasibleScore && passes(index) {
				best = rankedScore{scores[index], rank}
				if best.score == maxScore {
					break
				}
			}
		}
		return best
	}
	best := findBestInColumn(len(cl.rawScoreColumns), cl.totalScores, infeasibleRankedScore, infeasibleScore)
	for i, column := range cl.rawScoreColumns {
		if best != infeasibleRankedScore && column.highestScore > 0 && findBestInColumn(i, column.rawScores, rankedScore{column.highestScore - 1, -1}, column.highestScore).nameRank < 0 {
			return best, false
		}
	}
	return best, true
}

// sortByDomainCount puts coarse partitions first, since finer ones are usually nested in them.
func sortByDomainCount(conditions []FilterCondition) {
	slices.SortStableFunc(conditions, func(a, b FilterCondition) int {
		return cmp.Compare(a.EquivalenceClasses.Len(), b.EquivalenceClasses.Len())
	})
}

package placement

import (
	"slices"

	"github.com/kallot/kallot/placement/internal/lru"
)

// An equivalenceClass stores the cacheable results for all pods with one key. Each
// result is stored with the generation of its node, and is used only while the node has
// that generation, so events need no explicit invalidation.
type equivalenceClass struct {
	invalidationEpoch          uint64
	evaluatedGenerationsByPage []pageGenerations
	// By node index:
	unscaledScoreSums []int64 // the weighted sum of the unscaled scores, or infeasibleScore
	totalScores       []int64 // unscaledScoreSums plus the scaled scores, or infeasibleScore
	rawScoreColumns   []rawScoreColumn
	// podSpecificNodeIndexes are the nodes whose results are valid only for the last pod.
	podSpecificNodeIndexes []int
	scoreIndex             scoreTreeIndex

	// uncachedFilterRejectedNodeIndexes has the nodes that the uncached filters with uncachedFiltersRejectionKey have rejected.
	// The first appliedRejectionCount of them were marked infeasible.
	uncachedFiltersRejectionKey       string
	uncachedFilterRejectedNodeIndexes []int
	appliedRejectionCount             int
}

const infeasibleScore = -1

// A rawScoreColumn stores the raw scores of one rule that are scaled by their maximum.
type rawScoreColumn struct {
	rawScores             []int64
	highestScore          int64
	highestScoreNodeCount int // number of feasible nodes whose score is highest
}

type classCache struct {
	classes lru.Cache[equivalenceClass]
	stepEvaluator
	dirtyNodeIndexes, feasibleNodeIndexBuffer []int
}

// getOrBuildUpdatedClass returns the up-to-date equivalence class of p.
func (cc *classCache) getOrBuildUpdatedClass(a *Attempt, p *evaluationPlan) *equivalenceClass {
	c := a.Cluster
	cl, wasCached := cc.classes.GetOrAdd(p.podEquivalenceClassKey)
	needsReset := !cc.isCacheEnabled || !wasCached || cl.invalidationEpoch != c.invalidationEpoch || len(cl.evaluatedGenerationsByPage) != len(c.pages)
	newlyRejected := cl.takeNewRejections(c, p, needsReset)
	if needsReset {
		cl.resetResults(c, p)
		cc.dirtyNodeIndexes = append(cc.dirtyNodeIndexes[:0], c.getNodeIndexes()...)
	} else {
		for _, index := range newlyRejected {
			cl.invalidateNode(index)
		}
		cc.dirtyNodeIndexes = cl.invalidateChangedNodes(c, cc.dirtyNodeIndexes[:0])
		if len(cl.podSpecificNodeIndexes)+len(p.podSpecificNodeIndexes) > 0 {
			cc.dirtyNodeIndexes = c.compactAndSortNodeIndexes(append(append(cc.dirtyNodeIndexes, cl.podSpecificNodeIndexes...), p.podSpecificNodeIndexes...))
			for _, index := range cc.dirtyNodeIndexes {
				cl.invalidateNode(index)
			}
		}
	}
	cl.podSpecificNodeIndexes = append(cl.podSpecificNodeIndexes[:0], p.podSpecificNodeIndexes...)
	cc.evaluateDirtyNodes(a, p, cl, needsReset)
	cl.scoreIndex.updateNodes(c, append(cc.dirtyNodeIndexes, newlyRejected...))
	return cl
}

// takeNewRejections returns the nodes that were rejected since the last call. If the rejections are
// not valid for p, or have accumulated many duplicates, it moves them to cl.podSpecificNodeIndexes instead.
func (cl *equivalenceClass) takeNewRejections(c *Cluster, p *evaluationPlan, isClassReset bool) (nodeIndexes []int) {
	if isClassReset || cl.uncachedFiltersRejectionKey != string(p.uncachedFiltersRejectionKey) || len(cl.uncachedFilterRejectedNodeIndexes) > 2*c.nodeIndexUpperBound {
		cl.podSpecificNodeIndexes = append(cl.podSpecificNodeIndexes, cl.uncachedFilterRejectedNodeIndexes...)
		cl.uncachedFiltersRejectionKey = string(p.uncachedFiltersRejectionKey)
		cl.uncachedFilterRejectedNodeIndexes = cl.uncachedFilterRejectedNodeIndexes[:0]
	} else {
		nodeIndexes = cl.uncachedFilterRejectedNodeIndexes[cl.appliedRejectionCount:]
	}
	cl.appliedRejectionCount = len(cl.uncachedFilterRejectedNodeIndexes)
	return nodeIndexes
}

// invalidateAll discards all cached results.
func (cc *classCache) invalidateAll() {
	cc.classes, cc.stepCaches = lru.Cache[equivalenceClass]{}, lru.Cache[stepCache]{}
	cc.nodeClassesByRule = nil
}

func (cl *equivalenceClass) resetResults(c *Cluster, p *evaluationPlan) {
	nodeIndexCapacity := len(c.pages) * nodesPerPage
	cl.invalidationEpoch = c.invalidationEpoch
	cl.scoreIndex.isCurrent = false
	cl.scoreIndex.linearScansSinceBuild = 0
	cl.evaluatedGenerationsByPage = resizeSlice(cl.evaluatedGenerationsByPage, len(c.pages))
	cl.unscaledScoreSums = resizeSlice(cl.unscaledScoreSums, nodeIndexCapacity)
	for i, page := range c.pages {
		cl.evaluatedGenerationsByPage[i] = page.generations
	}
	for i := range cl.unscaledScoreSums {
		cl.unscaledScoreSums[i] = infeasibleScore
	}
	cl.totalScores, cl.rawScoreColumns = append(cl.totalScores[:0], cl.unscaledScoreSums...), resizeSlice(cl.rawScoreColumns, len(p.cachedScores))
	for i, s := range p.cachedScores {
		cl.rawScoreColumns[i] = (rawScoreColumn{rawScores: cl.rawScoreColumns[i].rawScores[:0]})
		if s.Scale != Unscaled {
			cl.rawScoreColumns[i].rawScores = resizeSlice(cl.rawScoreColumns[i].rawScores, nodeIndexCapacity) // read only for feasible nodes
		}
	}
}

// resizeSlice returns s with length n. It does not clear the elements.
func resizeSlice[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// invalidateChangedNodes discards the results of nodes whose generation has changed,
// and appends those that still exist to dirtyNodeIndexes.
func (cl *equivalenceClass) invalidateChangedNodes(c *Cluster, dirtyNodeIndexes []int) []int {
	for i, page := range c.pages {
		generations := &cl.evaluatedGenerationsByPage[i]
		if generations.newestGeneration == page.generations.newestGeneration {
			continue
		}
		for j, node := range &page.nodes {
			if generations.byNode[j] == page.generations.byNode[j] {
				continue
			}
			cl.invalidateNode(i*nodesPerPage + j)
			if node != nil && node.Object != nil {
				dirtyNodeIndexes = append(dirtyNodeIndexes, node.index)
			}
		}
		*generations = page.generations
	}
	return dirtyNodeIndexes
}

func (cl *equivalenceClass) invalidateNode(index int) {
	if cl.unscaledScoreSums[index] == infeasibleScore {
		return
	}
	cl.unscaledScoreSums[index], cl.totalScores[index] = infeasibleScore, infeasibleScore
	for i := range cl.rawScoreColumns {
		if column := &cl.rawScoreColumns[i]; len(column.rawScores) > 0 && column.rawScores[index] == column.highestScore {
			column.highestScoreNodeCount--
		}
	}
}

// evaluateDirtyNodes runs the cacheable steps on cc.dirtyNodeIndexes. areAllNodesDirty is true if that
// is every node.
func (cc *classCache) evaluateDirtyNodes(a *Attempt, p *evaluationPlan, cl *equivalenceClass, areAllNodesDirty bool) {
	cc.feasibleNodeIndexBuffer = append(cc.feasibleNodeIndexBuffer[:0], cc.dirtyNodeIndexes...)
	nodeIndexes := cc.feasibleNodeIndexBuffer
	for _, s := range p.cachedFilters {
		nodeIndexes = cc.filterNodes(a, s, nodeIndexes)
	}
	for _, condition := range p.cachedConditions {
		nodeIndexes = slices.DeleteFunc(nodeIndexes, func(index int) bool { return !condition.Passes(index) })
	}
	unscaledScoreSums, needsRescaling := cl.unscaledScoreSums, false
	for _, index := range nodeIndexes {
		unscaledScoreSums[index] = 0
	}
	for i, s := range p.cachedScores {
		rawScores := cc.scoreNodes(a, s, nodeIndexes)
		if !a.validateScoreRangeOrAbort(s, nodeIndexes, rawScores, s.Scale == Unscaled) {
			return
		}
		if s.Scale != Unscaled {
			needsRescaling = cl.rawScoreColumns[i].storeScoresAndReportHighestChanged(nodeIndexes, rawScores, unscaledScoreSums) || needsRescaling
			continue
		}
		weight := s.weight
		for j, index := range nodeIndexes {
			unscaledScoreSums[index] += rawScores[j] * weight
		}
	}
	if needsRescaling && !areAllNodesDirty {
		cl.scoreIndex.isCurrent = false
		nodeIndexes = cl.appendFeasibleNodes(a.Cluster, nodeIndexes[:0])
	}
	cl.updateTotalScores(p, nodeIndexes)
}

// storeScoresAndReportHighestChanged records rawScores, and reports whether sc.highestScore has changed.
func (sc *rawScoreColumn) storeScoresAndReportHighestChanged(nodeIndexes []int, rawScores, unscaledScoreSums []int64) bool {
	previousHighestScore, stored := sc.highestScore, sc.rawScores
	for i, index := range nodeIndexes {
		stored[index] = rawScores[i]
	}
	sc.updateHighest(rawScores)
	if sc.highestScoreNodeCount == 0 && sc.highestScore > 0 {
		sc.highestScore = 0
		for index := range stored {
			if unscaledScoreSums[index] != infeasibleScore {
				sc.updateHighest(stored[index : index+1])
			}
		}
	}
	return sc.highestScore != previousHighestScore
}

func (sc *rawScoreColumn) updateHighest(scores []int64) {
	highest, count := sc.highestScore, sc.highestScoreNodeCount
	for _, score := range scores {
		if score > highest {
			highest, count = score, 0
		}
		if score == highest {
			count++
		}
	}
	sc.highestScore, sc.highestScoreNodeCount = highest, count
}

// updateTotalScores sets cl.totalScores for nodeIndexes, which must be feasible.
func (cl *equivalenceClass) updateTotalScores(p *evaluationPlan, nodeIndexes []int) {
	partialSums, totalScores := cl.unscaledScoreSums, cl.totalScores
	for i, s := range p.cachedScores {
		if s.Scale == Unscaled {
			continue
		}
		scaler := scoreScaler{scale: s.Scale, highestScore: cl.rawScoreColumns[i].highestScore}
		raw := cl.rawScoreColumns[i].rawScores
		weight := s.weight
		for _, index := range nodeIndexes {
			totalScores[index] = partialSums[index] + scaler.scaleScore(raw[index])*weight
		}
		partialSums = totalScores
	}
	if !slices.ContainsFunc(p.cachedScores, func(s *ruleSteps) bool { return s.Scale != Unscaled }) {
		for _, index := range nodeIndexes {
			totalScores[index] = partialSums[index]
		}
	}
}

// appendFeasibleNodes appends the nodes that pass the cacheable filters, in name order.
func (cl *equivalenceClass) appendFeasibleNodes(c *Cluster, nodeIndexes []int) []int {
	nodeIndexes = slices.Grow(nodeIndexes, c.nodeIndexUpperBound)
	for _, index := range c.getNodeIndexesSortedByName() {
		if cl.unscaledScoreSums[index] != infeasibleScore {
			nodeIndexes = append(nodeIndexes, index)
		}
	}
	return nodeIndexes
}

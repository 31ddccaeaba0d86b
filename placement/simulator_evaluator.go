package placement

import (
	"fmt"
	"slices"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement/internal/lru"
	"github.com/kallot/kallot/scoring"
)

// minNodesForResultReuse is the node count below which partitions and step caches cost more
// than they save.
const minNodesForResultReuse = 8

// A stepEvaluator runs one step over many nodes, and reuses its buffers.
type stepEvaluator struct {
	scoreBuffer  []int64
	scoreByPart  []int64
	resultByPart []filterResult

	isCacheEnabled      bool // whether cached results may be used
	stepCaches          lru.Cache[stepCache]
	keyBuffer           keys.Key
	uncachedNodeIndexes []int

	nodeClassesByRule []*nodeEquivalenceClasses
}

type filterResult uint8

const (
	notEvaluated filterResult = iota
	filterPassed
	filterFailed
)

// getPartitionAndResetBuffers returns the partition of s, or nil if it would not reduce the number of
// calls.
func (w *stepEvaluator) getPartitionAndResetBuffers(s *ruleSteps, nodeIndexes []int) *Partition {
	if s.Alike == nil || len(nodeIndexes) < minNodesForResultReuse {
		return nil
	}
	p := s.Alike()
	if p.Len() >= len(nodeIndexes) {
		return nil
	}
	w.resultByPart, w.scoreByPart = extendToLength(w.resultByPart[:0], p.Len()), extendToLength(w.scoreByPart[:0], p.Len())
	return p
}

// filterUncached is filterNodes without the step cache.
func (w *stepEvaluator) filterUncached(c *Cluster, s *ruleSteps, nodeIndexes []int) []int {
	if s.FilterAll != nil {
		return s.FilterAll(nodeIndexes)
	}
	isRejected := func(index int) bool { return s.Filter(c.NodeAt(index)).Refused() }
	p := w.getPartitionAndResetBuffers(s, nodeIndexes)
	switch {
	case p == nil:
		return slices.DeleteFunc(nodeIndexes, isRejected)
	case p.Len() == 1 && !isRejected(nodeIndexes[0]):
		return nodeIndexes
	}
	keptCount := 0
	resultByPart := w.resultByPart
	partByNodeIndex := p.partByNodeIndex
	for _, index := range nodeIndexes {
		result := resultByPart[partByNodeIndex[index]]
		if result == notEvaluated {
			result = filterPassed
			if isRejected(index) {
				result = filterFailed
			}
			resultByPart[partByNodeIndex[index]] = result
		}
		nodeIndexes[keptCount] = index
		keptCount += int(result & filterPassed) // avoids a branch that would be mispredicted
	}
	return nodeIndexes[:keptCount]
}

// scoreUncached is scoreNodes without the step cache.
func (w *stepEvaluator) scoreUncached(c *Cluster, s *ruleSteps, nodeIndexes []int) []int64 {
	w.scoreBuffer = extendToLength(w.scoreBuffer[:0], len(nodeIndexes))
	scores := w.scoreBuffer
	if s.ScoreAll != nil {
		s.ScoreAll(nodeIndexes, scores)
		return scores
	}
	p := w.getPartitionAndResetBuffers(s, nodeIndexes)
	if p == nil {
		for i, index := range nodeIndexes {
			scores[i] = s.Score(c.NodeAt(index))
		}
		return scores
	}
	resultByPart := w.resultByPart
	scoreByPart := w.scoreByPart
	partByNodeIndex := p.partByNodeIndex
	for i, index := range nodeIndexes {
		part := partByNodeIndex[index]
		if resultByPart[part] == notEvaluated {
			resultByPart[part], scoreByPart[part] = filterPassed, s.Score(c.NodeAt(index))
		}
		scores[i] = scoreByPart[part]
	}
	return scores
}

// addScores normalizes rawScores in place, multiplies them by s.weight and adds them to totalScores.
func (a *Attempt) addScores(s *ruleSteps, nodeIndexes []int, rawScores, totalScores []int64) {
	if s.Normalize != nil {
		s.Normalize(nodeIndexes, rawScores)
	} else if s.Scale != Unscaled && len(rawScores) > 0 && a.validateScoreRangeOrAbort(s, nodeIndexes, rawScores, false) {
		scaler := scoreScaler{scale: s.Scale, highestScore: slices.Max(rawScores)}
		for i := range rawScores {
			rawScores[i] = scaler.scaleScore(rawScores[i])
		}
	}
	if a.validateScoreRangeOrAbort(s, nodeIndexes, rawScores, true) {
		for i, score := range rawScores {
			totalScores[i] += score * s.weight
		}
	}
}

// validateScoreRangeOrAbort aborts the attempt and returns false if a score is negative, or if
// isNormalized is true and a score exceeds MaxScore.
func (a *Attempt) validateScoreRangeOrAbort(s *ruleSteps, nodeIndexes []int, scores []int64, isNormalized bool) bool {
	limit := uint64(1<<63 - 1)
	if isNormalized {
		limit = MaxScore
	}
	for i, score := range scores {
		if uint64(score) > limit {
			a.Abort(a.Cluster.wrapRuleError(s.ruleIndex, fmt.Errorf("score %d for node %s is out of range", score, a.Cluster.NodeAt(nodeIndexes[i]).name)))
			return false
		}
	}
	return true
}

// A scoreScaler applies a Scale. Raw scores have few distinct values, so it memoizes
// the results for small ones.
type scoreScaler struct {
	scale               Scale
	highestScore        int64
	cachedScoresPlusOne [128]uint8 // the result plus one
}

func (s *scoreScaler) scaleScore(rawScore int64) int64 {
	if uint64(rawScore) < uint64(len(s.cachedScoresPlusOne)) && s.cachedScoresPlusOne[rawScore] != 0 {
		return int64(s.cachedScoresPlusOne[rawScore] - 1)
	}
	return s.computeAndCacheScore(rawScore)
}

func (s *scoreScaler) computeAndCacheScore(rawScore int64) int64 {
	score := scoring.Normalized(rawScore, s.highestScore, MaxScore, s.scale == HighestIsWorst)
	if rawScore < int64(len(s.cachedScoresPlusOne)) {
		s.cachedScoresPlusOne[rawScore] = uint8(score + 1)
	}
	return score
}

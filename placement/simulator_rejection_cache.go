package placement

import (
	"slices"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement/internal/lru"
)

// A rejectionCache avoids counting the rejections of all nodes for each unschedulable pod.
type rejectionCache struct {
	snapshotKeyBuffer, leadingFiltersKeyBuffer keys.Key
	// lastCounts are those of the last pod whose filters all had a Key or a SnapshotCacheKey.
	// lastSnapshotKey includes the state of the cluster.
	lastSnapshotKey            string
	lastCounts                 rejectionCounts
	lastHasDiagnoserSummaries  bool
	rejectionsByLeadingFilters lru.Cache[leadingFilterRejections]
}

// leadingFilterRejections has each node's result for the leading filters of some attempts.
type leadingFilterRejections struct {
	changes ChangeTracker
	rejectionMessageTable
	// messageIDByNodeIndex is 0 for a node that passes, and for an unused index.
	messageIDByNodeIndex []int32
	nodeCountByMessageID map[int32]int
	// diagnoserSummaryMessageIDs has the IDs of the messages that summarize a NodeDiagnoser.
	diagnoserSummaryMessageIDs map[int32]bool
	// podSpecificNodeIndexes are the nodes whose results are valid only for the last pod.
	podSpecificNodeIndexes []int
}

// tryBuildSnapshotKey sets r.snapshotKeyBuffer to identify the filters of a and the state of its cluster. It
// returns false if a filter has no key.
func (r *rejectionCache) tryBuildSnapshotKey(a *Attempt, p *evaluationPlan) bool {
	r.snapshotKeyBuffer = append(r.snapshotKeyBuffer[:0], p.stepResultsKey...).AppendInts(int64(a.Cluster.invalidationEpoch), int64(a.Cluster.lastNodeOrPodChangeGeneration))
	for _, step := range p.filtersWithoutKey {
		if step.Pruning == nil || step.Pruning.SnapshotCacheKey == "" {
			return false
		}
		r.snapshotKeyBuffer = step.appendKey(r.snapshotKeyBuffer, a, step.Pruning.SnapshotCacheKey)
	}
	return true
}

// updateAndGetLeadingRejections returns the up-to-date results of the filters of a that precede
// firstExcludedStep, or of all filters if firstExcludedStep is nil. It returns nil if they are not
// cached.
func (r *rejectionCache) updateAndGetLeadingRejections(a *Attempt, firstExcludedStep *ruleSteps) *leadingFilterRejections {
	var leadingFilters []*ruleSteps
	var exceptionNodeIndexes []int
	r.leadingFiltersKeyBuffer = r.leadingFiltersKeyBuffer[:0]
	for i := 0; i < len(a.steps) && &a.steps[i] != firstExcludedStep; i++ {
		if step := &a.steps[i]; step.Filter != nil {
			sharedKey, stepExceptions := step.getDefaultKeyAndExceptions()
			if sharedKey == "" {
				return nil
			}
			leadingFilters, exceptionNodeIndexes = append(leadingFilters, step), append(exceptionNodeIndexes, stepExceptions...)
			r.leadingFiltersKeyBuffer = step.appendKey(r.leadingFiltersKeyBuffer, a, sharedKey)
		}
	}
	cache, wasKeyCached := r.rejectionsByLeadingFilters.GetOrAdd(r.leadingFiltersKeyBuffer)
	if !wasKeyCached {
		*cache = leadingFilterRejections{}
		return nil // filling the cache costs more than counting once
	}
	cache.updateNodes(a.Cluster, leadingFilters, exceptionNodeIndexes)
	if a.Cluster.hasEverReachedSearchLimit.Load() {
		return nil
	}
	return cache
}

// addRejectionsOfAllNodes adds to counts the rejections of all nodes, unless ok is false.
func (r *rejectionCache) addRejectionsOfAllNodes(counts rejectionCounts, a *Attempt) (hasDiagnoserSummaries, ok bool) {
	cache := r.updateAndGetLeadingRejections(a, nil)
	if cache == nil {
		return false, false
	}
	counts.addNotAllowed(cache.addRejections(counts, a.Cluster, nil))
	return cache.hasNodeDiagnoserSummaries() && cache.isFirstRejectionOfAnyRuleADiagnoserSummary(a.Cluster), true
}

// tryAddNonCandidateRejections adds to counts the rejections of all nodes except
// candidateNodeIndexes, which are the only ones that can pass restrictingStep. Unless it returns true
// it adds nothing.
func (r *rejectionCache) tryAddNonCandidateRejections(counts rejectionCounts, a *Attempt, restrictingStep *ruleSteps, candidateNodeIndexes []int) bool {
	c, cache := a.Cluster, r.updateAndGetLeadingRejections(a, restrictingStep)
	if cache == nil || cache.hasNodeDiagnoserSummaries() {
		return false
	}
	if passingCount := cache.addRejections(counts, c, candidateNodeIndexes); passingCount > 0 {
		counts.addCounts(restrictingStep.Filter(c.findNodeNotIn(candidateNodeIndexes)).toRejectionCountKeys(c.getRuleName(restrictingStep.ruleIndex)), passingCount)
	}
	return true
}

// addRejections adds to counts the rejections of all nodes except skippedNodeIndexes, and returns the
// number of those nodes that pass.
func (p *leadingFilterRejections) addRejections(counts rejectionCounts, c *Cluster, skippedNodeIndexes []int) (passingCount int) {
	passingCount = c.Len() - len(skippedNodeIndexes)
	for messageID, nodeCount := range p.nodeCountByMessageID {
		for _, index := range skippedNodeIndexes {
			if p.messageIDByNodeIndex[index] == messageID {
				nodeCount--
			}
		}
		if nodeCount != 0 {
			counts.addCounts(p.messages[messageID-1], nodeCount)
			passingCount -= nodeCount
		}
	}
	return passingCount
}

func (p *leadingFilterRejections) hasNodeDiagnoserSummaries() bool {
	for messageID := range p.diagnoserSummaryMessageIDs {
		if p.nodeCountByMessageID[messageID] > 0 {
			return true
		}
	}
	return false
}

// isFirstRejectionOfAnyRuleADiagnoserSummary reports whether some rule rejects the first of its nodes, in name order,
// with a summary. That is the definition of nodeSearcher.countRejections.
func (p *leadingFilterRejections) isFirstRejectionOfAnyRuleADiagnoserSummary(c *Cluster) bool {
	var seenRules []string
	for _, index := range c.getNodeIndexesSortedByName() {
		messageID := p.messageIDByNodeIndex[index]
		if messageID == 0 || slices.Contains(seenRules, p.messages[messageID-1][0].Rule) {
			continue
		}
		if p.diagnoserSummaryMessageIDs[messageID] {
			return true
		}
		seenRules = append(seenRules, p.messages[messageID-1][0].Rule)
	}
	return false
}

// updateNodes evaluates leadingFilters on the changed nodes, and on the exceptions of this pod and
// the last.
func (p *leadingFilterRejections) updateNodes(c *Cluster, leadingFilters []*ruleSteps, exceptionNodeIndexes []int) {
	if p.nodeCountByMessageID == nil || p.changes.invalidationEpoch != c.invalidationEpoch || len(p.messages) > maxCachedMessages {
		*p = leadingFilterRejections{nodeCountByMessageID: map[int32]int{}, diagnoserSummaryMessageIDs: map[int32]bool{}}
	}
	// Formatting a reason costs more than computing it, so the last one of each step is reused.
	lastReasons, lastMessageIDs := make([]Reason, len(leadingFilters)), make([]int32, len(leadingFilters))
	updateNode := func(index int, node *Node) {
		p.messageIDByNodeIndex = extendToLength(p.messageIDByNodeIndex, index+1)
		if previous := p.messageIDByNodeIndex[index]; previous != 0 {
			p.nodeCountByMessageID[previous]--
			p.messageIDByNodeIndex[index] = 0
		}
		for i := 0; node != nil && i < len(leadingFilters); i++ {
			reason := leadingFilters[i].Filter(node)
			if !reason.Refused() {
				continue
			}
			if !areReasonsKnownToBeEqual(reason, lastReasons[i]) {
				lastReasons[i], lastMessageIDs[i] = reason, p.internMessage(reason.toRejectionCountKeys(c.getRuleName(leadingFilters[i].ruleIndex)))
			}
			if _, isSummary := reason.Detail.(NodeDiagnoser); isSummary {
				p.diagnoserSummaryMessageIDs[lastMessageIDs[i]] = true
			}
			p.messageIDByNodeIndex[index] = lastMessageIDs[i]
			p.nodeCountByMessageID[lastMessageIDs[i]]++
			return
		}
	}
	p.changes.Update(c, updateNode)
	for _, index := range c.compactAndSortNodeIndexes(append(p.podSpecificNodeIndexes, exceptionNodeIndexes...)) {
		updateNode(index, c.NodeAt(index))
	}
	p.podSpecificNodeIndexes = exceptionNodeIndexes
}

package placement

import "slices"

// A nodeSearcher selects nodes for attempts, and reuses its buffers.
type nodeSearcher struct {
	cache                classCache
	plan                 evaluationPlan
	nodeIndexBuffer      []int
	totalScoreBuffer     []int64
	candidateNodeIndexes []int
	rejections           rejectionCache
	rejectedPrefixes     firstFitRejectedPrefixCache
}

// invalidateCaches discards all cached results.
func (s *nodeSearcher) invalidateCaches() {
	s.cache.invalidateAll()
	s.rejections = rejectionCache{}
	s.rejectedPrefixes = firstFitRejectedPrefixCache{}
}

// findNode returns the node that o selects, or nil. s.plan must be the plan of a.
//
// Caches and pruning evaluate nodes that a search with o.NoCache does not reach. An error on such
// a node must not abort a, so an aborted search is repeated with NoCache.
func (s *nodeSearcher) findNode(a *Attempt, o *Options) *Node {
	wasAborted, firstFitStartPosition := a.Err() != nil, a.Cluster.firstFitStartPosition
	node := s.runNodeSearch(a, o)
	if o.NoCache || wasAborted || a.Err() == nil {
		return node
	}
	s.invalidateCaches() // they have results of the aborted search
	a.abortErr.Store(nil)
	a.Cluster.firstFitStartPosition = firstFitStartPosition
	uncachedOptions := *o
	uncachedOptions.NoCache = true
	return s.runNodeSearch(a, &uncachedOptions)
}

// runNodeSearch is findNode without the retry.
func (s *nodeSearcher) runNodeSearch(a *Attempt, o *Options) *Node {
	s.cache.isCacheEnabled = !o.NoCache
	if o.FirstFit && o.FirstFitNodeIndexes != nil {
		return s.findFirstFitInNodeList(a, o)
	}
	if s.findRestrictingStepAndSetCandidates(a, o) != nil {
		return s.findNodeAmong(a, o, s.candidateNodeIndexes)
	}
	if o.FirstFit {
		return s.findFirstFit(a, o)
	}
	return s.findBestScoringNode(a, o)
}

// findRestrictingStepAndSetCandidates returns a step that only s.candidateNodeIndexes can pass, or nil.
func (s *nodeSearcher) findRestrictingStepAndSetCandidates(a *Attempt, o *Options) (step *ruleSteps) {
	if !o.NoCache {
		step, s.candidateNodeIndexes = a.findRestrictingStepAndCandidates(s.candidateNodeIndexes)
	}
	return step
}

// firstFitRejectionsBeforeClassLookup is the number of rejected nodes after which first fit skips
// those that the pod's equivalence class rejects.
const firstFitRejectionsBeforeClassLookup = 64

func (s *nodeSearcher) findFirstFit(a *Attempt, o *Options) *Node {
	c := a.Cluster
	orderedNodeIndexes, start := c.getNodeIndexesSortedByName(), c.firstFitStartPosition
	if o.Order != nil {
		s.nodeIndexBuffer = append(s.nodeIndexBuffer[:0], orderedNodeIndexes...)
		slices.SortStableFunc(s.nodeIndexBuffer, func(x, y int) int { return o.Order(c.NodeAt(x), c.NodeAt(y)) })
		orderedNodeIndexes, start = s.nodeIndexBuffer, 0
	}
	var class *equivalenceClass
	for i := range orderedNodeIndexes {
		if i == firstFitRejectionsBeforeClassLookup && !o.NoCache {
			s.plan.removeCachedScores()
			class = s.cache.getOrBuildUpdatedClass(a, &s.plan)
		}
		position := (start + i) % len(orderedNodeIndexes)
		if class != nil && class.unscaledScoreSums[orderedNodeIndexes[position]] == infeasibleScore {
			continue
		}
		if node := c.NodeAt(orderedNodeIndexes[position]); isAllowedAndFeasible(a, o, node) {
			if o.Order == nil {
				c.firstFitStartPosition = position + 1
			}
			return node
		}
	}
	return nil
}

func (s *nodeSearcher) findBestScoringNode(a *Attempt, o *Options) *Node {
	c, p := a.Cluster, &s.plan
	cl := s.cache.getOrBuildUpdatedClass(a, p)
	if a.Err() != nil {
		return nil
	}
	isFeasible := func(index int) bool {
		node := c.NodeAt(index)
		return o.allowsNode(node) && !slices.ContainsFunc(p.uncachedFilters, func(s *ruleSteps) bool {
			rejection := s.Filter(node)
			if rejection.Refused() && s.hasRejectionKey() && !rejection.IsUnknown() && a.Err() == nil {
				cl.uncachedFilterRejectedNodeIndexes = append(cl.uncachedFilterRejectedNodeIndexes, index)
			}
			return rejection.Refused()
		})
	}
	if len(p.uncachedScores) == 0 && o.Order == nil && (len(p.sparseScoreSteps) == 0 || !o.NoCache) {
		switch best, isScaleValid := cl.findBestNodeAndCheckNormalization(c, p.conditionsWithEquivalenceClasses, isFeasible); {
		case best == infeasibleRankedScore:
			return nil
		case isScaleValid:
			return s.selectBestWithSparseScores(a, cl, c.NodeAt(c.getNodeIndexesSortedByName()[best.nameRank]), isFeasible)
		}
	}
	s.nodeIndexBuffer = cl.appendFeasibleNodes(c, s.nodeIndexBuffer[:0])
	nodeIndexes := s.nodeIndexBuffer
	if o.Accept != nil {
		nodeIndexes = slices.DeleteFunc(nodeIndexes, func(index int) bool { return !o.Accept(c.NodeAt(index)) })
	}
	for _, step := range p.uncachedFilters {
		nodeIndexes = s.cache.filterNodes(a, step, nodeIndexes)
	}
	if len(nodeIndexes) == 0 {
		return nil
	}
	return selectHighestScoringNode(c, o, nodeIndexes, s.computeTotalScoresForSubset(a, cl, nodeIndexes))
}

// selectBestWithSparseScores adds the plan's sparseScoreSteps to the totals of cl, of which best
// has the highest, and returns the node that then has the highest.
func (s *nodeSearcher) selectBestWithSparseScores(a *Attempt, cl *equivalenceClass, best *Node, isFeasible func(index int) bool) *Node {
	if len(s.plan.sparseScoreSteps) == 0 {
		return best
	}
	c := a.Cluster
	s.nodeIndexBuffer = c.compactAndSortNodeIndexes(append(append(s.nodeIndexBuffer[:0], s.plan.podSpecificNodeIndexes...), best.index))
	s.nodeIndexBuffer = slices.DeleteFunc(s.nodeIndexBuffer, func(index int) bool { return cl.unscaledScoreSums[index] == infeasibleScore || !isFeasible(index) })
	s.totalScoreBuffer = s.totalScoreBuffer[:0]
	for _, index := range s.nodeIndexBuffer {
		s.totalScoreBuffer = append(s.totalScoreBuffer, cl.totalScores[index])
	}
	for _, step := range s.plan.sparseScoreSteps {
		a.addScores(step, s.nodeIndexBuffer, s.cache.scoreUncached(c, step, s.nodeIndexBuffer), s.totalScoreBuffer)
	}
	return selectHighestScoringNode(c, new(Options), s.nodeIndexBuffer, s.totalScoreBuffer)
}

// selectHighestScoringNode breaks ties by o.Order, and then by the position in nodeIndexes.
func selectHighestScoringNode(c *Cluster, o *Options, nodeIndexes []int, totalScores []int64) *Node {
	bestPosition := 0
	for i, total := range totalScores {
		if total > totalScores[bestPosition] || total == totalScores[bestPosition] && o.Order != nil && o.Order(c.NodeAt(nodeIndexes[i]), c.NodeAt(nodeIndexes[bestPosition])) < 0 {
			bestPosition = i
		}
	}
	return c.NodeAt(nodeIndexes[bestPosition])
}

// computeTotalScoresForSubset returns the total scores of nodeIndexes, a subset of the feasible
// nodes of cl. Scaled scores are relative to that subset, so only their raw values come
// from cl.
func (s *nodeSearcher) computeTotalScoresForSubset(a *Attempt, cl *equivalenceClass, nodeIndexes []int) []int64 {
	s.totalScoreBuffer = s.totalScoreBuffer[:0]
	for _, index := range nodeIndexes {
		s.totalScoreBuffer = append(s.totalScoreBuffer, cl.unscaledScoreSums[index])
	}
	for i, step := range s.plan.cachedScores {
		if step.Scale != Unscaled {
			s.cache.scoreBuffer = s.cache.scoreBuffer[:0]
			for _, index := range nodeIndexes {
				s.cache.scoreBuffer = append(s.cache.scoreBuffer, cl.rawScoreColumns[i].rawScores[index])
			}
			a.addScores(step, nodeIndexes, s.cache.scoreBuffer, s.totalScoreBuffer)
		}
	}
	for _, step := range slices.Concat(s.plan.uncachedScores, s.plan.sparseScoreSteps) {
		a.addScores(step, nodeIndexes, s.cache.scoreNodes(a, step, nodeIndexes), s.totalScoreBuffer)
	}
	return s.totalScoreBuffer
}

// diagnoseFailure counts the nodes by rejection reason, and defers the details.
func (s *nodeSearcher) diagnoseFailure(a *Attempt, o *Options) *Refusal {
	c := a.Cluster
	allowedNodeIndexes := c.getNodeIndexesSortedByName()
	if o.Accept != nil {
		allowedNodeIndexes = slices.DeleteFunc(slices.Clone(allowedNodeIndexes), func(index int) bool { return !o.Accept(c.NodeAt(index)) })
	}
	counts, hasDiagnoserSummaries := s.getRejectionCounts(a, o, allowedNodeIndexes)
	return &Refusal{
		Nodes: c.Len(), Counts: counts.toSortedList(), hasNodeDiagnoserSummaries: hasDiagnoserSummaries,
		diagnosis: &deferredDiagnosis{pod: a.Pod, allowedNodeIndexes: allowedNodeIndexes, cluster: c.Fork()},
	}
}

// getRejectionCounts returns counts that the caller must not modify, and whether one is of a
// NodeDiagnoser.
func (s *nodeSearcher) getRejectionCounts(a *Attempt, o *Options, allowedNodeIndexes []int) (counts rejectionCounts, hasDiagnoserSummaries bool) {
	c, cache := a.Cluster, &s.rejections
	counts = rejectionCounts{}
	isCacheable := len(allowedNodeIndexes) == c.Len() && !o.NoCache && !c.hasEverReachedSearchLimit.Load()
	if step := s.findRestrictingStepAndSetCandidates(a, o); step != nil && isCacheable && cache.tryAddNonCandidateRejections(counts, a, step, s.candidateNodeIndexes) {
		return counts, s.countRejections(counts, a, s.candidateNodeIndexes, 0)
	}
	s.plan.classifySteps(a)
	hasSnapshotKey := isCacheable && cache.tryBuildSnapshotKey(a, &s.plan)
	if hasSnapshotKey && string(cache.snapshotKeyBuffer) == cache.lastSnapshotKey {
		return cache.lastCounts, cache.lastHasDiagnoserSummaries
	}
	isCounted := false
	if isCacheable {
		hasDiagnoserSummaries, isCounted = cache.addRejectionsOfAllNodes(counts, a)
	}
	if !isCounted {
		hasDiagnoserSummaries = s.countRejections(counts, a, slices.Clone(allowedNodeIndexes), c.Len()-len(allowedNodeIndexes))
	}
	if hasSnapshotKey {
		cache.lastSnapshotKey = string(cache.snapshotKeyBuffer)
		cache.lastCounts, cache.lastHasDiagnoserSummaries = counts, hasDiagnoserSummaries
	}
	return counts, hasDiagnoserSummaries
}

// countRejections adds to counts the rejections of remainingNodeIndexes, which it overwrites, and
// notAllowedNodeCount other nodes.
func (s *nodeSearcher) countRejections(counts rejectionCounts, a *Attempt, remainingNodeIndexes []int, notAllowedNodeCount int) (hasDiagnoserSummaries bool) {
	c := a.Cluster
	for i := range a.steps {
		if step := &a.steps[i]; step.Filter != nil {
			s.nodeIndexBuffer = append(s.nodeIndexBuffer[:0], remainingNodeIndexes...)
			remainingNodeIndexes = s.cache.filterNodes(a, step, remainingNodeIndexes)
			rejected := removeSubsequence(s.nodeIndexBuffer, remainingNodeIndexes)
			if c.hasEverReachedSearchLimit.Load() {
				rejected = counts.countAndRemoveUnknownResults(a, step, rejected)
			}
			if len(rejected) == 0 {
				continue
			}
			_, isSummary := step.Filter(c.NodeAt(rejected[0])).Detail.(NodeDiagnoser)
			hasDiagnoserSummaries = hasDiagnoserSummaries || isSummary
			if cache := s.cache.getOrCreateStepCache(a, step, rejected); cache != nil {
				cache.countRejections(counts, c, step, rejected)
			} else if partition := s.cache.getPartitionAndResetBuffers(step, rejected); partition != nil {
				counts.addRejectionsByPart(c, step, rejected, partition)
			} else {
				counts.addRejections(c, step, rejected)
			}
		}
	}
	counts.addNotAllowed(notAllowedNodeCount + len(remainingNodeIndexes))
	return hasDiagnoserSummaries
}

func (t rejectionCounts) addNotAllowed(nodeCount int) {
	if nodeCount > 0 {
		t[Count{Code: CodeNotAllowed, Message: "node(s) were not allowed"}] = nodeCount
	}
}

// removeSubsequence removes subsequence from all, in place.
func removeSubsequence(all, subsequence []int) []int {
	rest := all[:0]
	for _, index := range all {
		if len(subsequence) > 0 && subsequence[0] == index {
			subsequence = subsequence[1:]
		} else {
			rest = append(rest, index)
		}
	}
	return rest
}

// addRejections counts the nodes at nodeIndexes, which step rejects. Adjacent nodes usually have equal
// reasons, and counting a reason costs more than computing it, so each run of equal
// reasons is counted once.
func (t rejectionCounts) addRejections(c *Cluster, step *ruleSteps, nodeIndexes []int) {
	var last Reason
	var countKeys []Count
	var runLength int
	for _, index := range nodeIndexes {
		if reason := step.Filter(c.NodeAt(index)); !areReasonsKnownToBeEqual(reason, last) {
			t.addCounts(countKeys, runLength)
			last = reason
			countKeys = reason.toRejectionCountKeys(c.getRuleName(step.ruleIndex))
			runLength = 0
		}
		runLength++
	}
	t.addCounts(countKeys, runLength)
}

// addRejectionsByPart is addRejections with one evaluation for each part of partition.
func (t rejectionCounts) addRejectionsByPart(c *Cluster, step *ruleSteps, nodeIndexes []int, partition *Partition) {
	nodeCounts, sampleNodeIndexByPart := make([]int, partition.Len()), make([]int, partition.Len())
	for _, index := range nodeIndexes {
		nodeCounts[partition.Of(index)]++
		sampleNodeIndexByPart[partition.Of(index)] = index
	}
	for part, nodeCount := range nodeCounts {
		if nodeCount > 0 {
			t.addCounts(step.Filter(c.NodeAt(sampleNodeIndexByPart[part])).toRejectionCountKeys(c.getRuleName(step.ruleIndex)), nodeCount)
		}
	}
}

// countAndRemoveUnknownResults counts those of nodeIndexes for which the result of step is unknown, under
// the rejection of a later rule if there is one. It returns the other nodes, in place.
func (t rejectionCounts) countAndRemoveUnknownResults(a *Attempt, step *ruleSteps, nodeIndexes []int) []int {
	return slices.DeleteFunc(nodeIndexes, func(index int) bool {
		node := a.Cluster.NodeAt(index)
		if !step.Filter(node).IsUnknown() {
			return false
		}
		rule, reason := a.Filter(node)
		t.addCounts(reason.toRejectionCountKeys(rule), 1)
		return true
	})
}

// areReasonsKnownToBeEqual reports whether a and b are known to be equal without formatting them.
func areReasonsKnownToBeEqual(a, b Reason) bool {
	if _, isText := a.Detail.(Text); !isText || a.Code != b.Code || a.Detail != b.Detail {
		return false
	}
	return a.Also == b.Also || a.Also != nil && b.Also != nil && areReasonsKnownToBeEqual(*a.Also, *b.Also)
}

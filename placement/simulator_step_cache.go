package placement

import (
	"slices"

	"github.com/kallot/kallot/internal/keys"
)

// A stepCache stores the results of one step that is Costly or has a NodeEquivalenceKey. Workloads with different
// resource requests, and thus different equivalence classes, often request the same devices.
type stepCache struct {
	invalidationEpoch uint64
	// entries is indexed by the class IDs of nodeClasses, or by node index if that is nil.
	nodeClasses *nodeEquivalenceClasses
	entries     []stepCacheEntry
	rejectionMessageTable
}

// A rejectionMessageTable lists distinct formatted rejections. idsByMessage maps their text to the
// index plus one.
type rejectionMessageTable struct {
	messages     [][]Count
	idsByMessage map[string]int32
}

// The stepCacheEntry of a node is valid while the node has the same generation. That of a
// class stays valid.
type stepCacheEntry struct {
	nodeGeneration uint64
	score          int64
	messageID      int32 // index in messages plus one, or 0
	result         filterResult
	isScored       bool
}

// maxCachedMessages limits rejectionMessageTable.messages, in case messages contain changing
// numbers.
const maxCachedMessages = 1 << 16

// getOrCreateStepCache returns the cache of s without stale entries for nodeIndexes, or nil if s is
// not cached.
func (w *stepEvaluator) getOrCreateStepCache(a *Attempt, s *ruleSteps, nodeIndexes []int) *stepCache {
	usesNodeClasses := s.NodeEquivalenceKey != nil && s.Score != nil // computing a key costs about as much as one Filter
	if !w.isCacheEnabled || !s.Costly && !usesNodeClasses || s.Key == "" || len(nodeIndexes) < minNodesForResultReuse {
		return nil
	}
	c := a.Cluster
	var classes *nodeEquivalenceClasses
	if usesNodeClasses {
		classes = w.classifyNodes(c, s, nodeIndexes)
	}
	w.keyBuffer = s.appendKey(w.keyBuffer[:0], a, s.Key)
	cache, known := w.stepCaches.GetOrAdd(w.keyBuffer)
	if !known || cache.invalidationEpoch != c.invalidationEpoch || cache.nodeClasses != classes || len(cache.messages) > maxCachedMessages {
		*cache = stepCache{invalidationEpoch: c.invalidationEpoch, nodeClasses: classes, entries: cache.entries[:0]}
	}
	if usesNodeClasses {
		cache.entries = extendToLength(cache.entries, int(classes.classCount))
		return cache
	}
	cache.entries = extendToLength(cache.entries, c.nodeIndexUpperBound)
	for _, index := range nodeIndexes {
		if generation := c.getNodeGeneration(index); cache.entries[index].nodeGeneration != generation {
			cache.entries[index] = stepCacheEntry{nodeGeneration: generation}
		}
	}
	return cache
}

func (cache *stepCache) getEntry(nodeIndex int) *stepCacheEntry {
	if cache.nodeClasses != nil {
		return &cache.entries[cache.nodeClasses.idByNodeIndex[nodeIndex].id]
	}
	return &cache.entries[nodeIndex]
}

// filterNodes returns the nodes that pass s. It overwrites nodeIndexes.
func (w *stepEvaluator) filterNodes(a *Attempt, s *ruleSteps, nodeIndexes []int) []int {
	cache := w.getOrCreateStepCache(a, s, nodeIndexes)
	if cache == nil {
		return w.filterUncached(a.Cluster, s, nodeIndexes)
	}
	w.uncachedNodeIndexes = w.uncachedNodeIndexes[:0]
	for _, index := range nodeIndexes {
		if entry := cache.getEntry(index); entry.result == notEvaluated {
			entry.result = filterFailed
			w.uncachedNodeIndexes = append(w.uncachedNodeIndexes, index)
		}
	}
	for _, index := range w.filterUncached(a.Cluster, s, w.uncachedNodeIndexes) {
		cache.getEntry(index).result = filterPassed
	}
	return slices.DeleteFunc(nodeIndexes, func(index int) bool { return cache.getEntry(index).result == filterFailed })
}

// scoreNodes returns the raw scores of s, which are valid until the next call.
func (w *stepEvaluator) scoreNodes(a *Attempt, s *ruleSteps, nodeIndexes []int) []int64 {
	cache := w.getOrCreateStepCache(a, s, nodeIndexes)
	if cache == nil {
		return w.scoreUncached(a.Cluster, s, nodeIndexes)
	}
	w.uncachedNodeIndexes = w.uncachedNodeIndexes[:0]
	for _, index := range nodeIndexes {
		if entry := cache.getEntry(index); !entry.isScored {
			entry.isScored = true
			w.uncachedNodeIndexes = append(w.uncachedNodeIndexes, index)
		}
	}
	for i, score := range w.scoreUncached(a.Cluster, s, w.uncachedNodeIndexes) {
		cache.getEntry(w.uncachedNodeIndexes[i]).score = score
	}
	w.scoreBuffer = resizeSlice(w.scoreBuffer, len(nodeIndexes))
	for i, index := range nodeIndexes {
		w.scoreBuffer[i] = cache.getEntry(index).score
	}
	return w.scoreBuffer
}

// countRejections adds the reasons of nodeIndexes, which s rejects, to totalCounts. It formats only the
// reasons that are not cached.
func (cache *stepCache) countRejections(totalCounts rejectionCounts, c *Cluster, s *ruleSteps, nodeIndexes []int) {
	counts := map[int32]int{}
	for _, index := range nodeIndexes {
		entry := cache.getEntry(index)
		if entry.messageID == 0 {
			entry.messageID = cache.internMessage(s.Filter(c.NodeAt(index)).toRejectionCountKeys(c.getRuleName(s.ruleIndex)))
		}
		counts[entry.messageID]++
	}
	for messageID, count := range counts {
		totalCounts.addCounts(cache.messages[messageID-1], count)
	}
}

func (t *rejectionMessageTable) internMessage(message []Count) int32 {
	key := keys.New()
	for _, count := range message {
		key = key.AppendStrings(count.Rule, count.Code, count.Message)
	}
	if t.idsByMessage[string(key)] == 0 {
		t.messages = append(t.messages, message)
		if t.idsByMessage == nil {
			t.idsByMessage = map[string]int32{}
		}
		t.idsByMessage[string(key)] = int32(len(t.messages))
	}
	return t.idsByMessage[string(key)]
}

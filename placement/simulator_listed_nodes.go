package placement

import (
	"slices"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement/internal/lru"
)

// findFirstFitInNodeList filters o.FirstFitNodeIndexes in batches of increasing size, after the prefix
// that is known to be rejected.
func (s *nodeSearcher) findFirstFitInNodeList(a *Attempt, o *Options) *Node {
	const maxBatchSize = 128
	c, listedNodeIndexes := a.Cluster, o.FirstFitNodeIndexes
	leadingCacheableSteps := a.steps
	if firstFilterWithoutKeyIndex := slices.IndexFunc(a.steps, func(step ruleSteps) bool { return step.Filter != nil && step.Key == "" }); firstFilterWithoutKeyIndex >= 0 {
		leadingCacheableSteps = a.steps[:firstFilterWithoutKeyIndex]
	}
	prefixLength := new(int)
	if !o.NoCache {
		prefixLength = s.rejectedPrefixes.getOrAddRejectedPrefixLength(a, leadingCacheableSteps, listedNodeIndexes)
	}
	for nextPosition, batchSize := *prefixLength, minNodesForResultReuse; nextPosition < len(listedNodeIndexes); batchSize = min(2*batchSize, maxBatchSize) {
		start, batch := nextPosition, s.nodeIndexBuffer[:0]
		for ; nextPosition < len(listedNodeIndexes) && len(batch) < batchSize; nextPosition++ {
			if c.hasNodeObject(listedNodeIndexes[nextPosition]) {
				batch = append(batch, listedNodeIndexes[nextPosition])
			}
		}
		s.nodeIndexBuffer = batch
		batch = s.filterBatch(a, leadingCacheableSteps, batch)
		if *prefixLength == start && len(batch) == 0 {
			*prefixLength = nextPosition
		} else if *prefixLength == start {
			*prefixLength += slices.Index(listedNodeIndexes[start:], batch[0])
		}
		for _, index := range s.filterBatch(a, a.steps[len(leadingCacheableSteps):], batch) {
			node := c.NodeAt(index)
			if o.allowsNode(node) && !slices.ContainsFunc(s.plan.filtersWithoutKey, func(s *ruleSteps) bool { return s.Costly && s.Filter(node).Refused() }) {
				return node
			}
		}
	}
	return nil
}

// filterBatch returns the nodes that pass steps, and overwrites nodeIndexes. It skips the costly steps
// without a key, for which single nodes are cheaper.
func (s *nodeSearcher) filterBatch(a *Attempt, steps []ruleSteps, nodeIndexes []int) []int {
	for i := 0; i < len(steps) && len(nodeIndexes) > 0; i++ {
		if step := &steps[i]; step.Filter != nil && (!step.Costly || step.Key != "") {
			nodeIndexes = s.cache.filterNodes(a, step, nodeIndexes)
		}
	}
	return nodeIndexes
}

// A firstFitRejectedPrefixCache has, by the keys of some filters, the number of leading entries of one
// Options.FirstFitNodeIndexes that they reject. First fit fills the list from its start, so each pod
// would otherwise evaluate all full nodes.
type firstFitRejectedPrefixCache struct {
	listedNodeIndexes []int
	keyBuffer         keys.Key
	prefixes          lru.Cache[rejectedPrefix]
}

type rejectedPrefix struct {
	changes ChangeTracker
	length  int
}

// maxChangedNodesToKeepPrefix is the number of changed nodes above which a prefix is discarded.
const maxChangedNodesToKeepPrefix = 128

// getOrAddRejectedPrefixLength returns the length of a prefix of listedNodeIndexes that steps reject.
// The caller may increase it. Each filter of steps must have a Key.
func (r *firstFitRejectedPrefixCache) getOrAddRejectedPrefixLength(a *Attempt, steps []ruleSteps, listedNodeIndexes []int) *int {
	if !slices.Equal(r.listedNodeIndexes, listedNodeIndexes) {
		*r = firstFitRejectedPrefixCache{listedNodeIndexes: slices.Clone(listedNodeIndexes)}
	}
	r.keyBuffer = r.keyBuffer[:0]
	for i := range steps {
		if step := &steps[i]; step.Filter != nil {
			r.keyBuffer = step.appendKey(r.keyBuffer, a, step.Key)
		}
	}
	prefix, isKnown := r.prefixes.GetOrAdd(r.keyBuffer)
	if !isKnown {
		prefix.length = 0
		return new(int) // tracking the changes costs as much as one search
	}
	changedCount := 0
	affectsAllNodes := prefix.changes.Update(a.Cluster, func(index int, node *Node) {
		changedCount++
		if changedCount > maxChangedNodesToKeepPrefix {
			prefix.length = 0
		}
		position := slices.Index(listedNodeIndexes[:prefix.length], index)
		if position >= 0 && node != nil && !slices.ContainsFunc(steps, func(step ruleSteps) bool { return step.Filter != nil && step.Filter(node).Refused() }) {
			prefix.length = position
		}
	})
	if affectsAllNodes {
		prefix.length = 0
	}
	return &prefix.length
}

package placement

// A ChangeTracker reports which results of steps with a [Steps.Key] have become invalid,
// for a scheduler that caches them itself. The zero value has seen an empty cluster.
type ChangeTracker struct {
	invalidationEpoch     uint64
	seenGenerationsByPage []pageGenerations
}

// Update compares c with the cluster of the previous call, which must be c or share an
// ancestor with it. It calls onNodeChange for each index whose node or pods have changed;
// node is nil if the index has no node now. It returns true if another change has
// invalidated the results for all nodes.
func (t *ChangeTracker) Update(c *Cluster, onNodeChange func(index int, node *Node)) (affectsAllNodes bool) {
	c.refreshNodesIgnoringErrors()
	t.seenGenerationsByPage = extendToLength(t.seenGenerationsByPage, len(c.pages))
	for i := range t.seenGenerationsByPage {
		page, seenGenerations := &emptyNodePage, &t.seenGenerationsByPage[i]
		if i < len(c.pages) {
			page = c.pages[i]
		}
		if seenGenerations.newestGeneration == page.generations.newestGeneration {
			continue
		}
		for j, node := range &page.nodes {
			if seenGenerations.byNode[j] == page.generations.byNode[j] {
				continue
			}
			if node != nil && node.Object == nil {
				node = nil
			}
			onNodeChange(i*nodesPerPage+j, node)
		}
		*seenGenerations = page.generations
	}
	affectsAllNodes = t.invalidationEpoch != c.invalidationEpoch
	t.invalidationEpoch = c.invalidationEpoch
	return affectsAllNodes
}

// IgnoreGlobalInvalidation calls change, which modifies c, and keeps Update from returning true because of
// it. It is for a change of which the caller knows the effect on its results. It reports
// whether change would have invalidated the results for all nodes.
func (t *ChangeTracker) IgnoreGlobalInvalidation(c *Cluster, change func()) (affectsAllNodes bool) {
	previousEpoch := c.invalidationEpoch
	change()
	if t.invalidationEpoch == previousEpoch {
		t.invalidationEpoch = c.invalidationEpoch
	}
	return c.invalidationEpoch != previousEpoch
}

// emptyNodePage is read-only.
var emptyNodePage nodePage

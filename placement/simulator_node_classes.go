package placement

// nodeEquivalenceClasses numbers the distinct values of one rule's Steps.NodeEquivalenceKey. They do not depend on
// the pod, so a pod with new requests is evaluated on one node of each class.
type nodeEquivalenceClasses struct {
	invalidationEpoch uint64
	idsByKey          map[string]int32
	idByNodeIndex     []nodeClassID
	// classCount includes one class for each generation of a node whose key is empty.
	classCount int32
}

// A nodeClassID is valid while its node has the same generation.
type nodeClassID struct {
	generation uint64
	id         int32
}

// classifyNodes returns the classes of the rule of s, which are up to date for nodeIndexes. Class IDs
// are comparable only between calls that return the same pointer.
func (w *stepEvaluator) classifyNodes(c *Cluster, s *ruleSteps, nodeIndexes []int) *nodeEquivalenceClasses {
	w.nodeClassesByRule = extendToLength(w.nodeClassesByRule, s.ruleIndex+1)
	classes := w.nodeClassesByRule[s.ruleIndex]
	if classes == nil || classes.invalidationEpoch != c.invalidationEpoch || int(classes.classCount) > 2*c.nodeIndexUpperBound {
		classes = &nodeEquivalenceClasses{invalidationEpoch: c.invalidationEpoch, idsByKey: map[string]int32{}}
		w.nodeClassesByRule[s.ruleIndex] = classes
	}
	classes.idByNodeIndex = extendToLength(classes.idByNodeIndex, c.nodeIndexUpperBound)
	for _, index := range nodeIndexes {
		if generation := c.getNodeGeneration(index); classes.idByNodeIndex[index].generation != generation {
			classes.idByNodeIndex[index] = nodeClassID{generation, classes.getOrCreateClassID(s.NodeEquivalenceKey(c.NodeAt(index)))}
		}
	}
	return classes
}

// getOrCreateClassID always creates a class if equivalenceKey is empty.
func (n *nodeEquivalenceClasses) getOrCreateClassID(equivalenceKey string) int32 {
	id, isKnown := n.idsByKey[equivalenceKey]
	if !isKnown {
		id = n.classCount
		n.classCount++
		if equivalenceKey != "" {
			n.idsByKey[equivalenceKey] = id
		}
	}
	return id
}

package plugins

import (
	"sync"
	"sync/atomic"
)

const (
	// maxNodeClassesPerRule is the number of classes of one rule, including noNodeClass.
	maxNodeClassesPerRule = 256
	// noNodeClass is the class of a node that shares its results with no other node.
	noNodeClass = 0
	// minUnchangedCyclesBeforeClassifying is the number of cycles for which a node must be unchanged
	// before it is classified. A NodeEquivalenceKey costs about as much as two evaluations.
	minUnchangedCyclesBeforeClassifying = 16
	// minCyclesBetweenNodeClassResets amortizes classifying all nodes again after a rule has used up
	// maxNodeClassesPerRule.
	minCyclesBetweenNodeClassResets = 4096
)

// nodeEquivalenceClasses numbers the distinct results of [placement.Steps.NodeEquivalenceKey], so that a pod whose
// results are not cached is evaluated once for each class of nodes.
type nodeEquivalenceClasses struct {
	ruleCount int
	// encodedCycleAndClassByNodeAndRule has, by node index and then rule index, the number of the cycle that
	// classified the node times maxNodeClassesPerRule, plus the class.
	encodedCycleAndClassByNodeAndRule []atomic.Uint64
	validSinceCycle                   uint64 // the last cycle that invalidated all assignments
	lastResetCycle                    uint64 // the last cycle that discarded classByRuleAndEquivalenceKey

	mutex                        sync.Mutex
	classByRuleAndEquivalenceKey []map[string]int // by rule index
	hasReachedClassLimit         bool             // a key has been left without a class since lastResetCycle
}

// beginCycle must not run concurrently with other methods. It reports whether it has
// discarded all classes, whose results are then invalid.
func (n *nodeEquivalenceClasses) beginCycle(cycleNumber uint64, nodeIndexUpperBound, ruleCount int) (wasReset bool) {
	if len(n.encodedCycleAndClassByNodeAndRule) < nodeIndexUpperBound*ruleCount {
		n.encodedCycleAndClassByNodeAndRule = make([]atomic.Uint64, nodeIndexUpperBound*ruleCount)
	}
	if n.classByRuleAndEquivalenceKey != nil && (!n.hasReachedClassLimit || cycleNumber < n.lastResetCycle+minCyclesBetweenNodeClassResets) {
		return false
	}
	n.ruleCount = ruleCount
	n.classByRuleAndEquivalenceKey = make([]map[string]int, ruleCount)
	n.hasReachedClassLimit = false
	n.lastResetCycle, n.validSinceCycle = cycleNumber, cycleNumber
	return true
}

// findClass returns the class of node, or noNodeClass. shouldClassify is true if the node is
// due for assignClass.
func (n *nodeEquivalenceClasses) findClass(ruleIndex int, node cachedNode, cycleNumber uint64) (classIndex int, shouldClassify bool) {
	validSince := max(node.validSinceCycle, n.validSinceCycle)
	if encodedCycleAndClass := n.encodedCycleAndClassByNodeAndRule[node.index*n.ruleCount+ruleIndex].Load(); encodedCycleAndClass/maxNodeClassesPerRule >= validSince {
		return int(encodedCycleAndClass % maxNodeClassesPerRule), false
	}
	return noNodeClass, cycleNumber >= validSince+minUnchangedCyclesBeforeClassifying
}

// assignClass stores the class of equivalenceKey as that of the node with nodeIndex.
func (n *nodeEquivalenceClasses) assignClass(ruleIndex, nodeIndex int, equivalenceKey string, cycleNumber uint64) {
	classIndex := n.getOrCreateClass(ruleIndex, equivalenceKey)
	n.encodedCycleAndClassByNodeAndRule[nodeIndex*n.ruleCount+ruleIndex].Store(cycleNumber*maxNodeClassesPerRule + uint64(classIndex))
}

func (n *nodeEquivalenceClasses) getOrCreateClass(ruleIndex int, equivalenceKey string) int {
	if equivalenceKey == "" {
		return noNodeClass
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.classByRuleAndEquivalenceKey[ruleIndex] == nil {
		n.classByRuleAndEquivalenceKey[ruleIndex] = map[string]int{}
	}
	classes := n.classByRuleAndEquivalenceKey[ruleIndex]
	if classIndex, found := classes[equivalenceKey]; found {
		return classIndex
	}
	classIndex := len(classes) + 1
	if classIndex == maxNodeClassesPerRule {
		n.hasReachedClassLimit = true
		return noNodeClass
	}
	classes[equivalenceKey] = classIndex
	return classIndex
}

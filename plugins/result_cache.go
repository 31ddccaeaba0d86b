package plugins

import (
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// maxResultTables limits a resultCache to 11 MB at 5,000 nodes.
const maxResultTables = 64

// A resultCache stores the results of Filter and Score across scheduling cycles, by rule,
// [placement.Steps.Key] and node or class of nodes.
//
// Results are stamped with the number of their cycle, so invalidation clears no memory.
// Only beginCycle modifies the non-atomic fields that Filter and Score read; kube-scheduler
// runs neither concurrently with a PreFilter.
type resultCache struct {
	cycleNumber                atomic.Uint64
	changeTracker              placement.ChangeTracker
	validSinceCycle            uint64 // the last cycle that invalidated all results
	shouldInvalidateAllResults bool   // the next beginCycle invalidates all results, but keeps nodeClasses
	nodeClasses                nodeEquivalenceClasses
	nodesByName                map[string]cachedNode
	// nodesByObject has the same values. The scheduler's snapshot usually has the same objects, and
	// a lookup by address does not read the name from memory.
	nodesByObject      map[*corev1.Node]cachedNode
	nodeObjectsByIndex []*corev1.Node // by node index; nil if the index has no node
	staleNodeIndexes   sets.Set[int]  // the indexes that the next beginCycle invalidates
	tables             map[resultKey]*resultTable
}

type cachedNode struct {
	index           int
	validSinceCycle uint64
}

type resultKey struct {
	ruleIndex int
	stepsKey  string
}

// A resultTable has the results for one resultKey.
type resultTable struct {
	key                            resultKey
	validSinceCycle, lastUsedCycle uint64
	usesNodeClasses                bool         // Steps.NodeEquivalenceKey is set in cycle lastUsedCycle
	resultsByClassOrNode           []nodeResult // by class, followed by those by node index
}

// A nodeResult is the result of one rule for one node or node class. Each value is stored before
// its stamp.
type nodeResult struct {
	filterCycleNumber, scoreCycleNumber atomic.Uint64
	rejection                           atomic.Pointer[nodeRejection] // nil if the node passed
	score                               atomic.Int64
}

// A nodeRejection is a formatted, immutable placement.Reason.
type nodeRejection struct {
	code            fwk.Code
	messages        []string
	isResultUnknown bool
}

// newNodeRejection returns nil for the zero Reason.
func newNodeRejection(reason placement.Reason) *nodeRejection {
	if !reason.Refused() {
		return nil
	}
	status := toFrameworkStatus(reason)
	return &nodeRejection{code: status.Code(), messages: slices.Clip(status.Reasons()), isResultUnknown: reason.IsUnknown()}
}

// cycleResultCacheView is the part of a resultCache that one cycle uses.
type cycleResultCacheView struct {
	cache        *resultCache
	cycleNumber  uint64
	tablesByRule []*resultTable // by enabledRule.index; nil if the rule is not cached
}

// beginCycle invalidates the results that changes of prepared.cluster have outdated, and
// returns those for prepared. The caller must have locked the cluster.
func (r *resultCache) beginCycle(prepared *preparedPod) (results cycleResultCacheView) {
	for i := range prepared.stepsByRule {
		steps := &prepared.stepsByRule[i]
		if steps.Key == "" || steps.Filter == nil && steps.Score == nil {
			continue
		}
		if results.cache == nil {
			results = cycleResultCacheView{cache: r, cycleNumber: r.cycleNumber.Add(1), tablesByRule: make([]*resultTable, len(prepared.stepsByRule))}
			r.invalidateOutdatedResults(prepared, results.cycleNumber)
		}
		results.tablesByRule[i] = r.getOrCreateTable(resultKey{i, steps.Key})
		results.tablesByRule[i].usesNodeClasses = steps.NodeEquivalenceKey != nil
	}
	return results
}

func (r *resultCache) invalidateOutdatedResults(prepared *preparedPod, cycleNumber uint64) {
	for index := range r.staleNodeIndexes {
		r.storeNode(r.nodeObjectsByIndex[index], cachedNode{index: index, validSinceCycle: cycleNumber})
	}
	r.staleNodeIndexes = nil
	if r.changeTracker.Update(prepared.cluster, r.replaceNodeAndInvalidateResults) {
		r.validSinceCycle, r.nodeClasses.validSinceCycle = cycleNumber, cycleNumber
	}
	if wasReset := r.nodeClasses.beginCycle(cycleNumber, cap(r.nodeObjectsByIndex), len(prepared.stepsByRule)); wasReset || r.shouldInvalidateAllResults {
		r.validSinceCycle = cycleNumber
	}
	r.shouldInvalidateAllResults = false
}

// markNodeStale invalidates the results of the named node for later cycles. The caller must
// have locked the cluster.
func (r *resultCache) markNodeStale(name string) {
	node, ok := r.nodesByName[name]
	if !ok {
		return
	}
	if r.staleNodeIndexes == nil {
		r.staleNodeIndexes = sets.New[int]()
	}
	r.staleNodeIndexes.Insert(node.index)
}

func (r *resultCache) replaceNodeAndInvalidateResults(index int, node *placement.Node) {
	r.nodeObjectsByIndex = append(r.nodeObjectsByIndex, make([]*corev1.Node, max(0, index+1-len(r.nodeObjectsByIndex)))...)
	// The previous node of index may already have been stored with another index.
	if previous := r.nodeObjectsByIndex[index]; previous != nil {
		if r.nodesByName[previous.Name].index == index {
			delete(r.nodesByName, previous.Name)
		}
		if r.nodesByObject[previous].index == index {
			delete(r.nodesByObject, previous)
		}
	}
	r.nodeObjectsByIndex[index] = nil
	if node != nil {
		r.nodeObjectsByIndex[index] = node.Object
		r.storeNode(node.Object, cachedNode{index: index, validSinceCycle: r.cycleNumber.Load()})
	}
}

func (r *resultCache) storeNode(obj *corev1.Node, node cachedNode) {
	if r.nodesByName == nil {
		r.nodesByName, r.nodesByObject = map[string]cachedNode{}, map[*corev1.Node]cachedNode{}
	}
	r.nodesByName[obj.Name] = node
	r.nodesByObject[obj] = node
}

func (r *resultCache) getOrCreateTable(key resultKey) *resultTable {
	if r.tables == nil {
		r.tables = map[resultKey]*resultTable{}
	}
	table := r.tables[key]
	if table == nil {
		table = r.allocateOrReuseOldestTable()
		table.key = key
		table.validSinceCycle = r.cycleNumber.Load()
		r.tables[key] = table
	}
	table.lastUsedCycle = r.cycleNumber.Load()
	table.validSinceCycle = max(table.validSinceCycle, r.validSinceCycle)
	if len(table.resultsByClassOrNode) < maxNodeClassesPerRule+len(r.nodeObjectsByIndex) {
		table.resultsByClassOrNode = make([]nodeResult, maxNodeClassesPerRule+cap(r.nodeObjectsByIndex))
	}
	return table
}

// allocateOrReuseOldestTable returns a new table, or evicts the least recently used one and returns it.
func (r *resultCache) allocateOrReuseOldestTable() *resultTable {
	var oldest *resultTable
	for _, table := range r.tables {
		if oldest == nil || table.lastUsedCycle < oldest.lastUsedCycle {
			oldest = table
		}
	}
	if len(r.tables) < maxResultTables || oldest.lastUsedCycle == r.cycleNumber.Load() {
		return new(resultTable)
	}
	delete(r.tables, oldest.key)
	return oldest
}

// A cachedResultReference locates the cached result of one rule for one node.
type cachedResultReference struct {
	*nodeResult               // nil if the result cannot be cached
	validSinceCycle    uint64 // the lowest stamp that is valid in nodeResult
	nodeIndex          int
	shouldClassifyNode bool // see nodeEquivalenceClasses.findClass
}

func (e cachedResultReference) hasFilterResult() bool {
	return e.nodeResult != nil && e.filterCycleNumber.Load() >= e.validSinceCycle
}

func (e cachedResultReference) hasScore() bool {
	return e.nodeResult != nil && e.scoreCycleNumber.Load() >= e.validSinceCycle
}

func (c *cycleResultCacheView) findResultReference(ruleIndex int, obj *corev1.Node) (entry cachedResultReference) {
	if c.cache == nil || c.tablesByRule[ruleIndex] == nil || c.cache.cycleNumber.Load() != c.cycleNumber {
		return entry
	}
	node, ok := c.cache.nodesByObject[obj]
	if !ok {
		node, ok = c.cache.nodesByName[obj.Name]
	}
	if !ok {
		return entry
	}
	table, classIndex := c.tablesByRule[ruleIndex], noNodeClass
	entry.nodeIndex = node.index
	if table.usesNodeClasses {
		classIndex, entry.shouldClassifyNode = c.cache.nodeClasses.findClass(ruleIndex, node, c.cycleNumber)
	}
	if classIndex == noNodeClass {
		entry.nodeResult, entry.validSinceCycle = &table.resultsByClassOrNode[maxNodeClassesPerRule+node.index], max(node.validSinceCycle, table.validSinceCycle)
	} else {
		entry.nodeResult, entry.validSinceCycle = &table.resultsByClassOrNode[classIndex], table.validSinceCycle
	}
	return entry
}

func (c *cycleResultCacheView) storeFilterResult(result *nodeResult, rejection *nodeRejection) {
	result.rejection.Store(rejection)
	result.filterCycleNumber.Store(c.cycleNumber)
}

func (c *cycleResultCacheView) storeScore(result *nodeResult, score int64) {
	result.score.Store(score)
	result.scoreCycleNumber.Store(c.cycleNumber)
}

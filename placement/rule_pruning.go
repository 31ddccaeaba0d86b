package placement

// Pruning lets a [Simulator] select a node without evaluating all nodes for a pod whose
// [Steps.Key] is unique or empty. Every field is optional. It must agree with the steps,
// so it never changes a result.
type Pruning struct {
	// Candidates returns node indexes that include every node that passes Filter, or false
	// if it knows no such list of at most limit entries. Filter must reject all other nodes
	// for the same Reason. The list may have duplicates and unused indexes.
	Candidates func(limit int) (nodeIndexes []int, ok bool)

	// DefaultCacheKey replaces Key, which may be empty, for all nodes except those whose index is in
	// ExceptionNodeIndexes.
	DefaultCacheKey      string
	ExceptionNodeIndexes []int
	// ScoresOnlyExceptions is true if all other nodes score 0, also after Scale or Normalize,
	// and the exceptions are normalized alike with and without them. DefaultCacheKey then need not
	// identify the scores.
	ScoresOnlyExceptions bool

	// Conditions are necessary for a node to pass Filter. Pods with equal Conditions share an
	// equivalence class, whatever their Key.
	Conditions []FilterCondition
	// SnapshotCacheKey is a Key that is valid only until any object changes.
	SnapshotCacheKey string
	// RejectionCacheKey is a Key that is valid only for the nodes that Filter has rejected. It suits
	// a resource that pods on other nodes consume. The rule changes it when some is released.
	RejectionCacheKey string
}

// A FilterCondition is a part of a Filter. Exactly one of CacheKey and EquivalenceClasses must be set.
type FilterCondition struct {
	// Passes tests the node with the given index.
	Passes func(nodeIndex int) bool
	// CacheKey caches the results of Passes, as [Steps.Key] does.
	CacheKey string
	// EquivalenceClasses is a partition within whose parts Passes gives equal results.
	EquivalenceClasses *Partition
}

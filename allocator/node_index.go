package allocator

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/cow"
)

// A nodeIndexKey is a necessary condition for a node to be in a nodeScope: a label with
// a value or, if label is empty, a name. Every node has the zero nodeIndexKey.
type nodeIndexKey struct {
	label, labelValueOrNodeName string
	// isForUnnamedNodes is set for the key of nodes without a name, which satisfy any matchFields.
	isForUnnamedNodes bool
}

// appendNodeIndexKeys appends keys such that every node in scopes has one of them.
func appendNodeIndexKeys(keys []nodeIndexKey, scopes []nodeScope) []nodeIndexKey {
	for _, scope := range scopes {
		if scope.selector == nil { // One node, all nodes, or an error that applies to all nodes.
			keys = append(keys, nodeIndexKey{labelValueOrNodeName: scope.nodeName})
			continue
		}
		for _, term := range scope.selector.NodeSelectorTerms {
			keys = appendTermKeys(keys, term)
		}
	}
	return keys
}

func appendTermKeys(keys []nodeIndexKey, term v1.NodeSelectorTerm) []nodeIndexKey {
	for _, field := range term.MatchFields {
		if field.Operator == v1.NodeSelectorOpIn && field.Key == metav1.ObjectNameField {
			for _, name := range field.Values {
				keys = append(keys, nodeIndexKey{labelValueOrNodeName: name})
			}
			return append(keys, nodeIndexKey{isForUnnamedNodes: true})
		}
	}
	for _, expression := range term.MatchExpressions {
		if expression.Operator == v1.NodeSelectorOpIn {
			for _, value := range expression.Values {
				keys = append(keys, nodeIndexKey{label: expression.Key, labelValueOrNodeName: value})
			}
			return keys
		}
	}
	return append(keys, nodeIndexKey{})
}

// A multiNodePoolIndex finds the few multi-node pools that may be visible to a node. A
// cluster with a pool for each rack has thousands. Pools are identified by number.
type multiNodePoolIndex struct {
	poolRefCountsByKey cow.Map[nodeIndexKey, cow.Map[int32, int32]] // reference counts by pool
	refCountsByLabel   cow.Map[string, int32]                       // reference counts by label
}

// updatePoolRefCounts adds poolIndex under keys if refCountDelta is +1, and removes it if refCountDelta is -1.
func (x *multiNodePoolIndex) updatePoolRefCounts(owner *cow.Owner, poolIndex int32, keys []nodeIndexKey, refCountDelta int32) {
	for _, key := range keys {
		pools := x.poolRefCountsByKey.EditOrAdd(owner, key)
		cow.AddToCount(owner, pools, poolIndex, refCountDelta)
		if pools.Len() == 0 {
			x.poolRefCountsByKey.Delete(owner, key)
		}
		if key.label != "" {
			cow.AddToCount(owner, &x.refCountsByLabel, key.label, refCountDelta)
		}
	}
}

// appendCandidatePools appends the pools under a key of node, and returns poolIndexes
// sorted and without duplicates.
func (x *multiNodePoolIndex) appendCandidatePools(poolIndexes []int32, node *v1.Node) []int32 {
	if x.poolRefCountsByKey.Len() == 0 {
		return poolIndexes
	}
	addPools := func(key nodeIndexKey) {
		refCountsByPoolIndex, _ := x.poolRefCountsByKey.Get(key)
		for poolIndex := range refCountsByPoolIndex.All() {
			poolIndexes = append(poolIndexes, poolIndex)
		}
	}
	addPools(nodeIndexKey{})
	addPools(nodeIndexKey{labelValueOrNodeName: node.Name, isForUnnamedNodes: node.Name == ""})
	for label := range x.refCountsByLabel.All() {
		if value, ok := node.Labels[label]; ok {
			addPools(nodeIndexKey{label: label, labelValueOrNodeName: value})
		}
	}
	slices.Sort(poolIndexes)
	return slices.Compact(poolIndexes)
}

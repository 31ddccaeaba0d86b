package placement

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// nodeIndexLists has the immutable index lists of one set of nodes. They are computed on first
// use, once for all forks that have these nodes, so removing a node takes constant time.
type nodeIndexLists struct {
	ascending, sortedByName atomic.Pointer[[]int]
	// sortedByNameBeforeRemovals is nil, or sortedByName before some nodes were removed.
	sortedByNameBeforeRemovals []int
}

// withNodeRemoved returns the lists that replace l when a node is removed.
func (l *nodeIndexLists) withNodeRemoved() *nodeIndexLists {
	if sorted := l.sortedByName.Load(); sorted != nil {
		return &nodeIndexLists{sortedByNameBeforeRemovals: *sorted}
	}
	return &nodeIndexLists{sortedByNameBeforeRemovals: l.sortedByNameBeforeRemovals}
}

// hasNodeObject reports whether index, which may be out of range, is that of a node with an Object.
func (c *Cluster) hasNodeObject(index int) bool {
	return uint(index) < uint(c.nodeIndexUpperBound) && c.NodeAt(index) != nil && c.NodeAt(index).Object != nil
}

// getNodeIndexes returns the indexes of the nodes that have an Object, in ascending
// order.
func (c *Cluster) getNodeIndexes() []int {
	if c.indexLists == nil {
		return nil
	}
	if indexes := c.indexLists.ascending.Load(); indexes != nil {
		return *indexes
	}
	indexes := make([]int, 0, c.nodeIndexUpperBound)
	for index := range c.nodeIndexUpperBound {
		if c.hasNodeObject(index) {
			indexes = append(indexes, index)
		}
	}
	c.indexLists.ascending.Store(&indexes)
	return indexes
}

// getNodeIndexesSortedByName returns getNodeIndexes sorted by node name.
func (c *Cluster) getNodeIndexesSortedByName() []int {
	if c.indexLists == nil {
		return nil
	}
	if indexes := c.indexLists.sortedByName.Load(); indexes != nil {
		return *indexes
	}
	indexes := slices.Clone(c.indexLists.sortedByNameBeforeRemovals)
	if indexes != nil {
		indexes = slices.DeleteFunc(indexes, func(index int) bool { return !c.hasNodeObject(index) })
	} else {
		indexes = slices.Clone(c.getNodeIndexes())
		slices.SortFunc(indexes, func(a, b int) int { return cmp.Compare(c.NodeAt(a).name, c.NodeAt(b).name) })
	}
	c.indexLists.sortedByName.Store(&indexes)
	return indexes
}

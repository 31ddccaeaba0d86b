package placement

import (
	"slices"

	"github.com/kallot/kallot/internal/cow"
)

// nodeTable assigns dense indexes to nodes. It has two levels, which keeps scans fast
// and limits what the first write after a fork copies.
type nodeTable struct {
	tableOwner          *cow.Owner // of pages and freeIndexes
	indexByNodeName     cow.Map[string, int]
	pages               []*nodePage
	nodeIndexUpperBound int // exclusive upper bound of the indexes
	freeIndexes         []int
	indexLists          *nodeIndexLists // nil before the first node
	// lastNodeOrPodChangeGeneration is that of the last change to any node or its pods, and
	// lastNodeAPIObjectChangeGeneration that of the last change to a Node object.
	lastNodeOrPodChangeGeneration, lastNodeAPIObjectChangeGeneration uint64
}

const nodesPerPage = 64

type nodePage struct {
	nodes               [nodesPerPage]*Node // nil where the index is free
	generations         pageGenerations
	podEvictionRankings *podRankingCache
	owner               *cow.Owner
}

// pageGenerations stores the generation of the last change to each node or its pods.
// Generations are unique, so pages with the same newest one are equal.
type pageGenerations struct {
	newestGeneration uint64
	byNode           [nodesPerPage]uint64
}

// NodeAt returns the node with the given index, which must be in use.
func (c *Cluster) NodeAt(index int) *Node {
	return c.pages[uint(index)/nodesPerPage].nodes[uint(index)%nodesPerPage]
}

func (c *Cluster) getNodeGeneration(index int) uint64 {
	return c.pages[uint(index)/nodesPerPage].generations.byNode[uint(index)%nodesPerPage]
}

// getOrCreateMutableNode returns the named node for writing. If there is none, it adds one with a nil
// Object.
func (c *Cluster) getOrCreateMutableNode(name string) *Node {
	if !c.owner.Owns(c.tableOwner) {
		c.tableOwner = c.owner
		c.pages = slices.Clone(c.pages)
		c.freeIndexes = slices.Clone(c.freeIndexes)
	}
	index, ok := c.indexByNodeName.Get(name)
	if !ok {
		index = c.allocateNodeIndex()
		c.indexByNodeName.Set(c.owner, name, index)
	}
	page := c.pages[index/nodesPerPage]
	if !c.owner.Owns(page.owner) {
		page = &nodePage{page.nodes, page.generations, page.podEvictionRankings, c.owner}
		c.pages[index/nodesPerPage] = page
	}
	c.lastNodeOrPodChangeGeneration = c.generationCounter.Add(1)
	page.generations.newestGeneration = c.lastNodeOrPodChangeGeneration
	page.generations.byNode[index%nodesPerPage] = c.lastNodeOrPodChangeGeneration
	slot := &page.nodes[index%nodesPerPage]
	if !ok {
		*slot = &Node{owner: c.owner, name: name, index: index}
	} else if !c.owner.Owns((*slot).owner) {
		*slot = (*slot).clone(c.owner)
	}
	return *slot
}

func (c *Cluster) allocateNodeIndex() (index int) {
	if last := len(c.freeIndexes) - 1; last >= 0 {
		index, c.freeIndexes = c.freeIndexes[last], c.freeIndexes[:last]
		return index
	}
	if c.nodeIndexUpperBound%nodesPerPage == 0 {
		c.pages = append(c.pages, &nodePage{podEvictionRankings: new(podRankingCache), owner: c.owner})
	}
	c.nodeIndexUpperBound++
	return c.nodeIndexUpperBound - 1
}

// freeIndexIfUnused frees the index of node if it has neither an Object nor pods. node
// must be the latest result of getOrCreateMutableNode.
func (c *Cluster) freeIndexIfUnused(node *Node) {
	if node.Object != nil || len(node.pods) > 0 {
		return
	}
	c.pages[node.index/nodesPerPage].nodes[node.index%nodesPerPage], c.freeIndexes = nil, append(c.freeIndexes, node.index)
	c.indexByNodeName.Delete(c.owner, node.name)
	if c.indexByNodeName.Len() == 0 {
		c.nodeTable, c.partitionsByName = nodeTable{}, cow.Map[string, *Partition]{}
	}
}

package placement

import (
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
)

// maxPartitions limits the memory of a cluster's partitions, and their update cost per
// node event.
const maxPartitions = 256

// noPart is the part of an index that has had no node.
const noPart = -1

// A Partition divides nodes into numbered parts by a key of their objects. It is valid
// until the next node event.
type Partition struct {
	owner           *cow.Owner
	getNodeKey      func(*corev1.Node) string
	partByKey       cow.Map[string, int32]
	partByNodeIndex []int32 // by node index
	// members caches the inverse of partByNodeIndex. Forks may fill it concurrently.
	members atomic.Pointer[partitionMembers]
}

type partitionMembers struct {
	nodeIndexesByPart  [][]int
	multiNodePartCount int
}

// Len returns the number of parts. Some may be empty.
func (p *Partition) Len() int { return p.partByKey.Len() }

// Of returns the part of the node at nodeIndex.
func (p *Partition) Of(nodeIndex int) int { return int(p.partByNodeIndex[nodeIndex]) }

// ListNodeIndexes returns the node indexes of a part, or none for -1. They may include unused
// indexes. The caller must not modify the slice.
func (p *Partition) ListNodeIndexes(part int) []int {
	if part < 0 {
		return nil
	}
	return p.getMembers().nodeIndexesByPart[part]
}

// CountMultiNodeParts returns the number of parts that have several nodes.
func (p *Partition) CountMultiNodeParts() int { return p.getMembers().multiNodePartCount }

func (p *Partition) getMembers() *partitionMembers {
	if members := p.members.Load(); members != nil {
		return members
	}
	members := &partitionMembers{nodeIndexesByPart: make([][]int, p.Len())}
	for index, part := range p.partByNodeIndex {
		if part == noPart {
			continue
		}
		members.nodeIndexesByPart[part] = append(members.nodeIndexesByPart[part], index)
		if len(members.nodeIndexesByPart[part]) == 2 {
			members.multiNodePartCount++
		}
	}
	p.members.Store(members)
	return members
}

// Find returns the part whose nodes have the given key, or -1.
func (p *Partition) Find(key string) int {
	if part, ok := p.partByKey.Get(key); ok {
		return int(part)
	}
	return -1
}

// Partition groups the nodes for which getNodeKey returns the same string. The result is cached under
// name, which must identify getNodeKey, and is updated on node events.
func (c *Cluster) Partition(name string, getNodeKey func(*corev1.Node) string) *Partition {
	if p, ok := c.partitionsByName.Get(name); ok {
		return p
	}
	if c.partitionsByName.Len() == maxPartitions {
		c.partitionsByName = cow.Map[string, *Partition]{}
	}
	p := &Partition{owner: c.owner, getNodeKey: getNodeKey}
	for _, index := range c.getNodeIndexesSortedByName() {
		p.assignNode(index, getNodeKey(c.NodeAt(index).Object))
	}
	c.partitionsByName.Set(c.owner, name, p)
	return p
}

// PartitionByLabels groups the nodes that agree on the presence and values of the label
// keys. The part of the nodes with none of the labels has the key "". For one
// label, the key of any other part is "=" and the value.
func (c *Cluster) PartitionByLabels(keys ...string) *Partition {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	return c.Partition("labels\x00"+strings.Join(keys, "\x00"), func(node *corev1.Node) string {
		var values []byte
		for _, key := range keys {
			if value, ok := node.Labels[key]; ok {
				values = append(append(values, '='), value...)
			}
			values = append(values, 0)
		}
		return strings.TrimRight(string(values), "\x00")
	})
}

func (p *Partition) assignNode(nodeIndex int, key string) {
	part, ok := p.partByKey.Get(key)
	if !ok {
		part = int32(p.partByKey.Len())
		p.partByKey.Set(p.owner, key, part)
	}
	for len(p.partByNodeIndex) <= nodeIndex {
		p.partByNodeIndex = append(p.partByNodeIndex, noPart)
	}
	p.partByNodeIndex[nodeIndex] = part
	p.members.Store(nil)
}

// updatePartitions assigns a new or changed node to its part in each partition.
func (c *Cluster) updatePartitions(node *Node) {
	var kept cow.Map[string, *Partition]
	for name, p := range c.partitionsByName.All() {
		if p.Len() > 2*c.nodeIndexUpperBound {
			continue // most parts are empty: rebuild it on the next use
		}
		key := p.getNodeKey(node.Object)
		if part, ok := p.partByKey.Get(key); !ok || node.index >= len(p.partByNodeIndex) || p.partByNodeIndex[node.index] != part {
			if !c.owner.Owns(p.owner) {
				p = &Partition{owner: c.owner, getNodeKey: p.getNodeKey, partByKey: p.partByKey, partByNodeIndex: slices.Clone(p.partByNodeIndex)}
			}
			p.assignNode(node.index, key)
		}
		kept.Set(c.owner, name, p)
	}
	c.partitionsByName = kept
}

// extendToLength returns s with zero values appended up to length n.
func extendToLength[T any](s []T, n int) []T {
	return append(s, make([]T, max(0, n-len(s)))...)
}

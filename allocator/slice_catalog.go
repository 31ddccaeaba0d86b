package allocator

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/dracompat"
)

// A sliceCatalog has every slice of one pool. Different slices may be visible to
// different nodes, so it caches a compiled pool for each recent selection of them.
type sliceCatalog struct {
	features      Features
	slices        []*dracompat.Slice
	scopesBySlice [][]nodeScope // of each slice; empty if it needs a feature that is off
	// hasUniformNodeScope is set if the slices all name one node, or are all for every node.
	hasUniformNodeScope bool
	hasCounterSets      bool
	poolsBySliceRanges  boundedFIFOCache[string, compiledPool]
	summary             atomic.Pointer[poolSummary] // built on first use

	// sliceIndexesByNode has, for a large pool, the indexes of the slices by the node that they
	// name, and under "" those that select nodes in another way.
	sliceIndexesByNode map[string][]int
}

// maxUnindexedSlices is the number of slices that a scan tests as fast as an index lookup.
const maxUnindexedSlices = 8

func newSliceCatalog(features Features, members []*dracompat.Slice) *sliceCatalog {
	c := &sliceCatalog{features: features, slices: members, scopesBySlice: make([][]nodeScope, len(members))}
	for i, slice := range members {
		if getMissingGate(features, slice) == "" {
			c.scopesBySlice[i] = getSliceScopes(slice)
		}
		c.hasCounterSets = c.hasCounterSets || len(slice.Spec.SharedCounters) > 0
	}
	c.hasUniformNodeScope = !slices.ContainsFunc(c.scopesBySlice, func(scopes []nodeScope) bool {
		return len(scopes) != 1 || scopes[0] != c.scopesBySlice[0][0] || scopes[0].nodeName == "" && !scopes[0].allNodes
	})
	if !c.hasUniformNodeScope && len(members) > maxUnindexedSlices {
		c.indexByNode()
	}
	return c
}

func (c *sliceCatalog) indexByNode() {
	c.sliceIndexesByNode = map[string][]int{}
	for i, scopes := range c.scopesBySlice {
		if slices.ContainsFunc(scopes, func(scope nodeScope) bool { return scope.nodeName == "" }) {
			scopes = []nodeScope{{}}
		}
		for _, scope := range scopes {
			if list := c.sliceIndexesByNode[scope.nodeName]; len(list) == 0 || list[len(list)-1] != i {
				c.sliceIndexesByNode[scope.nodeName] = append(list, i)
			}
		}
	}
}

// iterateCandidateSlices yields, in order, the indexes of the slices that may be visible to nodeName.
func (c *sliceCatalog) iterateCandidateSlices(nodeName string) iter.Seq[int] {
	return func(yield func(int) bool) {
		if c.sliceIndexesByNode == nil {
			for i := range c.slices {
				if !yield(i) {
					break
				}
			}
			return
		}
		first, second := c.sliceIndexesByNode[""], c.sliceIndexesByNode[nodeName]
		if nodeName == "" {
			second = nil
		}
		for ; len(first)+len(second) > 0; first = first[1:] {
			if len(first) == 0 || len(second) > 0 && second[0] < first[0] {
				first, second = second, first
			}
			if !yield(first[0]) {
				return
			}
		}
	}
}

// getPoolSummary implements poolSummarizer.
func (c *sliceCatalog) getPoolSummary(poolID) *poolSummary {
	summary := c.summary.Load()
	if summary == nil {
		summary = new(poolSummary)
		for _, slice := range c.slices {
			summary.addSliceUnlessOutdated(slice)
		}
		c.summary.Store(summary.finalizeOnce(c.features))
	}
	return summary
}

// getPoolForNode returns the pool of the slices that are visible to node, or nil.
func (c *sliceCatalog) getPoolForNode(node *v1.Node) (*compiledPool, error) {
	encodedRanges := make([]byte, 0, 32)
	for i := range c.iterateCandidateSlices(node.Name) {
		isVisible, err := isNodeInScopes(c.scopesBySlice[i], node)
		if err != nil {
			return nil, fmt.Errorf("slice %s: %w", c.slices[i].Name, err)
		}
		if isVisible {
			encodedRanges = addToEncodedSliceRanges(encodedRanges, i)
		}
	}
	return c.getOrCompilePoolForSliceRanges(encodedRanges), nil
}

// getPoolUpToGeneration returns the pool of all slices that are not newer than
// generation, or nil.
func (c *sliceCatalog) getPoolUpToGeneration(generation int64) *compiledPool {
	encodedRanges := make([]byte, 0, 32)
	for i, scopes := range c.scopesBySlice {
		if len(scopes) > 0 && c.slices[i].Spec.Pool.Generation <= generation {
			encodedRanges = addToEncodedSliceRanges(encodedRanges, i)
		}
	}
	return c.getOrCompilePoolForSliceRanges(encodedRanges)
}

// addToEncodedSliceRanges adds sliceIndex to encodedRanges, which encodes a set of slices as
// the start and end of each run of indexes, which makes a short key for the
// layouts that drivers use.
func addToEncodedSliceRanges(encodedRanges []byte, sliceIndex int) []byte {
	if end := len(encodedRanges) - 4; end > 0 && int(binary.LittleEndian.Uint32(encodedRanges[end:])) == sliceIndex {
		encodedRanges = encodedRanges[:end]
	} else {
		encodedRanges = binary.LittleEndian.AppendUint32(encodedRanges, uint32(sliceIndex))
	}
	return binary.LittleEndian.AppendUint32(encodedRanges, uint32(sliceIndex+1))
}

func (c *sliceCatalog) getOrCompilePoolForSliceRanges(encodedRanges []byte) *compiledPool {
	if len(encodedRanges) == 0 {
		return nil
	}
	p := c.poolsBySliceRanges.get(string(encodedRanges))
	if p == nil {
		var visibleSlices []*dracompat.Slice
		for remainingRanges := encodedRanges; len(remainingRanges) > 0; remainingRanges = remainingRanges[8:] {
			visibleSlices = append(visibleSlices, c.slices[binary.LittleEndian.Uint32(remainingRanges):binary.LittleEndian.Uint32(remainingRanges[4:])]...)
		}
		p = &compiledPool{isRetainedAcrossSearches: true}
		p.compileSlices(c.features, visibleSlices, c)
		c.poolsBySliceRanges.put(string(encodedRanges), p)
	}
	if p.isOutdatedForNode {
		return nil
	}
	return p
}

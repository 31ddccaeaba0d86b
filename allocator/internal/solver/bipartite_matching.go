package solver

import (
	"math/bits"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A bipartiteMatcher decides by augmenting paths whether each left vertex can be
// matched to its required number of right vertices. Left vertices are demands;
// right vertices are devices or attribute values.
type bipartiteMatcher struct {
	rightVertexSetStack     scratch.BitsetStack
	rightVertexSetWordCount int
	leftVertices            []leftVertex
	matchedRightVertices    bitset.Set
	leftByRight             []int32 // the left vertex of each matched right vertex
	visitedLeftVertices     bitset.Set
}

type leftVertex struct {
	requiredCount int
	neighbors     bitset.Set
	degree        int // the size of neighbors
}

// reset starts a graph whose right vertices are below 64*wordCount.
func (m *bipartiteMatcher) reset(wordCount int) {
	m.rightVertexSetStack.Reset(wordCount)
	m.rightVertexSetWordCount = wordCount
	m.leftVertices = m.leftVertices[:0]
}

// addLeftVertex returns a new vertex, whose neighbors the caller fills.
func (m *bipartiteMatcher) addLeftVertex(requiredCount int) *leftVertex {
	m.leftVertices = append(m.leftVertices, leftVertex{requiredCount: requiredCount, neighbors: m.rightVertexSetStack.PushEmpty()})
	return &m.leftVertices[len(m.leftVertices)-1]
}

func (m *bipartiteMatcher) canSaturateLeft() bool {
	m.matchedRightVertices, m.leftByRight = m.rightVertexSetStack.PushEmpty(), scratch.Resize(m.leftByRight, 64*m.rightVertexSetWordCount)
	// Matching in ascending order of degree keeps the augmenting paths short.
	for i := range m.leftVertices {
		m.leftVertices[i].degree = m.leftVertices[i].neighbors.Count()
	}
	slices.SortFunc(m.leftVertices, func(a, b leftVertex) int { return a.degree - b.degree })
	for i := range m.leftVertices {
		for range m.leftVertices[i].requiredCount {
			m.visitedLeftVertices = scratch.ResizeZeroed(m.visitedLeftVertices, bitset.CountWords(len(m.leftVertices)))
			if !m.augmentFrom(i) {
				return false
			}
		}
	}
	return true
}

// augmentFrom matches left vertex i to one more right vertex. If none is free, it
// takes one from an owner that can be matched to another.
func (m *bipartiteMatcher) augmentFrom(i int) bool {
	neighbors := m.leftVertices[i].neighbors
	for wordIndex := range neighbors {
		if free := neighbors[wordIndex] &^ m.matchedRightVertices[wordIndex]; free != 0 {
			right := wordIndex<<6 + bits.TrailingZeros64(free)
			m.matchedRightVertices.Add(right)
			m.leftByRight[right] = int32(i)
			return true
		}
	}
	m.visitedLeftVertices.Add(i)
	for right := range neighbors.All() {
		if owner := int(m.leftByRight[right]); !m.visitedLeftVertices.Has(owner) && m.augmentFrom(owner) {
			m.leftByRight[right] = int32(i)
			return true
		}
	}
	return false
}

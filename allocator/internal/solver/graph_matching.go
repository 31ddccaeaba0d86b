package solver

import "github.com/kallot/kallot/internal/scratch"

// A graphMatcher finds a matching in a general graph with Edmonds' blossom algorithm.
type graphMatcher struct {
	firstArcByVertex []int32 // of each vertex, or -1
	arcs             []graphArc
	mateByVertex     []int32 // of each vertex, or -1
	matchingSize     int
	// visitedArcCount counts the arcs that were examined.
	visitedArcCount int

	// The alternating tree of one search.
	parentByVertex             []int32   // the vertex from which an augmenting path would reach each vertex, or -1
	blossomSets                unionFind // the root of each set is the base of its blossom
	isEven                     []bool
	queue                      []int32
	ancestorVisitEpochByVertex []int // for findCommonBase
	ancestorVisitEpoch         int
}

type graphArc struct{ head, next int32 }

func (g *graphMatcher) reset(vertexCount int) {
	g.firstArcByVertex = scratch.ResizeFilled(g.firstArcByVertex, vertexCount, -1)
	g.mateByVertex = scratch.ResizeFilled(g.mateByVertex, vertexCount, -1)
	g.ancestorVisitEpochByVertex = scratch.ResizeZeroed(g.ancestorVisitEpochByVertex, vertexCount)
	g.arcs = g.arcs[:0]
	g.matchingSize, g.visitedArcCount = 0, 0
}

func (g *graphMatcher) addVertex() int32 {
	g.firstArcByVertex, g.mateByVertex = append(g.firstArcByVertex, -1), append(g.mateByVertex, -1)
	g.ancestorVisitEpochByVertex = append(g.ancestorVisitEpochByVertex, 0)
	return int32(len(g.mateByVertex) - 1)
}

// addEdgeAndMatchGreedily also adds the edge to the matching, if both vertices are unmatched.
func (g *graphMatcher) addEdgeAndMatchGreedily(a, b int32) {
	g.arcs = append(g.arcs, graphArc{b, g.firstArcByVertex[a]}, graphArc{a, g.firstArcByVertex[b]})
	g.firstArcByVertex[a], g.firstArcByVertex[b] = int32(len(g.arcs)-2), int32(len(g.arcs)-1)
	if g.mateByVertex[a] < 0 && g.mateByVertex[b] < 0 {
		g.mateByVertex[a], g.mateByVertex[b] = b, a
		g.matchingSize++
	}
}

// tryAugmentToSize reports whether the graph has a matching of at least size edges.
func (g *graphMatcher) tryAugmentToSize(size int) bool {
	// A vertex without an augmenting path never gains one, so each path joins two
	// unmatched vertices that have not been a root yet.
	untriedRootCount := len(g.mateByVertex) - 2*g.matchingSize
	for root := 0; g.matchingSize < size && g.matchingSize+untriedRootCount/2 >= size; root++ {
		if g.mateByVertex[root] >= 0 {
			continue
		}
		untriedRootCount--
		if g.augmentFrom(int32(root)) {
			untriedRootCount--
			g.matchingSize++
		}
	}
	return g.matchingSize >= size
}

func (g *graphMatcher) getBlossomBase(vertex int32) int32 {
	return int32(g.blossomSets.findRoot(int(vertex)))
}

func (g *graphMatcher) markEven(vertex int32) {
	g.isEven[vertex] = true
	g.queue = append(g.queue, vertex)
}

// augmentFrom searches breadth first for an augmenting path from an unmatched root, and applies it.
func (g *graphMatcher) augmentFrom(root int32) bool {
	g.parentByVertex = scratch.ResizeFilled(g.parentByVertex, len(g.mateByVertex), -1)
	g.isEven = scratch.ResizeZeroed(g.isEven, len(g.mateByVertex))
	g.blossomSets.reset(len(g.mateByVertex))
	g.queue = g.queue[:0]
	g.markEven(root)
	for i := 0; i < len(g.queue); i++ {
		vertex := g.queue[i]
		for arc := g.firstArcByVertex[vertex]; arc >= 0; arc = g.arcs[arc].next {
			g.visitedArcCount++
			switch head := g.arcs[arc].head; {
			case g.isEven[head]:
				if g.getBlossomBase(vertex) != g.getBlossomBase(head) {
					base := g.findCommonBase(vertex, head)
					g.contractPath(vertex, head, base)
					g.contractPath(head, vertex, base)
				}
			case g.parentByVertex[head] < 0:
				g.parentByVertex[head] = vertex
				if g.mateByVertex[head] < 0 {
					g.flipPath(head)
					return true
				}
				g.markEven(g.mateByVertex[head])
			}
		}
	}
	return false
}

// findCommonBase returns the base of the nearest common ancestor of two even vertices.
func (g *graphMatcher) findCommonBase(a, b int32) int32 {
	g.ancestorVisitEpoch++
	for ; ; a, b = b, a {
		if a < 0 {
			continue
		}
		a = g.getBlossomBase(a)
		if g.ancestorVisitEpochByVertex[a] == g.ancestorVisitEpoch {
			return a
		}
		g.ancestorVisitEpochByVertex[a] = g.ancestorVisitEpoch
		a = g.mateByVertex[a]
		if a >= 0 {
			a = g.parentByVertex[a]
		}
	}
}

// contractPath merges the tree path from vertex up to base into the blossom that
// the edge from vertex to neighbor closes.
func (g *graphMatcher) contractPath(vertex, neighbor, base int32) {
	for g.getBlossomBase(vertex) != base {
		g.parentByVertex[vertex] = neighbor
		neighbor = g.mateByVertex[vertex]
		if !g.isEven[neighbor] {
			g.markEven(neighbor)
		}
		for _, member := range [...]int32{vertex, neighbor} {
			if g.blossomSets[member] == member {
				g.blossomSets[member] = base
			}
		}
		vertex = g.parentByVertex[neighbor]
	}
}

func (g *graphMatcher) flipPath(end int32) {
	for end >= 0 {
		parent := g.parentByVertex[end]
		next := g.mateByVertex[parent]
		g.mateByVertex[end], g.mateByVertex[parent] = parent, end
		end = next
	}
}

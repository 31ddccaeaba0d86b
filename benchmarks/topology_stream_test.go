package benchmarks

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/topology"
)

// A gangPlacementFunc returns the node index of each member of a gang that requires a block
// and prefers a rack, or nil. It does not modify slots, which is indexed by node.
type gangPlacementFunc func(slots []int, memberCount int) []int

func newKallotGangPlacementFunc(b *testing.B, nodeCount int) gangPlacementFunc {
	tree := newTopologyTree(b, nodeCount, func() int { return 0 })
	names := tree.ListNodes(topology.Domain{})
	return func(slotsByNode []int, memberCount int) (nodeIndexes []int) {
		for i, name := range names {
			tree.SetSlots(workerPodShape, name, slotsByNode[i])
		}
		assignment, err := tree.FindAssignment(topology.Request{Group: newTopologyGroup(memberCount, "block")})
		if err != nil {
			require.ErrorAs(b, err, new(*topology.Rejection))
			return nil
		}
		for _, placement := range assignment.Placements {
			index, _ := slices.BinarySearch(names, placement.Node)
			nodeIndexes = append(nodeIndexes, index)
		}
		return nodeIndexes
	}
}

// A referenceDomain is a domain of the reference implementation.
type referenceDomain struct{ firstNodeIndex, nodeCount, slotCount int }

// splitIntoSortedDomains returns the domains of nodesPerDomain nodes in parent, most slots first.
func splitIntoSortedDomains(slotsByNode []int, parent referenceDomain, nodesPerDomain int) (domains []referenceDomain) {
	for start := parent.firstNodeIndex; start < parent.firstNodeIndex+parent.nodeCount; start += nodesPerDomain {
		domain := referenceDomain{firstNodeIndex: start, nodeCount: nodesPerDomain}
		for _, count := range slotsByNode[start : start+nodesPerDomain] {
			domain.slotCount += count
		}
		domains = append(domains, domain)
	}
	slices.SortStableFunc(domains, func(a, b referenceDomain) int { return cmp.Compare(b.slotCount, a.slotCount) })
	return domains
}

// findBestFitDomain returns the first of the smallest domains with at least memberCount slots.
// domains[0] must have that many.
func findBestFitDomain(domains []referenceDomain, memberCount int) referenceDomain {
	best := domains[0]
	for _, domain := range domains {
		if domain.slotCount >= memberCount && domain.slotCount < best.slotCount {
			best = domain
		}
	}
	return best
}

// selectNodesByBestFit is a reference implementation of the rule of Kueue and Koordinator: the
// deepest domain that fits, by best fit; in it the largest children, and the last by best fit.
func selectNodesByBestFit(slotsByNode []int, memberCount int) []int {
	for _, nodesPerDomain := range []int{nodesPerRack, nodesPerRack * racksPerBlock} {
		if domains := splitIntoSortedDomains(slotsByNode, referenceDomain{nodeCount: len(slotsByNode)}, nodesPerDomain); domains[0].slotCount >= memberCount {
			return selectNodesInDomain(slotsByNode, findBestFitDomain(domains, memberCount), memberCount)
		}
	}
	return nil
}

func selectNodesInDomain(slotsByNode []int, domain referenceDomain, memberCount int) (nodeIndexes []int) {
	if domain.nodeCount == 1 {
		return slices.Repeat([]int{domain.firstNodeIndex}, memberCount)
	}
	nodesPerChild := nodesPerRack
	if domain.nodeCount == nodesPerRack {
		nodesPerChild = 1
	}
	children := splitIntoSortedDomains(slotsByNode, domain, nodesPerChild)
	for ; children[0].slotCount < memberCount; children = children[1:] {
		nodeIndexes = append(nodeIndexes, selectNodesInDomain(slotsByNode, children[0], children[0].slotCount)...)
		memberCount -= children[0].slotCount
	}
	return append(nodeIndexes, selectNodesInDomain(slotsByNode, findBestFitDomain(children, memberCount), memberCount)...)
}

// BenchmarkTopologyStream offers a seeded stream of gangs of 1 to 512 one-GPU pods to
// 1,000 nodes. load= is the offered percentage of the GPUs. A gang that does not fit is
// dropped. racks/multi-rack-gang covers the admitted gangs that exceed an idle rack.
func BenchmarkTopologyStream(b *testing.B) {
	const (
		nodeCount             = 1000
		gangCount             = 20_000
		distinctGangSizeCount = 10 // The sizes are the powers of two.
		meanGangSize          = float64(1<<distinctGangSizeCount-1) / distinctGangSizeCount
	)
	for _, offeredLoadPercent := range []int{60, 80, 100} {
		for _, impl := range []string{"reference", "kallot"} {
			b.Run(fmt.Sprintf("load=%d/impl=%s", offeredLoadPercent, impl), func(b *testing.B) {
				selectNodes := gangPlacementFunc(selectNodesByBestFit)
				if impl == "kallot" {
					selectNodes = newKallotGangPlacementFunc(b, nodeCount)
				}
				meanLifetime := float64(offeredLoadPercent) / 100 * nodeCount * gpusPerNode / meanGangSize
				for b.Loop() {
					rng := rand.New(rand.NewPCG(1, 2))
					slotsByNode := slices.Repeat([]int{gpusPerNode}, nodeCount)
					releasedNodesByTime := map[int][]int{}
					var allGangTotals, multiRackGangTotals admittedGangTotals
					for now := range gangCount {
						for _, nodeIndex := range releasedNodesByTime[now] {
							slotsByNode[nodeIndex]++
						}
						delete(releasedNodesByTime, now)
						size := 1 << rng.IntN(distinctGangSizeCount)
						end := now + 1 + int(rng.ExpFloat64()*meanLifetime)
						nodeIndexes := selectNodes(slotsByNode, size)
						for _, nodeIndex := range nodeIndexes {
							slotsByNode[nodeIndex]--
						}
						require.GreaterOrEqual(b, slices.Min(slotsByNode), 0)
						releasedNodesByTime[end] = append(releasedNodesByTime[end], nodeIndexes...)
						allGangTotals.addGang(nodeIndexes)
						if size > nodesPerRack*gpusPerNode {
							multiRackGangTotals.addGang(nodeIndexes)
						}
					}
					b.ReportMetric(float64(allGangTotals.gangCount), "admitted-gangs")
					b.ReportMetric(float64(allGangTotals.podCount), "admitted-pods")
					b.ReportMetric(float64(allGangTotals.rackCount)/float64(allGangTotals.gangCount), "racks/gang")
					b.ReportMetric(float64(multiRackGangTotals.rackCount)/float64(multiRackGangTotals.gangCount), "racks/multi-rack-gang")
				}
			})
		}
	}
}

type admittedGangTotals struct{ gangCount, podCount, rackCount int }

func (s *admittedGangTotals) addGang(nodeIndexes []int) {
	racks := map[int]struct{}{}
	for _, nodeIndex := range nodeIndexes {
		racks[nodeIndex/nodesPerRack] = struct{}{}
	}
	s.gangCount += min(len(nodeIndexes), 1)
	s.podCount += len(nodeIndexes)
	s.rackCount += len(racks)
}

package topology

import (
	"slices"
	"sort"
)

// addedDomainCountsByLevel has the number of newly used domains at consecutive levels, coarsest first.
// Costs are ordered lexicographically.
type addedDomainCountsByLevel []int32

// paretoFrontier is the Pareto frontier of a set of domains: entry i places any permitted count up to
// memberCounts[i] at getCost(i). Both memberCounts and costs ascend strictly.
type paretoFrontier struct {
	levelCount     int
	memberCounts   []int
	flattenedCosts []int32
}

// newEmptyDomainSetFrontier returns the frontier of no domains.
func newEmptyDomainSetFrontier(levelCount int) paretoFrontier {
	return paretoFrontier{levelCount: levelCount, memberCounts: []int{0}, flattenedCosts: make([]int32, levelCount)}
}

func (f *paretoFrontier) getCost(index int) addedDomainCountsByLevel {
	return f.flattenedCosts[index*f.levelCount : (index+1)*f.levelCount]
}

// findLeastCost returns nil if memberCount does not fit.
func (f *paretoFrontier) findLeastCost(memberCount int) addedDomainCountsByLevel {
	index := sort.SearchInts(f.memberCounts, memberCount)
	if index == len(f.memberCounts) {
		return nil
	}
	return f.getCost(index)
}

// compareCostSum compares a+b with other.
func compareCostSum(a, b, other addedDomainCountsByLevel) int32 {
	for level, cost := range other {
		if difference := a[level] + b[level] - cost; difference != 0 {
			return difference
		}
	}
	return 0
}

// frontierMerger computes min-plus convolutions, in a table indexed by member count.
type frontierMerger struct {
	maxMemberCount int
	// minMemberCountByAddedDomainCount, if not nil, prunes: an entry that uses i new domains of the coarsest
	// level is kept only if its count reaches minMemberCountByAddedDomainCount[i].
	minMemberCountByAddedDomainCount []int
	leastCostByMemberCount           paretoFrontier
	hasCostByMemberCount             []bool
}

func (m *frontierMerger) shouldPruneEntry(memberCount int, addedDomainCount int32) bool {
	return m.minMemberCountByAddedDomainCount != nil && (int(addedDomainCount) >= len(m.minMemberCountByAddedDomainCount) || memberCount < m.minMemberCountByAddedDomainCount[addedDomainCount])
}

// mergeFrontiers returns the frontier of the union of two disjoint sets of domains.
func (m *frontierMerger) mergeFrontiers(a, b paretoFrontier) paretoFrontier {
	if m.hasCostByMemberCount == nil {
		m.hasCostByMemberCount = make([]bool, m.maxMemberCount+1)
		m.leastCostByMemberCount = paretoFrontier{levelCount: a.levelCount, flattenedCosts: make([]int32, (m.maxMemberCount+1)*a.levelCount)}
	}
	for i, countA := range a.memberCounts {
		costA := a.getCost(i)
		if m.shouldPruneEntry(countA, costA[0]) {
			continue
		}
		for j, countB := range b.memberCounts {
			count := min(countA+countB, m.maxMemberCount)
			costB := b.getCost(j)
			if m.shouldPruneEntry(count, costA[0]+costB[0]) {
				continue
			}
			if best := m.leastCostByMemberCount.getCost(count); !m.hasCostByMemberCount[count] || compareCostSum(costA, costB, best) < 0 {
				m.hasCostByMemberCount[count] = true
				for level := range best {
					best[level] = costA[level] + costB[level]
				}
			}
			if count == m.maxMemberCount {
				break // Later entries of b only cost more.
			}
		}
	}
	return m.extractFrontierAndClearTable(min(a.memberCounts[len(a.memberCounts)-1]+b.memberCounts[len(b.memberCounts)-1], m.maxMemberCount), len(a.memberCounts)+len(b.memberCounts))
}

// extractFrontierAndClearTable returns the entries of the table up to maxCount that no other dominates, and clears it.
func (m *frontierMerger) extractFrontierAndClearTable(maxCount, sizeHint int) paretoFrontier {
	result := paretoFrontier{levelCount: m.leastCostByMemberCount.levelCount, memberCounts: make([]int, 0, sizeHint)}
	var leastCost addedDomainCountsByLevel
	for count := maxCount; count >= 0; count-- {
		if !m.hasCostByMemberCount[count] {
			continue
		}
		m.hasCostByMemberCount[count] = false
		if cost := m.leastCostByMemberCount.getCost(count); leastCost == nil || slices.Compare(cost, leastCost) < 0 {
			leastCost = cost
			result.memberCounts = append(result.memberCounts, count)
		}
	}
	slices.Reverse(result.memberCounts)
	result.flattenedCosts = make([]int32, 0, len(result.memberCounts)*result.levelCount)
	for _, count := range result.memberCounts {
		result.flattenedCosts = append(result.flattenedCosts, m.leastCostByMemberCount.getCost(count)...)
	}
	return result
}

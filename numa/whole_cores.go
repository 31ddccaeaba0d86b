package numa

import (
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// If cores differ in size, free cores with n or more CPUs in total may have no
// subset with exactly n. This file solves that subset-sum problem with bitsets:
// bit k is set if some subset of the cores has k CPUs.

// addShiftedSubsetSums adds k+addend to sums for each member k of sourceSums. The two may be the
// same set. Values past the capacity of sums are dropped.
func addShiftedSubsetSums(sums, sourceSums bitset.Set, addend int) {
	wordOffset, shift := addend/64, addend%64
	for i := len(sums) - 1; i >= wordOffset; i-- {
		word := sourceSums[i-wordOffset] << shift
		if i > wordOffset {
			word |= sourceSums[i-wordOffset-1] >> (64 - shift)
		}
		sums[i] |= word
	}
}

// subsetSumTable has, in row i, the subset sums of the items from index i on, up to a limit.
type subsetSumTable struct {
	wordsPerRow int
	rows        bitset.Set
}

// resetRows sets the last row to {0}, and clears the others.
func (t *subsetSumTable) resetRows(itemCount, maxSum int) {
	t.wordsPerRow = bitset.CountWords(maxSum + 1)
	t.rows = scratch.Resize(t.rows, (itemCount+1)*t.wordsPerRow)
	clear(t.rows)
	t.getRow(itemCount).Add(0)
}

func (t *subsetSumTable) getRow(i int) bitset.Set { return t.rows[i*t.wordsPerRow:][:t.wordsPerRow] }

// wholeCoreConstraint requires the completely free cores of a set of zones to have
// a subset with exactly requestedCPUCount CPUs.
type wholeCoreConstraint struct {
	requestedCPUCount        int
	freeCoreSubsetSumsByZone []bitset.Set
	maxCPUsByZone            []int64
	table                    subsetSumTable
}

// Fits implements zonesolver.Constraint.
func (c *wholeCoreConstraint) Fits(zones ZoneSet) bool {
	i := zones.Len()
	c.table.resetRows(i, c.requestedCPUCount)
	for z := range zones.All() {
		i--
		for zoneCPUCount := range c.freeCoreSubsetSumsByZone[z].All() {
			if int64(zoneCPUCount) > min(c.maxCPUsByZone[z], int64(c.requestedCPUCount)) {
				break
			}
			addShiftedSubsetSums(c.table.getRow(i), c.table.getRow(i+1), zoneCPUCount)
		}
	}
	return c.table.getRow(0).Has(c.requestedCPUCount)
}

// splitCPUCountAcrossZones fills cpuCountsByZone for each of zones, for which Fits must
// be true. Each count is the subset sum nearest to an even split for which the
// remaining zones can supply the rest.
func (c *wholeCoreConstraint) splitCPUCountAcrossZones(zones ZoneSet, cpuCountsByZone []int64) {
	c.Fits(zones)
	remainingCPUCount, i := c.requestedCPUCount, 0
	for z := len(cpuCountsByZone) - 1; z >= 0; z-- {
		if !zones.Has(z) {
			continue
		}
		evenCPUCount, best := remainingCPUCount/(zones.Len()-i), -1
		i++
		for zoneCPUCount := range c.freeCoreSubsetSumsByZone[z].All() {
			if int64(zoneCPUCount) <= c.maxCPUsByZone[z] && c.table.getRow(i).Has(remainingCPUCount-zoneCPUCount) && (best < 0 || zoneCPUCount-evenCPUCount <= evenCPUCount-best) {
				best = zoneCPUCount
			}
		}
		cpuCountsByZone[z], remainingCPUCount = int64(best), remainingCPUCount-best
	}
}

package numa

import (
	"cmp"
	"slices"

	"github.com/kallot/kallot/internal/scratch"
)

// freeCPUCountAccessor returns one field of a freeCPUCounts.
type freeCPUCountAccessor func(freeCPUCounts) int

func getFreeCPUCount(t freeCPUCounts) int               { return t.cpuCount }
func getWholeCoreCPUCount(t freeCPUCounts) int          { return t.wholeCoreCPUs }
func getCountOfCoresWithFreeThread(t freeCPUCounts) int { return t.coresWithFreeThread }

// findBestZoneOrSocket returns the index of the preferred group among those whose
// getPickableCPUCount is at least p.remainingCPUCount, or -1. Groups are ordered by the strategy
// applied to getRank, then to the free CPUs of their sockets, then by ID. tieBreakZones is
// nil if the groups are sockets, which skips the second key.
func (p *cpuPicker) findBestZoneOrSocket(counts []freeCPUCounts, tieBreakZones []zoneOrSocket, getPickableCPUCount, getRank freeCPUCountAccessor) int {
	best := -1
	bestKey := 0
	bestTieBreakKey := 0
	for i, t := range counts {
		if getPickableCPUCount(t) < p.remainingCPUCount {
			continue
		}
		key, tieBreakKey := p.toSortKey(getRank(t)), 0
		if tieBreakZones != nil {
			for _, socket := range tieBreakZones[i].socketIndexes {
				tieBreakKey += p.toSortKey(p.freeCountsBySocket[socket].cpuCount)
			}
		}
		if best < 0 || key < bestKey || key == bestKey && tieBreakKey < bestTieBreakKey {
			best = i
			bestKey = key
			bestTieBreakKey = tieBreakKey
		}
	}
	return best
}

// pickPackedWholeCores picks completely free cores: from one zone, else from one socket, else
// from as few sockets as possible. p.freeCountsByZone and p.freeCountsBySocket must count all free
// CPUs.
func (p *cpuPicker) pickPackedWholeCores() {
	if p.exclusiveZones != 0 {
		p.recomputeFreeCPUCounts(avoidZones)
		if p.packIntoOneZoneOrSocket(p.freeCountsByZone, p.zones, p.zones) {
			return
		}
		p.recomputeFreeCPUCounts(avoidNothing)
	}
	if p.packIntoOneZoneOrSocket(p.freeCountsByZone, p.zones, p.zones) || p.packIntoOneZoneOrSocket(p.freeCountsBySocket, p.sockets, nil) {
		return
	}
	if p.needsCoreSubsetSum {
		p.pickCoresBySubsetSumAcrossSockets()
	} else {
		p.pickCoresFromFewestSockets()
	}
}

func (p *cpuPicker) packIntoOneZoneOrSocket(counts []freeCPUCounts, zonesOrSockets, tieBreakZones []zoneOrSocket) bool {
	for {
		i := p.findBestZoneOrSocket(counts, tieBreakZones, getWholeCoreCPUCount, getWholeCoreCPUCount)
		switch {
		case i < 0:
			return false
		case !p.needsCoreSubsetSum:
			p.pickWholeCores(zonesOrSockets[i].coreIndexes, true)
			return true
		case p.pickCoresBySubsetSum(zonesOrSockets[i].coreIndexes):
			return true
		}
		counts[i].wholeCoreCPUs = 0
	}
}

// pickWholeCores picks completely free cores in order. A core with more threads
// than p.remainingCPUCount is skipped unless allowPartialCore is set.
func (p *cpuPicker) pickWholeCores(coreIndexes []int32, allowPartialCore bool) {
	for _, coreIndex := range coreIndexes {
		if c := &p.cores[coreIndex]; p.freeThreadMaskByCore[coreIndex] == c.threadMask && (allowPartialCore || len(c.cpuIDs) <= p.remainingCPUCount) {
			p.pickThreads(coreIndex, p.remainingCPUCount)
			if p.remainingCPUCount == 0 {
				return
			}
		}
	}
}

// pickCoresBySubsetSum picks the earliest cores of coreIndexes whose sizes sum to
// p.remainingCPUCount, and reports whether there is such a subset. Each core must be completely
// free or have no free thread.
func (p *cpuPicker) pickCoresBySubsetSum(coreIndexes []int32) bool {
	p.subsetSums.resetRows(len(coreIndexes), p.remainingCPUCount)
	for i, coreIndex := range slices.Backward(coreIndexes) {
		copy(p.subsetSums.getRow(i), p.subsetSums.getRow(i+1))
		addShiftedSubsetSums(p.subsetSums.getRow(i), p.subsetSums.getRow(i+1), countThreads(p.freeThreadMaskByCore[coreIndex]))
	}
	if !p.subsetSums.getRow(0).Has(p.remainingCPUCount) {
		return false
	}
	for i, coreIndex := range coreIndexes {
		if p.subsetSums.getRow(i + 1).Has(p.remainingCPUCount - countThreads(p.freeThreadMaskByCore[coreIndex])) {
			p.pickThreads(coreIndex, p.remainingCPUCount)
		}
	}
	return true
}

// sortSocketsByWholeCores sorts the sockets by wholeCoreCPUs: ascending if sortDirection is
// +1, descending if it is -1.
func (p *cpuPicker) sortSocketsByWholeCores(sortDirection int) []int32 {
	p.sortedIndexBuffer = p.sortedIndexBuffer[:0]
	for i := range p.sockets {
		p.sortedIndexBuffer = append(p.sortedIndexBuffer, int32(i))
	}
	slices.SortFunc(p.sortedIndexBuffer, func(a, b int32) int {
		return cmp.Or(sortDirection*(p.freeCountsBySocket[a].wholeCoreCPUs-p.freeCountsBySocket[b].wholeCoreCPUs), int(a-b))
	})
	return p.sortedIndexBuffer
}

// pickCoresFromFewestSockets picks all whole cores of each socket that has at most p.remainingCPUCount
// CPUs in them, largest first. It then picks cores from the other sockets,
// smallest first.
func (p *cpuPicker) pickCoresFromFewestSockets() {
	for _, socket := range p.sortSocketsByWholeCores(-1) {
		if p.freeCountsBySocket[socket].wholeCoreCPUs <= p.remainingCPUCount {
			p.pickWholeCores(p.sockets[socket].coreIndexes, false)
		}
	}
	for _, socket := range p.sortSocketsByWholeCores(+1) {
		p.pickWholeCores(p.sockets[socket].coreIndexes, false)
	}
}

func (p *cpuPicker) pickCoresBySubsetSumAcrossSockets() {
	p.recomputeFreeCPUCounts(avoidNothing)
	var coreIndexes []int32
	for _, socket := range p.sortSocketsByWholeCores(-1) {
		coreIndexes = append(coreIndexes, p.sockets[socket].coreIndexes...)
	}
	p.pickCoresBySubsetSum(coreIndexes)
}

// spreadThreadsAcrossCores picks threads of different cores from one zone, else from one
// socket. A single zone has priority over a separate core for each thread.
// p.freeCountsByZone and p.freeCountsBySocket must count all free CPUs.
func (p *cpuPicker) spreadThreadsAcrossCores() {
	hasExclusive := p.exclusiveZones != 0 || !p.exclusiveCores.IsEmpty()
	spreadInOneZoneOrSocket := func(counts []freeCPUCounts, zonesOrSockets, tieBreakZones []zoneOrSocket, exclusivityToAvoid exclusivityFilter, getPickableCPUCount, getRank freeCPUCountAccessor) bool {
		if hasExclusive {
			p.recomputeFreeCPUCounts(exclusivityToAvoid)
		}
		i := p.findBestZoneOrSocket(counts, tieBreakZones, getPickableCPUCount, getRank)
		for i >= 0 && p.remainingCPUCount > 0 {
			p.pickOneThreadPerCore(zonesOrSockets[i].coreIndexes, exclusivityToAvoid)
		}
		return i >= 0
	}
	_ = spreadInOneZoneOrSocket(p.freeCountsByZone, p.zones, p.zones, avoidCoresAndZones, getCountOfCoresWithFreeThread, getFreeCPUCount) ||
		spreadInOneZoneOrSocket(p.freeCountsByZone, p.zones, p.zones, avoidNothing, getFreeCPUCount, getFreeCPUCount) ||
		spreadInOneZoneOrSocket(p.freeCountsBySocket, p.sockets, nil, avoidCores, getCountOfCoresWithFreeThread, getCountOfCoresWithFreeThread) ||
		spreadInOneZoneOrSocket(p.freeCountsBySocket, p.sockets, nil, avoidNothing, getFreeCPUCount, getFreeCPUCount)
}

// pickOneThreadPerCore picks the lowest candidate thread of each core in coreIndexes, in
// order of CPU ID, until p.remainingCPUCount is 0.
func (p *cpuPicker) pickOneThreadPerCore(coreIndexes []int32, exclusivityToAvoid exclusivityFilter) {
	p.onePerCoreCandidateCPUs = scratch.Resize(p.onePerCoreCandidateCPUs, len(p.pickedCPUs))
	clear(p.onePerCoreCandidateCPUs)
	for _, coreIndex := range coreIndexes {
		if candidates := p.getCandidateThreadMask(coreIndex, exclusivityToAvoid); candidates != 0 {
			p.onePerCoreCandidateCPUs.Add(int(p.cores[coreIndex].cpuIDs[countThreads(candidates&-candidates-1)]))
		}
	}
	for id := range p.onePerCoreCandidateCPUs.All() {
		th := p.threadByCPUID[id]
		p.freeThreadMaskByCore[th.coreIndex] &^= th.threadMaskBit
		p.pickedCPUs.Add(id)
		p.remainingCPUCount--
		if p.remainingCPUCount == 0 {
			return
		}
	}
}

// pickRemainingCPUs picks p.remainingCPUCount CPUs from any zone, starting outside
// exclusiveCores and exclusiveZones.
func (p *cpuPicker) pickRemainingCPUs() {
	p.markExclusiveCoresOrZones(CPUSet{p.pickedCPUs}, CPUSet{p.pickedCPUs})
	for _, exclusivityToAvoid := range [...]exclusivityFilter{avoidCoresAndZones, avoidNothing} {
		if p.remainingCPUCount == 0 {
			return
		}
		for coreIndexes := p.listSortedCandidateCores(exclusivityToAvoid); len(coreIndexes) > 0 && p.remainingCPUCount > 0; {
			for _, coreIndex := range coreIndexes {
				p.pickThreads(coreIndex, min(p.remainingCPUCount, 1))
			}
			coreIndexes = slices.DeleteFunc(coreIndexes, func(coreIndex int32) bool { return p.freeThreadMaskByCore[coreIndex] == 0 })
		}
	}
}

// listSortedCandidateCores returns the cores with a candidate thread: first those in
// sockets with the most picked CPUs, then by strategy, then those with the fewest
// free threads.
func (p *cpuPicker) listSortedCandidateCores(exclusivityToAvoid exclusivityFilter) []int32 {
	p.recomputeFreeCPUCounts(exclusivityToAvoid)
	p.pickedCPUCountBySocket = scratch.Resize(p.pickedCPUCountBySocket, len(p.sockets))
	clear(p.pickedCPUCountBySocket)
	p.forEachThread(CPUSet{p.pickedCPUs}, func(thread hardwareThread) { p.pickedCPUCountBySocket[p.cores[thread.coreIndex].socketIndex]++ })
	p.sortedIndexBuffer = p.sortedIndexBuffer[:0]
	for i := range p.cores {
		if p.getCandidateThreadMask(int32(i), exclusivityToAvoid) != 0 {
			p.sortedIndexBuffer = append(p.sortedIndexBuffer, int32(i))
		}
	}
	slices.SortFunc(p.sortedIndexBuffer, func(i, j int32) int {
		a, b := &p.cores[i], &p.cores[j]
		return cmp.Or(
			p.pickedCPUCountBySocket[b.socketIndex]-p.pickedCPUCountBySocket[a.socketIndex],
			p.toSortKey(p.freeCountsBySocket[a.socketIndex].cpuCount-p.freeCountsBySocket[b.socketIndex].cpuCount),
			p.toSortKey(p.freeCountsByZone[a.zoneIndex].cpuCount-p.freeCountsByZone[b.zoneIndex].cpuCount),
			countThreads(p.freeThreadMaskByCore[i])-countThreads(p.freeThreadMaskByCore[j]),
			int(i-j),
		)
	})
	return p.sortedIndexBuffer
}

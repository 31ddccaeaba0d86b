package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/scratch"
)

// A matchGroupPacker packs the match groups of counter-free exclusive demands into bins, such as
// claims for distinct cores into NUMA nodes. It omits the demands without a match constraint,
// and distinct constraints between bins, which is a relaxation.
//
// It fills one bin after another by the number of devices alone, and memoizes the
// result for each remaining demand. Only when the later bins can take the rest
// does it verify the content of a bin, which costs a flow.
type matchGroupPacker struct {
	model   *problemModel
	budget  *stepBudget
	checker *distinctAssignmentChecker

	keys             keyInterner
	items            itemTypeList
	devicesPerUnit   []int // the number of devices in a unit of each item type
	bins             []matchValueBin
	memoKeys         intern.KeyInterner
	resultsByMemoKey []binMemoEntry // indexed by the ID in memoKeys

	// binDemands has the demands of one bin, with their candidates in that bin.
	binDemands []Demand
	// restrictedDemands has the result of packMatchGroups.
	restrictedDemands []Demand

	// Buffers.
	scratchSets               scratch.BitsetStack
	candidateMasksByAttribute []uint64 // for each attribute and word
	connectedValues           unionFind
	valueMasks                []ValueDeviceMask
	wordIndexByValueMask      []int32 // the word of each of valueMasks
	binIndexByRootValue       []int32
	binMatchConstraintIndexes []int32
	matchValueStack           []int32
	savedCandidateWordStack   []uint64
	valueCountCache           struct {
		attributeIndex, count int
		devices, values       bitset.Set
	}
}

type binMemoEntry struct {
	result        memoResult
	firstBinUnits countVector // the units of the first bin, if feasible
}

func (p *matchGroupPacker) reset(m *problemModel, budget *stepBudget, checker *distinctAssignmentChecker) {
	p.model, p.budget = m, budget
	p.checker = checker
	p.items.reset(m, &p.keys)
	p.items.groupsSingleValueMatchConstraints = true
	p.valueCountCache.attributeIndex = -1
	p.valueCountCache.devices = scratch.Resize(p.valueCountCache.devices, m.problem.DeviceSetWordCount)
	p.clearMemo()
}

func (p *matchGroupPacker) clearMemo() {
	p.keys.internedKeys.Reset()
	p.memoKeys.Reset()
	p.resultsByMemoKey = p.resultsByMemoKey[:0]
}

func (p *matchGroupPacker) getMemoBytes() int {
	return p.keys.internedKeys.EstimateMemoryBytes() + 2*p.memoKeys.EstimateMemoryBytes()
}

// packMatchGroups returns false only if demands are infeasible. If it has placed every
// match group, restrictedDemands has demands with only the candidates that satisfy the match
// constraints of that placement.
func (p *matchGroupPacker) packMatchGroups(demands []Demand) (restrictedDemands []Demand, mayBeFeasible bool) {
	m, items := p.model, &p.items
	if p.getMemoBytes() > m.problem.MaxMemoBytes/4 {
		p.clearMemo()
	}
	p.scratchSets.Reset(m.problem.DeviceSetWordCount)
	p.restrictedDemands, items.selectedDemandIndexes = p.restrictedDemands[:0], items.selectedDemandIndexes[:0]
	for i := range demands {
		if demands[i].DeviceCount > 0 && slices.ContainsFunc(m.getConstraintRefs(&demands[i]), items.formsMatchGroup) {
			items.selectedDemandIndexes = append(items.selectedDemandIndexes, int32(i))
		} else {
			p.restrictedDemands = append(p.restrictedDemands, demands[i])
		}
	}
	p.buildBins(demands)
	// Consecutive queries differ mostly in their first demand. With its type and its
	// bin first, the memo of the other bins stays valid.
	items.demandOfTypePinnedFirst = nil
	if len(items.selectedDemandIndexes) > 0 && p.moveSoleCandidateBinFirst(&demands[items.selectedDemandIndexes[0]]) {
		items.demandOfTypePinnedFirst = &demands[items.selectedDemandIndexes[0]]
	}
	items.buildTypes(demands, len(demands))
	totalDeviceCount := p.computeDevicesPerUnit()
	p.computeBinKeysAndBounds()
	if !p.budget.addUnbudgetedSteps(len(p.bins)*len(items.types)) || !p.mayPack(0, items.cappedUnitCounts, totalDeviceCount) {
		return nil, false
	}
	if p.budget.isExhausted() || items.isTruncated || !p.reconstructSolution() {
		return nil, true
	}
	return p.restrictedDemands, true
}

// computeDevicesPerUnit sets p.devicesPerUnit, and returns the total device count of the packed units.
func (p *matchGroupPacker) computeDevicesPerUnit() (totalDeviceCount int) {
	p.devicesPerUnit = scratch.ResizeZeroed(p.devicesPerUnit, len(p.items.types))
	for i, item := range p.items.types {
		for _, d := range item.demands[:item.demandsPerUnit] {
			p.devicesPerUnit[i] += d.DeviceCount
		}
		totalDeviceCount += item.cappedUnitCount * p.devicesPerUnit[i]
	}
	return totalDeviceCount
}

func (p *matchGroupPacker) isWithinBound(startIndex int, demand *countVector, demandDeviceCount int) bool {
	if startIndex == len(p.bins) {
		return demandDeviceCount == 0
	}
	return demandDeviceCount <= p.bins[startIndex].remainingBinsCandidateCount && p.bins[startIndex].remainingBinsBound.admitsUnitCounts(demand)
}

func (p *matchGroupPacker) getOrAddMemoEntry(binIndex int, demand *countVector) *binMemoEntry {
	memoKeyID, added := p.memoKeys.Add([]uint64{uint64(p.bins[binIndex].remainingBinsKeyID), demand[0], demand[1], demand[2], demand[3]})
	if added {
		p.resultsByMemoKey = append(p.resultsByMemoKey, binMemoEntry{})
		if p.getMemoBytes() > p.model.problem.MaxMemoBytes/2 {
			p.budget.remainingSteps = -1
		}
	}
	return &p.resultsByMemoKey[memoKeyID]
}

// mayPack reports whether the bins from firstBinIndex on can take demand, which has
// demandDeviceCount devices, or whether the budget is exhausted.
func (p *matchGroupPacker) mayPack(firstBinIndex int, demand countVector, demandDeviceCount int) bool {
	if demandDeviceCount == 0 || !p.isWithinBound(firstBinIndex, &demand, demandDeviceCount) {
		return demandDeviceCount == 0
	}
	if memoizedResult := p.getOrAddMemoEntry(firstBinIndex, &demand).result; memoizedResult != resultUnknown {
		return memoizedResult == resultFeasible
	}
	filler := binFiller{packer: p, binIndex: firstBinIndex, demand: demand, demandForLaterBins: demand}
	feasible := filler.fillFromItemType(0, p.bins[firstBinIndex].candidateCount, 0)
	switch {
	case !feasible:
		p.getOrAddMemoEntry(firstBinIndex, &demand).result = resultInfeasible
	case !p.budget.isExhausted():
		*p.getOrAddMemoEntry(firstBinIndex, &demand) = binMemoEntry{resultFeasible, demand.subtractSaturating(&filler.demandForLaterBins)}
	}
	return feasible
}

// A binFiller enumerates the vectors of units that have at most as many devices
// as one bin, in descending lexicographic order.
type binFiller struct {
	packer                     *matchGroupPacker
	binIndex                   int
	demand, demandForLaterBins countVector
	// hasVerificationFailure reports that a vector has failed only in mayBinFitUnits.
	hasVerificationFailure bool
}

// fillFromItemType chooses the units of item type i and later types for freeDeviceCount devices.
// deferredDeviceCount is the device count of the units of earlier types that are left to later bins.
// After true, f.demandForLaterBins is the demand for later bins.
func (f *binFiller) fillFromItemType(i, freeDeviceCount, deferredDeviceCount int) bool {
	p := f.packer
	for i < len(p.devicesPerUnit) && f.demandForLaterBins.getCount(i) == 0 {
		i++
	}
	if i == len(p.devicesPerUnit) {
		return f.packRestAndVerifyBin(freeDeviceCount, deferredDeviceCount)
	}
	remainingUnitCount, unitDeviceCount := f.demandForLaterBins.getCount(i), p.devicesPerUnit[i]
	count := 0
	if p.bins[f.binIndex].fittingItemTypeMask>>i&1 != 0 && unitDeviceCount <= freeDeviceCount {
		count = min(remainingUnitCount, freeDeviceCount/unitDeviceCount)
	}
	for ; count >= 0; count-- {
		f.demandForLaterBins.addCount(i, -count)
		prefix, prefixDeviceCount := f.demandForLaterBins.getPrefix(i+1), deferredDeviceCount+(remainingUnitCount-count)*unitDeviceCount
		withinBound := count == remainingUnitCount || p.isWithinBound(f.binIndex+1, &prefix, prefixDeviceCount)
		if withinBound && f.fillFromItemType(i+1, freeDeviceCount-count*unitDeviceCount, prefixDeviceCount) {
			return true
		}
		f.demandForLaterBins.addCount(i, count)
		if !withinBound { // A smaller count leaves even more to the later bins.
			break
		}
	}
	return false
}

func (f *binFiller) packRestAndVerifyBin(freeDeviceCount, deferredDeviceCount int) bool {
	p := f.packer
	if !p.budget.tryConsumeStep() {
		return true
	}
	// If another unit fits, a larger vector has been tried. Unless mayBinFitUnits rejected
	// it, the later bins could not take its rest, and so cannot take this one.
	for i, unitDeviceCount := range p.devicesPerUnit {
		if !f.hasVerificationFailure && unitDeviceCount <= freeDeviceCount && f.demandForLaterBins.getCount(i) > 0 && p.bins[f.binIndex].fittingItemTypeMask>>i&1 != 0 {
			return false
		}
	}
	if !p.mayPack(f.binIndex+1, f.demandForLaterBins, deferredDeviceCount) {
		return false
	}
	savedUsedWordCount := p.scratchSets.UsedWordCount
	packed := f.demand.subtractSaturating(&f.demandForLaterBins)
	verified := p.budget.isExhausted() || p.mayBinFitUnits(f.binIndex, &f.demand, &packed)
	p.scratchSets.UsedWordCount = savedUsedWordCount
	f.hasVerificationFailure = f.hasVerificationFailure || !verified
	return verified
}

// reconstructSolution follows the memo, and appends the demands of each bin to p.restrictedDemands.
func (p *matchGroupPacker) reconstructSolution() bool {
	for index, demand := 0, p.items.cappedUnitCounts; !demand.isZero(); index++ {
		packed := p.getOrAddMemoEntry(index, &demand).firstBinUnits
		p.loadBinDemands(index, &demand, &packed)
		if !p.chooseMatchValues(0, false) || p.budget.isExhausted() {
			return false
		}
		p.restrictedDemands = append(p.restrictedDemands, p.binDemands...)
		demand = demand.subtractSaturating(&packed)
	}
	return true
}

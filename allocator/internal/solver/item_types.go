package solver

import (
	"cmp"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// An itemType is a class of interchangeable units for bin packing. A unit is
// either one device of a demand (hasSingleDeviceUnits), or all devices of a match group:
// the demands that active match constraints connect. Equal demands and equal match groups
// are merged into one item type.
type itemType struct {
	// demands has the demands of one match group after another, or the merged demands if hasSingleDeviceUnits.
	demands              []*Demand
	demandsPerUnit       int
	hasSingleDeviceUnits bool
	// unitCount includes the units of alternatives, and requiredUnitCount does not.
	unitCount, requiredUnitCount int
	// cappedUnitCount is the part of unitCount that fits into a countVector.
	cappedUnitCount int
	// maxUnitsWithSameFirstDevice limits the units that start at one shareable device.
	maxUnitsWithSameFirstDevice int
	firstUnitDemandIndex        int // the index in itemTypeList.unitDemands of its first demand

	// shapeID identifies a unit without its candidates, and shapeAndCandidatesID with them.
	shapeID, shapeAndCandidatesID int32
	footprint                     consumptionLowerBound // of one unit
}

// maxUnitDemands is the number of bits in a mask of unit demand indexes.
const maxUnitDemands = 64

// An itemTypeList has the item types of one query.
type itemTypeList struct {
	model      *problemModel
	keys       *keyInterner
	footprints footprintCache
	// groupsSingleValueMatchConstraints makes match constraints with one common value form match groups too.
	groupsSingleValueMatchConstraints bool
	// demandOfTypePinnedFirst, if not nil, is the first demand of the type that precedes all others.
	demandOfTypePinnedFirst *Demand

	types []*itemType // in descending order of size, except for the type of demandOfTypePinnedFirst
	// cappedUnitCounts has the cappedUnitCount of each type.
	cappedUnitCounts countVector
	// totalCappedUnitCount is the sum of cappedUnitCounts. With alternatives it may exceed maxUnitCount.
	totalCappedUnitCount int
	// cappedRequiredUnitCounts has the requiredUnitCount of each type, capped so that their sum is
	// at most maxUnitCount.
	cappedRequiredUnitCounts countVector
	// isTruncated reports whether any type or required unit is omitted from cappedUnitCounts.
	isTruncated bool
	// itemTypeByDemand has the type of each selected demand.
	itemTypeByDemand []*itemType
	// unitDemands has the demands of the first unit of each type.
	unitDemands []*Demand
	// shapeListID is equal for lists whose types have the same shapes.
	shapeListID int32
	// dimensionsWithNonzeroWeight has the dimensions in which some type has weight.
	dimensionsWithNonzeroWeight []int

	// Buffers.
	typeBuffer                      []itemType
	selectedDemandIndexes           []int32
	selectedDemandSet               bitset.Set
	contestedDevices                bitset.Set
	matchGroups                     unionFind
	firstDemandByConstraint         []int32
	requiredDemandCountByConstraint []int32
	matchGroupConstraintIndexes     []int32
}

func (l *itemTypeList) reset(m *problemModel, keys *keyInterner) {
	l.model, l.keys = m, keys
	l.footprints.reset(len(m.problem.Options))
}

// formsMatchGroup reports whether the demands under a constraint belong to one match group.
func (l *itemTypeList) formsMatchGroup(ref ConstraintRef) bool {
	c := &l.model.constraintStates[ref.ConstraintIndex]
	return l.model.isActiveMatch(ref) || l.groupsSingleValueMatchConstraints && !c.IsDistinct && !c.IsDisabled
}

// A counter-free exclusive demand with a distinct constraint has too many combinations of devices
// to enumerate if it exceeds both of these limits.
const (
	maxEnumerableDeviceCount = 4
	maxEnumerableCandidates  = 20
)

func (l *itemTypeList) hasEnumerableDeviceCombinations(d *Demand) bool {
	return d.DeviceCount <= maxEnumerableDeviceCount || !l.model.hasActiveDistinctConstraint(d) || !l.model.isExclusiveWithoutCounters(d) ||
		d.Candidates.Count() <= maxEnumerableCandidates
}

// selectDemandsForPacking selects the demands that bipartite matching does not decide: those
// with counters, shares or active constraints, and those that compete with them.
// It omits those that are not enumerable, which is a relaxation.
// It selects all of demands[requiredDemandCount:], which are alternatives.
func (l *itemTypeList) selectDemandsForPacking(demands []Demand, requiredDemandCount int) {
	m := l.model
	l.contestedDevices = append(l.contestedDevices[:0], m.problem.CounterConsumers...)
	l.contestedDevices.Or(m.problem.ShareableDevices)
	l.selectedDemandSet = scratch.ResizeZeroed(l.selectedDemandSet, bitset.CountWords(len(demands)))
	for changed := true; changed; {
		changed = false
		for i := range demands {
			d := &demands[i]
			if m.getOption(d).HasAdminAccess || d.DeviceCount == 0 || l.selectedDemandSet.Has(i) || !l.hasEnumerableDeviceCombinations(d) {
				continue
			}
			if i >= requiredDemandCount || d.Candidates.Intersects(l.contestedDevices) || m.hasActiveConstraint(d) {
				l.selectedDemandSet.Add(i)
				l.contestedDevices.Or(d.Candidates)
				changed = true
			}
		}
	}
	l.selectedDemandIndexes = l.selectedDemandIndexes[:0]
	for i := range l.selectedDemandSet.All() {
		l.selectedDemandIndexes = append(l.selectedDemandIndexes, int32(i))
	}
}

// buildTypes groups the selected demands into item types.
// demands[requiredDemandCount:] are alternatives.
func (l *itemTypeList) buildTypes(demands []Demand, requiredDemandCount int) {
	m := l.model
	l.itemTypeByDemand = scratch.Resize(l.itemTypeByDemand, len(demands))
	l.matchGroups.reset(len(demands))
	l.firstDemandByConstraint = scratch.ResizeFilled(l.firstDemandByConstraint, len(m.constraintStates), -1)
	l.requiredDemandCountByConstraint = scratch.ResizeZeroed(l.requiredDemandCountByConstraint, len(m.constraintStates))
	for _, i := range l.selectedDemandIndexes {
		if int(i) >= requiredDemandCount { // Each alternative is a match group of its own.
			break
		}
		for _, ref := range m.getConstraintRefs(&demands[i]) {
			l.requiredDemandCountByConstraint[ref.ConstraintIndex]++
			if l.formsMatchGroup(ref) {
				l.matchGroups.mergeWithOrSetFirst(&l.firstDemandByConstraint[ref.ConstraintIndex], int(i))
			}
		}
	}
	slices.SortStableFunc(l.selectedDemandIndexes, func(a, b int32) int { return l.matchGroups.findRoot(int(a)) - l.matchGroups.findRoot(int(b)) })
	l.typeBuffer = slices.Grow(l.typeBuffer[:0], len(l.selectedDemandIndexes)) // Pointers into it must stay valid.
	for rest := l.selectedDemandIndexes; len(rest) > 0; {
		n := 1
		for n < len(rest) && l.matchGroups.findRoot(int(rest[n])) == int(rest[0]) {
			n++
		}
		item := l.addDemandsToItemType(demands, rest[:n])
		unitCount := item.getUnitCount(&demands[rest[0]])
		item.unitCount += unitCount
		if int(rest[0]) < requiredDemandCount {
			item.requiredUnitCount += unitCount
		}
		rest = rest[n:]
	}
	l.types = l.types[:0]
	for i := range l.typeBuffer {
		l.types = append(l.types, &l.typeBuffer[i])
	}
	sorted := l.types
	if len(sorted) > 0 && sorted[0].demands[0] == l.demandOfTypePinnedFirst {
		sorted = sorted[1:]
	}
	slices.SortStableFunc(sorted, func(a, b *itemType) int { return cmp.Compare(b.footprint.sizeSortKey, a.footprint.sizeSortKey) })
	l.truncateAndIndexItemTypes()
	l.findDimensionsWithNonzeroWeight()
}

// truncateAndIndexItemTypes omits the types and units that exceed a countVector or a mask of
// unit demand indexes. Omitting demand is a relaxation.
func (l *itemTypeList) truncateAndIndexItemTypes() {
	l.cappedUnitCounts, l.cappedRequiredUnitCounts = countVector{}, countVector{}
	l.isTruncated, l.totalCappedUnitCount = false, 0
	l.unitDemands = l.unitDemands[:0]
	l.keys.startKey(keyItemList)
	remaining := maxUnitCount
	for i, item := range l.types {
		if i == maxItemTypes || remaining == 0 || len(l.unitDemands)+item.demandsPerUnit > maxUnitDemands {
			l.types, l.isTruncated = l.types[:i], true
			break
		}
		required := min(item.requiredUnitCount, remaining)
		l.isTruncated = l.isTruncated || required < item.requiredUnitCount
		remaining -= required
		item.cappedUnitCount = min(required+item.unitCount-item.requiredUnitCount, maxUnitCount)
		l.totalCappedUnitCount += item.cappedUnitCount
		item.firstUnitDemandIndex = len(l.unitDemands)
		item.maxUnitsWithSameFirstDevice = maxUnitCount
		if item.hasSingleDeviceUnits && item.demands[0].Candidates.Intersects(l.model.problem.ShareableDevices) {
			item.maxUnitsWithSameFirstDevice = len(item.demands) // A request never has the same device twice.
		}
		l.unitDemands = append(l.unitDemands, item.demands[:item.demandsPerUnit]...)
		l.cappedUnitCounts.addCount(i, item.cappedUnitCount)
		l.cappedRequiredUnitCounts.addCount(i, required)
		l.keys.appendWords(uint64(item.shapeID), uint64(item.maxUnitsWithSameFirstDevice))
		if !item.hasSingleDeviceUnits && item.unitCount > item.requiredUnitCount { // Its patterns are those of a relaxation.
			l.keys.appendWord(tagDemand)
		}
	}
	l.shapeListID = l.keys.internCurrentKey()
}

func (l *itemTypeList) findDimensionsWithNonzeroWeight() {
	l.dimensionsWithNonzeroWeight = l.dimensionsWithNonzeroWeight[:0]
	for dimension := range dimensionCount {
		if slices.ContainsFunc(l.types, func(item *itemType) bool { return item.footprint.weights[dimension] > 0 }) {
			l.dimensionsWithNonzeroWeight = append(l.dimensionsWithNonzeroWeight, dimension)
		}
	}
}

// getUnitCount returns the number of units that d, or the match group that it starts, adds to t.
func (t *itemType) getUnitCount(d *Demand) int {
	if t.hasSingleDeviceUnits {
		return d.DeviceCount
	}
	return 1
}

// getDeviceCountPerUnit returns the number of devices that one unit has for its demand d.
func (t *itemType) getDeviceCountPerUnit(d *Demand) int {
	if t.hasSingleDeviceUnits {
		return 1
	}
	return d.DeviceCount
}

// sumWeights returns the total weights of counts units of each type.
func (l *itemTypeList) sumWeights(counts *countVector) (sum weightVector) {
	for i, item := range l.types {
		if n := float64(counts.getCount(i)); n > 0 {
			for _, dimension := range l.dimensionsWithNonzeroWeight {
				sum[dimension] += n * item.footprint.weights[dimension]
			}
		}
	}
	return sum
}

// countMaxUnits returns the most units that any choice of alternatives requires in total.
func (l *itemTypeList) countMaxUnits(demands []Demand, disjunctions []Disjunction) (count int) {
	for _, item := range l.types {
		count += item.requiredUnitCount
	}
	for _, disjunction := range disjunctions {
		largest := 0
		for i := disjunction.StartIndex; i < disjunction.EndIndex; i++ {
			largest = max(largest, l.itemTypeByDemand[i].getUnitCount(&demands[i]))
		}
		count += largest
	}
	return count
}

// getCappedPrefixSums returns the prefix sums of counts, which is at most l.cappedUnitCounts, each
// limited to maxUnitCount.
func (l *itemTypeList) getCappedPrefixSums(counts *countVector) (sums countVector) {
	if l.totalCappedUnitCount <= maxUnitCount {
		return counts.getPrefixSums()
	}
	sum := 0
	for i := range maxItemTypes {
		sum = min(sum+counts.getCount(i), maxUnitCount)
		sums.addCount(i, sum)
	}
	return sums
}

package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/scratch"
)

// addDemandsToItemType adds a match group or a demand with single-device units to the item type that
// it equals, or to a new one, and returns that type. memberDemandIndexes has indexes into demands.
func (l *itemTypeList) addDemandsToItemType(demands []Demand, memberDemandIndexes []int32) *itemType {
	m := l.model
	hasSingleDeviceUnits := !slices.ContainsFunc(m.getConstraintRefs(&demands[memberDemandIndexes[0]]), l.formsMatchGroup)
	shapeID := l.computeShapeID(demands, memberDemandIndexes, hasSingleDeviceUnits)
	l.keys.startKey(keyItemType)
	l.keys.appendWord(uint64(shapeID))
	for _, i := range memberDemandIndexes {
		d := &demands[i]
		l.keys.appendWords(d.Candidates...)
		switch {
		case d.Candidates.Intersects(m.problem.ShareableDevices):
			// Shares of equal requests with equal counts can always be distributed round-robin.
			l.keys.appendWords(m.getOption(d).CapacityRequirementID, uint64(d.DeviceCount))
		case d.Candidates.Intersects(m.devicesWithRequestDependentConsumption):
			l.keys.appendWord(m.getOption(d).CapacityRequirementID)
		}
	}
	typeID := l.keys.internCurrentKey()
	index := slices.IndexFunc(l.typeBuffer, func(item itemType) bool { return item.shapeAndCandidatesID == typeID })
	if index < 0 {
		index = len(l.typeBuffer)
		item := scratch.AppendReusedElement(&l.typeBuffer)
		*item = itemType{demands: item.demands[:0], demandsPerUnit: len(memberDemandIndexes), hasSingleDeviceUnits: hasSingleDeviceUnits, shapeID: shapeID, shapeAndCandidatesID: typeID}
		for _, i := range memberDemandIndexes {
			item.footprint.addScaled(l.footprints.getMinFootprint(m, &demands[i]), item.getDeviceCountPerUnit(&demands[i]))
		}
	}
	item := &l.typeBuffer[index]
	for _, i := range memberDemandIndexes {
		item.demands = append(item.demands, &demands[i])
		l.itemTypeByDemand[i] = item
	}
	return item
}

// Tags for the parts of a shape's key. They exceed every count and index.
const (
	tagConstraintIndex uint64 = 1 << (60 + iota)
	tagDistinct
	tagCommonValue
	tagDemand
)

// computeShapeID identifies a unit without its candidates. A constraint that
// applies only to this match group is identified by its ordinal in the match group, so that
// equal match groups of different claims have the same ID.
func (l *itemTypeList) computeShapeID(demands []Demand, memberDemandIndexes []int32, hasSingleDeviceUnits bool) int32 {
	m := l.model
	l.keys.startKey(keyUnitShape)
	l.matchGroupConstraintIndexes = l.matchGroupConstraintIndexes[:0]
	for _, i := range memberDemandIndexes {
		d := &demands[i]
		l.keys.appendWord(tagDemand)
		if !hasSingleDeviceUnits {
			l.keys.appendWord(uint64(d.DeviceCount))
		}
		for _, ref := range m.getConstraintRefs(d) {
			if !m.isConstraintActive(ref) {
				continue
			}
			constraintID := tagConstraintIndex | uint64(ref.ConstraintIndex)
			constraint := &m.constraintStates[ref.ConstraintIndex]
			switch {
			case constraint.IsDistinct && !hasSingleDeviceUnits && l.isConstraintLocalToMembers(demands, memberDemandIndexes, ref.ConstraintIndex):
				constraintID = tagDistinct | uint64(getOrAssignOrdinal(&l.matchGroupConstraintIndexes, int32(ref.ConstraintIndex)))
			case !constraint.IsDistinct && !constraint.HasPickedDevice:
				constraintID = uint64(getOrAssignOrdinal(&l.matchGroupConstraintIndexes, int32(ref.ConstraintIndex)))
			case !constraint.IsDistinct:
				for _, value := range constraint.CommonValues {
					l.keys.appendWord(tagCommonValue | uint64(value))
				}
			}
			l.keys.appendWords(constraintID, uint64(ref.AttributeIndex))
		}
	}
	return l.keys.internCurrentKey()
}

// isConstraintLocalToMembers reports whether the constraint at constraintIndex applies to no
// selected required demand but those at memberDemandIndexes.
func (l *itemTypeList) isConstraintLocalToMembers(demands []Demand, memberDemandIndexes []int32, constraintIndex int) bool {
	nonMemberDemandCount := l.requiredDemandCountByConstraint[constraintIndex]
	for _, i := range memberDemandIndexes {
		if _, applies := l.model.findAttribute(&demands[i], constraintIndex); applies {
			nonMemberDemandCount--
		}
	}
	return nonMemberDemandCount == 0
}

package preemption

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// A UnitBuilder creates each unit of one decision once, so that the nodes of a gang share
// its unit.
type UnitBuilder struct {
	Budgets *Budgets
	// IsEvictable reports whether the pod may be a victim at all.
	IsEvictable func(Victim) bool
	// GetGangID returns the ID of the gang of a running pod, or "".
	GetGangID func(Victim) string
	// ListGangMembers returns the placed members of that pod's gang that are not terminating,
	// and how many must remain unless all are evicted.
	ListGangMembers func(Victim) (members []Victim, minimum int)
	// ListGangGroupMembers returns those members of all gangs of that pod's gang group, or nil if it
	// has no other gang.
	ListGangGroupMembers func(Victim) []Victim

	unitsByPodUID map[types.UID]podUnits
	gangsByID     map[string]*Gang
	// gangGroupUnitByMember has the unit of each gang group, which is nil if a member is protected.
	gangGroupUnitByMember map[types.UID]*EvictionUnit
	unitCount             int
}

// podUnits are the units that contain one pod. Either may be nil.
type podUnits struct{ singlePodUnit, wholeGangUnit *EvictionUnit }

// GetOrBuildUnits returns the unit that evicts only victim, and that of its whole gang. Each is
// nil if it does not exist or has a protected pod.
func (b *UnitBuilder) GetOrBuildUnits(victim Victim) (singlePodUnit, wholeGangUnit *EvictionUnit) {
	units, ok := b.unitsByPodUID[victim.Pod.UID]
	if !ok {
		if b.unitsByPodUID == nil {
			b.unitsByPodUID, b.gangsByID = map[types.UID]podUnits{}, map[string]*Gang{}
			b.gangGroupUnitByMember = map[types.UID]*EvictionUnit{}
		}
		units = b.buildUnits(victim)
		b.unitsByPodUID[victim.Pod.UID] = units
	}
	return units.singlePodUnit, units.wholeGangUnit
}

// ListUnits returns the distinct units of victims.
func (b *UnitBuilder) ListUnits(victims []Victim) (units []*EvictionUnit) {
	seen := map[*EvictionUnit]bool{nil: true}
	for _, victim := range victims {
		singlePodUnit, wholeGangUnit := b.GetOrBuildUnits(victim)
		for _, unit := range [...]*EvictionUnit{singlePodUnit, wholeGangUnit} {
			if !seen[unit] {
				seen[unit] = true
				units = append(units, unit)
			}
		}
	}
	return units
}

// ClearCache discards the units, for a caller whose IsEvictable has changed.
func (b *UnitBuilder) ClearCache() {
	b.unitsByPodUID, b.gangsByID = nil, nil
	b.gangGroupUnitByMember = nil
	b.unitCount = 0
}

// FindUnitsContainingVictims returns the units that contain victims, of any priority. It takes the whole of
// a gang that would fall below its minimum. The result is not found if a pod is protected.
func (b *UnitBuilder) FindUnitsContainingVictims(victims []Victim) Result {
	selection := NewSelection(unrestrictedPolicy{})
	for _, victim := range victims {
		unit, wholeGangUnit := b.GetOrBuildUnits(victim)
		if unit == nil || !selection.ContainsUnitOrItsWholeGang(unit) && !selection.keepsGangMinimum(unit) {
			unit = wholeGangUnit
		}
		if unit == nil {
			return Result{}
		}
		selection.Add(unit)
	}
	result := Result{Units: selection.RemoveAllUnits()}
	result.Cost, result.IsFound = selection.EvaluateEviction(result.Units)
	return result
}

type unrestrictedPolicy struct{ PriorityPolicy }

func (unrestrictedPolicy) GetTier(*EvictionUnit) (int, bool) { return 0, true }

func (b *UnitBuilder) buildUnits(victim Victim) (units podUnits) {
	if !b.IsEvictable(victim) {
		return units
	}
	if victim.Pod.DeletionTimestamp != nil {
		return podUnits{singlePodUnit: b.assignIndex(NewPodUnit(victim, false))}
	}
	gang := b.getOrBuildGang(victim)
	if gang != nil {
		units.wholeGangUnit = gang.WholeGangUnit
	}
	if gang == nil || gang.SurplusMemberCount > 0 {
		units.singlePodUnit = b.assignIndex(newRunningUnit([]Victim{victim}, gang, b.Budgets))
	}
	return units
}

func (b *UnitBuilder) assignIndex(unit *EvictionUnit) *EvictionUnit {
	unit.IndexInBuilder = b.unitCount
	b.unitCount++
	return unit
}

func (b *UnitBuilder) getOrBuildGang(victim Victim) *Gang {
	id := b.GetGangID(victim)
	gang, ok := b.gangsByID[id]
	if ok || id == "" {
		return gang
	}
	members, minimum := b.ListGangMembers(victim)
	surplus := len(members) - min(max(minimum, 0), len(members))
	if groupUnit, isInGroup := b.getOrBuildGangGroupUnit(victim); isInGroup {
		gang = &Gang{SurplusMemberCount: surplus, WholeGangUnit: groupUnit}
	} else if surplus < len(members) {
		gang = &Gang{SurplusMemberCount: surplus, WholeGangUnit: b.buildWholeGangUnit(members)}
	}
	b.gangsByID[id] = gang
	return gang
}

func (b *UnitBuilder) getOrBuildGangGroupUnit(victim Victim) (unit *EvictionUnit, isInGroup bool) {
	if unit, ok := b.gangGroupUnitByMember[victim.Pod.UID]; ok {
		return unit, true
	}
	members := b.ListGangGroupMembers(victim)
	if len(members) == 0 {
		return nil, false
	}
	unit = b.buildWholeGangUnit(members)
	for _, member := range members {
		b.gangGroupUnitByMember[member.Pod.UID] = unit
	}
	return unit, true
}

// buildWholeGangUnit returns nil if one of members is protected.
func (b *UnitBuilder) buildWholeGangUnit(members []Victim) *EvictionUnit {
	if slices.ContainsFunc(members, func(member Victim) bool { return !b.IsEvictable(member) }) {
		return nil
	}
	slices.SortFunc(members, CompareByDescendingImportance)
	unit := b.assignIndex(newRunningUnit(members, new(Gang), b.Budgets))
	unit.Gang.WholeGangUnit = unit
	unit.costWithoutBudgetsOrTier.WholeGangCount = 1
	return unit
}

package preemption

import (
	"cmp"
	"slices"
	"strconv"
)

// HighestTier is the highest tier that a Policy may return.
const HighestTier = 2

// A Policy decides which units a preemptor may evict, given those evicted so far.
type Policy interface {
	// GetTier reports whether unit may be evicted next. Units of a lower tier are
	// preferred, regardless of priority. Evicting other units must never lower the tier
	// or make the unit eligible.
	GetTier(unit *EvictionUnit) (tier int, isEligible bool)
	// Evict records the eviction of unit, and Restore reverts it.
	Evict(unit *EvictionUnit)
	Restore(unit *EvictionUnit)
	// AdmitsPreemptor reports whether the preemptor is within the policy's own limits, such
	// as a quota. An eviction must never turn true into false.
	AdmitsPreemptor() bool
}

// PriorityPolicy is the Policy of a preemptor with this priority, which may evict every
// unit of a lower one.
type PriorityPolicy int32

// GetTier implements Policy.
func (p PriorityPolicy) GetTier(unit *EvictionUnit) (int, bool) {
	return 0, unit.GetMaxPriority() < int32(p)
}

// AppendUnitEquivalenceKey implements UnitKeyEncoder.
func (p PriorityPolicy) AppendUnitEquivalenceKey(key []byte, unit *EvictionUnit) []byte {
	return strconv.AppendBool(key, unit.GetMaxPriority() < int32(p))
}

// Evict implements Policy.
func (PriorityPolicy) Evict(*EvictionUnit) {}

// Restore implements Policy.
func (PriorityPolicy) Restore(*EvictionUnit) {}

// AdmitsPreemptor implements Policy.
func (PriorityPolicy) AdmitsPreemptor() bool { return true }

// A Selection is the victims of one decision. It charges disruption budgets, the surplus
// of gangs and the Policy across all of them. A search extends it temporarily.
type Selection struct {
	policy                  Policy
	evictedPodCountByBudget map[*Budget]int
	evictedUnitCountByGang  map[*Gang]int // a whole gang counts once, under its own EvictionUnit.Gang
	budgetViolationCount    int

	insertionIndexByUnit       map[*EvictionUnit]int // the order in which Add received the units
	nextInsertionIndex         int
	memberUnitsByWholeGangUnit map[*EvictionUnit][]*EvictionUnit // may include units that have been removed
}

// NewSelection returns an empty selection.
func NewSelection(policy Policy) *Selection {
	return &Selection{
		policy: policy, evictedPodCountByBudget: map[*Budget]int{}, evictedUnitCountByGang: map[*Gang]int{},
		insertionIndexByUnit: map[*EvictionUnit]int{}, memberUnitsByWholeGangUnit: map[*EvictionUnit][]*EvictionUnit{},
	}
}

// applyEvictionDelta charges unit if sign is 1, and reverts that if sign is -1.
func (s *Selection) applyEvictionDelta(unit *EvictionUnit, sign int) {
	for _, charge := range unit.budgetCharges {
		allowed, before := max(charge.budget.RemainingDisruptions, 0), s.evictedPodCountByBudget[charge.budget]
		after := before + sign*charge.podCount
		s.evictedPodCountByBudget[charge.budget] = after
		s.budgetViolationCount += max(after-allowed, 0) - max(before-allowed, 0)
	}
	if unit.Gang != nil {
		s.evictedUnitCountByGang[unit.Gang] += sign
	}
	if sign > 0 {
		s.policy.Evict(unit)
	} else {
		s.policy.Restore(unit)
	}
}

// keepsGangMinimum reports whether evicting unit leaves its gang empty or with at least its minimum
// member count.
func (s *Selection) keepsGangMinimum(unit *EvictionUnit) bool {
	gang := unit.Gang
	if gang == nil || unit.IsWholeGang() {
		return true
	}
	return s.evictedUnitCountByGang[gang] < gang.SurplusMemberCount && (gang.WholeGangUnit == nil || s.evictedUnitCountByGang[gang.WholeGangUnit.Gang] == 0)
}

// findTierRequiredToEvictAll returns the lowest tier within which some order of eviction makes each
// of units eligible at its turn. They must be charged. It finds that order from the end:
// restoring a unit that can be last only makes the others more eligible.
func (s *Selection) findTierRequiredToEvictAll(units []*EvictionUnit) (tier int, isEligible bool) {
	remaining := slices.Clone(units)
	slices.Reverse(remaining)
	for len(remaining) > 0 && tier <= HighestTier {
		previousRemainingCount := len(remaining)
		remaining = slices.DeleteFunc(remaining, func(unit *EvictionUnit) bool {
			s.policy.Restore(unit)
			unitTier, ok := s.policy.GetTier(unit)
			if ok && unitTier <= tier {
				return true
			}
			s.policy.Evict(unit)
			return false
		})
		if len(remaining) == previousRemainingCount {
			tier++
		}
	}
	for _, unit := range remaining {
		s.policy.Restore(unit)
	}
	for _, unit := range units {
		s.policy.Evict(unit)
	}
	return tier, len(remaining) == 0
}

// EvaluateEviction returns the cost of evicting disjoint units in addition to the selection,
// and whether the gangs and the Policy allow it. The selection is unchanged.
func (s *Selection) EvaluateEviction(units []*EvictionUnit) (cost Cost, isAllowed bool) {
	violationsBefore := s.budgetViolationCount
	isAllowed = true
	for _, unit := range units {
		isAllowed = isAllowed && s.keepsGangMinimum(unit)
		s.applyEvictionDelta(unit, +1)
		cost = cost.Plus(unit.costWithoutBudgetsOrTier)
	}
	cost.BudgetViolationCount = s.budgetViolationCount - violationsBefore
	if isAllowed {
		cost.MaxPolicyTier, isAllowed = s.findTierRequiredToEvictAll(units)
	}
	for _, unit := range units {
		s.applyEvictionDelta(unit, -1)
	}
	return cost, isAllowed
}

// AdmitsPreemptorAfterEvicting reports whether the Policy admits the preemptor if units are evicted in
// addition to the selection.
func (s *Selection) AdmitsPreemptorAfterEvicting(units []*EvictionUnit) bool {
	if s.policy.AdmitsPreemptor() {
		return true
	}
	for _, unit := range units {
		s.policy.Evict(unit)
	}
	isAdmitted := s.policy.AdmitsPreemptor()
	for _, unit := range units {
		s.policy.Restore(unit)
	}
	return isAdmitted
}

// ContainsUnitOrItsWholeGang reports whether unit, or the whole of its gang, is selected.
func (s *Selection) ContainsUnitOrItsWholeGang(unit *EvictionUnit) bool {
	_, ok := s.insertionIndexByUnit[unit]
	if !ok && unit.Gang != nil {
		_, ok = s.insertionIndexByUnit[unit.Gang.WholeGangUnit]
	}
	return ok
}

// Add selects unit without checking it. A whole gang replaces its selected members.
func (s *Selection) Add(unit *EvictionUnit) {
	if s.ContainsUnitOrItsWholeGang(unit) {
		return
	}
	if unit.IsWholeGang() {
		for _, member := range s.memberUnitsByWholeGangUnit[unit] {
			s.Remove(member)
		}
		delete(s.memberUnitsByWholeGangUnit, unit)
	} else if gang := unit.Gang; gang != nil && gang.WholeGangUnit != nil {
		s.memberUnitsByWholeGangUnit[gang.WholeGangUnit] = append(s.memberUnitsByWholeGangUnit[gang.WholeGangUnit], unit)
	}
	s.insertionIndexByUnit[unit] = s.nextInsertionIndex
	s.nextInsertionIndex++
	s.applyEvictionDelta(unit, +1)
}

// Remove reverts Add.
func (s *Selection) Remove(unit *EvictionUnit) {
	if _, ok := s.insertionIndexByUnit[unit]; ok {
		delete(s.insertionIndexByUnit, unit)
		s.applyEvictionDelta(unit, -1)
	}
}

// containsCandidateUnit does not count the members of a whole gang a second time.
func (s *Selection) containsCandidateUnit(candidate Candidate) bool {
	_, ok := s.insertionIndexByUnit[candidate.EvictionUnit]
	return ok
}

// listUnits returns the units in the order of Add.
func (s *Selection) listUnits() []*EvictionUnit {
	units := make([]*EvictionUnit, s.nextInsertionIndex)
	for unit, insertionIndex := range s.insertionIndexByUnit {
		units[insertionIndex] = unit
	}
	return slices.DeleteFunc(units, func(unit *EvictionUnit) bool { return unit == nil })
}

// RemoveAllUnits empties the selection, and returns its units in the order of Add.
func (s *Selection) RemoveAllUnits() []*EvictionUnit {
	units := s.listUnits()
	for _, unit := range units {
		s.applyEvictionDelta(unit, -1)
	}
	clear(s.insertionIndexByUnit)
	clear(s.memberUnitsByWholeGangUnit)
	s.nextInsertionIndex = 0
	return units
}

// AddVictimsUntilAdmitted adds the cheapest of candidates until the Policy admits the
// preemptor, and then reprieves those that it does not need. If they do not suffice, it
// adds all that are eligible and returns false.
func (s *Selection) AddVictimsUntilAdmitted(candidates []*EvictionUnit) bool {
	var added []*EvictionUnit
	for _, candidate := range s.filterAndSortCandidates(NewCandidates(candidates)) {
		if s.policy.AdmitsPreemptor() {
			break
		}
		if _, ok := s.policy.GetTier(candidate.EvictionUnit); ok && !s.ContainsUnitOrItsWholeGang(candidate.EvictionUnit) && s.keepsGangMinimum(candidate.EvictionUnit) {
			s.Add(candidate.EvictionUnit)
			added = append(added, candidate.EvictionUnit)
		}
	}
	if !s.policy.AdmitsPreemptor() {
		return false
	}
	for _, unit := range slices.Backward(added) {
		s.reprieveIfPreemptorStaysAdmitted(unit)
	}
	return true
}

// ListEligibleUnitsByCost returns the units of the candidates that may be evicted next, the cheapest first.
// units[firstPreemptorDependencyIndex:] are the dependencies. candidates is unchanged.
func (s *Selection) ListEligibleUnitsByCost(candidates []Candidate) (units []*EvictionUnit, firstPreemptorDependencyIndex int) {
	candidates = s.filterAndSortCandidates(slices.Clone(candidates))
	firstPreemptorDependencyIndex = movePreemptorDependenciesLast(candidates)
	return appendUnits(nil, candidates), firstPreemptorDependencyIndex
}

// filterAndSortCandidates removes the candidates that cannot be evicted next, and sorts the others
// in place, the cheapest first. Budgets are consumed in that order, and the units that
// then violate one are moved to the end.
func (s *Selection) filterAndSortCandidates(candidates []Candidate) []Candidate {
	eligible := candidates[:0]
	for _, candidate := range candidates {
		tier, ok := s.policy.GetTier(candidate.EvictionUnit)
		if ok && s.keepsGangMinimum(candidate.EvictionUnit) {
			candidate.policyTier = tier
			eligible = append(eligible, candidate)
		}
	}
	slices.SortFunc(eligible, func(a, b Candidate) int {
		if a.policyTier != b.policyTier {
			return cmp.Compare(a.policyTier, b.policyTier)
		}
		return compareEvictionOrder(a.EvictionUnit, b.EvictionUnit)
	})
	if !slices.ContainsFunc(eligible, func(c Candidate) bool { return len(c.budgetCharges) > 0 }) {
		return eligible
	}
	var violating []Candidate
	chargedPodCountByBudget := map[*Budget]int{}
	eligible = slices.DeleteFunc(eligible, func(candidate Candidate) (violates bool) {
		for _, charge := range candidate.budgetCharges {
			chargedPodCountByBudget[charge.budget] += charge.podCount
			violates = violates || chargedPodCountByBudget[charge.budget]+s.evictedPodCountByBudget[charge.budget] > charge.budget.RemainingDisruptions
		}
		if violates {
			violating = append(violating, candidate)
		}
		return violates
	})
	return append(eligible, violating...)
}

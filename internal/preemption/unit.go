package preemption

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Victim is a pod with its effective priority, which a PodGroup may override.
type Victim struct {
	Pod      *corev1.Pod
	Priority int32
}

// CompareByDescendingImportance sorts the most important victim first: by descending priority, then
// by start time, namespace, name and UID.
func CompareByDescendingImportance(a, b Victim) int {
	if order := cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(GetAgeRank(b.Pod), GetAgeRank(a.Pod))); order != 0 {
		return order
	}
	return compareNames(a.Pod, b.Pod)
}

func compareNames(a, b *corev1.Pod) int {
	if a.Namespace != b.Namespace {
		return strings.Compare(a.Namespace, b.Namespace)
	}
	if order := strings.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Compare(a.UID, b.UID)
}

// An EvictionUnit is a set of pods that is evicted atomically: one pod, or a whole gang or gang group.
type EvictionUnit struct {
	// Victims has the most important pod first.
	Victims []Victim
	// Gang is nil for a pod that is in no gang or is terminating. That of a whole gang is not
	// that of its members, and has no surplus.
	Gang *Gang
	// IndexInBuilder numbers the units of one UnitBuilder from 0, so that a Policy can cache values in a slice.
	IndexInBuilder int

	costWithoutBudgetsOrTier Cost // without BudgetViolationCount and MaxPolicyTier
	budgetCharges            []budgetCharge
}

type budgetCharge struct {
	budget   *Budget
	podCount int
}

// A Gang is a set of running pods that must not fall below a minimum.
type Gang struct {
	// SurplusMemberCount is how many members may be evicted individually.
	SurplusMemberCount int
	// WholeGangUnit is the unit of all members, or nil if one of them is protected. The gangs of a gang
	// group share one, which has the members of all.
	WholeGangUnit *EvictionUnit
}

// NewPodUnit returns the unit of a pod that is in no gang, for a caller that evaluates
// disruption budgets itself.
func NewPodUnit(victim Victim, violatesBudget bool) *EvictionUnit {
	unit := &EvictionUnit{Victims: []Victim{victim}}
	if victim.Pod.DeletionTimestamp == nil {
		unit.costWithoutBudgetsOrTier = NewPodCost(victim.Priority, GetAgeRank(victim.Pod))
		if violatesBudget {
			unit.budgetCharges = []budgetCharge{{new(Budget), 1}}
		}
	}
	return unit
}

func newRunningUnit(victims []Victim, gang *Gang, budgets *Budgets) *EvictionUnit {
	unit := &EvictionUnit{Victims: victims, Gang: gang, costWithoutBudgetsOrTier: NewPodCost(victims[0].Priority, GetAgeRank(victims[0].Pod))}
	unit.costWithoutBudgetsOrTier.PodCount = len(victims)
	if budgets.Len() == 0 {
		return unit
	}
	indexesByBudget := map[*Budget]int{}
	for _, victim := range victims {
		for _, budget := range budgets.ListMatchingForPreemption(victim.Pod) {
			index, ok := indexesByBudget[budget]
			if !ok {
				index = len(unit.budgetCharges)
				indexesByBudget[budget] = index
				unit.budgetCharges = append(unit.budgetCharges, budgetCharge{budget: budget})
			}
			unit.budgetCharges[index].podCount++
		}
	}
	return unit
}

// IsTerminating reports whether the unit is a terminating pod.
func (u *EvictionUnit) IsTerminating() bool { return u.costWithoutBudgetsOrTier.PodCount == 0 }

// IsWholeGang reports whether the unit is Gang.WholeGangUnit.
func (u *EvictionUnit) IsWholeGang() bool { return u.costWithoutBudgetsOrTier.WholeGangCount > 0 }

// GetMaxPriority returns the highest priority of the unit's pods.
func (u *EvictionUnit) GetMaxPriority() int32 { return u.Victims[0].Priority }

// compareEvictionOrder sorts the cheapest unit first. At equal cost a gang's surplus is
// first, and then the larger name.
func compareEvictionOrder(a, b *EvictionUnit) int {
	if order := a.costWithoutBudgetsOrTier.Compare(b.costWithoutBudgetsOrTier); order != 0 {
		return order
	}
	if (a.Gang == nil) != (b.Gang == nil) {
		if a.Gang != nil {
			return -1
		}
		return 1
	}
	return compareNames(b.Victims[0].Pod, a.Victims[0].Pod)
}

// ListPods returns the pods of units, in their order.
func ListPods(units []*EvictionUnit) (pods []*corev1.Pod) {
	for _, unit := range units {
		for _, victim := range unit.Victims {
			pods = append(pods, victim.Pod)
		}
	}
	return pods
}

// ListVictimsByImportance returns the pods of disjoint units, the most important first.
func ListVictimsByImportance(units []*EvictionUnit) (victims []Victim) {
	for _, unit := range units {
		victims = append(victims, unit.Victims...)
	}
	slices.SortFunc(victims, CompareByDescendingImportance)
	return victims
}

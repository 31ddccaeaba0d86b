package preemption

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"
)

// SystemCriticalPriority is the lowest priority of the system-* PriorityClasses. No other
// class may have one as high.
const SystemCriticalPriority = 2_000_000_000

// Cost ranks a set of victims. The fields are compared in order, and adding a victim
// never lowers the cost. The zero value is the cost of no victims.
type Cost struct {
	// BudgetViolationCount is the sum, over disruption budgets, of the victims beyond the budget.
	BudgetViolationCount int
	// MaxPolicyTier is the highest tier that the Policy assigns to a victim.
	MaxPolicyTier int
	// MaxPriorityRank is GetPriorityRank of the highest victim priority.
	MaxPriorityRank int64
	PodCount        int
	// WholeGangCount counts the gangs that are evicted whole.
	WholeGangCount int
	// AgeRank is GetAgeRank of the earliest victim of the highest priority.
	AgeRank int64
}

// GetPriorityRank maps priority to a positive number, in the same order.
func GetPriorityRank(priority int32) int64 { return int64(priority) - math.MinInt32 + 1 }

// GetAgeRank returns a number that is larger for an earlier status.startTime, and 0 for a pod
// that has not started.
func GetAgeRank(pod *corev1.Pod) int64 {
	if pod.Status.StartTime == nil {
		return 0
	}
	return math.MaxInt64/2 - pod.Status.StartTime.Unix()
}

// NewPodCost returns the cost of one running pod, without budgets and tier.
func NewPodCost(priority int32, ageRank int64) Cost {
	return Cost{MaxPriorityRank: GetPriorityRank(priority), PodCount: 1, AgeRank: ageRank}
}

// Plus returns the cost of the union of two disjoint sets that share no budget.
func (c Cost) Plus(other Cost) Cost {
	if other.MaxPriorityRank > c.MaxPriorityRank || other.MaxPriorityRank == c.MaxPriorityRank && other.AgeRank > c.AgeRank {
		c.MaxPriorityRank, c.AgeRank = other.MaxPriorityRank, other.AgeRank
	}
	c.BudgetViolationCount += other.BudgetViolationCount
	c.MaxPolicyTier = max(c.MaxPolicyTier, other.MaxPolicyTier)
	c.PodCount += other.PodCount
	c.WholeGangCount += other.WholeGangCount
	return c
}

// Compare is negative if c is the lower cost.
func (c Cost) Compare(other Cost) int {
	switch {
	case c.BudgetViolationCount != other.BudgetViolationCount:
		return cmp.Compare(c.BudgetViolationCount, other.BudgetViolationCount)
	case c.MaxPolicyTier != other.MaxPolicyTier:
		return cmp.Compare(c.MaxPolicyTier, other.MaxPolicyTier)
	case c.MaxPriorityRank != other.MaxPriorityRank:
		return cmp.Compare(c.MaxPriorityRank, other.MaxPriorityRank)
	case c.PodCount != other.PodCount:
		return cmp.Compare(c.PodCount, other.PodCount)
	case c.WholeGangCount != other.WholeGangCount:
		return cmp.Compare(c.WholeGangCount, other.WholeGangCount)
	}
	return cmp.Compare(c.AgeRank, other.AgeRank)
}

// GetNextHigherCost returns the lowest cost that is higher than c.
func (c Cost) GetNextHigherCost() Cost {
	c.AgeRank++
	return c
}

package allocator

import (
	"slices"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/dracompat"
)

// A counterBalance is what remains of a pool's counter sets.
type counterBalance struct {
	remainingAmounts               []amount.Amount
	commonCompatibilityGroupsBySet []compatibilityGroupMask // for each set, the groups that all of its consumers have
}

func (b *counterBalance) copyFrom(other *counterBalance) {
	b.remainingAmounts = append(b.remainingAmounts[:0], other.remainingAmounts...)
	b.commonCompatibilityGroupsBySet = append(b.commonCompatibilityGroupsBySet[:0], other.commonCompatibilityGroupsBySet...)
}

func (b *counterBalance) isOvercommitted() bool {
	return slices.ContainsFunc(b.remainingAmounts, amount.Amount.IsNegative)
}

// hasCommonCompatibilityGroup reports whether the groups of entry allow it to consume its set.
// Request-dependent consumption has anyCompatibilityGroup, and is always allowed.
func (b *counterBalance) hasCommonCompatibilityGroup(entry *counterConsumption) bool {
	return b.commonCompatibilityGroupsBySet[entry.setIndex]&entry.compatibilityGroups != 0 || entry.compatibilityGroups == anyCompatibilityGroup
}

// canConsume reports whether b covers fixedConsumption and requestDependentAmounts of one device.
func (b *counterBalance) canConsume(counters *poolCounters, fixedConsumption, requestDependentAmounts []counterConsumption) bool {
	if len(fixedConsumption) == 0 {
		fixedConsumption, requestDependentAmounts = requestDependentAmounts, nil
	}
	if len(fixedConsumption) == 0 {
		return true
	}
	entry := &fixedConsumption[0]
	remaining := b.remainingAmounts[counters.sets[entry.setIndex].firstCounterIndex:]
	if !b.hasCommonCompatibilityGroup(entry) || !amount.HasEnoughAvailable(remaining, entry.consumedAmounts) {
		return false
	}
	if len(fixedConsumption) == 1 && len(requestDependentAmounts) == 0 {
		return true
	}
	// Entries for one set add up.
	groups := b.commonCompatibilityGroupsBySet[entry.setIndex]
	amount.Subtract(remaining, entry.consumedAmounts)
	b.commonCompatibilityGroupsBySet[entry.setIndex] &= entry.compatibilityGroups
	ok := b.canConsume(counters, fixedConsumption[1:], requestDependentAmounts)
	amount.Add(remaining, entry.consumedAmounts)
	b.commonCompatibilityGroupsBySet[entry.setIndex] = groups
	return ok
}

// subtractAllocatedConsumption subtracts the consumption of a device that is already allocated.
// If it has groups and the set's earlier consumers have none, or the reverse, the
// first consumer determines the set's groups.
func (b *counterBalance) subtractAllocatedConsumption(counters *poolCounters, entry counterConsumption) {
	amount.Subtract(counters.getSetAmounts(entry.setIndex, b.remainingAmounts), entry.consumedAmounts)
	if common := &b.commonCompatibilityGroupsBySet[entry.setIndex]; *common == anyCompatibilityGroup || (*common == undeclaredCompatibilityGroup) == (entry.compatibilityGroups == undeclaredCompatibilityGroup) {
		*common &= entry.compatibilityGroups
	}
}

// subtractResultConsumption subtracts a recorded amount, and returns the remaining amount of
// its counter. It ignores an unknown counter, and then returns zero.
func (b *counterBalance) subtractResultConsumption(counters *poolCounters, record resultCounterConsumption) amount.Amount {
	setIndex := counters.findSet(record.counterSetName)
	if setIndex < 0 {
		return amount.Amount{}
	}
	counterIndex := counters.sets[setIndex].findCounter(record.counterName)
	if counterIndex < 0 {
		return amount.Amount{}
	}
	remaining := &counters.getSetAmounts(setIndex, b.remainingAmounts)[counterIndex]
	*remaining = remaining.Minus(record.amount)
	return *remaining
}

// A resultCounterConsumption is one valueFrom amount in the consumedCounters of an allocation result.
type resultCounterConsumption struct {
	counterSetName dracompat.Name
	counterName    string
	amount         amount.Amount
}

func (r resultCounterConsumption) isZero() bool { return r.amount == amount.Amount{} }

func appendResultConsumptions(amounts []resultCounterConsumption, record dracompat.CounterSetConsumption) []resultCounterConsumption {
	set := dracompat.MakeName(record.CounterSet)
	for counter, quantity := range record.Counters {
		amounts = append(amounts, resultCounterConsumption{set, counter, convertQuantityToAmount(&quantity)})
	}
	return amounts
}

package allocator

import (
	"math/bits"
	"slices"

	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// isMatchConstraintWithoutPicks reports whether the constraint at constraintIndex is an enabled
// match constraint without a picked device.
func (l *branchLookahead) isMatchConstraintWithoutPicks(constraintIndex int) bool {
	state := &l.assignment.constraints.states[constraintIndex]
	return !l.options.plan.constraints[constraintIndex].isDistinct && state.deviceCount == 0 && !state.isDisabledByExplain
}

// removeCandidatesWithoutFeasibleMatchValue applies l.valueFilter to each match constraint
// without picks, and reports whether every demand still has enough candidates.
func (l *branchLookahead) removeCandidatesWithoutFeasibleMatchValue() bool {
	plan, filter := l.options.plan, &l.valueFilter
	filter.previousDemand.demand = nil
	for constraintIndex := range plan.constraints {
		if !l.isMatchConstraintWithoutPicks(constraintIndex) || l.attributes.hasIncomparableValue {
			continue
		}
		filter.demands = filter.demands[:0]
		for i := range l.query.Demands {
			d := &l.query.Demands[i]
			if accessorIndex, applies := plan.options[d.OptionIndex].findAccessorIndex(constraintIndex); applies {
				filter.demands = append(filter.demands, constrainedDemand{d, accessorIndex})
			}
		}
		if len(filter.demands) > 0 && !filter.filterDemands(l.attributes) {
			return false
		}
	}
	return true
}

// An infeasibleMatchValueFilter removes the candidates whose values under a match constraint
// are all infeasible. A value is infeasible if one demand under the constraint has fewer
// candidates with it than its count, so it is not the common value of any solution.
type infeasibleMatchValueFilter struct {
	demands            []constrainedDemand // under the constraint
	infeasibleValues   bitset.Set
	deviceCountByValue []int32

	// previousDemand is the only demand of the previous constraint, if it had only one, and
	// previousUnfilteredCandidates its candidates before filtering. Equal requests reuse its result.
	previousDemand               constrainedDemand
	previousUnfilteredCandidates bitset.Set
}

type constrainedDemand struct {
	demand        *solver.Demand
	accessorIndex int
}

// filterDemands reports whether each of f.demands still has enough candidates.
func (f *infeasibleMatchValueFilter) filterDemands(attributes *attributeTable) bool {
	first, previous := f.demands[0], f.previousDemand
	f.previousDemand.demand = nil
	if len(f.demands) == 1 {
		f.previousDemand = first
		if previous.demand != nil && previous.accessorIndex == first.accessorIndex && previous.demand.DeviceCount == first.demand.DeviceCount &&
			slices.Equal(f.previousUnfilteredCandidates, first.demand.Candidates) {
			copy(first.demand.Candidates, previous.demand.Candidates)
			return true
		}
		f.previousUnfilteredCandidates = append(f.previousUnfilteredCandidates[:0], first.demand.Candidates...)
	}
	f.infeasibleValues = scratch.ResizeZeroed(f.infeasibleValues, bitset.CountWords(len(attributes.dictionary.values)))
	for _, d := range f.demands {
		f.markInfeasibleValues(attributes, d)
	}
	for _, d := range f.demands {
		if !f.removeCandidatesWithoutFeasibleValue(attributes, d) {
			return false
		}
	}
	return true
}

func (f *infeasibleMatchValueFilter) markInfeasibleValues(attributes *attributeTable, d constrainedDemand) {
	f.deviceCountByValue = scratch.ResizeZeroed(f.deviceCountByValue, len(attributes.dictionary.values))
	for w, deviceMask := range d.demand.Candidates {
		if deviceMask == 0 {
			continue
		}
		for _, group := range attributes.getOrLoadWord(d.accessorIndex, w, 0).valueGroups {
			f.deviceCountByValue[group.valueID] += int32(bits.OnesCount64(group.deviceMask & deviceMask))
		}
	}
	for value, count := range f.deviceCountByValue {
		if int(count) < d.demand.DeviceCount {
			f.infeasibleValues.Add(value)
		}
	}
}

func (f *infeasibleMatchValueFilter) removeCandidatesWithoutFeasibleValue(attributes *attributeTable, d constrainedDemand) bool {
	for w, deviceMask := range d.demand.Candidates {
		if deviceMask == 0 {
			continue
		}
		var devicesWithFeasibleValue uint64
		for _, group := range attributes.getOrLoadWord(d.accessorIndex, w, 0).valueGroups {
			if !f.infeasibleValues.Has(int(group.valueID)) {
				devicesWithFeasibleValue |= group.deviceMask
			}
		}
		d.demand.Candidates[w] &= devicesWithFeasibleValue
	}
	return d.demand.Candidates.Count() >= d.demand.DeviceCount
}

package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A demandGroup is one demand without distinct constraints, or all demands that
// have the same distinct constraints. It requires the sum of their counts out of
// the union of their candidates, which is a relaxation if the candidates differ.
type demandGroup struct {
	deviceCount         int
	candidates          bitset.Set
	distinctConstraints []ConstraintRef
	// mayHaveMultiValuedDevice reports whether a device may have several values under distinctConstraints.
	mayHaveMultiValuedDevice bool
}

// A demandGroupList partitions demands into groups. It ignores match constraints.
type demandGroupList struct {
	groups []demandGroup
	// isEquivalentToDemands reports whether the groups are equivalent to the demands: the demands of
	// each group have equal candidates, and no constraint applies to two groups.
	isEquivalentToDemands bool
	// groupIndexByDemand has an index into groups for each demand.
	groupIndexByDemand []int32

	candidateSets          scratch.BitsetStack
	distinctRefBuffer      []ConstraintRef
	groupIndexByConstraint []int32
}

func (l *demandGroupList) buildGroups(m *problemModel, demands []Demand) {
	l.candidateSets.Reset(m.problem.DeviceSetWordCount)
	l.groups, l.groupIndexByDemand = l.groups[:0], l.groupIndexByDemand[:0]
	l.groupIndexByConstraint = scratch.ResizeFilled(l.groupIndexByConstraint, len(m.constraintStates), -1)
	l.distinctRefBuffer, l.isEquivalentToDemands = l.distinctRefBuffer[:0], true
	for i := range demands {
		l.groupIndexByDemand = append(l.groupIndexByDemand, l.addDemand(m, &demands[i]))
	}
}

func (l *demandGroupList) addDemand(m *problemModel, d *Demand) int32 {
	start := len(l.distinctRefBuffer)
	for _, ref := range m.getConstraintRefs(d) {
		if m.isActiveDistinct(ref) {
			l.distinctRefBuffer = append(l.distinctRefBuffer, ref)
		}
	}
	distinct := l.distinctRefBuffer[start:]
	if len(distinct) > 0 {
		if index := l.groupIndexByConstraint[distinct[0].ConstraintIndex]; index >= 0 && slices.Equal(l.groups[index].distinctConstraints, distinct) {
			group := &l.groups[index]
			l.isEquivalentToDemands = l.isEquivalentToDemands && slices.Equal(group.candidates, d.Candidates)
			group.deviceCount += d.DeviceCount
			group.candidates.Or(d.Candidates)
			return index
		}
	}
	index := int32(len(l.groups))
	group := demandGroup{deviceCount: d.DeviceCount, candidates: l.candidateSets.PushCopy(d.Candidates), distinctConstraints: distinct, mayHaveMultiValuedDevice: len(distinct) > 1}
	for _, ref := range distinct {
		l.isEquivalentToDemands = l.isEquivalentToDemands && l.groupIndexByConstraint[ref.ConstraintIndex] < 0
		l.groupIndexByConstraint[ref.ConstraintIndex] = index
		group.mayHaveMultiValuedDevice = group.mayHaveMultiValuedDevice || m.values.isMultiValuedByAttribute[ref.AttributeIndex]
	}
	l.groups = append(l.groups, group)
	return index
}

// A distinctAssignmentChecker decides whether demands can have disjoint sets of devices
// under their distinct constraints. It ignores counters, shares and match
// constraints.
type distinctAssignmentChecker struct {
	demandGroups demandGroupList
	flow         deviceFlow
	setPacker    setPacker
}

// isFeasible checks each multi-valued group alone, and then all groups together,
// with one value for each device. Both are relaxations.
func (c *distinctAssignmentChecker) isFeasible(m *problemModel, budget *stepBudget, demands []Demand) bool {
	c.demandGroups.buildGroups(m, demands)
	groups, roundCount := c.demandGroups.groups, 1
	for i := range groups {
		if groups[i].mayHaveMultiValuedDevice && !c.setPacker.canPack(m, budget, &groups[i]) {
			return false
		}
		roundCount = max(roundCount, len(groups[i].distinctConstraints))
	}
	if len(groups) == 1 && groups[0].mayHaveMultiValuedDevice {
		return true
	}
	for round := range roundCount {
		if !c.flow.assignDevices(m, budget, groups, round) {
			return false
		}
	}
	return true
}

// wasLastResultExact reports whether the last true result of isFeasible proves that a
// solution exists, unless the budget was exhausted.
func (c *distinctAssignmentChecker) wasLastResultExact() bool {
	groups := c.demandGroups.groups
	for i := range groups {
		for j := range groups {
			if groups[i].mayHaveMultiValuedDevice && i != j && groups[i].candidates.Intersects(groups[j].candidates) {
				return false
			}
		}
	}
	return c.demandGroups.isEquivalentToDemands
}

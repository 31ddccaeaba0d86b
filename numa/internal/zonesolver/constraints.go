package zonesolver

import (
	"slices"

	"github.com/kallot/kallot/internal/checked"
)

// constraintSet contains the conditions that a feasible set of zones satisfies.
type constraintSet struct {
	sumConstraints                []sumConstraint
	allowedZones                  ZoneSet
	multiZoneOnly, singleZoneOnly ZoneSet
	memoryGroupByZone             []ZoneSet
	cpuConstraint                 Constraint
	deviceConstraint              Provider
}

// sumConstraint requires the amounts of the selected zones to total at least requestedAmount.
type sumConstraint struct {
	requestedAmount int64
	amounts         []int64
}

// getMinZoneCount returns the least number of zones whose amounts reach c.requestedAmount, or
// 0 if all of them together do not.
func (c sumConstraint) getMinZoneCount(zones ZoneSet) int {
	if FindZonesWithAtLeast(c.amounts, c.requestedAmount)&zones != 0 {
		return 1
	}
	var buffer [MaxZones]int64
	amounts := buffer[:0]
	for z := range zones.All() {
		amounts = append(amounts, c.amounts[z])
	}
	slices.Sort(amounts)
	var total int64
	for i, amount := range slices.Backward(amounts) {
		total = checked.SaturatingAddNonNegative(total, amount)
		if total >= c.requestedAmount {
			return len(amounts) - i
		}
	}
	return 0
}

// getCandidateZones returns the zones that can be in a feasible set of the given width.
func (c *constraintSet) getCandidateZones(width int) ZoneSet {
	zones := c.allowedZones &^ c.singleZoneOnly
	if width == 1 {
		zones = c.allowedZones &^ c.multiZoneOnly
		for _, sum := range c.sumConstraints {
			zones &= FindZonesWithAtLeast(sum.amounts, sum.requestedAmount)
		}
	}
	for z, group := range c.memoryGroupByZone {
		if group != 0 && group.Len() != width {
			zones &^= 1 << z
		}
	}
	return zones
}

// satisfiesMonotoneConstraints reports whether zones satisfies all monotone constraints.
func (c *constraintSet) satisfiesMonotoneConstraints(zones ZoneSet) bool {
	for _, sum := range c.sumConstraints {
		if SumAmounts(sum.amounts, zones) < sum.requestedAmount {
			return false
		}
	}
	return c.fitsCPUsAndDevices(zones)
}

// fitsCPUsAndDevices checks the monotone constraints that are not sums.
func (c *constraintSet) fitsCPUsAndDevices(zones ZoneSet) bool {
	return (c.cpuConstraint == nil || c.cpuConstraint.Fits(zones)) && (c.deviceConstraint == nil || c.deviceConstraint.Fits(zones))
}

// satisfiesNonSumConstraints checks the remaining constraints for a subset of getCandidateZones that
// already satisfies c.sumConstraints.
func (c *constraintSet) satisfiesNonSumConstraints(zones ZoneSet) bool {
	if c.memoryGroupByZone != nil {
		for z := range zones.All() {
			if group := c.memoryGroupByZone[z]; group != 0 && group != zones {
				return false
			}
		}
	}
	return c.fitsCPUsAndDevices(zones)
}

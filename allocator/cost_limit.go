package allocator

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// A CostLimit bounds the total [Cost] of some claims, as the remaining quota of a team does.
type CostLimit struct {
	Meter *CostMeter
	// ClaimIndexes has the indexes of the claims that count, or is nil for all.
	ClaimIndexes []int
	// Remaining is the most that they may cost. An absent key is unlimited.
	Remaining Amounts
	// AlreadyChargedDevices has the devices, as [DeviceInfo.String] names them, whose
	// Cost.PerDevice does not count. It must not be modified afterwards.
	AlreadyChargedDevices sets.Set[string]
}

// WithCostLimits returns the claims of p with limits, in place of any earlier ones. Queries
// then use the first allocation in Kubernetes' order that is within every limit, so an
// exhausted key leads to a later device or alternative. Copies counts all copies
// toward the limits. Explain ignores them.
func (p *Prepared) WithCostLimits(limits ...CostLimit) (*Prepared, error) {
	if p == nil {
		return nil, errNilPrepared
	}
	set := new(costLimitSet)
	for i, limit := range limits {
		if err := set.addLimit(limit, i, len(p.claims)); err != nil {
			return nil, err
		}
	}
	limited := *p
	limited.costLimits = nil
	if len(set.limits) > 0 {
		limited.costLimits = set
	}
	return &limited, nil
}

// A costLimitSet is a list of validated CostLimits. It is immutable. A limit key is one key
// of one limit.
type costLimitSet struct {
	limits              []costLimit
	remainingByLimitKey []int64 // by limit key index
}

type costLimit struct {
	meter              *CostMeter
	appliesToClaim     []bool
	keys               []amountKey // the limit keys from index firstLimitKeyIndex
	firstLimitKeyIndex int
	chargedDevices     sets.Set[string]
}

// addLimit validates limit, which is the argument limits[limitIndex], and adds it.
func (s *costLimitSet) addLimit(limit CostLimit, limitIndex, claimCount int) error {
	if err := limit.Meter.validate(); err != nil {
		return fmt.Errorf("limits[%d].Meter %w", limitIndex, err)
	}
	remaining, err := parseAmounts("Remaining", limit.Remaining)
	if err != nil {
		return fmt.Errorf("limits[%d].%w", limitIndex, err)
	}
	added := costLimit{
		meter: limit.Meter, appliesToClaim: slices.Repeat([]bool{limit.ClaimIndexes == nil}, claimCount),
		firstLimitKeyIndex: len(s.remainingByLimitKey), chargedDevices: limit.AlreadyChargedDevices,
	}
	for _, index := range limit.ClaimIndexes {
		if index < 0 || index >= claimCount {
			return fmt.Errorf("limits[%d].ClaimIndexes: index %d is out of range for %d claims", limitIndex, index, claimCount)
		}
		added.appliesToClaim[index] = true
	}
	for _, amount := range remaining {
		added.keys = append(added.keys, amount.key)
		s.remainingByLimitKey = append(s.remainingByLimitKey, amount.value)
	}
	if len(remaining) > 0 {
		s.limits = append(s.limits, added)
	}
	return nil
}

// trySubtractPickCost subtracts the cost of pick, which follows earlierPicks, from
// remainingByLimitKey. It returns false as soon as the amount of a limit key is negative, so none can overflow.
func (s *costLimitSet) trySubtractPickCost(search *nodeSearch, remainingByLimitKey []int64, pick devicePick, earlierPicks []devicePick) bool {
	for i := range s.limits {
		limit := &s.limits[i]
		if !limit.appliesToClaim[pick.option.spec.claimIndex] {
			continue
		}
		cost := limit.meter.getCostOrStopSearch(search, pick.option, pick.deviceNumber)
		for k, key := range limit.keys {
			remainingAmount := &remainingByLimitKey[limit.firstLimitKeyIndex+k]
			*remainingAmount -= findAmount(cost.perResult, key)
			if *remainingAmount >= 0 && len(cost.perDevice) > 0 {
				*remainingAmount -= limit.getUnchargedPerDeviceCost(search, cost, key, pick.deviceNumber, earlierPicks)
			}
			if *remainingAmount < 0 {
				return false
			}
		}
	}
	return true
}

// getUnchargedPerDeviceCost returns the part of cost.perDevice in key that neither
// l.chargedDevices nor earlierPicks have charged for device deviceNumber.
func (l *costLimit) getUnchargedPerDeviceCost(search *nodeSearch, cost *deviceCost, key amountKey, deviceNumber int, earlierPicks []devicePick) int64 {
	if l.chargedDevices.Has(cost.deviceID) {
		return 0
	}
	var charged int64
	for _, pick := range earlierPicks {
		if pick.deviceNumber == deviceNumber && l.appliesToClaim[pick.option.spec.claimIndex] {
			charged = max(charged, findAmount(l.meter.getCostOrStopSearch(search, pick.option, deviceNumber).perDevice, key))
		}
	}
	return max(findAmount(cost.perDevice, key)-charged, 0)
}

// computeRemainingAndCheckLimits sets *remainingByLimitKey to the amount of each limit key after picks,
// and reports whether the picks are within the limits.
func (s *costLimitSet) computeRemainingAndCheckLimits(search *nodeSearch, remainingByLimitKey *[]int64, picks []devicePick) bool {
	*remainingByLimitKey = append((*remainingByLimitKey)[:0], s.remainingByLimitKey...)
	for i, pick := range picks {
		if !s.trySubtractPickCost(search, *remainingByLimitKey, pick, picks[:i]) {
			return false
		}
	}
	return true
}

// getLimitsAfterSolution returns the limits that remain after the solution of search, or s
// itself if that costs nothing.
func (s *costLimitSet) getLimitsAfterSolution(search *nodeSearch) *costLimitSet {
	next := &costLimitSet{limits: slices.Clone(s.limits)}
	s.computeRemainingAndCheckLimits(search, &next.remainingByLimitKey, search.assignment.picks)
	if slices.Equal(next.remainingByLimitKey, s.remainingByLimitKey) {
		return s
	}
	for i := range next.limits {
		limit := &next.limits[i]
		for _, pick := range search.assignment.picks {
			id := limit.meter.getCostOrStopSearch(search, pick.option, pick.deviceNumber).deviceID
			if id != "" && limit.appliesToClaim[pick.option.spec.claimIndex] && !limit.chargedDevices.Has(id) {
				limit.chargedDevices = limit.chargedDevices.Clone().Insert(id)
			}
		}
	}
	return next
}

// searchAgainIfOverLimits takes the outcome of the search without limits, and returns the outcome
// with s.costLimits. The first solution is also the first within the limits if it satisfies
// them, so only a limit that binds costs a second search.
func (s *nodeSearch) searchAgainIfOverLimits(fits bool, err error) (bool, error) {
	if !fits || s.costLimits == nil {
		return fits, err
	}
	if s.costLimits.computeRemainingAndCheckLimits(s, &s.limiter.remainingByLimitKey, s.assignment.picks) || s.control.stopError != nil {
		return s.control.stopError == nil, s.control.stopError
	}
	if err := s.initSearchState(); err != nil {
		return false, err
	}
	s.control.ignoresDeviceErrors = true // Kubernetes has stopped at the first solution.
	s.limiter.attachToSearch(s)
	return s.checkInvalidPoolsIfNoFit(s.dfs.runSearch(max(pruneByCounting, s.control.config.tuning.minPruning)))
}

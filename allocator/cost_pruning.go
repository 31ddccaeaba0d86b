package allocator

import (
	"math"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/scratch"
)

// narrowCandidates removes the candidates with which neededCount devices of o and all later
// requests exceed a limit, and reports whether enough remain. It uses lower bounds, which
// ignore counters, capacity and constraints, but is exact for the next pick.
func (l *costLimiter) narrowCandidates(o *optionState, neededCount int, candidates bitset.Set) bool {
	s, picks := l.search, l.search.assignment.picks
	candidates.And(o.allocatableDevices)
	if candidates.Count() < neededCount || !s.costLimits.computeRemainingAndCheckLimits(s, &l.remainingByLimitKey, picks) {
		return false
	}
	for d := range candidates.All() {
		l.remainingAfterPickBuffer = append(l.remainingAfterPickBuffer[:0], l.remainingByLimitKey...)
		if !s.costLimits.trySubtractPickCost(s, l.remainingAfterPickBuffer, devicePick{option: o, deviceNumber: d}, picks) {
			candidates.Remove(d)
		}
	}
	var sum int64
	for limitKeyIndex, amount := range l.remainingByLimitKey {
		if l.hasCostByLimitKey[limitKeyIndex] {
			sum = checked.SaturatingAddNonNegative(sum, amount)
		}
	}
	l.remainingByLimitKey = append(l.remainingByLimitKey, sum)
	for limitKeyIndex, remaining := range l.remainingByLimitKey {
		if l.hasCostByLimitKey[limitKeyIndex] && !l.narrowByLimitKey(o, neededCount, candidates, limitKeyIndex, remaining) {
			return false
		}
	}
	return candidates.Count() >= neededCount && (neededCount < o.deviceCount || l.mayLimitsCoverRequests(o.spec.requestIndex)) && s.control.stopError == nil
}

// mayLimitsCoverRequests reports whether l.remainingByLimitKey may cover the requests from
// firstRequestIndex on. It assigns each option to the limit key that covers it the fewest times,
// so a limit key covers at most as many requests as it covers the cheapest of its options.
// Unlike a sum, that does not depend on units.
func (l *costLimiter) mayLimitsCoverRequests(firstRequestIndex int) bool {
	s := l.search
	l.minCostBuffer = scratch.ResizeFilled(l.minCostBuffer, l.costTableRowLength-1, math.MaxInt64)
	var uncoveredCount int64
	for _, request := range s.plan.requests[firstRequestIndex:] {
		hasZeroCostOption := false
		for i := request.firstOptionIndex; i < request.endOptionIndex; i++ {
			o := &s.options.states[i]
			scarcestKeyIndex := -1
			scarcestCost := int64(0)
			if o.allocatableDevices.Count() < o.deviceCount {
				continue
			}
			for limitKeyIndex := range l.minCostBuffer {
				if cost := l.sumLowestDeviceCosts(o, o.deviceCount, o.allocatableDevices, limitKeyIndex); cost > 0 && (scarcestKeyIndex < 0 || l.remainingByLimitKey[limitKeyIndex]/cost < l.remainingByLimitKey[scarcestKeyIndex]/scarcestCost) {
					scarcestKeyIndex, scarcestCost = limitKeyIndex, cost
				}
			}
			if scarcestKeyIndex < 0 {
				hasZeroCostOption = true
			} else {
				l.minCostBuffer[scarcestKeyIndex] = min(l.minCostBuffer[scarcestKeyIndex], scarcestCost)
			}
		}
		if !hasZeroCostOption {
			uncoveredCount++
		}
	}
	for limitKeyIndex, cost := range l.minCostBuffer {
		uncoveredCount -= min(l.remainingByLimitKey[limitKeyIndex]/cost, uncoveredCount)
	}
	return uncoveredCount == 0
}

func (l *costLimiter) narrowByLimitKey(o *optionState, neededCount int, candidates bitset.Set, limitKeyIndex int, remainingAmount int64) bool {
	if candidates.Count() < neededCount {
		return false
	}
	laterRequestsCostBound, remainingPicksCostBound := l.computeLowerBounds(o, neededCount, candidates, limitKeyIndex)
	otherPicksCostBound := checked.SaturatingAddNonNegative(laterRequestsCostBound, l.sumLowestDeviceCosts(o, neededCount-1, candidates, limitKeyIndex))
	for d := range candidates.All() {
		if checked.SaturatingAddNonNegative(otherPicksCostBound, l.getPerResultCosts(o, d)[limitKeyIndex]) > remainingAmount {
			candidates.Remove(d)
		}
	}
	return remainingPicksCostBound <= remainingAmount
}

// computeLowerBounds returns two lower bounds for the limit key at limitKeyIndex.
// laterRequestsCostBound is for the requests after that of o, each with its cheapest devices.
// remainingPicksCostBound includes neededCount devices of o, and
// counts each device once for all requests that can only use exclusive devices.
func (l *costLimiter) computeLowerBounds(o *optionState, neededCount int, candidates bitset.Set, limitKeyIndex int) (laterRequestsCostBound, remainingPicksCostBound int64) {
	s := l.search
	savedUsedWordCount := s.scratchSets.UsedWordCount
	l.minCostBuffer = scratch.ResizeFilled(l.minCostBuffer, 64*len(candidates), math.MaxInt64)
	distinctDeviceCount := 0
	if l.updateMinCostByDevice(o, candidates, limitKeyIndex) {
		distinctDeviceCount = neededCount
	}
	available := s.scratchSets.PushUninitialized()
	for _, request := range s.plan.requests[o.spec.requestIndex+1:] {
		minCost := int64(math.MaxInt64)
		minCount := math.MaxInt32
		isExclusive := true
		for i := request.firstOptionIndex; i < request.endOptionIndex; i++ {
			laterOption := &s.options.states[i]
			s.assignment.fillAvailableDevices(laterOption, available).And(laterOption.allocatableDevices)
			if s.options.disabledOptions.Has(i) || available.Count() < laterOption.deviceCount {
				continue
			}
			minCost = min(minCost, l.sumLowestDeviceCosts(laterOption, laterOption.deviceCount, available, limitKeyIndex))
			minCount = min(minCount, laterOption.deviceCount)
			isExclusive = l.updateMinCostByDevice(laterOption, available, limitKeyIndex) && isExclusive
		}
		laterRequestsCostBound = checked.SaturatingAddNonNegative(laterRequestsCostBound, minCost)
		if isExclusive && minCount < math.MaxInt32 {
			distinctDeviceCount += minCount
		} else {
			remainingPicksCostBound = checked.SaturatingAddNonNegative(remainingPicksCostBound, minCost)
		}
	}
	s.scratchSets.UsedWordCount = savedUsedWordCount
	return laterRequestsCostBound, checked.SaturatingAddNonNegative(remainingPicksCostBound, sumSmallest(l.minCostBuffer, distinctDeviceCount))
}

// updateMinCostByDevice lowers l.minCostBuffer to the costs of devices for o, and reports whether each
// of devices is unavailable to other requests once o has picked it.
func (l *costLimiter) updateMinCostByDevice(o *optionState, devices bitset.Set, limitKeyIndex int) (isExclusive bool) {
	isExclusive = !o.spec.hasAdminAccess
	for d := range devices.All() {
		isExclusive = isExclusive && !l.search.devices.isShareable(d)
		l.minCostBuffer[d] = min(l.minCostBuffer[d], l.getPerResultCosts(o, d)[limitKeyIndex])
	}
	return isExclusive
}

func (l *costLimiter) sumLowestDeviceCosts(o *optionState, count int, devices bitset.Set, limitKeyIndex int) int64 {
	l.costBuffer = l.costBuffer[:0]
	for d := range devices.All() {
		l.costBuffer = append(l.costBuffer, l.getPerResultCosts(o, d)[limitKeyIndex])
	}
	l.search.control.tryConsumeSteps(1 + len(l.costBuffer)/lookaheadChecksPerSearchStep)
	return sumSmallest(l.costBuffer, count)
}

// sumSmallest sorts amounts, and returns the saturating sum of at most count of the first.
func sumSmallest(amounts []int64, count int) (sum int64) {
	slices.Sort(amounts)
	for _, amount := range amounts[:max(min(count, len(amounts)), 0)] {
		sum = checked.SaturatingAddNonNegative(sum, amount)
	}
	return sum
}

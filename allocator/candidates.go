package allocator

import (
	"math/bits"

	"github.com/kallot/kallot/internal/bitset"
)

// This file has the methods of depthFirstSearch that choose the next device to try.

// advanceToNextUsableDevice returns the next usable device of candidates, and removes those
// before it. It returns -1 if there is none or the search must stop.
func (s *depthFirstSearch) advanceToNextUsableDevice(o *optionState, neededCount int, candidates bitset.Set) int {
	if s.control.stopError != nil {
		return -1
	}
	if s.packer != nil {
		return s.packer.removeUnusableAndFindLowestCostDevice(o, neededCount, candidates)
	}
	for w := range candidates {
		for candidates[w] != 0 {
			deviceMask := candidates[w] & -candidates[w]
			d := w<<6 + bits.TrailingZeros64(deviceMask)
			switch {
			case o.testedDevices[w]&deviceMask == 0:
				// Results for a retained pool serve later searches, so its whole word is filtered.
				if s.devices.words[w].view.pool.isRetainedAcrossSearches {
					deviceMask = candidates[w] &^ o.testedDevices[w]
				}
				if !s.filter.tryFilterAndRecordDevices(o, w, deviceMask) {
					return -1
				}
				candidates[w] &^= s.findInfeasibleAndMarkErrorDevices(o, w, deviceMask)
			case o.pickDependentErrorDevices[w]&deviceMask != 0 && s.stopOnCounterError(o, d):
				return -1
			case o.devicesPassingAllFilters[w]&deviceMask != 0:
				return d
			case o.alwaysErrorDevices[w]&deviceMask != 0 && !s.control.ignoresDeviceErrors:
				s.control.stopWithError(s.filter.getFilterError(o, d))
				return -1
			default:
				candidates[w] &^= deviceMask
			}
		}
	}
	return -1
}

// stopOnCounterError stops the search if the counters of device deviceNumber cause an error for
// o, and reports whether they do.
func (s *depthFirstSearch) stopOnCounterError(o *optionState, deviceNumber int) bool {
	if s.control.ignoresDeviceErrors {
		return false
	}
	err := s.assignment.getCounterError(o, deviceNumber)
	if err != nil {
		s.control.stopWithError(err)
	}
	return err != nil
}

// findInfeasibleAndMarkErrorDevices returns the devices of deviceMask, which are filtered and in
// word wordIndex, that the search would skip without an error. It adds the devices on which a
// constraint may cause an error to o.pickDependentErrorDevices.
func (s *depthFirstSearch) findInfeasibleAndMarkErrorDevices(o *optionState, wordIndex int, deviceMask uint64) uint64 {
	feasible := deviceMask & o.devicesPassingAllFilters[wordIndex]
	if !o.spec.hasAdminAccess {
		feasible &^= s.devices.words[wordIndex].usage.blockedByCounters
	}
	for i := 0; i < len(o.spec.constraints) && feasible != 0; i++ {
		accepted, invalid := s.assignment.constraints.classifyDevices(o.spec.constraints[i], wordIndex, feasible)
		o.pickDependentErrorDevices[wordIndex] |= invalid
		feasible = accepted
	}
	return deviceMask &^ (feasible | o.alwaysErrorDevices[wordIndex] | o.pickDependentErrorDevices[wordIndex])
}

// A candidateSufficiency classifies the candidates for the remaining picks of one option.
type candidateSufficiency int

const (
	maybeEnoughCandidates candidateSufficiency = iota
	// tooFewCandidates also means that none of them can cause an error.
	tooFewCandidates
	// enoughIndependentCandidates means that each of the first candidates can be
	// picked, whichever others are.
	enoughIndependentCandidates
)

// narrowAndClassifyCandidates removes the devices that are known to be infeasible from candidates,
// and classifies the rest. In pools retained across searches it filters words until neededCount
// candidates are known to be feasible.
func (s *depthFirstSearch) narrowAndClassifyCandidates(o *optionState, neededCount int, candidates bitset.Set) candidateSufficiency {
	// resourceSharingDevices compete with other picks for counters or capacity.
	var unfilteredOrErrorProne, resourceSharingDevices uint64
	count := 0
	for w, deviceMask := range candidates {
		if deviceMask == 0 {
			continue
		}
		word := &s.devices.words[w]
		unfiltered := deviceMask &^ o.testedDevices[w]
		if unfiltered != 0 && count < neededCount && word.view.pool.isRetainedAcrossSearches {
			if !s.filter.tryFilterAndRecordDevices(o, w, unfiltered) {
				return tooFewCandidates
			}
			unfiltered = 0
		}
		if deviceMask != unfiltered {
			deviceMask &^= s.findInfeasibleAndMarkErrorDevices(o, w, deviceMask&^unfiltered)
			candidates[w] = deviceMask
		}
		if count < neededCount {
			unfilteredOrErrorProne |= unfiltered | deviceMask&(o.alwaysErrorDevices[w]|o.pickDependentErrorDevices[w])
			resourceSharingDevices |= deviceMask & (word.flagMasks.shareable | word.flagMasks.consumesCounters | word.usage.shared)
		}
		count += bits.OnesCount64(deviceMask)
	}
	s.control.stepCount += int64(count / 2) // A large node then reaches pruneByCounting sooner.
	switch {
	case unfilteredOrErrorProne != 0:
	case count < neededCount:
		return tooFewCandidates
	case resourceSharingDevices == 0 && (neededCount == 1 || s.assignment.constraints.hasOnlySingleValueMatchConstraints(o.spec)):
		return enoughIndependentCandidates
	}
	return maybeEnoughCandidates
}

package allocator

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// An evictionSimulator tests on a fork of an Inventory whether claims fit on a node
// once some victim candidates are released.
type evictionSimulator struct {
	ctx        context.Context
	node       *v1.Node
	claims     *Prepared
	fork       *Inventory
	firstError error // the first error; after it nothing fits

	releasedCandidates []*victimCandidate
	// releaseAndRestoreSteps is the work of releasing and restoring, which searches do not count.
	releaseAndRestoreSteps int64

	// solutionDevices has the devices of the last solution, and solutionCounterPoolIndexes the
	// indexes of the pools from whose counters it consumes.
	solutionDevices, solutionCounterPoolIndexes bitset.Set
}

// stepsPerDeviceReleaseOrRestore is the approximate cost of releasing or restoring one device.
const stepsPerDeviceReleaseOrRestore = 16

func (e *evictionSimulator) getStepCount() int64 {
	return e.releaseAndRestoreSteps + e.fork.engine.stepCount.Load()
}

// acquireSearchWithAllPools gathers all pools, so that devices have the same numbers in every search.
func (e *evictionSimulator) acquireSearchWithAllPools() (*nodeSearch, error) {
	return e.fork.acquireSearchWithPlanAndPools(e.ctx, e.node, e.claims, allPools)
}

// fitsAfterReleasing reports whether the claims fit if exactly the candidates in candidateLists are released.
func (e *evictionSimulator) fitsAfterReleasing(candidateLists ...[]*victimCandidate) bool {
	if e.firstError != nil {
		return false
	}
	e.setReleasedCandidates(candidateLists)
	s, err := e.acquireSearchWithAllPools()
	fits := false
	if err == nil {
		defer e.fork.engine.releaseSearch(s)
		fits, err = s.checkFit()
	}
	if _, isPoolError := errors.AsType[*poolError](err); !isPoolError { // The valid pools may suffice.
		e.firstError = err
	}
	if fits {
		e.recordSolution(s)
	}
	return fits
}

func (e *evictionSimulator) recordSolution(s *nodeSearch) {
	e.solutionDevices = scratch.ResizeZeroed(e.solutionDevices, len(s.devices.words))
	e.solutionCounterPoolIndexes = scratch.ResizeZeroed(e.solutionCounterPoolIndexes, bitset.CountWords(len(s.devices.poolViews)))
	for _, pick := range s.assignment.picks {
		e.solutionDevices.Add(pick.deviceNumber)
		if word := &s.devices.words[pick.deviceNumber>>6]; hasBit(word.flagMasks.consumesCounters, pick.deviceNumber) {
			e.solutionCounterPoolIndexes.Add(word.view.index)
		}
	}
}

// mayInvalidateSolution reports whether restoring c may invalidate the last
// solution. One negative counter blocks its whole pool, so it compares pools
// instead of counter sets.
func (e *evictionSimulator) mayInvalidateSolution(c *victimCandidate) bool {
	for _, deviceNumber := range c.deviceNumbers {
		if e.solutionDevices.Has(deviceNumber) {
			return true
		}
	}
	for _, poolIndex := range c.indexesOfPoolsWithCounters {
		if e.solutionCounterPoolIndexes.Has(poolIndex) {
			return true
		}
	}
	return false
}

// setReleasedCandidates applies the difference between e.releasedCandidates and candidateLists to the fork.
func (e *evictionSimulator) setReleasedCandidates(candidateLists [][]*victimCandidate) {
	for _, list := range candidateLists {
		for _, c := range list {
			c.isReleaseRequested = true
		}
	}
	for _, c := range e.releasedCandidates {
		if !c.isReleaseRequested {
			e.restoreClaim(c)
		}
	}
	e.releasedCandidates = e.releasedCandidates[:0]
	for _, list := range candidateLists {
		for _, c := range list {
			if !c.isReleaseRequested { // It is in an earlier list too.
				continue
			}
			c.isReleaseRequested = false
			e.releasedCandidates = append(e.releasedCandidates, c)
			if !c.isReleased {
				e.releaseClaim(c)
			}
		}
	}
}

func (e *evictionSimulator) releaseClaim(c *victimCandidate) {
	c.isReleased = true
	e.releaseAndRestoreSteps += stepsPerDeviceReleaseOrRestore * int64(len(c.claim.nonAdminResults))
	e.fork.state.removeClaimDevices(c.claim)
}

func (e *evictionSimulator) restoreClaim(c *victimCandidate) {
	c.isReleased = false
	e.releaseAndRestoreSteps += stepsPerDeviceReleaseOrRestore * int64(len(c.claim.nonAdminResults))
	e.fork.state.addClaimDevices(c.claim)
	for i, published := range c.lastPublishedConsumptions {
		if published.consumesCounters != nil { // addClaimDevices has just copied the device, so this changes only the fork.
			e.getAllocatedDevice(&c.claim.nonAdminResults[i]).lastPublishedConsumption = published
		}
	}
}

func (e *evictionSimulator) getAllocatedDevice(result *resultRecord) *allocatedDevice {
	device, _ := (*e.fork.state.pools.Get(result.pool)).allocatedDevices.Get(result.device)
	return device
}

package allocator

import (
	"fmt"
	"math"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// An optionTable has the state of each option of a plan on one node.
type optionTable struct {
	plan   *claimPlan
	states []optionState
	// chosenOptionByRequest has the option in use for each request that the search has reached.
	chosenOptionByRequest []*optionState
	// disabledOptions has the options that Explain or Pack exclude. A request whose options
	// are all disabled is skipped.
	disabledOptions bitset.Set
	// mayExceedResultLimit is set if some combination of options needs more devices
	// than a claim can have.
	mayExceedResultLimit bool
}

// An optionState is what is known about one option on one node.
type optionState struct {
	spec        *requestOption
	deviceCount int // for allocationMode All, the number of matching devices on this node

	// testedDevices has the devices that deviceFilter has tested. Among them, matchingDevices
	// match the option, and devicesPassingAllFilters match and pass all other
	// tests that do not depend on earlier picks.
	testedDevices, matchingDevices, devicesPassingAllFilters bitset.Set
	// One of alwaysErrorDevices causes an error when the search reaches it. One of pickDependentErrorDevices
	// does so depending on earlier picks, and may also be in devicesPassingAllFilters.
	alwaysErrorDevices, pickDependentErrorDevices bitset.Set
	// capacityFilterCacheByWord has, for each word, the cache that filtering it has filled.
	capacityFilterCacheByWord []*filterCache

	// Once isFullyFiltered is set, allocatableDevices has the devices that the option can use
	// unless earlier picks prevent it, and errorProneDevices those that may cause an error.
	isFullyFiltered                       bool
	allocatableDevices, errorProneDevices bitset.Set

	bitsetStorage []uint64
}

func (t *optionTable) resetForPlan(plan *claimPlan, wordCount int) {
	t.plan = plan
	t.chosenOptionByRequest = scratch.Resize(t.chosenOptionByRequest, len(plan.requests))
	t.disabledOptions = t.disabledOptions[:0]
	t.mayExceedResultLimit = false
	t.states = scratch.Resize(t.states, len(plan.options))
	for i := range t.states {
		t.states[i].resetForOption(&plan.options[i], wordCount)
	}
}

// resetForOption clears o. Its sets are parts of one array, and are sliced again
// only when wordCount changes.
func (o *optionState) resetForOption(spec *requestOption, wordCount int) {
	o.spec = spec
	o.deviceCount = spec.deviceCount
	o.isFullyFiltered = false
	if len(o.capacityFilterCacheByWord) != wordCount {
		partitionBitsetStorage(&o.bitsetStorage, wordCount, &o.testedDevices, &o.matchingDevices, &o.devicesPassingAllFilters, &o.alwaysErrorDevices, &o.pickDependentErrorDevices, &o.allocatableDevices, &o.errorProneDevices)
		o.capacityFilterCacheByWord = scratch.Resize(o.capacityFilterCacheByWord, wordCount)
	}
	clear(o.bitsetStorage)
	for w := range o.capacityFilterCacheByWord {
		if o.capacityFilterCacheByWord[w] != nil {
			o.capacityFilterCacheByWord[w] = nil
		}
	}
}

// partitionBitsetStorage makes each of sets a part of *memory with wordCount words.
func partitionBitsetStorage(memory *[]uint64, wordCount int, sets ...*bitset.Set) {
	*memory = scratch.Resize(*memory, len(sets)*wordCount)
	for i, set := range sets {
		*set = (*memory)[i*wordCount:][:wordCount]
	}
}

// resolveAndValidateDeviceCounts sets the count of each option with allocationMode All, and rejects
// a claim that needs more results than it can have with any of its options.
func (t *optionTable) resolveAndValidateDeviceCounts(filter *deviceFilter) error {
	minTotal, maxTotal := 0, 0
	for r := range t.plan.requests {
		request := &t.plan.requests[r]
		if t.plan.isFirstRequestOfClaim(r) {
			minTotal, maxTotal = 0, 0
		}
		minCount, maxCount := math.MaxInt, 0
		for i := request.firstOptionIndex; i < request.endOptionIndex; i++ {
			o := &t.states[i]
			if o.spec.isModeAll {
				if err := filter.filterDevicesForModeAll(o); err != nil {
					return err
				}
				o.deviceCount = o.matchingDevices.Count()
			}
			minCount, maxCount = min(minCount, o.deviceCount), max(maxCount, o.deviceCount)
		}
		minTotal += minCount
		maxTotal += maxCount
		if minTotal > resourceapi.AllocationResultsMaxSize {
			return fmt.Errorf("claim %s, request %s: with its count, the claim needs at least %d devices, and exceeds the limit of %d devices",
				t.plan.formatClaim(request.claimIndex), request.name, minTotal, resourceapi.AllocationResultsMaxSize)
		}
		t.mayExceedResultLimit = t.mayExceedResultLimit || maxTotal > resourceapi.AllocationResultsMaxSize
	}
	return nil
}

// isRequestSkipped reports whether every option of request requestIndex is disabled.
func (t *optionTable) isRequestSkipped(requestIndex int) bool {
	for i := t.plan.requests[requestIndex].firstOptionIndex; i < t.plan.requests[requestIndex].endOptionIndex; i++ {
		if !t.disabledOptions.Has(i) {
			return false
		}
	}
	return true
}

// countEarlierDevicesInClaim returns the number of devices of the requests before requestIndex in its claim.
func (t *optionTable) countEarlierDevicesInClaim(requestIndex int) (count int) {
	for ; !t.plan.isFirstRequestOfClaim(requestIndex); requestIndex-- {
		if o := t.chosenOptionByRequest[requestIndex-1]; o != nil {
			count += o.deviceCount
		}
	}
	return count
}

package allocator

import (
	"cmp"
	"math/bits"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/dracompat"
)

// A deviceRejectionReporter counts the devices that each test rejects, after a search has
// found no solution.
type deviceRejectionReporter struct {
	search *nodeSearch
	// holderLookupState is the state from which to list RequestReport.Holders, or nil to omit them.
	holderLookupState *inventoryState
}

// fillReport sets *r, and returns the devices that pass every test of o.
func (x *deviceRejectionReporter) fillReport(r *RequestReport, o *optionState) bitset.Set {
	spec := o.spec
	*r = RequestReport{
		RequestName: x.search.plan.getRequestName(spec.requestIndex), Alternative: spec.alternativeName,
		DeviceClass: spec.class.Name, Needs: o.deviceCount, All: spec.isModeAll,
	}
	for _, selector := range spec.selectors[len(spec.class.Spec.Selectors):] {
		r.Selectors = append(r.Selectors, SelectorReport{Expression: selector.Source})
	}
	remaining := x.search.scratchSets.PushUninitialized()
	for w := range remaining {
		remaining[w] = x.countAndRemoveUnavailable(r, o, w, x.countAndRemoveNeverUsable(r, o, w))
	}
	r.Left = remaining.Count()
	slices.SortFunc(r.Holders, func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	r.Holders = slices.Compact(r.Holders)
	return remaining
}

func (p *claimPlan) getRequestName(requestIndex int) RequestName {
	return RequestName{p.formatClaim(p.requests[requestIndex].claimIndex), p.requests[requestIndex].name}
}

// countAndRemoveRejected adds the number of devices that are not in passedMask to *rejectedCount, and
// returns the others.
func countAndRemoveRejected(deviceMask, passedMask uint64, rejectedCount *int) uint64 {
	*rejectedCount += bits.OnesCount64(deviceMask &^ passedMask)
	return deviceMask & passedMask
}

// countAndRemoveNeverUsable counts the devices of word wordIndex that o could not use on an idle node,
// and returns the others.
func (x *deviceRejectionReporter) countAndRemoveNeverUsable(r *RequestReport, o *optionState, wordIndex int) uint64 {
	filter, word := &x.search.filter, &x.search.devices.words[wordIndex]
	deviceMask, _ := filter.filterByNode(word, word.flagMasks.all)
	r.Seen += bits.OnesCount64(deviceMask)
	for i, selector := range o.spec.selectors {
		rejectedCount := &r.NotInClass
		if index := i - len(o.spec.class.Spec.Selectors); index >= 0 {
			rejectedCount = &r.Selectors[index].Refused
		}
		passed, _ := filter.filterBySelector(selector, word, deviceMask)
		deviceMask = countAndRemoveRejected(deviceMask, passed, rejectedCount)
	}
	if x.search.control.config.features.ConsumableCapacity {
		passed, _ := filter.filterByTotalCapacity(o, wordIndex, deviceMask)
		deviceMask = countAndRemoveRejected(deviceMask, passed, &r.TooSmall)
	}
	var rejectedByCounters uint64
	if !o.spec.hasAdminAccess {
		rejectedByCounters = word.flagMasks.violatesConsumptionPolicy &^ (word.flagMasks.shareable & word.usage.shared)
	}
	for bit := range bitset.IterateBits(deviceMask & word.flagMasks.hasRequestDependentConsumption) {
		if !filter.getRequestDependentConsumption(o, wordIndex<<6+bit).isSatisfiable() {
			rejectedByCounters |= 1 << bit
		}
	}
	deviceMask = countAndRemoveRejected(deviceMask, ^rejectedByCounters, &r.TooSmall)
	for _, missing := range x.listMissingFeatures(word) {
		if deviceMask&missing.affectedDeviceMask != 0 && !slices.Contains(r.FeaturesOff, missing.gate) {
			r.FeaturesOff = append(r.FeaturesOff, missing.gate)
		}
		deviceMask = countAndRemoveRejected(deviceMask, ^missing.affectedDeviceMask, &r.Unsupported)
	}
	return countAndRemoveRejected(deviceMask, filter.filterByTaints(o.spec, word, deviceMask), &r.Tainted)
}

// A missingFeature is a gate that is off, with the devices of one word that need it.
type missingFeature struct {
	gate               string
	affectedDeviceMask uint64
}

func (x *deviceRejectionReporter) listMissingFeatures(word *poolDeviceWord) [3]missingFeature {
	features := &x.search.control.config.features
	missing := [...]missingFeature{{gateBindingConditions, 0}, {gatePartitionableDevices, 0}, {gateOptionalNodeOperations, x.search.filter.getDevicesNeedingMissingFeature(word)}}
	if !features.DeviceBindingAndStatus {
		missing[0].affectedDeviceMask = word.flagMasks.needsBindingFeature
	}
	if !features.PartitionableDevices {
		missing[1].affectedDeviceMask = word.flagMasks.consumesCounters
	}
	return missing
}

// countAndRemoveUnavailable counts the devices of deviceMask, in word wordIndex, that other claims
// make unavailable to o, and returns the others.
func (x *deviceRejectionReporter) countAndRemoveUnavailable(r *RequestReport, o *optionState, wordIndex int, deviceMask uint64) uint64 {
	assignment, word := &x.search.assignment, &x.search.devices.words[wordIndex]
	var inUse, lacksCounters, lacksCapacity uint64
	if !o.spec.hasAdminAccess {
		inUse = deviceMask & (word.usage.exclusive | word.getNonShareableDevicesWithShares())
	}
	for bit := range bitset.IterateBits(deviceMask &^ inUse) {
		if !assignment.hasEnoughCounters(o, wordIndex<<6+bit) {
			lacksCounters |= 1 << bit
		} else if !assignment.hasEnoughCapacity(o, wordIndex<<6+bit) {
			lacksCapacity |= 1 << bit
		}
	}
	if x.holderLookupState != nil {
		record := *x.holderLookupState.pools.Get(word.view.pool.id)
		for bit := range bitset.IterateBits(inUse | lacksCapacity) {
			addClaimsUsingDevice(r, record, word.view.pool.devices[word.wordIndexInPool<<6+bit].name)
		}
		if lacksCounters != 0 {
			x.addCounterConsumingClaims(r, record, word, lacksCounters)
		}
	}
	deviceMask = countAndRemoveRejected(deviceMask, ^inUse, &r.InUse)
	deviceMask = countAndRemoveRejected(deviceMask, ^lacksCounters, &r.NoCounters)
	return countAndRemoveRejected(deviceMask, ^lacksCapacity, &r.NoCapacity)
}

// addCounterConsumingClaims adds the claims that consume a counter set of the devices of
// deviceMask, which are in word, or an overcommitted one, which blocks every counter set of the
// pool.
func (x *deviceRejectionReporter) addCounterConsumingClaims(r *RequestReport, record *poolRecord, word *poolDeviceWord, deviceMask uint64) {
	pool := word.view.pool
	blockingCounterSets := bitset.New(len(pool.counters.sets))
	for bit := range bitset.IterateBits(deviceMask) {
		for _, entry := range pool.devices[word.wordIndexInPool<<6+bit].fixedConsumption {
			blockingCounterSets.Add(entry.setIndex)
		}
	}
	for setIndex := range pool.counters.sets {
		if slices.ContainsFunc(pool.counters.getSetAmounts(setIndex, word.view.usage.counterBalance.remainingAmounts), amount.Amount.IsNegative) {
			blockingCounterSets.Add(setIndex)
		}
	}
	for w, usage := range word.view.usage.words {
		for bit := range bitset.IterateBits(usage.exclusive | usage.shared) {
			device := &pool.devices[w<<6+bit]
			if slices.ContainsFunc(device.fixedConsumption, func(entry counterConsumption) bool { return blockingCounterSets.Has(entry.setIndex) }) {
				addClaimsUsingDevice(r, record, device.name)
			}
		}
	}
	isBlockingCounterSet := func(name dracompat.Name) bool {
		setIndex := pool.counters.findSet(name)
		return setIndex >= 0 && blockingCounterSets.Has(setIndex)
	}
	for name, lastPublishedDevice := range record.findUnpublishedDevices(record.getOrBuildCatalog(x.search.control.config.features), pool) {
		if slices.ContainsFunc(lastPublishedDevice.consumesCounters, func(api dracompat.CounterConsumption) bool { return isBlockingCounterSet(api.CounterSet) }) {
			addClaimsUsingDevice(r, record, name)
		}
	}
	// A recorded amount counts even if its device no longer consumes that counter set.
	for name, device := range record.allocatedDevices.All() {
		if slices.ContainsFunc(device.consumedCounters, func(recordedAmount resultCounterConsumption) bool {
			return isBlockingCounterSet(recordedAmount.counterSetName)
		}) {
			addClaimsUsingDevice(r, record, name)
		}
	}
}

// addClaimsUsingDevice adds the claims that have allocated the named device to r.Holders.
func addClaimsUsingDevice(r *RequestReport, record *poolRecord, name dracompat.Name) {
	if device, ok := record.allocatedDevices.Get(name); ok {
		for _, result := range device.exclusiveResults {
			r.Holders = append(r.Holders, result.claim.name)
		}
		for result := range device.sharedResults.All() {
			r.Holders = append(r.Holders, result.claim.name)
		}
	}
}

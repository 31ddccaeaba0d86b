package allocator

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
)

// A deviceFilter applies the tests of an option that do not depend on other picks,
// and records the results in its optionState.
type deviceFilter struct {
	control    *searchControl
	devices    *nodeDevices
	evaluator  *deviceEvaluator
	plan       *claimPlan
	node       *v1.Node
	shareCache shareCache
}

// tryFilterAndRecordDevices tests some devices of word wordIndex for o. The tests are in Kubernetes'
// order, so a device fails only where it would there. A failure is only recorded:
// it becomes an error when the search reaches the device. It returns
// false if the search was stopped.
func (f *deviceFilter) tryFilterAndRecordDevices(o *optionState, wordIndex int, deviceMask uint64) bool {
	word, features := &f.devices.words[wordIndex], &f.control.config.features
	o.testedDevices[wordIndex] |= deviceMask
	if !features.DeviceBindingAndStatus {
		deviceMask &^= word.flagMasks.needsBindingFeature
	}
	var errorDeviceMask uint64
	for _, selector := range o.spec.selectors {
		deviceMask, errorDeviceMask = f.filterBySelector(selector, word, deviceMask)
		o.alwaysErrorDevices[wordIndex] |= errorDeviceMask
		if deviceMask == 0 {
			return f.control.stopError == nil
		}
	}
	if deviceMask&word.flagMasks.hasOwnNodeSelection != 0 {
		deviceMask, errorDeviceMask = f.filterByNode(word, deviceMask)
		o.alwaysErrorDevices[wordIndex] |= errorDeviceMask
	}
	if deviceMask != 0 && features.ConsumableCapacity && (word.view.pool.alwaysNeedsCapacityFilter || o.spec.capacity.equivalenceID != 0) {
		deviceMask, errorDeviceMask = f.filterByTotalCapacity(o, wordIndex, deviceMask)
		o.alwaysErrorDevices[wordIndex] |= errorDeviceMask
	}
	if deviceMask == 0 {
		return f.control.stopError == nil
	}
	o.matchingDevices[wordIndex] |= deviceMask
	usable := deviceMask
	if deviceMask&(word.flagMasks.consumesCounters|word.flagMasks.skipsNodeOperations) != 0 {
		usable &^= f.getDevicesNeedingMissingFeature(word)
	}
	if !o.spec.hasAdminAccess {
		usable &^= word.getNonShareableDevicesWithShares()
	}
	if deviceMask&(word.flagMasks.hasRequestDependentConsumption|word.flagMasks.hasFixedConsumptionError) != 0 || word.view.usage.fixedConsumptionError != nil {
		usable = f.filterByRequestDependentConsumptionAndMarkErrors(o, wordIndex, deviceMask, usable)
	}
	if usable&word.flagMasks.tainted != 0 || len(word.view.taintRules) > 0 {
		usable = f.filterByTaints(o.spec, word, usable)
	}
	o.devicesPassingAllFilters[wordIndex] |= usable
	return f.control.stopError == nil
}

// filterDevicesForModeAll filters every device for o, which has allocationMode All.
func (f *deviceFilter) filterDevicesForModeAll(o *optionState) error {
	for i := range f.devices.poolViews {
		view := &f.devices.poolViews[i]
		if view.pool.errorMessage != "" {
			return f.plan.wrapOptionError(o.spec, fmt.Errorf("allocationMode is All, but %w", &poolError{view.pool.makeProblemReport(), true}))
		}
		for w := view.firstDeviceNumber >> 6; w < view.firstDeviceNumber>>6+len(view.pool.flagMasksByWord); w++ {
			if !f.tryFilterAndRecordDevices(o, w, f.devices.words[w].flagMasks.all) {
				return f.control.stopError
			}
		}
		if d := o.alwaysErrorDevices.FindFirstMemberFrom(0); d >= 0 {
			return f.getFilterError(o, d)
		}
	}
	return nil
}

// getFilterError returns the error that put device deviceNumber in o.alwaysErrorDevices.
func (f *deviceFilter) getFilterError(o *optionState, deviceNumber int) error {
	view, i := f.devices.locateDevice(deviceNumber)
	pool, spec := view.pool, o.spec
	for n, selector := range spec.selectors {
		err := f.evaluator.evaluateProgram(selector, pool, i).Err
		if err == nil {
			continue
		}
		if f.control.stopIfCancelled() { // The cancellation may have caused err.
			return f.control.stopError
		}
		field := fmt.Sprintf("selectors[%d]", n-len(spec.class.Spec.Selectors))
		if n < len(spec.class.Spec.Selectors) {
			field = fmt.Sprintf("device class %s, selectors[%d]", spec.class.Name, n)
		}
		return f.plan.wrapOptionError(spec, fmt.Errorf("%s on device %s: %w", field, pool.formatDevice(i), err))
	}
	flags := f.devices.words[deviceNumber>>6].flagMasks
	if hasBit(flags.hasOwnNodeSelection, deviceNumber) && pool.deviceScopes[i].selectorError != nil {
		return fmt.Errorf("slice %s: %w", pool.devices[i].slice.Name, pool.deviceScopes[i].selectorError)
	}
	_, err := f.computeShare(spec, pool, i)
	if err == nil && hasBit(flags.hasRequestDependentConsumption, deviceNumber) {
		if err := f.getRequestDependentConsumption(o, deviceNumber).err; err != nil {
			return f.plan.wrapOptionError(spec, err)
		}
	}
	return f.plan.wrapOptionError(spec, fmt.Errorf("device %s: %w", pool.formatDevice(i), cmp.Or(err, errNondeterministicExpression)))
}

// filterBySelector returns the devices of deviceMask that match selector, and those on which it
// fails.
func (f *deviceFilter) filterBySelector(selector *celmemo.Program, word *poolDeviceWord, deviceMask uint64) (passedMask, errorDeviceMask uint64) {
	if deviceMask == 0 {
		return 0, 0
	}
	pool := word.view.pool
	if matches, decided := selector.EvaluateByDriverOnly(dracompat.FormatName(pool.id.driver)); decided {
		if matches {
			return deviceMask, 0
		}
		return 0, 0
	}
	if matches, decided := f.evaluator.evaluateSelectorForPool(selector, pool); decided {
		return deviceMask * convertBoolToBit(matches), 0
	}
	results := &pool.getOrCreateFilterCache(selector.ID).resultMasksByWord[word.wordIndexInPool]
	for bit := range bitset.IterateBits(results.getUntestedDevices(deviceMask)) {
		result := f.evaluator.evaluateProgram(selector, pool, word.wordIndexInPool<<6+bit)
		if f.control.stopIfCancelled() { // The result of an interrupted evaluation is invalid.
			return 0, 0
		}
		results.recordResult(bit, result.Matches, result.Err)
	}
	return deviceMask & results.passedDevices.Load(), deviceMask & results.errorDevices.Load()
}

// filterByNode removes the devices whose own node selection excludes the node.
func (f *deviceFilter) filterByNode(word *poolDeviceWord, deviceMask uint64) (passedMask, errorDeviceMask uint64) {
	for bit := range bitset.IterateBits(deviceMask & word.flagMasks.hasOwnNodeSelection) {
		ok, err := word.view.pool.deviceScopes[word.wordIndexInPool<<6+bit].includesNode(f.node)
		if !ok {
			deviceMask &^= 1 << bit
		}
		if err != nil {
			errorDeviceMask |= 1 << bit
		}
	}
	return deviceMask, errorDeviceMask
}

// getCapacityFilterCache returns the cache of word wordIndex for the capacity requirement of o. The
// pool may evict that cache during the search, so o keeps a reference.
func (f *deviceFilter) getCapacityFilterCache(o *optionState, wordIndex int) *filterCache {
	if o.capacityFilterCacheByWord[wordIndex] == nil {
		o.capacityFilterCacheByWord[wordIndex] = f.devices.words[wordIndex].view.pool.getOrCreateFilterCache(o.spec.capacity.equivalenceID)
	}
	return o.capacityFilterCacheByWord[wordIndex]
}

// filterByTotalCapacity removes the devices, shareable or not, that could not satisfy the
// capacity requirement of o even if they had no share.
func (f *deviceFilter) filterByTotalCapacity(o *optionState, wordIndex int, deviceMask uint64) (passedMask, errorDeviceMask uint64) {
	word, cache := &f.devices.words[wordIndex], f.getCapacityFilterCache(o, wordIndex)
	pool, results := word.view.pool, &cache.resultMasksByWord[word.wordIndexInPool]
	for bit := range bitset.IterateBits(results.getUntestedDevices(deviceMask)) {
		i, shareable := word.wordIndexInPool<<6+bit, hasBit(word.flagMasks.shareable, bit)
		if !shareable && o.spec.capacity.equivalenceID == 0 && dracompat.AreCapacitiesPolicyFreeAndNonNegative(pool.devices[i].api) {
			results.recordResult(bit, true, nil)
			continue
		}
		share, err := f.computeShare(o.spec, pool, i)
		if shareable {
			cache.sharesByDevice[i].Store(share)
		}
		results.recordResult(bit, share != nil, err)
	}
	return deviceMask & results.passedDevices.Load(), deviceMask & results.errorDevices.Load()
}

func (f *deviceFilter) computeShare(spec *requestOption, pool *compiledPool, deviceIndex int) (*capacityShare, error) {
	return f.shareCache.getOrComputeShare(&spec.capacity, pool.devices[deviceIndex].api, pool.id.driver, f.control.config.features.FractionalCapacityRange)
}

// getShare returns what o consumes of device deviceNumber, which must be shareable and in o.matchingDevices.
func (f *deviceFilter) getShare(o *optionState, deviceNumber int) *capacityShare {
	return o.capacityFilterCacheByWord[deviceNumber>>6].sharesByDevice[deviceNumber-f.devices.words[deviceNumber>>6].view.firstDeviceNumber].Load()
}

// getRequestDependentConsumption returns what o consumes of device deviceNumber, which must have a valueFrom.
func (f *deviceFilter) getRequestDependentConsumption(o *optionState, deviceNumber int) *requestDependentConsumption {
	view, i := f.devices.locateDevice(deviceNumber)
	cached := &f.getCapacityFilterCache(o, deviceNumber>>6).requestDependentConsumptionByDevice[i]
	requestDependentResult := cached.Load()
	if requestDependentResult == nil {
		requestDependentResult = computeRequestDependentConsumption(view.pool, i, &o.spec.capacity, f.control.config.features)
		cached.Store(requestDependentResult)
	}
	return requestDependentResult
}

// filterByRequestDependentConsumptionAndMarkErrors returns usableMask without the devices whose valueFrom amounts o can
// never have, and adds those whose counters may cause an error to o.pickDependentErrorDevices. For
// allocationMode All it also removes the former, among the matching devices, from o.matchingDevices.
func (f *deviceFilter) filterByRequestDependentConsumptionAndMarkErrors(o *optionState, wordIndex int, matchingMask, usableMask uint64) uint64 {
	word := &f.devices.words[wordIndex]
	if !o.spec.hasAdminAccess {
		o.pickDependentErrorDevices[wordIndex] |= usableMask & word.flagMasks.hasFixedConsumptionError
		if word.view.usage.fixedConsumptionError != nil {
			o.pickDependentErrorDevices[wordIndex] |= usableMask & word.flagMasks.consumesCounters
		}
	}
	for bit := range bitset.IterateBits(matchingMask & word.flagMasks.hasRequestDependentConsumption) {
		requestDependentResult, deviceMask := f.getRequestDependentConsumption(o, wordIndex<<6+bit), uint64(1)<<bit
		if requestDependentResult.isSatisfiable() {
			continue
		}
		switch {
		case o.spec.isModeAll && f.control.config.features.ConsumableCapacity:
			o.matchingDevices[wordIndex] &^= deviceMask
			o.pickDependentErrorDevices[wordIndex] &^= deviceMask
			if requestDependentResult.err != nil {
				o.alwaysErrorDevices[wordIndex] |= deviceMask
			}
		case requestDependentResult.err != nil:
			o.pickDependentErrorDevices[wordIndex] |= usableMask & deviceMask
		}
		usableMask &^= deviceMask
	}
	return usableMask
}

// getDevicesNeedingMissingFeature returns the devices that need a feature which the cluster
// or the node lacks.
func (f *deviceFilter) getDevicesNeedingMissingFeature(word *poolDeviceWord) (deviceMask uint64) {
	features := &f.control.config.features
	if !features.PartitionableDevices {
		deviceMask = word.flagMasks.consumesCounters
	}
	if word.flagMasks.skipsNodeOperations != 0 &&
		(!features.OptionalNodeOperations || !slices.Contains(f.node.Status.DeclaredFeatures, gateOptionalNodeOperations)) {
		deviceMask |= word.flagMasks.skipsNodeOperations
	}
	return deviceMask
}

// getNonShareableDevicesWithShares returns the devices that an ordinary request cannot
// have because they are no longer shareable but still have a share.
func (word *poolDeviceWord) getNonShareableDevicesWithShares() uint64 {
	if !dracompat.ShareBlocksExclusiveUse {
		return 0
	}
	return word.usage.shared &^ word.flagMasks.shareable
}

// filterByTaints removes the devices with a taint that spec does not tolerate.
func (f *deviceFilter) filterByTaints(spec *requestOption, word *poolDeviceWord, deviceMask uint64) uint64 {
	if !f.control.config.features.DeviceTaints {
		return deviceMask
	}
	pool := word.view.pool
	for bit := range bitset.IterateBits(deviceMask & word.flagMasks.tainted) {
		if slices.ContainsFunc(pool.devices[word.wordIndexInPool<<6+bit].api.Taints, spec.isBlockedByTaint) {
			deviceMask &^= 1 << bit
		}
	}
	for _, rule := range word.view.taintRules {
		switch {
		case !spec.isBlockedByTaint(rule.taint):
		case rule.device == nil:
			return 0
		default:
			if i := pool.findAccessibleDeviceIndex(*rule.device); i>>6 == word.wordIndexInPool {
				deviceMask &^= 1 << (i & 63)
			}
		}
	}
	return deviceMask
}

func (o *requestOption) isBlockedByTaint(taint resourceapi.DeviceTaint) bool {
	if taint.Effect != resourceapi.DeviceTaintEffectNoSchedule && taint.Effect != resourceapi.DeviceTaintEffectNoExecute {
		return false
	}
	return !slices.ContainsFunc(o.tolerations, func(toleration resourceapi.DeviceToleration) bool {
		return resourceclaim.ToleratesTaint(toleration, taint)
	})
}

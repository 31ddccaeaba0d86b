package allocator

import (
	"sync/atomic"

	"github.com/kallot/kallot/internal/scratch"
)

// A filterCache has the results of one selector or capacity requirement for the
// devices of a pool. Concurrent searches fill it.
type filterCache struct {
	poolCompilationCount uint64 // the compiledPool.compilationCount for which the results are valid
	resultMasksByWord    []filterResultMasks
	inlineResultMasks    [1]filterResultMasks // backs resultMasksByWord for a small pool

	// For a capacity requirement, by device index: its share of a shareable device,
	// and its consumption of a device's valueFrom counters.
	sharesByDevice                      []atomic.Pointer[capacityShare]
	requestDependentConsumptionByDevice []atomic.Pointer[requestDependentConsumption]
}

// A filterResultMasks has the results for 64 devices.
type filterResultMasks struct{ passedDevices, rejectedDevices, errorDevices atomic.Uint64 }

// getOrCreateFilterCache returns the cache for the selector or capacity requirement with filterID.
func (p *compiledPool) getOrCreateFilterCache(filterID uint64) *filterCache {
	cache := p.filterCaches.get(filterID)
	if cache != nil && cache.poolCompilationCount == p.compilationCount {
		return cache
	}
	isNew := cache == nil
	if isNew {
		cache = new(filterCache)
		cache.resultMasksByWord = cache.inlineResultMasks[:0]
	}
	cache.poolCompilationCount = p.compilationCount
	cache.resultMasksByWord = scratch.ResizeZeroed(cache.resultMasksByWord, len(p.flagMasksByWord))
	if p.hasShareableDevice {
		cache.sharesByDevice = scratch.Resize(cache.sharesByDevice, p.accessibleDeviceCount)
	}
	if p.mayUseSharedConsumableCapacity {
		cache.requestDependentConsumptionByDevice = scratch.ResizeZeroed(cache.requestDependentConsumptionByDevice, p.accessibleDeviceCount)
	}
	if isNew {
		p.filterCaches.put(filterID, cache)
	}
	return cache
}

// getUntestedDevices returns the devices of deviceMask that have no result yet.
func (w *filterResultMasks) getUntestedDevices(deviceMask uint64) uint64 {
	return deviceMask &^ (w.passedDevices.Load() | w.rejectedDevices.Load() | w.errorDevices.Load())
}

func (w *filterResultMasks) recordResult(bit int, passed bool, err error) {
	switch {
	case err != nil:
		w.errorDevices.Or(1 << bit)
	case passed:
		w.passedDevices.Or(1 << bit)
	default:
		w.rejectedDevices.Or(1 << bit)
	}
}

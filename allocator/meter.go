package allocator

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"unique"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// Amounts maps keys that the caller defines to amounts, which are not negative.
type Amounts = map[v1.ResourceName]int64

// A DeviceUse is a candidate for one allocation result.
type DeviceUse struct {
	// Class is the class of the request or subrequest.
	Class  *resourceapi.DeviceClass
	Device DeviceInfo
	// Result has the consumedCapacity and consumedCounters that the result would
	// have. Its request, tolerations and shareID are empty.
	Result resourceapi.DeviceRequestAllocationResult
}

// A Cost is what one allocation result counts toward a [CostLimit].
type Cost struct {
	// PerResult counts for every result.
	PerResult Amounts
	// PerDevice counts once for a shareable device, however many results it has.
	PerDevice Amounts
}

// A CostMeter computes the [Cost] of allocation results. An Inventory caches costs by
// CostMeter, so keep one for all pods.
type CostMeter struct {
	measure func(DeviceUse) (Cost, error)
	// lastInternedCost lets devices with equal costs share memory.
	lastInternedCost atomic.Pointer[deviceCost]
}

// NewCostMeter returns a CostMeter that calls measure, which must be a pure function and safe
// for concurrent use. It is not called for admin access, which costs nothing.
func NewCostMeter(measure func(DeviceUse) (Cost, error)) *CostMeter {
	return &CostMeter{measure: measure}
}

// validate returns an error whose text follows the name of the argument m.
func (m *CostMeter) validate() error {
	switch {
	case m == nil:
		return errors.New("is nil")
	case m.measure == nil:
		return errors.New("has no measure function: pass one to NewCostMeter")
	}
	return nil
}

// An amountKey is an interned key of Amounts.
type amountKey = unique.Handle[v1.ResourceName]

type keyedAmount struct {
	key   amountKey
	value int64
}

// parseAmounts returns amounts sorted by key, or an error that names field.
func parseAmounts(field string, amounts Amounts) (list []keyedAmount, err error) {
	if len(amounts) == 0 { // Sorting allocates, even for no keys.
		return nil, nil
	}
	list = make([]keyedAmount, 0, len(amounts))
	for _, key := range slices.Sorted(maps.Keys(amounts)) {
		if amounts[key] < 0 {
			return nil, fmt.Errorf("%s[%s] is negative: %d", field, key, amounts[key])
		}
		list = append(list, keyedAmount{unique.Make(key), amounts[key]})
	}
	return list, nil
}

func findAmount(list []keyedAmount, key amountKey) int64 {
	for i := range list {
		if list[i].key == key {
			return list[i].value
		}
	}
	return 0
}

// A deviceCost is a validated Cost. It is immutable.
type deviceCost struct {
	perResult, perDevice []keyedAmount
	deviceID             string // set if perDevice is not empty
}

var zeroCost = new(deviceCost)

// A costCacheKey has everything but the device that a cost depends on.
type costCacheKey struct {
	meter                 *CostMeter
	class                 *resourceapi.DeviceClass
	capacityRequirementID uint64
}

// A costCache has the costs of a pool's devices, each computed on first use.
type costCache struct {
	costs             []atomic.Pointer[deviceCost]
	inlineCostStorage [8]atomic.Pointer[deviceCost] // backs a small pool, which saves a cache miss
}

// getCostOrStopSearch returns the cost for o of device deviceNumber, which must be in
// o.matchingDevices. After an error it stops the search and returns zeroCost.
func (m *CostMeter) getCostOrStopSearch(s *nodeSearch, o *optionState, deviceNumber int) *deviceCost {
	if o.spec.hasAdminAccess {
		return zeroCost
	}
	view, i := s.devices.locateDevice(deviceNumber)
	key := costCacheKey{m, o.spec.class, o.spec.capacity.equivalenceID}
	cache := view.pool.costCaches.get(key)
	if cache == nil {
		cache = new(costCache)
		cache.costs = slices.Grow(cache.inlineCostStorage[:0], view.pool.accessibleDeviceCount)[:view.pool.accessibleDeviceCount]
		view.pool.costCaches.put(key, cache)
	}
	if cost := cache.costs[i].Load(); cost != nil {
		return cost
	}
	use := DeviceUse{Class: o.spec.class, Device: s.control.config.describeDevice(view.pool.id, view.pool.devices[i].api)}
	fillDeviceResult(&use.Result, s, devicePick{option: o, deviceNumber: deviceNumber})
	use.Result.Request = ""
	use.Result.Tolerations = nil
	use.Result.ShareID = nil
	cost, err := m.computeCost(use)
	if err != nil {
		s.control.stopWithError(s.plan.wrapOptionError(o.spec, fmt.Errorf("cost of device %s: %w", use.Device, err)))
		return zeroCost
	}
	cache.costs[i].Store(cost)
	return cost
}

func (m *CostMeter) computeCost(use DeviceUse) (*deviceCost, error) {
	measured, err := m.measure(use)
	if err != nil {
		return nil, err
	}
	cost := new(deviceCost)
	cost.perResult, err = parseAmounts("PerResult", measured.PerResult)
	if err != nil {
		return nil, err
	}
	cost.perDevice, err = parseAmounts("PerDevice", measured.PerDevice)
	switch last := m.lastInternedCost.Load(); {
	case err != nil:
		return nil, err
	case len(cost.perDevice) > 0:
		cost.deviceID = use.Device.String()
	case last != nil && slices.Equal(last.perResult, cost.perResult):
		return last, nil
	default:
		m.lastInternedCost.Store(cost)
	}
	return cost, nil
}

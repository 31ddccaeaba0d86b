package allocator

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
)

// CounterQuantities maps the name of a counter set, and then of a counter, to a quantity.
type CounterQuantities map[string]map[string]resource.Quantity

// DeviceInfo describes a published device in the same form on every Kubernetes minor.
// It is for reading only.
type DeviceInfo struct {
	Driver, Pool, Name string
	// Shareable is allowMultipleAllocations, or false while that feature is off.
	Shareable bool
	// Capacity has the totals, by the names that the slice uses.
	Capacity map[resourceapi.QualifiedName]resource.Quantity
	// ConsumesCounters has the fixed amounts of consumesCounters, and 0 for a valueFrom.
	ConsumesCounters CounterQuantities

	api      *dracompat.Device
	memo     *celmemo.Memo
	celCache *cel.Cache
}

func (c *engineConfig) describeDevice(pool poolID, api *dracompat.Device) DeviceInfo {
	info := DeviceInfo{
		Driver: dracompat.FormatName(pool.driver), Pool: dracompat.FormatName(pool.name), Name: dracompat.FormatName(api.Name),
		Shareable: c.features.ConsumableCapacity && ptr.Deref(api.AllowMultipleAllocations, false),
		Capacity:  map[resourceapi.QualifiedName]resource.Quantity{}, ConsumesCounters: CounterQuantities{},
		api: api, memo: c.sharedCache.memo, celCache: c.celCache,
	}
	for _, capacity := range dracompat.AppendCapacities(nil, api) {
		info.Capacity[dracompat.FormatCapacityNameAsInSlice(&capacity)] = capacity.Value
	}
	for _, consumption := range api.ConsumesCounters {
		counters := map[string]resource.Quantity{}
		for name, requirement := range consumption.Counters {
			counters[name] = ptr.Deref(dracompat.GetFixedAmount(&requirement), resource.Quantity{})
		}
		info.ConsumesCounters[dracompat.FormatName(consumption.CounterSet)] = counters
	}
	return info
}

// String returns "driver/pool/name", which is unique in a cluster.
func (d DeviceInfo) String() string { return d.Driver + "/" + d.Pool + "/" + d.Name }

// MatchesSelector evaluates a CEL device selector for the device. It returns an error
// if d is not from an Inventory.
func (d DeviceInfo) MatchesSelector(expression string) (bool, error) {
	if d.api == nil {
		return false, fmt.Errorf("device %s is not published", d)
	}
	evaluator := celmemo.Evaluator{Memo: d.memo, CompilationCache: d.celCache}
	wellFormed := dracompat.UnsupportedAttributeFailsSelectorOnlyWhenRead || celmemo.HasWellFormedAttributes(d.api)
	result := evaluator.Evaluate(context.Background(), d.memo.GetOrCreateProgram(celmemo.SelectorSource, expression), d.Driver, d.api, wellFormed)
	return result.Matches, result.Err
}

// matchesClass evaluates the selectors of class in order, until one is false or has an error.
func (d DeviceInfo) matchesClass(class *resourceapi.DeviceClass) (bool, error) {
	for _, selector := range class.Spec.Selectors {
		if matches, err := d.MatchesSelector(selector.CEL.Expression); !matches || err != nil {
			return false, err
		}
	}
	return true, nil
}

// IsPoolRejectedByClass reports whether the named class exists and rejects every device of every
// generation of pool without an error. No result for a request of that class then depends on the
// allocations in pool. It returns true if pool has no slice.
func (inv *Inventory) IsPoolRejectedByClass(pool PoolName, className string) bool {
	catalog, classes := inv.findCatalogAndClasses(makePoolID(pool.Driver, pool.Pool))
	if catalog == nil {
		return true
	}
	class, exists := classes.byName.Get(className)
	if !exists {
		return false
	}
	config := &inv.engine.config
	for _, slice := range catalog.slices {
		for i := range slice.Spec.Devices {
			device := DeviceInfo{Driver: pool.Driver, api: &slice.Spec.Devices[i], memo: config.sharedCache.memo, celCache: config.celCache}
			if matches, err := device.matchesClass(class); matches || err != nil {
				return false
			}
		}
	}
	return true
}

// FindDevice returns the named device, from the newest generation that publishes it.
func (inv *Inventory) FindDevice(driver, pool, name string) (DeviceInfo, bool) {
	id, deviceName := makePoolID(driver, pool), dracompat.MakeName(name)
	catalog, _ := inv.findCatalogAndClasses(id)
	if catalog == nil {
		return DeviceInfo{}, false
	}
	if len(catalog.slices) > maxUnindexedSlices {
		if compiled := catalog.getPoolUpToGeneration(math.MaxInt64); compiled != nil {
			if i := compiled.findAccessibleDeviceIndex(deviceName); i >= 0 && i < compiled.accessibleDeviceCount {
				return inv.engine.config.describeDevice(id, compiled.devices[i].api), true
			}
		}
	}
	var found *dracompat.Device
	var generation int64
	for _, slice := range catalog.slices {
		for i := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[i]; device.Name == deviceName && (found == nil || slice.Spec.Pool.Generation > generation) {
				found, generation = device, slice.Spec.Pool.Generation
			}
		}
	}
	if found == nil {
		return DeviceInfo{}, false
	}
	return inv.engine.config.describeDevice(id, found), true
}

// findCatalogAndClasses returns the slices of a pool, or nil if it has none, and the current classes.
func (inv *Inventory) findCatalogAndClasses(id poolID) (*sliceCatalog, *classSet) {
	inv.mutex.RLock()
	defer inv.mutex.RUnlock()
	record := inv.state.pools.Get(id)
	if record == nil || (*record).slicesByName.Len() == 0 {
		return nil, nil
	}
	return (*record).getOrBuildCatalog(inv.engine.config.features), inv.state.classes
}

// A PoolName identifies a resource pool.
type PoolName struct{ Driver, Pool string }

// String returns "driver/pool".
func (n PoolName) String() string { return n.Driver + "/" + n.Pool }

// PoolInfo describes a resource pool.
type PoolInfo struct {
	// Slices has the names of its slices, of all generations.
	Slices []string
	// Node is the node that every slice names, or empty.
	Node string
	// Devices and SharedCounters are those of the newest generation. They are empty
	// if it is incomplete or invalid.
	Devices        []ClassifiedDevice
	SharedCounters CounterQuantities
}

// A ClassifiedDevice is a device with the classes that select it, sorted by name.
type ClassifiedDevice struct {
	DeviceInfo
	Classes []*resourceapi.DeviceClass
}

// ListPools returns the sorted names of the pools that have a slice.
func (inv *Inventory) ListPools() (names []PoolName) {
	inv.mutex.RLock()
	defer inv.mutex.RUnlock()
	for id, slot := range inv.state.pools.IterateKeysAndSlots() {
		if inv.state.getPool(int32(slot)).slicesByName.Len() > 0 {
			names = append(names, PoolName{dracompat.FormatName(id.driver), dracompat.FormatName(id.name)})
		}
	}
	slices.SortFunc(names, func(a, b PoolName) int { return strings.Compare(a.String(), b.String()) })
	return names
}

// DescribePool returns the named pool, or the zero PoolInfo if it has no slice.
func (inv *Inventory) DescribePool(name PoolName) (info PoolInfo) {
	id := makePoolID(name.Driver, name.Pool)
	catalog, classes := inv.findCatalogAndClasses(id)
	if catalog == nil {
		return info
	}
	info.Node = getNodeName(catalog.slices[0])
	for _, slice := range catalog.slices {
		info.Slices = append(info.Slices, slice.Name)
		if getNodeName(slice) != info.Node {
			info.Node = ""
		}
	}
	pool := catalog.getPoolUpToGeneration(math.MaxInt64)
	if pool == nil {
		return info
	}
	for i := range pool.accessibleDeviceCount {
		device := ClassifiedDevice{DeviceInfo: inv.engine.config.describeDevice(id, pool.devices[i].api)}
		for _, class := range classes.byName.All() {
			if matches, _ := device.matchesClass(class); matches { // An error is no match.
				device.Classes = append(device.Classes, class)
			}
		}
		slices.SortFunc(device.Classes, func(a, b *resourceapi.DeviceClass) int { return strings.Compare(a.Name, b.Name) })
		info.Devices = append(info.Devices, device)
	}
	info.SharedCounters = CounterQuantities{}
	for i := range pool.counters.sets {
		set, totals := pool.counters.sets[i].api, map[string]resource.Quantity{}
		for counterName, counter := range set.Counters {
			totals[counterName] = counter.Value
		}
		info.SharedCounters[dracompat.FormatName(set.Name)] = totals
	}
	return info
}

package allocator

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/scratch"
)

// The feature gates that messages name.
const (
	gateBindingConditions        = "DRADeviceBindingConditions"
	gateCompatibilityGroups      = "DRADeviceCompatibilityGroups"
	gateConsumableCapacity       = "DRAConsumableCapacity"
	gateOptionalNodeOperations   = "DRAOptionalNodeOperations"
	gatePartitionableDevices     = "DRAPartitionableDevices"
	gateSharedConsumableCapacity = "DRASharedConsumableCapacity"
)

var hashSeed = maphash.MakeSeed()

type poolID struct{ driver, name dracompat.Name }

func makePoolID(driver, name string) poolID {
	return poolID{dracompat.MakeName(driver), dracompat.MakeName(name)}
}

func getPoolID(slice *dracompat.Slice) poolID { return poolID{slice.Spec.Driver, slice.Spec.Pool.Name} }

func comparePoolIDs(a, b poolID) int {
	if a.driver != b.driver {
		return strings.Compare(dracompat.FormatName(a.driver), dracompat.FormatName(b.driver))
	}
	return strings.Compare(dracompat.FormatName(a.name), dracompat.FormatName(b.name))
}

func (id poolID) String() string {
	return dracompat.FormatName(id.driver) + "/" + dracompat.FormatName(id.name)
}

func (id poolID) makeReport(problem PoolProblem, detail string) PoolReport {
	return PoolReport{dracompat.FormatName(id.driver), dracompat.FormatName(id.name), problem, detail}
}

// A compiledPool is the devices of one resource pool that a node can access, in
// the order in which Kubernetes tries them. It has no allocation state. Once
// compiled it does not change, apart from caches that are safe for concurrent use.
type compiledPool struct {
	// The fields that every search reads come first, to touch few cache lines.
	flagMasksByWord []deviceFlagMasks // for each 64 devices
	filterCaches    boundedFIFOCache[uint64, filterCache]
	costCaches      boundedFIFOCache[costCacheKey, costCache] // only if isRetainedAcrossSearches
	// compilationCount counts compilations, and so invalidates the caches of a scratch pool.
	compilationCount         uint64
	isRetainedAcrossSearches bool // not a scratch pool
	hasBindingConditions     bool
	hasShareableDevice       bool
	hasTaints                bool
	// isSolutionCacheable is set if isRetainedAcrossSearches is set and no device test reads the node object.
	isSolutionCacheable bool
	// alwaysNeedsCapacityFilter is false if every device satisfies a request without capacity requirements.
	alwaysNeedsCapacityFilter bool
	isNodeLocal               bool // its slices name the node, so results are for that node alone
	id                        poolID
	// devices continues past accessibleDeviceCount with other nodes' devices that consume counters.
	devices               []poolDevice
	accessibleDeviceCount int // that the node can use
	inlineFlagMasks       [1]deviceFlagMasks
	counters              poolCounters
	attributeColumns      boundedFIFOCache[attributeColumnKey, attributeColumn]
	// commonValuesIDByReadSet has, by read set, the values that all devices share. Only if isRetainedAcrossSearches.
	commonValuesIDByReadSet boundedFIFOCache[celmemo.ReadSetOrValuesID, celmemo.ReadSetOrValuesID]

	// A pool that is outdated for the node or has an errorMessage has no devices.
	isOutdatedForNode bool // no slice of the newest generation is visible to the node
	isIncomplete      bool
	errorMessage      string // what is missing or invalid
	// mayUseSharedConsumableCapacity is false only if no slice has a valueFrom or consumptionPolicy.
	mayUseSharedConsumableCapacity bool

	generation      int64
	deviceNameIndex intern.Index
	deviceScopes    []nodeScope // by device index; valid only for devices with hasOwnNodeSelection
}

type poolDevice struct {
	name  dracompat.Name
	api   *dracompat.Device
	slice *dracompat.Slice
	// fixedConsumption has the fixed amounts, with one entry for each of api.ConsumesCounters.
	fixedConsumption []counterConsumption
}

// deviceFlagMasks has one bit for each of 64 devices.
type deviceFlagMasks struct {
	all                            uint64
	shareable                      uint64
	consumesCounters               uint64
	tainted                        uint64
	needsBindingFeature            uint64 // needs the feature DeviceBindingAndStatus
	skipsNodeOperations            uint64
	hasOwnNodeSelection            uint64
	hasOptionalResultFields        uint64 // has more than its name to copy into a result
	hasRequestDependentConsumption uint64
	// A fixed counter amount of a violatesConsumptionPolicy device breaks its consumptionPolicy.
	// For a hasFixedConsumptionError device, one cannot be computed.
	violatesConsumptionPolicy, hasFixedConsumptionError uint64
	// hasKnownWellFormedAttributes is set once evaluateProgram has verified that the device's
	// attributes are well-formed.
	hasKnownWellFormedAttributes atomic.Uint64
}

func (p *compiledPool) isInvalid() bool { return p.errorMessage != "" && !p.isIncomplete }

func (p *compiledPool) isShareable(deviceIndex int) bool {
	return deviceIndex < p.accessibleDeviceCount && hasBit(p.flagMasksByWord[deviceIndex>>6].shareable, deviceIndex)
}

// makeProblemReport describes a pool that has a problem.
func (p *compiledPool) makeProblemReport() PoolReport {
	if p.isIncomplete {
		return p.id.makeReport(PoolIncomplete, p.errorMessage)
	}
	return p.id.makeReport(PoolInvalid, p.errorMessage)
}

func (p *compiledPool) formatDevice(deviceIndex int) string {
	return p.id.String() + "/" + dracompat.FormatName(p.devices[deviceIndex].name)
}

// findAccessibleDeviceIndex returns the index of the named device among those that the node can use, or -1.
func (p *compiledPool) findAccessibleDeviceIndex(name dracompat.Name) int {
	return p.deviceNameIndex.Find(dracompat.HashName(hashSeed, name), func(i int) bool { return p.devices[i].name == name })
}

// compileSlices builds the pool from the slices that are visible to a node, which
// it reorders. If they are not the whole pool, it consults summarizer.
func (p *compiledPool) compileSlices(features Features, visibleSlices []*dracompat.Slice, summarizer poolSummarizer) {
	p.compilationCount++
	p.isOutdatedForNode = len(visibleSlices) == 0
	p.isIncomplete = false
	p.errorMessage = ""
	p.mayUseSharedConsumableCapacity = false
	p.clearDevices()
	if p.isOutdatedForNode {
		return
	}
	p.id = getPoolID(visibleSlices[0])
	visibleSlices = sortAndKeepNewestSlices(visibleSlices)
	p.generation = visibleSlices[0].Spec.Pool.Generation
	var otherNodeCounterSlices []*dracompat.Slice
	actualCount, expectedCount := len(visibleSlices), visibleSlices[0].Spec.Pool.ResourceSliceCount
	err := validateSliceCounts(visibleSlices, expectedCount)
	if err == nil && int64(actualCount) != expectedCount {
		summary := summarizer.getPoolSummary(p.id)
		if summary.generation > p.generation {
			p.isOutdatedForNode = true
			return
		}
		actualCount = len(summary.newestGenerationSlices)
		otherNodeCounterSlices = summary.getSlicesUsingCountersExcept(visibleSlices)
		err = validateSliceCounts(summary.slicesWithDistinctSliceCounts, expectedCount)
	}
	if err == nil && int64(actualCount) != expectedCount {
		p.isIncomplete = true
		err = fmt.Errorf("it has %d of %d slices", actualCount, expectedCount)
	}
	if err == nil {
		err = p.addSlices(features, visibleSlices, otherNodeCounterSlices)
	}
	if err != nil {
		p.errorMessage = err.Error()
		p.clearDevices()
	}
}

// sortAndKeepNewestSlices sorts members by descending generation and then by name, and
// returns those of the newest generation.
func sortAndKeepNewestSlices(members []*dracompat.Slice) []*dracompat.Slice {
	if len(members) == 1 {
		return members
	}
	slices.SortStableFunc(members, func(a, b *dracompat.Slice) int {
		return cmp.Or(cmp.Compare(b.Spec.Pool.Generation, a.Spec.Pool.Generation), strings.Compare(a.Name, b.Name))
	})
	count := len(members)
	for members[count-1].Spec.Pool.Generation != members[0].Spec.Pool.Generation {
		count--
	}
	return members[:count]
}

func (p *compiledPool) clearDevices() {
	p.accessibleDeviceCount = 0
	p.hasBindingConditions = false
	p.hasShareableDevice = false
	p.hasTaints = false
	p.isSolutionCacheable = p.isRetainedAcrossSearches
	p.alwaysNeedsCapacityFilter = false
	p.isNodeLocal = true
	if p.flagMasksByWord == nil {
		p.flagMasksByWord = p.inlineFlagMasks[:]
	}
	p.devices = p.devices[:0]
	p.flagMasksByWord = p.flagMasksByWord[:0]
	p.deviceScopes = p.deviceScopes[:0]
	p.deviceNameIndex.Reset()
	p.counters.clearSets()
}

func validateSliceCounts(members []*dracompat.Slice, expected int64) error {
	for _, slice := range members {
		if count := slice.Spec.Pool.ResourceSliceCount; count != expected {
			return fmt.Errorf("slice %s has resourceSliceCount %d, but another has %d", slice.Name, count, expected)
		}
	}
	return nil
}

// addSlices adds the counter sets and devices of a complete pool.
func (p *compiledPool) addSlices(features Features, visibleSlices, otherNodeCounterSlices []*dracompat.Slice) error {
	maxDevices := 0
	for _, slice := range visibleSlices {
		maxDevices += len(slice.Spec.Devices)
	}
	p.devices = slices.Grow(p.devices, maxDevices)
	p.flagMasksByWord = scratch.ResizeZeroed(p.flagMasksByWord, bitset.CountWords(maxDevices))
	usesCounters := len(otherNodeCounterSlices) > 0
	for _, slice := range visibleSlices {
		if features.PartitionableDevices && len(slice.Spec.SharedCounters) > 0 {
			// Kubernetes ignores the devices of a slice that has counter sets.
			p.mayUseSharedConsumableCapacity = p.mayUseSharedConsumableCapacity || len(slice.Spec.Devices) > 0
			usesCounters = true
		} else if err := p.addDevices(features, slice); err != nil {
			return err
		}
	}
	p.flagMasksByWord = p.flagMasksByWord[:bitset.CountWords(p.accessibleDeviceCount)]
	for w := range p.flagMasksByWord {
		usesCounters = usesCounters || p.flagMasksByWord[w].consumesCounters != 0
	}
	if !features.PartitionableDevices || !usesCounters {
		return nil
	}
	for _, slice := range otherNodeCounterSlices {
		for i := range slice.Spec.Devices {
			if api := &slice.Spec.Devices[i]; len(api.ConsumesCounters) > 0 && len(slice.Spec.SharedCounters) == 0 {
				p.devices = append(p.devices, poolDevice{name: api.Name, api: api, slice: slice})
			}
		}
	}
	return p.compileCounters(features, visibleSlices, otherNodeCounterSlices)
}

func (p *compiledPool) addDevices(features Features, slice *dracompat.Slice) error {
	spec := &slice.Spec
	hasPerDeviceNodeSelection := ptr.Deref(spec.PerDeviceNodeSelection, false)
	p.isNodeLocal = p.isNodeLocal && (len(spec.Devices) == 0 || spec.NodeName != nil && !hasPerDeviceNodeSelection)
	hasSliceFlags := hasPerDeviceNodeSelection || spec.SkipNodeOperations != nil
	start := len(p.devices)
	p.devices = p.devices[:start+len(spec.Devices)]
	p.accessibleDeviceCount = len(p.devices)
	for i := range spec.Devices {
		api, index := &spec.Devices[i], start+i
		hasSameName := func(other int) bool { return p.devices[other].name == api.Name }
		if _, added := p.deviceNameIndex.Add(dracompat.HashName(hashSeed, api.Name), hasSameName); !added {
			return fmt.Errorf("slice %s repeats the device name %s", slice.Name, api.Name)
		}
		p.devices[index] = poolDevice{name: api.Name, api: api, slice: slice}
		flags, bit := &p.flagMasksByWord[index>>6], uint64(1)<<(index&63)
		flags.all |= bit
		if len(api.ConsumesCounters) > 0 {
			flags.consumesCounters |= bit
		}
		// A scratch pool leaves the capacities unread until the search reaches the device.
		if !p.alwaysNeedsCapacityFilter && dracompat.MayHaveCapacity(api) {
			p.alwaysNeedsCapacityFilter = !p.isRetainedAcrossSearches || !dracompat.AreCapacitiesPolicyFreeAndNonNegative(api)
		}
		if hasSliceFlags || api.AllowMultipleAllocations != nil || api.Taints != nil ||
			api.BindingConditions != nil || api.BindingFailureConditions != nil || dracompat.BindsToNode(api) {
			p.setUncommonDeviceFlags(&features, index)
		}
	}
	return nil
}

// setUncommonDeviceFlags sets the flags of device deviceIndex that most devices lack.
func (p *compiledPool) setUncommonDeviceFlags(features *Features, deviceIndex int) {
	api, spec := p.devices[deviceIndex].api, &p.devices[deviceIndex].slice.Spec
	flags, bit := &p.flagMasksByWord[deviceIndex>>6], uint64(1)<<(deviceIndex&63)
	if features.ConsumableCapacity && ptr.Deref(api.AllowMultipleAllocations, false) {
		flags.shareable |= bit
		p.hasShareableDevice = true
		p.alwaysNeedsCapacityFilter = true
	}
	if len(api.Taints) > 0 {
		flags.tainted |= bit
		p.hasTaints = true
	}
	if len(api.BindingConditions) > 0 || dracompat.BindsToNodeNeedsBindingFeature && dracompat.BindsToNode(api) {
		flags.needsBindingFeature |= bit
	}
	if api.BindingConditions != nil && (features.DeviceBindingAndStatus || !dracompat.TryingBindingPoolsLastNeedsBindingFeature) {
		p.hasBindingConditions = true
	}
	if api.BindingConditions != nil || api.BindingFailureConditions != nil || spec.SkipNodeOperations != nil {
		flags.hasOptionalResultFields |= bit
	}
	if len(spec.SkipNodeOperations) > 0 {
		flags.skipsNodeOperations |= bit
		p.isSolutionCacheable = false
	}
	if ptr.Deref(spec.PerDeviceNodeSelection, false) {
		flags.hasOwnNodeSelection |= bit
		p.isSolutionCacheable = false
		p.deviceScopes = scratch.Resize(p.deviceScopes, deviceIndex+1)
		p.deviceScopes[deviceIndex] = getDeviceScope(api)
	}
}

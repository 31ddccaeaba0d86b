package allocator

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/quantities"
	"github.com/kallot/kallot/internal/scratch"
)

// poolCounters has the counter sets of a pool.
type poolCounters struct {
	sets          []counterSet
	setNameIndex  intern.Index
	counterTotals []amount.Amount // of all sets, concatenated
	// fixedConsumptionErrorByDevice has, by device index, why a fixed amount cannot be computed.
	fixedConsumptionErrorByDevice map[int]error

	// Storage for poolDevice.fixedConsumption.
	consumptionStorage    []counterConsumption
	consumedAmountStorage []amount.Consumption
}

type counterSet struct {
	api          *dracompat.CounterSet
	counterNames []string // of the counters, sorted so that equal sets have equal layouts
	// probableCounterIndexByHash has the probable index in counterNames for each hashCounterName.
	probableCounterIndexByHash [counterNameHashBucketCount]uint8
	hasConsumptionPolicy       bool     // some counter has a consumptionPolicy
	firstCounterIndex          int      // of its counters in poolCounters.counterTotals
	compatibilityGroups        []string // compatibility group i is bit i+1 of a compatibilityGroupMask
}

// A counterConsumption is what one allocation of a device consumes of one counter set.
type counterConsumption struct {
	setIndex            int
	compatibilityGroups compatibilityGroupMask
	consumedAmounts     []amount.Consumption // sorted by index within the set; zero amounts are omitted
}

// A compatibilityGroupMask is a set of compatibility groups. Devices may share a counter set
// while one group is common to all of them. Declaring no group counts as a group.
type compatibilityGroupMask uint64

const (
	undeclaredCompatibilityGroup compatibilityGroupMask = 1
	anyCompatibilityGroup                               = ^compatibilityGroupMask(0)
)

// fixedConsumptionStatus has what compiling the fixed amounts of one device found.
type fixedConsumptionStatus struct {
	hasRequestDependentConsumption, violatesConsumptionPolicy bool
	// err is why an amount cannot be computed. Kubernetes reports it only when it
	// needs that amount, so it does not make the pool invalid.
	err error
}

// errNoCounterValue is for input on which upstream panics, unless the device is allocated.
var errNoCounterValue = errors.New("neither value nor valueFrom is set")

func (c *poolCounters) clearSets() {
	c.sets = c.sets[:0]
	c.counterTotals = c.counterTotals[:0]
	c.fixedConsumptionErrorByDevice = nil
	c.consumptionStorage = c.consumptionStorage[:0]
	c.consumedAmountStorage = c.consumedAmountStorage[:0]
	c.setNameIndex.Reset()
}

// getSetAmounts returns the part of poolAmounts, a vector of all counters, for the set at setIndex.
func (c *poolCounters) getSetAmounts(setIndex int, poolAmounts []amount.Amount) []amount.Amount {
	return poolAmounts[c.sets[setIndex].firstCounterIndex:][:len(c.sets[setIndex].counterNames)]
}

// findSet returns the index of the named counter set, or -1.
func (c *poolCounters) findSet(name dracompat.Name) int {
	return c.setNameIndex.Find(dracompat.HashName(hashSeed, name), func(setIndex int) bool { return c.sets[setIndex].api.Name == name })
}

// findCounter returns the index of the named counter within set, or -1.
func (set *counterSet) findCounter(name string) int {
	if i := int(set.probableCounterIndexByHash[hashCounterName(name)]); i < len(set.counterNames) && set.counterNames[i] == name {
		return i
	}
	if i, found := slices.BinarySearch(set.counterNames, name); found {
		return i
	}
	return -1
}

const counterNameHashBucketCount = 128

// hashCounterName is a hash of name that is much cheaper than one of all its bytes. Counter
// names mostly differ in their length, their first byte or a numeric suffix.
func hashCounterName(name string) int {
	if len(name) < 2 {
		return 0
	}
	return (len(name)*29 + int(name[0])*7 + int(name[len(name)-2])*10 + int(name[len(name)-1])) % counterNameHashBucketCount
}

// compileCounters adds the counter sets of sliceLists, and sets the consumption of every device.
func (p *compiledPool) compileCounters(features Features, sliceLists ...[]*dracompat.Slice) error {
	c := &p.counters
	for _, list := range sliceLists {
		for _, slice := range list {
			for i := range slice.Spec.SharedCounters {
				if err := c.addSet(&slice.Spec.SharedCounters[i]); err != nil {
					return fmt.Errorf("slice %s: %w", slice.Name, err)
				}
				p.mayUseSharedConsumableCapacity = p.mayUseSharedConsumableCapacity || c.sets[len(c.sets)-1].hasConsumptionPolicy
			}
		}
	}
	consumptionCount, consumedAmountCount := 0, 0
	for i := range p.devices {
		for _, consumption := range p.devices[i].api.ConsumesCounters {
			consumptionCount++
			consumedAmountCount += len(consumption.Counters)
		}
	}
	c.consumptionStorage = slices.Grow(c.consumptionStorage, consumptionCount)
	c.consumedAmountStorage = slices.Grow(c.consumedAmountStorage, consumedAmountCount)
	for i := range p.devices {
		device := &p.devices[i]
		start := len(c.consumptionStorage)
		var status fixedConsumptionStatus
		for j := range device.api.ConsumesCounters {
			if err := c.addConsumption(features, &device.api.ConsumesCounters[j], &status); err != nil {
				return fmt.Errorf("slice %s, device %s: %w", device.slice.Name, device.name, err)
			}
		}
		device.fixedConsumption = c.consumptionStorage[start:]
		if status != (fixedConsumptionStatus{}) {
			p.setConsumptionFlags(i, status)
		}
	}
	return nil
}

func (p *compiledPool) setConsumptionFlags(deviceIndex int, status fixedConsumptionStatus) {
	p.mayUseSharedConsumableCapacity = p.mayUseSharedConsumableCapacity || status.hasRequestDependentConsumption
	if status.err != nil {
		if p.counters.fixedConsumptionErrorByDevice == nil {
			p.counters.fixedConsumptionErrorByDevice = map[int]error{}
		}
		p.counters.fixedConsumptionErrorByDevice[deviceIndex] = fmt.Errorf("device %s: %w", p.formatDevice(deviceIndex), status.err)
	}
	if deviceIndex >= p.accessibleDeviceCount {
		return
	}
	masks, bit := &p.flagMasksByWord[deviceIndex>>6], uint64(1)<<(deviceIndex&63)
	if status.hasRequestDependentConsumption {
		masks.hasRequestDependentConsumption |= bit
	}
	if status.violatesConsumptionPolicy {
		masks.violatesConsumptionPolicy |= bit
	}
	if status.err != nil {
		masks.hasFixedConsumptionError |= bit
	}
}

func (c *poolCounters) addSet(api *dracompat.CounterSet) error {
	hasSameName := func(setIndex int) bool { return c.sets[setIndex].api.Name == api.Name }
	if _, added := c.setNameIndex.Add(dracompat.HashName(hashSeed, api.Name), hasSameName); !added {
		return fmt.Errorf("the counter set name %s is repeated", api.Name)
	}
	set := scratch.AppendReusedElement(&c.sets)
	set.api = api
	set.counterNames = slices.AppendSeq(set.counterNames[:0], maps.Keys(api.Counters))
	set.hasConsumptionPolicy = false
	set.firstCounterIndex = len(c.counterTotals)
	set.compatibilityGroups = set.compatibilityGroups[:0]
	slices.Sort(set.counterNames)
	for i, name := range set.counterNames {
		counter := api.Counters[name]
		total := convertQuantityToAmount(&counter.Value)
		if dracompat.NegativeCounterInvalidatesPool && total.IsNegative() {
			return fmt.Errorf("counter %s of set %s has a negative value, %s", name, api.Name, quantities.Format(counter.Value))
		}
		set.probableCounterIndexByHash[hashCounterName(name)] = uint8(i)
		set.hasConsumptionPolicy = set.hasConsumptionPolicy || dracompat.GetConsumptionPolicy(&counter) != nil
		c.counterTotals = append(c.counterTotals, total)
	}
	return nil
}

func (c *poolCounters) addConsumption(features Features, api *dracompat.CounterConsumption, status *fixedConsumptionStatus) error {
	setIndex := c.findSet(api.CounterSet)
	if setIndex < 0 {
		return fmt.Errorf("there is no counter set %s", api.CounterSet)
	}
	set := &c.sets[setIndex]
	start := len(c.consumedAmountStorage)
	var err error
	c.consumedAmountStorage, err = set.appendFixedConsumedAmounts(c.consumedAmountStorage, features, api.Counters, status)
	if err != nil {
		return err
	}
	for _, name := range api.CompatibilityGroups {
		if !slices.Contains(set.compatibilityGroups, name) {
			set.compatibilityGroups = append(set.compatibilityGroups, name)
		}
	}
	if len(set.compatibilityGroups) > maxCompatibilityGroupsPerCounterSet {
		return fmt.Errorf("counter set %s has more than %d compatibility groups: at least %d",
			set.api.Name, maxCompatibilityGroupsPerCounterSet, len(set.compatibilityGroups))
	}
	c.consumptionStorage = append(c.consumptionStorage, counterConsumption{setIndex, set.getCompatibilityGroupMask(api.CompatibilityGroups), c.consumedAmountStorage[start:]})
	return nil
}

// appendFixedConsumedAmounts appends the valid fixed amounts of requirements, sorted by index,
// and updates status. The error is about the alphabetically first invalid counter.
func (set *counterSet) appendFixedConsumedAmounts(consumedAmounts []amount.Consumption, features Features, requirements map[string]dracompat.CounterRequirement, status *fixedConsumptionStatus) (_ []amount.Consumption, err error) {
	start := len(consumedAmounts)
	var invalidCounterName, unresolvedCounterName string
	for name, requirement := range requirements {
		use := amount.Consumption{Index: set.findCounter(name)}
		value := dracompat.GetFixedAmount(&requirement)
		if value != nil {
			use.Amount = convertQuantityToAmount(value)
		}
		if problem := set.getInvalidConsumptionReason(use, value); problem != "" {
			if err == nil || name < invalidCounterName {
				err = fmt.Errorf("counter %s of set %s %s", name, set.api.Name, problem)
				invalidCounterName = name
			}
			continue
		}
		if _, ok := dracompat.GetSourceCapacityName(&requirement); ok {
			status.hasRequestDependentConsumption = true
			continue
		}
		if set.hasConsumptionPolicy || value == nil {
			quantity, satisfiesPolicy, resolveErr := ResolveCounterConsumption(value, set.api.Counters[name], features)
			if value == nil && !dracompat.IsSharedConsumableCapacityEnabled(features) {
				resolveErr = errNoCounterValue
			}
			if resolveErr != nil && (status.err == nil || name < unresolvedCounterName) {
				status.err = fmt.Errorf("counter %s of set %s: %w", name, set.api.Name, resolveErr)
				unresolvedCounterName = name
			}
			status.violatesConsumptionPolicy = status.violatesConsumptionPolicy || !satisfiesPolicy
			use.Amount = convertQuantityToAmount(&quantity)
		}
		if use.Amount != (amount.Amount{}) {
			consumedAmounts = insertConsumedAmountSorted(consumedAmounts, start, use)
		}
	}
	return consumedAmounts, err
}

// insertConsumedAmountSorted inserts use into consumedAmounts[start:], which is sorted by index.
func insertConsumedAmountSorted(consumedAmounts []amount.Consumption, start int, use amount.Consumption) []amount.Consumption {
	consumedAmounts = append(consumedAmounts, use)
	i := len(consumedAmounts) - 1
	for ; i > start && consumedAmounts[i-1].Index > use.Index; i-- {
		consumedAmounts[i] = consumedAmounts[i-1]
	}
	consumedAmounts[i] = use
	return consumedAmounts
}

// getInvalidConsumptionReason returns why use, which was converted from value, makes the pool invalid, or "".
func (set *counterSet) getInvalidConsumptionReason(use amount.Consumption, value *resource.Quantity) string {
	switch {
	case use.Index < 0:
		return "does not exist"
	case use.Amount.IsNegative():
		return "is consumed in a negative amount, " + quantities.Format(*value)
	case use.Amount == saturatedAmount && areDistinctSaturatedAmounts(*value, set.api.Counters[set.counterNames[use.Index]].Value):
		return fmt.Sprintf("and its consumption, %s, both exceed %g", quantities.Format(*value), maxExactQuantity)
	}
	return ""
}

func (set *counterSet) getCompatibilityGroupMask(groups []string) compatibilityGroupMask {
	if len(groups) == 0 {
		return undeclaredCompatibilityGroup
	}
	var mask compatibilityGroupMask
	for i, name := range set.compatibilityGroups {
		if slices.Contains(groups, name) {
			mask |= undeclaredCompatibilityGroup << (i + 1)
		}
	}
	return mask
}

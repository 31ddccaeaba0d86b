package verify

import (
	"fmt"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// A poolCounterUsage is the consumption of the counter sets of one pool.
type poolCounterUsage struct {
	consumedByCounter map[counterKey]resource.Quantity
	// allocatedCompatibilityGroupsByCounterSet and addedCompatibilityGroupsByCounterSet have, by counter set, the compatibilityGroups
	// of each device of the allocated state and of the checked allocation.
	allocatedCompatibilityGroupsByCounterSet, addedCompatibilityGroupsByCounterSet map[string][][]string
}

type counterKey struct{ set, counter string }

func (u *poolCounterUsage) addConsumptions(consumptions ...dracompat.CounterSetConsumption) {
	for _, consumption := range consumptions {
		for name, amount := range consumption.Counters {
			key := counterKey{consumption.CounterSet, name}
			sum := u.consumedByCounter[key]
			sum.Add(amount)
			u.consumedByCounter[key] = sum
		}
	}
}

// A counterRequirementFilter selects the requirements of a device that resolveCounterAmounts resolves.
type counterRequirementFilter bool

const (
	fixedAmounts            counterRequirementFilter = false
	requestDependentAmounts counterRequirementFilter = true
)

// resolveCounterAmounts returns the amounts of a's device that filter selects, rounded by
// the consumptionPolicy unless the request has admin access. disallowedCounter is a
// counter whose amount violates its policy or exceeds its total, if there is one.
func (v *allocationVerifier) resolveCounterAmounts(a deviceAssignment, filter counterRequirementFilter) (consumptions []dracompat.CounterSetConsumption, disallowedCounter *counterKey, err error) {
	for _, consumption := range a.device.api.ConsumesCounters {
		amounts := map[string]resource.Quantity{}
		for _, name := range slices.Sorted(maps.Keys(consumption.Counters)) {
			requirement := consumption.Counters[name]
			source, isRequestDependent := dracompat.GetSourceCapacityName(&requirement)
			if counterRequirementFilter(isRequestDependent) != filter {
				continue
			}
			requested := dracompat.GetFixedAmount(&requirement)
			if isRequestDependent {
				requested = a.lookupRequestedAmount(source)
			}
			counter := a.device.pool.countersBySetName[consumption.CounterSet][name]
			limit := resourceapi.DeviceCapacity{Value: counter.Value}
			if isNonAdminAccess(a) {
				limit.RequestPolicy = dracompat.GetConsumptionPolicy(&counter)
			}
			amount, allowed, err := capacity.Consumed(requested, limit, v.input.Features.FractionalCapacityRange)
			if err != nil {
				return nil, nil, a.wrapError(fmt.Errorf("counter %q of counter set %q: %w", name, consumption.CounterSet, err))
			}
			amounts[name] = amount
			if !allowed || amount.Cmp(limit.Value) > 0 {
				disallowedCounter = &counterKey{consumption.CounterSet, name}
			}
		}
		if len(amounts) > 0 {
			consumptions = append(consumptions, dracompat.CounterSetConsumption{CounterSet: consumption.CounterSet, Counters: amounts})
		}
	}
	return consumptions, disallowedCounter, nil
}

// resolveAllowedCounterAmounts is resolveCounterAmounts, with a violation for a disallowed amount.
func (v *allocationVerifier) resolveAllowedCounterAmounts(a deviceAssignment, filter counterRequirementFilter) ([]dracompat.CounterSetConsumption, error) {
	consumptions, disallowed, err := v.resolveCounterAmounts(a, filter)
	if disallowed != nil {
		return nil, a.newViolation(RuleCounter, "the amount of counter %q of counter set %q exceeds its value or violates its consumptionPolicy", disallowed.counter, disallowed.set)
	}
	return consumptions, err
}

// computeAllocatedCounterUsage returns what the allocated state consumes of the pool of a: the
// fixed amounts of its published devices, and all recorded amounts.
func (v *allocationVerifier) computeAllocatedCounterUsage(a deviceAssignment) (*poolCounterUsage, error) {
	usage := &poolCounterUsage{map[counterKey]resource.Quantity{}, map[string][][]string{}, map[string][][]string{}}
	for _, device := range a.device.pool.allDevices {
		if !v.input.State.AllocatedDevices.Has(device.id) && !v.hasAllocatedShare(device.id) {
			continue
		}
		// An allocated amount counts even if it violates the current policy.
		fixedConsumptions, _, err := v.resolveCounterAmounts(deviceAssignment{device: device, request: a.request}, fixedAmounts)
		if err != nil {
			return nil, err
		}
		usage.addConsumptions(fixedConsumptions...)
		for _, consumption := range device.api.ConsumesCounters {
			usage.allocatedCompatibilityGroupsByCounterSet[consumption.CounterSet] = append(usage.allocatedCompatibilityGroupsByCounterSet[consumption.CounterSet], consumption.CompatibilityGroups)
		}
	}
	for device, recordedConsumption := range dracompat.IterateConsumedCounters(&v.input.State) {
		if device.Driver == a.device.id.Driver && device.Pool == a.device.id.Pool {
			usage.addConsumptions(recordedConsumption)
		}
	}
	return usage, nil
}

// checkAndConsumeCounters checks the consumedCounters of a.result, and adds the consumption
// of a to usageByPool. Fixed amounts and groups count only if isFirstAllocationOfDevice.
func (v *allocationVerifier) checkAndConsumeCounters(a deviceAssignment, isFirstAllocationOfDevice bool, usageByPool map[*resourcePool]*poolCounterUsage) error {
	requestDependentConsumptions, err := v.resolveAllowedCounterAmounts(a, requestDependentAmounts)
	if err != nil {
		return err
	}
	if !isNonAdminAccess(a) {
		requestDependentConsumptions = nil
	}
	if !slices.EqualFunc(requestDependentConsumptions, dracompat.GetConsumedCounters(a.result), areConsumptionsEqual) {
		return a.newViolation(RuleCounter, "consumedCounters is not the valueFrom amounts that the request consumes")
	}
	if !isNonAdminAccess(a) || len(a.device.api.ConsumesCounters) == 0 || !isFirstAllocationOfDevice && len(requestDependentConsumptions) == 0 {
		return nil
	}
	usage := usageByPool[a.device.pool]
	if usage == nil {
		usage, err = v.computeAllocatedCounterUsage(a)
		if err != nil {
			return err
		}
		usageByPool[a.device.pool] = usage
	}
	usage.addConsumptions(requestDependentConsumptions...)
	if !isFirstAllocationOfDevice {
		return checkCounterTotals(a, usage)
	}
	fixedConsumptions, err := v.resolveAllowedCounterAmounts(a, fixedAmounts)
	if err != nil {
		return err
	}
	usage.addConsumptions(fixedConsumptions...)
	if err := checkCounterTotals(a, usage); err != nil || !v.input.Features.CompatibilityGroups {
		return err
	}
	return addAndCheckCompatibilityGroups(a, usage)
}

func areConsumptionsEqual(a, b dracompat.CounterSetConsumption) bool {
	return a.CounterSet == b.CounterSet && maps.EqualFunc(a.Counters, b.Counters, resource.Quantity.Equal)
}

// checkCounterTotals checks every counter of the pool, also those that a does not
// consume: one overcommitted counter blocks all consumption from its pool.
func checkCounterTotals(a deviceAssignment, usage *poolCounterUsage) error {
	for _, set := range slices.Sorted(maps.Keys(a.device.pool.countersBySetName)) {
		counters := a.device.pool.countersBySetName[set]
		for _, name := range slices.Sorted(maps.Keys(counters)) {
			consumed := usage.consumedByCounter[counterKey{set, name}]
			if total := counters[name].Value; consumed.Cmp(total) > 0 {
				return a.newViolation(RuleCounter, "counter %q of counter set %q has %s, but %s is consumed", name, set, total.String(), consumed.String())
			}
		}
	}
	return nil
}

// addAndCheckCompatibilityGroups adds the compatibilityGroups of a to usage, and checks them.
func addAndCheckCompatibilityGroups(a deviceAssignment, usage *poolCounterUsage) error {
	for _, consumption := range a.device.api.ConsumesCounters {
		set := consumption.CounterSet
		usage.addedCompatibilityGroupsByCounterSet[set] = append(usage.addedCompatibilityGroupsByCounterSet[set], consumption.CompatibilityGroups)
		if !areGroupsCompatible(usage.allocatedCompatibilityGroupsByCounterSet[set], usage.addedCompatibilityGroupsByCounterSet[set]) {
			return a.newViolation(RuleCompatibility, "the devices on counter set %q have no compatibility group in common", set)
		}
	}
	return nil
}

// areGroupsCompatible reports whether devices with addedDeviceGroups can join those
// with allocatedDeviceGroups. If a driver has republished the allocated devices as
// a mix of grouped and ungrouped ones, the added devices may be of either kind.
func areGroupsCompatible(allocatedDeviceGroups, addedDeviceGroups [][]string) bool {
	grouped := len(addedDeviceGroups[0]) > 0
	differsInGrouping := func(groups []string) bool { return len(groups) > 0 != grouped }
	allocatedWithSameGrouping := slices.DeleteFunc(slices.Clone(allocatedDeviceGroups), differsInGrouping)
	if slices.ContainsFunc(addedDeviceGroups, differsInGrouping) || len(allocatedDeviceGroups) > 0 && len(allocatedWithSameGrouping) == 0 {
		return false
	}
	common := sets.New(addedDeviceGroups[0]...)
	for _, groups := range slices.Concat(allocatedWithSameGrouping, addedDeviceGroups) {
		common = common.Intersection(sets.New(groups...))
	}
	return !grouped || len(common) > 0
}

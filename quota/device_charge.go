package quota

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
)

// A DeviceClass is the part of a DeviceClass object that determines quota keys.
type DeviceClass struct {
	Name string
	// ExtendedResourceName is spec.extendedResourceName, or empty.
	ExtendedResourceName corev1.ResourceName
}

// CounterSets maps the name of a counter set, and then of a counter, to an amount.
type CounterSets map[string]map[string]int64

// A Device is the part of a DRA device that determines its charge. Amounts are in
// whole units, rounded up.
type Device struct {
	// ID is unique in the cluster, such as "driver/pool/device".
	ID     string
	Driver string
	// Shareable is allowMultipleAllocations.
	Shareable bool
	// Capacity is by capacity name. A name may have the prefix "<Driver>/", and
	// that form takes precedence.
	Capacity map[string]int64
	// ConsumesCounters are the fixed amounts of consumesCounters. List a counter whose
	// amount comes from the request with 0.
	ConsumesCounters CounterSets
	// MatchesSelector evaluates the CEL deviceSelector of a mapping's source for
	// this device. It may be nil if no source has a selector.
	MatchesSelector func(expression string) (bool, error)
}

// A DeviceAllocationResult is one element of status.allocation.devices.results, or a
// candidate for one.
type DeviceAllocationResult struct {
	// Class is the class of the result's request or subrequest.
	Class       DeviceClass
	Device      Device
	AdminAccess bool
	// ConsumedCapacity is the result's consumedCapacity. If it is nil, the result
	// consumes all of Device.Capacity.
	ConsumedCapacity map[string]int64
	// ConsumedCounters is the result's consumedCounters.
	ConsumedCounters CounterSets
}

// A Charge is what a claim adds to the usage of its group.
type Charge struct {
	// Amounts are charged for each claim.
	Amounts Amounts
	// OncePerSharedDevice has the fixed counters of shareable devices, by Device.ID. They
	// are charged once per group and device, however many claims share it.
	OncePerSharedDevice map[string]Amounts
}

// ComputeCharge returns the charge of results in every key that counts them,
// whether or not a quota lists that key. Sums saturate; a negative amount is an
// error. It depends only on results and the ledger's DeviceClassMappings, and
// takes no lock.
func (l *Ledger) ComputeCharge(results ...DeviceAllocationResult) (Charge, error) {
	charge := Charge{Amounts: Amounts{}}
	for _, result := range results {
		if result.AdminAccess {
			continue
		}
		chargeKeys, err := l.computeDeviceChargeKeys(result)
		if err != nil {
			return Charge{}, err
		}
		for _, key := range chargeKeys.countKeys {
			charge.Amounts.addAmount(key, 1)
		}
		charge.Amounts.addAll(chargeKeys.capacityAmountsByKey)
		if len(chargeKeys.counterNames) == 0 {
			continue
		}
		fixedCounterAmounts := Amounts{}
		for _, counter := range chargeKeys.counterNames {
			fixedCounterAmounts.addAmount(chargeKeys.counterQuotaKey, result.Device.ConsumesCounters.sumCounter(counter))
			charge.Amounts.addAmount(chargeKeys.counterQuotaKey, result.ConsumedCounters.sumCounter(counter))
		}
		if !result.Device.Shareable || len(fixedCounterAmounts) == 0 {
			charge.Amounts.addAll(fixedCounterAmounts)
			continue
		}
		if charge.OncePerSharedDevice == nil {
			charge.OncePerSharedDevice = map[string]Amounts{}
		}
		if existingAmounts := charge.OncePerSharedDevice[result.Device.ID]; existingAmounts != nil {
			maps.Copy(existingAmounts, fixedCounterAmounts)
		} else {
			charge.OncePerSharedDevice[result.Device.ID] = fixedCounterAmounts
		}
	}
	return charge, nil
}

// deviceChargeKeys are the keys that count one device of one class, by kind.
type deviceChargeKeys struct {
	countKeys            []corev1.ResourceName
	capacityAmountsByKey Amounts
	counterQuotaKey      corev1.ResourceName
	counterNames         []string // the names of the counters that are charged to counterQuotaKey
}

func (s *ledgerSettings) computeDeviceChargeKeys(result DeviceAllocationResult) (deviceChargeKeys, error) {
	class, device := result.Class, result.Device
	if err := result.validateAmounts(); err != nil {
		return deviceChargeKeys{}, fmt.Errorf("device %q: %w", device.ID, err)
	}
	chargeKeys := deviceChargeKeys{
		countKeys:            []corev1.ResourceName{GetDeviceCountKey(class.Name), getImplicitExtendedResourceName(class.Name)},
		capacityAmountsByKey: Amounts{},
	}
	consumedCapacity := result.ConsumedCapacity
	if consumedCapacity == nil {
		consumedCapacity = device.Capacity
	}
	for name := range consumedCapacity {
		name = strings.TrimPrefix(name, device.Driver+"/")
		chargeKeys.capacityAmountsByKey[getCapacityKey(class.Name, name)] = getCapacity(consumedCapacity, device.Driver, name)
	}

	mapping, isMapped := s.mappingsByDeviceClass[class.Name]
	if name := class.ExtendedResourceName; name != "" && name != mapping.Name {
		chargeKeys.countKeys = append(chargeKeys.countKeys, name)
	}
	if isMapped && len(mapping.Sources) == 0 {
		chargeKeys.countKeys = append(chargeKeys.countKeys, canonicalizeKey(mapping.Name))
	}
	slices.Sort(chargeKeys.countKeys)
	chargeKeys.countKeys = slices.Compact(chargeKeys.countKeys)

	sourceQuantityNames, err := listMatchingSourceQuantityNames(mapping, device)
	if err != nil {
		return deviceChargeKeys{}, fmt.Errorf("device %q: deviceClassMappings[name=%s]: %w", device.ID, mapping.Name, err)
	}
	if len(sourceQuantityNames) > 0 && mapping.Sources[0].Counter != nil {
		chargeKeys.counterQuotaKey, chargeKeys.counterNames = mapping.Name, sourceQuantityNames
		return chargeKeys, nil
	}
	delete(chargeKeys.capacityAmountsByKey, mapping.Name)
	for _, name := range sourceQuantityNames {
		chargeKeys.capacityAmountsByKey.addAmount(mapping.Name, getCapacity(consumedCapacity, device.Driver, name))
	}
	return chargeKeys, nil
}

// listMatchingSourceQuantityNames returns the distinct counter or capacity names of the
// sources of mapping that select device.
func listMatchingSourceQuantityNames(mapping config.DeviceClassMapping, device Device) (names []string, err error) {
	for _, source := range mapping.Sources {
		quantity := cmp.Or(source.Counter, source.Capacity)
		name := strings.TrimPrefix(quantity.Name, device.Driver+"/")
		if quantity.Driver != device.Driver || slices.Contains(names, name) {
			continue
		}
		matches := true
		if selector := quantity.DeviceSelector.CEL; selector != nil {
			if device.MatchesSelector == nil {
				return nil, fmt.Errorf("source %q has a deviceSelector, but Device.MatchesSelector is nil", quantity.Name)
			}
			matches, err = device.MatchesSelector(selector.Expression)
			if err != nil {
				return nil, fmt.Errorf("deviceSelector of source %q: %w", quantity.Name, err)
			}
		}
		if matches {
			names = append(names, name)
		}
	}
	return names, nil
}

// getCapacity returns the amount of the capacity name, which has no driver prefix.
func getCapacity(capacities map[string]int64, driver, name string) int64 {
	if amount, ok := capacities[driver+"/"+name]; ok {
		return amount
	}
	return capacities[name]
}

// sumCounter returns the sum of the counter name over all sets.
func (c CounterSets) sumCounter(name string) (total int64) {
	for _, counters := range c {
		total = checked.SaturatingAdd(total, counters[name])
	}
	return total
}

func (c CounterSets) validateAmounts(fieldName string) error {
	if len(c) == 0 { // Sorting allocates, even for no keys.
		return nil
	}
	for _, set := range slices.Sorted(maps.Keys(c)) {
		if err := validateNonNegative(fieldName+"["+set+"]", c[set]); err != nil {
			return err
		}
	}
	return nil
}

func (r *DeviceAllocationResult) validateAmounts() error {
	return cmp.Or(
		validateNonNegative("Capacity", r.Device.Capacity),
		validateNonNegative("ConsumedCapacity", r.ConsumedCapacity),
		r.Device.ConsumesCounters.validateAmounts("ConsumesCounters"),
		r.ConsumedCounters.validateAmounts("ConsumedCounters"),
	)
}

func indexMappingsByDeviceClass(mappings []config.DeviceClassMapping) map[string]config.DeviceClassMapping {
	byClass := map[string]config.DeviceClassMapping{}
	for _, mapping := range mappings {
		for _, class := range mapping.DeviceClassNames {
			byClass[class] = mapping
		}
	}
	return byClass
}

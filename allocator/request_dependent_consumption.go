package allocator

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/quantities"
)

// requestDependentConsumption is what one capacity requirement consumes of the counters that
// one device names with valueFrom. It is immutable.
type requestDependentConsumption struct {
	// consumption has an entry for each counter set with a valueFrom. It is empty
	// for admin access.
	consumption          []counterConsumption
	resultCounterRecords []dracompat.CounterSetConsumption // for the allocation result

	violatesConsumptionPolicy, exceedsCounterTotal bool
	err                                            error // why an amount cannot be computed
}

// computeRequestDependentConsumption resolves the valueFrom amounts of device deviceIndex of pool for requirement.
func computeRequestDependentConsumption(pool *compiledPool, deviceIndex int, requirement *capacityRequirement, features Features) *requestDependentConsumption {
	result := new(requestDependentConsumption)
	device := &pool.devices[deviceIndex]
	for j := range device.api.ConsumesCounters {
		requirements := device.api.ConsumesCounters[j].Counters
		entry := counterConsumption{setIndex: device.fixedConsumption[j].setIndex, compatibilityGroups: anyCompatibilityGroup}
		set := &pool.counters.sets[entry.setIndex]
		quantitiesByCounterName := map[string]resource.Quantity{}
		for index, name := range set.counterNames {
			counterRequirement := requirements[name]
			capacityName, ok := dracompat.GetSourceCapacityName(&counterRequirement)
			if !ok {
				continue
			}
			counter := set.api.Counters[name]
			if requirement.consumesNothing {
				counter = resourceapi.Counter{Value: counter.Value} // Admin access ignores the policy.
			}
			quantity, allowed, err := ResolveCounterConsumption(requirement.findQuantity(capacityName, pool.id.driver), counter, features)
			if err == nil && areDistinctSaturatedAmounts(quantity, counter.Value) {
				err = fmt.Errorf("value %s and the request %s for capacity %s both exceed %g%w",
					quantities.Format(counter.Value), quantities.Format(quantity), capacityName, maxExactQuantity, ErrFailedAllocationOnNode)
			}
			if err != nil {
				return &requestDependentConsumption{err: fmt.Errorf("device %s: counter %s of set %s: %w", pool.formatDevice(deviceIndex), name, set.api.Name, err)}
			}
			result.violatesConsumptionPolicy = result.violatesConsumptionPolicy || !allowed
			result.exceedsCounterTotal = result.exceedsCounterTotal || counter.Value.Cmp(quantity) < 0
			quantitiesByCounterName[name] = quantity
			if !quantity.IsZero() {
				entry.consumedAmounts = append(entry.consumedAmounts, amount.Consumption{Index: index, Amount: convertQuantityToAmount(&quantity)})
			}
		}
		if len(quantitiesByCounterName) > 0 && !requirement.consumesNothing {
			result.consumption = append(result.consumption, entry)
			result.resultCounterRecords = append(result.resultCounterRecords, dracompat.CounterSetConsumption{CounterSet: dracompat.FormatName(set.api.Name), Counters: quantitiesByCounterName})
		}
	}
	return result
}

// isSatisfiable reports whether the device could be allocated if its counters were unused.
func (r *requestDependentConsumption) isSatisfiable() bool {
	return r.err == nil && !r.violatesConsumptionPolicy && !r.exceedsCounterTotal
}

// cloneResultCounterRecords returns a deep copy of r.resultCounterRecords.
func (r *requestDependentConsumption) cloneResultCounterRecords() []dracompat.CounterSetConsumption {
	records := slices.Clone(r.resultCounterRecords)
	for i := range records {
		records[i].Counters = cloneQuantities(records[i].Counters)
	}
	return records
}

// findQuantity returns the requested quantity of the named capacity of a device of driver, or nil.
func (r *capacityRequirement) findQuantity(name resourceapi.QualifiedName, driver dracompat.Name) *resource.Quantity {
	qualified := dracompat.QualifyCapacityName(dracompat.ParseCapacityName(name), driver)
	for i := range r.requests {
		if dracompat.QualifyCapacityName(r.requests[i].parsedName, driver) == qualified {
			return &r.requests[i].quantity
		}
	}
	return nil
}

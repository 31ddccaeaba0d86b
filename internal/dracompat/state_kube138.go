//go:build !kube137

package dracompat

import (
	"iter"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/structured/schedulerapi"

	"github.com/kallot/kallot/featuregate"
)

type (
	// CounterSetConsumption is the valueFrom amounts that one result consumes of one counter set.
	CounterSetConsumption = resourceapi.CounterSetConsumption
	// ShareKey is the element type of AllocatedState.AllocatedSharedDeviceIDs.
	ShareKey = schedulerapi.DeviceID
)

// IsSharedConsumableCapacityEnabled returns features.SharedConsumableCapacity.
func IsSharedConsumableCapacityEnabled(features featuregate.Features) bool {
	return features.SharedConsumableCapacity
}

// MakeShareKey returns the key under which the allocated state records share.
func MakeShareKey(share schedulerapi.SharedDeviceID) ShareKey { return share.GetDeviceID() }

// GetSharedDevices returns the devices that have a share in state, for reading only.
func GetSharedDevices(state *schedulerapi.AllocatedState) sets.Set[schedulerapi.DeviceID] {
	return state.AllocatedSharedDeviceIDs
}

// GetConsumedCounters returns consumedCounters of result.
func GetConsumedCounters(result *resourceapi.DeviceRequestAllocationResult) []CounterSetConsumption {
	return result.ConsumedCounters
}

// SetConsumedCounters sets consumedCounters of result.
func SetConsumedCounters(result *resourceapi.DeviceRequestAllocationResult, records []CounterSetConsumption) {
	result.ConsumedCounters = records
}

// AddConsumedCounters adds the consumedCounters of one result for device to state.
func AddConsumedCounters(state *schedulerapi.AllocatedState, device schedulerapi.DeviceID, records []CounterSetConsumption) {
	if state.ConsumedCounters == nil {
		state.ConsumedCounters = schedulerapi.CounterConsumptionByDevice{}
	}
	state.ConsumedCounters.Add(device, records)
}

// IterateConsumedCounters yields each record of state with its device, in any order.
func IterateConsumedCounters(state *schedulerapi.AllocatedState) iter.Seq2[schedulerapi.DeviceID, CounterSetConsumption] {
	return func(yield func(schedulerapi.DeviceID, CounterSetConsumption) bool) {
		for device, recordsByResult := range state.ConsumedCounters {
			for _, records := range recordsByResult {
				for _, record := range records {
					if !yield(device, record) {
						return
					}
				}
			}
		}
	}
}

// LookupConsumedCapacity returns the entry of consumed for capacities[name], or nil. The
// driver is unknown here, so a name without a domain matches the key with that
// identifier whose domain capacities does not spell out.
func LookupConsumedCapacity(consumed schedulerapi.ConsumedCapacity, name resourceapi.QualifiedName, capacities map[resourceapi.QualifiedName]resourceapi.DeviceCapacity) *resource.Quantity {
	parsed := ParseCapacityName(name)
	if quantity := consumed[parsed]; quantity != nil || parsed.Domain != draapi.NullUniqueString {
		return quantity
	}
	var largestQuantity *resource.Quantity // There are several only after the device has changed.
	for key, quantity := range consumed {
		if key.Identifier != parsed.Identifier || quantity == nil {
			continue
		}
		if _, isDeclaredWithDomain := capacities[resourceapi.QualifiedName(key.String())]; !isDeclaredWithDomain && (largestQuantity == nil || quantity.Cmp(*largestQuantity) > 0) {
			largestQuantity = quantity
		}
	}
	return largestQuantity
}

//go:build kube137

package dracompat

import (
	"iter"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured/schedulerapi"

	"github.com/kallot/kallot/featuregate"
)

// CounterSetConsumption has the fields of 1.38's CounterSetConsumption. No 1.37 result has one.
type CounterSetConsumption struct {
	CounterSet string
	Counters   map[string]resource.Quantity
}

// ShareKey is the element type of AllocatedState.AllocatedSharedDeviceIDs.
type ShareKey = schedulerapi.SharedDeviceID

// IsSharedConsumableCapacityEnabled returns false, because 1.37 has no such feature.
func IsSharedConsumableCapacityEnabled(featuregate.Features) bool { return false }

// MakeShareKey returns the key under which the allocated state records share.
func MakeShareKey(share schedulerapi.SharedDeviceID) ShareKey { return share }

// GetSharedDevices returns the devices that have a share in state. It takes time
// linear in the number of shares.
func GetSharedDevices(state *schedulerapi.AllocatedState) sets.Set[schedulerapi.DeviceID] {
	devices := make(sets.Set[schedulerapi.DeviceID], len(state.AllocatedSharedDeviceIDs))
	for share := range state.AllocatedSharedDeviceIDs {
		devices.Insert(share.GetDeviceID())
	}
	return devices
}

// GetConsumedCounters returns nil, because 1.37 has no consumedCounters.
func GetConsumedCounters(*resourceapi.DeviceRequestAllocationResult) []CounterSetConsumption {
	return nil
}

// SetConsumedCounters does nothing, because 1.37 has no consumedCounters.
func SetConsumedCounters(*resourceapi.DeviceRequestAllocationResult, []CounterSetConsumption) {}

// AddConsumedCounters does nothing, because 1.37 has no consumedCounters.
func AddConsumedCounters(*schedulerapi.AllocatedState, schedulerapi.DeviceID, []CounterSetConsumption) {
}

// IterateConsumedCounters yields nothing, because 1.37 has no consumedCounters.
func IterateConsumedCounters(*schedulerapi.AllocatedState) iter.Seq2[schedulerapi.DeviceID, CounterSetConsumption] {
	return func(func(schedulerapi.DeviceID, CounterSetConsumption) bool) {}
}

// LookupConsumedCapacity returns the entry of consumed for the named capacity, or nil.
func LookupConsumedCapacity(consumed schedulerapi.ConsumedCapacity, name resourceapi.QualifiedName, _ map[resourceapi.QualifiedName]resourceapi.DeviceCapacity) *resource.Quantity {
	return consumed[name]
}

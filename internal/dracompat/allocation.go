package dracompat

import (
	"iter"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured/schedulerapi"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/featuregate"
)

// AddAllocation adds allocation, which may be nil, to state, whose sets and
// AggregatedCapacity must not be nil. It skips results with admin access.
func AddAllocation(state *schedulerapi.AllocatedState, allocation *resourceapi.AllocationResult, features featuregate.Features) {
	for device, result := range IterateNonAdminAllocatedDevices(allocation) {
		if records := GetConsumedCounters(result); len(records) > 0 && IsSharedConsumableCapacityEnabled(features) {
			AddConsumedCounters(state, device, records)
		}
		if !features.ConsumableCapacity || result.ShareID == nil {
			state.AllocatedDevices.Insert(device)
			continue
		}
		state.AllocatedSharedDeviceIDs.Insert(MakeShareKey(schedulerapi.MakeSharedDeviceID(device, result.ShareID)))
		if result.ConsumedCapacity != nil {
			// Insert copies the quantities.
			state.AggregatedCapacity.Insert(schedulerapi.NewDeviceConsumedCapacity(device, result.ConsumedCapacity))
		}
	}
}

// IterateNonAdminAllocatedDevices yields the results of allocation, which may be nil, that do
// not have admin access.
func IterateNonAdminAllocatedDevices(allocation *resourceapi.AllocationResult) iter.Seq2[schedulerapi.DeviceID, *resourceapi.DeviceRequestAllocationResult] {
	return func(yield func(schedulerapi.DeviceID, *resourceapi.DeviceRequestAllocationResult) bool) {
		if allocation == nil {
			return
		}
		for i := range allocation.Devices.Results {
			result := &allocation.Devices.Results[i]
			if !ptr.Deref(result.AdminAccess, false) && !yield(schedulerapi.MakeDeviceID(result.Driver, result.Pool, result.Device), result) {
				return
			}
		}
	}
}

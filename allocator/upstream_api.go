package allocator

import (
	"context"
	"errors"
	"fmt"
	"iter"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// This file has the names that k8s.io/dynamic-resource-allocation/structured
// exports, so that its callers switch by changing an import.

// ErrFailedAllocationOnNode marks an error that concerns one node only, such as
// an invalid pool. A scheduler should continue with other nodes. Test for it with
// [errors.Is]; it has no text of its own.
var ErrFailedAllocationOnNode = errors.New("")

// ErrSearchLimit means that the search reached its step or memory limit before it
// could determine whether the claims fit on a node. It never means that they do not.
// It is also an [ErrFailedAllocationOnNode].
var ErrSearchLimit = fmt.Errorf("the search for devices reached its limit%w", ErrFailedAllocationOnNode)

// Allocator chooses devices for claims. It is safe for concurrent use.
type Allocator interface {
	// Allocate returns one result for each claim, in order, with which all of
	// them can be used together on node. It records nothing. If the claims do
	// not fit, it returns nil and no error.
	//
	// An error that is [ErrFailedAllocationOnNode] concerns this node only. Any
	// other is the context's, or is about the input, and ends the pod's attempt.
	//
	// Results may share memory with the claims, classes and slices.
	Allocate(ctx context.Context, node *v1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error)
}

// AllocatorExtended is implemented by every Allocator of this package.
type AllocatorExtended interface {
	// GetStats returns totals over all calls so far.
	GetStats() Stats
}

// Stats measures the work that an allocator has done.
type Stats struct {
	// NumAllocateOneInvocations counts search steps. They are this package's
	// own steps, and cannot be compared with those of another allocator.
	NumAllocateOneInvocations int64
}

// DeviceClassLister supplies device classes.
type DeviceClassLister interface {
	// List returns all classes.
	List() ([]*resourceapi.DeviceClass, error)
	// Get returns the class with this name, or an error.
	Get(className string) (*resourceapi.DeviceClass, error)
}

type (
	// Features selects the optional parts of DRA.
	Features = featuregate.Features
	// AllocatedState has the allocated devices; [capacity.StateOf] builds one.
	AllocatedState = capacity.AllocatedState
	// DeviceID names a device.
	DeviceID = capacity.DeviceID
	// SharedDeviceID names one share of a device.
	SharedDeviceID = capacity.SharedDeviceID
	// ConsumedCapacity is the allocated amount of each capacity of a device.
	ConsumedCapacity = capacity.ConsumedCapacity
	// DeviceConsumedCapacity is a ConsumedCapacity with its device.
	DeviceConsumedCapacity = capacity.DeviceConsumedCapacity
	// ConsumedCapacityCollection is the ConsumedCapacity of many devices.
	ConsumedCapacityCollection = capacity.ConsumedCapacityCollection
)

// MakeDeviceID is [capacity.MakeDeviceID].
func MakeDeviceID(driver, pool, device string) DeviceID {
	return capacity.MakeDeviceID(driver, pool, device)
}

// MakeSharedDeviceID is [capacity.MakeSharedDeviceID].
func MakeSharedDeviceID(device DeviceID, shareID *types.UID) SharedDeviceID {
	return capacity.MakeSharedDeviceID(device, shareID)
}

// NewConsumedCapacityCollection is [capacity.NewConsumedCapacityCollection].
func NewConsumedCapacityCollection() ConsumedCapacityCollection {
	return capacity.NewConsumedCapacityCollection()
}

// NewDeviceConsumedCapacity is [capacity.NewDeviceConsumedCapacity].
func NewDeviceConsumedCapacity(device DeviceID, amounts map[resourceapi.QualifiedName]resource.Quantity) DeviceConsumedCapacity {
	return capacity.NewDeviceConsumedCapacity(device, amounts)
}

// IsDeviceAllocated reports whether state has the device, or a share of it. Under
// the build tag kube137 it may read every share in state.
func IsDeviceAllocated(device DeviceID, state *AllocatedState) bool {
	if state == nil {
		return false
	}
	_, hasConsumedCapacity := state.AggregatedCapacity[device]
	return hasConsumedCapacity || state.AllocatedDevices.Has(device) || dracompat.GetSharedDevices(state).Has(device)
}

// AddToAllocatedState adds allocations to state, and creates the sets and maps of
// state that are nil. It skips nil allocations and results with admin access.
func AddToAllocatedState(state *AllocatedState, allocations iter.Seq[*resourceapi.AllocationResult], features Features) {
	if state.AllocatedDevices == nil {
		state.AllocatedDevices = sets.New[DeviceID]()
	}
	if state.AllocatedSharedDeviceIDs == nil {
		state.AllocatedSharedDeviceIDs = sets.New[dracompat.ShareKey]()
	}
	if state.AggregatedCapacity == nil {
		state.AggregatedCapacity = NewConsumedCapacityCollection()
	}
	for allocation := range allocations {
		dracompat.AddAllocation(state, allocation, features)
	}
}

// ForEachAllocatedDevice visits the results of allocation, which may be nil, that do
// not have admin access. If isConsumableCapacityEnabled is set, it calls onShare for a result
// with a shareID, and then onCapacity if that result has consumedCapacity. It calls
// onExclusive for any other result.
func ForEachAllocatedDevice(allocation *resourceapi.AllocationResult, onExclusive func(DeviceID),
	isConsumableCapacityEnabled bool, onShare func(SharedDeviceID), onCapacity func(DeviceConsumedCapacity),
) {
	for device, result := range dracompat.IterateNonAdminAllocatedDevices(allocation) {
		if !isConsumableCapacityEnabled || result.ShareID == nil {
			onExclusive(device)
			continue
		}
		onShare(MakeSharedDeviceID(device, result.ShareID))
		if result.ConsumedCapacity != nil {
			onCapacity(NewDeviceConsumedCapacity(device, result.ConsumedCapacity))
		}
	}
}

// ResolveCounterConsumption returns how much of counter a request consumes, and
// whether the counter's consumptionPolicy allows that amount. The rules are those of
// [capacity.Consumed]: a nil request consumes the policy's default or else the total.
func ResolveCounterConsumption(request *resource.Quantity, counter resourceapi.Counter, features Features) (resource.Quantity, bool, error) {
	counterAsCapacity := resourceapi.DeviceCapacity{Value: counter.Value, RequestPolicy: dracompat.GetConsumptionPolicy(&counter)}
	return capacity.Consumed(request, counterAsCapacity, features.FractionalCapacityRange)
}

// NodeMatches reports whether node has the name nodeName or, if that is empty,
// whether allNodes is set or node satisfies selector. No feature changes the result.
func NodeMatches(_ Features, node *v1.Node, nodeName string, allNodes bool, selector *v1.NodeSelector) (bool, error) {
	scope := makeNodeScope(nodeName, allNodes, selector)
	return scope.includesNode(node)
}

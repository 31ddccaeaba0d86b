package capacity

import (
	"encoding/binary"
	"math/rand/v2"
	"uuid"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured/schedulerapi"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// DeviceID names a device by driver, pool and name. It is comparable.
type DeviceID = schedulerapi.DeviceID

// SharedDeviceID names one share of a device. It is comparable.
type SharedDeviceID = schedulerapi.SharedDeviceID

// ConsumedCapacity is the consumed amount of each capacity of one device. Its
// keys are fully qualified names, or names as written under the build tag kube137.
//
// Add creates the entries that are missing. Sub ignores them, and may leave an
// entry at zero or below. Empty reports whether all entries are zero. Clone
// makes a deep copy.
type ConsumedCapacity = schedulerapi.ConsumedCapacity

// ConsumedCapacityCollection is the ConsumedCapacity of each device.
//
// Insert adds a share to its device's total. Remove subtracts it, and drops the
// device once its total is zero. Clone makes a deep copy.
type ConsumedCapacityCollection = schedulerapi.ConsumedCapacityCollection

// DeviceConsumedCapacity is the ConsumedCapacity of one share, with its device.
type DeviceConsumedCapacity = schedulerapi.DeviceConsumedCapacity

// AllocatedState is what claims have allocated: whole devices, shares, the sum
// of the shares of each device and, from Kubernetes 1.38, consumed counters.
type AllocatedState = schedulerapi.AllocatedState

// MakeDeviceID returns the ID of a device.
func MakeDeviceID(driver, pool, device string) DeviceID {
	return schedulerapi.MakeDeviceID(driver, pool, device)
}

// MakeSharedDeviceID returns the ID of a share. A nil shareID stands for the
// empty one.
func MakeSharedDeviceID(device DeviceID, shareID *types.UID) SharedDeviceID {
	return schedulerapi.MakeSharedDeviceID(device, shareID)
}

// GenerateShareID returns a new random share ID.
func GenerateShareID() *types.UID {
	// The runtime's generator is ChaCha8, seeded by the system. Unlike
	// crypto/rand it needs no system call, and its bytes stay on the stack.
	var id uuid.UUID
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6] = id[6]&0x0f | 0x40 // version 4
	id[8] = id[8]&0x3f | 0x80 // RFC 9562 variant
	return new(types.UID(id.String()))
}

// NewConsumedCapacity returns an empty ConsumedCapacity.
func NewConsumedCapacity() ConsumedCapacity {
	return schedulerapi.NewConsumedCapacity()
}

// NewConsumedCapacityCollection returns an empty collection.
func NewConsumedCapacityCollection() ConsumedCapacityCollection {
	return schedulerapi.NewConsumedCapacityCollection()
}

// NewDeviceConsumedCapacity pairs a copy of amounts with a device.
func NewDeviceConsumedCapacity(device DeviceID, amounts map[resourceapi.QualifiedName]resource.Quantity) DeviceConsumedCapacity {
	// Without Clone, a quantity too large for 64 bits would share its digits
	// with the caller's, and Add would change both.
	return schedulerapi.NewDeviceConsumedCapacity(device, amounts).Clone()
}

// NewAllocatedState returns an empty state whose sets and AggregatedCapacity
// are not nil.
func NewAllocatedState() AllocatedState {
	return AllocatedState{
		AllocatedDevices:         sets.New[DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[dracompat.ShareKey](),
		AggregatedCapacity:       NewConsumedCapacityCollection(),
	}
}

// StateOf returns the allocated state of claims, as kube-scheduler computes it.
//
// It skips claims that are nil or not allocated, and results with admin access.
// While the ConsumableCapacity feature is off, a share counts as its whole
// device. Each claim must be listed once.
func StateOf(features featuregate.Features, claims []*resourceapi.ResourceClaim) AllocatedState {
	state := NewAllocatedState()
	for _, claim := range claims {
		if claim != nil {
			dracompat.AddAllocation(&state, claim.Status.Allocation, features)
		}
	}
	return state
}

// Package occupancy reports who uses the DRA devices of a cluster, what is free, and which
// devices are allocated twice. It reads objects only, and changes none.
package occupancy

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/compactslice"
)

// A Report describes all devices of a cluster. Its lists are sorted by name.
type Report struct {
	// Nodes has the nodes that have devices of their own.
	Nodes []Node `json:"nodes"`
	// MultiNodePools has the devices that several nodes can access, by pool.
	MultiNodePools []DeviceSet `json:"multiNodePools,omitempty"`
	Conflicts      []Conflict  `json:"conflicts"`
	// UnpublishedDevices has the allocated devices that no slice lists.
	UnpublishedDevices []Device `json:"unpublished,omitempty"`
}

// A Node has one DeviceSet for each driver.
type Node struct {
	Name    string      `json:"name"`
	Drivers []DeviceSet `json:"drivers"`
}

// A DeviceSet is the devices of one driver on one node, or of one multi-node pool.
type DeviceSet struct {
	Driver string `json:"driver"`
	Pool   string `json:"pool,omitempty"`
	// Occupancy is the used fraction of the hardware, from 0 to 1. The partitions of one counter
	// set count as one device, by its most used counter.
	Occupancy float64 `json:"occupancy"`
	// AllocatedCount counts the devices with a user, and FreeCount those that a claim can get. A
	// shared device may be in both, and free partitions may overlap.
	AllocatedCount int `json:"allocated"`
	FreeCount      int `json:"free"`
	// LargestFreePartition names the free device with the greatest share of a counter set.
	LargestFreePartition string `json:"largestFreePartition,omitempty"`
	// MaxFreeCountsByAttribute has, for the standard attributes pcieRoot and numaNode, the most unused
	// devices that have one value. Partitions are not counted.
	MaxFreeCountsByAttribute map[string]int `json:"largestFreeGroups,omitempty"`
	Devices                  []Device       `json:"devices"`
}

// A Device is one device that a slice publishes or, in [Report.UnpublishedDevices], that only claims list.
type Device struct {
	// Name has the form driver/pool/device.
	Name  string `json:"name"`
	State State  `json:"state"`
	Users []User `json:"users,omitempty"`
	// FreeCapacity is set for a shareable device.
	FreeCapacity map[resourceapi.QualifiedName]resource.Quantity `json:"freeCapacity,omitempty"`
}

// A State tells whether a claim can get a device.
type State string

// The states of a device.
const (
	Free      State = "free"
	Allocated State = "allocated"
	// Shared means that the device has users, and capacity for more.
	Shared State = "shared"
	// CountersExhausted means that allocated devices have consumed counters that the device needs.
	CountersExhausted State = "blocked"
	// Tainted means that the device is unused, and has a NoSchedule or NoExecute taint.
	Tainted State = "tainted"
	// Unavailable means that the pool is incomplete, invalid, or needs a disabled feature.
	Unavailable State = "unavailable"
)

// A User is a claim to which a device is allocated.
type User struct {
	// Claim and Pods have the form namespace/name. Another kind of consumer has its resource as a prefix.
	Claim       string   `json:"claim"`
	Pods        []string `json:"pods,omitempty"`
	AdminAccess bool     `json:"adminAccess,omitempty"`
}

// A Conflict is a device that its claims cannot all use.
type Conflict struct {
	Device string   `json:"device"`
	Claims []string `json:"claims"`
	Reason string   `json:"reason"`
}

// NewReport describes the ResourceSlices, ResourceClaims and DeviceTaintRules among objects. It
// returns an error if one of them is invalid. The users of a claim are its status.reservedFor,
// and the bound pods among objects that reference it.
func NewReport(features allocator.Features, objects []runtime.Object) (*Report, error) {
	b := &reportBuilder{features: features, inventory: allocator.NewInventory(features), unprocessedUsesByDevice: map[string][]deviceUse{}, podNamesByClaim: map[string][]string{}}
	var claims []*resourceapi.ResourceClaim
	var errs []error
	for _, obj := range objects {
		switch obj := compactslice.ExpandObject(obj).(type) {
		case *resourceapi.ResourceSlice:
			errs = append(errs, b.inventory.SetSlice(obj))
		case *corev1.Pod:
			b.indexPodByClaims(obj)
		case *resourceapi.DeviceTaintRule:
			b.taintRules = append(b.taintRules, obj)
		case *resourceapi.ResourceClaim:
			if obj.Status.Allocation != nil {
				claims = append(claims, obj)
			}
		}
	}
	b.conflictFreeInventory = b.inventory.Fork()
	for _, claim := range claims {
		errs = append(errs, b.inventory.SetClaim(claim))
		b.recordDeviceUses(claim)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	slicesByPool := groupCurrentSlices(objects)
	b.report = &Report{Nodes: []Node{}, Conflicts: []Conflict{}}
	b.deviceSets = map[deviceSetKey]*deviceSetBuilder{}
	for _, pool := range b.inventory.ListPools() {
		var currentSlices []*resourceapi.ResourceSlice
		for _, obj := range slicesByPool[pool] {
			currentSlices = append(currentSlices, compactslice.ExpandObject(obj).(*resourceapi.ResourceSlice))
		}
		b.addPool(pool, currentSlices)
	}
	return b.finishReport(), nil
}

// groupCurrentSlices returns the slices of the newest generation of each pool. They may be compact.
func groupCurrentSlices(objects []runtime.Object) map[allocator.PoolName][]runtime.Object {
	slicesByPool, generationsByPool := map[allocator.PoolName][]runtime.Object{}, map[allocator.PoolName]int64{}
	for _, obj := range objects {
		slice, ok := compactslice.UnwrapObjectWithoutAttributes(obj).(*resourceapi.ResourceSlice)
		if !ok {
			continue
		}
		pool := allocator.PoolName{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name}
		switch generation, isKnown := generationsByPool[pool]; {
		case !isKnown || slice.Spec.Pool.Generation > generation:
			slicesByPool[pool], generationsByPool[pool] = []runtime.Object{obj}, slice.Spec.Pool.Generation
		case slice.Spec.Pool.Generation == generation:
			slicesByPool[pool] = append(slicesByPool[pool], obj)
		}
	}
	return slicesByPool
}

// A DriverCount is the number of published and of allocated devices of one driver.
type DriverCount struct {
	Driver         string `json:"driver"`
	AllocatedCount int    `json:"allocated"`
	DeviceCount    int    `json:"devices"`
}

// CountByDriver counts the devices of the ResourceSlices among objects, and those of them that
// are allocated to claims without admin access. It costs far less than NewReport.
func CountByDriver(objects []runtime.Object, claims []*resourceapi.ResourceClaim) []DriverCount {
	type deviceKey struct{ driver, pool, name string }
	isAllocated := map[deviceKey]bool{}
	for _, claim := range claims {
		for _, result := range cmp.Or(claim.Status.Allocation, &resourceapi.AllocationResult{}).Devices.Results {
			if !hasAdminAccess(&result) {
				isAllocated[deviceKey{result.Driver, result.Pool, result.Device}] = true
			}
		}
	}
	counts := map[string]DriverCount{}
	for pool, current := range groupCurrentSlices(objects) {
		count := counts[pool.Driver]
		count.Driver = pool.Driver
		for _, obj := range current {
			slice := compactslice.UnwrapObjectWithoutAttributes(obj).(*resourceapi.ResourceSlice)
			count.DeviceCount += len(slice.Spec.Devices)
			for i := range slice.Spec.Devices {
				if isAllocated[deviceKey{pool.Driver, pool.Pool, slice.Spec.Devices[i].Name}] {
					count.AllocatedCount++
				}
			}
		}
		counts[pool.Driver] = count
	}
	return slices.SortedFunc(maps.Values(counts), func(a, b DriverCount) int { return cmp.Compare(a.Driver, b.Driver) })
}

func hasAdminAccess(result *resourceapi.DeviceRequestAllocationResult) bool {
	return result.AdminAccess != nil && *result.AdminAccess
}

func (b *reportBuilder) newUser(claim *resourceapi.ResourceClaim, result *resourceapi.DeviceRequestAllocationResult) User {
	user := User{Claim: claim.Namespace + "/" + claim.Name, AdminAccess: hasAdminAccess(result)}
	for _, consumer := range claim.Status.ReservedFor {
		name := claim.Namespace + "/" + consumer.Name
		if consumer.Resource != string(corev1.ResourcePods) {
			name = consumer.Resource + "/" + name
		}
		user.Pods = append(user.Pods, name)
	}
	for _, name := range b.podNamesByClaim[user.Claim] {
		if !slices.Contains(user.Pods, name) {
			user.Pods = append(user.Pods, name)
		}
	}
	return user
}

package dra

import (
	"fmt"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/capacity"
)

// A placeholderClaimManager is the DRA manager of an inTreeStateBuilder. It hides the cluster's slices
// and allocations, and records signaled claims instead of reserving them. It needs no
// mutex, because scheduling cycles run sequentially.
type placeholderClaimManager struct {
	fwk.SharedDRAManager
	// stateBeingBuilt is the result of the running inTreeStateBuilder.buildState.
	stateBeingBuilt         *inTreeState
	pendingAllocationClaims []*resourceapi.ResourceClaim
}

func (m *placeholderClaimManager) ResourceSlices() fwk.ResourceSliceLister { return m }

// ListWithDeviceTaintRules returns placeholder devices for the claim of extended
// resources, whose requests the in-tree plugin generates and so cannot be cleared.
func (m *placeholderClaimManager) ListWithDeviceTaintRules() ([]*resourceapi.ResourceSlice, error) {
	if !m.stateBeingBuilt.hasExtendedResourceClaim {
		return nil, nil
	}
	return []*resourceapi.ResourceSlice{getPlaceholderSlice()}, nil
}

// getPlaceholderSlice returns a slice for all nodes, with as many devices as one claim can
// have.
var getPlaceholderSlice = sync.OnceValue(func() *resourceapi.ResourceSlice {
	const name = "placeholder"
	slice := &resourceapi.ResourceSlice{Name: name, Spec: resourceapi.ResourceSliceSpec{
		Driver: name, Pool: resourceapi.ResourcePool{Name: name, ResourceSliceCount: 1}, AllNodes: new(true),
	}}
	for i := range resourceapi.AllocationResultsMaxSize {
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Name: fmt.Sprint(name, i)})
	}
	return slice
})

func (m *placeholderClaimManager) DeviceClasses() fwk.DeviceClassLister {
	return placeholderClassLister{m.SharedDRAManager.DeviceClasses()}
}

// A placeholderClassLister returns the real classes with empty specs, so that each matches
// the placeholder devices.
type placeholderClassLister struct{ fwk.DeviceClassLister }

func (l placeholderClassLister) Get(name string) (*resourceapi.DeviceClass, error) {
	if _, err := l.DeviceClassLister.Get(name); err != nil {
		return nil, err
	}
	return &resourceapi.DeviceClass{Name: name}, nil
}

func (m *placeholderClaimManager) ResourceClaims() fwk.ResourceClaimTracker {
	return placeholderClaimTracker{m.SharedDRAManager.ResourceClaims(), m}
}

type placeholderClaimTracker struct {
	fwk.ResourceClaimTracker
	manager *placeholderClaimManager
}

// Get records the claim in the manager's state, and returns a placeholder if the pod must
// allocate it.
func (t placeholderClaimTracker) Get(namespace, name string) (*resourceapi.ResourceClaim, error) {
	claim, err := t.ResourceClaimTracker.Get(namespace, name)
	if err != nil {
		return nil, err
	}
	s := t.manager.stateBeingBuilt
	if claim.Status.Allocation != nil {
		s.hasStoredOrPendingAllocation = true
		return claim, nil
	}
	if pending := t.ResourceClaimTracker.GetPendingAllocation(claim.UID); pending != nil {
		s.hasStoredOrPendingAllocation = true
		s.pendingAllocations = append(s.pendingAllocations, pendingAllocation{claim.UID, pending})
		return claim, nil
	}
	placeholder := *claim
	s.unallocatedClaims = append(s.unallocatedClaims, claim)
	s.placeholderClaims = append(s.placeholderClaims, &placeholder)
	return &placeholder, nil
}

// GetPendingAllocation returns the value that Get has read. A binding that ends between
// the two calls would otherwise make the in-tree plugin search for the claim's devices.
func (t placeholderClaimTracker) GetPendingAllocation(uid types.UID) *resourceapi.AllocationResult {
	for _, pending := range t.manager.stateBeingBuilt.pendingAllocations {
		if pending.claimUID == uid {
			return pending.allocation
		}
	}
	return nil
}

type pendingAllocation struct {
	claimUID   types.UID
	allocation *resourceapi.AllocationResult
}

// List is called to find the pod's stale claim for extended resources.
func (t placeholderClaimTracker) List() ([]*resourceapi.ResourceClaim, error) {
	return t.manager.stateBeingBuilt.staleExtendedResourceClaims, nil
}

func (placeholderClaimTracker) GatherAllocatedState() (*capacity.AllocatedState, error) {
	return &capacity.AllocatedState{}, nil
}

func (placeholderClaimTracker) ListAllAllocatedDevices() (sets.Set[capacity.DeviceID], error) {
	return nil, nil
}

func (t placeholderClaimTracker) SignalClaimPendingAllocation(_ types.UID, claim *resourceapi.ResourceClaim) error {
	t.manager.pendingAllocationClaims = append(t.manager.pendingAllocationClaims, claim)
	return nil
}

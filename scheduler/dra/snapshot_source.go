package dra

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/allocator"
)

// A snapshotInventorySource keeps an Inventory equal to the lists of a DRA manager that has no
// informers, such as the cluster autoscaler's snapshot. Such a manager reports no events,
// and its objects have no resourceVersion, so each call compares addresses with the
// previous lists. It needs no mutex, because scheduling cycles run sequentially.
type snapshotInventorySource struct {
	manager   fwk.SharedDRAManager
	inventory *allocator.Inventory

	classesByName map[string]*resourceapi.DeviceClass
	// uniqueNameBySlice has the name under which each slice is in the inventory, and
	// usedSliceNames has its values.
	uniqueNameBySlice map[*resourceapi.ResourceSlice]string
	usedSliceNames    sets.Set[string]
	renamedSliceCount int
	// allocationByClaim is by claim. It does not store the claims, since the autoscaler replaces
	// their status.allocation in place.
	allocationByClaim map[types.NamespacedName]*resourceapi.AllocationResult
	// assumedClaims has the claims that Reserve has signaled and the manager has not stored.
	assumedClaims map[types.UID]*resourceapi.ResourceClaim
}

func newSnapshotSource(manager fwk.SharedDRAManager, inventory *allocator.Inventory) *snapshotInventorySource {
	return &snapshotInventorySource{
		manager: manager, inventory: inventory,
		classesByName:     map[string]*resourceapi.DeviceClass{},
		uniqueNameBySlice: map[*resourceapi.ResourceSlice]string{},
		usedSliceNames:    sets.New[string](),
		allocationByClaim: map[types.NamespacedName]*resourceapi.AllocationResult{},
		assumedClaims:     map[types.UID]*resourceapi.ResourceClaim{},
	}
}

func (s *snapshotInventorySource) assumeClaim(claim *resourceapi.ResourceClaim, _ *corev1.Pod) error {
	if claim.ResourceVersion == "" && getExtendedResourceClaimPodUID(claim) != "" {
		// The claims of extended resources all have the same name until they are created.
		renamed := *claim
		renamed.Name = string(claim.UID)
		claim = &renamed
	}
	s.assumedClaims[claim.UID] = claim
	return nil
}

func (s *snapshotInventorySource) syncInventory() error {
	// Claims precede slices: the inventory keeps charging the counters of an allocated
	// device whose slice is removed.
	return errors.Join(s.syncClasses(), s.syncClaims(), s.syncSlices())
}

func (s *snapshotInventorySource) syncClasses() error {
	classes, err := s.manager.DeviceClasses().List()
	if err != nil {
		return err
	}
	listed := make(sets.Set[string], len(classes))
	for _, class := range classes {
		listed.Insert(class.Name)
		if s.classesByName[class.Name] == class {
			continue
		}
		if err := s.inventory.SetClass(class); err != nil {
			return err
		}
		s.classesByName[class.Name] = class
	}
	for name := range s.classesByName {
		if !listed.Has(name) {
			s.inventory.RemoveClass(name)
			delete(s.classesByName, name)
		}
	}
	return nil
}

func (s *snapshotInventorySource) syncClaims() error {
	tracker := s.manager.ResourceClaims()
	// An allocation is stored before it stops being pending, so this precedes List.
	maps.DeleteFunc(s.assumedClaims, func(uid types.UID, _ *resourceapi.ResourceClaim) bool {
		return tracker.GetPendingAllocation(uid) == nil
	})
	claims, err := tracker.List()
	if err != nil {
		return err
	}
	allocated := make(map[types.NamespacedName]*resourceapi.ResourceClaim, len(s.allocationByClaim))
	for _, claim := range s.assumedClaims {
		allocated[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	for _, claim := range claims {
		if claim.Status.Allocation != nil {
			allocated[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
		}
	}
	for name := range s.allocationByClaim {
		if allocated[name] == nil {
			s.inventory.RemoveClaim(name.Namespace, name.Name)
			delete(s.allocationByClaim, name)
		}
	}
	for name, claim := range allocated {
		if s.allocationByClaim[name] == claim.Status.Allocation {
			continue
		}
		if err := s.inventory.SetClaim(claim); err != nil {
			return err
		}
		s.allocationByClaim[name] = claim.Status.Allocation
	}
	return nil
}

func (s *snapshotInventorySource) syncSlices() error {
	slices, err := s.manager.ResourceSlices().ListWithDeviceTaintRules()
	if err != nil {
		return err
	}
	listed := sets.New(slices...)
	for slice, name := range s.uniqueNameBySlice {
		if !listed.Has(slice) {
			s.inventory.RemoveSlice(name)
			s.usedSliceNames.Delete(name)
			delete(s.uniqueNameBySlice, slice)
		}
	}
	for _, slice := range slices {
		if _, known := s.uniqueNameBySlice[slice]; known {
			continue
		}
		// The slices of template nodes never pass the API server's validation, so their
		// names may be empty or equal.
		uniquelyNamedSlice := *slice
		if uniquelyNamedSlice.Name == "" || s.usedSliceNames.Has(uniquelyNamedSlice.Name) {
			s.renamedSliceCount++
			uniquelyNamedSlice.Name = fmt.Sprintf("%s (copy %09d)", slice.Name, s.renamedSliceCount)
		}
		if err := s.inventory.SetSlice(&uniquelyNamedSlice); err != nil {
			return err
		}
		s.uniqueNameBySlice[slice] = uniquelyNamedSlice.Name
		s.usedSliceNames.Insert(uniquelyNamedSlice.Name)
	}
	return nil
}

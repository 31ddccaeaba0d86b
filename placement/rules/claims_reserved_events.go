package rules

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/reservation"
)

// A reservationDependency identifies an object on which the placeholders of a reservation depend.
type reservationDependency struct {
	kind dependencyKind
	// namespaceOrDriver is the namespace of a claim, or the driver of a pool.
	namespaceOrDriver, name string
}

type dependencyKind uint8

const (
	dependsOnNode dependencyKind = iota
	dependsOnOwnerPod
	dependsOnClaim
	dependsOnPool
	dependsOnSlice
)

// A reservationDependencyIndex finds the reservations that an event affects, so that neither the event
// nor the next sync reads all of them.
type reservationDependencyIndex struct {
	reservationNamesByDependency cow.Map[reservationDependency, cow.Map[string, struct{}]]
	dependenciesByReservation    cow.Map[string, []reservationDependency] // the slices are immutable
	// possiblyStaleReservationNames has the reservations whose input the next sync must compare. It includes
	// all that have an error.
	possiblyStaleReservationNames cow.Map[string, struct{}]
	// lastSyncedLedgerVersion and lastSyncedPlaceholderInvalidationEpoch are the values at the last sync.
	lastSyncedLedgerVersion                int
	lastSyncedPlaceholderInvalidationEpoch uint64
}

func (x *reservationDependencyIndex) setDependencies(owner *cow.Owner, name string, dependencies []reservationDependency) {
	old, _ := x.dependenciesByReservation.Get(name)
	if slices.Equal(old, dependencies) {
		return
	}
	for _, dependency := range old {
		names := x.reservationNamesByDependency.EditOrAdd(owner, dependency)
		names.Delete(owner, name)
		if names.Len() == 0 {
			x.reservationNamesByDependency.Delete(owner, dependency)
		}
	}
	for _, dependency := range dependencies {
		x.reservationNamesByDependency.EditOrAdd(owner, dependency).Set(owner, name, struct{}{})
	}
	if len(dependencies) == 0 {
		x.dependenciesByReservation.Delete(owner, name)
	} else {
		x.dependenciesByReservation.Set(owner, name, dependencies)
	}
}

// listDependencies returns nil for a reservation without a node, which has no placeholders.
func (s *reservationClaimState) listDependencies(ownerPodUIDs []types.UID) []reservationDependency {
	if s.lastAllocationInput.nodeName == "" {
		return nil
	}
	dependencies := []reservationDependency{{kind: dependsOnNode, name: s.lastAllocationInput.nodeName}}
	for _, uid := range ownerPodUIDs {
		dependencies = append(dependencies, reservationDependency{kind: dependsOnOwnerPod, name: string(uid)})
	}
	for _, entry := range s.templatePod.Spec.ResourceClaims {
		if entry.ResourceClaimName != nil {
			dependencies = append(dependencies, reservationDependency{dependsOnClaim, s.templatePod.Namespace, *entry.ResourceClaimName})
		}
	}
	for pool, sliceNames := range s.sliceNamesByPool {
		dependencies = append(dependencies, reservationDependency{dependsOnPool, pool.Driver, pool.Pool})
		for _, name := range sliceNames {
			dependencies = append(dependencies, reservationDependency{kind: dependsOnSlice, name: name})
		}
	}
	return dependencies
}

// listAndClearPossiblyStaleReservations returns the distinct names of the reservations whose input may have
// changed since the last call. They may include names without reservationClaimState.
func (r *claimsRule) listAndClearPossiblyStaleReservations(ledger *reservation.Ledger) []string {
	x := &r.reservationIndex
	names, ledgerVersion, isComplete := ledger.ListPlacementChanges(x.lastSyncedLedgerVersion)
	if !isComplete || x.lastSyncedPlaceholderInvalidationEpoch != r.placeholderInvalidationEpoch {
		for name := range r.claimStateByReservation.All() {
			names = append(names, name)
		}
	}
	for name := range x.possiblyStaleReservationNames.All() {
		names = append(names, name)
	}
	if len(names) > 0 {
		x.possiblyStaleReservationNames = cow.Map[string, struct{}]{}
		x.lastSyncedLedgerVersion = ledgerVersion
		x.lastSyncedPlaceholderInvalidationEpoch = r.placeholderInvalidationEpoch
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// invalidateReservationPlaceholderClaims marks the reservations that the event for obj may affect as stale. It
// is called before the event is applied.
func (r *claimsRule) invalidateReservationPlaceholderClaims(obj runtime.Object) {
	if r.claimStateByReservation.Len() == 0 {
		return
	}
	switch obj := obj.(type) {
	case *resourceapi.ResourceClaim:
		var newAllocation *resourceapi.AllocationResult // Another scheduler may have allocated a reserved device.
		if old, ok := r.claims.Get(apis.GetNamespacedName(obj)); !ok || old.Status.Allocation == nil || old.isAllocationAssumed {
			newAllocation = obj.Status.Allocation
		}
		r.markReservationsStaleForClaim(obj, newAllocation)
	case *resourceapi.ResourceSlice:
		r.markReservationsStaleForSlice(obj)
	case *resourceapi.ResourceClaimTemplate, *resourceapi.DeviceClass, *resourceapi.DeviceTaintRule:
		r.placeholderInvalidationEpoch++
	}
}

// markReservationsStaleForClaim marks the reservations that name claim, or that use a pool of
// newAllocation, which may be nil.
func (r *claimsRule) markReservationsStaleForClaim(claim *resourceapi.ResourceClaim, newAllocation *resourceapi.AllocationResult) {
	r.markDependentReservationsStale(reservationDependency{dependsOnClaim, claim.Namespace, claim.Name})
	for i := 0; newAllocation != nil && i < len(newAllocation.Devices.Results); i++ {
		result := &newAllocation.Devices.Results[i]
		r.markDependentReservationsStale(reservationDependency{dependsOnPool, result.Driver, result.Pool})
	}
}

// markReservationsStaleForSlice marks the reservations that use a pool in which slice is or was,
// or to whose node it may add devices. slice may have only a name.
func (r *claimsRule) markReservationsStaleForSlice(slice *resourceapi.ResourceSlice) {
	r.markDependentReservationsStale(reservationDependency{kind: dependsOnSlice, name: slice.Name})
	r.markDependentReservationsStale(reservationDependency{dependsOnPool, slice.Spec.Driver, slice.Spec.Pool.Name})
	switch {
	case slice.Spec.Driver == "":
	case slice.Spec.NodeName == nil:
		r.placeholderInvalidationEpoch++
	default:
		r.markDependentReservationsStale(reservationDependency{kind: dependsOnNode, name: *slice.Spec.NodeName})
	}
}

func (r *claimsRule) markDependentReservationsStale(dependency reservationDependency) {
	names, _ := r.reservationIndex.reservationNamesByDependency.Get(dependency)
	for name := range names.All() {
		r.markReservationStale(name)
	}
}

func (r *claimsRule) markReservationStale(name string) {
	r.claimStateByReservation.EditOrAdd(r.owner, name).lastAllocationInput.placeholderInvalidationEpoch = 0
	r.reservationIndex.possiblyStaleReservationNames.Set(r.owner, name, struct{}{})
}

// markReservationsOfOwnerPossiblyStale makes the next sync check the reservation that the pod uid uses, if any.
func (r *claimsRule) markReservationsOfOwnerPossiblyStale(uid types.UID) {
	names, _ := r.reservationIndex.reservationNamesByDependency.Get(reservationDependency{kind: dependsOnOwnerPod, name: string(uid)})
	for name := range names.All() {
		r.reservationIndex.possiblyStaleReservationNames.Set(r.owner, name, struct{}{})
	}
}

// listSliceNamesByUsedPool returns the slice names of each pool in the allocations of claims.
func (r *claimsRule) listSliceNamesByUsedPool(claims []*resourceapi.ResourceClaim) map[allocator.PoolName][]string {
	pools := map[allocator.PoolName][]string{}
	for _, claim := range claims {
		for result := range iterateResultsWithClassNames(claim) {
			if pool := getResultPool(result); pools[pool] == nil {
				pools[pool] = r.inventory.DescribePool(pool).Slices
			}
		}
	}
	return pools
}

// listReservationsLackingDevices returns the sorted names of the reservations that lack devices.
func (r *claimsRule) listReservationsLackingDevices() (names []string) {
	for name := range r.reservationIndex.possiblyStaleReservationNames.All() {
		if r.GetReservationDeviceError(name) != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func getResultPool(result *resourceapi.DeviceRequestAllocationResult) allocator.PoolName {
	return allocator.PoolName{Driver: result.Driver, Pool: result.Pool}
}

func getSlicePool(slice *resourceapi.ResourceSlice) allocator.PoolName {
	return allocator.PoolName{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name}
}

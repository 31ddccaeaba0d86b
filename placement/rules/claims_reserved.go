package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// A reservation reserves DRA devices through placeholder claims, which exist only in the
// inventory. They are derived from its template, its node and its owners' claims, so nothing
// has to be stored for a restart.

// reservationLedgerSource is the part of the Reservation rule that claimsRule reads.
type reservationLedgerSource interface{ ReservationLedger() *reservation.Ledger }

// reservationClaimState is the state of a reservation whose template may use claims.
type reservationClaimState struct {
	templatePod                 *corev1.Pod
	requests                    resources.List
	hasRestrictedAllocatePolicy bool

	lastAllocationInput placeholderAllocationInput // for which placeholderClaims were allocated
	placeholderClaims   []*resourceapi.ResourceClaim
	// placeholderDeviceCountsByClass has the number of reserved results for each class in templatePod.
	placeholderDeviceCountsByClass allocator.Amounts
	// sliceNamesByPool has the slice names of each pool that placeholders use. It is immutable.
	sliceNamesByPool         map[allocator.PoolName][]string
	placeholderAllocationErr error // why placeholderClaims are not those for the current input
}

type placeholderAllocationInput struct {
	nodeName                     string
	placeholderInvalidationEpoch uint64 // claimsRule.placeholderInvalidationEpoch, or 0 after an event that affects this reservation
	ownerClaims                  []*resourceapi.ResourceClaim
}

func (r *claimsRule) setReservation(obj *reservation.Reservation) {
	templatePod := reservation.PodFor(obj)
	requests, _ := resources.GetPodRequests(templatePod) // The Reservation rule reports the error.
	if len(templatePod.Spec.ResourceClaims) == 0 && !slices.ContainsFunc(requests, func(e resources.Entry) bool { return isQualifiedResource(e.Name) }) {
		r.removeReservation(obj.Name)
		return
	}
	state := r.claimStateByReservation.EditOrAdd(r.owner, obj.Name)
	state.templatePod = templatePod
	state.requests = requests
	state.hasRestrictedAllocatePolicy = obj.Spec.AllocatePolicy == reservation.Restricted
	r.markReservationStale(obj.Name)
}

func (r *claimsRule) removeReservation(name string) {
	if state, ok := r.claimStateByReservation.Get(name); ok {
		removePlaceholders(r.inventory, state.placeholderClaims)
		r.claimStateByReservation.Delete(r.owner, name)
		r.reservationIndex.setDependencies(r.owner, name, nil)
		r.reservationIndex.possiblyStaleReservationNames.Delete(r.owner, name)
	}
}

func removePlaceholders(inventory *allocator.Inventory, placeholders []*resourceapi.ResourceClaim) {
	for _, claim := range placeholders {
		inventory.RemoveClaim(claim.Namespace, claim.Name)
	}
}

func (r *claimsRule) addPlaceholders(placeholders []*resourceapi.ResourceClaim) {
	for _, claim := range placeholders {
		_ = r.inventory.SetClaim(claim) // cannot fail: the inventory computed the allocation
	}
}

// A staleReservation is a reservation whose placeholders are not those for input.
type staleReservation struct {
	name         string
	input        placeholderAllocationInput
	ownerPodUIDs []types.UID
}

// refreshReservationPlaceholderClaims updates the placeholders of each reservation whose input has changed.
func (r *claimsRule) refreshReservationPlaceholderClaims(c *placement.Cluster) {
	source, ok := r.reservationRule.Get(c)
	if !ok || r.claimStateByReservation.Len() == 0 {
		return
	}
	var stale []staleReservation
	for _, name := range r.listAndClearPossiblyStaleReservations(source.ReservationLedger()) {
		state, hasClaims := r.claimStateByReservation.Get(name)
		if !hasClaims {
			continue
		}
		nodeName, owners := source.ReservationLedger().GetPlacement(name)
		input := placeholderAllocationInput{nodeName, r.placeholderInvalidationEpoch, r.listOwnerClaims(owners)}
		if state.placeholderAllocationErr != nil || input.nodeName != state.lastAllocationInput.nodeName ||
			nodeName != "" && (input.placeholderInvalidationEpoch != state.lastAllocationInput.placeholderInvalidationEpoch || !slices.Equal(input.ownerClaims, state.lastAllocationInput.ownerClaims)) {
			stale = append(stale, staleReservation{name, input, owners})
		} else {
			r.reservationIndex.setDependencies(r.owner, name, state.listDependencies(owners))
		}
	}
	// Ended reservations have no node, so they release their devices first.
	slices.SortFunc(stale, func(a, b staleReservation) int {
		return cmp.Or(cmp.Compare(a.input.nodeName, b.input.nodeName), cmp.Compare(a.name, b.name))
	})
	for len(stale) > 0 {
		sameNodeCount := 1
		for sameNodeCount < len(stale) && stale[sameNodeCount].input.nodeName == stale[0].input.nodeName {
			sameNodeCount++
		}
		// A joint allocation finds the devices of reservations that were placed in any order.
		if sameNodeCount == 1 || r.replacePlaceholders(c, stale[:sameNodeCount]) != nil {
			for i := range sameNodeCount {
				if err := r.replacePlaceholders(c, stale[i:i+1]); err != nil {
					r.claimStateByReservation.EditOrAdd(r.owner, stale[i].name).placeholderAllocationErr = err
					r.reservationIndex.possiblyStaleReservationNames.Set(r.owner, stale[i].name, struct{}{})
				}
			}
		}
		stale = stale[sameNodeCount:]
	}
}

// listOwnerClaims returns the distinct allocated claims of owners.
func (r *claimsRule) listOwnerClaims(owners []types.UID) (claims []*resourceapi.ResourceClaim) {
	for _, uid := range owners {
		names, _ := r.claimNamesByConsumerUID.Get(uid)
		for _, name := range names {
			if record, ok := r.claims.Get(name); ok && record.Status.Allocation != nil && !slices.Contains(claims, record.ResourceClaim) {
				claims = append(claims, record.ResourceClaim)
			}
		}
	}
	return claims
}

// replacePlaceholders allocates the placeholders of reservations on one node together. After
// an error they keep their old placeholders.
func (r *claimsRule) replacePlaceholders(c *placement.Cluster, staleReservations []staleReservation) (err error) {
	var oldPlaceholders []*resourceapi.ResourceClaim
	states, claims := make([]reservationClaimState, len(staleReservations)), make([][]*resourceapi.ResourceClaim, len(staleReservations))
	node := c.Node(staleReservations[0].input.nodeName)
	for i := range staleReservations {
		state, _ := r.claimStateByReservation.Get(staleReservations[i].name)
		oldPlaceholders = append(oldPlaceholders, state.placeholderClaims...)
		states[i] = reservationClaimState{templatePod: state.templatePod, requests: state.requests, hasRestrictedAllocatePolicy: state.hasRestrictedAllocatePolicy, lastAllocationInput: staleReservations[i].input}
		if err := r.generatePlaceholders(&states[i], node); err != nil {
			return err
		}
		claims[i] = states[i].placeholderClaims
	}
	removePlaceholders(r.inventory, oldPlaceholders)
	if len(slices.Concat(claims...)) > 0 {
		// A canceled attempt must not leave the devices unreserved, so this takes no context.
		results, err := r.inventory.AllocateGang(context.Background(), node.Object, claims)
		if results == nil {
			r.addPlaceholders(oldPlaceholders)
			return cmp.Or(err, fmt.Errorf("node %s has too few free devices", node.Name()))
		}
		for i := range states {
			states[i].setAllocations(results[i])
		}
	}
	for i, state := range states {
		r.addPlaceholders(state.placeholderClaims)
		state.sliceNamesByPool = r.listSliceNamesByUsedPool(state.placeholderClaims)
		r.claimStateByReservation.Set(r.owner, staleReservations[i].name, state)
		r.reservationIndex.setDependencies(r.owner, staleReservations[i].name, state.listDependencies(staleReservations[i].ownerPodUIDs))
	}
	return nil
}

func (s *reservationClaimState) setAllocations(results []resourceapi.AllocationResult) {
	for i, claim := range s.placeholderClaims {
		claim.Status.Allocation = &results[i]
		for _, class := range iterateResultsWithClassNames(claim) {
			s.placeholderDeviceCountsByClass[corev1.ResourceName(class)]++
		}
	}
}

// generatePlaceholders sets state.placeholderClaims to unallocated claims for what the template
// requests and the owners do not use yet.
func (r *claimsRule) generatePlaceholders(state *reservationClaimState, node *placement.Node) error {
	if state.lastAllocationInput.nodeName == "" {
		return nil
	}
	records, rejection, err := r.resolvePodClaims(state.templatePod)
	extendedResourceRequests := r.listExtendedResourceRequests(state.templatePod, func(yield func(corev1.ResourceName, int64) bool) {
		_ = slices.ContainsFunc(state.requests, func(e resources.Entry) bool { return !yield(e.Name, e.Amount) })
	})
	switch {
	case err != nil:
		return err
	case rejection.Refused():
		return errors.New(rejection.Detail.String())
	case len(records)+len(extendedResourceRequests) == 0:
		return nil
	case node == nil:
		return fmt.Errorf("there is no node %s", state.lastAllocationInput.nodeName)
	}
	if mask := getDRABackedRequestMask(extendedResourceRequests, node); mask != 0 {
		records = append(records, generateExtendedResourceClaim(state.templatePod, extendedResourceRequests, mask))
	}
	usedCounts := countOwnerDevicesByClass(state.lastAllocationInput.ownerClaims, records)
	state.placeholderDeviceCountsByClass = allocator.Amounts{}
	for _, record := range records {
		if record.Status.Allocation != nil {
			continue
		}
		// No namespace contains a slash, so no stored claim has this name.
		claim := &resourceapi.ResourceClaim{Namespace: "reservation/" + state.templatePod.Name, Name: record.Name}
		claim.Spec.Devices.Constraints = record.Spec.Devices.Constraints
		for _, className := range listRequestedClassNames(record.ResourceClaim) {
			state.placeholderDeviceCountsByClass[corev1.ResourceName(className)] = 0
			if _, exists := r.classesByName.Get(className); exists {
				r.classNamesEverRequestedByPlaceholders.Set(r.owner, className, struct{}{})
			}
		}
		for _, request := range record.Spec.Devices.Requests {
			if remainingRequest := subtractUsedDevices(&request, usedCounts); remainingRequest != nil {
				claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, *remainingRequest)
			}
		}
		state.placeholderClaims = append(state.placeholderClaims, claim)
	}
	return nil
}

// countOwnerDevicesByClass returns the number of results by class. It skips the claims that the
// template itself names, which have no placeholder once they are allocated.
func countOwnerDevicesByClass(ownerClaims []*resourceapi.ResourceClaim, templateClaims []claimRecord) map[string]int64 {
	counts := map[string]int64{}
	for _, claim := range ownerClaims {
		if slices.ContainsFunc(templateClaims, func(c claimRecord) bool { return c.Name == claim.Name && c.Namespace == claim.Namespace }) {
			continue
		}
		for _, class := range iterateResultsWithClassNames(claim) {
			counts[class]++
		}
	}
	return counts
}

// subtractUsedDevices returns the part of request that usedCounts does not cover, or nil, and
// subtracts the covered part from usedCounts. The first alternative of a used class replaces
// the others. Any use covers allocationMode All.
func subtractUsedDevices(request *resourceapi.DeviceRequest, usedCounts map[string]int64) *resourceapi.DeviceRequest {
	for i, alternative := range listAlternatives(request) {
		used := usedCounts[alternative.className]
		switch {
		case used == 0:
			continue
		case alternative.mode == resourceapi.DeviceAllocationModeAll:
			usedCounts[alternative.className] = 0
			return nil
		case used >= alternative.count:
			usedCounts[alternative.className] -= alternative.count
			return nil
		}
		usedCounts[alternative.className] = 0
		remainingRequest := request.DeepCopy()
		if len(remainingRequest.FirstAvailable) == 0 {
			remainingRequest.Exactly.Count -= used
		} else {
			remainingRequest.FirstAvailable = remainingRequest.FirstAvailable[i : i+1]
			remainingRequest.FirstAvailable[0].Count -= used
		}
		return remainingRequest
	}
	return request
}

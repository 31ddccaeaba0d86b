package rules

import (
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// claimsRule allocates a pod's ResourceClaims from an Inventory. It also simulates the
// resource-claim controller: it generates claims from templates, and deallocates a
// claim when the last pod in status.reservedFor is deleted.
type claimsRule struct {
	owner                   *cow.Owner
	inventory               *allocator.Inventory
	isPackingEnabled        bool
	runsInLiveScheduler     bool // see TrackLiveClaims
	claims                  cow.Map[types.NamespacedName, claimRecord]
	templates               cow.Map[types.NamespacedName, *resourceapi.ResourceClaimTemplate]
	classesByName           cow.Map[string, *resourceapi.DeviceClass]
	claimNamesByConsumerUID cow.Map[types.UID, []types.NamespacedName] // of pods and PodGroups; the slices are immutable
	crossNodeIndex          crossNodeDependencyIndex
	podGroupsWithClaims     cow.Map[types.NamespacedName, *schedulingv1beta1.PodGroup] // those with claims

	quotaRule             placement.Dependency[*quotaRule]
	requestedDeviceCounts requestedDeviceCounts // for the ResourceQuota rule

	reservationRule                       placement.Dependency[reservationLedgerSource]
	claimStateByReservation               cow.Map[string, reservationClaimState]
	reservationIndex                      reservationDependencyIndex
	classNamesEverRequestedByPlaceholders cow.Map[string, struct{}] // the existing classes that a placeholder has requested
	// placeholderInvalidationEpoch, which is never 0, increases with each event that may invalidate the
	// placeholders of every reservation.
	placeholderInvalidationEpoch uint64
	deviceCountMeter             *allocator.CostMeter

	preemptorPlaceholderClaims []*resourceapi.ResourceClaim // see SetPlannedClaims
}

type claimRecord struct {
	*resourceapi.ResourceClaim
	// isAllocationAssumed is true while the allocation exists only for pods that are not bound.
	// isCreationAssumed is true while the same applies to the claim itself.
	isAllocationAssumed, isCreationAssumed bool
	// podClaimName is the claim's name in spec.resourceClaims of the pod being placed.
	podClaimName string
	// consumerPodGroup is set if the pod being placed uses the claim through its PodGroup.
	consumerPodGroup *schedulingv1beta1.PodGroup
	// assumedPodGroupMemberCount counts the assumed pods that use it through their PodGroup.
	assumedPodGroupMemberCount int
}

var (
	_ placement.Observer      = (*claimsRule)(nil)
	_ placement.Restorer      = (*claimsRule)(nil)
	_ placement.ClaimReleaser = (*claimsRule)(nil)
)

// claimsArgs combines the arguments of the in-tree plugin and of its replacement. The
// timeouts have no effect, because a search is limited by a step count.
type claimsArgs struct {
	schedulerconfig.DynamicResourcesArgs `json:",inline"`
	SearchTimeout                        metav1.Duration `json:"searchTimeout"`
	Packing                              bool            `json:"packing"`
}

func newClaimsRule(setup placement.Setup) (placement.Rule, error) {
	var args claimsArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	quotaDependency, err := placement.NewDependency[*quotaRule](setup, elasticQuotaName)
	if err != nil {
		return nil, err
	}
	reservationRule, err := placement.NewDependency[reservationLedgerSource](setup, reservationName)
	return &claimsRule{
		owner: cow.NewOwner(), inventory: allocator.NewInventory(setup.Features), isPackingEnabled: args.Packing,
		quotaRule: quotaDependency, reservationRule: reservationRule,
		placeholderInvalidationEpoch: 1, deviceCountMeter: newDeviceCountMeter(),
		crossNodeIndex: crossNodeDependencyIndex{deallocationVersionCounter: new(atomic.Int64)},
	}, err
}

func (r *claimsRule) Fork() placement.Rule {
	fork := *r
	r.owner = cow.NewOwner()
	fork.owner = cow.NewOwner()
	fork.inventory = r.inventory.Fork()
	fork.crossNodeIndex.advanceDeallocationVersion()
	return &fork
}

func (r *claimsRule) Set(_ *placement.Cluster, obj runtime.Object) (err error) {
	r.invalidateReservationPlaceholderClaims(obj)
	switch obj := obj.(type) {
	case *reservation.Reservation:
		r.setReservation(obj)
	case *schedulingv1beta1.PodGroup:
		return r.setPodGroup(obj)
	case *corev1.Pod:
		if resources.IsPodTerminal(obj) {
			r.releaseTerminatedConsumerClaims(obj.UID)
		}
	case *resourceapi.ResourceClaim:
		if r.runsInLiveScheduler {
			return r.setClaimFromInformer(obj)
		}
		if known, _ := r.claims.Get(apis.GetNamespacedName(obj)); known.isAllocationAssumed && known.ResourceClaim == obj {
			r.claims.Set(r.owner, apis.GetNamespacedName(obj), claimRecord{ResourceClaim: obj}) // Reserve has indexed this object.
			return nil
		}
		return r.setClaim(claimRecord{ResourceClaim: obj})
	case *resourceapi.ResourceClaimTemplate:
		r.templates.Set(r.owner, apis.GetNamespacedName(obj), obj)
	case *resourceapi.DeviceTaintRule:
		return r.inventory.SetTaintRule(obj)
	case *resourceapi.DeviceClass:
		err = r.inventory.SetClass(obj)
		if err == nil {
			r.classesByName.Set(r.owner, obj.Name, obj)
			r.crossNodeIndex.resetClassCache()
		}
	case *resourceapi.ResourceSlice:
		err = r.inventory.SetSlice(obj)
		if err == nil {
			r.crossNodeIndex.setSlice(r.owner, obj)
		}
	}
	return err
}

func (r *claimsRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	r.invalidateReservationPlaceholderClaims(obj)
	switch obj := obj.(type) {
	case *reservation.Reservation:
		r.removeReservation(obj.Name)
	case *schedulingv1beta1.PodGroup:
		r.removePodGroup(apis.GetNamespacedName(obj))
	case *corev1.Pod:
		r.releaseTerminatedConsumerClaims(obj.UID)
	case *resourceapi.ResourceClaim:
		r.removeClaim(apis.GetNamespacedName(obj))
	case *resourceapi.ResourceClaimTemplate:
		r.templates.Delete(r.owner, apis.GetNamespacedName(obj))
	case *resourceapi.DeviceTaintRule:
		r.inventory.RemoveTaintRule(obj.Name)
	case *resourceapi.DeviceClass:
		r.inventory.RemoveClass(obj.Name)
		r.classesByName.Delete(r.owner, obj.Name)
		r.classNamesEverRequestedByPlaceholders.Delete(r.owner, obj.Name)
		r.crossNodeIndex.resetClassCache()
	case *resourceapi.ResourceSlice:
		r.inventory.RemoveSlice(obj.Name)
		r.crossNodeIndex.removeSlice(r.owner, obj.Name)
	}
}

func (r *claimsRule) setClaim(claim claimRecord) error {
	if err := r.inventory.SetClaim(claim.ResourceClaim); err != nil {
		return err
	}
	name := apis.GetNamespacedName(claim)
	r.unindexClaim(name, claim.Status.Allocation)
	r.claims.Set(r.owner, name, claim)
	r.requestedDeviceCounts.updateCountsForClaim(r.owner, claim.ResourceClaim, +1)
	for _, consumer := range claim.Status.ReservedFor {
		names := r.claimNamesByConsumerUID.EditOrAdd(r.owner, consumer.UID)
		*names = append(slices.Clip(*names), name)
		r.markReservationsOfOwnerPossiblyStale(consumer.UID)
	}
	return nil
}

func (r *claimsRule) removeClaim(name types.NamespacedName) {
	r.inventory.RemoveClaim(name.Namespace, name.Name)
	r.unindexClaim(name, nil)
	r.claims.Delete(r.owner, name)
}

func (r *claimsRule) unindexClaim(name types.NamespacedName, nextAllocation *resourceapi.AllocationResult) {
	claim, ok := r.claims.Get(name)
	if !ok {
		return
	}
	if claim.Status.Allocation != nextAllocation {
		r.crossNodeIndex.recordDeallocation(claim.Status.Allocation)
	}
	r.requestedDeviceCounts.updateCountsForClaim(r.owner, claim.ResourceClaim, -1)
	for _, consumer := range claim.Status.ReservedFor {
		r.markReservationsOfOwnerPossiblyStale(consumer.UID)
		names, _ := r.claimNamesByConsumerUID.Get(consumer.UID)
		if slices.ContainsFunc(names, func(other types.NamespacedName) bool { return other != name }) {
			r.claimNamesByConsumerUID.Set(r.owner, consumer.UID, slices.DeleteFunc(slices.Clone(names), func(other types.NamespacedName) bool { return other == name }))
		} else {
			r.claimNamesByConsumerUID.Delete(r.owner, consumer.UID)
		}
	}
}

// releaseConsumerClaims removes consumerUID from status.reservedFor of its claims. A claim with no
// remaining consumer is deallocated if isConsumerDeleted is true or the allocation was only
// assumed.
func (r *claimsRule) releaseConsumerClaims(consumerUID types.UID, isConsumerDeleted bool) {
	names, _ := r.claimNamesByConsumerUID.Get(consumerUID)
	r.releaseClaims(names, consumerUID, isConsumerDeleted)
}

// releaseClaims is releaseConsumerClaims for the named claims. consumerUID identifies a pod or a PodGroup.
func (r *claimsRule) releaseClaims(names []types.NamespacedName, consumerUID types.UID, isConsumerDeleted bool) {
	for _, name := range names {
		record, ok := r.claims.Get(name)
		if !ok {
			continue // status.reservedFor listed consumerUID twice
		}
		if r.runsInLiveScheduler && !record.isAllocationAssumed {
			continue
		}
		claim := *record.ResourceClaim
		claim.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor),
			func(c resourceapi.ResourceClaimConsumerReference) bool { return c.UID == consumerUID })
		unused := len(claim.Status.ReservedFor) == 0
		if unused && (record.isCreationAssumed || isConsumerDeleted && claim.Annotations[podClaimNameAnnotation] != "") {
			r.removeClaim(name)
			continue
		}
		if unused && (isConsumerDeleted || record.isAllocationAssumed) {
			claim.Status, record.isAllocationAssumed = resourceapi.ResourceClaimStatus{}, false
		}
		record.ResourceClaim = &claim
		_ = r.setClaim(record) // cannot fail: the allocation is unchanged or empty
	}
}

// Restore reverts releaseConsumerClaims: the claims of pod get their previous allocations.
func (r *claimsRule) Restore(ruleBeforeRemoval placement.Rule, pod *placement.Pod) {
	original := ruleBeforeRemoval.(*claimsRule)
	names, _ := original.claimNamesByConsumerUID.Get(pod.Object.UID)
	for _, name := range names {
		record, _ := original.claims.Get(name)
		current, exists := r.claims.Get(name)
		claim := *record.ResourceClaim
		claim.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor), func(c resourceapi.ResourceClaimConsumerReference) bool {
			return c.UID != pod.Object.UID && (!exists || !isReservedFor(current.ResourceClaim, c.UID))
		})
		record.ResourceClaim = &claim
		_ = r.setClaim(record) // cannot fail: the inventory accepted this allocation before
	}
}

// hasReservedClaims reports whether any claim is reserved for pod.
func (r *claimsRule) hasReservedClaims(pod *placement.Pod) bool {
	_, ok := r.claimNamesByConsumerUID.Get(pod.Object.UID)
	return ok
}

package dra

import (
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/allocator"
)

// An allocationObservingManager reports to source every allocation that the in-tree plugin stores or
// releases.
type allocationObservingManager struct {
	fwk.SharedDRAManager
	source *informerInventorySource
}

func (m allocationObservingManager) ResourceClaims() fwk.ResourceClaimTracker {
	return observingClaimTracker{m.SharedDRAManager.ResourceClaims(), m.source}
}

type observingClaimTracker struct {
	fwk.ResourceClaimTracker
	source *informerInventorySource
}

// AssumeClaimAfterAPICall is called by PreBind with the claim that it has stored. For a
// claim that PreBind has created, it is repeated until the informer has the claim, so
// recordStoredClaim must come second to find the claim in the last call.
func (t observingClaimTracker) AssumeClaimAfterAPICall(claim *resourceapi.ResourceClaim) error {
	err := t.ResourceClaimTracker.AssumeClaimAfterAPICall(claim)
	t.source.recordStoredClaim(claim)
	return err
}

// MaybeRemoveClaimPendingAllocation is called by Unreserve, and at the end of PreBind.
func (t observingClaimTracker) MaybeRemoveClaimPendingAllocation(uid types.UID, force bool) bool {
	// The mutex prevents the next cycle from assuming the claim again between the two
	// removals.
	t.source.mutex.Lock()
	defer t.source.mutex.Unlock()
	removed := t.ResourceClaimTracker.MaybeRemoveClaimPendingAllocation(uid, force)
	if removed {
		t.source.forgetAssumption(t.source.assumedClaims[uid])
		delete(t.source.assumedClaims, uid)
	}
	return removed
}

// An assumedClaim is a claim whose allocation is reserved and may not be stored yet.
type assumedClaim struct {
	claim      *resourceapi.ResourceClaim
	consumer   *corev1.Pod
	assumption allocator.Assumption
	// extendedResourceClaimPodUID is the result of getExtendedResourceClaimPodUID.
	extendedResourceClaimPodUID types.UID
	allocationResults           []resourceapi.DeviceRequestAllocationResult
}

func (s *informerInventorySource) assumeClaim(claim *resourceapi.ResourceClaim, consumer *corev1.Pod) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// The pods of a group share a claim, and one of them may have stored it.
	_, isAlreadyAssumed := s.assumedClaims[claim.UID]
	newestClaim := s.newestClaimsByKey[cache.MetaObjectToName(claim).String()]
	if isAlreadyAssumed || newestClaim != nil && newestClaim.UID == claim.UID && newestClaim.Status.Allocation != nil {
		return nil
	}
	// The claims of extended resources all have the same name until they are created.
	claimToAssume := claim
	if claim.ResourceVersion == "" {
		claimToAssume = new(resourceapi.ResourceClaim)
	}
	assumption, err := s.inventory.Assume(claimToAssume, claim.Status.Allocation)
	if err != nil {
		return err
	}
	s.assumedClaims[claim.UID] = assumedClaim{claim, consumer, assumption, getExtendedResourceClaimPodUID(claim), listAllocationResults(claim)}
	s.resultInvalidator.invalidateNodesOfDevices(listAllocationResults(claim))
	return nil
}

func (s *informerInventorySource) forgetAssumption(assumed assumedClaim) {
	s.inventory.Forget(assumed.assumption)
	s.resultInvalidator.invalidateNodesOfDevices(assumed.allocationResults)
}

// listAllocationResults returns the allocated devices of claim, which may be nil.
func listAllocationResults(claim *resourceapi.ResourceClaim) []resourceapi.DeviceRequestAllocationResult {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	return claim.Status.Allocation.Devices.Results
}

// invalidateCachedResultsForClaim must be called after the inventory has replaced or removed claim, which
// may be nil. That can also remove the claim's assumption.
func (s *informerInventorySource) invalidateCachedResultsForClaim(claim *resourceapi.ResourceClaim) {
	if claim != nil {
		s.resultInvalidator.invalidateNodesOfDevices(listAllocationResults(claim))
		s.resultInvalidator.invalidateNodesOfDevices(s.assumedClaims[claim.UID].allocationResults)
	}
}

// recordStoredClaim applies claim before the informer delivers it, unless the informer has
// already seen its deletion.
func (s *informerInventorySource) recordStoredClaim(claim *resourceapi.ResourceClaim) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, exists, _ := s.claimStore.Get(claim); exists {
		if err := s.setClaimIfNewer(claim); err != nil {
			s.logger.Error(err, "Ignoring a stored allocation")
		}
	}
}

// setClaimIfNewer ignores a claim whose resourceVersion is not newer than the known one, since
// the informer may deliver a version that predates recordStoredClaim.
func (s *informerInventorySource) setClaimIfNewer(claim *resourceapi.ResourceClaim) error {
	key := cache.MetaObjectToName(claim).String()
	old := s.newestClaimsByKey[key]
	if old != nil {
		if order, err := resourceversion.CompareResourceVersion(claim.ResourceVersion, old.ResourceVersion); err == nil && order <= 0 {
			return nil
		}
	}
	if err := s.inventory.SetClaim(claim); err != nil {
		return err
	}
	s.newestClaimsByKey[key] = claim
	s.invalidateCachedResultsForClaim(old)
	s.invalidateCachedResultsForClaim(claim)
	if claim.Status.Allocation != nil && (old == nil || old.Status.Allocation == nil) {
		s.forgetAssumedExtendedResourceClaim(claim)
	}
	return nil
}

// forgetAssumedExtendedResourceClaim removes the unnamed assumption that claim replaces, if it is a
// claim for extended resources. Both together would consume shared capacity twice.
func (s *informerInventorySource) forgetAssumedExtendedResourceClaim(claim *resourceapi.ResourceClaim) {
	ownerPodUID := getExtendedResourceClaimPodUID(claim)
	if ownerPodUID == "" {
		return
	}
	// The results differ if claim is from an earlier attempt of the same pod.
	for _, assumed := range s.assumedClaims {
		if assumed.extendedResourceClaimPodUID == ownerPodUID && equality.Semantic.DeepEqual(assumed.allocationResults, listAllocationResults(claim)) {
			s.forgetAssumption(assumed)
		}
	}
}

func (s *informerInventorySource) removeClaim(key string) {
	if claim := s.newestClaimsByKey[key]; claim != nil {
		s.inventory.RemoveClaim(claim.Namespace, claim.Name)
		s.invalidateCachedResultsForClaim(claim)
		delete(s.newestClaimsByKey, key)
	}
}

package plugins

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// A claimCache is the authoritative state of ResourceClaims, which it copies into cluster.
// The DynamicResources rule deallocates a claim when its pod is removed, which is correct
// for a simulation. In a live cluster, devices stay allocated while the API server stores
// the allocation, or may be about to.
type claimCache struct {
	cluster        *placement.Cluster
	informerClaims map[types.NamespacedName]*resourceapi.ResourceClaim // latest informer version
	// assumedAllocations contains the allocations that Schedule has returned and the claim informer
	// has not delivered yet. The outcome of a pod's binding does not confirm or refute
	// them, since claim events and pod events arrive in any order.
	assumedAllocations map[types.NamespacedName]assumedAllocation
}

type assumedAllocation struct {
	*resourceapi.ResourceClaim
	expiresAt time.Time
}

func newClaimCache(cluster *placement.Cluster) claimCache {
	return claimCache{cluster, map[types.NamespacedName]*resourceapi.ResourceClaim{}, map[types.NamespacedName]assumedAllocation{}}
}

func (c claimCache) setClaim(claim *resourceapi.ResourceClaim) error {
	c.informerClaims[apis.GetNamespacedName(claim)] = claim
	if claim.Status.Allocation != nil {
		delete(c.assumedAllocations, apis.GetNamespacedName(claim))
	}
	return c.syncClaim(apis.GetNamespacedName(claim))
}

func (c claimCache) removeClaim(claim *resourceapi.ResourceClaim) {
	delete(c.informerClaims, apis.GetNamespacedName(claim))
	delete(c.assumedAllocations, apis.GetNamespacedName(claim))
}

// assumeAllocation records the allocation of claim until expiresAt, unless the stored
// claim is already allocated.
func (c claimCache) assumeAllocation(claim *resourceapi.ResourceClaim, expiresAt time.Time) {
	if stored := c.informerClaims[apis.GetNamespacedName(claim)]; stored == nil || stored.Status.Allocation == nil {
		c.assumedAllocations[apis.GetNamespacedName(claim)] = assumedAllocation{claim, expiresAt}
	}
}

// syncClaim sets the stored claim in the cluster, with the assumed status if there is one,
// so that a later write starts from the latest resourceVersion.
func (c claimCache) syncClaim(name types.NamespacedName) error {
	stored := c.informerClaims[name]
	if stored == nil {
		return nil
	}
	if allocation, ok := c.assumedAllocations[name]; ok {
		stored = new(*stored)
		stored.Status = allocation.Status
	}
	return c.cluster.Set(stored)
}

// expireAssumedAllocations drops the assumed allocations that expired before now and are not
// reserved for a placed pod.
func (c claimCache) expireAssumedAllocations(now time.Time) {
	isPlaced := func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		pod := c.cluster.Pod(consumer.UID)
		return pod != nil && pod.NodeName() != ""
	}
	for name, allocation := range c.assumedAllocations {
		if now.After(allocation.expiresAt) && !slices.ContainsFunc(allocation.Status.ReservedFor, isPlaced) {
			delete(c.assumedAllocations, name)
			_ = c.syncClaim(name) // the event handler has already logged any error
		}
	}
}

// resyncClaimsOfRemovedPod syncs the claims of a pod that was removed from its node. If terminated is
// true, it also drops the assumed allocations that are reserved only for pod.
func (c claimCache) resyncClaimsOfRemovedPod(pod *corev1.Pod, terminated bool) {
	isTerminated := func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		return terminated && consumer.UID == pod.UID
	}
	for _, name := range getClaimNames(pod) {
		if allocation, ok := c.assumedAllocations[name]; ok {
			claim := *allocation.ResourceClaim
			claim.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor), isTerminated)
			c.assumedAllocations[name] = assumedAllocation{&claim, allocation.expiresAt}
			if len(claim.Status.ReservedFor) == 0 {
				delete(c.assumedAllocations, name)
			}
		}
		_ = c.syncClaim(name) // the event handler has already logged any error
	}
}

func getClaimNames(pod *corev1.Pod) (names []types.NamespacedName) {
	addName := func(name *string) {
		if name != nil {
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: *name})
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		addName(claim.ResourceClaimName)
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		addName(claim.ResourceClaimName)
	}
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		addName(&claim.ResourceClaimName)
	}
	return names
}

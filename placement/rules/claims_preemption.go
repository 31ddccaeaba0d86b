package rules

import (
	"math"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/placement"
)

// maxCountedFreeDevices is the number of free devices at or above which a node has no
// CapacityCondition for them.
const maxCountedFreeDevices = 256

// A claimPreemptionSteps has the AppendCapacityConditions and BlockersOnOtherNodes steps of one attempt. It computes its
// fields on first use, since most attempts do not preempt.
type claimPreemptionSteps struct {
	*claimsAttemptState
	singleDeviceClaimsByClaimSet map[*unallocatedClaimSet][]singleDeviceClaim
	// poolsWithCounters has the pools in which freeing one device can make several available.
	poolsWithCounters map[allocator.PoolName]bool
	crossNodeClaims   []crossNodeClaim
}

// A singleDeviceClaim is a claim for one device of a request that needs originalRequestDeviceCount of them.
type singleDeviceClaim struct {
	prepared                   *allocator.Prepared
	originalRequestDeviceCount int64
}

// appendCapacityConditions counts the free devices of each request that takes whole devices.
func (p *claimPreemptionSteps) appendCapacityConditions(capacities []placement.CapacityCondition, node *placement.Node) []placement.CapacityCondition {
	if p.mayUseCrossNodeDevices || p.claimStateByReservation.Len() > 0 {
		return capacities // pods on other nodes, or the use of a reservation, may free devices
	}
	for _, claimForOneDevice := range p.getOrPrepareSingleDeviceClaims(p.getUnallocatedClaimSet(node)) {
		if free, err := p.inventoryOutsideReservations.Copies(p.ctx, node.Object, claimForOneDevice.prepared, maxCountedFreeDevices); err == nil && free < maxCountedFreeDevices {
			capacities = append(capacities, placement.CapacityCondition{Request: claimForOneDevice.originalRequestDeviceCount, Free: int64(free), GetUsage: p.countMaxDevicesFreedByEviction})
		}
	}
	return capacities
}

func (p *claimPreemptionSteps) getOrPrepareSingleDeviceClaims(claimSet *unallocatedClaimSet) []singleDeviceClaim {
	singleDeviceClaims, ok := p.singleDeviceClaimsByClaimSet[claimSet]
	if ok {
		return singleDeviceClaims
	}
	for _, claim := range p.listClaimsNotReferencedByName(claimSet) {
		for _, request := range claim.Spec.Devices.Requests {
			exact := request.Exactly
			if exact == nil || exact.AllocationMode != resourceapi.DeviceAllocationModeExactCount || exact.Count < 1 || exact.AdminAccess != nil || exact.Capacity != nil {
				continue
			}
			request.Exactly = new(*exact)
			request.Exactly.Count = 1
			claimForOneDevice := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name}}
			claimForOneDevice.Spec.Devices.Requests = []resourceapi.DeviceRequest{request}
			if prepared, err := p.inventoryOutsideReservations.Prepare([]*resourceapi.ResourceClaim{claimForOneDevice}); err == nil {
				singleDeviceClaims = append(singleDeviceClaims, singleDeviceClaim{prepared, exact.Count})
			}
		}
	}
	if p.singleDeviceClaimsByClaimSet == nil {
		p.singleDeviceClaimsByClaimSet, p.poolsWithCounters = map[*unallocatedClaimSet][]singleDeviceClaim{}, map[allocator.PoolName]bool{}
		for set := range p.crossNodeIndex.sliceCountsByCounterSetAndNode.All() {
			p.poolsWithCounters[set.pool] = true
		}
	}
	p.singleDeviceClaimsByClaimSet[claimSet] = singleDeviceClaims
	return singleDeviceClaims
}

// countMaxDevicesFreedByEviction returns an upper bound of the devices that the eviction of pod makes available.
func (p *claimPreemptionSteps) countMaxDevicesFreedByEviction(pod *placement.Pod) (count int64) {
	names, _ := p.claimNamesByConsumerUID.Get(pod.Object.UID)
	for _, name := range names {
		claim, ok := p.claims.Get(name)
		if !ok || claim.Status.Allocation == nil {
			continue
		}
		for i := range claim.Status.Allocation.Devices.Results {
			result := &claim.Status.Allocation.Devices.Results[i]
			if result.ShareID != nil || len(p.poolsWithCounters) > 0 && p.poolsWithCounters[allocator.PoolName{Driver: result.Driver, Pool: result.Pool}] {
				return math.MaxInt32
			}
			count++
		}
	}
	return count
}

// listBlockersOnOtherNodes returns the consumers of devices that pods on several nodes can use. A claim
// is freed only with all its consumers.
func (p *claimPreemptionSteps) listBlockersOnOtherNodes(node *placement.Node) (blockers []*placement.Pod) {
	if !p.mayUseCrossNodeDevices {
		return nil
	}
	c := p.attempt.Cluster
	if p.crossNodeClaims == nil {
		p.crossNodeClaims = []crossNodeClaim{}
		p.collectCrossNodeClaims()
	}
	for _, claim := range p.crossNodeClaims {
		if claim.nodeSelector != nil && !claim.nodeSelector.Match(node.Object) {
			continue
		}
		for _, consumer := range claim.consumers {
			if pod := c.Pod(consumer.UID); pod != nil {
				blockers = append(blockers, pod)
			}
		}
	}
	return blockers
}

// A crossNodeClaim is an allocated claim whose release may free capacity on other nodes than
// those of its consumers.
type crossNodeClaim struct {
	nodeSelector *nodeaffinity.NodeSelector // nil for all nodes
	consumers    []resourceapi.ResourceClaimConsumerReference
}

func (p *claimPreemptionSteps) collectCrossNodeClaims() {
	hasCrossNodeCountersByPool := map[allocator.PoolName]bool{}
	for _, slice := range p.crossNodeIndex.multiNodeOrCounterConsumingSlices.All() {
		if len(slice.consumedCounterSets) > 0 && slice.nodeName == nil {
			hasCrossNodeCountersByPool[slice.pool] = true
		}
	}
	for set, sliceCountsByNode := range p.crossNodeIndex.sliceCountsByCounterSetAndNode.All() {
		if sliceCountsByNode.Len() > 1 {
			hasCrossNodeCountersByPool[set.pool] = true
		}
	}
	for _, claim := range p.claims.All() {
		allocation := claim.Status.Allocation
		if allocation == nil {
			continue
		}
		crossNodeEntry := crossNodeClaim{consumers: claim.Status.ReservedFor}
		switch {
		case slices.ContainsFunc(allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
			return hasCrossNodeCountersByPool[allocator.PoolName{Driver: r.Driver, Pool: r.Pool}]
		}):
		case getSelectedNodeName(allocation.NodeSelector) != "":
			continue
		case allocation.NodeSelector != nil:
			crossNodeEntry.nodeSelector, _ = nodeaffinity.NewNodeSelector(allocation.NodeSelector) // an invalid one matches all nodes
		}
		p.crossNodeClaims = append(p.crossNodeClaims, crossNodeEntry)
	}
}

// ReleaseOrphanedClaims implements placement.ClaimReleaser.
func (r *claimsRule) ReleaseOrphanedClaims(c *placement.Cluster) bool {
	return r.SimulateClaimController(c, nil)
}

// mayEvictionFreeDevices reports whether some eviction could free a device for node.
func (p *claimsAttemptState) mayEvictionFreeDevices(node *placement.Node) bool {
	return p.mayUseCrossNodeDevices && p.claimNamesByConsumerUID.Len() > 0 || slices.ContainsFunc(node.Pods(), p.hasReservedClaims)
}

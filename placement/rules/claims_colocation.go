package rules

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

var (
	_ placement.Colocator      = (*claimsRule)(nil)
	_ placement.JointAllocator = (*claimsRule)(nil)
)

// A sharedClaim is an unallocated claim and the group members that use it.
type sharedClaim struct {
	claim                 *resourceapi.ResourceClaim
	members               []*placement.Pod
	podClaimNamesByMember map[types.UID][]string // by member, the claim's names in spec.resourceClaims
}

// ListColocations returns one colocation for each unallocated claim that several members
// share. Its domains are the distinct node selectors of the claim's allocations.
func (r *claimsRule) ListColocations(ctx context.Context, c *placement.Cluster, pending []*placement.Pod) (colocations []placement.Colocation) {
	for _, shared := range r.listSharedClaims(pending) {
		prepared, err := r.inventory.Prepare([]*resourceapi.ResourceClaim{shared.claim})
		if err != nil {
			continue // The member's own attempt reports it.
		}
		domainsByNode := map[string]string{}
		for node := range c.Nodes() {
			if results, _ := r.inventory.AllocatePrepared(ctx, node.Object, prepared); results != nil { // An error leaves the node out.
				domainsByNode[node.Name()] = formatNodeSelector(results[0].NodeSelector)
			}
		}
		getDomain := func(node *placement.Node) string { return domainsByNode[node.Name()] }
		colocations = append(colocations, placement.Colocation{
			Members:           shared.members,
			Level:             &placement.Level{Name: "ResourceClaim " + shared.claim.Name, GetDomain: getDomain},
			RemoveRequirement: shared.removeFromPodSpec,
		})
	}
	return colocations
}

func (r *claimsRule) listSharedClaims(pods []*placement.Pod) (claims []*sharedClaim) {
	claimsByName := map[types.NamespacedName]*sharedClaim{}
	for _, pod := range pods {
		for _, entry := range pod.Object.Spec.ResourceClaims {
			isPerPodClaim := entry.ResourceClaimName == nil && r.findPodGroupSharingClaim(pod.Object, entry) == nil
			if isPerPodClaim {
				continue
			}
			record, notReadyMessage := r.resolvePodClaim(pod.Object, entry)
			if notReadyMessage != "" || record.ResourceClaim == nil || record.Status.Allocation != nil {
				continue
			}
			shared := claimsByName[apis.GetNamespacedName(record)]
			if shared == nil {
				shared = &sharedClaim{claim: record.ResourceClaim, podClaimNamesByMember: map[types.UID][]string{}}
				claimsByName[apis.GetNamespacedName(record)] = shared
				claims = append(claims, shared)
			}
			if shared.podClaimNamesByMember[pod.Object.UID] == nil {
				shared.members = append(shared.members, pod)
			}
			shared.podClaimNamesByMember[pod.Object.UID] = append(shared.podClaimNamesByMember[pod.Object.UID], entry.Name)
		}
	}
	return slices.DeleteFunc(claims, func(shared *sharedClaim) bool { return len(shared.members) < 2 })
}

func (s *sharedClaim) removeFromPodSpec(pod *corev1.Pod) {
	pod.Spec.ResourceClaims = slices.DeleteFunc(slices.Clone(pod.Spec.ResourceClaims), func(entry corev1.PodResourceClaim) bool {
		return slices.Contains(s.podClaimNamesByMember[pod.UID], entry.Name)
	})
}

// formatNodeSelector returns a text that identifies the node selector of an allocation.
func formatNodeSelector(selector *corev1.NodeSelector) string {
	if selector == nil {
		return "all nodes"
	}
	var requirements []string
	for _, term := range selector.NodeSelectorTerms { // An allocation has one term.
		for _, requirement := range slices.Concat(term.MatchFields, term.MatchExpressions) {
			requirements = append(requirements, fmt.Sprintf("%s %s %v", requirement.Key, requirement.Operator, requirement.Values))
		}
	}
	return "nodes with " + strings.Join(requirements, " and ")
}

// jointAllocations are the results that Reserve uses for an attempt's claims, by claim name.
type jointAllocations map[types.NamespacedName]resourceapi.AllocationResult

// getJointAllocationOrAllocate returns the attempt's jointAllocations if they include each of the
// pod's claims, and otherwise allocates those. They were computed without limits, so they must
// not be used if they could take the quota of a nominee.
func (p *claimsAttemptState) getJointAllocationOrAllocate(node *placement.Node) (claimSet *unallocatedClaimSet, results []resourceapi.AllocationResult, err error) {
	claimSet = p.getUnallocatedClaimSet(node)
	allocations := *placement.Shared[jointAllocations](p.attempt)
	for _, claim := range claimSet.claims {
		result, ok := allocations[apis.GetNamespacedName(claim)]
		if !ok || claimSet.hasLimitsLoweredByNominees {
			return p.allocateClaims(node)
		}
		results = append(results, result)
	}
	return claimSet, results, nil
}

// AllocateJointly does not use reserved devices, and leaves quotas to Reserve.
func (r *claimsRule) AllocateJointly(ctx context.Context, pods []*placement.Pod, node *placement.Node, planned placement.PlannedObjects) func(*placement.Attempt) {
	claimsByPod := make([][]*resourceapi.ResourceClaim, len(pods))
	var claimCount int
	for i, pod := range pods {
		records, rejection, err := r.resolvePodClaims(pod.Object)
		if err != nil || rejection.Refused() {
			return nil
		}
		extendedResourceRequests := r.listExtendedResourceRequests(pod.Object, pod.Requests())
		if mask := getDRABackedRequestMask(extendedResourceRequests, node); mask != 0 {
			records = append(records, generateExtendedResourceClaim(pod.Object, extendedResourceRequests, mask))
		}
		for _, record := range records {
			if record.Status.Allocation == nil {
				claimsByPod[i] = append(claimsByPod[i], record.ResourceClaim)
				claimCount++
			}
		}
	}
	if claimCount == 0 {
		return func(*placement.Attempt) {}
	}
	inventory, plannedObjects := r.inventory, planned.ListOnNode(node.Name())
	if r.mayClaimsUseCrossNodeDevices(slices.Concat(claimsByPod...)) {
		plannedObjects = planned.ListAll()
	}
	if len(plannedObjects) > 0 {
		inventory = inventory.Fork()
		r.markPlannedDevicesAllocated(inventory, plannedObjects, slices.Concat(claimsByPod...))
	}
	resultsByPod, _ := inventory.AllocateGang(ctx, node.Object, claimsByPod) // After an error, the members are allocated one at a time.
	if resultsByPod == nil {
		return nil
	}
	allocations := jointAllocations{}
	for i, results := range resultsByPod {
		for j, result := range results {
			allocations[apis.GetNamespacedName(claimsByPod[i][j])] = result
		}
	}
	return func(a *placement.Attempt) { *placement.Shared[jointAllocations](a) = allocations }
}

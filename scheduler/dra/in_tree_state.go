package dra

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/utils/ptr"
)

// An inTreeStateBuilder writes the in-tree plugin's CycleState entry, from which that plugin
// stores, releases and deallocates claims.
//
// The entry's type is unexported and the plugin has no allocator interface, so the builder
// runs a second in-tree plugin on a placeholderClaimManager. There the claims have no requests,
// and its search ends immediately. Its Reserve then passes each claim to the manager with
// a pointer to the allocation that PreBind will store, and the caller overwrites that
// allocation.
type inTreeStateBuilder struct {
	inTreePluginForPlaceholderClaims *dynamicresources.DynamicResources
	manager                          *placeholderClaimManager
}

// An inTreeState describes the in-tree plugin's CycleState entry for one pod.
type inTreeState struct {
	// unallocatedClaims has the claims of spec.resourceClaims that this pod must allocate.
	// placeholderClaims[i] is the copy of unallocatedClaims[i] that the entry references.
	unallocatedClaims, placeholderClaims []*resourceapi.ResourceClaim
	// hasStoredOrPendingAllocation reports whether a claim is allocated already, or is pending for
	// another pod of the same group.
	hasStoredOrPendingAllocation bool
	pendingAllocations           []pendingAllocation
	// hasExtendedResourceClaim reports whether the entry has a claim for extended resources.
	// staleExtendedResourceClaims has those that a failed binding of the pod has left.
	hasExtendedResourceClaim    bool
	staleExtendedResourceClaims []*resourceapi.ResourceClaim
}

// buildState runs the in-tree PreFilter, which validates the claims of pod and their
// classes. It ignores the extended resources of pod unless hasExtendedResourceClaim is true.
func (b inTreeStateBuilder) buildState(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, hasExtendedResourceClaim bool) (*inTreeState, *fwk.Status) {
	s := &inTreeState{hasExtendedResourceClaim: hasExtendedResourceClaim}
	inTreePod := *pod
	inTreePod.Spec.ResourceClaims = removeDuplicateClaims(pod.Spec.ResourceClaims)
	if hasExtendedResourceClaim {
		claims, err := b.manager.SharedDRAManager.ResourceClaims().List()
		if err != nil {
			return nil, fwk.AsStatus(err)
		}
		for _, claim := range claims {
			if getExtendedResourceClaimPodUID(claim) == pod.UID && pod.UID != "" {
				s.staleExtendedResourceClaims = append(s.staleExtendedResourceClaims, claim)
			}
		}
	} else {
		inTreePod.Spec.InitContainers, inTreePod.Spec.Containers = nil, nil
		inTreePod.Spec.Overhead = nil
	}
	b.manager.stateBeingBuilt = s
	_, status := b.inTreePluginForPlaceholderClaims.PreFilter(ctx, state, &inTreePod, nil)
	b.manager.stateBeingBuilt = nil
	s.clearPlaceholderClaimSpecs()
	return s, status
}

// removeDuplicateClaims keeps the first entry for each resourceClaimName. The in-tree
// plugin would allocate and reserve such a claim twice, which the API server rejects.
func removeDuplicateClaims(entries []corev1.PodResourceClaim) []corev1.PodResourceClaim {
	if len(entries) < 2 {
		return entries
	}
	var distinct []corev1.PodResourceClaim
	for _, entry := range entries {
		hasSameName := func(other corev1.PodResourceClaim) bool {
			return ptr.Equal(other.ResourceClaimName, entry.ResourceClaimName)
		}
		if entry.ResourceClaimName == nil || !slices.ContainsFunc(distinct, hasSameName) {
			distinct = append(distinct, entry)
		}
	}
	return distinct
}

func (s *inTreeState) clearPlaceholderClaimSpecs() {
	for _, placeholder := range s.placeholderClaims {
		placeholder.Spec = resourceapi.ResourceClaimSpec{}
	}
}

// restorePlaceholderClaimSpecs must precede PreBind, which writes the placeholders to the API server.
func (s *inTreeState) restorePlaceholderClaimSpecs() {
	for i, placeholder := range s.placeholderClaims {
		placeholder.Spec = s.unallocatedClaims[i].Spec
	}
}

// runFilterAndReserve runs the in-tree Filter and Reserve on node. It returns the claims whose
// status.allocation the caller must overwrite in place and then signal as pending, which
// include the one that the in-tree plugin generates for extended resources.
//
// It may be called again after Unreserve, as the scheduler does for a pod group.
func (b inTreeStateBuilder) runFilterAndReserve(ctx context.Context, state fwk.CycleState, s *inTreeState, pod *corev1.Pod, node fwk.NodeInfo) ([]*resourceapi.ResourceClaim, error) {
	s.clearPlaceholderClaimSpecs()
	status := b.inTreePluginForPlaceholderClaims.Filter(ctx, state, pod, node)
	s.restorePlaceholderClaimSpecs()
	if !status.IsSuccess() {
		return nil, status.AsError()
	}
	b.manager.pendingAllocationClaims = nil
	status = b.inTreePluginForPlaceholderClaims.Reserve(ctx, state, pod, node.Node().Name)
	return b.manager.pendingAllocationClaims, status.AsError()
}

package dra

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/plugins"
)

// reserveWithInTreePlugin lets the in-tree plugin choose the devices, and then checks them
// against the pod's quota and against reservations.
func (p *draPlugin) reserveWithInTreePlugin(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	p.recordingDRAManager.pendingAllocationClaims = nil
	if status := p.DynamicResources.Reserve(ctx, state, pod, nodeName); !status.IsSuccess() {
		return status
	}
	return plugins.ReserveAllocatedClaims(ctx, state, nodeName, p.recordingDRAManager.pendingAllocationClaims)
}

// A claimRecordingManager records the claims that the in-tree plugin reserves. It needs no mutex,
// because scheduling cycles run sequentially.
type claimRecordingManager struct {
	fwk.SharedDRAManager
	pendingAllocationClaims []*resourceapi.ResourceClaim
}

func (m *claimRecordingManager) ResourceClaims() fwk.ResourceClaimTracker {
	return recordingClaimTracker{m.SharedDRAManager.ResourceClaims(), m}
}

type recordingClaimTracker struct {
	fwk.ResourceClaimTracker
	manager *claimRecordingManager
}

// SignalClaimPendingAllocation records a copy, because PreBind modifies the allocation.
func (t recordingClaimTracker) SignalClaimPendingAllocation(uid types.UID, claim *resourceapi.ResourceClaim) error {
	t.manager.pendingAllocationClaims = append(t.manager.pendingAllocationClaims, claim.DeepCopy())
	return t.ResourceClaimTracker.SignalClaimPendingAllocation(uid, claim)
}

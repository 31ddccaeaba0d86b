package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/plugins"
)

// Reserve returns an Error status instead of a rejection, so that the pod is retried
// without waiting for an event: its node has changed since Filter, and another may fit.
func (p *draPlugin) Reserve(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	c := getCycleState(state)
	switch {
	case c == nil:
		return nil
	case c.isDelegatedToInTreePlugin:
		return p.reserveWithInTreePlugin(ctx, state, pod, nodeName)
	}
	var status *fwk.Status
	c.claimsAllocatedByRules, status = plugins.ReserveClaims(ctx, state, nodeName)
	if !status.IsSuccess() {
		return status
	}
	if err := p.reserveClaims(ctx, state, c, nodeName); err != nil {
		c.searcher.reportSearchTime(resultLabelError)
		return fwk.AsStatus(fmt.Errorf("node %s: %w", nodeName, err))
	}
	c.searcher.reportSearchTime(resultLabelReserved)
	return nil
}

// reserveClaims allocates the pod's claims on nodeName, and marks them as pending. After an
// error the framework calls Unreserve, which releases those that were marked.
func (p *draPlugin) reserveClaims(ctx context.Context, state fwk.CycleState, c *cycleState, nodeName string) error {
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return err
	}
	if c.inTree.hasExtendedResourceClaim && c.extendedRequests.getDRABackedRequestMask(node) == 0 && len(c.pod.Spec.ResourceClaims) > 0 {
		// Device plugins provide all extended resources. The in-tree PreBind would create
		// an empty claim for them, and then fail.
		inTree, status := p.stateBuilder.buildState(ctx, state, c.pod, false)
		if status.IsSkip() {
			return nil
		}
		if !status.IsSuccess() {
			return status.AsError()
		}
		c.inTree = inTree
	}
	claims, err := p.stateBuilder.runFilterAndReserve(ctx, state, c.inTree, c.pod, node)
	if err != nil {
		return err
	}
	if err := p.allocateClaims(ctx, c, node.Node(), claims); err != nil {
		return err
	}
	tracker := p.handle.SharedDRAManager().ResourceClaims()
	for _, claim := range claims {
		if err := tracker.SignalClaimPendingAllocation(claim.UID, claim); err != nil {
			return err
		}
		if tracker.GetPendingAllocation(claim.UID) == nil { // The tracker has stored an allocation already.
			continue
		}
		if err := p.source.assumeClaim(claim, c.pod); err != nil {
			return err
		}
	}
	return nil
}

// allocateClaims overwrites status.allocation of each claim in place.
func (p *draPlugin) allocateClaims(ctx context.Context, c *cycleState, node *corev1.Node, claims []*resourceapi.ResourceClaim) error {
	var unallocated []*resourceapi.ResourceClaim
	for _, claim := range claims {
		existing := p.findPendingOrStoredAllocation(claim)
		if existing == nil {
			unallocated = append(unallocated, claim)
			continue
		}
		if selector := existing.NodeSelector; selector != nil {
			if matches, err := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(node); !matches {
				return errors.Join(fmt.Errorf("claim %s has been allocated for another node", claim.Name), err)
			}
		}
		// AllocationTimestamp is not read, since the other pod's PreBind writes it.
		*claim.Status.Allocation = resourceapi.AllocationResult{Devices: existing.Devices, NodeSelector: existing.NodeSelector}
	}
	if err := p.source.syncInventory(); err != nil {
		return err
	}
	if c.claimsAllocatedByRules != nil {
		return p.copyRuleAllocations(unallocated, c.claimsAllocatedByRules)
	}
	if err := p.excludeNominatedDevices(c); err != nil {
		return err
	}
	set := c.claimSetWithoutExtendedResources
	if !slices.EqualFunc(set.claims, unallocated, func(a, b *resourceapi.ResourceClaim) bool { return a.Name == b.Name && a.UID == b.UID }) {
		set = c.searcher.prepareClaims(unallocated)
	}
	result, err := p.selectDevices(ctx, c, node, set)
	if err != nil {
		return err
	}
	if !result.fits {
		return fmt.Errorf("the devices for claims %s are no longer available", podclaims.FormatClaimNames(unallocated))
	}
	for i, claim := range unallocated {
		*claim.Status.Allocation = result.allocations[i]
	}
	return nil
}

// firstFitTimeoutMargin is added to SearchTimeout for the search that Filter has already
// finished within that time, so that a slower repetition does not fail the pod.
const firstFitTimeoutMargin = 10 * time.Second

// selectDevices falls back to the in-tree plugin's choice if packing, which is a second and
// possibly much longer search, exceeds SearchTimeout.
func (p *draPlugin) selectDevices(ctx context.Context, c *cycleState, node *corev1.Node, set *claimSet) (searchResult, error) {
	searchWithTimeout := func(detail searchResultDetail, timeout time.Duration) (searchResult, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.searcher.searchNodeWithCache(ctx, node, set, detail)
	}
	if p.args.Packing {
		if result, err := searchWithTimeout(detailPackedAllocation, p.args.SearchTimeout.Duration); !errors.Is(err, context.DeadlineExceeded) {
			return result, err
		}
	}
	return searchWithTimeout(detailFirstFitAllocation, p.args.SearchTimeout.Duration+firstFitTimeoutMargin)
}

// findPendingOrStoredAllocation returns the allocation that another pod of the same group has reserved or
// stored for claim, or nil.
func (p *draPlugin) findPendingOrStoredAllocation(claim *resourceapi.ResourceClaim) *resourceapi.AllocationResult {
	// PreBind stores an allocation before it removes the pending one, so this order of
	// reads cannot miss both.
	tracker := p.handle.SharedDRAManager().ResourceClaims()
	if pending := tracker.GetPendingAllocation(claim.UID); pending != nil {
		return pending
	}
	if stored, err := tracker.Get(claim.Namespace, claim.Name); err == nil && stored.UID == claim.UID {
		return stored.Status.Allocation
	}
	return nil
}

func (p *draPlugin) PreBindPreFlight(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if getCycleState(state) == nil {
		return &fwk.PreBindPreFlightResult{AllowParallel: true}, fwk.NewStatus(fwk.Skip)
	}
	return p.DynamicResources.PreBindPreFlight(ctx, state, pod, nodeName)
}

func (p *draPlugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	c := getCycleState(state)
	if c == nil {
		return nil
	}
	c.hasStartedPreBind = true
	return p.DynamicResources.PreBind(ctx, state, pod, nodeName)
}

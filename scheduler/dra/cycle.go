package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/podclaims"
)

const (
	noFitMessage       = "cannot allocate all claims" // the in-tree plugin's message
	timeoutMessage     = "the search for devices timed out, so it is unknown whether the claims fit"
	searchLimitMessage = "the search for devices reached its limit, so it is unknown whether the claims fit"
)

// A cycleState is the state of one scheduling attempt. A pod that has neither device requests nor
// spec.schedulingGroup, or that PreFilter rejects, has none.
type cycleState struct {
	// isDelegatedToInTreePlugin reports whether the in-tree plugin allocates the devices. If it is true,
	// the fields after hasStartedPreBind are not set.
	isDelegatedToInTreePlugin bool
	hasStartedPreBind         bool

	pod              *corev1.Pod
	inTree           *inTreeState
	extendedRequests extendedResourceRequests
	searcher         deviceSearcher
	// searchCtx expires after SearchTimeout. One context for all nodes avoids a timer in
	// each Filter call, and keeps the limit independent of the number of nodes.
	searchCtx context.Context
	// claimSetWithoutExtendedResources is the set for a node that needs no claim for extended resources.
	// claimSetByRequestMask maps the podclaims.RequestMask of any other node to its *claimSet.
	claimSetWithoutExtendedResources *claimSet
	claimSetByRequestMask            sync.Map
	// claimsAllocatedByRules is the result of plugins.ReserveClaims.
	claimsAllocatedByRules []*resourceapi.ResourceClaim
}

func (c *cycleState) Clone() fwk.StateData { return c }

func getCycleState(state fwk.CycleState) *cycleState {
	data, _ := state.Read(Name) // The only error is fwk.ErrNotFound.
	c, _ := data.(*cycleState)
	return c
}

// A latestCycleStateCache is the cycleState that the latest PreFilter has written to frameworkState.
type latestCycleStateCache struct {
	frameworkState fwk.CycleState
	state          *cycleState
}

// getCachedCycleState is getCycleState without the map lookup, for the calls for each node.
func (p *draPlugin) getCachedCycleState(state fwk.CycleState) *cycleState {
	if current := p.latestCycleState.Load(); current != nil && current.frameworkState == state {
		return current.state
	}
	return getCycleState(state)
}

// getOrCreateClaimSet returns the claims that the pod must allocate on node.
func (c *cycleState) getOrCreateClaimSet(node fwk.NodeInfo) *claimSet {
	mask := c.extendedRequests.getDRABackedRequestMask(node)
	if mask == 0 {
		return c.claimSetWithoutExtendedResources
	}
	set, found := c.claimSetByRequestMask.Load(mask)
	if !found {
		claim := &resourceapi.ResourceClaim{
			Namespace: c.pod.Namespace, Name: c.pod.Name + "-extended-resources",
			Spec: podclaims.BuildExtendedResourceClaimSpec(c.extendedRequests.requestsWithClass, mask),
		}
		set, _ = c.claimSetByRequestMask.LoadOrStore(mask, c.searcher.prepareClaims(append(slices.Clip(c.claimSetWithoutExtendedResources.claims), claim)))
	}
	return set.(*claimSet)
}

// mayNeedDeallocation reports whether a claim of the pod may have to be deallocated or
// deleted.
func (c *cycleState) mayNeedDeallocation() bool {
	return c.isDelegatedToInTreePlugin || c.inTree.hasStoredOrPendingAllocation || len(c.inTree.staleExtendedResourceClaims) > 0
}

func (p *draPlugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	extended := p.listExtendedResourceRequests(pod)
	// The in-tree PodGroupPostFilter needs the state of every pod of a group.
	if len(pod.Spec.ResourceClaims)+len(extended.requestsWithClass) == 0 && pod.Spec.SchedulingGroup == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if p.deallocatingPods.deferPodIfDeallocating(pod) {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, deallocatingMessage)
	}
	if reason := p.getDelegationReason(); reason != "" {
		result, status := p.DynamicResources.PreFilter(ctx, state, pod, nodes)
		if status.IsSuccess() {
			delegatedPodCounter.WithLabelValues(reason).Inc()
			state.Write(Name, &cycleState{isDelegatedToInTreePlugin: true})
		}
		return result, status
	}
	return nil, p.writeCycleStates(ctx, state, pod, extended)
}

// writeCycleStates writes the cycleState and the in-tree plugin's state.
func (p *draPlugin) writeCycleStates(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, extendedRequests extendedResourceRequests) *fwk.Status {
	if count := len(extendedRequests.requestsWithClass); count > podclaims.RequestMaskBitCount {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable,
			fmt.Sprintf("resources.requests: %d extended resources are provided by DeviceClasses, and the limit is %d", count, podclaims.RequestMaskBitCount))
	}
	inTree, status := p.stateBuilder.buildState(ctx, state, pod, len(extendedRequests.requestsWithClass) > 0)
	if !status.IsSuccess() {
		return status
	}
	if err := p.source.syncInventory(); err != nil {
		return fwk.AsStatus(err)
	}
	c := &cycleState{pod: pod, inTree: inTree, extendedRequests: extendedRequests, searcher: deviceSearcher{inventory: p.inventory, cache: p.resultCache}}
	if err := p.excludeNominatedDevices(c); err != nil {
		return fwk.AsStatus(err)
	}
	c.claimSetWithoutExtendedResources = c.searcher.prepareClaims(inTree.unallocatedClaims)
	if err := c.claimSetWithoutExtendedResources.prepareError; err != nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	searchCtx, cancel := context.WithTimeout(ctx, p.args.SearchTimeout.Duration)
	_ = cancel // searchCtx outlives PreFilter. The timeout or the end of the cycle releases it.
	c.searchCtx = searchCtx
	state.Write(Name, c)
	p.latestCycleState.Store(&latestCycleStateCache{state, c})
	return nil
}

func (p *draPlugin) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	c := p.getCachedCycleState(state)
	switch {
	case c == nil:
		return nil
	case c.isDelegatedToInTreePlugin:
		return p.DynamicResources.Filter(ctx, state, pod, node)
	}
	if status := c.checkClaimsFit(node); status != nil {
		return status
	}
	// The in-tree Filter checks the node selectors and binding conditions of allocated
	// claims, and records the unavailable ones for PostFilter. It also rejects a node that
	// lacks an extended resource without a class.
	if c.mayNeedDeallocation() || c.inTree.hasExtendedResourceClaim && c.extendedRequests.hasRequestsWithoutClass {
		return p.stateBuilder.inTreePluginForPlaceholderClaims.Filter(ctx, state, pod, node)
	}
	return nil
}

// checkClaimsFit returns nil if the unallocated claims fit on node. Its rejections are
// unresolvable for DefaultPreemption, which does not wait for the deallocation of claims.
func (c *cycleState) checkClaimsFit(node fwk.NodeInfo) *fwk.Status {
	set := c.getOrCreateClaimSet(node)
	switch result, err := c.searcher.searchNodeWithCache(c.searchCtx, node.Node(), set, detailFit); {
	case result.fits:
		return nil
	case err == nil:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, noFitMessage)
	case errors.Is(err, context.DeadlineExceeded):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, timeoutMessage)
	case errors.Is(err, allocator.ErrSearchLimit):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, searchLimitMessage)
	case set.prepareError != nil, errors.Is(err, allocator.ErrFailedAllocationOnNode):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	default:
		return fwk.AsStatus(err)
	}
}

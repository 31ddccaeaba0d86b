package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features/draoptionalnodeoperations"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/placement"
)

// maxExtendedResourceRequests limits the number of unallocatedClaimSets, which doubles with each
// request.
const maxExtendedResourceRequests = 6

// claimsAttemptState is the state of the claims rule for one attempt.
type claimsAttemptState struct {
	*claimsRule
	ctx     context.Context
	attempt *placement.Attempt

	allocatedClaims             []claimRecord
	allocatedClaimNodeSelectors []*parsedNodeAffinity // of the allocated claims
	extendedResourceRequests    []podclaims.ExtendedResourceRequest
	// requiresOptionalNodeOperationsFeature is true if an allocated device has skipNodeOperations.
	requiresOptionalNodeOperationsFeature bool
	// claimSetsByExtendedRequestMask lists the claims to allocate for each subset of the extended requests
	// that a node may satisfy with devices. Most pods have only the empty subset.
	claimSetsByExtendedRequestMask []unallocatedClaimSet
	// mayUseCrossNodeDevices is true if one of them may use a cross-node pool.
	mayUseCrossNodeDevices bool

	reservedPodGroupClaims []claimRecord // those that Reserve has reserved for the pod's PodGroup

	quota                        *claimQuota
	reservationSelection         *reservationSelection
	inventoryOutsideReservations *allocator.Inventory             // for a pod that uses no reservation
	deferredExclusions           *deferredNomineeDeviceExclusions // nil if there are none
	allocationInputCache         sync.Map                         // of claimAllocationInput, by claimAllocationInputKey

	// nodeIndexesAtSearchLimit has the indexes of the nodes on which the search reached its limit,
	// so that it is not repeated for the diagnosis or for preemption.
	nodeIndexesAtSearchLimit sync.Map
	hasNodesAtSearchLimit    atomic.Bool
}

type unallocatedClaimSet struct {
	records        []claimRecord
	claims         []*resourceapi.ResourceClaim
	preparedClaims *allocator.Prepared // nil if there are no claims

	claimBackedExtendedResources   []corev1.ResourceName // the extended resources that claims provide
	potentiallyExceededQuotaLimits quotaLimitRejectionDetail
	hasLimitsLoweredByNominees     bool                // whether a nominee has lowered potentiallyExceededQuotaLimits
	preparedWithLimits             *allocator.Prepared // preparedClaims, with potentiallyExceededQuotaLimits
}

func (r *claimsRule) Prepare(ctx context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
	extendedResourceRequests := r.listExtendedResourceRequests(a.Pod.Object, a.Pod.Requests())
	if len(a.Pod.Object.Spec.ResourceClaims)+len(extendedResourceRequests) == 0 || r.isAllocatedByDRAPlugin(a) {
		return steps, nil
	}
	if len(extendedResourceRequests) > maxExtendedResourceRequests {
		return steps, fmt.Errorf("resources.requests: %d extended resources are provided by DeviceClasses, and the limit is %d", len(extendedResourceRequests), maxExtendedResourceRequests)
	}
	claims, rejection, err := r.resolvePodClaims(a.Pod.Object)
	if err != nil || rejection.Refused() {
		return placement.Steps{Refusal: rejection}, err
	}
	p := &claimsAttemptState{claimsRule: r, ctx: ctx, attempt: a, extendedResourceRequests: extendedResourceRequests}
	if err := p.prepareClaimSets(claims); err != nil {
		return steps, err
	}
	if err := p.applyQuotaAndReservations(); err != nil {
		return steps, err
	}
	for _, request := range extendedResourceRequests {
		exemptions := placement.Shared[fitExemptions](a)
		exemptions.exemptUnlessAllocatable = append(exemptions.exemptUnlessAllocatable, request.Name)
	}
	steps = placement.Steps{
		Costly: true, Filter: p.filterNode, FilterAll: p.filterNodes, Slots: p.countSlots,
		Reserve: p.reserveClaims, Release: p.releaseReservedClaims,
	}
	steps.Key, steps.Pruning = p.buildCacheKeyAndPruning()
	preemption := &claimPreemptionSteps{claimsAttemptState: p}
	steps.AppendCapacityConditions, steps.BlockersOnOtherNodes = preemption.appendCapacityConditions, preemption.listBlockersOnOtherNodes
	steps.ExcludePlannedObjects = p.excludeNomineeDevicesAndQuota
	if r.isPackingEnabled {
		steps.Score, steps.Normalize = p.scorePreferenceAndPacking, normalizePreferenceAndPackingScores
	} else if slices.ContainsFunc(claims, hasSubrequests) {
		steps.Score, steps.Scale = p.scoreSubrequestPreference, placement.HighestIsBest
	}
	if r.runsInLiveScheduler {
		p.removeStepsRunByDRAPlugin(&steps)
	}
	return steps, nil
}

func (p *claimsAttemptState) prepareClaimSets(claims []claimRecord) (err error) {
	var unallocatedClaims []claimRecord
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			unallocatedClaims = append(unallocatedClaims, claim)
			continue
		}
		p.allocatedClaims = append(p.allocatedClaims, claim)
		for _, result := range claim.Status.Allocation.Devices.Results {
			p.requiresOptionalNodeOperationsFeature = p.requiresOptionalNodeOperationsFeature || len(result.SkipNodeOperations) > 0
		}
		if selector := claim.Status.Allocation.NodeSelector; selector != nil {
			nodeSelector, err := parseNodeSelector(selector)
			if err != nil {
				return fmt.Errorf("ResourceClaim %s: status.allocation.nodeSelector: %w", claim.Name, err)
			}
			p.allocatedClaimNodeSelectors = append(p.allocatedClaimNodeSelectors, nodeSelector)
		}
	}
	p.claimSetsByExtendedRequestMask = make([]unallocatedClaimSet, 1<<len(p.extendedResourceRequests))
	for requestMask := range p.claimSetsByExtendedRequestMask {
		claimSet := &p.claimSetsByExtendedRequestMask[requestMask]
		claimSet.records = slices.Clip(unallocatedClaims)
		if requestMask != 0 {
			claimSet.records = append(claimSet.records, generateExtendedResourceClaim(p.attempt.Pod.Object, p.extendedResourceRequests, podclaims.RequestMask(requestMask)))
		}
		for _, record := range claimSet.records {
			claimSet.claims = append(claimSet.claims, record.ResourceClaim)
		}
		if len(claimSet.claims) > 0 {
			claimSet.preparedClaims, err = p.inventory.Prepare(claimSet.claims)
			if err != nil {
				return err
			}
		}
		p.mayUseCrossNodeDevices = p.mayUseCrossNodeDevices || p.mayClaimsUseCrossNodeDevices(claimSet.claims)
	}
	return nil
}

func (p *claimsAttemptState) getUnallocatedClaimSet(node *placement.Node) *unallocatedClaimSet {
	return &p.claimSetsByExtendedRequestMask[getDRABackedRequestMask(p.extendedResourceRequests, node)]
}

// canUseAllocatedClaims reports whether node can use the devices of the allocated claims.
func (p *claimsAttemptState) canUseAllocatedClaims(node *placement.Node) bool {
	if p.requiresOptionalNodeOperationsFeature && !slices.Contains(node.Object.Status.DeclaredFeatures, draoptionalnodeoperations.DRAOptionalNodeOperationsFeatureGate) {
		return false
	}
	return !slices.ContainsFunc(p.allocatedClaimNodeSelectors, func(s *parsedNodeAffinity) bool { return !s.matchesNode(node.Object) })
}

// deviceSearchLimitMessage is the Detail of a node on which allocator.ErrSearchLimit occurred.
const deviceSearchLimitMessage = placement.Text("node(s) reached the limit of the search for devices")

// canAllocate reports whether the claims fit node. If the search reaches its limit, it
// returns false and the Reason for that. It aborts the attempt on an error that is not
// specific to node.
func (p *claimsAttemptState) canAllocate(node *placement.Node) (fits bool, searchLimitReason placement.Reason) {
	allocationInput := p.getAllocationInput(node)
	if allocationInput.preparedClaims == nil {
		return true, searchLimitReason
	}
	if p.hasNodesAtSearchLimit.Load() {
		if _, ok := p.nodeIndexesAtSearchLimit.Load(node.Index()); ok {
			return false, p.attempt.NewSearchLimitReason(deviceSearchLimitMessage)
		}
	}
	fits, err := allocationInput.inventory.Fits(p.ctx, node.Object, allocationInput.preparedClaims)
	switch {
	case err == nil:
	case errors.Is(err, allocator.ErrSearchLimit):
		p.nodeIndexesAtSearchLimit.Store(node.Index(), struct{}{})
		p.hasNodesAtSearchLimit.Store(true)
		searchLimitReason = p.attempt.NewSearchLimitReason(deviceSearchLimitMessage)
	case !errors.Is(err, allocator.ErrFailedAllocationOnNode):
		p.attempt.Abort(err)
	}
	return fits, searchLimitReason
}

func (p *claimsAttemptState) filterNode(node *placement.Node) placement.Reason {
	if !p.canUseAllocatedClaims(node) {
		return newUnresolvableRejection(CodeClaimElsewhere, "node(s) could not reach the devices of an allocated claim")
	}
	if fits, searchLimitReason := p.canAllocate(node); fits || searchLimitReason.Refused() {
		return searchLimitReason
	}
	if rejection := p.getQuotaLimitRejection(node); rejection.Refused() {
		return rejection
	}
	return placement.Reason{
		Code:         CodeClaimUnallocatable,
		Detail:       &lazyClaimExplanation{p.ctx, p.getAllocationInput(node).inventory, node.Object, p.getUnallocatedClaimSet(node)},
		Unresolvable: !p.mayEvictionFreeDevices(node),
	}
}

func (p *claimsAttemptState) filterNodes(nodeIndexes []int) []int {
	return slices.DeleteFunc(nodeIndexes, func(index int) bool {
		node := p.attempt.Cluster.NodeAt(index)
		if !p.canUseAllocatedClaims(node) {
			return true
		}
		fits, _ := p.canAllocate(node)
		return !fits
	})
}

func (p *claimsAttemptState) allocateClaims(node *placement.Node) (claimSet *unallocatedClaimSet, results []resourceapi.AllocationResult, err error) {
	allocationInput := p.getAllocationInput(node)
	switch claimSet = p.getUnallocatedClaimSet(node); {
	case claimSet.preparedClaims == nil:
		return claimSet, nil, nil
	case p.isPackingEnabled:
		results, _, err = allocationInput.inventory.Pack(p.ctx, node.Object, allocationInput.preparedClaims)
	default:
		results, err = allocationInput.inventory.AllocatePrepared(p.ctx, node.Object, allocationInput.preparedClaims)
	}
	if err == nil && results == nil {
		err = fmt.Errorf("claims %s do not fit on node %s", podclaims.FormatClaimNames(claimSet.claims), node.Object.Name)
	}
	return claimSet, results, err
}

// scorePreferenceAndPacking returns a raw score that is higher for earlier entries of firstAvailable,
// and then for less fragmentation.
func (p *claimsAttemptState) scorePreferenceAndPacking(node *placement.Node) int64 {
	allocationInput := p.getAllocationInput(node)
	if allocationInput.preparedClaims == nil {
		return podclaims.CombinePreferenceAndPacking(podclaims.GetScoreWithoutDevices())
	}
	score, _, _ := allocationInput.inventory.Score(p.ctx, node.Object, allocationInput.preparedClaims) // the node has passed the filter
	return podclaims.CombinePreferenceAndPacking(score)
}

func normalizePreferenceAndPackingScores(_ []int, scores []int64) {
	if len(scores) == 0 {
		return
	}
	lowest, highest := slices.Min(scores), slices.Max(scores)
	for i, raw := range scores {
		scores[i] = podclaims.NormalizeCombinedScore(raw, lowest, highest)
	}
}

func hasSubrequests(claim claimRecord) bool {
	return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourceapi.DeviceRequest) bool { return len(r.FirstAvailable) > 0 })
}

// scoreSubrequestPreference returns a higher score for earlier entries of firstAvailable.
func (p *claimsAttemptState) scoreSubrequestPreference(node *placement.Node) (score int64) {
	claimSet, results, _ := p.allocateClaims(node) // the node has passed the filter
	for i := range results {
		score += scoreClaimSubrequests(claimSet.claims[i], &results[i])
	}
	for _, claim := range p.allocatedClaims {
		score += scoreClaimSubrequests(claim.ResourceClaim, claim.Status.Allocation)
	}
	return score
}

func scoreClaimSubrequests(claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) (score int64) {
	for _, request := range claim.Spec.Devices.Requests {
		for i, alternative := range request.FirstAvailable {
			name := request.Name + "/" + alternative.Name
			if slices.ContainsFunc(allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool { return r.Request == name }) {
				score += int64(max(resourceapi.FirstAvailableDeviceRequestMaxSize-i, 0))
			}
		}
	}
	return score
}

func (p *claimsAttemptState) reserveClaims(node *placement.Node) (map[string]string, placement.Reason) {
	claimSet, results, err := p.getJointAllocationOrAllocate(node)
	if errors.Is(err, allocator.ErrSearchLimit) {
		return nil, p.attempt.NewSearchLimitReason(placement.Text(err.Error()))
	}
	var rejection placement.Reason
	if err == nil {
		rejection, err = p.quota.tryChargeAllocationsOrDefer(claimSet, results)
	}
	if rejection.Refused() {
		return nil, rejection
	}
	for i := 0; err == nil && i < len(results); i++ {
		record := claimSet.records[i]
		if !record.isCreationAssumed || p.ignoresReservations() {
			p.markReservationsStaleForClaim(record.ResourceClaim, &results[i])
		}
		record.isAllocationAssumed = true
		err = p.reserveClaim(record, &results[i])
	}
	for i := 0; err == nil && i < len(p.allocatedClaims); i++ {
		err = p.reserveClaim(p.allocatedClaims[i], p.allocatedClaims[i].Status.Allocation)
	}
	if err != nil {
		p.releaseReservedClaims()
		return nil, newUnresolvableRejection(CodeClaimUnallocatable, placement.Text(err.Error()))
	}
	return nil, placement.Reason{}
}

// reserveClaim records the claim as allocated and reserved for the pod. Doing so before
// binding lets the next pod of a gang find a claim that both share.
func (p *claimsAttemptState) reserveClaim(record claimRecord, allocation *resourceapi.AllocationResult) error {
	pod, claim := p.attempt.Pod.Object, *record.ResourceClaim
	claim.Status.Allocation = allocation
	if record.consumerPodGroup != nil {
		record.assumedPodGroupMemberCount++
		p.reservedPodGroupClaims = append(p.reservedPodGroupClaims, record)
	}
	if consumer := record.getConsumer(pod); !isReservedFor(&claim, consumer.UID) {
		claim.Status.ReservedFor = append(slices.Clip(claim.Status.ReservedFor), consumer)
	}
	record.ResourceClaim = &claim
	p.attempt.Write(&claim)
	return p.setClaim(record)
}

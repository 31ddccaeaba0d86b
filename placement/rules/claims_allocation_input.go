package rules

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

// reservationSelection lets the rules Reservation and DynamicResources agree on the reservation that
// an attempt's pod uses on each node. The zero value uses none.
type reservationSelection struct {
	// chooseReservation is nil unless the pod owns a reservation and some reservation has claims.
	chooseReservation func(*placement.Node) string
	// canAllocateInReservation reports whether the pod's claims fit if it uses a reservation. It may be nil.
	canAllocateInReservation func(node *placement.Node, reservation string) bool
}

// toReservationNode returns node for the reservation ledger. u may be nil.
func (u *reservationSelection) toReservationNode(node *placement.Node) reservation.Node {
	if u == nil || u.canAllocateInReservation == nil {
		return (*reservationNodeAdapter)(node)
	}
	return deviceAwareReservationNode{(*reservationNodeAdapter)(node), u}
}

type deviceAwareReservationNode struct {
	*reservationNodeAdapter
	selection *reservationSelection
}

func (n deviceAwareReservationNode) HasDevicesFor(name string) bool {
	return n.selection.canAllocateInReservation((*placement.Node)(n.reservationNodeAdapter), name)
}

// A claimAllocationInput is the devices that a pod may use on a node, and the limits on them.
type claimAllocationInput struct {
	inventory      *allocator.Inventory
	preparedClaims *allocator.Prepared // nil if there are no claims
}

type claimAllocationInputKey struct {
	reservationName string
	claimSet        *unallocatedClaimSet
}

// applyQuotaAndReservations sets p.inventoryOutsideReservations, p.quota, p.reservationSelection and the
// potentiallyExceededQuotaLimits of each unallocatedClaimSet.
func (p *claimsAttemptState) applyQuotaAndReservations() (err error) {
	p.inventoryOutsideReservations = p.inventory
	p.quota = placement.Shared[claimQuota](p.attempt)
	p.reservationSelection = placement.Shared[reservationSelection](p.attempt)
	p.reservationSelection.canAllocateInReservation = p.canAllocateInReservation
	p.refreshReservationPlaceholderClaims(p.attempt.Cluster)
	if p.ignoresReservations() {
		p.inventoryOutsideReservations = p.inventory.Fork()
		for _, state := range p.claimStateByReservation.All() {
			removePlaceholders(p.inventoryOutsideReservations, state.placeholderClaims)
		}
	}
	for mask := range p.claimSetsByExtendedRequestMask {
		claimSet := &p.claimSetsByExtendedRequestMask[mask]
		for i, request := range p.extendedResourceRequests {
			if mask&(1<<i) != 0 {
				claimSet.claimBackedExtendedResources = append(claimSet.claimBackedExtendedResources, request.Name)
			}
		}
		claimSet.potentiallyExceededQuotaLimits = p.quota.listPotentiallyExceededLimits(claimSet.claims, claimSet.claimBackedExtendedResources)
		claimSet.preparedWithLimits, err = claimSet.buildPreparedWithLimits()
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *claimsAttemptState) ignoresReservations() bool {
	return p.claimStateByReservation.Len() > 0 && !p.attempt.Pod.StandIn() && p.attempt.Pod.Object.Labels[reservation.LabelIgnored] == "true"
}

// buildPreparedWithLimits returns v.preparedClaims with v.potentiallyExceededQuotaLimits and limits.
func (v *unallocatedClaimSet) buildPreparedWithLimits(limits ...allocator.CostLimit) (*allocator.Prepared, error) {
	for _, limit := range v.potentiallyExceededQuotaLimits {
		limits = append(limits, limit.CostLimit)
	}
	if v.preparedClaims == nil || len(limits) == 0 {
		return v.preparedClaims, nil
	}
	return v.preparedClaims.WithCostLimits(limits...)
}

// getAllocationInput returns the claimAllocationInput for node, in which the devices of the pod's reservation are free.
func (p *claimsAttemptState) getAllocationInput(node *placement.Node) claimAllocationInput {
	p.excludeNomineeDevicesOnNode(node)
	claimSet := p.getUnallocatedClaimSet(node)
	if p.reservationSelection.chooseReservation == nil {
		return claimAllocationInput{p.inventoryOutsideReservations, claimSet.preparedWithLimits}
	}
	return p.getAllocationInputInReservation(claimAllocationInputKey{p.reservationSelection.chooseReservation(node), claimSet})
}

// canAllocateInReservation returns true after an error, so that the filter of this rule reports it.
func (p *claimsAttemptState) canAllocateInReservation(node *placement.Node, reservation string) bool {
	allocationInput := p.getAllocationInputInReservation(claimAllocationInputKey{reservation, p.getUnallocatedClaimSet(node)})
	if allocationInput.preparedClaims == nil {
		return true
	}
	fits, err := allocationInput.inventory.Fits(p.ctx, node.Object, allocationInput.preparedClaims)
	return fits || err != nil
}

func (p *claimsAttemptState) getAllocationInputInReservation(key claimAllocationInputKey) claimAllocationInput {
	claimSet := key.claimSet
	allocationInput := claimAllocationInput{p.inventoryOutsideReservations, claimSet.preparedWithLimits}
	state, ok := p.claimStateByReservation.Get(key.reservationName)
	if !ok {
		return allocationInput
	}
	if cached, ok := p.allocationInputCache.Load(key); ok {
		return cached.(claimAllocationInput)
	}
	allocationInput.inventory = p.inventoryOutsideReservations.Fork()
	removePlaceholders(allocationInput.inventory, state.placeholderClaims)
	if state.hasRestrictedAllocatePolicy {
		allocationInput.preparedClaims, _ = claimSet.buildPreparedWithLimits(allocator.CostLimit{Meter: p.deviceCountMeter, Remaining: state.placeholderDeviceCountsByClass}) // claimSet.potentiallyExceededQuotaLimits were valid before.
	}
	p.allocationInputCache.Store(key, allocationInput)
	return allocationInput
}

// newDeviceCountMeter returns a CostMeter that counts results by the name of their class.
func newDeviceCountMeter() *allocator.CostMeter {
	return allocator.NewCostMeter(func(use allocator.DeviceUse) (allocator.Cost, error) {
		return allocator.Cost{PerResult: allocator.Amounts{corev1.ResourceName(use.Class.Name): 1}}, nil
	})
}

// getQuotaLimitRejection returns the rejection of a node on which the claims fit only without the limits
// of quotas, or else the zero Reason.
func (p *claimsAttemptState) getQuotaLimitRejection(node *placement.Node) placement.Reason {
	claimSet := p.getUnallocatedClaimSet(node)
	if len(claimSet.potentiallyExceededQuotaLimits) == 0 {
		return placement.Reason{}
	}
	if fits, _ := p.getAllocationInput(node).inventory.Fits(p.ctx, node.Object, claimSet.preparedClaims); !fits { // Explain reports an error.
		return placement.Reason{}
	}
	return placement.Reason{Code: quota.OverLimit.String(), Detail: claimSet.potentiallyExceededQuotaLimits, Unresolvable: p.claimNamesByConsumerUID.Len() == 0}
}

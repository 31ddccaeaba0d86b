package rules

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// This file has the rules' implementations of Steps.Slots.

// countOneSlot is the Slots step of a pod whose copies exclude each other.
func countOneSlot(*placement.Node, int) int { return 1 }

func (d *fitRequest) countSlots(node *placement.Node, limit int) int {
	count := min(int64(limit), node.FreePods())
	applyRequest := func(amount int64, u placement.Usage) {
		if amount > 0 {
			count = min(count, u.Free()/amount)
		}
	}
	applyRequest(d.cpu, node.CPU())
	applyRequest(d.memory, node.Memory())
	for i := range d.scalars {
		if u := node.Usage(d.scalars[i].name); !d.exemptions.isExempt(d.scalars[i].name, u) {
			applyRequest(d.scalars[i].amount, u)
		}
	}
	return int(count)
}

// newSlotsStep returns the Slots step of a pod, or nil if none of its anti-affinity
// terms matches the pod itself. Such a term has no effect on a node without its
// topology key.
func (r *podAffinityRule) newSlotsStep(pod *corev1.Pod, antiAffinityTerms []*podAffinityTerm) func(*placement.Node, int) int {
	var topologyKeys []string
	for _, term := range antiAffinityTerms {
		if r.termMatcher.matchesAllTerms(pod, term) {
			topologyKeys = append(topologyKeys, term.topologyKey)
		}
	}
	if len(topologyKeys) == 0 {
		return nil
	}
	return func(node *placement.Node, limit int) int {
		for _, key := range topologyKeys {
			if _, ok := node.Object.Labels[key]; ok {
				return 1
			}
		}
		return limit
	}
}

// countSlots counts copies of the claims that are generated for the pod. A claim that
// the pod references by name is shared by its copies, so it does not limit them. After a
// search limit the count is unknown, and limit is the upper bound.
func (p *claimsAttemptState) countSlots(node *placement.Node, limit int) int {
	allocationInput := p.getAllocationInput(node)
	claimSet := p.getUnallocatedClaimSet(node)
	perPodClaims := p.listClaimsNotReferencedByName(claimSet)
	if len(perPodClaims) == 0 {
		return limit
	}
	var err error
	if len(perPodClaims) < len(claimSet.claims) {
		allocationInput.preparedClaims, err = allocationInput.inventory.Prepare(perPodClaims)
	}
	count := 0
	if err == nil {
		count, err = allocationInput.inventory.Copies(p.ctx, node.Object, allocationInput.preparedClaims, limit)
	}
	if errors.Is(err, allocator.ErrSearchLimit) {
		return limit
	}
	if !errors.Is(err, allocator.ErrFailedAllocationOnNode) {
		p.attempt.Abort(err)
	}
	return count
}

// listClaimsNotReferencedByName returns the claims of claimSet that the pod does not reference by name.
func (p *claimsAttemptState) listClaimsNotReferencedByName(claimSet *unallocatedClaimSet) []*resourceapi.ResourceClaim {
	return slices.DeleteFunc(slices.Clone(claimSet.claims), func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(p.attempt.Pod.Object.Spec.ResourceClaims, func(entry corev1.PodResourceClaim) bool {
			return entry.ResourceClaimName != nil && *entry.ResourceClaimName == claim.Name
		})
	})
}

// countReservableCopies calls reserve with copies of pod that have distinct UIDs, until
// it returns false or limit copies are reserved.
func countReservableCopies(pod *corev1.Pod, limit int, reserve func(*corev1.Pod) bool) int {
	for count := range limit {
		podCopy := *pod
		podCopy.UID = types.UID(fmt.Sprintf("%s/copy-%d", pod.UID, count))
		if !reserve(&podCopy) {
			return count
		}
	}
	return limit
}

// countDeviceSlots ignores NUMA alignment, so it is an upper bound for an aligned pod.
func countDeviceSlots(ledger *deviceshare.Ledger, pod *corev1.Pod, node string, limit int) int {
	fork := ledger.Fork()
	return countReservableCopies(pod, limit, func(podCopy *corev1.Pod) bool {
		prepared, err := fork.Prepare(podCopy)
		if err != nil {
			return false
		}
		_, reason := fork.Reserve(prepared, node, numa.Zones{})
		return !reason.Refused()
	})
}

// countSlots ignores devices, so it is an upper bound for a pod that requests some.
func (z *zoneAlignment) countSlots(node *placement.Node, limit int) int {
	fork := z.getLedgerWithNomineeAllocations(node.Name()).Fork()
	return countReservableCopies(z.attempt.Pod.Object, limit, func(podCopy *corev1.Pod) bool {
		prepared, err := fork.Prepare(podCopy)
		if err != nil {
			return false
		}
		_, reason := fork.Reserve(prepared, node.Name(), nil)
		return !reason.Refused() || reason.Code == numa.SearchLimit
	})
}

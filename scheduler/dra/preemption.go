package dra

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/podclaims"
)

// The plugins of a plugins.Set preempt for devices. This file gives them the plugin's claims,
// and keeps other pods off the devices that they plan for a preemptor.

// excludeNominatedDevices makes c search in a new fork of the inventory, in which the devices
// that are planned for preemptors are allocated. Results for that fork are not cached.
func (p *draPlugin) excludeNominatedDevices(c *cycleState) error {
	var nominatedClaims []*resourceapi.ResourceClaim
	if p.listNominatedClaims != nil {
		nominatedClaims = p.listNominatedClaims(c.pod)
	}
	c.searcher.inventory = p.inventory
	if len(nominatedClaims) == 0 {
		return nil
	}
	c.searcher.inventory, c.searcher.cache = p.inventory.Fork(), nil
	for _, claim := range nominatedClaims {
		if err := c.searcher.inventory.SetClaim(podclaims.NewPlaceholderClaim(claim)); err != nil {
			return fmt.Errorf("planned allocation of claim %s: %w", claim.Name, err)
		}
	}
	return nil
}

// syncAndListClaims implements plugins.DRAPluginSettings.ListClaims.
func (s *crossProfileState) syncAndListClaims() ([]*resourceapi.ResourceClaim, bool) {
	source, ok := s.source.(*informerInventorySource)
	if !ok || s.getDelegationReason() != "" {
		return nil, false
	}
	source.applyChanges()
	source.mutex.Lock()
	defer source.mutex.Unlock()
	claims := make([]*resourceapi.ResourceClaim, 0, len(source.newestClaimsByKey)+len(source.assumedClaims))
	for _, claim := range source.newestClaimsByKey {
		if _, isAssumed := source.assumedClaims[claim.UID]; !isAssumed || claim.Status.Allocation != nil {
			claims = append(claims, claim)
		}
	}
	for _, assumed := range source.assumedClaims {
		if stored := source.newestClaimsByKey[assumed.claim.Namespace+"/"+assumed.claim.Name]; stored == nil || stored.Status.Allocation == nil {
			claims = append(claims, assumed.toReservedClaim())
		}
	}
	return claims, true
}

// toReservedClaim returns the claim as PreBind will store it. It does not read the rest of
// status.allocation, which PreBind writes concurrently.
func (p assumedClaim) toReservedClaim() *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{ObjectMeta: p.claim.ObjectMeta, Spec: p.claim.Spec}
	if p.extendedResourceClaimPodUID != "" { // The API server has not generated its name yet.
		claim.Name = string(p.extendedResourceClaimPodUID)
	}
	claim.Status.Allocation = &resourceapi.AllocationResult{NodeSelector: p.claim.Status.Allocation.NodeSelector}
	claim.Status.Allocation.Devices.Results = p.allocationResults
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: p.consumer.Name, UID: p.consumer.UID}}
	return claim
}

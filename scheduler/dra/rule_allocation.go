package dra

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/plugins"
)

// NewFactoryWithSet is [NewFactory] for a scheduler that also registers the plugins of set.
// ElasticQuota then charges DRA devices, Reservation reserves them, and KallotPreemption frees
// them.
func NewFactoryWithSet(set *plugins.Set) frameworkruntime.PluginFactory {
	return newFactory(func(shared *crossProfileState, args pluginArgs) {
		shared.listNominatedClaims = set.ListNominatedClaims
		set.TrackClaims(plugins.DRAPluginSettings{
			PluginName: Name, ListClaims: shared.syncAndListClaims,
			Features: allocator.Features(dynamicresources.AllocatorFeatures(shared.features)), Packing: args.Packing,
			UsesTaintRules: utilfeature.DefaultFeatureGate.Enabled(features.DRADeviceTaintRules),
		})
	})
}

// copyRuleAllocations overwrites status.allocation of each of claims with that of its
// counterpart in ruleClaims, which are from plugins.ReserveClaims. The rules may not have
// received every allocation yet, so it checks the devices against p.inventory.
func (p *draPlugin) copyRuleAllocations(claims, ruleClaims []*resourceapi.ResourceClaim) error {
	inventory := p.inventory.Fork()
	for _, claim := range claims {
		isExtendedResourceClaim := getExtendedResourceClaimPodUID(claim) != ""
		i := slices.IndexFunc(ruleClaims, func(other *resourceapi.ResourceClaim) bool {
			return other.Name == claim.Name || isExtendedResourceClaim && getExtendedResourceClaimPodUID(other) != ""
		})
		if i < 0 {
			return fmt.Errorf("claim %s has not been charged to its quota", claim.Name)
		}
		allocation := ruleClaims[i].Status.Allocation.DeepCopy()
		if isExtendedResourceClaim {
			if err := renameRequests(allocation, ruleClaims[i].Spec.Devices.Requests, claim.Spec.Devices.Requests); err != nil {
				return err
			}
		}
		if _, err := inventory.Assume(new(resourceapi.ResourceClaim), allocation); err != nil {
			return fmt.Errorf("claim %s: %w", claim.Name, err)
		}
		*claim.Status.Allocation = *allocation
	}
	return nil
}

// renameRequests replaces the names of oldRequests in allocation with those of the equal
// newRequests, whose order may differ. All of them must have the field exactly.
func renameRequests(allocation *resourceapi.AllocationResult, oldRequests, newRequests []resourceapi.DeviceRequest) error {
	newNames := map[string]string{}
	for _, request := range newRequests {
		i := slices.IndexFunc(oldRequests, func(old resourceapi.DeviceRequest) bool {
			return newNames[old.Name] == "" && old.Exactly.DeviceClassName == request.Exactly.DeviceClassName && old.Exactly.Count == request.Exactly.Count
		})
		if i < 0 {
			return fmt.Errorf("request %s of the claim for extended resources has not been charged to its quota", request.Name)
		}
		newNames[oldRequests[i].Name] = request.Name
	}
	if len(newNames) != len(oldRequests) {
		return fmt.Errorf("the claim for extended resources has %d requests, but %d were charged to its quota", len(newNames), len(oldRequests))
	}
	for i := range allocation.Devices.Results {
		result := &allocation.Devices.Results[i]
		result.Request = newNames[result.Request]
	}
	for _, config := range allocation.Devices.Config {
		for i, name := range config.Requests {
			config.Requests[i] = newNames[name]
		}
	}
	return nil
}

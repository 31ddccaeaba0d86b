package allocator

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// singleClaimResultStorage is the memory of the usual result, one claim on the node's own
// devices, in one allocation. D is an array of device results.
type singleClaimResultStorage[D any] struct {
	results       [1]resourceapi.AllocationResult
	selector      nodeNameSelectorStorage
	deviceResults D
}

// allocateResultStorage returns zeroed memory for the results of claimCount claims with
// deviceCount devices in total, and for the node selector of one claim.
func allocateResultStorage(claimCount, deviceCount int) ([]resourceapi.AllocationResult, []resourceapi.DeviceRequestAllocationResult, *nodeNameSelectorStorage) {
	switch {
	case claimCount != 1:
		return make([]resourceapi.AllocationResult, claimCount), make([]resourceapi.DeviceRequestAllocationResult, deviceCount), nil
	case deviceCount == 1:
		memory := new(singleClaimResultStorage[[1]resourceapi.DeviceRequestAllocationResult])
		return memory.results[:], memory.deviceResults[:], &memory.selector
	}
	memory := new(singleClaimResultStorage[struct{}])
	return memory.results[:], make([]resourceapi.DeviceRequestAllocationResult, deviceCount), &memory.selector
}

// buildResults converts the solution of s to one result for each claim.
func buildResults(s *nodeSearch) ([]resourceapi.AllocationResult, error) {
	picks, chosen := s.assignment.picks, s.options.chosenOptionByRequest
	results, deviceResults, selector := allocateResultStorage(len(s.plan.claims), len(picks))
	for claimIndex := range results {
		deviceCount, requestCount := 0, 0
		for ; requestCount < len(chosen) && chosen[requestCount].spec.claimIndex == claimIndex; requestCount++ {
			deviceCount += chosen[requestCount].deviceCount
		}
		result := &results[claimIndex]
		result.Devices.Results = deviceResults[:deviceCount:deviceCount]
		for i := range deviceCount {
			fillDeviceResult(&deviceResults[i], s, picks[i])
		}
		result.Devices.Config = buildConfigs(s.plan, s.plan.claims[claimIndex], chosen[:requestCount])
		var err error
		result.NodeSelector, err = buildNodeSelector(s, picks[:deviceCount], selector)
		if err != nil {
			return nil, err
		}
		deviceResults = deviceResults[deviceCount:]
		picks = picks[deviceCount:]
		chosen = chosen[requestCount:]
	}
	return results, nil
}

func fillDeviceResult(result *resourceapi.DeviceRequestAllocationResult, s *nodeSearch, pick devicePick) {
	d, spec := pick.deviceNumber, pick.option.spec
	word := &s.devices.words[d>>6]
	pool := word.view.pool
	device := &pool.devices[d-word.view.firstDeviceNumber]
	result.Request = spec.fullName
	result.Driver = dracompat.FormatName(pool.id.driver)
	result.Pool = dracompat.FormatName(pool.id.name)
	result.Device = dracompat.FormatName(device.name)
	if spec.tolerations != nil {
		result.Tolerations = spec.tolerations
	}
	if spec.hasAdminAccess {
		result.AdminAccess = new(true)
	}
	if hasBit(word.flagMasks.hasOptionalResultFields, d) {
		result.SkipNodeOperations = device.slice.Spec.SkipNodeOperations
		if s.control.config.features.DeviceBindingAndStatus {
			result.BindingConditions = device.api.BindingConditions
			result.BindingFailureConditions = device.api.BindingFailureConditions
		}
	}
	if hasBit(word.flagMasks.hasRequestDependentConsumption, d) {
		dracompat.SetConsumedCounters(result, s.filter.getRequestDependentConsumption(pick.option, d).cloneResultCounterRecords())
	}
	if hasBit(word.flagMasks.shareable, d) && !spec.capacity.consumesNothing {
		result.ShareID = capacity.GenerateShareID()
		result.ConsumedCapacity = s.filter.getShare(pick.option, d).cloneConsumedCapacity()
	}
}

// buildConfigs returns the configuration of each class of chosenOptions once, and then the
// entries of claim that apply to one of chosenOptions.
func buildConfigs(plan *claimPlan, claim *resourceapi.ResourceClaim, chosenOptions []*optionState) (configs []resourceapi.DeviceAllocationConfiguration) {
	addConfig := func(source resourceapi.AllocationConfigSource, requests []string, config resourceapi.DeviceConfiguration) {
		if len(requests) > 0 && !slices.ContainsFunc(chosenOptions, func(o *optionState) bool { return !plan.isOptionOrRequestListed(requests, o.spec) }) {
			requests = nil // An empty list means all requests.
		}
		configs = append(configs, resourceapi.DeviceAllocationConfiguration{Source: source, Requests: requests, DeviceConfiguration: config})
	}
	for i, first := range chosenOptions {
		class := first.spec.class
		hasSameClass := func(o *optionState) bool { return o.spec.class.Name == class.Name }
		if len(class.Spec.Config) == 0 || slices.ContainsFunc(chosenOptions[:i], hasSameClass) {
			continue
		}
		var requests []string
		for _, o := range chosenOptions[i:] {
			if hasSameClass(o) {
				requests = append(requests, o.spec.fullName)
			}
		}
		for _, config := range class.Spec.Config {
			addConfig(resourceapi.AllocationConfigSourceClass, slices.Clone(requests), config.DeviceConfiguration)
		}
	}
	for _, config := range claim.Spec.Devices.Config {
		if len(config.Requests) == 0 || slices.ContainsFunc(chosenOptions, func(o *optionState) bool { return plan.isOptionOrRequestListed(config.Requests, o.spec) }) {
			addConfig(resourceapi.AllocationConfigSourceClaim, config.Requests, config.DeviceConfiguration)
		}
	}
	return configs
}

// buildNodeSelector returns the nodes that can access all devices of picks, or nil for
// every node. It may build the selector in selectorStorage, which may be nil.
func buildNodeSelector(s *nodeSearch, picks []devicePick, selectorStorage *nodeNameSelectorStorage) (*v1.NodeSelector, error) {
	var term v1.NodeSelectorTerm
	for _, pick := range picks {
		if s.devices.words[pick.deviceNumber>>6].view.pool.isNodeLocal {
			return selectorStorage.buildSelector(s.node.Name), nil
		}
		device := s.devices.getDevice(pick.deviceNumber)
		name, selector := device.slice.Spec.NodeName, device.slice.Spec.NodeSelector
		if ptr.Deref(device.slice.Spec.PerDeviceNodeSelection, false) {
			name, selector = device.api.NodeName, device.api.NodeSelector
		}
		switch {
		case name != nil || dracompat.BindsToNode(device.api):
			return selectorStorage.buildSelector(s.node.Name), nil
		case selector == nil || len(selector.NodeSelectorTerms) == 0:
		case len(selector.NodeSelectorTerms) > 1:
			return nil, fmt.Errorf("slice %s: nodeSelector has %d terms, but may have only one", device.slice.Name, len(selector.NodeSelectorTerms))
		default:
			term.MatchFields = appendNewRequirements(term.MatchFields, selector.NodeSelectorTerms[0].MatchFields)
			term.MatchExpressions = appendNewRequirements(term.MatchExpressions, selector.NodeSelectorTerms[0].MatchExpressions)
		}
	}
	if len(term.MatchFields)+len(term.MatchExpressions) == 0 {
		return nil, nil
	}
	return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}, nil
}

// A nodeNameSelectorStorage is the memory of a selector for one node, in one allocation instead of four.
type nodeNameSelectorStorage struct {
	selector v1.NodeSelector
	terms    [1]v1.NodeSelectorTerm
	fields   [1]v1.NodeSelectorRequirement
	names    [1]string
}

// buildSelector returns a selector for the named node, built in m, or in new memory if m is nil.
func (m *nodeNameSelectorStorage) buildSelector(name string) *v1.NodeSelector {
	if m == nil {
		m = new(nodeNameSelectorStorage)
	}
	m.names[0] = name
	m.fields[0].Key = metav1.ObjectNameField
	m.fields[0].Operator = v1.NodeSelectorOpIn
	m.fields[0].Values = m.names[:]
	m.terms[0].MatchFields = m.fields[:]
	m.selector.NodeSelectorTerms = m.terms[:]
	return &m.selector
}

// appendNewRequirements appends those of additional that are not in requirements yet.
func appendNewRequirements(requirements, additional []v1.NodeSelectorRequirement) []v1.NodeSelectorRequirement {
	for _, added := range additional {
		isSame := func(other v1.NodeSelectorRequirement) bool {
			return other.Key == added.Key && other.Operator == added.Operator && sets.New(other.Values...).Equal(sets.New(added.Values...))
		}
		if !slices.ContainsFunc(requirements, isSame) {
			requirements = append(requirements, added)
		}
	}
	return requirements
}

package dratest

import (
	"fmt"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
)

// A requestGroup is requests of one claim that may have a common constraint.
type requestGroup struct {
	requests []resourceapi.DeviceRequest
	// hasMatchConstraint or hasDistinctConstraint is the constraint on numa that the plan satisfies.
	hasMatchConstraint, hasDistinctConstraint bool
	selectedNUMANodes                         []int
}

func (b *requestGroup) satisfiesConstraint(device *deviceWithUsage) bool {
	isNUMANodeSelected := slices.Contains(b.selectedNUMANodes, device.numa)
	return len(b.selectedNUMANodes) == 0 || (!b.hasMatchConstraint || isNUMANodeSelected) && (!b.hasDistinctConstraint || !isNUMANodeSelected)
}

// addClaims plans 1 to 6 groups of requests for free devices, and then may add
// an excess request. An allocator does not know the plan, so it has to search, and
// the claims are close to the boundary of feasibility.
func (g *caseGenerator) addClaims() {
	for i := range pickOne(g, 1, 1, 1, 2, 2, 3) {
		g.testCase.ClaimsToAllocate = append(g.testCase.ClaimsToAllocate, workload.Claim(fmt.Sprint("claim-", i)))
	}
	for range pickOne(g, 1, 2, 3, 4, 5, 6) {
		group := &requestGroup{}
		if g.hasConstraints && g.drawBool(65) {
			group.hasMatchConstraint = g.drawBool(65)
			group.hasDistinctConstraint = !group.hasMatchConstraint
		}
		for range pickOne(g, 1, 1, 2, 3) {
			g.allocateFreeDevicesAndAddRequests(group)
		}
		g.addRequestGroup(pickOne(g, g.testCase.ClaimsToAllocate...), group)
	}
	if g.drawBool(30) || !slices.ContainsFunc(g.testCase.ClaimsToAllocate, func(c *resourceapi.ResourceClaim) bool { return len(c.Spec.Devices.Requests) > 0 }) {
		g.addExcessDemand(pickOne(g, g.testCase.ClaimsToAllocate...))
	}
	forcesAdminAccess := g.hasAdminAccess && g.drawBool(35)
	for _, claim := range g.testCase.ClaimsToAllocate {
		g.mutateClaim(&claim.Spec.Devices, forcesAdminAccess)
	}
}

// allocateFreeDevicesAndAddRequests adds a request for some free devices, if there are any.
func (g *caseGenerator) allocateFreeDevicesAndAddRequests(group *requestGroup) {
	shuffleInPlace(g, g.nodeDevices)
	templateDeviceIndex := slices.IndexFunc(g.nodeDevices, func(device *deviceWithUsage) bool {
		return (!device.allocated || device.isShareable()) && group.satisfiesConstraint(device)
	})
	if templateDeviceIndex < 0 {
		return
	}
	templateDevice := g.nodeDevices[templateDeviceIndex]
	request := workload.Request("", pickOne(g, anyDeviceClassName, templateDevice.driver), 0)
	exact, accepts := request.Exactly, func(deviceProperties) bool { return true }
	if g.drawBool(65) {
		selector := g.drawMatchingSelector(templateDevice.deviceProperties)
		exact.Selectors, accepts = workload.Selectors(selector.expression), selector.mayMatch
	}
	exact.Capacity = g.drawCapacityRequest(templateDevice)
	exact.Tolerations = g.drawTolerations()
	requestedCount := pickOne[int64](g, 1, 1, 1, 2, 2, 3, 5)
	if g.hasLargePool && g.drawBool(50) {
		requestedCount = pickOne[int64](g, 12, 16, 30, 32)
	}
	// Under symmetry the same request is repeated while devices are free.
	for repeat := true; repeat && len(group.requests) < 5; repeat = g.hasSymmetricDevices && g.drawBool(55) {
		allocatedCount := int64(0)
		for _, device := range g.nodeDevices {
			if allocatedCount == requestedCount || !accepts(device.deviceProperties) || !group.satisfiesConstraint(device) || exact.DeviceClassName != anyDeviceClassName && exact.DeviceClassName != device.driver {
				continue
			}
			if g.tryAllocate(device, exact.Capacity, &resourceapi.DeviceRequestAllocationResult{}) {
				allocatedCount++
				group.selectedNUMANodes = append(group.selectedNUMANodes, device.numa)
			}
		}
		if allocatedCount == 0 {
			return
		}
		exact.Count = allocatedCount
		requestedCount = allocatedCount
		group.requests = append(group.requests, *request.DeepCopy())
	}
}

func (g *caseGenerator) drawTolerations() []resourceapi.DeviceToleration {
	if !g.hasTaints || g.drawBool(25) {
		return nil
	}
	tolerateAll := resourceapi.DeviceToleration{Operator: resourceapi.DeviceTolerationOpExists}
	byKey := resourceapi.DeviceToleration{Key: pickOne(g, "hot", "old"), Operator: resourceapi.DeviceTolerationOpExists, Effect: pickOne(g, "", g.drawTaintEffect())}
	byValue := resourceapi.DeviceToleration{Key: pickOne(g, "hot", "old"), Operator: pickOne(g, resourceapi.DeviceTolerationOpEqual, ""), Value: pickOne(g, "", "very")}
	return pickOne(g, []resourceapi.DeviceToleration{tolerateAll}, []resourceapi.DeviceToleration{byKey}, []resourceapi.DeviceToleration{byValue, byKey})
}

const (
	numaAttribute     resourceapi.FullyQualifiedName = primaryDriver + "/numa"
	linkAttribute     resourceapi.FullyQualifiedName = primaryDriver + "/link"
	firmwareAttribute resourceapi.FullyQualifiedName = primaryDriver + "/firmware"
	derivedAttribute  resourceapi.FullyQualifiedName = "derived.example.com/group"
)

func (g *caseGenerator) addRequestGroup(claim *resourceapi.ResourceClaim, group *requestGroup) {
	attribute := numaAttribute
	switch {
	case g.hasDerivedAttributes && g.drawBool(50):
		attribute = derivedAttribute
	case g.hasSemverBuildMetadata && g.drawBool(70):
		attribute = firmwareAttribute
	case (g.hasListAttributes || g.hasUnsupportedAttributeValues) && g.drawBool(60):
		attribute = linkAttribute
	}
	var requestNames []string
	derived := g.drawDerivedAttribute(attribute)
	for _, request := range group.requests {
		if g.drawBool(20) {
			derived = g.drawDerivedAttribute(attribute)
		}
		if attribute == derivedAttribute || g.hasDerivedAttributes && g.drawBool(40) {
			request.Exactly.DerivedAttributes = []resourceapi.DeviceDerivedAttribute{derived}
		}
		requestNames = append(requestNames, addRequestWithGeneratedName(claim, request))
	}
	switch {
	case len(requestNames) == 0:
	case group.hasMatchConstraint:
		workload.Match(claim, attribute, requestNames...)
	case group.hasDistinctConstraint:
		workload.Distinct(claim, attribute, requestNames...)
	}
}

func addRequestWithGeneratedName(claim *resourceapi.ResourceClaim, request resourceapi.DeviceRequest) string {
	requests := &claim.Spec.Devices.Requests
	request.Name = fmt.Sprint("r", len(*requests))
	*requests = append(*requests, request)
	return request.Name
}

func (g *caseGenerator) addExcessDemand(claim *resourceapi.ResourceClaim) {
	requests := claim.Spec.Devices.Requests
	switch {
	case len(requests) == 0:
		addRequestWithGeneratedName(claim, workload.Request("", anyDeviceClassName, 1))
	case g.drawBool(50):
		pickOne(g, requests...).Exactly.Count++
	default:
		request := pickOne(g, requests...)
		addRequestWithGeneratedName(claim, *request.DeepCopy())
	}
}

// mutateClaim adds to a planned claim the fields that the plan ignores.
func (g *caseGenerator) mutateClaim(claim *resourceapi.DeviceClaim, forcesAdminAccess bool) {
	if g.drawBool(50) {
		shuffleInPlace(g, claim.Requests)
	}
	var requestNames []string
	for i := range claim.Requests {
		request := &claim.Requests[i]
		g.mutateRequest(request.Exactly)
		switch {
		case forcesAdminAccess || g.hasAdminAccess && g.drawBool(30):
			request.Exactly.AdminAccess = new(forcesAdminAccess || g.drawBool(90))
		case g.hasFirstAvailableRequests && g.drawBool(45):
			*request = g.buildFirstAvailableRequest(*request)
		}
		requestNames = append(requestNames, request.Name)
		for _, sub := range request.FirstAvailable {
			requestNames = append(requestNames, request.Name+"/"+sub.Name)
		}
	}
	if g.hasConstraints && g.drawBool(25) {
		claim.Constraints = append(claim.Constraints, g.drawConstraint(g.drawSubset(requestNames)))
		shuffleInPlace(g, claim.Constraints)
	}
	for g.hasConfigs && g.drawBool(55) && len(claim.Config) < 3 {
		claim.Config = append(claim.Config, resourceapi.DeviceClaimConfiguration{Requests: g.drawSubset(requestNames), DeviceConfiguration: g.drawConfig()})
	}
}

func (g *caseGenerator) drawSubset(names []string) []string {
	if len(names) == 0 || g.drawBool(30) {
		return nil
	}
	shuffleInPlace(g, names)
	return slices.Clone(names[:1+g.drawInt(min(3, len(names)))])
}

func (g *caseGenerator) drawConstraint(requestNames []string) resourceapi.DeviceConstraint {
	c := resourceapi.DeviceConstraint{Requests: requestNames}
	attributeName := pickOne(g, numaAttribute, linkAttribute, linkAttribute, primaryDriver+"/kind", primaryDriver+"/version", primaryDriver+"/fast", primaryDriver+"/index", otherDriver+"/numa")
	switch {
	case g.hasInvalidSpecFields && g.drawBool(30):
	case g.drawBool(55):
		c.MatchAttribute = &attributeName
	default:
		c.DistinctAttribute = &attributeName
	}
	return c
}

func (g *caseGenerator) mutateRequest(exact *resourceapi.ExactDeviceRequest) {
	if g.hasModeAll && g.drawBool(25) {
		exact.AllocationMode, exact.Count = resourceapi.DeviceAllocationModeAll, 0
	}
	if exact.Capacity != nil && (g.hasNegativeAmounts && g.drawBool(25) || g.hasRequestDependentCounters && g.hasAdminAccess && g.drawBool(25)) {
		amount := g.drawQuantity(6 + g.drawInt(10))
		if g.hasNegativeAmounts {
			amount = resource.MustParse("-1")
		}
		// It is the only amount. With a negative one and a second, upstream's outcome
		// for admin access depends on the iteration order of a map.
		exact.Capacity.Requests = capacity.Share{pickOne(g, slices.Sorted(maps.Keys(exact.Capacity.Requests))...): amount}
	}
	if g.hasUnsupportedAttributeValues && g.drawBool(15) {
		exact.Selectors = append(exact.Selectors, workload.Selectors(g.drawInfallibleSelector())...)
	}
	if g.hasFailingCEL && g.drawBool(25) || g.hasUnsupportedAttributeValues && g.drawBool(10) {
		exact.Selectors = append(exact.Selectors, workload.Selectors(g.drawFallibleSelector())...)
		shuffleInPlace(g, exact.Selectors)
	}
	if g.hasInvalidSpecFields && g.drawBool(25) {
		switch g.drawInt(4) {
		case 0:
			exact.DeviceClassName = pickOne(g, "", "missing")
		case 1:
			exact.AllocationMode = "Most"
		case 2:
			exact.Selectors = append(exact.Selectors, resourceapi.DeviceSelector{})
		case 3:
			exact.AllocationMode, exact.Count = resourceapi.DeviceAllocationModeExactCount, pickOne[int64](g, 32, 33, 1<<62)
		}
	}
}

// buildFirstAvailableRequest returns a firstAvailable request with originalRequest and up to two
// subrequests that may not fit.
func (g *caseGenerator) buildFirstAvailableRequest(originalRequest resourceapi.DeviceRequest) resourceapi.DeviceRequest {
	alternatives := []resourceapi.DeviceRequest{originalRequest}
	for range g.drawInt(3) {
		alternative := *originalRequest.DeepCopy()
		alternative.Exactly.AllocationMode = resourceapi.DeviceAllocationModeExactCount
		alternative.Exactly.Count = max(1, originalRequest.Exactly.Count+pickOne[int64](g, -1, 0, 1, 1, 2, 30))
		if g.drawBool(60) {
			alternative.Exactly.Selectors = workload.Selectors(g.drawMatchingSelector(g.drawProperties()).expression)
			alternative.Exactly.DeviceClassName = pickOne(g, anyDeviceClassName, primaryDriver, otherDriver)
		}
		if len(g.nodeDevices) > 0 && g.drawBool(40) {
			alternative.Exactly.Capacity = g.drawCapacityRequest(pickOne(g, g.nodeDevices...))
		}
		g.mutateRequest(alternative.Exactly)
		alternatives = append(alternatives, alternative)
	}
	shuffleInPlace(g, alternatives)
	for i := range alternatives {
		alternatives[i].Name = fmt.Sprint("a", i)
	}
	return workload.FirstAvailable(originalRequest.Name, alternatives...)
}

package workload

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/capacity"
)

// Claim returns an unallocated claim in the default namespace.
func Claim(name string, requests ...resourceapi.DeviceRequest) *resourceapi.ResourceClaim {
	return &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID("uid-" + name)},
		Spec:       resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: requests}},
	}
}

// Selectors returns a device selector for each CEL expression.
func Selectors(expressions ...string) []resourceapi.DeviceSelector {
	var selectors []resourceapi.DeviceSelector
	for _, expression := range expressions {
		selectors = append(selectors, resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}})
	}
	return selectors
}

// Request returns a request for count devices of class that match the CEL selectors.
func Request(name, class string, count int, selectors ...string) resourceapi.DeviceRequest {
	return resourceapi.DeviceRequest{Name: name, Exactly: &resourceapi.ExactDeviceRequest{
		DeviceClassName: class,
		Selectors:       Selectors(selectors...),
		AllocationMode:  resourceapi.DeviceAllocationModeExactCount,
		Count:           int64(count),
	}}
}

// All returns a request for all devices of class that match the CEL selectors.
func All(name, class string, selectors ...string) resourceapi.DeviceRequest {
	request := Request(name, class, 0, selectors...)
	request.Exactly.AllocationMode = resourceapi.DeviceAllocationModeAll
	return request
}

// Partitions returns a request for count MIG partitions of profile.
func Partitions(name, profile string, count int) resourceapi.DeviceRequest {
	return Request(name, MIGClass, count, fmt.Sprintf(`device.attributes["gpu.nvidia.com"].profile == %q`, profile))
}

// Bandwidth returns a request for one device of [SharedNICClass] with ingressGbps
// times 1G of ingressBandwidth.
func Bandwidth(name string, ingressGbps int) resourceapi.DeviceRequest {
	request := Request(name, SharedNICClass, 1)
	request.Exactly.Capacity = &resourceapi.CapacityRequirements{Requests: capacity.Share{"ingressBandwidth": newGigabitQuantity(ingressGbps)}}
	return request
}

// FirstAvailable returns a prioritized request, with one subrequest for each of
// alternatives, which must be exact requests.
func FirstAvailable(name string, alternatives ...resourceapi.DeviceRequest) resourceapi.DeviceRequest {
	request := resourceapi.DeviceRequest{Name: name}
	for _, alternative := range alternatives {
		e := alternative.Exactly
		request.FirstAvailable = append(request.FirstAvailable, resourceapi.DeviceSubRequest{
			Name: alternative.Name, DeviceClassName: e.DeviceClassName, Selectors: e.Selectors,
			AllocationMode: e.AllocationMode, Count: e.Count,
			Tolerations: e.Tolerations, Capacity: e.Capacity, DerivedAttributes: e.DerivedAttributes,
		})
	}
	return request
}

// Match adds a matchAttribute constraint to a claim, and returns the claim.
// Without request names it applies to all requests.
func Match(claim *resourceapi.ResourceClaim, attribute resourceapi.FullyQualifiedName, requestNames ...string) *resourceapi.ResourceClaim {
	return addConstraint(claim, resourceapi.DeviceConstraint{Requests: requestNames, MatchAttribute: &attribute})
}

// Distinct is like [Match] for a distinctAttribute constraint.
func Distinct(claim *resourceapi.ResourceClaim, attribute resourceapi.FullyQualifiedName, requestNames ...string) *resourceapi.ResourceClaim {
	return addConstraint(claim, resourceapi.DeviceConstraint{Requests: requestNames, DistinctAttribute: &attribute})
}

func addConstraint(claim *resourceapi.ResourceClaim, c resourceapi.DeviceConstraint) *resourceapi.ResourceClaim {
	claim.Spec.Devices.Constraints = append(claim.Spec.Devices.Constraints, c)
	return claim
}

// groupIntoClaims distributes exact requests, in order, over as few claims as
// AllocationResultsMaxSize allows.
func groupIntoClaims(requests ...resourceapi.DeviceRequest) []*resourceapi.ResourceClaim {
	var claims []*resourceapi.ResourceClaim
	var remainingResultCount int64
	for _, request := range requests {
		if request.Exactly.Count > remainingResultCount {
			claims = append(claims, Claim(fmt.Sprintf("claim-%d", len(claims))))
			remainingResultCount = resourceapi.AllocationResultsMaxSize
		}
		remainingResultCount -= request.Exactly.Count
		lastDeviceClaim := &claims[len(claims)-1].Spec.Devices
		lastDeviceClaim.Requests = append(lastDeviceClaim.Requests, request)
	}
	return claims
}

// newNumberedRequests returns n requests, named r0 and so on.
func newNumberedRequests(n int, newRequest func(name string, i int) resourceapi.DeviceRequest) []resourceapi.DeviceRequest {
	requests := make([]resourceapi.DeviceRequest, n)
	for i := range requests {
		requests[i] = newRequest(fmt.Sprintf("r%d", i), i)
	}
	return requests
}

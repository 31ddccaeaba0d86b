// Package podclaims has the logic that the simulator's claims rule and the scheduler's DRA
// plugin share, so that both select the same nodes: the claim for a pod's extended
// resources, and the packing score.
package podclaims

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/dracompat"
)

// An ExtendedResourceRequest is a pod's request for an extended resource that a DeviceClass
// provides on nodes that do not list it in status.allocatable.
type ExtendedResourceRequest struct {
	Name  corev1.ResourceName
	Class *resourceapi.DeviceClass
	// DeviceCountsByClaimRequest has the device count of each request of the claim. The split matters for
	// a device with allowMultipleAllocations, which each request can use once.
	DeviceCountsByClaimRequest []int64
}

// NewExtendedResourceRequest splits effectiveRequest, the request of pod for the resource name, as
// kube-scheduler does: one count for each container and sidecar, and one for the
// remainder that only an init container needs.
func NewExtendedResourceRequest(pod *corev1.Pod, name corev1.ResourceName, class *resourceapi.DeviceClass, effectiveRequest int64) ExtendedResourceRequest {
	request := ExtendedResourceRequest{Name: name, Class: class}
	remaining := effectiveRequest
	addContainer := func(container *corev1.Container) {
		quantity := container.Resources.Requests[name]
		if count := min(quantity.Value(), remaining); count > 0 {
			request.DeviceCountsByClaimRequest = append(request.DeviceCountsByClaimRequest, count)
			remaining -= count
		}
	}
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			addContainer(container)
		}
	}
	for i := range pod.Spec.Containers {
		addContainer(&pod.Spec.Containers[i])
	}
	if remaining > 0 {
		request.DeviceCountsByClaimRequest = append(request.DeviceCountsByClaimRequest, remaining)
	}
	return request
}

// A RequestMask selects requests[i] of a list of extended requests if bit i is set.
type RequestMask uint64

// RequestMaskBitCount is the number of bits of a RequestMask.
const RequestMaskBitCount = 64

// GetDRABackedRequestMask selects the requests that a node must satisfy with devices, because
// getAllocatable returns 0 for them. A device plugin provides the others.
func GetDRABackedRequestMask(requests []ExtendedResourceRequest, getAllocatable func(corev1.ResourceName) int64) (mask RequestMask) {
	for i := range requests {
		if getAllocatable(requests[i].Name) == 0 {
			mask |= 1 << i
		}
	}
	return mask
}

// BuildExtendedResourceClaimSpec returns the spec of a claim for the requests that mask selects.
func BuildExtendedResourceClaimSpec(requests []ExtendedResourceRequest, mask RequestMask) (spec resourceapi.ResourceClaimSpec) {
	for i, request := range requests {
		if mask&(1<<i) == 0 {
			continue
		}
		for _, count := range request.DeviceCountsByClaimRequest {
			spec.Devices.Requests = append(spec.Devices.Requests, resourceapi.DeviceRequest{
				Name: fmt.Sprintf("request-%d", len(spec.Devices.Requests)),
				Exactly: &resourceapi.ExactDeviceRequest{
					DeviceClassName: request.Class.Name, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count,
					Capacity: dracompat.GetExtendedResourceCapacity(request.Class),
				},
			})
		}
	}
	return spec
}

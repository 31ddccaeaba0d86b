package placetest

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// GPUDriver is the driver and the DeviceClass of the objects in this file.
const GPUDriver = "gpu.example.com"

// NewGPUClass returns a class that selects every device.
func NewGPUClass() *resourceapi.DeviceClass {
	return &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: GPUDriver}}
}

// NewGPUSlice returns the pool of node, whose devices are named gpu-0, gpu-1 and so on.
func NewGPUSlice(node string, gpuCount int) *resourceapi.ResourceSlice {
	slice := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       resourceapi.ResourceSliceSpec{Driver: GPUDriver, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, ResourceSliceCount: 1}},
	}
	for i := range gpuCount {
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Name: fmt.Sprint("gpu-", i)})
	}
	return slice
}

func newGPUClaimSpec(gpuCount int) resourceapi.ResourceClaimSpec {
	return resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{{
		Name:    "gpu",
		Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: GPUDriver, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: int64(gpuCount)},
	}}}}
}

// NewGPUClaimTemplate returns the template that WithGPUClaimTemplate references.
func NewGPUClaimTemplate(namespace string, gpuCount int) *resourceapi.ResourceClaimTemplate {
	return &resourceapi.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "gpus"},
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: newGPUClaimSpec(gpuCount)},
	}
}

// WithGPUClaimTemplate gives the pod a claim from the result of NewGPUClaimTemplate.
func WithGPUClaimTemplate() PodOption {
	return func(p *corev1.Pod) {
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpus", ResourceClaimTemplateName: new("gpus")}}
	}
}

// NewAllocatedClaimAndAddToPods returns a claim for one device of the first consumer's node, and adds it
// to the spec of each consumer.
func NewAllocatedClaimAndAddToPods(device string, consumers ...*corev1.Pod) *resourceapi.ResourceClaim {
	node, name := consumers[0].Spec.NodeName, consumers[0].Name+"-"+device
	claim := &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: consumers[0].Namespace, Name: name, UID: types.UID(name)},
		Spec:       newGPUClaimSpec(1),
	}
	claim.Status.Allocation = &resourceapi.AllocationResult{
		Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{{Request: "gpu", Driver: GPUDriver, Pool: node, Device: device}}},
		NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}},
	}
	for _, pod := range consumers {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: device, ResourceClaimName: &name})
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	}
	return claim
}

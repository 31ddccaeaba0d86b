package numa

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
)

// containerRequests is the part of one container's requests that a kubelet can align.
type containerRequests struct {
	alignableAmountsByRequestIndex []int64 // parallel to Prepared.requests; the cpu entry equals kubeletPinnedMilliCPU
	kubeletPinnedMilliCPU          int64   // the millicores that the static CPU policy pins
	// isNonSidecarInitContainer is set for an init container that exits before the next container
	// starts, so that later containers can reuse its resources.
	isNonSidecarInitContainer bool
	// receivesAllPodDevices is set for the one container to which the Provider's devices are
	// attributed. The Provider handles the request of the whole pod.
	receivesAllPodDevices bool
}

// fillContainerRequests fills p.containers in the kubelet's order of admission.
func (p *Prepared) fillContainerRequests(pod *corev1.Pod) {
	initCount, count := len(pod.Spec.InitContainers), len(pod.Spec.InitContainers)+len(pod.Spec.Containers)
	if count == 0 {
		return
	}
	p.containers = make([]containerRequests, count)
	amounts := make([]int64, count*len(p.requests))
	var longRunningPinnedMilliCPU int64
	deviceContainerIndex := count - 1
	for i := range p.containers {
		c := &p.containers[i]
		var spec *corev1.Container
		if i < initCount {
			spec = &pod.Spec.InitContainers[i]
			c.isNonSidecarInitContainer = spec.RestartPolicy == nil || *spec.RestartPolicy != corev1.ContainerRestartPolicyAlways
		} else {
			spec = &pod.Spec.Containers[i-initCount]
		}
		c.alignableAmountsByRequestIndex = amounts[i*len(p.requests):][:len(p.requests)]
		if p.fillContainerAmounts(c, spec.Resources.Requests) {
			deviceContainerIndex = i
		}
		p.kubeletPinnedMilliCPU = max(p.kubeletPinnedMilliCPU, checked.SaturatingAddNonNegative(longRunningPinnedMilliCPU, c.kubeletPinnedMilliCPU))
		if !c.isNonSidecarInitContainer {
			longRunningPinnedMilliCPU = checked.SaturatingAddNonNegative(longRunningPinnedMilliCPU, c.kubeletPinnedMilliCPU)
		}
		p.dependsOnKubeletScope = p.dependsOnKubeletScope || slices.ContainsFunc(c.alignableAmountsByRequestIndex, func(amount int64) bool { return amount > 0 })
	}
	p.containers[deviceContainerIndex].receivesAllPodDevices = true
	p.kubeletPinnedMilliCPU = min(p.kubeletPinnedMilliCPU, p.milliCPU)
	p.dependsOnKubeletScope = p.dependsOnKubeletScope && (count > 1 || len(pod.Spec.Overhead) > 0)
}

// fillContainerAmounts fills c from requests, and reports whether they include a resource
// that can be a device.
func (p *Prepared) fillContainerAmounts(c *containerRequests, requests corev1.ResourceList) (mayRequestDevices bool) {
	for i := range p.requests {
		req := &p.requests[i]
		if isAlwaysScored(req.Name) && !p.isPinnableByKubelet {
			continue
		}
		switch amount := resources.ToSaturatedAmount(req.Name, requests[req.Name]); {
		case req.Name == corev1.ResourceCPU && amount%milliPerCPU == 0:
			c.alignableAmountsByRequestIndex[i], c.kubeletPinnedMilliCPU = amount, amount
		case req.alignment != AlignNever:
			c.alignableAmountsByRequestIndex[i] = amount
			fallthrough
		default:
			mayRequestDevices = mayRequestDevices || amount > 0 && !isAlwaysScored(req.Name) && !isMemoryOrHugePages(req.Name)
		}
	}
	return mayRequestDevices
}

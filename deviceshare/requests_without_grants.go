package deviceshare

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/resources"
)

// A request without grants is a bound pod's request for a type of which AnnotationAllocated
// lists no device, as when another scheduler placed the pod. The pod uses devices of its
// node, but their minors are unknown.

// mayBeDeviceResource reports whether name is a standard device resource or any extended resource.
func mayBeDeviceResource(name corev1.ResourceName) bool {
	return resources.IsExtended(name) || IsResource(name)
}

// readDeviceRequests returns the requests of pod that can refer to a device.
func readDeviceRequests(pod *corev1.Pod) (resources.List, error) {
	if !mayRequestDevices(pod.Spec.Containers) && !mayRequestDevices(pod.Spec.InitContainers) {
		return nil, nil
	}
	list, err := resources.GetPodRequests(pod)
	return filterPositiveAmounts(list, mayBeDeviceResource), err
}

// mayRequestDevices lets SetPod skip summing the requests of most pods.
func mayRequestDevices(containers []corev1.Container) bool {
	for i := range containers {
		for name := range containers[i].Resources.Requests {
			if mayBeDeviceResource(name) {
				return true
			}
		}
	}
	return false
}

// estimateOccupiedDevices returns the number of devices of type k that requests occupies
// in p, and the amount on each. Another scheduler may have bound a pod that Prepare
// rejects; such a pod counts as using whole devices.
func (p *devicePool) estimateOccupiedDevices(k deviceKind, requests resources.List) (count int, perDevice deviceAmount) {
	request, err := parseStandardRequest(k, requests, &allocationHint{})
	if err != nil {
		return estimateWholeDeviceCount(k, requests), deviceAmount{coreOrDevicePercentIndex: wholeDevicePercent, memoryRatioIndex: wholeDevicePercent}
	}
	count, _ = p.countDevicesForVendorRequests(requests)
	return max(count, request.deviceCount), request.amountPerDevice
}

// estimateWholeDeviceCount returns the sum of the counts that requests has under nvidia.com/gpu,
// amd.com/gpu and dcu.com/gpu, plus the greatest count that any other name of type k implies.
func estimateWholeDeviceCount(k deviceKind, requests resources.List) int {
	countDevices := func(name corev1.ResourceName, amountPerDevice int64) int {
		return clampDeviceCount(divideRoundingUp(requests.Get(name), amountPerDevice)) +
			clampDeviceCount(divideRoundingUp(requests.Get(deprecatedResourceNames[name]), amountPerDevice))
	}
	if k != gpu {
		return countDevices(resourceNamesByKindAndDimension[k][coreOrDevicePercentIndex], wholeDevicePercent)
	}
	count := max(countDevices(ResourceGPUShared, 1), min(countDevices(ResourceGPUMemory, 1), 1))
	for _, name := range gpuResourceNames[resourceIndexKoordinatorGPU:resourceIndexGPUMemory] {
		if name != ResourceGPUShared {
			count = max(count, countDevices(name, wholeDevicePercent))
		}
	}
	for _, name := range gpuResourceNames[:resourceIndexKoordinatorGPU] {
		count += countDevices(name, 1)
	}
	return count
}

// hasRequestWithoutGrants reports whether record has a request without grants for a device of n.
func (n *nodeState) hasRequestWithoutGrants(record *podRecord) bool {
	for k := range kindCount {
		if count, _ := n.getRequestWithoutGrants(k, record); count > 0 {
			return true
		}
	}
	return false
}

// getRequestWithoutGrants returns the result of estimateOccupiedDevices, or a count of 0 if
// record has no request without grants of type k.
func (n *nodeState) getRequestWithoutGrants(k deviceKind, record *podRecord) (deviceCount int, amountPerDevice deviceAmount) {
	p := &n.layout.pools[k]
	if len(record.deviceRequests) == 0 || p.allDevices == 0 || record.countGrants(k) > 0 {
		return 0, deviceAmount{}
	}
	return p.estimateOccupiedDevices(k, record.deviceRequests)
}

// applyRequestsWithoutGrants counts the requests without grants of type k. It must follow
// applyGrants for all records.
//
// Each device of each request takes a whole unused device out of service, so the
// node never has fewer unallocated devices than such pods can occupy. If there are
// too few, or the pool has a single device, the pods share devices with others, and
// every device is charged for every request.
func (n *nodeState) applyRequestsWithoutGrants(k deviceKind) {
	p, u := &n.layout.pools[k], &n.usage[k]
	totalDeviceCount := 0
	for _, record := range n.podRecords {
		count, _ := n.getRequestWithoutGrants(k, record)
		totalDeviceCount += count
	}
	if totalDeviceCount == 0 {
		return
	}
	n.usageIncludesRequestsWithoutGrants = true
	if totalDeviceCount <= (p.healthyDevices&^u.allocatedDevices).count() && len(p.devices) > 1 {
		for range totalDeviceCount {
			u.markDeviceExhausted(p.findIndexWithMostMemory(p.healthyDevices &^ u.allocatedDevices))
		}
		return
	}
	for _, record := range n.podRecords {
		if count, perDevice := n.getRequestWithoutGrants(k, record); count > 0 {
			for i := range p.allDevices.all() {
				u.applyGrantToDevice(p, i, &compiledGrant{amount: perDevice}, record.deviceRequests, count)
			}
		}
	}
}

// findIndexWithMostMemory returns the index of the device with the most memory among devices,
// and among those the lowest.
func (p *devicePool) findIndexWithMostMemory(devices deviceMask) int {
	largestIndex := devices.lowestIndex()
	for i := range devices.all() {
		if p.devices[i].capacity[memoryBytesIndex] > p.devices[largestIndex].capacity[memoryBytesIndex] {
			largestIndex = i
		}
	}
	return largestIndex
}

// markDeviceExhausted sets all free amounts of the device at deviceIndex to zero.
func (u *poolUsage) markDeviceExhausted(deviceIndex int) {
	u.markDeviceAllocated(deviceIndex)
	u.freeByDevice[deviceIndex] = deviceAmount{}
	for _, free := range u.freeByVendorResourceAndDevice {
		free[deviceIndex] = 0
	}
}

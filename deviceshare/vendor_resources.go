package deviceshare

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/resources"
)

// A vendor resource is an extended resource that a device lists and that
// IsResource does not know, such as huawei.com/npu-core. A pod's request for one
// is divided equally among its devices of each type that lists the name.

// maxVendorResourcesPerPool is the maximum number of vendor resources of one devicePool.
const maxVendorResourcesPerPool = 64

// A vendorResource is the capacity of each device of a pool in one vendor resource.
type vendorResource struct {
	name             corev1.ResourceName
	capacityByDevice []int64 // by device index
	maxCapacity      int64
}

func isVendorResource(name corev1.ResourceName) bool {
	return resources.IsExtended(name) && !IsResource(name)
}

// filterPositiveAmounts returns the entries of list that are positive and satisfy matches.
func filterPositiveAmounts(list resources.List, matches func(corev1.ResourceName) bool) (filtered resources.List) {
	for _, entry := range list {
		if entry.Amount > 0 && matches(entry.Name) {
			filtered = append(filtered, entry)
		}
	}
	return filtered
}

// divideRoundingUp requires a non-negative amount and a positive divisor.
func divideRoundingUp(amount, divisor int64) int64 {
	return amount/divisor + min(amount%divisor, 1)
}

// addVendorCapacityForNextDevice records amounts for the device that addDevice appends next.
// cap(p.devices) is the final number of devices.
func (p *devicePool) addVendorCapacityForNextDevice(amounts resources.List, path *field.Path) error {
	for _, entry := range amounts {
		resourceIndex := slices.IndexFunc(p.vendorResources, func(r vendorResource) bool { return r.name == entry.Name })
		if resourceIndex < 0 {
			resourceIndex = len(p.vendorResources)
			if resourceIndex == maxVendorResourcesPerPool {
				return field.TooMany(path, resourceIndex+1, maxVendorResourcesPerPool)
			}
			p.vendorResources = append(p.vendorResources, vendorResource{name: entry.Name, capacityByDevice: make([]int64, cap(p.devices))})
		}
		p.vendorResources[resourceIndex].capacityByDevice[len(p.devices)] = entry.Amount
		p.vendorResources[resourceIndex].maxCapacity = max(p.vendorResources[resourceIndex].maxCapacity, entry.Amount)
	}
	return nil
}

// countDevicesForVendorRequests returns the least number of devices that have the
// capacity for requests, or 0 if p lists none of them. isEvenlyDivisible reports that each
// amount that exceeds one device is a multiple of a device.
func (p *devicePool) countDevicesForVendorRequests(requests resources.List) (count int, isEvenlyDivisible bool) {
	isEvenlyDivisible = true
	for v := range p.vendorResources {
		amount, capacity := requests.Get(p.vendorResources[v].name), p.vendorResources[v].maxCapacity
		count = max(count, clampDeviceCount(divideRoundingUp(amount, capacity)))
		isEvenlyDivisible = isEvenlyDivisible && (amount <= capacity || amount%capacity == 0)
	}
	return count, isEvenlyDivisible
}

// updateVendorResourceNodeCounts adds delta to l.nodeCountsByVendorResource for each vendor resource of layout,
// which may be nil.
func (l *Ledger) updateVendorResourceNodeCounts(layout *deviceLayout, delta int) {
	if layout == nil {
		return
	}
	for k := range kindCount {
		for _, r := range layout.pools[k].vendorResources {
			counts, _ := l.nodeCountsByVendorResource.Get(r.name)
			counts[k] += delta
			if counts == [kindCount]int{} {
				l.nodeCountsByVendorResource.Delete(l.owner, r.name)
			} else {
				l.nodeCountsByVendorResource.Set(l.owner, r.name, counts)
			}
		}
	}
}

// IsVendorResource reports whether some Device in l lists name, and the function
// [IsResource] does not know it. Pods request devices by such names too.
func (l *Ledger) IsVendorResource(name corev1.ResourceName) bool {
	return l.getKindsWithVendorResource(name) != 0
}

// getKindsWithVendorResource returns the device types for which some Device lists name.
func (l *Ledger) getKindsWithVendorResource(name corev1.ResourceName) (kinds kindMask) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	counts, _ := l.nodeCountsByVendorResource.Get(name)
	for k, count := range counts {
		if count > 0 {
			kinds |= 1 << k
		}
	}
	return kinds
}

// getVendorRequestPerDevice returns the pod's request for name on each device of type k.
func (e *nodeEvaluation) getVendorRequestPerDevice(k deviceKind, name corev1.ResourceName) int64 {
	amount := e.pod.vendorRequests.Get(name)
	if e.pod.requests[k].requestsAllMatchingDevices {
		return amount
	}
	return divideRoundingUp(amount, int64(e.requiredDeviceCounts[k]))
}

// filterByVendorResources removes from candidates the devices of type k that have
// too little of a vendor resource free. It requires e.requiredDeviceCounts[k].
func (e *nodeEvaluation) filterByVendorResources(k deviceKind, candidates deviceMask) deviceMask {
	r := &e.pod.requests[k]
	p, u := &e.node.layout.pools[k], &e.node.usage[k]
	// A request for a whole device includes all its vendor resources, whether or
	// not it names them, so it excludes every other pod.
	dimension := getWholeDevicePercentIndex(k)
	if r.amountPerDevice[dimension] == wholeDevicePercent {
		candidates &^= u.allocatedDevices
	}
	if r.hasOnlyVendorResources {
		for i := range (candidates & u.allocatedDevices).all() {
			if u.freeByDevice[i][dimension] == 0 && p.devices[i].capacity[dimension] > 0 {
				candidates &^= indexToMask(i)
			}
		}
	}
	for v := range p.vendorResources {
		amount := e.getVendorRequestPerDevice(k, p.vendorResources[v].name)
		for i := range candidates.all() {
			if u.freeByVendorResourceAndDevice[v][i] < amount {
				candidates &^= indexToMask(i)
			}
		}
	}
	return candidates
}

// getWholeDevicePercentIndex returns the dimension in which wholeDevicePercent means a whole
// device of type k.
func getWholeDevicePercentIndex(k deviceKind) int {
	if k == gpu {
		return memoryRatioIndex
	}
	return coreOrDevicePercentIndex
}

// getVendorAmountsPerDevice returns the vendor resources that the pod gets on each device
// of type k.
func (e *nodeEvaluation) getVendorAmountsPerDevice(k deviceKind) (amounts resources.List) {
	for _, r := range e.node.layout.pools[k].vendorResources {
		if amount := e.getVendorRequestPerDevice(k, r.name); amount > 0 {
			amounts = append(amounts, resources.Entry{Name: r.name, Amount: amount})
		}
	}
	return amounts
}

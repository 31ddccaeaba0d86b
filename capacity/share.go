package capacity

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/dracompat"
)

// A Share is what one allocation consumes of each capacity of a device. It is
// assignable to and from the ConsumedCapacity field of an allocation result.
type Share map[resourceapi.QualifiedName]resource.Quantity

// NewShare returns what a request consumes of a device. A share consumes some of
// every capacity, also of those that the request, which may be nil, leaves out:
// see [Consumed].
//
// allowed is false, and the share nil, if the request names a capacity that the
// device lacks or if a policy rules it out. Names are compared as written:
// use [ResolveShare] to apply the driver's domain.
func NewShare(request *resourceapi.CapacityRequirements, device *resourceapi.Device, fractionalRangeEnabled bool) (share Share, allowed bool, err error) {
	var requested map[resourceapi.QualifiedName]resource.Quantity
	if request != nil {
		requested = request.Requests
	}
	capacities := getCapacities(device)
	for name := range requested {
		if _, ok := capacities[name]; !ok {
			return nil, false, nil
		}
	}
	share, allowed = make(Share, len(capacities)), true
	// Sorted, so that the same input always gives the same error.
	for _, name := range slices.Sorted(maps.Keys(capacities)) {
		var quantity *resource.Quantity
		if q, ok := requested[name]; ok {
			quantity = &q
		}
		amount, ok, err := Consumed(quantity, capacities[name], fractionalRangeEnabled)
		if err != nil {
			return nil, false, fmt.Errorf("device %s: capacity %s: %w", device.Name, name, err)
		}
		share[name], allowed = amount, allowed && ok
	}
	if !allowed {
		return nil, false, nil
	}
	return share, true, nil
}

// ResolveShare is [NewShare] for a device of driver, with kube-scheduler's rules
// for names. From Kubernetes 1.38, a name without a domain means <driver>/<name>,
// a device's qualified capacity replaces its unqualified one, a request for both
// forms is an error, and a request may also name a valueFrom of the device's
// counters. The share has the names that device uses.
func ResolveShare(driver string, request *resourceapi.CapacityRequirements, device *resourceapi.Device, fractionalRangeEnabled bool) (share Share, allowed bool, err error) {
	if !dracompat.CapacityDomainDefaultsToDriver || device == nil {
		return NewShare(request, device, fractionalRangeEnabled)
	}
	qualify := func(name resourceapi.QualifiedName) resourceapi.QualifiedName {
		if strings.Contains(string(name), "/") {
			return name
		}
		return resourceapi.QualifiedName(driver) + "/" + name
	}
	resolvedDevice := &resourceapi.Device{Name: device.Name, Capacity: maps.Clone(device.Capacity)}
	capacityNamesByQualifiedName := map[resourceapi.QualifiedName]resourceapi.QualifiedName{} // by qualified name
	for name := range device.Capacity {
		if _, ok := device.Capacity[qualify(name)]; ok && qualify(name) != name {
			delete(resolvedDevice.Capacity, name)
		} else {
			capacityNamesByQualifiedName[qualify(name)] = name
		}
	}
	counterSourceCapacityNames := sets.New[resourceapi.QualifiedName]()
	for _, consumption := range device.ConsumesCounters {
		for _, requirement := range consumption.Counters {
			if name, ok := dracompat.GetSourceCapacityName(&requirement); ok {
				counterSourceCapacityNames.Insert(qualify(name))
			}
		}
	}
	var originalRequests Share
	if request != nil {
		originalRequests = request.Requests
	}
	resolvedRequests := Share{}
	for _, name := range slices.Sorted(maps.Keys(originalRequests)) {
		capacityName, isCapacity := capacityNamesByQualifiedName[qualify(name)]
		_, hasQualified := originalRequests[qualify(name)]
		switch {
		case !isCapacity && !counterSourceCapacityNames.Has(qualify(name)):
			resolvedRequests[qualify(name)] = originalRequests[name] // NewShare rejects it.
		case hasQualified && qualify(name) != name:
			return nil, false, fmt.Errorf("device %s: capacity.requests has both %s and %s", device.Name, name, qualify(name))
		case isCapacity:
			resolvedRequests[capacityName] = originalRequests[name]
		}
	}
	return NewShare(&resourceapi.CapacityRequirements{Requests: resolvedRequests}, resolvedDevice, fractionalRangeEnabled)
}

// Fits reports whether the device has enough free capacity for the share in
// addition to consumed. No share fits a device that is overcommitted in any capacity.
func (s Share) Fits(device *resourceapi.Device, consumed ConsumedCapacity) bool {
	remaining := Remaining(device, consumed)
	for name := range s {
		if _, ok := remaining[name]; !ok {
			return false
		}
	}
	for name, left := range remaining {
		if left.Cmp(s[name]) < 0 {
			return false
		}
	}
	return true
}

// Remaining returns what is left of each capacity of a device. An amount is
// negative if more is consumed than the device now publishes. A capacity that
// device names without a domain matches the key of consumed that has its identifier.
func Remaining(device *resourceapi.Device, consumed ConsumedCapacity) map[resourceapi.QualifiedName]resource.Quantity {
	capacities := getCapacities(device)
	remaining := make(map[resourceapi.QualifiedName]resource.Quantity, len(capacities))
	for name, c := range capacities {
		left := c.Value.DeepCopy()
		if used := dracompat.LookupConsumedCapacity(consumed, name, capacities); used != nil {
			left.Sub(*used)
		}
		remaining[name] = left
	}
	return remaining
}

func getCapacities(device *resourceapi.Device) map[resourceapi.QualifiedName]resourceapi.DeviceCapacity {
	if device == nil {
		return nil
	}
	return device.Capacity
}

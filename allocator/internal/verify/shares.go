package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// normalizeCapacityName returns the form of a capacity name that comparisons use.
func (d *publishedDevice) normalizeCapacityName(name resourceapi.QualifiedName) resourceapi.QualifiedName {
	if !dracompat.CapacityDomainDefaultsToDriver || strings.Contains(string(name), "/") {
		return name
	}
	return resourceapi.QualifiedName(d.pool.driver+"/") + name
}

// listCapacityNames returns the keys of d.api.Capacity in order, without an
// unqualified name whose qualified form is also present.
func (d *publishedDevice) listCapacityNames() []resourceapi.QualifiedName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.api.Capacity)), func(name resourceapi.QualifiedName) bool {
		qualified := d.normalizeCapacityName(name)
		_, hasQualified := d.api.Capacity[qualified]
		return hasQualified && qualified != name
	})
}

// acceptsCapacityName reports whether name is a capacity of d or one of its valueFrom names.
func (d *publishedDevice) acceptsCapacityName(name resourceapi.QualifiedName) bool {
	accepted := d.listCapacityNames()
	for _, consumption := range d.api.ConsumesCounters {
		for _, requirement := range consumption.Counters {
			if source, ok := dracompat.GetSourceCapacityName(&requirement); ok {
				accepted = append(accepted, source)
			}
		}
	}
	return slices.ContainsFunc(accepted, func(other resourceapi.QualifiedName) bool {
		return d.normalizeCapacityName(other) == d.normalizeCapacityName(name)
	})
}

func (r *resolvedRequest) getCapacityRequests() capacity.Share {
	if r.spec.Capacity == nil {
		return nil
	}
	return r.spec.Capacity.Requests
}

// lookupRequestedAmount returns the request's amount of the named capacity, or nil.
func (a deviceAssignment) lookupRequestedAmount(name resourceapi.QualifiedName) *resource.Quantity {
	for requestedName, amount := range a.request.getCapacityRequests() {
		if a.device.normalizeCapacityName(requestedName) == a.device.normalizeCapacityName(name) {
			return &amount
		}
	}
	return nil
}

// checkRequestedCapacityNames checks that the device accepts each requested capacity name,
// and that none of them is requested in two forms.
func checkRequestedCapacityNames(a deviceAssignment) error {
	var violation error
	requests := a.request.getCapacityRequests()
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		qualified := a.device.normalizeCapacityName(name)
		_, hasQualified := requests[qualified]
		switch {
		case !a.device.acceptsCapacityName(name):
			violation = a.newViolation(RuleCapacity, "the device has no capacity %s", name)
		case hasQualified && qualified != name:
			return a.wrapError(fmt.Errorf("capacity.requests has both %s and %s", name, qualified))
		}
	}
	return violation
}

// consumesCapacity reports whether the results of r record a share of a shareable device.
func (r *resolvedRequest) consumesCapacity() bool {
	return !r.hasAdminAccess() || !dracompat.AdminAccessConsumesNothing
}

// resolveShare returns the amount of each capacity that the request needs, under
// the names that the slice uses. Each amount must be within the capacity's total.
func (v *allocationVerifier) resolveShare(a deviceAssignment) (capacity.Share, error) {
	if err := checkRequestedCapacityNames(a); err != nil {
		return nil, err
	}
	var violation error // An invalid amount of a later capacity takes precedence.
	share := capacity.Share{}
	for _, name := range a.device.listCapacityNames() {
		published := a.device.api.Capacity[name]
		requested := a.lookupRequestedAmount(name)
		if !a.request.consumesCapacity() {
			if requested == nil {
				continue
			}
			published.RequestPolicy = nil
		}
		amount, allowed, err := capacity.Consumed(requested, published, v.input.Features.FractionalCapacityRange)
		if err != nil {
			return nil, a.wrapError(fmt.Errorf("capacity %s: %w", name, err))
		}
		share[name] = amount
		if !allowed || amount.Cmp(published.Value) > 0 {
			violation = a.newViolation(RuleCapacity, "%s of capacity %s exceeds its value or violates its requestPolicy", amount.String(), name)
		}
	}
	return share, violation
}

// checkShare checks the shareID and consumedCapacity of a.result, and that the
// device has enough capacity after earlierAssignmentsOfDevice.
func (v *allocationVerifier) checkShare(a deviceAssignment, earlierAssignmentsOfDevice []deviceAssignment) error {
	var share, expected capacity.Share
	if v.input.Features.ConsumableCapacity {
		var err error
		share, err = v.resolveShare(a)
		if err != nil {
			return err
		}
	}
	isShare := v.isShareable(a) && a.request.consumesCapacity()
	if isShare {
		expected = share
	}
	switch {
	case isShare != (a.result.ShareID != nil):
		return a.newViolation(RuleCapacity, "shareID must be set if and only if the result consumes a share of a shareable device")
	case !maps.EqualFunc(expected, a.result.ConsumedCapacity, resource.Quantity.Equal):
		return a.newViolation(RuleCapacity, "consumedCapacity is not what the request consumes under the device's requestPolicy")
	case v.isShareIDReused(a, earlierAssignmentsOfDevice):
		return a.newViolation(RuleCapacity, "another share of the device has shareID %q", *a.result.ShareID)
	case !isNonAdminAccess(a):
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(share)) {
		consumed := share[name].DeepCopy()
		if allocated := lookupConsumedCapacity(&v.input.State, a.device.id, name); allocated != nil {
			consumed.Add(*allocated)
		}
		for _, other := range earlierAssignmentsOfDevice {
			if isNonAdminAccess(other) {
				consumed.Add(other.result.ConsumedCapacity[name])
			}
		}
		if total := a.device.api.Capacity[name].Value; consumed.Cmp(total) > 0 {
			return a.newViolation(RuleCapacity, "capacity %s has %s, but %s is consumed", name, total.String(), consumed.String())
		}
	}
	return nil
}

func (v *allocationVerifier) isShareIDReused(a deviceAssignment, earlierAssignmentsOfDevice []deviceAssignment) bool {
	id := a.result.ShareID
	return id != nil && (isShareIDAllocated(&v.input.State, a.device.id, id) ||
		slices.ContainsFunc(earlierAssignmentsOfDevice, func(other deviceAssignment) bool { return ptr.Equal(other.result.ShareID, id) }))
}

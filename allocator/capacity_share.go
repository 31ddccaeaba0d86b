package allocator

import (
	"fmt"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/quantities"
)

// A capacityShare is what one capacity requirement consumes of one device. It is
// immutable once shareCache has returned it.
type capacityShare struct {
	// The input, by which shareCache finds the share again.
	requirementID                 uint64
	driver                        dracompat.Name
	allowsFractionalCapacityRange bool
	deviceCapacities              []dracompat.Capacity // of the device, sorted by name

	capacityTotals  []amount.Amount      // of each capacity
	consumedAmounts []amount.Consumption // of each capacity; empty if the requirement consumes nothing
	// consumedCapacity is copied to an allocation result. canShallowCopyConsumedCapacity is set if none
	// of its quantities has a pointer, so that a shallow copy is a deep one.
	consumedCapacity               map[resourceapi.QualifiedName]resource.Quantity
	canShallowCopyConsumedCapacity bool
	// fitsIdleDevice is set if the device could grant the share if it had no other.
	fitsIdleDevice bool
}

// A shareCache computes shares. Devices of one model have equal capacities, so it
// usually returns one of the last few shares that it computed.
type shareCache struct {
	recentShares   [8]*capacityShare
	capacityBuffer []dracompat.Capacity // buffer
}

func sortCapacities(capacities []dracompat.Capacity) {
	slices.SortFunc(capacities, func(a, b dracompat.Capacity) int { return dracompat.CompareCapacityNames(a.Name, b.Name) })
}

func findCapacity(capacities []dracompat.Capacity, name dracompat.CapacityName) int {
	for i := range capacities {
		if capacities[i].Name == name {
			return i
		}
	}
	return -1
}

// getOrComputeShare returns what requirement consumes of device, or nil if the device could
// not grant that even if it had no other share.
func (c *shareCache) getOrComputeShare(requirement *capacityRequirement, device *dracompat.Device, driver dracompat.Name, allowsFractionalCapacityRange bool) (*capacityShare, error) {
	c.capacityBuffer = dracompat.AppendCapacities(c.capacityBuffer[:0], device)
	if ok, err := hasAllRequestedCapacities(requirement, c.capacityBuffer, device, driver); !ok {
		return nil, err
	}
	i := slices.IndexFunc(c.recentShares[:], func(share *capacityShare) bool {
		return share != nil && share.requirementID == requirement.equivalenceID && share.driver == driver && share.allowsFractionalCapacityRange == allowsFractionalCapacityRange &&
			share.hasSameCapacities(c.capacityBuffer)
	})
	if i < 0 {
		share := &capacityShare{requirementID: requirement.equivalenceID, driver: driver, allowsFractionalCapacityRange: allowsFractionalCapacityRange}
		if err := share.computeAmounts(requirement, c.capacityBuffer); err != nil {
			return nil, err
		}
		copy(c.recentShares[1:], c.recentShares[:])
		c.recentShares[0] = share
		i = 0
	}
	if !c.recentShares[i].fitsIdleDevice {
		return nil, nil
	}
	return c.recentShares[i], nil
}

// hasAllRequestedCapacities reports whether each name of requirement is one of capacities
// or a valueFrom of device. It is an error if two names mean the same one.
func hasAllRequestedCapacities(requirement *capacityRequirement, capacities []dracompat.Capacity, device *dracompat.Device, driver dracompat.Name) (bool, error) {
	allKnown := true
	for i := range requirement.requests {
		request := &requirement.requests[i]
		name := dracompat.QualifyCapacityName(request.parsedName, driver)
		isRequestedName := func(other resourceapi.QualifiedName) bool {
			return dracompat.QualifyCapacityName(dracompat.ParseCapacityName(other), driver) == name
		}
		if findCapacity(capacities, name) < 0 && !hasCounterDependingOnCapacity(device, isRequestedName) {
			allKnown = false
			continue
		}
		for j := range i {
			if earlier := &requirement.requests[j]; dracompat.QualifyCapacityName(earlier.parsedName, driver) == name {
				return false, fmt.Errorf("capacity.requests has both %s and %s, which name the same capacity", earlier.specName, request.specName)
			}
		}
	}
	return allKnown, nil
}

// hasSameCapacities reports whether capacities, in any order, are those of s.
func (s *capacityShare) hasSameCapacities(capacities []dracompat.Capacity) bool {
	if len(s.deviceCapacities) != len(capacities) {
		return false
	}
	for i := range capacities {
		actual := &capacities[i]
		j := findCapacity(s.deviceCapacities, actual.Name)
		if j < 0 {
			return false
		}
		if known := &s.deviceCapacities[j]; known.IsDomainOmittedInSlice != actual.IsDomainOmittedInSlice || !hasSameRepresentation(&known.Value, &actual.Value) || !isSamePolicy(known.Policy, actual.Policy) {
			return false
		}
	}
	return true
}

// hasSameRepresentation compares representations, which decide the format of a result and
// whether an amount counts as a policy's default. a and b may be nil.
func hasSameRepresentation(a, b *resource.Quantity) bool {
	return a == b || a != nil && b != nil && *a == *b
}

func isSamePolicy(a, b *resourceapi.CapacityRequestPolicy) bool {
	if a == nil || b == nil {
		return a == b
	}
	if !hasSameRepresentation(a.Default, b.Default) || !slices.Equal(a.ValidValues, b.ValidValues) {
		return false
	}
	x, y := a.ValidRange, b.ValidRange
	if x == nil || y == nil {
		return x == y
	}
	return hasSameRepresentation(x.Min, y.Min) && hasSameRepresentation(x.Max, y.Max) && hasSameRepresentation(x.Step, y.Step)
}

// computeAmounts fills s from a deep copy of capacities, so that it is unaffected
// if the caller later edits the slice in place.
func (s *capacityShare) computeAmounts(requirement *capacityRequirement, capacities []dracompat.Capacity) error {
	s.deviceCapacities = slices.Clone(capacities)
	sortCapacities(s.deviceCapacities)
	s.consumedCapacity = make(map[resourceapi.QualifiedName]resource.Quantity, len(capacities))
	s.canShallowCopyConsumedCapacity = true
	s.fitsIdleDevice = true
	for i := range s.deviceCapacities {
		deviceCapacity := &s.deviceCapacities[i]
		name := dracompat.FormatCapacityNameAsInSlice(deviceCapacity)
		apiCapacity := resourceapi.DeviceCapacity{Value: deviceCapacity.Value, RequestPolicy: deviceCapacity.Policy}
		deviceCapacity.Value = deviceCapacity.Value.DeepCopy()
		deviceCapacity.Policy = deviceCapacity.Policy.DeepCopy()
		s.capacityTotals = append(s.capacityTotals, convertQuantityToAmount(&apiCapacity.Value))
		var request *resource.Quantity
		for j := range requirement.requests {
			if dracompat.QualifyCapacityName(requirement.requests[j].parsedName, s.driver) == deviceCapacity.Name {
				request = &requirement.requests[j].quantity
			}
		}
		if requirement.consumesNothing {
			if request == nil {
				continue
			}
			apiCapacity.RequestPolicy = nil
		}
		quantity, satisfiesPolicy, err := capacity.Consumed(request, apiCapacity, s.allowsFractionalCapacityRange)
		if err != nil {
			return fmt.Errorf("capacity %s: %w", name, err)
		}
		if areDistinctSaturatedAmounts(quantity, apiCapacity.Value) {
			return fmt.Errorf("capacity %s: value %s and the request %s both exceed %g%w",
				name, quantities.Format(apiCapacity.Value), quantities.Format(quantity), maxExactQuantity, ErrFailedAllocationOnNode)
		}
		s.consumedAmounts = append(s.consumedAmounts, amount.Consumption{Index: i, Amount: convertQuantityToAmount(&quantity)})
		s.consumedCapacity[name] = quantity
		s.canShallowCopyConsumedCapacity = s.canShallowCopyConsumedCapacity && quantity.DeepCopy() == quantity
		s.fitsIdleDevice = s.fitsIdleDevice && satisfiesPolicy
	}
	s.fitsIdleDevice = s.fitsIdleDevice && amount.HasEnoughAvailable(s.capacityTotals, s.consumedAmounts)
	if requirement.consumesNothing {
		s.consumedAmounts = nil
	}
	return nil
}

// cloneConsumedCapacity returns a deep copy of s.consumedCapacity, or nil if it is empty.
func (s *capacityShare) cloneConsumedCapacity() map[resourceapi.QualifiedName]resource.Quantity {
	switch {
	case len(s.consumedCapacity) == 0:
		return nil
	case s.canShallowCopyConsumedCapacity:
		return maps.Clone(s.consumedCapacity)
	}
	return cloneQuantities(s.consumedCapacity)
}

// appendRemainingCapacity appends each of the device's totals minus its consumed amount.
func (s *capacityShare) appendRemainingCapacity(remaining []amount.Amount, consumedCapacity deviceConsumedCapacity) []amount.Amount {
	start := len(remaining)
	if consumedCapacity.amountsByCapacityIndex != nil {
		remaining = append(remaining, consumedCapacity.amountsByCapacityIndex...)
	} else {
		remaining = appendConsumedAmounts(remaining, consumedCapacity.byName, s.deviceCapacities)
	}
	for i, total := range s.capacityTotals {
		remaining[start+i] = total.Minus(remaining[start+i])
	}
	return remaining
}

package dratest

import (
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/dracompat"
)

// devicesMayHaveQualifiedAndUnqualifiedName is false for v0.37.4. If a device has a name both
// with and without its driver's domain, the value that a selector reads there
// depends on the iteration order of a map.
const devicesMayHaveQualifiedAndUnqualifiedName = dracompat.CapacityDomainDefaultsToDriver

// qualifySomeCapacityNames adds a domain to some capacity names of the devices, the
// allocated results and the requests, which are all unqualified until then.
func (g *caseGenerator) qualifySomeCapacityNames() {
	drawAmount := func() resource.Quantity { return g.drawQuantity(1 + g.drawInt(8)) }
	bothNameFormsPercent := 0
	if devicesMayHaveQualifiedAndUnqualifiedName {
		bothNameFormsPercent = 20
	}
	for _, slice := range g.testCase.Slices {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			qualifySomeKeys(g, device.Capacity, slice.Spec.Driver, bothNameFormsPercent, func() resourceapi.DeviceCapacity { return resourceapi.DeviceCapacity{Value: drawAmount()} })
			g.qualifySomeSourceCapacityNames(device, slice.Spec.Driver)
		}
	}
	for _, claim := range g.testCase.AllocatedClaims {
		result := &claim.Status.Allocation.Devices.Results[0]
		qualifySomeKeys(g, result.ConsumedCapacity, result.Driver, 25, drawAmount)
	}
	for _, claim := range g.testCase.ClaimsToAllocate {
		for _, request := range claim.Spec.Devices.Requests {
			for _, requirements := range listCapacityRequirements(request) {
				qualifySomeKeys(g, requirements.Requests, pickOne(g, g.testCase.Slices...).Spec.Driver, 5, drawAmount)
			}
		}
	}
}

// listCapacityRequirements returns the capacity fields of request and its subrequests
// that are set.
func listCapacityRequirements(request resourceapi.DeviceRequest) []*resourceapi.CapacityRequirements {
	var all []*resourceapi.CapacityRequirements
	if request.Exactly != nil {
		all = append(all, request.Exactly.Capacity)
	}
	for _, sub := range request.FirstAvailable {
		all = append(all, sub.Capacity)
	}
	return slices.DeleteFunc(all, func(requirements *resourceapi.CapacityRequirements) bool { return requirements == nil })
}

// qualifySomeKeys qualifies about half of the keys of values with driver. For bothNameFormsPercent
// of the keys, it keeps the unqualified form too, with a value from drawUnqualifiedValue.
func qualifySomeKeys[T any](g *caseGenerator, values map[resourceapi.QualifiedName]T, driver string, bothNameFormsPercent int, drawUnqualifiedValue func() T) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		qualified := resourceapi.QualifiedName(driver+"/") + name
		switch {
		case g.drawBool(bothNameFormsPercent):
			values[qualified] = values[name]
			values[name] = drawUnqualifiedValue()
		case g.drawBool(40):
			values[qualified] = values[name]
			delete(values, name)
		}
	}
}

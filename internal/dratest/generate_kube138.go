//go:build !kube137

package dratest

import (
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/featuregate"
)

func setSharedConsumableCapacityFeature(features *featuregate.Features, enabled bool) {
	features.SharedConsumableCapacity = enabled
}

// addRequestDependentCounterAndPolicies adds requestDependentCounterName to counters, and may give it and the memory
// counter a consumptionPolicy.
func (g *caseGenerator) addRequestDependentCounterAndPolicies(counters map[string]resourceapi.Counter) {
	requestDependentCounter := resourceapi.Counter{Value: g.drawQuantity(4 + g.drawInt(9))}
	if g.drawBool(65) {
		requestDependentCounter.ConsumptionPolicy = g.drawRequestPolicy(true)
	}
	counters[requestDependentCounterName] = requestDependentCounter
	if g.drawBool(25) {
		counters["memory"] = resourceapi.Counter{Value: counters["memory"].Value, ConsumptionPolicy: g.drawRequestPolicy(true)}
	}
}

// mutateCounterRequirements may add a valueFrom or fixed requirement to those of a device. It
// may also delete the memory requirement, or replace it with a valueFrom or invalid one.
func (g *caseGenerator) mutateCounterRequirements(requirements map[string]resourceapi.CounterRequirement) {
	newRequestDependentRequirement := func(name resourceapi.QualifiedName) resourceapi.CounterRequirement {
		return resourceapi.CounterRequirement{ValueFrom: &resourceapi.CounterValueFrom{CapacityName: name}}
	}
	switch {
	case !g.hasRequestDependentCounters:
	case g.drawBool(75):
		requirements[requestDependentCounterName] = newRequestDependentRequirement(pickOne(g, undeclaredCapacityName, undeclaredCapacityName, undeclaredCapacityName, "memory"))
	case g.drawBool(60):
		requirements[requestDependentCounterName] = resourceapi.CounterRequirement{Value: new(g.drawQuantity(g.drawInt(6)))}
	}
	switch {
	case g.hasRequestDependentCounters && g.drawBool(12):
		requirements["memory"] = newRequestDependentRequirement("memory")
	case g.hasRequestDependentCounters && g.drawBool(40):
		delete(requirements, "memory")
	case g.hasNegativeAmounts && g.drawBool(4):
		requirements["memory"] = resourceapi.CounterRequirement{Value: new(resource.MustParse("-1"))}
	case g.hasInvalidSpecFields && g.drawBool(10):
		requirements["memory"] = resourceapi.CounterRequirement{}
	}
}

// qualifySomeSourceCapacityNames qualifies some valueFrom names of device with driver.
func (g *caseGenerator) qualifySomeSourceCapacityNames(device *resourceapi.Device, driver string) {
	for _, consumption := range device.ConsumesCounters {
		for _, name := range slices.Sorted(maps.Keys(consumption.Counters)) {
			if valueFrom := consumption.Counters[name].ValueFrom; valueFrom != nil && g.drawBool(40) {
				valueFrom.CapacityName = resourceapi.QualifiedName(driver+"/") + valueFrom.CapacityName
			}
		}
	}
}

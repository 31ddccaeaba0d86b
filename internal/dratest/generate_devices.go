package dratest

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/dracompat"
)

// deviceProperties is the values that a device publishes as attributes.
type deviceProperties struct {
	index, kind, numa, majorVersion int
	// fastAttribute is missing on some devices, so a selector on it may fail.
	fastAttribute *bool
}

func (g *caseGenerator) drawProperties() deviceProperties {
	properties := deviceProperties{kind: g.drawInt(3), numa: g.drawInt(3), majorVersion: 1 + g.drawInt(2)}
	if g.drawBool(75) {
		properties.fastAttribute = new(g.drawBool(60))
	}
	return properties
}

type attributeMap = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

func (g *caseGenerator) drawAttributes(properties deviceProperties, attributeNamePrefix resourceapi.QualifiedName) attributeMap {
	attributes := attributeMap{
		attributeNamePrefix + "kind":    {StringValue: new(fmt.Sprint("k", properties.kind))},
		attributeNamePrefix + "numa":    {IntValue: new(int64(properties.numa))},
		attributeNamePrefix + "version": {VersionValue: new(fmt.Sprintf("%d.0.0", properties.majorVersion))},
	}
	if properties.fastAttribute != nil {
		attributes[attributeNamePrefix+"fast"] = resourceapi.DeviceAttribute{BoolValue: new(*properties.fastAttribute)}
	}
	if g.hasConstraints && g.drawBool(90) {
		attributes[attributeNamePrefix+"link"] = g.drawLinkAttribute()
	}
	if g.hasSemverBuildMetadata {
		attributes[attributeNamePrefix+"firmware"] = g.drawFirmwareAttribute(properties.numa)
	}
	if g.hasQualifiedNames && attributeNamePrefix != "" && g.drawBool(30) && devicesMayHaveQualifiedAndUnqualifiedName {
		// If the driver's name is the domain, the qualified attribute shadows this one.
		attributes["numa"] = resourceapi.DeviceAttribute{IntValue: new(int64(g.drawInt(3)))}
	}
	if g.hasUnsupportedAttributeValues && g.drawBool(25) {
		attributes[attributeNamePrefix+pickOne[resourceapi.QualifiedName](g, "optional", "link")] = pickOne(g,
			resourceapi.DeviceAttribute{}, resourceapi.DeviceAttribute{VersionValue: new("one")},
			resourceapi.DeviceAttribute{VersionValues: []string{"1.0.0", "1.0"}}, resourceapi.DeviceAttribute{IntValues: []int64{}})
	}
	return attributes
}

// drawFirmwareAttribute returns versions that differ from majorVersion.0.0 at most in
// their build metadata. A list may also contain the pre-release majorVersion.0.0-rc.1.
func (g *caseGenerator) drawFirmwareAttribute(majorVersion int) resourceapi.DeviceAttribute {
	version := fmt.Sprintf("%d.0.0%s", majorVersion, pickOne(g, "", "+a", "+b"))
	if g.hasListAttributes && g.drawBool(50) {
		return resourceapi.DeviceAttribute{VersionValues: []string{version, fmt.Sprintf("%d.0.0-rc.1", majorVersion)}[:1+g.drawInt(2)]}
	}
	return resourceapi.DeviceAttribute{VersionValue: &version}
}

// drawLinkAttribute returns an attribute of any type, mostly a number or a list of them.
// Values of different types have similar string forms, but must not match.
func (g *caseGenerator) drawLinkAttribute() resourceapi.DeviceAttribute {
	a, b := g.drawInt(4), g.drawInt(4)
	switch isList := g.hasListAttributes && g.drawBool(65); {
	case isList && g.drawBool(88):
		return resourceapi.DeviceAttribute{IntValues: []int64{int64(a), int64(b), int64(g.drawInt(6))}[:1+g.drawInt(3)]}
	case isList:
		return pickOne(g,
			resourceapi.DeviceAttribute{StringValues: []string{fmt.Sprint(a), "1.0.0"}},
			resourceapi.DeviceAttribute{VersionValues: []string{fmt.Sprintf("%d.0.0", a), "1.0.0+b"}},
			resourceapi.DeviceAttribute{BoolValues: []bool{a < 2, b < 2}})
	case g.drawBool(88):
		return resourceapi.DeviceAttribute{IntValue: new(int64(a))}
	}
	return pickOne(g,
		resourceapi.DeviceAttribute{StringValue: new(pickOne(g, fmt.Sprint(a), "1.0.0", "true"))},
		resourceapi.DeviceAttribute{VersionValue: new(pickOne(g, "1.0.0", "1.0.0+b"))},
		resourceapi.DeviceAttribute{BoolValue: new(a < 2)})
}

// drawDevice returns a device without name, index or counters.
func (g *caseGenerator) drawDevice(properties deviceProperties, attributeNamePrefix resourceapi.QualifiedName) resourceapi.Device {
	d := resourceapi.Device{Attributes: g.drawAttributes(properties, attributeNamePrefix)}
	if g.hasShareableDevices || g.drawBool(20) {
		g.addCapacities(&d)
	}
	for g.hasTaints && g.drawBool(25) && len(d.Taints) < 2 {
		d.Taints = append(d.Taints, resourceapi.DeviceTaint{Key: pickOne(g, "hot", "old"), Value: pickOne(g, "", "very"), Effect: g.drawTaintEffect()})
	}
	if g.hasBindingConditions && g.drawBool(25) {
		d.BindingConditions = pickOne(g, []string{"Attached"}, []string{"Attached", "Ready"}, []string{})
		d.BindingFailureConditions = []string{"Failed"}
	}
	if g.hasBindingConditions && g.drawBool(25) {
		d.BindsToNode = new(g.drawBool(70))
	}
	return d
}

func (g *caseGenerator) drawTaintEffect() resourceapi.DeviceTaintEffect {
	return pickOne(g, resourceapi.DeviceTaintEffectNoSchedule, resourceapi.DeviceTaintEffectNoSchedule,
		resourceapi.DeviceTaintEffectNoExecute, resourceapi.DeviceTaintEffectNone, "Future")
}

func (g *caseGenerator) addCapacities(d *resourceapi.Device) {
	if g.hasShareableDevices && g.drawBool(85) {
		d.AllowMultipleAllocations = new(g.drawBool(90))
	}
	names := []resourceapi.QualifiedName{"memory", "cores"}[:pickOne(g, 1, 1, 1, 1, 1, 2, 2, 2, 0)]
	if len(names) > 0 {
		d.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{}
	}
	for _, name := range names {
		c := resourceapi.DeviceCapacity{Value: g.drawQuantity(pickOne(g, 4, 6, 7, 8, 10))}
		if g.hasRequestPolicies && g.drawBool(70) || name == "cores" && g.drawBool(70) {
			c.RequestPolicy = g.drawRequestPolicy(len(names) == 1)
		}
		d.Capacity[name] = c
	}
}

// drawRequestPolicy returns a request policy. Only a device's sole capacity gets an invalid
// one: with two, whether upstream panics depends on the order of a map.
func (g *caseGenerator) drawRequestPolicy(mayBeInvalid bool) *resourceapi.CapacityRequestPolicy {
	drawAmount := func(unitCount int) *resource.Quantity { return new(g.drawQuantityWithin64Bits(unitCount)) }
	minUnitCount := g.drawInt(3)
	policy := &resourceapi.CapacityRequestPolicy{Default: drawAmount(pickOne(g, minUnitCount, minUnitCount, minUnitCount, 3))}
	switch g.drawInt(4) {
	case 0:
	case 1:
		policy.ValidValues = []resource.Quantity{*drawAmount(minUnitCount), *drawAmount(3), *drawAmount(5)}[:1+g.drawInt(3)]
	default:
		r := &resourceapi.CapacityRequestPolicyRange{Min: drawAmount(minUnitCount)}
		policy.ValidRange = r
		if g.drawBool(40) {
			r.Max = drawAmount(3 + g.drawInt(4))
		}
		if step := drawAmount(1 + g.drawInt(3)); g.drawBool(75) && (mayBeInvalid || !step.IsZero()) {
			r.Step = step
		}
		if mayBeInvalid && g.hasExtremeAmounts && g.drawBool(5) {
			r.Min = nil
		}
	}
	return policy
}

// drawCounterSet returns a set with a memory counter, and either a cores counter or, if
// hasSlotCounters, four slot counters. g.hasRequestDependentCounters and g.hasNegativeAmounts may add
// others.
func (g *caseGenerator) drawCounterSet(name string, hasSlotCounters bool) resourceapi.CounterSet {
	set := resourceapi.CounterSet{Name: name, Counters: map[string]resourceapi.Counter{"memory": {Value: g.drawQuantity(3 + g.drawInt(6))}}}
	if g.hasRequestDependentCounters {
		g.addRequestDependentCounterAndPolicies(set.Counters)
	}
	if g.hasNegativeAmounts && g.drawBool(15) {
		set.Counters["negative"] = resourceapi.Counter{Value: resource.MustParse("-1")}
	}
	if !hasSlotCounters {
		set.Counters["cores"] = resourceapi.Counter{Value: g.drawQuantity(2 + g.drawInt(5))}
		return set
	}
	for i := range 4 {
		set.Counters[fmt.Sprint("slot-", i)] = resourceapi.Counter{Value: resource.MustParse("1")}
	}
	return set
}

// drawCounterConsumption returns a consumption of the named set that grows with deviceKind,
// as a partition's does with its profile.
func (g *caseGenerator) drawCounterConsumption(counterSetName string, deviceKind int, hasSlotCounters bool) resourceapi.DeviceCounterConsumption {
	consumption := resourceapi.DeviceCounterConsumption{CounterSet: counterSetName, Counters: map[string]dracompat.CounterRequirement{
		"memory": dracompat.MakeCounterRequirement(g.drawQuantity(pickOne(g, deviceKind+1, deviceKind+1, deviceKind+1, g.drawInt(4)))),
	}}
	switch {
	case hasSlotCounters:
		firstSlotIndex := g.drawInt(4 - deviceKind)
		for i := range deviceKind + 1 {
			consumption.Counters[fmt.Sprint("slot-", firstSlotIndex+i)] = dracompat.MakeCounterRequirement(resource.MustParse("1"))
		}
	case g.drawBool(60):
		consumption.Counters["cores"] = dracompat.MakeCounterRequirement(g.drawQuantity(g.drawInt(3)))
	}
	g.mutateCounterRequirements(consumption.Counters)
	if g.hasCompatibilityGroups {
		consumption.CompatibilityGroups = pickOne(g, nil, []string{"x"}, []string{"x"}, []string{"y"}, []string{"x", "y"}, []string{"y", "z"}, []string{"z", "x"})
	}
	return consumption
}

package dratest

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
)

// All expressions come from a set of about two hundred, so that a run of any
// length compiles each only once.

const primaryDomainAttributesCEL = `device.attributes["` + primaryDriver + `"]`

// A selectorWithPredicate is a CEL expression, with a Go predicate that accepts at least the
// devices that the expression matches.
type selectorWithPredicate struct {
	expression string
	mayMatch   func(deviceProperties) bool
}

// drawMatchingSelector returns a selector that matches properties. The selectors read attributes
// in all the ways that a cache of results must distinguish.
func (g *caseGenerator) drawMatchingSelector(properties deviceProperties) selectorWithPredicate {
	sameKind := func(candidate deviceProperties) bool { return candidate.kind == properties.kind }
	sameNUMA := func(candidate deviceProperties) bool { return candidate.numa == properties.numa }
	indexBound, otherKind := min(properties.index, 8), (properties.kind+1)%3
	switch g.drawInt(14) {
	case 0:
		return selectorWithPredicate{fmt.Sprintf(`%s.kind != "k%d"`, primaryDomainAttributesCEL, otherKind), func(candidate deviceProperties) bool { return candidate.kind != otherKind }}
	case 1:
		return selectorWithPredicate{fmt.Sprintf(`%s["numa"] == %d`, primaryDomainAttributesCEL, properties.numa), sameNUMA}
	case 2:
		return selectorWithPredicate{fmt.Sprintf(`%s.index <= %d || %[1]s.index > 8`, primaryDomainAttributesCEL, indexBound), func(candidate deviceProperties) bool { return candidate.index <= indexBound || candidate.index > 8 }}
	case 3:
		return selectorWithPredicate{fmt.Sprintf(`%s.index >= %d`, primaryDomainAttributesCEL, indexBound), func(candidate deviceProperties) bool { return candidate.index >= indexBound }}
	case 4:
		return selectorWithPredicate{fmt.Sprintf(`%s.index %% 2 == %d`, primaryDomainAttributesCEL, properties.index%2), func(candidate deviceProperties) bool { return candidate.index%2 == properties.index%2 }}
	case 5:
		return selectorWithPredicate{fmt.Sprintf(`cel.bind(a, %s, a.kind == "k%d" || a.numa == %d)`, primaryDomainAttributesCEL, properties.kind, properties.numa), func(candidate deviceProperties) bool { return sameKind(candidate) || sameNUMA(candidate) }}
	case 6:
		return selectorWithPredicate{fmt.Sprintf(`%s.version.compareTo(semver("%d.0.0")) == 0`, primaryDomainAttributesCEL, properties.majorVersion), func(candidate deviceProperties) bool { return candidate.majorVersion == properties.majorVersion }}
	case 7:
		hasFastAttribute := properties.fastAttribute != nil
		expressionFormat := pickOne(g, `has(%s.fast) == %t`, `("fast" in %s) == %t`, `%s.?fast.hasValue() == %t`, `%s.exists(name, name == "fast") == %t`)
		return selectorWithPredicate{fmt.Sprintf(expressionFormat, primaryDomainAttributesCEL, hasFastAttribute), func(candidate deviceProperties) bool {
			return candidate.fastAttribute != nil == hasFastAttribute
		}}
	case 8:
		return selectorWithPredicate{fmt.Sprintf(`%s[device.driver == "" ? "numa" : "kind"].matches("^k%d$")`, primaryDomainAttributesCEL, properties.kind), sameKind}
	case 9:
		return selectorWithPredicate{g.drawInfallibleSelector(), func(deviceProperties) bool { return true }}
	}
	return selectorWithPredicate{fmt.Sprintf(`%s.kind == "k%d"`, primaryDomainAttributesCEL, properties.kind), sameKind}
}

// drawInfallibleSelector returns a selector that matches many devices and fails on none. One of
// them, device.allowMultipleAllocations, compiles only with the ConsumableCapacity feature.
func (g *caseGenerator) drawInfallibleSelector() string {
	if g.hasUnsupportedAttributeValues && g.drawBool(60) {
		return pickOne(g, `!("optional" in `+primaryDomainAttributesCEL+`)`, `size(`+primaryDomainAttributesCEL+`) != 7`, primaryDomainAttributesCEL+`.all(name, name != "optional")`)
	}
	if g.hasShareableDevices && g.drawBool(30) {
		return `device.allowMultipleAllocations`
	}
	return pickOne(g,
		`true`,
		`size(`+primaryDomainAttributesCEL+`) != 6`,
		`!has(device.attributes["nobody.example.com"].kind)`,
		`"`+primaryDriver+`" in device.attributes`,
		`!has(device.capacity[device.driver].cores)`,
		`!has(device.capacity["`+primaryDriver+`"].memory) || device.capacity["`+primaryDriver+`"].memory.isGreaterThan(quantity("5"))`,
		primaryDomainAttributesCEL+`.?fast.orValue(true)`,
		primaryDomainAttributesCEL+`.?link.orValue(0) != 1`)
}

// drawFallibleSelector returns a selector that fails on some devices, or on all.
func (g *caseGenerator) drawFallibleSelector() string {
	if g.drawBool(4) {
		return pickOne(g, `device.driver ==`, `device.driver`, `device.allowMultipleAllocations`)
	}
	if g.hasUnsupportedAttributeValues && g.drawBool(70) {
		return pickOne(g, `!has(`+primaryDomainAttributesCEL+`.optional)`, primaryDomainAttributesCEL+`.?optional.orValue(1) == 1`, `!has(`+primaryDomainAttributesCEL+`.optional) || true`)
	}
	return pickOne(g,
		primaryDomainAttributesCEL+`.fast`, primaryDomainAttributesCEL+`.fast || true`, primaryDomainAttributesCEL+`.fast == `+primaryDomainAttributesCEL+`.fast`, primaryDomainAttributesCEL+`.kind == "k0" || `+primaryDomainAttributesCEL+`.fast`,
		fmt.Sprintf(`6 / (%s.index - %d) != 7`, primaryDomainAttributesCEL, g.drawInt(8)),
		fmt.Sprintf(`6 / (%s.index - %d) != 7`, primaryDomainAttributesCEL, g.drawInt(8)),
		fmt.Sprintf(`%s.numa != %d || %[1]s.kind`, primaryDomainAttributesCEL, g.drawInt(3)),
		primaryDomainAttributesCEL+`.link < 3`, primaryDomainAttributesCEL+`.link.includes(1)`,
		`device.capacity["`+primaryDriver+`"].memory.sign() >= 0`,
		`device.attributes[device.driver].numa >= 0`)
}

// drawDerivedAttribute returns an attribute that a constraint may then compare. Most
// partition the devices as numa does.
func (g *caseGenerator) drawDerivedAttribute(name resourceapi.FullyQualifiedName) resourceapi.DeviceDerivedAttribute {
	expression := pickOne(g, primaryDomainAttributesCEL+`.numa`, primaryDomainAttributesCEL+`.numa`, primaryDomainAttributesCEL+`.numa % 2`, primaryDomainAttributesCEL+`.index / 2`, `string(`+primaryDomainAttributesCEL+`.numa)`, primaryDomainAttributesCEL+`.version`, `device.driver`, `1`)
	switch {
	case g.hasFailingCEL && g.drawBool(50):
		expression = pickOne(g, primaryDomainAttributesCEL+`.fast`, primaryDomainAttributesCEL+`.link`, fmt.Sprintf(`0 / (%s.index - %d)`, primaryDomainAttributesCEL, g.drawInt(8)), primaryDomainAttributesCEL+`.numa == 1 ? dyn(1.5) : dyn(1)`)
		if g.drawBool(5) {
			expression = `1 +`
		}
	case g.hasListAttributes && g.drawBool(40):
		expression = pickOne(g, `[int(`+primaryDomainAttributesCEL+`.numa), int(`+primaryDomainAttributesCEL+`.numa) + 1]`, `[0, 1, 2].filter(n, n < `+primaryDomainAttributesCEL+`.numa)`, `[string(`+primaryDomainAttributesCEL+`.kind)]`)
	}
	return resourceapi.DeviceDerivedAttribute{Name: name, Expression: expression}
}

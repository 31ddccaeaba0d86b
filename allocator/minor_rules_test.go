package allocator_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// A versionDependentCase is a case with its outcome on each Kubernetes minor, as formatOutcome writes it.
type versionDependentCase struct {
	name                     string
	input                    *dratest.Case
	expected138, expected137 string
}

func runVersionDependentCases(t *testing.T, cases []versionDependentCase) {
	for _, testCase := range cases {
		t.Run(testCase.name, func(t *testing.T) {
			expected := testCase.expected137
			if isKube138 {
				expected = testCase.expected138
			}
			requireOutcomeFromAllAllocators(t, testCase.input, expected)
		})
	}
}

func TestAdminAccessByKubernetesVersion(t *testing.T) {
	exclusive := []resourceapi.Device{{Name: "a"}}
	shareable := newShareableDeviceList("m=4", nil)
	addOrdinaryClaim := func(c *dratest.Case) {
		c.ClaimsToAllocate = append(c.ClaimsToAllocate, workload.Claim("ordinary", newPlainRequest(1)))
	}
	setDistinctGroups := func(c *dratest.Case) {
		c.Features.CompatibilityGroups = true
		for i, group := range []string{"mig", "vgpu"} {
			c.Slices[1].Spec.Devices[i].ConsumesCounters[0].CompatibilityGroups = []string{group}
		}
	}
	runVersionDependentCases(t, []versionDependentCase{
		{"does not block another claim", editCase(newDeviceCase(exclusive, newAdminRequest(1)), addOrdinaryClaim), "a | a", "a | a"},
		{"uses an exclusive device once in a claim", newDeviceCase(exclusive, newAdminRequest(1), newPlainRequest(1)), noFitText, noFitText},
		{"does not check a fixed amount", newNodeCase(newCounterHardware(plainDriver, 1, 2), newAdminRequest(1)), "a", "a"},
		{"ignores compatibility groups", editCase(newNodeCase(newCounterHardware(plainDriver, 2, 1, 1), newAdminRequest(2)), setDistinctGroups), "a b", "a b"},
		{"has a share", newDeviceCase(shareable, newAdminCapacityRequest("m=3")), "a", "a(m=3)"},
		{"requests consumed capacity", markShareAllocated(newDeviceCase(shareable, newAdminCapacityRequest("m=3")), "m=4"), "a", noFitText},
		{"requests more than the total", newDeviceCase(shareable, newAdminCapacityRequest("m=5")), noFitText, noFitText},
		{"violates the policy", newDeviceCase(newShareableDeviceList("m=10", newRangePolicy()), newAdminCapacityRequest("m=7")), "a", noFitText},
		{"requests one device twice", newDeviceCase(shareable, newAdminCapacityRequest("m=3"), newAdminCapacityRequest("m=3")), "a a", noFitText},
	})
}

func TestCapacityNamesByKubernetesVersion(t *testing.T) {
	newCase := func(deviceCapacities, requestedCapacities string) *dratest.Case {
		return newDeviceCase(newShareableDeviceList(deviceCapacities, nil), newCapacityRequest(1, requestedCapacities))
	}
	devicesWithBothNameForms := []resourceapi.Device{{Name: "a", Attributes: attributeMap{"v": {IntValue: new(int64(1))}, "d/v": {IntValue: new(int64(2))}}}, {
		Name: "b", Attributes: attributeMap{"v": {IntValue: new(int64(2))}},
	}}
	runVersionDependentCases(t, []versionDependentCase{
		{"qualified request", newCase("m=4", "d/m=1"), "a(m=1)", noFitText},
		{"qualified device", newCase("d/m=4", "m=1"), "a(d/m=1)", noFitText},
		{"another domain", newCase("m=4", "e/m=1"), noFitText, noFitText},
		{"qualified stored result", markShareAllocated(newCase("m=4", "m=1"), "d/m=4"), noFitText, "a(m=1)"},
		{"device with both forms", newCase("m=8,d/m=2", "m=3"), noFitText, "a(d/m=2,m=3)"},
		{"stored result with both forms", markShareAllocated(newCase("m=4", "m=3"), "m=4,d/m=1"), "a(m=3)", noFitText},
		{"request with both forms", newCase("m=4", "m=1,d/m=1"), fatalErrorText, noFitText},
		{"request with both forms of an absent capacity", newCase("n=4", "m=1,d/m=1"), noFitText, noFitText},
		{"attribute with both forms", editCase(newDeviceCase(devicesWithBothNameForms, newPlainRequest(2)), addMatchConstraint), "a b", "a b"},
	})
}

type attributeMap = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

func addMatchConstraint(c *dratest.Case)    { workload.Match(c.ClaimsToAllocate[0], "d/v") }
func addDistinctConstraint(c *dratest.Case) { workload.Distinct(c.ClaimsToAllocate[0], "d/v") }

// newAttributeCase returns devices a, b and so on, with values as their attribute "v",
// and a request for all of them with selectors.
func newAttributeCase(values []resourceapi.DeviceAttribute, selectors ...string) *dratest.Case {
	var devices []resourceapi.Device
	for i, value := range values {
		devices = append(devices, resourceapi.Device{Name: string(rune('a' + i)), Attributes: attributeMap{"v": value, "ok": {BoolValue: new(true)}}})
	}
	return newDeviceCase(devices, newPlainRequest(len(values), selectors...))
}

func TestAttributeValuesByKubernetesVersion(t *testing.T) {
	versions := []resourceapi.DeviceAttribute{{VersionValue: new("1.0.0+a")}, {VersionValue: new("1.0.0+b")}}
	versionLists := []resourceapi.DeviceAttribute{{VersionValues: []string{"1.0.0+a", "2.0.0"}}, {VersionValues: []string{"1.0.0+b"}}}
	empty, list := []resourceapi.DeviceAttribute{{}}, []resourceapi.DeviceAttribute{{IntValues: []int64{1}}}
	unparsable := []resourceapi.DeviceAttribute{{VersionValue: new("one")}}
	disableLists := func(c *dratest.Case) { c.Features.ListTypeAttributes = false }
	runVersionDependentCases(t, []versionDependentCase{
		{"matchAttribute on build metadata", editCase(newAttributeCase(versions), addMatchConstraint), "a b", noFitText},
		{"distinctAttribute on build metadata", editCase(newAttributeCase(versions), addDistinctConstraint), noFitText, "a b"},
		{"matchAttribute on build metadata in lists", editCase(newAttributeCase(versionLists), addMatchConstraint), "a b", noFitText},
		{"unread empty value", newAttributeCase(empty, `device.attributes["d"].ok`), "a", fatalErrorText},
		{"unread unparsable version", newAttributeCase(unparsable, `device.attributes["d"].ok`), "a", fatalErrorText},
		{"has", newAttributeCase(empty, `has(device.attributes["d"].v)`), fatalErrorText, fatalErrorText},
		{"orValue", newAttributeCase(empty, `device.attributes["d"].?v.orValue(1) == 1`), fatalErrorText, fatalErrorText},
		{"in", newAttributeCase(empty, `"v" in device.attributes["d"]`), noFitText, fatalErrorText},
		{"size", newAttributeCase(empty, `size(device.attributes["d"]) == 2`), "a", fatalErrorText},
		{"constraint on an empty value", editCase(newAttributeCase(empty), addMatchConstraint), fatalErrorText, noFitText},
		{"constraint on a list without the feature", editCase(newAttributeCase(list), addMatchConstraint, disableLists), fatalErrorText, "a"},
	})
}

func TestOtherRulesByKubernetesVersion(t *testing.T) {
	newCase := func(request resourceapi.DeviceRequest, edits ...func(*dratest.Case)) *dratest.Case {
		return editCase(newDeviceCase([]resourceapi.Device{{Name: "a", Attributes: attributeMap{"v": {IntValue: new(int64(1))}}}}, request), edits...)
	}
	makeIncomplete := func(c *dratest.Case) { c.Slices[0].Spec.Pool.ResourceSliceCount = 2 }
	disableConsumableCapacity := func(c *dratest.Case) { c.Features.ConsumableCapacity = false }
	disableBinding := func(c *dratest.Case) { c.Features.DeviceBindingAndStatus = false }
	bindToNode := func(c *dratest.Case) { c.Slices[0].Spec.Devices[0].BindsToNode = new(true) }
	// The first pool in name order has "a" and a device with binding conditions. The second has "b".
	addBindingPools := func(c *dratest.Case) {
		spec := &c.Slices[0].Spec
		spec.Devices = append(spec.Devices, resourceapi.Device{Name: "c", BindingConditions: []string{"Ready"}, BindingFailureConditions: []string{"Failed"}})
		c.Slices = append(c.Slices, workload.Pool("e", c.Node.Name, resourceapi.ResourceSliceSpec{Devices: []resourceapi.Device{{Name: "b"}}})...)
	}
	// 1.5Gi is parsed to a Quantity with a pointer, which a deep copy does not equal.
	offStepDefault := &resourceapi.CapacityRequestPolicy{
		Default:    new(resource.MustParse("1.5Gi")),
		ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: new(resource.MustParse("1Gi")), Step: new(resource.MustParse("1Gi"))},
	}
	oneDeviceRequest := newPlainRequest(1)
	runVersionDependentCases(t, []versionDependentCase{
		{"mode All on an incomplete pool", newCase(workload.All("r", plainDriver), makeIncomplete), nodeErrorText, nodeErrorText},
		{"distinctAttribute without ConsumableCapacity", newCase(oneDeviceRequest, addDistinctConstraint, disableConsumableCapacity), fatalErrorText, "a"},
		{"negative request", newDeviceCase(newShareableDeviceList("m=10", newRangePolicy()), newCapacityRequest(1, "m=-1")), fatalErrorText, "a(m=2)"},
		{"default that is not on a step", newDeviceCase(newShareableDeviceList("m=8Gi", offStepDefault), oneDeviceRequest), "a(m=1536Mi)", noFitText},
		{"negative counter total", newNodeCase(newCounterHardware(plainDriver, -1, 0), oneDeviceRequest), nodeErrorText, noFitText},
		{"exclusive device with a share", markShareAllocated(newCase(oneDeviceRequest), ""), noFitText, "a"},
		{"admin access to an exclusive device with a share", markShareAllocated(newCase(newAdminRequest(1)), ""), "a", "a"},
		{"bindsToNode without binding", newCase(oneDeviceRequest, bindToNode, disableBinding), noFitText, "a"},
		{"pool order with binding", newCase(oneDeviceRequest, addBindingPools), "b", "b"},
		{"pool order without binding", newCase(oneDeviceRequest, addBindingPools, disableBinding), "a", "b"},
	})
}

// Upstream v0.37.4 adds a negative consumption to the counter, so this is a deviation from it.
func TestNegativeConsumptionInvalidatesThePool(t *testing.T) {
	c := newNodeCase(newCounterHardware(plainDriver, 1, 1), newPlainRequest(1))
	c.Slices[1].Spec.Devices[0].ConsumesCounters[0].Counters["units"] = dracompat.MakeCounterRequirement(resource.MustParse("-1"))
	requireNodeError(t, c, "negative")
}

// requireNodeError checks that NewAllocator and an Inventory return a node error that contains expectedSubstring.
func requireNodeError(t *testing.T, c *dratest.Case, expectedSubstring string) {
	t.Helper()
	for _, actual := range []dratest.Outcome{allocateWithAllPruningStrategies(t.Context(), c), allocateFromInventory(t, newCaseInventory(t, c), c)} {
		require.Equal(t, dratest.NodeError, actual.Kind, actual)
		require.ErrorContains(t, actual.Err, expectedSubstring)
	}
}

func TestPolicyFieldsPast64Bits(t *testing.T) {
	const quantityAbove64Bits = "18446744073709551617"
	newCase := func(requested string, edit func(*resourceapi.CapacityRequestPolicy)) *dratest.Case {
		policy := newRangePolicy()
		policy.ValidRange.Max = nil
		edit(policy)
		return newDeviceCase(newShareableDeviceList("m=1e21", policy), newCapacityRequest(1, requested))
	}
	runVersionDependentCases(t, []versionDependentCase{
		{"min", newCase("m=3", func(p *resourceapi.CapacityRequestPolicy) {
			p.ValidRange.Min = new(resource.MustParse(quantityAbove64Bits))
		}), "a(m=" + quantityAbove64Bits + ")", "a(m=" + quantityAbove64Bits + ")"},
		{"max", newCase("m=3", func(p *resourceapi.CapacityRequestPolicy) {
			p.ValidRange.Max = new(resource.MustParse(quantityAbove64Bits))
		}), "a(m=4)", "a(m=4)"},
	})

	// Upstream rounds to a multiple of a saturated or wrapped step, so this is a deviation.
	c := newCase("m=3", func(p *resourceapi.CapacityRequestPolicy) {
		p.ValidRange.Min, p.ValidRange.Step = new(resource.MustParse("0")), new(resource.MustParse(quantityAbove64Bits))
	})
	require.ErrorIs(t, allocateWithAllPruningStrategies(t.Context(), c).Err, capacity.ErrNotRepresentable)
	require.Equal(t, dratest.Allocated, dratest.RunUpstreamAllocator(t.Context(), c).Kind)
}

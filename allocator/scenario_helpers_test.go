package allocator_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// The texts of formatOutcome for outcomes without an allocation.
const (
	noFitText      = string(dratest.NoFit)
	nodeErrorText  = string(dratest.NodeError)
	fatalErrorText = string(dratest.Fatal)
)

// formatOutcome returns the kind of outcome or else its devices, with "|" between
// claims. A share has its consumedCapacity in parentheses, and each entry of
// consumedCounters follows in braces: "a(m=1){set:link=4} b | c".
func formatOutcome(outcome dratest.Outcome) string {
	if outcome.Kind != dratest.Allocated {
		return string(outcome.Kind)
	}
	var claims []string
	for _, allocation := range outcome.Results {
		var devices []string
		for _, result := range allocation.Devices.Results {
			text := result.Device
			if result.ShareID != nil || result.ConsumedCapacity != nil {
				text += "(" + formatQuantities(result.ConsumedCapacity) + ")"
			}
			for _, record := range dracompat.GetConsumedCounters(&result) {
				text += "{" + record.CounterSet + ":" + formatQuantities(record.Counters) + "}"
			}
			devices = append(devices, text)
		}
		claims = append(claims, strings.Join(devices, " "))
	}
	return strings.Join(claims, " | ")
}

func formatQuantities[K ~string](quantities map[K]resource.Quantity) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(quantities)) {
		entries = append(entries, fmt.Sprintf("%s=%s", name, new(quantities[name])))
	}
	return strings.Join(entries, ",")
}

// parseQuantities is the inverse of formatQuantities.
func parseQuantities[K ~string](text string) map[K]resource.Quantity {
	quantities := map[K]resource.Quantity{}
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(entry, "=")
		quantities[K(name)] = resource.MustParse(value)
	}
	return quantities
}

// requireOutcomeFromAllAllocators checks that formatOutcome is expected for NewAllocator,
// and for an Inventory with each of sliceSetters. The outcome must also be upstream's
// or a documented deviation.
func requireOutcomeFromAllAllocators(t *testing.T, c *dratest.Case, expected string) {
	t.Helper()
	actual := allocateWithAllPruningStrategies(t.Context(), c)
	require.Equal(t, expected, formatOutcome(actual), "NewAllocator: %v", actual)
	_, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	withoutSlices := *c
	withoutSlices.Slices = nil
	for i, setSlice := range sliceSetters {
		inv := newCaseInventory(t, &withoutSlices)
		for _, slice := range c.Slices {
			require.NoError(t, setSlice(inv, slice))
		}
		for range 2 { // The second call reads the inventory's caches.
			outcome := allocateFromInventory(t, inv, c)
			require.True(t, actual.IsEquivalent(outcome), "sliceSetters[%d]: %v", i, outcome)
		}
	}
}

// newDeviceCase returns a case with all features, the driver "d", one slice with
// devices, and one claim with requests. The class plainDriver selects every device.
func newDeviceCase(devices []resourceapi.Device, requests ...resourceapi.DeviceRequest) *dratest.Case {
	return newPoolCase([]resourceapi.ResourceSliceSpec{{Devices: devices}}, requests...)
}

// newPoolCase is newDeviceCase with a slice for each of specs.
func newPoolCase(specs []resourceapi.ResourceSliceSpec, requests ...resourceapi.DeviceRequest) *dratest.Case {
	c := newNodeCase(func(node string, _ int) []*resourceapi.ResourceSlice { return workload.Pool("d", node, specs...) }, requests...)
	c.Features = featuregate.FeaturesAll
	c.Classes = workload.Classes{workload.Class(plainDriver)}
	for i := range c.ClaimsToAllocate[0].Spec.Devices.Requests {
		c.ClaimsToAllocate[0].Spec.Devices.Requests[i].Name = fmt.Sprint("r", i)
	}
	return c.Clone() // A test may edit the case without affecting those with the same arguments.
}

// newShareableDeviceList returns device "a" with capacities, such as "m=4". Each has the
// requestPolicy policy, which may be nil.
func newShareableDeviceList(capacities string, policy *resourceapi.CapacityRequestPolicy) []resourceapi.Device {
	device := resourceapi.Device{Name: "a", AllowMultipleAllocations: new(true), Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{}}
	for name, value := range parseQuantities[resourceapi.QualifiedName](capacities) {
		device.Capacity[name] = resourceapi.DeviceCapacity{Value: value, RequestPolicy: policy}
	}
	return []resourceapi.Device{device}
}

// newRangePolicy returns a policy with the default 2 and the range 2 to 6, in steps of 2.
func newRangePolicy() *resourceapi.CapacityRequestPolicy {
	return &resourceapi.CapacityRequestPolicy{
		Default: new(resource.MustParse("2")),
		ValidRange: &resourceapi.CapacityRequestPolicyRange{
			Min: new(resource.MustParse("2")), Max: new(resource.MustParse("6")), Step: new(resource.MustParse("2")),
		},
	}
}

// newCapacityRequest returns a request for count devices with capacities, such as "m=1".
func newCapacityRequest(count int, capacities string) resourceapi.DeviceRequest {
	request := newPlainRequest(count)
	request.Exactly.Capacity = &resourceapi.CapacityRequirements{Requests: parseQuantities[resourceapi.QualifiedName](capacities)}
	return request
}

// newAdminCapacityRequest is newCapacityRequest for one device with admin access.
func newAdminCapacityRequest(capacities string) resourceapi.DeviceRequest {
	request := newCapacityRequest(1, capacities)
	request.Exactly.AdminAccess = new(true)
	return request
}

// markShareAllocated allocates capacities, such as "m=1", of the first device of the last slice.
func markShareAllocated(c *dratest.Case, capacities string) *dratest.Case {
	return markDeviceInLastSliceAllocated(c, 0, parseQuantities[resourceapi.QualifiedName](capacities))
}

// editCase applies edits to c, and returns it.
func editCase(c *dratest.Case, edits ...func(*dratest.Case)) *dratest.Case {
	for _, edit := range edits {
		edit(c)
	}
	return c
}

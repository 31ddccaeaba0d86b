//go:build !kube137

package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/featuregate"
)

const bandwidthCounterName = "bandwidth"

// VirtualFunctions is portCount SR-IOV ports of 100G, each with functionsPerPort exclusive virtual
// functions of [SharedNICClass]. A function consumes the ingressBandwidth of its
// request from the counter of its port, and 1G by default. It needs the
// SharedConsumableCapacity feature.
func VirtualFunctions(portCount, functionsPerPort int) Hardware {
	return func(node string, _ int) []*resourceapi.ResourceSlice {
		sets := make([]resourceapi.CounterSet, portCount)
		for portIndex := range sets {
			sets[portIndex] = resourceapi.CounterSet{Name: getPortName(portIndex), Counters: map[string]resourceapi.Counter{bandwidthCounterName: {
				Value: newGigabitQuantity(100),
				ConsumptionPolicy: &resourceapi.CapacityRequestPolicy{
					Default:    new(newGigabitQuantity(1)),
					ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: new(newGigabitQuantity(1)), Step: new(newGigabitQuantity(1))},
				},
			}}}
		}
		var specs []resourceapi.ResourceSliceSpec
		for portIndex := range portCount {
			devices := make([]resourceapi.Device, functionsPerPort)
			for i := range devices {
				devices[i] = newVirtualFunction(portIndex, i)
			}
			specs = append(specs, resourceapi.ResourceSliceSpec{Devices: devices})
		}
		for chunk := range slices.Chunk(sets, resourceapi.ResourceSliceMaxCounterSets) {
			specs = append(specs, resourceapi.ResourceSliceSpec{SharedCounters: chunk})
		}
		return Pool(SharedNICClass, node, specs...)
	}
}

// enableSharedConsumableCapacityIfUsed enables SharedConsumableCapacity if resourceSlices include
// those of [VirtualFunctions].
func enableSharedConsumableCapacityIfUsed(features *featuregate.Features, resourceSlices []*resourceapi.ResourceSlice) {
	for _, slice := range resourceSlices {
		if slice != nil && slice.Spec.Driver == SharedNICClass && len(slice.Spec.SharedCounters) > 0 {
			features.SharedConsumableCapacity = true
		}
	}
}

func getPortName(portIndex int) string { return fmt.Sprintf("port-%d", portIndex) }

func newVirtualFunction(portIndex, index int) resourceapi.Device {
	return resourceapi.Device{
		Name:       fmt.Sprintf("port-%d-vf-%d", portIndex, index),
		Attributes: attributeMap{"port": newIntAttribute(portIndex), "index": newIntAttribute(index)},
		ConsumesCounters: []resourceapi.DeviceCounterConsumption{{
			CounterSet: getPortName(portIndex),
			Counters: map[string]resourceapi.CounterRequirement{
				bandwidthCounterName: {ValueFrom: &resourceapi.CounterValueFrom{CapacityName: "ingressBandwidth"}},
			},
		}},
	}
}

func listFamiliesWithRequestDependentCounters() []Family {
	return []Family{
		{"value-from", []int{2, 4, 8, 15}, 8, false, buildTooManyVirtualFunctions},
		{"value-from-small-then-large", []int{2, 4, 8, 16}, 8, true, buildSmallThenLargeVirtualFunctions},
	}
}

// buildTooManyVirtualFunctions requests 2*portCount+1 functions of 40G on portCount ports.
func buildTooManyVirtualFunctions(portCount int) Scenario {
	requests := newNumberedRequests(2*portCount+1, func(name string, _ int) resourceapi.DeviceRequest { return Bandwidth(name, 40) })
	return Scenario{NewCluster(1, VirtualFunctions(portCount, 4)), groupIntoClaims(requests...)}
}

// buildSmallThenLargeVirtualFunctions requests portCount functions of 30G, and then portCount of 70G, on portCount
// ports. Each port needs one of each size, but first fit puts three of 30G on one.
func buildSmallThenLargeVirtualFunctions(portCount int) Scenario {
	requests := newNumberedRequests(2*portCount, func(name string, i int) resourceapi.DeviceRequest { return Bandwidth(name, 30+40*(i/portCount)) })
	return Scenario{NewCluster(1, VirtualFunctions(portCount, 4)), groupIntoClaims(requests...)}
}

func listTightKindsWithRequestDependentCounters() []TightKind {
	return []TightKind{{"value-from", generateTightVirtualFunctions}}
}

func generateTightVirtualFunctions(rng *rand.Rand, perturb bool) Scenario {
	// A port fits at most ten requests, so bandwidth is the only scarce resource.
	cluster := NewCluster(1, VirtualFunctions(tightNICCount, 11))
	claims := generateBandwidthClaims(rng, perturb, func(portIndex, ingressGbps int) {
		slice := cluster.Slices[portIndex]
		claim := cluster.AllocateDevice(slice, slice.Spec.Devices[0].Name, nil)
		claim.Status.Allocation.Devices.Results[0].ConsumedCounters = []resourceapi.CounterSetConsumption{{
			CounterSet: getPortName(portIndex),
			Counters:   map[string]resource.Quantity{bandwidthCounterName: newGigabitQuantity(ingressGbps)},
		}}
	})
	return Scenario{cluster, claims}
}

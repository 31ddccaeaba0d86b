package workload

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/dracompat"
)

// The MIG profiles of an H100.
const (
	MIG1g      = "1g.10gb"
	MIG1gMedia = "1g.10gb+me"
	MIG1gLarge = "1g.20gb"
	MIG2g      = "2g.20gb"
	MIG3g      = "3g.40gb"
	MIG4g      = "4g.40gb"
	MIG7g      = "7g.80gb"
)

type migProfile struct {
	name                     string
	id, memorySliceCount     int
	allowedStartMemorySlices []int // the memory slices at which a partition can begin
	// amountsByResource is in the order of migResources.
	amountsByResource [7]int64
}

var migResources = [7]struct{ capacity, counter string }{
	{"memory", "memory"}, {"multiprocessors", "multiprocessors"}, {"copyEngines", "copy-engines"},
	{"decoders", "decoders"}, {"jpegEngines", "jpeg-engines"}, {"ofaEngines", "ofa-engines"}, {"encoders", "encoders"},
}

var (
	wholeGPUProfile = migProfile{MIG7g, 0, 8, []int{0}, [7]int64{81152 << 20, 132, 8, 7, 7, 1}}
	migProfiles     = []migProfile{
		{MIG1g, 19, 1, []int{0, 1, 2, 3, 4, 5, 6}, [7]int64{9984 << 20, 16, 1, 1, 1}},
		{MIG1gMedia, 20, 1, []int{0, 1, 2, 3, 4, 5, 6}, [7]int64{9984 << 20, 16, 1, 1, 1, 1}},
		{MIG1gLarge, 15, 2, []int{0, 2, 4, 6}, [7]int64{20096 << 20, 26, 1, 1, 1}},
		{MIG2g, 14, 2, []int{0, 2, 4}, [7]int64{20096 << 20, 32, 2, 2, 2}},
		{MIG3g, 9, 4, []int{0, 4}, [7]int64{40448 << 20, 60, 3, 3, 3}},
		{MIG4g, 5, 4, []int{0}, [7]int64{40448 << 20, 64, 4, 4, 4}},
		wholeGPUProfile,
	}
)

// MIG is H100s that are partitioned on demand, with 18 possible partitions each:
// those of every profile but [MIG1gMedia].
func MIG(gpuCount int) Hardware { return newMIGHardware(gpuCount, false) }

// FullMIG is H100s as NVIDIA's driver publishes them, with 26 devices each: all
// 25 possible partitions and the whole GPU.
func FullMIG(gpuCount int) Hardware { return newMIGHardware(gpuCount, true) }

func newMIGHardware(gpuCount int, includesWholeGPUAndMediaProfile bool) Hardware {
	return func(node string, nodeIndex int) []*resourceapi.ResourceSlice {
		sets := make([]resourceapi.CounterSet, gpuCount)
		for gpuIndex := range sets {
			sets[gpuIndex] = resourceapi.CounterSet{Name: getCounterSetName(gpuIndex), Counters: newPartitionCounters(wholeGPUProfile, 0, func(q resource.Quantity) resourceapi.Counter { return resourceapi.Counter{Value: q} })}
		}
		var specs []resourceapi.ResourceSliceSpec
		for chunk := range slices.Chunk(sets, resourceapi.ResourceSliceMaxCounterSets) {
			specs = append(specs, resourceapi.ResourceSliceSpec{SharedCounters: chunk})
		}
		for gpuIndex := range gpuCount {
			specs = append(specs, resourceapi.ResourceSliceSpec{Devices: newMIGDevices(nodeIndex, gpuIndex, includesWholeGPUAndMediaProfile)})
		}
		return Pool(GPUClass, node, specs...)
	}
}

func newMIGDevices(nodeIndex, gpuIndex int, includesWholeGPUAndMediaProfile bool) []resourceapi.Device {
	var devices []resourceapi.Device
	if includesWholeGPUAndMediaProfile {
		devices = append(devices, wholeGPUProfile.applyToDevice(h100.newDevice(nodeIndex, gpuIndex), gpuIndex, 0))
	}
	for _, profile := range migProfiles {
		if profile.name == MIG1gMedia && !includesWholeGPUAndMediaProfile {
			continue
		}
		for _, start := range profile.allowedStartMemorySlices {
			device := resourceapi.Device{Name: profile.getDeviceName(gpuIndex, start), Attributes: h100.newCommonAttributes("mig", gpuIndex)}
			device.Attributes["parentUUID"] = newUUIDAttribute(nodeIndex, gpuIndex)
			device.Attributes["profile"] = newStringAttribute(profile.name)
			devices = append(devices, profile.applyToDevice(device, gpuIndex, start))
		}
	}
	slices.SortFunc(devices, func(a, b resourceapi.Device) int { return strings.Compare(a.Name, b.Name) })
	return devices
}

var profileNameReplacer = strings.NewReplacer(".", "", "+", "-")

func (p migProfile) getDeviceName(gpuIndex, startMemorySlice int) string {
	return fmt.Sprintf("gpu-%d-mig-%s-%d-%d", gpuIndex, profileNameReplacer.Replace(p.name), p.id, startMemorySlice)
}

func getCounterSetName(gpuIndex int) string { return fmt.Sprintf("gpu-%d-counter-set", gpuIndex) }

// applyToDevice returns device with the capacities and consumed counters of the profile.
func (p migProfile) applyToDevice(device resourceapi.Device, gpuIndex, startMemorySlice int) resourceapi.Device {
	device.Capacity = make(capacityMap, len(migResources))
	for i, r := range migResources {
		device.Capacity[resourceapi.QualifiedName(r.capacity)] = resourceapi.DeviceCapacity{Value: *resource.NewQuantity(p.amountsByResource[i], resource.BinarySI)}
	}
	counters := newPartitionCounters(p, startMemorySlice, dracompat.MakeCounterRequirement)
	device.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: getCounterSetName(gpuIndex), Counters: counters}}
	return device
}

// newPartitionCounters returns the counters of a partition that begins at memory slice
// startMemorySlice. newCounter converts an amount to a total or to a requirement.
func newPartitionCounters[T any](p migProfile, startMemorySlice int, newCounter func(resource.Quantity) T) map[string]T {
	counters := make(map[string]T, len(migResources)+p.memorySliceCount)
	for i, r := range migResources {
		counters[strings.Clone(r.counter)] = newCounter(*resource.NewQuantity(p.amountsByResource[i], resource.BinarySI))
	}
	for i := range p.memorySliceCount {
		counters[fmt.Sprintf("memory-slice-%d", startMemorySlice+i)] = newCounter(*resource.NewQuantity(1, resource.DecimalSI))
	}
	return counters
}

func isSmallestPartition(device *resourceapi.Device) bool {
	profile := device.Attributes["profile"].StringValue
	return profile != nil && *profile == MIG1g
}

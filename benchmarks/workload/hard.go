package workload

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
)

// A Family generates valid claims on one node, for which a plain backtracking search
// takes time exponential in their size.
type Family struct {
	Name string
	// Sizes is the sizes that benchmarks measure, ascending.
	Sizes []int
	// Size is the element of Sizes that summary tables report.
	Size int
	// Fits is the expected outcome at every size.
	Fits bool
	// Build returns the claims and their node.
	Build func(size int) Scenario
}

// Hard returns the families of hard claims. Those with valueFrom counters need
// Kubernetes 1.38.
func Hard() []Family {
	return append([]Family{
		{"one-too-many", []int{8, 16, 24, 32}, 32, false, buildOneDeviceTooMany},
		{"pigeonhole", []int{6, 13, 20, 32, 64}, 13, false, buildPigeonhole},
		{"missing-gpu", []int{1, 8, 16, 31}, 8, false, buildMissingGPU},
		{"first-half", []int{4, 8, 16, 32}, 16, true, buildAnyHalfThenFirstHalf},
		{"one-numa-node", []int{8, 16, 25, 32}, 32, false, buildNoNUMANodeFits},
		{"distinct-caches", []int{3, 9, 17, 32}, 9, false, buildTooFewDistinctCaches},
		{"mig-then-4g", []int{2, 4, 8, 12}, 8, true, buildSmallThen4gPartitions(MIG)},
		{"full-mig-then-4g", []int{2, 4, 8, 12}, 8, true, buildSmallThen4gPartitions(FullMIG)},
		{"mig-and-whole", []int{2, 4, 8, 16}, 8, false, buildPartitionsThenWholeGPUs(MIG)},
		{"full-mig-and-whole", []int{2, 4, 8, 16}, 8, false, buildPartitionsThenWholeGPUs(FullMIG)},
		{"shares", []int{2, 4, 8, 15}, 8, false, buildTooManyShares},
	}, listFamiliesWithRequestDependentCounters()...)
}

// buildOneDeviceTooMany requests requestedCount of requestedCount-1 devices.
func buildOneDeviceTooMany(requestedCount int) Scenario {
	return Scenario{NewCluster(1, Plain(requestedCount-1)), groupIntoClaims(Request("devices", PlainClass, requestedCount))}
}

// buildPigeonhole has requestCount requests for requestCount-1 devices.
func buildPigeonhole(requestCount int) Scenario {
	requests := newNumberedRequests(requestCount, func(name string, _ int) resourceapi.DeviceRequest { return Request(name, PlainClass, 1) })
	return Scenario{NewCluster(1, Plain(requestCount-1)), groupIntoClaims(requests...)}
}

// buildMissingGPU requests requestedCPUCount of 128 CPUs, and then a GPU, which the node lacks.
func buildMissingGPU(requestedCPUCount int) Scenario {
	return Scenario{NewCluster(1, CPUs(8, 16)), groupIntoClaims(Request("cpus", CPUClass, requestedCPUCount), Request("gpu", GPUClass, 1))}
}

// buildAnyHalfThenFirstHalf requests any devicesPerRequest of 2*devicesPerRequest devices, and then the first devicesPerRequest.
func buildAnyHalfThenFirstHalf(devicesPerRequest int) Scenario {
	firstHalfSelector := fmt.Sprintf("%s < %d", plainIndexExpression, devicesPerRequest)
	return Scenario{NewCluster(1, Plain(2*devicesPerRequest)), groupIntoClaims(Request("any", PlainClass, devicesPerRequest), Request("first", PlainClass, devicesPerRequest, firstHalfSelector))}
}

const plainIndexExpression = `device.attributes["gpu.example.com"].index`

// buildNoNUMANodeFits requests requestedCPUCount CPUs on one of four NUMA nodes that have requestedCPUCount-1 free each.
func buildNoNUMANodeFits(requestedCPUCount int) Scenario {
	cluster := NewCluster(1, CPUs(8, 16)).AllocateDevicesIf(func(d *resourceapi.Device) bool {
		return int(*d.Attributes["dra.cpu/cpuID"].IntValue)%32 >= requestedCPUCount-1
	})
	claims := groupIntoClaims(Request("cpus", CPUClass, requestedCPUCount))
	Match(claims[0], NUMANode)
	return Scenario{cluster, claims}
}

// buildTooFewDistinctCaches requests CPUs on requestedCPUCount of requestedCPUCount-1 caches.
func buildTooFewDistinctCaches(requestedCPUCount int) Scenario {
	claims := groupIntoClaims(Request("cpus", CPUClass, requestedCPUCount))
	Distinct(claims[0], CacheL3)
	return Scenario{NewCluster(1, CPUs(requestedCPUCount-1, min(16, 256/(requestedCPUCount-1)))), claims}
}

// buildSmallThen4gPartitions requests 2.5 of the smallest partitions per GPU, and then a 4g
// on every GPU. First fit gives the 4g's memory slices to the small partitions.
func buildSmallThen4gPartitions(hardware func(int) Hardware) func(int) Scenario {
	return func(gpuCount int) Scenario {
		return Scenario{NewCluster(1, hardware(gpuCount)), groupIntoClaims(Partitions("small", MIG1g, gpuCount*5/2), Partitions("large", MIG4g, gpuCount))}
	}
}

// buildPartitionsThenWholeGPUs requests three quarters of the GPUs whole, after one more of the
// smallest partitions than fit on the other GPUs.
func buildPartitionsThenWholeGPUs(hardware func(int) Hardware) func(int) Scenario {
	return func(gpuCount int) Scenario {
		partitionedGPUCount := gpuCount / 4
		return Scenario{NewCluster(1, hardware(gpuCount)), groupIntoClaims(Partitions("small", MIG1g, 7*partitionedGPUCount+1), Partitions("whole", MIG7g, gpuCount-partitionedGPUCount))}
	}
}

// buildTooManyShares requests 2*nicCount+1 shares of 40G on nicCount NICs of 100G.
func buildTooManyShares(nicCount int) Scenario {
	requests := newNumberedRequests(2*nicCount+1, func(name string, _ int) resourceapi.DeviceRequest { return Bandwidth(name, 40) })
	return Scenario{NewCluster(1, SharedNICs(nicCount)), groupIntoClaims(requests...)}
}

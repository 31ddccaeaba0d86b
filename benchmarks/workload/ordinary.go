package workload

import (
	resourceapi "k8s.io/api/resource/v1"
)

// A Scenario is a cluster and the claims of one pod.
type Scenario struct {
	*Cluster
	Claims []*resourceapi.ResourceClaim
}

// A Workload is a kind of pod on a kind of cluster, at any size.
type Workload struct {
	Name string
	// Nodes is the default node count.
	Nodes    int
	Hardware []Hardware
	// Fill is the fraction of devices that are allocated: see [Cluster.Fill].
	Fill float64
	// Claim returns a new copy of the pod's claim.
	Claim func() *resourceapi.ResourceClaim
}

// Build returns the workload on a cluster of the given size.
func (w Workload) Build(nodeCount int, seed uint64) Scenario {
	return Scenario{NewCluster(nodeCount, w.Hardware...).Fill(w.Fill, seed), []*resourceapi.ResourceClaim{w.Claim()}}
}

// Ordinary returns the seven common workloads whose geometric mean is the
// headline figure. The first, one GPU, defines the unit U.
func Ordinary() []Workload {
	gpuNode := []Hardware{GPUs(8), NICs(8)}
	return []Workload{
		{"one-gpu", 500, gpuNode, 0.5, newOneGPUClaim},
		{"four-gpus", 500, gpuNode, 0.5, newFourGPUClaim},
		{"gpu-nic-pairs", 500, gpuNode, 0.5, newGPUNICPairsClaim},
		{"first-available", 500, gpuNode, 0.5, newPrioritizedGPUClaim},
		{"mig-144", 100, []Hardware{MIG(8)}, 0.3, newThreeMIGPartitionClaim},
		{"bandwidth", 500, []Hardware{SharedNICs(4)}, 0.5, newBandwidthClaim},
		{"cpus", 100, []Hardware{CPUs(8, 16)}, 0.5, newSameL3CacheClaim},
	}
}

// LargeMIG returns the MIG workload of [Ordinary] on nodes of 208 devices.
func LargeMIG() Workload {
	return Workload{"mig-208", 100, []Hardware{FullMIG(8)}, 0.3, newThreeMIGPartitionClaim}
}

// Shared returns workloads in which a pod needs a local GPU and two devices of a
// pool that many nodes share.
func Shared() []Workload {
	newLocalAndSharedPoolClaim := func() *resourceapi.ResourceClaim {
		return Claim("pod", Request("gpu", GPUClass, 1), Request("remote", PlainClass, 2))
	}
	return []Workload{
		{"cluster-pool", 500, []Hardware{GPUs(8), ClusterWide(Plain(1024))}, 0.5, newLocalAndSharedPoolClaim},
		{"rack-pools", 500, []Hardware{GPUs(8), PerRack(Plain(64))}, 0.5, newLocalAndSharedPoolClaim},
	}
}

func newOneGPUClaim() *resourceapi.ResourceClaim { return Claim("pod", Request("gpu", GPUClass, 1)) }

func newFourGPUClaim() *resourceapi.ResourceClaim {
	return Claim("pod", Request("gpus", GPUClass, 4, `device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("64Gi")) >= 0`))
}

func newGPUNICPairsClaim() *resourceapi.ResourceClaim {
	const rdma = `device.attributes["dra.net"].rdma == true`
	claim := Claim("pod",
		Request("gpu-0", GPUClass, 1), Request("nic-0", NICClass, 1, rdma),
		Request("gpu-1", GPUClass, 1), Request("nic-1", NICClass, 1, rdma))
	return Match(Match(claim, PCIeRoot, "gpu-0", "nic-0"), PCIeRoot, "gpu-1", "nic-1")
}

func newPrioritizedGPUClaim() *resourceapi.ResourceClaim {
	const product = `device.attributes["gpu.nvidia.com"].productName`
	return Claim("pod", FirstAvailable("gpus",
		Request("blackwell", GPUClass, 1, product+`.lowerAscii().matches("^.*gb[23]00.*$")`),
		Request("hopper", GPUClass, 2, product+`.lowerAscii().matches("^.*h[12]00.*$")`),
		Request("any", GPUClass, 4)))
}

func newThreeMIGPartitionClaim() *resourceapi.ResourceClaim {
	return Match(Claim("pod", Partitions("small", MIG1g, 1), Partitions("medium", MIG2g, 1), Partitions("large", MIG3g, 1)), ParentUUID)
}

func newBandwidthClaim() *resourceapi.ResourceClaim { return Claim("pod", Bandwidth("nic", 40)) }

func newSameL3CacheClaim() *resourceapi.ResourceClaim {
	return Match(Claim("pod", Request("cpus", CPUClass, 10)), CacheL3)
}

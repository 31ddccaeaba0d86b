package workload

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/capacity"
)

// Attributes that claims match on.
const (
	PCIeRoot   = "resource.kubernetes.io/pcieRoot"
	NUMANode   = "resource.kubernetes.io/numaNode"
	ParentUUID = "gpu.nvidia.com/parentUUID"
	CacheL3    = "dra.cpu/cacheL3ID"
)

// Hardware returns the slices that one driver publishes for a node, given the
// node's name and its index in the cluster.
type Hardware func(node string, index int) []*resourceapi.ResourceSlice

type (
	attributeMap = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute
	capacityMap  = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity
)

// newStringAttribute copies its value, because equal strings that share memory compare faster
// than decoded ones would.
func newStringAttribute(s string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{StringValue: new(strings.Clone(s))}
}

func newVersionAttribute(s string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{VersionValue: new(strings.Clone(s))}
}

func newIntAttribute(i int) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{IntValue: new(int64(i))}
}

func newBoolAttribute(b bool) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{BoolValue: &b}
}

// Pool returns a complete pool that is local to a node and named after it, with
// one slice for each spec. Only Devices or SharedCounters need be set in specs.
func Pool(driver, node string, specs ...resourceapi.ResourceSliceSpec) []*resourceapi.ResourceSlice {
	pool := make([]*resourceapi.ResourceSlice, len(specs))
	for i, spec := range specs {
		spec.Driver = strings.Clone(driver)
		spec.NodeName = new(strings.Clone(node))
		spec.Pool = resourceapi.ResourcePool{Name: strings.Clone(node), Generation: 1, ResourceSliceCount: int64(len(specs))}
		pool[i] = &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%s-%03d", node, driver, i)}, Spec: spec}
	}
	return pool
}

// newHardware returns hardware with count devices, in as few slices as the API allows.
func newHardware(driver string, count int, newDevice func(node, i int) resourceapi.Device) Hardware {
	return func(node string, nodeIndex int) []*resourceapi.ResourceSlice {
		devices := make([]resourceapi.Device, count)
		for i := range devices {
			devices[i] = newDevice(nodeIndex, i)
		}
		var specs []resourceapi.ResourceSliceSpec
		for chunk := range slices.Chunk(devices, resourceapi.ResourceSliceMaxDevices) {
			specs = append(specs, resourceapi.ResourceSliceSpec{Devices: chunk})
		}
		return Pool(driver, node, specs...)
	}
}

type gpuModel struct{ product, architecture, computeCapability, memory string }

var (
	a100  = gpuModel{"NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi"}
	h100  = gpuModel{"NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81152Mi"}
	gb200 = gpuModel{"NVIDIA GB200", "Blackwell", "10.0.0", "189471Mi"}
)

// getPCIBus returns the PCI bus of the GPU or NIC at deviceIndex. Each bus is a PCIe root with
// two of each.
func getPCIBus(deviceIndex int) int { return 0x10 * (deviceIndex/2 + 1) }

func newPCIeRootAttribute(deviceIndex int) resourceapi.DeviceAttribute {
	return newStringAttribute(fmt.Sprintf("pci0000:%02x", getPCIBus(deviceIndex)))
}

func newUUIDAttribute(nodeIndex, deviceIndex int) resourceapi.DeviceAttribute {
	return newStringAttribute(fmt.Sprintf("GPU-%08x-7c1e-4b5a-9d03-%012x", nodeIndex, deviceIndex))
}

// newCommonAttributes returns the attributes that GPU gpuIndex has in common with its partitions.
func (m gpuModel) newCommonAttributes(deviceType string, gpuIndex int) attributeMap {
	return attributeMap{
		"type":                            newStringAttribute(deviceType),
		"productName":                     newStringAttribute(m.product),
		"brand":                           newStringAttribute("Nvidia"),
		"architecture":                    newStringAttribute(m.architecture),
		"cudaComputeCapability":           newVersionAttribute(m.computeCapability),
		"driverVersion":                   newVersionAttribute("580.126.9"),
		"cudaDriverVersion":               newVersionAttribute("13.0.0"),
		"resource.kubernetes.io/pciBusID": newStringAttribute(fmt.Sprintf("0000:%02x:%02x.0", getPCIBus(gpuIndex), 0x1c+gpuIndex%2)),
		PCIeRoot:                          newPCIeRootAttribute(gpuIndex),
	}
}

func (m gpuModel) newDevice(nodeIndex, gpuIndex int) resourceapi.Device {
	device := resourceapi.Device{
		Name:       fmt.Sprintf("gpu-%d", gpuIndex),
		Attributes: m.newCommonAttributes("gpu", gpuIndex),
		Capacity:   capacityMap{"memory": {Value: resource.MustParse(m.memory)}},
	}
	device.Attributes["uuid"] = newUUIDAttribute(nodeIndex, gpuIndex)
	return device
}

// GPUs is whole NVIDIA GPUs with ten attributes, two on each PCIe root.
// Successive nodes have A100s of 40Gi, H100s and GB200s.
func GPUs(count int) Hardware {
	models := []gpuModel{a100, h100, gb200}
	return newHardware(GPUClass, count, func(nodeIndex, i int) resourceapi.Device {
		return models[nodeIndex%len(models)].newDevice(nodeIndex, i)
	})
}

// NICs is DRANET devices, two on each PCIe root of [GPUs]. All support RDMA. Only
// every other one has a network interface, and with it the attributes of one.
func NICs(count int) Hardware {
	return newHardware(NICClass, count, func(nodeIndex, i int) resourceapi.Device {
		slot := 0x1a + i%2
		device := resourceapi.Device{Name: fmt.Sprintf("pci-0000-%02x-%02x-0", getPCIBus(i), slot), Attributes: attributeMap{
			"dra.net/pciAddress": newStringAttribute(fmt.Sprintf("0000:%02x:%02x.0", getPCIBus(i), slot)),
			"dra.net/pciVendor":  newStringAttribute("Mellanox Technologies"),
			"dra.net/pciDevice":  newStringAttribute("MT2910 Family [ConnectX-7]"),
			"dra.net/numaNode":   newIntAttribute(i / 4),
			"dra.net/rdma":       newBoolAttribute(true),
			"dra.net/rdmaDevice": newStringAttribute(fmt.Sprintf("mlx5_%d", i)),
			PCIeRoot:             newPCIeRootAttribute(i),
		}}
		if i%2 == 0 {
			device.Attributes["dra.net/ifName"] = newStringAttribute(fmt.Sprintf("eth%d", i/2))
			device.Attributes["dra.net/mac"] = newStringAttribute(fmt.Sprintf("02:00:00:%02x:%02x:%02x", nodeIndex>>8&0xff, nodeIndex&0xff, i))
			device.Attributes["dra.net/state"] = newStringAttribute("up")
			device.Attributes["dra.net/mtu"] = newIntAttribute(9000)
		}
		return device
	})
}

// SharedNICs is shareable NICs with 100 virtual functions and 100G of
// ingressBandwidth and of egressBandwidth. A share consumes one function, and
// by default 1G in each direction.
func SharedNICs(count int) Hardware {
	parseQuantity := func(s string) *resource.Quantity { return new(resource.MustParse(s)) }
	newBandwidth := func() resourceapi.DeviceCapacity {
		return resourceapi.DeviceCapacity{Value: *parseQuantity("100G"), RequestPolicy: &resourceapi.CapacityRequestPolicy{
			Default:    parseQuantity("1G"),
			ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: parseQuantity("100M"), Step: parseQuantity("1M")},
		}}
	}
	return newHardware(SharedNICClass, count, func(nodeIndex, i int) resourceapi.Device {
		return resourceapi.Device{
			Name:                     fmt.Sprintf("nic-%d", i),
			AllowMultipleAllocations: new(true),
			Attributes:               attributeMap{"index": newIntAttribute(i), "uuid": newStringAttribute(fmt.Sprintf("nic-%08x-%04x", nodeIndex, i))},
			Capacity: capacityMap{
				"ingressBandwidth": newBandwidth(),
				"egressBandwidth":  newBandwidth(),
				"vfs": {Value: *parseQuantity("100"), RequestPolicy: &resourceapi.CapacityRequestPolicy{
					Default: parseQuantity("1"), ValidValues: []resource.Quantity{*parseQuantity("1")},
				}},
			},
		}
	})
}

func newGigabitQuantity(n int) resource.Quantity { return resource.MustParse(fmt.Sprintf("%dG", n)) }

// newNICShare returns the capacity that a [Bandwidth] request consumes.
func newNICShare(ingressGbps int) capacity.Share {
	return capacity.Share{"ingressBandwidth": newGigabitQuantity(ingressGbps), "egressBandwidth": newGigabitQuantity(1), "vfs": resource.MustParse("1")}
}

// CPUs is one device for each logical CPU. A core has two, a NUMA node two
// caches, and a socket two NUMA nodes.
func CPUs(cacheCount, cpusPerCache int) Hardware {
	return newHardware(CPUClass, cacheCount*cpusPerCache, func(_, i int) resourceapi.Device {
		cache := i / cpusPerCache
		return resourceapi.Device{Name: fmt.Sprintf("cpudev%03d", i), Attributes: attributeMap{
			"dra.cpu/cpuID":      newIntAttribute(i),
			"dra.cpu/coreID":     newIntAttribute(i / 2),
			CacheL3:              newIntAttribute(cache),
			"dra.cpu/numaNodeID": newIntAttribute(cache / 2),
			"dra.net/numaNode":   newIntAttribute(cache / 2),
			NUMANode:             newIntAttribute(cache / 2),
			"dra.cpu/socketID":   newIntAttribute(cache / 4),
			"dra.cpu/coreType":   newStringAttribute("standard"),
			"dra.cpu/smtEnabled": newBoolAttribute(true),
		}}
	})
}

// Plain is the example driver's GPUs, which differ only in index and uuid.
func Plain(count int) Hardware {
	return newHardware(PlainClass, count, func(nodeIndex, i int) resourceapi.Device {
		return resourceapi.Device{
			Name: fmt.Sprintf("gpu-%d", i),
			Attributes: attributeMap{
				"index": newIntAttribute(i), "uuid": newUUIDAttribute(nodeIndex, i), "model": newStringAttribute("LATEST-GPU-MODEL"), "driverVersion": newVersionAttribute("1.0.0"),
			},
			Capacity: capacityMap{"memory": {Value: resource.MustParse("80Gi")}, "compute": {Value: resource.MustParse("100")}},
		}
	})
}

// ClusterWide converts hardware to one pool that all nodes can use.
func ClusterWide(hardware Hardware) Hardware {
	return func(_ string, nodeIndex int) []*resourceapi.ResourceSlice {
		if nodeIndex != 0 {
			return nil
		}
		pool := hardware("cluster", nodeIndex)
		for _, slice := range pool {
			slice.Spec.NodeName = nil
			slice.Spec.AllNodes = new(true)
		}
		return pool
	}
}

// PerRack converts hardware to one pool for each rack, with a node selector.
func PerRack(hardware Hardware) Hardware {
	return func(_ string, nodeIndex int) []*resourceapi.ResourceSlice {
		if nodeIndex%nodesPerRack != 0 {
			return nil
		}
		pool := hardware(getRackName(nodeIndex), nodeIndex)
		for _, slice := range pool {
			slice.Spec.NodeName = nil
			slice.Spec.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
				{MatchExpressions: newInRequirement(RackLabel, getRackName(nodeIndex))},
			}}
		}
		return pool
	}
}

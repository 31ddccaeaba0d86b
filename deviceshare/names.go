package deviceshare

import corev1 "k8s.io/api/core/v1"

// Resources that pods request and devices list.
const (
	// ResourceGPU is a percentage of both the cores and the memory of a device.
	ResourceGPU corev1.ResourceName = "koordinator.sh/gpu"
	// ResourceGPUCore is a percentage of a device's cores.
	ResourceGPUCore corev1.ResourceName = "koordinator.sh/gpu-core"
	// ResourceGPUMemoryRatio is a percentage of a device's memory.
	ResourceGPUMemoryRatio corev1.ResourceName = "koordinator.sh/gpu-memory-ratio"
	// ResourceGPUMemory is a device's memory in bytes.
	ResourceGPUMemory corev1.ResourceName = "koordinator.sh/gpu-memory"
	// ResourceGPUShared is the number of devices that share the other amounts.
	ResourceGPUShared corev1.ResourceName = "koordinator.sh/gpu.shared"
	// ResourceRDMA is a percentage of a NIC.
	ResourceRDMA corev1.ResourceName = "koordinator.sh/rdma"
	// ResourceFPGA is a percentage of an FPGA.
	ResourceFPGA corev1.ResourceName = "koordinator.sh/fpga"
)

// Annotations. Each value is JSON, whose schema is in docs/deviceshare.md.
const (
	// AnnotationAllocated records a pod's Allocation.
	AnnotationAllocated = "scheduling.koordinator.sh/device-allocated"
	// AnnotationHint restricts a pod's candidate devices, by type.
	AnnotationHint = "scheduling.koordinator.sh/device-allocate-hint"
	// AnnotationJoint requests that a pod's devices share PCIe switches.
	AnnotationJoint = "scheduling.koordinator.sh/device-joint-allocate"
	// AnnotationPartitionSpec requires a pod's GPUs to be an entry of the node's partition table.
	AnnotationPartitionSpec = "scheduling.koordinator.sh/gpu-partition-spec"
	// AnnotationPartitions, on a Device, is the partition table: the preferred groups of GPUs.
	AnnotationPartitions = "scheduling.koordinator.sh/gpu-partitions"
)

// Labels that affect the selection of GPUs.
const (
	// LabelVendor, on a Node, names the vendor of its GPUs.
	LabelVendor = "node.koordinator.sh/gpu-vendor"
	// LabelModel, on a Node, names the model of its GPUs.
	LabelModel = "node.koordinator.sh/gpu-model"
	// LabelPartitionPolicy, on a Device or Node, is Honor or Prefer.
	LabelPartitionPolicy = "node.koordinator.sh/gpu-partition-policy"
	// LabelIsolationProvider, on a pod that shares a GPU, must match the Node's.
	LabelIsolationProvider = "koordinator.sh/gpu-isolation-provider"
)

// A deviceKind is a DeviceType as an index.
type deviceKind uint8

const (
	gpu deviceKind = iota
	rdma
	fpga
	kindCount
)

// A kindMask has the bit 1<<k for each deviceKind k in the set.
type kindMask uint8

func (m kindMask) hasKind(k deviceKind) bool { return m>>k&1 != 0 }

var deviceTypeByKind = [kindCount]DeviceType{GPU, RDMA, FPGA}

func parseKind(t DeviceType) (deviceKind, bool) {
	for k := range kindCount {
		if deviceTypeByKind[k] == t {
			return k, true
		}
	}
	return 0, false
}

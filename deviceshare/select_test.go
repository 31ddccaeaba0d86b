package deviceshare_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
)

const (
	hintAnnotationKey            = deviceshare.AnnotationHint
	jointAllocationAnnotationKey = deviceshare.AnnotationJoint
	partitionSpecAnnotationKey   = deviceshare.AnnotationPartitionSpec

	jointSpecPreferSameSwitch  = `{"deviceTypes":["gpu","rdma"]}`
	jointSpecRequireSameSwitch = `{"deviceTypes":["gpu","rdma"],"requiredScope":"SamePCIe"}`
)

func formatGPUScopeHint(scope string) string {
	return `{"gpu":{"requiredTopologyScope":"` + scope + `"}}`
}

// A requestCase is a pod's requests, its annotations, and the expected outcome.
type requestCase struct {
	requests                string
	annotationKeysAndValues []string
	expected                string
}

type selectionScenario struct {
	name        string
	args        config.DeviceShareArgs
	device      *deviceshare.Device
	nodeLabels  map[string]string
	runningPods []*corev1.Pod
	cases       []requestCase
}

func runScenarios(t *testing.T, scenarios []selectionScenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			ledger := newLedger(t, s.args, s.device, s.runningPods...)
			require.NoError(t, ledger.SetNode(newTestNode(s.nodeLabels)))
			for _, testCase := range s.cases {
				actual := formatOutcome(reserveOnFork(t, ledger, newPod("new", testCase.requests, testCase.annotationKeysAndValues...), anyZones))
				require.Equal(t, testCase.expected, actual, "%s %v", testCase.requests, testCase.annotationKeysAndValues)
			}
		})
	}
}

func TestGPUSelectionByTopology(t *testing.T) {
	podsWithPartialGPUs := []*corev1.Pod{newPodWithAllocatedDevice("gpu", 0, "gpu-memory-ratio=50"), newPodWithAllocatedDevice("gpu", 1, "gpu-memory-ratio=25")}
	deviceWithoutTopology := newDevice(newGPUInfo(0, "16Gi", nil), newGPUInfo(1, "16Gi", nil))
	runScenarios(t, []selectionScenario{
		{name: "whole devices fill the busy switch and zone", device: newEightGPUDevice(), runningPods: []*corev1.Pod{newPodWithAllocatedGPU(4)}, cases: []requestCase{
			{"nvidia.com/gpu=1", nil, "gpu[5]"},
			{"nvidia.com/gpu=2", nil, "gpu[6 7]"},
			{"nvidia.com/gpu=3", nil, "gpu[5 6 7]"},
			{"nvidia.com/gpu=4", nil, "gpu[0 1 2 3]"},
			{"nvidia.com/gpu=5", nil, "gpu[0 1 2 3 5]"},
			{"nvidia.com/gpu=8", nil, "InsufficientGPU"},
			{"nvidia.com/gpu=1T", nil, "InsufficientGPU"},
			{"nvidia.com/gpu=5", []string{hintAnnotationKey, formatGPUScopeHint("NUMANode")}, "NoFreeScope"},
			{"nvidia.com/gpu=5", []string{hintAnnotationKey, formatGPUScopeHint("Node")}, "gpu[0 1 2 3 5]"},
			{"nvidia.com/gpu=1", []string{hintAnnotationKey, formatGPUScopeHint("Device")}, "gpu[5]"},
			{"nvidia.com/gpu=2", []string{hintAnnotationKey, formatGPUScopeHint("Device")}, "ScopeUnusable"},
			{"gpu.shared=2 gpu-memory-ratio=50", nil, "gpu[0 1]"},
			{"gpu.shared=2 gpu-memory-ratio=50", []string{hintAnnotationKey, formatGPUScopeHint("PCIe")}, "ScopeUnusable"},
		}},
		{name: "no topology, spreading", device: deviceWithoutTopology, runningPods: podsWithPartialGPUs, cases: []requestCase{
			{"gpu-memory-ratio=20", nil, "gpu[1]"},
			{"gpu-memory-ratio=20", []string{hintAnnotationKey, formatGPUScopeHint("NUMANode")}, "ScopeUnusable"},
		}},
		{name: "no topology, packing", args: newMostAllocatedArgs(), device: deviceWithoutTopology, runningPods: podsWithPartialGPUs, cases: []requestCase{{"gpu-memory-ratio=20", nil, "gpu[0]"}}},
		{name: "a share spreads within the busy switch", device: newEightGPUDevice(), runningPods: podsWithPartialGPUs[:1], cases: []requestCase{{"gpu-memory-ratio=20", nil, "gpu[1]"}}},
		{name: "a share packs within the busy switch", args: newMostAllocatedArgs(), device: newEightGPUDevice(), runningPods: podsWithPartialGPUs[:1], cases: []requestCase{{"gpu-memory-ratio=20", nil, "gpu[0]"}}},
		{
			name: "koordinator#3073: partly used devices do not tie", device: newDevice(newGPUInfo(0, "16Gi", newSwitchTopology(0)), newGPUInfo(1, "16Gi", newSwitchTopology(0))),
			runningPods: podsWithPartialGPUs, cases: []requestCase{{"gpu-memory-ratio=20", nil, "gpu[1]"}},
		},
		{
			name: "koordinator#2507: bytes are spread", device: newDevice(newGPUInfo(0, "80Gi", nil), newGPUInfo(1, "80Gi", nil)),
			runningPods: []*corev1.Pod{newPodWithAllocatedDevice("gpu", 0, "gpu-memory=700Mi")}, cases: []requestCase{{"gpu-memory=8Gi", nil, "gpu[1]"}},
		},
	})
}

func TestDeviceFiltering(t *testing.T) {
	markUnhealthy := func(i int) func(*deviceshare.Device) {
		return func(d *deviceshare.Device) { d.Spec.Devices[i].Health = false }
	}
	gpuWithoutCoreResource := newGPUInfo(0, "16Gi", nil)
	delete(gpuWithoutCoreResource.Resources, deviceshare.ResourceGPUCore)
	labelFastNIC := func(d *deviceshare.Device) { d.Spec.Devices[10].Labels = map[string]string{"net": "fast"} }
	newHint := func(body string) []string { return []string{hintAnnotationKey, `{"rdma":{` + body + `}}`} }
	runScenarios(t, []selectionScenario{
		{name: "koordinator#1136: an unhealthy device", device: newEightGPUDevice(markUnhealthy(0)), cases: []requestCase{{"nvidia.com/gpu=1", nil, "gpu[1]"}}},
		{name: "koordinator#1594: no Device object", cases: []requestCase{{"nvidia.com/gpu=1", nil, ""}}},
		{name: "a missing type", device: newDevice(newDeviceInfo("rdma", 0, nil)), cases: []requestCase{{"gpu=50", nil, "NoGPU"}, {"fpga=50", nil, "NoFPGA"}, {"cpu=1", nil, ""}}},
		{
			name: "a share too small to show as a ratio", device: newDevice(newGPUInfo(0, "80Gi", nil)),
			runningPods: []*corev1.Pod{newPodWithAllocatedDevice("gpu", 0, "gpu-memory=700Mi gpu-memory-ratio=0")},
			cases:       []requestCase{{"nvidia.com/gpu=1", nil, "InsufficientGPU"}, {"gpu=99", nil, "gpu[0]"}},
		},
		{name: "an unlisted resource is absent", device: newDevice(gpuWithoutCoreResource), cases: []requestCase{{"gpu=50", nil, "InsufficientGPU"}, {"gpu-memory-ratio=50", nil, "gpu[0]"}}},
		{name: "large minors", device: newDevice(newGPUInfo(200, "16Gi", nil), newGPUInfo(64, "16Gi", nil)), cases: []requestCase{{"gpu=200", nil, "gpu[64 200]"}}},
		{name: "FPGAs", device: newDevice(newDeviceInfo("fpga", 0, nil), newDeviceInfo("fpga", 1, nil)), runningPods: []*corev1.Pod{newPodWithAllocatedDevice("fpga", 0, "fpga=1")}, cases: []requestCase{
			{"fpga=99", nil, "fpga[1]"}, {"fpga=200", nil, "InsufficientFPGA"},
		}},
		{name: "strategies and selectors", device: newEightGPUDevice(labelFastNIC, markUnhealthy(11)), cases: []requestCase{
			{"rdma=2", newHint(`"selector":{"matchLabels":{"net":"fast"}}`), "rdma[2]"},
			{"rdma=2", newHint(`"allocateStrategy":"ApplyForAll"`), "InsufficientRDMA"},
			{"rdma=2", newHint(`"allocateStrategy":"ApplyForAll","selector":{"matchLabels":{"net":"fast"}}`), "rdma[2]"},
			{"rdma=2", newHint(`"allocateStrategy":"ApplyForAll","selector":{"matchLabels":{"net":"none"}}`), "InsufficientRDMA"},
			{"rdma=200", newHint(`"allocateStrategy":"ApplyForAll"`), "rdma[0 1]"},
			{"rdma=1", newHint(`"vfSelector":{}`), "InsufficientRDMA"},
		}},
		{
			name: "PCIeLevel needs an idle switch", device: newDevice(newDeviceInfo("rdma", 0, newSwitchTopology(0)), newDeviceInfo("rdma", 1, newSwitchTopology(0)), newDeviceInfo("rdma", 2, newSwitchTopology(1))),
			runningPods: []*corev1.Pod{newPodWithAllocatedDevice("rdma", 0, "rdma=1")},
			cases:       []requestCase{{"rdma=100", nil, "rdma[1]"}, {"rdma=100", newHint(`"exclusivePolicy":"PCIeLevel"`), "rdma[2]"}},
		},
		{
			name: "a model that cannot be shared", device: newEightGPUDevice(),
			args:       config.DeviceShareArgs{GPUShareUnsupportedModels: []config.GPUModel{{Vendor: "acme", Model: "X"}}},
			nodeLabels: map[string]string{deviceshare.LabelVendor: "acme", deviceshare.LabelModel: "X"},
			cases:      []requestCase{{"gpu=50", nil, "SharingUnsupported"}, {"gpu=100", nil, "gpu[0]"}},
		},
		{name: "the allocator option has no effect", args: config.DeviceShareArgs{Allocator: "any"}, device: newEightGPUDevice(), cases: []requestCase{{"gpu=100", nil, "gpu[0]"}}},
	})
}

func TestPartitions(t *testing.T) {
	h800Labels := map[string]string{deviceshare.LabelModel: "H800"}
	honorPolicyLabels := map[string]string{deviceshare.LabelModel: "H800", deviceshare.LabelPartitionPolicy: "Honor"}
	withTwoScorePartitionTable := withPartitionTable(`{"2":[{"minors":[1,2],"allocationScore":1,"ringBusBandwidth":"400Gi"},{"minors":[0,1],"allocationScore":10}]}`)
	newPartitionSpec := func(body string) []string { return []string{partitionSpecAnnotationKey, body} }
	runScenarios(t, []selectionScenario{
		{name: "the built-in table", device: newEightGPUDevice(), nodeLabels: h800Labels, runningPods: []*corev1.Pod{newPodWithAllocatedGPU(2)}, cases: []requestCase{
			{"nvidia.com/gpu=1", nil, "gpu[3]"},
			{"nvidia.com/gpu=2", nil, "gpu[0 1]"},
			{"nvidia.com/gpu=3", nil, "gpu[0 1 3]"},
			{"nvidia.com/gpu=3", newPartitionSpec(`{}`), "NoPartitionOfSize"},
		}},
		{name: "Honor requires a partition for whole requests", device: newEightGPUDevice(), nodeLabels: honorPolicyLabels, runningPods: []*corev1.Pod{newPodWithAllocatedGPU(2), newPodWithAllocatedGPU(4)}, cases: []requestCase{
			{"nvidia.com/gpu=3", nil, "NoPartitionOfSize"},
			{"nvidia.com/gpu=4", nil, "NoFreePartition"},
			{"gpu.shared=3 gpu-memory-ratio=30", nil, "gpu[0 1 3]"},
		}},
		{name: "another vendor has no table", device: newEightGPUDevice(), nodeLabels: map[string]string{deviceshare.LabelModel: "H20", deviceshare.LabelVendor: "acme"}, cases: []requestCase{
			{"nvidia.com/gpu=2", newPartitionSpec(`{}`), "NoPartitionOfSize"},
		}},
		{name: "a partition must meet the scope", device: newEightGPUDevice(), nodeLabels: h800Labels, cases: []requestCase{
			{"nvidia.com/gpu=4", []string{hintAnnotationKey, formatGPUScopeHint("PCIe")}, "NoFreeScope"},
			{"nvidia.com/gpu=4", []string{hintAnnotationKey, formatGPUScopeHint("NUMANode")}, "gpu[0 1 2 3]"},
		}},
		{name: "the highest tier first, under the Device's own policy", device: newEightGPUDevice(withTwoScorePartitionTable), nodeLabels: honorPolicyLabels, cases: []requestCase{
			{"nvidia.com/gpu=2", nil, "gpu[0 1]"},
			{"nvidia.com/gpu=3", nil, "gpu[0 1 2]"},
			{"nvidia.com/gpu=2", newPartitionSpec(`{"ringBusBandwidth":"400Gi"}`), "gpu[1 2]"},
			{"nvidia.com/gpu=2", newPartitionSpec(`{"ringBusBandwidth":"401Gi"}`), "NoFreePartition"},
		}},
		{name: "Restricted stays in the top tier", device: newEightGPUDevice(withTwoScorePartitionTable), runningPods: []*corev1.Pod{newPodWithAllocatedGPU(0)}, cases: []requestCase{
			{"nvidia.com/gpu=2", newPartitionSpec(`{"allocatePolicy":"BestEffort"}`), "gpu[1 2]"},
			{"nvidia.com/gpu=2", newPartitionSpec(`{"allocatePolicy":"Restricted"}`), "NoFreePartition"},
		}},
		{name: "an entry with a missing device", device: newEightGPUDevice(withPartitionTable(`{"2":[{"minors":[7,8]}]}`)), cases: []requestCase{
			{"nvidia.com/gpu=2", newPartitionSpec(`{}`), "NoFreePartition"},
		}},
	})
}

func TestJointAllocation(t *testing.T) {
	sameSwitchAnnotation := []string{jointAllocationAnnotationKey, jointSpecRequireSameSwitch}
	runScenarios(t, []selectionScenario{
		{name: "a NIC for each switch", device: newEightGPUDevice(), cases: []requestCase{
			{"nvidia.com/gpu=4 rdma=1", []string{jointAllocationAnnotationKey, jointSpecPreferSameSwitch}, "gpu[0 1 2 3] rdma[0 1]"},
			{"nvidia.com/gpu=4 rdma=1", nil, "gpu[0 1 2 3] rdma[0]"},
			{"nvidia.com/gpu=2 rdma=200", sameSwitchAnnotation, "gpu[0 2] rdma[0 1]"},
			{"nvidia.com/gpu=1 rdma=200", sameSwitchAnnotation, "NoCommonSwitch"},
			{"nvidia.com/gpu=1 rdma=200", []string{jointAllocationAnnotationKey, jointSpecPreferSameSwitch}, "gpu[0] rdma[0 1]"},
			{"nvidia.com/gpu=1", sameSwitchAnnotation, "gpu[0]"},
			{"gpu=100 rdma=1", []string{jointAllocationAnnotationKey, jointSpecRequireSameSwitch, hintAnnotationKey, `{"rdma":{"allocateStrategy":"ApplyForAll"}}`}, "gpu[0] rdma[0 1 2 3]"},
		}},
		{name: "the GPUs are reconsidered", device: newEightGPUDevice(), runningPods: []*corev1.Pod{newPodWithAllocatedDevice("rdma", 0, "rdma=100")}, cases: []requestCase{
			{"nvidia.com/gpu=2 rdma=100", sameSwitchAnnotation, "gpu[2 3] rdma[1]"},
			{"nvidia.com/gpu=2 rdma=100", []string{jointAllocationAnnotationKey, jointSpecPreferSameSwitch}, "gpu[0 1] rdma[1]"},
		}},
		{
			name:   "koordinator#2233: the number of NICs counts",
			device: newDevice(newGPUInfo(0, "16Gi", newSwitchTopology(0)), newGPUInfo(1, "16Gi", newSwitchTopology(0)), newDeviceInfo("rdma", 0, newSwitchTopology(0)), newDeviceInfo("rdma", 1, newSwitchTopology(0))),
			cases:  []requestCase{{"nvidia.com/gpu=2 rdma=200", sameSwitchAnnotation, "gpu[0 1] rdma[0 1]"}},
		},
		{name: "a GPU listed second keeps its scope", device: newEightGPUDevice(), runningPods: []*corev1.Pod{newPodWithAllocatedGPU(0)}, cases: []requestCase{
			{"nvidia.com/gpu=2 rdma=1", []string{jointAllocationAnnotationKey, `{"deviceTypes":["rdma","gpu"]}`}, "gpu[1 2] rdma[0]"},
			{"nvidia.com/gpu=2 rdma=1", []string{jointAllocationAnnotationKey, `{"deviceTypes":["rdma","gpu"]}`, hintAnnotationKey, formatGPUScopeHint("PCIe")}, "gpu[2 3] rdma[1]"},
		}},
	})
}

// Neither the switches with the most NICs nor those with the most FPGAs are feasible.
func TestJointBalancesTwoSecondaryTypes(t *testing.T) {
	device := newDevice()
	for switchIndex, counts := range [][2]int{{5, 1}, {1, 5}, {3, 4}, {4, 3}} {
		device.Spec.Devices = append(device.Spec.Devices, newGPUInfo(int32(switchIndex), "16Gi", newSwitchTopology(int32(switchIndex))))
		for i, kind := range allDeviceTypes[1:] {
			for n := range counts[i] {
				device.Spec.Devices = append(device.Spec.Devices, newDeviceInfo(kind, int32(10*switchIndex+n), newSwitchTopology(int32(switchIndex))))
			}
		}
	}
	allTypesJointAnnotation := []string{jointAllocationAnnotationKey, `{"deviceTypes":["gpu","rdma","fpga"],"requiredScope":"SamePCIe"}`}
	runScenarios(t, []selectionScenario{{name: "four switches", device: device, cases: []requestCase{
		{"gpu=200 rdma=700 fpga=700", allTypesJointAnnotation, "gpu[2 3] rdma[20 21 22 30 31 32 33] fpga[20 21 22 23 30 31 32]"},
		{"gpu=200 rdma=800 fpga=600", allTypesJointAnnotation, "NoCommonSwitch"},
	}}})
}

func TestSharedGPURequiresMatchingIsolationProvider(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice())
	providerLabels := map[string]string{deviceshare.LabelIsolationProvider: "hami"}
	shared, whole := newPod("shared", "gpu=50"), newPod("whole", "gpu=100")
	shared.Labels, whole.Labels = providerLabels, providerLabels
	require.Equal(t, "IsolationMismatch", formatOutcome(reserveOnFork(t, ledger, shared, anyZones)))
	require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, whole, anyZones)))
	require.NoError(t, ledger.SetNode(newTestNode(providerLabels)))
	require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, shared, anyZones)))
}

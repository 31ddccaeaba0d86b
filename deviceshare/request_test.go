package deviceshare_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
)

func TestRequestForms(t *testing.T) {
	const bytesPerGiB = 1 << 30
	newStrategyHint := func(body string) string { return `{"rdma":{"allocateStrategy":` + body + `}}` }
	for _, c := range []struct {
		requests, hint          string
		expectedDeviceCount     int
		expectedAmountPerDevice [3]int64
	}{
		{"nvidia.com/gpu=2", "{}", 2, [3]int64{100, 100, 16 * bytesPerGiB}},
		{"amd.com/gpu=1 nvidia.com/gpu=0", "{}", 1, [3]int64{100, 100, 16 * bytesPerGiB}},
		{"dcu.com/gpu=3", "{}", 3, [3]int64{100, 100, 16 * bytesPerGiB}},
		{"gpu=50", "{}", 1, [3]int64{50, 50, 8 * bytesPerGiB}},
		{"gpu=300", "{}", 3, [3]int64{100, 100, 16 * bytesPerGiB}},
		{"gpu-core=50 gpu-memory-ratio=200", "{}", 2, [3]int64{25, 100, 16 * bytesPerGiB}},
		{"gpu-memory-ratio=33", "{}", 1, [3]int64{0, 33, 5669356830}},
		{"gpu-memory=5Gi", "{}", 1, [3]int64{0, 31, 5 * bytesPerGiB}},
		{"gpu-memory=0.1Gi gpu-core=5", "{}", 1, [3]int64{5, 0, 107374183}},
		{"gpu.shared=2 gpu-core=60 gpu-memory=8Gi", "{}", 2, [3]int64{30, 25, 4 * bytesPerGiB}},
		{"gpu.shared=3 gpu-memory-ratio=150", "{}", 3, [3]int64{0, 50, 8 * bytesPerGiB}},
		{"kubernetes.io/gpu-core=10 kubernetes.io/gpu-memory-ratio=25", "{}", 1, [3]int64{10, 25, 4 * bytesPerGiB}},
		{"kubernetes.io/rdma=2", "{}", 1, [3]int64{2}},
		{"rdma=300", "{}", 3, [3]int64{100}},
		{"rdma=2", newStrategyHint(`"RequestsAsCount"`), 2, [3]int64{1}},
		{"rdma=2", newStrategyHint(`"RequestsAsCount","exclusivePolicy":"DeviceLevel"`), 2, [3]int64{100}},
		{"rdma=2", newStrategyHint(`"ApplyForAll"`), 4, [3]int64{2}},
	} {
		ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice())
		actual, _ := reserveOnFork(t, ledger, newPod("pod", c.requests, hintAnnotationKey, c.hint), anyZones)
		for name := range parseResources(c.requests) {
			require.True(t, deviceshare.IsResource(name), name)
		}
		lines := formatAllocation(actual)
		require.Len(t, lines, c.expectedDeviceCount, c.requests)
		for minor, line := range lines {
			require.Contains(t, line, fmt.Sprint(minor, c.expectedAmountPerDevice), c.requests)
		}
	}
}

func TestRatioIsExactForTheSelectedGPU(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newDevice(newGPUInfo(0, "16Gi", nil), newGPUInfo(1, "100Gi", nil)))
	actual, _ := reserveOnFork(t, ledger, newPod("pod", "gpu-memory=29Gi"), anyZones)
	require.Equal(t, []string{"gpu1 [0 29 31138512896]"}, formatAllocation(actual))
}

func TestInitContainerRequestsAreIncluded(t *testing.T) {
	pod := newPod("pod", "nvidia.com/gpu=1")
	pod.Spec.InitContainers = []corev1.Container{newPod("", "nvidia.com/gpu=2").Spec.Containers[0]}
	require.Equal(t, "gpu[0 1]", formatOutcome(reserveOnFork(t, newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice()), pod, anyZones)))
}

func TestInvalidPods(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, nil)
	for _, c := range []requestCase{
		{"gpu=150", nil, "[koordinator.sh/gpu]: Invalid value: 150: must be at most 100, or a multiple"},
		{"gpu-core=50", nil, "exactly one of gpu-memory and gpu-memory-ratio"},
		{"gpu.shared=1", nil, "exactly one of"},
		{"gpu-memory=1Gi gpu-memory-ratio=5", nil, "exactly one of"},
		{"nvidia.com/gpu=1 gpu-core=5", nil, "nvidia.com/gpu may not be combined"},
		{"nvidia.com/gpu=1 amd.com/gpu=1", nil, "may not be combined"},
		{"gpu=50 gpu-memory-ratio=5", nil, "koordinator.sh/gpu may not be combined"},
		{"gpu.shared=3 gpu-memory-ratio=100", nil, "must be a multiple of koordinator.sh/gpu.shared"},
		{"gpu.shared=2 gpu-memory-ratio=400", nil, "gpu-memory-ratio]: Invalid value: 400: must be at most 100 for each GPU"},
		{"gpu.shared=2 gpu-memory=1", nil, "at least one byte"},
		{"gpu-core=200 gpu-memory=1Gi", nil, "gpu-core]: Invalid value: 200: must be at most 100 for each GPU"},
		{"gpu=-1", nil, "must not be negative"},
		{"gpu-memory=2Pi", nil, "at most 1Pi"},
		{"rdma=101", nil, "rdma]: Invalid value: 101"},
		{"rdma=1 kubernetes.io/rdma=1", nil, "may not be specified together with"},
		{"rdma=1", []string{hintAnnotationKey, `{`}, "device-allocate-hint]"},
		{"rdma=1", []string{hintAnnotationKey, `{"RDMA":{}}`}, `"RDMA"`},
		{"rdma=1", []string{hintAnnotationKey, `{"rdma":{"selectr":{}}}`}, "selectr"},
		{"rdma=1", []string{hintAnnotationKey, `{"rdma":{"allocateStrategy":"All"}}`}, "[rdma].allocateStrategy"},
		{"rdma=1", []string{hintAnnotationKey, `{"rdma":{"exclusivePolicy":"Yes"}}`}, "[rdma].exclusivePolicy"},
		{"rdma=1", []string{hintAnnotationKey, `{"rdma":{"vfSelector":{"matchExpressions":[{"key":"a","operator":"?"}]}}}`}, "[rdma].vfSelector"},
		{"gpu=1", []string{hintAnnotationKey, formatGPUScopeHint("Rack")}, "[gpu].requiredTopologyScope"},
		{"gpu=1", []string{jointAllocationAnnotationKey, `{"requiredScope":"PCIe"}`}, "requiredScope"},
		{"gpu=1", []string{partitionSpecAnnotationKey, `{"allocatePolicy":"Strict"}`}, "allocatePolicy"},
		{"gpu=1", []string{partitionSpecAnnotationKey, `{"ringBusBandwidth":"-1"}`}, "ringBusBandwidth"},
		{"gpu=1", []string{partitionSpecAnnotationKey, `{"ringBusBandwidth":1e-999999999}`}, "too large an exponent"},
	} {
		_, err := ledger.Prepare(newPod("invalid", c.requests, c.annotationKeysAndValues...))
		require.ErrorContains(t, err, `pod "ns/invalid"`, "%s %v", c.requests, c.annotationKeysAndValues)
		require.ErrorContains(t, err, c.expected)
	}
	require.True(t, preparePod(t, ledger, newPod("plain", "cpu=1", hintAnnotationKey, "{")).Empty())
}

func TestInvalidDevices(t *testing.T) {
	editFirstDevice := func(edit func(*deviceshare.DeviceInfo)) func(*deviceshare.Device) {
		return func(d *deviceshare.Device) { edit(&d.Spec.Devices[0]) }
	}
	for expected, edit := range map[string]func(*deviceshare.Device){
		"spec.devices[0].minor: Required":  editFirstDevice(func(d *deviceshare.DeviceInfo) { d.Minor = nil }),
		"spec.devices[0].minor: Invalid":   editFirstDevice(func(d *deviceshare.DeviceInfo) { *d.Minor = -1 }),
		"spec.devices[1].minor: Duplicate": editFirstDevice(func(d *deviceshare.DeviceInfo) { *d.Minor = 1 }),
		"spec.devices[0].topology.nodeID":  editFirstDevice(func(d *deviceshare.DeviceInfo) { d.Topology.NodeID = -2 }),
		"spec.devices[0].resources":        editFirstDevice(func(d *deviceshare.DeviceInfo) { d.Resources = parseResources("gpu-core=1e999999999") }),
		"vfGroups[0].vfs[1].busID": editFirstDevice(func(d *deviceshare.DeviceInfo) {
			d.VFGroups = []deviceshare.VFGroup{{VFs: []deviceshare.VirtualFunction{{BusID: "a"}, {BusID: "a"}}}}
		}),
		"at most 64 devices": func(d *deviceshare.Device) {
			for minor := range int32(65) {
				d.Spec.Devices = append(d.Spec.Devices, newDeviceInfo("fpga", minor, nil))
			}
		},
		"gpu-partition-policy]":         func(d *deviceshare.Device) { d.Labels = map[string]string{deviceshare.LabelPartitionPolicy: "honor"} },
		"gpu-partitions]: Invalid":      withPartitionTable(`{"two":[]}`),
		"gpu-partitions][2][0].minors":  withPartitionTable(`{"2":[{"minors":[1,1]}]}`),
		"too large an exponent":         withPartitionTable(`{"1":[{"minors":[0],"ringBusBandwidth":"1e-999999999"}]}`),
		"gpu-partitions][0][0].minors":  withPartitionTable(`{"0":[{}]}`),
		"gpu-partitions]: Too many: 10": withPartitionTable(`{"1":[{}` + strings.Repeat(",{}", deviceshare.MaxPartitions) + `]}`),
	} {
		ledger, pod := newLedger(t, config.DeviceShareArgs{}, nil), newPod("pod", "gpu=100")
		err := ledger.SetDevice(newEightGPUDevice(edit))
		require.ErrorContains(t, err, `device "host"`, expected)
		require.ErrorContains(t, err, expected)
		require.Equal(t, "InvalidNode", formatOutcome(reserveOnFork(t, ledger, pod, anyZones)))
		require.ErrorIs(t, ledger.Fault(testNodeName), err)
		require.Equal(t, deviceshare.Fits, ledger.Filter(preparePod(t, ledger, pod), "other", anyZones).Code)

		require.NoError(t, ledger.SetDevice(newEightGPUDevice()))
		require.Error(t, ledger.SetDevice(newEightGPUDevice(edit)))
		require.Equal(t, "gpu[0]", formatOutcome(reserveOnFork(t, ledger, pod, anyZones)), "the last valid Device is kept")
		require.NoError(t, ledger.Fault(testNodeName))
	}
}

func TestInvalidNodeLabel(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice())
	invalid := newTestNode(map[string]string{deviceshare.LabelPartitionPolicy: "honor"})
	require.ErrorContains(t, ledger.SetNode(invalid), `node "host": metadata.labels[`+deviceshare.LabelPartitionPolicy)
	require.Equal(t, "InvalidNode", formatOutcomeForOneGPU(t, ledger))
	require.ErrorContains(t, ledger.Fault(testNodeName), `"honor"`)
	require.NoError(t, ledger.SetNode(newTestNode(nil)))
	require.Error(t, ledger.SetNode(invalid))
	require.Equal(t, "gpu[0]", formatOutcomeForOneGPU(t, ledger), "the last valid labels are kept")
}

func TestInvalidAllocatedAnnotationKeepsPreviousAllocation(t *testing.T) {
	boundPod := newPodWithAllocatedGPU(0)
	ledger := newLedger(t, config.DeviceShareArgs{}, newDevice(newGPUInfo(0, "16Gi", nil)), boundPod)
	for text, expected := range map[string]string{
		`[`:                          "device-allocated]: Invalid",
		`{"gpu":[{"resources":{}}]}`: "[gpu][0].minor: Required",
		`{"gpu":[{"resources":{"a":"1e-999999999"}}]}`:                    "too large an exponent",
		`{"gpu":[{"minor":0}]}`:                                           "[gpu][0].resources: Required",
		`{"rdma":[{"minor":0,"resources":{"koordinator.sh/rdma":"-5"}}]}`: "[rdma][0].resources: Invalid",
	} {
		boundPod.Annotations[deviceshare.AnnotationAllocated] = text
		require.ErrorContains(t, ledger.SetPod(boundPod), expected)
		require.Equal(t, "InsufficientGPU", formatOutcome(reserveOnFork(t, ledger, newPod("pod", "gpu=1"), anyZones)))
	}
}

func TestMalformedAllocationMakesNodeInvalid(t *testing.T) {
	ledger, malformed := newLedger(t, config.DeviceShareArgs{}, newEightGPUDevice()), newPodWithAllocatedGPU(0)
	malformed.Annotations[deviceshare.AnnotationAllocated] = "{"
	require.Error(t, ledger.SetPod(malformed))
	require.NoError(t, ledger.SetPod(newPodWithAllocatedGPU(1)))
	ledger.RemovePod(newPodWithAllocatedGPU(1).UID)
	require.Equal(t, "InvalidNode", formatOutcomeForOneGPU(t, ledger))
	require.ErrorContains(t, ledger.Fault(testNodeName), malformed.Name)
	require.NoError(t, ledger.SetPod(newPodWithAllocatedGPU(0)))
	require.Equal(t, "gpu[1]", formatOutcomeForOneGPU(t, ledger))
}

func TestInvalidArgs(t *testing.T) {
	args := newMostAllocatedArgs()
	args.ScoringStrategy.Resources[0].Weight = 101
	_, err := deviceshare.NewLedger(args)
	require.ErrorContains(t, err, "weight")
}

package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

// A deviceshareCluster has two 80Gi GPUs and a NIC on each switch, and two
// switches in each zone. At random, a third of the GPUs are fully allocated, a
// third are partly allocated, and a third of the NICs are allocated.
type deviceshareCluster struct {
	ledger    *deviceshare.Ledger
	nodeNames []string
	// The free capacity of each node, tracked independently to check the ledger's results.
	freeGPUPercentsByNode [][]int64
	isNICFreeByNode       [][]bool
}

func newDeviceShareResources(amounts map[corev1.ResourceName]int64) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range amounts {
		list[name] = *resource.NewQuantity(amount, resource.DecimalSI)
	}
	return list
}

func newDeviceShareGPUResources(percent int64) corev1.ResourceList {
	return newDeviceShareResources(map[corev1.ResourceName]int64{
		deviceshare.ResourceGPUCore: percent, deviceshare.ResourceGPUMemoryRatio: percent, deviceshare.ResourceGPUMemory: 80 << 30 * percent / 100,
	})
}

func newDeviceShareDevice(name string, gpuCount int) *deviceshare.Device {
	device := &deviceshare.Device{ObjectMeta: metav1.ObjectMeta{Name: name}}
	gpu, nic := newDeviceShareGPUResources(100), newDeviceShareResources(map[corev1.ResourceName]int64{deviceshare.ResourceRDMA: 100})
	for i := range int32(gpuCount / 2) {
		topology := &deviceshare.DeviceTopology{NodeID: i / 2, PCIeID: fmt.Sprintf("p%02d", i)}
		device.Spec.Devices = append(device.Spec.Devices,
			deviceshare.DeviceInfo{Type: deviceshare.GPU, Minor: new(2 * i), Health: true, Resources: gpu, Topology: topology},
			deviceshare.DeviceInfo{Type: deviceshare.GPU, Minor: new(2*i + 1), Health: true, Resources: gpu, Topology: topology},
			deviceshare.DeviceInfo{Type: deviceshare.RDMA, Minor: new(i), Health: true, Resources: nic, Topology: topology})
	}
	return device
}

func newDeviceShareCluster(b *testing.B, nodeCount, gpuCount int) *deviceshareCluster {
	ledger, err := deviceshare.NewLedger(config.DeviceShareArgs{})
	require.NoError(b, err)
	c, random := &deviceshareCluster{ledger: ledger}, rand.New(rand.NewPCG(1, uint64(gpuCount)))
	device := newDeviceShareDevice("", gpuCount)
	for n := range nodeCount {
		device.Name = fmt.Sprintf("node-%04d", n)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: device.Name, Labels: map[string]string{deviceshare.LabelModel: "H100"}}}
		require.NoError(b, ledger.SetNode(node))
		require.NoError(b, ledger.SetDevice(device))
		running := &corev1.Pod{Spec: corev1.PodSpec{NodeName: device.Name}}
		running.UID, running.Annotations = types.UID(fmt.Sprintf("%036d", n)), c.recordNodeWithRandomAllocation(device, random).Annotations()
		require.NoError(b, ledger.SetPod(running))
	}
	return c
}

func (c *deviceshareCluster) recordNodeWithRandomAllocation(device *deviceshare.Device, random *rand.Rand) deviceshare.Allocation {
	allocation := deviceshare.Allocation{}
	var freeGPUPercents []int64
	var nicFree []bool
	for _, d := range device.Spec.Devices {
		usedPercent, grant := []int64{0, 100, 1 + random.Int64N(99)}[random.IntN(3)], deviceshare.Grant{Minor: *d.Minor, Resources: d.Resources}
		if d.Type == deviceshare.GPU {
			freeGPUPercents, grant.Resources = append(freeGPUPercents, 100-usedPercent), newDeviceShareGPUResources(usedPercent)
		} else {
			usedPercent -= usedPercent % 100
			nicFree = append(nicFree, usedPercent == 0)
		}
		if usedPercent > 0 {
			allocation[d.Type] = append(allocation[d.Type], grant)
		}
	}
	c.nodeNames = append(c.nodeNames, device.Name)
	c.freeGPUPercentsByNode = append(c.freeGPUPercentsByNode, freeGPUPercents)
	c.isNICFreeByNode = append(c.isNICFreeByNode, nicFree)
	return allocation
}

// A deviceshareRequest is a pod, with an independent check of whether it fits on a node.
type deviceshareRequest struct {
	name        string
	requests    map[corev1.ResourceName]int64
	annotations map[string]string
	// The pod fits if at least requiredPCIeSwitchCount switches pass fitsPCIeSwitch.
	requiredPCIeSwitchCount int
	fitsPCIeSwitch          func(freeGPUPercents []int64, isNICFree bool) bool
}

var deviceshareRequests = []deviceshareRequest{
	{
		name: "whole", requests: map[corev1.ResourceName]int64{"nvidia.com/gpu": 1},
		requiredPCIeSwitchCount: 1, fitsPCIeSwitch: func(freeGPUPercents []int64, _ bool) bool { return max(freeGPUPercents[0], freeGPUPercents[1]) == 100 },
	},
	{
		name: "shared", requests: map[corev1.ResourceName]int64{deviceshare.ResourceGPU: 50},
		requiredPCIeSwitchCount: 1, fitsPCIeSwitch: func(freeGPUPercents []int64, _ bool) bool { return max(freeGPUPercents[0], freeGPUPercents[1]) >= 50 },
	},
	{
		name: "bytes", requests: map[corev1.ResourceName]int64{deviceshare.ResourceGPUMemory: 40 << 30},
		requiredPCIeSwitchCount: 1, fitsPCIeSwitch: func(freeGPUPercents []int64, _ bool) bool { return max(freeGPUPercents[0], freeGPUPercents[1]) >= 50 },
	},
	{
		name: "partition", requests: map[corev1.ResourceName]int64{"nvidia.com/gpu": 2},
		annotations:             map[string]string{deviceshare.AnnotationPartitionSpec: "{}"},
		requiredPCIeSwitchCount: 1, fitsPCIeSwitch: func(freeGPUPercents []int64, _ bool) bool { return min(freeGPUPercents[0], freeGPUPercents[1]) == 100 },
	},
	{
		name: "joint", requests: map[corev1.ResourceName]int64{"nvidia.com/gpu": 2, deviceshare.ResourceRDMA: 200},
		annotations:             map[string]string{deviceshare.AnnotationJoint: `{"deviceTypes":["gpu","rdma"],"requiredScope":"SamePCIe"}`},
		requiredPCIeSwitchCount: 2, fitsPCIeSwitch: func(freeGPUPercents []int64, isNICFree bool) bool {
			return isNICFree && max(freeGPUPercents[0], freeGPUPercents[1]) == 100
		},
	},
}

func (a *deviceshareRequest) newPod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "6f1c0d2e-8a57-4b0e-9c3d-0123456789ab", Annotations: a.annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newDeviceShareResources(a.requests)}}}},
	}
}

// preparePodAndFilterNodes also checks Filter on every node, and returns the feasible nodes.
func (c *deviceshareCluster) preparePodAndFilterNodes(b *testing.B, request *deviceshareRequest) (p *deviceshare.Prepared, feasibleNodeNames []string) {
	p, err := c.ledger.Prepare(request.newPod())
	require.NoError(b, err)
	for n, name := range c.nodeNames {
		feasibleSwitchCount := 0
		for i, isNICFree := range c.isNICFreeByNode[n] {
			// The built-in partition table covers the first eight GPUs.
			if request.fitsPCIeSwitch(c.freeGPUPercentsByNode[n][2*i:], isNICFree) && (request.name != "partition" || i < 4) {
				feasibleSwitchCount++
			}
		}
		require.Equal(b, feasibleSwitchCount >= request.requiredPCIeSwitchCount, c.ledger.Filter(p, name, numa.Zones{}).Code == deviceshare.Fits, name)
		if feasibleSwitchCount >= request.requiredPCIeSwitchCount {
			feasibleNodeNames = append(feasibleNodeNames, name)
		}
	}
	require.NotEmpty(b, feasibleNodeNames)
	return p, feasibleNodeNames
}

func timeDeviceShareNodes(b *testing.B, names []string, evaluate func(name string)) {
	b.ReportAllocs()
	for b.Loop() {
		for _, name := range names {
			evaluate(name)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(names)), "ns/node")
}

func runDeviceShareCases(b *testing.B, nodeAndGPUCounts [][2]int, run func(*testing.B, *deviceshareCluster, *deviceshare.Prepared, []string)) {
	for _, size := range nodeAndGPUCounts {
		b.Run(fmt.Sprintf("nodes=%d/gpus=%d", size[0], size[1]), func(b *testing.B) {
			c := newDeviceShareCluster(b, size[0], size[1])
			for _, request := range deviceshareRequests {
				b.Run("request="+request.name+"/impl=kallot", func(b *testing.B) {
					p, feasible := c.preparePodAndFilterNodes(b, &request)
					run(b, c, p, feasible)
				})
			}
		})
	}
}

// BenchmarkDeviceShareFilter tries a prepared pod on every node.
func BenchmarkDeviceShareFilter(b *testing.B) {
	runDeviceShareCases(b, [][2]int{{10, 8}, {500, 8}, {5000, 8}, {100, 64}}, func(b *testing.B, c *deviceshareCluster, p *deviceshare.Prepared, _ []string) {
		timeDeviceShareNodes(b, c.nodeNames, func(name string) { c.ledger.Filter(p, name, numa.Zones{}) })
	})
}

// BenchmarkDeviceShareNUMAAligned chooses zones for cpu and devices together, and
// filters the devices within them. The machines have 2, 8 and 16 zones.
func BenchmarkDeviceShareNUMAAligned(b *testing.B) {
	nodeAndGPUCounts := [][2]int{{500, 8}, {100, 32}, {100, 64}}
	runDeviceShareCases(b, nodeAndGPUCounts, func(b *testing.B, c *deviceshareCluster, p *deviceshare.Prepared, feasibleNodeNames []string) {
		numaLedger, pod := c.newNUMALedgerAndPod(b)
		fitsAligned := func(name string) bool {
			provider := c.ledger.Provider(p, name)
			defer provider.Close()
			zones, reason := numaLedger.Zones(pod, name, provider)
			return reason.Code == numa.Fits && zones.Constrained() && c.ledger.Filter(p, name, zones).Code == deviceshare.Fits
		}
		for _, name := range feasibleNodeNames {
			require.True(b, fitsAligned(name), name)
		}
		timeDeviceShareNodes(b, feasibleNodeNames, func(name string) { fitsAligned(name) })
	})
}

// newNUMALedgerAndPod returns the nodes' idle zones, and a pod that requests 2 CPUs
// under Restricted.
func (c *deviceshareCluster) newNUMALedgerAndPod(b *testing.B) (*numa.Ledger, *numa.Prepared) {
	var machine numa.Machine
	for id := range len(c.freeGPUPercentsByNode[0]) / 4 {
		machine.Zones = append(machine.Zones, numa.Zone{ID: id, Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("32")}})
	}
	topology, err := numa.NewTopology(machine)
	require.NoError(b, err)
	numaLedger, err := numa.NewLedger(config.NodeNUMAResourceArgs{})
	require.NoError(b, err)
	for _, name := range c.nodeNames {
		numaLedger.SetTopology(name, topology)
	}
	request := deviceshareRequest{
		requests:    map[corev1.ResourceName]int64{corev1.ResourceCPU: 2},
		annotations: map[string]string{"scheduling.koordinator.sh/numa-topology-spec": `{"numaTopologyPolicy":"Restricted"}`},
	}
	pod, err := numaLedger.Prepare(request.newPod())
	require.NoError(b, err)
	return numaLedger, pod
}

// BenchmarkDeviceShareScore scores the nodes that fit.
func BenchmarkDeviceShareScore(b *testing.B) {
	runDeviceShareCases(b, [][2]int{{500, 8}, {100, 64}}, func(b *testing.B, c *deviceshareCluster, p *deviceshare.Prepared, feasibleNodeNames []string) {
		require.Positive(b, c.ledger.Score(p, feasibleNodeNames[0], numa.Zones{}))
		timeDeviceShareNodes(b, feasibleNodeNames, func(name string) { c.ledger.Score(p, name, numa.Zones{}) })
	})
}

// BenchmarkDeviceShareReserve reserves and releases devices on the feasible nodes.
func BenchmarkDeviceShareReserve(b *testing.B) {
	runDeviceShareCases(b, [][2]int{{500, 8}, {100, 64}}, func(b *testing.B, c *deviceshareCluster, p *deviceshare.Prepared, feasibleNodeNames []string) {
		timeDeviceShareNodes(b, feasibleNodeNames, func(name string) {
			if allocation, reason := c.ledger.Reserve(p, name, numa.Zones{}); len(allocation) == 0 {
				b.Fatalf("%s: %v", name, reason)
			}
			c.ledger.Release(p)
		})
	})
}

// BenchmarkDeviceSharePrepare times the work that is done once for each pod.
func BenchmarkDeviceSharePrepare(b *testing.B) {
	c := newDeviceShareCluster(b, 0, 8)
	for _, request := range deviceshareRequests {
		b.Run("request="+request.name+"/impl=kallot", func(b *testing.B) {
			pod := request.newPod()
			b.ReportAllocs()
			for b.Loop() {
				if p, err := c.ledger.Prepare(pod); err != nil || p.Empty() {
					b.Fatalf("no request: %v", err)
				}
			}
		})
	}
}

// BenchmarkDeviceShareSetDevice times an update of one node's Device object.
func BenchmarkDeviceShareSetDevice(b *testing.B) {
	for _, gpuCount := range []int{8, 64} {
		b.Run(fmt.Sprintf("gpus=%d/impl=kallot", gpuCount), func(b *testing.B) {
			c := newDeviceShareCluster(b, 1, gpuCount)
			device := newDeviceShareDevice(c.nodeNames[0], gpuCount)
			b.ReportAllocs()
			for b.Loop() {
				if err := c.ledger.SetDevice(device); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

package benchmarks

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
)

// An allocatorScalingCase grows along one axis that is constant in the ordinary workloads.
type allocatorScalingCase struct {
	name        string
	defaultSize int
	build       func(size int) workload.Scenario
}

// BenchmarkAllocatorScaling times each allocatorScalingCase at its default size and at ten times that.
func BenchmarkAllocatorScaling(b *testing.B) {
	for _, scalingCase := range listAllocatorScalingCases() {
		for _, size := range []int{scalingCase.defaultSize, 10 * scalingCase.defaultSize} {
			runAllocatorScenario(b, fmt.Sprintf("shape=%s/size=%d", scalingCase.name, size), func() workload.Scenario { return scalingCase.build(size) })
		}
	}
}

func listAllocatorScalingCases() []allocatorScalingCase {
	const seed, nodes = 2, 50
	newScenario := func(c *workload.Cluster, requests ...resourceapi.DeviceRequest) workload.Scenario {
		return workload.Scenario{Cluster: c, Claims: []*resourceapi.ResourceClaim{workload.Claim("pod", requests...)}}
	}
	newPlainRequest := func(count int, selectors ...string) resourceapi.DeviceRequest {
		return workload.Request("r", workload.PlainClass, count, selectors...)
	}
	// sampleNodes keeps 100 nodes, as a scheduler evaluates only some of a large cluster.
	sampleNodes := func(c *workload.Cluster) *workload.Cluster {
		for i := range 100 {
			c.Nodes[i] = c.Nodes[i*len(c.Nodes)/100]
		}
		c.Nodes = c.Nodes[:100]
		return c
	}
	return []allocatorScalingCase{
		{"racks", 50, func(rackCount int) workload.Scenario {
			return newScenario(sampleNodes(workload.NewCluster(20*rackCount, workload.PerRack(workload.Plain(16))).Fill(0.5, seed)), newPlainRequest(2))
		}},
		{"host-groups", 50, func(groupCount int) workload.Scenario {
			return newScenario(sampleNodes(workload.NewCluster(4*groupCount, newHostGroupHardware(4)).Fill(0.3, seed)), newPlainRequest(2))
		}},
		{"selected-by-name", 100, func(nodeCount int) workload.Scenario {
			c := workload.NewCluster(nodeCount, workload.Plain(8)).Fill(0.5, seed)
			for _, slice := range c.Slices {
				name := corev1.NodeSelectorRequirement{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{*slice.Spec.NodeName}}
				slice.Spec.NodeName = nil
				slice.Spec.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{name}}}}
			}
			return newScenario(sampleNodes(c), newPlainRequest(2))
		}},
		{"one-pool", 100, func(nodeCount int) workload.Scenario {
			c := workload.NewCluster(nodeCount, workload.Plain(8))
			for _, slice := range c.Slices {
				slice.Spec.Pool = resourceapi.ResourcePool{Name: "all", ResourceSliceCount: int64(nodeCount)}
				for i := range slice.Spec.Devices {
					slice.Spec.Devices[i].Name += "-" + *slice.Spec.NodeName
				}
			}
			return newScenario(sampleNodes(c.Fill(0.5, seed)), newPlainRequest(2))
		}},
		{"pools", 4, func(poolCount int) workload.Scenario {
			return newScenario(workload.NewCluster(nodes, repeatPools(poolCount, workload.Plain(2))).Fill(0.5, seed), newPlainRequest(poolCount/2))
		}},
		{"devices", 100, func(deviceCount int) workload.Scenario {
			lastDevicesSelector := fmt.Sprintf(`device.attributes["gpu.example.com"].index >= %d`, deviceCount-8)
			return newScenario(workload.NewCluster(10, workload.Plain(deviceCount)).Fill(0.5, seed), newPlainRequest(1, lastDevicesSelector))
		}},
		{"by-uuid", 100, func(nodeCount int) workload.Scenario {
			c := workload.NewCluster(nodeCount, workload.Plain(16))
			uuid := *c.Slices[nodeCount/2].Spec.Devices[5].Attributes["uuid"].StringValue
			return newScenario(c, newPlainRequest(1, fmt.Sprintf(`device.attributes["gpu.example.com"].uuid == %q`, uuid)))
		}},
		{"claims", 3, func(claimCount int) workload.Scenario {
			s := workload.Scenario{Cluster: workload.NewCluster(nodes, workload.Plain(128)).Fill(0.3, seed)}
			for i := range claimCount {
				selector := fmt.Sprintf(`device.attributes["gpu.example.com"].index %% %d == 0`, 1+i%3)
				s.Claims = append(s.Claims, workload.Claim(fmt.Sprint("claim-", i), newPlainRequest(1, selector)))
			}
			return s
		}},
		{"admin-all", 3, func(deviceCount int) workload.Scenario {
			all := workload.All("r", workload.PlainClass)
			all.Exactly.AdminAccess = new(true)
			return newScenario(workload.NewCluster(nodes, workload.Plain(deviceCount)).Fill(0.5, seed), all)
		}},
		{"distinct", 3, func(coreCount int) workload.Scenario {
			s := newScenario(workload.NewCluster(nodes, workload.CPUs(8, 16)).Fill(0.3, seed), workload.Request("r", workload.CPUClass, coreCount))
			workload.Distinct(s.Claims[0], "dra.cpu/coreID")
			return s
		}},
		{"taints", 8, func(deviceCount int) workload.Scenario {
			c := workload.NewCluster(nodes, workload.Plain(deviceCount))
			for _, slice := range c.Slices {
				for i := range deviceCount - 2 {
					slice.Spec.Devices[i].Taints = []resourceapi.DeviceTaint{{Key: "example.com/unhealthy", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
				}
			}
			return newScenario(c, newPlainRequest(2))
		}},
		{"shared-nics", 8, func(nicCount int) workload.Scenario {
			return newScenario(workload.NewCluster(nodes, workload.SharedNICs(nicCount)).Fill(0.8, seed), workload.Bandwidth("a", 60), workload.Bandwidth("b", 30))
		}},
	}
}

// repeatPools gives each node several pools of the same hardware.
func repeatPools(count int, hardware workload.Hardware) workload.Hardware {
	return func(node string, index int) (slices []*resourceapi.ResourceSlice) {
		for i := range count {
			for _, slice := range hardware(fmt.Sprintf("%s-%02d", node, i), index) {
				slice.Spec.NodeName = &node
				slices = append(slices, slice)
			}
		}
		return slices
	}
}

// newHostGroupHardware returns one pool for each group of hosts, as multi-host
// accelerators do. Each device names its host, or selects the whole group.
func newHostGroupHardware(hostsPerGroup int) workload.Hardware {
	var group []string
	return func(node string, index int) []*resourceapi.ResourceSlice {
		group = append(group, node)
		if len(group) < hostsPerGroup {
			return nil
		}
		pool := workload.Plain(4*hostsPerGroup+1)(node, index)
		spec := &pool[0].Spec
		spec.NodeName = nil
		spec.PerDeviceNodeSelection = new(true)
		for i := range 4 * hostsPerGroup {
			spec.Devices[i].NodeName = &group[i/4]
		}
		spec.Devices[4*hostsPerGroup].NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: group}},
		}}}
		group = nil
		return pool
	}
}

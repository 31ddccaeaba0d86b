package peers

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	cpustate "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/numa"
)

// memoryResourceNames are the resources of a problem's demands after the first, which is CPUs.
var memoryResourceNames = []corev1.ResourceName{corev1.ResourceMemory, "hugepages-2Mi"}

type topologyHints = []map[string][]topologymanager.TopologyHint

// getKubeletHints returns the hints of the kubelet's CPU and memory managers for p.
func getKubeletHints(t testing.TB, p *numa.Problem) topologyHints {
	requests := fmt.Sprint("cpu=", p.Demands[0].Need)
	for i, demand := range p.Demands[1:] {
		requests += fmt.Sprint(",", memoryResourceNames[i], "=", demand.Need)
	}
	pod := placetest.NewPod("pod", requests)
	container := &pod.Spec.Containers[0]
	container.Resources.Limits = container.Resources.Requests

	cpuTopology, cpuState := newCPUTopologyAndState(p.Demands[0])
	cpuPolicy, err := cpumanager.NewStaticPolicy(discardLogger, cpuTopology, 0, cpuset.New(), topologymanager.NewFakeManager(discardLogger), nil)
	require.NoError(t, err)
	memoryPolicy, err := memorymanager.NewPolicyStatic(discardLogger, nil, map[int]map[corev1.ResourceName]uint64{0: {corev1.ResourceMemory: 1}}, nil)
	require.NoError(t, err)
	hintsByProvider := topologyHints{
		cpuPolicy.GetTopologyHints(discardLogger, cpuState, pod, container, lifecycle.AddOperation),
		memoryPolicy.GetTopologyHints(discardLogger, newMemoryState(p), pod, container, lifecycle.AddOperation),
	}
	// If no set of zones fits, the memory manager returns no hints and rejects the pod
	// only in Allocate. An empty hint list makes the merge reject it.
	if len(hintsByProvider[1]) == 0 {
		hintsByProvider[1] = map[string][]topologymanager.TopologyHint{string(corev1.ResourceMemory): {}}
	}
	return hintsByProvider
}

func newCPUTopologyAndState(demand numa.Demand) (*topology.CPUTopology, cpustate.State) {
	cpuTopology := &topology.CPUTopology{NumSockets: len(demand.Free), NumNUMANodes: len(demand.Free), CPUDetails: topology.CPUDetails{}}
	var free []int
	for zone, capacity := range demand.Capacity {
		for i := range capacity {
			id := len(cpuTopology.CPUDetails)
			cpuTopology.CPUDetails[id] = topology.CPUInfo{NUMANodeID: zone, SocketID: zone, CoreID: id}
			if i < demand.Free[zone] {
				free = append(free, id)
			}
		}
	}
	cpuTopology.NumCPUs, cpuTopology.NumCores = len(cpuTopology.CPUDetails), len(cpuTopology.CPUDetails)
	state := cpustate.NewMemoryState(discardLogger)
	state.SetDefaultCPUSet(cpuset.New(free...))
	return cpuTopology, state
}

func newMemoryState(p *numa.Problem) memorystate.State {
	zones := memorystate.NUMANodeMap{}
	for zone := range p.Zones {
		state := &memorystate.NUMANodeState{Cells: []int{zone}, MemoryMap: map[corev1.ResourceName]*memorystate.MemoryTable{}}
		if p.MemoryGroups != nil && p.MemoryGroups[zone] != 0 {
			state.NumberOfAssignments, state.Cells = 1, listZones(p.MemoryGroups[zone])
		}
		for i, demand := range p.Demands[1:] {
			state.MemoryMap[memoryResourceNames[i]] = &memorystate.MemoryTable{Allocatable: uint64(demand.Capacity[zone]), Free: uint64(demand.Free[zone])}
		}
		zones[zone] = state
	}
	state := memorystate.NewMemoryState(discardLogger)
	state.SetMachineState(zones)
	return state
}

func listZones(set numa.ZoneSet) (zones []int) {
	for zone := range numa.MaxZones {
		if set>>zone&1 != 0 {
			zones = append(zones, zone)
		}
	}
	return zones
}

func newKubeletPolicy(p *numa.Problem) topologymanager.Policy {
	return map[numa.Policy]func(*topologymanager.NUMAInfo, topologymanager.PolicyOptions) topologymanager.Policy{
		numa.BestEffort:     topologymanager.NewBestEffortPolicy,
		numa.Restricted:     topologymanager.NewRestrictedPolicy,
		numa.SingleNUMANode: topologymanager.NewSingleNumaNodePolicy,
	}[p.Policy](&topologymanager.NUMAInfo{Nodes: listZones(1<<p.Zones - 1)}, topologymanager.PolicyOptions{})
}

// newRandomProblem requests approxZonesPerDemand zones of each resource, on zones that differ in
// capacity and usage.
func newRandomProblem(rng *rand.Rand, zoneCount, resourceCount, approxZonesPerDemand int) *numa.Problem {
	p := &numa.Problem{Zones: zoneCount, Kubelet: true}
	for i := range resourceCount {
		demand := numa.Demand{Need: 1 + rng.Int64N(6) + 7*int64(approxZonesPerDemand-1)}
		if i > 0 {
			demand.Alignment = numa.AlignAsMemory
		}
		for range zoneCount {
			capacity := []int64{8, 8, 8, 8, 6, 9}[rng.IntN(6)]
			demand.Capacity = append(demand.Capacity, capacity)
			demand.Free = append(demand.Free, capacity-rng.Int64N(capacity+1)*rng.Int64N(2))
		}
		p.Demands = append(p.Demands, demand)
	}
	return p
}

// addMemoryZoneGroups puts some zones in groups over which memory is pinned.
func addMemoryZoneGroups(rng *rand.Rand, p *numa.Problem) {
	groupIndexByZone, groups := make([]int, p.Zones), make([]numa.ZoneSet, 2*p.Zones)
	for zone := range groupIndexByZone {
		groupIndexByZone[zone] = rng.IntN(2 * p.Zones)
		if groupIndexByZone[zone] < (p.Zones+1)/2 {
			groups[groupIndexByZone[zone]] |= 1 << zone
		}
	}
	for _, groupIndex := range groupIndexByZone {
		p.MemoryGroups = append(p.MemoryGroups, groups[groupIndex])
	}
}

func TestZonesMatchKubelet(t *testing.T) {
	countsByOutcome := map[string]int{}
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		// The kubelet's work is 2^(zoneCount*resourceCount).
		zoneCount, resourceCount := 1+rng.IntN(4), 2+rng.IntN(2)
		if seed%40 == 0 {
			zoneCount, resourceCount = 5+rng.IntN(4), 2
		}
		p := newRandomProblem(rng, zoneCount, resourceCount, 1+rng.IntN(min(zoneCount, 3)))
		if seed%3 == 0 {
			addMemoryZoneGroups(rng, p)
		}
		kubeletHints := getKubeletHints(t, p)
		for _, p.Policy = range []numa.Policy{numa.BestEffort, numa.Restricted, numa.SingleNUMANode} {
			expected, admitted := newKubeletPolicy(p).Merge(discardLogger, kubeletHints)
			actual, err := numa.Solve(p)
			require.NoError(t, err)
			require.Equal(t, admitted, actual.Reason.Code == numa.Fits, "seed %d: %+v", seed, p)
			if admitted {
				require.Equal(t, expected.Preferred, actual.Preferred, "seed %d: %+v", seed, p)
			}
			// The kubelet has no mask for the only zone of a machine.
			if expected.Preferred && expected.NUMANodeAffinity != nil {
				require.Equal(t, expected.NUMANodeAffinity.GetBits(), listZones(actual.Zones), "seed %d: %+v", seed, p)
			}
			countsByOutcome[fmt.Sprint(p.Policy, expected.Preferred)]++
		}
	}
	assert.Len(t, countsByOutcome, 6)
	for outcome, n := range countsByOutcome {
		assert.Greater(t, n, 300, outcome)
	}
}

// BenchmarkKubeletZones selects zones for CPUs and memory on 16 random machines. For the
// kubelet it times only the merge; the hints are computed beforehand.
func BenchmarkKubeletZones(b *testing.B) {
	for _, zoneCount := range []int{2, 4, 8} {
		rng := rand.New(rand.NewPCG(uint64(zoneCount), 1))
		var problems []*numa.Problem
		var kubeletHintsByProblem []topologyHints
		for i := range 16 {
			p := newRandomProblem(rng, zoneCount, 2, 1+i%(zoneCount/2))
			p.Policy = numa.Restricted
			problems, kubeletHintsByProblem = append(problems, p), append(kubeletHintsByProblem, getKubeletHints(b, p))
		}
		policy := newKubeletPolicy(problems[0])
		isAdmittedByKubelet := func(i int) bool {
			_, admitted := policy.Merge(discardLogger, kubeletHintsByProblem[i])
			return admitted
		}
		runImplementation := func(impl string, admits func(i int) bool) {
			b.Run(fmt.Sprintf("zones=%d/resources=2/impl=%s", zoneCount, impl), func(b *testing.B) {
				admissions := make([]bool, len(problems))
				b.ReportAllocs()
				for b.Loop() {
					for i := range problems {
						admissions[i] = admits(i)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(problems)), "ns/node")
				for i, admitted := range admissions {
					require.Equal(b, isAdmittedByKubelet(i), admitted)
				}
			})
		}
		runImplementation("upstream", isAdmittedByKubelet)
		runImplementation("kallot", func(i int) bool {
			solution, err := numa.Solve(problems[i])
			return err == nil && solution.Reason.Code == numa.Fits
		})
	}
}

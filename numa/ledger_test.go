package numa

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
)

// dryRunTwoCPUAllocation returns the CPUs that a pod that requests two would get on node "n".
func dryRunTwoCPUAllocation(t *testing.T, ledger *Ledger) string {
	t.Helper()
	allocation, _ := ledger.Fork().Reserve(mustSucceed(ledger.Prepare(newCPUBindingPod("probe", "cpu=2").Pod)), "n", nil)
	return allocation.CPUs.String()
}

func TestPodLifecycle(t *testing.T) {
	ledger := placementScenario{allocateStrategy: config.NUMAMostAllocated, topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodWithCPUSet("8-15")}}.buildLedger(t)
	pod := newPendingCPUBindingPod("cpu=4")
	p := mustSucceed(ledger.Prepare(pod.Pod))
	first, _ := ledger.Reserve(p, "n", nil)
	require.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger))

	again, _ := ledger.Reserve(p, "n", nil)
	assert.Equal(t, first, again, "a second reservation, kubernetes#140989")
	zones, _ := ledger.Zones(p, "n", nil)
	assert.True(t, zones.Has(0) && !zones.Has(1) && !zones.Has(7))
	require.NoError(t, ledger.SetPod(pod.Pod))
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger), "an update before the bind")

	ledger.Release(p)
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, ledger), "released")

	ledger.Reserve(p, "n", nil)
	bound := pod.cloneAsBound("n", first.Annotations()[AnnotationResourceStatus])
	for range 2 {
		require.NoError(t, ledger.SetPod(bound.Pod))
	}
	ledger.Release(p)
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger), "a release after the bind")
	assert.Equal(t, BoundElsewhere, ledger.Filter(p, "other", nil).Code)
	zonesAfterBind, _ := ledger.Zones(p, "n", nil)
	assert.Equal(t, zones, zonesAfterBind)

	ledger.RemoveTopology("n")
	assert.Empty(t, dryRunTwoCPUAllocation(t, ledger))
	ledger.SetTopology("n", mustSucceed(NewTopology(newTwoZoneMachine())))
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger), "the topology was set again")

	bound.Status.Phase = corev1.PodSucceeded
	require.NoError(t, ledger.SetPod(bound.Pod))
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, ledger), "finished")
}

func TestPodsWithoutUIDAreKeyedByName(t *testing.T) {
	running, pending := newBoundPodWithCPUSet("0-1"), newPendingCPUBindingPod("cpu=2")
	running.UID, pending.UID = "", ""
	ledger := placementScenario{runningPods: []testPod{newBoundPodWithCPUSet("8-15"), running}}.buildLedger(t)
	allocation, _ := ledger.Reserve(mustSucceed(ledger.Prepare(pending.Pod)), "n", nil)
	assert.Equal(t, "2-3", allocation.CPUs.String())
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger))
	ledger.RemovePod("ns/cpus-0-1")
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, ledger))
}

func TestReserveOnAnotherNodeReleasesPreviousCPUs(t *testing.T) {
	ledger := placementScenario{}.buildLedger(t)
	ledger.SetTopology("other", mustSucceed(NewTopology(newTwoZoneMachine())))
	p := mustSucceed(ledger.Prepare(newPendingCPUBindingPod("cpu=16").Pod))
	ledger.Reserve(p, "n", nil)
	_, reason := ledger.Reserve(p, "unknown", nil)
	assert.Equal(t, NoCPUTopology, reason.Code)
	assert.Empty(t, dryRunTwoCPUAllocation(t, ledger))
	ledger.Reserve(p, "other", nil)
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, ledger))
}

func TestCPUListedByTwoPodsStaysAllocated(t *testing.T) {
	ledger := placementScenario{runningPods: []testPod{newBoundPodWithCPUSet("0-3"), newBoundPodWithCPUSet("0-1"), newBoundPodWithCPUSet("8-15")}}.buildLedger(t)
	ledger.RemovePod("cpus-0-3")
	assert.Equal(t, "2-3", dryRunTwoCPUAllocation(t, ledger))
}

func TestSetPodAppliesEveryRelevantChange(t *testing.T) {
	const status = `{"cpuset":"0-1","numaNodeResources":[{"node":0,"resources":{"cpu":"2","memory":"1Gi"}}]}`
	buildPod := func(requests string) testPod { return newCPUBindingPod("p", requests).cloneAsBound("n", status) }
	newLoadedLedger := func(pods ...testPod) *Ledger {
		ledger := newLedger(t, config.NodeNUMAResourceArgs{})
		ledger.SetTopology("n", mustSucceed(NewTopology(newTwoZoneMachine())))
		for _, pod := range pods {
			require.NoError(t, ledger.SetPod(pod.Pod))
		}
		return ledger
	}
	first := buildPod("cpu=2,memory=1Gi")
	for name, update := range map[string]testPod{
		"requests": buildPod("cpu=2,memory=2Gi"),
		"class":    buildPod("cpu=2,memory=1Gi").withGuaranteedQOS(),
		"policy":   buildPod("cpu=2,memory=1Gi").withResourceSpec(`{"preferredCPUExclusivePolicy":"PCPULevel"}`),
		"CPUs":     first.cloneAsBound("n", `{"cpuset":"2-3"}`),
		"node":     first.cloneAsBound("other", status),
	} {
		require.NotEqual(t, formatNodeState(newLoadedLedger(first), "n"), formatNodeState(newLoadedLedger(update), "n"), name)
		require.Equal(t, formatNodeState(newLoadedLedger(update), "n"), formatNodeState(newLoadedLedger(first, first, update), "n"), name)
	}
	ledger := newLoadedLedger(first)
	for range 2 {
		require.Error(t, ledger.SetPod(first.cloneAsBound("n", "{").Pod))
	}
}

func TestForksAreIndependent(t *testing.T) {
	parent := placementScenario{runningPods: []testPod{newBoundPodWithCPUSet("0-1"), newBoundPodWithCPUSet("8-15")}}.buildLedger(t)
	child := parent.Fork()
	child.RemovePod("cpus-0-1")
	require.NoError(t, parent.SetPod(newBoundPodWithCPUSet("2-3").Pod))
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, parent))
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, child))
}

func TestFilterAndScoreDoNotAllocateHeapMemory(t *testing.T) {
	for _, s := range []placementScenario{
		{pod: newPendingCPUBindingPod("cpu=4")},
		{editMachine: withKubelet(Restricted, ContainerScope), pod: newPodWithContainers("init 1", "6", "6")},
		{topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=10,memory=1Gi")},
		{topologyPolicy: BestEffort, editMachine: withCoreSizesByZone([]int{2, 1}, []int{2, 2}), pod: newPendingCPUBindingPod("cpu=5").withResourceSpec(requiredFullPCPUsSpec)},
		{topologyPolicy: SingleNUMANode, pod: newPendingCPUBindingPod("cpu=10"), deviceProvider: &fakeDeviceProvider{requestedCount: 1, freeByZone: []int64{1, 1}, totalByZone: []int64{1, 1}}},
	} {
		ledger := s.buildLedger(t)
		p := mustSucceed(ledger.Prepare(s.pod.Pod))
		// The race detector makes sync.Pool drop items, so take the minimum of many runs.
		minHeapAllocationCount := 1.0
		for range 30 {
			minHeapAllocationCount = min(minHeapAllocationCount, testing.AllocsPerRun(1, func() {
				ledger.Filter(p, "n", s.deviceProvider)
				ledger.Score(p, "n", s.deviceProvider)
			}))
		}
		assert.Zero(t, minHeapAllocationCount)
	}
}

func newRandomPod(rng *rand.Rand, name string) testPod {
	pod := newBurstablePod(name, fmt.Sprintf("cpu=%d,memory=%dGi", 1+rng.IntN(1+rng.IntN(16)), 1+rng.IntN(1+rng.IntN(40))))
	if rng.IntN(2) == 0 {
		pod.withGuaranteedQOS()
	}
	if rng.IntN(4) > 0 {
		bindPolicyFieldPrefix := []string{"required", "preferred"}[rng.IntN(2)]
		pod.withLabel("koordinator.sh/qosClass", "LSE").withResourceSpec(fmt.Sprintf(`{"%sCPUBindPolicy":%q,"preferredCPUExclusivePolicy":%q}`,
			bindPolicyFieldPrefix, bindPolicies[rng.IntN(3)], exclusivePolicies[rng.IntN(3)]))
	}
	return pod
}

func newRandomNode(rng *rand.Rand, name string) *corev1.Node {
	return newNode(name, map[string]string{
		topologyPolicyLabel:   string(append([]Policy{""}, topologyPolicies...)[rng.IntN(4)]),
		allocateStrategyLabel: string(allocateStrategies[rng.IntN(3)]),
	})
}

// requireValidAllocation verifies a against m, without using the package's indexes.
func requireValidAllocation(t *testing.T, m Machine, pod testPod, a Allocation, zones Zones, otherAllocationsByPod map[string]Allocation) {
	t.Helper()
	requests := pod.Spec.Containers[0].Resources.Requests
	allocated := filterCPUs(m.CPUs, func(c CPU) bool { return a.CPUs.Has(c.ID) })
	if spec := mustSucceed(readResourceSpec(pod.Annotations)); spec != (resourceSpec{}) {
		require.Len(t, allocated, int(requests.Cpu().Value()))
		for _, c := range allocated {
			require.True(t, zones.Has(c.Zone) && !m.Reserved.Has(c.ID))
			if spec.RequiredBindPolicy == spreadByPCPUs {
				require.Equal(t, 1, countInSameDomain(allocated, c, getCore))
			} else if spec.RequiredBindPolicy != "" {
				require.Equal(t, countInSameDomain(m.CPUs, c, getCore), countInSameDomain(allocated, c, getCore))
			}
		}
	}
	for _, other := range otherAllocationsByPod {
		require.Equal(t, a.CPUs.Len()+other.CPUs.Len(), a.CPUs.Union(other.CPUs).Len(), "a CPU was allocated twice")
	}
	var milli, bytes int64
	for _, zone := range a.Zones {
		require.True(t, zones.Has(zone.ID))
		zoneMilli, zoneBytes := zone.Resources.Cpu().MilliValue(), zone.Resources.Memory().Value()
		milli, bytes = milli+zoneMilli, bytes+zoneBytes
		for _, other := range otherAllocationsByPod {
			for _, o := range other.Zones {
				if o.ID == zone.ID {
					zoneMilli, zoneBytes = zoneMilli+o.Resources.Cpu().MilliValue(), zoneBytes+o.Resources.Memory().Value()
				}
			}
		}
		usable := filterCPUs(m.CPUs, func(c CPU) bool { return c.Zone == zone.ID && !m.Reserved.Has(c.ID) })
		require.LessOrEqual(t, zoneMilli, int64(len(usable))*milliPerCPU)
		require.LessOrEqual(t, zoneBytes, int64(32<<30))
	}
	if zones.Constrained() {
		require.Equal(t, [2]int64{requests.Cpu().MilliValue(), requests.Memory().Value()}, [2]int64{milli, bytes})
	}
}

// formatNodeState returns a node's counters in a form that ignores the order of events.
func formatNodeState(ledger *Ledger, name string) string {
	n := ledger.getNodeState(name)
	return fmt.Sprint(n.nodeSettings, len(n.pods), n.nodeUsage, n.nodeAvailability)
}

func TestRandomPlacements(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 12))
	placedPodCount := 0
	for range 600 {
		m, n := newRandomMachine(rng), newRandomNode(rng, "n")
		if rng.IntN(4) == 0 {
			m.Kubelet = Kubelet{TopologyPolicy: topologyPolicies[rng.IntN(3)], HasStaticMemoryPolicy: true}
		}
		ledger := newLedger(t, config.NodeNUMAResourceArgs{})
		require.NoError(t, ledger.SetNode(n))
		ledger.SetTopology("n", mustSucceed(NewTopology(m)))
		rebuilt, allocationsByPodName := ledger.Fork(), map[string]Allocation{}
		for i := range 15 {
			pod := newRandomPod(rng, strconv.Itoa(i))
			p, before := mustSucceed(ledger.Prepare(pod.Pod)), formatNodeState(ledger, "n")
			filterReason, score := ledger.Filter(p, "n", nil), ledger.Score(p, "n", nil)
			zones, _ := ledger.Zones(p, "n", nil)
			allocation, reason := ledger.Reserve(p, "n", nil)
			require.Equal(t, filterReason, reason)
			require.True(t, score >= 0 && score <= 100 && (reason.Code == Fits || score == 0))
			if reason.Code == Fits {
				requireValidAllocation(t, m, pod, allocation, zones, allocationsByPodName)
				placedPodCount++
			}
			if reason.Code != Fits || rng.IntN(4) == 0 {
				ledger.Release(p)
				require.Equal(t, before, formatNodeState(ledger, "n"))
				continue
			}
			allocationsByPodName[pod.Name] = allocation
			require.NoError(t, rebuilt.SetPod(pod.cloneAsBound("n", allocation.Annotations()[AnnotationResourceStatus]).Pod))
		}
		require.Equal(t, formatNodeState(ledger, "n"), formatNodeState(rebuilt, "n"), "the annotations must rebuild the ledger")
	}
	assert.Greater(t, placedPodCount, 2000)
}

package numa

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestKubeletRule(t *testing.T) {
	configureKubelet := func(k Kubelet) func(*Machine) {
		k.HasStaticMemoryPolicy = true
		return func(m *Machine) { m.Kubelet = k }
	}
	withRestrictedKubelet := configureKubelet(Kubelet{TopologyPolicy: Restricted})
	podsUsingFiveCPUsPerZone := []testPod{newBoundPodWithCPUSet("0-4"), newBoundPodWithCPUSet("8-12")}
	newPinnedPod := func(requests string) testPod { return newBurstablePod("p", requests).withGuaranteedQOS() }
	runScenarios(t, map[string]placementScenario{
		"rejects a split that an empty machine does not need": {editMachine: withRestrictedKubelet, runningPods: podsUsingFiveCPUsPerZone, pod: newPendingCPUBindingPod("cpu=4,memory=1Gi").withGuaranteedQOS(), expectedReason: KubeletWouldRefuse},
		"rejects it under a BestEffort label too":             {editMachine: withRestrictedKubelet, topologyPolicy: BestEffort, runningPods: podsUsingFiveCPUsPerZone, pod: newPinnedPod("cpu=4,memory=1Gi"), expectedReason: KubeletWouldRefuse},
		"is skipped for a Burstable pod":                      {editMachine: withRestrictedKubelet, runningPods: podsUsingFiveCPUsPerZone, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "6-7,14-15", expectedZones: "0:cpu=2 1:cpu=2"},
		"selects the lowest zone":                             {editMachine: withRestrictedKubelet, runningPods: []testPod{newBoundPodInZone(0, "cpu=4")}, pod: newPinnedPod("cpu=2,memory=1Gi"), expectedZones: "0:cpu=2,memory=1Gi"},
		"CPUs and memory prefer different widths":             {editMachine: withRestrictedKubelet, pod: newPinnedPod("cpu=10,memory=2Gi"), expectedReason: KubeletWouldRefuse},
		"CPUs and memory prefer the same width":               {editMachine: withRestrictedKubelet, pod: newPinnedPod("cpu=10,memory=40Gi"), expectedZones: "0:cpu=8,memory=20Gi 1:cpu=2,memory=20Gi"},
		"fractional CPUs prefer no width":                     {editMachine: withRestrictedKubelet, pod: newPinnedPod("cpu=1500m,memory=40Gi"), expectedZones: "0:cpu=750m,memory=20Gi 1:cpu=750m,memory=20Gi"},
		"CPU policy none prefers no width":                    {editMachine: configureKubelet(Kubelet{TopologyPolicy: Restricted, SharesCPUs: true}), pod: newPinnedPod("cpu=2,memory=40Gi"), expectedZones: "0:cpu=1,memory=20Gi 1:cpu=1,memory=20Gi"},
		"a single-zone memory group excludes wider sets":      {editMachine: withRestrictedKubelet, runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS()}, pod: newPinnedPod("cpu=10,memory=40Gi"), expectedReason: KubeletWouldRefuse},
		"memory groups apply under BestEffort":                {editMachine: configureKubelet(Kubelet{TopologyPolicy: BestEffort}), runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS()}, pod: newPinnedPod("cpu=2,memory=40Gi"), expectedReason: KubeletWouldRefuse},
		"BestEffort lets CPUs span zones":                     {editMachine: configureKubelet(Kubelet{TopologyPolicy: BestEffort}), runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS()}, pod: newPinnedPod("cpu=10,memory=2Gi"), expectedZones: "0:cpu=2,memory=1Gi 1:cpu=8,memory=1Gi"},
		"amplified CPUs cannot be pinned":                     {editMachine: withRestrictedKubelet, amplificationRatiosJSON: `{"cpu":2}`, runningPods: []testPod{newBoundPodInZone(0, "cpu=6")}, pod: newPinnedPod("cpu=4,memory=1Gi"), expectedZones: "1:cpu=4,memory=1Gi"},
		"applies under a stricter label": {
			editMachine: configureKubelet(Kubelet{TopologyPolicy: BestEffort}), topologyPolicy: Restricted, runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS()},
			pod: newPinnedPod("cpu=2,memory=40Gi"), expectedReason: KubeletWouldRefuse,
		},
		"a stricter label selects the zones": {
			editMachine: configureKubelet(Kubelet{TopologyPolicy: BestEffort}), topologyPolicy: Restricted, runningPods: []testPod{newBoundPodInZone(0, "cpu=4")},
			pod: newPinnedPod("cpu=2,memory=1Gi"), expectedZones: "1:cpu=2,memory=1Gi",
		},
		"reserved CPUs count towards the width": {
			editMachine: func(m *Machine) { withRestrictedKubelet(m); m.Reserved = parseCPUs("0,8") }, pod: newPinnedPod("cpu=8,memory=40Gi"), expectedReason: KubeletWouldRefuse,
		},
	})
}

// newPodWithContainers returns a Guaranteed pod. Each of rolesAndCPURequests is the cpu request
// of a container with 1Gi, with an optional prefix "init " or "sidecar ".
func newPodWithContainers(rolesAndCPURequests ...string) testPod {
	pod := newBurstablePod("p", "")
	pod.Spec.Containers = nil
	for _, spec := range rolesAndCPURequests {
		role, cpu, isInit := strings.Cut(spec, " ")
		if !isInit {
			cpu = spec
		}
		amounts := parseResources("memory=1Gi,cpu=" + cpu)
		c := corev1.Container{Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts}}
		if role == "sidecar" {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		if isInit {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

func withKubelet(policy Policy, scope Scope) func(*Machine) {
	return func(m *Machine) {
		m.Kubelet = Kubelet{TopologyPolicy: policy, Scope: scope, HasStaticMemoryPolicy: true}
	}
}

func TestContainerScope(t *testing.T) {
	withSingleNUMANodeKubelet, withUnknownScopeKubelet := withKubelet(SingleNUMANode, ContainerScope), withKubelet(Restricted, "")
	podsUsingSixCPUsInZone0 := []testPod{newBoundPodWithCPUSet("0-5")}
	const separateZones = "0:cpu=6,memory=1Gi 1:cpu=6,memory=1Gi"
	runScenarios(t, map[string]placementScenario{
		"each container has a zone":                      {editMachine: withSingleNUMANodeKubelet, pod: newPodWithContainers("6", "6"), expectedZones: separateZones},
		"pod scope needs one zone for all containers":    {editMachine: withKubelet(SingleNUMANode, PodScope), pod: newPodWithContainers("6", "6"), expectedReason: NoSingleZone},
		"bound CPUs are in the containers' zones":        {editMachine: withSingleNUMANodeKubelet, pod: newPodWithContainers("6", "4").withLabel("koordinator.sh/qosClass", "LSR"), expectedCPUs: "0-5,8-11", expectedZones: "0:cpu=6,memory=1Gi 1:cpu=4,memory=1Gi"},
		"a container is too large":                       {editMachine: withSingleNUMANodeKubelet, pod: newPodWithContainers("9"), expectedReason: KubeletWouldRefuse},
		"the kubelet does not backtrack":                 {editMachine: withSingleNUMANodeKubelet, runningPods: []testPod{newBoundPodWithCPUSet("0-1"), newBoundPodWithCPUSet("8-12")}, pod: newPodWithContainers("3", "6"), expectedReason: KubeletWouldRefuse},
		"reusable CPUs constrain the next container":     {editMachine: withSingleNUMANodeKubelet, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("init 1", "4"), expectedReason: KubeletWouldRefuse},
		"a fractional init container does not constrain": {editMachine: withSingleNUMANodeKubelet, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("init 500m", "4"), expectedZones: "0:memory=1Gi 1:cpu=4,memory=1Gi"},
		"a sidecar does not constrain":                   {editMachine: withSingleNUMANodeKubelet, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("sidecar 1", "4"), expectedZones: "0:cpu=1,memory=1Gi 1:cpu=4,memory=1Gi"},
		"an init container's CPUs are reused":            {editMachine: withSingleNUMANodeKubelet, pod: newPodWithContainers("init 8", "4", "4"), expectedZones: "0:cpu=8,memory=2Gi"},
		"a Burstable pod is not aligned":                 {editMachine: withSingleNUMANodeKubelet, pod: newBurstablePod("p", "cpu=12")},
		"a device does not align shared CPUs":            {editMachine: withSingleNUMANodeKubelet, pod: newBurstablePod("p", "cpu=12"), deviceProvider: &fakeDeviceProvider{requestedCount: 1, freeByZone: []int64{0, 1}, totalByZone: []int64{1, 1}}},
		"devices are aligned with their container":       {editMachine: withSingleNUMANodeKubelet, runningPods: []testPod{newBoundPodWithCPUSet("8-13")}, pod: newPodWithContainers("4"), deviceProvider: &fakeDeviceProvider{requestedCount: 1, freeByZone: []int64{0, 1}, totalByZone: []int64{1, 1}}, expectedReason: KubeletWouldRefuse},
		"a label aligns the whole pod":                   {editMachine: withSingleNUMANodeKubelet, topologyPolicy: SingleNUMANode, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("2", "4"), expectedReason: NoSingleZone},
		"an unknown scope checks container scope":        {editMachine: withUnknownScopeKubelet, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("init 1", "4"), expectedReason: KubeletWouldRefuse},
		"an unknown scope checks pod scope":              {editMachine: withUnknownScopeKubelet, pod: newPodWithContainers("6", "6"), expectedReason: KubeletWouldRefuse},
		"an unknown scope records container scope":       {editMachine: withUnknownScopeKubelet, runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("2", "4", "100m"), expectedZones: "0:cpu=2,memory=2Gi 1:cpu=4100m,memory=1Gi"},
		"pod scope ignores reusable CPUs":                {editMachine: withKubelet(Restricted, PodScope), runningPods: podsUsingSixCPUsInZone0, pod: newPodWithContainers("init 1", "4"), expectedZones: "1:cpu=4,memory=1Gi"},
		"whole cores for each container":                 {editMachine: func(m *Machine) { m.Kubelet.FullPCPUsOnly = true }, pod: newPodWithContainers("1", "3"), expectedReason: PartialCore},
	})
}

func TestContainersKeepTheirMemoryGroups(t *testing.T) {
	s := placementScenario{editMachine: withKubelet(Restricted, ContainerScope)}
	live, pod := s.buildLedger(t), newPodWithContainers("6", "6")
	allocation, _ := live.Reserve(mustSucceed(live.Prepare(pod.Pod)), "n", nil)
	status := allocation.Annotations()[AnnotationResourceStatus]
	assert.JSONEq(t, `{"numaNodeResources":[{"node":0,"resources":{"cpu":"6","memory":"1Gi"}},{"node":1,"resources":{"cpu":"6","memory":"1Gi"}}],"memoryGroups":[[0],[1]]}`, status)
	s.runningPods = []testPod{pod.cloneAsBound("n", status)}
	for _, ledger := range []*Ledger{live, s.buildLedger(t)} {
		assert.Equal(t, Fits, ledger.Filter(mustSucceed(ledger.Prepare(newBurstablePod("q", "cpu=2,memory=1Gi").withGuaranteedQOS().Pod)), "n", nil).Code)
		assert.Equal(t, KubeletWouldRefuse, ledger.Filter(mustSucceed(ledger.Prepare(newBurstablePod("q", "cpu=100m,memory=40Gi").withGuaranteedQOS().Pod)), "n", nil).Code)
	}
}

// In every scope, Filter and Reserve agree, no CPU is allocated twice, and a
// ledger that is rebuilt from the annotations gives the same results.
func TestRandomContainers(t *testing.T) {
	rng, placedCount := rand.New(rand.NewPCG(5, 5)), 0
	for range 400 {
		m := newRandomMachine(rng)
		m.Kubelet = Kubelet{TopologyPolicy: topologyPolicies[rng.IntN(3)], Scope: []Scope{"", ContainerScope, PodScope}[rng.IntN(3)], HasStaticMemoryPolicy: rng.IntN(2) == 0}
		s := placementScenario{editMachine: func(into *Machine) { *into = m }, topologyPolicy: []Policy{"", "", "", Restricted, SingleNUMANode}[rng.IntN(5)]}
		live := s.buildLedger(t)
		rebuilt := s.buildLedger(t)
		allocated := m.Reserved
		for i := range 8 {
			specs := []string{fmt.Sprint(1 + rng.IntN(4))}
			for range rng.IntN(3) {
				specs = append(specs, []string{"", "init ", "sidecar "}[rng.IntN(3)]+[]string{"1", "2", "4", "500m"}[rng.IntN(4)])
			}
			pod := newPodWithContainers(specs...).withResourceSpec([]string{"", requiredFullPCPUsSpec, requiredSpreadSpec}[rng.IntN(3)]).withLabel("koordinator.sh/qosClass", []string{"LS", "LSR"}[rng.IntN(2)])
			pod.UID, pod.Name = "", fmt.Sprint(i)
			p := mustSucceed(live.Prepare(pod.Pod))
			filterReason := live.Filter(p, "n", nil)
			allocation, reason := live.Reserve(p, "n", nil)
			require.Equal(t, filterReason, reason)
			rebuiltAllocation, _ := rebuilt.Fork().Reserve(mustSucceed(rebuilt.Prepare(pod.Pod)), "n", nil)
			require.Equal(t, allocation, rebuiltAllocation)
			if reason.Code != Fits {
				continue
			}
			placedCount++
			if p.bindPolicy != "" {
				require.EqualValues(t, p.milliCPU, allocation.CPUs.Len()*milliPerCPU)
				require.Equal(t, allocated.Len()+allocation.CPUs.Len(), allocated.Union(allocation.CPUs).Len())
				allocated = allocated.Union(allocation.CPUs)
			}
			require.NoError(t, rebuilt.SetPod(pod.cloneAsBound("n", allocation.Annotations()[AnnotationResourceStatus]).Pod))
		}
	}
	assert.Greater(t, placedCount, 500)
}

func TestMemoryPolicyNone(t *testing.T) {
	configureKubelet := func(policy Policy, scope Scope) func(*Machine) {
		return func(m *Machine) { m.Kubelet = Kubelet{TopologyPolicy: policy, Scope: scope} }
	}
	newGuaranteedPod := func(requests string) testPod { return newBurstablePod("p", requests).withGuaranteedQOS() }
	runScenarios(t, map[string]placementScenario{
		"memory prefers no width, container scope": {editMachine: configureKubelet(Restricted, ContainerScope), pod: newGuaranteedPod("cpu=12,memory=4Gi"), expectedZones: "0:cpu=8 1:cpu=4"},
		"memory prefers no width, pod scope":       {editMachine: configureKubelet(Restricted, PodScope), pod: newGuaranteedPod("cpu=12,memory=4Gi"), expectedZones: "0:cpu=8,memory=2Gi 1:cpu=4,memory=2Gi"},
		"memory may exceed the zone":               {editMachine: configureKubelet(SingleNUMANode, PodScope), pod: newGuaranteedPod("cpu=2,memory=40Gi"), expectedZones: "0:cpu=2,memory=32Gi"},
		"memory alone gives no hints":              {editMachine: configureKubelet(SingleNUMANode, ContainerScope), pod: newGuaranteedPod("cpu=500m,memory=40Gi")},
		"a label constrains memory":                {editMachine: configureKubelet(SingleNUMANode, PodScope), topologyPolicy: SingleNUMANode, pod: newGuaranteedPod("cpu=2,memory=40Gi"), expectedReason: NoSingleZone},
		"CPUs are still aligned":                   {editMachine: configureKubelet(SingleNUMANode, PodScope), pod: newGuaranteedPod("cpu=12,memory=4Gi"), expectedReason: NoSingleZone},
		"running pods form no memory groups": {
			editMachine: configureKubelet(Restricted, PodScope), runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS()},
			pod: newGuaranteedPod("cpu=10,memory=2Gi"), expectedZones: "0:cpu=2,memory=1Gi 1:cpu=8,memory=1Gi",
		},
	})
}

func TestPodLevelResourcesAreNotPinned(t *testing.T) {
	newPodWithPodLevelResources := func(requests string) testPod {
		return newBurstablePod("p", requests).withGuaranteedQOS().withPodLevelResources()
	}
	withPodScopeKubelet := withKubelet(SingleNUMANode, PodScope)
	newProviderWithGPUInZone1 := func(free int64) Provider {
		return &fakeDeviceProvider{requestedCount: 1, freeByZone: []int64{0, free}, totalByZone: []int64{1, 1}}
	}
	runScenarios(t, map[string]placementScenario{
		"container scope":            {editMachine: withKubelet(SingleNUMANode, ContainerScope), pod: newPodWithPodLevelResources("cpu=12,memory=40Gi")},
		"pod scope":                  {editMachine: withPodScopeKubelet, pod: newPodWithPodLevelResources("cpu=12,memory=40Gi")},
		"unknown scope":              {editMachine: withKubelet(Restricted, ""), pod: newPodWithPodLevelResources("cpu=12,memory=4Gi")},
		"full-pcpus-only":            {editMachine: func(m *Machine) { m.Kubelet.FullPCPUsOnly = true }, pod: newPodWithPodLevelResources("cpu=3,memory=1Gi")},
		"devices align nothing else": {editMachine: withPodScopeKubelet, deviceProvider: newProviderWithGPUInZone1(1), pod: newPodWithPodLevelResources("cpu=12,memory=40Gi")},
		"devices are still checked":  {editMachine: withPodScopeKubelet, deviceProvider: newProviderWithGPUInZone1(0), pod: newPodWithPodLevelResources("cpu=12,memory=40Gi"), expectedReason: InsufficientDevices},
		"a label still applies":      {editMachine: withPodScopeKubelet, topologyPolicy: SingleNUMANode, pod: newPodWithPodLevelResources("cpu=12,memory=4Gi"), expectedReason: NoSingleZone},
		"an LSR pod still binds":     {editMachine: withPodScopeKubelet, pod: newPodWithPodLevelResources("cpu=2,memory=1Gi").withLabel("koordinator.sh/qosClass", "LSR"), expectedCPUs: "0-1", expectedZones: "0:cpu=2"},
		"a running one forms no memory group": {
			editMachine: withKubelet(Restricted, PodScope), runningPods: []testPod{newBoundPodInZone(0, "cpu=1,memory=1Gi").withGuaranteedQOS().withPodLevelResources()},
			pod: newBurstablePod("p", "cpu=10,memory=40Gi").withGuaranteedQOS(), expectedZones: "0:cpu=2,memory=20Gi 1:cpu=8,memory=20Gi",
		},
	})
}

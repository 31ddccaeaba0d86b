package numa

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
)

// placementScenario places one pod on node "n", which has two zones by default.
type placementScenario struct {
	args                    config.NodeNUMAResourceArgs
	editMachine             func(*Machine)
	topologyPolicy          Policy
	bindPolicy              string
	allocateStrategy        config.NUMAAllocateStrategy
	amplificationRatiosJSON string
	runningPods             []testPod
	pod                     testPod
	deviceProvider          Provider

	expectedReason Code
	expectedCPUs   string
	expectedZones  string
	expectedScore  int64 // checked unless 0; -1 means an expected score of 0
}

func (s placementScenario) buildLedger(t *testing.T) *Ledger {
	m := newTwoZoneMachine()
	if s.editMachine != nil {
		s.editMachine(&m)
	}
	n := newNode("n", map[string]string{topologyPolicyLabel: string(s.topologyPolicy), bindPolicyLabel: s.bindPolicy, allocateStrategyLabel: string(s.allocateStrategy)})
	n.Annotations = map[string]string{amplificationRatioAnnotation: s.amplificationRatiosJSON}
	ledger := newLedger(t, s.args)
	// Set the pods first: their CPUs must be counted although the topology arrives later.
	for _, pod := range s.runningPods {
		require.NoError(t, ledger.SetPod(pod.Pod))
	}
	require.NoError(t, ledger.SetNode(n))
	ledger.SetTopology("n", mustSucceed(NewTopology(m)))
	return ledger
}

func runScenarios(t *testing.T, scenarios map[string]placementScenario) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			ledger := s.buildLedger(t)
			p := mustSucceed(ledger.Prepare(s.pod.Pod))
			assert.Equal(t, s.expectedReason.String(), ledger.Filter(p, "n", s.deviceProvider).Code.String())
			if s.expectedScore != 0 {
				assert.Equal(t, max(s.expectedScore, 0), ledger.Score(p, "n", s.deviceProvider), "score")
			}
			allocation, reason := ledger.Reserve(p, "n", s.deviceProvider)
			assert.Equal(t, s.expectedReason.String(), reason.Code.String())
			assert.Equal(t, s.expectedCPUs, allocation.CPUs.String())
			assert.Equal(t, s.expectedZones, formatZones(allocation))
		})
	}
}

func withCoreSizesByZone(coreSizesByZone ...[]int) func(*Machine) {
	return func(m *Machine) { *m = newMachine(coreSizesByZone...) }
}

func newScoringStrategy(kind config.ScoringStrategyType, names ...corev1.ResourceName) *config.ScoringStrategy {
	s := &config.ScoringStrategy{Type: kind}
	for _, name := range names {
		s.Resources = append(s.Resources, config.ResourceSpec{Name: name, Weight: 1})
	}
	return s
}

func newPendingCPUBindingPod(requests string) testPod { return newCPUBindingPod("p", requests) }

func TestCPUBinding(t *testing.T) {
	const mostAllocated = config.NUMAMostAllocated
	const pcpuLevelSpec = `{"preferredCPUBindPolicy":"SpreadByPCPUs","preferredCPUExclusivePolicy":"PCPULevel"}`
	const numaNodeLevelSpec = `{"preferredCPUExclusivePolicy":"NUMANodeLevel"}`
	podsOnFirstCore := []testPod{newBoundPodWithCPUSet("0-1")}
	podsWithExclusiveCores := []testPod{newBoundPodWithCPUSet("8-15"), newBoundPodWithCPUSet("0,2").withResourceSpec(pcpuLevelSpec)}
	withHybridCores := withCoreSizesByZone([]int{2, 2, 1, 1})
	emptyBindPolicy := config.CPUBindPolicy("")
	runScenarios(t, map[string]placementScenario{
		"full, emptiest zone":                    {runningPods: podsOnFirstCore, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "8-11"},
		"full, fullest zone":                     {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "2-5"},
		"strategy follows zone scoring":          {runningPods: podsOnFirstCore, args: config.NodeNUMAResourceArgs{NUMAScoringStrategy: newScoringStrategy(config.MostAllocated, "cpu")}, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "2-5"},
		"the pod's strategy overrides the label": {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=4").withTopologySpec(`{"numaAllocateStrategy":"LeastAllocated"}`), expectedCPUs: "8-11"},
		"full, odd and preferred":                {runningPods: podsOnFirstCore, pod: newPendingCPUBindingPod("cpu=3"), expectedCPUs: "8-10"},
		"full, odd and required":                 {runningPods: podsOnFirstCore, pod: newPendingCPUBindingPod("cpu=3").withResourceSpec(requiredFullPCPUsSpec), expectedReason: PartialCore},
		"full, two sockets":                      {runningPods: podsOnFirstCore, pod: newPendingCPUBindingPod("cpu=10"), expectedCPUs: "2-3,8-15"},
		"full, required, two sockets":            {pod: newPendingCPUBindingPod("cpu=10").withResourceSpec(requiredFullPCPUsSpec), expectedCPUs: "0-9"},
		"full, no whole core left":               {runningPods: []testPod{newBoundPodWithCPUSet("0,2,4,6,8,10,12,14")}, pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(requiredFullPCPUsSpec), expectedReason: InsufficientCPUs},
		"spread 3":                               {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=3").withResourceSpec(preferredSpreadSpec), expectedCPUs: "2,4,6"},
		"spread 4":                               {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=4").withResourceSpec(preferredSpreadSpec), expectedCPUs: "8,10,12,14"},
		"one zone has priority over spreading":   {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=6").withResourceSpec(preferredSpreadSpec), expectedCPUs: "2-7"},
		"spread, required":                       {runningPods: podsOnFirstCore, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=6").withResourceSpec(requiredSpreadSpec), expectedCPUs: "2,4,6,8,10,12"},
		"PCPULevel avoids exclusive cores":       {runningPods: podsWithExclusiveCores, pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(pcpuLevelSpec), expectedCPUs: "4,6"},
		"other policies use exclusive cores":     {runningPods: podsWithExclusiveCores, pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(preferredSpreadSpec), expectedCPUs: "1,3"},
		"NUMANodeLevel avoids the zone":          {runningPods: []testPod{newBoundPodWithCPUSet("0-1").withResourceSpec(numaNodeLevelSpec)}, allocateStrategy: mostAllocated, pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(numaNodeLevelSpec), expectedCPUs: "8-9"},
		"exclusivity is only a preference":       {runningPods: []testPod{newBoundPodWithCPUSet("0-1").withResourceSpec(numaNodeLevelSpec), newBoundPodWithCPUSet("8-15")}, pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(numaNodeLevelSpec), expectedCPUs: "2-3"},
		"never more than requested":              {editMachine: withCoreSizesByZone([]int{2, 2}, []int{2, 2}, []int{2, 2}), pod: newPendingCPUBindingPod("cpu=7"), expectedCPUs: "0-6"},
		"preferred binding is filtered":          {runningPods: []testPod{newBoundPodWithCPUSet("0-13")}, pod: newPendingCPUBindingPod("cpu=4"), expectedReason: InsufficientCPUs},
		"distribute without a policy":            {allocateStrategy: config.NUMADistributeEvenly, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "0-1,8-9"},

		"hybrid, required":            {editMachine: withHybridCores, pod: newPendingCPUBindingPod("cpu=4").withResourceSpec(requiredFullPCPUsSpec), expectedCPUs: "0-3"},
		"hybrid, odd and required":    {editMachine: withHybridCores, pod: newPendingCPUBindingPod("cpu=3").withResourceSpec(requiredFullPCPUsSpec), expectedCPUs: "0-1,4"},
		"hybrid, cores do not add up": {editMachine: withHybridCores, runningPods: []testPod{newBoundPodWithCPUSet("4-5")}, pod: newPendingCPUBindingPod("cpu=3").withResourceSpec(requiredFullPCPUsSpec), expectedReason: InsufficientCPUs},
		"hybrid, reserved, kubernetes#140495": {
			editMachine: func(m *Machine) { withHybridCores(m); m.Reserved = parseCPUs("0") }, pod: newPendingCPUBindingPod("cpu=2"), expectedCPUs: "2-3",
		},

		"the node's policy has priority, koordinator#1890": {bindPolicy: "FullPCPUsOnly", pod: newPendingCPUBindingPod("cpu=4").withResourceSpec(preferredSpreadSpec), expectedCPUs: "0-3"},
		"the node binds every pod":                         {bindPolicy: "SpreadByPCPUs", pod: newBurstablePod("p", "cpu=2"), expectedCPUs: "0,2"},
		"the kubelet forces whole cores":                   {editMachine: func(m *Machine) { m.Kubelet.FullPCPUsOnly = true }, pod: newBurstablePod("p", "cpu=3"), expectedReason: PartialCore},
		"required policies differ":                         {bindPolicy: "FullPCPUsOnly", pod: newPendingCPUBindingPod("cpu=4").withResourceSpec(requiredSpreadSpec), expectedReason: BindPolicyConflict},
		"fractional":                                       {pod: newPendingCPUBindingPod("cpu=1500m"), expectedReason: FractionalCPU},
		"no CPU topology, koordinator#721":                 {editMachine: func(m *Machine) { m.CPUs = nil }, pod: newPendingCPUBindingPod("cpu=2"), expectedReason: NoCPUTopology},
		"ConstrainedBurst binds nothing":                   {pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(`{"preferredCPUBindPolicy":"ConstrainedBurst"}`)},
		"an empty default binds nothing":                   {args: config.NodeNUMAResourceArgs{DefaultCPUBindPolicy: &emptyBindPolicy}, pod: newPendingCPUBindingPod("cpu=2")},
		"a batch pod binds nothing":                        {pod: newPendingCPUBindingPod("cpu=2").withLabel("koordinator.sh/priority-class", "koord-batch")},
		"a pod without requests is skipped":                {topologyPolicy: SingleNUMANode, editMachine: func(m *Machine) { *m = Machine{} }, pod: newPendingCPUBindingPod(""), expectedScore: -1},
	})
}

func TestZoneSelection(t *testing.T) {
	const singleNUMANodeSpec = `{"numaTopologyPolicy":"SingleNUMANode"}`
	withFourZones := withCoreSizesByZone(slices.Repeat([][]int{{2, 2, 2, 2}}, 4)...)
	newGPUProvider := func(freeByZone ...int64) *fakeDeviceProvider {
		return &fakeDeviceProvider{requestedCount: 1, freeByZone: freeByZone, totalByZone: []int64{4, 4}, preferredZones: 0b10}
	}
	runScenarios(t, map[string]placementScenario{
		"whole cores split 4+6": {topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=10").withResourceSpec(requiredFullPCPUsSpec), expectedCPUs: "0-3,8-13", expectedZones: "0:cpu=4 1:cpu=6"},
		"no single zone":        {topologyPolicy: SingleNUMANode, pod: newPendingCPUBindingPod("cpu=10").withResourceSpec(requiredFullPCPUsSpec), expectedReason: NoSingleZone},
		"split 3+6":             {topologyPolicy: Restricted, runningPods: []testPod{newBoundPodWithCPUSet("0-4")}, pod: newPendingCPUBindingPod("cpu=9"), expectedCPUs: "5-13", expectedZones: "0:cpu=3 1:cpu=6"},
		"split 4+5":             {topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=9"), expectedCPUs: "0-3,8-12", expectedZones: "0:cpu=4 1:cpu=5"},
		"split in millicores":   {topologyPolicy: Restricted, pod: newBurstablePod("p", "cpu=9"), expectedZones: "0:cpu=4500m 1:cpu=4500m"},
		"split 2+2":             {topologyPolicy: Restricted, runningPods: []testPod{newBoundPodWithCPUSet("0-4"), newBoundPodWithCPUSet("8-12")}, pod: newPendingCPUBindingPod("cpu=4"), expectedCPUs: "6-7,14-15", expectedZones: "0:cpu=2 1:cpu=2"},
		"split 8+2": {
			editMachine: withFourZones, topologyPolicy: Restricted, runningPods: []testPod{newBoundPodWithCPUSet("0-15"), newBoundPodWithCPUSet("24-29")},
			pod: newPendingCPUBindingPod("cpu=10"), expectedCPUs: "16-23,30-31", expectedZones: "2:cpu=8 3:cpu=2",
		},
		"the best pair": {
			editMachine: withFourZones, topologyPolicy: Restricted, runningPods: []testPod{newBoundPodInZone(1, "cpu=3"), newBoundPodInZone(2, "cpu=3")},
			pod: newBurstablePod("p", "cpu=10"), expectedZones: "0:cpu=5 3:cpu=5",
		},
		"hybrid cores add up across zones": {
			editMachine: withCoreSizesByZone([]int{2, 2}, []int{2, 1}), topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=5").withResourceSpec(requiredFullPCPUsSpec), expectedCPUs: "0-1,4-6", expectedZones: "0:cpu=2 1:cpu=3",
		},
		"shared pods count, koordinator#1647": {topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodInZone(0, "cpu=7"), newBoundPodWithCPUSet("8-15")}, pod: newPendingCPUBindingPod("cpu=2"), expectedReason: InsufficientZoneResources},
		"reserved CPUs shrink a zone":         {topologyPolicy: SingleNUMANode, editMachine: func(m *Machine) { m.Reserved = parseCPUs("0,8") }, pod: newBurstablePod("p", "cpu=7001m"), expectedReason: NoSingleZone},
		"one zone is recorded too":            {topologyPolicy: SingleNUMANode, editMachine: withCoreSizesByZone([]int{2, 2}), pod: newBurstablePod("p", "cpu=1"), expectedZones: "0:cpu=1"},
		"no zones":                            {topologyPolicy: BestEffort, editMachine: func(m *Machine) { m.Zones = nil }, pod: newPendingCPUBindingPod("cpu=2"), expectedReason: NoZones},
		"policies differ":                     {topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=2").withTopologySpec(singleNUMANodeSpec), expectedReason: TopologyPolicyConflict},
		"best effort is filtered":             {topologyPolicy: BestEffort, pod: newBurstablePod("p", "memory=65Gi"), expectedReason: InsufficientZoneResources},
		"best effort falls back to all zones": {
			topologyPolicy: BestEffort, runningPods: []testPod{newBoundPodInZone(0, "cpu=8"), newBoundPodInZone(1, "memory=32Gi")}, pod: newBurstablePod("p", "cpu=1,memory=1Gi"), expectedZones: "0:memory=1Gi 1:cpu=1",
		},
		"distribute evenly": {topologyPolicy: Restricted, allocateStrategy: config.NUMADistributeEvenly, pod: newPendingCPUBindingPod("cpu=4,memory=2Gi"), expectedCPUs: "0-1,8-9", expectedZones: "0:cpu=2,memory=1Gi 1:cpu=2,memory=1Gi"},
		"sparse zone IDs": {
			editMachine: func(m *Machine) {
				m.Zones[1].ID = 250
				for i := 8; i < 16; i++ {
					m.CPUs[i].Zone = 250
				}
			},
			runningPods: []testPod{newBoundPodWithCPUSet("0-1")}, pod: newPendingCPUBindingPod("cpu=2").withTopologySpec(singleNUMANodeSpec), expectedCPUs: "8-9", expectedZones: "250:cpu=2",
		},

		"a one-zone pod avoids shared zones": {runningPods: []testPod{newBoundPodWithCPUSet("6-9")}, pod: newPendingCPUBindingPod("cpu=2").withTopologySpec(singleNUMANodeSpec), expectedReason: NoSingleZone},
		"Preferred exclusivity allows shared zones": {
			runningPods: []testPod{newBoundPodWithCPUSet("6-9")}, pod: newPendingCPUBindingPod("cpu=2").withTopologySpec(`{"numaTopologyPolicy":"SingleNUMANode","singleNUMANodeExclusive":"Preferred"}`),
			expectedCPUs: "0-1", expectedZones: "0:cpu=2",
		},
		"a wide pod avoids single zones": {runningPods: []testPod{newBoundPodWithCPUSet("0-1")}, pod: newPendingCPUBindingPod("cpu=10").withTopologySpec(`{"numaTopologyPolicy":"Restricted"}`), expectedReason: NoAlignedZones},

		"devices outweigh CPUs":           {topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodInZone(1, "cpu=6")}, deviceProvider: newGPUProvider(4, 3), pod: newBurstablePod("p", "cpu=1"), expectedZones: "1:cpu=1"},
		"devices prefer one zone":         {topologyPolicy: Restricted, deviceProvider: newGPUProvider(4, 4), pod: newBurstablePod("p", "cpu=10"), expectedReason: NoAlignedZones},
		"best effort accepts a wider set": {topologyPolicy: BestEffort, deviceProvider: newGPUProvider(4, 4), pod: newBurstablePod("p", "cpu=10"), expectedZones: "0:cpu=5 1:cpu=5"},
		"no devices are free":             {topologyPolicy: BestEffort, deviceProvider: newGPUProvider(0, 0), pod: newBurstablePod("p", "cpu=1"), expectedReason: InsufficientDevices},
	})
}

func TestScores(t *testing.T) {
	podsInZone0 := []testPod{newBoundPodInZone(0, "cpu=4,memory=8Gi")}
	pod := newBurstablePod("p", "cpu=2,memory=8Gi")
	newCPUAndMemoryStrategy := func(kind config.ScoringStrategyType) *config.ScoringStrategy {
		return newScoringStrategy(kind, "cpu", "memory")
	}
	type args = config.NodeNUMAResourceArgs
	const inZone0, inZone1 = "0:cpu=2,memory=8Gi", "1:cpu=2,memory=8Gi"
	runScenarios(t, map[string]placementScenario{
		"least allocated, koordinator#1680": {topologyPolicy: SingleNUMANode, runningPods: podsInZone0, pod: pod, expectedZones: inZone1, expectedScore: 75},
		"zones by most allocated":           {topologyPolicy: SingleNUMANode, runningPods: podsInZone0, args: args{NUMAScoringStrategy: newCPUAndMemoryStrategy(config.MostAllocated)}, pod: pod, expectedZones: inZone0, expectedScore: 37},
		"both by most allocated":            {topologyPolicy: SingleNUMANode, runningPods: podsInZone0, args: args{ScoringStrategy: newCPUAndMemoryStrategy(config.MostAllocated), NUMAScoringStrategy: newCPUAndMemoryStrategy(config.MostAllocated)}, pod: pod, expectedZones: inZone0, expectedScore: 62},
		"both balanced":                     {topologyPolicy: SingleNUMANode, runningPods: podsInZone0, args: args{ScoringStrategy: newCPUAndMemoryStrategy(config.BalancedAllocation), NUMAScoringStrategy: newCPUAndMemoryStrategy(config.BalancedAllocation)}, pod: pod, expectedZones: inZone1, expectedScore: 100},
		"balanced in the fuller zone":       {topologyPolicy: SingleNUMANode, runningPods: podsInZone0, args: args{ScoringStrategy: newCPUAndMemoryStrategy(config.BalancedAllocation), NUMAScoringStrategy: newCPUAndMemoryStrategy(config.MostAllocated)}, pod: pod, expectedZones: inZone0, expectedScore: 87},
		"zones have weights of their own": {
			topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodInZone(0, "cpu=2"), newBoundPodInZone(1, "memory=24Gi")},
			args: args{NUMAScoringStrategy: newScoringStrategy(config.LeastAllocated, "cpu")}, pod: pod, expectedZones: inZone1, expectedScore: 37,
		},
		"only the chosen zones count":     {topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodWithCPUSet("0-7")}, args: args{ScoringStrategy: newScoringStrategy(config.LeastAllocated, "cpu")}, pod: newPendingCPUBindingPod("cpu=2"), expectedCPUs: "8-9", expectedZones: "1:cpu=2", expectedScore: 75},
		"the whole node":                  {runningPods: podsInZone0, pod: pod, expectedScore: 68},
		"abstain, koordinator#3003":       {runningPods: podsInZone0, args: args{AbstainWithoutAlignment: true}, pod: pod, expectedScore: -1},
		"no abstention for a binding pod": {args: args{AbstainWithoutAlignment: true}, pod: newPendingCPUBindingPod("cpu=8"), expectedCPUs: "0-7", expectedScore: 75},
		"an extended resource that is not requested": {
			topologyPolicy: SingleNUMANode, args: args{ScoringStrategy: newScoringStrategy(config.LeastAllocated, "cpu", "example.com/foo")},
			editMachine: func(m *Machine) { m.Zones[0].Allocatable = parseResources("cpu=8,memory=32Gi,example.com/foo=1") }, pod: newBurstablePod("p", "cpu=2"), expectedZones: "0:cpu=2", expectedScore: 75,
		},

		"an amplified zone":               {topologyPolicy: SingleNUMANode, amplificationRatiosJSON: `{"cpu":1.5}`, pod: newBurstablePod("p", "cpu=12"), expectedZones: "0:cpu=12", expectedScore: 50},
		"bound CPUs are amplified":        {topologyPolicy: SingleNUMANode, amplificationRatiosJSON: `{"cpu":2}`, runningPods: []testPod{newBoundPodWithCPUSet("0-1,8-9")}, pod: newPendingCPUBindingPod("cpu=2"), expectedCPUs: "2-3", expectedZones: "0:cpu=2", expectedScore: 75},
		"amplification is exact":          {amplificationRatiosJSON: `{"cpu":1.1}`, runningPods: []testPod{newBoundPodWithCPUSet("0-2")}, pod: newBurstablePod("p", "cpu=12700m")},
		"amplified usage limits the node": {amplificationRatiosJSON: `{"cpu":1.1}`, runningPods: []testPod{newBoundPodWithCPUSet("0-2")}, pod: newBurstablePod("p", "cpu=12701m"), expectedReason: InsufficientAmplifiedCPU},
		"a binding request is amplified":  {amplificationRatiosJSON: `{"cpu":2}`, pod: newPendingCPUBindingPod("cpu=9"), expectedReason: InsufficientAmplifiedCPU},
	})
}

func TestAllocationAnnotationFormatIsStable(t *testing.T) {
	for name, test := range map[string]struct {
		placementScenario
		expected map[string]string
	}{
		"the default policy is written back": {placementScenario{topologyPolicy: Restricted, pod: newPendingCPUBindingPod("cpu=4,memory=1Gi")}, map[string]string{
			AnnotationResourceStatus: `{"cpuset":"0-3","numaNodeResources":[{"node":0,"resources":{"cpu":"4","memory":"1Gi"}}]}`,
			AnnotationResourceSpec:   `{"preferredCPUBindPolicy":"FullPCPUs"}`,
		}},
		"the node's policy is written back": {placementScenario{bindPolicy: "SpreadByPCPUs", pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(`{"preferredCPUExclusivePolicy":"PCPULevel"}`)}, map[string]string{
			AnnotationResourceStatus: `{"cpuset":"0,2"}`,
			AnnotationResourceSpec:   `{"requiredCPUBindPolicy":"SpreadByPCPUs","preferredCPUExclusivePolicy":"PCPULevel"}`,
		}},
		"the pod's own policy is unchanged": {placementScenario{pod: newPendingCPUBindingPod("cpu=2").withResourceSpec(requiredFullPCPUsSpec)}, map[string]string{AnnotationResourceStatus: `{"cpuset":"0-1"}`}},
		"nothing was allocated":             {placementScenario{pod: newBurstablePod("p", "cpu=2")}, nil},
		"a stale status is replaced":        {placementScenario{pod: newBurstablePod("p", "cpu=2").cloneAsBound("", `{"cpuset":"0-15"}`)}, map[string]string{AnnotationResourceStatus: `{}`}},
	} {
		ledger := test.buildLedger(t)
		allocation, _ := ledger.Reserve(mustSucceed(ledger.Prepare(test.pod.Pod)), "n", nil)
		assert.Equal(t, test.expected, allocation.Annotations(), name)
	}
}

package numa

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/kallot/kallot/config"
)

func newReport(annotations map[string]string) *NodeResourceTopology {
	r := &NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: "n", Annotations: map[string]string{
		cpuTopologyAnnotation: encodeJSON(map[string]any{"detail": newTwoZoneMachine().CPUs}),
	}}}
	for key, value := range annotations {
		r.Annotations[key] = value
	}
	eightCPUResources := []ZoneResource{{Name: "cpu", Allocatable: parseResources("cpu=8")["cpu"]}}
	r.Zones = []TopologyZone{{Name: "node-1", Type: "Node", Resources: eightCPUResources}, {Name: "socket-0", Type: "Socket"}, {Name: "node-0", Type: "Node", Resources: eightCPUResources}}
	return r
}

func TestReportDecodesKubeletSettingsAndReservedCPUs(t *testing.T) {
	r := newReport(map[string]string{
		cpuManagerPolicyAnnotation: `{"policy":"static","options":{"full-pcpus-only":"true"},"reservedCPUs":"0"}`,
		podCPUAllocsAnnotation:     `[{"uid":"a","cpuset":"1-2","managedByKubelet":true},{"uid":"b","cpuset":"3"},{"cpuset":"4","managedByKubelet":true}]`,
		nodeReservationAnnotation:  `{"reservedCPUs":"8,99"}`,
		systemQOSAnnotation:        `{"cpuset":"9"}`,
	})
	r.TopologyPolicies = []string{"None", "SingleNUMANodePodLevel"}
	topology := mustSucceed(r.Topology())
	assert.Equal(t, Kubelet{TopologyPolicy: SingleNUMANode, Scope: PodScope, FullPCPUsOnly: true}, topology.kubelet)
	assert.Equal(t, []int{0, 1}, topology.ZoneIDs())
	assert.Equal(t, [][]int64{{5000, 6000}}, topology.allocatableByResourceAndZone)
	all, _, err := topology.PickCPUs(CPURequest{Count: 11, Bind: fullPCPUs}, HeldCPUs{})
	require.NoError(t, err)
	assert.Equal(t, "3-7,10-15", all.String())

	topology = mustSucceed(newReport(map[string]string{systemQOSAnnotation: `{"cpuset":"9","cpusetExclusive":false}`, cpuManagerPolicyAnnotation: `{"policy":"none"}`}).Topology())
	assert.Equal(t, Kubelet{SharesCPUs: true}, topology.kubelet)
	assert.Equal(t, [][]int64{{8000, 8000}}, topology.allocatableByResourceAndZone)
}

func TestReportDecodesTopologyPolicyAndScope(t *testing.T) {
	newAttributes := func(policy, scope string) []Attribute {
		return []Attribute{{"other", "x"}, {"topologyManagerPolicy", policy}, {"topologyManagerScope", scope}}
	}
	for _, test := range []struct {
		topologyPoliciesEntry string
		attributes            []Attribute
		expected              Kubelet
	}{
		{"UnknownPolicy", nil, Kubelet{}},
		{"Restricted", nil, Kubelet{TopologyPolicy: Restricted}},
		{"BestEffortPodLevel", nil, Kubelet{TopologyPolicy: BestEffort, Scope: PodScope}},
		{"SingleNUMANodeContainerLevel", nil, Kubelet{TopologyPolicy: SingleNUMANode, Scope: ContainerScope}},
		{"BestEffort", newAttributes("restricted", "container"), Kubelet{TopologyPolicy: Restricted, Scope: ContainerScope}},
		{"BestEffort", newAttributes("none", "pod"), Kubelet{Scope: PodScope}},
	} {
		r := newReport(nil)
		r.TopologyPolicies, r.Attributes = []string{test.topologyPoliciesEntry}, test.attributes
		assert.Equal(t, test.expected, mustSucceed(r.Topology()).kubelet, test)
	}
	for expected, invalid := range map[string][]Attribute{"attributes[1].value": newAttributes("strict", "pod"), "attributes[2].value": newAttributes("none", "node")} {
		r := newReport(nil)
		r.Attributes = invalid
		_, err := r.Topology()
		assert.ErrorContains(t, err, expected)
	}
}

func TestMalformedMachines(t *testing.T) {
	for expected, corrupt := range map[string]func(*Machine){
		"cpus[1].id: Duplicate":           func(m *Machine) { m.CPUs[1].ID = 0 },
		"cpus[1].id: Invalid value: 8192": func(m *Machine) { m.CPUs[1].ID = MaxCPUs },
		"negative ID":                     func(m *Machine) { m.CPUs[1].Socket = -1 },
		"another zone":                    func(m *Machine) { m.CPUs[1].Zone = 1 },
		"more than 64 threads":            withCoreSizesByZone([]int{65}),
		"zones: Too many: 65":             withCoreSizesByZone(slices.Repeat([][]int{{1}}, 65)...),
		"zones[1].id: Duplicate":          func(m *Machine) { m.Zones[1].ID = 0 },
		"zones[1].id: Invalid":            func(m *Machine) { m.Zones[1].ID = -1 },
		"zones[0].allocatable: \"cpu\"":   func(m *Machine) { m.Zones[0].Allocatable = parseResources("cpu=-1") },
		"zones[0].capacity: \"cpu\"":      func(m *Machine) { m.Zones[0].Capacity = parseResources("cpu=1e30") },
		"zones[0].available: \"cpu\"":     func(m *Machine) { m.Zones[0].Available = parseResources("cpu=-1") },
		"kubelet.topologyPolicy":          func(m *Machine) { m.Kubelet.TopologyPolicy = "restricted" },
	} {
		m := newTwoZoneMachine()
		corrupt(&m)
		_, err := NewTopology(m)
		assert.ErrorContains(t, err, expected)
	}
}

func TestMalformedNodeDoesNotAffectOtherNodes(t *testing.T) {
	newCorruptReportEvent := func(corrupt func(*NodeResourceTopology)) func(*Ledger) error {
		return func(l *Ledger) error { r := newReport(nil); corrupt(r); return l.SetNodeResourceTopology(r) }
	}
	newAnnotatedReportEvent := func(key, value string) func(*Ledger) error {
		return newCorruptReportEvent(func(r *NodeResourceTopology) { r.Annotations[key] = value })
	}
	newInvalidLabelEvent := func(key string) func(*Ledger) error {
		return func(l *Ledger) error { return l.SetNode(newNode("n", map[string]string{key: "Wrong"})) }
	}
	for expected, applyMalformedEvent := range map[string]func(*Ledger) error{
		cpuTopologyAnnotation:      newAnnotatedReportEvent(cpuTopologyAnnotation, `{"detail":3}`),
		cpuManagerPolicyAnnotation: newAnnotatedReportEvent(cpuManagerPolicyAnnotation, `{"reservedCPUs":"0-999999999"}`),
		podCPUAllocsAnnotation:     newAnnotatedReportEvent(podCPUAllocsAnnotation, `{`),
		"zones[2].name":            newCorruptReportEvent(func(r *NodeResourceTopology) { r.Zones[2].Name = "0" }),
		"resources[1].name":        newCorruptReportEvent(func(r *NodeResourceTopology) { r.Zones[0].Resources = slices.Repeat(r.Zones[0].Resources, 2) }),
		bindPolicyLabel:            newInvalidLabelEvent(bindPolicyLabel),
		topologyPolicyLabel:        newInvalidLabelEvent(topologyPolicyLabel),
		allocateStrategyLabel:      newInvalidLabelEvent(allocateStrategyLabel),
		amplificationRatioAnnotation: func(l *Ledger) error {
			n := newNode("n", nil)
			n.Annotations = map[string]string{amplificationRatioAnnotation: `{"cpu":-2}`}
			return l.SetNode(n)
		},
	} {
		ledger := newLedger(t, config.NodeNUMAResourceArgs{})
		ledger.SetTopology("other", mustSucceed(NewTopology(newTwoZoneMachine())))
		p := mustSucceed(ledger.Prepare(newPendingCPUBindingPod("cpu=2").Pod))
		err := applyMalformedEvent(ledger)
		require.ErrorContains(t, err, expected)
		require.ErrorContains(t, err, `"n"`)
		assert.ErrorIs(t, ledger.Fault("n"), err)
		assert.Equal(t, InvalidNode, ledger.Filter(p, "n", nil).Code)
		assert.Equal(t, Fits, ledger.Filter(p, "other", nil).Code)

		require.NoError(t, cmp.Or(ledger.SetNode(newNode("n", nil)), ledger.SetNodeResourceTopology(newReport(nil))))
		require.Error(t, applyMalformedEvent(ledger))
		assert.Equal(t, Fits, ledger.Filter(p, "n", nil).Code, "the last valid version is kept")
	}
}

func TestMalformedPods(t *testing.T) {
	ledger := placementScenario{runningPods: []testPod{newBoundPodWithCPUSet("0-1"), newBoundPodWithCPUSet("8-15")}}.buildLedger(t)
	for expected, pod := range map[string]testPod{
		"resource-spec]: Invalid":     newPendingCPUBindingPod("cpu=1").withResourceSpec(`{`),
		"requiredCPUBindPolicy":       newPendingCPUBindingPod("cpu=1").withResourceSpec(`{"requiredCPUBindPolicy":"Full"}`),
		"preferredCPUBindPolicy":      newPendingCPUBindingPod("cpu=1").withResourceSpec(`{"preferredCPUBindPolicy":"Full"}`),
		"preferredCPUExclusivePolicy": newPendingCPUBindingPod("cpu=1").withResourceSpec(`{"preferredCPUExclusivePolicy":"All"}`),
		"numaTopologyPolicy":          newPendingCPUBindingPod("cpu=1").withTopologySpec(`{"numaTopologyPolicy":"Single"}`),
		"singleNUMANodeExclusive":     newPendingCPUBindingPod("cpu=1").withTopologySpec(`{"singleNUMANodeExclusive":"Yes"}`),
		"numaAllocateStrategy":        newPendingCPUBindingPod("cpu=1").withTopologySpec(`{"numaAllocateStrategy":"Even"}`),
		"cpu":                         newPendingCPUBindingPod("cpu=-1"),
	} {
		_, err := ledger.Prepare(pod.Pod)
		assert.ErrorContains(t, err, expected)
		assert.ErrorContains(t, err, `"ns/p"`)
	}
	for expected, status := range map[string]string{
		"too large an exponent":     `{"numaNodeResources":[{"resources":{"cpu":"1e-999999999"}}]}`,
		`"3-1" is not`:              `{"cpuset":"3-1"}`,
		"numaNodeResources[0].node": `{"numaNodeResources":[{"node":-1}]}`,
		"resources: \"cpu\"":        `{"numaNodeResources":[{"resources":{"cpu":"-1"}}]}`,
	} {
		assert.ErrorContains(t, ledger.SetPod(newBoundPodWithCPUSet("0-1").cloneAsBound("n", status).Pod), expected)
	}
	assert.Equal(t, "2-3", dryRunTwoCPUAllocation(t, ledger), "a rejected event changes nothing")
	require.NoError(t, ledger.SetPod(newBoundPodWithCPUSet("2-3").withResourceSpec(`{`).Pod))
	assert.Equal(t, "4-5", dryRunTwoCPUAllocation(t, ledger), "the cpuset is counted although resource-spec is malformed")
}

func TestMalformedPodBlocksOnlyCPUBindingOnItsNode(t *testing.T) {
	ledger := placementScenario{}.buildLedger(t)
	malformed := newBoundPodWithCPUSet("0-1").cloneAsBound("n", `{"cpuset":"0-"}`)
	err := ledger.SetPod(malformed.Pod)
	require.Error(t, err)
	assert.ErrorIs(t, ledger.Fault("n"), err)
	assert.Equal(t, InvalidNode, ledger.Filter(mustSucceed(ledger.Prepare(newPendingCPUBindingPod("cpu=2").Pod)), "n", nil).Code)
	assert.Equal(t, Fits, ledger.Filter(mustSucceed(ledger.Prepare(newBurstablePod("p", "cpu=2").Pod)), "n", nil).Code)
	ledger.RemovePod(malformed.UID)
	assert.Equal(t, "0-1", dryRunTwoCPUAllocation(t, ledger))
}

func FuzzParseCPUSet(f *testing.F) {
	for _, seed := range []string{"", "0", "0-3,8", "1,2", "60-200,63,8191", "3-1", "1-", ",", "8192", "0-64"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := ParseCPUSet(text)
		if err != nil {
			return
		}
		expected, err := cpuset.Parse(text)
		require.NoError(t, err)
		require.Equal(t, expected.String(), set.String())
		require.Equal(t, expected.Size(), set.Len())
	})
}

func FuzzAnnotations(f *testing.F) {
	f.Add(requiredFullPCPUsSpec, `{"numaTopologyPolicy":"Restricted"}`, `{"cpuset":"0-3","numaNodeResources":[{"node":0,"resources":{"cpu":"4"}}]}`, newReport(nil).Annotations[cpuTopologyAnnotation], `{"cpu":1.5}`)
	f.Add("null", "", `{"numaNodeResources":[{"node":1,"resources":{"cpu":"9e15"}}]}`, `{"detail":[{"id":70,"node":9},{"id":1,"node":9},{"id":3,"core":1}]}`, "")
	f.Fuzz(func(t *testing.T, resourceSpecJSON, topologySpecJSON, resourceStatusJSON, cpuTopologyJSON, amplificationRatioJSON string) {
		ledger, n := newLedger(t, config.NodeNUMAResourceArgs{}), newNode("n", nil)
		n.Annotations = map[string]string{amplificationRatioAnnotation: amplificationRatioJSON}
		_ = ledger.SetNode(n)
		_ = ledger.SetNodeResourceTopology(newReport(map[string]string{cpuTopologyAnnotation: cpuTopologyJSON}))
		_ = ledger.SetPod(newBoundPodWithCPUSet("0").cloneAsBound("n", resourceStatusJSON).Pod)
		p, err := ledger.Prepare(newPendingCPUBindingPod("cpu=2").withResourceSpec(resourceSpecJSON).withTopologySpec(topologySpecJSON).Pod)
		if err != nil {
			return
		}
		filterReason := ledger.Filter(p, "n", nil)
		allocation, reason := ledger.Reserve(p, "n", nil)
		require.Equal(t, filterReason, reason)
		if reason.Code == Fits && p.bindPolicy != "" {
			require.Equal(t, 2, allocation.CPUs.Len())
		}
	})
}

// FuzzReport covers the annotations that reserve CPUs, and the name of a zone.
func FuzzReport(f *testing.F) {
	f.Add(`{"policy":"static","options":{"full-pcpus-only":"true"},"reservedCPUs":"0-1"}`, `[{"uid":"a","cpuset":"2","managedByKubelet":true}]`,
		`{"reservedCPUs":"3"}`, `{"cpuset":"4-5","cpusetExclusive":false}`, "node-1")
	f.Add(`{"policy":"none"}`, "null", `{"reservedCPUs":"0-8191"}`, "{}", "node-7")
	f.Fuzz(func(t *testing.T, cpuManagerPolicyJSON, podCPUAllocsJSON, nodeReservationJSON, systemQOSJSON, zoneName string) {
		r := newReport(map[string]string{cpuManagerPolicyAnnotation: cpuManagerPolicyJSON, podCPUAllocsAnnotation: podCPUAllocsJSON, nodeReservationAnnotation: nodeReservationJSON, systemQOSAnnotation: systemQOSJSON})
		r.Zones[0].Name = zoneName
		ledger := newLedger(t, config.NodeNUMAResourceArgs{})
		require.NoError(t, ledger.SetNode(newNode("n", nil)))
		if ledger.SetNodeResourceTopology(r) != nil {
			return
		}
		p, err := ledger.Prepare(newPendingCPUBindingPod("cpu=2").withResourceSpec(requiredFullPCPUsSpec).Pod)
		require.NoError(t, err)
		filterReason := ledger.Filter(p, "n", nil)
		allocation, reason := ledger.Reserve(p, "n", nil)
		require.Equal(t, filterReason, reason)
		if reason.Code == Fits {
			var m Machine
			require.NoError(t, cmp.Or(r.readCPUsAndCPUManagerPolicy(&m), r.readReservedAndPinnedCPUs(&m)))
			for _, pinned := range m.PinnedCPUs {
				m.Reserved = m.Reserved.Union(pinned)
			}
			require.Equal(t, m.Reserved.Len()+2, m.Reserved.Union(allocation.CPUs).Len(), "two CPUs, and none that is reserved")
		}
	})
}

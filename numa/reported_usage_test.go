package numa

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

func withAvailableByZone(zone0, zone1 string) func(*Machine) {
	return func(m *Machine) {
		m.Zones[0].Available, m.Zones[1].Available = parseResources(zone0), parseResources(zone1)
	}
}

func withPinnedCPUs(uid types.UID, cpus string) func(*Machine) {
	return func(m *Machine) { m.PinnedCPUs = map[types.UID]CPUSet{uid: parseCPUs(cpus)} }
}

func TestFreeAmountsIncludeReportedUsage(t *testing.T) {
	newPodsInZone0 := func(phase corev1.PodPhase) []testPod {
		return []testPod{newBoundPodInZone(0, "cpu=4").withPhase(phase)}
	}
	running, uid := newPodsInZone0(corev1.PodRunning), newBoundPodInZone(0, "").UID
	started := newPodsInZone0(corev1.PodPending)
	started[0].Status.StartTime = &metav1.Time{}
	for name, test := range map[string]struct {
		placementScenario
		expectedMilli []int64
	}{
		"available is lower":                      {placementScenario{editMachine: withAvailableByZone("cpu=2", "cpu=0")}, []int64{2000, 0}},
		"available is higher":                     {placementScenario{editMachine: withAvailableByZone("cpu=8", "cpu=9"), runningPods: running}, []int64{4000, 8000}},
		"available is absent":                     {placementScenario{editMachine: withAvailableByZone("cpu=2", "memory=1Gi")}, []int64{2000, 8000}},
		"available includes a running pod":        {placementScenario{editMachine: withAvailableByZone("cpu=3", ""), runningPods: running}, []int64{3000, 8000}},
		"available includes a started pod":        {placementScenario{editMachine: withAvailableByZone("cpu=3", ""), runningPods: started}, []int64{3000, 8000}},
		"available includes a pod without status": {placementScenario{editMachine: withAvailableByZone("cpu=3", ""), runningPods: newPodsInZone0("")}, []int64{3000, 8000}},
		"available includes a cpuset":             {placementScenario{editMachine: withAvailableByZone("cpu=3", ""), runningPods: []testPod{newBoundPodWithCPUSet("0-3")}}, []int64{3000, 8000}},
		"available excludes a pending pod":        {placementScenario{editMachine: withAvailableByZone("cpu=5", ""), runningPods: newPodsInZone0(corev1.PodPending)}, []int64{1000, 8000}},
		"reported usage is amplified":             {placementScenario{editMachine: withAvailableByZone("cpu=2", ""), amplificationRatiosJSON: `{"cpu":2}`}, []int64{4000, 16000}},

		"pinned for the same pod":   {placementScenario{editMachine: withPinnedCPUs(uid, "0-3"), runningPods: running}, []int64{4000, 8000}},
		"pinned for another pod":    {placementScenario{editMachine: withPinnedCPUs("other", "0-2"), runningPods: running}, []int64{1000, 8000}},
		"pinned for one container":  {placementScenario{editMachine: withPinnedCPUs(uid, "0-1"), runningPods: running}, []int64{4000, 8000}},
		"pinned in another zone":    {placementScenario{editMachine: withPinnedCPUs(uid, "8-11"), runningPods: running}, []int64{8000, 4000}},
		"pinned beyond the request": {placementScenario{editMachine: withPinnedCPUs(uid, "0-5"), runningPods: running}, []int64{2000, 8000}},
		"pinned and bound":          {placementScenario{editMachine: withPinnedCPUs("cpus-0-3", "0-3"), runningPods: []testPod{newBoundPodWithCPUSet("0-3")}}, []int64{4000, 8000}},
		"pinned without a CPU topology": {
			placementScenario{editMachine: func(m *Machine) { withPinnedCPUs(uid, "0-3")(m); m.CPUs = nil }, runningPods: running}, []int64{4000, 8000},
		},
		"pinned and available": {
			placementScenario{editMachine: func(m *Machine) { withPinnedCPUs(uid, "0-3")(m); withAvailableByZone("cpu=3", "")(m) }, runningPods: running}, []int64{3000, 8000},
		},
	} {
		ledger := test.buildLedger(t)
		assert.Equal(t, test.expectedMilli, ledger.getNodeState("n").amplifiedZoneFree[0], name)
		for _, pod := range test.runningPods {
			ledger.RemovePod(pod.UID)
			require.NoError(t, ledger.SetPod(pod.Pod))
		}
		assert.Equal(t, test.expectedMilli, ledger.getNodeState("n").amplifiedZoneFree[0], "%s, with the pods set last", name)
	}
}

func TestZoneAvailableAmountsConstrainPlacement(t *testing.T) {
	withSingleNUMANodeKubelet := func(scope Scope) func(*Machine) {
		return func(m *Machine) { withKubelet(SingleNUMANode, scope)(m); withAvailableByZone("cpu=2", "cpu=2")(m) }
	}
	runScenarios(t, map[string]placementScenario{
		"pod scope":       {editMachine: withSingleNUMANodeKubelet(PodScope), pod: newPodWithContainers("4"), expectedReason: NoSingleZone},
		"container scope": {editMachine: withSingleNUMANodeKubelet(ContainerScope), pod: newPodWithContainers("4"), expectedReason: KubeletWouldRefuse},
		"memory":          {editMachine: withAvailableByZone("memory=1Gi", ""), topologyPolicy: SingleNUMANode, runningPods: []testPod{newBoundPodInZone(1, "cpu=7")}, pod: newBurstablePod("p", "cpu=1,memory=2Gi"), expectedZones: "1:cpu=1,memory=2Gi"},
	})
}

func TestPlacedPodsConsumeZoneAvailableAmounts(t *testing.T) {
	ledger := placementScenario{editMachine: withAvailableByZone("cpu=4", "cpu=0"), topologyPolicy: SingleNUMANode}.buildLedger(t)
	first := newBurstablePod("first", "cpu=4")
	second := mustSucceed(ledger.Prepare(newBurstablePod("second", "cpu=1").Pod))
	allocation, reason := ledger.Reserve(mustSucceed(ledger.Prepare(first.Pod)), "n", nil)
	require.Equal(t, Fits, reason.Code)
	assert.Equal(t, InsufficientZoneResources, ledger.Filter(second, "n", nil).Code, "assumed")

	bound := first.cloneAsBound("n", allocation.Annotations()[AnnotationResourceStatus])
	for _, phase := range []corev1.PodPhase{"", "", corev1.PodPending} {
		require.NoError(t, ledger.SetPod(bound.withPhase(phase).Pod))
		assert.Equal(t, InsufficientZoneResources, ledger.Filter(second, "n", nil).Code, "bound in phase %q", phase)
	}

	// The other pods have exited, and the next report includes first.
	m := newTwoZoneMachine()
	withAvailableByZone("cpu=3", "cpu=0")(&m)
	ledger.SetTopology("n", mustSucceed(NewTopology(m)))
	require.NoError(t, ledger.SetPod(bound.withPhase(corev1.PodRunning).Pod))
	assert.Equal(t, Fits, ledger.Filter(second, "n", nil).Code, "running")
}

func TestMovedPodConsumesZoneAvailableAmounts(t *testing.T) {
	ledger := placementScenario{editMachine: withAvailableByZone("cpu=4", "cpu=0"), topologyPolicy: SingleNUMANode}.buildLedger(t)
	moved := newBurstablePod("moved", "cpu=4").withPhase(corev1.PodRunning)
	allocation, _ := ledger.Reserve(mustSucceed(ledger.Prepare(moved.Pod)), "n", nil)
	for range 2 {
		require.NoError(t, ledger.SetPod(moved.cloneAsBound("n", allocation.Annotations()[AnnotationResourceStatus]).Pod))
		assert.Equal(t, []int64{0, 0}, ledger.getNodeState("n").amplifiedZoneFree[0])
	}
}

func decodeReport(t *testing.T, topLevelFieldsJSON, zoneResourceJSON string) *NodeResourceTopology {
	t.Helper()
	report := new(NodeResourceTopology)
	text := fmt.Sprintf(`{%s "zones":[{"name":"node-0","type":"Node","resources":[{%s}]}]}`, topLevelFieldsJSON, zoneResourceJSON)
	require.NoError(t, json.Unmarshal([]byte(text), report))
	return report
}

func TestAbsentAvailableFieldIsNotReadAsZero(t *testing.T) {
	for available, expected := range map[string][][]int64{"": nil, `,"available":"0"`: {{8000}}, `,"available":0`: {{8000}}, `,"available":"3"`: {{5000}}} {
		report := decodeReport(t, "", `"name":"cpu","allocatable":"8"`+available)
		var converted NodeResourceTopology
		unstructured := mustSucceed(runtime.DefaultUnstructuredConverter.ToUnstructured(report))
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(unstructured, &converted))
		for _, r := range []*NodeResourceTopology{report, report.DeepCopy(), &converted} {
			assert.Equal(t, expected, mustSucceed(r.Topology()).reportedUsageByResourceAndZone, available)
		}
	}
}

func TestReportedMemoryPolicy(t *testing.T) {
	const koordinatorMetadataJSON = `"metadata":{"annotations":{"kubelet.koordinator.sh/cpu-manager-policy":"{}"}},`
	const amountsWithoutReservedMemoryJSON, amountsWithReservedMemoryJSON = `"capacity":"8Gi","allocatable":"8Gi"`, `"capacity":"8Gi","allocatable":"7Gi"`
	formatMemoryPolicyAttribute := func(value string) string {
		return `"attributes":[{"name":"memoryManagerPolicy","value":"` + value + `"}],`
	}
	for _, test := range []struct {
		fields, amounts string
		expected        bool
	}{
		{"", amountsWithoutReservedMemoryJSON, false},
		{"", amountsWithReservedMemoryJSON, true},
		{"", amountsWithoutReservedMemoryJSON + `,"available":"1Gi"`, true},
		{koordinatorMetadataJSON, amountsWithReservedMemoryJSON, false},
		{koordinatorMetadataJSON + formatMemoryPolicyAttribute("Static"), amountsWithoutReservedMemoryJSON, true},
		{formatMemoryPolicyAttribute("None"), amountsWithReservedMemoryJSON, false},
	} {
		topology := mustSucceed(decodeReport(t, test.fields, `"name":"memory",`+test.amounts).Topology())
		assert.Equal(t, test.expected, topology.kubelet.HasStaticMemoryPolicy, test)
	}
	_, err := decodeReport(t, formatMemoryPolicyAttribute("Dynamic"), `"name":"memory"`).Topology()
	assert.ErrorContains(t, err, "attributes[0].value")
}

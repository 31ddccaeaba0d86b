package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

func newTestQuota(name, minimum, maximum string) *quota.ElasticQuota {
	return &quota.ElasticQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: name},
		Spec:       quota.ElasticQuotaSpec{Min: placetest.ParseResources(minimum), Max: placetest.ParseResources(maximum)},
	}
}

func newTestDisruptionBudget(namespace, matchLabels string, allowedDisruptions int) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: placetest.ParseKeyValuePairs(matchLabels)}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: int32(allowedDisruptions)},
	}
}

func inNamespace(name string) placetest.PodOption { return func(p *corev1.Pod) { p.Namespace = name } }

func asGangMember(name string, minMemberCount int) placetest.PodOption {
	return func(p *corev1.Pod) { setGangMembership(p, name, minMemberCount) }
}

func asTerminating(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Unix(1e9, 0)) }

func nominatedTo(node string) placetest.PodOption {
	return func(p *corev1.Pod) { p.Status.NominatedNodeName = node }
}

// newPriorityPod returns a pod that runs on node, or is pending if that is "".
func newPriorityPod(name, node string, priority int32, requests string, options ...placetest.PodOption) *corev1.Pod {
	return placetest.NewPod(name, requests, append(options, placetest.WithNodeName(node), placetest.WithPriority(priority))...)
}

// simulateAndFormatPreemption returns the sorted names of the placed pods and of the victims.
func simulateAndFormatPreemption(t *testing.T, options placement.Options, objects ...runtime.Object) string {
	var placed, victims []string
	for _, result := range placeObjects(t, options, objects...) {
		require.NoError(t, result.Err)
		if result.Node != "" {
			placed = append(placed, result.Pod.Name)
		}
		for _, victim := range result.Victims {
			victims = append(victims, victim.Name)
		}
	}
	slices.Sort(placed)
	slices.Sort(victims)
	return fmt.Sprint(placed, " evict ", victims)
}

func TestPreemptionScenarios(t *testing.T) {
	type objects = []runtime.Object
	node, pod := placetest.NewNode, newPriorityPod
	inNamespaceA := inNamespace("a")
	inNamespaceB := inNamespace("b")
	inGangWithMinimumTwo := asGangMember("pair", 2)
	inTrainPodGroup := placetest.WithSpec("schedulingGroup: {podGroupName: train}")
	inServePodGroup := placetest.WithSpec("schedulingGroup: {podGroupName: serve}")
	newGroup := func(name, spec string) runtime.Object {
		return placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf("metadata: {namespace: ns, name: %s}, spec: {schedulingPolicy: {basic: {}}, %s}", name, spec))
	}
	addSpreadConstraint := func(p *corev1.Pod) {
		placetest.WithLabels("app=job")(p)
		placetest.WithSpec("topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: job}}}]")(p)
	}
	for name, tc := range map[string]struct {
		objects  objects
		expected string
	}{
		"a gang uses the idle node": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=4"), node("n3", "cpu=4"), pod("v2", "n2", 0, "cpu=4"), pod("v3", "n3", 0, "cpu=4"),
			pod("m0", "", 9, "cpu=4", inGangWithMinimumTwo), pod("m1", "", 9, "cpu=4", inGangWithMinimumTwo),
		}, "[m0 m1] evict [v2]"},
		"victims on several nodes are found, KAI-Scheduler#1537": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=4"), pod("v1", "n1", 0, "cpu=2"), pod("v2", "n2", 0, "cpu=2"),
			pod("m0", "", 9, "cpu=4", inGangWithMinimumTwo), pod("m1", "", 9, "cpu=4", inGangWithMinimumTwo),
		}, "[m0 m1] evict [v1 v2]"},
		"members of two shapes": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=1"), pod("v1", "n1", 0, "cpu=4"), pod("v2", "n2", 1, "cpu=1"),
			pod("m0", "", 9, "cpu=1", inGangWithMinimumTwo), pod("m1", "", 9, "cpu=4", inGangWithMinimumTwo),
		}, "[m0 m1] evict [v1 v2]"},
		"members spread over zones": {objects{
			node("n1", "cpu=4", "zone=x"), node("n2", "cpu=4", "zone=x"), node("n3", "cpu=4", "zone=y"),
			pod("v1", "n1", 0, "cpu=4"), pod("v2", "n2", 0, "cpu=4"), pod("v3", "n3", 1, "cpu=4"),
			pod("m0", "", 9, "cpu=4", inGangWithMinimumTwo, addSpreadConstraint), pod("m1", "", 9, "cpu=4", inGangWithMinimumTwo, addSpreadConstraint),
		}, "[m0 m1] evict [v1 v3]"},
		"a surplus member preempts alone": {objects{
			node("n1", "cpu=3"), pod("v1", "n1", 0, "cpu=1"), pod("v2", "n1", 0, "cpu=1"), pod("v3", "n1", 0, "cpu=1"),
			pod("m0", "", 9, "cpu=1", inGangWithMinimumTwo), pod("m1", "", 9, "cpu=1", inGangWithMinimumTwo), pod("m2", "", 9, "cpu=1", inGangWithMinimumTwo), pod("m3", "", 9, "cpu=1", inGangWithMinimumTwo),
		}, "[m0 m1 m2] evict [v1 v2 v3]"},
		"a budget is charged across preemptors": {objects{
			node("n1", "cpu=3"), newTestDisruptionBudget("ns", "app=db", 1), pod("db0", "n1", 0, "cpu=1", placetest.WithLabels("app=db")),
			pod("db1", "n1", 0, "cpu=1", placetest.WithLabels("app=db")), pod("web", "n1", 5, "cpu=1"), pod("p0", "", 9, "cpu=1"), pod("p1", "", 9, "cpu=1"),
		}, "[p0 p1] evict [db1 web]"},
		"anti-affinity to a pod on another node of the zone": {objects{
			node("n1", "cpu=4", "zone=x"), node("n2", "cpu=1", "zone=x"), pod("v", "n2", 0, "cpu=1", placetest.WithLabels("app=db")),
			pod("p", "", 9, "cpu=4", placetest.WithSpec(
				"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: db}}}]}}")),
		}, "[p] evict [v]"},
		"an ineligible victim group does not end the search, KAI-Scheduler#1750": {objects{
			node("n1", "cpu=2"), node("n2", "cpu=2"), newTestQuota("a", "cpu=2", "cpu=4"), newTestQuota("b", "cpu=0", "cpu=4"), newTestQuota("ns", "cpu=2", "cpu=4"),
			pod("guaranteed", "n1", 0, "cpu=2", inNamespaceA), pod("borrower", "n2", 5, "cpu=2", inNamespaceB), pod("p", "", 0, "cpu=2"),
		}, "[p] evict [borrower]"},
		"a quota that lists only GPUs reclaims, volcano#4658": {objects{
			node("n1", "cpu=4,x.io/gpu=1"), newTestQuota("a", "x.io/gpu=1", "x.io/gpu=1"), newTestQuota("b", "x.io/gpu=0", "x.io/gpu=1"),
			pod("borrower", "n1", 5, "cpu=1,x.io/gpu=1", inNamespaceB), pod("p", "", 0, "cpu=1,x.io/gpu=1", inNamespaceA),
		}, "[p] evict [borrower]"},
		"quota is freed on several nodes": {objects{
			node("n1", "cpu=1"), node("n2", "cpu=1"), node("n3", "cpu=2"), newTestQuota("a", "cpu=2", "cpu=2"),
			pod("v1", "n1", 0, "cpu=1", inNamespaceA), pod("v2", "n2", 0, "cpu=1", inNamespaceA), pod("p", "", 9, "cpu=2", inNamespaceA),
		}, "[p] evict [v1 v2]"},
		"priority applies between pods without a quota": {objects{
			node("n1", "cpu=1"), newTestQuota("a", "x.io/gpu=0", "x.io/gpu=1"), pod("v", "n1", 0, "cpu=1"), pod("p", "", 9, "cpu=1"),
		}, "[p] evict [v]"},
		"a system-critical pod preempts within a min": {objects{
			node("n1", "cpu=1"), newTestQuota("a", "cpu=1", "cpu=1"), pod("v", "n1", 0, "cpu=1", inNamespaceA), pod("dns", "", 2e9, "cpu=1"),
		}, "[dns] evict [v]"},
		"the priority of a PodGroup applies to a preemptor": {objects{
			node("n1", "cpu=1"), newGroup("train", "priority: 9"), pod("v", "n1", 5, "cpu=1"), pod("p", "", 0, "cpu=1", inTrainPodGroup),
		}, "[p] evict [v]"},
		"a CompositePodGroup is evicted whole": {objects{
			node("n1", "cpu=2"), node("n2", "cpu=1"), newGroup("train", "parentCompositePodGroupName: root"), newGroup("serve", "parentCompositePodGroupName: root"),
			placetest.DecodeObject[gang.CompositePodGroup]("metadata: {namespace: ns, name: root}, spec: {schedulingPolicy: {basic: {}}, disruptionMode: {all: {}}}"),
			pod("v1", "n1", 0, "cpu=2", inTrainPodGroup), pod("v2", "n2", 0, "cpu=1", inServePodGroup), pod("p", "", 9, "cpu=2"),
		}, "[p] evict [v1 v2]"},
		"an unrelated terminating pod does not block a nominee": {objects{
			node("n1", "cpu=4"), pod("old", "n1", 0, "cpu=1", asTerminating), pod("v", "n1", 0, "cpu=3"), pod("p", "", 9, "cpu=3", nominatedTo("n1")),
		}, "[p] evict [v]"},
		"an infeasible nominated node ends the wait, kubernetes#139089": {objects{
			node("n1", "cpu=1"), node("n2", "cpu=2"), pod("old", "n1", 0, "cpu=1", asTerminating), pod("v", "n2", 0, "cpu=2"),
			pod("small", "", 9, "cpu=1"), pod("p", "", 9, "cpu=2", nominatedTo("n1")),
		}, "[p small] evict [old v]"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.expected, simulateAndFormatPreemption(t, placement.Options{Preempt: true}, tc.objects...))
		})
	}
}

// KEP-5690: one GPU is free already, and the other is not deallocated yet.
func TestNomineeKeepsDevicesWhileItsVictimTerminates(t *testing.T) {
	for priority, expected := range map[int32]string{9: "[] evict []", 10: "[later] evict []"} {
		victim := newPriorityPod("old", "n1", 0, "", asTerminating)
		require.Equal(t, expected, simulateAndFormatPreemption(t, placement.Options{},
			placetest.NewNode("n1", "cpu=4"), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 2), victim, placetest.NewAllocatedClaimAndAddToPods("gpu-0", victim),
			placetest.NewGPUClaimTemplate("ns", 2), newPriorityPod("nominee", "", 9, "", placetest.WithGPUClaimTemplate(), nominatedTo("n1")),
			placetest.NewGPUClaimTemplate("other", 1), newPriorityPod("later", "", priority, "", placetest.WithGPUClaimTemplate(), inNamespace("other"))))
	}
}

func placeDevicePreemptorAndFormatResult(t *testing.T, template *resourceapi.ResourceClaimTemplate, objects ...runtime.Object) string {
	return simulateAndFormatPreemption(t, placement.Options{Preempt: true}, append(objects,
		placetest.NewNode("n1", "cpu=4"), placetest.NewGPUClass(), template, newPriorityPod("p", "", 50, "", placetest.WithGPUClaimTemplate()))...)
}

func TestSharedClaimIsFreedOnlyWithAllConsumers(t *testing.T) {
	for priority, expected := range map[int32]string{100: "[] evict []", 2: "[p] evict [first second]"} {
		first, second := newPriorityPod("first", "n1", 1, ""), newPriorityPod("second", "n1", priority, "")
		require.Equal(t, expected, placeDevicePreemptorAndFormatResult(t, placetest.NewGPUClaimTemplate("ns", 1),
			placetest.NewGPUSlice("n1", 1), first, second, placetest.NewAllocatedClaimAndAddToPods("gpu-0", first, second)))
	}
}

func TestPreemptionEmptiesTheCheapestPartitionedGPU(t *testing.T) {
	counterSlice, deviceSlice := placetest.NewGPUSlice("n1", 0), placetest.NewGPUSlice("n1", 0)
	counterSlice.Name = "counters"
	counterSlice.Spec.Pool.ResourceSliceCount, deviceSlice.Spec.Pool.ResourceSliceCount = 2, 2
	objects := []runtime.Object{counterSlice, deviceSlice}
	newCounters := func(size int64) map[string]resourceapi.Counter {
		return map[string]resourceapi.Counter{"slices": {Value: *resource.NewQuantity(size, resource.DecimalSI)}}
	}
	for gpu, sizes := range [][]int64{{1, 1, 1, 1, 1, 1, 1, 7}, {3, 7}, {1, 1, 1, 1, 1, 1, 1, 7}} {
		counterSetName := fmt.Sprint("gpu", gpu)
		counterSlice.Spec.SharedCounters = append(counterSlice.Spec.SharedCounters, resourceapi.CounterSet{Name: counterSetName, Counters: newCounters(7)})
		for i, size := range sizes {
			name := fmt.Sprintf("%s-%dg-%d", counterSetName, size, i)
			device := placetest.DecodeObject[resourceapi.Device](fmt.Sprintf("name: %s, attributes: {size: {int: %d}}, consumesCounters: [{counterSet: %s, counters: {slices: {value: %[2]d}}}]", name, size, counterSetName))
			deviceSlice.Spec.Devices = append(deviceSlice.Spec.Devices, *device)
			if size < 7 {
				pod := newPriorityPod(name, "n1", 0, "")
				objects = append(objects, pod, placetest.NewAllocatedClaimAndAddToPods(name, pod))
			}
		}
	}
	template := placetest.NewGPUClaimTemplate("ns", 1)
	template.Spec.Spec.Devices.Requests[0].Exactly.Selectors = []resourceapi.DeviceSelector{{
		CEL: &resourceapi.CELDeviceSelector{Expression: `device.attributes["` + placetest.GPUDriver + `"].size == 7`},
	}}
	require.Equal(t, "[p] evict [gpu1-3g-0]", placeDevicePreemptorAndFormatResult(t, template, objects...))
}

// volcano#5852: the request fits the sum of the free memory, but no device.
func TestPreemptionEvictsOneShare(t *testing.T) {
	slice := placetest.NewGPUSlice("n1", 2)
	objects := []runtime.Object{slice}
	newMemory := func(amount string) map[resourceapi.QualifiedName]resource.Quantity {
		return map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse(amount)}
	}
	for i := range 4 {
		device := &slice.Spec.Devices[i/2]
		device.AllowMultipleAllocations = new(true)
		device.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}}
		pod := newPriorityPod(fmt.Sprint("share", i), "n1", 0, "")
		claim := placetest.NewAllocatedClaimAndAddToPods(device.Name, pod)
		result := &claim.Status.Allocation.Devices.Results[0]
		result.ShareID, result.ConsumedCapacity = new(pod.UID), newMemory("20Gi")
		objects = append(objects, pod, claim)
	}
	template := placetest.NewGPUClaimTemplate("ns", 1)
	template.Spec.Spec.Devices.Requests[0].Exactly.Capacity = &resourceapi.CapacityRequirements{Requests: newMemory("60Gi")}
	require.Equal(t, "[p] evict [share3]", placeDevicePreemptorAndFormatResult(t, template, objects...))
}

// These sizes exceed the limits of the exact searches.
func TestLargeGangTakesTheCheapestNodes(t *testing.T) {
	const nodeCount, memberCount = 60, 20
	for name, tc := range map[string]struct {
		getRunningPodOptions func(nodeIndex int) []placetest.PodOption
		extraObject          runtime.Object
		expectedVictimCount  int
	}{
		"gangs of four nodes": {
			func(nodeIndex int) []placetest.PodOption {
				return []placetest.PodOption{asGangMember(fmt.Sprint("g", nodeIndex%15), 8)}
			}, placetest.NewGPUClass(), 40,
		},
		"a gang with a surplus of ten nodes": {
			func(nodeIndex int) []placetest.PodOption {
				return []placetest.PodOption{asGangMember(fmt.Sprint("g", nodeIndex/30), 40)}
			}, placetest.NewGPUClass(), 40,
		},
		"a budget over the first nodes": {
			func(nodeIndex int) []placetest.PodOption {
				return []placetest.PodOption{placetest.WithLabels(fmt.Sprint("half=", nodeIndex/30))}
			}, newTestDisruptionBudget("ns", "half=0", 4), 40,
		},
	} {
		objects := []runtime.Object{tc.extraObject}
		for i := range nodeCount {
			node := fmt.Sprintf("n%02d", i)
			objects = append(objects, placetest.NewNode(node, "cpu=2"),
				newPriorityPod(node+"a", node, 0, "cpu=1", tc.getRunningPodOptions(i)...), newPriorityPod(node+"b", node, 0, "cpu=1", tc.getRunningPodOptions(i)...))
		}
		for i := range memberCount {
			objects = append(objects, newPriorityPod(fmt.Sprint("m", i), "", 9, "cpu=2", asGangMember("job", memberCount)))
		}
		var victims []*corev1.Pod
		for _, result := range placeObjects(t, placement.Options{Preempt: true}, objects...) {
			require.NotEmpty(t, result.Node, name)
			victims = append(victims, result.Victims...)
		}
		require.Len(t, victims, tc.expectedVictimCount, name)
		require.LessOrEqual(t, len(slices.DeleteFunc(victims, func(pod *corev1.Pod) bool { return pod.Labels["half"] != "0" })), 4, name)
	}
}

func TestPlanPreemptionSelectsTheCheapestDomain(t *testing.T) {
	var objects []runtime.Object
	for i, priority := range []int32{0, 5, 1, 1, 1, 1} {
		node := fmt.Sprint("n", i)
		objects = append(objects, placetest.NewNode(node, "cpu=1"), newPriorityPod("v"+node, node, priority, "cpu=1"))
	}
	c, _ := loadDefaultCluster(t, objects)
	members := []*corev1.Pod{newPriorityPod("m0", "", 9, "cpu=1"), newPriorityPod("m1", "", 9, "cpu=1")}
	var options placement.PreemptionOptions
	for i, nodes := range slices.Collect(slices.Chunk(slices.Collect(c.Nodes()), 2)) {
		options.Domains = append(options.Domains, placement.PreemptionDomain{Nodes: nodes, TopologyCost: min(2-i, i)})
	}
	formatPlan := func() string {
		plan, err := c.PlanPreemption(t.Context(), members, options)
		require.NoError(t, err)
		require.Len(t, plan.Victims, 2)
		return fmt.Sprint(plan.DomainIndex, " ", strings.Join(plan.Nodes, " "))
	}
	require.Equal(t, "2 n4 n5", formatPlan(), "the topology cost decides between equal victims")
	options.Accept = func(node *placement.Node) bool { return node.Name() != "n5" }
	require.Equal(t, "1 n2 n3", formatPlan())
	require.NotNil(t, c.Pod("vn2"), "a plan evicts nothing")
}

package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestGangPreemptionScenarios(t *testing.T) {
	type objects = []runtime.Object
	node, pod := placetest.NewNode, newPriorityPod
	inPair, inTriple := asGangMember("pair", 2), asGangMember("triple", 3)
	inRunningGang := asGangMember("running", 2)
	asGangGroupMember := func(name string, minMemberCount int) placetest.PodOption {
		return func(p *corev1.Pod) {
			setGangMembership(p, name, minMemberCount, gang.AnnotationGroups, `["ns/launcher","ns/workers"]`)
		}
	}
	asLauncher, asWorker := asGangGroupMember("launcher", 1), asGangGroupMember("workers", 2)
	selectsNode := func(label string) placetest.PodOption { return placetest.WithSpec("nodeSelector: {" + label + "}") }
	for name, tc := range map[string]struct {
		objects  objects
		expected string
	}{
		"the pending member of an evicted gang does not start alone": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=2"), pod("g0", "n1", 0, "cpu=2", inRunningGang), pod("g1", "n2", 0, "cpu=2", inRunningGang),
			pod("g2", "", 0, "cpu=2", inRunningGang), pod("p", "", 9, "cpu=4"),
		}, "[p] evict [g0 g1]"},
		"the pending members of an evicted gang start together": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=2"), pod("g0", "n1", 0, "cpu=2", inRunningGang), pod("g1", "n2", 0, "cpu=2", inRunningGang),
			pod("g2", "", 0, "cpu=1", inRunningGang), pod("g3", "", 0, "cpu=1", inRunningGang), pod("p", "", 9, "cpu=4"),
		}, "[g2 g3 p] evict [g0 g1]"},
		"a gang is evicted with its gang group": {objects{
			node("n1", "cpu=4"), node("n2", "cpu=1"), pod("w0", "n1", 0, "cpu=2", asWorker), pod("w1", "n1", 0, "cpu=2", asWorker),
			pod("launcher", "n2", 0, "cpu=1", asLauncher), pod("p", "", 9, "cpu=4"),
		}, "[p] evict [launcher w0 w1]"},
		"the cost of a gang is that of its gang group": {objects{
			node("n1", "cpu=2"), node("n2", "cpu=2"), pod("launcher", "n1", 0, "cpu=2", asLauncher), pod("a", "n2", 0, "cpu=1"), pod("b", "n2", 0, "cpu=1"),
			pod("w0", "elsewhere", 0, "cpu=2", asWorker), pod("w1", "elsewhere", 0, "cpu=2", asWorker), pod("p", "", 9, "cpu=2"),
		}, "[p] evict [a b]"},
		"a gang group with an ineligible pod loses only the surplus of each gang": {objects{
			node("n1", "cpu=3"), pod("w0", "n1", 0, "cpu=1", asWorker), pod("w1", "n1", 0, "cpu=1", asWorker), pod("w2", "n1", 0, "cpu=1", asWorker),
			pod("launcher", "elsewhere", 99, "cpu=1", asLauncher), pod("p", "", 9, "cpu=1"), pod("q", "", 9, "cpu=1"),
		}, "[p] evict [w2]"},
		"a gang group replaces a surplus member of another gang": {objects{
			node("n1", "cpu=2"), pod("launcher", "n1", 0, "cpu=1", asLauncher), pod("w0", "n1", 0, "cpu=1", asWorker),
			pod("w1", "elsewhere", 0, "cpu=1", asWorker), pod("w2", "elsewhere", 0, "cpu=1", asWorker),
			pod("m0", "", 9, "cpu=1", inPair), pod("m1", "", 9, "cpu=1", inPair),
		}, "[m0 m1] evict [launcher w0 w1 w2]"},
		"the minimum consists of members that are neither the first nor the smallest": {objects{
			node("n1", "cpu=2", "disk=ssd"), node("n2", "cpu=4"), pod("v1", "n1", 0, "cpu=2"), pod("v2", "n2", 0, "cpu=4"),
			pod("m0", "", 9, "cpu=2", inPair, selectsNode("disk: ssd")), pod("m1", "", 9, "cpu=1", inPair, selectsNode("disk: ssd")), pod("m2", "", 9, "cpu=4", inPair),
		}, "[m0 m2] evict [v1 v2]"},
		"a later member needs the cheapest node": {objects{
			node("n1", "cpu=4", "disk=ssd"), node("n2", "cpu=4"), pod("v1", "n1", 0, "cpu=4"), pod("v2", "n2", 1, "cpu=4"),
			pod("m0", "", 9, "cpu=4", inPair), pod("m1", "", 9, "cpu=4", inPair, selectsNode("disk: ssd")),
		}, "[m0 m1] evict [v1 v2]"},
		"the minimum omits members that fit no node": {objects{
			node("n1", "cpu=8"), pod("v", "n1", 0, "cpu=8"), pod("m0", "", 9, "cpu=40", inPair), pod("m1", "", 9, "cpu=1", inPair, selectsNode("disk: ssd")),
			pod("m2", "", 9, "cpu=4", inPair), pod("m3", "", 9, "cpu=4", inPair),
		}, "[m2 m3] evict [v]"},
		"a reprieval moves two members": {objects{
			node("n1", "cpu=4,memory=4,x.io/gpu=1"), node("n2", "cpu=4,memory=4,x.io/gpu=1"), node("n3", "x.io/nic=1"),
			pod("gpu", "n2", 0, "x.io/gpu=1"), pod("nic", "n3", 0, "x.io/nic=1"),
			pod("m0", "", 9, "cpu=4,memory=4", inTriple), pod("m1", "", 9, "cpu=1,x.io/gpu=1", inTriple), pod("m2", "", 9, "x.io/nic=1", inTriple),
		}, "[m0 m1 m2] evict [nic]"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.expected, simulateAndFormatPreemption(t, placement.Options{Preempt: true}, tc.objects...))
		})
	}
}

// Groups a and b may lose 8 and 16 pods. Only one of the first ten nodes and five of the others allow that.
func TestGangReclaimsFromTwoVictimGroupsUpToTheirMins(t *testing.T) {
	objects := []runtime.Object{newTestQuota("a", "cpu=32", "cpu=80"), newTestQuota("b", "cpu=24", "cpu=80"), newTestQuota("ns", "cpu=24", "cpu=80")}
	for i := range 20 {
		node := fmt.Sprintf("n%02d", i)
		objects = append(objects, placetest.NewNode(node, "cpu=4"))
		for j, group := range strings.Split([]string{"aaab", "abbb"}[i/10], "") {
			objects = append(objects, newPriorityPod(fmt.Sprint(group, node, j), node, 0, "cpu=1", inNamespace(group)))
		}
	}
	for i := range 6 {
		objects = append(objects, newPriorityPod(fmt.Sprint("m", i), "", 0, "cpu=4", asGangMember("job", 6)))
	}
	countsByGroup := map[string]int{}
	for _, result := range placeObjects(t, placement.Options{Preempt: true}, objects...) {
		require.NotEmpty(t, result.Node)
		for _, victim := range result.Victims {
			countsByGroup[victim.Namespace]++
		}
	}
	require.Equal(t, map[string]int{"a": 8, "b": 16}, countsByGroup)
}

// The group has more pods than the exact search takes.
func TestOneLargeVictimFreesQuotaInsteadOfSeveral(t *testing.T) {
	objects := []runtime.Object{
		placetest.NewNode("n0", "cpu=99"), placetest.NewNode("n1", "cpu=4"), newTestQuota("ns", "cpu=0", "cpu=23"),
		newPriorityPod("large", "n1", 0, "cpu=4"), newPriorityPod("p", "", 9, "cpu=4", placetest.WithSpec("nodeSelector: {role: idle}")),
		placetest.NewNode("n2", "cpu=4", "role=idle"),
	}
	for i := range 19 {
		objects = append(objects, newPriorityPod(fmt.Sprint("small", i), "n0", 0, "cpu=1"))
	}
	require.Equal(t, "[p] evict [large]", simulateAndFormatPreemption(t, placement.Options{Preempt: true}, objects...))
}

// KEP-5690: the victim is deleted, and its claim is still allocated.
func TestNomineeAwaitsDelayedDeallocation(t *testing.T) {
	deleted, running := newPriorityPod("deleted", "n1", 0, ""), newPriorityPod("running", "n2", 0, "")
	formatResult := func(nominatedNode string, options placement.Options, extraObjects ...runtime.Object) string {
		return simulateAndFormatPreemption(t, options, append(extraObjects,
			placetest.NewNode("n1", "cpu=4"), placetest.NewNode("n2", "cpu=4"), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 2), placetest.NewGPUSlice("n2", 2),
			placetest.NewAllocatedClaimAndAddToPods("gpu-0", deleted), running, placetest.NewAllocatedClaimAndAddToPods("gpu-0", running), placetest.NewAllocatedClaimAndAddToPods("gpu-1", running),
			placetest.NewGPUClaimTemplate("ns", 2), newPriorityPod("p", "", 9, "", placetest.WithGPUClaimTemplate(), nominatedTo(nominatedNode)))...)
	}
	require.Equal(t, "[p] evict [running]", formatResult("", placement.Options{Preempt: true}))
	require.Equal(t, "[] evict []", formatResult("n1", placement.Options{Preempt: true}))
	require.Equal(t, "[] evict []", formatResult("n1", placement.Options{},
		placetest.NewGPUClaimTemplate("other", 1), newPriorityPod("later", "", 0, "", placetest.WithGPUClaimTemplate(), inNamespace("other"))))
}

func TestLaterPodIsNotAllocatedTheDevicesOfANominee(t *testing.T) {
	slice, template := placetest.NewGPUSlice("n1", 3), placetest.NewGPUClaimTemplate("ns", 2)
	for i := range slice.Spec.Devices {
		slice.Spec.Devices[i].Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"isLarge": {BoolValue: new(i < 2)}}
	}
	template.Spec.Spec.Devices.Requests[0].Exactly.Selectors = []resourceapi.DeviceSelector{{
		CEL: &resourceapi.CELDeviceSelector{Expression: `device.attributes["` + placetest.GPUDriver + `"].isLarge`},
	}}
	victim := newPriorityPod("old", "n1", 0, "", asTerminating)
	results := placeObjects(t, placement.Options{},
		placetest.NewNode("n1", "cpu=4"), placetest.NewGPUClass(), slice, victim, placetest.NewAllocatedClaimAndAddToPods("gpu-1", victim),
		placetest.NewGPUClaimTemplate("other", 1), newPriorityPod("later", "", 0, "", placetest.WithGPUClaimTemplate(), inNamespace("other")),
		template, newPriorityPod("nominee", "", 9, "", placetest.WithGPUClaimTemplate(), nominatedTo("n1")))
	require.Len(t, results[0].Written, 1)
	require.Equal(t, "gpu-2", results[0].Written[0].(*resourceapi.ResourceClaim).Status.Allocation.Devices.Results[0].Device)
}

func TestPodWithInfeasibleNominationYieldsToANomineeOfEqualPriority(t *testing.T) {
	require.Equal(t, "[] evict []", simulateAndFormatPreemption(t, placement.Options{},
		placetest.NewNode("n1", "cpu=4"), placetest.NewNode("n2", "cpu=1"), newPriorityPod("old", "n1", 0, "cpu=2", asTerminating),
		newPriorityPod("infeasible", "", 9, "cpu=2", nominatedTo("n2")), newPriorityPod("nominee", "", 9, "cpu=4", nominatedTo("n1"))))
}

func TestInvalidPreemptionPolicyIsAnError(t *testing.T) {
	c, _ := loadDefaultCluster(t, nil)
	require.ErrorContains(t, c.Set(placetest.NewPod("p", "", placetest.WithSpec("preemptionPolicy: never"))), `ns/p: spec.preemptionPolicy: "never"`)
	group := placetest.DecodeObject[schedulingv1beta1.PodGroup]("metadata: {namespace: ns, name: g}, spec: {schedulingPolicy: {basic: {}}, preemptionPolicy: never}")
	require.ErrorContains(t, c.Set(group), `PodGroup ns/g: spec.preemptionPolicy: "never"`)
}

package rules

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// newRandomNominationObjects returns nodes with running and terminating pods, and pending pods of which
// some are nominated.
func newRandomNominationObjects(seed uint64) []runtime.Object {
	const nodeCount = 4
	r := rand.New(rand.NewPCG(seed, 5690))
	objects := []runtime.Object{placetest.NewGPUClass(), placetest.NewGPUClaimTemplate("ns", 1)}
	if seed%2 == 0 {
		objects = append(objects, newTestQuota("ns", "cpu=0", fmt.Sprint("cpu=", 20+r.IntN(12))))
	}
	for i := range nodeCount {
		node := fmt.Sprint("n", i)
		terminating, running := newPriorityPod("old-"+node, node, 0, "cpu=3", asTerminating), newPriorityPod("running-"+node, node, 0, "cpu=1")
		objects = append(objects, placetest.NewNode(node, "cpu=8"), placetest.NewGPUSlice(node, 4), terminating, running, placetest.NewAllocatedClaimAndAddToPods("gpu-1", terminating))
	}
	for i := range 16 {
		pod := newPriorityPod(fmt.Sprint("p", i), "", 1+r.Int32N(3), fmt.Sprint("cpu=", 1+r.IntN(2)))
		if r.IntN(3) == 0 {
			pod = newPriorityPod(pod.Name, "", 1+r.Int32N(3), fmt.Sprint("cpu=", 4+r.IntN(3)), nominatedTo(fmt.Sprint("n", r.IntN(nodeCount))))
		} else if r.IntN(3) == 0 {
			setGangMembership(pod, "job", 2)
		}
		if r.IntN(2) == 0 {
			placetest.WithGPUClaimTemplate()(pod)
		}
		objects = append(objects, pod)
	}
	return objects
}

// Advancing the time after each pod makes the simulator reserve all nominees again.
func TestCachedNominationsMatchRecomputedOnes(t *testing.T) {
	placedCount := 0
	for seed := range uint64(60) {
		formatResults := func(recomputes bool) (lines []string) {
			c, pending := loadDefaultCluster(t, newRandomNominationObjects(seed))
			options := placement.Options{Preempt: seed%3 == 0}
			if recomputes {
				options.Progress = func(int, int) { c.Advance(c.Now()) }
			}
			for _, result := range placement.NewSimulator(c).Place(t.Context(), pending, options).Results {
				require.NoError(t, result.Err)
				placedCount += min(len(result.Node), 1)
				lines = append(lines, fmt.Sprint(result.Pod.Name, " ", result.Node, " ", len(result.Victims), " ", len(result.Written)))
			}
			return lines
		}
		require.Equal(t, formatResults(true), formatResults(false), "seed %d", seed)
	}
	require.Greater(t, placedCount, 500)
}

// The later pods are allocated CPUs that are planned for the nominee, which then gets others.
func TestNomineeKeepsItsNumberOfExclusiveCPUs(t *testing.T) {
	terminating, nominee := newRunningNUMAPod("old", "8-15", 8), newNUMAPod("nominee", 12)
	report := newTopologyReport(t, "a")
	report.TopologyPolicies = nil
	asTerminating(terminating)
	nominatedTo("a")(nominee)
	require.Equal(t, "[p q] evict []", simulateAndFormatPreemption(t, placement.Options{},
		newNUMANode("a"), report, terminating, nominee, newNUMAPod("p", 2), newNUMAPod("q", 2), newNUMAPod("r", 2)))
}

// The node has no topology policy. The later pod prefers the free core 4-5, of which the nominee needs
// both threads for FullPCPUs, and one for SpreadByPCPUs.
func TestNomineeKeepsItsCPUsUnderARequiredBindPolicy(t *testing.T) {
	for _, test := range []struct {
		policy, runningCPUs                    string
		runningCPUCount, nomineeCPUCount       int64
		expectedLaterCPUs, expectedNomineeCPUs string
	}{
		{"FullPCPUs", "0,2", 2, 12, "1,3", "4-15"},
		{"SpreadByPCPUs", "0-3", 4, 6, "5,7", "4,6,8,10,12,14"},
	} {
		t.Run(test.policy, func(t *testing.T) {
			terminating := newRunningNUMAPod("old", "8-15", 8)
			nominee := newNUMAPod("nominee", test.nomineeCPUCount)
			report := newTopologyReport(t, "a")
			report.TopologyPolicies = nil
			nominee.Annotations = map[string]string{numa.AnnotationResourceSpec: fmt.Sprintf(`{"requiredCPUBindPolicy":%q}`, test.policy)}
			asTerminating(terminating)
			nominatedTo("a")(nominee)
			objects := []runtime.Object{newNUMANode("a"), report, newRunningNUMAPod("running", test.runningCPUs, test.runningCPUCount), nominee}
			results := placeObjects(t, placement.Options{}, append(objects, terminating, newNUMAPod("later", 2))...)
			require.Empty(t, results[0].Node)
			laterCPUs := parseCPUSet(t, results[1])
			require.Equal(t, test.expectedLaterCPUs, laterCPUs)

			results = placeObjects(t, placement.Options{}, append(objects, newRunningNUMAPod("later", laterCPUs, 2))...)
			require.Equal(t, test.expectedNomineeCPUs, parseCPUSet(t, results[0]))
		})
	}
}

// The nominee needs the whole zone of the terminating pod. Both zones have four free CPUs.
func TestLaterPodDoesNotFragmentTheZoneOfANominee(t *testing.T) {
	for _, cpusets := range [][2]string{{"0-3", "8-11"}, {"8-11", "0-3"}} {
		terminating := newRunningNUMAPod("old", cpusets[0], 4)
		running := newRunningNUMAPod("running", cpusets[1], 4)
		nominee := newNUMAPod("nominee", 8)
		for pod, cpuset := range map[*corev1.Pod]string{terminating: cpusets[0], running: cpusets[1]} {
			pod.Annotations[numa.AnnotationResourceStatus] = fmt.Sprintf(`{"cpuset":%q,"numaNodeResources":[{"node":%d,"resources":{"cpu":"4"}}]}`, cpuset, (cpuset[0]-'0')/8)
		}
		asTerminating(terminating)
		nominatedTo("a")(nominee)
		results := placeObjects(t, placement.Options{}, newNUMANode("a"), newTopologyReport(t, "a"), terminating, running, nominee, newNUMAPod("later", 2))
		require.Equal(t, map[string]string{"0-3": "12-13", "8-11": "4-5"}[cpusets[0]], parseCPUSet(t, results[1]))
	}
}

// The nominee needs the free GPU and that of the terminating pod. The others are half used.
func TestLaterPodDoesNotFragmentTheGPUOfANominee(t *testing.T) {
	node, device := newDeviceNode("a")
	terminating, nominee := newRunningDevicePod("old", 1), newDevicePod("nominee", 0, 200)
	asTerminating(terminating)
	nominatedTo("a")(nominee)
	objects := []runtime.Object{node, device, terminating, nominee, newDevicePod("p", 0, 50), newDevicePod("q", 0, 50)}
	for minor := 2; minor < 4; minor++ {
		running := newRunningDevicePod(fmt.Sprint("running", minor), minor)
		running.Spec.Containers = newDevicePod("", 0, 50).Spec.Containers
		running.Annotations[deviceshare.AnnotationAllocated] = strings.Replace(running.Annotations[deviceshare.AnnotationAllocated], "100", "50", 1)
		objects = append(objects, running)
	}
	results := placeObjects(t, placement.Options{}, objects...)
	require.ElementsMatch(t, []int32{2, 3}, []int32{parseDeviceGrants(t, results[1])[0].Minor, parseDeviceGrants(t, results[2])[0].Minor})
}

// newNodesWithWaitingNominees returns nodeCount nodes with a nominee that awaits its victim, and as many other pods.
func newNodesWithWaitingNominees(nodeCount int, options ...placetest.PodOption) []runtime.Object {
	objects := []runtime.Object{placetest.NewGPUClass(), placetest.NewGPUClaimTemplate("ns", 1)}
	for i := range nodeCount {
		node := fmt.Sprint("n", i)
		objects = append(objects, placetest.NewNode(node, "cpu=8"), placetest.NewGPUSlice(node, 2), newPriorityPod("old-"+node, node, 0, "cpu=4", asTerminating),
			newPriorityPod("nominee-"+node, "", 9, "cpu=7", append(options, nominatedTo(node))...), newPriorityPod(fmt.Sprint("p", i), "", 0, "cpu=1", options...))
	}
	return objects
}

func BenchmarkPlaceBesideNominees(b *testing.B) {
	for name, options := range map[string][]placetest.PodOption{"false": nil, "true": {placetest.WithGPUClaimTemplate()}} {
		for _, count := range []int{125, 500} {
			b.Run(fmt.Sprintf("claims=%s/nominees=%d", name, count), func(b *testing.B) {
				c, err := NewCluster()
				require.NoError(b, err)
				pending, err := c.Load(newNodesWithWaitingNominees(count, options...), c.Now())
				require.NoError(b, err)
				var outcome placement.Outcome
				for b.Loop() {
					outcome = placement.NewSimulator(c.Fork()).Place(b.Context(), pending, placement.Options{})
				}
				for _, result := range outcome.Results {
					require.Equal(b, result.Pod.Status.NominatedNodeName == "", result.Node != "", result.Pod.Name)
				}
			})
		}
	}
}

func listAllocatedDevices(result placement.Result) (devices []string) {
	for _, obj := range result.Written {
		for _, allocated := range obj.(*resourceapi.ResourceClaim).Status.Allocation.Devices.Results {
			devices = append(devices, allocated.Request+"="+allocated.Device)
		}
	}
	return devices
}

// newTwoOrOneGPUClaimTemplate returns a template in namespace for two GPUs or else one.
func newTwoOrOneGPUClaimTemplate(namespace string) *resourceapi.ResourceClaimTemplate {
	template := placetest.NewGPUClaimTemplate(namespace, 1)
	request := &template.Spec.Spec.Devices.Requests[0]
	request.Name = "gpu"
	request.FirstAvailable = []resourceapi.DeviceSubRequest{
		{Name: "pair", DeviceClassName: request.Exactly.DeviceClassName, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: 2},
		{Name: "one", DeviceClassName: request.Exactly.DeviceClassName, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: 1},
	}
	request.Exactly = nil
	return template
}

// Two GPUs remain, so only a joint allocation fits both members.
func TestJointAllocationAvoidsTheDevicesOfANominee(t *testing.T) {
	inOtherNamespace, asTwoPodGangMember := inNamespace("other"), asGangMember("pair", 2)
	results := placeObjects(t, placement.Options{},
		placetest.NewNode("n1", "cpu=4"), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 3), newPriorityPod("old", "n1", 0, "cpu=4", asTerminating),
		newTwoOrOneGPUClaimTemplate("other"), newPriorityPod("m0", "", 9, "", placetest.WithGPUClaimTemplate(), inOtherNamespace, asTwoPodGangMember), newPriorityPod("m1", "", 9, "", placetest.WithGPUClaimTemplate(), inOtherNamespace, asTwoPodGangMember),
		placetest.NewGPUClaimTemplate("ns", 1), newPriorityPod("nominee", "", 9, "cpu=4", placetest.WithGPUClaimTemplate(), nominatedTo("n1")))
	require.ElementsMatch(t, []string{"gpu/one=gpu-1", "gpu/one=gpu-2"}, append(listAllocatedDevices(results[0]), listAllocatedDevices(results[1])...))
}

// The nominee takes two of the three GPUs of the quota, on another node.
func TestLaterPodTakesNoAlternativeThatNeedsTheQuotaOfANominee(t *testing.T) {
	key := "deviceclass/" + placetest.NewGPUClass().Name
	results := placeObjects(t, placement.Options{},
		placetest.NewNode("n1", "cpu=4"), placetest.NewNode("n2", "cpu=1"), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 2), placetest.NewGPUSlice("n2", 2),
		newTestQuota("ns", key+"=3", key+"=3"), newPriorityPod("old", "n1", 0, "cpu=4", asTerminating), newTwoOrOneGPUClaimTemplate("ns"),
		newPriorityPod("later", "", 0, "cpu=1", placetest.WithGPUClaimTemplate()), newPriorityPod("nominee", "", 9, "cpu=4", placetest.WithGPUClaimTemplate(), nominatedTo("n1")))
	require.Equal(t, []string{"gpu/one=gpu-0"}, listAllocatedDevices(results[0]), results[0].Refusal)
}

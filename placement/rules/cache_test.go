package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// newMixedClusterObjects returns nodes of which some have NUMA zones, GPUs, reservations or
// DRA devices, and more pods than fit, in few equivalence classes.
func newMixedClusterObjects(t *testing.T, r placetest.RandomObjectGenerator) []runtime.Object {
	objects := []runtime.Object{placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}"), newClaimTemplate(oneGPUSpec)}
	hasZones := r.IntN(3) > 0
	for i := range 14 {
		node, gpus := newDeviceNode(fmt.Sprint("n", i))
		objects = append(objects, node, gpus)
		if hasZones && r.IntN(4) > 0 {
			objects = append(objects, newTopologyReport(t, node.Name))
		}
		if r.IntN(2) == 0 {
			objects = append(objects, newSingleGPUSlice(node.Name, "nodeName: "+node.Name, "new"))
		}
		if testReservation := newTestReservation(fmt.Sprint("r", i), 4+r.Int64N(8), node.Name); r.IntN(3) == 0 {
			testReservation.Spec.AllocateOnce = new(r.IntN(2) == 0)
			if r.IntN(2) == 0 {
				testReservation.Spec.Template.Spec = newDevicePod("", 4, 200).Spec
			}
			objects = append(objects, testReservation)
		}
	}
	for i := range 120 {
		pod := newDevicePod(fmt.Sprint("p", i), 1+r.Int64N(2)*r.Int64N(5), []int64{30, 100, 200}[r.IntN(3)])
		switch r.IntN(4) {
		case 0:
			delete(pod.Spec.Containers[0].Resources.Requests, deviceshare.ResourceGPU)
		case 1:
			pod.Spec = newNUMAPod("", 1+r.Int64N(2)).Spec
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: r.PickName("gpu", 2), ResourceClaimTemplateName: new("one")}}
		}
		if r.IntN(4) == 0 {
			pod.Labels["owner"] = "yes"
		}
		if r.IntN(2) == 0 {
			delete(pod.Labels, "koordinator.sh/qosClass")
		}
		if r.IntN(2) == 0 {
			placetest.WithControllerOwner("Job", "job")(pod)
		}
		objects = append(objects, pod)
	}
	return objects
}

func TestCacheDoesNotChangeResults(t *testing.T) {
	rejectingRules := map[string]bool{}
	for seed := range uint64(15) {
		objects := newMixedClusterObjects(t, placetest.NewRandomObjectGenerator(seed))
		placePods := func(noCache bool) []placement.Result {
			c, err := NewCluster()
			require.NoError(t, err)
			pending, err := c.Load(objects, time.Time{})
			require.NoError(t, err)
			return placement.NewSimulator(c).Place(t.Context(), pending, placement.Options{NoHints: true, NoCache: noCache}).Results
		}
		actual := placePods(false)
		for i, expected := range placePods(true) {
			require.NoError(t, expected.Err)
			require.Equal(t, expected.Node, actual[i].Node, "seed %d, pod %d", seed, i)
			require.Equal(t, expected.Annotations, actual[i].Annotations, "seed %d, pod %d", seed, i)
			// A replica may reuse the counts of an earlier failure.
			if expected.Refusal == nil || len(expected.Pod.OwnerReferences) > 0 {
				continue
			}
			require.Equal(t, expected.Refusal.Counts, actual[i].Refusal.Counts, "seed %d, pod %d", seed, i)
			for _, count := range expected.Refusal.Counts {
				rejectingRules[count.Rule] = true
			}
		}
	}
	for _, rule := range []string{"DynamicResources", "Reservation", "NodeNUMAResource", "DeviceShare"} {
		require.True(t, rejectingRules[rule], rule)
	}
}

func TestSharedCountersDisableCaching(t *testing.T) {
	newSliceObject := func(name, node, fields string) runtime.Object {
		return placetest.DecodeObject[resourceapi.ResourceSlice](fmt.Sprintf(
			"metadata: {name: %s}, spec: {driver: example.com, nodeName: %s, pool: {name: rack, resourceSliceCount: 3}, %s}", name, node, fields))
	}
	newDeviceSliceObject := func(node string) runtime.Object {
		return newSliceObject(node, node, "devices: [{name: gpu-"+node+`, consumesCounters: [{counterSet: rack, counters: {power: {value: "1"}}}]}]`)
	}
	c := newTestCluster(t, "", placetest.NewNode("a", ""), placetest.NewNode("b", ""), placetest.NewNode("c", ""),
		newSliceObject("counters", "a", `sharedCounters: [{name: rack, counters: {power: {value: "1"}}}]`), newDeviceSliceObject("a"), newDeviceSliceObject("b"),
		newSingleGPUSlice("c", "nodeName: c", "new"), placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}"), newClaimTemplate(oneGPUSpec))
	require.Equal(t, []string{"a", "c"}, placeNamedPods(t, placement.NewSimulator(c), "first second", "", withClaimTemplate))

	isCacheable := func() bool {
		a, err := c.Prepare(t.Context(), placetest.NewPod("p", "", withClaimTemplate))
		require.NoError(t, err)
		return a.StepsOf("DynamicResources").Key != ""
	}
	require.NoError(t, c.Set(newDeviceSliceObject("b")))
	require.False(t, isCacheable())
	c.Remove(newDeviceSliceObject("b"))
	require.True(t, isCacheable(), "the counters are one node's again")
}

func TestCacheIsValidAcrossEvictionsAndReverts(t *testing.T) {
	evictionCount := 0
	for seed := range uint64(4) {
		objects := newMixedClusterObjects(t, placetest.NewRandomObjectGenerator(seed))
		simulateEvents := func(noCache bool) (resultLines []string) {
			c, err := NewCluster()
			require.NoError(t, err)
			pending, err := c.Load(objects, time.Time{})
			require.NoError(t, err)
			s, r := placement.NewSimulator(c), placetest.NewRandomObjectGenerator(seed)
			for batch := range slices.Chunk(slices.Concat(pending, pending), 6) {
				s.Fork()
				if removed := c.Pod(pending[r.IntN(len(pending))].UID); removed != nil && removed.NodeName() != "" {
					c.Remove(removed.Object)
				}
				var pods []*corev1.Pod
				for _, pod := range batch {
					pod = pod.DeepCopy()
					pod.Spec.Priority, pod.OwnerReferences = new(r.Int32N(2)), nil
					pods = append(pods, pod)
				}
				for _, result := range s.Place(t.Context(), pods, placement.Options{NoHints: true, NoCache: noCache, Preempt: r.IntN(2) == 0}).Results {
					require.NoError(t, result.Err)
					resultLines = append(resultLines, fmt.Sprint(result.Pod.Name, result.Node, result.Annotations, len(result.Victims), result.Refusal))
					evictionCount += len(result.Victims)
				}
				require.NoError(t, []func() error{s.Revert, s.Commit, s.Commit, s.Commit}[r.IntN(4)]())
			}
			return resultLines
		}
		require.Equal(t, simulateEvents(true), simulateEvents(false), "seed %d", seed)
	}
	require.Positive(t, evictionCount)
}

package gang

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

type freeAmountsByResourceAndNode map[corev1.ResourceName][]int64

func (c freeAmountsByResourceAndNode) getFree(name corev1.ResourceName) []int64 { return c[name] }

// scheduler-plugins#429.
func TestCheckRoomRejectsFragmentedCapacity(t *testing.T) {
	s := newDefaultScheduler(t, 9)
	for i := range 3 {
		s.setPods(withRequest(newPodWithGangAnnotations(fmt.Sprint("a", i+1), "a", 3), gpu, 4))
	}
	reason, actions := s.CheckRoom("a1", freeAmountsByResourceAndNode{gpu: {6, 2, 2, 2}}.getFree, startTime)
	require.Equal(t, Reason{Code: TooFewSlots, Gang: newID("a"), Have: 1, Need: 3}, reason)
	require.Equal(t, Actions{GaveUp: true}, actions, "no pod is rejected or activated")
	require.Equal(t, reason, s.schedulePods("a2"))
	require.Equal(t, reason, s.Why("a3"))

	s.CapacityChanged()
	require.False(t, s.Try("a1", startTime).Refused())
	reason, _ = s.CheckRoom("a1", freeAmountsByResourceAndNode{gpu: {8, 4}, corev1.ResourcePods: {1, 9}}.getFree, startTime)
	require.Equal(t, 2, reason.Have, "each pod takes a pod slot")
	reason, _ = s.CheckRoom("a1", freeAmountsByResourceAndNode{gpu: {8, 4}}.getFree, startTime)
	require.False(t, reason.Refused())
}

func TestCheckRoomComparesMinResourcesWithTotalFree(t *testing.T) {
	s, pg := newDefaultScheduler(t, 0), newPodGroup("a", 1)
	pg.Spec.MinResources = corev1.ResourceList{gpu: resource.MustParse("8")}
	s.applyActions(s.SetPodGroup(pg))
	s.setPods(newPodWithPodGroupLabel("a1", "a"))
	reason, _ := s.CheckRoom("a1", freeAmountsByResourceAndNode{gpu: {4, 3}}.getFree, startTime)
	require.Equal(t, TooFewResources, reason.Code)
	reason, _ = s.CheckRoom("a1", freeAmountsByResourceAndNode{gpu: {4, -1, 4}}.getFree, startTime)
	require.False(t, reason.Refused())
}

type testPod struct {
	gangIndex                 int
	gpuRequest, memoryRequest int64
}

// canPlaceRequiredPods is an exhaustive search over the assignments of pods to nodes.
func canPlaceRequiredPods(pods []testPod, requiredCountByGang [2]int, free freeAmountsByResourceAndNode) bool {
	if requiredCountByGang[0] <= 0 && requiredCountByGang[1] <= 0 || len(pods) == 0 {
		return requiredCountByGang[0] <= 0 && requiredCountByGang[1] <= 0
	}
	pod, remaining := pods[0], requiredCountByGang
	remaining[pod.gangIndex]--
	gpus, memory := free[gpu], free[corev1.ResourceMemory]
	for nodeIndex := range gpus {
		if gpus[nodeIndex] >= pod.gpuRequest && memory[nodeIndex] >= pod.memoryRequest {
			gpus[nodeIndex], memory[nodeIndex] = gpus[nodeIndex]-pod.gpuRequest, memory[nodeIndex]-pod.memoryRequest
			ok := canPlaceRequiredPods(pods[1:], remaining, free)
			gpus[nodeIndex], memory[nodeIndex] = gpus[nodeIndex]+pod.gpuRequest, memory[nodeIndex]+pod.memoryRequest
			if ok {
				return true
			}
		}
	}
	return canPlaceRequiredPods(pods[1:], requiredCountByGang, free)
}

func TestCheckRoomAgreesWithExhaustiveSearch(t *testing.T) {
	rng, rejectedCount := rand.New(rand.NewPCG(3, 4)), 0
	for round := range 1500 {
		s := newDefaultScheduler(t, 0)
		free := freeAmountsByResourceAndNode{}
		identicalRequests := round%2 == 0
		for range 3 {
			free[gpu], free[corev1.ResourceMemory] = append(free[gpu], rng.Int64N(7)), append(free[corev1.ResourceMemory], rng.Int64N(7))
		}
		var pods []testPod
		var requiredCountByGang [2]int
		for gangIndex := range requiredCountByGang {
			size := 1 + rng.IntN(3)
			requiredCountByGang[gangIndex] = 1 + rng.IntN(size)
			for range size {
				pod := testPod{gangIndex, rng.Int64N(4), rng.Int64N(4)}
				if identicalRequests && len(pods) > 0 {
					pod.gpuRequest, pod.memoryRequest = pods[0].gpuRequest, pods[0].memoryRequest
				}
				apiPod := newPodWithGangAnnotations(fmt.Sprint(len(pods)), fmt.Sprint(gangIndex), requiredCountByGang[gangIndex], AnnotationGroups, `["ns/0","ns/1"]`)
				s.setPods(withRequest(withRequest(apiPod, gpu, pod.gpuRequest), corev1.ResourceMemory, pod.memoryRequest))
				pods = append(pods, pod)
			}
		}
		reason, _ := s.CheckRoom(types.UID("0"), free.getFree, startTime)
		if identicalRequests || reason.Refused() {
			require.Equal(t, canPlaceRequiredPods(pods, requiredCountByGang, free), !reason.Refused(), "%v of %v on %v", requiredCountByGang, pods, free)
		}
		rejectedCount += boolToInt(reason.Refused())
	}
	require.Greater(t, rejectedCount, 200)
}

func TestManyDistinctRequestsAreCountedByTheirMinimum(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	for i := range 20 {
		s.setPods(withRequest(newPodWithGangAnnotations(fmt.Sprint(i), "a", 20), gpu, int64(10+i)))
	}
	reason, _ := s.CheckRoom("0", freeAmountsByResourceAndNode{gpu: {199}}.getFree, startTime)
	require.Equal(t, 19, reason.Have)
	reason, _ = s.CheckRoom("0", freeAmountsByResourceAndNode{gpu: {390}}.getFree, startTime)
	require.False(t, reason.Refused())
}

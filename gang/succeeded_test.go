package gang

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/config"
)

func newJobPod(name, job string) *corev1.Pod {
	pod := newPodWithGangAnnotations(name, "a", 3)
	pod.OwnerReferences = []metav1.OwnerReference{{Name: job}}
	return pod
}

// newSchedulerWithPodPhases starts three pods of the Job "first" as gang a, and
// then moves them to phases.
func newSchedulerWithPodPhases(t *testing.T, policy MatchPolicy, phases ...corev1.PodPhase) *fakeScheduler {
	s := newScheduler(t, 9, config.CoschedulingArgs{DefaultMatchPolicy: new(string(policy))})
	s.setPods(newJobPod("a0", "first"), newJobPod("a1", "first"), newJobPod("a2", "first"))
	s.schedulePods("a0", "a1", "a2")
	for i, phase := range phases {
		s.setPods(withNodeAndPhase(newJobPod(fmt.Sprint("a", i), "first"), phase))
	}
	s.everBoundUIDs = nil
	return s
}

func TestSucceededMembersCountTowardTheMinimum(t *testing.T) {
	const (
		running   = corev1.PodRunning
		succeeded = corev1.PodSucceeded
		failed    = corev1.PodFailed
	)
	for _, policy := range matchPolicies {
		t.Run(string(policy), func(t *testing.T) {
			for _, phases := range [][]corev1.PodPhase{{succeeded, running, failed}, {succeeded, succeeded, failed}, {succeeded, succeeded, succeeded}} {
				s := newSchedulerWithPodPhases(t, policy, phases...)
				s.setPods(newJobPod("retry", "first"))
				s.schedulePods("retry")
				if policy == OnlyWaiting && phases[1] == running {
					s.requireWaitingAndEverBoundCounts(1, 0) // The policy does not count the running member.
				} else {
					s.requireWaitingAndEverBoundCounts(0, 1)
				}
			}

			s := newSchedulerWithPodPhases(t, policy, succeeded, failed, failed)
			s.setPods(newJobPod("retry1", "first"))
			require.Equal(t, Reason{Code: TooFewMembers, Gang: newID("a"), Have: 2, Need: 3}, s.schedulePods("retry1"))
			s.setPods(newJobPod("retry2", "first"))
			s.schedulePods("retry1")
			s.requireWaitingAndEverBoundCounts(1, 0)
			s.schedulePods("retry2")
			s.requireWaitingAndEverBoundCounts(0, 2)
		})
	}
}

func TestNewRunDoesNotCountSucceededMembers(t *testing.T) {
	for _, policy := range matchPolicies {
		s := newSchedulerWithPodPhases(t, policy, corev1.PodSucceeded, corev1.PodSucceeded, corev1.PodSucceeded)
		s.setPods(newJobPod("b0", "second"))
		require.Equal(t, TooFewMembers, s.schedulePods("b0").Code, policy)

		for _, job := range []string{"second", "first"} {
			s.freeSlots = 2
			s.CapacityChanged()
			s.setPods(newJobPod("b0", job), newJobPod("b1", job), newJobPod("b2", job))
			s.schedulePods("b0", "b1", "b2")
			s.requireWaitingAndEverBoundCounts(0, 0)
		}
	}
}

func TestMinResourcesIsNotCheckedForReplacements(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	podGroup := newPodGroup("a", 2)
	podGroup.Spec.MinResources = withRequest(&corev1.Pod{}, gpu, 8).Spec.Containers[0].Resources.Requests
	s.applyActions(s.SetPodGroup(podGroup))
	s.setPods(withNodeAndPhase(newPodWithPodGroupLabel("a1", "a"), corev1.PodSucceeded), withRequest(newPodWithPodGroupLabel("a2", "a"), gpu, 4))
	reason, _ := s.CheckRoom("a2", freeAmountsByResourceAndNode{gpu: {4}}.getFree, startTime)
	require.Zero(t, reason)
	require.Zero(t, s.Gate("a2"))
}

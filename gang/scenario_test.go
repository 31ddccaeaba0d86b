package gang

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
)

func TestNonStrictGangsCanDeadlock(t *testing.T) {
	s := newDefaultScheduler(t, 10)
	for _, name := range []string{"a", "b", "c"} {
		s.addGang(name, 5, 5, AnnotationMode, "NonStrict")
	}
	s.schedulePods("a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "c3", "c4", "a4", "b4", "c5")
	s.requireWaitingAndEverBoundCounts(10, 0)
	s.advanceTo(10 * time.Minute)
	s.requireWaitingAndEverBoundCounts(0, 0)
}

// koordinator#874, #2773 and #2480.
func TestMembersAreGatedUntilMinimumExists(t *testing.T) {
	s := newDefaultScheduler(t, 9)
	s.addGang("a", 2, 3)
	require.Equal(t, "gang ns/a: 2 of 3 members exist", s.schedulePods("a1", "a2").String())
	s.failPod("a1") // A failure of a gated pod is not a failed attempt.
	require.Equal(t, TooFewMembers, s.Why("a2").Code)
	require.Empty(t, s.activated)

	s.addGang("a", 3, 3)
	require.Equal(t, []types.UID{"a1", "a2", "a3"}, s.activated)
	require.Equal(t, Untried, s.Why("a1").Code)
	s.schedulePods("a3", "a1")
	s.requireWaitingAndEverBoundCounts(2, 0)
	require.Equal(t, "gang ns/a: 2 of 3 members have a node", s.Why("a1").String())
	s.schedulePods("a2")
	s.requireWaitingAndEverBoundCounts(0, 3)
}

// koordinator#3088.
func TestStrictFailureReleasesAllNodes(t *testing.T) {
	s := newDefaultScheduler(t, 2)
	s.addGang("a", 3, 3)
	s.schedulePods("a1", "a2", "a3")
	s.requireWaitingAndEverBoundCounts(0, 0)
	for uid := range s.pods {
		require.Equal(t, "gang ns/a: member a3 failed: no feasible node", s.Why(uid).String())
	}
}

func TestNonStrictFailureKeepsOtherMembersWaiting(t *testing.T) {
	newSchedulerWithTwoWaiting := func() *fakeScheduler {
		s := newDefaultScheduler(t, 2)
		s.addGang("a", 3, 3, AnnotationMode, "NonStrict")
		s.schedulePods("a1")
		s.advanceTo(40 * time.Second)
		s.schedulePods("a2", "a3")
		s.requireWaitingAndEverBoundCounts(2, 0)
		return s
	}
	s := newSchedulerWithTwoWaiting()
	s.advanceTo(100 * time.Second)
	s.freeSlots++
	s.schedulePods("a3")
	s.requireWaitingAndEverBoundCounts(0, 3)

	s = newSchedulerWithTwoWaiting()
	for _, step := range []struct{ second, waiting int }{{599, 2}, {600, 1}, {639, 1}, {640, 0}} {
		s.advanceTo(time.Duration(step.second) * time.Second)
		s.requireWaitingAndEverBoundCounts(step.waiting, 0)
	}
}

func TestStrictTimeoutRejectsAll(t *testing.T) {
	s := newDefaultScheduler(t, 2)
	s.addGang("a", 3, 3)
	s.schedulePods("a1")
	s.advanceTo(40 * time.Second)
	s.schedulePods("a2")
	next, _ := s.NextDeadline()
	require.Equal(t, startTime.Add(600*time.Second), next)
	s.advanceTo(600 * time.Second)
	s.requireWaitingAndEverBoundCounts(0, 0)
}

func TestGroupStartsTogether(t *testing.T) {
	s, groupsAnnotation := newDefaultScheduler(t, 9), []string{AnnotationGroups, `["ns/ps","ns/worker"]`}
	s.addGang("worker", 2, 2, groupsAnnotation...)
	require.Equal(t, Reason{Code: Undefined, Gang: newID("ps")}, s.schedulePods("worker1"))
	s.addGang("ps", 1, 1)
	require.Equal(t, Reason{Code: GroupMismatch, Gang: newID("ps")}, s.schedulePods("worker1"))
	s.addGang("ps", 1, 1, groupsAnnotation...)
	s.schedulePods("worker1", "worker2")
	s.requireWaitingAndEverBoundCounts(2, 0)
	require.Equal(t, Reason{Code: AwaitingMembers, Gang: newID("ps"), Need: 1}, s.Why("worker1"))
	s.schedulePods("ps1")
	s.requireWaitingAndEverBoundCounts(0, 3)
}

func TestReplacementsByMatchPolicy(t *testing.T) {
	for policy, expectedWaitingAndEverBoundCounts := range map[MatchPolicy][2][2]int{
		OnceSatisfied:     {{0, 4}, {0, 5}},
		WaitingAndRunning: {{1, 3}, {0, 5}},
		OnlyWaiting:       {{1, 3}, {2, 3}},
	} {
		s := newScheduler(t, 9, config.CoschedulingArgs{DefaultMatchPolicy: new(string(policy))})
		s.addGang("a", 3, 3)
		s.schedulePods("a1", "a2", "a3")
		s.removePods("a1", "a2")
		s.setPods(newPodWithGangAnnotations("a4", "a", 3), newPodWithGangAnnotations("a5", "a", 3))
		for i, uid := range []types.UID{"a4", "a5"} {
			s.schedulePods(uid)
			s.requireWaitingAndEverBoundCounts(expectedWaitingAndEverBoundCounts[i][0], expectedWaitingAndEverBoundCounts[i][1])
		}
	}
}

func TestAbortedAttemptRejectsMembersUntilRetryEvent(t *testing.T) {
	newSchedulerWithAbortedAttempt := func(args config.CoschedulingArgs) *fakeScheduler {
		s := newScheduler(t, 9, args)
		s.addGang("a", 3, 3, AnnotationTotalNumber, "5") // Members that are never created do not block the next attempt.
		s.schedulePods("a1")
		s.failPod("a2")
		s.requireWaitingAndEverBoundCounts(0, 0)
		return s
	}
	require.False(t, newSchedulerWithAbortedAttempt(config.CoschedulingArgs{SkipCheckScheduleCycle: true}).schedulePods("a1").Refused())

	for name, triggerRetry := range map[string]func(*fakeScheduler){
		"every member was rejected": func(s *fakeScheduler) { require.Equal(t, MemberFailed, s.schedulePods("a3").Code) },
		"a member arrives":          func(s *fakeScheduler) { s.addGang("a", 4, 3) },
		"nodes were added":          func(s *fakeScheduler) { s.CapacityChanged() }, // koordinator#1701
		"the backoff ends": func(s *fakeScheduler) {
			s.activated = nil
			s.advanceTo(time.Second)
			require.Len(t, s.activated, 3)
		},
		"the pod is nominated": func(s *fakeScheduler) {
			s.pods["a1"].Status.NominatedNodeName = "node"
			s.setPods(s.pods["a1"])
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSchedulerWithAbortedAttempt(config.CoschedulingArgs{})
			require.Equal(t, MemberFailed, s.schedulePods("a1").Code)
			triggerRetry(s)
			s.schedulePods("a1", "a2", "a3")
			s.requireWaitingAndEverBoundCounts(0, 3)
		})
	}
}

func TestBackoffDoublesUpToALimit(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	s.addGang("a", 2, 2)
	for _, seconds := range []float64{1, 2, 4, 8, 16, 32, 64, 64} {
		s.schedulePods("a1")
		next, _ := s.NextDeadline()
		require.Equal(t, seconds, next.Sub(s.now).Seconds())
		s.advanceTo(next.Sub(startTime))
	}
}

// koordinator#872.
func TestOneOfTwoCompetingGroupsBinds(t *testing.T) {
	s := newDefaultScheduler(t, 4)
	for name, group := range map[string]string{"a": `["ns/b"]`, "b": `["ns/a"]`, "c": `["ns/d"]`, "d": `["ns/c"]`} {
		s.addGang(name, 2, 2, AnnotationGroups, group)
	}
	s.schedulePods("a1", "a2", "c1", "c2", "b1", "b2", "d1", "d2")
	require.Equal(t, []types.UID{"c1", "c2", "d1", "d2"}, s.everBoundUIDs)
}

// koordinator#940.
func TestSurplusMembersCompensateForAFailure(t *testing.T) {
	s := newDefaultScheduler(t, 3)
	s.addGang("a", 5, 3)
	s.failPod("a1")
	s.schedulePods("a2", "a3", "a4")
	s.requireWaitingAndEverBoundCounts(0, 3)
}

// koordinator#2244.
func TestGangWithNoMemberLeftStartsAsANewOne(t *testing.T) {
	s := newDefaultScheduler(t, 3)
	s.applyActions(s.SetPodGroup(newPodGroup("a", 3)))
	s.setPods(newPodWithPodGroupLabel("a1", "a"), newPodWithPodGroupLabel("a2", "a"), newPodWithPodGroupLabel("a3", "a"))
	s.schedulePods("a1", "a2", "a3")
	s.removePods("a1", "a2", "a3")
	s.freeSlots = 2
	s.setPods(newPodWithPodGroupLabel("a4", "a"))
	require.Equal(t, TooFewMembers, s.schedulePods("a4").Code)
	s.setPods(newPodWithPodGroupLabel("a5", "a"), newPodWithPodGroupLabel("a6", "a"))
	s.schedulePods("a4", "a5", "a6")
	s.requireWaitingAndEverBoundCounts(0, 3)
}

func TestBoundMemberSatisfiesGroupOnlyBeforeSynced(t *testing.T) {
	for synced, expectedWaiting := range map[bool]int{false: 0, true: 1} {
		s := newDefaultScheduler(t, 9)
		s.isSynced = synced
		s.setPods(withNodeAndPhase(newPodWithGangAnnotations("a1", "a", 3), corev1.PodRunning), newPodWithGangAnnotations("a2", "a", 3), newPodWithGangAnnotations("a3", "a", 3))
		s.schedulePods("a2")
		s.requireWaitingAndEverBoundCounts(expectedWaiting, 1-expectedWaiting)
		s.schedulePods("a3")
		s.requireWaitingAndEverBoundCounts(0, 2)
	}
}

// koordinator#2012, #2911 and #1356.
func TestDeletionsWhileWaiting(t *testing.T) {
	for _, removePodFirst := range []bool{false, true} {
		s := newDefaultScheduler(t, 9)
		s.applyActions(s.SetPodGroup(newPodGroup("a", 3)))
		s.setPods(newPodWithPodGroupLabel("a1", "a"), newPodWithPodGroupLabel("a2", "a"), newPodWithPodGroupLabel("a3", "a"))
		s.schedulePods("a1", "a2")
		if removePodFirst {
			s.removePods("a1")
		} else {
			s.applyActions(s.RemovePodGroup(SchemeGroupVersion.Group, newID("a")), nil)
		}
		s.requireWaitingAndEverBoundCounts(0, 0)
		s.removePods("a1", "a2", "a3")
		s.applyActions(s.RemovePodGroup(SchemeGroupVersion.Group, newID("a")), nil)
		require.Equal(t, 9, s.freeSlots)
		requireEmpty(t, s.Ledger)
	}
}

func TestLoweringTheMinimumAllowsWaitingPods(t *testing.T) {
	s := newDefaultScheduler(t, 9)
	s.applyActions(s.SetPodGroup(newPodGroup("a", 3)))
	s.setPods(newPodWithPodGroupLabel("a1", "a"), newPodWithPodGroupLabel("a2", "a"), newPodWithPodGroupLabel("a3", "a"))
	s.schedulePods("a1", "a2")
	s.applyActions(s.SetPodGroup(newPodGroup("a", 2)))
	s.requireWaitingAndEverBoundCounts(0, 2)
}

func TestRoundPutsMinimumsBeforeSurplus(t *testing.T) {
	s, groupsAnnotation := newDefaultScheduler(t, 9), []string{AnnotationGroups, `["ns/a","ns/b"]`}
	s.addGang("a", 3, 2, groupsAnnotation...)
	s.addGang("b", 1, 1, groupsAnnotation...)
	pods, requiredCount := s.Round("a3")
	require.Equal(t, []types.UID{"a1", "a2", "b1", "a3"}, pods)
	s.schedulePods(pods[:requiredCount]...)
	require.Equal(t, []types.UID{"a1", "a2"}, s.Placed(newID("a")))
	pods, _ = s.Round("a3")
	require.Empty(t, pods)
}

func TestQueueKeepsGroupsTogether(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	var queue []*corev1.Pod
	for i, name := range []string{"b1", "a1", "lone", "b2", "a2", "sub", "urgent"} {
		pod := newPodWithGangAnnotations(name, name[:1], 2)
		pod.CreationTimestamp = metav1.NewTime(startTime.Add(time.Duration(i-9) * time.Second))
		if len(name) > 2 {
			pod.Annotations = nil
		}
		s.setPods(pod)
		queue = append(queue, pod)
	}
	s.pods["urgent"].Spec.Priority = new(int32(1))
	s.pods["sub"].Labels = newStringMap(labelSubPriority, "1")
	formatQueueOrder := func() (names string) {
		for _, pod := range slices.SortedFunc(slices.Values(queue), s.Compare) {
			names += pod.Name + " "
		}
		return names
	}
	require.Equal(t, "urgent sub b1 b2 a1 a2 lone ", formatQueueOrder())
	s.schedulePods("b1")
	require.Equal(t, "urgent sub a1 a2 lone b1 b2 ", formatQueueOrder(), "a group that aborts its attempt moves to the end of the queue")
}

// koordinator#2030 is the row with four running pods.
func TestStatus(t *testing.T) {
	const (
		unscheduled = ""
		scheduled   = corev1.PodPending
		running     = corev1.PodRunning
		succeeded   = corev1.PodSucceeded
		failed      = corev1.PodFailed
	)
	for _, c := range []struct {
		currentPhase, expected Phase
		pods                   []corev1.PodPhase
		scheduled              int32
	}{
		{"", PhasePending, nil, 0},
		{PhasePending, PhasePending, []corev1.PodPhase{unscheduled, unscheduled}, 0},
		{PhasePending, PhasePreScheduling, []corev1.PodPhase{unscheduled, unscheduled, unscheduled}, 0},
		{PhasePreScheduling, PhaseScheduling, []corev1.PodPhase{scheduled, unscheduled, unscheduled}, 1},
		{PhaseScheduling, PhaseScheduled, []corev1.PodPhase{scheduled, running, running}, 3},
		{PhaseScheduled, PhaseRunning, []corev1.PodPhase{running, running, running, running}, 4},
		{PhaseRunning, PhaseFailed, []corev1.PodPhase{running, running, failed}, 3},
		{PhaseRunning, PhaseFinished, []corev1.PodPhase{succeeded, succeeded, succeeded, failed}, 4},
		{PhaseRunning, PhasePending, nil, 0},
		{PhaseFailed, PhaseFailed, []corev1.PodPhase{succeeded, succeeded, succeeded}, 0},
	} {
		s, pg := newDefaultScheduler(t, 0), newPodGroup("a", 3)
		pg.Status.Phase = c.currentPhase
		for i, phase := range c.pods {
			pod := newPodWithPodGroupLabel(string(rune('p'+i)), "a")
			pod.OwnerReferences = []metav1.OwnerReference{{Name: "job"}}
			if phase != unscheduled {
				pod = withNodeAndPhase(pod, phase)
			}
			s.setPods(pod, pod)
		}
		actual := s.Status(pg, startTime)
		require.Equal(t, c.expected, actual.Phase, c)
		require.Equal(t, c.scheduled, actual.Scheduled, c)
		require.Equal(t, c.expected == PhasePreScheduling, actual.OccupiedBy == "ns/job", c)
		if c.expected == PhaseScheduling {
			require.Equal(t, startTime, actual.ScheduleStartTime.Time)
		}
	}
}

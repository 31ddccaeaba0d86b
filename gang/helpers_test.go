package gang

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
)

const gpu corev1.ResourceName = "nvidia.com/gpu"

var startTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func newID(name string) ID { return ID{Namespace: "ns", Name: name} }

// newStringMap builds a map from alternating keys and values.
func newStringMap(keysAndValues ...string) map[string]string {
	m := map[string]string{}
	for i := 0; i < len(keysAndValues); i += 2 {
		m[keysAndValues[i]] = keysAndValues[i+1]
	}
	return m
}

// newPodWithGangAnnotations returns a pod that declares its gang. Its UID is its name.
func newPodWithGangAnnotations(name, gang string, minMembers int, annotations ...string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: name, UID: types.UID(name),
		Annotations: newStringMap(append([]string{AnnotationName, gang, AnnotationMinAvailable, fmt.Sprint(minMembers)}, annotations...)...),
	}}
}

func newPodWithPodGroupLabel(name, gang string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Labels: newStringMap(LabelPodGroup, gang)}}
}

func newPodGroup(name string, minMembers int32, annotations ...string) *PodGroup {
	return &PodGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Annotations: newStringMap(annotations...)},
		Spec:       PodGroupSpec{MinMember: minMembers},
	}
}

func withNodeAndPhase(pod *corev1.Pod, phase corev1.PodPhase) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.NodeName, pod.Status.Phase = "node", phase
	return pod
}

func withRequest(pod *corev1.Pod, name corev1.ResourceName, amount int64) *corev1.Pod {
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Resources: corev1.ResourceRequirements{
		Requests: corev1.ResourceList{name: *resource.NewQuantity(amount, resource.DecimalSI)},
	}})
	return pod
}

// A fakeScheduler drives a ledger on a cluster in which each pod takes one slot.
type fakeScheduler struct {
	*Ledger
	t             require.TestingT
	now           time.Time
	freeSlots     int
	pods          map[types.UID]*corev1.Pod
	waiting       map[types.UID]bool
	everBoundUIDs []types.UID
	activated     []types.UID
}

func newScheduler(t require.TestingT, freeSlots int, args config.CoschedulingArgs) *fakeScheduler {
	l, err := NewLedger(args)
	require.NoError(t, err)
	l.Synced()
	return &fakeScheduler{Ledger: l, t: t, now: startTime, freeSlots: freeSlots, pods: map[types.UID]*corev1.Pod{}, waiting: map[types.UID]bool{}}
}

func newDefaultScheduler(t *testing.T, freeSlots int) *fakeScheduler {
	return newScheduler(t, freeSlots, config.CoschedulingArgs{})
}

func (s *fakeScheduler) applyActions(actions Actions, err error) {
	require.NoError(s.t, err)
	s.activated = append(s.activated, actions.Wake...)
	for _, uid := range actions.Reject {
		require.True(s.t, s.waiting[uid], "%s is rejected but not waiting", uid)
		delete(s.waiting, uid)
		s.freeSlots++
	}
	for _, uid := range actions.Allow {
		require.True(s.t, s.waiting[uid], "%s is allowed but not waiting", uid)
		delete(s.waiting, uid)
	}
	for _, uid := range actions.Allow {
		s.everBoundUIDs = append(s.everBoundUIDs, uid)
		s.setPods(withNodeAndPhase(s.pods[uid], corev1.PodRunning))
	}
}

func (s *fakeScheduler) setPods(pods ...*corev1.Pod) {
	for _, pod := range pods {
		s.pods[pod.UID] = pod
		s.applyActions(s.SetPod(pod))
	}
}

// addGang creates podCount pods, named gang followed by 1, 2 and so on.
func (s *fakeScheduler) addGang(gang string, podCount, minMembers int, annotations ...string) {
	for i := range podCount {
		s.setPods(newPodWithGangAnnotations(fmt.Sprint(gang, i+1), gang, minMembers, annotations...))
	}
}

func (s *fakeScheduler) removePods(uids ...types.UID) {
	for _, uid := range uids {
		if pod := s.pods[uid]; s.waiting[uid] || pod != nil && pod.Spec.NodeName != "" {
			s.freeSlots++
		}
		delete(s.waiting, uid)
		delete(s.pods, uid)
		s.applyActions(s.RemovePod(uid), nil)
	}
}

// schedulePods runs one scheduling cycle for each of uids, and returns the last
// result of Try.
func (s *fakeScheduler) schedulePods(uids ...types.UID) (reason Reason) {
	for _, uid := range uids {
		switch reason = s.Try(uid, s.now); {
		case reason.Refused():
		case s.freeSlots == 0:
			s.failPod(uid)
		default:
			s.freeSlots--
			s.waiting[uid] = true
			_, actions := s.Permit(uid, s.now)
			s.applyActions(actions, nil)
		}
	}
	return reason
}

func (s *fakeScheduler) failPod(uid types.UID) {
	s.applyActions(s.Fail(uid, "no feasible node", s.now), nil)
}

func (s *fakeScheduler) advanceTo(sinceStart time.Duration) {
	s.now = startTime.Add(sinceStart)
	s.applyActions(s.Expire(s.now), nil)
}

// requireWaitingAndEverBoundCounts checks how many pods are waiting, and how many have been bound so
// far.
func (s *fakeScheduler) requireWaitingAndEverBoundCounts(expectedWaiting, expectedEverBound int) {
	if h, ok := s.t.(interface{ Helper() }); ok {
		h.Helper()
	}
	require.Equal(s.t, [2]int{expectedWaiting, expectedEverBound}, [2]int{len(s.waiting), len(s.everBoundUIDs)}, "waiting and bound")
}

func requireEmpty(t require.TestingT, l *Ledger) {
	require.Zero(t, l.members.Len()+l.gangs.Len()+l.groups.Len()+l.permitDeadlines.Len()+l.backoffDeadlinesByGroupKey.Len(), "records left")
}

package reservation

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
)

var (
	startTime  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	teamLabels = map[string]string{"team": "a"}
)

// parseResources parses "cpu=2 memory=4Gi". An amount without a name is of cpu.
func parseResources(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, item := range strings.Fields(text) {
		name, amount, ok := strings.Cut(item, "=")
		if !ok {
			name, amount = "cpu", item
		}
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

func newNonOwnerPod(name, requests string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: parseResources(requests)}}}},
	}
}

func newOwnerPod(name, requests string) *corev1.Pod {
	pod := newNonOwnerPod(name, requests)
	pod.Labels["team"] = "a"
	return pod
}

func withPodAnnotation(pod *corev1.Pod, key, value string) *corev1.Pod {
	pod.Annotations[key] = value
	return pod
}

func withRequiredReservation(pod *corev1.Pod) *corev1.Pod {
	return withPodAnnotation(pod, AnnotationAffinity, "{}")
}

func withPriority(pod *corev1.Pod, priority int32) *corev1.Pod {
	pod.Spec.Priority = &priority
	return pod
}

type reservationOption = func(*Reservation)

func setAllocateOnce(r *Reservation) { r.Spec.AllocateOnce = nil }
func setRestricted(r *Reservation)   { r.Spec.AllocatePolicy = Restricted }
func setPending(r *Reservation)      { r.Status = ReservationStatus{} }

func withLabel(key, value string) reservationOption {
	return func(r *Reservation) { metav1.SetMetaDataLabel(&r.ObjectMeta, key, value) }
}

func withAnnotation(key, value string) reservationOption {
	return func(r *Reservation) { metav1.SetMetaDataAnnotation(&r.ObjectMeta, key, value) }
}

// newReservation returns a reusable reservation for team a on node n.
func newReservation(name, requests string, options ...reservationOption) *Reservation {
	r := &Reservation{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.NewTime(startTime)},
		Spec: ReservationSpec{
			Template: &corev1.PodTemplateSpec{Spec: newNonOwnerPod("", requests).Spec}, AllocateOnce: new(false),
			Owners: []Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: teamLabels}}},
		},
		Status: ReservationStatus{Phase: PhaseAvailable, NodeName: "n"},
	}
	for _, option := range options {
		option(r)
	}
	return r
}

// A testLedger is a ledger with one node, n.
type testLedger struct {
	*Ledger
	t          *testing.T
	nodeObject *corev1.Node
	boundPods  []*corev1.Pod
}

func newTestLedger(t *testing.T, allocatable string, reservations ...*Reservation) *testLedger {
	l, err := NewLedger(config.ReservationArgs{EnablePreemption: new(true), IgnoredResourceGroups: []string{"ignored.io"}})
	require.NoError(t, err)
	c := &testLedger{Ledger: l, t: t, nodeObject: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"zone": "z", "tier": "node"}},
		Status:     corev1.NodeStatus{Allocatable: parseResources("pods=110 " + allocatable)},
	}}
	c.setReservations(reservations...)
	return c
}

func (c *testLedger) setReservations(reservations ...*Reservation) {
	for _, r := range reservations {
		require.NoError(c.t, c.SetReservation(r))
	}
}

func (c *testLedger) buildNode() Node {
	node, err := NodeOf(c.nodeObject, c.boundPods...)
	require.NoError(c.t, err)
	return node
}

func (c *testLedger) preparePod(pod *corev1.Pod) *Prepared {
	p, err := c.Prepare(pod)
	require.NoError(c.t, err)
	return p
}

// formatChosenReservation returns the name of the pod's reservation, "outside", or the
// rejection code.
func (c *testLedger) formatChosenReservation(pod *corev1.Pod) string {
	switch choice, reason := c.Choose(c.preparePod(pod), c.buildNode()); {
	case reason.Refused():
		return reason.Code.String()
	case choice.Name == "":
		return "outside"
	default:
		return choice.Name
	}
}

func (c *testLedger) requireChosenReservation(expected string, pod *corev1.Pod) {
	c.t.Helper()
	require.Equal(c.t, expected, c.formatChosenReservation(pod))
}

// requireNonOwnerCPULimit checks the most cpu that a pod which owns nothing can get.
func (c *testLedger) requireNonOwnerCPULimit(fittingCPU, rejectedCPU string) {
	c.t.Helper()
	c.requireChosenReservation("outside", newNonOwnerPod("probe", fittingCPU))
	c.requireChosenReservation(Reserved.String(), newNonOwnerPod("probe", rejectedCPU))
}

func (c *testLedger) reserveAndBindPod(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	choice, reason := c.Reserve(c.preparePod(pod), c.buildNode())
	require.False(c.t, reason.Refused(), reason)
	pod = withPodAnnotation(pod.DeepCopy(), AnnotationAllocated, choice.Annotations()[AnnotationAllocated])
	pod.Spec.NodeName, c.boundPods = "n", append(c.boundPods, pod)
	require.NoError(c.t, c.SetPod(pod))
	return pod
}

func (c *testLedger) listVictimNames(p *Prepared) (names []string) {
	v, ok, err := c.Preempt(p, c.buildNode(), c.boundPods, func(pod *corev1.Pod) bool { return pod.Labels["budget"] != "" })
	require.NoError(c.t, err)
	for _, pod := range v.Pods {
		names = append(names, pod.Name)
	}
	for _, r := range v.Reservations {
		names = append(names, r.Name)
	}
	require.Equal(c.t, ok, len(names) > 0)
	return names
}

func requireEmptyLedger(t *testing.T, l *Ledger) {
	require.Zero(t, l.entriesByName.Len()+l.namesByID.Len()+l.unplacedNames.Len()+l.ownerIndex.reservationNamesByKey.Len()+l.expirationQueue.Len()+
		l.reservedTotalsByNode.Len()+l.ownerPods.Len()+l.reservationUsages.Len(), "records left")
}

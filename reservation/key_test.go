package reservation

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestPreparedKeyDistinguishesSchedulingInputs(t *testing.T) {
	setOwnerByPodName := func(r *Reservation) { r.Spec.Owners = []Owner{{Object: &corev1.ObjectReference{Name: "named"}}} }
	c := newTestLedger(t, "16", newReservation("a", "4"), newReservation("b", "4", setOwnerByPodName), newReservation("pending", "1", setPending))
	getKey := func(pod *corev1.Pod) string { return c.preparePod(pod).Key() }
	require.Equal(t, getKey(newOwnerPod("p", "1")), getKey(newOwnerPod("q", "1")))

	podIgnoringReservations, podWithHostPort := newNonOwnerPod("p", "1"), newNonOwnerPod("p", "1")
	podIgnoringReservations.Labels[LabelIgnored] = "true"
	podWithHostPort.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
	distinctKeys := []string{
		getKey(newNonOwnerPod("p", "1")), getKey(newNonOwnerPod("p", "2")), getKey(newOwnerPod("p", "1")), getKey(newOwnerPod("named", "1")), getKey(podIgnoringReservations), getKey(podWithHostPort),
		getKey(withRequiredReservation(newOwnerPod("p", "1"))), getKey(withPodAnnotation(newOwnerPod("p", "1"), AnnotationAffinity, `{"reservationSelector":{"zone":"y"}}`)),
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(distinctKeys))), len(distinctKeys))

	preparedReservation, err := c.PrepareReservation("pending")
	require.NoError(t, err)
	require.Empty(t, preparedReservation.Key())
}

package rules

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// newTestReservation returns an allocate-once reservation, pending if node is "".
func newTestReservation(name string, cpuCount int64, node string) *reservation.Reservation {
	r := &reservation.Reservation{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: reservation.ReservationSpec{
		Template: &corev1.PodTemplateSpec{Spec: newNUMAPod("", cpuCount).Spec},
		Owners:   []reservation.Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"owner": "yes"}}}},
	}}
	if node != "" {
		r.Status = reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: node}
	}
	return r
}

func newReservationOwnerPod(name string, cpuCount int64) *corev1.Pod {
	pod := newNUMAPod(name, cpuCount)
	pod.Labels["owner"] = "yes"
	return pod
}

func TestReservationIsPlacedAndThenAllocated(t *testing.T) {
	// The two non-owners are equivalent, so the second must not reuse the cached
	// rejection of the first.
	nonOwnerBefore, nonOwnerAfter := newNUMAPod("before", 8), newNUMAPod("after", 8)
	for _, pod := range []*corev1.Pod{nonOwnerBefore, nonOwnerAfter} {
		pod.OwnerReferences = []metav1.OwnerReference{{UID: "set", Controller: new(true)}}
	}
	results := placeObjects(t, placement.Options{}, newNUMANode("a"), newTestReservation("r", 12, ""), nonOwnerBefore, newReservationOwnerPod("owner", 2), nonOwnerAfter)
	require.Equal(t, "-aaa", formatResultNodeNames(results))
	require.Contains(t, results[0].Refusal.String(), "too little cpu outside reservations")
	require.JSONEq(t, `{"name":"r","uid":""}`, results[1].Annotations[reservation.AnnotationAllocated])
	require.Equal(t, reservation.PhaseSucceeded, results[1].Written[0].(*reservation.Reservation).Status.Phase)
	require.Equal(t, "Reservation", results[3].StandIn)
	require.Equal(t, reservation.PhaseAvailable, results[3].Written[0].(*reservation.Reservation).Status.Phase)
}

func TestOwnerPrefersReservedNode(t *testing.T) {
	pinned := newTestReservation("r", 8, "")
	pinned.Spec.Template.Spec.NodeName = "b"
	busy := newNUMAPod("busy", 8)
	busy.Spec.NodeName = "b"
	require.Equal(t, "bb", formatResultNodeNames(placeObjects(t, placement.Options{}, newNUMANode("a"), newNUMANode("b"), busy, pinned, newReservationOwnerPod("p", 8))))
}

func TestUnmatchedReservationAffinityRejectsAndStaleAllocationIsCleared(t *testing.T) {
	withAffinity, stale := newReservationOwnerPod("with-affinity", 1), newNUMAPod("stale", 1)
	withAffinity.Annotations = map[string]string{reservation.AnnotationAffinity: ""}
	stale.Annotations = map[string]string{reservation.AnnotationAllocated: `{"name":"r"}`}
	results := placeObjects(t, placement.Options{}, newNUMANode("a"), withAffinity, stale)
	require.Contains(t, results[0].Refusal.String(), "owns none")
	require.Equal(t, map[string]string{reservation.AnnotationAllocated: ""}, results[1].Annotations)
}

func TestReservationExpiresWithTheClusterClock(t *testing.T) {
	r := newTestReservation("r", 16, "a")
	r.CreationTimestamp = metav1.NewTime(time.Unix(1e9, 0))
	c, err := NewCluster()
	require.NoError(t, err)
	pending, err := c.Load([]runtime.Object{newNUMANode("a"), r, newNUMAPod("p", 1)}, r.CreationTimestamp.Time)
	require.NoError(t, err)
	simulator := placement.NewSimulator(c)
	require.False(t, simulator.Place(t.Context(), pending, placement.Options{}).AllPlaced())
	c.Advance(r.CreationTimestamp.Add(25 * time.Hour))
	require.True(t, simulator.Place(t.Context(), pending, placement.Options{}).AllPlaced())
}

func TestReservationPreemption(t *testing.T) {
	newSelection := func(enablePreemption string) placement.Selection {
		return placement.Selection{
			Predicates: []string{"NodeResourcesFit", "Reservation"},
			Args:       map[string][]byte{"Reservation": []byte(`{"enablePreemption":` + enablePreemption + `}`)},
		}
	}
	preemptOptions := placement.Options{Preempt: true}
	lowPriorityOwner := newReservationOwnerPod("low", 16)
	lowPriorityOwner.Spec.NodeName, lowPriorityOwner.Spec.Priority = "a", new(int32(-1))
	for enablePreemption, expected := range map[string]string{"false": "-", "true": "a"} {
		require.Equal(t, expected, formatResultNodeNames(placeWithSelection(t, newSelection(enablePreemption), preemptOptions, newNUMANode("a"), lowPriorityOwner, newTestReservation("r", 8, ""))))
	}

	// Evicting an owner frees capacity only for another owner.
	reusable := newTestReservation("r", 16, "a")
	reusable.Spec.AllocateOnce, lowPriorityOwner.Annotations = new(false), map[string]string{reservation.AnnotationAllocated: `{"name":"r"}`}
	results := placeWithSelection(t, newSelection("false"), preemptOptions, newNUMANode("a"), lowPriorityOwner, reusable, newNUMAPod("non-owner", 4), newReservationOwnerPod("owner", 4))
	require.Equal(t, "-a", formatResultNodeNames(results))
	require.Equal(t, "low", results[1].Victims[0].Name)
}

func TestReservationEvictsOnlyWhatAQuotaHasBorrowed(t *testing.T) {
	for _, row := range []struct {
		enablePreemption    string
		runningPodNames     []string
		expectedVictimCount int
	}{
		{"true", []string{"b1", "b2", "b3", "a1"}, 1},
		{"false", []string{"b1", "b2", "b3", "a1"}, 0},
		{"true", []string{"b1", "b2", "a1", "a2"}, 0},
	} {
		objects := newTwoNodesAndTeamQuotas(newTestReservation("r", 1, ""))
		objects[len(objects)-1].(*reservation.Reservation).Spec.Template.Spec = newQuotaPod("r", "", 9).Spec
		for i, name := range row.runningPodNames {
			objects = append(objects, newQuotaPod(name, []string{"n0", "n1"}[i/2], 0))
		}
		result := placeWithSelection(t, placement.Selection{
			Predicates: []string{"NodeResourcesFit", "ElasticQuota", "Reservation"},
			Args:       map[string][]byte{"Reservation": []byte(`{"enablePreemption":` + row.enablePreemption + `}`)},
		}, placement.Options{Preempt: true}, objects...)[0]
		require.Len(t, result.Victims, row.expectedVictimCount, row)
		require.Equal(t, row.expectedVictimCount > 0, result.Node != "", row)
	}
}

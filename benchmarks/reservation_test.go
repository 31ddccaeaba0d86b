package benchmarks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/reservation"
)

// The reservations are spread over this many nodes, so that even the fewest
// leave none of them out and every size runs the same query.
const reservationNodeCount = 10

var reservationCounts = []int{10, 1000, 10000}

// newPodWithJobLabel shares its team label with every reservation, and owns the one of its job.
func newPodWithJobLabel(job string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "pod", UID: "pod", Labels: map[string]string{"team": "ml", "job": job}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newResourceList(2, 8, 1)}}}},
	}
}

func newReservationLedger(b *testing.B, reservationCount, nodeCount int) (ledger *reservation.Ledger, reservations []*reservation.Reservation, nodes []reservation.Node) {
	ledger, err := reservation.NewLedger(config.ReservationArgs{})
	require.NoError(b, err)
	for i := range nodeCount {
		allocatable := newResourceList(1e6, 1e6, 1e6)
		allocatable[corev1.ResourcePods] = resource.MustParse("1M")
		node, err := reservation.NodeOf(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)}, Status: corev1.NodeStatus{Allocatable: allocatable}})
		require.NoError(b, err)
		nodes = append(nodes, node)
	}
	for i := range reservationCount {
		pod := newPodWithJobLabel(fmt.Sprint(i))
		reservations = append(reservations, &reservation.Reservation{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("r-", i), UID: types.UID(fmt.Sprint(i))},
			Spec: reservation.ReservationSpec{
				Template: &corev1.PodTemplateSpec{Spec: pod.Spec},
				Owners:   []reservation.Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}}},
			},
			Status: reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: nodes[i%nodeCount].Name()},
		})
		require.NoError(b, ledger.SetReservation(reservations[i]))
	}
	return ledger, reservations, nodes
}

// The reference does only the first thing that a scheduler without the index does
// for each pod: it tests the owners of every reservation, here already compiled.
func BenchmarkReservationPrepare(b *testing.B) {
	for _, count := range reservationCounts {
		ledger, reservations, _ := newReservationLedger(b, count, reservationNodeCount)
		for _, job := range []string{"none", "7"} {
			pod, owns := newPodWithJobLabel(job), job != "none"
			name := fmt.Sprintf("owner=%t/reservations=%d", owns, count)
			b.Run(name+"/impl=kallot", func(b *testing.B) {
				b.ReportAllocs()
				var p *reservation.Prepared
				for b.Loop() {
					p, _ = ledger.Prepare(pod)
				}
				require.Equal(b, owns, p.Owns())
			})
			b.Run(name+"/impl=reference", func(b *testing.B) {
				var selectors []labels.Selector
				for _, r := range reservations {
					selectors = append(selectors, labels.SelectorFromSet(r.Spec.Owners[0].LabelSelector.MatchLabels))
				}
				b.ReportAllocs()
				var found bool
				for b.Loop() {
					for _, selector := range selectors {
						found = selector.Matches(labels.Set(pod.Labels)) || found
					}
				}
				require.Equal(b, owns, found)
			})
		}
	}
}

// One operation is one node. With 5,000 nodes, ten reservations leave most of
// them without any, which is a cheaper query.
func BenchmarkReservationFilter(b *testing.B) {
	for _, nodeCount := range []int{reservationNodeCount, 5000} {
		for _, count := range reservationCounts {
			ledger, _, nodes := newReservationLedger(b, count, nodeCount)
			for _, job := range []string{"none", "7"} {
				b.Run(fmt.Sprintf("owner=%t/nodes=%d/reservations=%d/impl=kallot", job != "none", nodeCount, count), func(b *testing.B) {
					p, err := ledger.Prepare(newPodWithJobLabel(job))
					require.NoError(b, err)
					b.ReportAllocs()
					var reason reservation.Reason
					for i := 0; b.Loop(); i++ {
						reason = ledger.Filter(p, nodes[i%nodeCount])
					}
					require.False(b, reason.Refused())
				})
			}
		}
	}
}

func BenchmarkReservationEvent(b *testing.B) {
	for _, count := range reservationCounts {
		ledger, reservations, nodes := newReservationLedger(b, count, reservationNodeCount)
		b.Run(fmt.Sprintf("event=update/reservations=%d/impl=kallot", count), func(b *testing.B) {
			b.ReportAllocs()
			var err error
			for i := 0; b.Loop(); i++ {
				err = ledger.SetReservation(reservations[i%count])
			}
			require.NoError(b, err)
		})
		b.Run(fmt.Sprintf("event=reserve-release/reservations=%d/impl=kallot", count), func(b *testing.B) {
			p, err := ledger.Prepare(newPodWithJobLabel("7"))
			require.NoError(b, err)
			b.ReportAllocs()
			var choice reservation.Choice
			for b.Loop() {
				choice, _ = ledger.Reserve(p, nodes[7])
				ledger.Release(p)
			}
			require.Equal(b, "r-7", choice.Name)
		})
	}
}

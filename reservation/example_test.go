package reservation_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/reservation"
)

// Six of a node's eight cores are reserved for the pod named db.
func Example() {
	newPodSpecWithCPU := func(n string) corev1.PodSpec {
		requests := corev1.ResourceList{"cpu": resource.MustParse(n)}
		return corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}
	}
	ledger, err := reservation.NewLedger(config.ReservationArgs{})
	if err != nil {
		log.Fatal(err)
	}
	err = ledger.SetReservation(&reservation.Reservation{
		ObjectMeta: metav1.ObjectMeta{Name: "for-db", UID: "1234"},
		Spec: reservation.ReservationSpec{
			Template: &corev1.PodTemplateSpec{Spec: newPodSpecWithCPU("6")},
			Owners:   []reservation.Owner{{Object: &corev1.ObjectReference{Name: "db"}}},
		},
		Status: reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: "node-1"},
	})
	if err != nil {
		log.Fatal(err)
	}
	node, err := reservation.NodeOf(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-1"},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("8"), "pods": resource.MustParse("110")}},
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, name := range []string{"web", "db"} {
		pod, err := ledger.Prepare(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: newPodSpecWithCPU("4")})
		if err != nil {
			log.Fatal(err)
		}
		if choice, reason := ledger.Reserve(pod, node); !reason.Refused() {
			fmt.Println(name, "uses", choice.Annotations()[reservation.AnnotationAllocated])
		} else {
			fmt.Println(name, "finds", reason)
		}
	}

	// Output:
	// web finds too little cpu outside reservations
	// db uses {"name":"for-db","uid":"1234"}
}

package gang_test

import (
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/gang"
)

// Two workers must start together. The first waits at Permit until the second
// also has a node.
func Example() {
	ledger, err := gang.NewLedger(config.CoschedulingArgs{})
	if err != nil {
		log.Fatal(err)
	}
	createMember := func(name string) {
		actions, err := ledger.SetPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ml", Name: name, UID: types.UID(name),
			Annotations: map[string]string{gang.AnnotationName: "train", gang.AnnotationMinAvailable: "2"},
		}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(name, "is created; activate", actions.Wake)
	}
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	createMember("worker-0")
	fmt.Println(ledger.Gate("worker-0"))
	createMember("worker-1")

	wait, _ := ledger.Permit("worker-0", now)
	fmt.Println("worker-0 waits up to", wait)
	fmt.Println(ledger.Why("worker-0"))
	_, actions := ledger.Permit("worker-1", now)
	fmt.Println("bind", actions.Allow)

	// Output:
	// worker-0 is created; activate []
	// gang ml/train: 1 of 2 members exist
	// worker-1 is created; activate [worker-0 worker-1]
	// worker-0 waits up to 10m0s
	// gang ml/train: 1 of 2 members have a node
	// bind [worker-0 worker-1]
}

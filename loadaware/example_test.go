package loadaware_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/loadaware"
)

// A node of 16 CPUs is measured at 4. Pods that request 2 are estimated at
// 1.7 each, so three fit under the default threshold of 65%.
func Example() {
	newCPUList := func(n string) corev1.ResourceList { return corev1.ResourceList{"cpu": resource.MustParse(n)} }
	now := time.Now()
	ledger, err := loadaware.NewLedger(config.LoadAwareSchedulingArgs{})
	if err != nil {
		log.Fatal(err)
	}
	history, err := loadaware.NewHistory()
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(
		ledger.SetNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: corev1.NodeStatus{Allocatable: newCPUList("16")}}),
		history.AddNodeSample("a", now, newCPUList("4")),
		ledger.SetNodeMetric(history.NodeMetric("a", nil)),
	); err != nil {
		log.Fatal(err)
	}

	for i := range 4 {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newCPUList("2")}}}},
		}
		prepared, err := ledger.Prepare(pod, now)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s\n", pod.Name, ledger.Reserve(prepared, "a"))
	}
	// Output:
	// web-0: fits
	// web-1: fits
	// web-2: fits
	// web-3: node(s) cpu usage exceed threshold
}

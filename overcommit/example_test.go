package overcommit_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/overcommit"
)

func Example() {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{overcommit.LabelPool: "web"}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("6")}},
	}
	config := &overcommit.NodeOvercommitConfig{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: overcommit.NodeOvercommitConfigSpec{
			NodeOvercommitSelectorVal: "web",
			ResourceOvercommitRatio:   map[corev1.ResourceName]string{"cpu": "1.15"},
		},
	}
	ledger, err := overcommit.NewLedger(overcommit.Args{})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(ledger.SetNode(node), ledger.SetConfig(config)); err != nil {
		log.Fatal(err)
	}
	scaled, err := ledger.Scale(node, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	match, _ := ledger.Match("web")
	fmt.Println(match.MatchedNodeList, scaled.Status.Allocatable.Cpu())
	// Output: [a] 6900m
}

func ExampleParseRatio() {
	_, err := overcommit.ParseRatio("150%")
	fmt.Println(err)
	ratio, _ := overcommit.ParseRatio("1.5")
	fmt.Println(ratio.Scale(16000, 4000), "millicores, with 4 of 16 CPUs pinned")
	// Output:
	// ratio "150%" must be a decimal number such as 1.5
	// 22000 millicores, with 4 of 16 CPUs pinned
}

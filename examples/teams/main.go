// Command teams shows quotas and gangs working together. Two teams are each
// guaranteed four of eight GPUs. One borrows all eight while the other is idle.
// Then the other submits a gang, and reclaims its share.
//
//	go run ./examples/teams
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

//go:embed cluster.yaml
var clusterYAML string

func main() {
	objects, err := manifest.Decode("cluster.yaml", strings.NewReader(clusterYAML))
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := rules.NewCluster()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := cluster.Load(objects, time.Now()); err != nil {
		log.Fatal(err)
	}
	simulator := placement.NewSimulator(cluster)

	placeAndPrint(simulator, "vision is idle, so search borrows its GPUs:", newJobPods("search", "index", 4, false))

	// Two members would be within the share, but a gang is admitted as a whole.
	largeGangPods := newJobPods("vision", "large", 3, true)
	placeAndPrint(simulator, "A gang that needs more than vision's share evicts no pod:", largeGangPods)
	for _, pod := range largeGangPods {
		cluster.Remove(pod)
	}

	placeAndPrint(simulator, "A gang within that share takes it back:", newJobPods("vision", "train", 2, true))
}

// newJobPods returns pods of two GPUs each. A namespace is charged to the quota in it.
func newJobPods(namespace, jobName string, podCount int, isGang bool) (pods []*corev1.Pod) {
	for i := range podCount {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(jobName, "-", i)},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("2")},
			}}}},
		}
		if isGang {
			pod.Annotations = map[string]string{gang.AnnotationName: jobName, gang.AnnotationMinAvailable: fmt.Sprint(podCount)}
		}
		pods = append(pods, pod)
	}
	return pods
}

func placeAndPrint(simulator *placement.Simulator, title string, pods []*corev1.Pod) {
	fmt.Println(title)
	for _, result := range simulator.Place(context.Background(), pods, placement.Options{Preempt: true}).Results {
		fmt.Printf("  %s/%s", result.Pod.Namespace, result.Pod.Name)
		switch {
		case result.Err != nil:
			log.Fatal(result.Err)
		case result.Node == "":
			fmt.Print(" waits: ", result.Refusal)
		default:
			fmt.Print(" runs on ", result.Node)
		}
		for _, victim := range result.Victims {
			fmt.Printf(", evicting %s/%s", victim.Namespace, victim.Name)
		}
		fmt.Println()
	}
}

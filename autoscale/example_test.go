package autoscale_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const jobManifest = `
apiVersion: batch/v1
kind: Job
metadata: {name: render}
spec:
  parallelism: 10
  template:
    spec:
      containers: [{name: main, resources: {requests: {cpu: 2}}}]
`

func newPricedTemplate(name, cpu string, price float64) autoscale.Template {
	node := &corev1.Node{Name: name}
	node.Status.Allocatable = corev1.ResourceList{"cpu": resource.MustParse(cpu), "pods": resource.MustParse("110")}
	return autoscale.Template{NodeTemplate: placement.NodeTemplate{Node: node}, Price: price}
}

func Example() {
	ctx := context.Background()
	objects, err := manifest.Decode("job.yaml", strings.NewReader(jobManifest))
	if err == nil {
		objects, err = manifest.ExpandWorkloads(objects, nil)
	}
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := rules.NewCluster()
	if err != nil {
		log.Fatal(err)
	}
	pending, err := cluster.Load(objects, time.Time{})
	if err != nil {
		log.Fatal(err)
	}

	templates := []autoscale.Template{newPricedTemplate("small", "4", 1), newPricedTemplate("large", "16", 3)}
	plan, err := autoscale.PlanScaleUp(ctx, cluster, pending, templates)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("add", plan.NodeNamesByTemplate, "for", plan.Cost, "with a lower bound of", plan.CostLowerBound)

	// Two pods on the large node end, so those of the small node fit there.
	for range 2 {
		plan.Cluster.Remove(plan.Cluster.Node("large-new-1").Pods()[0].Object)
	}
	drain, err := autoscale.PlanConsolidation(ctx, plan.Cluster, autoscale.DrainOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("remove", drain.Removed[0].Name, "and move", len(drain.Removed[0].Moves), "pods")
	// Output:
	// add [[small-new-1] [large-new-1]] for 4 with a lower bound of 4
	// remove small-new-1 and move 2 pods
}

package placement_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const manifests = `# Two nodes and two pods.
{apiVersion: v1, kind: Node, metadata: {name: small}, status: {allocatable: {cpu: 2, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: large}, status: {allocatable: {cpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: c, resources: {requests: {cpu: 4}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {containers: [{name: c, resources: {requests: {cpu: 6}}}]}}
`

func Example() {
	ctx := context.Background()
	objects, err := manifest.Decode("cluster.yaml", strings.NewReader(manifests))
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

	simulator := placement.NewSimulator(cluster)
	results := simulator.Place(ctx, pending, placement.Options{}).Results
	fmt.Println("web:", results[0].Node)
	fmt.Println("db:", results[1].Refusal)

	outcome, err := simulator.CanDrain(ctx, "large", placement.Options{FirstFit: true})
	fmt.Println("large can go:", outcome.AllPlaced(), err)
	// Output:
	// web: large
	// db: 0/2 nodes fit: 2 Insufficient cpu
	// large can go: false <nil>
}

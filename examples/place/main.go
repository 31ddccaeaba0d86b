// Place is a small scheduler with a custom rule that rejects "web" nodes for "batch"
// pods. It places the pending pods in the files that its arguments name.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

func checkBatchPodNotOnWebNode(pod *placement.Pod, _ any, node *placement.Node) (bool, []placement.Reason, error) {
	fits := pod.Object.Labels["tier"] != "batch" || node.Object.Labels["tier"] != "web"
	return fits, []placement.Reason{{Code: "WebNode", Detail: placement.Text("node(s) serve the web")}}, nil
}

func main() {
	registry := rules.NewRegistry(featuregate.Default())
	exitOnError(registry.RegisterNodeLocalFitPredicate("NoBatchOnWebNodes", checkBatchPodNotOnWebNode))
	registry.InsertPredicateKeyToAlgorithmProviderMap("NoBatchOnWebNodes")
	profile, err := registry.CompileProvider(placement.DefaultProvider)
	exitOnError(err)
	cluster, err := placement.NewCluster(profile)
	exitOnError(err)

	objects, err := manifest.Load(os.Args[1:]...)
	exitOnError(err)
	pending, err := cluster.Load(objects, manifest.NewestTimestamp(objects))
	exitOnError(err)

	outcome := placement.NewSimulator(cluster).Place(context.Background(), pending, placement.Options{})
	for _, result := range outcome.Results {
		exitOnError(result.Err)
		if result.Node != "" {
			fmt.Printf("%q goes to %q\n", result.Pod.Name, result.Node)
		} else {
			fmt.Printf("%q waits: %q\n", result.Pod.Name, result.Refusal)
		}
	}
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

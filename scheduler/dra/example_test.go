package dra_test

import (
	"fmt"
	"log"

	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/kallot/kallot/scheduler/dra"
)

// Register the plugin in a scheduler's out-of-tree registry. A main function does the same
// with app.WithPlugin(dra.Name, dra.NewFactory()), from k8s.io/kubernetes/cmd/kube-scheduler/app.
// The profile then enables the printed name, and disables DynamicResources.
func ExampleNewFactory() {
	registry := frameworkruntime.Registry{}
	if err := registry.Register(dra.Name, dra.NewFactory()); err != nil {
		log.Fatal(err)
	}
	for name := range registry {
		fmt.Println(name)
	}
	// Output: KallotDynamicResources
}

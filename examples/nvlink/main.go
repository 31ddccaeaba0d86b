// Command nvlink places two gangs that each need one NVLink domain, on nodes whose GPUs are
// DRA devices. It prints the domain of the first, and why the second does not fit.
//
//	go run ./examples/nvlink
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

var (
	//go:embed cluster.yaml
	clusterYAML string
	//go:embed gangs.yaml
	gangsYAML string
)

func main() {
	objects, err := manifest.Decode("nvlink", strings.NewReader(clusterYAML+"---\n"+gangsYAML))
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := rules.NewCluster()
	if err != nil {
		log.Fatal(err)
	}
	pending, err := cluster.Load(objects, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	outcome := placement.NewSimulator(cluster).Place(context.Background(), pending, placement.Options{})
	for _, group := range outcome.Groups {
		for _, level := range group.Levels {
			for _, domain := range level.Domains {
				fmt.Printf("%s has %d pod(s) in %s %s\n", group.Name, domain.MemberCount, level.Level, domain.Name)
			}
		}
	}
	var previousRejection *placement.Refusal
	for _, result := range outcome.Results {
		if result.Err != nil {
			log.Fatal(result.Err)
		}
		if result.Refusal != nil && result.Refusal != previousRejection { // The members of a gang share one rejection.
			fmt.Println(result.Refusal)
			previousRejection = result.Refusal
		}
	}
}

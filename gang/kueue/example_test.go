package kueue_test

import (
	"encoding/json"
	"fmt"

	"github.com/kallot/kallot/gang/kueue"
)

func ExampleTopology() {
	var topology kueue.Topology
	err := json.Unmarshal([]byte(`{"spec": {"levels": [{"nodeLabel": "example.com/block"}, {"nodeLabel": "example.com/rack"}]}}`), &topology)
	fmt.Println(topology.Spec.Levels, err)
	// Output: [{example.com/block} {example.com/rack}] <nil>
}

package networktopology_test

import (
	"encoding/json"
	"fmt"

	"github.com/kallot/kallot/gang/networktopology"
)

func ExampleClusterNetworkTopology() {
	var topology networktopology.ClusterNetworkTopology
	err := json.Unmarshal([]byte(`{"spec": {"networkTopologySpec": [{"topologyLayer": "BlockLayer", "labelKey": ["example.com/block"]}]}}`), &topology)
	fmt.Printf("%+v %v", topology.Spec.NetworkTopologySpec, err)
	// Output: [{TopologyLayer:BlockLayer ParentTopologyLayer: LabelKey:[example.com/block]}] <nil>
}

package topology_test

import (
	"fmt"
	"log"

	"github.com/kallot/kallot/topology"
)

// Block x is the tighter fit for six pods, but needs three racks. Block y needs two.
func Example() {
	tree, err := topology.NewTree("block", "rack")
	if err != nil {
		log.Fatal(err)
	}
	for _, node := range []struct {
		name, block, rack string
		slots             int
	}{
		{"node-1", "x", "1", 2}, {"node-2", "x", "2", 2}, {"node-3", "x", "3", 2},
		{"node-4", "y", "1", 4}, {"node-5", "y", "2", 3},
	} {
		if err := tree.SetNode(node.name, []string{node.block, node.rack}); err != nil {
			log.Fatal(err)
		}
		tree.SetSlots("worker", node.name, node.slots)
	}

	gang := topology.Group{Name: "train", RequiredLevel: "block", PreferredLevel: "rack"}
	for rank := range 6 {
		gang.Members = append(gang.Members, topology.Member{Name: fmt.Sprint("train-", rank), Shape: "worker", Rank: new(rank)})
	}
	assignment, err := tree.FindAssignment(topology.Request{Group: gang})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("block:", assignment.RequiredDomain)
	for _, placement := range assignment.Placements {
		fmt.Println(placement.Member, placement.Node)
	}

	gang.RequiredLevel = "rack"
	_, err = tree.FindAssignment(topology.Request{Group: gang})
	fmt.Println(err)
	// Output:
	// block: y
	// train-0 node-4
	// train-1 node-4
	// train-2 node-4
	// train-3 node-4
	// train-4 node-5
	// train-5 node-5
	// group "train" needs 6 slots in one domain of level "rack", but the best domain, "y/1", has 4
}

package rules_test

import (
	"fmt"
	"log"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

func ExampleNewRegistry() {
	profile, err := rules.NewRegistry(featuregate.Default()).Compile(placement.Selection{
		Predicates: []string{"GeneralPredicates", "TaintToleration"},
		Priorities: map[string]int64{"NodeResourcesFit": 5, "TaintToleration": 0},
		Args:       map[string][]byte{"NodeResourcesFit": []byte(`{"scoringStrategy": {"type": "MostAllocated"}}`)},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(profile.Predicates())
	fmt.Println(profile.Priorities())
	// Output:
	// [NodeName TaintToleration NodeAffinity NodePorts NodeResourcesFit]
	// map[NodeResourcesFit:5 TaintToleration:3]
}

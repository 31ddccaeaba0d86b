package zonesolver_test

import (
	"fmt"

	"github.com/kallot/kallot/numa/internal/zonesolver"
)

// Zones 1 and 2 are the only pair with 10 units free.
func Example() {
	var solver zonesolver.Solver
	solver.LoadOffer(nil, []int{0, 1, 2})
	result := solver.Solve(&zonesolver.Input{
		ZoneCount: 3,
		Policy:    zonesolver.Restricted,
		Demands:   []zonesolver.Demand{{Need: 10, Free: []int64{1, 8, 3}, Capacity: []int64{8, 8, 8}}},
	}, true)
	fmt.Printf("%03b\n", result.Zones)
	// Output: 110
}

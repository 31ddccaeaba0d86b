package solver_test

import (
	"fmt"

	"github.com/kallot/kallot/allocator/internal/solver"
	"github.com/kallot/kallot/internal/bitset"
)

// unconstrainedState is a State for exclusive devices without counters or
// constraints, for which the solver calls only TryConsumeSteps.
type unconstrainedState struct{ solver.State }

func (unconstrainedState) TryConsumeSteps(int) bool { return true }

func Example() {
	// Option 0 accepts devices 0 to 2, and option 1 only devices 0 and 1.
	anyDevice, firstTwo := bitset.Set{0b111}, bitset.Set{0b011}
	none := bitset.Set{0}
	var s solver.Solver
	s.Reset(&solver.Problem{
		DeviceSetWordCount: 1,
		Options:            []solver.RequestOption{{AllocatableDevices: anyDevice}, {AllocatableDevices: firstTwo}},
		ShareableDevices:   none, CounterConsumers: none, SymmetryExemptDevices: none,
	}, unconstrainedState{})

	for count := 1; count <= 2; count++ {
		feasible := s.IsFeasible(&solver.Query{MaxSteps: 1000, Demands: []solver.Demand{
			{OptionIndex: 0, DeviceCount: count, Candidates: anyDevice},
			{OptionIndex: 1, DeviceCount: 2, Candidates: firstTwo},
		}})
		fmt.Println(count, "and 2 devices:", feasible)
	}
	fmt.Println("symmetric:", s.AreSymmetric(0, 1), s.AreSymmetric(0, 2))
	// Output:
	// 1 and 2 devices: true
	// 2 and 2 devices: false
	// symmetric: true false
}

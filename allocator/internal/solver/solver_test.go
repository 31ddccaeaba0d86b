package solver_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/allocator/internal/solver"
)

// A solverComparison runs a depth-first search that enters only feasible branches,
// and compares the solver with exhaustive search at every position.
type solverComparison struct {
	t      *testing.T
	seed   uint64
	state  *referenceState
	solver *solver.Solver
	// outcomeCounts counts the results, so that the test cannot pass vacuously.
	outcomeCounts map[string]int
}

func (c *solverComparison) compareFeasibilityAt(position searchPosition) (feasible bool) {
	expected := c.state.searchExhaustively(position)
	pickCount := len(c.state.picks)
	actual := c.solver.IsFeasible(c.state.buildQuery(position))
	// A query that exhausts its budget reports "feasible", and doubles the budget of the next.
	for retry := 0; actual && !expected && retry < 4; retry++ {
		actual = c.solver.IsFeasible(c.state.buildQuery(position))
	}
	require.Equal(c.t, expected, actual, "seed %d, picks %v, position %+v", c.seed, c.state.picks, position)
	require.Len(c.t, c.state.picks, pickCount)
	c.outcomeCounts[map[bool]string{true: "feasible", false: "infeasible"}[expected]]++
	return expected
}

func (c *solverComparison) searchRequest(requestIndex int) {
	if requestIndex == len(c.state.optionIndexesByRequest) {
		return
	}
	for _, optionIndex := range c.state.optionIndexesByRequest[requestIndex] {
		if position := (searchPosition{requestIndex, optionIndex, c.state.deviceCountByOption[optionIndex], 0}); c.compareFeasibilityAt(position) {
			c.searchDevices(position)
			return
		}
	}
}

// searchDevices continues from a feasible position.
func (c *solverComparison) searchDevices(position searchPosition) {
	for deviceNumber := position.startDeviceIndex; deviceNumber < len(c.state.devices); deviceNumber++ {
		if !c.state.TakeDevice(position.optionIndex, deviceNumber) {
			continue
		}
		next := searchPosition{position.requestIndex, position.optionIndex, position.remainingDeviceCount - 1, deviceNumber + 1}
		feasible := c.state.searchExhaustively(next)
		// Every earlier device has failed, so no solution has one, and next.startDeviceIndex excludes none.
		if c.solver.TryPinDeviceInSolution(position.optionIndex, deviceNumber) {
			require.True(c.t, feasible, "seed %d: the solution was extended to picks %v", c.seed, c.state.picks)
			c.outcomeCounts["extended"]++
		} else if next.remainingDeviceCount > 0 {
			c.compareFeasibilityAt(next)
		}
		switch {
		case feasible && next.remainingDeviceCount > 0:
			c.searchDevices(next)
			return
		case feasible:
			c.searchRequest(position.requestIndex + 1)
			return
		}
		c.state.UndoTake()
	}
}

// These problems are small enough for the solver to be exact.
func TestIsFeasibleMatchesExhaustiveSearch(t *testing.T) {
	c := solverComparison{t: t, solver: new(solver.Solver), outcomeCounts: map[string]int{}}
	for c.seed = range uint64(4000) {
		c.state = generateReferenceState(rand.New(rand.NewPCG(c.seed, 0)))
		c.solver.Reset(&c.state.problem, c.state)
		c.searchRequest(0)
	}
	t.Log(c.outcomeCounts)
	for _, outcome := range []string{"feasible", "infeasible", "extended"} {
		require.Greater(t, c.outcomeCounts[outcome], 500, outcome)
	}
}

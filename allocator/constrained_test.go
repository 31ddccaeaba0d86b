package allocator_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// maxConstrainedCaseSteps is about a thousandth of the default search limit.
const maxConstrainedCaseSteps = 25_000

// allocateWithinSteps returns the verified outcome of c, which must be decided within maxSteps.
func allocateWithinSteps(t *testing.T, c *dratest.Case, maxSteps int64) dratest.Outcome {
	t.Helper()
	outcome := allocateFromInventory(t, newCaseInventory(t, c, allocator.WithSearchSteps(maxSteps)), c)
	require.NoError(t, outcome.Err)
	if outcome.Kind == dratest.Allocated {
		require.NoError(t, c.VerifyAllocation(t.Context(), outcome.Results))
	}
	return outcome
}

func TestConstrainedClaimsAreDecidedWithinStepLimit(t *testing.T) {
	for _, kind := range workload.ListConstrainedKinds() {
		t.Run(kind.Name, func(t *testing.T) {
			runForSeeds(t, 40, func(t *testing.T, seed uint64) string {
				s, mustFit := kind.Build(seed)
				c := dratest.NewCaseFromScenario(s)
				outcome := allocateWithinSteps(t, c, maxConstrainedCaseSteps)
				require.True(t, outcome.Kind == dratest.Allocated || !mustFit)
				if outcome.Kind == dratest.Allocated {
					inv := newCaseInventory(t, c)
					results, _, err := inv.Pack(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
					require.NoError(t, err)
					require.NoError(t, c.VerifyAllocation(t.Context(), results))
					require.Less(t, inv.GetStats().NumAllocateOneInvocations, int64(4*maxConstrainedCaseSteps), "steps of Pack")
				}
				return string(outcome.Kind)
			}, string(dratest.Allocated), string(dratest.NoFit))
		})
	}
}

func TestSmallConstrainedClaimsMatchUpstream(t *testing.T) {
	for _, kind := range workload.ListConstrainedKinds() {
		t.Run(kind.Name, func(t *testing.T) {
			runForSeeds(t, 60, func(t *testing.T, seed uint64) string {
				s, _ := kind.BuildSmall(seed)
				comparison, err := compareCaseWithUpstream(t.Context(), dratest.NewCaseFromScenario(s))
				require.NoError(t, err)
				return comparison
			}, "same as upstream: allocated", "same as upstream: no fit")
		})
	}
}

// In each zone the first claim takes the first CPU of each core. A second claim takes
// the first free CPU of each core, and so starts with the siblings.
func TestClaimsForDistinctCoresGetFirstSolution(t *testing.T) {
	listEverySecondCPUName := func(first, count int) (names []string) {
		for i := range count {
			names = append(names, fmt.Sprintf("cpudev%03d", first+2*i))
		}
		return names
	}
	// Only zone 0 has 24 free cores. It can take 16 and 24, but then not 20 more.
	c := dratest.NewCaseFromScenario(workload.BuildDistinctCoreClaims([]int{24, 21, 20, 22}, []int{16, 24, 20}))
	results := allocateWithinSteps(t, c, 5000).Results
	require.Len(t, results, 3)
	require.Equal(t, listEverySecondCPUName(16, 16), listDeviceNames(results[0]))
	require.Equal(t, append(listEverySecondCPUName(17, 16), listEverySecondCPUName(48, 8)...), listDeviceNames(results[1]))
	require.Equal(t, listEverySecondCPUName(64+22, 20), listDeviceNames(results[2]))

	// Zone 0 is needed for both claims of 24, so the first claim must skip it.
	c = dratest.NewCaseFromScenario(workload.BuildDistinctCoreClaims([]int{24, 21, 20, 22}, []int{16, 24, 24}))
	results = allocateWithinSteps(t, c, 5000).Results
	require.Len(t, results, 3)
	require.Equal(t, listEverySecondCPUName(64+22, 16), listDeviceNames(results[0]))
	require.Equal(t, listEverySecondCPUName(16, 24), listDeviceNames(results[1]))
	require.Equal(t, listEverySecondCPUName(17, 24), listDeviceNames(results[2]))

	c = dratest.NewCaseFromScenario(workload.BuildDistinctCoreClaims([]int{24, 21, 20, 22}, []int{16, 24, 24, 23}))
	require.Equal(t, dratest.NoFit, allocateWithinSteps(t, c, 5000).Kind)
}

func TestDevicesWithTwoLinksNeedTwiceAsManyLinks(t *testing.T) {
	require.Equal(t, dratest.Allocated, allocateWithinSteps(t, dratest.NewCaseFromScenario(workload.BuildLinkRing(32, 16)), 1000).Kind)
	require.Equal(t, dratest.NoFit, allocateWithinSteps(t, dratest.NewCaseFromScenario(workload.BuildLinkRing(32, 17)), 1000).Kind)
}

package allocator_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// requireDecidedAndReportFit checks that s is decided within the default search limit, and that
// the outcome is upstream's if upstream finishes.
func requireDecidedAndReportFit(t *testing.T, s workload.Scenario) (fits bool) {
	t.Helper()
	c := dratest.NewCaseFromScenario(s)
	actual := allocateWithAllPruningStrategies(t.Context(), c)
	require.Contains(t, []dratest.OutcomeKind{dratest.Allocated, dratest.NoFit}, actual.Kind, actual)
	// On large nodes upstream is slow to reach its step limit, and rarely finishes.
	if len(s.Slices) <= 3 {
		_, err := dratest.CheckOutcome(t.Context(), c, actual)
		require.NoError(t, err)
	} else if actual.Kind == dratest.Allocated {
		require.NoError(t, c.VerifyAllocation(t.Context(), actual.Results))
	}
	return actual.Kind == dratest.Allocated
}

// Among these are kubernetes#131730 and #130593 (one-too-many), #133678
// (pigeonhole) and dra-driver-cpu#164 (one-numa-node).
func TestHardClaimsAreDecided(t *testing.T) {
	for _, family := range workload.Hard() {
		for _, size := range family.Sizes {
			t.Run(fmt.Sprintf("%s/%d", family.Name, size), func(t *testing.T) {
				require.Equal(t, family.Fits, requireDecidedAndReportFit(t, family.Build(size)))
			})
		}
	}
}

func TestTightClaimsAreDecided(t *testing.T) {
	for _, kind := range workload.Tight() {
		for seed := range uint64(12) {
			t.Run(fmt.Sprintf("%s/%d", kind.Name, seed), func(t *testing.T) {
				s, hasKnownSolution := kind.Build(seed)
				fits := requireDecidedAndReportFit(t, s)
				require.True(t, fits || !hasKnownSolution, "a claim with a planted solution was rejected")
			})
		}
	}
}

func TestOrdinaryWorkloadsMatchUpstream(t *testing.T) {
	for _, w := range append(workload.Ordinary(), append(workload.Shared(), workload.LargeMIG())...) {
		t.Run(w.Name, func(t *testing.T) {
			s := w.Build(6, 2)
			c := dratest.NewCaseFromScenario(s)
			for _, c.Node = range s.Nodes {
				_, err := dratest.CheckOutcome(t.Context(), c, allocateWithAllPruningStrategies(t.Context(), c))
				require.NoError(t, err, c.Node.Name)
			}
		})
	}
}

// newClaims returns n claims with the same requests.
func newClaims(n int, requests ...resourceapi.DeviceRequest) []*resourceapi.ResourceClaim {
	claims := make([]*resourceapi.ResourceClaim, n)
	for i := range claims {
		claims[i] = workload.Claim(fmt.Sprint("claim-", i), requests...)
	}
	return claims
}

// Each row fits at maxFittingSize, and is rejected within its step limit at the next size.
func TestLargestFittingSizeFitsAndNextIsRejectedWithinStepLimit(t *testing.T) {
	newShareClaimsBuilder := func(gigabits int) func(int) []*resourceapi.ResourceClaim {
		return func(n int) []*resourceapi.ResourceClaim { return newClaims(n, workload.Bandwidth("nic", gigabits)) }
	}
	for _, row := range []struct {
		name           string
		hardware       workload.Hardware
		maxFittingSize int
		claims         func(n int) []*resourceapi.ResourceClaim
		maxSearchSteps int64
	}{
		{"more large shares than the solver's counts can represent", workload.SharedNICs(100), 200, newShareClaimsBuilder(40), 50_000},
		{"more small shares than the solver's counts can represent", workload.SharedNICs(4), 132, newShareClaimsBuilder(3), 10_000},
		{"shares with fallbacks", workload.SharedNICs(8), 16, func(n int) []*resourceapi.ResourceClaim {
			return newClaims(n, workload.FirstAvailable("nic", workload.Bandwidth("a", 45), workload.Bandwidth("b", 40), workload.Bandwidth("c", 35)))
		}, 10_000},
		{"distinct cores of one socket", workload.CPUs(8, 14), 28, func(n int) []*resourceapi.ResourceClaim {
			claims := newClaims(1, workload.Request("main", workload.CPUClass, 14), workload.Request("rest", workload.CPUClass, n-14))
			workload.Distinct(workload.Match(claims[0], "dra.cpu/socketID"), "dra.cpu/coreID")
			return claims
		}, 10_000},
		{"a gang with a cache for each", workload.CPUs(32, 16), 96, func(n int) []*resourceapi.ResourceClaim {
			claims := newClaims(n, workload.Request("cpus", workload.CPUClass, 5))
			for _, claim := range claims {
				workload.Match(claim, workload.CacheL3)
			}
			return claims
		}, 20_000},
	} {
		t.Run(row.name, func(t *testing.T) {
			c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: workload.NewCluster(1, row.hardware), Claims: row.claims(row.maxFittingSize)})
			require.Equal(t, dratest.Allocated, allocateFromInventory(t, newCaseInventory(t, c), c).Kind)
			// The greedy pass finds that solution, so the solver runs only if it is forced.
			require.NotEqual(t, dratest.NoFit, allocateWithStrategy(t.Context(), c, allocator.SolverPruningFromStart).Kind)
			c.ClaimsToAllocate = row.claims(row.maxFittingSize + 1)
			actual := allocateFromInventory(t, newCaseInventory(t, c, allocator.WithSearchSteps(row.maxSearchSteps)), c)
			require.Equal(t, dratest.NoFit, actual.Kind, actual)
		})
	}
}

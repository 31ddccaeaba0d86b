package allocator_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// generateAlternativesScenario returns claims with lists of alternatives that differ in count, share
// and candidates, under constraints that may name a single alternative.
func generateAlternativesScenario(seed uint64) workload.Scenario {
	rng := rand.New(rand.NewPCG(seed, 0))
	s := workload.Scenario{Cluster: workload.NewCluster(1, workload.SharedNICs(3), workload.CPUs(3, 4)).Fill(0.15, seed)}
	newAlternative := func(name string) resourceapi.DeviceRequest {
		if seed%2 == 0 {
			share := workload.Bandwidth(name, 10*(2+rng.IntN(7)))
			share.Exactly.Count = 1 + rng.Int64N(2)
			return share
		}
		return workload.Request(name, workload.CPUClass, 1+rng.IntN(3), fmt.Sprint(`device.attributes["dra.cpu"].cpuID < `, 4*(2+rng.IntN(2))))
	}
	for i := range 2 + rng.IntN(2) {
		claim := workload.Claim(fmt.Sprint("claim-", i), workload.FirstAvailable("list", newAlternative("a"), newAlternative("b"), newAlternative("c")), newAlternative("one"))
		constrainedRequestLists := [][]string{nil, {"one"}, {"list"}, {"list/b", "one"}}
		if seed%2 == 1 {
			workload.Match(claim, workload.CacheL3, constrainedRequestLists[rng.IntN(len(constrainedRequestLists))]...)
			workload.Distinct(claim, "dra.cpu/coreID", constrainedRequestLists[rng.IntN(len(constrainedRequestLists))]...)
		}
		s.Claims = append(s.Claims, claim)
	}
	return s
}

// The general generator seldom makes the solver compare alternatives or count values.
func TestSolverMatchesBacktrackingOnAlternatives(t *testing.T) {
	runForSeeds(t, 300, func(t *testing.T, seed uint64) string {
		c := dratest.NewCaseFromScenario(generateAlternativesScenario(seed))
		unpruned := allocateWithStrategy(t.Context(), c, allocator.Backtracking)
		if errors.Is(unpruned.Err, allocator.ErrSearchLimit) {
			return "search limit"
		}
		require.NoError(t, unpruned.Err)
		if solved := allocateWithStrategy(t.Context(), c, allocator.SolverPruningFromStart); !solved.IsEquivalent(unpruned) {
			t.Fatalf("solving gives %v, but backtracking %v", solved, unpruned)
		}
		return fmt.Sprint("fits: ", unpruned.Kind == dratest.Allocated)
	}, "fits: true", "fits: false")
}

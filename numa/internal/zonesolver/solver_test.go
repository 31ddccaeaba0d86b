package zonesolver

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/scoring"
)

// sharedSolver is reused by all tests, so that they detect state left by an earlier call.
var sharedSolver Solver

func solveInput(input *Input) Result {
	sharedSolver.LoadOffer(input.Devices, make([]int, input.ZoneCount))
	return sharedSolver.Solve(input, true)
}

func TestSolveAgreesWithBruteForce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var rejectedCount, multiZoneResultCount int
	for i := range 20_000 {
		zoneCount := 1 + rng.IntN(6)
		if i%10 == 0 {
			zoneCount = 7 + rng.IntN(5)
		}
		input := newRandomInput(rng, zoneCount)
		actual := solveInput(input)
		expected, expectedPreferred := solveByReference(input)
		if actual.Zones != expected || actual.Preferred != expectedPreferred || (actual.Status == Fits) != (expected != 0) || actual.HasReachedStepLimit {
			t.Fatalf("case %d: got %+v, expected zones %d, preferred %t\n%+v\n%+v", i, actual, expected, expectedPreferred, input, input.Devices)
		}
		if expected == 0 {
			rejectedCount++
		} else if expectedPreferred && expected.Len() > 1 && expected.Len() < zoneCount {
			multiZoneResultCount++
		}
	}
	assert.Greater(t, min(rejectedCount, multiZoneResultCount), 1000, "the generator must reach both outcomes")
}

func TestSolveIsExactOnSixteenZones(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 12 {
		input := &Input{ZoneCount: maxZonesForExactSearch, Policy: Restricted, Scoring: scoring.MostAllocated}
		for range 3 {
			input.Demands = append(input.Demands, newRandomDemand(rng, input.ZoneCount, 0.3))
		}
		expected, _ := solveByReference(input)
		require.Equal(t, expected, solveInput(input).Zones)
	}
}

// Exhaustive search is too slow for large machines. Check that the pod fits in the
// result, and does not fit if any one zone is removed.
func TestSolveOnLargeMachines(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		input := &Input{ZoneCount: 17 + rng.IntN(48), Policy: Restricted, Scoring: scoring.LeastAllocated}
		neededFractionOfFree := 0.4 * rng.Float64()
		for range 4 {
			input.Demands = append(input.Demands, newRandomDemand(rng, input.ZoneCount, neededFractionOfFree))
		}
		usable := NewFullSet(input.ZoneCount)
		for _, d := range input.Demands {
			if d.Need > 0 {
				usable &= FindZonesWithAtLeast(d.Free, 1)
			}
		}
		actual := solveInput(input)
		require.Equal(t, coversDemands(input.Demands, usable, getFree), actual.Status == Fits)
		if actual.Status != Fits || input.countRequestedResources() == 0 {
			continue
		}
		require.True(t, coversDemands(input.Demands, actual.Zones, getFree))
		for z := range actual.Zones.All() {
			require.False(t, coversDemands(input.Demands, actual.Zones&^(1<<z), getFree), "zone %d is not needed", z)
		}
	}
}

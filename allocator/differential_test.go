package allocator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// TestDifferential compares the allocator with upstream's on random cases.
// KALLOT_CASES is the number of cases, and KALLOT_SEED the seed of the first:
//
//	KALLOT_CASES=1000000 go test -v -timeout 2h -run 'TestDifferential$' ./allocator
func TestDifferential(t *testing.T) {
	firstSeed, caseCount := getUintFromEnv(t, "KALLOT_SEED", 0), getUintFromEnv(t, "KALLOT_CASES", 4000)
	// Upstream allocates much and the live heap is tiny, so garbage collection at the
	// default GOGC would take a third of the time.
	defer debug.SetGCPercent(debug.SetGCPercent(800))

	const maxFailures = 3
	var (
		nextCaseIndex, failureCount atomic.Uint64
		mutex                       sync.Mutex
		counts                      = map[string]int{}
		workers                     sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := nextCaseIndex.Add(1) - 1; i < caseCount && failureCount.Load() < maxFailures; i = nextCaseIndex.Add(1) - 1 {
				summary, err := compareSeedWithUpstream(t.Context(), firstSeed+i)
				if err != nil {
					failureCount.Add(1)
					t.Errorf("KALLOT_SEED=%d KALLOT_CASES=1\n%v", firstSeed+i, err)
					continue
				}
				mutex.Lock()
				counts[summary]++
				mutex.Unlock()
			}
		})
	}
	workers.Wait()
	for _, summary := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%8d %s", counts[summary], summary)
	}
}

// The files of testdata/rare are cases that are too rare for a short random run.
func TestDifferentialRareCases(t *testing.T) {
	paths, err := filepath.Glob("testdata/rare/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var c dratest.Case
		require.NoError(t, json.Unmarshal(data, &c), path)
		_, err = compareCaseWithUpstream(t.Context(), &c)
		require.NoError(t, err, path)
	}
}

func getUintFromEnv(t *testing.T, name string, fallback uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseUint(text, 10, 64)
	require.NoError(t, err, name)
	return value
}

// compareSeedWithUpstream runs compareCaseWithUpstream on the case of seed. For one seed in 16 it also
// checks that the input is unmodified, and for another it uses a different node.
func compareSeedWithUpstream(ctx context.Context, seed uint64) (string, error) {
	c := dratest.GenerateCase(seed)
	if seed%16 == 15 {
		c.Node = dratest.NewNodes()[1+seed/16%2]
	}
	if seed%16 == 0 {
		converted := c.ConvertSlices()
		allocateWithConvertedSlices(ctx, c, converted, allocator.DefaultStrategy)
		if original := dratest.GenerateCase(seed); !reflect.DeepEqual(c, original) || !reflect.DeepEqual(converted, original.ConvertSlices()) {
			return "", errors.New("the allocator modified its input")
		}
	}
	return compareCaseWithUpstream(ctx, c)
}

// compareCaseWithUpstream returns how the outcome of c relates to upstream's, or an error with
// a shrunk case.
func compareCaseWithUpstream(ctx context.Context, c *dratest.Case) (string, error) {
	actual := allocateWithAllPruningStrategies(ctx, c)
	comparison, err := dratest.CheckOutcome(ctx, c, actual)
	if errors.Is(actual.Err, allocator.ErrSearchLimit) {
		if comparison != dratest.UpstreamStepLimitReached {
			return "", fmt.Errorf("upstream finished, but %w\n%v", actual.Err, c)
		}
		return "neither finished", nil
	}
	if comparison == dratest.UpstreamStepLimitReached {
		// Without pruning, the depth-first search is upstream's search, only faster.
		switch unpruned := allocateWithStrategy(ctx, c, allocator.Backtracking); {
		case errors.Is(unpruned.Err, allocator.ErrSearchLimit):
		case unpruned.IsEquivalent(actual):
			comparison += ", same as plain backtracking"
		default:
			return "", fmt.Errorf("%w\n%v", &dratest.OutcomeMismatchError{Expected: unpruned, Actual: actual}, c)
		}
	}
	if err == nil {
		return fmt.Sprintf("%s: %s", comparison, actual.Kind), nil
	}
	// Both kinds must stay the same, or shrinking might reach a different failure.
	shrunk := dratest.ShrinkCase(c, func(c *dratest.Case) bool {
		outcome := allocateWithAllPruningStrategies(ctx, c)
		_, otherErr := dratest.CheckOutcome(ctx, c, outcome)
		return otherErr != nil && outcome.Kind == actual.Kind && getExpectedKindFromMismatchError(otherErr) == getExpectedKindFromMismatchError(err)
	})
	if _, shrunkErr := dratest.CheckOutcome(ctx, shrunk, allocateWithAllPruningStrategies(ctx, shrunk)); shrunkErr != nil {
		return "", fmt.Errorf("%w\n%v", shrunkErr, shrunk)
	}
	return "", fmt.Errorf("the failure did not repeat, so it depends on earlier cases: %w\n%v", err, c)
}

func getExpectedKindFromMismatchError(err error) dratest.OutcomeKind {
	if mismatch, ok := errors.AsType[*dratest.OutcomeMismatchError](err); ok {
		return mismatch.Expected.Kind
	}
	return ""
}

// inconsistentOutcomes is the kind for two calls that must agree but do not.
const inconsistentOutcomes dratest.OutcomeKind = "inconsistent outcomes"

// allocateWithAllPruningStrategies returns the outcome of c, which must be the same with every
// search strategy except Backtracking, which it does not run.
func allocateWithAllPruningStrategies(ctx context.Context, c *dratest.Case) dratest.Outcome {
	converted := c.ConvertSlices()
	defaultOutcome := allocateWithConvertedSlices(ctx, c, converted, allocator.DefaultStrategy)
	if errors.Is(defaultOutcome.Err, allocator.ErrSearchLimit) {
		return defaultOutcome
	}
	for _, strategy := range []allocator.Strategy{allocator.CountingPruningFromStart, allocator.SolverPruningFromStart, allocator.SolverPruningWithoutPatternLists} {
		if forced := allocateWithConvertedSlices(ctx, c, converted, strategy); !forced.IsEquivalent(defaultOutcome) && !errors.Is(forced.Err, allocator.ErrSearchLimit) {
			return dratest.Outcome{Kind: inconsistentOutcomes, Err: fmt.Errorf("by default: %v\nwith %s: %v", defaultOutcome, strategy, forced)}
		}
	}
	return defaultOutcome
}

// allocateWithStrategy returns the outcome of c with one search strategy.
func allocateWithStrategy(ctx context.Context, c *dratest.Case, strategy allocator.Strategy) dratest.Outcome {
	return allocateWithConvertedSlices(ctx, c, c.ConvertSlices(), strategy)
}

// allocateWithConvertedSlices returns the outcome of c with convertedSlices as its slices.
// With the default strategy it allocates twice, with another node in between, to
// check that the allocator's caches do not change the outcome.
func allocateWithConvertedSlices(ctx context.Context, c *dratest.Case, convertedSlices []*dracompat.Slice, strategy allocator.Strategy) dratest.Outcome {
	return dratest.RecoverPanic(func() dratest.Outcome {
		a, err := allocator.NewAllocator(ctx, c.Features, c.BuildAllocatedState(), c.Classes, convertedSlices, c.GetCELCache())
		if err != nil {
			return dratest.Outcome{Kind: dratest.Fatal, Err: err}
		}
		allocator.ForceStrategy(a, strategy)
		allocate := func() dratest.Outcome {
			results, err := a.Allocate(ctx, c.Node, c.ClaimsToAllocate)
			return dratest.ClassifyOutcome(results, err, allocator.ErrFailedAllocationOnNode)
		}
		first := allocate()
		if strategy != allocator.DefaultStrategy {
			return first
		}
		_, _ = a.Allocate(ctx, dratest.NewNodes()[1], c.ClaimsToAllocate)
		if second := allocate(); !first.IsEquivalent(second) {
			return dratest.Outcome{Kind: inconsistentOutcomes, Err: fmt.Errorf("first call:  %v\nsecond call: %v", first, second)}
		}
		return first
	})
}

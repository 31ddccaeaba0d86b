package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// BenchmarkAllocatorHard times each family of hard claims on its one node.
// Upstream is skipped where it needs more than 50 ms.
func BenchmarkAllocatorHard(b *testing.B) {
	for _, family := range workload.Hard() {
		for _, size := range family.Sizes {
			for _, impl := range uncachedAllocatorImpls {
				b.Run(fmt.Sprintf("family=%s/size=%d/impl=%s", family.Name, size, impl.name), func(b *testing.B) {
					timeHardClaims(b, impl, family.Build(size), family.Fits)
				})
			}
		}
	}
}

func timeHardClaims(b *testing.B, impl allocatorImpl, s workload.Scenario, expectedFits bool) {
	factory := impl.loadState(b, s.Cluster)
	if impl.name == allocatorUpstream.name && doesAllocationTimeOut(b, factory, s, 50*time.Millisecond) {
		b.Skip("timed out")
	}
	require.Equal(b, expectedFits, allocateAndVerify(b, factory, s) != nil)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := countFeasibleNodes(b.Context(), factory, s); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkAllocatorTight times 200 random claims of each kind that request about
// all free devices of a node. One op is all 200; p95-ns/claim and max-ns/claim are
// taken over each claim's median time.
//
// Upstream would not finish, so its row gives only the share of claims that take
// it longer than 2 ms.
func BenchmarkAllocatorTight(b *testing.B) {
	for _, kind := range workload.Tight() {
		runTightClaimBenchmarks(b, kind.Name, kind.Build)
	}
}

func runTightClaimBenchmarks(b *testing.B, name string, build func(seed uint64) (s workload.Scenario, hasPlantedSolution bool)) {
	for _, impl := range uncachedAllocatorImpls {
		b.Run(fmt.Sprintf("kind=%s/impl=%s", name, impl.name), func(b *testing.B) {
			samples := make([]tightClaimSample, 200)
			for seed := range samples {
				s, hasPlantedSolution := build(uint64(seed))
				samples[seed] = tightClaimSample{Scenario: s, hasPlantedSolution: hasPlantedSolution, factory: impl.loadState(b, s.Cluster)}
			}
			if impl.name == allocatorUpstream.name {
				reportTightClaimTimeoutRate(b, samples)
			} else {
				timeTightClaims(b, samples)
			}
		})
	}
}

type tightClaimSample struct {
	workload.Scenario
	hasPlantedSolution  bool
	factory             allocatorFactory
	allocationDurations []time.Duration
}

func timeTightClaims(b *testing.B, samples []tightClaimSample) {
	feasibleCount := 0
	for seed, c := range samples {
		if allocateAndVerify(b, c.factory, c.Scenario) != nil {
			feasibleCount++
		} else if c.hasPlantedSolution {
			b.Fatalf("seed %d is known to fit", seed)
		}
	}
	b.ReportAllocs()
	for b.Loop() {
		for i := range samples {
			c, start := &samples[i], time.Now()
			if _, err := countFeasibleNodes(b.Context(), c.factory, c.Scenario); err != nil {
				b.Fatal(err)
			}
			c.allocationDurations = append(c.allocationDurations, time.Since(start))
		}
	}
	medians := make([]time.Duration, len(samples))
	for i, c := range samples {
		slices.Sort(c.allocationDurations)
		medians[i] = c.allocationDurations[len(c.allocationDurations)/2]
	}
	slices.Sort(medians)
	b.ReportMetric(float64(medians[len(medians)*95/100]), "p95-ns/claim")
	b.ReportMetric(float64(slices.Max(medians)), "max-ns/claim")
	b.ReportMetric(100*float64(feasibleCount)/float64(len(samples)), "%fit")
}

func reportTightClaimTimeoutRate(b *testing.B, samples []tightClaimSample) {
	timeouts := 0
	for b.Loop() {
		for _, c := range samples {
			// In the second call the selectors are already compiled.
			if doesAllocationTimeOut(b, c.factory, c.Scenario, time.Millisecond) && doesAllocationTimeOut(b, c.factory, c.Scenario, 2*time.Millisecond) {
				timeouts++
			}
		}
	}
	b.ReportMetric(0, "ns/op") // A time truncated by deadlines would give a wrong ratio.
	b.ReportMetric(100*float64(timeouts)/float64(b.N*len(samples)), "%timeout")
}

func doesAllocationTimeOut(b *testing.B, factory allocatorFactory, s workload.Scenario, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(b.Context(), timeout)
	defer cancel()
	_, err := countFeasibleNodes(ctx, factory, s)
	if errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	require.NoError(b, err)
	return false
}

// allocateAndVerify returns the verified allocation on the first node, or nil.
func allocateAndVerify(b *testing.B, factory allocatorFactory, s workload.Scenario) []resourceapi.AllocationResult {
	results := allocateOnNodes(b, factory, s, s.Nodes[:1])[0]
	if results != nil {
		require.NoError(b, dratest.NewCaseFromScenario(s).VerifyAllocation(b.Context(), results))
	}
	return results
}

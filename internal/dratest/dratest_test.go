package dratest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
)

func ExampleCheckOutcome() {
	c := newSingleNodeCase(workload.Plain(2), workload.Request("gpu", workload.PlainClass, 1))
	_, err := CheckOutcome(context.Background(), c, Outcome{Kind: NoFit})
	fmt.Println(err)
	// Output:
	// expected allocated; gpu=gpu.example.com/node-00000/gpu-0
	//   actual no fit
}

func TestGenerateCaseIsDeterministicPerSeed(t *testing.T) {
	for seed := range uint64(100) {
		require.Equal(t, GenerateCase(seed), GenerateCase(seed))
	}
	assert.NotEqual(t, GenerateCase(1), GenerateCase(2))
}

// If the generator produced mostly one kind of outcome, the differential test would
// check little. Upstream's allocations also show that the verifier is not
// too strict.
func TestGeneratedCasesCoverOutcomeKinds(t *testing.T) {
	const caseCount = 2000
	caseCountByKind := map[OutcomeKind]int{}
	for seed := range uint64(caseCount) {
		c := GenerateCase(seed)
		outcome := RunUpstreamAllocator(t.Context(), c)
		caseCountByKind[outcome.Kind]++
		if outcome.Kind == Allocated && rewriteInconsistentPoolsAsInvalid(c) == c {
			require.NoError(t, c.VerifyAllocation(t.Context(), outcome.Results), "seed %d: %v\n%v", seed, outcome, c)
		}
	}
	t.Log(caseCountByKind)
	for kind, percent := range map[OutcomeKind]int{Allocated: 30, NoFit: 25, Fatal: 5, NodeError: 1} {
		assert.Greater(t, caseCountByKind[kind], caseCount*percent/100, kind)
	}
	assert.Less(t, caseCountByKind[StepLimitReached], caseCount/25)
}

// Each incorrect allocator is upstream with one change.
func TestCheckOutcomeDetectsIncorrectAllocators(t *testing.T) {
	allocators := map[string]func(*Case) Outcome{
		"prunes as if no device could be shared": func(c *Case) Outcome {
			outcome := RunUpstreamAllocator(t.Context(), c)
			if len(outcome.Results) > 0 && hasRepeatedDevice(outcome) {
				return Outcome{Kind: NoFit}
			}
			return outcome
		},
		"tries devices in reverse": func(c *Case) Outcome {
			c = c.Clone()
			for _, slice := range c.Slices {
				slices.Reverse(slice.Spec.Devices)
			}
			return RunUpstreamAllocator(t.Context(), c)
		},
		"ignores the allocated state": func(c *Case) Outcome {
			c = c.Clone()
			c.AllocatedClaims = nil
			return RunUpstreamAllocator(t.Context(), c)
		},
	}
	for name, allocate := range allocators {
		failsCheck := func(c *Case) bool {
			if _, err := CheckOutcome(t.Context(), c, RunUpstreamAllocator(t.Context(), c)); err != nil {
				return false // A deviation from upstream does not count.
			}
			_, err := CheckOutcome(t.Context(), c, allocate(c))
			return err != nil
		}
		seed := uint64(0)
		for ; !failsCheck(GenerateCase(seed)); seed++ {
			require.Less(t, seed, uint64(200), "not detected: %s", name)
		}
		shrunk := ShrinkCase(GenerateCase(seed), failsCheck)
		assert.True(t, failsCheck(shrunk), name)
		assert.Len(t, shrunk.Slices, 1, "%s:\n%v", name, shrunk)
	}
}

func hasRepeatedDevice(o Outcome) bool {
	seen := map[string]bool{}
	return slices.ContainsFunc(o.Results[0].Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
		id := r.Driver + r.Pool + r.Device
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}

func newSingleNodeCase(hardware workload.Hardware, request resourceapi.DeviceRequest) *Case {
	claims := []*resourceapi.ResourceClaim{workload.Claim("pod", request)}
	return NewCaseFromScenario(workload.Scenario{Cluster: workload.NewCluster(1, hardware), Claims: claims})
}

// requireDeviationFromUpstream checks that CheckOutcome accepts outcome for c as the expected
// deviation, and rejects upstream's own outcome.
func requireDeviationFromUpstream(t *testing.T, c *Case, outcome Outcome, expected UpstreamComparison) {
	t.Helper()
	actual, err := CheckOutcome(t.Context(), c, outcome)
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
	_, err = CheckOutcome(t.Context(), c, RunUpstreamAllocator(t.Context(), c))
	assert.Error(t, err)
}

func TestCheckOutcomeRequiresSliceCountDeviation(t *testing.T) {
	c := newSingleNodeCase(workload.Plain(129), workload.Request("r", workload.PlainClass, 1))
	c.Slices[1].Spec.Pool.ResourceSliceCount--
	requireDeviationFromUpstream(t, c, Outcome{Kind: NodeError}, DeviationInconsistentSliceCounts)
}

func TestCheckOutcomeRequiresErrorWhereUpstreamPanics(t *testing.T) {
	c := newSingleNodeCase(workload.SharedNICs(1), workload.Bandwidth("r", 1))
	c.Slices[0].Spec.Devices[0].Capacity["ingressBandwidth"].RequestPolicy.ValidRange.Step.Set(0)
	requireDeviationFromUpstream(t, c, Outcome{Kind: Fatal}, DeviationErrorInsteadOfPanic)
}

func TestClassifyOutcome(t *testing.T) {
	errFailedOnNode := errors.New("on node")
	assert.Equal(t, NoFit, ClassifyOutcome(nil, nil, errFailedOnNode).Kind)
	assert.Equal(t, Allocated, ClassifyOutcome([]resourceapi.AllocationResult{}, nil, errFailedOnNode).Kind)
	assert.Equal(t, NodeError, ClassifyOutcome(nil, errors.Join(errFailedOnNode), errFailedOnNode).Kind)
	assert.Equal(t, Fatal, ClassifyOutcome(nil, errors.New("other"), errFailedOnNode).Kind)
}

func TestShrinkTerminatesOnLargeCounts(t *testing.T) {
	c := &Case{Node: NewNodes()[0], ClaimsToAllocate: []*resourceapi.ResourceClaim{workload.Claim("pod", workload.Request("r", "any", math.MaxInt))}}
	getCount := func(c *Case) int64 {
		if len(c.ClaimsToAllocate) == 0 || len(c.ClaimsToAllocate[0].Spec.Devices.Requests) == 0 {
			return 0
		}
		return c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Count
	}
	assert.EqualValues(t, 6, getCount(ShrinkCase(c, func(c *Case) bool { return getCount(c) > 5 })))
}

package allocator_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dratest"
)

func explainCase(t *testing.T, c *dratest.Case) *allocator.Explanation {
	t.Helper()
	inv := newCaseInventory(t, c)
	e, err := inv.Explain(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
	require.NoError(t, err)
	return e
}

// reduceToConflict returns c with just the requests and constraints of a conflict.
func reduceToConflict(c *dratest.Case, conflict allocator.Conflict) *dratest.Case {
	reduced := *c
	reduced.ClaimsToAllocate = nil
	for _, claim := range c.ClaimsToAllocate {
		name, claimCopy := getClaimName(claim).String(), claim.DeepCopy()
		devices := &claimCopy.Spec.Devices
		devices.Requests = slices.DeleteFunc(devices.Requests, func(r resourceapi.DeviceRequest) bool {
			return !slices.Contains(conflict.Requests, allocator.RequestName{Claim: name, Request: r.Name})
		})
		devices.Constraints, devices.Config = nil, nil
		for _, constraint := range conflict.Constraints {
			if constraint.Claim == name {
				devices.Constraints = append(devices.Constraints, claim.Spec.Devices.Constraints[constraint.Index])
			}
		}
		reduced.ClaimsToAllocate = append(reduced.ClaimsToAllocate, claimCopy)
	}
	return &reduced
}

// requireExpectedFitOrError checks whether the claims of c fit. It accepts an error, for which that is unknown.
func requireExpectedFitOrError(t *testing.T, c *dratest.Case, expectedToFit bool, description string) {
	t.Helper()
	if actual := getOutcomeConfirmedByUpstream(t, c); actual.Err == nil && expectedToFit != (actual.Kind == dratest.Allocated) {
		t.Fatalf("%s: %v\n%v", description, actual, c)
	}
}

// getOutcomeConfirmedByUpstream returns an outcome that upstream's exhaustive search confirms, or an
// error where that takes too long.
func getOutcomeConfirmedByUpstream(t *testing.T, c *dratest.Case) dratest.Outcome {
	actual := allocateWithAllPruningStrategies(t.Context(), c)
	comparison, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	if comparison == dratest.UpstreamStepLimitReached && actual.Kind != dratest.Allocated {
		actual.Err = context.DeadlineExceeded
	}
	return actual
}

func TestConflictsAreInfeasibleAndMinimal(t *testing.T) {
	runForValidGeneratedCases(t, 1000, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		actual := allocateFromInventory(t, inv, c)
		e, err := inv.Explain(t.Context(), c.Node, prepared)
		if err != nil {
			require.Error(t, actual.Err, "only Explain fails: %v", err)
			return "error"
		}
		require.Equal(t, actual.Kind == dratest.Allocated || actual.Kind == dratest.Fatal && e.Fits, e.Fits)
		require.NotEmpty(t, e.String())
		conflict := e.Conflict
		if len(conflict.Requests) == 0 {
			require.True(t, e.Fits || len(e.Pools) > 0, "no reason")
			return "no conflict"
		}
		reduced := reduceToConflict(c, conflict)
		requireExpectedFitOrError(t, reduced, false, "the conflict")
		if conflict.Rough {
			return "approximate"
		}
		requireExpectedFitOrError(t, copyCaseWithoutAllocatedClaims(reduced, func(*resourceapi.ResourceClaim) bool { return true }), !conflict.EvenIfIdle, "the conflict when idle")
		for i := range conflict.Requests {
			smaller := conflict
			smaller.Requests = slices.Delete(slices.Clone(smaller.Requests), i, i+1)
			requireExpectedFitOrError(t, reduceToConflict(c, smaller), true, "the conflict without one request")
		}
		for i := range conflict.Constraints {
			smaller := conflict
			smaller.Constraints = slices.Delete(slices.Clone(smaller.Constraints), i, i+1)
			requireExpectedFitOrError(t, reduceToConflict(c, smaller), true, "the conflict without one constraint")
		}
		switch {
		case len(conflict.Constraints) > 0:
			return "constraints"
		case len(conflict.Requests) > 1:
			return "competing requests"
		}
		return "one request"
	}, "constraints", "competing requests", "one request")
}

func TestExplainReturnsApproximateConflictAtSearchLimit(t *testing.T) {
	c := newNodeCase(workload.Plain(1), newPlainRequest(1), workload.Request("other", plainDriver, 1))
	inv := newCaseInventory(t, c, allocator.WithSearchSteps(60)) // enough for the search, but not to minimize the conflict
	e, err := inv.Explain(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
	require.NoError(t, err)
	assert.True(t, e.Conflict.Rough)
	assert.Len(t, e.Conflict.Requests, 2)
	assert.False(t, explainCase(t, c).Conflict.Rough)
}

func TestExplanationCountsSumToSeen(t *testing.T) {
	runForValidGeneratedCases(t, 1000, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		e, err := inv.Explain(t.Context(), c.Node, prepared)
		if err != nil || len(e.Requests) == 0 {
			return "nothing to count"
		}
		kind := "no holders"
		for i, r := range e.Requests {
			sum := r.NotInClass + r.TooSmall + r.Unsupported + r.Tainted + r.InUse + r.NoCounters + r.NoCapacity + r.Left
			for _, s := range r.Selectors {
				sum += s.Refused
			}
			require.Equal(t, r.Seen, sum, "%+v", r)
			require.Equal(t, r.Unsupported > 0, len(r.FeaturesOff) > 0)
			if r.InUse+r.NoCounters+r.NoCapacity == 0 {
				require.Empty(t, r.Holders)
			}
			if len(r.Holders) == 0 || c.MayHaveStaleAllocations {
				continue
			}
			kind = "holders"
			// With only r.Holders allocated, the report is the same.
			inventoryWithOnlyHolders := newCaseInventory(t, copyCaseWithoutAllocatedClaims(c, func(claim *resourceapi.ResourceClaim) bool { return !slices.Contains(r.Holders, getClaimName(claim)) }))
			if explanationWithOnlyHolders, err := inventoryWithOnlyHolders.Explain(t.Context(), c.Node, prepared); err == nil && !explanationWithOnlyHolders.Fits {
				require.Equal(t, r, explanationWithOnlyHolders.Requests[i])
			}
		}
		return kind
	}, "holders")
}

func TestExplanationCountsRejectedDevicesPerFilter(t *testing.T) {
	request := workload.Request("r", plainDriver, 3, `device.attributes["gpu.example.com"].index > 0`, `device.attributes["gpu.example.com"].index > 2`)
	c := newNodeCase(workload.Plain(8), request)
	c.Slices[0].Spec.Devices[3].Taints = []resourceapi.DeviceTaint{{Key: "hot", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	for _, i := range []int{0, 4, 5} { // Device 0 fails the first selector.
		markDeviceInLastSliceAllocated(c, i, nil)
	}
	c.Slices = append(c.Slices, workload.NICs(4)(c.Node.Name, 0)...)
	selectors := request.Exactly.Selectors
	name := allocator.RequestName{Claim: "default/pod", Request: "r"}
	assert.Equal(t, &allocator.Explanation{
		Node: c.Node.Name, Conflict: allocator.Conflict{Requests: []allocator.RequestName{name}},
		Requests: []allocator.RequestReport{{
			RequestName: name, DeviceClass: plainDriver, Needs: 3, Seen: 12, NotInClass: 4, Tainted: 1, InUse: 2, Left: 2,
			Selectors: []allocator.SelectorReport{{Expression: selectors[0].CEL.Expression, Refused: 1}, {Expression: selectors[1].CEL.Expression, Refused: 2}},
			Holders:   []types.NamespacedName{getClaimName(c.AllocatedClaims[1]), getClaimName(c.AllocatedClaims[2])},
		}},
	}, explainCase(t, c))
}

func TestExplanationSentences(t *testing.T) {
	noFeaturesCase := newNodeCase(newCounterHardware(plainDriver, 1, 1), newPlainRequest(1))
	noFeaturesCase.Features = featuregate.Features{}
	invalidPoolCase := newNodeCase(workload.Plain(2), workload.All("r", plainDriver))
	invalidPoolCase.Slices[0].Spec.Devices[1].Name = "gpu-0"
	matchCacheCase := newNodeCase(workload.CPUs(2, 4), workload.Request("cpus", workload.CPUClass, 5))
	workload.Match(matchCacheCase.ClaimsToAllocate[0], workload.CacheL3)
	distinctCacheCase := newNodeCase(workload.CPUs(2, 4), workload.Request("cpus", workload.CPUClass, 3))
	workload.Distinct(distinctCacheCase.ClaimsToAllocate[0], workload.CacheL3)
	missingAttributeCase := newNodeCase(workload.Plain(2), newPlainRequest(1))
	workload.Match(missingAttributeCase.ClaimsToAllocate[0], workload.PCIeRoot)
	controlCharactersCase := newNodeCase(workload.Plain(1), newPlainRequest(2))
	controlCharactersCase.ClaimsToAllocate[0].Name = "a\x1b[2J\nb"
	insufficientCapacityCase := markDeviceInLastSliceAllocated(newNodeCase(workload.SharedNICs(1), workload.Bandwidth("r", 40)), 0, newBandwidthShare(70))

	for name, tc := range map[string]struct {
		c        *dratest.Case
		expected string
	}{
		"131730: one too many": {newNodeCase(workload.Plain(31), newPlainRequest(32)), "request r needs 32 devices and can use 31 of the node's 31"},
		"137528: a selector matches nothing": {
			newNodeCase(workload.Plain(8), newPlainRequest(1, `device.attributes["gpu.example.com"].model == "H100"`)),
			`claim default/pod, request r needs 1 device and can use 0 of the node's 8: 8 rejected by the selector device.attributes["gpu.example.com"].model == "H100"`,
		},
		"KAI 2100: a feature hides a pool": {noFeaturesCase, "pool gpu.example.com/node-00000 needs the feature DRAPartitionableDevices, which is off"},
		"KAI 1217: a stale claim":          {markDeviceInLastSliceAllocated(newNodeCase(workload.Plain(1), newPlainRequest(1)), 0, nil), "1 in use (allocated to default/allocated-0)"},
		"dra-driver-cpu 164: the largest group": {
			matchCacheCase, "needs 5 devices for cpus with the same dra.cpu/cacheL3ID, but no such set exists: cpus can get 0 (4 devices) or 1 (4 devices)",
		},
		"distinct":             {distinctCacheCase, "with different values of dra.cpu/cacheL3ID, but no such set exists"},
		"missing attribute":    {missingAttributeCase, "no device available to r has that attribute"},
		"invalid pool":         {invalidPoolCase, "is invalid: slice node-00000-gpu.example.com-000 repeats the device name gpu-0"},
		"counters":             {markDeviceInLastSliceAllocated(newNodeCase(newCounterHardware(plainDriver, 2, 1, 2), newPlainRequest(1)), 0, nil), "1 in use, 1 blocked by overlapping devices in use (allocated to default/allocated-0)"},
		"capacity":             {insufficientCapacityCase, "1 with too little capacity left (allocated to default/allocated-0)"},
		"too small":            {newNodeCase(workload.SharedNICs(1), workload.Bandwidth("r", 400)), "1 unable to grant the capacity requested"},
		"infeasible when idle": {markDeviceInLastSliceAllocated(newNodeCase(workload.Plain(2), newPlainRequest(3)), 0, nil), "freeing devices would not be enough"},
		"control characters":   {controlCharactersCase, "claim default/a\uFFFD[2J\uFFFDb,"},
	} {
		assert.Contains(t, explainCase(t, tc.c).String(), tc.expected, name)
	}
}

func newBandwidthShare(gigabits int) capacity.Share {
	return workload.Bandwidth("r", gigabits).Exactly.Capacity.Requests
}

func TestExplainNodesGroupsEqualReasons(t *testing.T) {
	cluster := workload.NewCluster(6, workload.Plain(2))
	cluster.Slices[0].Spec.Devices = cluster.Slices[0].Spec.Devices[:1]
	for _, slice := range cluster.Slices[1:4] {
		cluster.AllocateDevice(slice, "gpu-0", nil)
	}
	cluster.AllocateDevice(cluster.Slices[3], "gpu-1", nil)
	c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster})
	inv := newCaseInventory(t, c)
	summary, err := inv.ExplainNodes(t.Context(), cluster.Nodes, prepareClaims(t, inv, workload.Claim("pod", newPlainRequest(2))))
	require.NoError(t, err)
	assert.Equal(t, []string{"node-00004", "node-00005"}, summary.Fits)
	require.Len(t, summary.Groups, 2)
	assert.Equal(t, []string{"node-00001", "node-00002", "node-00003"}, summary.Groups[0].Nodes)
	assert.Equal(t, []string{"node-00000"}, summary.Groups[1].Nodes)
	assert.True(t, strings.HasPrefix(summary.String(), "the claims fit on node-00004 and node-00005. on 3 nodes, such as node-00001: "), summary)

	// The example is the node that lacks the fewest devices, here one instead of two.
	summary, err = inv.ExplainNodes(t.Context(), []*corev1.Node{cluster.Nodes[3], cluster.Nodes[2]}, prepareClaims(t, inv, workload.Claim("pod", newPlainRequest(2))))
	require.NoError(t, err)
	assert.Equal(t, "node-00002", summary.Groups[0].Example.Node)

	// A node that reaches the search limit is a failure, not a group, and does not end the summary.
	inv = newCaseInventory(t, c, allocator.WithSearchSteps(1))
	prepared := prepareClaims(t, inv, workload.Claim("pod", newPlainRequest(2)))
	summary, err = inv.ExplainNodes(t.Context(), cluster.Nodes[4:], prepared)
	require.NoError(t, err)
	assert.Len(t, summary.Failures, 2)
	assert.Empty(t, summary.Groups)
	_, err = inv.ExplainNodes(t.Context(), []*corev1.Node{nil}, prepared)
	assert.Error(t, err)
}

func TestExplainNodesAgreesWithExplain(t *testing.T) {
	cluster := workload.NewCluster(60, workload.Plain(3))
	for i, slice := range cluster.Slices {
		for j := range slice.Spec.Devices {
			// The devices of every fifth pool differ, and one device of the last pool lacks the
			// attribute.
			slice.Spec.Devices[j].Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"size": {IntValue: new(int64(i%4 + j*(i%5/4)))}}
		}
		if i%7 == 0 {
			cluster.AllocateDevice(slice, "gpu-0", nil)
		}
	}
	cluster.Slices[59].Spec.Devices[0].Attributes = nil
	inv := newCaseInventory(t, dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster}))
	for _, sizeComparison := range []string{"> 0", "> 2", "!= 1", "< 0"} {
		prepared := prepareClaims(t, inv, workload.Claim("pod", newPlainRequest(3, `device.attributes["gpu.example.com"].size `+sizeComparison)))
		actual, err := inv.ExplainNodes(t.Context(), cluster.Nodes[:59], prepared)
		require.NoError(t, err)
		var explanations []*allocator.Explanation
		for _, node := range cluster.Nodes[:59] {
			explanation, err := inv.Explain(t.Context(), node, prepared)
			require.NoError(t, err)
			explanations = append(explanations, explanation)
		}
		require.Equal(t, allocator.Summarize(explanations), actual, sizeComparison)
		_, err = inv.ExplainNodes(t.Context(), cluster.Nodes, prepared)
		require.ErrorContains(t, err, "no such key")
	}
}

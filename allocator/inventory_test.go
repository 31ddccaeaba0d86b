package allocator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// allocateAndListDeviceNames returns the devices that the claims of c get, or nil.
func allocateAndListDeviceNames(t *testing.T, inv *allocator.Inventory, c *dratest.Case) []string {
	t.Helper()
	actual := allocateFromInventory(t, inv, c)
	require.NoError(t, actual.Err)
	return listDeviceNames(actual.Results...)
}

func TestAssumeAndForget(t *testing.T) {
	c := newNodeCase(workload.Plain(2), newPlainRequest(1))
	inv, claim := newCaseInventory(t, c), c.ClaimsToAllocate[0]
	result := allocateFromInventory(t, inv, c).Results[0]
	assumeResult := func() allocator.Assumption {
		assumption, err := inv.Assume(claim, &result)
		require.NoError(t, err)
		return assumption
	}
	assertNextAllocatedDevice := func(inv *allocator.Inventory, device, reason string) {
		t.Helper()
		assert.Equal(t, []string{device}, allocateAndListDeviceNames(t, inv, c), reason)
	}

	first := assumeResult()
	require.NoError(t, inv.SetClaim(claim))
	assertNextAllocatedDevice(inv, "gpu-1", "an event from before the assumption leaves it")
	_, err := inv.Assume(claim, &allocateFromInventory(t, inv, c).Results[0])
	require.ErrorIs(t, err, allocator.ErrConflict, "the claim has an allocation")

	fork := inv.Fork()
	fork.Forget(first)
	assertNextAllocatedDevice(fork, "gpu-0", "an Assumption is valid in a fork")
	assertNextAllocatedDevice(inv, "gpu-1", "the parent is unchanged")

	inv.Forget(first)
	second := assumeResult()
	inv.Forget(first)
	inv.Forget(allocator.Assumption{})
	assertNextAllocatedDevice(inv, "gpu-1", "a forgotten Assumption has no effect")

	require.NoError(t, inv.SetClaim(newAllocatedClaim(claim.Name, result)))
	inv.Forget(second)
	assertNextAllocatedDevice(inv, "gpu-1", "the stored allocation has replaced the assumption")
	require.NoError(t, inv.SetClaim(claim))
	assertNextAllocatedDevice(inv, "gpu-0", "the claim was deallocated")

	assumeResult()
	recreated := claim.DeepCopy()
	recreated.UID = "another"
	require.NoError(t, inv.SetClaim(recreated))
	assertNextAllocatedDevice(inv, "gpu-0", "the assumption was for an earlier claim of that name")
}

// Two results are computed from one state, and assumed in sequence. The verifier
// determines whether the second is still valid.
func TestAssumeRejectsSecondAllocationExactlyIfVerifierDoes(t *testing.T) {
	runForValidGeneratedCases(t, 1000, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		first := allocateFromInventory(t, inv, c).Results
		second, _, _ := inv.Pack(t.Context(), c.Node, prepared)
		for i := range first {
			_, err := inv.Assume(&resourceapi.ResourceClaim{}, &first[i])
			require.NoError(t, err, c)
		}
		if len(second) != 1 || c.MayHaveStaleAllocations || hasAdminAccess(second[0]) {
			return "skipped"
		}
		caseWithFirstAllocation := copyCaseWithAllocations(c, first)
		_, err := inv.Assume(&resourceapi.ResourceClaim{}, &second[0])
		if violation := caseWithFirstAllocation.VerifyAllocation(t.Context(), second); violation != nil {
			require.ErrorIs(t, err, allocator.ErrConflict, "%v\n%v", violation, caseWithFirstAllocation)
			require.True(t, allocateWithAllPruningStrategies(t.Context(), caseWithFirstAllocation).IsEquivalent(allocateFromInventory(t, inv, c)), "the rejected call changed the inventory")
			return "rejected"
		}
		require.NoError(t, err, caseWithFirstAllocation)
		return "accepted"
	}, "rejected", "accepted")
}

func hasAdminAccess(allocation resourceapi.AllocationResult) (admin bool) {
	for _, r := range allocation.Devices.Results {
		admin = admin || r.AdminAccess != nil
	}
	return admin
}

func TestAssumeWhileNodesSeeDifferentGenerations(t *testing.T) {
	c := newNodeCase(newCounterHardware(plainDriver, 2, 2), newPlainRequest(1))
	for _, slice := range newCounterHardware(plainDriver, 1, 2)("elsewhere", 0) {
		slice.Spec.Pool.Name, slice.Spec.Pool.Generation = c.Node.Name, 2
		c.Slices = append(c.Slices, slice)
	}
	_, err := newCaseInventory(t, c).Assume(c.ClaimsToAllocate[0], &requireOutcome(t, c, "a").Results[0])
	assert.NoError(t, err)
}

// kubernetes#140802.
func TestAllocatedDeviceKeepsItsCountersWhenUnpublished(t *testing.T) {
	c := markDeviceInLastSliceAllocated(newNodeCase(newCounterHardware(plainDriver, 8, 8, 4), newPlainRequest(1)), 0, nil)
	inv := newCaseInventory(t, c)
	c.Slices[1] = c.Slices[1].DeepCopy()
	c.Slices[1].Spec.Devices = c.Slices[1].Spec.Devices[1:]
	require.NoError(t, inv.SetSlice(c.Slices[1]))
	require.NoError(t, inv.SetClaim(c.AllocatedClaims[0]))
	assert.Empty(t, allocateAndListDeviceNames(t, inv, c))
	assert.Empty(t, allocateAndListDeviceNames(t, inv.Fork(), c))
	assert.Equal(t, []string{"b"}, allocateAndListDeviceNames(t, newCaseInventory(t, c), c), "a restart loses it")

	prepared, holder := prepareClaims(t, inv, c.ClaimsToAllocate...), getClaimName(c.AllocatedClaims[0])
	e, err := inv.Explain(t.Context(), c.Node, prepared)
	require.NoError(t, err)
	assert.Equal(t, []types.NamespacedName{holder}, e.Requests[0].Holders)
	victims, _, err := inv.Victims(t.Context(), c.Node, prepared, listCandidates(c, getZeroImportance))
	require.NoError(t, err)
	assert.Equal(t, []allocator.Candidate{{Claim: holder}}, victims)

	inv.RemoveClaim(holder.Namespace, holder.Name)
	assert.Equal(t, []string{"b"}, allocateAndListDeviceNames(t, inv, c))
}

func TestCopyNode(t *testing.T) {
	cluster := workload.NewCluster(1, workload.MIG(1), workload.NICs(1), workload.ClusterWide(workload.Plain(2)))
	cluster.AllocateDevicesIf(func(d *resourceapi.Device) bool { return d.Name != "gpu-1" })
	claim := workload.Claim("pod", workload.Partitions("gpu", workload.MIG7g, 1), workload.Request("nic", workload.NICClass, 1), newPlainRequest(1))
	c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}})
	inv, template := newCaseInventory(t, c), c.Node.Name
	require.Empty(t, allocateAndListDeviceNames(t, inv, c))

	fork := inv.Fork()
	require.NoError(t, fork.CopyNode(template, "new"))
	c.Node = c.Node.DeepCopy()
	c.Node.Name = "new"
	assert.Empty(t, allocateAndListDeviceNames(t, inv, c), "only the fork has the node")

	// The copy has the outcome of a real node of that name.
	c.Slices = append(append(c.Slices, workload.MIG(1)("new", 0)...), workload.NICs(1)("new", 0)...)
	actual := allocateFromInventory(t, fork, c)
	_, err := dratest.CheckOutcome(t.Context(), c, actual)
	require.NoError(t, err)
	require.Equal(t, dratest.Allocated, actual.Kind)

	for _, name := range []string{"new", template, ""} {
		require.Error(t, fork.CopyNode(template, name))
	}
	require.ErrorIs(t, fork.CopyNode("misspelled", "newer"), allocator.ErrUnknownNode)
	require.NoError(t, fork.CopyNode("new", "newer"))
	fork.RemoveNode("new")
	assert.Empty(t, allocateAndListDeviceNames(t, fork, c))
	c.Node.Name = "newer"
	assert.Len(t, allocateAndListDeviceNames(t, fork, c), 3)
}

func TestNodeSelectorsMatchAsInKubernetes(t *testing.T) {
	terms := []corev1.NodeSelectorTerm{{}}
	for operator, values := range map[corev1.NodeSelectorOperator][]string{
		"In": {"5", ""}, "NotIn": {"5", ""}, "Exists": nil, "DoesNotExist": nil, "Gt": {"5"}, "Lt": {"5"},
	} {
		labels := []corev1.NodeSelectorRequirement{{Key: "size", Operator: operator, Values: values}}
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: labels})
		for _, key := range []string{"metadata.name", "spec.other"} {
			for _, operator := range []corev1.NodeSelectorOperator{"In", "NotIn"} {
				fields := []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: []string{"a"}}}
				terms = append(terms, corev1.NodeSelectorTerm{MatchFields: fields}, corev1.NodeSelectorTerm{MatchExpressions: labels, MatchFields: fields})
			}
		}
	}
	for _, term := range terms {
		c := newNodeCase(workload.PerRack(workload.Plain(1)), newPlainRequest(1))
		selector := c.Slices[0].Spec.NodeSelector
		selector.NodeSelectorTerms[0] = term
		reference, err := nodeaffinity.NewNodeSelector(selector)
		require.NoError(t, err)
		inv := newCaseInventory(t, c)
		for _, c.Node.Name = range []string{"a", "b", ""} {
			for _, c.Node.Labels = range []map[string]string{nil, {"size": ""}, {"size": "4"}, {"size": "5"}, {"size": "6"}, {"size": "large"}} {
				assert.Equal(t, reference.Match(c.Node), allocateAndListDeviceNames(t, inv, c) != nil, "%+v on %q with %v", term, c.Node.Name, c.Node.Labels)
				matches, err := allocator.NodeMatches(c.Features, c.Node, "", false, selector)
				require.NoError(t, err)
				assert.Equal(t, reference.Match(c.Node), matches, "%+v on %q with %v", term, c.Node.Name, c.Node.Labels)
			}
		}
	}
}

func TestTaintRules(t *testing.T) {
	c := newNodeCase(workload.Plain(70), newPlainRequest(1, `device.attributes["gpu.example.com"].index >= 68`))
	inv := newCaseInventory(t, c)
	rule := &resourceapi.DeviceTaintRule{}
	rule.Name, rule.Spec.Taint = "rule", resourceapi.DeviceTaint{Key: "repair", Effect: resourceapi.DeviceTaintEffectNoSchedule}
	for _, tc := range []struct {
		selector *resourceapi.DeviceTaintSelector
		expected []string
	}{
		{nil, []string{"gpu-68"}},
		{&resourceapi.DeviceTaintSelector{Device: new("gpu-68")}, []string{"gpu-69"}},
		{&resourceapi.DeviceTaintSelector{Device: new("gpu-4")}, []string{"gpu-68"}},
		{&resourceapi.DeviceTaintSelector{Device: new("absent")}, []string{"gpu-68"}},
		{&resourceapi.DeviceTaintSelector{Pool: &c.Node.Name}, nil},
		{&resourceapi.DeviceTaintSelector{Pool: &c.Node.Name, Driver: new("other")}, []string{"gpu-68"}},
		{&resourceapi.DeviceTaintSelector{}, nil},
	} {
		rule.Spec.DeviceSelector = tc.selector
		require.NoError(t, inv.SetTaintRule(rule))
		assert.Equal(t, tc.expected, allocateAndListDeviceNames(t, inv, c), tc.selector)
	}
	caseWithToleration := c.Clone()
	caseWithToleration.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Tolerations = []resourceapi.DeviceToleration{{Key: "repair", Operator: resourceapi.DeviceTolerationOpExists}}
	assert.Equal(t, []string{"gpu-68"}, allocateAndListDeviceNames(t, inv, caseWithToleration))
	inv.RemoveTaintRule(rule.Name)
	assert.Equal(t, []string{"gpu-68"}, allocateAndListDeviceNames(t, inv, c))
}

func TestInvalidEventsChangeNothing(t *testing.T) {
	c := markDeviceInLastSliceAllocated(newNodeCase(workload.SharedNICs(2), workload.Bandwidth("r", 40)), 0, newBandwidthShare(70))
	inv := newCaseInventory(t, c)
	before := allocateAndListDeviceNames(t, inv, c)

	slice := workload.PerRack(workload.Plain(1))("", 0)[0]
	slice.Name, slice.Spec.NodeSelector.NodeSelectorTerms[0].MatchExpressions[0].Operator = c.Slices[0].Name, "Near"
	class := workload.Class(workload.SharedNICClass, "false")
	class.Spec.Selectors[0].CEL = nil
	claim := c.AllocatedClaims[0].DeepCopy()
	claim.Status.Allocation.Devices.Results[0].ConsumedCapacity = newBandwidthShare(-1)
	_, negativeErr := inv.Assume(&resourceapi.ResourceClaim{}, claim.Status.Allocation)
	_, nilAllocationErr := inv.Assume(claim, nil)
	_, nilMeterErr := inv.ComputeCostBounds(t.Context(), nil, nil, nil)
	_, zeroMeterErr := inv.ComputeCostBounds(t.Context(), nil, nil, &allocator.CostMeter{})
	_, unpreparedErr := inv.Fits(t.Context(), c.Node, nil)
	for expected, err := range map[string]error{
		"slice " + slice.Name + ": nodeSelector":  inv.SetSlice(slice),
		"spec.selectors[0].cel":                   inv.SetClass(class),
		"default/allocated-0: allocation.devices": inv.SetClaim(claim),
		"is negative":                             negativeErr,
		`nil allocation for claim "allocated-0"`:  nilAllocationErr,
		"newNodeName is empty":                    inv.CopyNode(c.Node.Name, ""),
		"meter is nil":                            nilMeterErr,
		"meter has no measure function":           zeroMeterErr,
		"prepared claims are nil":                 unpreparedErr,
		"resource slice is nil":                   inv.SetSlice(nil),
		"device class is nil":                     inv.SetClass(nil),
		"device taint rule is nil":                inv.SetTaintRule(nil),
		"has no metadata.name":                    inv.SetClaim(&resourceapi.ResourceClaim{}),
	} {
		assert.ErrorContains(t, err, expected)
	}
	assert.Equal(t, before, allocateAndListDeviceNames(t, inv, c))
}

package allocator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

func listRequestNames(results []resourceapi.AllocationResult) (names []string) {
	for _, allocation := range results {
		for _, r := range allocation.Devices.Results {
			names = append(names, r.Request)
		}
	}
	return names
}

func TestPackFitsWhereAllocateDoes(t *testing.T) {
	runForValidGeneratedCases(t, 1000, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		expected := allocateFromInventory(t, inv, c)
		results, score, err := inv.Pack(t.Context(), c.Node, prepared)
		actual := dratest.ClassifyOutcome(results, err, allocator.ErrFailedAllocationOnNode)
		require.Equal(t, expected.Kind, actual.Kind, "%v\n%v", expected, actual)
		if actual.Kind != dratest.Allocated {
			return string(actual.Kind)
		}
		require.NoError(t, c.VerifyAllocation(t.Context(), results))
		require.Equal(t, listRequestNames(expected.Results), listRequestNames(results))
		for _, part := range []int64{score.Preference, score.Packing, score.Total()} {
			require.True(t, 0 <= part && part <= 100, "%+v", score)
		}
		scoreOnly, fits, err := inv.Score(t.Context(), c.Node, prepared)
		require.NoError(t, err)
		require.True(t, fits)
		require.Equal(t, score, scoreOnly)
		for i := range results {
			_, err := inv.Assume(&resourceapi.ResourceClaim{}, &results[i])
			require.NoError(t, err)
		}
		if actual.IsEquivalent(expected) {
			return "the same devices"
		}
		return "other devices"
	}, "other devices")
}

func packCase(t *testing.T, c *dratest.Case, options ...allocator.Option) ([]resourceapi.AllocationResult, allocator.Score) {
	t.Helper()
	inv := newCaseInventory(t, c, options...)
	results, score, err := inv.Pack(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
	require.NoError(t, err)
	require.NoError(t, c.VerifyAllocation(t.Context(), results))
	return results, score
}

// dra-driver-nvidia-gpu 932 and 933, HAMi 2831.
func TestPackKeepsLargePartitionAllocatable(t *testing.T) {
	c := newNodeCase(workload.MIG(1), workload.Partitions("r", workload.MIG1g, 1))
	first := requireOutcome(t, c, "gpu-0-mig-1g10gb-19-0").Results
	packed, _ := packCase(t, c)
	assert.Regexp(t, `-[456]$`, listDeviceNames(packed...)[0])

	c.ClaimsToAllocate[0] = workload.Claim("large", workload.Partitions("r", workload.MIG4g, 1))
	requireOutcome(t, copyCaseWithAllocations(c, first), dratest.NoFit)
	requireOutcome(t, copyCaseWithAllocations(c, packed), "gpu-0-mig-4g40gb-5-0")
}

// KEP 4970, volcano 5713.
func TestScorePrefersTheFullerNode(t *testing.T) {
	for _, hardware := range []workload.Hardware{workload.GPUs(8), workload.Plain(8)} {
		c := newNodeCase(hardware)
		c.ClaimsToAllocate[0] = workload.Claim("pod", workload.Request("r", c.Slices[0].Spec.Driver, 1))
		_, emptyNodeScore := packCase(t, c)
		for i := range 7 {
			markDeviceInLastSliceAllocated(c, i, nil)
		}
		_, nearlyFullNodeScore := packCase(t, c)
		assert.Greater(t, nearlyFullNodeScore.Total(), emptyNodeScore.Total())
	}
}

func TestPackKeepsGroupsUnfragmented(t *testing.T) {
	c := markDeviceInLastSliceAllocated(newNodeCase(workload.GPUs(8), workload.Request("r", workload.GPUClass, 1)), 4, nil)
	results, _ := packCase(t, c)
	assert.Equal(t, []string{"gpu-5"}, listDeviceNames(results...), "the other GPU on the same PCIe root")

	c = markDeviceInLastSliceAllocated(newNodeCase(workload.CPUs(4, 4), workload.Request("r", workload.CPUClass, 3)), 13, nil)
	results, _ = packCase(t, c, allocator.WithPackingGroups(workload.CacheL3))
	assert.Equal(t, []string{"cpudev012", "cpudev014", "cpudev015"}, listDeviceNames(results...))
}

func TestPackSelectsFullestSharedDevice(t *testing.T) {
	c := newNodeCase(workload.SharedNICs(4), workload.Bandwidth("r", 40))
	markDeviceInLastSliceAllocated(markDeviceInLastSliceAllocated(markDeviceInLastSliceAllocated(c, 1, newBandwidthShare(20)), 2, newBandwidthShare(60)), 3, newBandwidthShare(70))
	results, _ := packCase(t, c)
	assert.Equal(t, []string{c.Slices[0].Spec.Devices[2].Name}, listDeviceNames(results...))
}

func TestAnEarlierAlternativeOutweighsPacking(t *testing.T) {
	previousMinTotalScore := int64(101)
	for rank := range resourceapi.FirstAvailableDeviceRequestMaxSize {
		var alternatives []resourceapi.DeviceRequest
		for i := range rank + 1 {
			alternatives = append(alternatives, workload.Request(string(rune('a'+i)), plainDriver, rank+1-i))
		}
		_, score := packCase(t, newNodeCase(workload.Plain(1), workload.FirstAvailable("r", alternatives...)))
		assert.Less(t, allocator.Score{Preference: score.Preference, Packing: 100}.Total(), previousMinTotalScore, rank)
		previousMinTotalScore = allocator.Score{Preference: score.Preference}.Total()
	}
}

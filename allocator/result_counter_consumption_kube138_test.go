//go:build !kube137

package allocator_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// markVirtualFunctionAllocated adds a claim that has recorded gigabits on the counter of port.
// If functionIndex is past the port's virtual functions, the device is unpublished.
func markVirtualFunctionAllocated(cluster *workload.Cluster, port, functionIndex, gigabits int) {
	claim := cluster.AllocateDevice(cluster.Slices[port], fmt.Sprintf("port-%d-vf-%d", port, functionIndex), nil)
	claim.Status.Allocation.Devices.Results[0].ConsumedCounters = []resourceapi.CounterSetConsumption{{
		CounterSet: fmt.Sprint("port-", port),
		Counters:   map[string]resource.Quantity{"bandwidth": resource.MustParse(fmt.Sprintf("%dG", gigabits))},
	}}
}

func newBandwidthCase(cluster *workload.Cluster, gigabits ...int) *dratest.Case {
	claim := workload.Claim("pod")
	for i, size := range gigabits {
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, workload.Bandwidth(fmt.Sprint("r", i), size))
	}
	return dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}})
}

// generateBandwidthCase returns a case with two ports of three virtual functions each, and up to
// six allocated functions, of which one on each port may be unpublished.
func generateBandwidthCase(rng *rand.Rand) *dratest.Case {
	cluster := workload.NewCluster(1, workload.VirtualFunctions(2, 3))
	for port := range 2 {
		for _, function := range rng.Perm(4)[:1+rng.IntN(3)] {
			markVirtualFunctionAllocated(cluster, port, function, 5*(1+rng.IntN(7)))
		}
	}
	return newBandwidthCase(cluster, []int{10 * (2 + rng.IntN(8)), 10 * (1 + rng.IntN(6)), 10 * (1 + rng.IntN(4))}[:1+rng.IntN(3)]...)
}

func TestVictimsWithResultCounterConsumptionMatchExhaustiveSearch(t *testing.T) {
	runForSeeds(t, 100, func(t *testing.T, seed uint64) string {
		rng := rand.New(rand.NewPCG(seed, 0))
		c := generateBandwidthCase(rng)
		inv := newCaseInventory(t, c)
		return compareVictimsWithBestSubset(t, c, inv, prepareClaims(t, inv, c.ClaimsToAllocate...), listCandidates(c, func() int64 { return rng.Int64N(2) }))
	}, "1 victims", "2 victims", "3 victims")
}

// With more candidates than the exhaustive search takes, the recorded amounts must
// decide the order.
func TestVictimsPreferLargeResultCounterConsumption(t *testing.T) {
	for _, largeFunction := range []int{0, 7, 20} {
		cluster := workload.NewCluster(1, workload.VirtualFunctions(1, 16))
		markVirtualFunctionAllocated(cluster, 0, largeFunction, 44)
		for function := range 15 {
			if function != largeFunction && len(cluster.AllocatedClaims) < 15 {
				markVirtualFunctionAllocated(cluster, 0, function, 4)
			}
		}
		c := newBandwidthCase(cluster, 40)
		candidates := listCandidates(c, getZeroImportance)
		require.Equal(t, candidates[:1], requireMinimalVictims(t, c, candidates))
	}
}

func TestPackSelectsFullestSufficientCounter(t *testing.T) {
	runForSeeds(t, 30, func(t *testing.T, seed uint64) string {
		rng := rand.New(rand.NewPCG(seed, 0))
		cluster := workload.NewCluster(1, workload.VirtualFunctions(4, 2))
		freeTensOfGigabitsByPort, requestedTensOfGigabits := rng.Perm(10)[:4], 1+rng.IntN(9)
		for port := range freeTensOfGigabitsByPort {
			markVirtualFunctionAllocated(cluster, port, 0, 100-10*freeTensOfGigabitsByPort[port])
		}
		sufficient := slices.DeleteFunc(slices.Clone(freeTensOfGigabitsByPort), func(freeTensOfGigabits int) bool { return freeTensOfGigabits < requestedTensOfGigabits })
		if len(sufficient) == 0 {
			return "no fit"
		}
		results, _ := packCase(t, newBandwidthCase(cluster, 10*requestedTensOfGigabits))
		require.Equal(t, []string{fmt.Sprintf("port-%d-vf-1", slices.Index(freeTensOfGigabitsByPort, slices.Min(sufficient)))}, listDeviceNames(results...))
		return "fits"
	}, "fits")
}

func TestPackWithResultCounterConsumptionFitsWhereUpstreamDoes(t *testing.T) {
	runForSeeds(t, 100, func(t *testing.T, seed uint64) string {
		c := generateBandwidthCase(rand.New(rand.NewPCG(seed, 0)))
		inv := newCaseInventory(t, c)
		results, _, err := inv.Pack(t.Context(), c.Node, prepareClaims(t, inv, c.ClaimsToAllocate...))
		require.NoError(t, err)
		require.Equal(t, dratest.RunUpstreamAllocator(t.Context(), c).Kind == dratest.Allocated, results != nil)
		if results != nil {
			require.NoError(t, c.VerifyAllocation(t.Context(), results))
		}
		return fmt.Sprint("fits: ", results != nil)
	}, "fits: true", "fits: false")
}

func TestScoreRisesWithResultCounterConsumption(t *testing.T) {
	getPackingScore := func(recordedGigabits int) int64 {
		cluster := workload.NewCluster(1, workload.VirtualFunctions(1, 4))
		markVirtualFunctionAllocated(cluster, 0, 0, recordedGigabits)
		_, score := packCase(t, newBandwidthCase(cluster, 20))
		return score.Packing
	}
	require.Greater(t, getPackingScore(70), getPackingScore(10))
}

package allocator_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// measureAllocatedBytes returns the bytes that work allocates. It is a proxy for time,
// which a test cannot measure reliably.
func measureAllocatedBytes(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// newSinglePoolScenario returns a scenario with nodeCount nodes whose slices all belong to one pool.
func newSinglePoolScenario(nodeCount int) workload.Scenario {
	cluster := workload.NewCluster(nodeCount, workload.Plain(2))
	for i, slice := range cluster.Slices {
		slice.Spec.Pool = resourceapi.ResourcePool{Name: "wide", Generation: 1, ResourceSliceCount: int64(nodeCount)}
		for j := range slice.Spec.Devices {
			slice.Spec.Devices[j].Name += fmt.Sprint("-of-", i)
		}
	}
	return workload.Scenario{Cluster: cluster, Claims: newClaims(1, workload.Request("gpu", workload.PlainClass, 1))}
}

func TestHeapAllocationPerNodeIsIndependentOfPoolSize(t *testing.T) {
	measureBytes := func(nodeCount int) (inventoryBytes, snapshotBytes uint64) {
		s := newSinglePoolScenario(nodeCount)
		c := dratest.NewCaseFromScenario(s)
		inv := newCaseInventory(t, c)
		a, err := allocator.NewAllocator(t.Context(), c.Features, s.State(), s.Classes, c.ConvertSlices(), c.GetCELCache())
		require.NoError(t, err)
		allocateOnNodes := func(a allocator.Allocator, firstNodeIndex int) {
			for i := firstNodeIndex; i < firstNodeIndex+50; i++ {
				results, err := a.Allocate(t.Context(), s.Nodes[i], s.Claims)
				require.NoError(t, err)
				require.Equal(t, []string{s.Slices[i].Spec.Devices[0].Name}, listDeviceNames(results...))
				if inv, ok := a.(*allocator.Inventory); ok {
					_, err = inv.Assume(&resourceapi.ResourceClaim{}, &results[0])
					require.NoError(t, err)
				}
			}
		}
		allocateOnNodes(inv, 0)
		allocateOnNodes(a, 0)
		return measureAllocatedBytes(func() { allocateOnNodes(inv, 50) }), measureAllocatedBytes(func() { allocateOnNodes(a, 50) })
	}
	smallInventoryBytes, smallSnapshotBytes := measureBytes(100)
	largeInventoryBytes, largeSnapshotBytes := measureBytes(3000)
	const toleranceBytes = 1 << 20
	require.Less(t, largeInventoryBytes, smallInventoryBytes+toleranceBytes)
	require.Less(t, largeSnapshotBytes, smallSnapshotBytes+toleranceBytes)
}

func TestPoolWithMixedNodeScopesMatchesUpstream(t *testing.T) {
	s := newSinglePoolScenario(12)
	for i, slice := range s.Slices {
		switch spec := &slice.Spec; i % 4 {
		case 1:
			spec.NodeName, spec.AllNodes = nil, new(true)
		case 2:
			spec.NodeName, spec.PerDeviceNodeSelection = nil, new(true)
			spec.Devices[0].NodeName, spec.Devices[1].NodeName = &s.Nodes[0].Name, &s.Nodes[i].Name
		}
	}
	s.Claims = newClaims(1, workload.All("gpus", workload.PlainClass))
	c := dratest.NewCaseFromScenario(s)
	inv := newCaseInventory(t, c)
	for _, c.Node = range s.Nodes {
		actual := allocateFromInventory(t, inv, c)
		require.Equal(t, dratest.Allocated, actual.Kind)
		_, err := dratest.CheckOutcome(t.Context(), c, actual)
		require.NoError(t, err, c.Node.Name)
	}
}

func TestHeapAllocationPerShareIsIndependentOfShareCount(t *testing.T) {
	cluster := workload.NewCluster(1, workload.SharedNICs(1))
	inv := newCaseInventory(t, dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster}))
	results, err := inv.Allocate(t.Context(), cluster.Nodes[0], newClaims(1, workload.Bandwidth("nic", 1)))
	require.NoError(t, err)
	addSharesAndMeasureBytes := func(startIndex, endIndex int) uint64 {
		return measureAllocatedBytes(func() {
			for i := startIndex; i < endIndex; i++ {
				require.NoError(t, inv.SetClaim(newAllocatedClaim(fmt.Sprint("share-", i), results[0])))
			}
		})
	}
	firstBatchBytes := addSharesAndMeasureBytes(0, 500)
	addSharesAndMeasureBytes(500, 4000)
	require.Less(t, addSharesAndMeasureBytes(4000, 4500), 2*firstBatchBytes)
}

func TestAssumeRejectsDuplicateDevice(t *testing.T) {
	s := newSinglePoolScenario(1)
	inv := newCaseInventory(t, dratest.NewCaseFromScenario(s))
	results, err := inv.Allocate(t.Context(), s.Nodes[0], s.Claims)
	require.NoError(t, err)
	devices := &results[0].Devices
	devices.Results = append(devices.Results, devices.Results[0])
	_, err = inv.Assume(s.Claims[0], &results[0])
	require.ErrorIs(t, err, allocator.ErrConflict)
}

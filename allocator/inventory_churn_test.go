package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/internal/dratest"
)

// newCaseWithAllPoolKinds has every kind of pool, and a claim for each. Claim b gets a virtual
// function, on 1.38, once the shared NICs are full.
func newCaseWithAllPoolKinds(nodeCount int) (*dratest.Case, []*corev1.Node) {
	hardware := []workload.Hardware{workload.MIG(1), workload.SharedNICs(2), workload.PerRack(workload.NICs(8)), workload.ClusterWide(workload.Plain(100))}
	cluster := workload.NewCluster(nodeCount, append(hardware, listHardwareWithRequestDependentCounters()...)...)
	return dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster.Fill(0.3, 1), Claims: []*resourceapi.ResourceClaim{
		workload.Claim("a", workload.Partitions("r", workload.MIG2g, 1)), workload.Claim("b", workload.Bandwidth("r", 30)),
		workload.Claim("c", workload.Request("r", workload.NICClass, 1)), workload.Claim("d", newPlainRequest(2)),
	}}), cluster.Nodes
}

// runAllQueries calls Allocate, Pack, Explain, Copies and Victims on inv.
func runAllQueries(ctx context.Context, inv *allocator.Inventory, node *corev1.Node, c *dratest.Case, prepared *allocator.Prepared) error {
	_, allocateErr := inv.Allocate(ctx, node, c.ClaimsToAllocate)
	_, _, packErr := inv.Fork().Pack(ctx, node, prepared)
	_, explainErr := inv.Explain(ctx, node, prepared)
	_, copiesErr := inv.Copies(ctx, node, prepared, 2)
	_, _, victimsErr := inv.Victims(ctx, node, prepared, listCandidates(c, getZeroImportance)[:8])
	return errors.Join(allocateErr, packErr, explainErr, copiesErr, victimsErr)
}

// TestInventoryChurn applies KALLOT_CHURN events concurrently with queries, compares the
// state with a rebuild, and then removes everything.
func TestInventoryChurn(t *testing.T) {
	c, nodes := newCaseWithAllPoolKinds(6)
	m, rng := newInventoryModel(c), rand.New(rand.NewPCG(1, 1))
	m.loadCase(t, rng, c)
	prepared := prepareClaims(t, m.inv, c.ClaimsToAllocate...)
	require.NoError(t, runAllQueries(t.Context(), m.inv, c.Node, c, prepared))
	heapBefore := churn.MeasureLiveHeap()

	runQueries := func(callIndex int) {
		assert.NoError(t, runAllQueries(t.Context(), m.inv, nodes[callIndex%len(nodes)], c, prepared))
	}
	runFits := func(callIndex int) {
		for _, node := range nodes {
			_, err := m.inv.Fits(t.Context(), node, prepared)
			assert.NoError(t, err, callIndex)
		}
	}
	requestDependentCaseCount := 0
	for range churn.IterateEventsWithReaders(t, 5000, runQueries, runFits) {
		m.applyRandomValidEvent(t, rng, c, pickRandom(rng, nodes))
		if hasRequestDependentConsumption(c.Features, slices.Collect(maps.Values(m.claims))) {
			requestDependentCaseCount++
		}
	}
	requireCasesWithRequestDependentConsumption(t, requestDependentCaseCount)

	// The counters of unpublished devices depend on event order, so republish every slice.
	missing := slices.DeleteFunc(slices.Clone(c.Slices), func(s *resourceapi.ResourceSlice) bool { return m.slices[s.Name] != nil })
	m.loadCase(t, rng, &dratest.Case{Slices: missing})
	for _, node := range nodes {
		for i := range c.ClaimsToAllocate {
			query := *c
			query.Node, query.ClaimsToAllocate = node, c.ClaimsToAllocate[i:]
			require.NotEqual(t, allowedDivergenceKind, m.compareWithUpstream(t, &query, nil))
		}
	}
	m.removeAll()
	heapBefore.AssertGrowthBelow(t, 64<<10, m)
	runtime.KeepAlive(c)
}

// applyRandomValidEvent is applyRandomEvent for a cluster that stays well-formed.
func (m *inventoryModel) applyRandomValidEvent(t *testing.T, rng *rand.Rand, c *dratest.Case, node *corev1.Node) {
	switch slice := pickRandom(rng, c.Slices); rng.IntN(16) {
	case 0:
		m.inv.RemoveSlice(slice.Name)
		delete(m.slices, slice.Name)
	case 1, 2, 3:
		require.NoError(t, m.inv.SetSlice(slice))
		m.slices[slice.Name] = slice
	case 4:
		m.applyRandomTaintRuleEvent(t, rng, slice)
	case 5:
		m.setClass(t, pickRandom(rng, c.Classes))
	case 6, 7, 8:
		m.allocateAndAssumeClaims(t, node, pickRandom(rng, c.ClaimsToAllocate))
	default:
		m.applyRandomClaimEvent(t, rng, c)
	}
}

func (m *inventoryModel) removeAll() {
	for name := range m.slices {
		m.inv.RemoveSlice(name)
	}
	for _, claim := range m.claims {
		m.inv.RemoveClaim(claim.Namespace, claim.Name)
	}
	for name := range m.taintRules {
		m.inv.RemoveTaintRule(name)
	}
	*m = inventoryModel{inv: m.inv, features: m.features}
}

// Writers that race for the same devices never assume more than is free.
func TestRacingAssumptionsNeverOvercommit(t *testing.T) {
	c, _ := newCaseWithAllPoolKinds(1)
	for _, claim := range c.ClaimsToAllocate {
		inv := newCaseInventory(t, c)
		expected, err := inv.Copies(t.Context(), c.Node, prepareClaims(t, inv, claim), math.MaxInt)
		require.NoError(t, err)
		var writers sync.WaitGroup
		var assumedCounts [4]int
		for i := range assumedCounts {
			writers.Go(func() {
				for {
					results, _ := inv.Allocate(t.Context(), c.Node, []*resourceapi.ResourceClaim{claim})
					if results == nil {
						return
					}
					runtime.Gosched()
					if _, err := inv.Assume(&resourceapi.ResourceClaim{}, &results[0]); err == nil {
						assumedCounts[i]++
					}
				}
			})
		}
		writers.Wait()
		assert.Equal(t, expected, assumedCounts[0]+assumedCounts[1]+assumedCounts[2]+assumedCounts[3], claim.Name)
	}
}

func TestRemovingEverythingReturnsTheMemory(t *testing.T) {
	c, nodes := newCaseWithAllPoolKinds(400)
	m := newInventoryModel(c)
	require.NoError(t, allocateFromInventory(t, newCaseInventory(t, c), c).Err) // Compile the selectors.
	heapBefore := churn.MeasureLiveHeap()
	m.loadCase(t, rand.New(rand.NewPCG(1, 1)), c)
	for _, node := range nodes {
		_, err := m.inv.Allocate(t.Context(), node, c.ClaimsToAllocate)
		require.NoError(t, err)
	}
	heapWhenLoaded := churn.MeasureLiveHeap()
	m.removeAll()
	assert.Less(t, churn.MeasureLiveHeap()-heapBefore, (heapWhenLoaded-heapBefore)/50)
	runtime.KeepAlive([]any{m, c, nodes})
}

// Each pod has a new capacity request, which is stored in the same caches as
// a selector but costs no compilation.
func TestCachesAreBounded(t *testing.T) {
	c := newNodeCase(workload.SharedNICs(4), workload.Bandwidth("r", 1))
	inv, request := newCaseInventory(t, c), c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly
	const podsPerRound = 20_000
	var heapBytesByRound []churn.HeapBytes
	for round := range 3 {
		for i := range podsPerRound {
			q := request.Capacity.Requests["ingressBandwidth"]
			q.Set(1e9 + int64(round*podsPerRound+i))
			request.Capacity.Requests["ingressBandwidth"] = q
			require.Len(t, allocateAndListDeviceNames(t, inv, c), 1)
		}
		heapBytesByRound = append(heapBytesByRound, churn.MeasureLiveHeap())
	}
	assert.Less(t, heapBytesByRound[2]-heapBytesByRound[0], churn.HeapBytes(2*podsPerRound*16), "the heap grows with the pod count: %v", heapBytesByRound)
	runtime.KeepAlive(inv)
}

func TestFitsAllocatesNoMemory(t *testing.T) {
	for _, w := range slices.Concat(workload.Ordinary(), workload.Shared(), []workload.Workload{workload.LargeMIG()}) {
		s := w.Build(4, 1)
		inv := newCaseInventory(t, dratest.NewCaseFromScenario(s))
		prepared, ctx := prepareClaims(t, inv, s.Claims...), t.Context()
		for _, node := range s.Nodes {
			// The least of several, because under the race detector sync.Pool drops items.
			minAllocationCount := math.Inf(1)
			for i := 0; i < 30 && minAllocationCount > 0; i++ {
				minAllocationCount = min(minAllocationCount, testing.AllocsPerRun(1, func() {
					if _, err := inv.Fits(ctx, node, prepared); err != nil {
						t.Fatal(err)
					}
				}))
			}
			assert.Zero(t, minAllocationCount, fmt.Sprint(w.Name, " on ", node.Name))
		}
	}
}

package benchmarks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dracompat"
)

// A streamScheduler is the state that a scheduler keeps between pods.
type streamScheduler interface {
	// placePod evaluates all the nodes, as a filter does, and then allocates the
	// devices on the first feasible one. It returns nil if there is none.
	placePod(context.Context, []*corev1.Node, []*resourceapi.ResourceClaim) (*resourceapi.AllocationResult, error)
}

// upstreamScheduler keeps its AllocatedState up to date in place, and its CEL cache.
type upstreamScheduler struct {
	factory allocatorFactory
	state   structured.AllocatedState
}

func newUpstreamScheduler(_ testing.TB, c *workload.Cluster, convertedSlices []*dracompat.Slice) streamScheduler {
	state := c.State()
	return upstreamScheduler{newUpstreamFactory(c, state, convertedSlices), state}
}

func (u upstreamScheduler) placePod(ctx context.Context, nodes []*corev1.Node, claims []*resourceapi.ResourceClaim) (firstAllocation *resourceapi.AllocationResult, err error) {
	a, err := u.factory(ctx)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		results, err := a.Allocate(ctx, node, claims)
		if err != nil {
			return nil, err
		}
		if firstAllocation == nil && results != nil {
			firstAllocation = &results[0]
		}
	}
	if firstAllocation != nil {
		for _, r := range firstAllocation.Devices.Results {
			u.state.AllocatedDevices.Insert(structured.MakeDeviceID(r.Driver, r.Pool, r.Device))
		}
	}
	return firstAllocation, nil
}

type inventoryScheduler struct{ *allocator.Inventory }

func newInventoryScheduler(tb testing.TB, c *workload.Cluster, convertedSlices []*dracompat.Slice) streamScheduler {
	return inventoryScheduler{loadInventoryWithSlices(tb, c, convertedSlices, setConvertedSlice)}
}

func (k inventoryScheduler) placePod(ctx context.Context, nodes []*corev1.Node, claims []*resourceapi.ResourceClaim) (*resourceapi.AllocationResult, error) {
	prepared, err := k.Prepare(claims)
	if err != nil {
		return nil, err
	}
	var first *corev1.Node
	for _, node := range nodes {
		fits, err := k.Fits(ctx, node, prepared)
		if err != nil {
			return nil, err
		}
		if first == nil && fits {
			first = node
		}
	}
	if first == nil {
		return nil, nil
	}
	results, err := k.Allocate(ctx, first, claims)
	if err == nil {
		_, err = k.Assume(claims[0], &results[0])
	}
	if err != nil {
		return nil, err
	}
	return &results[0], nil
}

// BenchmarkInventoryPlace places 2,000 pods, each of a random one of the four GPU workloads,
// sequentially on 2,000 half-full nodes, evaluating the next 50 nodes for each. Loading the state
// is timed too, but converting the slices is not.
func BenchmarkInventoryPlace(b *testing.B) {
	const (
		nodeCount   = 2000
		podCount    = 2000
		nodesPerPod = 50
	)
	workloads := workload.Ordinary()[:4]
	getScenario := sync.OnceValue(func() workload.Scenario {
		s, rng := workloads[0].Build(nodeCount, allocatorSeed), rand.New(rand.NewPCG(allocatorSeed, 0))
		s.Claims = make([]*resourceapi.ResourceClaim, podCount)
		for i := range s.Claims {
			s.Claims[i] = workloads[rng.IntN(len(workloads))].Claim()
			s.Claims[i].Name = fmt.Sprint("pod-", i)
		}
		return s
	})
	getConvertedSlices := sync.OnceValue(func() []*dracompat.Slice { return workload.ConvertSlices(getScenario().Slices) })
	placeAll := func(b *testing.B, newScheduler func(testing.TB, *workload.Cluster, []*dracompat.Slice) streamScheduler, podCount int) []*resourceapi.AllocationResult {
		s := getScenario()
		scheduler, results := newScheduler(b, s.Cluster, getConvertedSlices()), make([]*resourceapi.AllocationResult, podCount)
		for i := range results {
			var err error
			results[i], err = scheduler.placePod(b.Context(), s.Nodes[i*nodesPerPod%nodeCount:][:nodesPerPod], s.Claims[i:i+1])
			if err != nil {
				b.Fatal(err)
			}
		}
		return results
	}
	var expected []*resourceapi.AllocationResult
	b.Run("nodes=2000/pods=2000/impl=upstream", func(b *testing.B) {
		getConvertedSlices()
		b.ReportAllocs()
		for b.Loop() {
			expected = placeAll(b, newUpstreamScheduler, podCount)
		}
	})
	b.Run("nodes=2000/pods=2000/impl=kallot", func(b *testing.B) {
		getConvertedSlices()
		b.ReportAllocs()
		var actual []*resourceapi.AllocationResult
		for b.Loop() {
			actual = placeAll(b, newInventoryScheduler, podCount)
		}
		if expected == nil { // Without the upstream run, only the first 100 pods are compared.
			expected = placeAll(b, newUpstreamScheduler, 100)
		}
		require.Equal(b, expected, actual[:len(expected)])
	})
}

package benchmarks

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// allocatorAPI is the method that every implementation has.
type allocatorAPI interface {
	Allocate(context.Context, *corev1.Node, []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error)
}

// An allocatorFactory does the work that an implementation repeats for each pod.
// It is timed.
type allocatorFactory func(context.Context) (allocatorAPI, error)

// An allocatorImpl is one row of every allocator benchmark.
type allocatorImpl struct {
	name string
	// loadState builds the state that a scheduler keeps between pods, including the
	// converted slices. It is not timed.
	loadState func(testing.TB, *workload.Cluster) allocatorFactory
}

var allocatorUpstream = allocatorImpl{"upstream", func(_ testing.TB, c *workload.Cluster) allocatorFactory {
	return newUpstreamFactory(c, c.State(), workload.ConvertSlices(c.Slices))
}}

var allocatorKallot = allocatorImpl{"kallot", func(_ testing.TB, c *workload.Cluster) allocatorFactory {
	features, state := c.GetFeatures(), c.State()
	converted, cache := workload.ConvertSlices(c.Slices), newAllocatorCELCache(features)
	return func(ctx context.Context) (allocatorAPI, error) {
		return allocator.NewAllocator(ctx, features, state, c.Classes, converted, cache)
	}
}}

// cachingInventoryImpl finds the outcome of a costly search in its cache, as it does for
// the replicas of a pod on a node that has not changed.
var cachingInventoryImpl = allocatorImpl{"inventory", func(tb testing.TB, c *workload.Cluster) allocatorFactory {
	inventory := loadInventory(tb, c)
	return func(context.Context) (allocatorAPI, error) { return inventory, nil }
}}

// uncachedInventoryImpl searches in every call, as an Inventory does for new claims.
var uncachedInventoryImpl = allocatorImpl{"inventory-uncached", func(tb testing.TB, c *workload.Cluster) allocatorFactory {
	inventory := loadInventory(tb, c)
	// An Inventory caches no outcome under a taint rule, and the effect None changes no result.
	require.NoError(tb, inventory.SetTaintRule(&resourceapi.DeviceTaintRule{Name: "all", Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: &resourceapi.DeviceTaintSelector{},
		Taint:          resourceapi.DeviceTaint{Key: "benchmark", Effect: resourceapi.DeviceTaintEffectNone},
	}}))
	return func(context.Context) (allocatorAPI, error) { return inventory, nil }
}}

var (
	// uncachedAllocatorImpls has the implementations that search in every call.
	uncachedAllocatorImpls = []allocatorImpl{allocatorUpstream, allocatorKallot, uncachedInventoryImpl}
	allocatorImpls         = append(uncachedAllocatorImpls, cachingInventoryImpl)
)

func newUpstreamFactory(c *workload.Cluster, state structured.AllocatedState, convertedSlices []*dracompat.Slice) allocatorFactory {
	features := c.GetFeatures()
	cache := newAllocatorCELCache(features)
	return func(ctx context.Context) (allocatorAPI, error) {
		return structured.NewAllocator(ctx, structured.Features(features), state, c.Classes, convertedSlices, cache)
	}
}

// loadInventory returns an inventory with all objects of c.
func loadInventory(tb testing.TB, c *workload.Cluster) *allocator.Inventory {
	return loadInventoryWithSlices(tb, c, c.Slices, (*allocator.Inventory).SetSlice)
}

// loadInventoryWithSlices is like loadInventory, with slices in place of c.Slices.
func loadInventoryWithSlices[S any](tb testing.TB, c *workload.Cluster, slices []S, setSlice func(*allocator.Inventory, S) error) *allocator.Inventory {
	inventory := allocator.NewInventory(c.GetFeatures())
	var err error // One assertion for each object would take as long as setting a claim.
	for _, class := range c.Classes {
		err = errors.Join(err, inventory.SetClass(class))
	}
	for _, slice := range slices {
		err = errors.Join(err, setSlice(inventory, slice))
	}
	for _, claim := range c.AllocatedClaims {
		err = errors.Join(err, inventory.SetClaim(claim))
	}
	require.NoError(tb, err)
	return inventory
}

// newAllocatorCELCache returns a cache that is large enough for the selectors of one pod.
func newAllocatorCELCache(features featuregate.Features) *cel.Cache {
	return cel.NewCache(32, cel.Features{EnableConsumableCapacity: features.ConsumableCapacity, EnableListTypeAttributes: features.ListTypeAttributes})
}

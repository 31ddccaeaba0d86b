package allocator_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

func newCaseAllocator(t *testing.T, c *dratest.Case) allocator.Allocator {
	t.Helper()
	a, err := allocator.NewAllocator(t.Context(), c.Features, c.BuildAllocatedState(), c.Classes, c.ConvertSlices(), c.GetCELCache())
	require.NoError(t, err)
	return a
}

func TestAllocateFromManyGoroutines(t *testing.T) {
	for _, w := range append(workload.Ordinary(), workload.Shared()...) {
		t.Run(w.Name, func(t *testing.T) {
			s := w.Build(6, 3)
			c := dratest.NewCaseFromScenario(s)
			// sharedAllocator has not been called yet, so the goroutines race to fill its caches.
			sharedAllocator := newCaseAllocator(t, c)
			var actual [8][6][]resourceapi.AllocationResult
			var group sync.WaitGroup
			for g := range actual {
				group.Go(func() {
					for i := range s.Nodes {
						n := (i + g/2) % len(s.Nodes)
						var err error
						actual[g][n], err = sharedAllocator.Allocate(t.Context(), s.Nodes[n], s.Claims)
						assert.NoError(t, err)
					}
				})
			}
			group.Wait()
			for n, node := range s.Nodes {
				c.Node = node
				expected := allocateWithAllPruningStrategies(t.Context(), c)
				for g := range actual {
					require.Empty(t, dratest.DiffAllocations(expected.Results, actual[g][n]))
				}
			}
		})
	}
}

// kubernetes#131908, #137607: a cancelled search must not be reported as "does not fit".
func TestAllocateWithDoneContext(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, stop := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer stop()
	for _, ctx := range []context.Context{cancelled, expired} {
		for _, deviceCount := range []int{1, 32} {
			c := newNodeCase(workload.Plain(31), newPlainRequest(deviceCount))
			results, err := newCaseAllocator(t, c).Allocate(ctx, c.Node, c.ClaimsToAllocate)
			require.ErrorIs(t, err, ctx.Err())
			assert.Nil(t, results)
		}
	}
}

// Wherever the search is cancelled, it returns the context's error or the correct
// result, and leaves no state that affects the next call.
func TestAllocateCancelledMidway(t *testing.T) {
	for _, kind := range workload.Tight() {
		s, _ := kind.Build(2)
		c := dratest.NewCaseFromScenario(s)
		expected, a := allocateWithAllPruningStrategies(t.Context(), c), newCaseAllocator(t, c)
		for contextCallCount := int64(0); contextCallCount < 100; contextCallCount += 1 + contextCallCount/2 {
			ctx := newCancelAfterCallsContext(t, contextCallCount)
			results, err := a.Allocate(ctx, c.Node, c.ClaimsToAllocate)
			ctx.cancel()
			if errors.Is(err, context.Canceled) {
				require.Nil(t, results)
				results, err = a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
			}
			require.NoError(t, err)
			require.Empty(t, dratest.DiffAllocations(expected.Results, results), "%s after %d context checks", kind.Name, contextCallCount)
		}
	}
}

func TestMalformedInputIsAnError(t *testing.T) {
	type caseEdit = func(c *dratest.Case, r *resourceapi.ExactDeviceRequest)
	getValidRange := func(c *dratest.Case) *resourceapi.CapacityRequestPolicyRange {
		return c.Slices[0].Spec.Devices[0].Capacity["ingressBandwidth"].RequestPolicy.ValidRange
	}
	setCount := func(n int64) caseEdit {
		return func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) { r.Count = n }
	}
	setStep := func(s string) caseEdit {
		return func(c *dratest.Case, _ *resourceapi.ExactDeviceRequest) {
			getValidRange(c).Step = new(resource.MustParse(s))
		}
	}
	wrapEdit := func(f func(*dratest.Case)) caseEdit {
		return func(c *dratest.Case, _ *resourceapi.ExactDeviceRequest) { f(c) }
	}
	for name, invalidate := range map[string]caseEdit{
		"nil node":      wrapEdit(func(c *dratest.Case) { c.Node = nil }),
		"nil claim":     wrapEdit(func(c *dratest.Case) { c.ClaimsToAllocate = append(c.ClaimsToAllocate, nil) }),
		"nil slice":     wrapEdit(func(c *dratest.Case) { c.Slices = append(c.Slices, nil) }),
		"empty request": wrapEdit(func(c *dratest.Case) { c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly = nil }),
		"empty constraint": wrapEdit(func(c *dratest.Case) {
			c.ClaimsToAllocate[0].Spec.Devices.Constraints = make([]resourceapi.DeviceConstraint, 1)
		}),
		"no classes": wrapEdit(func(c *dratest.Case) { c.Classes = nil }),
		"empty class selector": wrapEdit(func(c *dratest.Case) {
			c.Classes = workload.Classes{workload.Class(workload.SharedNICClass)}
			c.Classes[0].Spec.Selectors = make([]resourceapi.DeviceSelector, 1)
		}),
		"attribute without value": func(c *dratest.Case, r *resourceapi.ExactDeviceRequest) {
			c.Slices[0].Spec.Devices[0].Attributes["empty"] = resourceapi.DeviceAttribute{}
			r.Selectors = workload.Selectors(`device.attributes[device.driver].empty == 1`)
		},
		"invalid node selector": wrapEdit(func(c *dratest.Case) {
			term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "rack", Operator: "Near"}}}
			c.Slices[0].Spec.NodeName, c.Slices[0].Spec.NodeSelector = nil, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}
		}),
		"step without min": wrapEdit(func(c *dratest.Case) { getValidRange(c).Min = nil }),
		"zero step":        setStep("0"),
		"negative step":    setStep("-1"),
		"count of 33":      setCount(33),
		"count of 2^31":    setCount(1 << 31),
		"largest count":    setCount(math.MaxInt64),
		"negative count":   setCount(-1),
		"smallest count":   setCount(math.MinInt64),
		"no class name":    func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) { r.DeviceClassName = "" },
		"no mode":          func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) { r.AllocationMode = "" },
		"empty selector": func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) {
			r.Selectors = make([]resourceapi.DeviceSelector, 1)
		},
		"invalid expression": func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) { r.Selectors = workload.Selectors("device.") },
		"huge capacity": func(_ *dratest.Case, r *resourceapi.ExactDeviceRequest) {
			r.Capacity.Requests["ingressBandwidth"] = resource.MustParse("1e100")
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newNodeCase(workload.SharedNICs(2), workload.Bandwidth("r", 10))
			invalidate(c, c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly)
			actual := allocateWithAllPruningStrategies(t.Context(), c)
			assert.Equal(t, dratest.Fatal, actual.Kind, actual)
			assert.Nil(t, actual.Results)
		})
	}
}

// nilClassLister returns a nil class and no error for every name.
type nilClassLister struct{ workload.Classes }

func (nilClassLister) Get(string) (class *resourceapi.DeviceClass, err error) { return class, err }

func TestMissingClassListerIsAnError(t *testing.T) {
	c := newNodeCase(workload.Plain(1), newPlainRequest(1))
	for _, classes := range []allocator.DeviceClassLister{nil, nilClassLister{}} {
		a, err := allocator.NewAllocator(t.Context(), c.Features, c.BuildAllocatedState(), classes, c.ConvertSlices(), c.GetCELCache())
		if err == nil {
			_, err = a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
		}
		assert.Error(t, err)
	}
}

// An alternative that is too large is skipped, and no memory is allocated for its count.
func TestHugeAlternativeIsSkipped(t *testing.T) {
	request := workload.FirstAvailable("r", workload.Request("huge", plainDriver, math.MaxInt), workload.Request("one", plainDriver, 1))
	requireOutcome(t, newNodeCase(workload.Plain(2), request), "gpu-0")
}

// No cache may change a result. Names, UIDs and resource versions stay the same here.
func TestEditsInPlaceAreSeen(t *testing.T) {
	const indexExpression = `device.attributes["gpu.example.com"].index`
	c := newNodeCase(workload.Plain(4), newPlainRequest(1, indexExpression+" >= 0"))
	a := newCaseAllocator(t, c)
	requireAllocatedDevice := func(device string) {
		t.Helper()
		for range cacheWarmupCalls {
			results, err := a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
			require.NoError(t, err)
			require.Len(t, results, 1)
			require.Equal(t, device, results[0].Devices.Results[0].Device)
		}
	}
	requireAllocatedDevice("gpu-0")
	c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.Selectors[0].CEL.Expression = indexExpression + " >= 1"
	requireAllocatedDevice("gpu-1")
	class, err := c.Classes.Get(plainDriver)
	require.NoError(t, err)
	class.Spec.Selectors[0].CEL.Expression = indexExpression + " >= 2"
	requireAllocatedDevice("gpu-2")

	devices := c.Slices[0].Spec.Devices
	*devices[0].Attributes["index"].IntValue = 7
	a = newCaseAllocator(t, c)
	requireAllocatedDevice("gpu-0")
	devices[0].Taints = []resourceapi.DeviceTaint{{Key: "hot", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	a = newCaseAllocator(t, c)
	requireAllocatedDevice("gpu-2")
}

// Upstream has no such limit.
func TestOutOfRangeCounterAmountFailsOnlyTheNode(t *testing.T) {
	c := newNodeCase(newCounterHardware(plainDriver, 1, 1), newPlainRequest(1))
	counters := c.Slices[0].Spec.SharedCounters[0].Counters
	consumed := c.Slices[1].Spec.Devices[0].ConsumesCounters[0].Counters
	counters["units"] = resourceapi.Counter{Value: resource.MustParse("1e30")}
	consumed["units"] = dracompat.MakeCounterRequirement(resource.MustParse("1e24"))
	requireOutcome(t, c, "a")
	consumed["units"] = dracompat.MakeCounterRequirement(resource.MustParse("1e29"))
	assert.Equal(t, dratest.NodeError, allocateWithAllPruningStrategies(t.Context(), c).Kind)
}

package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured/internal"
	"k8s.io/dynamic-resource-allocation/structured/internal/allocatortesting"
	"k8s.io/dynamic-resource-allocation/structured/internal/experimental"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
)

func TestUpstreamAllocatorSuite(t *testing.T) {
	run := &upstreamSuiteRun{t: t}
	// The table may run its cases in parallel, after this function has returned.
	t.Cleanup(run.checkCallAndReclassifiedErrorCounts)
	features := internal.Features(featuregate.FeaturesAll)
	allocatortesting.TestAllocator(t, features, run.newUpstreamSuiteAllocator)
	allocatortesting.TestLexicographicalAllocator(t, features, run.newUpstreamSuiteAllocator)
}

// An upstreamSuiteRun counts the table's calls to Allocate, and the reclassified errors among them.
type upstreamSuiteRun struct {
	t                                         *testing.T
	allocateCallCount, reclassifiedErrorCount atomic.Int64
}

// checkCallAndReclassifiedErrorCounts detects skipped cases, unless the -run flag selects some cases.
func (r *upstreamSuiteRun) checkCallAndReclassifiedErrorCounts() {
	if strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		return
	}
	if calls := r.allocateCallCount.Load(); calls != expectedAllocateCallCount {
		r.t.Errorf("the table called Allocate %d times, expected %d", calls, expectedAllocateCallCount)
	}
	if reclassifiedErrorCount := r.reclassifiedErrorCount.Load(); reclassifiedErrorCount != expectedReclassifiedErrorCount {
		r.t.Errorf("%d outcomes differ in kind from upstream's, expected %d", reclassifiedErrorCount, expectedReclassifiedErrorCount)
	}
}

// An upstreamSuiteAllocator returns kallot's results. The table also checks upstream's error
// wording and step counts, so it calls upstream too, requires the same
// kind of outcome, and returns upstream's error and statistics.
type upstreamSuiteAllocator struct {
	*experimental.Allocator
	kallot      allocator.Allocator
	verifyInput allocator.VerifyInput
	run         *upstreamSuiteRun
}

func (r *upstreamSuiteRun) newUpstreamSuiteAllocator(ctx context.Context, features internal.Features, state internal.AllocatedState,
	classes internal.DeviceClassLister, resourceSlices []*inputSlice, celCache *cel.Cache,
) (internal.Allocator, error) {
	upstream, upstreamErr := experimental.NewAllocator(ctx, features, state, classes, resourceSlices, celCache)
	kallot, kallotErr := allocator.NewAllocator(ctx, allocator.Features(features), state, classes, resourceSlices, celCache)
	v1Slices, conversionErr := convertToV1(resourceSlices)
	input := allocator.VerifyInput{Features: allocator.Features(features), State: state, Classes: classes, Slices: v1Slices, CELCache: celCache}
	return &upstreamSuiteAllocator{upstream, kallot, input, r}, errors.Join(upstreamErr, kallotErr, conversionErr)
}

func (a *upstreamSuiteAllocator) Allocate(ctx context.Context, node *corev1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	a.run.allocateCallCount.Add(1)
	// Upstream runs first: in the timeout cases, its logger blocks until ctx is done.
	expected, expectedErr := a.Allocator.Allocate(ctx, node, claims)
	actual, actualErr := a.kallot.Allocate(ctx, node, claims)
	actualKind := classifyOutcome(actual, actualErr, allocator.ErrFailedAllocationOnNode)
	expectedKind := classifyOutcome(expected, expectedErr, internal.ErrFailedAllocationOnNode)
	switch {
	case actualKind == nodeError && expectedKind == fatalError && isReclassifiedAsNodeError(expectedErr):
		a.run.reclassifiedErrorCount.Add(1)
	case actualKind != expectedKind:
		return nil, a.reportMismatch(fmt.Errorf("%s (%s), but upstream has %s (%s)", actualKind, fmt.Sprint(actualErr), expectedKind, fmt.Sprint(expectedErr)))
	case !slices.EqualFunc(actual, expected, haveSameDevices):
		// The table itself accepts the claims' allocations in any order.
		return nil, a.reportMismatch(fmt.Errorf("allocated %v, but upstream allocated %v", actual, expected))
	case actualKind == allocated:
		input := a.verifyInput
		input.Node, input.Claims = node, claims
		if err := allocator.Verify(ctx, input, actual); err != nil {
			return nil, a.reportMismatch(err)
		}
	}
	return actual, expectedErr
}

// reportMismatch fails the top-level test, because the case may accept any error.
func (a *upstreamSuiteAllocator) reportMismatch(err error) error {
	a.run.t.Error(err)
	return errors.New("kallot differs from upstream")
}

type outcomeKind string

const (
	allocated    outcomeKind = "an allocation"
	noFit        outcomeKind = "no fit"
	nodeError    outcomeKind = "an error on this node"
	fatalError   outcomeKind = "a fatal error"
	contextError outcomeKind = "the context's error"
)

func classifyOutcome(results []resourceapi.AllocationResult, err, nodeErrorSentinel error) outcomeKind {
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return contextError
	case errors.Is(err, nodeErrorSentinel):
		return nodeError
	case err != nil:
		return fatalError
	case results == nil:
		return noFit
	}
	return allocated
}

func haveSameDevices(a, b resourceapi.AllocationResult) bool {
	return slices.EqualFunc(a.Devices.Results, b.Devices.Results, func(x, y resourceapi.DeviceRequestAllocationResult) bool {
		return x.Request == y.Request && x.Driver == y.Driver && x.Pool == y.Pool && x.Device == y.Device
	})
}

package allocator_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// newCaseInventory returns an inventory with the classes, slices and allocated claims of c.
func newCaseInventory(t testing.TB, c *dratest.Case, options ...allocator.Option) *allocator.Inventory {
	t.Helper()
	inv := allocator.NewInventory(c.Features, append(options, allocator.WithCELCache(c.GetCELCache()))...)
	for _, class := range c.Classes {
		require.NoError(t, inv.SetClass(class))
	}
	for _, slice := range c.Slices {
		require.NoError(t, inv.SetSlice(slice))
	}
	for _, claim := range c.AllocatedClaims {
		require.NoError(t, inv.SetClaim(claim))
	}
	return inv
}

func prepareClaims(t testing.TB, inv *allocator.Inventory, claims ...*resourceapi.ResourceClaim) *allocator.Prepared {
	t.Helper()
	prepared, err := inv.Prepare(claims)
	require.NoError(t, err)
	return prepared
}

// allocateFromInventory returns the outcome of c.ClaimsToAllocate on c.Node.
func allocateFromInventory(t testing.TB, inv *allocator.Inventory, c *dratest.Case) dratest.Outcome {
	results, err := inv.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
	return dratest.ClassifyOutcome(results, err, allocator.ErrFailedAllocationOnNode)
}

// listDeviceNames returns the names of the allocated devices.
func listDeviceNames(results ...resourceapi.AllocationResult) (names []string) {
	for _, allocation := range results {
		for _, r := range allocation.Devices.Results {
			names = append(names, r.Device)
		}
	}
	return names
}

// newAllocatedClaim returns a claim whose status has allocation.
func newAllocatedClaim(name string, allocation resourceapi.AllocationResult) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{Status: resourceapi.ResourceClaimStatus{Allocation: &allocation}}
	claim.Namespace, claim.Name = "default", name
	return claim
}

func getClaimName(claim *resourceapi.ResourceClaim) types.NamespacedName {
	return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
}

// copyCaseWithAllocations returns a copy of c with an allocated claim for each of results.
func copyCaseWithAllocations(c *dratest.Case, results []resourceapi.AllocationResult) *dratest.Case {
	next := *c
	next.AllocatedClaims = slices.Clone(c.AllocatedClaims)
	for _, result := range results {
		next.AllocatedClaims = append(next.AllocatedClaims, newAllocatedClaim(fmt.Sprint("placed-", len(next.AllocatedClaims)), result))
	}
	return &next
}

// copyCaseWithoutAllocatedClaims returns a copy of c without the allocated claims that match isReleased.
func copyCaseWithoutAllocatedClaims(c *dratest.Case, isReleased func(*resourceapi.ResourceClaim) bool) *dratest.Case {
	next := *c
	next.AllocatedClaims = slices.DeleteFunc(slices.Clone(c.AllocatedClaims), isReleased)
	return &next
}

// runForSeeds runs checkCase for defaultCount seeds, or for the range that KALLOT_SEED
// and KALLOT_CASES set. checkCase returns the kind of its case. Each of requiredKinds
// must occur, so that a test cannot pass by skipping everything.
func runForSeeds(t *testing.T, defaultCount uint64, checkCase func(t *testing.T, seed uint64) string, requiredKinds ...string) {
	firstSeed, caseCount := getUintFromEnv(t, "KALLOT_SEED", 0), getUintFromEnv(t, "KALLOT_CASES", defaultCount)
	caseCountByKind, seed := map[string]int{}, firstSeed
	defer func() {
		t.Log(caseCountByKind)
		if seed < firstSeed+caseCount {
			t.Logf("KALLOT_SEED=%d KALLOT_CASES=1", seed)
		}
	}()
	for ; seed < firstSeed+caseCount; seed++ {
		caseCountByKind[checkCase(t, seed)]++
	}
	for _, kind := range requiredKinds {
		require.True(t, caseCount < defaultCount || caseCountByKind[kind] > 0, "no case of the kind %q", kind)
	}
}

// runForValidGeneratedCases is runForSeeds for the generated cases whose slices and claims are accepted.
func runForValidGeneratedCases(t *testing.T, defaultCount uint64, checkCase func(*testing.T, *dratest.Case, *allocator.Inventory, *allocator.Prepared) string, requiredKinds ...string) {
	requestDependentCaseCount := 0
	runForSeeds(t, defaultCount, func(t *testing.T, seed uint64) string {
		c := dratest.GenerateCase(seed)
		validationInventory := allocator.NewInventory(c.Features, allocator.WithCELCache(c.GetCELCache()))
		if slices.ContainsFunc(c.Slices, func(s *resourceapi.ResourceSlice) bool { return validationInventory.SetSlice(s) != nil }) {
			return "invalid slice"
		}
		inv := newCaseInventory(t, c)
		prepared, err := inv.Prepare(c.ClaimsToAllocate)
		if err != nil {
			require.Error(t, allocateFromInventory(t, inv, c).Err)
			return "invalid claim"
		}
		if hasRequestDependentConsumption(c.Features, c.AllocatedClaims) {
			requestDependentCaseCount++
		}
		return checkCase(t, c, inv, prepared)
	}, requiredKinds...)
	requireCasesWithRequestDependentConsumption(t, requestDependentCaseCount)
}

// hasRequestDependentConsumption reports whether one of claims has consumedCounters that features apply.
func hasRequestDependentConsumption(features allocator.Features, claims []*resourceapi.ResourceClaim) bool {
	resultHasConsumedCounters := func(result resourceapi.DeviceRequestAllocationResult) bool {
		return len(dracompat.GetConsumedCounters(&result)) > 0
	}
	return dracompat.IsSharedConsumableCapacityEnabled(features) && slices.ContainsFunc(claims, func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(claim.Status.Allocation.Devices.Results, resultHasConsumedCounters)
	})
}

// requireCasesWithRequestDependentConsumption fails a default run on 1.38 if caseCount, its number of
// cases with consumedCounters, is zero.
func requireCasesWithRequestDependentConsumption(t *testing.T, caseCount int) {
	t.Log("cases with consumedCounters:", caseCount)
	if isKube138 && os.Getenv("KALLOT_CASES") == "" {
		require.Positive(t, caseCount, "no case has consumedCounters")
	}
}

// A cancelAfterCallsContext cancels itself after a number of calls of Err and Done.
type cancelAfterCallsContext struct {
	context.Context    //nolint:containedctx // It is a context.
	cancel             context.CancelFunc
	remainingCallCount atomic.Int64
}

func newCancelAfterCallsContext(t *testing.T, callCount int64) *cancelAfterCallsContext {
	ctx := new(cancelAfterCallsContext)
	ctx.Context, ctx.cancel = context.WithCancel(t.Context())
	ctx.remainingCallCount.Store(callCount)
	return ctx
}

func (c *cancelAfterCallsContext) countCallAndCancelAtLimit() {
	if c.remainingCallCount.Add(-1) < 0 {
		c.cancel()
	}
}

func (c *cancelAfterCallsContext) Err() error {
	c.countCallAndCancelAtLimit()
	return c.Context.Err()
}

func (c *cancelAfterCallsContext) Done() <-chan struct{} {
	c.countCallAndCancelAtLimit()
	return c.Context.Done()
}

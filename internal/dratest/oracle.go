package dratest

import (
	"context"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// An UpstreamComparison is how a correct outcome relates to upstream's.
type UpstreamComparison string

// The comparisons on both minors. The last two are documented deviations.
const (
	SameAsUpstream                   UpstreamComparison = "same as upstream"
	UpstreamStepLimitReached         UpstreamComparison = "upstream did not finish"
	DeviationInconsistentSliceCounts UpstreamComparison = "deviation: slices differ in resourceSliceCount"
	DeviationErrorInsteadOfPanic     UpstreamComparison = "deviation: an error where upstream panics"
)

// An OutcomeMismatchError is an outcome that neither upstream's nor a deviation explains.
type OutcomeMismatchError struct{ Expected, Actual Outcome }

// Error shows both outcomes.
func (m *OutcomeMismatchError) Error() string {
	text := fmt.Sprintf("expected %v\n  actual %v", m.Expected, m.Actual)
	if m.Expected.Kind == m.Actual.Kind {
		text += "\n" + DiffAllocations(m.Expected.Results, m.Actual.Results)
	}
	return text
}

// CheckOutcome validates actual as the outcome of c. An allocation must pass the
// verifier. Any outcome must be upstream's, after the input is rewritten to avoid
// upstream's known bugs. Otherwise the error is an allocator.Violation or a
// [*OutcomeMismatchError].
func CheckOutcome(ctx context.Context, c *Case, actual Outcome) (UpstreamComparison, error) {
	if actual.Kind == Allocated {
		if err := c.VerifyAllocation(ctx, actual.Results); err != nil {
			return "", fmt.Errorf("actual %v\n%w", actual, err)
		}
	}
	rewritten := rewriteInconsistentPoolsAsInvalid(c)
	expected, comparison := getExpectedOutcome(ctx, rewritten)
	if rewritten != c && !expected.IsEquivalent(RunUpstreamAllocator(ctx, c)) {
		comparison = DeviationInconsistentSliceCounts
	}
	switch {
	case !slices.Contains([]OutcomeKind{Allocated, NoFit, NodeError, Fatal}, actual.Kind):
		return "", &OutcomeMismatchError{expected, actual}
	case expected.Kind == StepLimitReached:
		return UpstreamStepLimitReached, nil
	}
	return checkOutcomesMatchOrKnownDeviation(ctx, rewritten, expected, comparison, actual)
}

// getExpectedOutcome returns upstream's outcome, reclassified where kallot deviates.
func getExpectedOutcome(ctx context.Context, c *Case) (Outcome, UpstreamComparison) {
	expected := RunUpstreamAllocator(ctx, c)
	if expected.Kind == Panicked {
		return Outcome{Kind: Fatal, Err: expected.Err}, DeviationErrorInsteadOfPanic
	}
	return reclassifyModeAllError(expected)
}

// checkOutcomesMatch returns comparison if the outcomes are the same, and else a
// [*OutcomeMismatchError].
func checkOutcomesMatch(expected Outcome, comparison UpstreamComparison, actual Outcome) (UpstreamComparison, error) {
	if !expected.IsEquivalent(actual) {
		return "", &OutcomeMismatchError{expected, actual}
	}
	return comparison, nil
}

// rewriteInconsistentPoolsAsInvalid returns c, or a copy in which each pool whose slices
// differ in resourceSliceCount is invalid in a way that upstream detects.
func rewriteInconsistentPoolsAsInvalid(c *Case) *Case {
	rewritten := c
	for i, slice := range c.Slices {
		count, inconsistent := int64(0), false
		for _, other := range c.Slices {
			if isSamePoolAndGeneration(slice, other) {
				count++
				inconsistent = inconsistent || other.Spec.Pool != slice.Spec.Pool
			}
		}
		if !inconsistent {
			continue
		}
		if rewritten == c {
			rewritten = c.Clone()
		}
		spec := &rewritten.Slices[i].Spec
		spec.Pool.ResourceSliceCount = count
		spec.SharedCounters = nil
		spec.Devices = []resourceapi.Device{{Name: "duplicate"}, {Name: "duplicate"}}
	}
	return rewritten
}

func isSamePoolAndGeneration(a, b *resourceapi.ResourceSlice) bool {
	return a.Spec.Driver == b.Spec.Driver && a.Spec.Pool.Name == b.Spec.Pool.Name && a.Spec.Pool.Generation == b.Spec.Pool.Generation
}

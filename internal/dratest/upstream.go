package dratest

import (
	"context"
	"errors"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/dynamic-resource-allocation/structured"
)

// maxUpstreamSteps bounds upstream's search. Unlike a deadline, it gives the same
// outcome on every machine.
const maxUpstreamSteps = 5000

var errStepLimit = errors.New("step limit reached")

// A stepLimitContext returns an error from Err after remainingSteps calls. Upstream
// calls Err once per step.
type stepLimitContext struct {
	context.Context
	remainingSteps int
}

func (s *stepLimitContext) Err() error {
	s.remainingSteps--
	if s.remainingSteps < 0 {
		return errStepLimit
	}
	return s.Context.Err()
}

var enableExperimentalAllocator = sync.OnceFunc(func() { structured.EnableAllocators("experimental") })

// disableErrorHandlers stops the conversion of slices from logging each unparsable
// version, and from sleeping for up to a millisecond after it.
var disableErrorHandlers = sync.OnceFunc(func() { utilruntime.ErrorHandlers = nil }) //nolint:reassign // The variable is the only way to configure them.

// RunUpstreamAllocator returns the outcome of upstream's allocator.
func RunUpstreamAllocator(ctx context.Context, c *Case) Outcome {
	enableExperimentalAllocator()
	return RecoverPanic(func() Outcome {
		a, err := structured.NewAllocator(ctx, structured.Features(c.Features), buildUpstreamAllocatedState(c), c.Classes, c.ConvertSlices(), c.GetCELCache())
		if err != nil {
			return Outcome{Kind: Fatal, Err: err}
		}
		limited := &stepLimitContext{context.WithoutCancel(ctx), maxUpstreamSteps}
		results, err := a.Allocate(limited, c.Node, c.ClaimsToAllocate)
		if err != nil && limited.remainingSteps < 0 {
			return Outcome{Kind: StepLimitReached}
		}
		return ClassifyOutcome(results, err, structured.ErrFailedAllocationOnNode)
	})
}

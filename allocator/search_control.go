package allocator

import (
	"context"
	"errors"
	"fmt"
)

// A searchControl counts the steps of a search, and stops it on an error, at the
// step limit, or when its context ends. Every stage shares it.
type searchControl struct {
	ctx       context.Context
	config    *engineConfig
	stopError error // why the search stopped

	stepCount, maxSteps int64
	nextLimitCheckStep  int64 // the step count at which checkLimits runs again

	// ignoresDeviceErrors makes the search skip a device that would cause an error.
	// Explain, Pack and the second search under cost limits set it, because they reach devices that
	// upstream's search does not.
	ignoresDeviceErrors bool
	// selectorResultsAcrossNodes is set by ExplainNodes, whose selectors are usually new to every pool.
	selectorResultsAcrossNodes uniformPoolSelectorCache
}

// stepsBetweenLimitChecks is about 50 µs of work.
const stepsBetweenLimitChecks = 1024

// tryConsumeSteps adds steps, and reports whether the search may continue.
func (c *searchControl) tryConsumeSteps(stepCount int) bool {
	c.stepCount += int64(stepCount)
	return c.stepCount < c.nextLimitCheckStep || c.checkLimits()
}

func (c *searchControl) checkLimits() bool {
	if c.stopError == nil && c.stepCount > c.maxSteps {
		c.stopError = fmt.Errorf("%w of %d steps", ErrSearchLimit, c.maxSteps)
	}
	if c.stopIfCancelled() || c.stopError != nil {
		return false
	}
	c.nextLimitCheckStep = min(c.stepCount+stepsBetweenLimitChecks, c.maxSteps+1)
	return true
}

// stopIfCancelled stops the search if its context is done, and reports whether it is.
func (c *searchControl) stopIfCancelled() bool {
	err := c.ctx.Err()
	if err == nil {
		return false
	}
	if cause := context.Cause(c.ctx); errors.Is(cause, err) {
		c.stopWithError(fmt.Errorf("allocation aborted: %w", cause))
	} else {
		c.stopWithError(fmt.Errorf("allocation aborted: %w: %w", err, cause))
	}
	return true
}

func (c *searchControl) stopWithError(err error) {
	c.stopError = err
	c.nextLimitCheckStep = 0
}

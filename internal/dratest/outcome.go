package dratest

import (
	"errors"
	"fmt"
	"runtime/debug"

	resourceapi "k8s.io/api/resource/v1"
)

// An OutcomeKind is how a call to Allocate ended.
type OutcomeKind string

// The kinds of outcome. A correct allocator returns one of the first four.
const (
	Allocated        OutcomeKind = "allocated"
	NoFit            OutcomeKind = "no fit"
	NodeError        OutcomeKind = "error on this node"
	Fatal            OutcomeKind = "fatal error"
	Panicked         OutcomeKind = "panic"
	StepLimitReached OutcomeKind = "unfinished"
)

// An Outcome is the classified return value of Allocate.
type Outcome struct {
	Kind    OutcomeKind
	Results []resourceapi.AllocationResult
	Err     error
}

// ClassifyOutcome returns the outcome for the return values of Allocate. errFailedOnNode
// is that allocator's ErrFailedAllocationOnNode.
func ClassifyOutcome(results []resourceapi.AllocationResult, err, errFailedOnNode error) Outcome {
	kind := Allocated
	switch {
	case errors.Is(err, errFailedOnNode):
		kind = NodeError
	case err != nil:
		kind = Fatal
	case results == nil:
		kind = NoFit
	}
	return Outcome{kind, results, err}
}

// RecoverPanic returns the result of allocate, or an outcome of kind Panicked.
func RecoverPanic(allocate func() Outcome) (outcome Outcome) {
	defer func() {
		if r := recover(); r != nil {
			outcome = Outcome{Kind: Panicked, Err: fmt.Errorf("%v\n%s", r, debug.Stack())}
		}
	}()
	return allocate()
}

// IsEquivalent reports whether two outcomes differ at most in share IDs and error wording.
func (o Outcome) IsEquivalent(other Outcome) bool {
	return o.Kind == other.Kind && areAllocationsEqual(o.Results, other.Results)
}

// String returns the kind, with the devices or the error.
func (o Outcome) String() string {
	text := string(o.Kind)
	for _, allocation := range o.Results {
		text += ";"
		for _, r := range allocation.Devices.Results {
			text += fmt.Sprintf(" %s=%s/%s/%s", r.Request, r.Driver, r.Pool, r.Device)
		}
	}
	if o.Err != nil {
		text += ": " + o.Err.Error()
	}
	return text
}

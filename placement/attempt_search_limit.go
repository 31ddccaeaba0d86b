package placement

import (
	"fmt"
	"slices"
)

// CodeSearchLimit means that a rule's search reached its limit, so it is unknown whether
// the pod fits. See [Attempt.NewSearchLimitReason].
const CodeSearchLimit = "SearchLimit"

// NewSearchLimitReason returns the Reason for a node on which the rule's search reached
// its limit. The node is not used, but the result is unknown instead of a proof that the
// pod does not fit: it never causes preemption, and is therefore Unresolvable. A
// FilterAll step that removes such a node must call it too. It is safe for concurrent use.
func (a *Attempt) NewSearchLimitReason(detail fmt.Stringer) Reason {
	a.Cluster.hasEverReachedSearchLimit.Store(true)
	return Reason{Code: CodeSearchLimit, Detail: detail, Unresolvable: true}
}

// IsUnknown reports whether r is the result of a search limit.
func (r Reason) IsUnknown() bool { return r.Code == CodeSearchLimit }

// IsUnknown reports whether a search limit left it unknown whether the pod fits. It is
// false if r is nil.
func (r *Refusal) IsUnknown() bool {
	return r != nil && (r.Reason.IsUnknown() || slices.ContainsFunc(r.Counts, func(c Count) bool { return c.Code == CodeSearchLimit }))
}

// IsUnknown reports whether some pod was not placed, and a search limit is the cause for
// every such pod that was tried. All pods may then fit, although AllPlaced is false.
func (o Outcome) IsUnknown() (unknown bool) {
	for i := range o.Results {
		if result := &o.Results[i]; result.Refusal.IsUnknown() {
			unknown = true
		} else if result.Tried() && result.Node == "" {
			return false
		}
	}
	return unknown
}

// hasUnknownFilterResult reports whether the result of Admit is unknown, or the pod is admitted and
// the result of Filter is unknown on a node that accept allows. A nil accept allows all nodes.
func (a *Attempt) hasUnknownFilterResult(accept func(*Node) bool) bool {
	if !a.Cluster.hasEverReachedSearchLimit.Load() {
		return false
	}
	if _, rejection := a.Admit(); rejection.Refused() {
		return rejection.IsUnknown()
	}
	for node := range a.Cluster.Nodes() {
		if accept != nil && !accept(node) {
			continue
		}
		if _, rejection := a.Filter(node); rejection.IsUnknown() {
			return true
		}
	}
	return false
}

// newSearchLimitRejection returns a Refusal whose result is unknown, with the given message.
func newSearchLimitRejection(message string) *Refusal {
	return &Refusal{Reason: Reason{Code: CodeSearchLimit, Detail: Text(message), Unresolvable: true}}
}

package quota

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/enum"
)

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the pod is admitted.
	Fits Code = iota
	// OverLimit means that the pod's own group would exceed its limit.
	OverLimit
	// OverProtectedMin means that the group's protected pods would exceed its min.
	OverProtectedMin
	// OverParentLimit means that an ancestor would exceed its limit.
	OverParentLimit
	// NotALeaf means that the pod names a parent group, which cannot contain pods.
	NotALeaf
	// UnknownGroup means that the pod names a quota that does not exist or is deferred.
	UnknownGroup
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:             "Fits",
	OverLimit:        "OverLimit",
	OverProtectedMin: "OverProtectedMin",
	OverParentLimit:  "OverParentLimit",
	NotALeaf:         "NotALeaf",
	UnknownGroup:     "UnknownGroup",
}

// A Source is the origin of a limit.
type Source string

// The sources of a limit.
const (
	// FromMax is the group's max.
	FromMax Source = "Max"
	// FromMin is the group's min as configured, which bounds its protected pods.
	FromMin Source = "Min"
	// FromScaledMin is a share below the group's min, because the parent's total
	// does not cover the mins of all its children.
	FromScaledMin Source = "ScaledMin"
	// FromShare is the group's min plus its share of what its siblings do not use.
	FromShare Source = "Share"
)

// Reason explains why a pod is not admitted. The zero value means that it is.
type Reason struct {
	Code Code
	// Group is the group that rejected the pod.
	Group string
	// Pods is how many pods of a gang were summed, and 0 for a single pod.
	Pods int

	// The first three entries are inline, so that a rejection allocates nothing.
	inlineExcesses    [3]Excess
	inlineExcessCount int
	overflowExcesses  []Excess
}

// An Excess is one resource for which Used plus Requested is above Limit.
// Amounts of cpu are in millicores.
type Excess struct {
	Resource               corev1.ResourceName
	Used, Requested, Limit int64
	Source                 Source
	// Min is the configured min, and ScaledMin its effective value when the parent's
	// total, Shared, was distributed.
	Min, ScaledMin, Shared int64
}

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports that preemption cannot help: it never evicts protected
// pods, and cannot admit a request above the whole limit.
func (r Reason) Unresolvable() bool {
	isRequestAboveLimit := func(e Excess) bool { return e.Requested > e.Limit }
	return r.Code == NotALeaf || r.Code == UnknownGroup || r.Code == OverProtectedMin ||
		slices.ContainsFunc(r.inlineExcesses[:r.inlineExcessCount], isRequestAboveLimit) || slices.ContainsFunc(r.overflowExcesses, isRequestAboveLimit)
}

// Exceeded returns the resources that exceed their limits, sorted by name.
func (r Reason) Exceeded() []Excess {
	return slices.Concat(r.inlineExcesses[:r.inlineExcessCount], r.overflowExcesses)
}

func (r *Reason) addExcess(spec *quotaSpec, account *resourceAccount, used int128Sum, requested, limit int64) (e *Excess) {
	if r.inlineExcessCount < len(r.inlineExcesses) {
		e = &r.inlineExcesses[r.inlineExcessCount]
		r.inlineExcessCount++
	} else {
		r.overflowExcesses = append(r.overflowExcesses, Excess{})
		e = &r.overflowExcesses[len(r.overflowExcesses)-1]
	}
	*e = Excess{Resource: spec.getDeclaredKey(account.name), Used: used.ClampToNonNegativeInt64(), Requested: requested, Limit: limit, Min: account.min, ScaledMin: account.min}
	return e
}

// String names the group, each exceeded limit, and its origin.
func (r Reason) String() string {
	subject, object := "quota", "the pod"
	if r.Pods > 1 {
		object = fmt.Sprintf("%d pods of the gang", r.Pods)
	}
	switch r.Code {
	case Fits:
		return "admitted"
	case NotALeaf:
		return fmt.Sprintf("quota %q is a parent and cannot contain pods", r.Group)
	case UnknownGroup:
		return fmt.Sprintf("quota %q, named by the label %s, does not exist or conflicts with another quota", r.Group, LabelName)
	case OverParentLimit:
		subject = "parent quota"
	case OverLimit, OverProtectedMin:
	}
	var parts []string
	for _, e := range r.Exceeded() {
		parts = append(parts, e.String())
	}
	return fmt.Sprintf("%s %q has insufficient capacity for %s: %s", subject, r.Group, object, strings.Join(parts, "; "))
}

// String gives the amounts and the origin of the limit.
func (e Excess) String() string {
	format := internResourceName(e.Resource).formatAmount
	var origin string
	switch e.Source {
	case FromMax:
		origin = "its max"
	case FromMin:
		origin = "its min, which protected pods must fit in"
	case FromScaledMin:
		origin = fmt.Sprintf("its min of %s scaled to %s, since the %s available do not cover all mins",
			format(e.Min), format(e.ScaledMin), format(e.Shared))
	case FromShare:
		origin = fmt.Sprintf("its share of the %s available, with a min of %s", format(e.Shared), format(e.Min))
	}
	return fmt.Sprintf("%s used %s + requested %s > limit %s (%s)", e.Resource, format(e.Used), format(e.Requested), format(e.Limit), origin)
}

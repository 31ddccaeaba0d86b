package gang

import (
	"fmt"

	"github.com/kallot/kallot/internal/enum"
)

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the pod is not rejected.
	Fits Code = iota
	// Undefined means that the gang has no PodGroup, and no pod that declares a
	// minimum.
	Undefined
	// GroupMismatch means that a gang of the pod's group lists a different group.
	GroupMismatch
	// TooFewMembers means that Have of the Need members exist.
	TooFewMembers
	// TooFewSlots means that the nodes have free capacity for at most Have of the
	// Need pods.
	TooFewSlots
	// TooFewResources means that less of the resource in Cause is free than spec.minResources.
	TooFewResources
	// MemberFailed means that Pod failed for Cause.
	MemberFailed
	// Untried means that the pod is schedulable and has had no scheduling cycle yet.
	Untried
	// AwaitingMembers means that the pod waits at Permit, and Have of the Need
	// members have a node.
	AwaitingMembers
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:            "Fits",
	Undefined:       "Undefined",
	GroupMismatch:   "GroupMismatch",
	TooFewMembers:   "TooFewMembers",
	TooFewSlots:     "TooFewSlots",
	TooFewResources: "TooFewResources",
	MemberFailed:    "MemberFailed",
	Untried:         "Untried",
	AwaitingMembers: "AwaitingMembers",
}

// Reason explains why a pod is not yet allowed. The zero value means that it is.
type Reason struct {
	Code Code
	// Gang is the gang that causes the rejection, which may be another gang of the
	// pod's group.
	Gang ID
	// Have and Need are the actual and the required member count. For TooFewSlots, they count the
	// free slots and the members that need one.
	Have, Need int
	// Pod is the failed member. Cause is its failure, or the insufficient resource.
	Pod, Cause string
}

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports that preempting pods cannot help.
func (r Reason) Unresolvable() bool {
	return r.Refused() && r.Code != TooFewSlots && r.Code != TooFewResources
}

// String returns a human-readable message. The wording may change.
func (r Reason) String() string {
	var text string
	switch r.Code {
	case Fits:
		return "not rejected"
	case Undefined:
		text = "no PodGroup or pod declares its minimum"
	case GroupMismatch:
		text = "it lists a different group of gangs"
	case TooFewMembers:
		text = fmt.Sprintf("%d of %d members exist", r.Have, r.Need)
	case TooFewSlots:
		text = fmt.Sprintf("the nodes have capacity for at most %d of the %d pods that must start together", r.Have, r.Need)
	case TooFewResources:
		text = "less " + r.Cause + " is free than spec.minResources requires"
	case MemberFailed:
		text = "member " + r.Pod + " failed: " + r.Cause
	case Untried:
		text = "this member has not been tried yet"
	case AwaitingMembers:
		text = fmt.Sprintf("%d of %d members have a node", r.Have, r.Need)
	default:
		text = r.Code.String()
	}
	return "gang " + r.Gang.String() + ": " + text
}

package topology

import (
	"errors"
	"fmt"
)

// ErrSearchLimit reports that the search ended at [Request].MaxBacktracks, so it is
// unknown whether the gang fits.
var ErrSearchLimit = errors.New("the topology search reached its backtrack limit, so it is unknown whether the gang fits")

// An InputError reports an invalid field of a [Group] or a [Request].
type InputError struct {
	// Group is the name of the group.
	Group string
	// Field is the name of the invalid field of the Group or Request.
	Field string
	// Detail states the value and the rule that it violates.
	Detail string
}

// Error names the group and the field.
func (e *InputError) Error() string {
	return fmt.Sprintf("group %q: %s: %s", e.Group, e.Field, e.Detail)
}

// A Reason classifies a [Rejection].
type Reason string

const (
	// InsufficientSlots means that no domain of Level has NeededSlots slots of Shape.
	InsufficientSlots Reason = "InsufficientSlots"
	// NoJointAssignment means that each shape and child group fits alone, but not all
	// of them together, or that bound members prevent the multiples.
	NoJointAssignment Reason = "NoJointAssignment"
	// BoundMembersSplit means that members are bound in BestDomain and in ConflictingDomain,
	// which are both of the required level.
	BoundMembersSplit Reason = "BoundMembersSplit"
	// TooFewMembers means that the group has fewer members or children than its minimum.
	TooFewMembers Reason = "TooFewMembers"
	// CandidatesExhausted means that [Search.Next] has returned every required domain
	// in which the gang fits.
	CandidatesExhausted Reason = "CandidatesExhausted"
)

// A Rejection is the error for a gang that does not fit.
type Rejection struct {
	Reason Reason
	// Group is the name of the group that does not fit, which may be a child.
	Group string
	// Level is the group's required level, or empty.
	Level string
	// Shape is the shape that the slot counts refer to.
	Shape string
	// NeededSlots is the number of pending members that the minimum requires.
	NeededSlots int
	// BestDomain is the eligible domain of Level with the most slots. It is the zero
	// Domain if Level is empty, or has no eligible domain.
	BestDomain Domain
	// BestDomainSlots is the number of slots of BestDomain that the multiples leave usable.
	BestDomainSlots int
	// ConflictingDomain is set for BoundMembersSplit.
	ConflictingDomain Domain
}

// Error returns one sentence of less than 1 KB. It omits Shape, which is an opaque key.
func (r *Rejection) Error() string {
	group := "group " + quoteTruncated(r.Group)
	scope := "the cluster"
	if r.Level == NodeLevel {
		scope = "one node"
	} else if r.Level != "" {
		scope = "one domain of level " + quoteTruncated(r.Level)
	}
	best := quoteTruncated(r.BestDomain.String())
	switch {
	case r.Reason == TooFewMembers:
		return group + " has fewer members than its minimum"
	case r.Reason == BoundMembersSplit:
		return fmt.Sprintf("%s requires %s, but has members bound in %s and in %s", group, scope, best, quoteTruncated(r.ConflictingDomain.String()))
	case r.Reason == CandidatesExhausted:
		return fmt.Sprintf("%s has no further assignment in %s", group, scope)
	case r.Reason == NoJointAssignment:
		return fmt.Sprintf("the members of %s do not fit together in %s", group, scope)
	case len(r.BestDomain.Path) > 0:
		return fmt.Sprintf("%s needs %d slots in %s, but the best domain, %s, has %d", group, r.NeededSlots, scope, best, r.BestDomainSlots)
	case r.Level != "":
		return fmt.Sprintf("%s needs %d slots in %s, but no domain is eligible", group, r.NeededSlots, scope)
	}
	return fmt.Sprintf("%s needs %d slots, but the cluster has %d", group, r.NeededSlots, r.BestDomainSlots)
}

// quoteTruncated quotes text, and drops its middle if the result exceeds 200 bytes.
func quoteTruncated(text string) string {
	const maxBytes = 200
	quoted := fmt.Sprintf("%q", text)
	runes := []rune(text)
	for keptCount := min(len(runes), maxBytes) / 2; len(quoted) > maxBytes; keptCount = keptCount * 3 / 4 {
		quoted = fmt.Sprintf("%q", string(runes[:keptCount])+"..."+string(runes[len(runes)-keptCount:]))
	}
	return quoted
}

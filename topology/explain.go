package topology

import "math"

func (s *Search) newRejection(g *compiledGroup, reason Reason) *Rejection {
	return &Rejection{Reason: reason, Group: g.source.Name, Level: g.source.RequiredLevel}
}

// findSlotIndependentRejection returns the first rejection that does not depend on slots, or nil.
func (s *Search) findSlotIndependentRejection() *Rejection {
	if root := s.groups[0]; root.hasTooFewMembersOrChildren {
		return s.newRejection(root, TooFewMembers)
	}
	for _, g := range s.groups {
		if g.requiredDepth == 0 || len(g.boundMemberCountsByDomain) == 0 || (g.parent != nil && (g.subtreePendingMemberCount == 0 || g.hasTooFewMembersOrChildren)) {
			continue
		}
		if domains := g.boundMemberCountsByDomain.listDomainsAtDepth(s.tree, g.requiredDepth); len(domains) > 1 {
			rejection := s.newRejection(g, BoundMembersSplit)
			rejection.BestDomain = s.tree.describeDomain(domains[0])
			rejection.ConflictingDomain = s.tree.describeDomain(domains[1])
			return rejection
		}
	}
	return nil
}

// explainRejection is called when no remaining required domain has an assignment.
func (s *Search) explainRejection() *Rejection {
	root := s.groups[0]
	if len(s.returnedRequiredDomains) > 0 {
		return s.newRejection(root, CandidatesExhausted)
	}
	return s.explainGroupRejection(root, rootID)
}

// explainGroupRejection returns InsufficientSlots for the first shape or mandatory child of g that
// does not fit in scope even alone. Otherwise it returns NoJointAssignment, with the
// counts of the shape that has the most members.
func (s *Search) explainGroupRejection(g *compiledGroup, scope domainID) *Rejection {
	domains := s.listEligibleDomains(g, g.boundMemberCountsByDomain, scope, g.requiredDepth)
	demands := s.computeMinSlotsByShape(g, placeMinimum)
	if g.parent == nil && len(g.pendingShapes) > 0 && g.minMembersToPlace == 0 {
		demands[g.pendingShapes[len(g.pendingShapes)-1].shapeIndex] = 1
		if g.countMultipleByDepth != nil {
			demands[g.pendingShapes[len(g.pendingShapes)-1].shapeIndex] = roundUpToMultipleWithOffset(1, g.boundMemberCountsByDomain[rootID], g.countMultipleByDepth[0])
		}
	}
	result := s.newRejection(g, NoJointAssignment)
	for shapeIndex, demand := range demands {
		if demand == 0 {
			continue
		}
		rejection := s.newRejectionWithBestDomain(g, domains, shapeIndex)
		rejection.NeededSlots = demand
		if rejection.BestDomainSlots < demand {
			rejection.Reason = InsufficientSlots
			return rejection
		}
		if demand > result.NeededSlots {
			result = rejection
		}
	}
	if len(domains) == 1 {
		scope = domains[0]
	}
	if g.minChildCount == len(g.placeableChildren) {
		for _, child := range g.placeableChildren {
			if rejection := s.explainGroupRejection(child, scope); rejection.Reason == InsufficientSlots {
				return rejection
			}
		}
	}
	return result
}

// newRejectionWithBestDomain returns a NoJointAssignment that names the one of domains with the most usable slots.
func (s *Search) newRejectionWithBestDomain(g *compiledGroup, domains []domainID, shapeIndex int) *Rejection {
	problem := singleShapeProblem{tree: s.tree, group: g, slots: s.slotsByShape[shapeIndex], existingMemberCounts: g.boundMemberCountsByDomain}
	if len(g.pendingShapes) == 1 {
		problem.countMultipleByDepth = g.countMultipleByDepth
	}
	rejection := s.newRejection(g, NoJointAssignment)
	rejection.Shape = s.shapes[shapeIndex]
	best := noDomain
	for _, id := range domains {
		if slots := max(problem.countPlaceableMembers(id, math.MaxInt32), 0); best == noDomain || slots > rejection.BestDomainSlots {
			best = id
			rejection.BestDomainSlots = slots
		}
	}
	rejection.BestDomain = s.tree.describeDomain(best)
	return rejection
}

package topology

import (
	"cmp"
	"slices"
)

// backtrackingSearch places a gang with several shapes or with children by depth-first search.
//
// A greedy pass backtracks over the domains of the groups, and places each shape optimally
// inside them. Where the choice of nodes can matter to a later shape or group, an
// exhaustive pass then enumerates the nodes too.
type backtrackingSearch struct {
	backtrackingState
	tree *Tree
	goal placementGoal
	// hasOneShapeWithoutCountMultiples reports one shape and no multiples, so that slots simply add up.
	hasOneShapeWithoutCountMultiples bool
	maxRequiredDepth                 int
	// canSkipExhaustivePass reports that the exhaustive pass can find nothing more.
	canSkipExhaustivePass bool
	isExhaustivePass      bool

	// remainingBacktracks is for the whole search, remainingAttemptBacktracks for the current domain.
	remainingBacktracks        int
	remainingAttemptBacktracks int
	isBacktrackLimitReached    bool
}

// continuation places the rest of the gang. If it fails, it leaves the state unchanged.
// A nil continuation has nothing to place.
type continuation func() bool

func (next continuation) placeRest() bool { return next == nil || next() }

func newBacktrackingSearch(s *Search) *backtrackingSearch {
	j := &backtrackingSearch{
		backtrackingState:                newBacktrackingState(s),
		tree:                             s.tree,
		hasOneShapeWithoutCountMultiples: len(s.shapes) == 1,
		remainingBacktracks:              cmp.Or(s.request.MaxBacktracks, DefaultMaxBacktracks),
	}
	for _, g := range s.groups {
		j.hasOneShapeWithoutCountMultiples = j.hasOneShapeWithoutCountMultiples && g.countMultipleByDepth == nil
		j.maxRequiredDepth = max(j.maxRequiredDepth, g.requiredDepth)
	}
	// If no group follows a coarser one, later groups see only the sums of each required domain.
	depths := appendLeafRequiredDepths(nil, s.groups[0], 0)
	slices.Reverse(depths)
	j.canSkipExhaustivePass = j.hasOneShapeWithoutCountMultiples && slices.IsSorted(depths)
	return j
}

// appendLeafRequiredDepths appends the finest required depth of each group with members, in the order of placement.
func appendLeafRequiredDepths(result []int, g *compiledGroup, ancestorRequiredDepth int) []int {
	depth := max(g.requiredDepth, ancestorRequiredDepth)
	if len(g.pendingShapes) > 0 {
		return append(result, depth)
	}
	for _, child := range g.placeableChildren {
		result = appendLeafRequiredDepths(result, child, depth)
	}
	return result
}

// placeGang returns noDomain if the gang fits in none of requiredDomains.
func (j *backtrackingSearch) placeGang(requiredDomains []domainID) (requiredDomain domainID, placements []groupShapeNodePlacement, err error) {
	requiredDomain = j.placeAllMembers(requiredDomains)
	placements = j.listMergedPlacements()
	isElastic := slices.ContainsFunc(j.search.groups, func(g *compiledGroup) bool {
		return !g.hasTooFewMembersOrChildren && g.countChildrenOrMembersToPlace(placeMinimum) < g.countChildrenOrMembersToPlace(placeAll)
	})
	if requiredDomain == noDomain && isElastic {
		j.isBacktrackLimitReached = false
		requiredDomain, placements = j.placeMinimumAndSurplus(requiredDomains)
	}
	switch {
	case len(placements) > 0:
		return requiredDomain, placements, nil
	case j.isBacktrackLimitReached:
		return noDomain, nil, ErrSearchLimit
	}
	return noDomain, nil, nil
}

// placeAllMembers tries the domains of each level, from the preferred to the required one.
func (j *backtrackingSearch) placeAllMembers(requiredDomains []domainID) (requiredDomain domainID) {
	root := j.search.groups[0]
	requiredDepth := j.tree.domains[requiredDomains[0]].depth
	j.goal = placeAll
	for depth := max(root.preferredDepth, requiredDepth); depth >= requiredDepth; depth-- {
		var scopes []domainID
		for _, id := range requiredDomains {
			scopes = append(scopes, j.search.listEligibleDomains(root, root.boundMemberCountsByDomain, id, depth)...)
		}
		scopes = j.filterAndSortDomains(root, scopes)
		for _, isExhaustive := range []bool{false, true} {
			for _, scope := range scopes {
				if j.tryPlaceGangInDomain(scope, isExhaustive) {
					return j.tree.findAncestorOrSelf(scope, requiredDepth)
				}
			}
		}
	}
	return noDomain
}

// placeMinimumAndSurplus places every minimum and then the surplus in each required domain, and returns the best.
func (j *backtrackingSearch) placeMinimumAndSurplus(requiredDomains []domainID) (bestDomain domainID, placements []groupShapeNodePlacement) {
	root := j.search.groups[0]
	j.goal = placeMinimum
	bestDomain = noDomain
	bestCount := 0
	for _, scope := range j.filterAndSortDomains(root, slices.Clone(requiredDomains)) {
		if !j.tryPlaceGangInDomain(scope, false) && !j.tryPlaceGangInDomain(scope, true) {
			continue
		}
		j.placeOptionalChildren(root, scope)
		j.placeSurplusMembers(root, scope)
		if count := j.countNewMembers(root); count > bestCount {
			bestDomain, bestCount = scope, count
			placements = j.listMergedPlacements()
		}
		j.undoToLogLength(0)
	}
	return bestDomain, placements
}

// tryPlaceGangInDomain places the gang in scope with one pass.
func (j *backtrackingSearch) tryPlaceGangInDomain(scope domainID, isExhaustive bool) bool {
	if isExhaustive && j.canSkipExhaustivePass {
		return false
	}
	// The extra backtracks let a leader try every node, whatever the size of the scope.
	extraBacktracks := 0
	if isExhaustive {
		extraBacktracks = len(j.tree.appendDescendantsAtDepthOrSelf(nil, scope, j.tree.getNodeDepth()))
	}
	j.isExhaustivePass = isExhaustive
	return j.runWithHalfOfRemainingBacktracks(extraBacktracks, func() bool { return j.placeChildrenOrMembers(j.search.groups[0], scope, nil) })
}

// runWithHalfOfRemainingBacktracks gives attempt half of the remaining backtracks, so that one hard domain
// does not hide the easy ones after it.
func (j *backtrackingSearch) runWithHalfOfRemainingBacktracks(extraBacktracks int, attempt func() bool) bool {
	attemptBacktrackLimit := (j.remainingBacktracks + 1) / 2
	j.remainingAttemptBacktracks = attemptBacktrackLimit + extraBacktracks
	isPlaced := attempt()
	j.remainingBacktracks -= max(attemptBacktrackLimit-j.remainingAttemptBacktracks, 0)
	return isPlaced
}

// tryConsumeBacktrack reports whether the search may try another alternative.
func (j *backtrackingSearch) tryConsumeBacktrack() bool {
	if j.remainingAttemptBacktracks == 0 {
		j.isBacktrackLimitReached = true
		return false
	}
	j.remainingAttemptBacktracks--
	return true
}

// placeGroup chooses a domain for g inside scope, and places g and then the rest.
func (j *backtrackingSearch) placeGroup(g *compiledGroup, scope domainID, next continuation) bool {
	if j.isGoalMetByBoundMembers(g) {
		return next.placeRest()
	}
	if len(g.pendingShapes) == 1 && (!j.isExhaustivePass || next == nil) {
		return j.placeSingleShapeGroup(g, scope, next)
	}
	coarsestDepth := max(g.requiredDepth, j.tree.domains[scope].depth)
	finestDepth := coarsestDepth
	if !j.isExhaustivePass {
		finestDepth = max(g.preferredDepth, coarsestDepth)
	}
	isFirst := true
	for depth := finestDepth; depth >= coarsestDepth; depth-- {
		for _, domain := range j.filterAndSortDomains(g, j.search.listEligibleDomains(g, j.boundAndPlacedMemberCountsByGroup[g.index], scope, depth)) {
			if !isFirst && !j.tryConsumeBacktrack() {
				return false
			}
			isFirst = false
			if j.placeChildrenOrMembers(g, domain, next) {
				return true
			}
		}
	}
	return false
}

// isGoalMetByBoundMembers reports whether g reaches the goal with its bound members alone.
func (j *backtrackingSearch) isGoalMetByBoundMembers(g *compiledGroup) bool {
	missingCount := g.countChildrenOrMembersToPlace(j.goal)
	for _, child := range g.placeableChildren {
		if j.isGoalMetByBoundMembers(child) {
			missingCount--
		}
	}
	return missingCount <= 0
}

func (j *backtrackingSearch) placeSingleShapeGroup(g *compiledGroup, scope domainID, next continuation) bool {
	shapeIndex := g.pendingShapes[0].shapeIndex
	domains := j.search.listEligibleDomains(g, j.boundAndPlacedMemberCountsByGroup[g.index], scope, g.requiredDepth)
	undoLogLength := len(j.undoLog)
	for isFirst := true; len(domains) > 0; isFirst = false {
		problem := j.newSingleShapeProblem(g, shapeIndex, g.countMultipleByDepth)
		count := g.countChildrenOrMembersToPlace(j.goal)
		if g.countMultipleByDepth != nil && len(g.boundMemberCountsByDomain) > 0 {
			// Completing the multiples of the bound members may take more than the minimum.
			count = max(count, min(roundUpToMultipleWithOffset(problem.getAcceptedCountRange(domains[0]).minCount, g.boundMemberCountsByDomain[rootID], g.countMultipleByDepth[0]), g.maxMembersToPlace))
		}
		best, isFound := problem.chooseDomainAndSetMemberCount(domains, count, count)
		if !isFound || (!isFirst && !j.tryConsumeBacktrack()) {
			return false
		}
		j.pushOptimalPlacements(problem, shapeIndex, best)
		if next.placeRest() {
			return true
		}
		j.undoToLogLength(undoLogLength)
		domains = slices.DeleteFunc(domains, func(id domainID) bool {
			return id == best.requiredDomain || j.areDomainsInterchangeable(g, id, best.requiredDomain)
		})
	}
	return false
}

func (j *backtrackingSearch) pushOptimalPlacements(problem *singleShapeProblem, shapeIndex int, best domainCandidate) {
	for _, entry := range problem.distributeMembers(best.enclosingDomain) {
		j.pushPlacement(groupShapeNodePlacement{problem.group, shapeIndex, entry})
	}
}

// placeChildrenOrMembers places the children or members of g in scope, which satisfies its required level.
func (j *backtrackingSearch) placeChildrenOrMembers(g *compiledGroup, scope domainID, next continuation) bool {
	if !g.hasChildren() {
		return j.chooseShapeCountsAndPlace(g, scope, nil, g.countChildrenOrMembersToPlace(j.goal), next)
	}
	children := slices.DeleteFunc(slices.Clone(g.placeableChildren), j.isGoalMetByBoundMembers)
	return j.placeChildren(children, g.countChildrenOrMembersToPlace(j.goal)-(len(g.placeableChildren)-len(children)), scope, next)
}

// placeChildren places neededChildCount of children, preferring the first.
func (j *backtrackingSearch) placeChildren(children []*compiledGroup, neededChildCount int, scope domainID, next continuation) bool {
	if neededChildCount <= 0 {
		return next.placeRest()
	}
	for i := range len(children) - neededChildCount + 1 {
		if i > 0 && !j.tryConsumeBacktrack() {
			return false
		}
		placeSiblings := next
		if neededChildCount > 1 {
			placeSiblings = func() bool { return j.placeChildren(children[i+1:], neededChildCount-1, scope, next) }
		}
		if j.placeGroup(children[i], scope, placeSiblings) {
			return true
		}
	}
	return false
}

package allocator

import (
	"cmp"
	"context"
	"slices"
	"sort"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Candidate is a victim candidate: an allocated claim that may be released.
type Candidate struct {
	Claim types.NamespacedName
	// Importance is the claim's priority. Claims with a lower one are released first.
	Importance int64
	// Leaving has the UIDs of the pods that may be evicted. It matters only for
	// a claim that is reserved for several pods, which is released only if it
	// lists all of them.
	Leaving []types.UID
}

// Victims returns candidates whose release makes the claims fit on node, in the
// order of candidates. None of them can be reprieved. The list is empty if the
// claims fit already, and ok is false if they do not fit with all candidates released.
//
// It minimizes the highest Importance among the victims, then their number, and
// then the Importance of the others. That is exact if at most twelve candidates on
// the node have at most that highest Importance. With more, the number is the best
// that several orders of reprieval give, which empty the cheapest counter sets,
// shared devices and matched groups. The search for fewer victims ends once it has
// used the step limit of one search.
func (inv *Inventory) Victims(ctx context.Context, node *v1.Node, claims *Prepared, candidates []Candidate) (chosen []Candidate, ok bool, err error) {
	simulator := &evictionSimulator{ctx: ctx, node: node, claims: claims, fork: inv.Fork()}
	defer inv.addForkStats(simulator.fork)
	if fits := simulator.fitsAfterReleasing(); fits || simulator.firstError != nil {
		return nil, fits, simulator.firstError
	}
	search := victimSearch{simulator: simulator}
	eligible := search.selectUpToSufficientImportance(simulator.listSortedCandidatesOnNode(candidates))
	if len(eligible) == 0 {
		return nil, false, simulator.firstError
	}
	search.tryReprieveOrders(eligible)
	if len(eligible) <= maxExhaustiveCandidates {
		search.searchSubsets(eligible, nil)
	}
	// The last candidates may have been reprieved without a search, and so without its errors.
	if !simulator.fitsAfterReleasing(search.bestVictims) {
		return nil, false, simulator.firstError
	}
	slices.SortFunc(search.bestVictims, func(a, b *victimCandidate) int { return a.inputIndex - b.inputIndex })
	for _, victim := range search.bestVictims {
		chosen = append(chosen, candidates[victim.inputIndex])
	}
	return chosen, true, nil
}

const (
	// maxExhaustiveCandidates is the number of candidates up to which all subsets are searched.
	maxExhaustiveCandidates = 12
	// maxGroupReprieveSteps limits tryReprievingEachGroupLast. It is enough for the GPUs or NICs of a
	// node, but not for hundreds of cores, among which the first orders do as well.
	maxGroupReprieveSteps = 1 << 15
)

// A victimSearch looks for the best set of victims. It relies on monotonicity:
// claims that fit still fit after more candidates are released.
type victimSearch struct {
	simulator   *evictionSimulator
	bestVictims []*victimCandidate // in descending order of importance
}

// isFinished reports whether to stop looking for a better set. A single victim is
// optimal, because it has the lowest sufficient importance.
func (s *victimSearch) isFinished() bool {
	return s.simulator.firstError != nil || len(s.bestVictims) == 1 || s.simulator.getStepCount() > s.simulator.fork.engine.config.maxSteps
}

// selectUpToSufficientImportance returns the candidates up to the lowest importance that is
// sufficient, or none. candidates is in descending order of importance.
func (s *victimSearch) selectUpToSufficientImportance(candidates []*victimCandidate) []*victimCandidate {
	var candidatesByImportanceCutoff [][]*victimCandidate // each includes the previous one
	for i, c := range slices.Backward(candidates) {
		if i == 0 || candidates[i-1].importance > c.importance {
			candidatesByImportanceCutoff = append(candidatesByImportanceCutoff, candidates[i:])
		}
	}
	cutoffIndex := sort.Search(len(candidatesByImportanceCutoff), func(i int) bool { return s.simulator.fitsAfterReleasing(candidatesByImportanceCutoff[i]) })
	if cutoffIndex == len(candidatesByImportanceCutoff) {
		return nil
	}
	return candidatesByImportanceCutoff[cutoffIndex]
}

// tryReprieveOrders reprieves candidates in several orders. Late candidates are the
// likely victims.
func (s *victimSearch) tryReprieveOrders(candidates []*victimCandidate) {
	s.reprieveInOrderIfSufficient(candidates)
	if s.isFinished() {
		return
	}
	byGroupCost, groups := groupCandidates(candidates)
	if !slices.Equal(byGroupCost, candidates) {
		s.reprieveInOrderIfSufficient(byGroupCost)
	}
	if !s.tryReleasingEachGroupAlone(groups) {
		s.tryReprievingEachGroupLast(byGroupCost, groups)
	}
}

// tryReleasingEachGroupAlone reports whether releasing the members of one group is sufficient.
// It tests groups in batches: if a batch is insufficient, so is each of its groups.
func (s *victimSearch) tryReleasingEachGroupAlone(groups [][]*victimCandidate) (sufficient bool) {
	batchSize, maxBatchSize := 1, len(groups)
	for len(groups) > 0 && !s.isFinished() {
		batch := groups[:min(batchSize, len(groups))]
		switch {
		case len(batch) == 1:
			sufficient = s.reprieveInOrderIfSufficient(batch[0]) || sufficient
		case s.simulator.fitsAfterReleasing(batch...):
			maxBatchSize = len(batch) / 2
			batchSize = maxBatchSize
			continue
		}
		groups = groups[len(batch):]
		batchSize = min(2*batchSize, maxBatchSize)
	}
	return sufficient
}

// tryReprievingEachGroupLast reprieves the members of each group after all other candidates.
func (s *victimSearch) tryReprievingEachGroupLast(orderedCandidates []*victimCandidate, groups [][]*victimCandidate) {
	stepLimit := s.simulator.getStepCount() + maxGroupReprieveSteps
	for _, members := range groups {
		if s.isFinished() || s.simulator.getStepCount() > stepLimit {
			return
		}
		others := slices.DeleteFunc(slices.Clone(orderedCandidates), func(c *victimCandidate) bool { return slices.Contains(members, c) })
		s.reprieveInOrderIfSufficient(append(others, members...))
	}
}

// reprieveInOrderIfSufficient reports whether releasing all orderedCandidates is sufficient. If so, it
// reprieves each candidate with which the claims still fit, and offers the others
// to recordIfBetter.
//
// The result is that of one search for each candidate. But it reprieves without a
// search while the last solution stays valid, and otherwise in growing batches.
func (s *victimSearch) reprieveInOrderIfSufficient(orderedCandidates []*victimCandidate) bool {
	if !s.simulator.fitsAfterReleasing(orderedCandidates) {
		return false
	}
	var victims []*victimCandidate
	for batchSize := 1; len(orderedCandidates) > 0; {
		if s.simulator.firstError != nil || s.bestVictims != nil && len(victims) > len(s.bestVictims) {
			return true
		}
		switch count := min(batchSize, len(orderedCandidates)); {
		case !s.simulator.mayInvalidateSolution(orderedCandidates[0]):
			orderedCandidates = orderedCandidates[1:]
		case s.simulator.fitsAfterReleasing(victims, orderedCandidates[count:]):
			orderedCandidates, batchSize = orderedCandidates[count:], 2*count
		case count == 1:
			victims, orderedCandidates = append(victims, orderedCandidates[0]), orderedCandidates[1:]
		default:
			batchSize = count / 2
		}
	}
	s.recordIfBetter(victims)
	return true
}

// recordIfBetter replaces s.bestVictims with victims if that set is smaller, or if it has the
// same size and its most important members are less important.
func (s *victimSearch) recordIfBetter(victims []*victimCandidate) {
	compareImportance := func(a, b *victimCandidate) int { return cmp.Compare(a.importance, b.importance) }
	victims = slices.SortedStableFunc(slices.Values(victims), func(a, b *victimCandidate) int { return compareImportance(b, a) })
	if s.bestVictims == nil || cmp.Or(len(victims)-len(s.bestVictims), slices.CompareFunc(victims, s.bestVictims, compareImportance)) < 0 {
		s.bestVictims = victims
	}
}

// searchSubsets tries every subset of undecidedCandidates as further victims. The claims fit
// if both undecidedCandidates and victims are released.
func (s *victimSearch) searchSubsets(undecidedCandidates, victims []*victimCandidate) {
	if len(undecidedCandidates) == 0 {
		s.recordIfBetter(victims)
		return
	}
	if s.isFinished() {
		return
	}
	if s.simulator.fitsAfterReleasing(victims, undecidedCandidates[1:]) {
		s.searchSubsets(undecidedCandidates[1:], victims)
	}
	if len(victims) < len(s.bestVictims) {
		s.searchSubsets(undecidedCandidates[1:], append(victims, undecidedCandidates[0]))
	}
}

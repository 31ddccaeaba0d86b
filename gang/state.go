package gang

import (
	"fmt"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/deadline"
	"github.com/kallot/kallot/internal/resources"
)

// ledgerState contains everything that Fork copies.
type ledgerState struct {
	owner   *cow.Owner
	members cow.SlotHashTable[memberListElement]
	gangs   cow.Map[ID, *gangState]
	groups  cow.Map[groupKey, *gangGroup]

	permitDeadlines            deadline.Queue[types.UID] // of pods waiting at Permit
	backoffDeadlinesByGroupKey deadline.Queue[string]    // of groups that aborted an attempt, by groupKey.Value

	lastSerial         uint64 // last serial number given to a member or an attempt
	capacityGeneration uint64 // counts calls of CapacityChanged
	isSynced           bool
}

func (s *ledgerState) allocateSerial() uint64 {
	s.lastSerial++
	return s.lastSerial
}

// A groupKey identifies a sorted list of gangs, and hashes in constant time.
type groupKey = unique.Handle[string]

// A gangDeclaration is the immutable Settings from one source.
type gangDeclaration struct {
	Settings
	groupKey     groupKey
	minResources resources.List
}

func newDeclaration(s *Settings) *gangDeclaration {
	var key []byte
	for _, id := range s.Group {
		key = fmt.Appendf(key, "%q/%q,", id.Namespace, id.Name) // Quoted, since a name from an annotation can contain any character.
	}
	return &gangDeclaration{Settings: *s, groupKey: unique.Make(string(key))}
}

// The sources of a gang's settings, in order of precedence.
const (
	sourceNativePodGroup = iota
	sourceSchedulerPluginsPodGroup
	sourceKoordinatorPodGroup
	sourcePods
	sourceCount
)

type gangState struct {
	owner       *cow.Owner
	id          ID
	memberLists [stageCount]memberList

	declarationsBySource              [sourceCount]*gangDeclaration
	effectiveDeclaration              *gangDeclaration // nil while the gang is undefined
	declaringMemberCount              int              // members that declare settings
	memberCountMatchingPodDeclaration int              // members whose settings equal declarationsBySource[sourcePods]

	// These fields initialize a group that is created later.
	hasGroupEverStarted      bool // a member was bound in a way that proves the group was satisfied
	oldestMemberCreationTime time.Time

	attemptSerialOfFailedMemberCount uint64
	failedMemberCount                int // members whose failedAttemptSerial is attemptSerialOfFailedMemberCount

	phaseCounts podPhaseCounts

	succeededCountByOwnerNames cow.Map[string, int] // succeeded pods, by Prepared.ownerNames
	succeededCountTowardMin    int                  // succeeded pods that count toward the minimum
}

func (g *gangState) countInStage(s memberStage) int { return g.memberLists[s].size }

func (g *gangState) countMembers() int {
	return g.countInStage(stagePending) + g.countInStage(stageWaiting) + g.countInStage(stageBinding) + g.countInStage(stageBound)
}

// countPlacedMembersTowardMin counts the members that the match policy counts. Under
// OnceSatisfied a bound member usually sets gangGroup.hasEverStarted. One that does
// not must still count, or a gang of exactly Min pods could never start.
func (g *gangState) countPlacedMembersTowardMin() int {
	n := g.countInStage(stageWaiting) + g.countInStage(stageBinding) + g.succeededCountTowardMin
	if g.effectiveDeclaration.MatchPolicy != OnlyWaiting {
		n += g.countInStage(stageBound)
	}
	return n
}

// countFailedMembers counts the members that failed in the attempt attemptSerial.
func (g *gangState) countFailedMembers(attemptSerial uint64) int {
	if g.attemptSerialOfFailedMemberCount != attemptSerial {
		return 0
	}
	return g.failedMemberCount
}

// groupCounts is the contribution of a gang to its group. The group stores the
// sum, so no decision iterates over its gangs.
type groupCounts struct {
	gangCount, gangWithMinMembersCount, gangWithMinPlacedCount, gangWithMinBoundCount int
	onceSatisfiedPolicyGangCount, onceSatisfiedPolicyOrMinPlacedGangCount             int
	memberCount, pendingPodCount, waitingPodCount                                     int
	strictWaitingPodCount, strictOnceSatisfiedPolicyWaitingPodCount                   int
}

func (g *gangState) computeCounts() groupCounts {
	minMembers := g.effectiveDeclaration.Min
	onceSatisfied := g.effectiveDeclaration.MatchPolicy == OnceSatisfied
	strict := g.effectiveDeclaration.Mode == Strict
	return groupCounts{
		gangCount:                                1,
		gangWithMinMembersCount:                  boolToInt(g.countMembers()+g.succeededCountTowardMin >= minMembers),
		gangWithMinPlacedCount:                   boolToInt(g.countPlacedMembersTowardMin() >= minMembers),
		gangWithMinBoundCount:                    boolToInt(g.countInStage(stageBound) >= minMembers),
		onceSatisfiedPolicyGangCount:             boolToInt(onceSatisfied),
		onceSatisfiedPolicyOrMinPlacedGangCount:  boolToInt(onceSatisfied || g.countPlacedMembersTowardMin() >= minMembers),
		memberCount:                              g.countMembers(),
		pendingPodCount:                          g.countInStage(stagePending),
		waitingPodCount:                          g.countInStage(stageWaiting),
		strictWaitingPodCount:                    g.countInStage(stageWaiting) * boolToInt(strict),
		strictOnceSatisfiedPolicyWaitingPodCount: g.countInStage(stageWaiting) * boolToInt(strict && onceSatisfied),
	}
}

func (t *groupCounts) addCounts(delta groupCounts, sign int) {
	t.gangCount += sign * delta.gangCount
	t.gangWithMinMembersCount += sign * delta.gangWithMinMembersCount
	t.gangWithMinPlacedCount += sign * delta.gangWithMinPlacedCount
	t.gangWithMinBoundCount += sign * delta.gangWithMinBoundCount
	t.onceSatisfiedPolicyGangCount += sign * delta.onceSatisfiedPolicyGangCount
	t.onceSatisfiedPolicyOrMinPlacedGangCount += sign * delta.onceSatisfiedPolicyOrMinPlacedGangCount
	t.memberCount += sign * delta.memberCount
	t.pendingPodCount += sign * delta.pendingPodCount
	t.waitingPodCount += sign * delta.waitingPodCount
	t.strictWaitingPodCount += sign * delta.strictWaitingPodCount
	t.strictOnceSatisfiedPolicyWaitingPodCount += sign * delta.strictOnceSatisfiedPolicyWaitingPodCount
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// A gangGroup aggregates the gangs that declare the same Settings.Group. A listed
// gang that declares another list is not counted, which keeps the gate closed.
type gangGroup struct {
	owner   *cow.Owner
	key     groupKey
	gangIDs []ID
	groupCounts

	hasEverStarted       bool      // the group has started at least once
	wasMinMemberGateOpen bool      // the gate's state at the last reconcileGroup
	queueTimestamp       time.Time // the sort key in the scheduling queue

	attemptSerial              uint64
	observedCapacityGeneration uint64 // ledgerState.capacityGeneration when the attempt began
	failedMemberCount          int    // members whose failedAttemptSerial is attemptSerial
	hasActivatedPendingMembers bool   // the pending members were activated for this attempt
	hasPassedCapacityCheck     bool   // CheckRoom passed in this attempt
	isAttemptAborted           bool
	retryAt                    time.Time
	consecutiveAbortCount      int    // consecutive aborted attempts
	latestAttemptFirstFailure  Reason // the first failure of the latest attempt that had one
}

func (group *gangGroup) hasMinMembersInAllGangs() bool {
	return group.gangWithMinMembersCount == len(group.gangIDs)
}

func (group *gangGroup) canPassPermit() bool {
	if !group.hasEverStarted {
		return group.gangWithMinPlacedCount == len(group.gangIDs)
	}
	// Gangs that ran and were deleted do not block once-satisfied ones.
	return group.onceSatisfiedPolicyOrMinPlacedGangCount == len(group.gangIDs) || group.onceSatisfiedPolicyGangCount == group.gangCount
}

// isExemptFromMinMemberGate reports whether the pods of g skip the gate and cause no rollback.
func (group *gangGroup) isExemptFromMinMemberGate(g *gangState) bool {
	return g.effectiveDeclaration.Min == 0 || group.hasEverStarted && g.effectiveDeclaration.MatchPolicy == OnceSatisfied
}

// isStrictFor reports whether a failure in g can abort the attempt of the whole
// group.
func (group *gangGroup) isStrictFor(g *gangState) bool {
	return g.effectiveDeclaration.Mode == Strict && !group.isExemptFromMinMemberGate(g)
}

// getGang returns the gang id for reading, or nil.
func (s *ledgerState) getGang(id ID) *gangState {
	g, _ := s.gangs.Get(id)
	return g
}

// getGroup returns the group of g for reading, or nil if g is undefined.
func (s *ledgerState) getGroup(g *gangState) *gangGroup {
	if g.effectiveDeclaration == nil {
		return nil
	}
	group, _ := s.groups.Get(g.effectiveDeclaration.groupKey)
	return group
}

func (s *ledgerState) getOrCreateWritableGang(id ID) *gangState {
	g := s.getGang(id)
	switch {
	case g == nil:
		g = &gangState{id: id}
	case s.owner.Owns(g.owner):
		return g
	default:
		g = new(*g)
	}
	g.owner = s.owner
	s.gangs.Set(s.owner, id, g)
	return g
}

// getOrCreateWritableGroup returns the group of g for writing, or nil if g is undefined.
func (s *ledgerState) getOrCreateWritableGroup(g *gangState) *gangGroup {
	if g.effectiveDeclaration == nil {
		return nil
	}
	group := s.getGroup(g)
	switch {
	case group == nil:
		group = &gangGroup{key: g.effectiveDeclaration.groupKey, gangIDs: g.effectiveDeclaration.Group, attemptSerial: s.allocateSerial(), observedCapacityGeneration: s.capacityGeneration}
	case s.owner.Owns(group.owner):
		return group
	default:
		group = new(*group)
	}
	group.owner = s.owner
	s.groups.Set(s.owner, group.key, group)
	return group
}

// listGangs returns the gangs that group aggregates, for reading.
func (s *ledgerState) listGangs(group *gangGroup) []*gangState {
	gangs := make([]*gangState, 0, group.gangCount)
	for _, id := range group.gangIDs {
		if g := s.getGang(id); g != nil && g.effectiveDeclaration != nil && g.effectiveDeclaration.groupKey == group.key {
			gangs = append(gangs, g)
		}
	}
	return gangs
}

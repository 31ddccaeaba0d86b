package gang

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/churn"
)

var testGangNames = []string{"a", "b", "c"}

// An eventFuzzer generates random events, and checks each result against its own
// record of the objects and of the waiting pods.
type eventFuzzer struct {
	*Ledger
	t              *testing.T
	rng            *rand.Rand
	now            time.Time
	pods           map[types.UID]*corev1.Pod
	podGroups      map[string]*PodGroup
	waitDeadlines  map[types.UID]time.Time
	isBindingByUID map[types.UID]bool
	outcomeCounts  struct{ allowedCount, rejectionCount int }
}

func newEventFuzzer(t *testing.T, seed uint64) *eventFuzzer {
	l, err := NewLedger(config.CoschedulingArgs{SkipCheckScheduleCycle: seed%3 == 0})
	require.NoError(t, err)
	l.isSynced = seed%2 == 0
	return &eventFuzzer{
		Ledger: l, t: t, rng: rand.New(rand.NewPCG(seed, 7)), now: startTime,
		pods: map[types.UID]*corev1.Pod{}, podGroups: map[string]*PodGroup{}, waitDeadlines: map[types.UID]time.Time{}, isBindingByUID: map[types.UID]bool{},
	}
}

func pickRandom[T any](rng *rand.Rand, values ...T) T { return values[rng.IntN(len(values))] }

func (w *eventFuzzer) generateSettings(gang string) (minMembers int, annotations []string) {
	groups := "[]"
	if gang != "c" && w.rng.IntN(4) > 0 {
		groups = `["ns/a","ns/b"]`
	}
	return 1 + w.rng.IntN(3), []string{
		AnnotationMode, pickRandom(w.rng, "Strict", "Strict", "NonStrict"), AnnotationGroups, groups,
		AnnotationMatchPolicy, string(pickRandom(w.rng, matchPolicies...)),
	}
}

func (w *eventFuzzer) clearWaitingAndBindingState(uid types.UID) {
	delete(w.waitDeadlines, uid)
	delete(w.isBindingByUID, uid)
}

func (w *eventFuzzer) setPod(pod *corev1.Pod) {
	if old := w.pods[pod.UID]; old == nil || pod.Spec.NodeName != "" || getGangID(old) != getGangID(pod) {
		w.clearWaitingAndBindingState(pod.UID)
	}
	w.pods[pod.UID] = pod
	w.applyActions(w.SetPod(pod))
}

func getGangID(pod *corev1.Pod) ID {
	id, _ := IDOf(pod)
	return id
}

func (w *eventFuzzer) applyRandomEvent() {
	uid, gangName := types.UID(strconv.Itoa(w.rng.IntN(14))), pickRandom(w.rng, testGangNames...)
	pod := w.pods[uid]
	_, isWaiting := w.waitDeadlines[uid]
	switch eventSelector := w.rng.IntN(40); {
	case eventSelector < 2:
		minMembers, annotations := w.generateSettings(gangName)
		w.podGroups[gangName] = newPodGroup(gangName, int32(minMembers), annotations...)
		w.applyActions(w.SetPodGroup(w.podGroups[gangName]))
	case eventSelector < 3:
		delete(w.podGroups, gangName)
		w.applyActions(w.RemovePodGroup("", newID(gangName)), nil)
	case eventSelector < 5 || pod == nil: // a new pod, an edit or a move
		if pod = newPodWithPodGroupLabel(string(uid), gangName); w.rng.IntN(2) == 0 {
			minMembers, annotations := w.generateSettings(gangName)
			pod = newPodWithGangAnnotations(string(uid), gangName, minMembers, annotations...)
		}
		w.setPod(pod)
	case eventSelector < 8:
		w.clearWaitingAndBindingState(uid)
		delete(w.pods, uid)
		w.applyActions(w.RemovePod(uid), nil)
	case eventSelector < 11:
		w.setPod(pod)
	case eventSelector < 12 || eventSelector < 24 && w.isBindingByUID[uid]:
		w.setPod(withNodeAndPhase(pod, pickRandom(w.rng, corev1.PodRunning, corev1.PodRunning, corev1.PodSucceeded)))
	case eventSelector < 14:
		w.now = w.now.Add(time.Duration(w.rng.IntN(400)) * time.Second)
		w.applyActions(w.Expire(w.now), nil)
		for uid, deadline := range w.waitDeadlines {
			require.True(w.t, deadline.After(w.now), "%s waits past its timeout", uid)
		}
	case eventSelector < 16:
		w.clearWaitingAndBindingState(uid)
		w.applyActions(w.Release(uid, "bind failed", w.now), nil)
	case pod.Spec.NodeName != "" || isWaiting || w.isBindingByUID[uid] || w.Try(uid, w.now).Refused():
	case eventSelector < 20:
		w.applyActions(w.Fail(uid, "no feasible node", w.now), nil)
	default:
		permitTimeout, actions := w.Permit(uid, w.now)
		w.waitDeadlines[uid] = w.now.Add(permitTimeout)
		w.applyActions(actions, nil)
	}
}

func (w *eventFuzzer) applyActions(actions Actions, err error) {
	require.NoError(w.t, err)
	for _, uid := range slices.Concat(actions.Reject, actions.Allow) {
		_, ok := w.waitDeadlines[uid]
		require.True(w.t, ok, "%s is not waiting", uid)
		delete(w.waitDeadlines, uid)
	}
	for _, uid := range actions.Allow {
		w.isBindingByUID[uid] = true
	}
	for _, uid := range actions.Allow {
		require.True(w.t, w.canGroupPassPermit(getGangID(w.pods[uid])), "%s is allowed before its group is ready", uid)
	}
	w.outcomeCounts.allowedCount += len(actions.Allow)
	w.outcomeCounts.rejectionCount += len(actions.Reject)
}

// recountMembers is the reference implementation of the ledger's counters.
func (w *eventFuzzer) recountMembers(id ID) (counts Info) {
	for uid, pod := range w.pods {
		_, isWaiting := w.waitDeadlines[uid]
		switch {
		case getGangID(pod) != id || pod.Status.Phase == corev1.PodSucceeded:
		case pod.Spec.NodeName != "":
			counts.Bound++
		case isWaiting || w.isBindingByUID[uid]:
			counts.Waiting++
		default:
			counts.Pending++
		}
	}
	return counts
}

// countSucceededTowardMin is the reference implementation of gangState.succeededCountTowardMin,
// for pods without owners.
func (w *eventFuzzer) countSucceededTowardMin(id ID, minMembers int) (succeededCount int) {
	for _, pod := range w.pods {
		succeededCount += boolToInt(getGangID(pod) == id && pod.Status.Phase == corev1.PodSucceeded)
	}
	if c := w.recountMembers(id); succeededCount >= minMembers && c.Bound == 0 && c.Pending+c.Waiting >= minMembers {
		return 0
	}
	return succeededCount
}

func (w *eventFuzzer) canGroupPassPermit(id ID) bool {
	queriedInfo, _ := w.Info(id)
	for _, id := range queriedInfo.Settings.Group {
		info, _ := w.Info(id)
		s, c := info.Settings, w.recountMembers(id)
		if s == nil || !slices.Equal(s.Group, queriedInfo.Settings.Group) {
			if !queriedInfo.Satisfied || queriedInfo.Settings.MatchPolicy != OnceSatisfied {
				return false
			}
		} else if w.countSucceededTowardMin(id, s.Min)+c.Waiting+c.Bound*boolToInt(s.MatchPolicy != OnlyWaiting) < s.Min && (s.MatchPolicy != OnceSatisfied || !queriedInfo.Satisfied) {
			return false
		}
	}
	return true
}

func (w *eventFuzzer) checkInvariants() {
	for _, name := range testGangNames {
		info, _ := w.Info(newID(name))
		if info.Settings != nil {
			require.Equal(w.t, w.countSucceededTowardMin(newID(name), info.Settings.Min), info.Succeeded)
		}
		info.Succeeded = 0
		info.Settings = nil
		info.Missing = 0
		info.Satisfied = false
		require.Equal(w.t, w.recountMembers(newID(name)), info, "the stages partition the members")
	}
	for uid, pod := range w.pods {
		require.Equal(w.t, pod.Spec.NodeName != "" || w.isBindingByUID[uid], !w.Why(uid).Refused(), "exactly the pods that wait have a reason")
	}
	require.Equal(w.t, len(w.waitDeadlines), w.permitDeadlines.Len())
	for _, group := range w.Ledger.groups.All() {
		var sum groupCounts
		var groupFailedCount int
		for _, g := range w.listGangs(group) {
			sum.addCounts(g.computeCounts(), 1)
			gangFailedCount := 0
			for m := range w.iterateMembers(g, stagePending) {
				gangFailedCount += boolToInt(m.failedAttemptSerial == group.attemptSerial)
			}
			require.Equal(w.t, gangFailedCount, g.countFailedMembers(group.attemptSerial))
			groupFailedCount += gangFailedCount
			if group.isStrictFor(g) && !group.hasMinMembersInAllGangs() {
				require.Zero(w.t, g.countInStage(stageWaiting), "a gated Strict gang has no waiting pod")
			}
		}
		require.Equal(w.t, sum, group.groupCounts)
		require.Equal(w.t, groupFailedCount, group.failedMemberCount)
		require.False(w.t, group.waitingPodCount > 0 && (group.isAttemptAborted || group.canPassPermit()), "an aborted or ready group has no waiting pod")
	}
}

// unifySettingsAndCompareWithRebuild gives all pods of a gang the same settings, since otherwise the
// result depends on their order, and compares the ledger with one built from the
// final objects in another order.
func (w *eventFuzzer) unifySettingsAndCompareWithRebuild() {
	uids := slices.Sorted(maps.Keys(w.pods))
	for _, uid := range uids {
		pod := w.pods[uid].DeepCopy()
		pod.ObjectMeta = newPodWithGangAnnotations(pod.Name, getGangID(pod).Name, 2).ObjectMeta
		w.setPod(pod)
		w.clearWaitingAndBindingState(uid)
		w.applyActions(w.Release(uid, "restart", w.now), nil)
	}
	rebuilt := newDefaultScheduler(w.t, 0)
	w.rng.Shuffle(len(uids), func(i, j int) { uids[i], uids[j] = uids[j], uids[i] })
	for _, uid := range uids {
		rebuilt.setPods(w.pods[uid])
	}
	for _, pg := range w.podGroups {
		rebuilt.applyActions(rebuilt.SetPodGroup(pg))
	}
	describeGang := func(l *Ledger, name string) string {
		info, ok := l.Info(newID(name))
		pg := newPodGroup(name, 2)
		pg.Status.Phase = PhaseScheduling
		return fmt.Sprint(ok, info.Settings, info.Pending, info.Waiting, info.Bound, l.Status(pg, startTime))
	}
	for _, name := range testGangNames {
		require.Equal(w.t, describeGang(rebuilt.Ledger, name), describeGang(w.Ledger, name))
	}
}

func (w *eventFuzzer) removeAll() {
	for uid := range w.pods {
		w.RemovePod(uid)
	}
	for name := range w.podGroups {
		w.RemovePodGroup("", newID(name))
	}
	requireEmpty(w.t, w.Ledger)
}

func TestInvariantsUnderRandomEvents(t *testing.T) {
	var allowedCount, rejectionCount int
	for seed := range uint64(60) {
		w := newEventFuzzer(t, seed)
		for i := range 300 {
			if i%50 == 0 { // Emptying a fork must not change its parent.
				fork := *w
				fork.Ledger = w.Fork()
				fork.removeAll()
			}
			w.applyRandomEvent()
			w.checkInvariants()
		}
		w.unifySettingsAndCompareWithRebuild()
		w.removeAll()
		allowedCount, rejectionCount = allowedCount+w.outcomeCounts.allowedCount, rejectionCount+w.outcomeCounts.rejectionCount
	}
	require.Greater(t, min(allowedCount, rejectionCount), 100, "the events reach both outcomes")
}

// Competing Strict gangs each fit alone. After any earlier failures, and in any
// order of their pods, they bind one after another without a timeout.
func TestStrictGangsMakeProgress(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 9))
		minMembers := 2 + rng.IntN(4)
		s := newScheduler(t, 0, config.CoschedulingArgs{SkipCheckScheduleCycle: seed%2 == 0})
		for _, name := range testGangNames[:2] {
			s.addGang(name, minMembers+rng.IntN(2), minMembers, AnnotationTotalNumber, strconv.Itoa(rng.IntN(12)))
		}
		for range rng.IntN(9) {
			s.schedulePods(pickRandom(rng, slices.Sorted(maps.Keys(s.pods))...))
		}
		s.freeSlots = minMembers
		for passes := 0; len(s.pods) > 0; passes++ {
			require.Less(t, passes, 12, "seed %d", seed)
			uids := slices.Sorted(maps.Keys(s.pods))
			rng.Shuffle(len(uids), func(i, j int) { uids[i], uids[j] = uids[j], uids[i] })
			for _, uid := range uids {
				if !s.waiting[uid] && s.pods[uid].Spec.NodeName == "" {
					s.schedulePods(uid)
				}
			}
			if len(s.everBoundUIDs) > 0 {
				require.Len(t, s.everBoundUIDs, minMembers)
				boundGangPrefix := s.everBoundUIDs[0][0]
				s.everBoundUIDs = nil
				s.removePods(slices.DeleteFunc(uids, func(uid types.UID) bool { return uid[0] != boundGangPrefix })...)
			}
		}
	}
}

func TestChurn(t *testing.T) {
	w, heapBefore := newEventFuzzer(t, 1), churn.MeasureLiveHeap()
	readLedger := func(callIndex int) {
		uid := types.UID(strconv.Itoa(callIndex % 14))
		w.Why(uid)
		w.Round(uid)
		w.Fork().RemovePod(uid)
	}
	for range churn.IterateEventsWithReaders(t, 5000, readLedger) {
		w.applyRandomEvent()
	}
	w.checkInvariants()
	w.unifySettingsAndCompareWithRebuild()
	w.removeAll()
	heapBefore.AssertGrowthBelow(t, 256<<10, w)
}

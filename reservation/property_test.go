package reservation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/churn"
)

func pickRandom[T any](rng *rand.Rand, values ...T) T { return values[rng.IntN(len(values))] }

const nodeAllocatableCPU = 16

// An eventFuzzer generates random events on one node, and records the objects for
// a reference implementation.
type eventFuzzer struct {
	*testLedger
	rng          *rand.Rand
	reservations map[string]*Reservation
	now          time.Time
	// generatesUncheckedEdits also edits and moves objects without the ledger's checks, so the
	// node may be overcommitted.
	generatesUncheckedEdits bool
	admittedOwnerCount      int
}

func newEventFuzzer(t *testing.T, seed uint64, generatesUncheckedEdits bool) *eventFuzzer {
	return &eventFuzzer{testLedger: newTestLedger(t, fmt.Sprint(nodeAllocatableCPU)), rng: rand.New(rand.NewPCG(seed, 5)), reservations: map[string]*Reservation{}, now: startTime, generatesUncheckedEdits: generatesUncheckedEdits}
}

func (w *eventFuzzer) generateReservation(name string) *Reservation {
	r := newReservation(name, fmt.Sprint(1+w.rng.IntN(6)), pickRandom(w.rng, setAllocateOnce, setRestricted, setRestricted, withLabel(LabelOrder, pickRandom(w.rng, "0", "1", "2"))))
	r.CreationTimestamp = metav1.NewTime(w.now)
	if w.rng.IntN(4) == 0 {
		withAnnotation(AnnotationSetAside, `{"resources":{"cpu":"1"}}`)(r)
	}
	return r
}

func (w *eventFuzzer) storeReservation(r *Reservation) {
	w.reservations[r.Name] = r
	w.setReservations(r, r)
}

func getCPURequest(spec corev1.PodSpec) int64 {
	return spec.Containers[0].Resources.Requests.Cpu().Value()
}

// A referenceEntry is the reference implementation's state of a placed
// reservation.
type referenceEntry struct {
	remainingReservedCPU, usableCPU int64
	isRestricted                    bool
}

func (w *eventFuzzer) computeReferenceState() (freeCPU int64, entries map[string]referenceEntry) {
	freeCPU, entries = nodeAllocatableCPU, map[string]referenceEntry{}
	for _, pod := range w.boundPods {
		freeCPU -= getCPURequest(pod.Spec)
	}
	for name, r := range w.reservations {
		remainingCPU, ownerCount := getCPURequest(r.Spec.Template.Spec), 0
		for _, pod := range w.boundPods {
			if strings.Contains(pod.Annotations[AnnotationAllocated], `"`+string(r.UID)+`"`) {
				remainingCPU, ownerCount = remainingCPU-getCPURequest(pod.Spec), ownerCount+1
			}
		}
		unusableCPU, isAllocateOnce := int64(len(r.Annotations)), r.Spec.AllocateOnce == nil
		if !w.generatesUncheckedEdits {
			require.False(w.t, isAllocateOnce && ownerCount > 1, "allocate-once has one owner")
			require.False(w.t, r.Spec.AllocatePolicy == Restricted && ownerCount > 0 && remainingCPU < unusableCPU, "owners stay inside")
		}
		if r.Status.NodeName == "n" && w.now.Sub(r.CreationTimestamp.Time) <= 24*time.Hour && (!isAllocateOnce || ownerCount == 0) {
			entries[name] = referenceEntry{max(remainingCPU, 0), max(remainingCPU-unusableCPU, 0), r.Spec.AllocatePolicy == Restricted}
			freeCPU -= max(remainingCPU, 0)
		}
	}
	return freeCPU, entries
}

func (w *eventFuzzer) applyRandomEvent(eventIndex int) {
	name := pickRandom(w.rng, "a", "b", "c", "d")
	switch n := w.rng.IntN(20); {
	case n < 3 && w.generatesUncheckedEdits:
		r := w.generateReservation(name)
		r.Status.NodeName = pickRandom(w.rng, "n", "n", "elsewhere")
		w.storeReservation(r)
	case n < 5 && w.reservations[name] == nil:
		w.placeReservation(name, eventIndex)
	case n < 6:
		delete(w.reservations, name)
		w.RemoveReservation(name)
	case n < 7:
		w.now = w.now.Add(time.Duration(w.rng.IntN(9)) * time.Hour)
		w.Expire(w.now)
	case n < 12 && len(w.boundPods) > 0:
		w.reassignOrRemovePod(w.rng.IntN(len(w.boundPods)), name)
	default:
		w.placePod(fmt.Sprint("p", eventIndex))
	}
	if freeCPU, _ := w.computeReferenceState(); !w.generatesUncheckedEdits {
		require.GreaterOrEqual(w.t, freeCPU, int64(0), "pods and reservations fit the node")
	}
}

func (w *eventFuzzer) placeReservation(name string, eventIndex int) {
	r := w.generateReservation(name)
	r.UID, r.Status = r.UID+"-"+newNonOwnerPod(strconv.Itoa(eventIndex), "").UID, ReservationStatus{}
	w.setReservations(r)
	p, err := w.PrepareReservation(name)
	require.NoError(w.t, err)
	freeCPU, _ := w.computeReferenceState()
	_, reason := w.Reserve(p, w.buildNode())
	require.Equal(w.t, getCPURequest(r.Spec.Template.Spec) <= freeCPU, !reason.Refused())
	r = r.DeepCopy()
	r.Status = w.Status(r, false, w.now)
	w.storeReservation(r)
}

func (w *eventFuzzer) reassignOrRemovePod(podIndex int, reservationName string) {
	pod := w.boundPods[podIndex].DeepCopy()
	if r := w.reservations[reservationName]; r != nil && w.generatesUncheckedEdits && w.rng.IntN(3) == 0 {
		w.boundPods[podIndex] = withPodAnnotation(pod, AnnotationAllocated, Choice{Name: reservationName, UID: r.UID}.Annotations()[AnnotationAllocated])
		require.NoError(w.t, w.SetPod(pod))
		return
	}
	// A controller has ended an allocate-once reservation by the time its owner leaves.
	for reservationName, r := range w.reservations {
		if w.Status(r, false, w.now).Phase == PhaseSucceeded {
			delete(w.reservations, reservationName)
			w.RemoveReservation(reservationName)
		}
	}
	w.boundPods = slices.Delete(w.boundPods, podIndex, podIndex+1)
	if w.rng.IntN(2) == 0 {
		w.RemovePod(pod.UID)
		return
	}
	pod.Status.Phase = corev1.PodSucceeded
	require.NoError(w.t, w.SetPod(pod))
}

func (w *eventFuzzer) placePod(name string) {
	cpu, podVariantIndex := 1+w.rng.Int64N(5), w.rng.IntN(3)
	pod := []*corev1.Pod{newNonOwnerPod(name, fmt.Sprint(cpu)), newOwnerPod(name, fmt.Sprint(cpu)), withRequiredReservation(newOwnerPod(name, fmt.Sprint(cpu)))}[podVariantIndex]
	freeCPU, entries := w.computeReferenceState()
	var feasibleReservationNames []string
	for name, e := range entries {
		if podVariantIndex > 0 && cpu <= freeCPU+e.usableCPU && (!e.isRestricted || cpu <= e.usableCPU) {
			feasibleReservationNames = append(feasibleReservationNames, name)
		}
	}
	p, reservedBefore := w.preparePod(pod), w.Held("n")
	choice, reason := w.Reserve(p, w.buildNode())
	require.Equal(w.t, len(feasibleReservationNames) > 0 || podVariantIndex < 2 && cpu <= freeCPU, !reason.Refused())
	require.True(w.t, slices.Contains(feasibleReservationNames, choice.Name) || len(feasibleReservationNames) == 0 && choice.Name == "", "%v among %v", choice, feasibleReservationNames)
	if choice.Name == "" {
		require.Equal(w.t, reservedBefore, w.Held("n"), "only an owner changes the reserved capacity")
	}
	w.Release(p)
	require.Equal(w.t, reservedBefore, w.Held("n"), "Release undoes Reserve")
	if !reason.Refused() {
		w.reserveAndBindPod(pod)
		w.admittedOwnerCount += min(len(feasibleReservationNames), 1)
	}
}

func (w *eventFuzzer) requireMatchesRebuiltLedger() {
	rebuiltLedger := newTestLedger(w.t, "")
	events := []func(){func() { rebuiltLedger.Expire(w.now) }}
	for _, pod := range w.boundPods {
		events = append(events, func() { require.NoError(w.t, rebuiltLedger.SetPod(pod)) })
	}
	for _, name := range slices.Sorted(maps.Keys(w.reservations)) {
		events = append(events, func() { rebuiltLedger.setReservations(w.reservations[name]) })
	}
	events = append(events, events...)
	w.rng.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
	for _, event := range events {
		event()
	}
	require.Equal(w.t, rebuiltLedger.Held("n"), w.Held("n"))
	require.Equal(w.t, rebuiltLedger.Held("elsewhere"), w.Held("elsewhere"))
	require.Equal(w.t, rebuiltLedger.Pending(), w.Pending())
	for _, r := range w.reservations {
		require.Equal(w.t, rebuiltLedger.Status(r, false, w.now), w.Status(r, false, w.now))
	}
}

func (w *eventFuzzer) removeAllAndRequireEmpty(l *Ledger) {
	for _, pod := range w.boundPods {
		l.RemovePod(pod.UID)
	}
	for name := range w.reservations {
		l.RemoveReservation(name)
	}
	requireEmptyLedger(w.t, l)
}

func TestInvariantsUnderRandomEvents(t *testing.T) {
	admittedOwnerCount := 0
	for seed := range uint64(60) {
		w := newEventFuzzer(t, seed, seed%2 == 0)
		for i := range 200 {
			w.applyRandomEvent(i)
			if i%20 == 0 {
				w.removeAllAndRequireEmpty(w.Fork())
				w.requireMatchesRebuiltLedger()
			}
		}
		w.removeAllAndRequireEmpty(w.Ledger)
		admittedOwnerCount += w.admittedOwnerCount
	}
	require.Greater(t, admittedOwnerCount, 300, "the events reach the reservations")
}

func TestOwnerIndexMatchesLinearScan(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(1, 1)), newTestLedger(t, "")
	pickRandomName := func() string { return pickRandom(rng, "x", "y", "z") }
	pickRandomNameOrEmpty := func() string { return pickRandom(rng, "", "", "", pickRandomName()) }
	for i := range 300 {
		r := newReservation(strconv.Itoa(i), "1")
		r.Spec.Owners = nil
		for range 1 + rng.IntN(2) {
			requirement := metav1.LabelSelectorRequirement{Key: pickRandomName(), Operator: pickRandom[metav1.LabelSelectorOperator](rng, "In", "NotIn", "Exists", "DoesNotExist")}
			if strings.HasSuffix(string(requirement.Operator), "In") {
				requirement.Values = []string{pickRandomName(), pickRandomName()}
			}
			r.Spec.Owners = append(r.Spec.Owners, Owner{
				Object:        pickRandom(rng, nil, &corev1.ObjectReference{Name: pickRandomNameOrEmpty(), Namespace: pickRandomNameOrEmpty(), UID: newNonOwnerPod(pickRandomNameOrEmpty(), "").UID}),
				Controller:    pickRandom(rng, nil, &ControllerReference{Kind: pickRandomNameOrEmpty(), Name: pickRandomNameOrEmpty(), UID: pickRandomNameOrEmpty(), Namespace: pickRandomNameOrEmpty()}),
				LabelSelector: pickRandom(rng, nil, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{requirement}}),
			})
		}
		c.setReservations(r)
	}
	for range 200 {
		pod := newNonOwnerPod(pickRandomName(), "1")
		pod.Name = pickRandomName()
		pod.Namespace = pickRandomName()
		pod.Labels = map[string]string{pickRandomName(): pickRandomName(), pickRandomName(): pickRandomName()}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: pickRandomName(), Name: pickRandomName(), UID: newNonOwnerPod(pickRandomName(), "").UID}}[:rng.IntN(2)]
		var expected []*reservationSpec
		for _, e := range c.entriesByName.All() {
			if e.isOwnedBy(pod) {
				expected = append(expected, e.reservationSpec)
			}
		}
		actual := c.preparePod(pod).matchesByNode["n"]
		require.Len(t, actual, len(expected))
		require.False(t, slices.ContainsFunc(expected, func(t *reservationSpec) bool { return !slices.Contains(actual, t) }))
	}
}

func TestSharedLabelDoesNotAddCandidates(t *testing.T) {
	c := newTestLedger(t, "")
	for i := range 100 {
		c.setReservations(newReservation(strconv.Itoa(i), "1", func(r *Reservation) {
			r.Spec.Owners[0].LabelSelector.MatchLabels = map[string]string{"team": "a", "zjob": r.Name}
		}))
	}
	require.LessOrEqual(t, len(c.ownerIndex.findCandidateReservationNames(newOwnerPod("p", "1"))), 1)
}

func TestChurn(t *testing.T) {
	heapBefore, w := churn.MeasureLiveHeap(), newEventFuzzer(t, 1, true)
	node, pod := w.buildNode(), newOwnerPod("reader", "1")
	readLedger := func(int) {
		if p, err := w.Prepare(pod); assert.NoError(t, err) && !w.Filter(p, node).Refused() {
			w.Fork().Reserve(p, node)
		}
	}
	for event := range churn.IterateEventsWithReaders(t, 3000, readLedger) {
		w.applyRandomEvent(event)
	}
	w.requireMatchesRebuiltLedger()
	w.removeAllAndRequireEmpty(w.Ledger)
	heapBefore.AssertGrowthBelow(t, 256<<10, w)
}

package reservation

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestExpiry(t *testing.T) {
	const unset, never = -1, 1000 * time.Hour
	for _, row := range []struct{ ttl, expires, expectedLifetime time.Duration }{
		{time.Hour, unset, time.Hour},
		{0, -time.Hour, never},
		{2 * time.Hour, 30 * time.Minute, 30 * time.Minute},
		{time.Hour, 72 * time.Hour, time.Hour},
		{unset, unset, 24 * time.Hour},
		{unset, 72 * time.Hour, 72 * time.Hour},
		{24 * time.Hour, 72 * time.Hour, 72 * time.Hour},
	} {
		for _, option := range []reservationOption{setAllocateOnce, setPending} {
			r := newReservation("r", "4", option)
			if row.ttl != unset {
				r.Spec.TTL = &metav1.Duration{Duration: row.ttl}
			}
			if row.expires != unset {
				r.Spec.Expires = new(metav1.NewTime(startTime.Add(row.expires)))
			}
			warnings, _ := Validate(r)
			require.Equal(t, row.ttl != unset && row.expires != unset, len(warnings) == 1)

			c, timeAfterExpiry := newTestLedger(t, "8", r), startTime.Add(row.expectedLifetime+1)
			require.Empty(t, c.Expire(startTime.Add(row.expectedLifetime)), row)
			require.Equal(t, row.expectedLifetime != never, len(c.Expire(timeAfterExpiry)) == 1, row)
			c.setReservations(r) // A late duplicate does not revive it.
			require.Equal(t, row.expectedLifetime != never, len(c.Held("n"))+len(c.Pending()) == 0, row)
			require.Equal(t, row.expectedLifetime != never, c.Status(r, false, timeAfterExpiry).Phase == PhaseFailed, row)
		}
	}
}

func TestReservationLifecycle(t *testing.T) {
	r := newReservation("r", "4", setPending)
	c := newTestLedger(t, "6", r, newReservation("competitor", "4", setPending))
	p, err := c.PrepareReservation("r")
	require.NoError(t, err)
	competitor, err := c.PrepareReservation("competitor")
	require.NoError(t, err)

	c.Reserve(competitor, c.buildNode())
	_, reason := c.Reserve(p, c.buildNode())
	require.Equal(t, Reserved, reason.Code)
	c.RemoveReservation("competitor") // koordinator#1356: deleted while it waits.
	_, reason = c.Reserve(competitor, c.buildNode())
	require.Equal(t, NotPending, reason.Code)

	c.Reserve(p, c.buildNode())
	c.Release(p)
	require.Len(t, c.Pending(), 1)
	c.Reserve(p, c.buildNode())
	c.setReservations(r)
	c.requireNonOwnerCPULimit("2", "3")
	c.requireChosenReservation("NoCandidate", withRequiredReservation(newOwnerPod("p", "1")))

	r = r.DeepCopy()
	r.Status.SetUnschedulable("earlier", startTime)
	r.Status = c.Status(r, false, startTime)
	require.Equal(t, PhaseAvailable, r.Status.Phase)
	require.Empty(t, r.Status.Conditions[0].Message)
	r.Spec.Template.Spec.Containers[0].Resources.Requests = parseResources("6")
	c.setReservations(r)
	c.Release(p)
	c.requireNonOwnerCPULimit("2", "3") // The size is frozen, and what was observed stays.
	c.requireChosenReservation("r", newOwnerPod("p", "1"))
	require.Equal(t, r.Status, c.Status(r, false, startTime.Add(time.Minute)))

	ended := r.DeepCopy()
	ended.Status = c.Status(r, true, startTime.Add(time.Hour))
	require.Equal(t, "Expired", ended.Status.Conditions[1].Reason)
	require.False(t, c.IsGarbage(r, true, startTime))
	require.True(t, c.IsGarbage(ended, true, startTime.Add(time.Hour)))
	require.False(t, c.IsGarbage(ended, false, startTime.Add(25*time.Hour)))
	require.True(t, c.IsGarbage(ended, false, startTime.Add(25*time.Hour+1)))
}

// koordinator#1741 and #2673.
func TestFailedBinds(t *testing.T) {
	c := newTestLedger(t, "4", newReservation("r", "4", setRestricted))
	c.Reserve(c.preparePod(newOwnerPod("deleted", "4")), c.buildNode())
	c.RemovePod("deleted")
	c.requireChosenReservation("r", newOwnerPod("p", "4"))

	p := c.preparePod(newOwnerPod("p", "2"))
	pod := c.reserveAndBindPod(newOwnerPod("p", "2"))
	c.Release(p) // The bind was reported to have failed.
	require.NoError(t, c.SetPod(pod))
	require.Equal(t, "2", new(c.Held("n")["cpu"]).String())
}

func TestPreemption(t *testing.T) {
	c := newTestLedger(t, "8", newReservation("r", "8", setRestricted))
	v1, v2 := c.reserveAndBindPod(withPriority(newOwnerPod("v1", "4"), 1)), c.reserveAndBindPod(withPriority(newOwnerPod("v2", "4"), 2))
	owner := c.preparePod(withPriority(newOwnerPod("p", "4"), 9))
	require.Equal(t, []string{"v1"}, c.listVictimNames(owner))
	require.Empty(t, c.listVictimNames(c.preparePod(withPriority(newNonOwnerPod("p", "4"), 9))), "koordinator#1187 and #1405")
	require.Empty(t, c.listVictimNames(c.preparePod(withPriority(newOwnerPod("p", "4"), 1))))
	v1.Labels["budget"] = "spent"
	require.Equal(t, []string{"v2"}, c.listVictimNames(owner))
	v2.Labels[LabelDisablePreemptible] = "true"
	require.Equal(t, []string{"v1"}, c.listVictimNames(owner))
	require.Equal(t, []int{50, 100, 500}, []int{c.CandidateNodes(50), c.CandidateNodes(900), c.CandidateNodes(5000)})
	*c.args.EnablePreemption = false
	require.Empty(t, c.listVictimNames(owner))

	c = newTestLedger(t, "8", newReservation("low", "4", withLabel(LabelPriority, "5")), newReservation("new", "8", setPending))
	c.reserveAndBindPod(withPriority(newNonOwnerPod("high", "4"), math.MaxInt32-1))
	p, err := c.PrepareReservation("new")
	require.NoError(t, err)
	require.Equal(t, []string{"high", "low"}, c.listVictimNames(p))
	c.requireChosenReservation("Reserved", newNonOwnerPod("p", "1"))
}

func TestInvalidInputIsRejected(t *testing.T) {
	c := newTestLedger(t, "8", newReservation("r", "4"))
	for expected, edit := range map[string]reservationOption{
		"spec.template: Required":   func(r *Reservation) { r.Spec.Template = nil },
		"spec.allocatePolicy":       func(r *Reservation) { r.Spec.AllocatePolicy = "restricted" },
		"spec.ttl":                  func(r *Reservation) { r.Spec.TTL = &metav1.Duration{Duration: -1} },
		"status.phase":              func(r *Reservation) { r.Status.Phase = "Ready" },
		"must not be negative":      func(r *Reservation) { r.Spec.Template.Spec.Overhead = parseResources("-1") },
		"status.allocatable":        func(r *Reservation) { r.Status.Allocatable = parseResources("1e30") },
		"metadata.uid":              func(r *Reservation) { r.Name = "duplicate" },
		AnnotationRestrictedOptions: withAnnotation(AnnotationRestrictedOptions, `["cpu"]`),
		AnnotationSetAside:          withAnnotation(AnnotationSetAside, `{"reservedCPUs":"0-99999999999"}`),
	} {
		require.ErrorContains(t, c.SetReservation(newReservation("r", "1", edit)), expected)
	}
	for _, key := range []string{AnnotationAffinity, AnnotationExactMatch} {
		_, err := c.Prepare(withPodAnnotation(newOwnerPod("p", "1"), key, "{"))
		require.ErrorContains(t, err, `pod "ns/p": metadata.annotations[`+key)
	}
	pod := withPodAnnotation(newOwnerPod("p", "1"), AnnotationAllocated, "{")
	pod.Spec.NodeName = "n"
	require.ErrorContains(t, c.SetPod(pod), AnnotationAllocated)
	c.requireNonOwnerCPULimit("4", "5")
}

func FuzzAnnotations(f *testing.F) {
	f.Add(`{"name":"r"}`)
	f.Add(`{"resources":{"cpu":"1"},"reservedCPUs":"0-1"}`)
	f.Add(`{"resources":["cpu"],"resourceNames":["cpu"],"uid":"uid-r"}`)
	f.Add(`{"requiredDuringSchedulingIgnoredDuringExecution":{"reservationSelectorTerms":[{"matchExpressions":[{"key":"a","operator":"Gt"}]}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		c := newTestLedger(t, "8", newReservation("r", "4"))
		for _, key := range []string{AnnotationRestrictedOptions, AnnotationSetAside} {
			_ = c.SetReservation(newReservation("r", "4", setRestricted, withAnnotation(key, text)))
			c.requireNonOwnerCPULimit("4", "5")
		}
		for _, key := range []string{AnnotationAffinity, AnnotationExactMatch, AnnotationAllocated} {
			pod := withPodAnnotation(newNonOwnerPod("p", "5"), key, text)
			if p, err := c.Prepare(pod); err == nil {
				require.True(t, c.Filter(p, c.buildNode()).Refused(), "no annotation makes a pod an owner")
			}
			pod.Spec.NodeName, pod.Status.Phase = "n", corev1.PodRunning
			_ = c.SetPod(pod)
			c.RemovePod("p")
		}
		c.RemoveReservation("r")
		requireEmptyLedger(t, c.Ledger)
	})
}

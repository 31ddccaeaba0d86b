package reservation

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/resources"
)

// Status returns the desired status of r, which must have been set. isNodeDeleted
// reports that status.nodeName no longer exists, which fails the reservation. It
// is idempotent: with the result as r.Status, it returns the same status.
func (l *Ledger) Status(r *Reservation, isNodeDeleted bool, now time.Time) ReservationStatus {
	return l.ComputeStatus(r, ExternalState{IsNodeDeleted: isNodeDeleted}, now)
}

// An ExternalState is the state outside the ledger that a reservation's status depends on.
type ExternalState struct {
	// IsNodeDeleted reports that status.nodeName no longer exists.
	IsNodeDeleted bool
	// DeviceError is why the DRA devices of the placed reservation are not reserved, or nil.
	DeviceError error
}

// ComputeStatus is [Ledger.Status] for a caller that also reserves DRA devices. The phase is
// Waiting instead of Available for as long as observed.DeviceError is set.
func (l *Ledger) ComputeStatus(r *Reservation, observed ExternalState, now time.Time) ReservationStatus {
	l.mu.RLock()
	defer l.mu.RUnlock()
	status, e := *r.Status.DeepCopy(), l.getEntry(r.Name)
	if isTerminal(r) || e == nil || e.id != newReservationID(r.Name, r.UID) {
		return status
	}
	if e.node != "" {
		status.NodeName, status.Allocatable = e.node, e.listResourceSizes().ToResourceList()
		status.CurrentOwners, status.Allocated = l.getBoundOwnersAndAllocatedResources(e)
		status.setCondition(ConditionScheduled, corev1.ConditionTrue, "Scheduled", now)
	}
	switch {
	case e.allocateOnce && len(status.CurrentOwners) > 0:
		status.Phase = PhaseSucceeded
		status.setCondition(ConditionReady, corev1.ConditionFalse, "Succeeded", now)
	case e.isExpired || isPast(e.expirationTime, now) || observed.IsNodeDeleted && e.node != "":
		status.Phase = PhaseFailed
		status.setCondition(ConditionReady, corev1.ConditionFalse, "Expired", now)
	case e.node == "":
		status.Phase = PhasePending
	case status.Phase == PhaseWaiting && !status.isWaitingForDevices(): // Another controller has set the phase.
	case observed.DeviceError != nil:
		status.Phase = PhaseWaiting
		status.setCondition(ConditionReady, corev1.ConditionFalse, ReasonDevicesUnavailable, now).Message = observed.DeviceError.Error()
	default:
		status.Phase = PhaseAvailable
		status.setCondition(ConditionReady, corev1.ConditionTrue, "Available", now)
	}
	return status
}

func (s *ReservationStatus) isWaitingForDevices() bool {
	return s.Phase == PhaseWaiting && slices.ContainsFunc(s.Conditions, func(c Condition) bool {
		return c.Type == ConditionReady && c.Reason == ReasonDevicesUnavailable
	})
}

func (t *reservationSpec) listResourceSizes() (sizes resources.List) {
	for _, reserved := range t.resources {
		sizes = append(sizes, resources.Entry{Name: reserved.name, Amount: reserved.size})
	}
	if t.maxOwnerPods != math.MaxInt64 {
		sizes = append(sizes, resources.Entry{Name: corev1.ResourcePods, Amount: t.maxOwnerPods})
	}
	return sizes
}

func (s *ledgerState) getBoundOwnersAndAllocatedResources(e *reservationEntry) (owners []corev1.ObjectReference, allocated corev1.ResourceList) {
	usage, _ := s.reservationUsages.Get(reservationUsageKey{e.id, e.node})
	boundRequestTotals := usage.requests
	for _, podRecord := range usage.pods.All() {
		if podRecord.isAssumed {
			boundRequestTotals = boundRequestTotals.copyWithAmountsAdded(podRecord.requests, -1)
		} else {
			owners = append(owners, podRecord.pod)
		}
	}
	if owners == nil {
		return nil, nil
	}
	slices.SortFunc(owners, func(a, b corev1.ObjectReference) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
	var allocatedAmounts resources.List
	for _, reserved := range e.resources {
		if amount := boundRequestTotals.getAmount(reserved.name); reserved.countsTowardRestrictedLimitAndStatus && amount > 0 {
			allocatedAmounts = append(allocatedAmounts, resources.Entry{Name: reserved.name, Amount: amount})
		}
	}
	return owners, allocatedAmounts.ToResourceList()
}

// SetUnschedulable records why a pending reservation found no node.
func (s *ReservationStatus) SetUnschedulable(message string, now time.Time) {
	s.setCondition(ConditionScheduled, corev1.ConditionFalse, "Unschedulable", now).Message = message
}

func (s *ReservationStatus) setCondition(conditionType string, status corev1.ConditionStatus, reason string, now time.Time) *Condition {
	i := slices.IndexFunc(s.Conditions, func(c Condition) bool { return c.Type == conditionType })
	if i < 0 {
		i, s.Conditions = len(s.Conditions), append(s.Conditions, Condition{})
	}
	c := &s.Conditions[i]
	if c.Status != status || c.Reason != reason {
		*c = Condition{Type: conditionType, Status: status, Reason: reason, LastProbeTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now)}
	}
	return c
}

// IsGarbage reports whether r should be deleted: it has ended, and either
// isNodeDeleted is set or it ended more than gcDurationSeconds before now.
func (l *Ledger) IsGarbage(r *Reservation, isNodeDeleted bool, now time.Time) bool {
	if l.args.DisableGarbageCollection || !isTerminal(r) {
		return false
	}
	endTime := r.CreationTimestamp.Time
	for _, c := range r.Status.Conditions {
		if c.LastTransitionTime.After(endTime) {
			endTime = c.LastTransitionTime.Time
		}
	}
	return isNodeDeleted && r.Status.NodeName != "" || now.Sub(endTime) > time.Duration(l.args.GCDurationSeconds)*time.Second
}

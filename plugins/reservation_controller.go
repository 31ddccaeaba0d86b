package plugins

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// reservationRule is the interface of the Reservation rule that a live scheduler uses.
type reservationRule interface {
	ReservationLedger() *reservation.Ledger
}

// A reservationController places Reservations, updates their status and garbage-collects
// them. The ledger has its own mutex.
type reservationController struct {
	set    *Set
	ledger *reservation.Ledger
	// rejectionMessageByReservationName has the messages of the last placement, by reservation name. The live
	// cluster's mutex guards it.
	rejectionMessageByReservationName map[string]string
}

func startReservationController(ctx context.Context, s *Set, r *enabledRule) {
	liveRule, ok := placement.RuleOf[reservationRule](s.lockCluster())
	s.unlockCluster()
	if !ok {
		return
	}
	controller := &reservationController{set: s, ledger: liveRule.ReservationLedger()}
	writer := startStatusWriter(ctx, r.firstWatchCache, r.getControllerWorkerCount(), controller.computeUpdate)
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		hasRejections := controller.placePendingReservations(ctx)
		writer.enqueueOutdatedObjects()
		if hasRejections {
			controller.preemptForReservations(ctx)
		}
	}, statusSyncPeriod)
}

// isOtherSchedulerReservation reports whether another scheduler places r and writes its status:
// spec.template.spec.schedulerName is set, and is neither the default scheduler nor a
// profile of s.
func (s *Set) isOtherSchedulerReservation(r *reservation.Reservation) bool {
	if r.Spec.Template == nil {
		return false
	}
	name := r.Spec.Template.Spec.SchedulerName
	return name != "" && name != corev1.DefaultSchedulerName && s.profilesByName[name] == nil
}

// isInactiveReservationOfOtherScheduler reports whether obj is another scheduler's reservation that
// reserves nothing. It must not enter the cluster, whose pending reservations are all placed.
func (s *Set) isInactiveReservationOfOtherScheduler(obj apiObject) bool {
	r, ok := obj.(*reservation.Reservation)
	if !ok || !s.isOtherSchedulerReservation(r) {
		return false
	}
	return r.Status.NodeName == "" || r.Status.Phase != reservation.PhaseAvailable && r.Status.Phase != reservation.PhaseWaiting
}

// placePendingReservations assigns nodes to the pending reservations, and reports whether
// any was rejected. The resources are reserved immediately, before the status is stored.
func (r *reservationController) placePendingReservations(ctx context.Context) (hasRejections bool) {
	if len(r.ledger.Pending()) == 0 {
		return false
	}
	live := r.set.lockCluster()
	defer r.set.unlockCluster()
	r.rejectionMessageByReservationName = map[string]string{}
	for _, result := range placement.NewSimulator(live).Place(ctx, nil, placement.Options{NoHints: true}).Results {
		if result.Err != nil {
			r.rejectionMessageByReservationName[result.Pod.Name] = result.Err.Error()
		} else if result.Refusal != nil {
			r.rejectionMessageByReservationName[result.Pod.Name] = result.Refusal.String()
		}
	}
	return len(r.rejectionMessageByReservationName) > 0
}

// preemptForReservations evicts pods for pending reservations. The rule selects no victims
// unless enablePreemption is true.
func (r *reservationController) preemptForReservations(ctx context.Context) {
	if r.ledger.CandidateNodes(1) == 0 {
		return
	}
	isTerminating := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
	fork := r.set.forkCluster()
	for _, result := range placement.NewSimulator(fork.Fork()).Place(ctx, nil, placement.Options{NoHints: true, Preempt: true}).Results {
		if slices.ContainsFunc(result.Victims, isTerminating) {
			continue
		}
		var evictions []podEviction
		for _, victim := range result.Victims {
			if cause := newReservationPreemptionCause(result.Pod.Name); !r.set.requeueAssumedPod(victim, cause) {
				evictions = append(evictions, podEviction{victim, cause})
			}
		}
		logWriteError(ctx, r.set.evictPodsIfBudgetsAllow(ctx, evictions, fork), "Cannot preempt pods for a reservation", result.Pod)
	}
}

// computeUpdate returns an empty update for another scheduler's reservation. If the ledger lacks
// this version of stored, the update at most reports a validation error.
func (r *reservationController) computeUpdate(stored *reservation.Reservation) (update objectUpdate[reservation.ReservationStatus]) {
	if r.set.isOtherSchedulerReservation(stored) {
		return update
	}
	live, now := r.set.lockCluster(), time.Now()
	defer r.set.unlockCluster()
	ledgerReservation := r.ledger.Get(stored.Name)
	if ledgerReservation == nil || ledgerReservation.ResourceVersion != stored.ResourceVersion {
		// The ledger rejects an invalid reservation. Report the error in its status.
		status := *stored.Status.DeepCopy()
		if _, err := reservation.Validate(stored); err != nil && status.NodeName == "" {
			status.SetUnschedulable(err.Error(), now)
		}
		return newStatusUpdate(stored.Status, status)
	}
	nodeDeleted := ledgerReservation.Status.NodeName != "" && live.Node(ledgerReservation.Status.NodeName) == nil
	if r.ledger.IsGarbage(stored, nodeDeleted, now) {
		update.Delete = true
		return update
	}
	observed := reservation.ExternalState{IsNodeDeleted: nodeDeleted, DeviceError: getReservationDeviceError(live, stored.Name)}
	status := r.ledger.ComputeStatus(ledgerReservation, observed, now)
	if rejection := r.rejectionMessageByReservationName[stored.Name]; rejection != "" && status.Phase == reservation.PhasePending {
		status.SetUnschedulable(rejection, now)
	}
	return newStatusUpdate(stored.Status, status)
}

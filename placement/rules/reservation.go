package rules

import (
	"context"
	"errors"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// reservationRule adapts package reservation. NodeResourcesFit counts only pods, and
// this rule adds the reserved resources.
type reservationRule struct {
	ledger              *reservation.Ledger
	isPreemptionEnabled bool
	claimsRule          placement.Dependency[*claimsRule]
}

var _ interface {
	placement.Observer
	placement.Clock
	placement.Proposer
} = (*reservationRule)(nil)

func newReservationRule(setup placement.Setup) (placement.Rule, error) {
	var args config.ReservationArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	args.Default()
	ledger, err := reservation.NewLedger(args)
	claims, claimsErr := placement.NewDependency[*claimsRule](setup, dynamicResourcesName)
	return &reservationRule{ledger: ledger, isPreemptionEnabled: *args.EnablePreemption, claimsRule: claims}, errors.Join(err, claimsErr)
}

// ReservationLedger returns the ledger, with which a live scheduler reports status and
// deletes expired reservations.
func (r *reservationRule) ReservationLedger() *reservation.Ledger { return r.ledger }

func (r *reservationRule) Fork() placement.Rule {
	return &reservationRule{r.ledger.Fork(), r.isPreemptionEnabled, r.claimsRule}
}

func (r *reservationRule) Set(_ *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return r.ledger.SetPod(obj)
	case *reservation.Reservation:
		return r.ledger.SetReservation(obj)
	}
	return nil
}

func (r *reservationRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	case *reservation.Reservation:
		r.ledger.RemoveReservation(obj.Name)
	}
}

func (r *reservationRule) Advance(_ *placement.Cluster, now time.Time) { r.ledger.Expire(now) }

func (r *reservationRule) StandIns(*placement.Cluster) (pods []*corev1.Pod) {
	for _, pending := range r.ledger.Pending() {
		pods = append(pods, reservation.PodFor(pending))
	}
	return pods
}

func (r *reservationRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	pod := a.Pod.Object
	_, requiresReservation := pod.Annotations[reservation.AnnotationAffinity]
	hasStaleAllocationAnnotation := pod.Annotations[reservation.AnnotationAllocated] != ""
	if !requiresReservation && !hasStaleAllocationAnnotation && r.ledger.Len() == 0 {
		return placement.Steps{}, nil
	}
	p, err := r.preparePod(a.Pod)
	if err != nil {
		return placement.Steps{}, err
	}
	mayEvict := !a.Pod.StandIn() || r.isPreemptionEnabled
	var selection *reservationSelection
	if p.Owns() && r.mayChooseReservationByClaims(a) {
		selection = placement.Shared[reservationSelection](a)
		selection.chooseReservation = func(node *placement.Node) string {
			return r.ledger.FindUsedReservation(p, selection.toReservationNode(node))
		}
	}
	steps := placement.Steps{
		Key:    p.Key(),
		Costly: true,
		Filter: func(node *placement.Node) placement.Reason {
			return convertReservationReason(r.ledger.Filter(p, selection.toReservationNode(node)))
		},
		Reserve: func(node *placement.Node) (annotations map[string]string, _ placement.Reason) {
			choice, reason := r.ledger.Reserve(p, selection.toReservationNode(node))
			if !reason.Refused() {
				r.simulateStatusUpdate(a, node, choice)
			}
			if choice.Name != "" || hasStaleAllocationAnnotation {
				annotations = choice.Annotations()
			}
			return annotations, convertReservationReason(reason)
		},
		Release: func() { r.ledger.Release(p) },
		Protects: func(victim *placement.Pod) bool {
			return !mayEvict || victim.Object.Labels[reservation.LabelDisablePreemptible] == "true"
		},
	}
	if selection != nil {
		steps.Key = ""
	}
	if !p.Owns() {
		steps.NodeEquivalenceKey = r.buildNodeEquivalenceKey
	}
	switch text := p.Refusal(); {
	case text != "":
		steps.Refusal = newUnresolvableRejection(reservation.NoCandidate.String(), placement.Text(text))
	case p.Owns():
		steps.Score = func(node *placement.Node) int64 { return r.ledger.Score(p, selection.toReservationNode(node)) }
		if p.MayMatchOrderedReservation() {
			steps.Normalize = func(nodeIndexes []int, scores []int64) {
				r.ledger.Normalize(p, scores, func(i int) reservation.Node { return selection.toReservationNode(a.Cluster.NodeAt(nodeIndexes[i])) })
			}
		} else {
			steps.Scale = placement.HighestIsBest
		}
		steps.Pruning = recordOwnedReservationNodes(a, p, requiresReservation)
	case a.Pod.StandIn():
		steps.Pruning = recordOwnedReservationNodes(a, p, false)
	}
	if mayRequestDeviceShareResources(a.Pod) {
		*placement.Shared[reservedDeviceExclusion](a) = reservedDeviceExclusion{reservationCacheKey: steps.Key, listReservedAmountsFunc: func(devices *deviceshare.Ledger, node string) []reservation.Hold {
			return r.ledger.HeldFrom(p, selection.toReservationNode(a.Cluster.Node(node)), func(name corev1.ResourceName) bool {
				return deviceshare.IsResource(name) || devices.IsVendorResource(name)
			})
		}}
	}
	return steps, nil
}

// buildNodeEquivalenceKey is Steps.NodeEquivalenceKey for a pod that owns no reservation. On a node without
// reservations, Filter reads only the free amounts.
func (r *reservationRule) buildNodeEquivalenceKey(node *placement.Node) string {
	if r.ledger.HasReservationsOn(node.Name()) {
		return ""
	}
	key := keys.New()
	for name := range node.Usages() {
		key = key.AppendStrings(string(name)).AppendInts((*reservationNodeAdapter)(node).Unrequested(name))
	}
	return key.String()
}

// mayChooseReservationByClaims reports whether the reservation that the pod uses may depend on its claims,
// which Prepared.Key omits.
func (r *reservationRule) mayChooseReservationByClaims(a *placement.Attempt) bool {
	claims, ok := r.claimsRule.Get(a.Cluster)
	return ok && claims.claimStateByReservation.Len() > 0 &&
		len(a.Pod.Object.Spec.ResourceClaims)+len(claims.listExtendedResourceRequests(a.Pod.Object, a.Pod.Requests())) > 0
}

func (r *reservationRule) preparePod(pod *placement.Pod) (*reservation.Prepared, error) {
	if standInReservation := r.ledger.Get(pod.Object.Name); pod.StandIn() && standInReservation != nil {
		return r.ledger.PrepareReservation(standInReservation.Name)
	}
	return r.ledger.Prepare(pod.Object)
}

// simulateStatusUpdate simulates the controller's status update after binding: a placed
// reservation becomes Available, and an allocated one with allocateOnce becomes
// Succeeded.
func (r *reservationRule) simulateStatusUpdate(a *placement.Attempt, node *placement.Node, choice reservation.Choice) {
	ledger, name := r.ledger, a.Pod.Object.Name
	if !a.Pod.StandIn() {
		name = choice.Name
	}
	old := ledger.Get(name)
	if old == nil || !a.Pod.StandIn() && old.Spec.AllocateOnce != nil && !*old.Spec.AllocateOnce {
		return
	}
	if !a.Pod.StandIn() {
		bound := *a.Pod.Object
		bound.Spec.NodeName, bound.Annotations = node.Name(), choice.Annotations()
		ledger = ledger.Fork()
		a.Abort(ledger.SetPod(&bound))
	}
	updated := *old
	updated.Status = ledger.Status(old, false, a.Cluster.Now())
	a.Write(&updated)
}

func convertReservationReason(reason reservation.Reason) placement.Reason {
	return convertReason(reason, reason.Code)
}

// reservationNodeAdapter adapts placement.Node to reservation.Node.
type reservationNodeAdapter placement.Node

func (n *reservationNodeAdapter) Name() string { return (*placement.Node)(n).Name() }

func (n *reservationNodeAdapter) Labels() map[string]string { return n.Object.Labels }

// Unrequested returns math.MaxInt64 for a resource that is not allocatable on the node,
// because another rule may provide it from devices.
func (n *reservationNodeAdapter) Unrequested(name corev1.ResourceName) int64 {
	if u := (*placement.Node)(n).Usage(name); u.Allocatable > 0 {
		return u.Free()
	}
	return math.MaxInt64
}

package reservation

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/preemption"
	"github.com/kallot/kallot/internal/resources"
)

// Victims lists what must be evicted for a pod or a reservation to fit a node.
type Victims struct {
	Pods         []*corev1.Pod
	Reservations []*Reservation
}

// CandidateNodes returns how many of the nodes preemption should examine, which
// is none without enablePreemption.
func (l *Ledger) CandidateNodes(nodeCount int) int {
	if !*l.args.EnablePreemption {
		return 0
	}
	return min(nodeCount, max(nodeCount*int(*l.args.MinCandidateNodesPercentage)/100, int(*l.args.MinCandidateNodesAbsolute)))
}

// Preempt selects victims among pods and the reservations of node, and reports
// whether p fits without them. It does not change the ledger, and selects nothing
// without enablePreemption.
//
// Victims have a lower priority and no [LabelDisablePreemptible], and the set is the
// cheapest: the fewest pods for which violatesBudget, which may be nil, returns true,
// then the lowest highest priority, then the fewest victims. An evicted owner frees capacity only
// inside its reservation. Only requests and reserved ports are compared.
func (l *Ledger) Preempt(p *Prepared, node Node, pods []*corev1.Pod, violatesBudget func(*corev1.Pod) bool) (Victims, bool, error) {
	policy := p.pod.Spec.PreemptionPolicy
	if !*l.args.EnablePreemption || policy != nil && *policy == corev1.PreemptNever {
		return Victims{}, false, nil
	}
	dryRun := &preemptionDryRun{Node: node, ledgerState: l.Fork().ledgerState}
	candidates, err := dryRun.listCandidates(corev1helpers.PodPriority(p.pod), pods, violatesBudget)
	if err != nil {
		return Victims{}, false, err
	}
	chosen, ok := dryRun.selectVictims(p, candidates)
	var v Victims
	for _, c := range chosen {
		if c.reservation == nil {
			v.Pods = append(v.Pods, c.podOrPlaceholder)
		} else {
			v.Reservations = append(v.Reservations, c.reservation.object)
		}
	}
	return v, ok, nil
}

// selectVictims returns the cheapest of candidates, the most important first.
func (t *preemptionDryRun) selectVictims(p *Prepared, candidates []*victimCandidate) (chosenCandidates []*victimCandidate, ok bool) {
	var problem preemption.NodeProblem
	candidatesByPod := map[*corev1.Pod]*victimCandidate{}
	for _, c := range candidates {
		candidatesByPod[c.podOrPlaceholder] = c
		unit := preemption.NewPodUnit(preemption.Victim{Pod: c.podOrPlaceholder, Priority: corev1helpers.PodPriority(c.podOrPlaceholder)}, c.violatesBudget)
		problem.Candidates = append(problem.Candidates, preemption.Candidate{EvictionUnit: unit})
	}
	removed := preemption.DryRunRemovalSet[*corev1.Pod]{
		OnRemove:  func(pod *corev1.Pod) { t.removeCandidate(candidatesByPod[pod]) },
		OnRestore: func(pod *corev1.Pod) { t.restoreCandidate(candidatesByPod[pod]) },
	}
	problem.FitsAfterEvicting = func(victims []*preemption.EvictionUnit, _ int) bool {
		removed.SetRemovedItems(preemption.ListPods(victims))
		_, reason := t.chooseReservation(p, t)
		return !reason.Refused()
	}
	result := preemption.NewSelection(preemption.PriorityPolicy(corev1helpers.PodPriority(p.pod))).FindCheapestVictims(&problem, preemption.Query{PreemptorCount: 1})
	for _, victim := range preemption.ListVictimsByImportance(result.Units) {
		chosenCandidates = append(chosenCandidates, candidatesByPod[victim.Pod])
	}
	return chosenCandidates, result.IsFound
}

// A victimCandidate is a pod or a reservation that may be evicted.
type victimCandidate struct {
	podOrPlaceholder *corev1.Pod // the pod, or a placeholder pod if reservation is set
	requests         resources.List
	ownerPod         *ownerPod

	reservation    *reservationEntry
	violatesBudget bool
}

// A preemptionDryRun is a node and a forked ledger from which candidates are
// removed.
type preemptionDryRun struct {
	Node
	ledgerState
	freed resourceTotals
}

func (t *preemptionDryRun) Unrequested(name corev1.ResourceName) int64 {
	return checked.SaturatingAdd(t.Node.Unrequested(name), t.freed.getAmount(name))
}

// listCandidates returns the pods and reservations that may be evicted.
func (t *preemptionDryRun) listCandidates(preemptorPriority int32, pods []*corev1.Pod, violatesBudget func(*corev1.Pod) bool) (candidates []*victimCandidate, err error) {
	for _, pod := range pods {
		c := &victimCandidate{podOrPlaceholder: pod}
		if corev1helpers.PodPriority(pod) >= preemptorPriority || pod.Labels[LabelDisablePreemptible] == "true" {
			continue
		}
		c.requests, err = computePodRequestsWithPodCount(pod)
		if err != nil {
			return nil, err
		}
		c.violatesBudget = violatesBudget != nil && violatesBudget(pod)
		// An allocate-once reservation ends when its owner is bound, and an eviction
		// does not restore it.
		c.ownerPod, _ = t.ownerPods.Get(pod.UID)
		if c.ownerPod != nil {
			if name, ok := t.namesByID.Get(c.ownerPod.reservationID); ok && !t.getEntry(name).reservesCapacity {
				c.ownerPod = nil
			}
		}
		candidates = append(candidates, c)
	}
	nodeTotals, _ := t.reservedTotalsByNode.Get(t.Name())
	for name := range nodeTotals.reservationNames.All() {
		if e := t.getEntry(name); e.priority < preemptorPriority && !e.isAssumed && e.object.Labels[LabelDisablePreemptible] != "true" {
			placeholder := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       corev1.PodSpec{Priority: new(e.priority)},
				Status:     corev1.PodStatus{StartTime: new(e.object.CreationTimestamp)},
			}
			candidates = append(candidates, &victimCandidate{podOrPlaceholder: placeholder, reservation: e})
		}
	}
	return candidates, nil
}

func (t *preemptionDryRun) removeCandidate(c *victimCandidate) {
	t.freed = t.freed.copyWithAmountsAdded(c.requests, +1)
	if c.reservation != nil {
		t.deleteEntry(t.getEntry(c.podOrPlaceholder.Name))
	} else if c.ownerPod != nil {
		t.setOwnerPod(c.podOrPlaceholder.UID, nil)
	}
}

func (t *preemptionDryRun) restoreCandidate(c *victimCandidate) {
	t.freed = t.freed.copyWithAmountsAdded(c.requests, -1)
	if c.reservation != nil {
		t.insertEntry(c.reservation.reservationSpec, "")
	} else if c.ownerPod != nil {
		t.setOwnerPod(c.podOrPlaceholder.UID, c.ownerPod)
	}
}

package loadaware

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// Ledger is the cache of each node's load: its latest report, and the estimates
// of pods that the report does not fully include. A method that returns an error
// leaves the state unchanged.
type Ledger struct {
	*ledgerSettings
	mu sync.RWMutex
	ledgerState
}

type ledgerState struct {
	owner                              *cow.Owner
	nodes                              cow.SlotMap[string, nodeState]
	evaluationInputsByPriorityCategory [priorityCategoryCount]cow.Vector[nodeEvaluationInputs] // indexed by priority category, then by slot in nodes
	pods                               cow.Map[types.UID, *podState]
}

// NewLedger returns an empty ledger. Unset arguments take their defaults.
func NewLedger(args config.LoadAwareSchedulingArgs, options ...Option) (*Ledger, error) {
	s, err := newLedgerSettings(args, options)
	if err != nil {
		return nil, err
	}
	return &Ledger{ledgerSettings: s, ledgerState: ledgerState{owner: cow.NewOwner()}}, nil
}

// Fork returns an independent copy, in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	fork := &Ledger{ledgerSettings: l.ledgerSettings, ledgerState: l.ledgerState}
	l.owner, fork.owner = cow.NewOwner(), cow.NewOwner()
	return fork
}

// SetNode records the allocatable resources of a node and the thresholds in its annotations.
func (l *Ledger) SetNode(object *corev1.Node) error {
	if object.Name == "" {
		return errors.New("node: metadata.name is required")
	}
	allocatable, err := l.getAllocatableBeforeOvercommit(object)
	if err != nil {
		return fmt.Errorf("node %q: %w", object.Name, err)
	}
	thresholds := l.getNodeThresholds(object)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editOrAddNode(object.Name, func(n *nodeState) {
		n.name = object.Name
		n.allocatable, n.thresholds = allocatable, thresholds
	})
	return nil
}

// RemoveNode deletes a node. Its report and its pods are removed separately.
func (l *Ledger) RemoveNode(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editOrAddNode(name, func(n *nodeState) { n.allocatable, n.thresholds = nil, nil })
}

// SetNodeMetric replaces the report of a node.
func (l *Ledger) SetNodeMetric(metric *NodeMetric) error {
	if metric.Name == "" {
		return errors.New("NodeMetric: metadata.name is required")
	}
	r, err := l.decodeReport(metric)
	if err != nil {
		return fmt.Errorf("NodeMetric %q: %w", metric.Name, err)
	}
	l.setReport(metric.Name, r)
	return nil
}

// RemoveNodeMetric deletes the report of a node, which then passes Filter and scores 0.
func (l *Ledger) RemoveNodeMetric(name string) { l.setReport(name, nil) }

func (l *Ledger) setReport(name string, r *decodedNodeMetric) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editOrAddNode(name, func(n *nodeState) {
		n.report, n.podLoadsByResource = r, make([]podLoadTotals, len(l.trackedResources))
		for _, p := range n.pods.All() {
			n.addPodLoad(n.podLoadsByResource, p, +1)
		}
	})
}

// SetPod adds a pod to the load of spec.nodeName until the pod is terminal,
// regardless of its scheduler. A pending pod keeps its reservation from Reserve.
// Without a PodScheduled condition, the scheduled time is the value of now when
// the pod was first observed on its node. A pod without a UID is keyed by
// "namespace/name".
func (l *Ledger) SetPod(object *corev1.Pod, now time.Time) error {
	switch {
	case resources.IsPodTerminal(object) || isSyntheticReservationPod(object):
		l.RemovePod(resources.GetPodUIDOrName(object))
		return nil
	case object.Spec.NodeName == "":
		l.removePodIf(resources.GetPodUIDOrName(object), func(p *podState) bool { return p.isBound })
		return nil
	}
	p, err := l.decodePod(object)
	if err != nil {
		return err
	}
	p.nodeName = object.Spec.NodeName
	p.isBound = true
	p.scheduledTime = getConditionTrueTime(object, corev1.PodScheduled)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.storePod(&p, now)
	return nil
}

// RemovePod deletes a bound or reserved pod. Its measured usage stays in the load
// of its node until the next report.
func (l *Ledger) RemovePod(uid types.UID) { l.removePodIf(uid, func(*podState) bool { return true }) }

// Reserve adds p to the load of node if it passes Filter there. The check and the
// update are atomic, so concurrent callers cannot exceed a threshold between
// reports. It replaces an earlier reservation of the pod, and is a no-op for a pod
// that is bound or already reserved on node.
func (l *Ledger) Reserve(p *Prepared, node string) Reason {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, ok := l.pods.Get(p.pod.uid); ok && (old.isBound || old.nodeName == node) {
		return Reason{}
	}
	reason := l.filterNode(p, l.getEvaluationInputs(p, node))
	if !reason.Refused() && !p.isSyntheticReservationPod {
		reserved := p.pod
		reserved.nodeName = node
		l.storePod(&reserved, p.evaluationTime)
	}
	return reason
}

// Release undoes Reserve, unless the pod has since been observed as bound.
func (l *Ledger) Release(p *Prepared) {
	l.removePodIf(p.pod.uid, func(p *podState) bool { return !p.isBound })
}

// storePod sets the timestamps of p, and replaces any pod with the same UID.
func (l *Ledger) storePod(p *podState, now time.Time) {
	p.firstSeenOnNodeTime = now
	if old, ok := l.pods.Get(p.uid); ok {
		if old.nodeName == p.nodeName {
			p.firstSeenOnNodeTime = old.firstSeenOnNodeTime
		}
		l.addOrRemovePod(old, -1)
	}
	if p.scheduledTime.IsZero() {
		p.scheduledTime = p.firstSeenOnNodeTime
	}
	l.addOrRemovePod(p, +1)
}

func (l *Ledger) removePodIf(uid types.UID, predicate func(*podState) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p, ok := l.pods.Get(uid); ok && predicate(p) {
		l.addOrRemovePod(p, -1)
	}
}

// addOrRemovePod adds p to the ledger if sign is +1, and removes it if sign is -1.
func (l *Ledger) addOrRemovePod(p *podState, sign int64) {
	l.editOrAddNode(p.nodeName, func(n *nodeState) {
		if sign > 0 {
			l.pods.Set(l.owner, p.uid, p)
			n.pods.Set(l.owner, p.uid, p)
		} else {
			l.pods.Delete(l.owner, p.uid)
			n.pods.Delete(l.owner, p.uid)
		}
		n.podLoadsByResource = slices.Clone(n.podLoadsByResource)
		n.addPodLoad(n.podLoadsByResource, p, sign)
	})
}

// editOrAddNode applies change to the named node and recomputes its nodeEvaluationInputs. It
// creates a missing node, and deletes one that becomes empty.
func (l *Ledger) editOrAddNode(name string, change func(*nodeState)) {
	slot, n := l.nodes.EditOrAdd(l.owner, name)
	if n.podLoadsByResource == nil {
		n.podLoadsByResource = make([]podLoadTotals, len(l.trackedResources))
	}
	change(n)
	for category := range priorityCategoryCount {
		l.evaluationInputsByPriorityCategory[category].Set(l.owner, slot, l.newEvaluationInputs(n, category))
	}
	if n.isEmpty() && l.nodes.Delete(l.owner, name) && l.nodes.Len() == 0 {
		l.evaluationInputsByPriorityCategory = [priorityCategoryCount]cow.Vector[nodeEvaluationInputs]{}
	}
}

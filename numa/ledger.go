package numa

import (
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// Ledger is the NUMA state cache: the zones and CPUs of nodes, and their
// allocation to pods. Events may arrive in any order and more than once. It is
// safe for concurrent use, and retains no reference to the objects that it is
// given.
type Ledger struct {
	options *ledgerOptions

	mu                 sync.RWMutex
	owner              *cow.Owner
	nodesByName        cow.Map[string, *nodeState]
	pods               cow.Map[types.UID, *podRecord]
	nodeCountUsingNUMA int // the number of nodes for which usesNUMA is true
}

// NewLedger returns an empty Ledger. Unset fields of args take their defaults.
func NewLedger(args config.NodeNUMAResourceArgs) (*Ledger, error) {
	o, err := newLedgerOptions(args)
	if err != nil {
		return nil, err
	}
	return &Ledger{options: o, owner: cow.NewOwner()}, nil
}

// Fork returns an independent copy in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = cow.NewOwner()
	return &Ledger{options: l.options, owner: cow.NewOwner(), nodesByName: l.nodesByName, pods: l.pods, nodeCountUsingNUMA: l.nodeCountUsingNUMA}
}

// SetNode records a node's labels, amplification and allocatable resources.
//
// If node is malformed, the last valid version is kept. If there is none, the
// node's policies are unknown, so it rejects pods with InvalidNode until a valid
// version arrives.
func (l *Ledger) SetNode(node *corev1.Node) error {
	s, err := l.options.readNode(node)
	if err == nil && l.hasEqualNodeSettings(node.Name, &s) {
		return nil
	}
	l.updateNode(node.Name, func(n *nodeState) {
		if err == nil || !n.hasNodeObject {
			n.nodeSettings, n.nodeErr = s, err
		}
	})
	return err
}

// hasEqualNodeSettings reports whether s equals the stored settings of node, so that most
// Node updates can skip recomputeUsage.
func (l *Ledger) hasEqualNodeSettings(node string, s *nodeSettings) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	old := &l.getNodeState(node).nodeSettings
	return old.nodePolicies == s.nodePolicies && slices.Equal(old.unreservedAllocatable, s.unreservedAllocatable)
}

// RemoveNode deletes what SetNode recorded. The node's topology and pods are
// removed by their own events.
func (l *Ledger) RemoveNode(name string) {
	l.updateNode(name, func(n *nodeState) { n.nodeSettings, n.nodeErr = nodeSettings{}, nil })
}

// SetNodeResourceTopology records the topology of the node named report.Name. A
// malformed report is handled as in SetNode.
func (l *Ledger) SetNodeResourceTopology(report *NodeResourceTopology) error {
	t, err := report.Topology()
	l.updateNode(report.Name, func(n *nodeState) {
		if err == nil || n.topology == nil {
			n.topology, n.topologyErr = t, err
		}
	})
	return err
}

// SetTopology records a node's topology, as built by NewTopology.
func (l *Ledger) SetTopology(node string, t *Topology) {
	l.updateNode(node, func(n *nodeState) { n.topology, n.topologyErr = t, nil })
}

// RemoveTopology deletes a node's topology, whichever method set it. The
// allocations of its pods are kept.
func (l *Ledger) RemoveTopology(node string) { l.SetTopology(node, nil) }

// Fault returns the error that causes InvalidNode on node, or nil.
func (l *Ledger) Fault(node string) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n := l.getNodeState(node)
	var podErr error
	if n.podWithUnknownAllocation != nil {
		podErr = n.podWithUnknownAllocation.unknownAllocationErr
	}
	return errors.Join(n.nodeErr, n.topologyErr, podErr)
}

// InUse reports whether any node has a topology, a policy or amplification, or is invalid
// because of a malformed Node or report.
func (l *Ledger) InUse() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.nodeCountUsingNUMA > 0
}

// SetPod adds a bound pod's requests and AnnotationResourceStatus to the usage of
// its node. It removes a pod in a terminal phase. If pod.Spec.NodeName is empty,
// an allocation from Reserve is kept.
//
// If the annotation is malformed, the pod keeps its last valid allocation. If it
// has none, its node allocates no CPUs or zones until the pod is fixed or removed.
func (l *Ledger) SetPod(pod *corev1.Pod) error {
	if resources.IsPodTerminal(pod) {
		l.RemovePod(resources.GetPodUIDOrName(pod))
		return nil
	}
	var next *podRecord
	if pod.Spec.NodeName != "" {
		requests, err := resources.GetPodRequests(pod)
		if err != nil {
			return err
		}
		next = &podRecord{
			uid: resources.GetPodUIDOrName(pod), node: pod.Spec.NodeName, requestsByResourceID: l.options.toNodeResourceVector(requests), isPinnableByKubelet: isPinnableByKubelet(pod),
			rawStatusAndSpecAnnotations: [...]string{pod.Annotations[AnnotationResourceStatus], pod.Annotations[AnnotationResourceSpec]},
		}
		if l.isPodRecordUnchanged(next, pod) {
			return nil
		}
		next.readAnnotations(pod)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old, _ := l.pods.Get(resources.GetPodUIDOrName(pod))
	if next == nil {
		if old != nil && old.assumedAllocation == nil {
			l.replacePodRecord(old, nil)
		}
		return nil
	}
	next.awaitsKubeletAdmission = isAwaitingKubeletAdmission(pod, old)
	next.hasStartedOnPreviousNode = old != nil && old.hasStartedOnPreviousNode && old.node == next.node
	err := next.unknownAllocationErr
	if err != nil && old != nil && old.unknownAllocationErr == nil && old.node == next.node {
		next.podAllocation, next.unknownAllocationErr = old.podAllocation, nil
	}
	l.replacePodRecord(old, next)
	return err
}

// RemovePod releases a pod's allocation, whether it is bound or assumed. For a pod
// without a UID, uid is "namespace/name".
func (l *Ledger) RemovePod(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, _ := l.pods.Get(uid)
	l.replacePodRecord(old, nil)
}

// isPodRecordUnchanged reports whether r equals the stored record of pod, as it does
// for most pod updates.
func (l *Ledger) isPodRecordUnchanged(r *podRecord, pod *corev1.Pod) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	old, _ := l.pods.Get(r.uid)
	return old != nil && old.assumedAllocation == nil && !old.hasMalformedStatusAnnotation && old.node == r.node &&
		old.awaitsKubeletAdmission == isAwaitingKubeletAdmission(pod, old) &&
		old.rawStatusAndSpecAnnotations == r.rawStatusAndSpecAnnotations && old.isPinnableByKubelet == r.isPinnableByKubelet && slices.Equal(old.requestsByResourceID, r.requestsByResourceID)
}

func (r *podRecord) readAnnotations(pod *corev1.Pod) {
	r.podAllocation, r.unknownAllocationErr = readStatusAnnotation(pod.Annotations)
	if r.unknownAllocationErr != nil {
		r.unknownAllocationErr, r.hasMalformedStatusAnnotation = apis.WrapPodError(pod, r.unknownAllocationErr), true
	}
	// The cpuset counts as allocated even if AnnotationResourceSpec is malformed.
	spec, _ := readResourceSpec(pod.Annotations)
	r.exclusivePolicy = spec.ExclusivePolicy
}

func (l *Ledger) getNodeState(name string) *nodeState {
	if n, ok := l.nodesByName.Get(name); ok {
		return n
	}
	return unknownNode
}

func (l *Ledger) storeNodeState(name string, n *nodeState) {
	if n.isEmpty() {
		l.nodesByName.Delete(l.owner, name)
	} else {
		n.equivalenceKeyDigest = new(keys.LazyDigest)
		l.nodesByName.Set(l.owner, name, n)
	}
}

// updateNode applies change to a copy of the node's state, recomputes its usage,
// and stores it.
func (l *Ledger) updateNode(name string, change func(*nodeState)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := *l.getNodeState(name)
	if n.usesNUMA() {
		l.nodeCountUsingNUMA--
	}
	change(&n)
	if n.usesNUMA() {
		l.nodeCountUsingNUMA++
	}
	n.recomputeUsage()
	l.storeNodeState(name, &n)
}

// replacePodRecord replaces oldRecord with newRecord, for one pod. Either may be nil.
func (l *Ledger) replacePodRecord(oldRecord, newRecord *podRecord) {
	if oldRecord != nil {
		l.pods.Delete(l.owner, oldRecord.uid)
		l.storeNodeState(oldRecord.node, l.getNodeState(oldRecord.node).withoutPod(oldRecord))
	}
	if newRecord != nil {
		l.pods.Set(l.owner, newRecord.uid, newRecord)
		l.storeNodeState(newRecord.node, l.getNodeState(newRecord.node).withPod(newRecord))
	}
}

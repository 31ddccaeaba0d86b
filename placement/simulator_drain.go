package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/compactslice"
)

// drainTaintKey is the taint that cluster-autoscaler adds to a node before deleting it.
const drainTaintKey = "ToBeDeletedByClusterAutoscaler"

// maxDrainRetries limits how often a drain starts again with the pod that did not fit.
const maxDrainRetries = 3

// A PodAllocationClearer is a rule that stores a pod's allocation in the pod or in other objects.
type PodAllocationClearer interface {
	// ClearPodAllocation removes the allocation from replacement, the pending copy of a pod that is
	// still on its node. It may modify the annotations and status.resourceClaimStatuses.
	// The objects that it returns are set after the original pod has been removed.
	ClearPodAllocation(replacement *corev1.Pod) []runtime.Object
}

// Drain moves the pods of the named node to other nodes, and removes the node with its
// [Cluster.ListNodeObjects]. DaemonSet pods, mirror pods and terminating pods are removed with
// the node. Each eviction uses up a disruption of the pod's budget.
//
// If an eviction is blocked or a pod cannot be placed, nothing changes, the outcome is not
// AllPlaced, and [Outcome.DrainBlocker] names the cause. If [Outcome.IsUnknown] is true, a search
// limit prevented the decision.
//
// While its pods are placed the node remains, empty and tainted, so that it still
// counts as a topology domain, as in a real drain.
func (s *Simulator) Drain(ctx context.Context, name string, options Options) (Outcome, error) {
	return s.DrainNodes(ctx, []string{name}, options)
}

// DrainNodes is Drain for several nodes at once, all or nothing. It can move a gang that runs
// on all of them.
func (s *Simulator) DrainNodes(ctx context.Context, names []string, options Options) (Outcome, error) {
	d, err := s.newNodeDrain(names)
	if err != nil {
		return Outcome{}, err
	}
	if !options.ForceDrain {
		if outcome := d.findEvictionBlockers(); outcome.DrainBlocker.Refused() {
			return outcome, nil
		}
	}
	accept := options.Accept
	options.BreakOnFailure = true
	options.Accept = func(node *Node) bool {
		_, isDrained := slices.BinarySearch(d.sortedDrainedNodeIndexes, node.index)
		return !isDrained && (accept == nil || accept(node))
	}
	first := d.tryMovePodsAndRemoveNodes(ctx, options)
	options.NoHints = true // They are those of the failed attempt.
	last := first
	for retry := 0; retry < maxDrainRetries && d.tryMoveRejectedPodToFront(last); retry++ {
		last = d.tryMovePodsAndRemoveNodes(ctx, options)
	}
	if last.AllPlaced() {
		return last, nil
	}
	first.DrainBlocker = newUnplacedPodBlocker(first)
	return first, ctx.Err()
}

// CanDrain is a dry run of Drain. It changes only the hints.
func (s *Simulator) CanDrain(ctx context.Context, name string, options Options) (Outcome, error) {
	s.Fork()
	outcome, err := s.Drain(ctx, name, options)
	return outcome, errors.Join(err, s.Revert())
}

// EvictNodePods is the first step of DrainNodes, without its checks: it taints the named nodes
// and evicts their pods. It returns the pending copies of the pods that must move.
func (s *Simulator) EvictNodePods(names []string) ([]*corev1.Pod, error) {
	d, err := s.newNodeDrain(names)
	if err != nil {
		return nil, err
	}
	return d.taintNodesAndEvictPods(), nil
}

// A nodeDrain is the state of one call of DrainNodes.
type nodeDrain struct {
	*Simulator
	drainedNodesWithoutRuleEdits []*corev1.Node // without the changes of NodeEditors
	movablePods                  []*Pod         // in placement order
	podsDeletedWithNode          []*Pod         // the pods that end with their node

	sortedDrainedNodeIndexes []int
}

func (s *Simulator) newNodeDrain(names []string) (*nodeDrain, error) {
	d := &nodeDrain{Simulator: s}
	for _, name := range names {
		node := s.cluster.Node(name)
		if node == nil {
			return nil, fmt.Errorf("node %q not found", name)
		}
		if insertionIndex, isRepeated := slices.BinarySearch(d.sortedDrainedNodeIndexes, node.index); !isRepeated {
			d.sortedDrainedNodeIndexes = slices.Insert(d.sortedDrainedNodeIndexes, insertionIndex, node.index)
			d.addNode(node)
		}
	}
	d.sortMovablePods()
	return d, nil
}

func (d *nodeDrain) addNode(node *Node) {
	d.drainedNodesWithoutRuleEdits = append(d.drainedNodesWithoutRuleEdits, node.uneditedObject)
	for _, pod := range node.pods {
		if isDaemonSetOrMirrorPod(pod.Object) || pod.Object.DeletionTimestamp != nil {
			d.podsDeletedWithNode = append(d.podsDeletedWithNode, pod)
		} else {
			d.movablePods = append(d.movablePods, pod)
		}
	}
}

// isDaemonSetOrMirrorPod reports whether pod is a DaemonSet pod or a mirror pod.
func isDaemonSetOrMirrorPod(pod *corev1.Pod) bool {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return isMirror || owner != nil && owner.Kind == "DaemonSet" || pod.Annotations[autoscalerAnnotationPrefix+"daemonset-pod"] == "true"
}

// sortMovablePods orders the pods by priority, and then by decreasing size.
func (d *nodeDrain) sortMovablePods() {
	sizes := make(map[*Pod]float64, len(d.movablePods))
	for _, pod := range d.movablePods {
		node, dominantShare := d.cluster.getAssignedNode(pod), 0.0
		for name, amount := range pod.Requests() {
			dominantShare = max(dominantShare, float64(amount)/float64(max(node.Usage(name).Allocatable, amount)))
		}
		sizes[pod] = dominantShare + float64(len(pod.Object.Spec.ResourceClaims))
	}
	slices.SortFunc(d.movablePods, func(a, b *Pod) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a.Object.UID, b.Object.UID))
	})
}

// tryMoveRejectedPodToFront moves the pod that outcome rejects to the front. It returns false if
// another order cannot help, because no pod of its priority was placed before it.
func (d *nodeDrain) tryMoveRejectedPodToFront(outcome Outcome) bool {
	rejectedIndex := slices.IndexFunc(outcome.Results, func(r Result) bool { return r.Refusal != nil })
	if rejectedIndex <= 0 || outcome.IsUnknown() || outcome.Results[rejectedIndex-1].Node == "" || d.movablePods[rejectedIndex-1].priority != d.movablePods[rejectedIndex].priority {
		return false
	}
	rejected := d.movablePods[rejectedIndex]
	copy(d.movablePods[1:], d.movablePods[:rejectedIndex])
	d.movablePods[0] = rejected
	return true
}

// taintNodesAndEvictPods taints the nodes, evicts their pods, and returns a replacement for each of movablePods.
func (d *nodeDrain) taintNodesAndEvictPods() []*corev1.Pod {
	c := d.cluster
	for _, node := range d.drainedNodesWithoutRuleEdits {
		tainted := *node
		tainted.Spec.Taints = append(slices.Clip(tainted.Spec.Taints), corev1.Taint{Key: drainTaintKey, Effect: corev1.TaintEffectNoSchedule})
		_ = c.Set(&tainted) // the taint cannot cause a new error
	}
	for _, pod := range d.podsDeletedWithNode {
		c.Remove(pod.Object)
	}
	replacements := make([]*corev1.Pod, len(d.movablePods))
	for i, pod := range d.movablePods {
		replacement, objects := c.recreatePod(pod.Object)
		replacements[i] = replacement
		c.evictPod(pod)
		c.applyNodeLocalChange(func() {
			for _, obj := range objects {
				_ = c.Set(obj) // The attempt of the pod reports an object that is missing.
			}
		})
	}
	return replacements
}

// tryMovePodsAndRemoveNodes evicts and places the pods, and then removes the nodes or reverts everything.
func (d *nodeDrain) tryMovePodsAndRemoveNodes(ctx context.Context, options Options) Outcome {
	c := d.cluster
	checkpoint := c.Fork()
	outcome := d.addPendingPodsAndStartRun(ctx, d.taintNodesAndEvictPods(), options, false).placeAll()
	if !outcome.AllPlaced() {
		c.restoreFrom(checkpoint)
		return outcome
	}
	c.applyNodeLocalChange(func() {
		for _, node := range d.drainedNodesWithoutRuleEdits {
			for _, obj := range c.listNodeObjects(node.Name, compactslice.UnwrapObjectWithoutAttributes) {
				c.Remove(obj)
			}
			c.Remove(node)
		}
	})
	return outcome
}

// recreatePod returns a pending copy of pod without its allocations, and the objects that
// the copy needs.
func (c *Cluster) recreatePod(pod *corev1.Pod) (replacement *corev1.Pod, requiredObjects []runtime.Object) {
	replacement = new(*pod)
	replacement.Annotations = maps.Clone(pod.Annotations)
	replacement.Spec.NodeName = ""
	replacement.Status = corev1.PodStatus{ResourceClaimStatuses: slices.Clone(pod.Status.ResourceClaimStatuses)}
	for _, allocationClearer := range iterateRulesImplementing[PodAllocationClearer](c) {
		requiredObjects = append(requiredObjects, allocationClearer.ClearPodAllocation(replacement)...)
	}
	return replacement, requiredObjects
}

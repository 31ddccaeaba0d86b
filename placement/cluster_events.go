package placement

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/compactslice"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// Set adds or replaces an object of any kind, and passes it to every Observer. Events
// may arrive in any order and more than once. The cluster retains obj, so the caller
// must not modify it afterwards.
//
// A pod uses resources on spec.nodeName, regardless of its scheduler, until it has
// terminated. A pod without a UID is identified by namespace and name.
//
// If the cluster cannot decode obj, nothing changes. If only some rules cannot, their
// state is unchanged and the other rules accept obj, so that a pod with one invalid
// annotation still occupies its node. The error names those rules.
func (c *Cluster) Set(obj runtime.Object) error {
	if isNil(obj) {
		return errors.New("the object is nil")
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		pod, err := newPod(obj)
		if err != nil {
			return err
		}
		return c.setPod(pod)
	case *corev1.Node:
		return c.setNode(obj)
	case *policyv1.PodDisruptionBudget:
		if err := c.disruptionBudgets.Set(c.owner, obj); err != nil {
			return err
		}
	}
	key, group := decodeNativeGroup(obj)
	if group != nil {
		if err := validatePreemptionPolicy(group.preemptionPolicy); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	c.invalidateCachedResults(obj)
	if group != nil {
		c.nativeGroups.Set(c.owner, key, group)
	}
	err := c.notifySet(c.ruleIndexes.observers, compactslice.ExpandObject(obj))
	if err == nil {
		c.updateNodeLocalObjectIndex(obj, false)
	}
	return errors.Join(err, c.updateLazyRuleActivation())
}

// Remove deletes an object, of which it reads only the identity. The pods of a removed
// node remain, and use its resources again if the node is added again.
func (c *Cluster) Remove(obj runtime.Object) {
	if isNil(obj) {
		return
	}
	switch typed := obj.(type) {
	case *corev1.Pod:
		typed = ensureUID(typed)
		c.removePod(c.Pod(typed.UID))
		c.notifyRemove(c.ruleIndexes.activeObservers, typed)
		return
	case *corev1.Node:
		c.notifyRemove(c.ruleIndexes.observers, obj) // first, so that rules can still look up its index
		c.removeNode(typed.Name)
	case *policyv1.PodDisruptionBudget:
		c.disruptionBudgets.Remove(c.owner, typed)
		c.invalidationEpoch = c.generationCounter.Add(1)
		c.notifyRemove(c.ruleIndexes.observers, obj)
	default:
		c.invalidateCachedResults(obj)
		if key, group := decodeNativeGroup(obj); group != nil {
			c.nativeGroups.Delete(c.owner, key)
		}
		c.updateNodeLocalObjectIndex(obj, true)
		c.notifyRemove(c.ruleIndexes.observers, obj)
	}
	_ = c.updateLazyRuleActivation() // only an activation can fail, and Remove has no error result
}

// invalidateCachedResults starts a new epoch for an event of obj, which is neither a node nor a pod,
// unless no cached result depends on obj. It must be called before c.nativeGroups is updated.
func (c *Cluster) invalidateCachedResults(obj runtime.Object) {
	_, isGroupWithoutClaims := obj.(*gang.PodGroup)
	if key, group := decodeNativeGroup(obj); group != nil {
		old, _ := c.nativeGroups.Get(key)
		isGroupWithoutClaims = !group.hasClaims && (old == nil || !old.hasClaims)
	}
	if isGroupWithoutClaims && !slices.ContainsFunc(c.profile.ruleInstances, func(in ruleInstance) bool { return !in.CacheKeysIgnorePodGroupsAndStandIns }) {
		c.podGroupChangeGeneration = c.generationCounter.Add(1)
	} else {
		c.invalidationEpoch = c.generationCounter.Add(1)
	}
}

func isNil(obj runtime.Object) bool {
	value := reflect.ValueOf(obj)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

func (c *Cluster) notifySet(observerIndexes []int, obj runtime.Object) (err error) {
	for _, i := range observerIndexes {
		if ruleErr := c.rules[i].(Observer).Set(c, obj); ruleErr != nil {
			err = errors.Join(err, c.wrapRuleError(i, ruleErr))
		}
	}
	return err
}

func (c *Cluster) notifyRemove(observerIndexes []int, obj runtime.Object) {
	for _, i := range observerIndexes {
		c.rules[i].(Observer).Remove(c, obj)
	}
}

func (c *Cluster) setPod(pod *Pod) error {
	old := c.Pod(pod.Object.UID)
	pod.nodeName = pod.Object.Spec.NodeName
	if pod.nodeName == "" && old != nil && old.reservingAttempt != nil {
		pod.nodeName, pod.reservingAttempt = old.nodeName, old.reservingAttempt // the update predates the binding
	}
	if resources.IsPodTerminal(pod.Object) {
		c.removePod(old)
		return c.notifySet(c.ruleIndexes.activeObservers, pod.Object)
	}
	c.replacePod(old, pod)
	if old != nil && old.nodeName != "" && old.nodeName != pod.nodeName {
		c.notifyRemove(c.ruleIndexes.activeObservers, old.Object) // spec.nodeName is immutable, so the rules treat this as a new pod
	}
	return c.notifySet(c.ruleIndexes.activeObservers, pod.Object)
}

// replacePod replaces old, which may be nil, with pod. It does not notify Observers.
func (c *Cluster) replacePod(old, pod *Pod) {
	if old != nil && old.nodeName != "" {
		c.removePodFromNode(old)
	}
	c.pods.Set(c.owner, pod.Object.UID, pod)
	c.updateNominations(old, pod)
	if pod.nodeName != "" {
		c.addPodToNode(pod)
	}
}

// removePod deletes pod. If pod is nil, it records the deletion of an unknown pod.
func (c *Cluster) removePod(pod *Pod) {
	if pod != nil && pod.nodeName != "" {
		c.removePodFromNode(pod)
	} else {
		c.invalidationEpoch = c.generationCounter.Add(1) // the pod may have had a claim allocated on any node
	}
	if pod != nil {
		c.pods.Delete(c.owner, pod.Object.UID)
		c.updateNominations(pod, nil)
	}
}

func (c *Cluster) addPodToNode(pod *Pod) {
	node := c.getOrCreateMutableNode(pod.nodeName)
	node.addPod(pod)
	cow.AddToCount(c.owner, &c.assignedPodCountsByPriority, pod.priority, 1)
	c.indexLabelsAndNamespace(pod, node.index)
	for _, i := range c.ruleIndexes.activeTrackers {
		c.rules[i].(Tracker).Added(pod, node)
	}
}

func (c *Cluster) removePodFromNode(pod *Pod) {
	node := c.getOrCreateMutableNode(pod.nodeName)
	node.removePod(pod)
	cow.AddToCount(c.owner, &c.assignedPodCountsByPriority, pod.priority, -1)
	c.unindexLabelsAndNamespace(pod)
	for _, i := range c.ruleIndexes.activeTrackers {
		c.rules[i].(Tracker).Removed(pod, node)
	}
	c.freeIndexIfUnused(node)
}

func (c *Cluster) setNode(original *corev1.Node) error {
	if original.Name == "" {
		return errors.New("a node has no metadata.name")
	}
	if err := c.storeNode(original, original); err != nil {
		return err
	}
	var errs []error
	for _, i := range c.ruleIndexes.nodeEditors {
		if observer, ok := c.rules[i].(Observer); ok {
			errs = append(errs, c.wrapRuleError(i, observer.Set(c, original)))
		}
	}
	return errors.Join(append(errs, c.applyNodeEditorsAndNotify(original, true))...)
}

// applyNodeEditorsAndNotify applies the NodeEditors to original and passes the result to the other
// Observers. It skips them if the result is unchanged and notifiesIfUnchanged is false.
func (c *Cluster) applyNodeEditorsAndNotify(original *corev1.Node, notifiesIfUnchanged bool) error {
	c.nodesAwaitingNodeEditors.Delete(c.owner, original.Name)
	edited := original
	for _, i := range c.ruleIndexes.nodeEditors {
		edited = c.rules[i].(NodeEditor).EditNode(c, edited)
	}
	var errs []error
	if edited != c.Node(original.Name).Object {
		errs = append(errs, c.storeNode(original, edited))
	} else if !notifiesIfUnchanged {
		return nil
	}
	for _, i := range c.ruleIndexes.observers {
		if !slices.Contains(c.ruleIndexes.nodeEditors, i) {
			errs = append(errs, c.wrapRuleError(i, c.rules[i].(Observer).Set(c, c.Node(original.Name).Object)))
		}
	}
	return errors.Join(errors.Join(errs...), c.updateLazyRuleActivation())
}

func (c *Cluster) storeNode(original, edited *corev1.Node) error {
	allocatable, err := parseAllocatable(edited)
	if err != nil {
		return err
	}
	node := c.getOrCreateMutableNode(original.Name)
	if node.Object == nil {
		c.indexLists = new(nodeIndexLists)
	}
	node.uneditedObject, node.Object = original, edited
	c.lastNodeAPIObjectChangeGeneration = c.lastNodeOrPodChangeGeneration
	node.setAllocatable(allocatable)
	c.updatePartitions(node)
	return nil
}

func (c *Cluster) removeNode(name string) {
	if c.Node(name) == nil {
		return
	}
	node := c.getOrCreateMutableNode(name)
	node.uneditedObject, node.Object = nil, nil
	c.lastNodeAPIObjectChangeGeneration = c.lastNodeOrPodChangeGeneration
	c.indexLists = c.indexLists.withNodeRemoved()
	c.nodesAwaitingNodeEditors.Delete(c.owner, name)
	c.freeIndexIfUnused(node)
}

// Refresh marks the named nodes, or all nodes if names is empty, to be edited again
// before the next attempt. A NodeEditor may call it from any method except Filter and
// Score.
func (c *Cluster) Refresh(names ...string) {
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(maps.Collect(c.indexByNodeName.All())))
	}
	for _, name := range names {
		c.nodesAwaitingNodeEditors.Set(c.owner, name, struct{}{})
	}
}

// refreshNodesIgnoringErrors is refreshNodes without the errors, which Set has already returned for
// the same nodes.
func (c *Cluster) refreshNodesIgnoringErrors() { _ = c.refreshNodes() }

func (c *Cluster) refreshNodes() error {
	if c.nodesAwaitingNodeEditors.Len() == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(maps.Collect(c.nodesAwaitingNodeEditors.All())))
	c.nodesAwaitingNodeEditors = cow.Map[string, struct{}]{}
	var errs []error
	for _, name := range names {
		if node := c.Node(name); node != nil {
			errs = append(errs, c.applyNodeEditorsAndNotify(node.uneditedObject, false))
		}
	}
	return errors.Join(errs...)
}

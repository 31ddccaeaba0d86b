package placement

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/gang"
)

// maxNativeGroupDepth ends the ascent of a hierarchy that has a cycle.
const maxNativeGroupDepth = 16

// A nativeGroupKey identifies a PodGroup or a CompositePodGroup of scheduling.k8s.io.
type nativeGroupKey struct {
	namespace, name string
	isComposite     bool
}

func (k nativeGroupKey) String() string {
	if k.isComposite {
		return "CompositePodGroup " + k.namespace + "/" + k.name
	}
	return "PodGroup " + k.namespace + "/" + k.name
}

// A nativeGroup has the fields of such a group that preemption reads. It is immutable.
type nativeGroup struct {
	parentName           *string
	priority             *int32
	preemptionPolicy     corev1.PreemptionPolicy
	hasDisruptionModeAll bool // spec.disruptionMode.all
	hasClaims            bool
}

// decodeNativeGroup returns a nil group if obj is of another kind.
func decodeNativeGroup(obj runtime.Object) (nativeGroupKey, *nativeGroup) {
	switch obj := obj.(type) {
	case *schedulingv1beta1.PodGroup:
		return nativeGroupKey{obj.Namespace, obj.Name, false}, &nativeGroup{
			obj.Spec.ParentCompositePodGroupName, obj.Spec.Priority, corev1.PreemptionPolicy(ptr.Deref(obj.Spec.PreemptionPolicy, "")),
			obj.Spec.DisruptionMode != nil && obj.Spec.DisruptionMode.All != nil, len(obj.Spec.ResourceClaims) > 0,
		}
	case *gang.CompositePodGroup:
		return nativeGroupKey{obj.Namespace, obj.Name, true}, &nativeGroup{
			obj.Spec.ParentCompositePodGroupName, obj.Spec.Priority, corev1.PreemptionPolicy(ptr.Deref(obj.Spec.PreemptionPolicy, "")),
			obj.Spec.DisruptionMode != nil && obj.Spec.DisruptionMode.All != nil, false,
		}
	}
	return nativeGroupKey{}, nil
}

// resolveGroupPriority returns obj, or a copy of a native group whose missing spec.priority
// is that of its spec.priorityClassName.
func (classes priorityClassesByName) resolveGroupPriority(obj runtime.Object) runtime.Object {
	switch group := obj.(type) {
	case *schedulingv1beta1.PodGroup:
		if group.Spec.Priority == nil {
			group = new(*group)
			applyPriorityClass(classes, group.Spec.PriorityClassName, &group.Spec.Priority, &group.Spec.PreemptionPolicy)
			return group
		}
	case *gang.CompositePodGroup:
		if group.Spec.Priority == nil {
			group = new(*group)
			applyPriorityClass(classes, group.Spec.PriorityClassName, &group.Spec.Priority, &group.Spec.PreemptionPolicy)
			return group
		}
	}
	return obj
}

func applyPriorityClass[Policy ~string](classes priorityClassesByName, className string, priority **int32, preemptionPolicy **Policy) {
	class := classes[className]
	if className == "" || class == nil {
		return
	}
	*priority = new(class.Value)
	if *preemptionPolicy == nil && class.PreemptionPolicy != nil {
		*preemptionPolicy = new(Policy(*class.PreemptionPolicy))
	}
}

// iterateNativeAncestors yields the pod's PodGroup and the known groups above it.
func (c *Cluster) iterateNativeAncestors(pod *Pod) iter.Seq2[nativeGroupKey, *nativeGroup] {
	return func(yield func(nativeGroupKey, *nativeGroup) bool) {
		if !pod.hasSchedulingGroup {
			return
		}
		key := nativeGroupKey{namespace: pod.Object.Namespace, name: *pod.Object.Spec.SchedulingGroup.PodGroupName}
		for range maxNativeGroupDepth {
			group, ok := c.nativeGroups.Get(key)
			if !ok || !yield(key, group) || group.parentName == nil {
				return
			}
			key.name, key.isComposite = *group.parentName, true
		}
	}
}

// findNativeRoot returns a nil root if the pod is in no known native group.
func (c *Cluster) findNativeRoot(pod *Pod) (rootKey nativeGroupKey, root *nativeGroup) {
	for key, group := range c.iterateNativeAncestors(pod) {
		rootKey, root = key, group
	}
	return rootKey, root
}

func (c *Cluster) haveSameNativeRoot(a, b *Pod) bool {
	if !a.hasSchedulingGroup || !b.hasSchedulingGroup {
		return false
	}
	keyA, root := c.findNativeRoot(a)
	keyB, _ := c.findNativeRoot(b)
	return root != nil && keyA == keyB
}

// getEffectivePriority returns spec.priority of the pod's root group, or else of the pod.
func (c *Cluster) getEffectivePriority(pod *Pod) int32 {
	if pod.hasSchedulingGroup {
		if _, root := c.findNativeRoot(pod); root != nil && root.priority != nil {
			return *root.priority
		}
	}
	return pod.priority
}

// findHighestDisruptAllGroup returns the highest group above pod that has spec.disruptionMode.all.
func (c *Cluster) findHighestDisruptAllGroup(pod *Pod) (highestGroup nativeGroupKey, isFound bool) {
	for key, group := range c.iterateNativeAncestors(pod) {
		if group.hasDisruptionModeAll {
			highestGroup, isFound = key, true
		}
	}
	return highestGroup, isFound
}

func (c *Cluster) indexPodsByDisruptAllGroup() map[nativeGroupKey][]types.UID {
	index := map[nativeGroupKey][]types.UID{}
	for pod := range c.Pods() {
		if key, ok := c.findHighestDisruptAllGroup(pod); ok {
			index[key] = append(index[key], pod.Object.UID)
		}
	}
	return index
}

package placement

import (
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/kallot/kallot/internal/cow"
)

// A labelIndex maps each value of one label key to the assigned pods that have it, and
// to their node indexes. A key is indexed when Select first uses it.
type labelIndex = cow.Map[string, cow.Map[*Pod, int]]

// maxLazilyIndexedLabelKeys is the number of indexed keys after which all labels are indexed. A new
// key then needs no scan of the pods, and a key without pods needs no entry.
const maxLazilyIndexedLabelKeys = 64

// Select yields, in no particular order, the assumed and bound pods of all namespaces
// that match selector, each with its node. It omits a pod whose Node object is missing,
// since that pod is in no topology domain.
//
// If selector requires label values, the cost is linear in the pods with the rarest one.
// Select may build an index, so call it from Prepare and not from Filter or Score.
func (c *Cluster) Select(selector labels.Selector) iter.Seq2[*Pod, *Node] {
	return c.SelectInNamespace(metav1.NamespaceAll, selector)
}

// maxSkippedPodsWithoutNamespaceIndex is the number of pods of other namespaces that one selection may skip before
// the pods are indexed by namespace.
const maxSkippedPodsWithoutNamespaceIndex = 64

// SelectInNamespace is Select for the pods of one namespace, or of all if namespace is empty. Its
// cost is also at most linear in the pods of the namespace.
func (c *Cluster) SelectInNamespace(namespace string, selector labels.Selector) iter.Seq2[*Pod, *Node] {
	return func(yield func(*Pod, *Node) bool) {
		requirements, selectable := selector.Requirements()
		if !selectable {
			return
		}
		candidates, remainingSelector := c.iterateAssignedPods(), selector
		requirementIndex, podCount := c.findMostSelectiveRequirement(requirements)
		if pods, _ := c.podsByNamespace.Get(namespace); namespace != "" && c.areNamespacesIndexed && (requirementIndex < 0 || pods.Len() < podCount) {
			candidates = pods.All()
		} else if requirementIndex >= 0 {
			candidates = c.selectPodsByLabel(requirements[requirementIndex].Key(), requirements[requirementIndex].Values().UnsortedList())
			remainingSelector = labels.NewSelector().Add(slices.Concat(requirements[:requirementIndex], requirements[requirementIndex+1:])...)
		}
		skippedCount := 0
		for pod, nodeIndex := range candidates {
			if namespace != "" && pod.Object.Namespace != namespace {
				skippedCount++
				continue
			}
			node := c.NodeAt(nodeIndex)
			if node.Object != nil && remainingSelector.Matches(labels.Set(pod.Object.Labels)) && !yield(pod, node) {
				return
			}
		}
		if skippedCount > maxSkippedPodsWithoutNamespaceIndex {
			c.indexNamespaces()
		}
	}
}

func (c *Cluster) indexNamespaces() {
	if c.areNamespacesIndexed {
		return
	}
	c.areNamespacesIndexed = true
	for pod, nodeIndex := range c.iterateAssignedPods() {
		c.podsByNamespace.EditOrAdd(c.owner, pod.Object.Namespace).Set(c.owner, pod, nodeIndex)
	}
}

// findMostSelectiveRequirement returns the index of the requirement for a label value that the fewest
// pods meet and the number of those pods, or -1 if there is none.
func (c *Cluster) findMostSelectiveRequirement(requirements labels.Requirements) (bestIndex, fewestPodCount int) {
	bestIndex = -1
	for i, requirement := range requirements {
		if !requiresValue(requirement) {
			continue
		}
		index, podCount := c.getOrBuildLabelIndex(requirement.Key()), 0
		for _, value := range requirement.ValuesUnsorted() {
			pods, _ := index.Get(value)
			podCount += pods.Len()
		}
		if bestIndex < 0 || podCount < fewestPodCount {
			bestIndex, fewestPodCount = i, podCount
		}
	}
	return bestIndex, fewestPodCount
}

func requiresValue(r labels.Requirement) bool {
	return r.Operator() == selection.In || r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals
}

func (c *Cluster) iterateAssignedPods() iter.Seq2[*Pod, int] {
	return func(yield func(*Pod, int) bool) {
		for index := range c.nodeIndexUpperBound {
			node := c.NodeAt(index)
			if node == nil {
				continue
			}
			for _, pod := range node.pods {
				if !yield(pod, index) {
					return
				}
			}
		}
	}
}

func (c *Cluster) getOrBuildLabelIndex(key string) labelIndex {
	index, ok := c.labelIndexByKey.Get(key)
	switch {
	case ok || c.areAllLabelsIndexed:
	case c.labelIndexByKey.Len() == maxLazilyIndexedLabelKeys:
		c.indexAllLabels()
		index, _ = c.labelIndexByKey.Get(key)
	default:
		for pod, nodeIndex := range c.iterateAssignedPods() {
			if value, ok := pod.Object.Labels[key]; ok {
				index.EditOrAdd(c.owner, value).Set(c.owner, pod, nodeIndex)
			}
		}
		c.labelIndexByKey.Set(c.owner, key, index)
	}
	return index
}

func (c *Cluster) indexAllLabels() {
	c.areAllLabelsIndexed = true
	c.labelIndexByKey = cow.Map[string, labelIndex]{}
	for pod, nodeIndex := range c.iterateAssignedPods() {
		c.indexLabelsAndNamespace(pod, nodeIndex)
	}
}

// buildSamePodIndexesAs indexes the label keys, and the namespaces, that other has indexed.
func (c *Cluster) buildSamePodIndexesAs(other *Cluster) {
	if other.areNamespacesIndexed {
		c.indexNamespaces()
	}
	switch {
	case c.areAllLabelsIndexed:
	case other.areAllLabelsIndexed:
		c.indexAllLabels()
	default:
		for key := range other.labelIndexByKey.All() {
			c.getOrBuildLabelIndex(key)
		}
	}
}

func (c *Cluster) selectPodsByLabel(key string, values []string) iter.Seq2[*Pod, int] {
	index := c.getOrBuildLabelIndex(key)
	return func(yield func(*Pod, int) bool) {
		for _, value := range values {
			pods, _ := index.Get(value)
			for pod, nodeIndex := range pods.All() {
				if !yield(pod, nodeIndex) {
					return
				}
			}
		}
	}
}

// iterateIndexedLabels yields the labels of pod whose keys are indexed.
func (c *Cluster) iterateIndexedLabels(pod *Pod) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		if c.labelIndexByKey.Len() == 0 && !c.areAllLabelsIndexed {
			return
		}
		for key, value := range pod.Object.Labels {
			if _, ok := c.labelIndexByKey.Get(key); (ok || c.areAllLabelsIndexed) && !yield(key, value) {
				return
			}
		}
	}
}

func (c *Cluster) indexLabelsAndNamespace(pod *Pod, nodeIndex int) {
	if c.areNamespacesIndexed {
		c.podsByNamespace.EditOrAdd(c.owner, pod.Object.Namespace).Set(c.owner, pod, nodeIndex)
	}
	for key, value := range c.iterateIndexedLabels(pod) {
		c.labelIndexByKey.EditOrAdd(c.owner, key).EditOrAdd(c.owner, value).Set(c.owner, pod, nodeIndex)
	}
}

func (c *Cluster) removeFromLabelIndex(index *labelIndex, value string, pod *Pod) {
	pods := index.EditOrAdd(c.owner, value)
	pods.Delete(c.owner, pod)
	if pods.Len() == 0 {
		index.Delete(c.owner, value)
	}
}

func (c *Cluster) unindexLabelsAndNamespace(pod *Pod) {
	if c.areNamespacesIndexed {
		c.removeFromLabelIndex(&c.podsByNamespace, pod.Object.Namespace, pod)
	}
	for key, value := range c.iterateIndexedLabels(pod) {
		index := c.labelIndexByKey.EditOrAdd(c.owner, key)
		c.removeFromLabelIndex(index, value, pod)
		if index.Len() == 0 && c.areAllLabelsIndexed {
			c.labelIndexByKey.Delete(c.owner, key)
		}
	}
}

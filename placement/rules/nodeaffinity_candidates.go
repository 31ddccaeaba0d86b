package rules

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/placement"
)

// A candidateNodeFinder lists the nodes that a selector can match without testing all nodes.
// Each method returns a superset of them, or false if it finds none within maxCandidateCount
// entries.
// The result must not be modified, and may have unused indexes.
type candidateNodeFinder struct {
	cluster           *placement.Cluster
	maxCandidateCount int
}

// findForSelectorAndRequiredTerms covers the node selector and the required terms of affinity.
func (f candidateNodeFinder) findForSelectorAndRequiredTerms(affinity *parsedNodeAffinity) ([]int, bool) {
	for key, value := range affinity.nodeSelectorLabels {
		if nodeIndexes, ok := f.findByLabel(key, value); ok {
			return nodeIndexes, true
		}
	}
	if affinity.required == nil {
		return nil, false
	}
	return f.findForAnyTerm(affinity.requiredTerms)
}

func (f candidateNodeFinder) findForAnyTerm(terms []corev1.NodeSelectorTerm) (nodeIndexes []int, ok bool) {
	for _, term := range terms {
		termNodeIndexes, ok := f.findForTerm(term)
		if !ok {
			return nil, false
		}
		nodeIndexes = append(nodeIndexes, termNodeIndexes...)
	}
	return nodeIndexes, len(nodeIndexes) <= f.maxCandidateCount
}

func (f candidateNodeFinder) findForTerm(term corev1.NodeSelectorTerm) ([]int, bool) {
	for _, requirement := range term.MatchFields {
		if requirement.Key == metav1.ObjectNameField && requirement.Operator == corev1.NodeSelectorOpIn {
			return f.findByName(requirement.Values...)
		}
	}
	for _, requirement := range term.MatchExpressions {
		if requirement.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		if nodeIndexes, ok := f.findByLabel(requirement.Key, requirement.Values...); ok {
			return nodeIndexes, true
		}
	}
	return nil, false
}

func (f candidateNodeFinder) findByName(names ...string) (nodeIndexes []int, ok bool) {
	for _, name := range names {
		if node := f.cluster.Node(name); node != nil {
			nodeIndexes = append(nodeIndexes, node.Index())
		}
	}
	return nodeIndexes, len(nodeIndexes) <= f.maxCandidateCount
}

func (f candidateNodeFinder) findByLabel(key string, values ...string) (nodeIndexes []int, ok bool) {
	partition := f.cluster.PartitionByLabels(key)
	for _, value := range values {
		members := partition.ListNodeIndexes(partition.Find("=" + value))
		if len(nodeIndexes)+len(members) > f.maxCandidateCount {
			return nil, false
		}
		nodeIndexes = append(nodeIndexes, members...)
	}
	return nodeIndexes, true
}

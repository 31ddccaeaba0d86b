package rules

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/placement"
)

// topologyDomains assigns an index to each value of one topology key.
type topologyDomains struct {
	*placement.Partition
	unlabeledNodesPartIndex int // the part of the nodes that lack the label, or -1
}

func getTopologyDomains(c *placement.Cluster, topologyKey string) topologyDomains {
	p := c.PartitionByLabels(topologyKey)
	return topologyDomains{p, p.Find("")}
}

// getDomain returns the domain of nodeIndex, and false if the node lacks the label.
func (d topologyDomains) getDomain(nodeIndex int) (int, bool) {
	part := d.Of(nodeIndex)
	return part, part != d.unlabeledNodesPartIndex
}

// hasOneNodePerDomain reports whether the key is like a hostname. It may return a false
// negative after nodes are removed.
func (d topologyDomains) hasOneNodePerDomain() bool {
	return d.CountMultiNodeParts() == 0 || d.CountMultiNodeParts() == 1 && len(d.ListNodeIndexes(d.unlabeledNodesPartIndex)) > 1
}

// buildNodeIndexFilterSteps returns steps that filter by node index. getReasonIndex returns
// an index into reasons, whose first element must be the zero Reason.
func buildNodeIndexFilterSteps(reasons []placement.Reason, getReasonIndex func(nodeIndex int) int) placement.Steps {
	return placement.Steps{
		Filter: func(node *placement.Node) placement.Reason { return reasons[getReasonIndex(node.Index())] },
		FilterAll: func(nodeIndexes []int) []int {
			return slices.DeleteFunc(nodeIndexes, func(nodeIndex int) bool { return getReasonIndex(nodeIndex) != 0 })
		},
	}
}

// addPodLabelRequirements returns selector with one more requirement for each of keys in
// podLabels, using operator and the pod's value. A nil selector stays nil.
func addPodLabelRequirements(selector *metav1.LabelSelector, podLabels map[string]string, keys []string, operator metav1.LabelSelectorOperator) *metav1.LabelSelector {
	if selector == nil || len(keys) == 0 {
		return selector
	}
	merged := &metav1.LabelSelector{MatchLabels: maps.Clone(selector.MatchLabels), MatchExpressions: slices.Clone(selector.MatchExpressions)}
	for _, key := range keys {
		if value, ok := podLabels[key]; ok {
			merged.MatchExpressions = append(merged.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return merged
}

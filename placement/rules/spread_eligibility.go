package rules

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// eligibleNodes are the nodes whose pods one spread constraint counts: those that have the
// topology keys of all the pod's constraints, and pass its node inclusion policies.
type eligibleNodes struct {
	cacheKey    string // identifies those inputs and the constraint's topology key
	indexes     bitset.Set
	domainCount int
}

// maxCachedEligibleNodeSets limits spreadRule.eligibleNodesByKey.
const maxCachedEligibleNodeSets = 256

func (r *spreadRule) getEligibleNodes(a *placement.Attempt, s *spreadConstraint, allConstraints []spreadConstraint) (*eligibleNodes, error) {
	key := keys.New().AppendStrings(s.TopologyKey).AppendInts(int64(len(allConstraints)))
	for i := range allConstraints {
		key = key.AppendStrings(allConstraints[i].TopologyKey)
	}
	key = key.AppendBools(s.honorsAffinity(), s.honorsTaints())
	if s.honorsTaints() {
		key = appendTolerationsKey(key.AppendInts(int64(len(a.Pod.Object.Spec.Tolerations))), a.Pod)
	}
	if s.honorsAffinity() {
		key = appendSelectorAndAffinityKey(key, a.Pod.Object.Spec.NodeSelector, getRequiredNodeAffinity(a.Pod.Object))
	}
	if eligible, ok := r.eligibleNodesByKey.Get(string(key)); ok {
		return eligible, nil
	}
	eligible, err := s.findEligibleNodes(a.Cluster, a.Pod.Object, allConstraints)
	if err != nil {
		return nil, err
	}
	eligible.cacheKey = string(key)
	if r.eligibleNodesByKey.Len() == maxCachedEligibleNodeSets {
		r.eligibleNodesByKey = cow.Map[string, *eligibleNodes]{}
	}
	r.eligibleNodesByKey.Set(nil, eligible.cacheKey, eligible)
	return eligible, nil
}

func (s *spreadConstraint) honorsAffinity() bool {
	return ptr.Deref(s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
}

func (s *spreadConstraint) honorsTaints() bool {
	return ptr.Deref(s.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
}

func (s *spreadConstraint) findEligibleNodes(c *placement.Cluster, pod *corev1.Pod, allConstraints []spreadConstraint) (*eligibleNodes, error) {
	var predicates []func(*placement.Node) bool
	for i := range allConstraints {
		domains := getTopologyDomains(c, allConstraints[i].TopologyKey)
		predicates = append(predicates, func(node *placement.Node) bool { return domains.Of(node.Index()) != domains.unlabeledNodesPartIndex })
	}
	nodes := c.Nodes()
	if s.honorsAffinity() {
		affinity, err := parsePodNodeAffinity(pod)
		if err != nil {
			return nil, err
		}
		candidates, isLimitedToCandidates := candidateNodeFinder{c, maxExceptionNodes}.findForSelectorAndRequiredTerms(affinity)
		if isLimitedToCandidates {
			nodes = iterateExistingNodes(c, candidates)
		}
		if isLimitedToCandidates || affinity.usesMatchFields {
			predicates = append(predicates, func(node *placement.Node) bool { return affinity.matchesNode(node.Object) })
		} else if affinity.hasSelectorOrRequiredTerms() {
			predicates = append(predicates, memoizeByPartition(c.PartitionByLabels(affinity.labelKeys...), affinity.matchesNode))
		}
	}
	if s.honorsTaints() {
		predicates = append(predicates, memoizeByPartition(newTaintPartitionFunc(c)(), func(node *corev1.Node) bool { return !hasUntoleratedTaint(node, pod.Spec.Tolerations) }))
	}
	domains, eligible := getTopologyDomains(c, s.TopologyKey), new(eligibleNodes)
	seenDomains := bitset.New(domains.Len())
	for node := range nodes {
		if slices.ContainsFunc(predicates, func(predicate func(*placement.Node) bool) bool { return !predicate(node) }) {
			continue
		}
		eligible.addNode(node.Index())
		if domain := domains.Of(node.Index()); !seenDomains.Has(domain) {
			seenDomains.Add(domain)
			eligible.domainCount++
		}
	}
	return eligible, nil
}

func (e *eligibleNodes) addNode(index int) {
	e.indexes = append(e.indexes, make(bitset.Set, max(0, bitset.CountWords(index+1)-len(e.indexes)))...)
	e.indexes.Add(index)
}

// iterateExistingNodes yields the nodes of indexes, which may include unused ones.
func iterateExistingNodes(c *placement.Cluster, indexes []int) iter.Seq[*placement.Node] {
	return func(yield func(*placement.Node) bool) {
		for _, index := range indexes {
			if node := c.NodeAt(index); node != nil && node.Object != nil && !yield(node) {
				return
			}
		}
	}
}

func memoizeByPartition(p *placement.Partition, predicate func(*corev1.Node) bool) func(*placement.Node) bool {
	isEvaluated, results := make([]bool, p.Len()), make([]bool, p.Len())
	return func(node *placement.Node) bool {
		part := p.Of(node.Index())
		if !isEvaluated[part] {
			isEvaluated[part], results[part] = true, predicate(node.Object)
		}
		return results[part]
	}
}

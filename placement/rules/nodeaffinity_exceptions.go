package rules

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// maxExceptionNodes limits each list of nodes that is added to Pruning.ExceptionNodeIndexes, which
// are evaluated for each pod.
const maxExceptionNodes = 32

// addPruningExceptions returns pruning, which may be nil, with the nodes that pod prefers or excludes
// as exceptions if they are few. Pods that each name other nodes then share their results. The
// node affinity of pod must be valid.
func (r *nodeAffinityRule) addPruningExceptions(pruning *placement.Pruning, c *placement.Cluster, pod *corev1.Pod) *placement.Pruning {
	affinity := getNodeAffinity(pod)
	if affinity == nil {
		return pruning
	}
	finder := candidateNodeFinder{c, maxExceptionNodes}
	var preferredTerms []corev1.NodeSelectorTerm
	for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		preferredTerms = append(preferredTerms, term.Preference)
	}
	var exceptions []int
	scoresOnlyExceptions := false
	if len(preferredTerms) > 0 && r.addedAffinity.preferred == nil {
		if nodeIndexes, ok := finder.findForAnyTerm(preferredTerms); ok {
			exceptions = nodeIndexes
			scoresOnlyExceptions = true
			affinity = getRequiredNodeAffinity(pod)
		}
	}
	excludesNodes := slices.ContainsFunc(listNodeAffinityRequirements(affinity), isNotIn)
	if excludesNodes {
		affinity = affinity.DeepCopy()
		exceptions = append(exceptions, finder.clearNotInValuesAndListExcludedNodes(affinity)...)
	}
	if !excludesNodes && !scoresOnlyExceptions {
		return pruning
	}
	extended := ptr.Deref(pruning, placement.Pruning{})
	extended.DefaultCacheKey = appendSelectorAndAffinityKey(keys.New(), pod.Spec.NodeSelector, affinity).String()
	extended.ExceptionNodeIndexes = exceptions
	extended.ScoresOnlyExceptions = scoresOnlyExceptions
	return &extended
}

// A nodeSelectorRequirementRef points into the matchExpressions or matchFields of a term.
type nodeSelectorRequirementRef struct {
	*corev1.NodeSelectorRequirement
	isField bool
}

func isNotIn(requirement nodeSelectorRequirementRef) bool {
	return requirement.Operator == corev1.NodeSelectorOpNotIn
}

// listNodeAffinityRequirements returns the requirements of all terms of affinity, which may be nil.
func listNodeAffinityRequirements(affinity *corev1.NodeAffinity) (requirements []nodeSelectorRequirementRef) {
	if affinity == nil {
		return nil
	}
	addTerm := func(term corev1.NodeSelectorTerm) {
		for i := range term.MatchExpressions {
			requirements = append(requirements, nodeSelectorRequirementRef{&term.MatchExpressions[i], false})
		}
		for i := range term.MatchFields {
			requirements = append(requirements, nodeSelectorRequirementRef{&term.MatchFields[i], true})
		}
	}
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for _, term := range required.NodeSelectorTerms {
			addTerm(term)
		}
	}
	for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		addTerm(term.Preference)
	}
	return requirements
}

// clearNotInValuesAndListExcludedNodes clears, in place, the values of the NotIn requirements that exclude few
// nodes, and returns those nodes. All other nodes meet these requirements whatever the values.
func (f candidateNodeFinder) clearNotInValuesAndListExcludedNodes(affinity *corev1.NodeAffinity) (excludedNodeIndexes []int) {
	for _, requirement := range listNodeAffinityRequirements(affinity) {
		var nodeIndexes []int
		ok := false
		switch {
		case !isNotIn(requirement):
		case !requirement.isField:
			nodeIndexes, ok = f.findByLabel(requirement.Key, requirement.Values...)
		case requirement.Key == metav1.ObjectNameField:
			nodeIndexes, ok = f.findByName(requirement.Values...)
		}
		if ok && len(excludedNodeIndexes)+len(nodeIndexes) <= f.maxCandidateCount {
			excludedNodeIndexes = append(excludedNodeIndexes, nodeIndexes...)
			requirement.Values = nil
		}
	}
	return excludedNodeIndexes
}

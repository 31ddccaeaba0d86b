package rules

import (
	"context"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

var _ placement.Colocator = (*podAffinityRule)(nil)

// A podAffinityEquivalenceClass is the members of a group that have equal required affinity terms.
type podAffinityEquivalenceClass struct {
	resolvedTerms []corev1.PodAffinityTerm
	members       []*placement.Pod
}

// ListColocations returns, for each topology key of each distinct required affinity, the
// members that have the affinity and those that satisfy it.
func (r *podAffinityRule) ListColocations(_ context.Context, c *placement.Cluster, pending []*placement.Pod) (colocations []placement.Colocation) {
	for _, class := range groupByPodAffinity(pending) {
		terms, err := parseTerms(class.members[0].Object, "podAffinity", class.resolvedTerms)
		if err != nil {
			continue // The member's own attempt reports it.
		}
		isClassMember := map[*placement.Pod]bool{}
		for _, pod := range class.members {
			isClassMember[pod] = true
		}
		matchingPods := slices.DeleteFunc(slices.Clone(pending), func(pod *placement.Pod) bool { return !r.termMatcher.matchesAllTerms(pod.Object, terms...) })
		if len(matchingPods) == 0 {
			continue
		}
		matchingPods = slices.DeleteFunc(matchingPods, func(pod *placement.Pod) bool { return isClassMember[pod] })
		if len(matchingPods) == 0 && r.hasAssignedPodMatchingTerms(c, terms) {
			continue // The assigned pods determine the feasible domains, so the filter is exact.
		}
		topologyKeys := map[string]bool{}
		for _, term := range terms {
			topologyKeys[term.topologyKey] = true
		}
		for _, key := range slices.Sorted(maps.Keys(topologyKeys)) {
			colocations = append(colocations, placement.Colocation{
				Members:           slices.Concat(matchingPods, class.members),
				Level:             &placement.Level{Name: key, LabelKeys: []string{key}},
				RemoveRequirement: newPodAffinityRemover(class.members),
			})
		}
	}
	return colocations
}

func groupByPodAffinity(pods []*placement.Pod) (classes []*podAffinityEquivalenceClass) {
	for _, pod := range pods {
		terms, _ := getRequiredPodAffinityTerms(pod.Object)
		if len(terms) == 0 {
			continue
		}
		resolved := make([]corev1.PodAffinityTerm, len(terms))
		for i, term := range terms {
			resolved[i] = resolveTerm(term, pod.Object)
		}
		index := slices.IndexFunc(classes, func(class *podAffinityEquivalenceClass) bool { return reflect.DeepEqual(class.resolvedTerms, resolved) })
		if index < 0 {
			index = len(classes)
			classes = append(classes, &podAffinityEquivalenceClass{resolvedTerms: resolved})
		}
		classes[index].members = append(classes[index].members, pod)
	}
	return classes
}

func (r *podAffinityRule) hasAssignedPodMatchingTerms(c *placement.Cluster, terms []*podAffinityTerm) bool {
	for other := range c.SelectInNamespace(terms[0].onlyNamespace, terms[0].selector) {
		if r.termMatcher.matchesAllTerms(other.Object, terms...) {
			return true
		}
	}
	return false
}

// newPodAffinityRemover returns a Colocation.RemoveRequirement that removes the pod affinity of members.
func newPodAffinityRemover(members []*placement.Pod) func(*corev1.Pod) {
	isMember := map[string]bool{}
	for _, member := range members {
		isMember[string(member.Object.UID)] = true
	}
	return func(pod *corev1.Pod) {
		if isMember[string(pod.UID)] {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity, PodAntiAffinity: pod.Spec.Affinity.PodAntiAffinity}
		}
	}
}

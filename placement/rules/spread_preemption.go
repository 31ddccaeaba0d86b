package rules

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kallot/kallot/internal/preemption"
	"github.com/kallot/kallot/placement"
)

// A spreadPreemptionSteps has the BlockersOnOtherNodes and FilterRequiresPod steps of one attempt.
type spreadPreemptionSteps struct {
	attempt     *placement.Attempt
	constraints []spreadConstraint
	// podsByConstraintAndDomain has the counted pods by domain, the least important first. Each element is
	// computed on first use.
	podsByConstraintAndDomain []map[int][]*placement.Pod
}

// isCountedInOtherDomain reports whether other counts in another domain than that of node. Its eviction may
// then lower the minimum, and so raise the skew.
func (p *spreadPreemptionSteps) isCountedInOtherDomain(other *placement.Pod, node *placement.Node) bool {
	return isCountedForSpread(other.Object, p.attempt.Pod.Object.Namespace) && slices.ContainsFunc(p.constraints, func(s spreadConstraint) bool {
		return s.selector.Matches(labels.Set(other.Object.Labels)) && (node == nil || !isInSameDomain(p.attempt.Cluster, other, node, s.TopologyKey))
	})
}

// listBlockersOnOtherNodes returns the least important pods of the domains in which node exceeds the skew:
// as many as the excess, and some alternatives. If there is no such domain, it returns some pods
// of each, which the members of a gang may need evicted.
func (p *spreadPreemptionSteps) listBlockersOnOtherNodes(node *placement.Node) (blockers []*placement.Pod) {
	isRejected := slices.ContainsFunc(p.constraints, func(s spreadConstraint) bool { return !s.isWithinSkew(node.Index()) })
	for i := range p.constraints {
		s := &p.constraints[i]
		if excess := max(s.counter.getPodCount(node.Index())-s.maxAcceptableDomainPodCount, 0); (excess > 0 || !isRejected) && !s.counter.hasOneNodePerDomain() {
			pods := p.getCountedPodsByDomain(i)[s.counter.Of(node.Index())]
			blockers = append(blockers, pods[:min(len(pods), excess+preemption.MaxCandidatesForExactSearch)]...)
		}
	}
	return blockers
}

func (p *spreadPreemptionSteps) getCountedPodsByDomain(constraintIndex int) map[int][]*placement.Pod {
	if p.podsByConstraintAndDomain == nil {
		p.podsByConstraintAndDomain = make([]map[int][]*placement.Pod, len(p.constraints))
	}
	if cachedPodsByDomain := p.podsByConstraintAndDomain[constraintIndex]; cachedPodsByDomain != nil {
		return cachedPodsByDomain
	}
	s, podsByDomain := &p.constraints[constraintIndex], map[int][]*placement.Pod{}
	for pod, node := range p.attempt.Cluster.SelectInNamespace(p.attempt.Pod.Object.Namespace, s.selector) {
		if isCountedForSpread(pod.Object, p.attempt.Pod.Object.Namespace) && s.eligible.indexes.Has(node.Index()) {
			domain := s.counter.Of(node.Index())
			podsByDomain[domain] = append(podsByDomain[domain], pod)
		}
	}
	for _, pods := range podsByDomain {
		slices.SortFunc(pods, func(a, b *placement.Pod) int {
			return preemption.CompareByDescendingImportance(preemption.Victim{Pod: b.Object, Priority: b.Priority()}, preemption.Victim{Pod: a.Object, Priority: a.Priority()})
		})
	}
	p.podsByConstraintAndDomain[constraintIndex] = podsByDomain
	return podsByDomain
}

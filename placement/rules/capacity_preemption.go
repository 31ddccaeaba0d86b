package rules

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// This file has the implementations of Steps.AppendCapacityConditions, Steps.BlockersOnOtherNodes and Steps.FilterRequiresPod,
// except for claims and topology spread.

func getPodCountUsage(*placement.Pod) int64 { return 1 }

func getZeroUsage(*placement.Pod) int64 { return 0 }

func (d *fitRequest) appendCapacityConditions(capacities []placement.CapacityCondition, node *placement.Node) []placement.CapacityCondition {
	capacities = append(capacities, placement.CapacityCondition{Request: 1, Free: node.FreePods(), GetUsage: getPodCountUsage})
	if d.cpu > 0 {
		capacities = append(capacities, placement.CapacityCondition{Request: d.cpu, Free: node.CPU().Free(), Resource: corev1.ResourceCPU})
	}
	if d.memory > 0 {
		capacities = append(capacities, placement.CapacityCondition{Request: d.memory, Free: node.Memory().Free(), Resource: corev1.ResourceMemory})
	}
	for i := range d.scalars {
		if scalar, u := &d.scalars[i], node.Usage(d.scalars[i].name); !d.exemptions.isExempt(scalar.name, u) {
			capacities = append(capacities, placement.CapacityCondition{Request: scalar.amount, Free: u.Free(), Resource: scalar.name})
		}
	}
	return capacities
}

// newPortCapacityConditionsStep returns an AppendCapacityConditions step by which one copy fits, once every pod with a
// conflicting port is evicted.
func newPortCapacityConditionsStep(requestedPorts []corev1.ContainerPort) func([]placement.CapacityCondition, *placement.Node) []placement.CapacityCondition {
	countConflict := func(pod *placement.Pod) int64 {
		if hasPortConflict(pod.HostPorts(), requestedPorts) {
			return 1
		}
		return 0
	}
	return func(capacities []placement.CapacityCondition, node *placement.Node) []placement.CapacityCondition {
		free := int64(1)
		for _, pod := range node.Pods() {
			free -= countConflict(pod)
		}
		return append(capacities, placement.CapacityCondition{Request: 1, Free: free, GetUsage: countConflict})
	}
}

// addPreemptionSteps sets the AppendCapacityConditions, BlockersOnOtherNodes and FilterRequiresPod
// of steps. It reads steps.Slots, which may be nil and must not be assigned later.
func (r *podAffinityRule) addPreemptionSteps(steps *placement.Steps, a *placement.Attempt, affinityTerms, antiAffinityTerms []*podAffinityTerm) {
	if len(affinityTerms) > 0 {
		steps.FilterRequiresPod = func(other *placement.Pod, node *placement.Node) bool {
			return r.termMatcher.matchesAllTerms(other.Object, affinityTerms...) && (node == nil || slices.ContainsFunc(affinityTerms, func(term *podAffinityTerm) bool {
				return isInSameDomain(a.Cluster, other, node, term.topologyKey)
			}))
		}
	}
	if countSlots := steps.Slots; countSlots != nil {
		steps.AppendCapacityConditions = func(capacities []placement.CapacityCondition, node *placement.Node) []placement.CapacityCondition {
			if countSlots(node, 2) == 1 {
				capacities = append(capacities, placement.CapacityCondition{Request: 1, Free: 1, GetUsage: getZeroUsage})
			}
			return capacities
		}
	}
	var conflictingPodsByDomain map[labelOrNamespace][]*placement.Pod
	steps.BlockersOnOtherNodes = func(node *placement.Node) (blockers []*placement.Pod) {
		if conflictingPodsByDomain == nil {
			conflictingPodsByDomain = r.indexConflictingPodsByDomain(a.Cluster, a.Pod.Object, antiAffinityTerms)
		}
		for key, value := range node.Object.Labels {
			blockers = append(blockers, conflictingPodsByDomain[labelOrNamespace{key, value}]...)
		}
		return blockers
	}
}

// isInSameDomain reports whether node and that of pod have the same value of topologyKey.
func isInSameDomain(c *placement.Cluster, pod *placement.Pod, node *placement.Node, topologyKey string) bool {
	podNode := c.Node(pod.NodeName())
	return podNode != nil && podNode.Object.Labels[topologyKey] == node.Object.Labels[topologyKey]
}

// indexConflictingPodsByDomain returns, by topology key and value, the pods that exclude pod from a domain
// of several nodes, by its anti-affinity or by theirs.
func (r *podAffinityRule) indexConflictingPodsByDomain(c *placement.Cluster, pod *corev1.Pod, antiAffinityTerms []*podAffinityTerm) map[labelOrNamespace][]*placement.Pod {
	conflicts := map[labelOrNamespace][]*placement.Pod{}
	addConflict := func(other *placement.Pod, node *placement.Node, topologyKey string) {
		if value, ok := node.Object.Labels[topologyKey]; ok {
			conflicts[labelOrNamespace{topologyKey, value}] = append(conflicts[labelOrNamespace{topologyKey, value}], other)
		}
	}
	for _, term := range antiAffinityTerms {
		if term.topologyKey == corev1.LabelHostname {
			continue
		}
		for other, node := range c.SelectInNamespace(term.onlyNamespace, term.selector) {
			if r.termMatcher.matchesNamespace(term, other.Object.Namespace) {
				addConflict(other, node, term.topologyKey)
			}
		}
	}
	for encodedTerm, entry := range r.existingAntiAffinityTerms.All() {
		if entry.term == nil || entry.term.topologyKey == corev1.LabelHostname || !r.termMatcher.matchesAllTerms(pod, entry.term) {
			continue
		}
		for nodeIndex := range entry.podCountByNodeIndex.All() {
			node := c.NodeAt(nodeIndex)
			for _, other := range node.Pods() {
				if node.Object != nil && hasAntiAffinityTerm(other.Object, encodedTerm) {
					addConflict(other, node, entry.term.topologyKey)
				}
			}
		}
	}
	return conflicts
}

func hasAntiAffinityTerm(pod *corev1.Pod, encodedTerm string) bool {
	_, terms := getRequiredPodAffinityTerms(pod)
	for _, term := range terms {
		if encodeTerm(resolveTerm(term, pod)) == encodedTerm {
			return true
		}
	}
	return false
}

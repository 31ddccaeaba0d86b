package placement

import "slices"

// This file applies Steps.FilterRequiresPod. A dependency is a unit whose eviction may make a filter
// reject the preemptor, so the searches cannot assume that more victims only help.

// A gangDependencyCache has, for whole gangs, the members on which a pod may depend on any node. It
// keeps the cost of a node independent of the size of a gang.
type gangDependencyCache struct {
	preemptor          *Pod
	dependenciesByUnit map[*VictimUnit][]*Pod
}

// mayDependOnPods reports whether a rule has a FilterRequiresPod step.
func (a *Attempt) mayDependOnPods() bool {
	for i := range a.steps {
		if a.steps[i].FilterRequiresPod != nil {
			return true
		}
	}
	return false
}

func (a *Attempt) dependsOn(other *Pod, node *Node) bool {
	for i := range a.steps {
		if dependsOn := a.steps[i].FilterRequiresPod; dependsOn != nil && dependsOn(other, node) {
			return true
		}
	}
	return false
}

// isPreemptorDependency reports whether the pod of s.currentPreemptorAttempt may depend on unit on node, or on any node if
// that is nil.
func (s *victimSearch) isPreemptorDependency(unit *VictimUnit, node *Node) bool {
	if !unit.IsWholeGang() {
		return !unit.IsTerminating() && s.currentPreemptorAttempt.dependsOn(s.cluster.Pod(unit.Victims[0].Pod.UID), node)
	}
	if cache := &s.dependencyCache; cache.preemptor == nil || !areReplicas(cache.preemptor, s.currentPreemptorAttempt.Pod) {
		*cache = gangDependencyCache{s.currentPreemptorAttempt.Pod, map[*VictimUnit][]*Pod{}}
	}
	members, ok := s.dependencyCache.dependenciesByUnit[unit]
	if !ok {
		members = slices.DeleteFunc(s.listVictims([]*VictimUnit{unit}), func(member *Pod) bool { return !s.currentPreemptorAttempt.dependsOn(member, nil) })
		s.dependencyCache.dependenciesByUnit[unit] = members
	}
	return slices.ContainsFunc(members, func(member *Pod) bool { return s.currentPreemptorAttempt.dependsOn(member, node) })
}

// markDependencies sets IsPreemptorDependency of the candidates, and reports whether there is one.
func (s *victimSearch) markDependencies(problem *nodePreemptionProblem) (hasDependency bool) {
	if !s.currentPreemptorAttempt.mayDependOnPods() {
		return false
	}
	node := s.cluster.NodeAt(problem.nodeIndex)
	for i := range problem.Candidates {
		candidate := &problem.Candidates[i]
		candidate.IsPreemptorDependency = s.isPreemptorDependency(candidate.EvictionUnit, node)
		hasDependency = hasDependency || candidate.IsPreemptorDependency
	}
	return hasDependency
}

// addCheapestNonDependencyVictims returns selectedUnits, which are the cheapest of candidates with which
// the policy admits the pod. If one is a dependency, it adds the cheapest of the others.
func (s *victimSearch) addCheapestNonDependencyVictims(selectedUnits, candidates []*VictimUnit) []*VictimUnit {
	isDependency := func(unit *VictimUnit) bool { return s.isPreemptorDependency(unit, nil) }
	if !slices.ContainsFunc(selectedUnits, isDependency) {
		return selectedUnits
	}
	alternatives := s.selection.ExtendVictimsForAdmission(nil, slices.DeleteFunc(slices.Clone(candidates), isDependency))
	if !alternatives.IsFound {
		return selectedUnits
	}
	return slices.Concat(selectedUnits, slices.DeleteFunc(alternatives.Units, func(unit *VictimUnit) bool { return slices.Contains(selectedUnits, unit) }))
}

// waiveInterMemberRejections returns a without the rejections that the other members of the gang may
// resolve, such as that of a spread constraint. Slots under the result are upper bounds.
func (s *victimSearch) waiveInterMemberRejections(a *Attempt) *Attempt {
	if !a.mayDependOnPods() {
		return a
	}
	relaxed := &Attempt{Cluster: a.Cluster, Pod: a.Pod, steps: slices.Clone(a.steps)}
	for i := range relaxed.steps {
		step := &relaxed.steps[i]
		if step.Filter == nil || step.FilterRequiresPod == nil {
			continue
		}
		members := slices.DeleteFunc(slices.Clone(s.preemptors), func(member *Pod) bool { return member == a.Pod || !step.FilterRequiresPod(member, nil) })
		if len(members) == 0 {
			continue
		}
		// A member of the same shape is rejected for the same reason, so it cannot resolve an unresolvable
		// rejection.
		areAllSameShape := !slices.ContainsFunc(members, func(member *Pod) bool { return !haveSameShape(member, a.Pod) })
		filter := step.Filter
		step.Filter = func(node *Node) Reason {
			if rejection := filter(node); rejection.Unresolvable && areAllSameShape {
				return rejection
			}
			return Reason{}
		}
	}
	return relaxed
}

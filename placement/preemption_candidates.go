package placement

import (
	"context"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/preemption"
)

// A victimSearch is the state of one preemption decision, for a pod or for a gang.
type victimSearch struct {
	ctx                   context.Context
	cluster               *Cluster // before any eviction; never changed
	preemptors            []*Pod   // the preemptors
	firstPreemptorAttempt *Attempt // of preemptors[0] on cluster; its rules protect victims
	// currentPreemptorAttempt is that of the pod for which nodes are evaluated, on cluster or on a fork in
	// which earlier members are placed.
	currentPreemptorAttempt *Attempt
	minPreemptorPriority    int32 // the lowest of preemptors
	// skipsAlreadyFeasibleNodes excludes the nodes that a pod fits already.
	skipsAlreadyFeasibleNodes bool

	policy                VictimPolicy // nil if only priority decides
	victimPolicyRuleNames []string     // the name of its rule, if there is one
	selection             *preemption.Selection
	unitBuilder           preemption.UnitBuilder
	victimGrouper         VictimGrouper // nil if no rule is one
	// admissionVictimCandidates are candidates on every node, because the policy rejects the pod.
	admissionVictimCandidates []*VictimUnit
	podsByDisruptAllGroup     map[nativeGroupKey][]types.UID // built on first use
	reusableTrial             *Trial
	dependencyCache           gangDependencyCache
	// rulesSkippedInFullDryRun is victimPolicyRuleNames while admission is left to a later step.
	rulesSkippedInFullDryRun []string

	// lastCandidatePod avoids a lookup in findPod. It is a pod of cluster, or nil.
	lastCandidatePod                     *Pod
	capacityBuffer                       []CapacityCondition
	dryRunCount                          int
	isApproximate, hasReachedSearchLimit bool
}

// newVictimSearch returns nil if preemptors may not preempt. firstPreemptorAttempt is the attempt of
// preemptors[0].
func newVictimSearch(ctx context.Context, firstPreemptorAttempt *Attempt, preemptors []*Pod) *victimSearch {
	c := firstPreemptorAttempt.Cluster
	s := &victimSearch{ctx: ctx, cluster: c, preemptors: preemptors, firstPreemptorAttempt: firstPreemptorAttempt, currentPreemptorAttempt: firstPreemptorAttempt, minPreemptorPriority: math.MaxInt32}
	for _, pod := range preemptors {
		if !c.mayPreempt(pod) {
			return nil
		}
		s.minPreemptorPriority = min(s.minPreemptorPriority, c.getEffectivePriority(pod))
	}
	if c.areAwaitingClaimDeallocation(ctx, preemptors) {
		return nil
	}
	s.selection = preemption.NewSelection(preemption.PriorityPolicy(s.minPreemptorPriority))
	for i := range firstPreemptorAttempt.steps {
		step := &firstPreemptorAttempt.steps[i]
		if step.Refusal.Unresolvable {
			return nil
		}
		if step.VictimPolicy != nil && s.policy == nil {
			s.policy = step.VictimPolicy(preemptors, s.minPreemptorPriority)
			if s.policy == nil {
				return nil
			}
			s.victimPolicyRuleNames = []string{c.getRuleName(step.ruleIndex)}
			s.selection = preemption.NewSelection(s.policy)
		}
	}
	s.unitBuilder = preemption.UnitBuilder{
		Budgets: &c.disruptionBudgets, GetGangID: s.getGangID, ListGangMembers: s.listGangMembers, ListGangGroupMembers: s.listGangGroupMembers,
		IsEvictable: func(victim preemption.Victim) bool { return s.isEvictable(s.findPod(victim)) },
	}
	s.victimGrouper, _ = RuleOf[VictimGrouper](c)
	s.reusableTrial = s.newTrial(nil)
	return s
}

func (s *victimSearch) cloneWithoutPolicy() *victimSearch {
	clone := *s
	clone.policy, clone.victimPolicyRuleNames = nil, nil
	clone.admissionVictimCandidates = nil
	clone.selection = preemption.NewSelection(preemption.PriorityPolicy(s.minPreemptorPriority))
	clone.unitBuilder.ClearCache() // a rule's Protects may change between calls of its Preempt
	return &clone
}

// prepareAttempt prepares a for pod on c, with the rules of s.firstPreemptorAttempt except skippedRules.
func (s *victimSearch) prepareAttempt(c *Cluster, pod *Pod, skippedRules []string, a *Attempt) error {
	a.includesRule = s.firstPreemptorAttempt.includesRule
	if len(skippedRules) > 0 {
		a.includesRule = func(rule string) bool {
			return !slices.Contains(skippedRules, rule) && (s.firstPreemptorAttempt.includesRule == nil || s.firstPreemptorAttempt.includesRule(rule))
		}
	}
	if err := c.prepareAttempt(s.ctx, pod, a); err != nil {
		return err
	}
	for _, rule := range s.firstPreemptorAttempt.waivedRules {
		a.Waive(rule)
	}
	return nil
}

func (s *victimSearch) isEvictable(pod *Pod) bool {
	if pod == nil || pod.nodeName == "" || !pod.isTerminating && s.cluster.haveSameNativeRoot(pod, s.preemptors[0]) {
		return false
	}
	for i := range s.firstPreemptorAttempt.steps {
		if protects := s.firstPreemptorAttempt.steps[i].Protects; protects != nil && protects(pod) {
			return false
		}
	}
	return true
}

func (s *victimSearch) newVictim(pod *Pod) preemption.Victim {
	return preemption.Victim{Pod: pod.Object, Priority: s.cluster.getEffectivePriority(pod)}
}

func (s *victimSearch) findPod(victim preemption.Victim) *Pod {
	if s.lastCandidatePod != nil && s.lastCandidatePod.Object == victim.Pod {
		return s.lastCandidatePod
	}
	return s.cluster.Pod(victim.Pod.UID)
}

// listVictims returns the pods of disjoint units, the most important first.
func (s *victimSearch) listVictims(units []*VictimUnit) (pods []*Pod) {
	for _, victim := range preemption.ListVictimsByImportance(units) {
		pods = append(pods, s.cluster.Pod(victim.Pod.UID))
	}
	return pods
}

func (s *victimSearch) getGangID(victim preemption.Victim) string {
	pod := s.findPod(victim)
	if root, ok := s.cluster.findHighestDisruptAllGroup(pod); ok {
		return root.String()
	}
	if s.victimGrouper != nil {
		return s.victimGrouper.GetVictimGang(pod)
	}
	return ""
}

func (s *victimSearch) listGangMembers(victim preemption.Victim) (members []preemption.Victim, minMemberCount int) {
	pod := s.cluster.Pod(victim.Pod.UID)
	var uids []types.UID
	if root, ok := s.cluster.findHighestDisruptAllGroup(pod); ok {
		if s.podsByDisruptAllGroup == nil {
			s.podsByDisruptAllGroup = s.cluster.indexPodsByDisruptAllGroup()
		}
		uids, minMemberCount = s.podsByDisruptAllGroup[root], math.MaxInt
	} else {
		uids, minMemberCount = s.victimGrouper.ListVictimGang(pod)
	}
	return s.listAssignedNonTerminatingVictims(uids), minMemberCount
}

func (s *victimSearch) listGangGroupMembers(victim preemption.Victim) []preemption.Victim {
	pod := s.cluster.Pod(victim.Pod.UID)
	if _, isInDisruptAllGroup := s.cluster.findHighestDisruptAllGroup(pod); isInDisruptAllGroup {
		return nil
	}
	return s.listAssignedNonTerminatingVictims(s.victimGrouper.ListVictimGangGroup(pod))
}

// listAssignedNonTerminatingVictims returns those of the pods that have a node and are not terminating.
func (s *victimSearch) listAssignedNonTerminatingVictims(uids []types.UID) (victims []preemption.Victim) {
	for _, uid := range uids {
		if pod := s.cluster.Pod(uid); pod != nil && pod.nodeName != "" && !pod.isTerminating {
			victims = append(victims, s.newVictim(pod))
		}
	}
	return victims
}

// listAdmissionVictimCandidates returns the units whose eviction may make the policy admit the pods.
func (s *victimSearch) listAdmissionVictimCandidates() []*VictimUnit {
	if s.policy == nil || s.policy.AdmitsPreemptor() {
		return nil
	}
	var victims []preemption.Victim
	for _, obj := range s.policy.ListAdmissionBlockers() {
		pod := s.cluster.Pod(obj.UID)
		if pod == nil {
			continue
		}
		victim := s.newVictim(pod)
		if _, mayBeEligible := s.policy.EstimateTier(obj, victim.Priority); mayBeEligible {
			victims = append(victims, victim)
		}
	}
	return s.unitBuilder.ListUnits(victims)
}

// listCapacities returns the capacities of all rules, in a buffer that the next call reuses.
func (s *victimSearch) listCapacities(node *Node) []CapacityCondition {
	capacities, _ := s.listCapacitiesOfSteps(node, true)
	return capacities
}

// listCapacitiesOfSteps is listCapacities, without the Costly steps unless includesCostlySteps is true.
func (s *victimSearch) listCapacitiesOfSteps(node *Node, includesCostlySteps bool) (capacities []CapacityCondition, hasOmittedSteps bool) {
	s.capacityBuffer = s.capacityBuffer[:0]
	for i := range s.currentPreemptorAttempt.steps {
		switch step := &s.currentPreemptorAttempt.steps[i]; {
		case step.AppendCapacityConditions == nil:
		case step.Costly && !includesCostlySteps:
			hasOmittedSteps = true
		default:
			s.capacityBuffer = step.AppendCapacityConditions(s.capacityBuffer, node)
		}
	}
	return s.capacityBuffer, hasOmittedSteps
}

// A nodePreemptionProblem is the victim selection problem of one node. Its FitsAfterEvicting is nil
// until a search needs dry runs.
type nodePreemptionProblem struct {
	preemption.NodeProblem
	nodeIndex int
	// candidatePods are those of the node's pods and blockers that may be victims. A partial dry run
	// removes only these members of a gang, so that its cost does not depend on the gang's size.
	candidatePods []*Pod
	// rulesSkippedInPartialDryRun need not run in a partial dry run (see enableDryRuns): the rule of
	// the victim policy, and the rules that accept the node and reserve nothing.
	rulesSkippedInPartialDryRun []string
}

func (p *nodePreemptionProblem) clearCapacities() {
	p.Capacities = nil
	for i := range p.Candidates {
		p.Candidates[i].MaxFreedByCapacity = nil
	}
}

// newNodeProblem returns nil if no eviction makes the node feasible.
func (s *victimSearch) newNodeProblem(nodeIndex int) *nodePreemptionProblem {
	node := s.currentPreemptorAttempt.Cluster.NodeAt(nodeIndex)
	p := &nodePreemptionProblem{nodeIndex: nodeIndex, rulesSkippedInPartialDryRun: slices.Clip(s.victimPolicyRuleNames)}
	isRejected, isUnknown := false, false
	var blockers []*Pod
	for i := range s.currentPreemptorAttempt.steps {
		step := &s.currentPreemptorAttempt.steps[i]
		if step.Filter == nil {
			continue
		}
		switch rejection := step.Filter(node); {
		case rejection.IsUnknown():
			isUnknown = true
		case rejection.Unresolvable:
			return nil
		case rejection.Refused():
			isRejected = true
			if step.BlockersOnOtherNodes != nil {
				blockers = append(blockers, step.BlockersOnOtherNodes(node)...)
			}
		case step.Reserve == nil && step.Slots == nil && !step.Refusal.Refused():
			p.rulesSkippedInPartialDryRun = append(p.rulesSkippedInPartialDryRun, s.cluster.getRuleName(step.ruleIndex))
		}
	}
	if isUnknown && !isRejected { // The pod may fit, and a search limit never causes an eviction.
		s.hasReachedSearchLimit = true
		return nil
	}
	capacities := s.listCapacities(node)
	needsAnyVictim := isRejected && !slices.ContainsFunc(capacities, func(c CapacityCondition) bool { return c.Free < c.Request })
	if needsAnyVictim {
		capacities = append(capacities, CapacityCondition{Request: 1, GetUsage: func(*Pod) int64 { return math.MaxInt32 }})
	}
	s.addVictimCandidates(p, node, blockers, capacities, needsAnyVictim)
	return p
}

// addVictimCandidates sets the capacities, pods and candidates of p. If lastCapacityRequiresAnyVictim is true,
// the last capacity only requires at least one victim, so a pod on another node frees it too.
func (s *victimSearch) addVictimCandidates(p *nodePreemptionProblem, node *Node, blockers []*Pod, capacities []CapacityCondition, lastCapacityRequiresAnyVictim bool) {
	p.Capacities = make([]preemption.CapacityConstraint, len(capacities))
	for i := range capacities {
		p.Capacities[i] = preemption.CapacityConstraint{Request: capacities[i].Request, Free: capacities[i].Free}
	}
	maxCandidateCount := len(node.pods) + len(blockers) + len(s.admissionVictimCandidates)
	p.Candidates, p.candidatePods = make([]preemption.Candidate, 0, maxCandidateCount), make([]*Pod, 0, maxCandidateCount)
	freedAmountBuffer := make([]int64, 0, maxCandidateCount*len(capacities))
	findOrAddCandidateFreedAmounts := func(unit *VictimUnit, mayBeAlreadyAdded bool) []int64 {
		for i := len(p.Candidates) - 1; mayBeAlreadyAdded && i >= 0; i-- {
			if p.Candidates[i].EvictionUnit == unit {
				return p.Candidates[i].MaxFreedByCapacity
			}
		}
		freedAmountBuffer = append(freedAmountBuffer, make([]int64, len(capacities))...)
		freed := freedAmountBuffer[len(freedAmountBuffer)-len(capacities):]
		if lastCapacityRequiresAnyVictim {
			freed[len(freed)-1] = math.MaxInt32
		}
		p.Candidates = append(p.Candidates, preemption.Candidate{EvictionUnit: unit, MaxFreedByCapacity: freed})
		return freed
	}
	addPod := func(pod *Pod, isOnNode bool) {
		if s.currentPreemptorAttempt.Cluster != s.cluster || !isOnNode {
			pod = s.cluster.Pod(pod.Object.UID) // a dry run may have replaced it with a copy
		}
		if pod == nil || pod.nodeName == "" || !s.mayBeVictim(pod) || !isOnNode && slices.Contains(p.candidatePods, pod) {
			return
		}
		p.candidatePods, s.lastCandidatePod = append(p.candidatePods, pod), pod
		singlePodUnit, wholeGangUnit := s.unitBuilder.GetOrBuildUnits(s.newVictim(pod))
		for _, unit := range [...]*VictimUnit{singlePodUnit, wholeGangUnit} {
			if unit == nil {
				continue
			}
			freed := findOrAddCandidateFreedAmounts(unit, unit == wholeGangUnit)
			for i := 0; isOnNode && i < len(capacities); i++ {
				freed[i] = checked.SaturatingAdd(freed[i], capacities[i].getUsage(pod))
			}
		}
	}
	for _, pod := range node.pods {
		addPod(pod, true)
	}
	slices.SortFunc(blockers, compareByDescendingImportance) // a rule may list them in any order
	for _, pod := range blockers {
		addPod(pod, false)
	}
	for _, unit := range s.admissionVictimCandidates {
		findOrAddCandidateFreedAmounts(unit, true)
	}
}

// mayBeVictim is an inexpensive necessary condition.
func (s *victimSearch) mayBeVictim(pod *Pod) bool {
	return s.policy != nil || s.cluster.getEffectivePriority(pod) < s.minPreemptorPriority
}

// mayAnyPodBeVictim returns false if only priority selects victims, and no pod has a lower one.
func (s *victimSearch) mayAnyPodBeVictim() bool {
	if s.policy != nil || s.currentPreemptorAttempt.hasPreemptSteps() {
		return true
	}
	for priority := range s.cluster.assignedPodCountsByPriority.All() {
		if priority < s.minPreemptorPriority {
			return true
		}
	}
	for _, group := range s.cluster.nativeGroups.All() {
		if group.priority != nil && *group.priority < s.minPreemptorPriority {
			return true
		}
	}
	return false
}

func (a *Attempt) hasPreemptSteps() bool {
	return slices.ContainsFunc(a.steps, func(step ruleSteps) bool { return step.Preempt != nil })
}

// enableDryRuns makes p check victims with the rules. If isFullDryRun is true, each dry run
// has a new fork, all rules but s.rulesSkippedInFullDryRun, and all pods of a gang: a rule may
// need a victim to stay, and one that is not a Restorer may not restore everything that a removal
// has freed.
func (s *victimSearch) enableDryRuns(p *nodePreemptionProblem, isFullDryRun bool) {
	p.FitsAfterEvicting = func(units []*VictimUnit, copyCount int) bool {
		s.dryRunCount++
		trial, skippedRules := s.reusableTrial, p.rulesSkippedInPartialDryRun
		var victims []*Pod
		if isFullDryRun {
			trial, skippedRules = s.newTrial(nil), s.rulesSkippedInFullDryRun
			for _, obj := range preemption.ListPods(units) {
				victims = append(victims, s.cluster.Pod(obj.UID))
			}
		} else {
			victims = slices.DeleteFunc(slices.Clone(p.candidatePods), func(pod *Pod) bool {
				singlePodUnit, wholeGangUnit := s.unitBuilder.GetOrBuildUnits(s.newVictim(pod))
				return !slices.Contains(units, singlePodUnit) && !slices.Contains(units, wholeGangUnit)
			})
		}
		trial.Node = s.cluster.NodeAt(p.nodeIndex)
		trial.removedPods.SetRemovedItems(victims)
		fits := s.ctx.Err() == nil && trial.fitsPodCopies(copyCount, skippedRules)
		s.reusableTrial.hasReachedSearchLimit = s.reusableTrial.hasReachedSearchLimit || trial.hasReachedSearchLimit
		return fits
	}
}

// mayPreempt applies spec.preemptionPolicy of the pod's root group, or else of the pod.
func (c *Cluster) mayPreempt(pod *Pod) bool {
	if _, root := c.findNativeRoot(pod); root != nil && root.preemptionPolicy != "" {
		return root.preemptionPolicy != corev1.PreemptNever
	}
	policy := pod.Object.Spec.PreemptionPolicy
	return policy == nil || *policy != corev1.PreemptNever
}

// validatePreemptionPolicy accepts "", which stands for the default.
func validatePreemptionPolicy(policy corev1.PreemptionPolicy) error {
	if policy != "" && policy != corev1.PreemptNever && policy != corev1.PreemptLowerPriority {
		return fmt.Errorf("spec.preemptionPolicy: %q is neither %s nor %s", policy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	}
	return nil
}

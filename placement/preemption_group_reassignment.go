package placement

import "github.com/kallot/kallot/internal/preemption"

// maxReassignmentSteps limits the evictions and node evaluations of one memberReassigner.
const maxReassignmentSteps = 1 << 11

// A memberReassigner backtracks over the nodes of members that differ in shape, for fixed
// victims. It finds the reprievals for which several members must move.
type memberReassigner struct {
	*victimSearch
	candidateNodeIndexes []int
	memberOrder          []int
	stepCount            int
}

// findPlan returns a verified plan with the victims of result, or nil.
func (r *memberReassigner) findPlan(result preemption.Result) *verifiedPreemptionPlan {
	victims := r.listVictims(result.Units)
	r.stepCount += len(victims)
	if r.stepCount+len(r.preemptors) > maxReassignmentSteps {
		return nil
	}
	fork, nodeIndexByMember := r.cluster.Fork(), make([]int, len(r.preemptors))
	for _, victim := range victims {
		fork.Remove(victim.Object)
	}
	if !r.tryAssignMembers(fork, r.memberOrder, nodeIndexByMember) {
		return nil
	}
	return r.verifyPlan(result, nodeIndexByMember, nil)
}

// tryAssignMembers sets nodeIndexByMember[i] for each i in memberIndexes, so that they all fit c.
func (r *memberReassigner) tryAssignMembers(c *Cluster, memberIndexes, nodeIndexByMember []int) bool {
	if len(memberIndexes) == 0 {
		return true
	}
	pod, filteringAttempt := r.preemptors[memberIndexes[0]], new(Attempt)
	if r.prepareAttempt(c.Fork(), pod, nil, filteringAttempt) != nil {
		return false
	}
	for _, index := range r.candidateNodeIndexes {
		r.stepCount++
		if r.stepCount > maxReassignmentSteps {
			return false
		}
		if filteringAttempt.runAdmitAndFilter(filteringAttempt.Cluster.NodeAt(index)).Refused() {
			continue
		}
		fork, reservingAttempt := c.Fork(), new(Attempt)
		if r.prepareAttempt(fork, pod, nil, reservingAttempt) != nil {
			return false
		}
		nodeIndexByMember[memberIndexes[0]] = index
		if _, rejection := reservingAttempt.Reserve(fork.NodeAt(index)); !rejection.Refused() && r.tryAssignMembers(fork, memberIndexes[1:], nodeIndexByMember) {
			return true
		}
	}
	return false
}

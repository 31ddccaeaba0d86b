package plugins

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// The minimum interval between activations of a pod doubles after each one, at most
	// maxActivationBackoffDoublings times.
	maxActivationBackoffDoublings = 7
	// A gang that is rejected at Permit backs off for 0.5 to 1 s at first, and for 8 to 16
	// s after maxGangBackoffDoublings rejections.
	initialGangBackoff      = 500 * time.Millisecond
	maxGangBackoffDoublings = 4
)

// unschedulablePods records the rejections of pending pods, for [Set.runActivationLoop].
type unschedulablePods struct {
	mu                    sync.Mutex
	lastCycleOutcomeByPod map[types.UID]*podCycleOutcome
	// gangPlanByMember has the latest plan of each pending member of a group.
	gangPlanByMember map[types.UID]*gangPlan
}

// A podCycleOutcome is the outcome of a pod's latest scheduling cycle.
type podCycleOutcome struct {
	pod     *corev1.Pod
	profile schedulerProfile // nil for a gang member that backs off before its first cycle

	mu                   sync.Mutex
	isUnschedulable      bool
	rejectedNodes        []string // names of the nodes that a plugin's Filter rejected
	hasPodLevelRejection bool     // the rejection applies to the pod, not to particular nodes
	// failedPreemptionRule is the rule that replaced DefaultPreemption and found no victims, or nil.
	failedPreemptionRule *enabledRule
	backoffState
}

// A backoffState is the part of a podCycleOutcome that is kept across scheduling cycles.
type backoffState struct {
	activationCount, gangBackoffCount        int
	earliestActivationTime, gangBackoffUntil time.Time
	preemptionFailures                       *preemptionFailureHistory // nil until a plugin preempts for the pod
}

// resetEntry replaces the entry of pod with a new one that keeps only its backoffState.
func (u *unschedulablePods) resetEntry(pod *corev1.Pod, profile schedulerProfile) *podCycleOutcome {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resetEntryLocked(pod, profile)
}

func (u *unschedulablePods) resetEntryLocked(pod *corev1.Pod, profile schedulerProfile) *podCycleOutcome {
	entry := &podCycleOutcome{pod: pod, profile: profile}
	if old := u.lastCycleOutcomeByPod[pod.UID]; old != nil {
		old.mu.Lock()
		entry.backoffState = old.backoffState
		old.mu.Unlock()
	} else if u.lastCycleOutcomeByPod == nil {
		u.lastCycleOutcomeByPod = map[types.UID]*podCycleOutcome{}
	}
	u.lastCycleOutcomeByPod[pod.UID] = entry
	return entry
}

// backOffGang marks pods as unschedulable until a common deadline, which it returns. The
// jitter keeps two gangs that compete for the same nodes from retrying simultaneously.
func (u *unschedulablePods) backOffGang(pods []*corev1.Pod, now time.Time) (backoffDeadline time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, pod := range pods {
		entry := u.lastCycleOutcomeByPod[pod.UID]
		if entry == nil {
			entry = u.resetEntryLocked(pod, nil)
		}
		entry.mu.Lock()
		if backoffDeadline.IsZero() {
			backoffDeadline = now.Add(wait.Jitter(initialGangBackoff<<min(entry.gangBackoffCount, maxGangBackoffDoublings), 1))
		}
		if !entry.gangBackoffUntil.Equal(backoffDeadline) {
			entry.gangBackoffCount++
		}
		entry.isUnschedulable = true
		entry.hasPodLevelRejection = true
		entry.earliestActivationTime = backoffDeadline
		entry.gangBackoffUntil = backoffDeadline
		entry.mu.Unlock()
	}
	return backoffDeadline
}

func (e *podCycleOutcome) isInGangBackoff(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return now.Before(e.gangBackoffUntil)
}

// hasStartedCycle reports whether the rules have been prepared for the pending pod uid.
func (u *unschedulablePods) hasStartedCycle(uid types.UID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.lastCycleOutcomeByPod[uid] != nil && u.lastCycleOutcomeByPod[uid].profile != nil
}

func (u *unschedulablePods) removePod(uid types.UID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.lastCycleOutcomeByPod, uid)
	delete(u.gangPlanByMember, uid)
}

// listEntriesPastBackoff returns the entries of the unschedulable pods whose backoff has expired
// at now.
func (u *unschedulablePods) listEntriesPastBackoff(now time.Time) (entries []*podCycleOutcome) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, entry := range u.lastCycleOutcomeByPod {
		entry.mu.Lock()
		if entry.isUnschedulable && !now.Before(entry.earliestActivationTime) {
			entries = append(entries, entry)
		}
		entry.mu.Unlock()
	}
	return entries
}

// recordPodLevelRejection marks the pod for activation once findPodLevelRejection accepts it.
func (e *podCycleOutcome) recordPodLevelRejection() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isUnschedulable, e.hasPodLevelRejection = true, true
}

// recordNodeRejection marks the pod for activation once the named node passes every
// filter.
func (e *podCycleOutcome) recordNodeRejection(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isUnschedulable, e.rejectedNodes = true, append(e.rejectedNodes, name)
}

// recordRulePreemptionFailure marks the pod for activation once rule no longer restricts
// victims, since DefaultPreemption may then succeed.
func (e *podCycleOutcome) recordRulePreemptionFailure(rule *enabledRule) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isUnschedulable, e.failedPreemptionRule = true, rule
}

func (e *podCycleOutcome) clearRejections() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isUnschedulable = false
	e.rejectedNodes = nil
	e.hasPodLevelRejection = false
}

// tryMarkSchedulable reports whether the recorded rejections no longer apply to prepared. If so,
// it marks the pod as schedulable and extends its backoff.
func (e *podCycleOutcome) tryMarkSchedulable(prepared *preparedPod, now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.isUnschedulable || e.profile.findPodLevelRejection(prepared).Refused() || !e.hasPodLevelRejection && !e.canUseDefaultPreemption(prepared) && !e.isAnyRejectedNodeFeasible(prepared) {
		return false
	}
	e.isUnschedulable, e.earliestActivationTime = false, now.Add(minActivationInterval<<min(e.activationCount, maxActivationBackoffDoublings))
	e.activationCount++
	return true
}

func (e *podCycleOutcome) canUseDefaultPreemption(prepared *preparedPod) bool {
	if e.failedPreemptionRule == nil {
		return false
	}
	steps := &prepared.stepsByRule[e.failedPreemptionRule.index]
	return steps.Preempt == nil && steps.Protects == nil && steps.VictimPolicy == nil
}

func (e *podCycleOutcome) isAnyRejectedNodeFeasible(prepared *preparedPod) bool {
	return slices.ContainsFunc(e.rejectedNodes, func(name string) bool {
		node := prepared.cluster.Node(name)
		return node != nil && !e.profile.filterNode(prepared, node).Refused()
	})
}

package gang

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podPhaseCounts counts the pods of a gang by phase, terminal ones included.
type podPhaseCounts struct{ total, scheduledCount, runningCount, succeededCount, failedCount int }

func (c *podPhaseCounts) addPod(pod *Prepared, sign int) {
	c.total += sign
	c.scheduledCount += sign * boolToInt(pod.hasNode)
	c.runningCount += sign * boolToInt(pod.phase == corev1.PodRunning)
	c.succeededCount += sign * boolToInt(pod.phase == corev1.PodSucceeded)
	c.failedCount += sign * boolToInt(pod.phase == corev1.PodFailed)
}

// Status returns the status that pg should have next. A Failed or Finished status is final.
// Otherwise the counts come from the pods, never from the old status. The phase passes through
// Pending and PreScheduling one call at a time, so call again when the write is observed.
func (l *Ledger) Status(pg *PodGroup, now time.Time) PodGroupStatus {
	l.mu.RLock()
	defer l.mu.RUnlock()
	status := pg.Status
	if status.Phase == PhaseFailed || status.Phase == PhaseFinished {
		return status
	}
	var c podPhaseCounts
	g := l.getGang(ID{Namespace: pg.Namespace, Name: pg.Name})
	if g != nil {
		c = g.phaseCounts
	}
	status.Scheduled, status.Running = int32(c.scheduledCount), int32(c.runningCount)
	status.Succeeded, status.Failed = int32(c.succeededCount), int32(c.failedCount)
	status.Phase = c.computeNextPhase(status.Phase, int(pg.Spec.MinMember))
	switch status.Phase {
	case PhasePending:
		status.OccupiedBy, status.ScheduleStartTime = "", metav1.Time{}
	case PhasePreScheduling:
		status.OccupiedBy = l.findOwnerNamesOfFirstOwnedPod(g)
	default:
		if status.ScheduleStartTime.IsZero() {
			status.ScheduleStartTime = metav1.NewTime(now)
		}
	}
	return status
}

func (c podPhaseCounts) computeNextPhase(currentPhase Phase, minMembers int) Phase {
	switch {
	case currentPhase == "" || c.total == 0 || minMembers < 1 || currentPhase == PhasePending && c.total < minMembers:
		return PhasePending
	case currentPhase == PhasePending:
		return PhasePreScheduling
	case c.succeededCount >= minMembers:
		return PhaseFinished
	case c.failedCount > 0 && c.failedCount+c.runningCount+c.succeededCount >= minMembers:
		return PhaseFailed
	case c.scheduledCount < minMembers:
		return PhaseScheduling
	case c.runningCount+c.succeededCount >= minMembers:
		return PhaseRunning
	}
	return PhaseScheduled
}

// findOwnerNamesOfFirstOwnedPod returns the first ownerNames among the pods of g that is not empty, or "".
func (l *Ledger) findOwnerNamesOfFirstOwnedPod(g *gangState) string {
	for _, pod := range l.listPods([]*gangState{g}, stagePending, stageWaiting, stageBinding, stageBound, stageFinished) {
		if pod.ownerNames != "" {
			return pod.ownerNames
		}
	}
	return ""
}

package plugins

import "errors"

// errPreemptionSkippedAtSearchLimit is the reason for not preempting after a search limit.
var errPreemptionSkippedAtSearchLimit = errors.New("preemption is skipped, because a search reached its limit and the pod may fit without it")

// recordSearchLimit records that a filter's result is unknown. Without victims, the pod
// may fit as the cluster is, which rules out all preemption in this cycle. With victims, it
// rules out only this dry run.
func (c *cycleState) recordSearchLimit() {
	if c.dryRun != nil && c.dryRun.hasVictims() {
		c.dryRun.hasReachedSearchLimit = true
	} else {
		c.preparedPod.hasReachedSearchLimit.setTrue()
	}
}

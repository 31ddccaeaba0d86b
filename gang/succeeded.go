package gang

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
)

// updateSucceededCountByOwners adds pod to g.succeededCountByOwnerNames if it has succeeded, or
// subtracts it if sign is -1.
func (g *gangState) updateSucceededCountByOwners(pod *Prepared, sign int) {
	if pod.phase == corev1.PodSucceeded {
		cow.AddToCount(g.owner, &g.succeededCountByOwnerNames, pod.ownerNames, sign)
	}
}

// updateSucceededCountTowardMin recomputes g.succeededCountTowardMin, and with it the counts of
// group.
func (s *ledgerState) updateSucceededCountTowardMin(g *gangState, group *gangGroup) {
	succeededCount := g.phaseCounts.succeededCount
	if s.isRestartAfterCompletion(g) {
		succeededCount = 0
	}
	if succeededCount == g.succeededCountTowardMin {
		return
	}
	group.addCounts(g.computeCounts(), -1)
	g.succeededCountTowardMin = succeededCount
	group.addCounts(g.computeCounts(), +1)
}

// isRestartAfterCompletion reports whether the members of g start a new run after a completed
// one, as the Jobs of a CronJob do if they share a gang name. The succeeded pods
// of the completed run must not let them start one by one.
//
// A run is completed if at least Min pods have succeeded and no member is bound.
// The members then continue it only if they are fewer than Min, and each has the
// owners of a succeeded pod.
func (s *ledgerState) isRestartAfterCompletion(g *gangState) bool {
	succeeded := g.phaseCounts.succeededCount
	if succeeded == 0 || succeeded < g.effectiveDeclaration.Min || g.countInStage(stageBound) > 0 {
		return false
	}
	if g.countMembers() >= g.effectiveDeclaration.Min {
		return true
	}
	for stage := range stageBound {
		for m := range s.iterateMembers(g, stage) {
			if _, hasOwnersOfSucceededPod := g.succeededCountByOwnerNames.Get(m.pod.ownerNames); !hasOwnersOfSucceededPod {
				return true
			}
		}
	}
	return false
}

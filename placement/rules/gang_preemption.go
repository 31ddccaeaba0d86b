package rules

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

var _ placement.VictimGrouper = (*gangRule)(nil)

// newVictimProtectionFunc returns the Steps.Protects of a member. It protects the member's own
// gang group, which an eviction would break. With enablePreemption it also protects
// pods labelled as not preemptible.
func (r *gangRule) newVictimProtectionFunc(gangGroup []gang.ID) func(*placement.Pod) bool {
	return func(victim *placement.Pod) bool {
		if id, ok := gang.IDOf(victim.Object); ok && victim.Object.DeletionTimestamp == nil && slices.Contains(gangGroup, id) {
			return true
		}
		labels := victim.Object.Labels
		return r.isPreemptionEnabled && (labels[reservation.LabelDisablePreemptible] == "true" || labels[quota.LabelPreemptible] == "false")
	}
}

func (r *gangRule) GetVictimGang(pod *placement.Pod) string {
	if id, ok := gang.IDOf(pod.Object); ok {
		return id.String()
	}
	return ""
}

func (r *gangRule) ListVictimGang(pod *placement.Pod) (members []types.UID, minRemainingMemberCount int) {
	id, _ := gang.IDOf(pod.Object)
	return listPlacedGangMembers(r.ledger, id)
}

func (r *gangRule) ListVictimGangGroup(pod *placement.Pod) []types.UID {
	id, _ := gang.IDOf(pod.Object)
	return listPlacedGangGroupMembers(r.ledger, id)
}

// RecordEviction makes the pending members of a gang group start together, once a gang has lost
// its last placed member. Under gang.OnceSatisfied they would otherwise run below the minimum.
func (r *gangRule) RecordEviction(pod *placement.Pod) {
	id, ok := gang.IDOf(pod.Object)
	if !ok {
		return
	}
	hasPendingMembers := func(id gang.ID) bool {
		info, _ := r.ledger.Info(id)
		return info.Pending > 0
	}
	if info, _ := r.ledger.Info(id); info.Settings != nil && info.Waiting+info.Bound == 0 && slices.ContainsFunc(info.Settings.Group, hasPendingMembers) {
		r.publishActions(r.ledger.ResetGroupSatisfied(id))
	}
}

// listPlacedGangMembers returns the placed members of a gang, and how many of them must remain
// unless all are evicted.
func listPlacedGangMembers(ledger *gang.Ledger, id gang.ID) (members []types.UID, minRemainingMemberCount int) {
	switch info, _ := ledger.Info(id); {
	case info.Settings == nil:
		return nil, 0
	case info.Settings.EvictTogether:
		return ledger.Placed(id), math.MaxInt
	default:
		return ledger.Placed(id), info.Settings.Min - info.Succeeded
	}
}

// listPlacedGangGroupMembers returns the placed members of all gangs of the group of id, or nil if that
// has no other gang.
func listPlacedGangGroupMembers(ledger *gang.Ledger, id gang.ID) (members []types.UID) {
	info, _ := ledger.Info(id)
	if info.Settings == nil || len(info.Settings.Group) < 2 {
		return nil
	}
	for _, other := range info.Settings.Group {
		// A gang that lists another group never starts with this one.
		if otherInfo, _ := ledger.Info(other); otherInfo.Settings != nil && slices.Equal(otherInfo.Settings.Group, info.Settings.Group) {
			members = append(members, ledger.Placed(other)...)
		}
	}
	return members
}

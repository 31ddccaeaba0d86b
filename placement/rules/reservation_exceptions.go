package rules

import (
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// ownedReservationNodes has the few nodes on which a pod owns reservations. On all other nodes
// it gets the results of a pod that owns none, also from the rules that allocate reserved
// devices. The Reservation rule writes this value, and those rules read it.
type ownedReservationNodes struct {
	nodeIndexes []int
	// reservationCacheKeyOnOtherNodes is empty if the pod owns reservations on many nodes, or if it owns none
	// and is not a stand-in.
	reservationCacheKeyOnOtherNodes string
}

// recordOwnedReservationNodes sets the ownedReservationNodes of a for p, and returns the Pruning of
// the Reservation rule, or nil.
func recordOwnedReservationNodes(a *placement.Attempt, p *reservation.Prepared, requiresReservation bool) *placement.Pruning {
	names, ok := p.ListNodesWithMatches(maxExceptionNodes)
	if !ok {
		return nil
	}
	nodeIndexes, _ := candidateNodeFinder{a.Cluster, maxExceptionNodes}.findByName(names...)
	keyOnOtherNodes := p.KeyWithoutMatches()
	*placement.Shared[ownedReservationNodes](a) = ownedReservationNodes{nodeIndexes, keyOnOtherNodes}
	pruning := &placement.Pruning{DefaultCacheKey: keyOnOtherNodes, ExceptionNodeIndexes: nodeIndexes, ScoresOnlyExceptions: true}
	if requiresReservation {
		pruning.Candidates = func(limit int) ([]int, bool) { return nodeIndexes, len(nodeIndexes) <= limit }
	}
	return pruning
}

// buildPruning returns the Pruning of steps whose key on the other nodes is keyOnOtherNodes, or nil.
func (e *ownedReservationNodes) buildPruning(keyOnOtherNodes string) *placement.Pruning {
	if e.reservationCacheKeyOnOtherNodes == "" || keyOnOtherNodes == "" {
		return nil
	}
	return &placement.Pruning{DefaultCacheKey: keyOnOtherNodes, ExceptionNodeIndexes: e.nodeIndexes}
}

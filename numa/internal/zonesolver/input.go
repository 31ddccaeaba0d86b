// Package zonesolver selects a set of NUMA zones for a pod, by branch and bound
// over integer amounts. It reads an [Input] and has no access to pods, nodes or
// CPU topologies. The doc comment of numa.Solve states the ordering of results
// and the step limits.
//
// The width of a set is its number of zones.
package zonesolver

import "github.com/kallot/kallot/scoring"

// Policy is a topology policy. A greater value is stricter.
type Policy uint8

// The policies, as documented on numa.Policy.
const (
	BestEffort Policy = iota + 1
	Restricted
	SingleNUMANode
)

// Input describes one pod on one machine. The solver neither validates nor modifies it. Fields
// without a comment are documented on numa.Problem, where ZoneCount, EmulatesKubelet,
// MemoryGroupByZone and PrefersWidest are named Zones, Kubelet, MemoryGroups and Widest.
type Input struct {
	ZoneCount         int
	Policy            Policy
	Demands           []Demand
	Devices           Provider
	EmulatesKubelet   bool
	MemoryGroupByZone []ZoneSet
	Scoring           scoring.Strategy
	PrefersWidest     bool

	// MultiZoneOnly contains the zones that are excluded from sets of width 1,
	// and SingleZoneOnly those that are excluded from wider sets. BestEffort
	// ignores both if no other set is feasible.
	MultiZoneOnly, SingleZoneOnly ZoneSet
	// CPUConstraint, if not nil, is an additional condition that is not a sum.
	CPUConstraint Constraint
	// BestEffortRequiresFit makes BestEffort reject a pod that does not fit in all
	// zones together.
	BestEffortRequiresFit bool
}

// Constraint is a condition on a set of zones.
type Constraint interface {
	// Fits must be monotone: if it accepts zones, it accepts every superset.
	Fits(zones ZoneSet) bool
}

// Status is the outcome of [Solver.Solve].
type Status uint8

// The statuses. Each has the meaning of the numa.Code of the same name, and
// KubeletRejects that of KubeletWouldRefuse.
const (
	Fits Status = iota
	InsufficientZoneResources
	InsufficientDevices
	NoSingleZone
	NoAlignedZones
	KubeletRejects
	SearchLimit
)

// Result is the output of [Solver.Solve]. See numa.Solution for the fields, where
// HasReachedStepLimit is named Truncated.
type Result struct {
	Zones               ZoneSet
	Status              Status
	Preferred           bool
	HasReachedStepLimit bool
}

// countRequestedResources returns the number of Demands with a positive Need.
func (in *Input) countRequestedResources() (count int64) {
	for i := range in.Demands {
		if in.Demands[i].Need > 0 {
			count++
		}
	}
	return count
}

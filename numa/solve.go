package numa

import (
	"fmt"
	"sync"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/numa/internal/zonesolver"
)

// maxDemands keeps the solver's weighted sums within an int64.
const maxDemands = 256

// Policy is a topology policy: how strictly a pod's resources must be aligned.
type Policy string

// The topology policies. The empty Policy requires no alignment.
const (
	// BestEffort selects the narrowest set in which the pod fits, or else all zones.
	BestEffort Policy = "BestEffort"
	// Restricted accepts only a set that every resource prefers.
	Restricted Policy = "Restricted"
	// SingleNUMANode accepts only a single zone.
	SingleNUMANode Policy = "SingleNUMANode"
)

var topologyPolicies = []Policy{BestEffort, Restricted, SingleNUMANode}

// toSolverPolicy returns a value that is greater for a stricter p, and 0 for an
// empty or unknown p.
func (p Policy) toSolverPolicy() zonesolver.Policy {
	switch p {
	case BestEffort:
		return zonesolver.BestEffort
	case Restricted:
		return zonesolver.Restricted
	case SingleNUMANode:
		return zonesolver.SingleNUMANode
	}
	return 0
}

// Problem is the input of Solve: one pod's requests and one machine's zones.
type Problem struct {
	// Zones is the number of zones, from 1 to MaxZones.
	Zones int
	// Policy must be set.
	Policy Policy
	// Demands lists the resources that are checked or scored.
	Demands []Demand
	// Devices, if not nil, adds its constraints. Its Offer method receives the
	// zone IDs 0 to Zones-1.
	Devices Provider

	// Kubelet selects the rule of the kubelet's topology manager: a resource
	// prefers only the width at which it fits on an empty machine, and ties go
	// to the lowest bit mask. Scoring and Widest are then ignored.
	Kubelet bool
	// MemoryGroups, if not nil, has for each zone the set across which the
	// kubelet's memory manager has pinned memory in that zone, or 0. A zone
	// with a non-zero entry can be selected only as part of that same set.
	MemoryGroups []ZoneSet

	// Scoring ranks sets of equal width by the weighted Demands. If it is
	// empty, the lowest bit mask is selected.
	Scoring config.ScoringStrategyType
	// Widest selects the widest set that Policy allows, not the narrowest.
	Widest bool
}

// Solution is the result of Solve.
type Solution struct {
	// Reason is zero if the policy admits the pod.
	Reason Reason
	// Zones is the selected set. Under BestEffort it is all zones if no set
	// satisfies every resource, whether or not the pod fits in them.
	Zones ZoneSet
	// Preferred reports that every resource prefers Zones.
	Preferred bool
	// Truncated reports that the search reached its step limit: the pod fits in
	// Zones, but a narrower or better scored set may exist. See [Solve].
	Truncated bool
}

// Solve selects zones. Among the sets in which the pod fits and that p.Policy
// allows, it returns the narrowest, then the best scored, then the lowest bit
// mask. A rejection is in Solution.Reason. If p is malformed, Solve returns an
// error, and the Reason is InvalidInput.
//
// Selecting the fewest zones that cover several resources is NP-hard, so the
// number of steps is bounded. A step adds one zone to one partial set, and costs
// one pass over p.Demands. With up to 16 candidate zones the result is exact, and
// a search takes at most 2^17 steps. With more, a search takes at most 2^11 steps
// for a width before it tries the next, 2^16 for the last width that the policy
// allows, and 2^11 to optimize the score. If it reaches a limit, Truncated is set,
// and a rejection has the code SearchLimit.
//
// Solve is safe for concurrent use. It allocates only to grow pooled buffers.
func Solve(p *Problem) (Solution, error) {
	if err := p.validateFields(); err != nil {
		return Solution{Reason: Reason{InvalidInput}}, fmt.Errorf("zone problem: %w", err)
	}
	s := solverPool.Get().(*solverBuffers)
	defer solverPool.Put(s)
	for i := range p.Zones {
		s.zoneIDs[i] = i
	}
	s.solver.LoadOffer(p.Devices, s.zoneIDs[:p.Zones])
	result := s.solver.Solve(&zonesolver.Input{
		ZoneCount: p.Zones, Policy: p.Policy.toSolverPolicy(), Demands: p.Demands, Devices: p.Devices,
		EmulatesKubelet: p.Kubelet, MemoryGroupByZone: p.MemoryGroups, Scoring: p.Scoring, PrefersWidest: p.Widest,
	}, true)
	return Solution{Reason{codeByStatus[result.Status]}, result.Zones, result.Preferred, result.HasReachedStepLimit}, nil
}

// solverBuffers contains the buffers of one Solve call.
type solverBuffers struct {
	solver  zonesolver.Solver
	zoneIDs [MaxZones]int
}

var solverPool = sync.Pool{New: func() any { return new(solverBuffers) }}

var codeByStatus = [...]Code{
	zonesolver.Fits:                      Fits,
	zonesolver.InsufficientZoneResources: InsufficientZoneResources,
	zonesolver.InsufficientDevices:       InsufficientDevices,
	zonesolver.NoSingleZone:              NoSingleZone,
	zonesolver.NoAlignedZones:            NoAlignedZones,
	zonesolver.KubeletRejects:            KubeletWouldRefuse,
	zonesolver.SearchLimit:               SearchLimit,
}

func (p *Problem) validateFields() error {
	switch {
	case p.Zones < 1 || p.Zones > MaxZones:
		return fmt.Errorf("zones: %d is not between 1 and %d", p.Zones, MaxZones)
	case p.Policy.toSolverPolicy() == 0:
		return fmt.Errorf("policy: unknown value %q", p.Policy)
	case len(p.Demands) > maxDemands:
		return fmt.Errorf("demands: %d is more than %d", len(p.Demands), maxDemands)
	case p.MemoryGroups != nil && len(p.MemoryGroups) != p.Zones:
		return fmt.Errorf("memoryGroups: %d entries for %d zones", len(p.MemoryGroups), p.Zones)
	}
	switch p.Scoring {
	case "", config.LeastAllocated, config.MostAllocated, config.BalancedAllocation:
	default:
		return fmt.Errorf("scoring: unknown value %q", p.Scoring)
	}
	for i := range p.Demands {
		if err := validateDemand(&p.Demands[i], p.Zones); err != nil {
			return fmt.Errorf("demands[%d].%w", i, err)
		}
	}
	return nil
}

func validateDemand(d *Demand, zoneCount int) error {
	switch {
	case d.Need < 0:
		return fmt.Errorf("need: %d is negative", d.Need)
	case d.Weight < 0 || d.Weight > 100:
		return fmt.Errorf("weight: %d is not between 0 and 100", d.Weight)
	case d.Alignment > AlignNever:
		return fmt.Errorf("alignment: unknown value %d", d.Alignment)
	case len(d.Free) != zoneCount:
		return fmt.Errorf("free: %d amounts for %d zones", len(d.Free), zoneCount)
	case len(d.Capacity) != zoneCount:
		return fmt.Errorf("capacity: %d amounts for %d zones", len(d.Capacity), zoneCount)
	}
	for z, free := range d.Free {
		if free < 0 || free > d.Capacity[z] {
			return fmt.Errorf("free[%d]: %d is not between 0 and the capacity %d", z, free, d.Capacity[z])
		}
	}
	return nil
}

package numa

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/config"
)

func mustSolve(t *testing.T, p *Problem) Solution {
	t.Helper()
	solution, err := Solve(p)
	require.NoError(t, err)
	return solution
}

// newDemand returns a Demand whose zones each have capacityPerZone.
func newDemand(requestedAmount, capacityPerZone int64, freeByZone ...int64) Demand {
	return Demand{Need: requestedAmount, Free: freeByZone, Capacity: slices.Repeat([]int64{capacityPerZone}, len(freeByZone)), Weight: 1}
}

func TestSolveCases(t *testing.T) {
	maxAmount := int64(math.MaxInt64)
	newMemoryDemand := func(d Demand) Demand { d.Alignment = AlignAsMemory; return d }
	tests := map[string]struct {
		input    Problem
		expected Solution
	}{
		"the split sorts the members of the set": {
			Problem{Policy: Restricted, Demands: []Demand{newDemand(10, 8, 0, 0, 8, 2)}},
			Solution{Zones: 0b1100, Preferred: true},
		},
		"a better score has priority over a lower mask": {
			Problem{Policy: Restricted, Scoring: config.LeastAllocated, Demands: []Demand{newDemand(10, 8, 8, 5, 5, 8)}},
			Solution{Zones: 0b1001, Preferred: true},
		},
		"balanced allocation evens out the resources": {
			Problem{Policy: SingleNUMANode, Scoring: config.BalancedAllocation, Demands: []Demand{newDemand(2, 8, 8, 4), newDemand(8, 32, 24, 16)}},
			Solution{Zones: 0b10, Preferred: true},
		},
		"resources in different zones, koordinator#1732": {
			Problem{Policy: SingleNUMANode, Demands: []Demand{newDemand(4, 8, 8, 1), newDemand(4, 8, 1, 8)}},
			Solution{Reason: Reason{NoSingleZone}},
		},
		"overlapping hints are not a preferred one, kubernetes#108052": {
			Problem{Policy: Restricted, Kubelet: true, Demands: []Demand{newDemand(2, 1, 1, 1, 0), newDemand(2, 1, 1, 0, 1)}},
			Solution{Reason: Reason{KubeletWouldRefuse}},
		},
		"best effort takes a common set, not all zones": {
			Problem{Policy: BestEffort, Demands: []Demand{newDemand(10, 8, 8, 8, 8)}, Devices: &fakeDeviceProvider{requestedCount: 1, freeByZone: []int64{0, 0, 1}, totalByZone: []int64{1, 1, 1}}},
			Solution{Zones: 0b101},
		},
		"the kubelet prefers the width of an empty machine": {
			Problem{Policy: Restricted, Kubelet: true, Demands: []Demand{newDemand(4, 8, 3, 3)}},
			Solution{Reason: Reason{KubeletWouldRefuse}},
		},
		"the kubelet prefers one width for memory and huge pages": {
			Problem{Policy: Restricted, Kubelet: true, Demands: []Demand{newMemoryDemand(newDemand(12, 8, 8, 8)), newMemoryDemand(newDemand(1, 8, 8, 8))}},
			Solution{Zones: 0b11, Preferred: true},
		},
		"a full machine": {
			Problem{Policy: Restricted, Demands: []Demand{newDemand(7, 8, 3, 3)}},
			Solution{Reason: Reason{InsufficientZoneResources}},
		},
		"sums do not wrap": {
			Problem{Policy: Restricted, Scoring: config.LeastAllocated, Demands: []Demand{newDemand(maxAmount, maxAmount, slices.Repeat([]int64{maxAmount - 1}, 10)...)}},
			Solution{Zones: 0b11, Preferred: true},
		},
		"34 zones of which 2 have CPUs, kubernetes#135541": {
			Problem{Policy: Restricted, Kubelet: true, Demands: []Demand{
				{Need: 100, Free: append([]int64{72, 72}, make([]int64, 32)...), Capacity: append([]int64{72, 72}, make([]int64, 32)...)},
				newMemoryDemand(newDemand(300, 240, slices.Repeat([]int64{240}, 34)...)),
			}},
			Solution{Zones: 0b11, Preferred: true},
		},
		"8 zones and 4 resources, kubernetes#131738": {
			Problem{Policy: Restricted, Kubelet: true, Demands: slices.Repeat([]Demand{newDemand(20, 8, 1, 8, 8, 2, 8, 8, 8, 8)}, 4)},
			Solution{Zones: 0b10110, Preferred: true},
		},
		"an empty machine of 64 zones needs no limit": {
			Problem{Policy: Restricted, Scoring: config.LeastAllocated, Demands: []Demand{newDemand(250, 8, slices.Repeat([]int64{8}, 64)...)}},
			Solution{Zones: 1<<32 - 1, Preferred: true},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			test.input.Zones = len(test.input.Demands[0].Free)
			assert.Equal(t, test.expected, mustSolve(t, &test.input))
		})
	}
}

// Each zone has even amounts of two resources with a constant sum, and the pod
// needs odd amounts whose sum equals that of 16 zones. No bound detects that width
// 16 is infeasible.
func TestSolveReportsSearchLimit(t *testing.T) {
	const zoneCount, capacityPerZone = 40, 1_000_000
	rng := rand.New(rand.NewPCG(7, 8))
	a, b := newDemand(8*capacityPerZone+1, capacityPerZone, make([]int64, zoneCount)...), newDemand(8*capacityPerZone-1, capacityPerZone, make([]int64, zoneCount)...)
	for z := range zoneCount {
		a.Free[z] = 2 + 2*rng.Int64N(capacityPerZone/2-1)
		b.Free[z] = capacityPerZone - a.Free[z]
	}
	p := &Problem{Zones: zoneCount, Policy: Restricted, Demands: []Demand{a, b}}
	actual := mustSolve(t, p)
	assert.True(t, actual.Truncated)
	assert.Equal(t, 17, actual.Zones.Len())

	p.Devices = &fakeDeviceProvider{requestedCount: 16, freeByZone: slices.Repeat([]int64{1}, zoneCount), totalByZone: slices.Repeat([]int64{1}, zoneCount)}
	assert.Equal(t, Solution{Reason: Reason{SearchLimit}, Truncated: true}, mustSolve(t, p))
}

func TestSolveRejectsMalformedProblems(t *testing.T) {
	for expected, corrupt := range map[string]func(*Problem){
		"zones: 65":            func(p *Problem) { p.Zones = 65 },
		"policy":               func(p *Problem) { p.Policy = "" },
		"scoring":              func(p *Problem) { p.Scoring = "Fullest" },
		"memoryGroups":         func(p *Problem) { p.MemoryGroups = []ZoneSet{1} },
		"demands: 300":         func(p *Problem) { p.Demands = slices.Repeat(p.Demands, 300) },
		"demands[0].need":      func(p *Problem) { p.Demands[0].Need = -1 },
		"demands[0].weight":    func(p *Problem) { p.Demands[0].Weight = 101 },
		"demands[0].alignment": func(p *Problem) { p.Demands[0].Alignment = 3 },
		"demands[0].free:":     func(p *Problem) { p.Demands[0].Free = nil },
		"demands[0].capacity":  func(p *Problem) { p.Demands[0].Capacity = nil },
		"demands[0].free[1]":   func(p *Problem) { p.Demands[0].Free[1] = 9 },
	} {
		p := &Problem{Zones: 2, Policy: Restricted, Demands: []Demand{newDemand(1, 8, 8, 8)}}
		corrupt(p)
		solution, err := Solve(p)
		assert.Equal(t, Solution{Reason: Reason{InvalidInput}}, solution)
		assert.ErrorContains(t, err, expected)
	}
}

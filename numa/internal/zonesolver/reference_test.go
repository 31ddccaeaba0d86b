package zonesolver

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kallot/kallot/scoring"
)

// This file is the reference implementation of Solver.Solve: it lists every hint
// of every resource, and merges the lists.

// fakeProvider requests requestedAmount devices. The zones in zonesRequiringZone0 count only
// together with zone 0, like a GPU that requires a NIC.
type fakeProvider struct {
	requestedAmount     int64
	free, total         []int64
	zonesRequiringZone0 ZoneSet
	preferredZones      ZoneSet
}

func (c *fakeProvider) getDeviceZones() ZoneSet { return FindZonesWithAtLeast(c.total, 1) }

func (c *fakeProvider) Offer(_ []int, offer *Offer) {
	offer.Zones = c.getDeviceZones()
	offer.Favorite = c.preferredZones
	offer.Bonus = 500
	free, capacity := offer.Demand(c.requestedAmount)
	copy(free, c.free)
	copy(capacity, c.total)
}

func (c *fakeProvider) Fits(zones ZoneSet) bool {
	if !zones.Has(0) && c.total[0] > 0 {
		zones &^= c.zonesRequiringZone0
	}
	return sumAmounts(c.free, zones) >= c.requestedAmount
}

func sumAmounts(amounts []int64, zones ZoneSet) (n int64) {
	for z, amount := range amounts {
		if zones.Has(z) {
			n += amount
		}
	}
	return n
}

func listZoneSets(zoneCount int, keep func(ZoneSet) bool) (sets []ZoneSet) {
	for set := ZoneSet(1); set < 1<<zoneCount; set++ {
		if keep(set) {
			sets = append(sets, set)
		}
	}
	return sets
}

func getMinWidth(sets []ZoneSet) int {
	width := math.MaxInt
	for _, set := range sets {
		width = min(width, set.Len())
	}
	return width
}

// isPreferredByZoneSet maps each feasible set to whether it is preferred.
type isPreferredByZoneSet map[ZoneSet]bool

func newHintList(feasibleSets []ZoneSet, preferredWidth int, allPreferred bool) isPreferredByZoneSet {
	list := isPreferredByZoneSet{}
	for _, set := range feasibleSets {
		list[set] = allPreferred || set.Len() == preferredWidth
	}
	return list
}

func coversDemands(demands []Demand, set ZoneSet, getAmounts func(Demand) []int64) bool {
	return !slices.ContainsFunc(demands, func(d Demand) bool { return sumAmounts(getAmounts(d), set) < d.Need })
}

func getFree(d Demand) []int64     { return d.Free }
func getCapacity(d Demand) []int64 { return d.Capacity }

func listReferenceHints(input *Input) (lists []isPreferredByZoneSet) {
	needed := slices.DeleteFunc(slices.Clone(input.Demands), func(d Demand) bool { return d.Need == 0 })
	if input.EmulatesKubelet {
		lists = listKubeletHints(input, needed)
	} else if len(needed) > 0 {
		feasible := listZoneSets(input.ZoneCount, func(set ZoneSet) bool {
			for z := range set.All() {
				if slices.ContainsFunc(needed, func(d Demand) bool { return d.Free[z] == 0 }) {
					return false
				}
			}
			return coversDemands(needed, set, getFree)
		})
		lists = append(lists, newHintList(feasible, getMinWidth(feasible), input.Policy == Restricted))
	}
	if c, ok := input.Devices.(*fakeProvider); ok {
		feasible := listZoneSets(input.ZoneCount, func(set ZoneSet) bool { return set&^c.getDeviceZones() == 0 && c.Fits(set) })
		width := getMinWidth(feasible)
		if input.EmulatesKubelet {
			width = getMinWidth(listZoneSets(input.ZoneCount, func(set ZoneSet) bool { return sumAmounts(c.total, set) >= c.requestedAmount }))
		}
		lists = append(lists, newHintList(feasible, width, false))
	}
	return lists
}

func listKubeletHints(input *Input, neededDemands []Demand) (lists []isPreferredByZoneSet) {
	addHints := func(demands ...Demand) {
		feasible := listZoneSets(input.ZoneCount, func(set ZoneSet) bool {
			for z, group := range input.MemoryGroupByZone {
				if set.Has(z) && group != 0 && group != set {
					return false
				}
			}
			return coversDemands(demands, set, getFree)
		})
		width := getMinWidth(listZoneSets(input.ZoneCount, func(set ZoneSet) bool { return coversDemands(demands, set, getCapacity) }))
		lists = append(lists, newHintList(feasible, width, demands[0].Alignment == AlignNever))
	}
	var memory []Demand
	for _, d := range neededDemands {
		if d.Alignment == AlignAsMemory {
			memory = append(memory, d)
		} else {
			addHints(d)
		}
	}
	if memory != nil {
		addHints(memory...)
	}
	return lists
}

func computeReferenceScore(input *Input, set ZoneSet) (score int64) {
	if input.EmulatesKubelet {
		return 0
	}
	var weighted, weights int64
	for _, d := range input.Demands {
		capacity, scoredAmount := sumAmounts(d.Capacity, set), sumAmounts(d.Free, set)-d.Need
		if capacity == 0 || input.Scoring == "" {
			continue
		}
		if input.Scoring == scoring.MostAllocated {
			scoredAmount = capacity - scoredAmount
		}
		weighted, weights = weighted+d.Weight*(scoredAmount*100/capacity), weights+d.Weight
	}
	if weights > 0 {
		score = weighted / weights * input.countRequestedResources()
	}
	if c, ok := input.Devices.(*fakeProvider); ok && c.preferredZones&^set == 0 {
		score += 500
	}
	return score
}

// solveByReference returns the zones, or 0 for a rejection, and whether they are preferred.
func solveByReference(input *Input) (zones ZoneSet, isPreferred bool) {
	all, lists := NewFullSet(input.ZoneCount), listReferenceHints(input)
	if c, ok := input.Devices.(*fakeProvider); ok && !c.Fits(all) {
		return 0, false
	}
	if len(lists) == 0 {
		return all, true
	}
	prefersWidest := input.PrefersWidest && !input.EmulatesKubelet
	common := listZoneSets(input.ZoneCount, func(set ZoneSet) bool {
		return !slices.ContainsFunc(lists, func(l isPreferredByZoneSet) bool { _, ok := l[set]; return !ok })
	})
	candidates := slices.DeleteFunc(slices.Clone(common), func(set ZoneSet) bool {
		anyWidth := prefersWidest && input.Policy == BestEffort
		if !anyWidth && slices.ContainsFunc(lists, func(l isPreferredByZoneSet) bool { return !l[set] }) {
			return true
		}
		if set.Len() == 1 {
			return set&input.MultiZoneOnly != 0
		}
		return input.Policy == SingleNUMANode || set&input.SingleZoneOnly != 0
	})
	selectBestSet := func(sets []ZoneSet) ZoneSet {
		return slices.MinFunc(sets, func(a, b ZoneSet) int {
			switch {
			case a.Len() == b.Len():
				return int(computeReferenceScore(input, b) - computeReferenceScore(input, a))
			case prefersWidest:
				return b.Len() - a.Len()
			}
			return a.Len() - b.Len()
		})
	}
	switch {
	case len(candidates) > 0:
		return selectBestSet(candidates), true
	case input.Policy != BestEffort:
		return 0, false
	case len(common) > 0:
		return selectBestSet(common), false
	}
	return all, false
}

// newRandomDemand returns a Demand that needs about neededFractionOfFree of the total free amount.
func newRandomDemand(rng *rand.Rand, zoneCount int, neededFractionOfFree float64) Demand {
	size := []int64{4, 32, 64_000, 1 << 38}[rng.IntN(4)]
	uneven := rng.IntN(3) == 0
	d := Demand{Weight: rng.Int64N(4)}
	for range zoneCount {
		capacity := size
		if uneven {
			capacity = size / 4 * rng.Int64N(5)
		}
		d.Capacity, d.Free = append(d.Capacity, capacity), append(d.Free, rng.Int64N(capacity+1))
	}
	d.Need = int64(float64(sumAmounts(d.Free, NewFullSet(zoneCount))) * neededFractionOfFree * (0.7 + 0.6*rng.Float64()))
	return d
}

func newRandomInput(rng *rand.Rand, zoneCount int) *Input {
	sampleSparseZones := func() ZoneSet { return ZoneSet(rng.Uint64()&rng.Uint64()) & NewFullSet(zoneCount) }
	input := &Input{
		ZoneCount:       zoneCount,
		Policy:          BestEffort + Policy(rng.IntN(5)%3),
		EmulatesKubelet: rng.IntN(3) == 0,
		PrefersWidest:   rng.IntN(8) == 0,
		Scoring:         []scoring.Strategy{"", scoring.LeastAllocated, scoring.MostAllocated}[rng.IntN(3)],
	}
	neededFractionOfFree := rng.Float64() * rng.Float64()
	for range rng.IntN(5) {
		d := newRandomDemand(rng, zoneCount, neededFractionOfFree)
		d.Alignment = Alignment(rng.IntN(3))
		input.Demands = append(input.Demands, d)
	}
	if rng.IntN(4) == 0 {
		input.MultiZoneOnly, input.SingleZoneOnly = sampleSparseZones(), sampleSparseZones()
	}
	if rng.IntN(3) == 0 {
		d := newRandomDemand(rng, zoneCount, neededFractionOfFree)
		c := &fakeProvider{requestedAmount: d.Need + 1, free: d.Free, total: d.Capacity, zonesRequiringZone0: sampleSparseZones(), preferredZones: sampleSparseZones()}
		if c.getDeviceZones() != 0 {
			input.Devices = c
		}
	}
	if input.EmulatesKubelet && input.countRequestedResources() > 0 && rng.IntN(3) == 0 {
		input.MemoryGroupByZone = make([]ZoneSet, zoneCount)
		group := sampleSparseZones()
		for z := range group.All() {
			input.MemoryGroupByZone[z] = group
		}
	}
	return input
}

package numa

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/config"
)

// referencePicker implements the documented order with slices, and sorts at every step.
type referencePicker struct {
	CPURequest
	allCPUs, freeCPUs, exclusiveCPUs, pickedCPUs []CPU
}

type domainAccessor func(CPU) int

func getZone(c CPU) int   { return c.Zone }
func getSocket(c CPU) int { return c.Socket }
func getCore(c CPU) int   { return c.Socket<<16 | c.Core }

func filterCPUs(cpus []CPU, keep func(CPU) bool) []CPU {
	return slices.DeleteFunc(slices.Clone(cpus), func(c CPU) bool { return !keep(c) })
}

// countInSameDomain counts the cpus for which getDomain returns the same value as for c.
func countInSameDomain(cpus []CPU, c CPU, getDomain domainAccessor) (n int) {
	for _, other := range cpus {
		if getDomain(other) == getDomain(c) {
			n++
		}
	}
	return n
}

func groupByDomain(cpus []CPU, getDomain domainAccessor) (groups [][]CPU) {
	byDomain := map[int][]CPU{}
	for _, c := range cpus {
		byDomain[getDomain(c)] = append(byDomain[getDomain(c)], c)
	}
	for _, key := range slices.Sorted(maps.Keys(byDomain)) {
		groups = append(groups, byDomain[key])
	}
	return groups
}

func interleaveCores(cpus []CPU) []CPU {
	getIndexInCore := func(c CPU) int { return countInSameDomain(cpus[:slices.Index(cpus, c)], c, getCore) }
	return slices.SortedStableFunc(slices.Values(cpus), func(a, b CPU) int { return getIndexInCore(a) - getIndexInCore(b) })
}

func keepOnePerCore(cpus []CPU) []CPU {
	return interleaveCores(cpus)[:len(groupByDomain(cpus, getCore))]
}

func (p *referencePicker) filterWholeCores(cpus []CPU) []CPU {
	cpus = filterCPUs(cpus, func(c CPU) bool {
		return countInSameDomain(p.freeCPUs, c, getCore) == countInSameDomain(p.allCPUs, c, getCore)
	})
	slices.SortStableFunc(cpus, func(a, b CPU) int {
		return cmp.Or(countInSameDomain(p.allCPUs, b, getCore)-countInSameDomain(p.allCPUs, a, getCore), getCore(a)-getCore(b))
	})
	return cpus
}

func (p *referencePicker) filterNonExclusive(avoidsExclusiveCores, avoidsExclusiveZones bool) []CPU {
	exclusiveOrPickedCPUs := slices.Concat(p.exclusiveCPUs, p.pickedCPUs)
	return filterCPUs(p.freeCPUs, func(c CPU) bool {
		isExcludedByCore := avoidsExclusiveCores && p.Exclusive == config.CPUExclusivePolicyPCPULevel && countInSameDomain(exclusiveOrPickedCPUs, c, getCore) > 0
		isExcludedByZone := avoidsExclusiveZones && p.Exclusive == config.CPUExclusivePolicyNUMANodeLevel && countInSameDomain(exclusiveOrPickedCPUs, c, getZone) > 0
		return !isExcludedByCore && !isExcludedByZone
	})
}

func (p *referencePicker) countRemaining() int { return p.Count - len(p.pickedCPUs) }

func (p *referencePicker) pickFrom(cpus []CPU) {
	p.pickedCPUs = append(p.pickedCPUs, cpus[:min(len(cpus), p.countRemaining())]...)
	p.freeCPUs = filterCPUs(p.freeCPUs, func(c CPU) bool { return !slices.Contains(p.pickedCPUs, c) })
}

func (p *referencePicker) getSortSign() int {
	if p.Strategy == config.NUMAMostAllocated {
		return 1
	}
	return -1
}

// pickFromOneZoneOrSocket picks from the first zone or socket for which getCPUsInPickOrder
// returns enough CPUs.
func (p *referencePicker) pickFromOneZoneOrSocket(candidateCPUs []CPU, shouldGroupByZone bool, getCPUsCountedForRank, getCPUsInPickOrder func([]CPU) []CPU) bool {
	groups := groupByDomain(candidateCPUs, getSocket)
	if shouldGroupByZone {
		groups = groupByDomain(candidateCPUs, getZone)
	}
	countSocketCPUs := func(group []CPU) int {
		zone := filterCPUs(p.allCPUs, func(c CPU) bool { return shouldGroupByZone && c.Zone == group[0].Zone })
		return len(filterCPUs(candidateCPUs, func(c CPU) bool { return countInSameDomain(zone, c, getSocket) > 0 }))
	}
	slices.SortStableFunc(groups, func(a, b []CPU) int {
		return p.getSortSign() * cmp.Or(len(getCPUsCountedForRank(a))-len(getCPUsCountedForRank(b)), countSocketCPUs(a)-countSocketCPUs(b))
	})
	i := slices.IndexFunc(groups, func(group []CPU) bool { return len(getCPUsInPickOrder(group)) >= p.countRemaining() })
	if i >= 0 {
		p.pickFrom(getCPUsInPickOrder(groups[i]))
	}
	return i >= 0
}

func (p *referencePicker) packCores() {
	if p.pickFromOneZoneOrSocket(p.filterNonExclusive(false, true), true, p.filterWholeCores, p.filterWholeCores) || p.pickFromOneZoneOrSocket(p.freeCPUs, true, p.filterWholeCores, p.filterWholeCores) || p.pickFromOneZoneOrSocket(p.freeCPUs, false, p.filterWholeCores, p.filterWholeCores) {
		return
	}
	var skipped [][]CPU
	sockets := groupByDomain(p.filterWholeCores(p.freeCPUs), getSocket)
	slices.SortStableFunc(sockets, func(a, b []CPU) int { return len(b) - len(a) })
	for _, socket := range sockets {
		if len(socket) <= p.countRemaining() {
			p.pickFrom(socket)
		} else {
			skipped = append(skipped, socket)
		}
	}
	slices.SortStableFunc(skipped, func(a, b []CPU) int { return len(a) - len(b) })
	for _, c := range slices.Concat(skipped...) {
		if core := filterCPUs(p.freeCPUs, func(o CPU) bool { return getCore(o) == getCore(c) }); len(core) <= p.countRemaining() {
			p.pickFrom(core)
		}
	}
}

func (p *referencePicker) pickCPUs() []int {
	if p.Bind == fullPCPUs || len(groupByDomain(p.allCPUs, getCore)) == len(p.allCPUs) {
		p.packCores()
	} else {
		_ = p.pickFromOneZoneOrSocket(p.filterNonExclusive(true, true), true, interleaveCores, keepOnePerCore) || p.pickFromOneZoneOrSocket(p.freeCPUs, true, interleaveCores, interleaveCores) ||
			p.pickFromOneZoneOrSocket(p.filterNonExclusive(true, false), false, keepOnePerCore, keepOnePerCore) || p.pickFromOneZoneOrSocket(p.freeCPUs, false, interleaveCores, interleaveCores)
	}
	for _, avoidsExclusive := range []bool{true, false} {
		pool := p.filterNonExclusive(avoidsExclusive, avoidsExclusive)
		p.pickFrom(interleaveCores(slices.SortedStableFunc(slices.Values(pool), func(a, b CPU) int {
			compareCounts := func(cpus []CPU, getDomain domainAccessor) int {
				return countInSameDomain(cpus, a, getDomain) - countInSameDomain(cpus, b, getDomain)
			}
			return cmp.Or(-compareCounts(p.pickedCPUs, getSocket), p.getSortSign()*compareCounts(pool, getSocket), p.getSortSign()*compareCounts(pool, getZone), compareCounts(pool, getCore), getCore(a)-getCore(b))
		})))
	}
	var ids []int
	for _, c := range p.pickedCPUs {
		ids = append(ids, c.ID)
	}
	slices.Sort(ids)
	return ids
}

func newReferencePicker(m Machine, request CPURequest, allocated HeldCPUs) *referencePicker {
	p := &referencePicker{CPURequest: request, allCPUs: slices.SortedFunc(slices.Values(m.CPUs), func(a, b CPU) int { return a.ID - b.ID })}
	taken := m.Reserved.Union(allocated.None).Union(allocated.PCPULevel).Union(allocated.NUMANodeLevel)
	p.freeCPUs = filterCPUs(p.allCPUs, func(c CPU) bool { return !taken.Has(c.ID) })
	p.exclusiveCPUs = filterCPUs(p.allCPUs, func(c CPU) bool {
		return request.Exclusive == config.CPUExclusivePolicyPCPULevel && allocated.PCPULevel.Has(c.ID) ||
			request.Exclusive == config.CPUExclusivePolicyNUMANodeLevel && allocated.NUMANodeLevel.Has(c.ID)
	})
	if request.requiresWholeCores() {
		p.freeCPUs = filterCPUs(p.freeCPUs, func(c CPU) bool {
			return countInSameDomain(p.freeCPUs, c, getCore) == countInSameDomain(p.allCPUs, c, getCore)
		})
	} else if request.requiresOnePerCore() {
		p.freeCPUs = keepOnePerCore(p.freeCPUs)
	}
	return p
}

func hasSubsetSum(cores [][]CPU, n int) bool {
	totals := map[int]bool{0: true}
	for _, core := range cores {
		for total := range maps.Clone(totals) {
			totals[total+len(core)] = true
		}
	}
	return totals[n]
}

func TestPickCPUsAgreesWithReference(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 10))
	for i := range 4000 {
		m := newRandomMachine(rng)
		topology := mustSucceed(NewTopology(m))
		allocationProbability := rng.Float64() * rng.Float64() / 4
		allocated := HeldCPUs{sampleCPUs(rng, m, allocationProbability), sampleCPUs(rng, m, allocationProbability), sampleCPUs(rng, m, allocationProbability/2)}
		request := CPURequest{
			Count: 1 + rng.IntN(1+rng.IntN(len(m.CPUs))), Bind: bindPolicies[rng.IntN(2)], Required: rng.IntN(3) == 0,
			Exclusive: exclusivePolicies[rng.IntN(3)], Strategy: allocateStrategies[rng.IntN(2)],
		}
		actual, reason, err := topology.PickCPUs(request, allocated)
		require.NoError(t, err)
		reference := newReferencePicker(m, request, allocated)
		cores := groupByDomain(reference.freeCPUs, getCore)
		fits := len(reference.freeCPUs) >= request.Count && (!request.requiresWholeCores() || hasSubsetSum(cores, request.Count))
		require.Equal(t, fits, reason.Code == Fits, "case %d: %v", i, reason)
		switch {
		case !fits:
		case request.requiresWholeCores() && topology.uniformThreadsPerCore == 0:
			fullyPickedCores := slices.DeleteFunc(cores, func(core []CPU) bool { return slices.ContainsFunc(core, func(c CPU) bool { return !actual.Has(c.ID) }) })
			require.Len(t, slices.Concat(fullyPickedCores...), request.Count, "case %d", i)
			require.Equal(t, request.Count, actual.Len())
		default:
			require.Equal(t, reference.pickCPUs(), actual.List(), "case %d: %+v %+v\n%+v", i, request, allocated, m.CPUs)
		}
	}
}

func TestPickCPUsOnALargeHybridMachine(t *testing.T) {
	topology := mustSucceed(NewTopology(newMachine(append(slices.Repeat([]int{2}, 100), 1))))
	actual, _, err := topology.PickCPUs(CPURequest{Count: 131, Bind: fullPCPUs, Required: true}, HeldCPUs{})
	require.NoError(t, err)
	assert.Equal(t, "0-129,200", actual.String())
}

func TestPickCPUsRejectsMalformedRequests(t *testing.T) {
	topology := mustSucceed(NewTopology(newTwoZoneMachine()))
	for expected, request := range map[string]CPURequest{
		"count":     {Bind: fullPCPUs},
		"bind":      {Count: 1},
		"exclusive": {Count: 1, Bind: spreadByPCPUs, Exclusive: "All"},
		"strategy":  {Count: 1, Bind: spreadByPCPUs, Strategy: "Random"},
	} {
		_, reason, err := topology.PickCPUs(request, HeldCPUs{})
		assert.Equal(t, InvalidInput, reason.Code)
		assert.ErrorContains(t, err, expected)
	}
}

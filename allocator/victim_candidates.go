package allocator

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/dracompat"
)

// A victimCandidate is a [Candidate] that has allocated something in the node's pools.
type victimCandidate struct {
	inputIndex int // in the argument of Victims
	importance int64
	claim      *claimRecord
	// fractionalDeviceCount counts a whole device as 1, and a partition or share as its fraction.
	fractionalDeviceCount float64
	// deviceNumbers has its node-wide device numbers, and indexesOfPoolsWithCounters the indexes of its
	// pools that have counters.
	deviceNumbers, indexesOfPoolsWithCounters []int
	groups                                    []*victimGroup
	// lastPublishedConsumptions has an entry for each result, because releasing a device discards it.
	lastPublishedConsumptions []publishedConsumption

	// isReleased and isReleaseRequested belong to the evictionSimulator.
	isReleased, isReleaseRequested bool
}

// A victimGroup is the candidates that use one counter set, one shareable device,
// or devices with one value of a constrained attribute.
type victimGroup struct {
	index                 int // in order of first use
	members               []*victimCandidate
	fractionalDeviceCount float64 // of all members
}

type victimGroupKey struct {
	kind    victimGroupKind
	groupID int
}

type victimGroupKind int

const (
	groupByCounterSet victimGroupKind = iota
	groupBySharedDevice
	groupByAttributeValue
)

// A victimDeviceLocator finds the devices and groups of claims on the node of a search.
type victimDeviceLocator struct {
	simulator *evictionSimulator
	search    *nodeSearch
	groups    map[victimGroupKey]*victimGroup
}

// listSortedCandidatesOnNode returns the releasable candidates on the node, in descending order
// of importance. Among equals the small ones come first, so that they are reprieved
// first: one large victim is better than many small ones.
func (e *evictionSimulator) listSortedCandidatesOnNode(candidates []Candidate) (candidatesOnNode []*victimCandidate) {
	s, err := e.acquireSearchWithAllPools()
	if err != nil {
		e.firstError = err
		return nil
	}
	defer e.fork.engine.releaseSearch(s)
	if s.initSearchState() != nil {
		e.firstError = s.control.stopError // An unusable pool is no error here, but a cancellation is.
		return nil
	}
	locator := victimDeviceLocator{simulator: e, search: s, groups: map[victimGroupKey]*victimGroup{}}
	byClaim := make(map[*claimRecord]*victimCandidate, len(candidates))
	for index, candidate := range candidates {
		claim, known := e.fork.state.claims.Get(claimKey{name: candidate.Claim})
		if !known || len(claim.reservedForUIDs) > 1 && slices.ContainsFunc(claim.reservedForUIDs, func(uid types.UID) bool { return !slices.Contains(candidate.Leaving, uid) }) {
			continue
		}
		if earlier := byClaim[claim]; earlier != nil {
			earlier.importance = max(earlier.importance, candidate.Importance)
			continue
		}
		c := &victimCandidate{inputIndex: index, importance: candidate.Importance, claim: claim}
		for i := range claim.nonAdminResults {
			locator.addResult(c, &claim.nonAdminResults[i])
		}
		if len(c.deviceNumbers)+len(c.indexesOfPoolsWithCounters) > 0 {
			byClaim[claim] = c
			candidatesOnNode = append(candidatesOnNode, c)
		}
	}
	slices.SortStableFunc(candidatesOnNode, func(a, b *victimCandidate) int {
		return cmp.Or(cmp.Compare(b.importance, a.importance), cmp.Compare(a.fractionalDeviceCount, b.fractionalDeviceCount))
	})
	return candidatesOnNode
}

func (l *victimDeviceLocator) addResult(c *victimCandidate, result *resultRecord) {
	c.lastPublishedConsumptions = append(c.lastPublishedConsumptions, l.simulator.getAllocatedDevice(result).lastPublishedConsumption)
	view := l.search.devices.findPoolView(result.pool)
	if view == nil {
		return
	}
	if len(view.pool.counters.sets) > 0 {
		c.indexesOfPoolsWithCounters = append(c.indexesOfPoolsWithCounters, view.index)
	}
	deviceFraction := l.addToRequestDependentCounterSetGroups(c, view, result)
	if i := view.pool.findAccessibleDeviceIndex(result.device); i >= 0 {
		deviceFraction += l.addDevice(c, view, i, result)
	}
	c.fractionalDeviceCount += deviceFraction
}

// addToRequestDependentCounterSetGroups adds c to the counter sets of the valueFrom amounts of result,
// which count even if its device is unpublished. It returns their largest fraction.
func (l *victimDeviceLocator) addToRequestDependentCounterSetGroups(c *victimCandidate, view *nodePoolView, result *resultRecord) (maxConsumedFraction float64) {
	counters := &view.pool.counters
	var setIndexes []int
	for _, record := range result.consumedCounters {
		setIndex := counters.findSet(record.counterSetName)
		if setIndex < 0 {
			continue
		}
		if index := counters.sets[setIndex].findCounter(record.counterName); index >= 0 {
			maxConsumedFraction = max(maxConsumedFraction, record.amount.ToFloat64()/max(1, counters.getSetAmounts(setIndex, counters.counterTotals)[index].ToFloat64()))
			setIndexes = append(setIndexes, setIndex)
		}
	}
	slices.Sort(setIndexes) // The records are in the order of a map.
	for _, setIndex := range setIndexes {
		l.addToGroup(c, groupByCounterSet, view.firstCounterSetNumber+setIndex)
	}
	return maxConsumedFraction
}

// addDevice adds the device at deviceIndexInPool of view to c, and returns the deviceFraction of
// result without its valueFrom amounts.
func (l *victimDeviceLocator) addDevice(c *victimCandidate, view *nodePoolView, deviceIndexInPool int, result *resultRecord) float64 {
	deviceNumber, deviceFraction := view.firstDeviceNumber+deviceIndexInPool, 1.0
	device, counters := &view.pool.devices[deviceIndexInPool], &view.pool.counters
	c.deviceNumbers = append(c.deviceNumbers, deviceNumber)
	for _, entry := range device.fixedConsumption {
		deviceFraction = amount.GetMeanConsumedFraction(entry.consumedAmounts, counters.getSetAmounts(entry.setIndex, counters.counterTotals))
		l.addToGroup(c, groupByCounterSet, view.firstCounterSetNumber+entry.setIndex)
	}
	if result.isShare {
		deviceFraction = 0
		l.addToGroup(c, groupBySharedDevice, deviceNumber)
		for _, capacity := range dracompat.AppendCapacities(nil, device.api) {
			if consumed := result.consumedCapacity[capacity.Name]; consumed != nil {
				deviceFraction = max(deviceFraction, convertQuantityToAmount(consumed).ToFloat64()/max(1, convertQuantityToAmount(&capacity.Value).ToFloat64()))
			}
		}
	}
	for accessor := range l.search.plan.accessors {
		for _, value := range l.search.attributes.getDeviceValueIDs(accessor, deviceNumber) {
			l.addToGroup(c, groupByAttributeValue, int(value))
		}
	}
	return deviceFraction
}

func (l *victimDeviceLocator) addToGroup(c *victimCandidate, kind victimGroupKind, groupID int) {
	key := victimGroupKey{kind, groupID}
	group := l.groups[key]
	if group == nil {
		group = &victimGroup{index: len(l.groups)}
		l.groups[key] = group
	}
	if !slices.Contains(c.groups, group) {
		c.groups = append(c.groups, group)
	}
}

// compareGroupsByDescendingReleaseCost orders groups by the descending cost of releasing all their members.
func compareGroupsByDescendingReleaseCost(a, b *victimGroup) int {
	return cmp.Or(len(b.members)-len(a.members), cmp.Compare(a.fractionalDeviceCount, b.fractionalDeviceCount), a.index-b.index)
}

// groupCandidates fills the groups of candidates. sortedByDescendingGroupCost has the members of
// costly groups first, so that reprieving in that order empties the cheap groups.
// distinctMemberLists has the members of each group in that order, without repeated lists.
func groupCandidates(candidates []*victimCandidate) (sortedByDescendingGroupCost []*victimCandidate, distinctMemberLists [][]*victimCandidate) {
	var groups []*victimGroup
	for _, c := range candidates {
		for _, group := range c.groups {
			if len(group.members) == 0 {
				groups = append(groups, group)
			}
			group.members = append(group.members, c)
			group.fractionalDeviceCount += c.fractionalDeviceCount
		}
	}
	for _, c := range candidates {
		slices.SortFunc(c.groups, compareGroupsByDescendingReleaseCost)
	}
	compareCandidates := func(a, b *victimCandidate) int {
		return slices.CompareFunc(a.groups, b.groups, compareGroupsByDescendingReleaseCost)
	}
	for _, group := range groups {
		earlier := group.members[0].groups[:slices.Index(group.members[0].groups, group)]
		if !slices.ContainsFunc(earlier, func(other *victimGroup) bool { return slices.Equal(other.members, group.members) }) {
			distinctMemberLists = append(distinctMemberLists, slices.SortedStableFunc(slices.Values(group.members), compareCandidates))
		}
	}
	return slices.SortedStableFunc(slices.Values(candidates), compareCandidates), distinctMemberLists
}

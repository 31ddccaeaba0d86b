package rules

import (
	"math"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/placement"
)

// A domainPodCounter counts some pods in each domain of one topology key.
type domainPodCounter struct {
	topologyDomains
	// cacheKey identifies the pods and the topology key.
	cacheKey string
	cowOwner *cow.Owner

	totalPodCount int
	// Neither map has zeros.
	podCountByDomain      cow.Map[int, int]
	domainCountByPodCount cow.Map[int, int]
}

// addPods adds delta, which may be negative, to the domain of node, if it is in one.
func (d *domainPodCounter) addPods(node *placement.Node, delta int) {
	if node.Object == nil {
		return
	}
	domain, ok := d.getDomain(node.Index())
	if !ok {
		return
	}
	d.totalPodCount += delta
	previous := cow.AddToCount(d.cowOwner, &d.podCountByDomain, domain, delta) - delta
	if previous > 0 {
		cow.AddToCount(d.cowOwner, &d.domainCountByPodCount, previous, -1)
	}
	if previous+delta > 0 {
		cow.AddToCount(d.cowOwner, &d.domainCountByPodCount, previous+delta, 1)
	}
}

// getPodCount returns the count for the domain of a node index, or 0 if it is in none.
func (d *domainPodCounter) getPodCount(nodeIndex int) int {
	podCount, _ := d.podCountByDomain.Get(d.Of(nodeIndex))
	return podCount
}

// findMinPodCount returns the lowest count among domainCount domains, which must include
// all that have pods.
func (d *domainPodCounter) findMinPodCount(domainCount int) int {
	if d.podCountByDomain.Len() < domainCount {
		return 0
	}
	minPodCount := math.MaxInt32
	for podCount := range d.domainCountByPodCount.All() {
		minPodCount = min(minPodCount, podCount)
	}
	return minPodCount
}

// minPodsForCachedCondition is the pod count from which a workload is worth an equivalence
// class of its own. For a smaller one, the search tests the nodes that have its pods.
const minPodsForCachedCondition = 128

// appendPruningCondition appends passes, which must depend only on the node's domain, the count
// there and cacheKeySuffix, if it can shorten a search.
func (d *domainPodCounter) appendPruningCondition(conditions []placement.FilterCondition, cacheKeySuffix string, passes func(nodeIndex int) bool) []placement.FilterCondition {
	switch {
	case !d.hasOneNodePerDomain():
		return append(conditions, placement.FilterCondition{EquivalenceClasses: d.Partition, Passes: passes})
	case d.totalPodCount >= minPodsForCachedCondition:
		return append(conditions, placement.FilterCondition{CacheKey: joinCacheKeys(d.cacheKey, cacheKeySuffix), Passes: passes})
	}
	return conditions
}

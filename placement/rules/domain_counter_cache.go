package rules

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/placement"
)

const (
	// minPodsForCachedCounter is the pod count from which updating a counter costs less than
	// counting again for each pod.
	minPodsForCachedCounter = 8
	maxCachedCounters       = 1024
)

// A domainCounterCache keeps domainPodCounters up to date on pod events. It must be reset to its
// zero value on a node event, which changes the domains.
type domainCounterCache struct {
	cowOwner      cow.LazyOwner
	countersByKey cow.Map[string, *domainPodCounter]
	// podFiltersByLabelOrNamespace lists each filter under a label or namespace that all its pods have, or
	// under the zero labelOrNamespace. The slices are immutable.
	podFiltersByLabelOrNamespace cow.Map[labelOrNamespace, []counterPodFilter]
}

// A counterPodFilter selects the pods of one cached counter.
type counterPodFilter struct {
	counterKey   string
	isPodCounted func(*corev1.Pod, *placement.Node) bool
}

func (cache *domainCounterCache) forkCache() domainCounterCache {
	cache.cowOwner.Release()
	return *cache
}

// getOrBuildPodCounter returns a counter of the pods that match selector and isCounted. counterKey
// must identify those and topologyKey. namespace, unless it is empty, must be that of all of them.
// Forks share isCounted, so it must read nothing that changes.
func (cache *domainCounterCache) getOrBuildPodCounter(c *placement.Cluster, counterKey, topologyKey, namespace string, selector labels.Selector, isCounted func(*corev1.Pod, *placement.Node) bool) *domainPodCounter {
	if counter, ok := cache.countersByKey.Get(counterKey); ok {
		return counter
	}
	counter := cache.newCounter(c, counterKey, topologyKey)
	selectedCount := 0
	for pod, node := range c.SelectInNamespace(namespace, selector) {
		selectedCount++
		if isCounted(pod.Object, node) {
			counter.addPods(node, 1)
		}
	}
	if selectedCount < minPodsForCachedCounter {
		return counter
	}
	cache.storeCounter(counter)
	countFilters := func(label labelOrNamespace) int {
		filters, _ := cache.podFiltersByLabelOrNamespace.Get(label)
		return len(filters)
	}
	leastUsedLabel := slices.MinFunc(listRequiredLabelsAndNamespace(namespace, selector), func(a, b labelOrNamespace) int { return countFilters(a) - countFilters(b) })
	filters := cache.podFiltersByLabelOrNamespace.EditOrAdd(cache.cowOwner.GetOrCreate(), leastUsedLabel)
	*filters = append(slices.Clip(*filters), counterPodFilter{counterKey, func(pod *corev1.Pod, node *placement.Node) bool {
		return selector.Matches(labels.Set(pod.Labels)) && isCounted(pod, node)
	}})
	return counter
}

// newCounter returns an empty counter, which is not stored yet.
func (cache *domainCounterCache) newCounter(c *placement.Cluster, counterKey, topologyKey string) *domainPodCounter {
	return &domainPodCounter{topologyDomains: getTopologyDomains(c, topologyKey), cacheKey: counterKey, cowOwner: cache.cowOwner.GetOrCreate()}
}

func (cache *domainCounterCache) storeCounter(counter *domainPodCounter) {
	if cache.countersByKey.Len() == maxCachedCounters {
		*cache = domainCounterCache{cowOwner: cache.cowOwner}
	}
	cache.countersByKey.Set(cache.cowOwner.GetOrCreate(), counter.cacheKey, counter)
}

// addPodsIfCached is domainPodCounter.addPods for the counter with counterKey, if the cache has one.
func (cache *domainCounterCache) addPodsIfCached(counterKey string, node *placement.Node, delta int) {
	counter, ok := cache.countersByKey.Get(counterKey)
	if !ok {
		return
	}
	if owner := cache.cowOwner.GetOrCreate(); !owner.Owns(counter.cowOwner) {
		counter = new(*counter)
		counter.cowOwner = owner
		cache.countersByKey.Set(owner, counterKey, counter)
	}
	counter.addPods(node, delta)
}

// updateCounters adds delta to the counters that count pod on node.
func (cache *domainCounterCache) updateCounters(pod *corev1.Pod, node *placement.Node, delta int) {
	if cache.podFiltersByLabelOrNamespace.Len() == 0 || node.Object == nil {
		return
	}
	for label := range iterateLabelIndexKeys(pod) {
		filters, _ := cache.podFiltersByLabelOrNamespace.Get(label)
		for _, filter := range filters {
			if filter.isPodCounted(pod, node) {
				cache.addPodsIfCached(filter.counterKey, node, delta)
			}
		}
	}
}

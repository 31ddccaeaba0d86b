package reservation

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"

	"github.com/kallot/kallot/internal/keys"
)

// A reservationMatchSet has the reservations that a pod may use. It is immutable.
type reservationMatchSet struct {
	matchesByNode               map[string][]*reservationSpec // sorted by name
	hasMatchWithPreferenceOrder bool                          // a match has an order label
	exclusionCounts             [exclusionReasonCount]int
	// matchedNamesKey identifies the names in matchesByNode.
	matchedNamesKey string
}

// populateMatchSet sets p.reservationMatchSet.
func (l *Ledger) populateMatchSet(p *Prepared) {
	if l.matchCache.tryLoadCachedMatchSet(&l.ledgerState, p) {
		return
	}
	names := []string{p.affinity.reservationName}
	if p.affinity.reservationName == "" {
		names = l.ownerIndex.findCandidateReservationNames(p.pod)
	}
	var matchedNames []string
	for _, name := range names {
		if e := l.getEntry(name); e != nil && len(e.ownerIndexKeys) > 0 && p.recordMatchOrExclusion(e) {
			matchedNames = append(matchedNames, name)
		}
	}
	if len(matchedNames) < minMatchesForCache {
		p.matchedNamesKey = string(keys.Key{}.AppendStrings(matchedNames...))
		return
	}
	digest := sha256.Sum256(keys.Key{}.AppendStrings(matchedNames...))
	p.matchedNamesKey = "\x01" + string(digest[:]) // no name has a negative length
	l.matchCache.storeMatches(&l.ledgerState, p, matchedNames)
}

// recordMatchOrExclusion adds e to the matches or counts its exclusion, and reports whether it matches.
func (p *Prepared) recordMatchOrExclusion(e *reservationEntry) bool {
	exclusion := p.findExclusion(e.reservationSpec)
	if exclusion == notExcluded && !e.acceptsOwners {
		p.exclusionCounts[excludedAllocateOnceAlreadyAllocated]++ // It stays a match, since a failed bind or an eviction reopens it.
	} else {
		p.exclusionCounts[exclusion]++
	}
	if exclusion != notExcluded {
		return false
	}
	if p.matchesByNode == nil {
		p.matchesByNode = map[string][]*reservationSpec{}
	}
	p.matchesByNode[e.node] = append(p.matchesByNode[e.node], e.reservationSpec)
	p.hasMatchWithPreferenceOrder = p.hasMatchWithPreferenceOrder || e.preferenceOrder != 0
	return true
}

const (
	// minMatchesForCache is the match count from which finding them costs much more than
	// building a cache key.
	minMatchesForCache = 16
	maxCachedMatchSets = 256
)

// A matchCache saves each replica of a workload from testing the many reservations that they
// all own. A cached set may include reservations that have since ended or been removed, which
// Choose skips. The cache is discarded when a reservation is added to the owner index.
type matchCache struct {
	mutex                           sync.Mutex
	validForAddReservationCallCount int // of the owner index, for which setsByPodKey is valid
	setsByPodKey                    map[string]*cachedMatchSet
}

type cachedMatchSet struct {
	reservationMatchSet
	names []string
	// acceptingReservationIndexHint is the position in names of the last reservation found to accept owners.
	acceptingReservationIndexHint int
}

// tryLoadCachedMatchSet sets p.reservationMatchSet from the cache. It does so only if a match accepts owners,
// since the cached exclusionCounts are otherwise needed and may be outdated.
func (c *matchCache) tryLoadCachedMatchSet(s *ledgerState, p *Prepared) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.setsByPodKey) == 0 || c.validForAddReservationCallCount != s.ownerIndex.addReservationCallCount {
		return false
	}
	cached := c.setsByPodKey[s.ownerIndex.buildMatchCacheKey(p)]
	for i := 0; cached != nil && i < len(cached.names); i++ {
		if e := s.getEntry(cached.names[cached.acceptingReservationIndexHint]); e != nil && e.acceptsOwners {
			p.reservationMatchSet = cached.reservationMatchSet
			p.exclusionCounts = [exclusionReasonCount]int{notExcluded: 1}
			return true
		}
		cached.acceptingReservationIndexHint = (cached.acceptingReservationIndexHint + 1) % len(cached.names)
	}
	return false
}

func (c *matchCache) storeMatches(s *ledgerState, p *Prepared, names []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.setsByPodKey == nil || len(c.setsByPodKey) == maxCachedMatchSets || c.validForAddReservationCallCount != s.ownerIndex.addReservationCallCount {
		c.setsByPodKey = map[string]*cachedMatchSet{}
		c.validForAddReservationCallCount = s.ownerIndex.addReservationCallCount
	}
	c.setsByPodKey[s.ownerIndex.buildMatchCacheKey(p)] = &cachedMatchSet{reservationMatchSet: p.reservationMatchSet, names: names}
}

// clearMatches releases the reservations that the cache references.
func (c *matchCache) clearMatches() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.setsByPodKey = nil
}

// buildMatchCacheKey encodes every input of findExclusion for the reservations in x. It omits the
// name and the labels that no owner reads, in which replicas differ.
func (x *ownerIndex) buildMatchCacheKey(p *Prepared) string {
	pod := p.pod
	key := p.appendRequestKey(keys.New()).AppendStrings(pod.Namespace, pod.Annotations[AnnotationExactMatch]).
		AppendBools(len(pod.Spec.ResourceClaims) > 0).AppendInts(int64(len(pod.OwnerReferences)))
	if x.nameOrUIDMatcherCount > 0 {
		key = key.AppendStrings(pod.Name, string(pod.UID))
	}
	for _, ref := range pod.OwnerReferences {
		key = key.AppendStrings(string(ref.UID), ref.Name, ref.Kind, ref.APIVersion).AppendBools(ref.Controller != nil && *ref.Controller)
	}
	for _, label := range slices.Sorted(maps.Keys(pod.Labels)) {
		if _, isUsedBySelector := x.requirementCountByLabelKey.Get(label); isUsedBySelector {
			key = key.AppendStrings(label, pod.Labels[label])
		}
	}
	return key.String()
}

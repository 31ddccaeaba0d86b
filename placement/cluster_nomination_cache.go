package placement

import (
	"context"
	"reflect"
	"slices"
)

// A nominationCache lets the attempts of one simulation share their nominationForks, so that each
// nominee is reserved once instead of once for every pod. A cached fork follows the cluster by
// replaying its placements and evictions. Any other change clears the cache.
//
// A fork of the cluster copies it, so nothing that it points to is modified. It must not outlast
// the call that fills it, since callers can change the state of rules directly.
type nominationCache struct {
	// nominees is sorted, and keeps those that have been placed since. It is nil in an empty cache.
	nominees                                             []*Pod
	invalidationEpoch, lastNodeAPIObjectChangeGeneration uint64
	// Valid nominees use higherPriorityNomineeFork, and other pods equalOrHigherPriorityNomineeFork. Since pods are
	// placed by descending priority, each only gains nominees.
	higherPriorityNomineeFork, equalOrHigherPriorityNomineeFork *cachedNominationFork
	lastChange                                                  *podChange
}

// A podChange is the placement of a pod, or its removal if reserveResult has no node.
type podChange struct {
	previous      *podChange
	pod           *Pod // bound
	reserveResult reserveResult
	wasNominated  bool
}

// A cachedNominationFork has tried the first triedNomineeCount nominees, and has the changes up to
// lastAppliedChange.
type cachedNominationFork struct {
	nominationFork
	triedNomineeCount int
	lastAppliedChange *podChange
}

func (c *Cluster) clearNominationCache() { c.nominationCache = nominationCache{} }

// refreshCacheAndGetNominees makes the cache valid, and returns its nominees for reading only.
func (c *Cluster) refreshCacheAndGetNominees() []*Pod {
	cache := &c.nominationCache
	if cache.nominees == nil || cache.invalidationEpoch != c.invalidationEpoch || cache.lastNodeAPIObjectChangeGeneration != c.lastNodeAPIObjectChangeGeneration {
		*cache = nominationCache{nominees: []*Pod{}, invalidationEpoch: c.invalidationEpoch, lastNodeAPIObjectChangeGeneration: c.lastNodeAPIObjectChangeGeneration}
		for nodeName := range c.nomineesByNode.All() {
			cache.nominees = c.appendNominees(cache.nominees, nodeName)
		}
		c.sortNominees(cache.nominees)
	}
	return cache.nominees
}

// recordPodChangeInNominationCache has the parameters of updateNominations.
func (c *Cluster) recordPodChangeInNominationCache(old, pod *Pod) {
	cache := &c.nominationCache
	switch wasOnNode := old != nil && old.nodeName != ""; {
	case wasOnNode && pod == nil:
		cache.lastChange = &podChange{previous: cache.lastChange, pod: old}
	case wasOnNode && old.reservingAttempt != nil && pod.nodeName == old.nodeName: // the binding of a recorded placement
	case !wasOnNode && pod != nil && pod.reservingAttempt != nil:
		a, bound := pod.reservingAttempt, new(*pod)
		bound.Object, bound.reservingAttempt = a.newBoundPodObject(pod.nodeName), nil
		cache.lastChange = &podChange{cache.lastChange, bound, reserveResult{pod.nodeName, a.annotationsFromReserve, a.writtenObjects}, old != nil && old.isNominated()}
	default:
		c.clearNominationCache()
	}
}

func (cache *nominationCache) getForkFieldPointer(includesEqualPriority bool) **cachedNominationFork {
	if includesEqualPriority {
		return &cache.equalOrHigherPriorityNomineeFork
	}
	return &cache.higherPriorityNomineeFork
}

// buildNominationForkFromCache returns a new fork that has tried the first nomineeCount of refreshCacheAndGetNominees.
func (c *Cluster) buildNominationForkFromCache(ctx context.Context, nomineeCount int, includesEqualPriority bool) *cachedNominationFork {
	cache := &c.nominationCache
	var f *cachedNominationFork
	if cached := *cache.getForkFieldPointer(includesEqualPriority); cached != nil && cached.triedNomineeCount <= nomineeCount {
		f = cached.clone()
	}
	if f == nil || !f.tryReplayChanges(ctx, cache) {
		f = &cachedNominationFork{nominationFork: *c.forkWithNomineesReserved(ctx)}
	}
	f.reserveNominees(ctx, cache.nominees[f.triedNomineeCount:nomineeCount], false)
	f.triedNomineeCount, f.lastAppliedChange = nomineeCount, cache.lastChange
	return f
}

// storeNominationFork stores a copy of f, which is from buildNominationForkFromCache.
func (c *Cluster) storeNominationFork(f *cachedNominationFork, includesEqualPriority bool) {
	*c.nominationCache.getForkFieldPointer(includesEqualPriority) = f.clone()
}

func (f *cachedNominationFork) clone() *cachedNominationFork {
	clone := *f
	clone.cluster = f.cluster.Fork()
	clone.rejectedNominees = slices.Clip(f.rejectedNominees)
	return &clone
}

// tryReplayChanges returns false if a change may conflict with a reserved nominee. f is then invalid.
func (f *cachedNominationFork) tryReplayChanges(ctx context.Context, cache *nominationCache) bool {
	var changes []*podChange
	for change := cache.lastChange; change != f.lastAppliedChange; change = change.previous {
		changes = append(changes, change)
	}
	minNomineePriority, hasRemoval := f.cluster.getEffectivePriority(cache.nominees[f.triedNomineeCount-1]), false
	for _, change := range slices.Backward(changes) {
		if change.reserveResult.nodeName == "" {
			f.cluster.Remove(change.pod.Object)
			hasRemoval = true
		} else if !f.tryReplayPlacement(change, minNomineePriority) {
			return false
		}
	}
	f.reserveNominees(ctx, nil, hasRemoval)
	return true
}

// tryReplayPlacement receives the lowest priority among the nominees of f.
func (f *cachedNominationFork) tryReplayPlacement(change *podChange, minNomineePriority int32) bool {
	c, uid := f.cluster, change.pod.Object.UID
	if nomineeReservation, ok := f.reserveResultsByNomineeUID.Get(uid); ok {
		f.reserveResultsByNomineeUID.Delete(c.owner, uid)
		f.plannedObjects.removeNominee(c.owner, uid, nomineeReservation)
		return reflect.DeepEqual(nomineeReservation, change.reserveResult)
	}
	priority := c.getEffectivePriority(change.pod)
	if priority > minNomineePriority || priority == minNomineePriority && change.wasNominated {
		return false // the pod has ignored some of the nominees
	}
	if len(change.reserveResult.annotations) > 0 && slices.ContainsFunc(c.Node(change.reserveResult.nodeName).pods, f.isReservedNominee) {
		return false // the annotations may name CPUs or devices that f has allocated
	}
	for _, obj := range change.reserveResult.writtenObjects {
		if c.Set(obj) != nil {
			return false
		}
	}
	return c.setPod(new(*change.pod)) == nil
}

func (f *cachedNominationFork) isReservedNominee(pod *Pod) bool {
	_, ok := f.reserveResultsByNomineeUID.Get(pod.Object.UID)
	return ok
}

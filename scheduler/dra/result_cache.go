package dra

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unique"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
)

const (
	// maxResultsPerNode is the number of distinct claim sets whose results a node keeps.
	maxResultsPerNode = 8
	// maxCachedNodes is the number of node names above which the cache is cleared, since
	// nothing else removes the slot of a deleted node.
	maxCachedNodes = 1 << 15
)

// A claimSetKey identifies the specs of a claimSet. It must cover every input of a search
// other than the node and the inventory. The zero value disables caching.
type claimSetKey = unique.Handle[string]

func newClaimSetKey(claims []*resourceapi.ResourceClaim) claimSetKey {
	var key []byte
	for _, claim := range claims {
		encoded, err := claim.Spec.Marshal()
		if err != nil {
			return claimSetKey{}
		}
		key = append(binary.AppendUvarint(key, uint64(len(encoded))), encoded...)
	}
	return unique.Make(string(key))
}

// A resultCache has the latest Filter and Score results of each node. Consecutive pods
// mostly have equal claims, and each changes the devices of one node.
//
// A writer modifies the inventory and then removes the entries of the affected nodes. A
// reader gets the entry and then searches. So a result that may be outdated is stored in an
// entry that has been or will be removed, and readers need no lock on the inventory.
type resultCache struct {
	slotsByNodeName atomic.Pointer[nodeSlotMap] // nil while the cache is empty
}

// A nodeResultsSlot has the current entry of one node name, or nil.
type nodeResultsSlot = atomic.Pointer[nodeResults]

// A nodeSlotMap maps node names to slots, which are never removed. A lookup in its immutable
// copy takes no lock and causes fewer cache misses than one in a sync.Map.
type nodeSlotMap struct {
	immutableCopy atomic.Pointer[map[string]*nodeResultsSlot]

	mutex                  sync.Mutex
	slotsByName            map[string]*nodeResultsSlot
	immutableCopyMissCount int // lookups that immutableCopy has failed
}

// getOrCreateSlot also reports whether m has more than maxCachedNodes slots.
func (m *nodeSlotMap) getOrCreateSlot(name string) (slot *nodeResultsSlot, exceedsMaxCachedNodes bool) {
	if slots := m.immutableCopy.Load(); slots != nil {
		if slot := (*slots)[name]; slot != nil {
			return slot, false
		}
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.slotsByName[name] == nil {
		m.slotsByName[name] = new(nodeResultsSlot)
	}
	m.immutableCopyMissCount++
	if m.immutableCopyMissCount > len(m.slotsByName) { // This amortizes the copy.
		m.immutableCopy.Store(new(maps.Clone(m.slotsByName)))
		m.immutableCopyMissCount = 0
	}
	return m.slotsByName[name], len(m.slotsByName) > maxCachedNodes
}

// nodeResults is the entry of one node.
type nodeResults struct {
	// node is the object that the results are for, since slices may select its labels.
	node *corev1.Node

	mutex   sync.Mutex
	results []cachedResult // the oldest first
	// initialResultsArray is the initial array of results, which saves a cache miss for each node.
	initialResultsArray [1]cachedResult
}

type cachedResult struct {
	key         claimSetKey
	detailLevel searchResultDetail
	fits        bool
	score       allocator.Score
}

func (c *resultCache) getOrCreateEntry(node *corev1.Node) *nodeResults {
	slots := c.slotsByNodeName.Load()
	if slots == nil {
		slots = &nodeSlotMap{slotsByName: map[string]*nodeResultsSlot{}}
		c.slotsByNodeName.Store(slots)
	}
	slot, isFull := slots.getOrCreateSlot(node.Name)
	if isFull {
		c.invalidateAll()
	}
	entry := slot.Load()
	if entry == nil || entry.node != node {
		entry = &nodeResults{node: node}
		entry.results = entry.initialResultsArray[:0]
		slot.Store(entry)
	}
	return entry
}

func (c *resultCache) invalidateNode(name string) {
	slots := c.slotsByNodeName.Load()
	if slots == nil {
		return
	}
	slots.mutex.Lock()
	defer slots.mutex.Unlock()
	if slot := slots.slotsByName[name]; slot != nil {
		slot.Store(nil)
	}
}

func (c *resultCache) invalidateAll() { c.slotsByNodeName.Store(nil) }

func (e *nodeResults) findResult(key claimSetKey, minDetailLevel searchResultDetail) (result searchResult, found bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for i := range e.results {
		if cached := &e.results[i]; cached.key == key && cached.detailLevel >= minDetailLevel {
			return searchResult{fits: cached.fits, score: cached.score}, true
		}
	}
	return searchResult{}, false
}

func (e *nodeResults) storeResult(key claimSetKey, detailLevel searchResultDetail, result searchResult) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.results = slices.DeleteFunc(e.results, func(cached cachedResult) bool { return cached.key == key })
	if len(e.results) == maxResultsPerNode {
		e.results = slices.Delete(e.results, 0, 1)
	}
	e.results = append(e.results, cachedResult{key, detailLevel, result.fits, result.score})
}

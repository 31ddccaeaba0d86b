package allocator

import (
	"slices"
	"sync/atomic"
)

// A boundedFIFOCache has a few entries, and its readers take no lock. Concurrent writers
// may lose an entry, which is then computed again.
type boundedFIFOCache[K comparable, V any] struct {
	list atomic.Pointer[cacheEntryList[K, V]]
}

type cacheEntryList[K comparable, V any] struct {
	entries       []cacheEntry[K, V]
	inlineEntries [4]cacheEntry[K, V] // backs a short list, which saves a cache miss
}

type cacheEntry[K comparable, V any] struct {
	key   K
	value *V
}

// maxFIFOCacheEntries exceeds the number of selectors that the pods of a busy cluster
// apply to one pool in turn.
const maxFIFOCacheEntries = 32

// get returns the value for key, or nil.
func (r *boundedFIFOCache[K, V]) get(key K) *V {
	if list := r.list.Load(); list != nil {
		for i := range list.entries {
			if entry := &list.entries[i]; entry.key == key {
				return entry.value
			}
		}
	}
	return nil
}

// put adds an entry, evicts the oldest if the cache is full, and returns value.
func (r *boundedFIFOCache[K, V]) put(key K, value *V) *V {
	var old []cacheEntry[K, V]
	if list := r.list.Load(); list != nil {
		old = list.entries[max(0, len(list.entries)+1-maxFIFOCacheEntries):]
	}
	list := new(cacheEntryList[K, V])
	list.entries = append(append(slices.Grow(list.inlineEntries[:0], len(old)+1), old...), cacheEntry[K, V]{key, value})
	r.list.Store(list)
	return value
}

func (r *boundedFIFOCache[K, V]) clear() { r.list.Store(nil) }

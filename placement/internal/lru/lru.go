// Package lru is a least-recently-used cache for large values that are reused in place.
package lru

// The maximum numbers of values, and of evictedUsedOnceKeys, in a Cache.
const (
	maxEntries             = 64
	maxEvictedUsedOnceKeys = 16 * maxEntries
)

// A Cache stores the values of the most recently used keys. An evicted value is
// returned for the next new key, so that its memory is reused. The zero value is empty.
type Cache[T any] struct {
	entries      map[string]*cacheEntry[T]
	logicalClock uint64
	// usedOnceEntry is the entry of the newest key, until that key is used again. Many
	// keys are used only once, and they all reuse this entry.
	usedOnceEntry *cacheEntry[T]
	// evictedUsedOnceKeys were evicted from usedOnceEntry. They get a regular entry if they recur.
	evictedUsedOnceKeys map[string]bool
}

type cacheEntry[T any] struct {
	key         string
	lastUseTime uint64
	value       T
}

// GetOrAdd returns the value of key. If found is false, the caller must overwrite the value.
func (c *Cache[T]) GetOrAdd(key []byte) (value *T, found bool) {
	entry, found := c.entries[string(key)]
	if !found {
		entry = c.addEntry(string(key))
	} else if entry == c.usedOnceEntry {
		c.usedOnceEntry = nil
	}
	c.logicalClock++
	entry.lastUseTime = c.logicalClock
	return &entry.value, found
}

func (c *Cache[T]) addEntry(key string) (entry *cacheEntry[T]) {
	if c.entries == nil {
		c.entries, c.evictedUsedOnceKeys = map[string]*cacheEntry[T]{}, map[string]bool{}
	}
	recurring := c.evictedUsedOnceKeys[key]
	switch {
	case c.usedOnceEntry != nil && !recurring:
		entry = c.usedOnceEntry
		if len(c.evictedUsedOnceKeys) == maxEvictedUsedOnceKeys {
			clear(c.evictedUsedOnceKeys)
		}
		c.evictedUsedOnceKeys[entry.key] = true
	case len(c.entries) == maxEntries:
		for _, other := range c.entries {
			if entry == nil || other.lastUseTime < entry.lastUseTime {
				entry = other
			}
		}
	default:
		entry = &cacheEntry[T]{key: key}
	}
	delete(c.entries, entry.key)
	entry.key, c.entries[key] = key, entry
	if !recurring {
		c.usedOnceEntry = entry
	} else if entry == c.usedOnceEntry {
		c.usedOnceEntry = nil
	}
	return entry
}

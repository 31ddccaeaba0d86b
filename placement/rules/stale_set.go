package rules

import (
	"slices"

	"github.com/kallot/kallot/internal/cow"
)

// minStaleKeysBeforeCompaction is the length of staleSet.overflowKeys up to which it keeps duplicates.
const minStaleKeysBeforeCompaction = 1 << 10

// A staleSet is a set of keys that a copy forks. It usually has the few keys of one pod's
// events, which need no allocation. It keeps the order of insertion, in which the objects of the
// keys are usually adjacent in memory.
type staleSet[K comparable] struct {
	inlineKeys   [4]K
	inlineCount  int
	overflowKeys cow.Vector[K] // may have duplicates
	// compactedLength is the length of overflowKeys when its duplicates were last removed.
	compactedLength int
}

func (s *staleSet[K]) add(owner *cow.Owner, key K) {
	switch {
	case slices.Contains(s.inlineKeys[:s.inlineCount], key):
	case s.inlineCount < len(s.inlineKeys):
		s.inlineKeys[s.inlineCount] = key
		s.inlineCount++
	default:
		s.overflowKeys.Set(owner, s.overflowKeys.Len(), key)
		if s.overflowKeys.Len() > max(minStaleKeysBeforeCompaction, 4*s.compactedLength) {
			s.compactOverflow(owner)
		}
	}
}

func (s *staleSet[K]) compactOverflow(owner *cow.Owner) {
	distinctKeys := s.appendDistinctOverflow(nil)
	s.overflowKeys, s.compactedLength = cow.Vector[K]{}, len(distinctKeys)
	for i, key := range distinctKeys {
		s.overflowKeys.Set(owner, i, key)
	}
}

func (s *staleSet[K]) appendDistinctOverflow(keys []K) []K {
	isListed := make(map[K]bool, s.overflowKeys.Len())
	keys = slices.Grow(keys, s.overflowKeys.Len())
	for _, chunk := range s.overflowKeys.Chunks() {
		for _, key := range chunk {
			if !isListed[key] {
				isListed[key] = true
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (s *staleSet[K]) isEmpty() bool { return s.inlineCount == 0 }

// popAllKeys clears s, and returns what it contained.
func (s *staleSet[K]) popAllKeys() []K {
	if s.isEmpty() {
		return nil
	}
	keys := s.appendDistinctOverflow(slices.Clone(s.inlineKeys[:s.inlineCount]))
	*s = staleSet[K]{}
	return keys
}

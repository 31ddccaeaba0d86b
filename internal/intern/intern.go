// Package intern assigns dense indexes to values, equal for equal values.
//
// Unlike a Go map, its tables are cleared and refilled without
// allocating, which suits scratch space that serves millions of small searches.
package intern

import (
	"math/bits"
	"slices"
)

const minSlots = 32

// Index assigns indexes to items, from zero, in the order in which they are first
// seen. The caller stores the items. The zero Index is empty.
type Index struct {
	slots        []hashSlot // open addressing, at most half full
	rehashBuffer []hashSlot
	itemCount    int
	wasReset     bool
}

type hashSlot struct {
	hash             uint32
	itemIndexPlusOne int32 // plus one, so that zero means empty
}

// Len returns the number of distinct items.
func (x *Index) Len() int { return x.itemCount }

// Reset empties the index and keeps its memory.
func (x *Index) Reset() {
	if x.itemCount > 0 {
		x.slots = x.slots[:minSlots]
		x.itemCount = 0
		x.wasReset = true
		clear(x.slots)
	}
}

// Find returns the index of the item with this hash for which equal is true, or -1.
func (x *Index) Find(hash uint64, equal func(itemIndex int) bool) int {
	if x.itemCount == 0 {
		return -1
	}
	return int(x.probeSlot(uint32(hash), equal).itemIndexPlusOne) - 1
}

// Add is Find, but assigns the next index to an absent item.
func (x *Index) Add(hash uint64, equal func(itemIndex int) bool) (itemIndex int, added bool) {
	if 2*x.itemCount >= len(x.slots) {
		x.growSlots()
	}
	s := x.probeSlot(uint32(hash), equal)
	added = s.itemIndexPlusOne == 0
	if added {
		x.itemCount++
		*s = hashSlot{uint32(hash), int32(x.itemCount)}
	}
	return int(s.itemIndexPlusOne) - 1, added
}

func (x *Index) probeSlot(hash uint32, equal func(int) bool) *hashSlot {
	for i, mask := hash, uint32(len(x.slots)-1); ; i++ {
		if s := &x.slots[i&mask]; s.itemIndexPlusOne == 0 || s.hash == hash && equal(int(s.itemIndexPlusOne)-1) {
			return s
		}
	}
}

func (x *Index) growSlots() {
	x.rehashBuffer = append(x.rehashBuffer[:0], x.slots...)
	n := max(minSlots, 4*len(x.slots))
	x.slots = slices.Grow(x.slots[:0], n)[:n]
	clear(x.slots)
	for _, s := range x.rehashBuffer {
		if s.itemIndexPlusOne != 0 {
			*x.probeSlot(s.hash, func(int) bool { return false }) = s
		}
	}
	if !x.wasReset { // An index that is filled only once does not need the buffer again.
		x.rehashBuffer = nil
	}
}

// KeyInterner assigns indexes to sequences of words, and stores them. The zero value is empty.
type KeyInterner struct {
	index      Index
	words      []uint64
	endOffsets []int32
}

// Len returns the number of distinct keys.
func (k *KeyInterner) Len() int { return len(k.endOffsets) }

// EstimateMemoryBytes returns roughly how much memory the keys take.
func (k *KeyInterner) EstimateMemoryBytes() int {
	return 8*len(k.words) + 4*len(k.endOffsets) + 8*len(k.index.slots)
}

// Reset deletes all keys and keeps the memory.
func (k *KeyInterner) Reset() {
	k.index.Reset()
	k.words, k.endOffsets = k.words[:0], k.endOffsets[:0]
}

// Add returns the index of key, which it copies if it is new.
func (k *KeyInterner) Add(key []uint64) (itemIndex int, added bool) {
	hash := uint64(len(key))
	for _, word := range key {
		hi, lo := bits.Mul64(hash^word^0xa0761d6478bd642f, 0x9e3779b97f4a7c15)
		hash = hi ^ lo
	}
	itemIndex, added = k.index.Add(hash, func(n int) bool { return slices.Equal(k.GetKey(n), key) })
	if added {
		k.words = append(k.words, key...)
		k.endOffsets = append(k.endOffsets, int32(len(k.words)))
	}
	return itemIndex, added
}

// GetKey returns the key at itemIndex, for reading only.
func (k *KeyInterner) GetKey(itemIndex int) []uint64 {
	if itemIndex == 0 {
		return k.words[:k.endOffsets[0]]
	}
	return k.words[k.endOffsets[itemIndex-1]:k.endOffsets[itemIndex]]
}

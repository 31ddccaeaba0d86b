package cow

import (
	"hash/maphash"
	"iter"
)

// A HashedKey is a string that carries its hash, so that it is hashed only once.
type HashedKey struct {
	hash uint64
	text string
}

// NewHashedKey returns the key of a string. The empty one cannot be added to a SlotHashTable.
func NewHashedKey(text string) HashedKey { return HashedKey{maphash.String(hashSeed, text), text} }

// String returns the text that was passed to NewHashedKey.
func (k HashedKey) String() string { return k.text }

// SlotHashTable is a hash table whose values have stable slots, of which 0 means none.
// It is for keys that are frequently added and removed, such as pods. A SlotMap gets
// deeper with its size, and allocates trie nodes for new keys; a SlotHashTable chains
// its entries through their slots, and allocates only when it exceeds its
// previous peak size. In exchange, it shrinks only when it is empty.
type SlotHashTable[V any] struct {
	buckets       Vector[int32] // a power of two of them, each the first slot of a chain
	entries       Vector[slotHashTableEntry[V]]
	firstFreeSlot int32 // the first slot of the chain of unused entries
	size          int
}

type slotHashTableEntry[V any] struct {
	key      HashedKey // its text is empty in an unused entry
	nextSlot int32
	value    V
}

// Len returns the number of keys.
func (x *SlotHashTable[V]) Len() int { return x.size }

func (x *SlotHashTable[V]) getBucketIndex(k HashedKey) int {
	return int(k.hash & uint64(x.buckets.Len()-1))
}

// Find returns the slot of k and its value, for reading only, or 0 and nil.
func (x *SlotHashTable[V]) Find(k HashedKey) (int32, *V) {
	for slot := x.buckets.GetOrZero(x.getBucketIndex(k)); slot != 0; {
		e := x.entries.At(int(slot))
		if e.key == k {
			return slot, &e.value
		}
		slot = e.nextSlot
	}
	return 0, nil
}

// At returns the value in a slot, for reading only.
func (x *SlotHashTable[V]) At(slot int32) *V { return &x.entries.At(int(slot)).value }

// EditAt returns a pointer to the value in a slot, valid until the next fork.
func (x *SlotHashTable[V]) EditAt(o *Owner, slot int32) *V {
	return &x.entries.EditOrGrow(o, int(slot)).value
}

// Add returns a zero value for k, which must be absent.
func (x *SlotHashTable[V]) Add(o *Owner, k HashedKey) (int32, *V) {
	x.size++
	if 2*x.size > x.buckets.Len() {
		x.growBuckets(o)
	}
	slot := x.firstFreeSlot
	if slot == 0 {
		slot = int32(max(x.entries.Len(), 1))
	}
	e := x.entries.EditOrGrow(o, int(slot))
	x.firstFreeSlot, e.key = e.nextSlot, k
	x.linkEntry(o, slot, e)
	return slot, &e.value
}

func (x *SlotHashTable[V]) linkEntry(o *Owner, slot int32, e *slotHashTableEntry[V]) {
	first := x.buckets.EditOrGrow(o, x.getBucketIndex(e.key))
	e.nextSlot, *first = *first, slot
}

func (x *SlotHashTable[V]) growBuckets(o *Owner) {
	bucketCount := max(2*x.buckets.Len(), 32)
	x.buckets = Vector[int32]{}
	x.buckets.EditOrGrow(o, bucketCount-1)
	for slot := range x.IterateSlotsAndKeys() {
		x.linkEntry(o, slot, x.entries.EditOrGrow(o, int(slot)))
	}
}

// RemoveAt frees a slot that is in use.
func (x *SlotHashTable[V]) RemoveAt(o *Owner, slot int32) {
	// Release the memory with the last entry, except for a small table, which a
	// single key that is repeatedly added and removed would reallocate each time.
	x.size--
	if x.size == 0 && x.entries.Len() > 32 {
		*x = SlotHashTable[V]{}
		return
	}
	e := x.entries.EditOrGrow(o, int(slot))
	link := x.buckets.EditOrGrow(o, x.getBucketIndex(e.key))
	for *link != slot {
		link = &x.entries.EditOrGrow(o, int(*link)).nextSlot
	}
	*link = e.nextSlot
	*e, x.firstFreeSlot = slotHashTableEntry[V]{nextSlot: x.firstFreeSlot}, slot
}

// IterateSlotsAndKeys yields the slots in use with their keys. The loop may edit and remove.
func (x *SlotHashTable[V]) IterateSlotsAndKeys() iter.Seq2[int32, HashedKey] {
	return func(yield func(int32, HashedKey) bool) {
		for slot := 1; slot < x.entries.Len(); slot++ {
			if k := x.entries.At(slot).key; k.text != "" && !yield(int32(slot), k) {
				return
			}
		}
	}
}

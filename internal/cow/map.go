package cow

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
)

var hashSeed = maphash.MakeSeed()

// Map is a hash trie. Its iteration order differs between processes, so sort
// anything that affects a result.
type Map[K comparable, V any] struct {
	root *mapNode[K, V]
	size int
}

// A mapNode consumes five bits of the hash. Each of the 32 positions is empty or
// contains an entry or a child, and both lists are packed in position order. Once
// the hash is exhausted, entries is a plain list.
type mapNode[K comparable, V any] struct {
	owner                    *Owner
	entryBitmap, childBitmap uint32
	entries                  []mapEntry[K, V]
	children                 []*mapNode[K, V]
}

type mapEntry[K comparable, V any] struct {
	key   K
	value V
}

const hashBits = 64

func getPositionBit(hash uint64, shift uint) uint32 { return 1 << (hash >> shift & levelMask) }

func getPackedIndex(bitmap, bit uint32) int { return bits.OnesCount32(bitmap & (bit - 1)) }

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return m.size }

// Get returns the value of key, and whether there is one.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	n := m.root
	if n == nil {
		return value, false
	}
	hash := maphash.Comparable(hashSeed, key)
	for shift := uint(0); ; shift += levelBits {
		bit := getPositionBit(hash, shift)
		if n.childBitmap&bit == 0 {
			if i := n.findEntryIndex(key, bit, shift); i >= 0 {
				return n.entries[i].value, true
			}
			return value, false
		}
		n = n.children[getPackedIndex(n.childBitmap, bit)]
	}
}

// Set stores value under key.
func (m *Map[K, V]) Set(o *Owner, key K, value V) { *m.EditOrAdd(o, key) = value }

// EditOrAdd returns a pointer to the value of key, after adding a zero value if
// there was none. The pointer is valid until the next write or fork.
func (m *Map[K, V]) EditOrAdd(o *Owner, key K) *V {
	hash := maphash.Comparable(hashSeed, key)
	link := &m.root
	for shift := uint(0); ; shift += levelBits {
		n := (*link).cloneUnlessOwned(o)
		*link = n
		bit := getPositionBit(hash, shift)
		if i := n.findEntryIndex(key, bit, shift); i >= 0 {
			return &n.entries[i].value
		}
		if shift < hashBits && n.entryBitmap&bit != 0 {
			n.moveEntryToChild(o, bit, shift)
		}
		if n.childBitmap&bit != 0 {
			link = &n.children[getPackedIndex(n.childBitmap, bit)]
			continue
		}
		m.size++
		return n.addEntry(mapEntry[K, V]{key: key}, bit)
	}
}

// Delete removes key, and reports whether it was there.
func (m *Map[K, V]) Delete(o *Owner, key K) bool {
	if _, ok := m.Get(key); !ok {
		return false
	}
	m.root = m.root.removeKey(o, key, maphash.Comparable(hashSeed, key), 0)
	m.size--
	if m.size == 0 {
		m.root = nil
	}
	return true
}

// All yields every key and value. The loop body must not write to the map.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { _ = m.root == nil || m.root.yieldEntries(yield) }
}

func (n *mapNode[K, V]) cloneUnlessOwned(o *Owner) *mapNode[K, V] {
	switch {
	case n == nil:
		return &mapNode[K, V]{owner: o}
	case o.Owns(n.owner):
		return n
	}
	return &mapNode[K, V]{o, n.entryBitmap, n.childBitmap, slices.Clone(n.entries), slices.Clone(n.children)}
}

// findEntryIndex returns the index of key in n.entries, or -1.
func (n *mapNode[K, V]) findEntryIndex(key K, bit uint32, shift uint) int {
	if shift >= hashBits {
		return slices.IndexFunc(n.entries, func(e mapEntry[K, V]) bool { return e.key == key })
	}
	if i := getPackedIndex(n.entryBitmap, bit); n.entryBitmap&bit != 0 && n.entries[i].key == key {
		return i
	}
	return -1
}

func (n *mapNode[K, V]) addEntry(e mapEntry[K, V], bit uint32) *V {
	i := getPackedIndex(n.entryBitmap, bit)
	n.entryBitmap |= bit
	n.entries = slices.Insert(n.entries, i, e)
	return &n.entries[i].value
}

func (n *mapNode[K, V]) removeEntry(i int, bit uint32) {
	n.entryBitmap &^= bit
	n.entries = slices.Delete(n.entries, i, i+1)
	if len(n.entries) == 0 {
		n.entries = nil
	}
}

// moveEntryToChild replaces the entry at bit with a child that contains it.
func (n *mapNode[K, V]) moveEntryToChild(o *Owner, bit uint32, shift uint) {
	i := getPackedIndex(n.entryBitmap, bit)
	child := &mapNode[K, V]{owner: o}
	child.addEntry(n.entries[i], getPositionBit(maphash.Comparable(hashSeed, n.entries[i].key), shift+levelBits))
	n.removeEntry(i, bit)
	n.childBitmap |= bit
	n.children = slices.Insert(n.children, getPackedIndex(n.childBitmap, bit), child)
}

// removeKey returns n without key, which must be present. A child that is left with
// one entry is merged into its parent, so the trie shrinks as it empties.
func (n *mapNode[K, V]) removeKey(o *Owner, key K, hash uint64, shift uint) *mapNode[K, V] {
	n = n.cloneUnlessOwned(o)
	bit := getPositionBit(hash, shift)
	if n.childBitmap&bit == 0 {
		n.removeEntry(n.findEntryIndex(key, bit, shift), bit)
		return n
	}
	i := getPackedIndex(n.childBitmap, bit)
	child := n.children[i].removeKey(o, key, hash, shift+levelBits)
	n.children[i] = child
	if len(child.children) == 0 && len(child.entries) == 1 {
		n.childBitmap &^= bit
		n.children = slices.Delete(n.children, i, i+1)
		n.addEntry(child.entries[0], bit)
	}
	return n
}

func (n *mapNode[K, V]) yieldEntries(yield func(K, V) bool) bool {
	for i := range n.entries {
		if !yield(n.entries[i].key, n.entries[i].value) {
			return false
		}
	}
	for _, child := range n.children {
		if !child.yieldEntries(yield) {
			return false
		}
	}
	return true
}

// AddToCount adds delta to the count of key, and returns the result. It deletes a count of zero.
func AddToCount[K comparable, N int | int32 | int64](o *Owner, counts *Map[K, N], key K, delta N) (newCount N) {
	count := counts.EditOrAdd(o, key)
	*count += delta
	newCount = *count
	if newCount == 0 {
		counts.Delete(o, key)
	}
	return newCount
}

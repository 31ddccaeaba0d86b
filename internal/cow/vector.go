package cow

import "iter"

// Vector is a growing array, stored in chunks of 32 values.
type Vector[T any] struct {
	root      *vectorNode[T]
	rootShift uint // of the index bits that choose among the root's children
	size      int
}

// A vectorNode has items at the lowest level and children above it.
type vectorNode[T any] struct {
	owner    *Owner
	children *[fanout]*vectorNode[T]
	items    *[fanout]T
}

// Len returns the number of values.
func (v *Vector[T]) Len() int { return v.size }

// At returns a pointer, for reading only, to value i, which must be below Len.
func (v *Vector[T]) At(i int) *T { return &v.getChunk(i)[i&levelMask] }

// GetOrZero returns value i, or the zero value if i is out of range.
func (v *Vector[T]) GetOrZero(i int) (value T) {
	if uint(i) < uint(v.size) {
		value = *v.At(i)
	}
	return value
}

// Set stores value i, growing the vector as EditOrGrow does.
func (v *Vector[T]) Set(o *Owner, i int, value T) { *v.EditOrGrow(o, i) = value }

// EditOrGrow returns a pointer to value i, after growing the vector with zero values
// to contain it. The pointer is valid until the next fork. Editing a chunk that o
// already owns allocates nothing.
func (v *Vector[T]) EditOrGrow(o *Owner, i int) *T {
	for v.size <= i {
		if v.size == fanout<<v.rootShift {
			v.root = &vectorNode[T]{owner: o, children: &[fanout]*vectorNode[T]{v.root}}
			v.rootShift += levelBits
		}
		v.ensureOwnedChunk(o, v.size)
		v.size = min(i+1, v.size|levelMask+1)
	}
	return &v.ensureOwnedChunk(o, i)[i&levelMask]
}

// Chunks yields the values in order, a run at a time and for reading only,
// each run with the index of its first value. It is the fast way to scan.
func (v *Vector[T]) Chunks() iter.Seq2[int, []T] {
	return func(yield func(int, []T) bool) {
		for i := 0; i < v.size; i += fanout {
			if !yield(i, v.getChunk(i)[:min(fanout, v.size-i)]) {
				return
			}
		}
	}
}

func (v *Vector[T]) getChunk(i int) *[fanout]T {
	n := v.root
	for shift := v.rootShift; shift > 0; shift -= levelBits {
		n = n.children[i>>shift&levelMask]
	}
	return n.items
}

func (v *Vector[T]) ensureOwnedChunk(o *Owner, i int) *[fanout]T {
	link := &v.root
	for shift := v.rootShift; ; shift -= levelBits {
		if *link == nil || !o.Owns((*link).owner) {
			*link = (*link).cloneOrCreateNode(o, shift == 0)
		}
		if shift == 0 {
			return (*link).items
		}
		link = &(*link).children[i>>shift&levelMask]
	}
}

func (n *vectorNode[T]) cloneOrCreateNode(o *Owner, isLeaf bool) *vectorNode[T] {
	c := &vectorNode[T]{owner: o}
	if isLeaf {
		c.items = new([fanout]T)
		if n != nil {
			*c.items = *n.items
		}
		return c
	}
	c.children = new([fanout]*vectorNode[T])
	if n != nil {
		*c.children = *n.children
	}
	return c
}

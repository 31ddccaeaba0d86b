// Package scratch reuses the memory of slices and bitsets, so that a search does
// not allocate once its buffers have grown.
package scratch

import (
	"slices"

	"github.com/kallot/kallot/internal/bitset"
)

// Resize returns s with length n. It keeps the contents of the backing array, so
// that elements can reuse their own buffers.
func Resize[S ~[]T, T any](s S, n int) S {
	if n <= cap(s) {
		return s[:n]
	}
	return slices.Grow(s[:cap(s)], n-cap(s))[:n]
}

// ResizeZeroed returns s with n zero elements.
func ResizeZeroed[S ~[]T, T any](s S, n int) S {
	s = Resize(s, n)
	clear(s)
	return s
}

// ResizeFilled returns s with n copies of value.
func ResizeFilled[T any](s []T, n int, value T) []T {
	s = Resize(s, n)
	for i := range s {
		s[i] = value
	}
	return s
}

// AppendReusedElement adds an element to *s and returns it, with its previous contents.
func AppendReusedElement[T any](s *[]T) *T {
	*s = Resize(*s, len(*s)+1)
	return &(*s)[len(*s)-1]
}

// Pop removes and returns the last element of *stack.
func Pop[T any](stack *[]T) T {
	last := (*stack)[len(*stack)-1]
	*stack = (*stack)[:len(*stack)-1]
	return last
}

// A BitsetStack allocates bitsets of one size, which are released in reverse order.
type BitsetStack struct {
	// UsedWordCount is the number of words in use. Restoring an earlier value releases the
	// sets that were pushed since.
	UsedWordCount int

	wordsPerSet int // of each set
	words       []uint64
}

// Reset releases all sets, and gives later sets wordsPerSet words.
func (s *BitsetStack) Reset(wordsPerSet int) { s.UsedWordCount, s.wordsPerSet = 0, wordsPerSet }

// PushUninitialized returns a set with arbitrary contents.
func (s *BitsetStack) PushUninitialized() bitset.Set {
	start := s.UsedWordCount
	s.UsedWordCount += s.wordsPerSet
	if s.UsedWordCount > len(s.words) {
		s.words = make([]uint64, 2*s.UsedWordCount) // Older sets keep the previous array.
	}
	return s.words[start:s.UsedWordCount:s.UsedWordCount]
}

// PushEmpty returns an empty set.
func (s *BitsetStack) PushEmpty() bitset.Set {
	set := s.PushUninitialized()
	clear(set)
	return set
}

// PushCopy returns a copy of source.
func (s *BitsetStack) PushCopy(source bitset.Set) bitset.Set {
	set := s.PushUninitialized()
	for i := range set {
		set[i] = source[i]
	}
	return set
}

// Package bitset is a set of small non-negative integers.
//
// A Set is a plain slice of words, so callers can slice many sets from one
// array or keep one on the stack. It never grows by itself: operations on two
// sets require that the argument is at least as long as the receiver.
package bitset

import (
	"iter"
	"math/bits"
)

// Set contains the integers whose bits are set.
type Set []uint64

// CountWords returns the length of a Set that can contain 0 to bitCount-1.
func CountWords(bitCount int) int { return (bitCount + 63) >> 6 }

// New returns an empty Set that can contain 0 to bitCount-1.
func New(bitCount int) Set { return make(Set, CountWords(bitCount)) }

// Has reports whether i is in s. Integers past the end are not.
func (s Set) Has(i int) bool {
	wordIndex := uint(i) >> 6
	return wordIndex < uint(len(s)) && s[wordIndex]&(1<<(uint(i)&63)) != 0
}

// Add inserts i into s.
func (s Set) Add(i int) { s[i>>6] |= 1 << (uint(i) & 63) }

// Remove deletes i from s.
func (s Set) Remove(i int) { s[i>>6] &^= 1 << (uint(i) & 63) }

// ResetToFirstN makes s contain exactly 0 to n-1.
func (s Set) ResetToFirstN(n int) {
	for i := range s {
		s[i] = 1<<uint(min(max(n-i*64, 0), 64)) - 1
	}
}

// Count returns the number of members.
func (s Set) Count() int {
	n := 0
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// IsEmpty reports whether s has no members.
func (s Set) IsEmpty() bool {
	for _, word := range s {
		if word != 0 {
			return false
		}
	}
	return true
}

// FindFirstMemberFrom returns the smallest member that is at least from, or -1.
func (s Set) FindFirstMemberFrom(from int) int {
	i := from >> 6
	if i >= len(s) {
		return -1
	}
	if word := s[i] >> (uint(from) & 63); word != 0 {
		return from + bits.TrailingZeros64(word)
	}
	for i++; i < len(s); i++ {
		if s[i] != 0 {
			return i<<6 + bits.TrailingZeros64(s[i])
		}
	}
	return -1
}

// All yields the members in ascending order. The loop body may remove the
// member that it was given.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i<<6 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// IterateBits yields the indexes of the set bits of word in ascending order.
func IterateBits[W ~uint64](word W) iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := uint64(word); rest != 0; rest &= rest - 1 {
			if !yield(bits.TrailingZeros64(rest)) {
				return
			}
		}
	}
}

// And keeps the members of s that are also in t.
func (s Set) And(t Set) {
	for i := range s {
		s[i] &= t[i]
	}
}

// Or adds the members of t to s.
func (s Set) Or(t Set) {
	for i := range s {
		s[i] |= t[i]
	}
}

// Intersects reports whether s and t share a member.
func (s Set) Intersects(t Set) bool {
	for i, word := range s {
		if word&t[i] != 0 {
			return true
		}
	}
	return false
}

// Package keys builds strings that are equal if and only if their parts are.
package keys

import "encoding/binary"

// A Key is a sequence of parts. Write the length of a list before its items,
// unless the list comes last.
type Key []byte

// New returns an empty key with capacity for a typical key.
func New() Key { return make(Key, 0, 128) }

// AppendInts appends numbers.
func (k Key) AppendInts(numbers ...int64) Key {
	for _, n := range numbers {
		k = binary.AppendVarint(k, n)
	}
	return k
}

// AppendBools appends flags.
func (k Key) AppendBools(flags ...bool) Key {
	for _, flag := range flags {
		k = append(k, 0)
		if flag {
			k[len(k)-1] = 1
		}
	}
	return k
}

// AppendStrings appends texts, each with its length.
func (k Key) AppendStrings(texts ...string) Key {
	for _, text := range texts {
		k = append(k.AppendInts(int64(len(text))), text...)
	}
	return k
}

// String returns k as a non-empty string, because callers treat "" as no key.
func (k Key) String() string { return "." + string(k) }

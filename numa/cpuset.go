package numa

import (
	"slices"
	"strconv"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/resources"
)

// MaxCPUs is the exclusive upper bound of CPU IDs, as in Linux.
const MaxCPUs = resources.MaxCPUs

// CPUSet is an immutable set of CPU IDs. The zero value is empty. It is a
// bitset, because building the hash map inside k8s.io/utils/cpuset takes longer
// than choosing the CPUs; cpuset.New(s.List()...) converts.
type CPUSet struct{ bits bitset.Set }

// newCPUSet takes ownership of bits. It trims trailing zero words, so that equal
// sets are deeply equal.
func newCPUSet(bits bitset.Set) CPUSet {
	for n := len(bits); n > 0; n-- {
		if bits[n-1] != 0 {
			return CPUSet{bits[:n]}
		}
	}
	return CPUSet{}
}

// ParseCPUSet reads the list format of Linux, such as "0-3,8".
func ParseCPUSet(text string) (CPUSet, error) {
	bits, err := resources.ParseCPUList(text)
	return CPUSet{bits}, err
}

// Len returns the number of CPUs.
func (s CPUSet) Len() int { return s.bits.Count() }

// IsZero reports whether s is empty.
func (s CPUSet) IsZero() bool { return s.bits.IsEmpty() }

// Has reports whether the CPU id is in s.
func (s CPUSet) Has(id int) bool { return s.bits.Has(id) }

// List returns the IDs in ascending order.
func (s CPUSet) List() []int { return slices.Collect(s.bits.All()) }

// Union returns the CPUs that are in s or t.
func (s CPUSet) Union(t CPUSet) CPUSet {
	if len(s.bits) < len(t.bits) {
		s, t = t, s
	}
	if len(t.bits) == 0 {
		return s
	}
	union := slices.Clone(s.bits)
	union[:len(t.bits)].Or(t.bits)
	return CPUSet{union}
}

// String returns the shortest form that ParseCPUSet reads.
func (s CPUSet) String() string {
	var text []byte
	for id := range s.bits.All() {
		switch {
		case !s.Has(id - 1):
			if len(text) > 0 {
				text = append(text, ',')
			}
		case !s.Has(id + 1):
			text = append(text, '-')
		default:
			continue
		}
		text = strconv.AppendInt(text, int64(id), 10)
	}
	return string(text)
}

// MarshalText returns String.
func (s CPUSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText replaces s with the result of ParseCPUSet.
func (s *CPUSet) UnmarshalText(text []byte) (err error) {
	*s, err = ParseCPUSet(string(text))
	return err
}

package zonesolver

import (
	"iter"
	"math/bits"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/checked"
)

// MaxZones is the number of bits in a ZoneSet.
const MaxZones = 64

// ZoneSet is a bit mask of zone indexes. Package numa exports it as an alias.
type ZoneSet uint64

// NewFullSet returns the set of the indexes 0 to zoneCount-1.
func NewFullSet(zoneCount int) ZoneSet { return 1<<zoneCount - 1 }

// Has reports whether s contains the zone with the given index.
func (s ZoneSet) Has(index int) bool { return s>>uint(index)&1 != 0 }

// Len returns the width of s: its number of zones.
func (s ZoneSet) Len() int { return bits.OnesCount64(uint64(s)) }

// All yields the indexes in s in ascending order.
func (s ZoneSet) All() iter.Seq[int] { return bitset.IterateBits(s) }

// SumAmounts returns the sum of the non-negative amounts at the indexes in
// zones. It saturates at math.MaxInt64, which compares correctly with any Need.
func SumAmounts(amounts []int64, zones ZoneSet) (total int64) {
	for z := range zones.All() {
		total = checked.SaturatingAddNonNegative(total, amounts[z])
	}
	return total
}

// FindZonesWithAtLeast returns the indexes at which amounts is at least minimum.
func FindZonesWithAtLeast(amounts []int64, minimum int64) (zones ZoneSet) {
	for z, amount := range amounts {
		if amount >= minimum {
			zones |= 1 << z
		}
	}
	return zones
}

package deviceshare

import (
	"iter"
	"math/bits"

	"github.com/kallot/kallot/internal/bitset"
)

// MaxDevices is the maximum number of devices of one type on a node.
const MaxDevices = 64

// A deviceMask is a set of a node's devices of one type, by index in ascending
// order of minor. It is one word, so that set operations stay in registers.
type deviceMask uint64

func indexToMask(i int) deviceMask { return 1 << (uint(i) % MaxDevices) }

func (m deviceMask) count() int { return bits.OnesCount64(uint64(m)) }

func (m deviceMask) lowestIndex() int { return bits.TrailingZeros64(uint64(m)) }

func (m deviceMask) isSubsetOf(other deviceMask) bool { return m&^other == 0 }

func (m deviceMask) all() iter.Seq[int] { return bitset.IterateBits(m) }

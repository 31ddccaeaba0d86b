package document

import (
	"encoding/binary"
	"math/bits"
)

// A textWord is eight consecutive bytes, the first in the lowest bits. Testing them together
// avoids the mispredicted branch that ends a loop over each short string.
type textWord uint64

// A byteMask is a subset of the bytes of a textWord: it has the high bit of each member.
type byteMask uint64

const (
	wordBytes         = 8
	lowBitOfEachByte  = 0x0101010101010101
	highBitOfEachByte = 0x80 * lowBitOfEachByte
)

// loadWord returns the bytes from text[offset], padded with zeros at the end of text.
func loadWord(text []byte, offset int) textWord {
	if offset+wordBytes <= len(text) {
		return textWord(binary.LittleEndian.Uint64(text[offset : offset+wordBytes]))
	}
	var padded [wordBytes]byte
	copy(padded[:], text[offset:])
	return textWord(binary.LittleEndian.Uint64(padded[:]))
}

// getMatchMask returns the bytes of w that equal value.
func (w textWord) getMatchMask(value byte) byteMask {
	const lowSevenBits = 0x7f * lowBitOfEachByte
	difference := w ^ textWord(value)*lowBitOfEachByte
	return byteMask(^((difference&lowSevenBits + lowSevenBits) | difference | lowSevenBits))
}

// getFirstMatchIndex returns the index of the first member, or wordBytes if m is empty.
func (m byteMask) getFirstMatchIndex() int { return bits.TrailingZeros64(uint64(m)) >> 3 }

// getMaskBeforeFirstMatch returns the bytes before the first member, or all bytes if m is empty.
func (m byteMask) getMaskBeforeFirstMatch() byteMask { return (m - 1) &^ m & highBitOfEachByte }

func (m byteMask) countMatches() int { return int(m >> 7 * lowBitOfEachByte >> 56) }

// computePrefixParity returns the bytes that have an odd number of members at or before them.
func (m byteMask) computePrefixParity() byteMask {
	return m >> 7 * lowBitOfEachByte << 7 & highBitOfEachByte
}

// broadcastLastByte returns all bytes if the last byte is a member, and otherwise none.
func (m byteMask) broadcastLastByte() byteMask { return m >> 63 * highBitOfEachByte }

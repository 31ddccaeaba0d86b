package solver

// A countVector has a count from 0 to 127 for each of 32 item types. Each count
// is one byte, so that a few word operations compare or subtract them all.
type countVector [4]uint64

const (
	maxItemTypes = 32
	maxUnitCount = 127

	lowBitOfEachByte  = 0x0101010101010101
	highBitOfEachByte = lowBitOfEachByte << 7
)

func (c *countVector) getCount(itemTypeIndex int) int {
	return int(c[itemTypeIndex>>3] >> (itemTypeIndex & 7 << 3) & 0xff)
}

func (c *countVector) addCount(itemTypeIndex, n int) {
	c[itemTypeIndex>>3] += uint64(n) << (itemTypeIndex & 7 << 3)
}

func (c *countVector) isZero() bool { return c[0]|c[1]|c[2]|c[3] == 0 }

// isAtMost reports whether no count exceeds that of limit.
func (c *countVector) isAtMost(limit *countVector) bool {
	return ((limit[0]|highBitOfEachByte)-c[0])&((limit[1]|highBitOfEachByte)-c[1])&((limit[2]|highBitOfEachByte)-c[2])&((limit[3]|highBitOfEachByte)-c[3])&highBitOfEachByte == highBitOfEachByte
}

// getElementwiseSum returns the sum of each pair of counts, which must be at most maxUnitCount.
func (c *countVector) getElementwiseSum(other *countVector) countVector {
	return countVector{c[0] + other[0], c[1] + other[1], c[2] + other[2], c[3] + other[3]}
}

// subtractSaturating returns c minus other, with zero for each negative difference.
func (c *countVector) subtractSaturating(other *countVector) (result countVector) {
	for i := range result {
		difference := (c[i] | highBitOfEachByte) - other[i]
		noBorrow := difference & highBitOfEachByte
		result[i] = difference & (noBorrow - noBorrow>>7)
	}
	return result
}

// getElementwiseMin returns the smaller of each pair of counts.
func (c *countVector) getElementwiseMin(other *countVector) countVector {
	excess := c.subtractSaturating(other)
	return countVector{c[0] - excess[0], c[1] - excess[1], c[2] - excess[2], c[3] - excess[3]}
}

// setElementwiseMax makes each count at least that of other.
func (c *countVector) setElementwiseMax(other *countVector) {
	for i, missing := range other.subtractSaturating(c) {
		c[i] += missing
	}
}

// addSaturating adds other, but raises no count above that of limit.
func (c *countVector) addSaturating(other, limit *countVector) {
	headroom := limit.subtractSaturating(c)
	for i, increment := range other.getElementwiseMin(&headroom) {
		c[i] += increment
	}
}

// getPrefixSums returns for each item type the sum of its count and all earlier counts.
// The sum of all counts must be at most maxUnitCount.
func (c *countVector) getPrefixSums() (sums countVector) {
	var carry uint64
	for i := range sums {
		sums[i] = (c[i] + carry) * lowBitOfEachByte
		carry = sums[i] >> 56
	}
	return sums
}

// getPrefix returns the counts of the first n item types, and zero for the others.
func (c *countVector) getPrefix(n int) (prefix countVector) {
	for i := range prefix {
		prefix[i] = c[i] & (1<<uint(8*min(max(n-8*i, 0), 8)) - 1)
	}
	return prefix
}

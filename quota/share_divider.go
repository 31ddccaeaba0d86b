package quota

import (
	"math/bits"
	"slices"
)

// A shareRequest is a group whose demand exceeds its scaled min.
type shareRequest struct {
	weight            int64  // positive
	unmetDemand       int64  // demand not yet covered
	roundingRemainder uint64 // ranks the requests for the units left by rounding
	shareIndex        int    // index into the shares
}

// A shareDivider splits an amount among requests. It contains only scratch space.
type shareDivider struct {
	requests               []shareRequest // sorted by group name
	remainderHistogram     []int32
	cutoffBucketRemainders []uint64
}

// reduceSharesToFitCapacity takes shares that equal the full demands, and lowers each by the
// part of its request that undistributed cannot cover. Each round splits undistributed by
// weight, in whole units; satisfied requests are removed, and the next round splits their
// excess. A closed-form water-filling solution would round differently.
func (d *shareDivider) reduceSharesToFitCapacity(undistributed int64, shares []int64) {
	requests := d.requests
	var weightSum int128Sum
	for i := range requests {
		weightSum.Add(requests[i].weight)
	}
	for undistributed > 0 && len(requests) > 0 {
		cutoffRemainder, roundUpCountAtCutoff := d.splitByWeightAndFindCutoff(requests, undistributed, weightSum)
		undistributed, weightSum = 0, int128Sum{}
		unmetCount := 0
		for _, request := range requests {
			if request.roundingRemainder > cutoffRemainder {
				request.unmetDemand--
			}
			if request.roundingRemainder == cutoffRemainder && roundUpCountAtCutoff > 0 {
				request.unmetDemand--
				roundUpCountAtCutoff--
			}
			if request.unmetDemand <= 0 {
				undistributed -= request.unmetDemand
				continue
			}
			weightSum.Add(request.weight)
			requests[unmetCount] = request
			unmetCount++
		}
		requests = requests[:unmetCount]
	}
	for _, request := range requests {
		shares[request.shareIndex] -= request.unmetDemand
	}
}

// splitByWeightAndFindCutoff gives each request its weighted part of undistributed, rounded
// down. The remaining units belong to the requests with a remainder above cutoffRemainder, and to
// the first roundUpCountAtCutoff requests whose remainder equals it.
func (d *shareDivider) splitByWeightAndFindCutoff(requests []shareRequest, undistributed int64, weightSum int128Sum) (cutoffRemainder uint64, roundUpCountAtCutoff int) {
	divisor, fitsUint64 := weightSum.Uint64()
	if !fitsUint64 {
		return d.findRemainderCutoff(requests, splitByInt128Weights(requests, undistributed, weightSum), uint64(len(requests)))
	}
	leftoverUnitCount := undistributed
	for i := range requests {
		request := &requests[i]
		hi, lo := bits.Mul64(uint64(undistributed), uint64(request.weight))
		part, remainder := bits.Div64(hi, lo, divisor)
		request.unmetDemand -= int64(part)
		request.roundingRemainder = remainder
		leftoverUnitCount -= int64(part)
	}
	return d.findRemainderCutoff(requests, int(leftoverUnitCount), divisor)
}

// splitByInt128Weights handles weights whose sum exceeds 64 bits, as with several unlimited
// groups. Remainders may then be as wide, so it stores their ranks.
func splitByInt128Weights(requests []shareRequest, undistributed int64, weightSum int128Sum) (leftoverUnitCount int) {
	remainders := make([]int128Sum, len(requests))
	unassignedAmount := undistributed
	for i := range requests {
		var part int64
		part, remainders[i] = weightSum.DivideProductBySelf(undistributed, requests[i].weight)
		requests[i].unmetDemand -= part
		unassignedAmount -= part
	}
	sorted := slices.SortedFunc(slices.Values(remainders), int128Sum.Compare)
	for i := range requests {
		rank, _ := slices.BinarySearchFunc(sorted, remainders[i], int128Sum.Compare)
		requests[i].roundingRemainder = uint64(rank)
	}
	return int(unassignedAmount)
}

// findRemainderCutoff finds the smallest of the leftoverUnitCount largest remainders, and how
// many of those equal it. All remainders are below remainderUpperBound. A histogram narrows the
// search to one bucket, and only that is sorted.
func (d *shareDivider) findRemainderCutoff(requests []shareRequest, leftoverUnitCount int, remainderUpperBound uint64) (cutoffRemainder uint64, roundUpCountAtCutoff int) {
	if leftoverUnitCount == 0 {
		return remainderUpperBound, 0
	}
	shift := uint(max(bits.Len64(remainderUpperBound)-bits.Len(uint(len(requests)/8))-1, 0)) & 63
	counts := append(d.remainderHistogram[:0], make([]int32, remainderUpperBound>>shift+1)...)
	for i := range requests {
		counts[requests[i].roundingRemainder>>shift]++
	}
	bucket := len(counts) - 1
	for ; int(counts[bucket]) < leftoverUnitCount; bucket-- {
		leftoverUnitCount -= int(counts[bucket])
	}
	cutoffBucketRemainders := d.cutoffBucketRemainders[:0]
	for i := range requests {
		if r := requests[i].roundingRemainder; r>>shift == uint64(bucket) {
			cutoffBucketRemainders = append(cutoffBucketRemainders, r)
		}
	}
	d.remainderHistogram, d.cutoffBucketRemainders = counts, cutoffBucketRemainders

	slices.Sort(cutoffBucketRemainders)
	largest := cutoffBucketRemainders[len(cutoffBucketRemainders)-leftoverUnitCount:]
	roundUpCountAtCutoff, _ = slices.BinarySearch(largest, largest[0]+1)
	return largest[0], roundUpCountAtCutoff
}

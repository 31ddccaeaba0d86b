package loadaware

import (
	"cmp"
	"slices"
	"time"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
)

// bucketsPerWindow bounds the memory of a window. A 30-minute window then stores
// every sample of metrics-server, whose interval is 15 s.
const bucketsPerWindow = 120

// samplePoint is an amount with its Unix timestamp.
type samplePoint struct{ timestampMicros, amount int64 }

// sampleSeries contains the samples of one resource of one node.
type sampleSeries struct {
	latestPoint    samplePoint
	pointsByWindow [][]samplePoint // each in time order, with at most one point per bucket
}

func newSampleSeries(first samplePoint, windowCount int) *sampleSeries {
	return &sampleSeries{latestPoint: first, pointsByWindow: make([][]samplePoint, windowCount)}
}

// addPoint records p. Samples in the same bucket are merged into their maximum, which
// never underestimates load, and is independent of order and duplicates.
func (s *sampleSeries) addPoint(p samplePoint, windows []time.Duration) {
	if cmp.Or(cmp.Compare(p.timestampMicros, s.latestPoint.timestampMicros), cmp.Compare(p.amount, s.latestPoint.amount)) > 0 {
		s.latestPoint = p
	}
	for i, window := range windows {
		bucketWidthMicros := window.Microseconds() / bucketsPerWindow
		compareBuckets := func(storedPoint samplePoint, timestampMicros int64) int {
			return cmp.Compare(storedPoint.timestampMicros/bucketWidthMicros, timestampMicros/bucketWidthMicros)
		}
		points := s.pointsByWindow[i]
		if j, found := slices.BinarySearchFunc(points, p.timestampMicros, compareBuckets); found {
			points[j] = samplePoint{max(points[j].timestampMicros, p.timestampMicros), max(points[j].amount, p.amount)}
		} else {
			points = slices.Insert(points, j, p)
		}
		expiredPointCount, _ := slices.BinarySearchFunc(points, s.latestPoint.timestampMicros-window.Microseconds(), compareBuckets)
		s.pointsByWindow[i] = slices.Delete(points, 0, expiredPointCount)
	}
}

// yieldStatistics yields the mean, rounded up, and the nearest-rank percentiles of
// the window at windowIndex, which covers the interval (latest-window, latest].
func (s *sampleSeries) yieldStatistics(windowIndex int, window time.Duration, yield func(config.AggregationType, int64)) {
	amounts := make([]int64, 0, bucketsPerWindow+2)
	for _, p := range s.pointsByWindow[windowIndex] {
		if p.timestampMicros > s.latestPoint.timestampMicros-window.Microseconds() {
			amounts = append(amounts, p.amount)
		}
	}
	slices.Sort(amounts)
	n := int64(len(amounts))
	var quotientSum, remainderSum int64 // summed separately, so that the total cannot overflow
	for _, amount := range amounts {
		quotientSum += amount / n
		remainderSum += amount % n
	}
	yield(config.AggregationAvg, checked.SaturatingAdd(quotientSum, (remainderSum+n-1)/n))
	getPercentile := func(p int64) int64 { return amounts[(p*n+99)/100-1] }
	yield(config.AggregationP50, getPercentile(50))
	yield(config.AggregationP90, getPercentile(90))
	yield(config.AggregationP95, getPercentile(95))
	yield(config.AggregationP99, getPercentile(99))
}

package zonesolver

import (
	"math"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/scoring"
)

// zoneSetRanking tracks the best scored set of one width.
type zoneSetRanking struct {
	strategy scoring.Strategy // empty if resources are not scored
	demands  []Demand
	// requestedResourceCount multiplies the resource score: each requested resource
	// contributes the same score, and bonus is compared with their sum.
	requestedResourceCount int64
	bonusZones             ZoneSet
	bonus                  int64

	bestZones            ZoneSet
	bestScore            int64
	amountBoundsByDemand []zoneAmountBounds
}

// zoneAmountBounds bounds the amounts of one Demand over the candidate zones.
type zoneAmountBounds struct{ minFree, minCapacity, maxCapacity int64 }

func (r *zoneSetRanking) initBest(input *Input, offer *Offer, initialZones ZoneSet) {
	r.strategy = input.Scoring
	r.demands = input.Demands
	r.requestedResourceCount = input.countRequestedResources()
	r.bonusZones, r.bonus = offer.Favorite, offer.Bonus
	if input.EmulatesKubelet {
		r.strategy, r.bonus = "", 0
	}
	r.bestZones, r.bestScore = initialZones, r.computeScore(initialZones)
}

func (r *zoneSetRanking) computeScore(zones ZoneSet) (score int64) {
	if r.strategy != "" {
		accumulator := scoring.NewTally(r.strategy)
		for i := range r.demands {
			if d := &r.demands[i]; d.Weight > 0 {
				capacity := SumAmounts(d.Capacity, zones)
				accumulator.Add(d.computeUsageAfterAllocation(capacity, SumAmounts(d.Free, zones)), capacity, d.Weight)
			}
		}
		score = r.requestedResourceCount * accumulator.Score()
	}
	if r.bonusZones&^zones == 0 {
		score = checked.SaturatingAddNonNegative(score, r.bonus)
	}
	return score
}

func (r *zoneSetRanking) updateBest(zones ZoneSet) {
	if score := r.computeScore(zones); score > r.bestScore || score == r.bestScore && zones < r.bestZones {
		r.bestZones, r.bestScore = zones, score
	}
}

func (r *zoneSetRanking) computeAmountBounds(candidates ZoneSet) {
	r.amountBoundsByDemand = r.amountBoundsByDemand[:0]
	for i := range r.demands {
		d := &r.demands[i]
		bounds := zoneAmountBounds{minFree: math.MaxInt64, minCapacity: math.MaxInt64}
		for z := range candidates.All() {
			bounds.minFree = min(bounds.minFree, d.Free[z])
			bounds.minCapacity = min(bounds.minCapacity, d.Capacity[z])
			bounds.maxCapacity = max(bounds.maxCapacity, d.Capacity[z])
		}
		r.amountBoundsByDemand = append(r.amountBoundsByDemand, bounds)
	}
}

// canImprove reports whether selectedZones plus remainingZoneCount zones of candidates can rank
// above r.bestZones. For each demand, selectedFreeByDemand is the free amount in selectedZones, and
// maxAddedFreeByDemand is an upper bound on that of the added zones.
func (r *zoneSetRanking) canImprove(selectedZones, candidates ZoneSet, remainingZoneCount int, selectedFreeByDemand, maxAddedFreeByDemand []int64) bool {
	bound := r.requestedResourceCount * r.computeResourceScoreUpperBound(selectedZones.Len()+remainingZoneCount, remainingZoneCount, selectedFreeByDemand, maxAddedFreeByDemand)
	if missing := r.bonusZones &^ selectedZones; missing&^candidates == 0 && missing.Len() <= remainingZoneCount {
		bound = checked.SaturatingAddNonNegative(bound, r.bonus)
	}
	if bound != r.bestScore {
		return bound > r.bestScore
	}
	for range remainingZoneCount {
		selectedZones |= candidates & -candidates
		candidates &= candidates - 1
	}
	return selectedZones < r.bestZones
}

// computeResourceScoreUpperBound returns an upper bound on the resource score, by taking the
// best case of each resource independently.
func (r *zoneSetRanking) computeResourceScoreUpperBound(width, remainingZoneCount int, selectedFreeByDemand, maxAddedFreeByDemand []int64) int64 {
	switch r.strategy {
	case "":
		return 0
	case scoring.BalancedAllocation:
		return scoring.MaxScore
	}
	accumulator := scoring.NewTally(r.strategy)
	for i, bounds := range r.amountBoundsByDemand {
		d := &r.demands[i]
		if d.Weight == 0 || bounds.maxCapacity == 0 {
			continue
		}
		maxCapacity, ok := checked.MulNonNegative(bounds.maxCapacity, int64(width))
		if !ok || bounds.minCapacity == 0 {
			return scoring.MaxScore // A set with zero capacity omits the resource from the mean.
		}
		capacity, free := bounds.minCapacity*int64(width), selectedFreeByDemand[i]+maxAddedFreeByDemand[i]
		if r.strategy == scoring.MostAllocated {
			capacity, free = maxCapacity, selectedFreeByDemand[i]+bounds.minFree*int64(remainingZoneCount)
		}
		accumulator.Add(d.computeUsageAfterAllocation(capacity, free), capacity, d.Weight)
	}
	return accumulator.Score()
}

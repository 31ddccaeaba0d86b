package zonesolver

import (
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/scratch"
)

// Package numa exports the types of this file as aliases, and documents their
// fields there. Their exported fields and methods are public API.

// Demand is a pod's request for one resource, with the amounts of each zone.
type Demand struct {
	Need           int64
	Free, Capacity []int64
	Weight         int64
	Alignment      Alignment

	scoreOnlyAmount int64
}

// SetScoreOnlyAmount makes amount count as used when d is scored. Unlike d.Need,
// it does not have to be free.
func SetScoreOnlyAmount(d *Demand, amount int64) { d.scoreOnlyAmount = amount }

// computeUsageAfterAllocation returns how much of capacity is used after d.Need is taken from free,
// plus d.scoreOnlyAmount.
func (d *Demand) computeUsageAfterAllocation(capacity, free int64) int64 {
	return checked.SaturatingAddNonNegative(capacity-min(max(free-d.Need, 0), capacity), d.scoreOnlyAmount)
}

// Alignment selects how the kubelet computes the preferred width of a Demand.
type Alignment uint8

// The alignments.
const (
	AlignAlone Alignment = iota
	AlignAsMemory
	AlignNever
)

// Provider adds the devices of one pod on one node to the selection of zones.
type Provider interface {
	Offer(zoneIDs []int, offer *Offer)
	Fits(zones ZoneSet) bool
}

// Offer is a Provider's summary of its devices.
type Offer struct {
	Zones    ZoneSet
	Favorite ZoneSet // the preferred zones
	Bonus    int64

	zoneCount int
	demands   []Demand // its elements and their slices are reused between calls
}

// Demand adds the constraint that the selected zones have at least requestedAmount free in
// total. The caller fills the zeroed slices by zone index.
func (o *Offer) Demand(requestedAmount int64) (freeByZone, capacity []int64) {
	n := len(o.demands)
	if n < cap(o.demands) {
		o.demands = o.demands[:n+1]
	} else {
		o.demands = append(o.demands, Demand{})
	}
	d := &o.demands[n]
	d.Need = max(requestedAmount, 0)
	d.Free = scratch.ResizeZeroed(d.Free, o.zoneCount)
	d.Capacity = scratch.ResizeZeroed(d.Capacity, o.zoneCount)
	return d.Free, d.Capacity
}

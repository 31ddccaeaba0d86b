package numa

import "github.com/kallot/kallot/numa/internal/zonesolver"

// MaxZones is the maximum number of zones of a machine.
const MaxZones = zonesolver.MaxZones

// ZoneSet is a set of zones, as a uint64 bit mask. Bit i represents the zone at
// index i in the machine's ascending list of zone IDs, because the IDs can be
// sparse. Its methods are:
//
//	Has(index int) bool  // whether the set contains the zone at index
//	Len() int            // the width: the number of zones
//	All() iter.Seq[int]  // the indexes, in ascending order
type ZoneSet = zonesolver.ZoneSet

// Demand is a pod's request for one resource, with the amounts of each zone.
// Its fields are:
//
//	// Need is the requested amount. It may be 0 for a resource that is only scored.
//	Need int64
//	// Free and Capacity have one amount for each zone index. Capacity is the
//	// amount on an empty machine; the kubelet includes reserved CPUs in it.
//	Free, Capacity []int64
//	// Weight is the resource's weight in the score, from 0 to 100.
//	Weight int64
//	// Alignment is read only if Problem.Kubelet is set.
//	Alignment Alignment
type Demand = zonesolver.Demand

// Alignment selects how the kubelet computes the preferred width of a Demand.
type Alignment = zonesolver.Alignment

const (
	// AlignAlone is for CPUs and devices: each has its own preferred width.
	AlignAlone = zonesolver.AlignAlone
	// AlignAsMemory is for memory and huge pages, which share one preferred
	// width: the minimum that has capacity for all of them.
	AlignAsMemory = zonesolver.AlignAsMemory
	// AlignNever is for a resource that must fit, but has no preferred width.
	AlignNever = zonesolver.AlignNever
)

// Provider is a topology hint provider: it adds the devices of one pod on one
// node to the selection of zones. Its methods run on the caller's goroutine:
//
//	// Offer describes the devices, given the machine's ascending zone IDs. It
//	// must not modify zoneIDs or retain offer.
//	Offer(zoneIDs []int, offer *Offer)
//	// Fits reports whether the devices in zones satisfy the pod's request. It
//	// must be monotone: if it accepts a set, it accepts every superset.
//	Fits(zones ZoneSet) bool
type Provider = zonesolver.Provider

// Offer is a Provider's summary of its devices. Its fields and method are:
//
//	// Zones contains the zones that have devices; only its subsets are
//	// selected. If it is empty, the provider is skipped.
//	Zones ZoneSet
//	// Favorite is the preferred zones. A set that contains all of them scores
//	// Bonus, which must not be negative. A requested resource scores at most 100.
//	Favorite ZoneSet
//	Bonus    int64
//	// Demand adds a constraint that Provider.Fits implies: the selected zones
//	// have at least requestedAmount free in total. The caller fills the zeroed
//	// slices by zone index, as in type Demand. With such constraints the search
//	// prunes most sets without calling Fits.
//	Demand(requestedAmount int64) (freeByZone, capacity []int64)
type Offer = zonesolver.Offer

package zonesolver

// Solver applies a topology policy. It never builds the hint lists of the
// kubelet's topology manager: a merged hint is preferred only if the same set is
// in every list, so one search over sets, with all resources at once, finds it.
//
// The zero value is ready to use. A Solver reuses its buffers between calls, and
// is not safe for concurrent use.
type Solver struct {
	input  Input
	offer  Offer
	search zoneSetSearch
}

// LoadOffer replaces the solver's Offer with that of devices, which may be nil.
// Call it before Solve, with the Provider that is in Input.Devices. It is a
// separate step because callers build the Input according to HasDevices.
func (s *Solver) LoadOffer(devices Provider, zoneIDs []int) {
	s.offer = Offer{zoneCount: len(zoneIDs), demands: s.offer.demands[:0]}
	if devices != nil {
		devices.Offer(zoneIDs, &s.offer)
		s.offer.Zones &= NewFullSet(len(zoneIDs))
	}
}

// HasDevices reports whether the loaded Offer lists any zone.
func (s *Solver) HasDevices() bool { return s.offer.Zones != 0 }

// Solve selects zones for input. If optimizesScore is false it returns the first set
// of the correct width, which gives the same Status in fewer steps.
func (s *Solver) Solve(input *Input, optimizesScore bool) Result {
	s.input = *input
	s.search.hasReachedStepLimit = false
	result := s.applyPolicy()
	if optimizesScore && result.Zones != 0 {
		result.Zones = s.search.findBestScoredSet(result.Zones, &s.input, &s.offer)
	}
	result.HasReachedStepLimit = s.search.hasReachedStepLimit
	switch {
	case result.Status != Fits, result.Zones != 0:
	case result.Preferred, input.Policy == BestEffort && (!input.BestEffortRequiresFit || s.fitsUnaligned()):
		result.Zones = NewFullSet(input.ZoneCount)
	case result.HasReachedStepLimit:
		result.Status = SearchLimit
	default:
		result.Status = s.classifyRejection()
	}
	// Drop the references to the caller's memory.
	s.input = Input{}
	s.search.constraints = constraintSet{sumConstraints: s.search.constraints.sumConstraints[:0]}
	s.search.ranking.demands = nil
	return result
}

// applyPolicy returns a set of the width that the policy requires, or none. It
// leaves s.search with the constraints under which the set was found.
func (s *Solver) applyPolicy() Result {
	in := &s.input
	switch {
	case s.HasDevices() && !in.Devices.Fits(s.offer.Zones):
		return Result{Status: InsufficientDevices}
	case !s.HasDevices() && in.countRequestedResources() == 0:
		return Result{Preferred: true}
	case in.Policy == SingleNUMANode:
		return newPreferredResult(s.prepareSearch(allConstraints).findSmallestFeasibleSet(1, 1))
	case in.EmulatesKubelet:
		return s.applyKubeletPreferredWidth()
	case in.Policy == BestEffort:
		return s.applyBestEffort()
	case s.HasDevices():
		// Restricted accepts any width for CPUs and memory, but only the
		// minimum width for devices.
		width := s.prepareSearch(deviceConstraints).findSmallestFeasibleSet(1, MaxZones).Len()
		return newPreferredResult(s.prepareSearch(allConstraints).findSmallestFeasibleSet(width, width))
	case in.PrefersWidest:
		return newPreferredResult(s.prepareSearch(allConstraints).findLargestFeasibleSet())
	}
	return newPreferredResult(s.prepareSearch(allConstraints).findSmallestFeasibleSet(1, MaxZones))
}

func newPreferredResult(zones ZoneSet) Result { return Result{Zones: zones, Preferred: zones != 0} }

func (s *Solver) applyBestEffort() Result {
	if s.input.PrefersWidest {
		if zones := s.prepareSearch(allConstraints).findLargestFeasibleSet(); zones != 0 {
			return newPreferredResult(zones)
		}
		return Result{Zones: s.prepareSearch(resourceConstraints | deviceConstraints).findLargestFeasibleSet()}
	}
	width := s.prepareSearch(resourceConstraints).findSmallestFeasibleSet(1, MaxZones).Len()
	if width == 0 {
		return Result{}
	}
	if s.HasDevices() {
		deviceWidth := s.prepareSearch(deviceConstraints).findSmallestFeasibleSet(1, MaxZones).Len()
		if s.input.countRequestedResources() > 0 && deviceWidth != width {
			return s.findPreferredOrFallbackSet(0, 0)
		}
		width = deviceWidth
	}
	return s.findPreferredOrFallbackSet(width, width)
}

func (s *Solver) applyKubeletPreferredWidth() Result {
	width, allEqual := s.getKubeletPreferredWidth()
	switch {
	case !allEqual:
		return s.findPreferredOrFallbackSet(0, 0)
	case width == 0:
		return s.findPreferredOrFallbackSet(1, MaxZones)
	}
	return s.findPreferredOrFallbackSet(width, width)
}

// findPreferredOrFallbackSet returns a set with a width from minWidth to maxWidth. Both are
// 0 if the resources prefer different widths. If there is no such set,
// BestEffort falls back to the narrowest set with enough free capacity.
func (s *Solver) findPreferredOrFallbackSet(minWidth, maxWidth int) Result {
	zones := s.prepareSearch(allConstraints).findSmallestFeasibleSet(minWidth, maxWidth)
	if zones != 0 || s.input.Policy != BestEffort {
		return newPreferredResult(zones)
	}
	return Result{Zones: s.prepareSearch(resourceConstraints|deviceConstraints).findSmallestFeasibleSet(1, MaxZones)}
}

// getKubeletPreferredWidth returns the width that the kubelet's hint providers
// prefer, which is the minimum on an empty machine, and whether it is the same
// for all of them. width is 0 if no provider has hints.
func (s *Solver) getKubeletPreferredWidth() (width int, isSameForAllProviders bool) {
	isSameForAllProviders = true
	mergeWidth := func(preferredWidth int) {
		isSameForAllProviders = isSameForAllProviders && preferredWidth > 0 && (width == 0 || width == preferredWidth)
		width = preferredWidth
	}
	search := s.prepareSearch(noConstraints)
	memoryConstraints := &search.constraints
	for _, demands := range [][]Demand{s.input.Demands, s.offer.demands} {
		for i := range demands {
			switch d := &demands[i]; {
			case d.Need == 0:
			case d.Alignment == AlignAlone:
				mergeWidth(sumConstraint{d.Need, d.Capacity}.getMinZoneCount(memoryConstraints.allowedZones))
			case d.Alignment == AlignAsMemory:
				memoryConstraints.sumConstraints = append(memoryConstraints.sumConstraints, sumConstraint{d.Need, d.Capacity})
			}
		}
	}
	if len(memoryConstraints.sumConstraints) > 0 {
		mergeWidth(search.findSmallestFeasibleSet(1, MaxZones).Len())
	}
	return width, isSameForAllProviders
}

// constraintMask selects which constraints of the Input a search applies.
type constraintMask uint8

const (
	resourceConstraints constraintMask = 1 << iota
	deviceConstraints
	exclusivityConstraints

	noConstraints  constraintMask = 0
	allConstraints                = resourceConstraints | deviceConstraints | exclusivityConstraints
)

// prepareSearch loads the constraints in mask into s.search, and returns it.
func (s *Solver) prepareSearch(mask constraintMask) *zoneSetSearch {
	in, c := &s.input, &s.search.constraints
	*c = constraintSet{sumConstraints: c.sumConstraints[:0], allowedZones: NewFullSet(in.ZoneCount)}
	if mask&resourceConstraints != 0 {
		c.cpuConstraint, c.memoryGroupByZone = in.CPUConstraint, in.MemoryGroupByZone
		for i := range in.Demands {
			d := &in.Demands[i]
			c.sumConstraints = append(c.sumConstraints, sumConstraint{d.Need, d.Free})
			if d.Need > 0 && !in.EmulatesKubelet {
				c.allowedZones &= FindZonesWithAtLeast(d.Free, 1)
			}
		}
	}
	if mask&deviceConstraints != 0 && s.HasDevices() {
		c.deviceConstraint = in.Devices
		c.allowedZones &= s.offer.Zones
		for i := range s.offer.demands {
			c.sumConstraints = append(c.sumConstraints, sumConstraint{s.offer.demands[i].Need, s.offer.demands[i].Free})
		}
	}
	if mask&exclusivityConstraints != 0 {
		c.multiZoneOnly, c.singleZoneOnly = in.MultiZoneOnly, in.SingleZoneOnly
	}
	return &s.search
}

func (s *Solver) fitsInAllZonesCombined() bool {
	return s.prepareSearch(resourceConstraints).constraints.satisfiesMonotoneConstraints(NewFullSet(s.input.ZoneCount))
}

// fitsUnaligned reports whether the pod fits if each resource may use different
// zones. The kubelet's memory manager still enforces Input.MemoryGroupByZone.
func (s *Solver) fitsUnaligned() bool {
	if !s.fitsInAllZonesCombined() {
		return false
	}
	search := s.prepareSearch(noConstraints)
	memoryConstraints := &search.constraints
	memoryConstraints.memoryGroupByZone = s.input.MemoryGroupByZone
	for i := range s.input.Demands {
		if d := &s.input.Demands[i]; d.Alignment == AlignAsMemory && d.Need > 0 {
			memoryConstraints.sumConstraints = append(memoryConstraints.sumConstraints, sumConstraint{d.Need, d.Free})
		}
	}
	return len(memoryConstraints.sumConstraints) == 0 || search.findSmallestFeasibleSet(1, MaxZones) != 0
}

// classifyRejection distinguishes insufficient free capacity from fragmentation.
func (s *Solver) classifyRejection() Status {
	switch {
	case !s.fitsInAllZonesCombined():
		return InsufficientZoneResources
	case s.input.Policy == SingleNUMANode:
		return NoSingleZone
	case s.input.EmulatesKubelet:
		return KubeletRejects
	}
	return NoAlignedZones
}

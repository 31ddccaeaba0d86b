package solver

import (
	"math/bits"
	"slices"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// A matchValueBin is a set of counter-free exclusive devices that has no value of a match constraint
// in common with the other bins, such as a NUMA node. Each match group lies in one bin.
type matchValueBin struct {
	devices bitset.Set
	// fittingItemTypeMask has the item types of which one unit alone may fit.
	fittingItemTypeMask uint32
	// candidateCount is the number of candidates of the types in fittingItemTypeMask.
	candidateCount int

	// These describe this bin together with all later ones.
	remainingBinsKeyID          int32
	remainingBinsBound          unitCountUpperBound
	remainingBinsCandidateCount int
}

// buildBins partitions the candidates of the selected demands.
func (p *matchGroupPacker) buildBins(demands []Demand) {
	m := p.model
	p.candidateMasksByAttribute = scratch.ResizeZeroed(p.candidateMasksByAttribute, m.problem.AttributeCount*m.problem.DeviceSetWordCount)
	for _, i := range p.items.selectedDemandIndexes {
		for _, ref := range m.getConstraintRefs(&demands[i]) {
			if p.items.formsMatchGroup(ref) {
				bitset.Set(p.candidateMasksByAttribute[ref.AttributeIndex*m.problem.DeviceSetWordCount:][:m.problem.DeviceSetWordCount]).Or(demands[i].Candidates)
			}
		}
	}
	p.connectedValues.reset(m.values.valueIDUpperBound)
	p.valueMasks, p.wordIndexByValueMask = p.valueMasks[:0], p.wordIndexByValueMask[:0]
	for wordIndex := range m.problem.DeviceSetWordCount {
		p.appendValueMasksAndMergeValues(wordIndex)
	}
	p.bins = p.bins[:0]
	p.binIndexByRootValue = scratch.ResizeFilled(p.binIndexByRootValue, m.values.valueIDUpperBound, -1)
	for i, mask := range p.valueMasks {
		binIndex := &p.binIndexByRootValue[p.connectedValues.findRoot(int(mask.ValueID))]
		if *binIndex < 0 {
			*binIndex = int32(len(p.bins))
			p.bins = append(p.bins, matchValueBin{devices: p.scratchSets.PushEmpty()})
		}
		p.bins[*binIndex].devices[p.wordIndexByValueMask[i]] |= mask.DeviceMask
	}
}

// appendValueMasksAndMergeValues appends the masks of one word to p.valueMasks, and connects the values
// that one device has.
func (p *matchGroupPacker) appendValueMasksAndMergeValues(wordIndex int) {
	m := p.model
	start, seen := len(p.valueMasks), uint64(0)
	for attributeIndex := range m.problem.AttributeCount {
		candidates := p.candidateMasksByAttribute[attributeIndex*m.problem.DeviceSetWordCount+wordIndex]
		if candidates == 0 {
			continue
		}
		for _, mask := range m.values.getMasks(attributeIndex, wordIndex) {
			mask.DeviceMask &= candidates
			if mask.DeviceMask == 0 {
				continue
			}
			if mask.DeviceMask&seen != 0 {
				for _, earlier := range p.valueMasks[start:] {
					if earlier.DeviceMask&mask.DeviceMask != 0 {
						p.connectedValues.mergeSets(int(earlier.ValueID), int(mask.ValueID))
					}
				}
			}
			seen |= mask.DeviceMask
			p.valueMasks, p.wordIndexByValueMask = append(p.valueMasks, mask), append(p.wordIndexByValueMask, int32(wordIndex))
		}
	}
}

// moveSoleCandidateBinFirst reports whether only one bin has candidates of d, and if so
// makes it the first.
func (p *matchGroupPacker) moveSoleCandidateBinFirst(d *Demand) bool {
	hasCandidates := func(bin matchValueBin) bool { return bin.devices.Intersects(d.Candidates) }
	index := slices.IndexFunc(p.bins, hasCandidates)
	if index < 0 || slices.ContainsFunc(p.bins[index+1:], hasCandidates) {
		return false
	}
	bin := p.bins[index]
	copy(p.bins[1:], p.bins[:index])
	p.bins[0] = bin
	return true
}

// computeBinKeysAndBounds sets every field of the bins but devices.
func (p *matchGroupPacker) computeBinKeysAndBounds() {
	suffix, totalPrefixSums := matchValueBin{remainingBinsKeyID: -1}, p.items.cappedUnitCounts.getPrefixSums()
	for i := len(p.bins) - 1; i >= 0; i-- {
		bin := &p.bins[i]
		p.keys.startKey(keyRemainingComponentsOrBins)
		p.keys.appendWord(uint64(suffix.remainingBinsKeyID))
		p.computeAndEncodeFittingItemTypes(bin)
		binBound := p.computeBound(bin)
		bin.remainingBinsKeyID = p.keys.internCurrentKey()
		bin.remainingBinsBound = suffix.remainingBinsBound
		bin.remainingBinsBound.addBound(&binBound, &p.items.cappedUnitCounts, &totalPrefixSums)
		bin.remainingBinsCandidateCount = suffix.remainingBinsCandidateCount + bin.candidateCount
		suffix = *bin
	}
}

// computeAndEncodeFittingItemTypes sets bin.fittingItemTypeMask and bin.candidateCount, and appends the fitting
// item types with their candidates to the current key.
func (p *matchGroupPacker) computeAndEncodeFittingItemTypes(bin *matchValueBin) {
	savedUsedWordCount := p.scratchSets.UsedWordCount
	usable := p.scratchSets.PushEmpty()
	bin.fittingItemTypeMask = 0
	for i, item := range p.items.types {
		members := item.demands[:item.demandsPerUnit]
		if slices.ContainsFunc(members, func(d *Demand) bool { return !p.hasEnoughCandidates(bin, d) }) {
			continue
		}
		bin.fittingItemTypeMask |= 1 << i
		p.keys.appendWords(uint64(i), uint64(item.shapeID))
		for _, d := range members {
			for wordIndex, devices := range bin.devices {
				usable[wordIndex] |= devices & d.Candidates[wordIndex]
				p.keys.appendWord(devices & d.Candidates[wordIndex])
			}
		}
	}
	bin.candidateCount = usable.Count()
	p.scratchSets.UsedWordCount = savedUsedWordCount
}

// hasEnoughCandidates reports whether bin has d.DeviceCount candidates of d, and as many
// values under each of its distinct constraints.
func (p *matchGroupPacker) hasEnoughCandidates(bin *matchValueBin, d *Demand) bool {
	count := 0
	for wordIndex, devices := range bin.devices {
		count += bits.OnesCount64(devices & d.Candidates[wordIndex])
	}
	if count < d.DeviceCount {
		return false
	}
	for _, ref := range p.model.getConstraintRefs(d) {
		if p.model.isActiveDistinct(ref) && p.countValuesInIntersection(ref.AttributeIndex, bin.devices, d.Candidates) < d.DeviceCount {
			return false
		}
	}
	return true
}

// countValuesInIntersection returns the number of values of the attribute at attributeIndex in the
// intersection of a and b. It caches the last result, since claims often have the same candidates.
func (p *matchGroupPacker) countValuesInIntersection(attributeIndex int, a, b bitset.Set) int {
	cache := &p.valueCountCache
	changed := cache.attributeIndex != attributeIndex
	for wordIndex := range a {
		changed = changed || cache.devices[wordIndex] != a[wordIndex]&b[wordIndex]
		cache.devices[wordIndex] = a[wordIndex] & b[wordIndex]
	}
	if changed {
		cache.values = scratch.ResizeZeroed(cache.values, bitset.CountWords(p.model.values.valueIDUpperBound))
		p.model.values.collectValues(cache.values, attributeIndex, cache.devices)
		cache.attributeIndex, cache.count = attributeIndex, cache.values.Count()
	}
	return cache.count
}

// computeBound bounds the units in bin by its number of devices: the most units
// of some types fit if the smallest are taken first.
func (p *matchGroupPacker) computeBound(bin *matchValueBin) (bound unitCountUpperBound) {
	types := p.items.types
	var increments countVector
	previousUnits := 0
	for lastTypeIndex := range types {
		freeDeviceCount, units := bin.candidateCount, 0
		for i := lastTypeIndex; i >= 0; i-- {
			if bin.fittingItemTypeMask>>i&1 == 0 {
				continue
			}
			if i == 0 && p.items.demandOfTypePinnedFirst != nil { // It is not in the order of size.
				freeDeviceCount = bin.candidateCount
			}
			count := min(types[i].cappedUnitCount, freeDeviceCount/p.devicesPerUnit[i])
			if i == lastTypeIndex {
				bound.maxCounts.addCount(i, count)
			}
			freeDeviceCount -= count * p.devicesPerUnit[i]
			units += count
		}
		increments.addCount(lastTypeIndex, units-previousUnits)
		previousUnits = units
	}
	bound.maxPrefixSums = increments.getPrefixSums()
	return bound
}

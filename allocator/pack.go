package allocator

import (
	"context"
	"errors"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// Score rates a node for a pod's claims. Higher is better.
type Score struct {
	// Preference is 100 if every request gets the first of its alternatives, and
	// falls to 0 if every one gets the eighth.
	Preference int64
	// Packing is from 0 to 100. It rises as the devices cause less
	// fragmentation, and as the pools that they come from get fuller.
	Packing int64
}

// Total is from 0 to 100. For a pod with one list of alternatives, each step down
// it outweighs any difference in packing. Several lists share that weight.
func (s Score) Total() int64 {
	const packingWeightPercent = 11
	return (s.Preference*(100-packingWeightPercent) + s.Packing*packingWeightPercent) / 100
}

// Pack is Allocate with another choice of devices: those that leave the largest
// partitions, the most free capacity on shared devices and counters, and whole groups free (see
// [WithPackingGroups]). It fits, fails and chooses alternatives exactly where
// Allocate does. kube-scheduler would choose other devices, so Pack is for
// callers that store the allocation themselves. If it reaches the search limit
// after it has found Allocate's devices, it returns those.
func (inv *Inventory) Pack(ctx context.Context, node *v1.Node, claims *Prepared) ([]resourceapi.AllocationResult, Score, error) {
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, poolsOfDriversAcceptedByClaims)
	if err != nil {
		return nil, Score{}, err
	}
	defer inv.engine.releaseSearch(s)
	score, fits, err := packClaims(s)
	if !fits {
		return nil, Score{}, err
	}
	results, err := buildResults(s)
	return results, score, err
}

// Score returns the score that Pack would, and whether the claims fit, without
// building a result.
func (inv *Inventory) Score(ctx context.Context, node *v1.Node, claims *Prepared) (score Score, fits bool, err error) {
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, poolsOfDriversAcceptedByClaims)
	if err != nil {
		return Score{}, false, err
	}
	defer inv.engine.releaseSearch(s)
	return packClaims(s)
}

// packClaims finds Kubernetes' solution, and then searches again with the same
// alternatives, trying devices in ascending order of fragmentation cost.
func packClaims(s *nodeSearch) (Score, bool, error) {
	if fits, err := s.searchAgainIfOverLimits(s.findSolution()); !fits {
		return Score{}, false, err
	}
	options, packer := &s.options, &s.packer
	score := Score{Preference: options.getPreferenceScore()}
	options.disabledOptions = scratch.ResizeZeroed(options.disabledOptions, bitset.CountWords(len(options.states)))
	options.disabledOptions.ResetToFirstN(len(options.states))
	for _, o := range options.chosenOptionByRequest {
		options.disabledOptions.Remove(o.spec.index)
	}
	packer.saveAndUndoPicks()
	packer.resetForPlan(s.plan, s.scratchSets.PushUninitialized())
	s.control.ignoresDeviceErrors = true
	s.dfs.packer = packer
	if s.costLimits != nil {
		s.limiter.attachToSearch(s)
	}
	if fits, err := s.dfs.runSearch(pruneByCounting); errors.Is(err, ErrSearchLimit) {
		// Kubernetes' solution is still valid.
		s.control.stopError = nil
		for _, pick := range packer.savedPicks {
			s.assignment.pickDevice(pick.option, pick.deviceNumber)
		}
		for i := range options.states {
			if o := &options.states[i]; !options.disabledOptions.Has(i) {
				options.chosenOptionByRequest[o.spec.requestIndex] = o
			}
		}
	} else if !fits {
		return Score{}, false, err
	}
	score.Packing = packer.computePackingScore()
	return score, s.control.stopError == nil, s.control.stopError
}

func (t *optionTable) getPreferenceScore() int64 {
	const worstRank = resourceapi.FirstAvailableDeviceRequestMaxSize - 1
	prioritizedListCount, rankSum := 0, 0
	for r, o := range t.chosenOptionByRequest {
		if o.spec.isAlternative {
			prioritizedListCount++
			rankSum += min(o.spec.index-t.plan.requests[r].firstOptionIndex, worstRank)
		}
	}
	return 100 - int64(100*rankSum/max(1, worstRank*prioritizedListCount))
}

func (p *devicePacker) saveAndUndoPicks() {
	p.savedPicks = append(p.savedPicks[:0], p.assignment.picks...)
	p.assignment.undoPicksFromIndex(0)
}

// removeUnusableAndFindLowestCostDevice returns the first of the candidates with the lowest fragmentation
// cost, or -1. It removes the candidates that o cannot pick.
func (p *devicePacker) removeUnusableAndFindLowestCostDevice(o *optionState, neededCount int, candidates bitset.Set) int {
	best, minCost := -1, math.Inf(1)
	p.updateFreeDevices()
	for d := range candidates.All() {
		if !o.devicesPassingAllFilters.Has(d) || !p.assignment.hasEnoughCounters(o, d) || !p.assignment.hasEnoughCapacity(o, d) {
			candidates.Remove(d)
		} else if cost := p.getFragmentationCost(o, neededCount, d); cost < minCost {
			best, minCost = d, cost
		}
	}
	p.control.tryConsumeSteps(candidates.Count())
	return best
}

// computePackingScore replays the picks to sum their fragmentation costs.
func (p *devicePacker) computePackingScore() int64 {
	p.saveAndUndoPicks()
	cost := 0.0
	for i, pick := range p.savedPicks {
		needed := 1
		for i+needed < len(p.savedPicks) && p.savedPicks[i+needed].option == pick.option {
			needed++
		}
		p.updateFreeDevices()
		cost += min(1, p.getFragmentationCost(pick.option, needed, pick.deviceNumber))
		p.assignment.pickDevice(pick.option, pick.deviceNumber)
	}
	cost /= max(1, float64(len(p.savedPicks)))
	return int64(math.Round(100 * (1 - fragmentationWeight*math.Sqrt(cost) - (1-fragmentationWeight)*p.getFreeFractionOfPickedPools())))
}

// fragmentationWeight is the part of the packing score that the fragmentation cost
// determines. Utilization determines the rest.
const fragmentationWeight = 0.7

// getFreeFractionOfPickedPools returns the fraction that is still free of the pools that the picks are from.
func (p *devicePacker) getFreeFractionOfPickedPools() float64 {
	p.updateFreeDevices()
	picks := p.assignment.picks
	free, total := 0.0, 0.0
	for i := range p.devices.poolViews {
		view := &p.devices.poolViews[i]
		firstPickIndex := slices.IndexFunc(picks, func(pick devicePick) bool { return p.devices.words[pick.deviceNumber>>6].view == view })
		if firstPickIndex < 0 {
			continue
		}
		total += float64(view.pool.accessibleDeviceCount)
		for d := p.freeDevices.FindFirstMemberFrom(view.firstDeviceNumber); d >= 0 && d < view.firstDeviceNumber+view.pool.accessibleDeviceCount; d = p.freeDevices.FindFirstMemberFrom(d + 1) {
			free += p.getFreeFractionOfDevice(picks[firstPickIndex].option, d)
		}
	}
	return free / max(1, total)
}

// getFreeFractionOfDevice returns the fraction of free device deviceNumber that remains for o.
func (p *devicePacker) getFreeFractionOfDevice(o *optionState, deviceNumber int) float64 {
	if !o.matchingDevices.Has(deviceNumber) {
		return 1
	}
	fraction := 1.0
	if p.devices.isShareable(deviceNumber) {
		fraction = p.getMinFreeCapacityFraction(o, deviceNumber)
	}
	if requested := p.assignment.getRequestDependentConsumption(o, deviceNumber); len(requested) > 0 {
		fraction = min(fraction, p.getMinFreeCounterFraction(deviceNumber, requested))
	}
	return fraction
}

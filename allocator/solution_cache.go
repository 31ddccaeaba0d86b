package allocator

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/kallot/kallot/internal/celmemo"
)

// A scheduler searches one node for the same claims many times: to filter it, to
// allocate on it, and again for each replica of the pod. A poolUsage is immutable, and
// every event that affects a pool replaces it. So the outcome of a search is a function
// of the plan and the usages, and an Inventory caches the outcomes of costly searches
// in one of those usages, where they expire with it.

// minStepsToCacheSolution is the step count at which a search costs more than caching its outcome.
const minStepsToCacheSolution = 12

// A solutionCache has the outcomes of the last few plans. Readers take no lock.
type solutionCache struct {
	entries     [4]atomic.Pointer[cachedSolution]
	insertCount atomic.Uint32
}

// A cachedSolution is the outcome of one search. It is immutable.
type cachedSolution struct {
	planID uint64
	// poolUsageIDs identifies the usage of each searched pool, in search order.
	poolUsageIDs         []uint64
	fits                 bool
	optionIndexByRequest []int32      // the chosen option of each request
	picks                []cachedPick // in order
}

type cachedPick struct{ optionIndex, deviceNumber int32 }

// A planIDInterner gives equal IDs to plans that make a search take the same steps. It
// ignores names, which only results contain, and tolerations.
type planIDInterner struct {
	memo               *celmemo.Memo
	keyBuffer, lastKey []uint64
	lastID             uint64
}

func (p *planIDInterner) internPlan(plan *claimPlan) uint64 {
	key := append(p.keyBuffer[:0], uint64(len(plan.options)))
	for i := range plan.options {
		o := &plan.options[i]
		key = append(key, uint64(o.claimIndex), uint64(o.requestIndex), uint64(o.deviceCount), o.capacity.equivalenceID,
			uint64(len(o.selectors))<<32|uint64(len(o.constraints))<<2|convertBoolToBit(o.isModeAll)<<1|convertBoolToBit(o.hasAdminAccess))
		for _, selector := range o.selectors {
			key = append(key, selector.ID)
		}
		for _, ref := range o.constraints {
			accessor := &plan.accessors[ref.accessorIndex]
			key = append(key, uint64(ref.constraintIndex)<<1|convertBoolToBit(plan.constraints[ref.constraintIndex].isDistinct), accessor.attributeID, accessor.getDerivedProgramID())
		}
	}
	p.keyBuffer = key
	if !slices.Equal(key, p.lastKey) {
		p.keyBuffer, p.lastKey = p.lastKey, key
		text := []byte("plan")
		for _, word := range key {
			text = binary.AppendUvarint(text, word)
		}
		p.lastID = p.memo.GetOrCreateProgram(celmemo.InternedTextSource, string(text)).ID
	}
	return p.lastID
}

func convertBoolToBit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// findSolutionCache returns the cache for the pools of s, or nil if the outcome also
// depends on the node object, on taint rules or on tolerations.
func findSolutionCache(s *nodeSearch) (cache *solutionCache) {
	for i := range s.devices.poolViews {
		view := &s.devices.poolViews[i]
		if view.usage.id == 0 || !view.pool.isSolutionCacheable || len(view.taintRules) > 0 || view.pool.hasTaints && s.plan.hasTolerations {
			return nil
		}
		// All nodes of a multi-node pool would compete for its entries.
		if cache == nil || !view.isMultiNode {
			cache = &view.usage.solutions
		}
	}
	return cache
}

func (c *solutionCache) findSolution(planID uint64, devices *nodeDevices) *cachedSolution {
	hasUsage := func(id uint64, view nodePoolView) bool { return id == view.usage.id }
	for i := range c.entries {
		if entry := c.entries[i].Load(); entry != nil && entry.planID == planID && slices.EqualFunc(entry.poolUsageIDs, devices.poolViews, hasUsage) {
			return entry
		}
	}
	return nil
}

// storeSolution caches the outcome of s, and evicts the oldest entry.
func (c *solutionCache) storeSolution(planID uint64, s *nodeSearch, fits bool) {
	entry := &cachedSolution{planID: planID, fits: fits, poolUsageIDs: make([]uint64, len(s.devices.poolViews))}
	for i := range s.devices.poolViews {
		entry.poolUsageIDs[i] = s.devices.poolViews[i].usage.id
	}
	if fits {
		entry.optionIndexByRequest = make([]int32, len(s.options.chosenOptionByRequest))
		for r, o := range s.options.chosenOptionByRequest {
			entry.optionIndexByRequest[r] = int32(o.spec.index)
		}
		entry.picks = make([]cachedPick, len(s.assignment.picks))
		for i, pick := range s.assignment.picks {
			entry.picks[i] = cachedPick{int32(pick.option.spec.index), int32(pick.deviceNumber)}
		}
	}
	c.entries[c.insertCount.Add(1)%uint32(len(c.entries))].Store(entry)
}

// restoreSolution gives s the options and picks of c. They serve buildResults, but
// consume nothing and so cannot be undone.
func (c *cachedSolution) restoreSolution(s *nodeSearch) {
	for r, optionIndex := range c.optionIndexByRequest {
		s.options.chosenOptionByRequest[r] = &s.options.states[optionIndex]
	}
	for _, pick := range c.picks {
		o, d := &s.options.states[pick.optionIndex], int(pick.deviceNumber)
		if s.devices.isShareable(d) {
			s.filter.filterByTotalCapacity(o, d>>6, 1<<(d&63)) // This computes the share.
		}
		s.assignment.appendPickWithoutConsuming(o, d)
	}
}

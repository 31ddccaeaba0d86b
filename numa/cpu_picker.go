package numa

import (
	"math/bits"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/scratch"
)

// CPURequest is a request for exclusive CPUs.
type CPURequest struct {
	// Count must be positive.
	Count int
	// Bind is FullPCPUs or SpreadByPCPUs. It is a preference unless Required is set.
	Bind     config.CPUBindPolicy
	Required bool
	// Exclusive is a preference to avoid the cores or zones of pods that have the same policy.
	Exclusive config.CPUExclusivePolicy
	// Strategy MostAllocated selects the sufficient zone or socket with the fewest
	// free CPUs. Every other value selects the one with the most.
	Strategy config.NUMAAllocateStrategy
	// Zones, if not empty, restricts the selection to those zones.
	Zones ZoneSet
}

// HeldCPUs is the allocated CPUs: those of other pods, grouped by the pods' exclusive policy.
type HeldCPUs struct {
	None, PCPULevel, NUMANodeLevel CPUSet
}

// PickCPUs selects CPUs that are neither allocated nor reserved, in as few zones
// and sockets as possible. It returns an error if request is malformed. Its time
// is linear in the number of cores, plus a sort if no single socket has enough.
func (t *Topology) PickCPUs(request CPURequest, allocated HeldCPUs) (CPUSet, Reason, error) {
	if err := request.validateFields(); err != nil {
		return CPUSet{}, Reason{InvalidInput}, err
	}
	if code := t.checkBindingSupport(request.Count, request.requiresWholeCores()); code != Fits {
		return CPUSet{}, Reason{code}, nil
	}
	if cpus, ok := t.selectCPUs(&request, &allocated); ok {
		return cpus, Reason{}, nil
	}
	return CPUSet{}, Reason{InsufficientCPUs}, nil
}

func (r *CPURequest) validateFields() error {
	switch {
	case r.Count < 1:
		return field.Invalid(field.NewPath("count"), r.Count, "must be positive")
	case !isFullOrSpreadPCPUsPolicy(r.Bind):
		return field.NotSupported(field.NewPath("bind"), r.Bind, bindPolicies[:2])
	case !isEmptyOrKnown(r.Exclusive, exclusivePolicies):
		return field.NotSupported(field.NewPath("exclusive"), r.Exclusive, exclusivePolicies)
	case !isEmptyOrKnown(r.Strategy, allocateStrategies):
		return field.NotSupported(field.NewPath("strategy"), r.Strategy, allocateStrategies)
	}
	return nil
}

func (r *CPURequest) requiresWholeCores() bool {
	return r.Required && r.Bind == config.CPUBindPolicyFullPCPUs
}

func (r *CPURequest) requiresOnePerCore() bool {
	return r.Required && r.Bind == config.CPUBindPolicySpreadByPCPUs
}

// checkBindingSupport returns the Code with which even an empty machine rejects a
// request for count CPUs, or Fits.
func (t *Topology) checkBindingSupport(count int, requiresWholeCores bool) Code {
	switch {
	case t == nil || len(t.cores) == 0:
		return NoCPUTopology
	case requiresWholeCores && t.uniformThreadsPerCore > 0 && count%t.uniformThreadsPerCore != 0:
		return PartialCore
	}
	return Fits
}

// getFreeThreadMasksByCore returns, for each core, the threads that are neither allocated
// nor reserved. It reuses buffer.
func (t *Topology) getFreeThreadMasksByCore(buffer []uint64, allocated *HeldCPUs) []uint64 {
	free := append(buffer[:0], t.unreservedThreadMaskByCore...)
	for _, set := range [...]CPUSet{allocated.None, allocated.PCPULevel, allocated.NUMANodeLevel} {
		t.forEachThread(set, func(thread hardwareThread) { free[thread.coreIndex] &^= thread.threadMaskBit })
	}
	return free
}

func countThreads(threadMask uint64) int { return bits.OnesCount64(threadMask) }

var pickerPool = sync.Pool{New: func() any { return new(cpuPicker) }}

// cpuPicker is the state of one selectCPUs call.
type cpuPicker struct {
	*Topology
	remainingCPUCount    int
	pickedCPUs           bitset.Set
	freeThreadMaskByCore []uint64
	needsCoreSubsetSum   bool // whether cores differ in size and must be picked whole
	prefersMostAllocated bool // whether CPURequest.Strategy is MostAllocated

	// The cores or zones of pods whose exclusive policy equals exclusivePolicy. The set that
	// belongs to the other policy is empty.
	exclusivePolicy config.CPUExclusivePolicy
	exclusiveCores  bitset.Set
	exclusiveZones  ZoneSet

	freeCountsByZone, freeCountsBySocket []freeCPUCounts
	pickedCPUCountBySocket               []int // the number of picked CPUs

	onePerCoreCandidateCPUs bitset.Set
	sortedIndexBuffer       []int32
	subsetSums              subsetSumTable
}

// freeCPUCounts counts the free CPUs of a zone or socket.
type freeCPUCounts struct {
	cpuCount            int
	wholeCoreCPUs       int // CPUs in cores whose threads are all free
	coresWithFreeThread int
}

func (t *freeCPUCounts) addCore(freeThreadMask, coreThreadMask uint64) {
	n := countThreads(freeThreadMask)
	t.cpuCount += n
	t.coresWithFreeThread += min(n, 1)
	if freeThreadMask == coreThreadMask {
		t.wholeCoreCPUs += n
	}
}

func (t *Topology) selectCPUs(request *CPURequest, allocated *HeldCPUs) (CPUSet, bool) {
	p := pickerPool.Get().(*cpuPicker)
	defer pickerPool.Put(p)
	p.initState(t, request, allocated)
	if p.recomputeFreeCPUCounts(avoidNothing) >= p.remainingCPUCount {
		if request.Bind == config.CPUBindPolicyFullPCPUs || t.uniformThreadsPerCore == 1 {
			p.pickPackedWholeCores()
		} else {
			p.spreadThreadsAcrossCores()
		}
		if p.remainingCPUCount > 0 && !p.needsCoreSubsetSum {
			p.pickRemainingCPUs()
		}
	}
	picked := newCPUSet(p.pickedCPUs)
	p.Topology, p.pickedCPUs = nil, nil
	return picked, p.remainingCPUCount == 0
}

func (p *cpuPicker) initState(t *Topology, request *CPURequest, allocated *HeldCPUs) {
	p.Topology = t
	p.remainingCPUCount = request.Count
	p.pickedCPUs = bitset.New(len(t.threadByCPUID))
	p.needsCoreSubsetSum = request.requiresWholeCores() && t.uniformThreadsPerCore == 0
	p.prefersMostAllocated = request.Strategy == config.NUMAMostAllocated
	p.freeThreadMaskByCore = t.getFreeThreadMasksByCore(p.freeThreadMaskByCore, allocated)
	if request.Required || request.Zones != 0 {
		p.restrictFreeThreads(request)
	}
	p.freeCountsByZone, p.freeCountsBySocket = scratch.Resize(p.freeCountsByZone, len(t.zones)), scratch.Resize(p.freeCountsBySocket, len(t.sockets))

	p.exclusivePolicy, p.exclusiveZones = request.Exclusive, 0
	p.exclusiveCores = scratch.ResizeZeroed(p.exclusiveCores, bitset.CountWords(len(t.cores)))
	p.markExclusiveCoresOrZones(allocated.PCPULevel, allocated.NUMANodeLevel)
}

// restrictFreeThreads removes from p.freeThreadMaskByCore the threads that request does not allow.
func (p *cpuPicker) restrictFreeThreads(request *CPURequest) {
	wholeCores, onePerCore := request.requiresWholeCores(), request.requiresOnePerCore()
	for i, free := range p.freeThreadMaskByCore {
		switch c := &p.cores[i]; {
		case request.Zones != 0 && !request.Zones.Has(int(c.zoneIndex)), wholeCores && free != c.threadMask:
			p.freeThreadMaskByCore[i] = 0
		case onePerCore:
			p.freeThreadMaskByCore[i] = free & -free
		}
	}
}

func (p *cpuPicker) markExclusiveCoresOrZones(coreExclusiveCPUs, zoneExclusiveCPUs CPUSet) {
	switch p.exclusivePolicy {
	case config.CPUExclusivePolicyPCPULevel:
		p.forEachThread(coreExclusiveCPUs, func(thread hardwareThread) { p.exclusiveCores.Add(int(thread.coreIndex)) })
	case config.CPUExclusivePolicyNUMANodeLevel:
		p.exclusiveZones |= p.getZonesOfCPUs(zoneExclusiveCPUs)
	}
}

// exclusivityFilter selects whether a stage skips exclusiveCores and exclusiveZones.
type exclusivityFilter uint8

const (
	avoidNothing       exclusivityFilter = 0
	avoidCores         exclusivityFilter = 1
	avoidZones         exclusivityFilter = 2
	avoidCoresAndZones                   = avoidCores | avoidZones
)

// getCandidateThreadMask returns the free threads of core coreIndex, or 0 if exclusivityToAvoid
// excludes it.
func (p *cpuPicker) getCandidateThreadMask(coreIndex int32, exclusivityToAvoid exclusivityFilter) uint64 {
	if exclusivityToAvoid&avoidCores != 0 && p.exclusiveCores.Has(int(coreIndex)) ||
		exclusivityToAvoid&avoidZones != 0 && p.exclusiveZones.Has(int(p.cores[coreIndex].zoneIndex)) {
		return 0
	}
	return p.freeThreadMaskByCore[coreIndex]
}

// recomputeFreeCPUCounts fills p.freeCountsByZone and p.freeCountsBySocket with the candidate threads under
// exclusivityToAvoid, and returns their total.
func (p *cpuPicker) recomputeFreeCPUCounts(exclusivityToAvoid exclusivityFilter) (totalCPUCount int) {
	clear(p.freeCountsByZone)
	clear(p.freeCountsBySocket)
	// Consecutive cores usually have the same zone and socket, so add them in runs.
	var consecutiveCoreCounts freeCPUCounts
	for i := range p.cores {
		c := &p.cores[i]
		consecutiveCoreCounts.addCore(p.getCandidateThreadMask(int32(i), exclusivityToAvoid), c.threadMask)
		if i+1 < len(p.cores) && p.cores[i+1].zoneIndex == c.zoneIndex && p.cores[i+1].socketIndex == c.socketIndex {
			continue
		}
		for _, t := range [...]*freeCPUCounts{&p.freeCountsByZone[c.zoneIndex], &p.freeCountsBySocket[c.socketIndex]} {
			t.cpuCount += consecutiveCoreCounts.cpuCount
			t.wholeCoreCPUs += consecutiveCoreCounts.wholeCoreCPUs
			t.coresWithFreeThread += consecutiveCoreCounts.coresWithFreeThread
		}
		totalCPUCount, consecutiveCoreCounts = totalCPUCount+consecutiveCoreCounts.cpuCount, freeCPUCounts{}
	}
	return totalCPUCount
}

// pickThreads picks up to maxThreadCount free threads of core coreIndex, in ascending order.
func (p *cpuPicker) pickThreads(coreIndex int32, maxThreadCount int) {
	free, cpus := p.freeThreadMaskByCore[coreIndex], p.cores[coreIndex].cpuIDs
	for ; maxThreadCount > 0 && free != 0; maxThreadCount-- {
		p.pickedCPUs.Add(int(cpus[bits.TrailingZeros64(free)]))
		free &= free - 1
		p.remainingCPUCount--
	}
	p.freeThreadMaskByCore[coreIndex] = free
}

// toSortKey converts freeCPUCount to a key that is lower for the preferred group.
func (p *cpuPicker) toSortKey(freeCPUCount int) int {
	if p.prefersMostAllocated {
		return freeCPUCount
	}
	return -freeCPUCount
}

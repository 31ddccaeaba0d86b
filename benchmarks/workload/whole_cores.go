package workload

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
)

// WholeCores describes a node of 256 CPUs with two on each core, most of which are
// allocated, and a claim for whole cores that needs some of them released.
type WholeCores struct {
	// CoreCount is the number of requests, each for both CPUs of one core.
	CoreCount int
	// Occupancy is the probability that a CPU is allocated.
	Occupancy float64
	// MaxClaimSize limits the CPUs of an allocated claim. They are consecutive among the
	// allocated CPUs.
	MaxClaimSize int
	// Interleaved puts CPUs i and i+128 on one core, instead of CPUs 2i and 2i+1.
	Interleaved bool
	// SameNUMANode requires all cores to be on one of the four NUMA nodes.
	SameNUMANode bool
}

// Build returns the claim and its node, with the allocations that seed selects.
func (w WholeCores) Build(seed uint64) Scenario {
	rng := newRand(seed)
	layout := cpuLayout{numaNodeCount: 4, coresPerNUMANode: 32, threadsPerCore: 2, hasInterleavedThreads: w.Interleaved}
	s := layout.buildScenario(nil, func(int) bool { return rng.Float64() < w.Occupancy })
	var merged []*resourceapi.ResourceClaim
	for unmergedClaims := s.AllocatedClaims; len(unmergedClaims) > 0; {
		size := min(1+rng.IntN(w.MaxClaimSize), len(unmergedClaims))
		devices := &unmergedClaims[0].Status.Allocation.Devices
		for _, other := range unmergedClaims[1:size] {
			devices.Results = append(devices.Results, other.Status.Allocation.Devices.Results...)
		}
		merged, unmergedClaims = append(merged, unmergedClaims[0]), unmergedClaims[size:]
	}
	s.AllocatedClaims = merged
	claim := Claim("cores")
	for i := range w.CoreCount {
		name := fmt.Sprint("core-", i)
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, Request(name, CPUClass, layout.threadsPerCore))
		Match(claim, CoreID, name)
	}
	if w.SameNUMANode {
		Match(claim, NUMANode)
	}
	s.Claims = []*resourceapi.ResourceClaim{claim}
	return s
}

package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// A TightKind generates random claims that request about all free devices of
// one node.
type TightKind struct {
	Name             string
	generateScenario func(rng *rand.Rand, perturb bool) Scenario
}

// Tight returns the kinds of tight claims: mixed MIG profiles, overlapping
// selectors, groups that each match on an attribute, shares of several sizes and,
// with Kubernetes 1.38, valueFrom counters.
func Tight() []TightKind {
	return append([]TightKind{
		{"mig", generateTightMIG}, {"selectors", generateTightSelectors}, {"groups", generateTightL3CacheMatchGroups}, {"shares", generateTightShares},
	}, listTightKindsWithRequestDependentCounters()...)
}

// Build returns the claims for a seed, and their node. The claims are derived from
// a random solution that fills the node. For even seeds they are unchanged, so they
// fit and mustFit is true. For odd seeds they are perturbed, and may not fit.
func (k TightKind) Build(seed uint64) (s Scenario, mustFit bool) {
	mustFit = seed%2 == 0
	return k.generateScenario(newRand(seed), !mustFit), mustFit
}

func shuffleInPlace[T any](rng *rand.Rand, s []T) []T {
	rng.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
	return s
}

// moveOneUnitBetweenCounts decrements a random count above 1, and increments another.
func moveOneUnitBetweenCounts(rng *rand.Rand, counts []int) {
	for _, from := range rng.Perm(len(counts)) {
		if counts[from] > 1 && len(counts) > 1 {
			counts[from]--
			counts[(from+1+rng.IntN(len(counts)-1))%len(counts)]++
			return
		}
	}
}

func generateTightMIG(rng *rand.Rand, perturb bool) Scenario {
	const gpuCount = 8
	cluster := NewCluster(1, MIG(gpuCount))
	profiles := slices.DeleteFunc(slices.Clone(migProfiles), func(p migProfile) bool { return p.name == MIG1gMedia })
	partitionCountByProfile := make([]int, len(profiles))
	for gpuIndex := range gpuCount {
		var used gpuUsage
		for _, start := range profiles[0].allowedStartMemorySlices {
			if rng.Float64() < 0.15 && used.tryAddPartition(profiles[0], start) {
				cluster.AllocateDevice(cluster.Slices[1+gpuIndex], profiles[0].getDeviceName(gpuIndex, start), nil)
			}
		}
		for placed := true; placed; {
			placed = slices.ContainsFunc(rng.Perm(len(profiles)), func(i int) bool {
				ok := slices.ContainsFunc(shuffleInPlace(rng, slices.Clone(profiles[i].allowedStartMemorySlices)), func(start int) bool { return used.tryAddPartition(profiles[i], start) })
				if ok {
					partitionCountByProfile[i]++
				}
				return ok
			})
		}
	}
	if perturb {
		moveOneUnitBetweenCounts(rng, partitionCountByProfile)
	}
	var requests []resourceapi.DeviceRequest
	for i, count := range partitionCountByProfile {
		if count > 0 {
			requests = append(requests, Partitions(fmt.Sprintf("r%d", i), profiles[i].name, min(count, resourceapi.AllocationResultsMaxSize)))
		}
	}
	return Scenario{cluster, groupIntoClaims(shuffleInPlace(rng, requests)...)}
}

// gpuUsage is the total that the partitions of one GPU consume.
type gpuUsage struct {
	usedMemorySliceMask   uint
	usedAmountsByResource [len(migResources)]int64
}

// tryAddPartition adds a partition if the GPU has enough free resources.
func (u *gpuUsage) tryAddPartition(p migProfile, startMemorySlice int) bool {
	mask := uint(1<<p.memorySliceCount-1) << startMemorySlice
	next := gpuUsage{usedMemorySliceMask: u.usedMemorySliceMask | mask}
	for i := range next.usedAmountsByResource {
		next.usedAmountsByResource[i] = u.usedAmountsByResource[i] + p.amountsByResource[i]
		if next.usedAmountsByResource[i] > wholeGPUProfile.amountsByResource[i] {
			return false
		}
	}
	if u.usedMemorySliceMask&mask != 0 {
		return false
	}
	*u = next
	return true
}

func generateTightSelectors(rng *rand.Rand, perturb bool) Scenario {
	const deviceCount = 40
	cluster := NewCluster(1, Plain(deviceCount))
	type indexFilter struct {
		expression string
		accepts    func(int) bool
	}
	filters := make([]indexFilter, 4+rng.IntN(6))
	for i := range filters {
		low := 4 * rng.IntN(7)
		modulus := 2 + rng.IntN(3)
		remainder := rng.IntN(2)
		high := low + 12 + 4*rng.IntN(4)
		filters[i] = []indexFilter{
			{fmt.Sprintf("%[1]s >= %d && %[1]s < %[3]d", plainIndexExpression, low, high), func(i int) bool { return i >= low && i < high }},
			{fmt.Sprintf("%s %% %d == %d", plainIndexExpression, modulus, remainder), func(i int) bool { return i%modulus == remainder }},
			{fmt.Sprintf("%s %% %d != %d", plainIndexExpression, modulus, remainder), func(i int) bool { return i%modulus != remainder }},
		}[rng.IntN(3)]
	}
	// Most devices go to the first filter in preferredFilterOrder that accepts them. Some requests
	// then have no slack, so that moving one device can make the claims infeasible.
	deviceCountByFilter, preferredFilterOrder := make([]int, len(filters)), rng.Perm(len(filters))
	for i, device := range cluster.Slices[0].Spec.Devices {
		order := preferredFilterOrder
		if rng.IntN(10) == 0 {
			order = rng.Perm(len(filters))
		}
		firstMatchIndex := slices.IndexFunc(order, func(f int) bool { return filters[f].accepts(i) })
		if firstMatchIndex < 0 || rng.Float64() < 0.25 {
			cluster.AllocateDevice(cluster.Slices[0], device.Name, nil)
			continue
		}
		deviceCountByFilter[order[firstMatchIndex]]++
	}
	if perturb {
		moveOneUnitBetweenCounts(rng, deviceCountByFilter)
	}
	requests := newNumberedRequests(len(filters), func(name string, i int) resourceapi.DeviceRequest {
		return Request(name, PlainClass, deviceCountByFilter[i], filters[i].expression)
	})
	return Scenario{cluster, groupIntoClaims(slices.DeleteFunc(requests, func(request resourceapi.DeviceRequest) bool { return request.Exactly.Count == 0 })...)}
}

func generateTightL3CacheMatchGroups(rng *rand.Rand, perturb bool) Scenario {
	const cacheCount = 8
	var freeCPUCountByCache [cacheCount]int
	cluster := NewCluster(1, CPUs(cacheCount, 8)).AllocateDevicesIf(func(d *resourceapi.Device) bool {
		if rng.IntN(2) == 0 {
			return true
		}
		freeCPUCountByCache[*d.Attributes[CacheL3].IntValue]++
		return false
	})
	var cpuCountByRequest []int
	for _, remainingCPUCount := range freeCPUCountByCache {
		for remainingCPUCount > 0 {
			size := 2 + rng.IntN(4)
			if remainingCPUCount-size < 2 { // A group of one would fill any gap.
				size = remainingCPUCount
			}
			cpuCountByRequest, remainingCPUCount = append(cpuCountByRequest, size), remainingCPUCount-size
		}
	}
	if perturb {
		moveOneUnitBetweenCounts(rng, cpuCountByRequest)
	}
	shuffleInPlace(rng, cpuCountByRequest)
	claims := groupIntoClaims(newNumberedRequests(len(cpuCountByRequest), func(name string, i int) resourceapi.DeviceRequest {
		return Request(name, CPUClass, cpuCountByRequest[i])
	})...)
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			Match(claim, CacheL3, request.Name)
		}
	}
	return Scenario{cluster, claims}
}

func generateTightShares(rng *rand.Rand, perturb bool) Scenario {
	cluster := NewCluster(1, SharedNICs(tightNICCount))
	slice := cluster.Slices[0]
	return Scenario{cluster, generateBandwidthClaims(rng, perturb, func(nicIndex, ingressGbps int) {
		cluster.AllocateDevice(slice, slice.Spec.Devices[nicIndex].Name, newNICShare(ingressGbps))
	})}
}

const tightNICCount = 8

// generateBandwidthClaims returns [Bandwidth] requests that fill tightNICCount
// NICs of 100G. It calls allocateBandwidth for the bandwidth that a NIC has in use.
func generateBandwidthClaims(rng *rand.Rand, perturb bool, allocateBandwidth func(nicIndex, ingressGbps int)) []*resourceapi.ResourceClaim {
	candidateGbps := shuffleInPlace(rng, []int{10, 15, 20, 25, 30, 35, 40, 45, 50, 60})[:3+rng.IntN(3)]
	var gbpsByRequest []int
	for nicIndex := range tightNICCount {
		allocated := 5 * rng.IntN(10)
		if allocated > 0 {
			allocateBandwidth(nicIndex, allocated)
		}
		for free := 100 - allocated; free >= slices.Min(candidateGbps); {
			if size := candidateGbps[rng.IntN(len(candidateGbps))]; size <= free {
				gbpsByRequest = append(gbpsByRequest, size)
				free -= size
			}
		}
	}
	shuffleInPlace(rng, gbpsByRequest)
	if perturb {
		gbpsByRequest[slices.Index(gbpsByRequest, slices.Min(gbpsByRequest))] = candidateGbps[rng.IntN(len(candidateGbps))] + 5
	}
	return groupIntoClaims(newNumberedRequests(len(gbpsByRequest), func(name string, i int) resourceapi.DeviceRequest { return Bandwidth(name, gbpsByRequest[i]) })...)
}

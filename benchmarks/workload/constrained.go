package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// Attributes that the constrained claims compare.
const (
	CoreID = "dra.cpu/coreID"

	rowAttribute    = PlainClass + "/row"
	columnAttribute = PlainClass + "/column"
	linksAttribute  = PlainClass + "/links"
)

// A ConstrainedKind generates random claims on one node whose constraints or
// alternatives take a backtracking search exponential time.
type ConstrainedKind struct {
	Name             string
	generateScenario func(g constrainedGenerator) Scenario
}

// ListConstrainedKinds returns the kinds of constrained claims.
func ListConstrainedKinds() []ConstrainedKind {
	return []ConstrainedKind{
		{"numa-cores", generateDistinctCoreClaims},
		{"two-distinct", generateTwoDistinctConstraints},
		{"link-pairs", generateLinkPerfectMatching},
		{"link-triples", generateLinkTriplePacking},
		{"mig-alternatives", generateMIGAlternatives},
	}
}

// Build returns the claims for seed, and their node. For an even seed the claims
// are derived from a random allocation, and mustFit is true. For an odd seed the
// claims or devices are then perturbed, and may or may not fit.
func (k ConstrainedKind) Build(seed uint64) (s Scenario, mustFit bool) {
	return k.generateScenario(constrainedGenerator{rng: newRand(seed), isPerturbed: seed%2 == 1}), seed%2 == 0
}

// BuildSmall is like [ConstrainedKind.Build], at a size that backtracking can finish.
func (k ConstrainedKind) BuildSmall(seed uint64) (s Scenario, mustFit bool) {
	return k.generateScenario(constrainedGenerator{rng: newRand(seed), isPerturbed: seed%2 == 1, isSmall: true}), seed%2 == 0
}

type constrainedGenerator struct {
	rng                  *rand.Rand
	isPerturbed, isSmall bool
}

// drawIntForScenarioSize returns an integer from low to high, or from smallLow to smallHigh for a small scenario.
func (g constrainedGenerator) drawIntForScenarioSize(low, high, smallLow, smallHigh int) int {
	if g.isSmall {
		low, high = smallLow, smallHigh
	}
	return low + g.rng.IntN(high-low+1)
}

// BuildDistinctCoreClaims returns one claim for each of cpuCountByClaim, for that many CPUs
// on distinct cores of one NUMA node. The node has a NUMA node of 32 cores, with
// two CPUs each, for each element of freeCoreCountByNUMANode, of which the last that many are free.
func BuildDistinctCoreClaims(freeCoreCountByNUMANode, cpuCountByClaim []int) Scenario {
	layout := cpuLayout{numaNodeCount: len(freeCoreCountByNUMANode), coresPerNUMANode: 32, threadsPerCore: 2}
	return layout.buildScenario(cpuCountByClaim, func(cpuID int) bool {
		core := layout.getCore(cpuID)
		return core%layout.coresPerNUMANode < layout.coresPerNUMANode-freeCoreCountByNUMANode[core/layout.coresPerNUMANode]
	})
}

type cpuLayout struct {
	numaNodeCount, coresPerNUMANode, threadsPerCore int
	// hasInterleavedThreads numbers the first thread of every core before any second thread, as Linux does.
	hasInterleavedThreads bool
	// hasPerNUMANodeCoreIDs restarts the core IDs in each NUMA node.
	hasPerNUMANodeCoreIDs bool
}

func (l cpuLayout) getCPUCount() int { return l.numaNodeCount * l.coresPerNUMANode * l.threadsPerCore }

func (l cpuLayout) getCore(cpuID int) int {
	if l.hasInterleavedThreads {
		return cpuID % (l.numaNodeCount * l.coresPerNUMANode)
	}
	return cpuID / l.threadsPerCore
}

func (l cpuLayout) buildScenario(cpuCountByClaim []int, isAllocated func(cpuID int) bool) Scenario {
	cluster := NewCluster(1, newHardware(CPUClass, l.getCPUCount(), func(_, cpuID int) resourceapi.Device {
		core := l.getCore(cpuID)
		numaNode := core / l.coresPerNUMANode
		if l.hasPerNUMANodeCoreIDs {
			core %= l.coresPerNUMANode
		}
		return resourceapi.Device{Name: fmt.Sprintf("cpudev%03d", cpuID), Attributes: attributeMap{
			"dra.cpu/cpuID": newIntAttribute(cpuID), CoreID: newIntAttribute(core), NUMANode: newIntAttribute(numaNode),
		}}
	}))
	cluster.AllocateDevicesIf(func(d *resourceapi.Device) bool { return isAllocated(int(*d.Attributes["dra.cpu/cpuID"].IntValue)) })
	s := Scenario{Cluster: cluster}
	for i, count := range cpuCountByClaim {
		claim := Claim(fmt.Sprint("claim-", i), Request("cpus", CPUClass, count))
		s.Claims = append(s.Claims, Distinct(Match(claim, NUMANode), CoreID))
	}
	return s
}

// generateDistinctCoreClaims returns two to ten claims for distinct cores of one NUMA node,
// on 256 or 512 CPUs with two or four threads for each core.
func generateDistinctCoreClaims(g constrainedGenerator) Scenario {
	rng := g.rng
	layout := cpuLayout{
		numaNodeCount: 1 << g.drawIntForScenarioSize(1, 3, 1, 1), threadsPerCore: []int{2, 2, 2, 4}[rng.IntN(4)],
		hasInterleavedThreads: rng.IntN(2) == 0, hasPerNUMANodeCoreIDs: rng.IntN(4) == 0,
	}
	layout.coresPerNUMANode = 1 << g.drawIntForScenarioSize(8, 9, 4, 4) / layout.numaNodeCount / layout.threadsPerCore
	maxCPUsPerClaim := min(layout.coresPerNUMANode, resourceapi.AllocationResultsMaxSize)
	isCPUInSolution := make([]bool, layout.getCPUCount())
	var cpuCountByClaim []int
	for range g.drawIntForScenarioSize(2, 10, 2, 4) {
		numaNode, maxCoreCount := rng.IntN(layout.numaNodeCount), maxCPUsPerClaim-rng.IntN(maxCPUsPerClaim*3/4)
		cores := map[int]bool{}
		for _, cpuID := range rng.Perm(len(isCPUInSolution)) {
			if core := layout.getCore(cpuID); core/layout.coresPerNUMANode == numaNode && !isCPUInSolution[cpuID] && !cores[core] && len(cores) < maxCoreCount {
				isCPUInSolution[cpuID], cores[core] = true, true
			}
		}
		if len(cores) > 0 {
			cpuCountByClaim = append(cpuCountByClaim, len(cores))
		}
	}
	if g.isPerturbed {
		moveOneUnitBetweenCounts(rng, cpuCountByClaim)
		cpuCountByClaim[rng.IntN(len(cpuCountByClaim))] += rng.IntN(2)
		for i := range cpuCountByClaim {
			cpuCountByClaim[i] = min(cpuCountByClaim[i], resourceapi.AllocationResultsMaxSize)
		}
	}
	occupancy := []float64{1, 0.95, 0.8, 0.5}[rng.IntN(4)]
	return layout.buildScenario(shuffleInPlace(rng, cpuCountByClaim), func(cpuID int) bool { return !isCPUInSolution[cpuID] && rng.Float64() < occupancy })
}

// buildDistinctAttributeScenario returns one request for requestedCount of devices, which have the
// given attributes, with a distinct constraint on each of distinctAttributes.
func buildDistinctAttributeScenario(devices []attributeMap, requestedCount int, distinctAttributes ...resourceapi.FullyQualifiedName) Scenario {
	const maxDevicesPerSlice = resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures
	newSlices := func(node string, _ int) []*resourceapi.ResourceSlice {
		specs := make([]resourceapi.ResourceSliceSpec, (len(devices)+maxDevicesPerSlice-1)/maxDevicesPerSlice)
		for i, device := range devices {
			spec := &specs[i/maxDevicesPerSlice]
			spec.Devices = append(spec.Devices, resourceapi.Device{Name: fmt.Sprintf("device-%03d", i), Attributes: device})
		}
		return Pool(PlainClass, node, specs...)
	}
	claim := Claim("claim", Request("devices", PlainClass, requestedCount))
	for _, name := range distinctAttributes {
		Distinct(claim, name)
	}
	return Scenario{NewCluster(1, newSlices), []*resourceapi.ResourceClaim{claim}}
}

// generateTwoDistinctConstraints returns a request for one device in each row and each column
// of a sparse grid. When perturbed, some rows have devices in too few columns.
func generateTwoDistinctConstraints(g constrainedGenerator) Scenario {
	rng, gridSize := g.rng, g.drawIntForScenarioSize(8, 32, 3, 6)
	rows, columns := rng.Perm(gridSize), rng.Perm(gridSize)
	// The first restrictedRowCount rows have devices only in the first restrictedColumnCount columns.
	restrictedRowCount := 2 + rng.IntN(gridSize-2)
	restrictedColumnCount := restrictedRowCount
	if g.isPerturbed {
		restrictedColumnCount--
	}
	var devices []attributeMap
	for i := range gridSize * g.drawIntForScenarioSize(2, 8, 2, 3) {
		row, column := i%gridSize, i
		if i >= gridSize {
			column = rng.IntN(gridSize)
		}
		if row < restrictedRowCount {
			column %= restrictedColumnCount
		}
		devices = append(devices, attributeMap{rowAttribute: newIntAttribute(rows[row]), columnAttribute: newIntAttribute(columns[column])})
	}
	return buildDistinctAttributeScenario(shuffleInPlace(rng, devices), gridSize, rowAttribute, columnAttribute)
}

func newLinkAttributes(links ...int) attributeMap {
	var values []int64
	for _, link := range links {
		values = append(values, int64(link))
	}
	return attributeMap{linksAttribute: {IntValues: values}}
}

func hasLinksAttribute(slice *resourceapi.ResourceSlice) bool {
	return slice != nil && len(slice.Spec.Devices) > 0 && slice.Spec.Devices[0].Attributes[linksAttribute].IntValues != nil
}

// BuildLinkRing returns a request for requestedCount devices with distinct links. The links
// form a ring, with a device for each two of them that are at most three apart.
func BuildLinkRing(linkCount, requestedCount int) Scenario {
	var devices []attributeMap
	for link := range linkCount {
		for distance := 1; distance <= 3; distance++ {
			devices = append(devices, newLinkAttributes(link, (link+distance)%linkCount))
		}
	}
	return buildDistinctAttributeScenario(devices, requestedCount, linksAttribute)
}

// generateLinkPerfectMatching returns a request for devices of two links each that use every
// link once. The links form groups of odd size that only a few hub links connect.
// When perturbed, there are too few hubs, or the request is for one more device.
func generateLinkPerfectMatching(g constrainedGenerator) Scenario {
	rng, requestedCount := g.rng, g.drawIntForScenarioSize(8, 24, 3, 6)
	links, groupCount := rng.Perm(2*requestedCount), 1+rng.IntN(requestedCount/2)
	hubCount := groupCount
	switch {
	case g.isPerturbed && groupCount >= 2 && rng.IntN(3) > 0:
		groupCount, hubCount = groupCount+1, hubCount-1
	case g.isPerturbed:
		requestedCount++
	}
	hubs, nonHubLinks := links[:hubCount], links[hubCount:]
	var devices []attributeMap
	groups := make([][]int, groupCount)
	for i := range groups {
		groups[i] = []int{nonHubLinks[i]}
		devices = append(devices, newLinkAttributes(nonHubLinks[i], hubs[i%hubCount]))
	}
	for pair := range slices.Chunk(nonHubLinks[groupCount:], 2) {
		i := rng.IntN(groupCount)
		groups[i] = append(groups[i], pair...)
		devices = append(devices, newLinkAttributes(pair...))
	}
	for range len(links) * g.drawIntForScenarioSize(1, 4, 1, 1) {
		group := groups[rng.IntN(groupCount)]
		neighbors := slices.Concat(group, hubs)
		if a, b := group[rng.IntN(len(group))], neighbors[rng.IntN(len(neighbors))]; a != b {
			devices = append(devices, newLinkAttributes(a, b))
		}
	}
	return buildDistinctAttributeScenario(shuffleInPlace(rng, devices), requestedCount, linksAttribute)
}

// generateLinkTriplePacking returns a request for devices of three links each that use
// nearly every link once. When perturbed, one device of that solution is missing,
// or the request is for one more device.
func generateLinkTriplePacking(g constrainedGenerator) Scenario {
	rng, requestedCount := g.rng, g.drawIntForScenarioSize(6, 11, 2, 5)
	linkCount := 3*requestedCount + rng.IntN(3)
	var devices []attributeMap
	for triple := range slices.Chunk(rng.Perm(linkCount)[:3*requestedCount], 3) {
		devices = append(devices, newLinkAttributes(triple...))
	}
	for range requestedCount * (1 + rng.IntN(4)) {
		devices = append(devices, newLinkAttributes(rng.Perm(linkCount)[:3]...))
	}
	switch {
	case g.isPerturbed && rng.IntN(2) == 0:
		devices = devices[1:]
	case g.isPerturbed:
		requestedCount++
	}
	return buildDistinctAttributeScenario(shuffleInPlace(rng, devices), requestedCount, linksAttribute)
}

// generateMIGAlternatives returns seven to ten requests with two to four MIG
// profiles as alternatives, mostly from the largest to the smallest. One
// alternative of each is part of a random allocation that nearly fills the GPUs.
func generateMIGAlternatives(g constrainedGenerator) Scenario {
	rng, gpuCount := g.rng, g.drawIntForScenarioSize(2, 8, 1, 2)
	cluster := NewCluster(1, MIG(gpuCount))
	profiles := slices.DeleteFunc(slices.Clone(migProfiles), func(p migProfile) bool { return p.name == MIG1gMedia })
	usage, maxPartitionsPerRequest := make([]gpuUsage, gpuCount), g.drawIntForScenarioSize(1, 3, 1, 2)
	tryAddPartitionOnAnyGPU := func(profile migProfile) bool {
		return slices.ContainsFunc(rng.Perm(gpuCount), func(gpuIndex int) bool {
			return slices.ContainsFunc(shuffleInPlace(rng, slices.Clone(profile.allowedStartMemorySlices)), func(start int) bool { return usage[gpuIndex].tryAddPartition(profile, start) })
		})
	}
	claim := Claim("claim")
	for i := range g.drawIntForScenarioSize(7, 10, 2, 4) {
		profileIndexes := rng.Perm(len(profiles))[:2+rng.IntN(3)]
		if rng.IntN(4) > 0 {
			slices.SortFunc(profileIndexes, func(a, b int) int { return b - a })
		}
		var alternatives []resourceapi.DeviceRequest
		for j, index := range profileIndexes {
			alternatives = append(alternatives, Partitions(fmt.Sprint("a", j), profiles[index].name, 1+rng.IntN(maxPartitionsPerRequest)))
		}
		// The last alternative is reduced to what fits, or else replaced by the smallest profile.
		lastAlternative, profile := &alternatives[len(alternatives)-1], profiles[profileIndexes[len(profileIndexes)-1]]
		if !tryAddPartitionOnAnyGPU(profile) {
			profile = profiles[0]
			if !tryAddPartitionOnAnyGPU(profile) && !g.isPerturbed {
				break
			}
		}
		count := 1
		for count < int(lastAlternative.Exactly.Count) && tryAddPartitionOnAnyGPU(profile) {
			count++
		}
		if g.isPerturbed && count < maxPartitionsPerRequest && rng.IntN(3) == 0 {
			count++
		}
		*lastAlternative = Partitions(lastAlternative.Name, profile.name, count)
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, FirstAvailable(fmt.Sprint("r", i), alternatives...))
	}
	occupancy := []float64{1, 0.6, 0.2, 0}[rng.IntN(4)]
	for gpuIndex := range usage {
		for _, start := range profiles[0].allowedStartMemorySlices {
			if rng.Float64() < occupancy && usage[gpuIndex].tryAddPartition(profiles[0], start) {
				cluster.AllocateDevice(cluster.Slices[1+gpuIndex], profiles[0].getDeviceName(gpuIndex, start), nil)
			}
		}
	}
	if g.isPerturbed && rng.IntN(4) == 0 {
		Match(claim, ParentUUID)
	}
	return Scenario{cluster, []*resourceapi.ResourceClaim{claim}}
}

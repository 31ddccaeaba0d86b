package deviceshare

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// MaxPartitions is the maximum number of entries in a partition table.
const MaxPartitions = 1024

// A partitionAnnotationEntry is an entry of AnnotationPartitions.
type partitionAnnotationEntry struct {
	Minors           []int32                          `json:"minors"`
	RingBusBandwidth *resources.LengthLimitedQuantity `json:"ringBusBandwidth"`
	AllocationScore  int32                            `json:"allocationScore"`
}

// A partitionTable lists the preferred groups of GPUs.
type partitionTable struct {
	// partitionsBySize lists the entries of each size by descending score, then in table order.
	partitionsBySize [][]gpuPartition
	// partitionsToKeepFree lists the entries that a selection should avoid fragmenting.
	partitionsToKeepFree []weightedPartition
}

type gpuPartition struct {
	devices deviceMask
	// areAllMinorsInLayout is false if the Device lacks one of the entry's minors.
	areAllMinorsInLayout   bool
	narrowestTopologyLevel topologyLevel
	allocationScore        int64
	ringBusBandwidth       int64
}

type weightedPartition struct {
	devices deviceMask
	size    int
	weight  int64
}

func parsePartitions(text string, layout *deviceLayout) (*partitionTable, error) {
	annotationPath := apis.NewAnnotationPath(AnnotationPartitions)
	var entriesBySize map[int][]partitionAnnotationEntry
	if err := json.Unmarshal([]byte(text), &entriesBySize); err != nil {
		return nil, apis.NewMalformedError(annotationPath, err)
	}
	entryCount := 0
	for _, list := range entriesBySize {
		entryCount += len(list)
	}
	switch {
	case entryCount == 0:
		return nil, nil
	case entryCount > MaxPartitions:
		return nil, field.TooMany(annotationPath, entryCount, MaxPartitions)
	}
	table := new(partitionTable)
	for _, size := range slices.Sorted(maps.Keys(entriesBySize)) {
		for i, entry := range entriesBySize[size] {
			p, err := entry.compilePartition(size, layout, annotationPath.Key(strconv.Itoa(size)).Index(i))
			if err != nil {
				return nil, err
			}
			table.addPartition(size, p)
		}
	}
	return table.sortAndWeightPartitions(), nil
}

func (e *partitionAnnotationEntry) compilePartition(size int, layout *deviceLayout, path *field.Path) (p gpuPartition, err error) {
	minors := slices.Compact(slices.Sorted(slices.Values(e.Minors)))
	if size < 1 || len(e.Minors) != size || len(minors) != size || minors[0] < 0 {
		return p, field.Invalid(path.Child("minors"), e.Minors, "must have "+strconv.Itoa(size)+" distinct, non-negative minors, and at least one")
	}
	p = layout.newPartition(minors, int64(e.AllocationScore))
	p.ringBusBandwidth, err = parseBandwidth(e.RingBusBandwidth, path)
	return p, err
}

// parseBandwidth returns the value of an optional ringBusBandwidth, or 0.
func parseBandwidth(q *resources.LengthLimitedQuantity, parentPath *field.Path) (int64, error) {
	if q == nil {
		return 0, nil
	}
	value, err := resources.ToAmount("", q.Quantity)
	if err != nil {
		return 0, apis.NewMalformedError(parentPath.Child("ringBusBandwidth"), err)
	}
	return value, nil
}

func (l *deviceLayout) newPartition(minors []int32, score int64) gpuPartition {
	p := gpuPartition{allocationScore: score}
	for _, minor := range minors {
		if i, ok := l.pools[gpu].findIndexByMinor(minor); ok {
			p.devices |= indexToMask(i)
		}
	}
	p.areAllMinorsInLayout, p.narrowestTopologyLevel = p.devices.count() == len(minors), l.getNarrowestTopologyLevel(p.devices)
	return p
}

// newBuiltinPartitionTable returns the table of NVIDIA's eight-GPU Hopper boards:
// the aligned runs of 1, 2, 4 and 8 GPUs. For other models it returns nil.
func newBuiltinPartitionTable(gpuLabels *gpuNodeLabels, layout *deviceLayout) *partitionTable {
	if gpuLabels.vendor != "" && gpuLabels.vendor != "nvidia" || !slices.Contains([]string{"H100", "H800", "H20"}, gpuLabels.model) {
		return nil
	}
	table := new(partitionTable)
	boardMinors := []int32{0, 1, 2, 3, 4, 5, 6, 7}
	for size := 1; size <= len(boardMinors); size *= 2 {
		for minors := range slices.Chunk(boardMinors, size) {
			table.addPartition(size, layout.newPartition(minors, 1))
		}
	}
	return table.sortAndWeightPartitions()
}

func (t *partitionTable) getPartitions(size int) []gpuPartition {
	if size < len(t.partitionsBySize) {
		return t.partitionsBySize[size]
	}
	return nil
}

func (t *partitionTable) addPartition(size int, p gpuPartition) {
	t.partitionsBySize = append(t.partitionsBySize, make([][]gpuPartition, max(size+1-len(t.partitionsBySize), 0))...)
	t.partitionsBySize[size] = append(t.partitionsBySize[size], p)
}

func (t *partitionTable) sortAndWeightPartitions() *partitionTable {
	for _, list := range t.partitionsBySize {
		slices.SortStableFunc(list, func(a, b gpuPartition) int { return cmp.Compare(b.allocationScore, a.allocationScore) })
	}
	for size, weight := 2, int64(1); size <= 8; size, weight = size*2, weight*100 {
		for _, p := range t.getPartitions(size) {
			if p.allocationScore == t.partitionsBySize[size][0].allocationScore {
				t.partitionsToKeepFree = append(t.partitionsToKeepFree, weightedPartition{p.devices, size, weight * p.allocationScore})
			}
		}
	}
	return t
}

// sumFreePartitionWeights returns the total weight of the weighted entries that have at
// least minSize GPUs, none of them in usedDevices.
func (t *partitionTable) sumFreePartitionWeights(usedDevices deviceMask, minSize int) (freeWeight int64) {
	for _, p := range t.partitionsToKeepFree {
		if p.size >= minSize && p.devices&usedDevices == 0 {
			freeWeight += p.weight
		}
	}
	return freeWeight
}

func isPartitionRequired(labels map[string]string) (bool, error) {
	policy := labels[LabelPartitionPolicy]
	return policy == "Honor", apis.ValidateLabelEmptyOrOneOf(LabelPartitionPolicy, policy, "Honor", "Prefer")
}

// selectPartition returns the feasible entry with the highest allocationScore, and
// among those the one that maximizes sumFreePartitionWeights. It returns 0 if there is none.
// With e.checksFeasibilityOnly it returns the first feasible entry.
func (e *nodeEvaluation) selectPartition() (best deviceMask) {
	table := e.node.partitionTable
	size := e.requiredDeviceCounts[gpu]
	used := e.node.usage[gpu].allocatedDevices
	partitions := table.getPartitions(size)
	if len(partitions) == 0 {
		return 0
	}
	var bestFreeWeight int64
	currentScore := partitions[0].allocationScore
	for i := range partitions {
		p := &partitions[i]
		if p.allocationScore != currentScore && (best != 0 || e.pod.requiresTopScorePartition) {
			break
		}
		currentScore = p.allocationScore
		if !p.areAllMinorsInLayout || !p.devices.isSubsetOf(e.candidatesByKind[gpu]&^used) || p.narrowestTopologyLevel < e.pod.requests[gpu].requiredTopologyLevel ||
			p.ringBusBandwidth < e.pod.minRingBusBandwidth || !e.canCompleteSelection(gpu, p.devices, 0) {
			continue
		}
		if e.checksFeasibilityOnly {
			return p.devices
		}
		if freeWeight := table.sumFreePartitionWeights(used|p.devices, size); best == 0 || freeWeight > bestFreeWeight {
			best, bestFreeWeight = p.devices, freeWeight
		}
	}
	return best
}

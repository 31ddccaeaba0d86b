package loadaware

import (
	"math"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
)

// nodeState combines the Node, the NodeMetric and the pods of one node name. Any of
// them may be missing.
type nodeState struct {
	// name is the Node object's own string. Comparing it with that string reads no bytes.
	name               string
	allocatable        []int64 // nil without a Node object
	thresholds         *thresholdsByPriorityCategory
	report             *decodedNodeMetric
	pods               cow.Map[types.UID, *podState]
	podLoadsByResource []podLoadTotals // by resource index; shared with forks, so copy before writing
}

// podLoadTotals is the load of a node's pods for one resource.
type podLoadTotals struct {
	estimatedUnreportedUsage int128.Int // estimated usage that the report does not include yet
	prodPriorityLoad         int128.Int
}

func (n *nodeState) isEmpty() bool {
	return n.allocatable == nil && n.report == nil && n.pods.Len() == 0
}

// addPodLoad adds the load of p to sums if sign is +1, and subtracts it if sign is -1.
func (n *nodeState) addPodLoad(sums []podLoadTotals, p *podState, sign int64) {
	var reported podUsage
	if n.report != nil {
		reported = n.report.usageByPod[p.name]
	}
	useEstimate := reported.usage == nil || p.needsEstimate(n.report)
	for r, estimate := range p.estimatedUsage {
		var used, unreported int64
		if reported.usage != nil {
			used = reported.usage[r]
		}
		if useEstimate {
			unreported = max(0, estimate-used)
		}
		sums[r].estimatedUnreportedUsage.Add(sign * unreported)
		switch {
		case p.category != prodPod:
		case reported.hasProdPriority:
			sums[r].prodPriorityLoad.Add(sign * (used + unreported))
		default:
			sums[r].prodPriorityLoad.Add(sign * estimate)
		}
	}
}

// getLoad returns the load of the resource at resourceIndex under mode. n must have a measurement.
func (s *ledgerSettings) getLoad(n *nodeState, mode loadComputationMode, resourceIndex int) int128.Int {
	if !mode.prodOnly {
		load := n.podLoadsByResource[resourceIndex].estimatedUnreportedUsage
		load.Add(n.report.getUsage(mode)[resourceIndex])
		return load
	}
	load := n.podLoadsByResource[resourceIndex].prodPriorityLoad
	if s.args.ProdUsageIncludeSys {
		load.Add(n.report.systemUsage[resourceIndex])
	}
	return load
}

// nodeEvaluationInputs contains the inputs of Filter and Score for one node and priority
// category. It is recomputed when the node changes. The values are contiguous and store cpu and
// memory inline, so a scan of all nodes usually dereferences no pointers.
type nodeEvaluationInputs struct {
	nodeName               string // empty without a Node object
	reportExpiryUnixMicros int64
	flags                  evaluationFlags
	cpuAndMemoryHeadrooms  [firstOtherResourceIndex]resourceHeadroom
	otherResourceHeadrooms *[]resourceHeadroom
}

type evaluationFlags uint8

const (
	flagHasNodeUsage               evaluationFlags = 1 << iota // the resourceHeadroom values are set
	flagRejectsWhenExpired                                     // once expired, Filter rejects the node
	flagSkipsThresholdsWhenExpired                             // once expired, Filter skips the thresholds
	flagUsesAggregatedUsage                                    // the thresholds apply to an aggregated statistic
	flagHasOtherResourceThresholds                             // a resource other than cpu and memory has a threshold
)

// resourceHeadroom contains the precomputed values of one resource in a nodeEvaluationInputs.
type resourceHeadroom struct {
	headroomAtCurrentLoad int64 // the largest estimate that keeps the load within the threshold, or -1 if the load exceeds it
	headroomAtZeroLoad    int64
	freeForScoring        int64 // allocatable minus the load that Score uses
	allocatable           int64
}

// acceptsEstimate reports whether a pod with estimate passes the threshold. An
// estimate above headroomAtZeroLoad exceeds the threshold at any load, so such a pod
// passes if the load without it is within the threshold.
func (c *resourceHeadroom) acceptsEstimate(estimate int64) bool {
	return estimate <= c.headroomAtCurrentLoad || estimate > c.headroomAtZeroLoad && c.headroomAtCurrentLoad >= 0
}

func (inputs *nodeEvaluationInputs) getResourceHeadroom(resourceIndex int) *resourceHeadroom {
	if resourceIndex < firstOtherResourceIndex {
		return &inputs.cpuAndMemoryHeadrooms[resourceIndex]
	}
	return &(*inputs.otherResourceHeadrooms)[resourceIndex-firstOtherResourceIndex]
}

func (s *ledgerSettings) newEvaluationInputs(n *nodeState, category priorityCategory) nodeEvaluationInputs {
	if n.allocatable == nil {
		return nodeEvaluationInputs{}
	}
	inputs := nodeEvaluationInputs{nodeName: n.name, reportExpiryUnixMicros: math.MaxInt64}
	if n.report == nil {
		return inputs
	}
	inputs.reportExpiryUnixMicros = math.MinInt64
	if !n.report.updateTime.IsZero() {
		inputs.reportExpiryUnixMicros = n.report.updateTime.Add(s.reportTTL).UnixMicro()
	}
	categoryThresholds := &n.thresholds[category]
	switch {
	case n.report.isFromHistory:
		inputs.flags = flagSkipsThresholdsWhenExpired
	case !*s.args.FilterExpiredNodeMetrics:
	case *s.args.EnableScheduleWhenNodeMetricsExpired || !categoryThresholds.hasAnyThreshold():
		inputs.flags = flagSkipsThresholdsWhenExpired
	default:
		inputs.flags = flagRejectsWhenExpired
	}
	if n.report.currentUsage == nil {
		return inputs
	}
	inputs.flags |= flagHasNodeUsage
	if categoryThresholds.loadMode.aggregationType != "" {
		inputs.flags |= flagUsesAggregatedUsage
	}
	if len(s.trackedResources) > firstOtherResourceIndex {
		inputs.otherResourceHeadrooms = new(make([]resourceHeadroom, len(s.trackedResources)-firstOtherResourceIndex))
	}
	for r, allocatable := range n.allocatable {
		if r >= firstOtherResourceIndex && categoryThresholds.percentsByResource[r] > 0 {
			inputs.flags |= flagHasOtherResourceThresholds
		}
		*inputs.getResourceHeadroom(r) = resourceHeadroom{
			headroomAtCurrentLoad: computeHeadroom(allocatable, categoryThresholds.percentsByResource[r], s.getLoad(n, categoryThresholds.loadMode, r)),
			headroomAtZeroLoad:    computeHeadroom(allocatable, categoryThresholds.percentsByResource[r], int128.Int{}),
			freeForScoring:        max(0, allocatable-s.getLoad(n, s.scoreLoadModes[category], r).ClampToNonNegativeInt64()),
			allocatable:           allocatable,
		}
	}
	return inputs
}

// computeHeadroom returns the largest amount that can be added to load while its
// percentage of allocatable, rounded to nearest, is at most thresholdPercent. The
// threshold is first exceeded at ceil((2*thresholdPercent+1) * allocatable / 200).
func computeHeadroom(allocatable, thresholdPercent int64, load int128.Int) int64 {
	if allocatable == 0 || thresholdPercent == 0 {
		return math.MaxInt64
	}
	limitInHalfPercents := 2*thresholdPercent + 1
	remaining := int128.Mul(limitInHalfPercents, allocatable/200).Minus(load)
	remaining.Add((limitInHalfPercents*(allocatable%200) + 199) / 200)
	if remaining.ClampToNonNegativeInt64() == 0 {
		return -1
	}
	remaining.Sub(1)
	return remaining.ClampToNonNegativeInt64()
}

package loadaware

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
)

// defaultReportInterval applies to a NodeMetric without reportIntervalSeconds.
const defaultReportInterval = time.Minute

// decodedNodeMetric is a decoded NodeMetric. It is immutable.
type decodedNodeMetric struct {
	updateTime     time.Time
	reportInterval time.Duration
	isFromHistory  bool // built by a History

	currentUsage, systemUsage []int64 // nil if status.nodeMetric is absent
	statistics                []usageStatistic
	usageByPod                map[types.NamespacedName]podUsage
}

type usageStatistic struct {
	aggregationType config.AggregationType
	window          time.Duration
	usage           []int64
}

type podUsage struct {
	usage           []int64
	hasProdPriority bool
}

func (s *ledgerSettings) decodeReport(m *NodeMetric) (*decodedNodeMetric, error) {
	r := &decodedNodeMetric{reportInterval: defaultReportInterval, isFromHistory: m.Annotations[annotationFromHistory] == "true"}
	if policy := m.Spec.CollectPolicy; policy != nil && policy.ReportIntervalSeconds != nil {
		if *policy.ReportIntervalSeconds < 0 {
			return nil, fmt.Errorf("spec.metricCollectPolicy.reportIntervalSeconds: %w, but is %d", resources.ErrNegative, *policy.ReportIntervalSeconds)
		}
		r.reportInterval = secondsToDuration(*policy.ReportIntervalSeconds)
	}
	if m.Status.UpdateTime != nil {
		r.updateTime = m.Status.UpdateTime.Time
	}
	r.usageByPod = make(map[types.NamespacedName]podUsage, len(m.Status.PodsMetric))
	for i := range m.Status.PodsMetric {
		entry := &m.Status.PodsMetric[i]
		if len(entry.PodUsage.Resources) == 0 {
			continue
		}
		usage, err := s.toAmounts(entry.PodUsage.Resources, nil)
		if err != nil {
			return nil, fmt.Errorf("status.podsMetric[%d].podUsage.resources: %w", i, err)
		}
		r.usageByPod[types.NamespacedName{Namespace: entry.Namespace, Name: entry.Name}] = podUsage{usage, entry.Priority == string(resources.PriorityClassProd)}
	}
	if info := m.Status.NodeMetric; info != nil {
		if err := s.decodeNodeUsage(r, info); err != nil {
			return nil, fmt.Errorf("status.nodeMetric.%w", err)
		}
	}
	return r, nil
}

// sumSystemAndPodUsage returns the usage of the system and of all listed pods.
func (r *decodedNodeMetric) sumSystemAndPodUsage() []int64 {
	sum := slices.Clone(r.systemUsage)
	for _, pod := range r.usageByPod {
		for i, amount := range pod.usage {
			sum[i] = checked.SaturatingAdd(sum[i], amount)
		}
	}
	return sum
}

func (s *ledgerSettings) decodeNodeUsage(r *decodedNodeMetric, info *NodeMetricInfo) (err error) {
	r.currentUsage, err = s.toAmounts(info.NodeUsage.Resources, nil)
	if err != nil {
		return fmt.Errorf("nodeUsage.resources: %w", err)
	}
	r.systemUsage, err = s.toAmounts(info.SystemUsage.Resources, nil)
	if err != nil {
		return fmt.Errorf("systemUsage.resources: %w", err)
	}
	// An agent that fails to measure the node reports an empty nodeUsage, which does not mean idle.
	if len(info.NodeUsage.Resources) == 0 {
		r.currentUsage = r.sumSystemAndPodUsage()
	}
	for i, window := range info.AggregatedNodeUsages {
		if window.Duration.Duration < 0 {
			return fmt.Errorf("aggregatedNodeUsages[%d].duration: %w, but is %s", i, resources.ErrNegative, window.Duration.Duration)
		}
		for _, aggregationType := range slices.Sorted(maps.Keys(window.Usage)) {
			quantities := window.Usage[aggregationType].Resources
			if len(quantities) == 0 {
				continue
			}
			// A resource that the statistic omits falls back to current usage, not to zero.
			usage, err := s.toAmounts(quantities, r.currentUsage)
			if err != nil {
				return fmt.Errorf("aggregatedNodeUsages[%d].usage[%q].resources: %w", i, aggregationType, err)
			}
			r.statistics = append(r.statistics, usageStatistic{aggregationType, window.Duration.Duration, usage})
		}
	}
	return nil
}

// getUsage returns mode.aggregationType over the reported window nearest to mode.window,
// preferring the shorter on a tie. If no window has it, it returns current usage.
func (r *decodedNodeMetric) getUsage(mode loadComputationMode) []int64 {
	if mode.window == 0 {
		mode.window = 1<<63 - 1 // selects the longest window
	}
	var best *usageStatistic
	for i := range r.statistics {
		if s := &r.statistics[i]; s.aggregationType == mode.aggregationType && (best == nil || isCloserToTarget(s.window, best.window, mode.window)) {
			best = s
		}
	}
	if best == nil || mode.aggregationType == "" {
		return r.currentUsage
	}
	return best.usage
}

func isCloserToTarget(a, b, target time.Duration) bool {
	fromA, fromB := (a - target).Abs(), (b - target).Abs()
	return fromA < fromB || fromA == fromB && a < b
}

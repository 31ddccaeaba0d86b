package loadaware

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
)

// maxSampledResourcesPerNode bounds the memory that History uses for one node.
const maxSampledResourcesPerNode = 32

// annotationFromHistory is "true" on the reports of a History.
const annotationFromHistory = "kallot/sampled"

// History builds NodeMetric reports from usage samples, for clusters without
// Koordinator's node agent. Samples may arrive in any order and more than once.
//
// Memory use is independent of the sample count. A window has 120 buckets, and the
// samples in one bucket are merged into their maximum, so statistics are exact for
// samples at least 1/120 of the window apart. Only the latest sample of a pod is
// stored, until RemovePod. A node may have up to 32 resources.
type History struct {
	windows []time.Duration

	mu                sync.RWMutex
	seriesByNode      map[string]map[corev1.ResourceName]*sampleSeries
	latestSampleByPod map[types.NamespacedName]usageSample
}

type usageSample struct {
	timestamp time.Time
	usage     resources.List
}

// NewHistory returns an empty history with the given aggregation windows, each at
// least one second long. The default windows are 5, 10 and 30 minutes.
func NewHistory(windows ...time.Duration) (*History, error) {
	if len(windows) == 0 {
		windows = []time.Duration{5 * time.Minute, 10 * time.Minute, 30 * time.Minute}
	}
	windows = slices.Compact(slices.Sorted(slices.Values(windows)))
	if windows[0] < time.Second {
		return nil, fmt.Errorf("window %v is shorter than a second", windows[0])
	}
	return &History{
		windows:           windows,
		seriesByNode:      map[string]map[corev1.ResourceName]*sampleSeries{},
		latestSampleByPod: map[types.NamespacedName]usageSample{},
	}, nil
}

func newUsageSample(timestamp time.Time, usageLists ...corev1.ResourceList) (usageSample, error) {
	if timestamp.IsZero() {
		return usageSample{}, errors.New("timestamp is required")
	}
	total := corev1.ResourceList{}
	for _, usageList := range usageLists {
		if _, err := resources.NewList(usageList); err != nil {
			return usageSample{}, fmt.Errorf("usage: %w", err)
		}
		for name, q := range usageList {
			sum := total[name]
			sum.Add(q)
			total[name] = sum
		}
	}
	usage, err := resources.NewList(total)
	if err != nil {
		return usageSample{}, fmt.Errorf("usage: total %w", err)
	}
	return usageSample{timestamp, usage}, nil
}

// AddNodeSample records the total usage of node at timestamp.
func (h *History) AddNodeSample(node string, timestamp time.Time, usage corev1.ResourceList) error {
	s, err := newUsageSample(timestamp, usage)
	if err != nil {
		return fmt.Errorf("sample of node %q: %w", node, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	nodeSeries := h.seriesByNode[node]
	resourceCount := len(nodeSeries)
	for _, e := range s.usage {
		if nodeSeries[e.Name] == nil {
			resourceCount++
		}
	}
	if resourceCount > maxSampledResourcesPerNode {
		return fmt.Errorf("sample of node %q: usage: more than %d resources: the node would have %d", node, maxSampledResourcesPerNode, resourceCount)
	}
	if nodeSeries == nil && resourceCount > 0 {
		nodeSeries = map[corev1.ResourceName]*sampleSeries{}
		h.seriesByNode[node] = nodeSeries
	}
	for _, e := range s.usage {
		p := samplePoint{timestamp.UnixMicro(), e.Amount}
		if nodeSeries[e.Name] == nil {
			nodeSeries[e.Name] = newSampleSeries(p, len(h.windows))
		}
		nodeSeries[e.Name].addPoint(p, h.windows)
	}
	return nil
}

// AddPodSample records the usage of pod at timestamp. The lists in usage are
// summed, so the caller may pass one for each container.
func (h *History) AddPodSample(pod types.NamespacedName, timestamp time.Time, usage ...corev1.ResourceList) error {
	s, err := newUsageSample(timestamp, usage...)
	if err != nil {
		return fmt.Errorf("sample of pod %q: %w", pod, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(s.usage) > 0 && !timestamp.Before(h.latestSampleByPod[pod].timestamp) {
		h.latestSampleByPod[pod] = s
	}
	return nil
}

// AddNodeMetrics records a sample from the metrics.k8s.io API.
func (h *History) AddNodeMetrics(m *metricsapi.NodeMetrics) error {
	return h.AddNodeSample(m.Name, m.Timestamp.Time, m.Usage)
}

// AddPodMetrics records a sample from the metrics.k8s.io API.
func (h *History) AddPodMetrics(m *metricsapi.PodMetrics) error {
	usage := make([]corev1.ResourceList, len(m.Containers))
	for i := range m.Containers {
		usage[i] = m.Containers[i].Usage
	}
	return h.AddPodSample(types.NamespacedName{Namespace: m.Namespace, Name: m.Name}, m.Timestamp.Time, usage...)
}

// RemoveNode deletes the samples of a node.
func (h *History) RemoveNode(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.seriesByNode, node)
}

// RemovePod deletes the sample of a pod.
func (h *History) RemovePod(pod types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.latestSampleByPod, pod)
}

// NodeMetric returns a report as of the latest sample of node, for
// Ledger.SetNodeMetric, or nil if there is no sample. Pod samples have no node
// name, so pods must list the pods on node. System usage is the node's usage
// minus the usage of pods.
//
// If none of pods has a sample, the running ones are listed with zero usage. The
// ledger then treats them as included in the node's usage, instead of adding
// their estimates indefinitely.
//
// Once the report has expired, the ledger treats the node as unmeasured, regardless of
// its arguments: one outage of metrics-server expires the samples of all nodes.
func (h *History) NodeMetric(node string, pods []*corev1.Pod) *NodeMetric {
	h.mu.RLock()
	defer h.mu.RUnlock()
	nodeSeries := h.seriesByNode[node]
	if nodeSeries == nil {
		return nil
	}
	nodeSampleTime := getLastSampleTime(nodeSeries)
	entries, podTotal := h.buildPodMetrics(pods, nodeSampleTime)
	var currentUsage, systemUsage resources.List
	for _, name := range slices.Sorted(maps.Keys(nodeSeries)) {
		latest := nodeSeries[name].latestPoint
		currentUsage = append(currentUsage, resources.Entry{Name: name, Amount: latest.amount})
		systemUsage = append(systemUsage, resources.Entry{Name: name, Amount: max(0, latest.amount-podTotal[name])})
	}
	return &NodeMetric{
		TypeMeta:   metav1.TypeMeta{APIVersion: SchemeGroupVersion.String(), Kind: "NodeMetric"},
		ObjectMeta: metav1.ObjectMeta{Name: node, Annotations: map[string]string{annotationFromHistory: "true"}},
		Status: NodeMetricStatus{
			UpdateTime: &metav1.Time{Time: nodeSampleTime},
			PodsMetric: entries,
			NodeMetric: &NodeMetricInfo{
				NodeUsage:            ResourceMap{Resources: currentUsage.ToResourceList()},
				SystemUsage:          ResourceMap{Resources: systemUsage.ToResourceList()},
				AggregatedNodeUsages: h.aggregateWindows(nodeSeries, currentUsage),
			},
		},
	}
}

func getLastSampleTime(nodeSeries map[corev1.ResourceName]*sampleSeries) time.Time {
	last := int64(math.MinInt64)
	for _, s := range nodeSeries {
		last = max(last, s.latestPoint.timestampMicros)
	}
	return time.UnixMicro(last).UTC()
}

func (h *History) aggregateWindows(nodeSeries map[corev1.ResourceName]*sampleSeries, sortedResources resources.List) []AggregatedUsage {
	aggregatedUsages := make([]AggregatedUsage, len(h.windows))
	for i, window := range h.windows {
		usageByAggregationType := map[config.AggregationType]resources.List{}
		for _, e := range sortedResources {
			nodeSeries[e.Name].yieldStatistics(i, window, func(aggregationType config.AggregationType, amount int64) {
				usageByAggregationType[aggregationType] = append(usageByAggregationType[aggregationType], resources.Entry{Name: e.Name, Amount: amount})
			})
		}
		aggregatedUsages[i] = AggregatedUsage{Duration: metav1.Duration{Duration: window}, Usage: map[config.AggregationType]ResourceMap{}}
		for aggregationType, list := range usageByAggregationType {
			aggregatedUsages[i].Usage[aggregationType] = ResourceMap{Resources: list.ToResourceList()}
		}
	}
	return aggregatedUsages
}

func (h *History) buildPodMetrics(pods []*corev1.Pod, nodeSampleTime time.Time) (entries []PodMetricInfo, totalPodUsage map[corev1.ResourceName]int64) {
	totalPodUsage = map[corev1.ResourceName]int64{}
	for _, pod := range pods {
		s, ok := h.latestSampleByPod[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}]
		if !ok || !s.isIncludedInNodeSample(pod, nodeSampleTime) {
			continue
		}
		for _, e := range s.usage {
			totalPodUsage[e.Name] = checked.SaturatingAdd(totalPodUsage[e.Name], e.Amount)
		}
		entries = append(entries, newPodMetricInfo(pod, s.usage, resources.GetKoordinatorPriorityClass(pod)))
	}
	if entries != nil {
		return entries, totalPodUsage
	}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning {
			// With an empty priority class, prod usage still includes the pod's estimate.
			entries = append(entries, newPodMetricInfo(pod, resources.List{{Name: corev1.ResourceCPU}}, ""))
		}
	}
	return entries, totalPodUsage
}

// isIncludedInNodeSample reports whether s is the contribution of pod to the node
// sample taken at nodeSampleTime.
func (s usageSample) isIncludedInNodeSample(pod *corev1.Pod, nodeSampleTime time.Time) bool {
	created := pod.CreationTimestamp.Time
	// A sample older than pod belongs to an earlier pod with the same name.
	if s.timestamp.Before(created) || resources.IsPodTerminal(pod) {
		return false
	}
	// The usage of a starting pod after nodeSampleTime is not in the node sample, so
	// it must not be subtracted from the pod's estimate.
	startupCutoff := nodeSampleTime.Add(-defaultReportInterval)
	starting := created.After(startupCutoff) || getConditionTrueTime(pod, corev1.PodScheduled).After(startupCutoff)
	return !starting || !s.timestamp.After(nodeSampleTime)
}

func newPodMetricInfo(pod *corev1.Pod, usage resources.List, class resources.KoordinatorPriorityClass) PodMetricInfo {
	return PodMetricInfo{Namespace: pod.Namespace, Name: pod.Name, Priority: string(class), PodUsage: ResourceMap{Resources: usage.ToResourceList()}}
}

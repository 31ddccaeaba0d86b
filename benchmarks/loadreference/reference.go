// Package loadreference is the reference implementation of load-aware scheduling:
// it recomputes every result from API objects. It is the oracle for package
// loadaware and its baseline in benchmarks. It does not validate input or guard
// against overflow.
package loadreference

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/resource"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/loadaware"
)

type resourceAmounts = map[corev1.ResourceName]int64

// Node is a node with its report, which may be nil, and its pods, each of which
// has a PodScheduled condition.
type Node struct {
	Node   *corev1.Node
	Metric *loadaware.NodeMetric
	Pods   []*corev1.Pod
}

// Evaluator filters and scores nodes for one pod at one time.
type Evaluator struct {
	args              config.LoadAwareSchedulingArgs
	trackedResources  []corev1.ResourceName
	pod               *corev1.Pod
	isProdPod         bool
	estimatedPodUsage resourceAmounts
	now               time.Time
}

// New returns an Evaluator for pod at time now.
func New(args config.LoadAwareSchedulingArgs, pod *corev1.Pod, now time.Time) *Evaluator {
	args.Default()
	if args.Aggregated == nil {
		args.Aggregated = new(config.LoadAwareSchedulingAggregatedArgs)
	}
	names := slices.Clone(args.SupportedResources)
	for _, m := range []resourceAmounts{args.ResourceWeights, args.UsageThresholds, args.ProdUsageThresholds, args.EstimatedScalingFactors, args.Aggregated.UsageThresholds} {
		names = slices.AppendSeq(names, maps.Keys(m))
	}
	slices.Sort(names)
	e := &Evaluator{args: args, trackedResources: slices.Compact(names), pod: pod, isProdPod: resources.GetKoordinatorPriorityClass(pod) == resources.PriorityClassProd, now: now}
	e.estimatedPodUsage = e.estimatePodUsage(pod)
	return e
}

// Filter is loadaware.Ledger.Filter.
func (e *Evaluator) Filter(n Node) loadaware.Reason {
	for _, owner := range e.pod.OwnerReferences {
		if owner.Kind == "DaemonSet" {
			return loadaware.Reason{}
		}
	}
	thresholds, prodOnly, aggregated := e.getThresholds(n.Node)
	if !e.hasPositiveThreshold(thresholds) || n.Metric == nil {
		return loadaware.Reason{}
	}
	if *e.args.FilterExpiredNodeMetrics && e.isExpired(n.Metric) {
		if *e.args.EnableScheduleWhenNodeMetricsExpired {
			return loadaware.Reason{}
		}
		return loadaware.Reason{Code: loadaware.MetricExpired}
	}
	if n.Metric.Status.NodeMetric == nil {
		return loadaware.Reason{}
	}
	code := loadaware.UsageExceeded
	if aggregated.UsageAggregationType != "" {
		code = loadaware.AggregatedUsageExceeded
	}
	used, allocatable := e.getLoadWithPod(n, prodOnly, aggregated.UsageAggregationType, aggregated.UsageAggregatedDuration.Duration), getAllocatableBeforeOvercommit(n.Node)
	for _, name := range e.trackedResources {
		exceedsThreshold := func(amount int64) bool {
			return thresholds[name] > 0 && allocatable[name] > 0 && (200*amount+allocatable[name])/(2*allocatable[name]) > thresholds[name]
		}
		if exceedsThreshold(e.estimatedPodUsage[name]) {
			used[name] -= e.estimatedPodUsage[name]
		}
		if exceedsThreshold(used[name]) {
			return loadaware.Reason{Code: code, Resource: name}
		}
	}
	return loadaware.Reason{}
}

// Score is loadaware.Ledger.Score.
func (e *Evaluator) Score(n Node) int64 {
	if n.Metric == nil || n.Metric.Status.NodeMetric == nil || e.isExpired(n.Metric) {
		return 0
	}
	a := e.args.Aggregated
	used, allocatable := e.getLoadWithPod(n, e.isProdPod && *e.args.ScoreAccordingProdUsage, a.ScoreAggregationType, a.ScoreAggregatedDuration.Duration), getAllocatableBeforeOvercommit(n.Node)
	weightedScoreSum, weightSum := int64(0), e.args.DominantResourceWeight
	var scores []int64
	for _, name := range e.trackedResources {
		weightSum += e.args.ResourceWeights[name]
		if allocatable[name] > 0 {
			score := max(0, allocatable[name]-used[name]) * 100 / allocatable[name]
			weightedScoreSum += score * e.args.ResourceWeights[name]
			scores = append(scores, score)
		}
	}
	if scores == nil {
		return 0
	}
	return (weightedScoreSum + e.args.DominantResourceWeight*slices.Min(scores)) / weightSum
}

func (e *Evaluator) getThresholds(node *corev1.Node) (_ resourceAmounts, prodOnly bool, aggregated config.LoadAwareSchedulingAggregatedArgs) {
	var custom struct {
		UsageThresholds, ProdUsageThresholds resourceAmounts
		AggregatedUsage                      config.LoadAwareSchedulingAggregatedArgs
	}
	_ = json.Unmarshal([]byte(node.Annotations[loadaware.AnnotationThresholds]), &custom)
	selectThresholds := func(custom, defaultThresholds resourceAmounts) resourceAmounts {
		if len(custom) > 0 {
			return custom
		}
		return defaultThresholds
	}
	if prod := selectThresholds(custom.ProdUsageThresholds, e.args.ProdUsageThresholds); e.isProdPod && e.hasPositiveThreshold(prod) {
		return prod, true, aggregated
	}
	for _, a := range []config.LoadAwareSchedulingAggregatedArgs{custom.AggregatedUsage, *e.args.Aggregated} {
		if len(a.UsageThresholds) > 0 && a.UsageAggregationType != "" {
			return a.UsageThresholds, false, a
		}
	}
	return selectThresholds(custom.UsageThresholds, e.args.UsageThresholds), false, aggregated
}

func (e *Evaluator) hasPositiveThreshold(thresholds resourceAmounts) bool {
	return slices.ContainsFunc(e.trackedResources, func(name corev1.ResourceName) bool { return thresholds[name] > 0 })
}

func (e *Evaluator) isExpired(m *loadaware.NodeMetric) bool {
	return m.Status.UpdateTime == nil || e.now.Sub(m.Status.UpdateTime.Time).Seconds() >= float64(*e.args.NodeMetricExpirationSeconds)
}

// getLoadWithPod returns the load of a node with the incoming pod on it.
func (e *Evaluator) getLoadWithPod(n Node, prodOnly bool, aggregationType config.AggregationType, window time.Duration) resourceAmounts {
	info := n.Metric.Status.NodeMetric
	used := resourceAmounts{}
	if !prodOnly {
		used = getCurrentUsage(&n.Metric.Status)
		maps.Copy(used, toAmounts(getNearestWindowUsage(info, aggregationType, window)))
	} else if e.args.ProdUsageIncludeSys {
		used = toAmounts(info.SystemUsage.Resources)
	}
	for _, pod := range n.Pods {
		var podMetric loadaware.PodMetricInfo
		for _, metric := range n.Metric.Status.PodsMetric {
			if metric.Namespace == pod.Namespace && metric.Name == pod.Name && len(metric.PodUsage.Resources) > 0 {
				podMetric = metric
			}
		}
		estimate, usage := e.estimatePodUsage(pod), toAmounts(podMetric.PodUsage.Resources)
		usesEstimate := len(usage) == 0 || e.needsEstimate(pod, n.Metric)
		for _, name := range e.trackedResources {
			var estimateAboveUsage int64
			if usesEstimate {
				estimateAboveUsage = max(0, estimate[name]-usage[name])
			}
			switch {
			case !prodOnly:
				used[name] += estimateAboveUsage
			case resources.GetKoordinatorPriorityClass(pod) != resources.PriorityClassProd:
			case podMetric.Priority == "koord-prod":
				used[name] += usage[name] + estimateAboveUsage
			default:
				used[name] += estimate[name]
			}
		}
	}
	for name, amount := range e.estimatedPodUsage {
		used[name] += amount
	}
	return used
}

func getCurrentUsage(status *loadaware.NodeMetricStatus) resourceAmounts {
	if measured := status.NodeMetric.NodeUsage.Resources; len(measured) > 0 {
		return toAmounts(measured)
	}
	sum := toAmounts(status.NodeMetric.SystemUsage.Resources)
	for _, entry := range status.PodsMetric {
		for name, amount := range toAmounts(entry.PodUsage.Resources) {
			sum[name] += amount
		}
	}
	return sum
}

func getNearestWindowUsage(info *loadaware.NodeMetricInfo, aggregationType config.AggregationType, window time.Duration) corev1.ResourceList {
	if window == 0 {
		window = 1000 * time.Hour
	}
	windows := slices.DeleteFunc(slices.Clone(info.AggregatedNodeUsages), func(w loadaware.AggregatedUsage) bool {
		return len(w.Usage[aggregationType].Resources) == 0
	})
	if len(windows) == 0 {
		return nil
	}
	slices.SortFunc(windows, func(a, b loadaware.AggregatedUsage) int { return int(a.Duration.Duration - b.Duration.Duration) })
	return slices.MinFunc(windows, func(a, b loadaware.AggregatedUsage) int {
		return int((a.Duration.Duration - window).Abs() - (b.Duration.Duration - window).Abs())
	}).Usage[aggregationType].Resources
}

func (e *Evaluator) needsEstimate(pod *corev1.Pod, m *loadaware.NodeMetric) bool {
	if m.Status.UpdateTime == nil {
		return true
	}
	transitionTimeByCondition := map[corev1.PodConditionType]int64{}
	for _, c := range pod.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			transitionTimeByCondition[c.Type] = c.LastTransitionTime.Unix()
		}
	}
	reportIntervalSeconds, estimationEndTime := int64(60), int64(0)
	if p := m.Spec.CollectPolicy; p != nil && p.ReportIntervalSeconds != nil {
		reportIntervalSeconds = *p.ReportIntervalSeconds
	}
	if s := e.getEstimationPeriodSeconds(pod, loadaware.AnnotationAfterInitialized, e.args.EstimatedSecondsAfterInitialized); s > 0 && transitionTimeByCondition[corev1.PodInitialized] > 0 {
		estimationEndTime = transitionTimeByCondition[corev1.PodInitialized] + s
	} else if s := e.getEstimationPeriodSeconds(pod, loadaware.AnnotationAfterScheduled, e.args.EstimatedSecondsAfterPodScheduled); s > 0 {
		estimationEndTime = transitionTimeByCondition[corev1.PodScheduled] + s
	}
	return transitionTimeByCondition[corev1.PodScheduled] > m.Status.UpdateTime.Unix()-reportIntervalSeconds || estimationEndTime > m.Status.UpdateTime.Unix()
}

func (e *Evaluator) getEstimationPeriodSeconds(pod *corev1.Pod, annotation string, defaultSeconds *int64) int64 {
	if n, err := strconv.Atoi(pod.Annotations[annotation]); e.args.AllowCustomizeEstimation && err == nil && n >= 0 {
		return int64(n)
	}
	if defaultSeconds == nil {
		return 0
	}
	return *defaultSeconds
}

func (e *Evaluator) estimatePodUsage(pod *corev1.Pod) resourceAmounts {
	factors := maps.Clone(e.args.EstimatedScalingFactors)
	if e.args.AllowCustomizeEstimation {
		_ = json.Unmarshal([]byte(pod.Annotations[loadaware.AnnotationScalingFactors]), &factors)
	}
	requests := toAmounts(helpers.PodRequests(pod, helpers.PodResourcesOptions{}))
	limits := sumLimits(pod)
	prefix := map[resources.KoordinatorPriorityClass]corev1.ResourceName{resources.PriorityClassBatch: "kubernetes.io/batch-", resources.PriorityClassMid: "kubernetes.io/mid-"}[resources.GetKoordinatorPriorityClass(pod)]
	estimate := resourceAmounts{}
	for name, factor := range factors {
		request, limit := requests[prefix+name], limits[prefix+name]
		if request+limit == 0 {
			request, limit = requests[name], limits[name]
		}
		estimate[name] = (max(request, limit)*factor + 50) / 100
		if request+limit == 0 {
			estimate[name] = resourceAmounts{corev1.ResourceCPU: 250, corev1.ResourceMemory: 200 << 20}[name]
		} else if limit >= request {
			estimate[name] = min(estimate[name], limit)
		}
	}
	return estimate
}

// sumLimits sums the limits of pod by passing them to PodRequests as requests.
func sumLimits(pod *corev1.Pod) resourceAmounts {
	pod = pod.DeepCopy()
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Resources.Requests = containers[i].Resources.Limits
		}
	}
	return toAmounts(helpers.PodRequests(pod, helpers.PodResourcesOptions{}))
}

func getAllocatableBeforeOvercommit(node *corev1.Node) resourceAmounts {
	var raw corev1.ResourceList
	_ = json.Unmarshal([]byte(node.Annotations[loadaware.AnnotationRawAllocatable]), &raw)
	allocatable := toAmounts(node.Status.Allocatable)
	maps.Copy(allocatable, toAmounts(raw))
	return allocatable
}

func toAmounts(list corev1.ResourceList) resourceAmounts {
	result := resourceAmounts{}
	for name, q := range list {
		result[name] = q.Value()
		if name == corev1.ResourceCPU {
			result[name] = q.MilliValue()
		}
	}
	return result
}

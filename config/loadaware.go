package config

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// AggregationType is a statistic of usage over a window of time.
type AggregationType string

// The statistics: the mean and four percentiles.
const (
	AggregationAvg AggregationType = "avg"
	AggregationP50 AggregationType = "p50"
	AggregationP90 AggregationType = "p90"
	AggregationP95 AggregationType = "p95"
	AggregationP99 AggregationType = "p99"
)

// DefaultEstimator names the built-in estimator of package loadaware.
const DefaultEstimator = "defaultEstimator"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// LoadAwareSchedulingArgs are the options of package loadaware.
type LoadAwareSchedulingArgs struct {
	metav1.TypeMeta `json:",inline"`

	// FilterExpiredNodeMetrics makes Filter check the age of a report. When
	// false, thresholds apply to a report of any age. The default is true.
	FilterExpiredNodeMetrics *bool `json:"filterExpiredNodeMetrics,omitempty"`
	// NodeMetricExpirationSeconds is the age at which a report expires. The
	// default is 180.
	NodeMetricExpirationSeconds *int64 `json:"nodeMetricExpirationSeconds,omitempty"`
	// EnableScheduleWhenNodeMetricsExpired passes a node whose report has
	// expired, without checking thresholds, instead of rejecting it. The default is false.
	EnableScheduleWhenNodeMetricsExpired *bool `json:"enableScheduleWhenNodeMetricsExpired,omitempty"`

	// ResourceWeights are the weights of the score, from 1 to 100. Each resource
	// needs a scaling factor. If there is no weight at all, not even a dominant
	// one, cpu and memory get 1.
	ResourceWeights map[corev1.ResourceName]int64 `json:"resourceWeights,omitempty"`
	// DominantResourceWeight is the weight of the most utilized resource, from 0 to 100.
	DominantResourceWeight int64 `json:"dominantResourceWeight,omitempty"`

	// UsageThresholds are upper bounds on a node's usage, in percent; 0 disables a
	// threshold. An empty map means cpu 65 and memory 95, so to disable the filter
	// set both to 0.
	UsageThresholds map[corev1.ResourceName]int64 `json:"usageThresholds,omitempty"`
	// ProdUsageThresholds are upper bounds on the usage of prod pods alone. For a
	// prod pod they replace all other thresholds.
	ProdUsageThresholds map[corev1.ResourceName]int64 `json:"prodUsageThresholds,omitempty"`
	// ProdUsageIncludeSys counts system usage as prod usage.
	ProdUsageIncludeSys bool `json:"prodUsageIncludeSys,omitempty"`
	// ScoreAccordingProdUsage scores a prod pod on prod usage. The default is false.
	ScoreAccordingProdUsage *bool `json:"scoreAccordingProdUsage,omitempty"`

	// Estimator names the estimator that predicts the usage of a pod. The default is
	// DefaultEstimator.
	Estimator string `json:"estimator,omitempty"`
	// EstimatedScalingFactors are the percentages of its request or limit that a
	// pod is expected to use, from 1 to 100. Unless given, cpu is 85 and memory 70.
	EstimatedScalingFactors map[corev1.ResourceName]int64 `json:"estimatedScalingFactors,omitempty"`
	// EstimatedSecondsAfterPodScheduled keeps a pod at its estimate or more for
	// this long after it is scheduled.
	EstimatedSecondsAfterPodScheduled *int64 `json:"estimatedSecondsAfterPodScheduled,omitempty"`
	// EstimatedSecondsAfterInitialized is the same period, measured from its Initialized condition.
	EstimatedSecondsAfterInitialized *int64 `json:"estimatedSecondsAfterInitialized,omitempty"`
	// AllowCustomizeEstimation lets pod annotations override the three fields above.
	AllowCustomizeEstimation bool `json:"allowCustomizeEstimation,omitempty"`

	// SupportedResources are further resources to track, so that the thresholds
	// in node annotations can name them.
	SupportedResources []corev1.ResourceName `json:"supportedResources,omitempty"`
	// Aggregated replaces current usage by a statistic over a window.
	Aggregated *LoadAwareSchedulingAggregatedArgs `json:"aggregated,omitempty"`
}

// LoadAwareSchedulingAggregatedArgs select a statistic for Filter and,
// independently, one for Score.
type LoadAwareSchedulingAggregatedArgs struct {
	// UsageThresholds are upper bounds on the statistic, in percent. Together with a
	// UsageAggregationType they replace the thresholds on current usage.
	UsageThresholds map[corev1.ResourceName]int64 `json:"usageThresholds,omitempty"`
	// UsageAggregationType is the statistic for Filter.
	UsageAggregationType AggregationType `json:"usageAggregationType,omitempty"`
	// UsageAggregatedDuration is its window. 0 means the longest one reported.
	UsageAggregatedDuration metav1.Duration `json:"usageAggregatedDuration,omitzero"`
	// ScoreAggregationType is the statistic for Score.
	ScoreAggregationType AggregationType `json:"scoreAggregationType,omitempty"`
	// ScoreAggregatedDuration is its window. 0 means the longest one reported.
	ScoreAggregatedDuration metav1.Duration `json:"scoreAggregatedDuration,omitzero"`
}

// Default fills the unset fields.
func (a *LoadAwareSchedulingArgs) Default() {
	setDefault(&a.FilterExpiredNodeMetrics, true)
	setDefault(&a.NodeMetricExpirationSeconds, 180)
	setDefault(&a.EnableScheduleWhenNodeMetricsExpired, false)
	setDefault(&a.ScoreAccordingProdUsage, false)
	if len(a.ResourceWeights) == 0 && a.DominantResourceWeight == 0 {
		a.ResourceWeights = newCPUAndMemoryMap(1, 1)
	}
	if len(a.UsageThresholds) == 0 {
		a.UsageThresholds = newCPUAndMemoryMap(65, 95)
	}
	a.Estimator = cmp.Or(a.Estimator, DefaultEstimator)
	a.EstimatedScalingFactors = a.getScalingFactorsWithDefaults()
}

func (a *LoadAwareSchedulingArgs) getScalingFactorsWithDefaults() map[corev1.ResourceName]int64 {
	factors := newCPUAndMemoryMap(85, 70)
	maps.Copy(factors, a.EstimatedScalingFactors)
	return factors
}

func newCPUAndMemoryMap(cpu, memory int64) map[corev1.ResourceName]int64 {
	return map[corev1.ResourceName]int64{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory}
}

// Validate reports every invalid field. The only valid estimator is DefaultEstimator.
func (a *LoadAwareSchedulingArgs) Validate() error { return a.ValidateWithEstimators() }

// ValidateWithEstimators is Validate for a program that also registers the estimators in estimatorNames.
func (a *LoadAwareSchedulingArgs) ValidateWithEstimators(estimatorNames ...string) error {
	var errs validationErrors
	validateRange(&errs, field.NewPath("nodeMetricExpirationSeconds"), a.NodeMetricExpirationSeconds, 1, maxDurationSeconds)
	errs.validatePercentages(field.NewPath("resourceWeights"), a.ResourceWeights, 1)
	validateRange(&errs, field.NewPath("dominantResourceWeight"), &a.DominantResourceWeight, 0, 100)
	errs.validatePercentages(field.NewPath("usageThresholds"), a.UsageThresholds, 0)
	errs.validatePercentages(field.NewPath("prodUsageThresholds"), a.ProdUsageThresholds, 0)
	validateOneOf(&errs, field.NewPath("estimator"), cmp.Or(a.Estimator, DefaultEstimator), append([]string{DefaultEstimator}, estimatorNames...)...)
	path, factors := field.NewPath("estimatedScalingFactors"), a.getScalingFactorsWithDefaults()
	errs.validatePercentages(path, factors, 1)
	for _, name := range slices.Sorted(maps.Keys(a.ResourceWeights)) {
		if _, ok := factors[name]; !ok {
			errs.addError(field.Required(path.Key(string(name)), "a resource with a weight needs a scaling factor"))
		}
	}
	validateRange(&errs, field.NewPath("estimatedSecondsAfterPodScheduled"), a.EstimatedSecondsAfterPodScheduled, 0, maxDurationSeconds)
	validateRange(&errs, field.NewPath("estimatedSecondsAfterInitialized"), a.EstimatedSecondsAfterInitialized, 0, maxDurationSeconds)
	if aggregated := a.Aggregated; aggregated != nil {
		path := field.NewPath("aggregated")
		errs.validatePercentages(path.Child("usageThresholds"), aggregated.UsageThresholds, 0)
		errs.validateAggregationType(path.Child("usageAggregationType"), aggregated.UsageAggregationType)
		errs.validateNonNegativeDuration(path.Child("usageAggregatedDuration"), &aggregated.UsageAggregatedDuration)
		errs.validateAggregationType(path.Child("scoreAggregationType"), aggregated.ScoreAggregationType)
		errs.validateNonNegativeDuration(path.Child("scoreAggregatedDuration"), &aggregated.ScoreAggregatedDuration)
	}
	return errs.toError("LoadAwareSchedulingArgs")
}

func (errs *validationErrors) validateAggregationType(path *field.Path, t AggregationType) {
	if t != "" {
		validateOneOf(errs, path, t, AggregationAvg, AggregationP50, AggregationP90, AggregationP95, AggregationP99)
	}
}

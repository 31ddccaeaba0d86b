package loadaware

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
)

// The pod annotations that apply if AllowCustomizeEstimation is set. A malformed
// or negative value is ignored.
const (
	// AnnotationScalingFactors is a JSON map of percentages that override
	// EstimatedScalingFactors key by key. They may exceed 100.
	AnnotationScalingFactors = "scheduling.koordinator.sh/load-estimated-scaling-factors"
	// AnnotationAfterScheduled overrides EstimatedSecondsAfterPodScheduled.
	AnnotationAfterScheduled = "scheduling.koordinator.sh/load-estimated-seconds-after-pod-scheduled"
	// AnnotationAfterInitialized overrides EstimatedSecondsAfterInitialized.
	AnnotationAfterInitialized = "scheduling.koordinator.sh/load-estimated-seconds-after-initialized"
)

// An Estimator predicts the usage of a pod that has not been measured.
type Estimator interface {
	// EstimatePod returns non-negative amounts: millicores for cpu, and the base
	// unit for anything else. It must be safe for concurrent use, and return the
	// same result for the same pod.
	EstimatePod(pod *corev1.Pod) (map[corev1.ResourceName]int64, error)
}

// The estimated usage of a pod with no request or limit for the resource.
const (
	defaultEstimatedMilliCPU    = 250
	defaultEstimatedMemoryBytes = 200 << 20
)

// NewDefaultEstimator returns the estimator named config.DefaultEstimator, which
// custom estimators can wrap. It scales the larger of a pod's request and limit by
// args.EstimatedScalingFactors. A pod with neither is estimated at 250m and 200Mi.
func NewDefaultEstimator(args config.LoadAwareSchedulingArgs) Estimator {
	args.Default()
	return &defaultEstimator{args.EstimatedScalingFactors, args.AllowCustomizeEstimation}
}

type defaultEstimator struct {
	scalingFactors      map[corev1.ResourceName]int64
	allowsCustomFactors bool
}

func (d *defaultEstimator) EstimatePod(pod *corev1.Pod) (map[corev1.ResourceName]int64, error) {
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	limits, err := resources.GetPodLimits(pod)
	if err != nil {
		return nil, err
	}
	class := resources.GetKoordinatorPriorityClass(pod)
	estimates := d.getScalingFactors(pod)
	for name, factor := range estimates {
		requestedName := getResourceNameForClass(name, class)
		if requests.Get(requestedName) == 0 && limits.Get(requestedName) == 0 {
			requestedName = name
		}
		estimates[name] = estimateUsage(name, requests.Get(requestedName), limits.Get(requestedName), factor)
	}
	return estimates, nil
}

// getScalingFactors returns the factors for pod in a new map, which the caller may modify.
func (d *defaultEstimator) getScalingFactors(pod *corev1.Pod) map[corev1.ResourceName]int64 {
	factors := maps.Clone(d.scalingFactors)
	if d.allowsCustomFactors {
		custom, _ := decodeAnnotation[map[corev1.ResourceName]int64](pod.Annotations, AnnotationScalingFactors)
		for name, factor := range custom {
			if factor >= 0 {
				factors[name] = factor
			}
		}
	}
	return factors
}

// getResourceNameForClass returns the name under which pods of class request the
// resource name. batch-cpu and mid-cpu are in millicores, so amounts need no conversion.
func getResourceNameForClass(name corev1.ResourceName, class resources.KoordinatorPriorityClass) corev1.ResourceName {
	switch {
	case name != corev1.ResourceCPU && name != corev1.ResourceMemory:
	case class == resources.PriorityClassBatch:
		return "kubernetes.io/batch-" + name
	case class == resources.PriorityClassMid:
		return "kubernetes.io/mid-" + name
	}
	return name
}

func estimateUsage(name corev1.ResourceName, request, limit, scalingPercent int64) int64 {
	maxOfRequestAndLimit := max(request, limit)
	switch {
	case maxOfRequestAndLimit > 0:
	case name == corev1.ResourceCPU:
		return defaultEstimatedMilliCPU
	case name == corev1.ResourceMemory:
		return defaultEstimatedMemoryBytes
	}
	amount, remainder, _ := checked.MulDivNonNegative(maxOfRequestAndLimit, scalingPercent, 100)
	amount = checked.SaturatingAdd(amount, remainder/50)
	// A limit below the request covers only some containers, so it is not an upper bound.
	if limit >= request {
		return min(amount, limit)
	}
	return amount
}

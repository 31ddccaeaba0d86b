package loadaware

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
)

// The node annotations that the ledger reads. A malformed value is ignored.
const (
	// AnnotationThresholds is a JSON object whose usageThresholds,
	// prodUsageThresholds and aggregatedUsage each replace the entire option.
	AnnotationThresholds = "scheduling.koordinator.sh/usage-thresholds"
	// AnnotationRawAllocatable is a JSON resource list with the unscaled allocatable of an
	// overcommitted node. It overrides status.allocatable key by key.
	AnnotationRawAllocatable = "node.koordinator.sh/raw-allocatable"
)

// originalAllocatableAnnotations are the keys under which package overcommit stores
// the unscaled allocatable.
var originalAllocatableAnnotations = [...]string{
	cpuIndex:    "katalyst.kubewharf.io/original_allocatable_cpu",
	memoryIndex: "katalyst.kubewharf.io/original_allocatable_memory",
}

// loadComputationMode selects how the load of a node is computed. The zero value is current usage.
type loadComputationMode struct {
	prodOnly        bool
	aggregationType config.AggregationType
	window          time.Duration
}

// thresholdSet contains thresholds, in percent by resource index, on one loadComputationMode.
type thresholdSet struct {
	loadMode           loadComputationMode
	percentsByResource []int64
}

func (c *thresholdSet) hasAnyThreshold() bool { return slices.Max(c.percentsByResource) > 0 }

// thresholdsByPriorityCategory contains the thresholdSet that applies to each priority category.
type thresholdsByPriorityCategory [priorityCategoryCount]thresholdSet

// thresholdOverrides is the value of AnnotationThresholds.
type thresholdOverrides struct {
	UsageThresholds     map[corev1.ResourceName]int64            `json:"usageThresholds"`
	ProdUsageThresholds map[corev1.ResourceName]int64            `json:"prodUsageThresholds"`
	Aggregated          config.LoadAwareSchedulingAggregatedArgs `json:"aggregatedUsage"`
}

func (o *thresholdOverrides) isValid() bool {
	// A threshold may exceed 100, because usage may exceed allocatable.
	const maxThreshold = 1 << 32
	for _, thresholds := range []map[corev1.ResourceName]int64{o.UsageThresholds, o.ProdUsageThresholds, o.Aggregated.UsageThresholds} {
		for _, threshold := range thresholds {
			if threshold < 0 || threshold > maxThreshold {
				return false
			}
		}
	}
	return o.Aggregated.UsageAggregatedDuration.Duration >= 0
}

func (s *ledgerSettings) newThresholdsByPriorityCategory(o thresholdOverrides) thresholdsByPriorityCategory {
	if len(o.UsageThresholds) == 0 {
		o.UsageThresholds = s.args.UsageThresholds
	}
	if len(o.ProdUsageThresholds) == 0 {
		o.ProdUsageThresholds = s.args.ProdUsageThresholds
	}
	generalThresholds := thresholdSet{percentsByResource: s.toValuesByResourceIndex(o.UsageThresholds)}
	for _, a := range []*config.LoadAwareSchedulingAggregatedArgs{&o.Aggregated, s.args.Aggregated} {
		if len(a.UsageThresholds) > 0 && a.UsageAggregationType != "" {
			generalThresholds = thresholdSet{loadComputationMode{aggregationType: a.UsageAggregationType, window: a.UsageAggregatedDuration.Duration}, s.toValuesByResourceIndex(a.UsageThresholds)}
			break
		}
	}
	if prodThresholds := (thresholdSet{loadComputationMode{prodOnly: true}, s.toValuesByResourceIndex(o.ProdUsageThresholds)}); prodThresholds.hasAnyThreshold() {
		return thresholdsByPriorityCategory{nonProdPod: generalThresholds, prodPod: prodThresholds}
	}
	return thresholdsByPriorityCategory{generalThresholds, generalThresholds}
}

func (s *ledgerSettings) getNodeThresholds(node *corev1.Node) *thresholdsByPriorityCategory {
	if o, ok := decodeAnnotation[thresholdOverrides](node.Annotations, AnnotationThresholds); ok && o.isValid() {
		return new(s.newThresholdsByPriorityCategory(o))
	}
	return &s.defaultThresholds
}

// getAllocatableBeforeOvercommit returns the allocatable of node before overcommit scaling,
// because usage is measured against the physical capacity.
func (s *ledgerSettings) getAllocatableBeforeOvercommit(node *corev1.Node) ([]int64, error) {
	quantities, err := resources.GetUnreservedAllocatable(node)
	if err != nil {
		return nil, err
	}
	allocatable, err := s.toAmounts(quantities, nil)
	if err != nil {
		return nil, fmt.Errorf("status.allocatable: %w", err)
	}
	for r, key := range originalAllocatableAnnotations {
		if amount, ok := parseAmount(s.trackedResources[r], node.Annotations[key]); ok {
			allocatable[r] = min(allocatable[r], amount)
		}
	}
	raw, _ := decodeAnnotation[map[corev1.ResourceName]json.RawMessage](node.Annotations, AnnotationRawAllocatable)
	overridden := slices.Clone(allocatable)
	for r, name := range s.trackedResources {
		if text, ok := raw[name]; ok {
			overridden[r], ok = parseAmount(name, strings.Trim(string(text), `" `))
			if !ok {
				return allocatable, nil
			}
		}
	}
	return overridden, nil
}

func parseAmount(name corev1.ResourceName, text string) (int64, bool) {
	q, err := resources.ParseLengthLimitedQuantity(text)
	if err != nil {
		return 0, false
	}
	amount, err := resources.ToAmount(name, q)
	return amount, err == nil
}

// decodeAnnotation decodes the JSON in annotations[key]. ok is false if it is
// absent or malformed.
func decodeAnnotation[T any](annotations map[string]string, key string) (result T, ok bool) {
	text, ok := annotations[key]
	if !ok {
		return result, false
	}
	var value T
	if json.Unmarshal([]byte(text), &value) != nil {
		return result, false
	}
	return value, true
}

package loadaware

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
)

// Slices of amounts are indexed like ledgerSettings.trackedResources, which starts
// with cpu and memory.
const (
	cpuIndex = iota
	memoryIndex
	firstOtherResourceIndex
)

// priorityCategory selects the thresholds and the load that apply to an incoming pod.
type priorityCategory uint8

const (
	nonProdPod priorityCategory = iota
	prodPod
	priorityCategoryCount
)

// ledgerSettings is the decoded form of the arguments. It is immutable.
type ledgerSettings struct {
	args      *config.LoadAwareSchedulingArgs
	estimator Estimator

	trackedResources           []corev1.ResourceName
	resourceIndexesInNameOrder []int // the indexes of trackedResources, in name order

	weights     []int64
	totalWeight int64 // includes DominantResourceWeight

	defaultThresholds thresholdsByPriorityCategory
	scoreLoadModes    [priorityCategoryCount]loadComputationMode
	reportTTL         time.Duration
}

// An Option configures what LoadAwareSchedulingArgs cannot express.
type Option func(*estimatorRegistry)

type estimatorRegistry struct{ estimatorsByName map[string]Estimator }

// WithEstimator registers estimator under name, so that the Estimator argument can
// select it.
func WithEstimator(name string, estimator Estimator) Option {
	return func(r *estimatorRegistry) { r.estimatorsByName[name] = estimator }
}

func newLedgerSettings(inputArgs config.LoadAwareSchedulingArgs, options []Option) (*ledgerSettings, error) {
	args := inputArgs.DeepCopy()
	args.Default()
	r := estimatorRegistry{map[string]Estimator{}}
	for _, option := range options {
		option(&r)
	}
	if err := args.ValidateWithEstimators(slices.Sorted(maps.Keys(r.estimatorsByName))...); err != nil {
		return nil, err
	}
	if args.Aggregated == nil {
		args.Aggregated = new(config.LoadAwareSchedulingAggregatedArgs)
	}
	s := &ledgerSettings{args: args, reportTTL: secondsToDuration(*args.NodeMetricExpirationSeconds)}
	s.estimator = r.estimatorsByName[args.Estimator]
	if s.estimator == nil {
		s.estimator = NewDefaultEstimator(*args)
	}
	s.initTrackedResources()
	s.weights, s.totalWeight = s.toValuesByResourceIndex(args.ResourceWeights), args.DominantResourceWeight
	for _, weight := range s.weights {
		s.totalWeight += weight
	}
	s.defaultThresholds = s.newThresholdsByPriorityCategory(thresholdOverrides{})
	scoreLoadMode := loadComputationMode{aggregationType: args.Aggregated.ScoreAggregationType, window: args.Aggregated.ScoreAggregatedDuration.Duration}
	s.scoreLoadModes = [priorityCategoryCount]loadComputationMode{scoreLoadMode, scoreLoadMode}
	if *args.ScoreAccordingProdUsage {
		s.scoreLoadModes[prodPod] = loadComputationMode{prodOnly: true}
	}
	return s, nil
}

func (s *ledgerSettings) initTrackedResources() {
	a := s.args
	others := slices.Clone(a.SupportedResources)
	for _, values := range []map[corev1.ResourceName]int64{
		a.ResourceWeights, a.UsageThresholds, a.ProdUsageThresholds, a.EstimatedScalingFactors, a.Aggregated.UsageThresholds,
	} {
		others = slices.AppendSeq(others, maps.Keys(values))
	}
	slices.Sort(others)
	s.trackedResources = []corev1.ResourceName{cpuIndex: corev1.ResourceCPU, memoryIndex: corev1.ResourceMemory}
	for _, name := range slices.Compact(others) {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			s.trackedResources = append(s.trackedResources, name)
		}
	}
	for r := range s.trackedResources {
		s.resourceIndexesInNameOrder = append(s.resourceIndexesInNameOrder, r)
	}
	slices.SortFunc(s.resourceIndexesInNameOrder, func(a, b int) int { return cmp.Compare(s.trackedResources[a], s.trackedResources[b]) })
}

// toValuesByResourceIndex returns the values of the tracked resources by resource index.
func (s *ledgerSettings) toValuesByResourceIndex(values map[corev1.ResourceName]int64) []int64 {
	amounts := make([]int64, len(s.trackedResources))
	for r, name := range s.trackedResources {
		amounts[r] = values[name]
	}
	return amounts
}

// toAmounts converts the tracked resources in quantities. A missing resource takes
// its amount from fallback, which may be nil.
func (s *ledgerSettings) toAmounts(quantities corev1.ResourceList, fallback []int64) ([]int64, error) {
	amounts := make([]int64, len(s.trackedResources))
	copy(amounts, fallback)
	for r, name := range s.trackedResources {
		if q, ok := quantities[name]; ok {
			var err error
			amounts[r], err = resources.ToAmount(name, q)
			if err != nil {
				return nil, fmt.Errorf("%q %w", name, err)
			}
		}
	}
	return amounts, nil
}

// maxDurationSeconds is the largest number of seconds that fits in a time.Duration.
const maxDurationSeconds = int64(1<<63-1) / int64(time.Second)

func secondsToDuration(n int64) time.Duration {
	return time.Duration(min(n, maxDurationSeconds)) * time.Second
}

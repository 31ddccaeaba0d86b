package allocator

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/dracompat"
)

// A poolSummarizer supplies the summary of a pool of which a node has only some slices.
type poolSummarizer interface {
	getPoolSummary(id poolID) *poolSummary
}

// A poolSummary describes the newest generation of a pool. A pool may span
// thousands of nodes, and the summary saves each from reading all of its slices.
type poolSummary struct {
	generation             int64
	newestGenerationSlices []*dracompat.Slice

	finalizationOnce sync.Once
	// slicesWithDistinctSliceCounts has one slice, and a second if any has another resourceSliceCount.
	slicesWithDistinctSliceCounts []*dracompat.Slice
	// slicesUsingCounters has the slices that have or consume counters.
	slicesUsingCounters []*dracompat.Slice
}

// addSliceUnlessOutdated adds slice, unless the summary has a newer generation.
func (s *poolSummary) addSliceUnlessOutdated(slice *dracompat.Slice) {
	if generation := slice.Spec.Pool.Generation; len(s.newestGenerationSlices) == 0 || generation > s.generation {
		s.generation = generation
		s.newestGenerationSlices = s.newestGenerationSlices[:0]
	}
	if slice.Spec.Pool.Generation == s.generation {
		s.newestGenerationSlices = append(s.newestGenerationSlices, slice)
	}
}

// finalizeOnce removes the slices whose counters need a feature that is off, fills the
// remaining fields and returns s. Only the first call does any work.
func (s *poolSummary) finalizeOnce(features Features) *poolSummary {
	s.finalizationOnce.Do(func() {
		s.newestGenerationSlices = slices.DeleteFunc(s.newestGenerationSlices, func(slice *dracompat.Slice) bool { return getMissingCounterGate(features, slice) != "" })
		for _, slice := range s.newestGenerationSlices {
			spec := &slice.Spec
			if len(s.slicesWithDistinctSliceCounts) == 0 || len(s.slicesWithDistinctSliceCounts) == 1 && s.slicesWithDistinctSliceCounts[0].Spec.Pool.ResourceSliceCount != spec.Pool.ResourceSliceCount {
				s.slicesWithDistinctSliceCounts = append(s.slicesWithDistinctSliceCounts, slice)
			}
			usesCounters := len(spec.SharedCounters) > 0
			for i := 0; i < len(spec.Devices) && !usesCounters; i++ {
				usesCounters = len(spec.Devices[i].ConsumesCounters) > 0
			}
			if usesCounters {
				s.slicesUsingCounters = append(s.slicesUsingCounters, slice)
			}
		}
	})
	return s
}

// getSlicesUsingCountersExcept returns the slicesUsingCounters that are not in excludedSlices.
func (s *poolSummary) getSlicesUsingCountersExcept(excludedSlices []*dracompat.Slice) []*dracompat.Slice {
	if len(s.slicesUsingCounters) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.slicesUsingCounters), sets.New(excludedSlices...).Has)
}

package loadaware

import (
	"slices"
	"sync/atomic"

	"github.com/kallot/kallot/scoring"
)

// Filter checks the load of node, including the estimate of p, against its
// thresholds. If the estimate alone exceeds the threshold of a resource, the load
// without p is checked for that resource, so that a large pod can run on an idle
// node. A DaemonSet pod passes, and so does a node that is unknown or has no
// NodeMetric.
func (l *Ledger) Filter(p *Prepared, node string) Reason {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.filterNode(p, l.getEvaluationInputs(p, node))
}

// Score scores node from 0 to 100 by the free capacity that remains after adding p.
// A node without a current measurement scores 0.
func (l *Ledger) Score(p *Prepared, node string) int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.scoreNode(p, l.getEvaluationInputs(p, node))
}

// A NodeLookupHint remembers where a Ledger stores one node, which saves the lookup by name. The
// zero value is ready for use. It may be shared by goroutines and by forks of the ledger, and
// an outdated one is corrected.
type NodeLookupHint struct{ slot atomic.Int32 }

// FilterAndScore returns the results of Filter and Score from one lookup. hint may be nil.
func (l *Ledger) FilterAndScore(p *Prepared, node string, hint *NodeLookupHint) (Reason, int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	inputs := l.getEvaluationInputsWithHint(p, node, hint)
	return l.filterNode(p, inputs), l.scoreNode(p, inputs)
}

func (l *Ledger) getEvaluationInputsWithHint(p *Prepared, node string, hint *NodeLookupHint) *nodeEvaluationInputs {
	if hint == nil {
		return l.getEvaluationInputs(p, node)
	}
	inputsBySlot := &l.evaluationInputsByPriorityCategory[p.pod.category]
	if slot := int(hint.slot.Load()); slot < inputsBySlot.Len() && node != "" && inputsBySlot.At(slot).nodeName == node {
		return inputsBySlot.At(slot)
	}
	slot, ok := l.nodes.FindSlot(node)
	if !ok {
		return nil
	}
	hint.slot.Store(int32(slot))
	return inputsBySlot.At(slot)
}

// Result is the result of Rank for one node.
type Result struct {
	// Node is the node name.
	Node string
	// Reason is the result of Filter.
	Reason Reason
	// Score is the result of Score, or 0 if Filter rejects the node.
	Score int64
}

// Rank filters and scores every node in one consistent pass, several times faster
// than calling Filter and Score for each name. It appends to results, so pass
// results[:0] of an earlier call to avoid allocation. The order is unspecified,
// but stable until a node is added or removed.
func (l *Ledger) Rank(p *Prepared, results []Result) []Result {
	l.mu.RLock()
	defer l.mu.RUnlock()
	inputsBySlot := &l.evaluationInputsByPriorityCategory[p.pod.category]
	results = slices.Grow(results, inputsBySlot.Len())
	for _, chunk := range inputsBySlot.Chunks() {
		results = l.appendNodeResults(p, chunk, results)
	}
	return results
}

func (s *ledgerSettings) appendNodeResults(p *Prepared, inputsByNode []nodeEvaluationInputs, results []Result) []Result {
	for i := range inputsByNode {
		if inputs := &inputsByNode[i]; inputs.nodeName != "" {
			results = results[:len(results)+1]
			result := &results[len(results)-1]
			result.Node = inputs.nodeName
			result.Reason = Reason{}
			result.Score = 0
			if !inputs.isCertainToPassFilter(p) {
				result.Reason = s.filterNode(p, inputs)
			}
			if !result.Reason.Refused() {
				result.Score = s.scoreNode(p, inputs)
			}
		}
	}
	return results
}

// getEvaluationInputs returns the inputs of node for the priority category of p, or nil if node is unknown.
func (l *Ledger) getEvaluationInputs(p *Prepared, node string) *nodeEvaluationInputs {
	if slot, ok := l.nodes.FindSlot(node); ok {
		return l.evaluationInputsByPriorityCategory[p.pod.category].At(slot)
	}
	return nil
}

// isCertainToPassFilter is a sufficient condition for passing filterNode, small enough to inline.
func (inputs *nodeEvaluationInputs) isCertainToPassFilter(p *Prepared) bool {
	estimate := p.pod.estimatedUsage[:firstOtherResourceIndex]
	return p.evaluationUnixMicros < inputs.reportExpiryUnixMicros && inputs.flags&flagHasOtherResourceThresholds == 0 &&
		estimate[cpuIndex] <= inputs.cpuAndMemoryHeadrooms[cpuIndex].headroomAtCurrentLoad && estimate[memoryIndex] <= inputs.cpuAndMemoryHeadrooms[memoryIndex].headroomAtCurrentLoad
}

func (s *ledgerSettings) filterNode(p *Prepared, inputs *nodeEvaluationInputs) Reason {
	if inputs == nil || p.isDaemonSetPod {
		return Reason{}
	}
	switch expired := p.evaluationUnixMicros >= inputs.reportExpiryUnixMicros; {
	case expired && inputs.flags&flagRejectsWhenExpired != 0:
		return Reason{Code: MetricExpired}
	case expired && inputs.flags&flagSkipsThresholdsWhenExpired != 0, inputs.flags&flagHasNodeUsage == 0:
		return Reason{}
	}
	for _, r := range s.resourceIndexesInNameOrder {
		if !inputs.getResourceHeadroom(r).acceptsEstimate(p.pod.estimatedUsage[r]) {
			if inputs.flags&flagUsesAggregatedUsage != 0 {
				return Reason{AggregatedUsageExceeded, s.trackedResources[r]}
			}
			return Reason{UsageExceeded, s.trackedResources[r]}
		}
	}
	return Reason{}
}

func (s *ledgerSettings) scoreNode(p *Prepared, inputs *nodeEvaluationInputs) int64 {
	if inputs == nil || inputs.flags&flagHasNodeUsage == 0 || p.evaluationUnixMicros >= inputs.reportExpiryUnixMicros {
		return 0
	}
	const noScore = scoring.MaxScore + 1
	weightedScoreSum, lowestScore := int64(0), int64(noScore)
	weights := s.weights[:len(p.pod.estimatedUsage)]
	for r, estimate := range p.pod.estimatedUsage {
		if headroom := inputs.getResourceHeadroom(r); headroom.allocatable > 0 {
			score := scoring.Least(headroom.allocatable-max(0, headroom.freeForScoring-estimate), headroom.allocatable)
			weightedScoreSum, lowestScore = weightedScoreSum+score*weights[r], min(lowestScore, score)
		}
	}
	if lowestScore == noScore {
		return 0
	}
	return (weightedScoreSum + lowestScore*s.args.DominantResourceWeight) / s.totalWeight
}

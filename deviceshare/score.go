package deviceshare

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/scoring"
)

// A deviceScorer is a ScoringStrategy with its weights by type and dimension.
type deviceScorer struct {
	strategy scoring.Strategy
	weights  [kindCount]deviceAmount
}

func newScorer(strategy *config.ScoringStrategy) deviceScorer {
	s := deviceScorer{strategy: strategy.Type}
	for _, spec := range strategy.Resources {
		for k, names := range resourceNamesByKindAndDimension {
			dimension := slices.IndexFunc(names, func(name corev1.ResourceName) bool {
				return spec.Name == name || spec.Name == deprecatedResourceNames[name]
			})
			if dimension >= 0 {
				s.weights[k][dimension] = spec.Weight
			}
		}
	}
	return s
}

// computeScore scores one device, or the sums of several, with requested added to
// the usage. Memory is added only in the unit that the pod requested.
func (s *deviceScorer) computeScore(k deviceKind, capacity, free, requested *deviceAmount) int64 {
	accumulator := scoring.NewTally(s.strategy)
	for dimension, weight := range &s.weights[k] {
		if weight != 0 {
			accumulator.Add(capacity[dimension]-free[dimension]+requested[dimension], capacity[dimension], weight)
		}
	}
	return accumulator.Score()
}

// scoreCandidates fills scores for e.candidatesByKind[k].
func (e *nodeEvaluation) scoreCandidates(k deviceKind, scores *deviceScores) {
	devices, free := e.node.layout.pools[k].devices, e.node.usage[k].freeByDevice
	lastScoredIndex := -1
	for i := range e.candidatesByKind[k].all() {
		// Consecutive devices are often equal, and a score costs several divisions.
		if lastScoredIndex >= 0 && free[i] == free[lastScoredIndex] && devices[i].capacity == devices[lastScoredIndex].capacity {
			scores[i] = scores[lastScoredIndex]
			continue
		}
		scores[i], lastScoredIndex = uint8(e.scorer.computeScore(k, &devices[i].capacity, &free[i], &e.pod.requests[k].amountPerDevice)), i
	}
}

// scoreDeviceTotals scores the sums over the healthy devices in members.
func (e *nodeEvaluation) scoreDeviceTotals(k deviceKind, members deviceMask) int64 {
	p, u := &e.node.layout.pools[k], &e.node.usage[k]
	var capacity, free deviceAmount
	for i := range (members & p.healthyDevices).all() {
		capacity.addAmount(&p.devices[i].capacity)
		free.addAmount(&u.freeByDevice[i])
	}
	return e.scorer.computeScore(k, &capacity, &free, &e.pod.requests[k].amountPerDevice)
}

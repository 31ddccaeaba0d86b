package dra

import (
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/podclaims"
)

// PreScore returns Skip if every node would get the same score.
func (p *draPlugin) PreScore(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	c := getCycleState(state)
	if c == nil || !c.isDelegatedToInTreePlugin && !p.args.Packing && !slices.ContainsFunc(c.claimSetWithoutExtendedResources.claims, hasMultipleFirstAvailableSubrequests) {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

func hasMultipleFirstAvailableSubrequests(claim *resourceapi.ResourceClaim) bool {
	return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourceapi.DeviceRequest) bool { return len(r.FirstAvailable) > 1 })
}

func (p *draPlugin) Score(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	c := p.getCachedCycleState(state)
	switch {
	case c == nil:
		return 0, nil
	case c.isDelegatedToInTreePlugin:
		return p.DynamicResources.Score(ctx, state, pod, node)
	}
	// A node that has changed since Filter, or is scored after SearchTimeout, gets 0.
	result, err := c.searcher.searchNodeWithCache(c.searchCtx, node.Node(), c.getOrCreateClaimSet(node), detailScore)
	switch {
	case err != nil || !result.fits:
		return 0, nil
	case p.args.Packing:
		return podclaims.CombinePreferenceAndPacking(result.score), nil
	default:
		return result.score.Preference, nil
	}
}

func (p *draPlugin) ScoreExtensions() fwk.ScoreExtensions { return p }

func (p *draPlugin) NormalizeScore(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	if c := getCycleState(state); c == nil || c.isDelegatedToInTreePlugin || !p.args.Packing {
		return p.DynamicResources.NormalizeScore(ctx, state, pod, scores)
	}
	lowest, highest := int64(math.MaxInt64), int64(0)
	for _, node := range scores {
		lowest, highest = min(lowest, node.Score), max(highest, node.Score)
	}
	for i := range scores {
		scores[i].Score = podclaims.NormalizeCombinedScore(scores[i].Score, lowest, highest)
	}
	return nil
}

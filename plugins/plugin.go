package plugins

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/scoring"
)

// A rulePlugin adapts one placement rule to one profile of the scheduler.
type rulePlugin struct {
	*enabledRule
	set     *Set
	handle  fwk.Handle
	profile *schedulerProfile
	// These record that the framework has called PreFilter, Filter and Score; see
	// [schedulerProfile].
	wasPreFilterCalled, wasFilterCalled, wasScoreCalled oneWayFlag
}

// skipStatus is shared, because the framework does not modify a Skip status.
var skipStatus = fwk.NewStatus(fwk.Skip)

// A oneWayFlag changes only from false to true. setTrue loads before it stores, so that
// parallel filters do not contend for its cache line.
type oneWayFlag struct{ atomic.Bool }

func (l *oneWayFlag) setTrue() {
	if !l.Load() {
		l.Store(true)
	}
}

var _ interface {
	fwk.EnqueueExtensions
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PostFilterPlugin
	fwk.PreScorePlugin
	fwk.ScorePlugin
	fwk.ReservePlugin
	fwk.PreBindPlugin
	fwk.SignPlugin
} = (*rulePlugin)(nil)

func (p *rulePlugin) Name() string { return p.name }

func (p *rulePlugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	p.wasPreFilterCalled.setTrue()
	c, status := p.getOrCreateCycleState(ctx, state, pod)
	if c == nil {
		return nil, status
	}
	steps := &c.preparedPod.stepsByRule[p.index]
	rejection := steps.Refusal
	if c.preparedPod.err != nil {
		rejection = newErrorReason(c.preparedPod.err)
	}
	switch {
	case rejection.Refused():
		c.podOutcome.recordPodLevelRejection()
		return nil, toFrameworkStatus(rejection)
	case p.enforcesPlannedNode(c):
		return &fwk.PreFilterResult{NodeNames: sets.New(c.plannedNode)}, nil
	case steps.Filter == nil && steps.Protects == nil && steps.VictimPolicy == nil && c.nodeReservedResourceFilter == nil:
		return nil, skipStatus
	}
	return nil, nil
}

func (p *rulePlugin) Filter(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	p.wasFilterCalled.setTrue()
	c, status := p.set.getCycleState(state)
	// The framework ignores the result of PreFilter on a nominated or hinted node, and in a
	// preemption dry run.
	if c != nil && p.enforcesPlannedNode(c) && c.plannedNode != info.Node().Name {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) were not selected for the pod's group")
	}
	if c != nil && c.nodeReservedResourceFilter != nil {
		status = c.nodeReservedResourceFilter.filterNode(info)
	}
	if status != nil || c.clusterView == nil {
		return status
	}
	nodeObject := info.Node()
	var rejection *nodeRejection
	if c.dryRun != nil {
		rejection = newNodeRejection(p.filterDryRun(ctx, c, nodeObject.Name))
	} else {
		rejection = p.filterWithCache(ctx, c, nodeObject)
	}
	if rejection == nil {
		return nil
	}
	if c.dryRun == nil {
		c.podOutcome.recordNodeRejection(nodeObject.Name)
	}
	if rejection.isResultUnknown {
		c.recordSearchLimit()
	}
	return fwk.NewStatus(rejection.code, rejection.messages...)
}

// filterWithCache is filterNode through c.resultCacheView. It also caches the score if the rule
// computes it in the same search.
func (p *rulePlugin) filterWithCache(ctx context.Context, c *cycleState, nodeObject *corev1.Node) (rejection *nodeRejection) {
	steps := &c.preparedPod.stepsByRule[p.index]
	if steps.Filter == nil && !steps.Refusal.Refused() && c.preparedPod.err == nil {
		return nil
	}
	resultReference := c.resultCacheView.findResultReference(p.index, nodeObject)
	if resultReference.nodeResult == nil || steps.Refusal.Refused() { // Steps.Key does not cover Refusal.
		c.clusterView.withPreparedPod(ctx, func(prepared *preparedPod) { rejection = newNodeRejection(p.filterNode(prepared, nodeObject.Name)) })
		return rejection
	}
	if resultReference.shouldClassifyNode && !resultReference.hasFilterResult() {
		p.assignNodeEquivalenceClass(ctx, c, resultReference.nodeIndex)
		resultReference = c.resultCacheView.findResultReference(p.index, nodeObject)
	}
	if resultReference.hasFilterResult() {
		return resultReference.rejection.Load()
	}
	c.clusterView.withPreparedPod(ctx, func(prepared *preparedPod) {
		var reason placement.Reason
		var score int64
		steps, node := &prepared.stepsByRule[p.index], prepared.cluster.NodeAt(resultReference.nodeIndex)
		hasScore := steps.FilterAndScore != nil && p.wasScoreCalled.Load()
		if hasScore {
			reason, score = steps.FilterAndScore(node)
		} else if steps.Filter != nil {
			reason = steps.Filter(node)
		}
		if err := prepared.getError(); err != nil { // It applies to this pod only.
			rejection = newNodeRejection(newErrorReason(err))
			return
		}
		rejection = newNodeRejection(reason)
		c.resultCacheView.storeFilterResult(resultReference.nodeResult, rejection)
		if hasScore {
			c.resultCacheView.storeScore(resultReference.nodeResult, score)
		}
	})
	return rejection
}

func (p *rulePlugin) assignNodeEquivalenceClass(ctx context.Context, c *cycleState, nodeIndex int) {
	c.clusterView.withPreparedPod(ctx, func(prepared *preparedPod) {
		if getNodeKey := prepared.stepsByRule[p.index].NodeEquivalenceKey; getNodeKey != nil {
			c.resultCacheView.cache.nodeClasses.assignClass(p.index, nodeIndex, getNodeKey(prepared.cluster.NodeAt(nodeIndex)), c.resultCacheView.cycleNumber)
		}
	})
}

// filterNode evaluates the rule for the named node. It also returns the rule's pod-level
// rejection, which a preemption dry run may resolve.
func (p *rulePlugin) filterNode(prepared *preparedPod, name string) placement.Reason {
	steps := &prepared.stepsByRule[p.index]
	switch {
	case prepared.err != nil:
		return newErrorReason(prepared.err)
	case steps.Refusal.Refused() && p.wasPreFilterCalled.Load():
		return steps.Refusal
	case steps.Filter == nil:
		return placement.Reason{}
	}
	node := prepared.cluster.Node(name)
	if node == nil {
		return newUnknownNodeReason()
	}
	rejection := steps.Filter(node)
	if err := prepared.attempt.Err(); err != nil {
		return newErrorReason(err)
	}
	return rejection
}

func (p *rulePlugin) PreScore(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c != nil && c.preparedPod.stepsByRule[p.index].Score == nil {
		return skipStatus
	}
	return status
}

func (p *rulePlugin) Score(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (score int64, _ *fwk.Status) {
	p.wasScoreCalled.setTrue()
	c, status := p.set.getCycleState(state)
	if c == nil || c.preparedPod.stepsByRule[p.index].Score == nil {
		return 0, status
	}
	nodeObject := info.Node()
	resultReference := c.resultCacheView.findResultReference(p.index, nodeObject)
	if resultReference.hasScore() {
		return resultReference.score.Load(), nil
	}
	c.clusterView.withPreparedPod(ctx, func(prepared *preparedPod) {
		scoreNode, node := prepared.stepsByRule[p.index].Score, prepared.cluster.Node(nodeObject.Name)
		if scoreNode == nil || node == nil {
			return
		}
		score = scoreNode(node)
		if resultReference.nodeResult != nil && prepared.attempt.Err() == nil {
			c.resultCacheView.storeScore(resultReference.nodeResult, score)
		}
	})
	return score, nil
}

func (p *rulePlugin) ScoreExtensions() fwk.ScoreExtensions { return p }

func (p *rulePlugin) NormalizeScore(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, nodeScores fwk.NodeScoreList) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c == nil {
		return status
	}
	if steps := &c.preparedPod.stepsByRule[p.index]; steps.Normalize != nil || steps.Scale != placement.Unscaled {
		c.clusterView.withPreparedPod(ctx, func(prepared *preparedPod) {
			normalizeScores(prepared.cluster, &prepared.stepsByRule[p.index], nodeScores)
		})
	}
	return nil
}

func normalizeScores(c *placement.Cluster, steps *placement.Steps, nodeScores fwk.NodeScoreList) {
	listIndexes := make([]int, 0, len(nodeScores))
	nodeIndexes := make([]int, 0, len(nodeScores))
	scores := make([]int64, 0, len(nodeScores))
	for i, entry := range nodeScores {
		if node := c.Node(entry.Name); node != nil {
			listIndexes = append(listIndexes, i)
			nodeIndexes = append(nodeIndexes, node.Index())
			scores = append(scores, entry.Score)
		}
	}
	if steps.Normalize != nil {
		steps.Normalize(nodeIndexes, scores)
	} else {
		scoring.NormalizeTo(scores, placement.MaxScore, steps.Scale == placement.HighestIsWorst)
	}
	for i, listIndex := range listIndexes {
		nodeScores[listIndex].Score = scores[i]
	}
}

package dra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/plugins"
)

// These limits bound the time for which PostFilter blocks other pods, and the length of
// the pod's condition.
const (
	maxExplainedNodes           = 32
	maxExplanationSummaryGroups = 3
	maxExplainDuration          = 100 * time.Millisecond
)

// retryDelayInSearchTimeouts is the delay before a timed-out pod is retried, in units of
// SearchTimeout.
const retryDelayInSearchTimeouts = 30

// PostFilter starts the deallocation of idle claims, and explains why the other claims do
// not fit. The scheduler appends the explanation to the pod's condition.
func (p *draPlugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	c := getCycleState(state)
	if c != nil && c.mayNeedDeallocation() {
		p.deallocateAfterCycle(ctx, state, pod)
	}
	if c == nil || c.isDelegatedToInTreePlugin {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	c.searcher.reportSearchTime(resultLabelUnschedulable)
	if c.searcher.hasTimedOut.Load() {
		p.activatePodAfterDelay(klog.FromContext(ctx), pod)
	}
	if c.searcher.hasTimedOut.Load() || c.searcher.hasReachedSearchLimit.Load() {
		// The pod may fit without evictions. This code makes the framework skip the
		// remaining PostFilter plugins, which include preemption.
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "preemption is skipped, because the pod may fit without it")
	}
	nodes, err := statuses.NodesForStatusCode(p.handle.SnapshotSharedLister().NodeInfos(), fwk.UnschedulableAndUnresolvable)
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	var rejectedNodes []fwk.NodeInfo
	for _, node := range nodes {
		if statuses.Get(node.Node().Name).Plugin() == Name && c.getOrCreateClaimSet(node).preparedClaims != nil {
			rejectedNodes = append(rejectedNodes, node)
		}
	}
	status := fwk.NewStatus(fwk.Unschedulable, p.explainRejections(ctx, c, pod, rejectedNodes)...)
	plugins.RecordUnschedulableExplanation(state, status.Message())
	return nil, status
}

// activatePodAfterDelay activates pod after a delay, since no cluster event follows a search timeout
// or a failed deallocation. A pod has at most one timer, since every retry may fail again.
func (p *draPlugin) activatePodAfterDelay(logger klog.Logger, pod *corev1.Pod) {
	if _, hasRetryTimer := p.podUIDsAwaitingRetry.LoadOrStore(pod.UID, true); hasRetryTimer {
		return
	}
	time.AfterFunc(retryDelayInSearchTimeouts*p.args.SearchTimeout.Duration, func() {
		p.podUIDsAwaitingRetry.Delete(pod.UID)
		p.activatePod(logger, pod)
	})
}

func (p *draPlugin) activatePod(logger klog.Logger, pod *corev1.Pod) {
	p.handle.Activate(logger, map[string]*corev1.Pod{pod.Name: pod})
}

// explainRejections returns one reason, or nil if no node could be explained.
func (p *draPlugin) explainRejections(ctx context.Context, c *cycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) []string {
	// Sorting keeps the message stable, so that the scheduler does not rewrite the
	// condition.
	slices.SortFunc(nodes, func(a, b fwk.NodeInfo) int { return strings.Compare(a.Node().Name, b.Node().Name) })
	ctx, cancel := context.WithTimeout(ctx, p.args.SearchTimeout.Duration)
	defer cancel()
	var explanations []*allocator.Explanation
	start := time.Now()
	for _, node := range nodes[:min(len(nodes), maxExplainedNodes)] {
		// Filter has already reported any error.
		if e, err := c.searcher.inventory.Explain(ctx, node.Node(), c.getOrCreateClaimSet(node).preparedClaims); err == nil && !e.Fits {
			explanations = append(explanations, redactOtherNamespaces(e, pod.Namespace))
		}
		if time.Since(start) > maxExplainDuration {
			break
		}
	}
	summary := allocator.Summarize(explanations)
	summary.Groups = summary.Groups[:min(len(summary.Groups), maxExplanationSummaryGroups)]
	explainedNodeCount := 0
	for _, group := range summary.Groups {
		explainedNodeCount += len(group.Nodes)
	}
	switch explainedNodeCount {
	case 0:
		return nil
	case len(nodes):
		return []string{"devices: " + summary.String()}
	default:
		return []string{fmt.Sprintf("devices (%d of %d nodes explained): %s", explainedNodeCount, len(nodes), summary)}
	}
}

// redactOtherNamespaces removes the names of claims outside namespace, which a reader of
// the pod may not be authorized to see.
func redactOtherNamespaces(e *allocator.Explanation, namespace string) *allocator.Explanation {
	for i := range e.Requests {
		report := &e.Requests[i]
		report.Holders = slices.DeleteFunc(report.Holders, func(holder types.NamespacedName) bool { return holder.Namespace != namespace })
	}
	return e
}

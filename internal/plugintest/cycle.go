package plugintest

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	fwk "k8s.io/kube-scheduler/framework"
)

// A Cycle is one scheduling cycle of a pod, and implements its CycleState. Each method calls the
// plugins as kube-scheduler does. One that returns a status stops at the first rejection, except
// for [Cycle.PreFilter].
type Cycle struct {
	cycleState
	scheduler *Scheduler
	ctx       context.Context
	pod       *corev1.Pod
	// filters and preFilterExtensions exclude the plugins whose PreFilter returned Skip.
	filters             []fwk.FilterPlugin
	preFilterExtensions []fwk.PreFilterExtensions
}

// NewCycle starts a scheduling cycle for pod.
func (s *Scheduler) NewCycle(pod *corev1.Pod) *Cycle {
	return &Cycle{scheduler: s, ctx: s.t.Context(), pod: pod}
}

func listPluginsAtExtensionPoint[P fwk.Plugin](c *Cycle, extensionPoint string) (plugins []P) {
	for _, p := range c.scheduler.Plugins {
		if typed, ok := p.(P); ok && (len(c.scheduler.DisabledPluginsAtExtensionPoints) == 0 || !c.scheduler.DisabledPluginsAtExtensionPoints.Has(extensionPoint+"/"+p.Name())) {
			plugins = append(plugins, typed)
		}
	}
	return plugins
}

func runUntilRejected[P any](plugins []P, call func(P) *fwk.Status) *fwk.Status {
	for _, p := range plugins {
		if status := call(p); !status.IsSuccess() {
			return status
		}
	}
	return nil
}

// Clone returns a *Cycle.
func (c *Cycle) Clone() fwk.CycleState { return c.CloneCycle() }

// CloneCycle returns a cycle with a clone of each plugin's state.
func (c *Cycle) CloneCycle() *Cycle {
	clone := &Cycle{scheduler: c.scheduler, ctx: c.ctx, pod: c.pod, filters: c.filters, preFilterExtensions: c.preFilterExtensions}
	for key, value := range c.data.Range {
		clone.data.Store(key, value.(fwk.StateData).Clone())
	}
	return clone
}

// PreFilter continues after an Unschedulable status, which preemption may resolve.
func (c *Cycle) PreFilter() (rejection *fwk.Status) {
	c.filters = listPluginsAtExtensionPoint[fwk.FilterPlugin](c, "filter")
	for _, p := range listPluginsAtExtensionPoint[fwk.PreFilterPlugin](c, "preFilter") {
		_, status := p.PreFilter(c.ctx, c, c.pod, c.scheduler.nodes)
		switch status.Code() {
		case fwk.Skip:
			c.filters = slices.DeleteFunc(c.filters, func(f fwk.FilterPlugin) bool { return f.Name() == p.Name() })
			continue
		case fwk.Success:
		case fwk.Unschedulable:
			rejection = status
		default:
			return status
		}
		c.preFilterExtensions = append(c.preFilterExtensions, p.PreFilterExtensions())
	}
	return rejection
}

// Filter runs the filter plugins on the named node.
func (c *Cycle) Filter(node string) *fwk.Status { return c.runFilters(c.scheduler.nodesByName[node]) }

func (c *Cycle) runFilters(node fwk.NodeInfo) *fwk.Status {
	return runUntilRejected(c.filters, func(p fwk.FilterPlugin) *fwk.Status { return p.Filter(c.ctx, c, c.pod, node) })
}

// forEachInParallel calls do for each node index, in chunks, as kube-scheduler's
// parallelizer does.
func (c *Cycle) forEachInParallel(workerCount, nodeCount int, do func(i int)) {
	workqueue.ParallelizeUntil(c.ctx, workerCount, nodeCount, do, workqueue.WithChunkSize(min(64, nodeCount/workerCount+1)))
}

// FindFeasibleNodes returns the feasible nodes. kube-scheduler uses 16 workers.
func (c *Cycle) FindFeasibleNodes(workerCount int) []fwk.NodeInfo {
	passed := make([]fwk.NodeInfo, len(c.scheduler.nodes))
	c.forEachInParallel(workerCount, len(passed), func(i int) {
		if c.runFilters(c.scheduler.nodes[i]) == nil {
			passed[i] = c.scheduler.nodes[i]
		}
	})
	return slices.DeleteFunc(passed, func(node fwk.NodeInfo) bool { return node == nil })
}

// Score returns the sum of the normalised scores of each node.
func (c *Cycle) Score(workerCount int, nodes []fwk.NodeInfo) []int64 {
	var scorers []fwk.ScorePlugin
	var scoreListsByPlugin []fwk.NodeScoreList
	for _, p := range listPluginsAtExtensionPoint[fwk.ScorePlugin](c, "score") {
		if !p.(fwk.PreScorePlugin).PreScore(c.ctx, c, c.pod, nodes).IsSkip() {
			scorers, scoreListsByPlugin = append(scorers, p), append(scoreListsByPlugin, make(fwk.NodeScoreList, len(nodes)))
		}
	}
	c.forEachInParallel(workerCount, len(nodes), func(i int) {
		for j, p := range scorers {
			score, _ := p.Score(c.ctx, c, c.pod, nodes[i])
			scoreListsByPlugin[j][i] = fwk.NodeScore{Name: nodes[i].Node().Name, Score: score}
		}
	})
	totals := make([]int64, len(nodes))
	for j, p := range scorers {
		require.Nil(c.scheduler.t, p.ScoreExtensions().NormalizeScore(c.ctx, c, c.pod, scoreListsByPlugin[j]))
		for i, entry := range scoreListsByPlugin[j] {
			totals[i] += entry.Score
		}
	}
	return totals
}

// PostFilterAndGetNominatedNode runs the PostFilter plugins as if every node were Unschedulable, and returns
// the name of the nominated node, or "".
func (c *Cycle) PostFilterAndGetNominatedNode() string {
	for _, p := range listPluginsAtExtensionPoint[fwk.PostFilterPlugin](c, "postFilter") {
		if result, status := p.PostFilter(c.ctx, c, c.pod, constantNodeStatusReader{status: fwk.NewStatus(fwk.Unschedulable)}); status.IsSuccess() {
			return result.NominatedNodeName
		}
	}
	return ""
}

// Reserve reserves the node.
func (c *Cycle) Reserve(node string) *fwk.Status {
	return runUntilRejected(listPluginsAtExtensionPoint[fwk.ReservePlugin](c, "reserve"), func(p fwk.ReservePlugin) *fwk.Status { return p.Reserve(c.ctx, c, c.pod, node) })
}

// RunUntilReserved runs PreFilter, Filter and Reserve for the named node.
func (c *Cycle) RunUntilReserved(node string) *fwk.Status {
	status := c.PreFilter()
	if status == nil {
		status = c.Filter(node)
	}
	if status == nil {
		status = c.Reserve(node)
	}
	return status
}

// Permit does not block. See [Scheduler.GetPermitDecision] for a pod that waits.
func (c *Cycle) Permit() *fwk.Status {
	var waitStatus *fwk.Status
	for _, p := range listPluginsAtExtensionPoint[fwk.PermitPlugin](c, "permit") {
		switch status, _ := p.Permit(c.ctx, c, c.pod, ""); {
		case status.IsWait():
			waitStatus = status
		case !status.IsSuccess():
			return status
		}
	}
	return waitStatus
}

// PreBindAndGetStoredPod runs the PreBind plugins and returns the stored pod.
func (c *Cycle) PreBindAndGetStoredPod() *corev1.Pod {
	for _, p := range listPluginsAtExtensionPoint[fwk.PreBindPlugin](c, "preBind") {
		require.Nil(c.scheduler.t, p.PreBind(c.ctx, c, c.pod, ""))
	}
	stored, err := c.scheduler.Client.CoreV1().Pods(c.pod.Namespace).Get(c.ctx, c.pod.Name, metav1.GetOptions{})
	require.NoError(c.scheduler.t, err)
	return stored
}

// Unreserve reverts Reserve.
func (c *Cycle) Unreserve() {
	for _, p := range slices.Backward(listPluginsAtExtensionPoint[fwk.ReservePlugin](c, "reserve")) {
		p.Unreserve(c.ctx, c, c.pod, "")
	}
}

// SimulateAddPod adds pod to the named node in a dry run. It returns c.
func (c *Cycle) SimulateAddPod(pod *corev1.Pod, node string) *Cycle {
	for _, p := range c.preFilterExtensions {
		p.AddPod(c.ctx, c, c.pod, podInfo{pod: pod}, c.scheduler.nodesByName[node])
	}
	return c
}

// SimulateRemovePod removes pod in a dry run. It returns c.
func (c *Cycle) SimulateRemovePod(pod *corev1.Pod) *Cycle {
	for _, p := range c.preFilterExtensions {
		p.RemovePod(c.ctx, c, c.pod, podInfo{pod: pod}, nil)
	}
	return c
}

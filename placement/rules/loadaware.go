package rules

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/placement"
)

// loadAwareRule rejects nodes whose measured or estimated usage exceeds a threshold.
type loadAwareRule struct {
	ledger           *loadaware.Ledger
	nodeMetricNames  objectNameSet
	allNodesScorer   *loadAwareAllNodesScorer   // replaced on every node event
	hintsByNodeIndex []loadaware.NodeLookupHint // by node index; shared with forks
	now              time.Time
}

var (
	_ placement.LazyRule = (*loadAwareRule)(nil)
	_ placement.Tracker  = (*loadAwareRule)(nil)
	_ placement.Clock    = (*loadAwareRule)(nil)
)

func newLoadAwareRule(setup placement.Setup) (placement.Rule, error) {
	var args config.LoadAwareSchedulingArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	ledger, err := loadaware.NewLedger(args)
	return &loadAwareRule{ledger: ledger, allNodesScorer: new(loadAwareAllNodesScorer)}, err
}

func (r *loadAwareRule) Fork() placement.Rule {
	return &loadAwareRule{r.ledger.Fork(), r.nodeMetricNames.fork(), r.allNodesScorer, r.hintsByNodeIndex, r.now}
}

func (r *loadAwareRule) IsActive() bool { return !r.nodeMetricNames.isEmpty() }

func (r *loadAwareRule) Set(c *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Node:
		r.allNodesScorer = new(loadAwareAllNodesScorer)
		if node := c.Node(obj.Name); node != nil && node.Index() >= len(r.hintsByNodeIndex) {
			r.hintsByNodeIndex = make([]loadaware.NodeLookupHint, 2*(node.Index()+1))
		}
		return r.ledger.SetNode(obj)
	case *loadaware.NodeMetric:
		if err := r.ledger.SetNodeMetric(obj); err != nil {
			return err
		}
		r.nodeMetricNames.add(types.NamespacedName{Name: obj.Name})
	case *corev1.Pod:
		if obj.Spec.NodeName != "" {
			return r.ledger.SetPod(obj, r.now)
		}
	}
	return nil
}

func (r *loadAwareRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		r.allNodesScorer = new(loadAwareAllNodesScorer)
		r.ledger.RemoveNode(obj.Name)
	case *loadaware.NodeMetric:
		r.ledger.RemoveNodeMetric(obj.Name)
		r.nodeMetricNames.remove(types.NamespacedName{Name: obj.Name})
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	}
}

func (r *loadAwareRule) Advance(_ *placement.Cluster, now time.Time) { r.now = now }

func (r *loadAwareRule) Added(pod *placement.Pod, _ *placement.Node) {
	if isAssumed(pod) {
		_ = r.ledger.SetPod(toBoundPod(pod), r.now) // an invalid pod is reported when it is bound
	}
}

func (r *loadAwareRule) Removed(pod *placement.Pod, _ *placement.Node) {
	if isAssumed(pod) {
		r.ledger.RemovePod(pod.Object.UID)
	}
}

func (r *loadAwareRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if !r.IsActive() {
		return placement.Steps{}, nil
	}
	p, err := r.ledger.Prepare(a.Pod.Object, r.now)
	if err != nil {
		return placement.Steps{}, err
	}
	q := &loadAwareQuery{cluster: a.Cluster, ledger: r.ledger, allNodesScorer: r.allNodesScorer, hints: r.hintsByNodeIndex, pod: p}
	return placement.Steps{
		Key:                      p.Key(),
		Filter:                   func(n *placement.Node) placement.Reason { return convertLoadAwareReason(q.ledger.Filter(p, n.Name())) },
		Score:                    func(n *placement.Node) int64 { return q.ledger.Score(p, n.Name()) },
		FilterAll:                q.filterNodes,
		ScoreAll:                 q.scoreNodes,
		FilterAndScore:           q.filterAndScoreNode,
		AppendCapacityConditions: q.appendCapacityConditions,
	}, nil
}

func convertLoadAwareReason(reason loadaware.Reason) placement.Reason {
	return convertReason(reason, reason.Code)
}

// A loadAwareAllNodesScorer converts the results of Ledger.Rank to scores by node index. It is
// valid for one set of nodes.
type loadAwareAllNodesScorer struct {
	mu                sync.Mutex
	results           []loadaware.Result
	nodeIndexByResult []int // node index of each result
	nodeIndexLimit    int   // exclusive upper bound of nodeIndexByResult
}

// computeScoresPlusOne returns each node's score plus one, or 0 if the node is rejected.
func (k *loadAwareAllNodesScorer) computeScoresPlusOne(q *loadAwareQuery) []uint8 {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.results = q.ledger.Rank(q.pod, k.results[:0])
	for _, result := range k.results[len(k.nodeIndexByResult):] {
		index := q.cluster.Node(result.Node).Index()
		k.nodeIndexByResult, k.nodeIndexLimit = append(k.nodeIndexByResult, index), max(k.nodeIndexLimit, index+1)
	}
	scores := make([]uint8, k.nodeIndexLimit)
	for i, index := range k.nodeIndexByResult {
		if result := &k.results[i]; !result.Reason.Refused() {
			scores[index] = uint8(result.Score) + 1
		}
	}
	return scores
}

// A loadAwareQuery evaluates many nodes for one pod.
type loadAwareQuery struct {
	cluster                  *placement.Cluster
	ledger                   *loadaware.Ledger
	allNodesScorer           *loadAwareAllNodesScorer
	hints                    []loadaware.NodeLookupHint
	pod                      *loadaware.Prepared
	computeScoresOnce        sync.Once
	scoresPlusOneByNodeIndex []uint8

	shortfallBuffer []loadaware.Shortfall // a buffer for appendCapacityConditions
}

func (q *loadAwareQuery) appendCapacityConditions(capacities []placement.CapacityCondition, node *placement.Node) []placement.CapacityCondition {
	q.shortfallBuffer = q.ledger.AppendShortfalls(q.shortfallBuffer[:0], q.pod, node.Name())
	for _, shortfall := range q.shortfallBuffer {
		getUsage := func(pod *placement.Pod) int64 { return shortfall.GetLoadFreedByRemoval(pod.Object.UID) }
		capacities = append(capacities, placement.CapacityCondition{Request: shortfall.Request, Free: shortfall.Free, GetUsage: getUsage})
	}
	return capacities
}

func (q *loadAwareQuery) filterAndScoreNode(node *placement.Node) (placement.Reason, int64) {
	var hint *loadaware.NodeLookupHint
	if node.Index() < len(q.hints) {
		hint = &q.hints[node.Index()]
	}
	reason, score := q.ledger.FilterAndScore(q.pod, node.Object.Name, hint)
	return convertLoadAwareReason(reason), score
}

// getAllScoresPlusOneIfFaster returns the result of computeScoresPlusOne, or nil if nodeIndexes is
// so short that lookups by name are faster.
func (q *loadAwareQuery) getAllScoresPlusOneIfFaster(nodeIndexes []int) []uint8 {
	const lookupByNameCostFactor = 8
	if len(nodeIndexes) == 0 || len(nodeIndexes)*lookupByNameCostFactor < slices.Max(nodeIndexes) || len(nodeIndexes) < lookupByNameCostFactor {
		return nil
	}
	q.computeScoresOnce.Do(func() { q.scoresPlusOneByNodeIndex = q.allNodesScorer.computeScoresPlusOne(q) })
	return q.scoresPlusOneByNodeIndex
}

func (q *loadAwareQuery) filterNodes(nodeIndexes []int) []int {
	scoresPlusOne := q.getAllScoresPlusOneIfFaster(nodeIndexes)
	return slices.DeleteFunc(nodeIndexes, func(index int) bool {
		if index < len(scoresPlusOne) {
			return scoresPlusOne[index] == 0
		}
		return q.ledger.Filter(q.pod, q.cluster.NodeAt(index).Name()).Refused()
	})
}

func (q *loadAwareQuery) scoreNodes(nodeIndexes []int, scores []int64) {
	scoresPlusOne := q.getAllScoresPlusOneIfFaster(nodeIndexes)
	for i, index := range nodeIndexes {
		if index < len(scoresPlusOne) && scoresPlusOne[index] > 0 {
			scores[i] = int64(scoresPlusOne[index] - 1)
		} else {
			scores[i] = q.ledger.Score(q.pod, q.cluster.NodeAt(index).Name())
		}
	}
}

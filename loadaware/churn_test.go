package loadaware_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/loadaware"
)

func newRandomArgs(g loadreference.Generator) schedulingArgs {
	drawBool := func() bool { return g.IntN(2) == 0 }
	a := schedulingArgs{
		FilterExpiredNodeMetrics: new(drawBool()), EnableScheduleWhenNodeMetricsExpired: new(drawBool()),
		ScoreAccordingProdUsage: new(drawBool()), ProdUsageIncludeSys: drawBool(), AllowCustomizeEstimation: drawBool(),
		DominantResourceWeight:            g.Int64N(2) * g.Int64N(101),
		EstimatedSecondsAfterPodScheduled: new(g.Int64N(2) * 300), EstimatedSecondsAfterInitialized: new(g.Int64N(2) * 200),
	}
	if drawBool() {
		a.EstimatedScalingFactors = resourceAmounts{loadreference.Accelerator: 1 + g.Int64N(100)}
		a.ResourceWeights = resourceAmounts{"cpu": 1 + g.Int64N(100), loadreference.Accelerator: 1 + g.Int64N(100)}
		a.UsageThresholds = resourceAmounts{"cpu": g.Int64N(80), "memory": g.Int64N(80), loadreference.Accelerator: g.Int64N(80)}
	}
	if drawBool() {
		a.ProdUsageThresholds = resourceAmounts{"cpu": g.Int64N(20)}
	}
	if drawBool() {
		drawStatistic := func() config.AggregationType { return []config.AggregationType{"", "avg", "p95", "p95"}[g.IntN(4)] }
		drawWindow := func() metav1.Duration { return metav1.Duration{Duration: time.Duration(g.IntN(7)) * 5 * time.Minute} }
		a.Aggregated = &config.LoadAwareSchedulingAggregatedArgs{
			UsageThresholds:      resourceAmounts{"cpu": g.Int64N(80)},
			UsageAggregationType: drawStatistic(), UsageAggregatedDuration: drawWindow(),
			ScoreAggregationType: drawStatistic(), ScoreAggregatedDuration: drawWindow(),
		}
	}
	return a
}

// clusterObjects contains the objects that were added to a ledger.
type clusterObjects struct {
	nodes   map[string]*corev1.Node
	metrics map[string]*loadaware.NodeMetric
	pods    map[types.UID]*corev1.Pod
}

func newClusterObjects() clusterObjects {
	return clusterObjects{map[string]*corev1.Node{}, map[string]*loadaware.NodeMetric{}, map[types.UID]*corev1.Pod{}}
}

func (objects clusterObjects) applyRandomEvent(t *testing.T, g loadreference.Generator, ledger *loadaware.Ledger, nodeCount int) {
	name := fmt.Sprint("n", g.IntN(nodeCount))
	uid := types.UID(fmt.Sprintf("%s-%d", name, g.IntN(4)))
	switch eventSelector := g.IntN(20); {
	case eventSelector < 3:
		objects.nodes[name] = g.Node(name, 0).Node
		require.NoError(t, ledger.SetNode(objects.nodes[name]))
	case eventSelector == 3:
		delete(objects.nodes, name)
		ledger.RemoveNode(name)
	case eventSelector < 8:
		objects.metrics[name] = g.Node(name, 4).Metric
		if objects.metrics[name] != nil {
			require.NoError(t, ledger.SetNodeMetric(objects.metrics[name]))
		} else {
			ledger.RemoveNodeMetric(name)
		}
	case eventSelector < 10:
		delete(objects.pods, uid)
		ledger.RemovePod(uid)
	case eventSelector == 10:
		p := preparePod(t, ledger, g.Pod("passing", ""))
		ledger.Reserve(p, name)
		ledger.Release(p)
	case eventSelector == 11:
		name = []string{"", "n0"}[g.IntN(2)]
		fallthrough
	default:
		objects.pods[uid] = g.Pod(string(uid), name)
		require.NoError(t, ledger.SetPod(objects.pods[uid], now))
	}
}

// compareWithReference compares ledger with the reference implementation, and
// returns the codes of the results.
func (objects clusterObjects) compareWithReference(t *testing.T, args schedulingArgs, ledger *loadaware.Ledger, pod *corev1.Pod) (codes []loadaware.Code) {
	reference, p := loadreference.New(args, pod, now), preparePod(t, ledger, pod)
	var expected []loadaware.Result
	var hint loadaware.NodeLookupHint
	for name, object := range objects.nodes {
		n := loadreference.Node{Node: object, Metric: objects.metrics[name]}
		for _, pod := range objects.pods {
			if pod.Spec.NodeName == name {
				n.Pods = append(n.Pods, pod)
			}
		}
		result := loadaware.Result{Node: name, Reason: reference.Filter(n), Score: reference.Score(n)}
		require.Equal(t, result, loadaware.Result{Node: name, Reason: ledger.Filter(p, name), Score: ledger.Score(p, name)})
		for range 2 { // The hint is that of another node, and then correct.
			reason, score := ledger.FilterAndScore(p, name, &hint)
			require.Equal(t, result, loadaware.Result{Node: name, Reason: reason, Score: score})
		}
		if result.Reason.Refused() {
			result.Score = 0
		}
		expected, codes = append(expected, result), append(codes, result.Reason.Code)
	}
	byName := func(a, b loadaware.Result) int { return cmp.Compare(a.Node, b.Node) }
	require.Equal(t, slices.SortedFunc(slices.Values(expected), byName), slices.SortedFunc(slices.Values(ledger.Rank(p, nil)), byName))
	return codes
}

func TestEventsAndForksMatchReference(t *testing.T) {
	codeCounts := map[loadaware.Code]int{}
	for seed := range uint64(200) {
		g := loadreference.NewGenerator(seed, true)
		args, objects := newRandomArgs(g), newClusterObjects()
		ledger, err := loadaware.NewLedger(args)
		require.NoError(t, err)
		for range 150 {
			objects.applyRandomEvent(t, g, ledger, 8)
		}
		// Writes to either side of a fork must not affect the other.
		modified := ledger.Fork()
		if seed%2 == 0 {
			ledger, modified = modified, ledger
		}
		for range 30 {
			newClusterObjects().applyRandomEvent(t, g, modified, 8)
		}
		for range 4 {
			for _, code := range objects.compareWithReference(t, args, ledger, g.Pod("incoming", "")) {
				codeCounts[code]++
			}
		}
	}
	require.Len(t, codeCounts, 4, "the generator reaches every outcome")
}

func TestChurnMatchesReferenceAndReleasesMemory(t *testing.T) {
	const nodeCount = 300
	g, objects := loadreference.NewGenerator(1, true), newClusterObjects()
	args := newRandomArgs(g)
	ledger, err := loadaware.NewLedger(args)
	require.NoError(t, err)
	p := preparePod(t, ledger, newStandardPod("reader"))
	heapBefore := churn.MeasureLiveHeap()

	rankNodes := func(int) { ledger.Rank(p, nil) }
	queryLedger := func(int) {
		ledger.Filter(p, "n1")
		ledger.Fork().Reserve(p, "n2")
	}
	for range churn.IterateEventsWithReaders(t, 10_000, rankNodes, queryLedger) {
		objects.applyRandomEvent(t, g, ledger, nodeCount)
	}
	objects.compareWithReference(t, args, ledger, newStandardPod("p"))

	for uid := range objects.pods {
		ledger.RemovePod(uid)
	}
	for i := range nodeCount {
		ledger.RemoveNode(fmt.Sprint("n", i))
		ledger.RemoveNodeMetric(fmt.Sprint("n", i))
	}
	heapBefore.AssertGrowthBelow(t, 64<<10, ledger)
	require.Empty(t, ledger.Rank(p, nil))
}

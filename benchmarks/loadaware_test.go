package benchmarks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

func newLoadAwareCluster(b *testing.B, args config.LoadAwareSchedulingArgs, nodeCount, podsPerNode int) (*loadaware.Ledger, []loadreference.Node, *corev1.Pod) {
	g := loadreference.NewGenerator(uint64(nodeCount), false)
	ledger, err := loadaware.NewLedger(args)
	require.NoError(b, err)
	cluster := make([]loadreference.Node, nodeCount)
	for i := range cluster {
		cluster[i] = g.Node(fmt.Sprintf("node-%05d", i), podsPerNode)
		require.NoError(b, cluster[i].AddToLedger(ledger))
	}
	return ledger, cluster, g.Pod("incoming", "")
}

func getLoadAwareReferenceResult(reference *loadreference.Evaluator, n loadreference.Node) loadaware.Result {
	result := loadaware.Result{Node: n.Node.Name, Reason: reference.Filter(n)}
	if !result.Reason.Refused() {
		result.Score = reference.Score(n)
	}
	return result
}

// BenchmarkLoadAwareRank prepares one pod, and filters and scores every node.
// The reference implementation's time grows with the pods on a node, so nodes have only two.
func BenchmarkLoadAwareRank(b *testing.B) {
	threeResourceArgs := config.LoadAwareSchedulingArgs{SupportedResources: []corev1.ResourceName{loadreference.Accelerator}, DominantResourceWeight: 1}
	for _, c := range []struct {
		nodeCount, resourceCount int
		args                     config.LoadAwareSchedulingArgs
	}{{nodeCount: 50, resourceCount: 2}, {nodeCount: 5000, resourceCount: 2}, {5000, 3, threeResourceArgs}, {nodeCount: 50000, resourceCount: 2}} {
		b.Run(fmt.Sprintf("nodes=%d/resources=%d", c.nodeCount, c.resourceCount), func(b *testing.B) {
			ledger, cluster, pod := newLoadAwareCluster(b, c.args, c.nodeCount, 2)
			results, names := make([]loadaware.Result, 0, c.nodeCount), make([]string, c.nodeCount)
			for i, n := range cluster {
				names[i] = n.Node.Name
			}
			runImplementation := func(impl string, rank func()) {
				b.Run("impl="+impl, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						results = results[:0]
						rank()
					}
					reference := loadreference.New(c.args, pod, loadreference.Now())
					for i := 0; i < c.nodeCount; i += c.nodeCount / 50 {
						require.Equal(b, getLoadAwareReferenceResult(reference, cluster[i]), results[i])
					}
				})
			}
			runImplementation("kallot", func() {
				p, _ := ledger.Prepare(pod, loadreference.Now())
				results = ledger.Rank(p, results)
			})
			runImplementation("kallot-by-name", func() {
				p, _ := ledger.Prepare(pod, loadreference.Now())
				for _, name := range names {
					result := loadaware.Result{Node: name, Reason: ledger.Filter(p, name)}
					if !result.Reason.Refused() {
						result.Score = ledger.Score(p, name)
					}
					results = append(results, result)
				}
			})
			runImplementation("reference", func() {
				reference := loadreference.New(c.args, pod, loadreference.Now())
				for _, n := range cluster {
					results = append(results, getLoadAwareReferenceResult(reference, n))
				}
			})
		})
	}
}

// BenchmarkLoadAwareRule places pods, all different, on 5,000 nodes by this rule alone.
func BenchmarkLoadAwareRule(b *testing.B) {
	const name = "LoadAwareScheduling"
	profile, err := rules.NewRegistry(featuregate.Default()).Compile(placement.Selection{Predicates: []string{name}, Priorities: map[string]int64{name: 1}})
	require.NoError(b, err)
	cluster, err := placement.NewCluster(profile)
	require.NoError(b, err)
	cluster.Advance(loadreference.Now())
	g := loadreference.NewGenerator(1, false)
	for i := range 5000 {
		n := g.Node(fmt.Sprint("node-", i), 0)
		require.NoError(b, cluster.Set(n.Node))
		require.NoError(b, cluster.Set(n.Metric))
	}
	simulator := placement.NewSimulator(cluster)
	var outcome placement.Outcome
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		outcome = simulator.Place(b.Context(), []*corev1.Pod{g.Pod(fmt.Sprint("pod-", i), "")}, placement.Options{NoHints: true})
	}
	require.NotEmpty(b, outcome.Results[0].Node)
}

// BenchmarkLoadAwareSetNodeMetric shows that the cost of a report depends on the pod
// count of its node, not on the size of the cluster.
func BenchmarkLoadAwareSetNodeMetric(b *testing.B) {
	for _, c := range []struct{ nodeCount, podCount int }{{50, 10}, {5000, 10}, {50, 100}} {
		b.Run(fmt.Sprintf("nodes=%d/pods=%d/impl=kallot", c.nodeCount, c.podCount), func(b *testing.B) {
			ledger, cluster, pod := newLoadAwareCluster(b, config.LoadAwareSchedulingArgs{}, c.nodeCount, c.podCount)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				_ = ledger.SetNodeMetric(cluster[i%50].Metric)
			}
			p, err := ledger.Prepare(pod, loadreference.Now())
			require.NoError(b, err)
			require.Equal(b, loadreference.New(config.LoadAwareSchedulingArgs{}, pod, loadreference.Now()).Score(cluster[0]), ledger.Score(p, cluster[0].Node.Name))
		})
	}
}

// BenchmarkLoadAwareHistory adds a sample to full windows, and builds a report.
func BenchmarkLoadAwareHistory(b *testing.B) {
	history, err := loadaware.NewHistory()
	require.NoError(b, err)
	g, sampleTime := loadreference.NewGenerator(1, false), loadreference.Now()
	usages := make([]corev1.ResourceList, 200)
	for i := range usages {
		usages[i], sampleTime = g.Node("n", 0).Metric.Status.NodeMetric.NodeUsage.Resources, sampleTime.Add(15*time.Second)
		require.NoError(b, history.AddNodeSample("n", sampleTime, usages[i]))
	}
	var report *loadaware.NodeMetric
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		sampleTime = sampleTime.Add(15 * time.Second)
		_ = history.AddNodeSample("n", sampleTime, usages[i%len(usages)])
		report = history.NodeMetric("n", nil)
	}
	require.Equal(b, sampleTime, report.Status.UpdateTime.Time)
}

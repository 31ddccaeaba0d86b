package benchmarks

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
)

// newOvercommitObjects returns nodes of 16 CPUs, spread at random over pools with
// a config each.
func newOvercommitObjects(poolCount, nodeCount int) (configs []*overcommit.NodeOvercommitConfig, nodes []*corev1.Node) {
	for i := range poolCount {
		configs = append(configs, &overcommit.NodeOvercommitConfig{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("config-", i)},
			Spec: overcommit.NodeOvercommitConfigSpec{
				NodeOvercommitSelectorVal: fmt.Sprint(i), ResourceOvercommitRatio: map[corev1.ResourceName]string{"cpu": "1.5", "memory": "1.2"},
			},
		})
	}
	random := rand.New(rand.NewPCG(uint64(nodeCount), 0))
	nodeResources := corev1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi")}
	for i := range nodeCount {
		nodes = append(nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), Labels: map[string]string{overcommit.LabelPool: fmt.Sprint(random.IntN(poolCount))}},
			Status:     corev1.NodeStatus{Allocatable: nodeResources, Capacity: nodeResources},
		})
	}
	return configs, nodes
}

func newOvercommitLedger(configs []*overcommit.NodeOvercommitConfig, nodes []*corev1.Node) (l *overcommit.Ledger, err error) {
	l, err = overcommit.NewLedger(overcommit.Args{})
	if err != nil {
		return nil, err
	}
	for _, config := range configs {
		err = errors.Join(err, l.SetConfig(config))
	}
	for _, node := range nodes {
		err = errors.Join(err, l.SetNode(node))
	}
	return l, err
}

// BenchmarkOvercommitMatch goes from API objects to the status of every config.
func BenchmarkOvercommitMatch(b *testing.B) {
	for _, c := range []struct{ configCount, nodeCount int }{{10, 500}, {10, 5000}, {100, 5000}, {1000, 50000}} {
		b.Run(fmt.Sprintf("configs=%d/nodes=%d/impl=kallot", c.configCount, c.nodeCount), func(b *testing.B) {
			configs, nodes := newOvercommitObjects(c.configCount, c.nodeCount)
			var matches []overcommit.Match
			b.ReportAllocs()
			for b.Loop() {
				l, _ := newOvercommitLedger(configs, nodes)
				matches = l.Matches()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*c.nodeCount), "ns/node")
			matched := 0
			for _, match := range matches {
				matched += len(match.MatchedNodeList)
			}
			require.Equal(b, c.nodeCount, matched)
		})
	}
}

// BenchmarkOvercommitScaleUpdate is one call of the webhook.
func BenchmarkOvercommitScaleUpdate(b *testing.B) {
	configs, nodes := newOvercommitObjects(100, 1)
	l, err := newOvercommitLedger(configs, nodes)
	require.NoError(b, err)
	stored := nodes[0]
	b.ReportAllocs()
	for b.Loop() {
		stored, _ = l.ScaleUpdate(stored, stored, time.Time{})
	}
	require.EqualValues(b, 24, stored.Status.Allocatable.Cpu().Value())
}

// BenchmarkOvercommitFilter filters a pod that pins 4 CPUs on every node.
func BenchmarkOvercommitFilter(b *testing.B) {
	for _, count := range []int{50, 5000, 50000} {
		b.Run(fmt.Sprintf("nodes=%d/impl=kallot", count), func(b *testing.B) {
			l, err := overcommit.NewLedger(overcommit.Args{})
			require.NoError(b, err)
			_, nodes := newOvercommitObjects(1, count)
			names := make([]string, count)
			for i, node := range nodes {
				names[i] = node.Name
				node.Annotations = map[string]string{agent.AnnotationCPURatio: "1.5", agent.AnnotationCPUManager: "static"}
				node.Status.Allocatable = corev1.ResourceList{"cpu": *resource.NewQuantity(int64(3+i%2), resource.DecimalSI)}
				require.NoError(b, errors.Join(l.SetNode(node), l.SetReport(&agent.CustomNodeResource{ObjectMeta: node.ObjectMeta})))
			}
			podResources := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("1Gi")}
			p, err := l.Prepare(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: podResources, Limits: podResources}}}}})
			require.NoError(b, err)
			feasibleCount := 0
			b.ReportAllocs()
			for b.Loop() {
				for _, name := range names {
					if l.Filter(p, name).Code == overcommit.Fits {
						feasibleCount++
					}
				}
			}
			require.Equal(b, b.N*count/2, feasibleCount)
		})
	}
}

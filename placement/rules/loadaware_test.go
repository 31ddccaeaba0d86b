package rules_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// For any order of events, including added and removed nodes, each pod is placed on a
// node with the reference implementation's best score.
func TestLoadAwareRuleMatchesReference(t *testing.T) {
	profile, err := rules.NewRegistry(featuregate.Default()).Compile(placement.Selection{
		Predicates: []string{"LoadAwareScheduling"}, Priorities: map[string]int64{"LoadAwareScheduling": 1},
	})
	require.NoError(t, err)
	rejectionCount := 0
	for seed := range uint64(8) {
		g := loadreference.NewGenerator(seed, true)
		nodes := map[string]loadreference.Node{}
		generateAndRecordNodeObjects := func(name string) (objects []runtime.Object) {
			n := g.Node(name, 3)
			nodes[name], objects = n, append(objects, n.Node)
			if n.Metric != nil {
				objects = append(objects, n.Metric)
			}
			for _, pod := range n.Pods {
				objects = append(objects, pod)
			}
			return objects
		}
		var objects []runtime.Object
		for i := range 1 + 3*seed {
			objects = append(objects, generateAndRecordNodeObjects(fmt.Sprint("n", i))...)
		}
		g.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		cluster, err := placement.NewCluster(profile)
		require.NoError(t, err)
		_, err = cluster.Load(objects, loadreference.Now())
		require.NoError(t, err)
		simulator := placement.NewSimulator(cluster)

		for i := range 40 {
			if i == 30 {
				cluster.Remove(nodes["n0"].Node)
				delete(nodes, "n0")
				_, err = cluster.Load(generateAndRecordNodeObjects("late"), loadreference.Now())
				require.NoError(t, err)
			}
			simulator.Fork()
			simulator.Place(t.Context(), []*corev1.Pod{g.Pod("reverted", "")}, placement.Options{})
			require.NoError(t, simulator.Revert())

			pod := g.Pod(fmt.Sprint("p", i), "")
			reference, bestScore := loadreference.New(config.LoadAwareSchedulingArgs{}, pod, loadreference.Now()), int64(-1)
			for _, n := range nodes {
				if !reference.Filter(n).Refused() {
					bestScore = max(bestScore, reference.Score(n))
				}
			}
			result := simulator.Place(t.Context(), []*corev1.Pod{pod}, placement.Options{NoHints: true}).Results[0]
			require.NoError(t, result.Err)
			if bestScore < 0 {
				require.Empty(t, result.Node)
				rejectionCount++
				continue
			}
			n := nodes[result.Node]
			require.False(t, reference.Filter(n).Refused())
			require.Equal(t, bestScore, reference.Score(n))
			n.Pods = append(n.Pods, pod)
			nodes[result.Node] = n
		}
	}
	require.NotZero(t, rejectionCount)
}

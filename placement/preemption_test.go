package placement_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/preemption"
	"github.com/kallot/kallot/placement"
)

// The reference computes the victims on every node.
func TestCheapestEvictionMatchesReference(t *testing.T) {
	cheapestAfterFirst100NodesCount := 0
	for seed := range uint64(20) {
		r, c := placetest.NewRandomObjectGenerator(seed), newTestSimulator(t).Cluster()
		for i := range 200 {
			name := fmt.Sprintf("n%03d", i)
			require.NoError(t, c.Set(newNode(name, "cpu=6")))
			podCPUCounts := [][]int{{2, 2, 2}, {3, 3}, {1, 1, 4}, {6}}[r.IntN(4)]
			for j, cpuCount := range podCPUCounts {
				p := newPod(fmt.Sprint(name, "-", j), fmt.Sprint("cpu=", cpuCount), onNode(name), withPriority(r.Int32N(5)))
				p.Status.StartTime = &metav1.Time{Time: time.Unix(r.Int64N(100), 0)}
				require.NoError(t, c.Set(p))
			}
		}
		a, err := c.Prepare(t.Context(), newPod("urgent", fmt.Sprint("cpu=", 2+seed%4), withPriority(4)))
		require.NoError(t, err)
		type eviction struct {
			node *placement.Node
			pods []*placement.Pod
			cost preemption.Cost
		}
		var all []eviction
		for n := range c.Nodes() {
			e := eviction{node: n, pods: a.Victims(t.Context(), n)}
			for _, victim := range e.pods {
				e.cost = e.cost.Plus(preemption.NewPodCost(victim.Priority(), preemption.GetAgeRank(victim.Object)))
			}
			if len(e.pods) > 0 {
				all = append(all, e)
			}
		}
		compareCosts := func(a, b eviction) int { return a.cost.Compare(b.cost) }
		expected := slices.MinFunc(all, compareCosts)
		if slices.MinFunc(all[:min(len(all), 100)], compareCosts).node != expected.node {
			cheapestAfterFirst100NodesCount++
		}
		n, pods := a.CheapestEviction(t.Context(), nil)
		require.Equal(t, expected.node.Name(), n.Name(), "seed %d", seed)
		require.Equal(t, expected.pods, pods, "seed %d", seed)
	}
	require.Greater(t, cheapestAfterFirst100NodesCount, 2, "some results are beyond the first 100 candidate nodes")
}

func TestWaivedFilterIsSkippedInVictimSelection(t *testing.T) {
	withHostPort := withSpec("containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]")
	c := newTestSimulator(t, newNode("a", "cpu=2"), newPod("proxy", "", withHostPort, onNode("a"), withPriority(1)), newPod("batch", "cpu=1", onNode("a"))).Cluster()
	a, err := c.Prepare(t.Context(), newPod("p", "", withHostPort, withPriority(2)))
	require.NoError(t, err)
	require.Equal(t, "ns/proxy", a.Victims(t.Context(), c.Node("a"))[0].String())
	a.Waive("NodePorts")
	require.Equal(t, "ns/batch", a.Victims(t.Context(), c.Node("a"))[0].String())
}

func TestPrepareOnlySkipsExcludedRules(t *testing.T) {
	withHostPort := withSpec("containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]")
	c := newTestSimulator(t, newNode("a", "cpu=2"), newPod("proxy", "", withHostPort, onNode("a"), withPriority(1)), newPod("batch", "cpu=1", onNode("a"))).Cluster()
	a, err := c.PrepareOnly(t.Context(), newPod("p", "", withHostPort, withPriority(2)), func(rule string) bool { return rule != "NodePorts" })
	require.NoError(t, err)
	rule, _ := a.Filter(c.Node("a"))
	require.Equal(t, "NodeResourcesFit", rule)
	require.Equal(t, "ns/batch", a.Victims(t.Context(), c.Node("a"))[0].String())
}

package placement_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// describeCluster formats the observable state of c: usage, and filter results and
// scores for some pods.
func describeCluster(t *testing.T, c *placement.Cluster) (lines []string) {
	for n := range c.Nodes() {
		lines = append(lines, fmt.Sprint(n.Name(), maps.Collect(n.Usages())))
	}
	r := placetest.NewRandomObjectGenerator(0)
	for range 20 {
		a, err := c.Prepare(t.Context(), r.NewPod("probe"))
		if !assert.NoError(t, err) {
			return nil
		}
		var feasible []*placement.Node
		for n := range c.Nodes() {
			_, rejection := a.Filter(n)
			lines = append(lines, rejection.String())
			if !rejection.Refused() {
				feasible = append(feasible, n)
			}
		}
		lines = append(lines, fmt.Sprint(a.Score(feasible)))
	}
	return lines
}

// TestChurn applies random events while other goroutines read forks.
func TestChurn(t *testing.T) {
	type snapshot struct {
		fork     *placement.Cluster
		expected []string
	}
	c := newTestSimulator(t).Cluster()
	r := placetest.NewRandomObjectGenerator(1)
	objects := map[string]runtime.Object{}
	describeCluster(t, c) // fills the rules' steps caches
	snapshots, heapBefore := make(chan snapshot, 1), churn.MeasureLiveHeap()
	var latest snapshot
	readCluster := func(callIndex int) {
		select {
		case latest = <-snapshots:
		default:
			if latest.fork == nil || callIndex%16 != 0 {
				return
			}
		}
		assert.Equal(t, latest.expected, describeCluster(t, latest.fork))
	}
	// Removed names are not reused, so that leaked state accumulates.
	removalCountByNamePrefix := map[string]int{}
	getCurrentName := func(namePrefix string) string {
		return fmt.Sprint(namePrefix, "-", removalCountByNamePrefix[namePrefix])
	}
	nextComparisonIndex := 0
	for i := range churn.IterateEventsWithReaders(t, 5000, readCluster) {
		namePrefix := r.PickName("n", 20)
		name := getCurrentName(namePrefix)
		var obj runtime.Object = r.NewNode(name)
		if r.IntN(5) > 0 {
			namePrefix = r.PickName("p", 60)
			p := r.NewPod(getCurrentName(namePrefix))
			p.Spec.NodeName, p.Status.Phase = []string{name, name, ""}[r.IntN(3)], []corev1.PodPhase{"", "", "", corev1.PodSucceeded}[r.IntN(4)]
			obj, name = p, p.Name
		}
		if r.IntN(4) == 0 {
			c.Remove(obj)
			delete(objects, name)
			removalCountByNamePrefix[namePrefix]++
		} else {
			require.NoError(t, c.Set(obj))
			objects[name] = obj
		}
		if i < nextComparisonIndex {
			continue
		}
		nextComparisonIndex = i + max(i/50, 250)
		rebuilt := newTestSimulator(t).Cluster()
		for _, obj := range objects {
			require.NoError(t, rebuilt.Set(obj))
		}
		expected := describeCluster(t, rebuilt)
		require.Equal(t, expected, describeCluster(t, c))
		if len(snapshots) == 0 {
			snapshots <- snapshot{c.Fork(), expected}
		}
	}
	readCluster(0)
	latest = snapshot{}
	for name, obj := range objects {
		c.Remove(obj)
		delete(objects, name)
	}
	heapBefore.AssertGrowthBelow(t, 128<<10, c)
	assert.Empty(t, c.Utilization())
}

func TestRevertRestoresEveryRule(t *testing.T) {
	for seed := range uint64(20) {
		r, s := placetest.NewRandomObjectGenerator(seed), newTestSimulator(t)
		newPodBatch := func(prefix string) (pods []*corev1.Pod) {
			for i := range 25 {
				p := r.NewPod(fmt.Sprint(prefix, i))
				withPriority(r.Int32N(3))(p)
				pods = append(pods, p)
			}
			return pods
		}
		for i := range 10 {
			require.NoError(t, s.Cluster().Set(r.NewNode(fmt.Sprint("n", i))))
		}
		s.Place(t.Context(), newPodBatch("old"), placement.Options{})
		before := describeCluster(t, s.Cluster())
		s.Fork()
		s.Place(t.Context(), newPodBatch("new"), preemptOptions)
		s.Fork()
		_, err := s.Drain(t.Context(), "n3", placement.Options{FirstFit: true, ForceDrain: true})
		require.NoError(t, err)
		require.NoError(t, s.Commit())
		require.NotEqual(t, before, describeCluster(t, s.Cluster()))
		require.NoError(t, s.Revert())
		require.Equal(t, before, describeCluster(t, s.Cluster()))
	}
}

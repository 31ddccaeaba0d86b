package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// A batchPlacementSimulation places pods in batches, with random events and reverts between them.
type batchPlacementSimulation struct {
	objects []runtime.Object
	pods    []*corev1.Pod
	seed    uint64
	options placement.Options
}

// runAndListResults returns a line for each pod. If bypassesCaches is true, each pod is placed without
// the simulator's caches, and after a node event, which discards the rules' caches.
func (g batchPlacementSimulation) runAndListResults(t *testing.T, bypassesCaches bool) (lines []string) {
	c, err := NewCluster()
	require.NoError(t, err)
	_, err = c.Load(g.objects, time.Time{})
	require.NoError(t, err)
	s, random := placement.NewSimulator(c), placetest.NewRandomObjectGenerator(g.seed)
	g.options.NoCache = bypassesCaches
	for batch := range slices.Chunk(g.pods, 30) {
		s.Fork()
		for _, pod := range batch {
			if bypassesCaches {
				unrelatedNode := placetest.NewNode("unrelated", "")
				require.NoError(t, c.Set(unrelatedNode))
				c.Remove(unrelatedNode)
			}
			result := s.Place(t.Context(), []*corev1.Pod{pod}, g.options).Results[0]
			require.NoError(t, result.Err)
			lines = append(lines, fmt.Sprint(pod.Name, " ", result.Node, result.Annotations, result.Refusal))
		}
		node := g.objects[random.IntN(c.Len())].(*corev1.Node).DeepCopy()
		switch random.IntN(5) {
		case 0:
			c.Remove(node)
		case 1:
			node.Labels["zone"] = random.PickName("z", 3)
			require.NoError(t, c.Set(node))
		default:
			c.Remove(batch[random.IntN(len(batch))])
		}
		require.NoError(t, []func() error{s.Revert, s.Commit, s.Commit, s.Commit, s.Commit, s.Commit}[random.IntN(6)]())
	}
	return lines
}

func TestPruningDoesNotChangeResults(t *testing.T) {
	const nodeCount = 200
	var mixedSimulation batchPlacementSimulation
	for i, scenario := range placetest.ScalabilityScenarios {
		objects, pods := scenario.NewCluster(nodeCount, 0)
		mixedSimulation.objects = objects // those of the last scenario, which has reservations
		for j := i * 3; j < len(pods); j += 3 * len(placetest.ScalabilityScenarios) {
			mixedSimulation.pods = append(mixedSimulation.pods, pods[j:min(j+3, len(pods))]...)
		}
		t.Run(scenario.Name, func(t *testing.T) {
			for _, pod := range pods[:nodeCount/4] {
				surplus := pod.DeepCopy()
				surplus.Name += "-surplus"
				surplus.UID += "-surplus"
				pods = append(pods, surplus)
			}
			simulation := batchPlacementSimulation{objects, pods, uint64(i), placement.Options{NoHints: true}}
			require.Equal(t, simulation.runAndListResults(t, true), simulation.runAndListResults(t, false))
		})
	}
	compareDescending := func(a, b *placement.Node) int { return strings.Compare(b.Name(), a.Name()) }
	hasEvenIndex := func(node *placement.Node) bool { return node.Index()%2 == 0 }
	for i, options := range []placement.Options{{}, {FirstFit: true}, {Order: compareDescending}, {FirstFit: true, Order: compareDescending}, {Accept: hasEvenIndex}} {
		mixedSimulation.options = options
		require.Equal(t, mixedSimulation.runAndListResults(t, true), mixedSimulation.runAndListResults(t, false), "options %d", i)
	}
}

func TestSkippingRejectedNodePrefixDoesNotChangeFirstFit(t *testing.T) {
	const nodeCount = 100
	for i, scenario := range placetest.ScalabilityScenarios {
		if !slices.Contains([]string{"unschedulable", "antiAffinityPerWorkload", "reservedClaim"}, scenario.Name) {
			continue
		}
		objects, pods := scenario.NewCluster(nodeCount, 1)
		random := placetest.NewRandomObjectGenerator(uint64(i))
		for _, pod := range pods {
			pod.Spec.Containers = placetest.NewPod("", fmt.Sprint("cpu=", 10<<random.IntN(3))).Spec.Containers
		}
		// The list has unused and repeated indexes.
		simulation := batchPlacementSimulation{objects, pods, uint64(i), placement.Options{NoHints: true, FirstFit: true, FirstFitNodeIndexes: append(random.Perm(nodeCount+5), 0, 1)}}
		require.Equal(t, simulation.runAndListResults(t, true), simulation.runAndListResults(t, false), scenario.Name)
	}
}

// In these scenarios a pod fits few nodes, so first fit often passes its threshold of rejections.
func TestEquivalenceClassDoesNotChangeFirstFit(t *testing.T) {
	for i, scenario := range placetest.ScalabilityScenarios {
		if slices.Contains([]string{"spreadContiguousZones", "reservedClaim", "reservedGPUShare"}, scenario.Name) {
			objects, pods := scenario.NewCluster(210, 1)
			simulation := batchPlacementSimulation{objects, pods, uint64(i), placement.Options{NoHints: true, FirstFit: true}}
			require.Equal(t, simulation.runAndListResults(t, true), simulation.runAndListResults(t, false), scenario.Name)
		}
	}
}

func TestSelectInNamespaceEqualsAScan(t *testing.T) {
	c := newTestCluster(t, "", placetest.NewNode("a", "cpu=4"))
	s, random := placement.NewSimulator(c), placetest.NewRandomObjectGenerator(1)
	for range 40 {
		s.Fork()
		for range 30 {
			pod := placetest.NewPod(random.PickName("p", 500), "", placetest.WithNodeName("a"), placetest.WithLabels("app="+random.PickName("a", 2)))
			pod.Namespace = random.PickName("ns", 5)
			require.NoError(t, c.Set(pod))
			if random.IntN(4) == 0 {
				c.Remove(pod)
			}
		}
		namespace, selector := random.PickName("ns", 6), []labels.Selector{labels.Everything(), labels.SelectorFromSet(labels.Set{"app": "a0"})}[random.IntN(2)]
		expected, actual := sets.New[string](), sets.New[string]()
		for pod := range c.Pods() {
			if pod.Object.Namespace == namespace && selector.Matches(labels.Set(pod.Object.Labels)) {
				expected.Insert(pod.Object.Name)
			}
		}
		for pod := range c.SelectInNamespace(namespace, selector) {
			actual.Insert(pod.Object.Name)
		}
		require.Equal(t, expected, actual)
		require.NoError(t, []func() error{s.Revert, s.Commit, s.Commit}[random.IntN(3)]())
	}
}

func TestUniqueLabelAndTopologyKeysDoNotLeak(t *testing.T) {
	c := newTestCluster(t, "", placetest.NewNode("a", "cpu=4"), placetest.NewNode("b", "cpu=4"))
	s, cycleCount := placement.NewSimulator(c), 0
	runCycles := func(count int) {
		for range count {
			cycleCount++
			pod := placetest.NewPod("p", "", placetest.WithLabels(fmt.Sprintf("label-%d=x", cycleCount)), placetest.WithSpec(fmt.Sprintf(`
				topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {label-%d: x}}}],
				affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology-%[1]d, labelSelector: {matchLabels: {absent-%[1]d: x}}}]}}`, cycleCount)))
			require.True(t, s.Place(t.Context(), []*corev1.Pod{pod}, placement.Options{NoHints: true}).AllPlaced())
			c.Remove(pod)
		}
	}
	// The partition cache is emptied with a period of 255 cycles.
	runCycles(2 * 255)
	baselineHeap := churn.MeasureLiveHeap()
	runCycles(10 * 255)
	baselineHeap.AssertGrowthBelow(t, 48<<10, s)
}

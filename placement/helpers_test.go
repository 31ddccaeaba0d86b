package placement_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

var (
	newNode      = placetest.NewNode
	newPod       = placetest.NewPod
	onNode       = placetest.WithNodeName
	withPriority = placetest.WithPriority
	withLabels   = placetest.WithLabels
	withOwner    = placetest.WithControllerOwner
	withSpec     = placetest.WithSpec
)

func newStandardRegistry() *placement.Registry { return rules.NewRegistry(featuregate.Default()) }

func newTestCluster(t testing.TB, profile *placement.Profile, objects ...runtime.Object) *placement.Cluster {
	t.Helper()
	c, err := placement.NewCluster(profile)
	require.NoError(t, err)
	for _, obj := range objects {
		require.NoError(t, c.Set(obj))
	}
	return c
}

func newSimulatorWithRegistry(t testing.TB, r *placement.Registry, objects ...runtime.Object) *placement.Simulator {
	t.Helper()
	profile, err := r.CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)
	return placement.NewSimulator(newTestCluster(t, profile, objects...))
}

func newTestSimulator(t testing.TB, objects ...runtime.Object) *placement.Simulator {
	t.Helper()
	return newSimulatorWithRegistry(t, newStandardRegistry(), objects...)
}

// newRegistryWithRule returns the standard registry with one more rule in every provider.
func newRegistryWithRule(t testing.TB, weight int64, newRule func() placement.Rule) *placement.Registry {
	t.Helper()
	r := newStandardRegistry()
	require.NoError(t, r.RegisterRule(placement.Definition{Name: "Extra", Weight: weight, New: func(placement.Setup) (placement.Rule, error) { return newRule(), nil }}))
	r.InsertPredicateKeyToAlgorithmProviderMap("Extra")
	if weight > 0 {
		r.InsertPriorityKeyToAlgorithmProviderMap("Extra")
	}
	return r
}

// formatPodPlacements lists each pod's node, or "-" if it was rejected, "!" if it is invalid,
// "?" if untried.
func formatPodPlacements(o placement.Outcome) string {
	var nodes []string
	for _, r := range o.Results {
		switch {
		case r.Err != nil:
			nodes = append(nodes, "!")
		case r.Refusal != nil:
			nodes = append(nodes, "-")
		case r.Node == "":
			nodes = append(nodes, "?")
		default:
			nodes = append(nodes, r.Node)
		}
	}
	return strings.Join(nodes, " ")
}

func placePodsAndFormatNodes(t testing.TB, s *placement.Simulator, options placement.Options, pods ...*corev1.Pod) string {
	return formatPodPlacements(s.Place(t.Context(), pods, options))
}

func getPodNames(pods []*corev1.Pod) (names []string) {
	for _, p := range pods {
		names = append(names, p.Name)
	}
	return names
}

// computeScores returns the pod's total on every node, in name order.
func computeScores(t testing.TB, c *placement.Cluster, p *corev1.Pod) []int64 {
	t.Helper()
	a, err := c.Prepare(t.Context(), p)
	require.NoError(t, err)
	var nodes []*placement.Node
	for n := range c.Nodes() {
		nodes = append(nodes, n)
	}
	scores, err := a.Score(nodes)
	require.NoError(t, err)
	return scores
}

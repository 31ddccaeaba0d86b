package placement_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
)

func acceptAll(*placement.Pod, any, *placement.Node) (bool, []placement.Reason, error) {
	return true, nil, nil
}

func scoreZero(*placement.Pod, any, *placement.Node) (int64, error) { return 0, nil }

func newEmptyRegistry() *placement.Registry { return placement.NewRegistry(featuregate.Default()) }

func newThreeNodeCluster(t *testing.T, r *placement.Registry, s placement.Selection) *placement.Cluster {
	t.Helper()
	profile, err := r.Compile(s)
	require.NoError(t, err)
	return newTestCluster(t, profile, newNode("a", ""), newNode("b", ""), newNode("c", ""))
}

func TestRegistryValidatesNames(t *testing.T) {
	for name, valid := range map[string]bool{"ab": true, "A-1": true, "a": false, "a_b": false, "a.b": false, "ab-": false, "ab\n": false} {
		r := newEmptyRegistry()
		assert.Equal(t, valid, r.RegisterFitPredicate(name, acceptAll) == nil, name)
		assert.Equal(t, valid, r.IsFitPredicateRegistered(name), name)
		assert.Equal(t, valid, r.RegisterPriorityFunction2(name, scoreZero, nil, 1) == nil, name)
		assert.Equal(t, valid, r.IsPriorityFunctionRegistered(name), name)
		assert.Equal(t, valid, r.RegisterAlgorithmProvider(name, nil, nil) == nil, name)
		assert.Equal(t, valid, r.RemoveFitPredicate(name) == nil, name)
	}
	assert.ErrorContains(t, newEmptyRegistry().RegisterFitPredicate("xx", nil), "no function")
}

func TestMandatoryPredicatesAndRemoval(t *testing.T) {
	r := newEmptyRegistry()
	require.NoError(t, errors.Join(r.RegisterMandatoryFitPredicate("mm", acceptAll), r.RegisterFitPredicate("xx", acceptAll),
		r.RegisterAlgorithmProvider("pp", []string{"xx"}, nil), r.RemovePredicateKeyFromAlgoProvider("pp", "mm")))
	assert.ErrorContains(t, r.RegisterFitPredicate("mm", acceptAll), "already registered")
	require.NoError(t, r.Replacing().RegisterFitPredicate("mm", acceptAll))
	profile, err := r.CompileProvider("pp")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"mm", "xx"}, profile.Predicates())

	clone := r.Clone()
	require.NoError(t, r.RemoveFitPredicate("xx"))
	_, err = r.CompileProvider("pp")
	assert.ErrorContains(t, err, `predicate "xx" is unknown`)
	assert.Equal(t, []string{"mm"}, r.ListRegisteredFitPredicates())
	assert.Equal(t, []string{"mm", "xx"}, clone.ListRegisteredFitPredicates())
	assert.Len(t, profile.Predicates(), 2, "a profile does not follow its registry")
}

func TestProvidersHaveIndependentRuleSelections(t *testing.T) {
	r := newStandardRegistry()
	assert.Equal(t, "ClusterAutoscalerProvider | DefaultProvider", r.ListAlgorithmProviders())
	hasPredicate := func(r *placement.Registry, provider string) bool {
		keys, _, err := r.GetAlgorithmProvider(provider)
		require.NoError(t, err)
		return keys[len(keys)-1] == "zz"
	}
	clone := r.Clone()
	require.NoError(t, r.InsertPredicateKeyToAlgoProvider(placement.DefaultProvider, "zz"))
	assert.True(t, hasPredicate(r, placement.DefaultProvider))
	assert.False(t, hasPredicate(r, placement.ClusterAutoscalerProvider), "providers share no set")
	assert.False(t, hasPredicate(clone, placement.DefaultProvider))
	r.InsertPredicateKeyToAlgorithmProviderMap("zz")
	assert.True(t, hasPredicate(r, placement.ClusterAutoscalerProvider))
	r.RemovePredicateKeyFromAlgorithmProviderMap("zz")
	assert.False(t, hasPredicate(r, placement.DefaultProvider) || hasPredicate(r, placement.ClusterAutoscalerProvider))
	assert.Error(t, r.InsertPredicateKeyToAlgoProvider("none", "zz"))

	for provider, expected := range map[string]string{placement.DefaultProvider: "empty", placement.ClusterAutoscalerProvider: "used"} {
		profile, err := r.CompileProvider(provider)
		require.NoError(t, err)
		assert.Subset(t, profile.Priorities(), map[string]int64{"TaintToleration": 3, "NodeAffinity": 2, "NodeResourcesBalancedAllocation": 1})
		c := newTestCluster(t, profile, newNode("empty", "cpu=4,memory=4Gi"), newNode("used", "cpu=4,memory=4Gi"), newPod("old", "cpu=2,memory=2Gi", onNode("used")))
		assert.Equal(t, expected, placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{}, newPod("p", "cpu=1,memory=1Gi")))
	}
}

func TestZeroAndOverflowingWeightsAreRejected(t *testing.T) {
	r := newEmptyRegistry()
	assert.Error(t, r.RegisterPriorityFunction2("aa", scoreZero, nil, 0))
	assert.Error(t, r.RegisterPriorityFunction2("aa", scoreZero, nil, 922337203685477580))
	require.NoError(t, r.RegisterPriorityFunction2("aa", scoreZero, nil, 500000000000000000))
	require.NoError(t, r.RegisterPriorityFunction2("bb", scoreZero, nil, 500000000000000000))
	assert.Equal(t, []string{"aa", "bb"}, r.ListRegisteredPriorityFunctions())
	_, err := r.Compile(placement.Selection{Priorities: map[string]int64{"aa": 0, "bb": 0}})
	assert.ErrorContains(t, err, "overflows")
	_, err = r.Compile(placement.Selection{Priorities: map[string]int64{"aa": 5e16, "bb": 5e16}})
	assert.ErrorContains(t, err, `"bb": the sum of the weights overflows`)
}

func TestListAndMapReducePriorityFunctionScores(t *testing.T) {
	r, metadataProducerCallCount := newEmptyRegistry(), 0
	r.RegisterPriorityMetadataProducerFactory(func(*placement.Cluster) placement.MetadataProducer {
		return func(*placement.Pod) any { metadataProducerCallCount++; return int64(10) }
	})
	scoreByNodeIndex := func(_ *placement.Pod, meta any, n *placement.Node) (int64, error) {
		return meta.(int64) * int64(n.Index()), nil
	}
	require.NoError(t, errors.Join(
		r.RegisterPriorityFunction("whole", func(*placement.Pod, []*placement.Node) ([]int64, error) { return []int64{1, 2, 3}, nil }, 1000),
		r.RegisterPriorityFunction2("mapped", scoreByNodeIndex, nil, 1),
		r.RegisterPriorityFunction2("reduced", scoreByNodeIndex, func(_ *placement.Pod, _ any, _ []*placement.Node, scores []int64) error {
			scores[0] = 100
			return nil
		}, 2),
		r.RegisterPriorityFunction2("outOfRange", func(*placement.Pod, any, *placement.Node) (int64, error) { return 101, nil }, nil, 1),
	))
	c := newThreeNodeCluster(t, r, placement.Selection{Priorities: map[string]int64{"whole": 0, "mapped": 0, "reduced": 0}})
	assert.Equal(t, []int64{1200, 2030, 3060}, computeScores(t, c, newPod("p", "")))
	assert.Equal(t, 1, metadataProducerCallCount)

	c = newThreeNodeCluster(t, r, placement.Selection{Priorities: map[string]int64{"outOfRange": 0}})
	outcome := placement.NewSimulator(c).Place(t.Context(), []*corev1.Pod{newPod("p", "")}, placement.Options{})
	assert.ErrorContains(t, outcome.Results[0].Err, "outOfRange: score 101 for node a is out of range")
}

func TestPredicateErrorsAndReasonsAreCountedAsRejections(t *testing.T) {
	r := newEmptyRegistry()
	r.RegisterPredicateMetadataProducerFactory(func(*placement.Cluster) placement.MetadataProducer {
		return func(p *placement.Pod) any { return p.Object.Name }
	})
	require.NoError(t, r.RegisterFitPredicate("byNodeName", func(_ *placement.Pod, meta any, n *placement.Node) (bool, []placement.Reason, error) {
		switch n.Name() {
		case "a":
			return true, nil, errors.New("broken")
		case "b":
			return false, nil, nil
		}
		return meta == "accepted", []placement.Reason{{Code: "One"}, {Code: "Two"}}, nil
	}))
	s := placement.NewSimulator(newThreeNodeCluster(t, r, placement.Selection{Predicates: []string{"byNodeName"}}))
	outcome := s.Place(t.Context(), []*corev1.Pod{newPod("accepted", ""), newPod("other", "cpu=1")}, placement.Options{})
	assert.Equal(t, "c -", formatPodPlacements(outcome))
	assert.Equal(t, "0/3 nodes fit: 1 One, 1 Refused, 1 Two, 1 broken", outcome.Results[1].Refusal.String())
	assert.Equal(t, []string{"resource requests"}, outcome.Results[1].Unchecked)
}

func TestFactoriesSeeTheirOwnCluster(t *testing.T) {
	r := newEmptyRegistry()
	require.NoError(t, r.RegisterFitPredicateFactory("beside", func(c *placement.Cluster) placement.FitPredicate {
		return func(_ *placement.Pod, _ any, n *placement.Node) (bool, []placement.Reason, error) {
			return c.Pod("leader").NodeName() == n.Name(), nil, nil
		}
	}))
	c := newThreeNodeCluster(t, r, placement.Selection{Predicates: []string{"beside"}})
	require.NoError(t, c.Set(newPod("leader", "", onNode("b"))))
	assert.Equal(t, "b", placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{}, newPod("p", "")))
	fork := c.Fork()
	require.NoError(t, fork.Set(newPod("leader", "", onNode("c"))))
	assert.Equal(t, "c", placePodsAndFormatNodes(t, placement.NewSimulator(fork), placement.Options{}, newPod("q", "")))
	assert.Equal(t, "b", placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{}, newPod("q", "")))
}

func TestEquivalenceFunctionControlsPredicateCaching(t *testing.T) {
	countCalls := func(equivalence placement.EquivalenceFunction, second *corev1.Pod) (callCount int) {
		r := newEmptyRegistry()
		r.RegisterGetEquivalencePodFunction(equivalence)
		require.NoError(t, r.RegisterNodeLocalFitPredicate("counted", func(_ *placement.Pod, _ any, node *placement.Node) (bool, []placement.Reason, error) {
			callCount++
			return node.Name() == "c", nil, nil
		}))
		placePodsAndFormatNodes(t, placement.NewSimulator(newThreeNodeCluster(t, r, placement.Selection{Predicates: []string{"counted"}})), placement.Options{}, newPod("p", ""), second)
		return callCount
	}
	assert.Equal(t, 3+1, countCalls(nil, newPod("q", "")), "only the changed node is evaluated again")
	assert.Equal(t, 3+3, countCalls(nil, newPod("q", "cpu=1")), "the default class includes the spec")
	assert.Equal(t, 3+1, countCalls(func(*placement.Pod) string { return "all" }, newPod("q", "cpu=1")))
	assert.Equal(t, 3+3, countCalls(func(*placement.Pod) string { return "" }, newPod("q", "")))
}

package placement_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

var firstFitOptions = placement.Options{FirstFit: true}

func newNodes(n int, allocatable string) (nodes []runtime.Object) {
	for i := range n {
		nodes = append(nodes, newNode(fmt.Sprint("n", i), allocatable))
	}
	return nodes
}

func newReplicas(n int, requests string, options ...placetest.PodOption) (pods []*corev1.Pod) {
	for i := range n {
		pods = append(pods, newPod(fmt.Sprint("p", i), requests, options...))
	}
	return pods
}

func TestFirstFitIsRoundRobinAndHintsRepeatIt(t *testing.T) {
	predicateCallCount, r := 0, newStandardRegistry()
	require.NoError(t, r.RegisterMandatoryFitPredicate("counted", func(*placement.Pod, any, *placement.Node) (bool, []placement.Reason, error) {
		predicateCallCount++
		return true, nil, nil
	}))
	s, pods := newSimulatorWithRegistry(t, r, newNodes(3, "cpu=4")...), newReplicas(4, "cpu=2")
	s.Fork()
	assert.Equal(t, "n0 n1 n2 n0", placePodsAndFormatNodes(t, s, firstFitOptions, pods...))
	require.NoError(t, s.Revert())
	s.Hints().DropOld()
	predicateCallCount = 0
	secondOutcome := s.Place(t.Context(), pods, firstFitOptions)
	assert.Equal(t, "n0 n1 n2 n0", formatPodPlacements(secondOutcome))
	assert.Equal(t, []int{4, 0}, []int{predicateCallCount, secondOutcome.Searches})
	assert.Error(t, s.Commit())
}

func TestHintedPodIsPlacedFirstAtEqualPriority(t *testing.T) {
	for priority, expected := range []string{"n1 n0", "n0 n1"} {
		s := newTestSimulator(t, newNodes(2, "cpu=4")...)
		s.Hints().Set("y", "n0")
		assert.Equal(t, expected, placePodsAndFormatNodes(t, s, firstFitOptions, newPod("x", "cpu=4", withPriority(int32(priority))), newPod("y", "cpu=4")))
		hint, _ := s.Hints().Get("y")
		assert.Equal(t, expected[3:], hint)
	}
}

// autoscaler#7596
func TestHintToRemovedNode(t *testing.T) {
	s := newTestSimulator(t, newNodes(1, "cpu=4")...)
	s.Hints().Set("p", "gone")
	assert.Equal(t, "n0", placePodsAndFormatNodes(t, s, firstFitOptions, newPod("p", "cpu=1")))
	hint, _ := s.Hints().Get("p")
	assert.Equal(t, "n0", hint)
}

func TestSimilarPodsAreSearchedOnce(t *testing.T) {
	placeUnschedulablePods := func(pods []*corev1.Pod) placement.Outcome {
		outcome := newTestSimulator(t, newNodes(1, "cpu=4")...).Place(t.Context(), pods, firstFitOptions)
		assert.NotContains(t, formatPodPlacements(outcome), "n0")
		return outcome
	}
	makeUnique := func(p *corev1.Pod) {
		p.Spec.Hostname, p.Spec.Containers[0].Env = p.Name, []corev1.EnvVar{{Name: "ME", Value: p.Name}}
		withSpec("volumes: [{name: token-" + p.Name + ", projected: {}}]")(p)
	}
	replicas := newReplicas(2000, "cpu=5", makeUnique, withOwner("ReplicaSet", "rs"))
	originalPod := replicas[1].DeepCopy()
	assert.Equal(t, 1, placeUnschedulablePods(replicas).Searches)
	assert.Equal(t, originalPod, replicas[1])
	assert.Equal(t, 3, placeUnschedulablePods(newReplicas(3, "cpu=5", withOwner("DaemonSet", "ds"))).Searches)
	assert.Equal(t, 3, placeUnschedulablePods(newReplicas(3, "cpu=5")).Searches)

	podsWithIDLabels := newReplicas(14, "cpu=5", withOwner("ReplicaSet", "rs"), func(p *corev1.Pod) { withLabels("id=" + p.Name)(p) })
	podsWithIDLabels[12].Labels, podsWithIDLabels[13].Labels = podsWithIDLabels[0].Labels, podsWithIDLabels[10].Labels
	outcome := placeUnschedulablePods(podsWithIDLabels)
	assert.Equal(t, []int{13, 1}, []int{outcome.Searches, outcome.OverflowingControllers})
}

func TestSimilarPodIsRetriedAfterAnotherPlacement(t *testing.T) {
	withAffinityToB := withSpec(`affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
		[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: b}}}]}}`)
	assert.Equal(t, "- n0 n0", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(1, "")...), firstFitOptions,
		newPod("a1", "", withAffinityToB, withOwner("Job", "a")), newPod("b", "", withLabels("app=b")), newPod("a2", "", withAffinityToB, withOwner("Job", "a"))))
}

func TestPlaceStopsOnFailureOrCancellation(t *testing.T) {
	pods := []*corev1.Pod{newPod("a", "cpu=5", withPriority(10)), newPod("b", "cpu=1", withPriority(10)), newPod("c", "cpu=1")}
	assert.Equal(t, "- ? ?", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(1, "cpu=4")...), placement.Options{BreakOnFailure: true}, pods...))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, "? ? ?", formatPodPlacements(newTestSimulator(t, newNodes(1, "cpu=4")...).Place(ctx, pods, firstFitOptions)))
}

// autoscaler#6045
func TestCallerControlsPodAndNodeOrder(t *testing.T) {
	small := newPod("s", "cpu=6")
	small2 := newPod("s2", "cpu=6")
	large := newPod("l", "cpu=12")
	large2 := newPod("l2", "cpu=12")
	assert.Equal(t, "n0 n1 n2 -", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(3, "cpu=16")...), firstFitOptions, small, small2, large, large2))
	assert.Equal(t, "n0 n1 n2 n2", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(3, "cpu=16")...), firstFitOptions, large, large2, small, small2))
	compareByIndexDescending := func(a, b *placement.Node) int { return b.Index() - a.Index() }
	assert.Equal(t, "n2 n2 n1 n0", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(3, "cpu=16")...), placement.Options{FirstFit: true, Order: compareByIndexDescending}, small, small2, large, large2))
	assert.Equal(t, "n2 n1", placePodsAndFormatNodes(t, newTestSimulator(t, newNodes(3, "cpu=16")...), placement.Options{Order: compareByIndexDescending}, small, small2), "it breaks ties")
}

// Regression cases from kube-scheduler's equivalence cache.
func TestCachedResultsAreInvalidated(t *testing.T) {
	options, n := placement.Options{NoHints: true}, newNode("n0", "cpu=4")
	occupyingPod := newPod("blocker", "cpu=3", onNode("n0"), withSpec("schedulerName: other"))
	s := newTestSimulator(t, n, occupyingPod)
	assert.Equal(t, "-", placePodsAndFormatNodes(t, s, options, newPod("a", "cpu=2")), "kubernetes#63002")
	s.Cluster().Remove(occupyingPod)
	assert.Equal(t, "n0", placePodsAndFormatNodes(t, s, options, newPod("a", "cpu=2")), "kubernetes#62921")
	cordoned := n.DeepCopy()
	cordoned.Spec.Unschedulable = true
	require.NoError(t, s.Cluster().Set(cordoned))
	assert.Equal(t, "-", placePodsAndFormatNodes(t, s, options, newPod("b", "cpu=2")), "kubernetes#58780")

	c := newTestCluster(t, compileProfile(t, policyFileHeader+"predicates: [{name: PodFitsResources}]"), n)
	assert.Equal(t, "n0 -", placePodsAndFormatNodes(t, placement.NewSimulator(c), options, newReplicas(2, "cpu=3")...), "kubernetes#70991")

	s = newTestSimulator(t, n)
	a, b := newPod("a", "", withLabels("app=a")), newPod("b", "", withSpec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
		[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: a}}}]}}`))
	s.Fork()
	assert.Equal(t, "n0", placePodsAndFormatNodes(t, s, options, a))
	require.NoError(t, s.Revert())
	assert.Equal(t, "n0 -", placePodsAndFormatNodes(t, s, options, b, a), "kubernetes#67680")
}

func TestInvalidPodsDoNotAffectOthers(t *testing.T) {
	withoutUID := func(p *corev1.Pod) { p.UID = "" }
	var progress []int
	outcome := newTestSimulator(t, newNodes(2, "cpu=4")...).Place(t.Context(), []*corev1.Pod{
		nil, newPod("negative", "cpu=-1"), newPod("x", "cpu=4", withoutUID), newPod("x", "", withoutUID), newPod("y", "cpu=4", withoutUID), newPod("pinned", "", onNode("n1")),
	}, placement.Options{Progress: func(done, _ int) { progress = append(progress, done) }})
	assert.Equal(t, "! ! n0 ! n1 n1", formatPodPlacements(outcome))
	assert.ErrorContains(t, outcome.Results[1].Err, "spec.containers[0].resources.requests")
	assert.Equal(t, []int{4, 5, 6}, progress)
}

func TestNodeRequestSumsSaturate(t *testing.T) {
	a, b := newPod("a", "memory=7Ei", onNode("n0")), newPod("b", "memory=7Ei", onNode("n0"))
	s := newTestSimulator(t, newNode("n0", "memory=1Gi"), a, b, newPod("c", "memory=1Mi", onNode("n0")))
	assert.Equal(t, "-", placePodsAndFormatNodes(t, s, firstFitOptions, newPod("p", "memory=1")))
	s.Cluster().Remove(a)
	s.Cluster().Remove(b)
	assert.Equal(t, int64(1<<20), s.Cluster().Node("n0").Memory().Requested)
}

func TestDrain(t *testing.T) {
	withReplicaSetOwner := withOwner("ReplicaSet", "rs")
	s := newTestSimulator(t, append(newNodes(3, "cpu=4"), newPod("a", "cpu=3", onNode("n0"), withReplicaSetOwner), newPod("b", "cpu=3", onNode("n1"), withReplicaSetOwner),
		newPod("agent", "cpu=1", onNode("n0"), withOwner("DaemonSet", "ds")))...)
	c := s.Cluster()
	outcome, err := s.CanDrain(t.Context(), "n0", firstFitOptions)
	require.NoError(t, err)
	assert.Equal(t, "n2", formatPodPlacements(outcome))
	assert.Equal(t, "n0", c.Pod("a").NodeName())

	outcome, err = s.Drain(t.Context(), "n0", firstFitOptions)
	require.NoError(t, err)
	assert.True(t, outcome.AllPlaced())
	assert.Nil(t, c.Node("n0"))
	assert.Nil(t, c.Pod("agent"))

	outcome, err = s.Drain(t.Context(), "n1", firstFitOptions)
	require.NoError(t, err)
	assert.Equal(t, "0/2 nodes fit: 1 Insufficient cpu, 1 node(s) were not allowed", outcome.Results[0].Refusal.String())
	assert.Equal(t, "n1", c.Pod("b").NodeName())
	assert.Empty(t, c.Node("n1").Object.Spec.Taints)
	_, err = s.Drain(t.Context(), "n0", firstFitOptions)
	assert.Error(t, err)
}

// autoscaler#8164
func TestADrainedNodeStillCountsAsADomain(t *testing.T) {
	for policy, expected := range map[string]string{"Ignore": "-", "Honor": "n1"} {
		withSpreadConstraint := withSpec(`topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule,
			labelSelector: {matchLabels: {app: a}}, nodeTaintsPolicy: ` + policy + `}]`)
		s := newTestSimulator(t, append(newNodes(2, ""), newPod("a", "", onNode("n0"), withLabels("app=a"), withSpreadConstraint), newPod("b", "", onNode("n1"), withLabels("app=a"), withSpreadConstraint))...)
		outcome, err := s.CanDrain(t.Context(), "n0", placement.Options{FirstFit: true, ForceDrain: true})
		require.NoError(t, err)
		assert.Equal(t, expected, formatPodPlacements(outcome))
	}
}

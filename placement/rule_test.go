package placement_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

var preemptOptions = placement.Options{Preempt: true}

// newRegistryWithSteps returns a registry with an additional rule that returns steps
// for every pod.
func newRegistryWithSteps(t *testing.T, weight int64, steps placement.Steps) *placement.Registry {
	return newRegistryWithRule(t, weight, func() placement.Rule {
		return placement.RuleFunc(func(context.Context, *placement.Attempt) (placement.Steps, error) { return steps, nil })
	})
}

func TestScaleNormalizesRawScores(t *testing.T) {
	for _, c := range []struct {
		scale         placement.Scale
		raw, expected []int64
	}{
		{placement.HighestIsBest, []int64{0, 1, 3}, []int64{0, 33, 100}},
		{placement.HighestIsWorst, []int64{0, 1, 3}, []int64{100, 67, 0}},
		{placement.HighestIsWorst, []int64{0, 0, 0}, []int64{100, 100, 100}},
		{placement.HighestIsBest, []int64{0, 1 << 61, 1 << 62}, []int64{0, 50, 100}},
	} {
		r := newRegistryWithSteps(t, 1, placement.Steps{Scale: c.scale, Score: func(n *placement.Node) int64 { return c.raw[n.Index()] }})
		assert.Equal(t, c.expected, computeScores(t, newThreeNodeCluster(t, r, placement.Selection{Priorities: map[string]int64{"Extra": 1}}), newPod("p", "")))
	}
}

func TestPreemptionByPriority(t *testing.T) {
	lowPriorityPod := newPod("low", "cpu=2", onNode("n0"), withPriority(1), withLabels("app=low"))
	mediumPriorityPod := newPod("mid", "cpu=2", onNode("n0"), withPriority(2))
	otherNodePod := newPod("other", "cpu=4", onNode("n1"), withPriority(3))
	placeAndListVictims := func(s *placement.Simulator, p *corev1.Pod) []string {
		for _, running := range []*corev1.Pod{lowPriorityPod, mediumPriorityPod, otherNodePod} {
			require.NoError(t, s.Cluster().Set(running))
		}
		result := s.Place(t.Context(), []*corev1.Pod{p}, preemptOptions).Results[0]
		for _, running := range []*corev1.Pod{lowPriorityPod, mediumPriorityPod, otherNodePod} {
			assert.Equal(t, slices.Contains(result.Victims, running), s.Cluster().Pod(running.UID) == nil)
		}
		return getPodNames(result.Victims)
	}
	twoNodes := newNodes(2, "cpu=4")
	assert.Equal(t, []string{"low"}, placeAndListVictims(newTestSimulator(t, twoNodes...), newPod("p", "cpu=2", withPriority(9))))
	assert.Equal(t, []string{"mid", "low"}, placeAndListVictims(newTestSimulator(t, twoNodes...), newPod("p", "cpu=3", withPriority(9))))
	assert.Empty(t, placeAndListVictims(newTestSimulator(t, twoNodes...), newPod("p", "cpu=3", withPriority(2))), "no pod is evicted if the preemptor still does not fit")
	assert.Empty(t, placeAndListVictims(newTestSimulator(t, twoNodes...), newPod("p", "cpu=2", withPriority(9), withSpec("preemptionPolicy: Never"))))

	budget := placetest.DecodeObject[policyv1.PodDisruptionBudget]("metadata: {namespace: ns, name: low}, spec: {selector: {matchLabels: {app: low}}}")
	assert.Equal(t, []string{"mid"}, placeAndListVictims(newTestSimulator(t, append(twoNodes, budget)...), newPod("p", "cpu=2", withPriority(9))))

	registryProtectingFirstNode := newRegistryWithSteps(t, 0, placement.Steps{Protects: func(victim *placement.Pod) bool { return victim.NodeName() == "n0" }})
	assert.Equal(t, []string{"other"}, placeAndListVictims(newSimulatorWithRegistry(t, registryProtectingFirstNode, twoNodes...), newPod("p", "cpu=2", withPriority(9))))

	registryEvictingFirstPod := newRegistryWithSteps(t, 0, placement.Steps{Preempt: func(dryRun *placement.Trial) []*placement.Pod { return dryRun.Node.Pods()[:1] }})
	assert.Equal(t, []string{"other"}, placeAndListVictims(newSimulatorWithRegistry(t, registryEvictingFirstPod, twoNodes...), newPod("p", "cpu=3")), "a rule names any priority, and is checked")
}

func TestAVictimOfTheSameRunIsNotReportedAsPlaced(t *testing.T) {
	registryEvictingAllPods := newRegistryWithSteps(t, 0, placement.Steps{Preempt: func(dryRun *placement.Trial) []*placement.Pod { return dryRun.Node.Pods() }})
	outcome := newSimulatorWithRegistry(t, registryEvictingAllPods, newNodes(1, "cpu=4")...).Place(t.Context(), newReplicas(2, "cpu=3"), preemptOptions)
	assert.Equal(t, "- n0", formatPodPlacements(outcome))
	assert.Equal(t, placement.CodeEvicted, outcome.Results[0].Refusal.Reason.Code)
}

// podPairRule binds pods with the same "group" label in pairs, or not at all.
type podPairRule struct{ assumedCountByGroup map[string]int }

func (r *podPairRule) Fork() placement.Rule {
	return &podPairRule{maps.Clone(r.assumedCountByGroup)}
}
func (r *podPairRule) Group(p *placement.Pod) string { return p.Object.Labels["group"] }

func (r *podPairRule) Needs(*placement.Pod) bool { return true }

func (r *podPairRule) AdmitGroup(_ *placement.Cluster, pods []*placement.Pod, _ bool) (rejection placement.Reason) {
	if len(pods) < 2 {
		rejection.Code = "Lonely"
	}
	return rejection
}

func (r *podPairRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	group := r.Group(a.Pod)
	if group == "" {
		return placement.Steps{}, nil
	}
	return placement.Steps{
		Reserve: func(*placement.Node) (map[string]string, placement.Reason) {
			r.assumedCountByGroup[group]++
			return map[string]string{"paired": group}, placement.Reason{}
		},
		Release: func() { r.assumedCountByGroup[group]-- },
		Permit: func() (verdict placement.Verdict) {
			if r.assumedCountByGroup[group]%2 == 1 {
				verdict.Action = placement.Wait
			}
			return verdict
		},
		Fail: func(reason placement.Reason) placement.Verdict {
			return placement.Verdict{Action: placement.Abandon, Reason: reason}
		},
	}, nil
}

func newPodPairSimulator(t *testing.T) (s *placement.Simulator, getAssumedCount func() int) {
	s = newSimulatorWithRegistry(t, newRegistryWithRule(t, 0, func() placement.Rule { return &podPairRule{map[string]int{}} }), newNode("n0", "cpu=4"), newPod("old", "cpu=1", onNode("n0")))
	return s, func() int {
		rule, _ := placement.RuleOf[*podPairRule](s.Cluster())
		return rule.assumedCountByGroup["g"]
	}
}

func TestGroupMembersArePlacedOrReleasedTogether(t *testing.T) {
	withGroupLabel, withHostPort := withLabels("group=g"), withSpec("containers: [{ports: [{hostPort: 80}]}]")
	s, getAssumedCount := newPodPairSimulator(t)
	outcome := s.Place(t.Context(), []*corev1.Pod{newPod("a", "cpu=1", withGroupLabel), newPod("between", "cpu=2"), newPod("b", "cpu=1", withGroupLabel), newPod("odd", "cpu=1", withGroupLabel)}, placement.Options{})
	assert.Equal(t, "n0 - n0 -", formatPodPlacements(outcome), "members are tried consecutively, and a waiting member is released")
	assert.Equal(t, 2, getAssumedCount())
	assert.Equal(t, "g", s.Cluster().Pod("a").Object.Annotations["paired"])
	assert.Empty(t, outcome.Results[0].Pod.Annotations)

	s, getAssumedCount = newPodPairSimulator(t)
	assert.Equal(t, "- - - n0", placePodsAndFormatNodes(t, s, placement.Options{}, newPod("a", "cpu=3", withGroupLabel, withHostPort), newPod("b", "cpu=3", withGroupLabel), newPod("c", "", withGroupLabel), newPod("next", "cpu=3", withHostPort)))
	assert.Zero(t, getAssumedCount())

	s, _ = newPodPairSimulator(t)
	outcome = s.Place(t.Context(), []*corev1.Pod{newPod("a", "cpu=4", withGroupLabel, withPriority(1)), newPod("b", "cpu=1", withGroupLabel, withPriority(1))}, preemptOptions)
	assert.Equal(t, "- -", formatPodPlacements(outcome))
	assert.Empty(t, outcome.Results[0].Victims)
	assert.NotNil(t, s.Cluster().Pod("old"), "the eviction is undone")

	assert.Equal(t, "Lonely", s.Place(t.Context(), []*corev1.Pod{newPod("a", "", withGroupLabel)}, preemptOptions).Results[0].Refusal.Reason.Code)
}

func TestAttemptUnderALiveScheduler(t *testing.T) {
	s, getAssumedCount := newPodPairSimulator(t)
	c, p := s.Cluster(), newPod("a", "cpu=2", withLabels("group=g"))
	reservePod := func() *placement.Attempt {
		a, err := c.Prepare(t.Context(), p)
		require.NoError(t, err)
		_, rejection := a.Reserve(c.Node("n0"))
		require.False(t, rejection.Refused())
		return a
	}
	getFreeCPU := func() int64 { return c.Node("n0").CPU().Free() }
	a := reservePod()
	require.NoError(t, c.Set(p))
	assert.Equal(t, int64(1000), getFreeCPU(), "an update without spec.nodeName keeps the pod assumed")
	a.Release()
	a.Release()
	assert.Equal(t, []int64{3000, 0}, []int64{getFreeCPU(), int64(getAssumedCount())})
	assert.Error(t, a.Bind())

	a = reservePod()
	require.NoError(t, c.Set(newPod("a", "cpu=2", onNode("n0"))))
	a.Release()
	assert.Equal(t, []int64{1000, 1}, []int64{getFreeCPU(), int64(getAssumedCount())}, "the observed pod replaces the assumed one")
}

// multiHookRule sets each node's cpu to 4 from the year 2000 on, reverses the queue, and has one
// stand-in.
type multiHookRule struct{ standInNodeName *string }

func (multiHookRule) Advance(c *placement.Cluster, _ time.Time)        { c.Refresh() }
func (multiHookRule) Sort(_ *placement.Cluster, pods []*placement.Pod) { slices.Reverse(pods) }
func (multiHookRule) StandIns(*placement.Cluster) []*corev1.Pod {
	return []*corev1.Pod{newPod("stand-in", "cpu=2")}
}

func (multiHookRule) EditNode(c *placement.Cluster, n *corev1.Node) *corev1.Node {
	if c.Now().Year() < 2000 {
		return n
	}
	return newNode(n.Name, "cpu=4")
}

func (r multiHookRule) Prepare(_ context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
	if a.Pod.StandIn() {
		steps.Reserve = func(n *placement.Node) (map[string]string, placement.Reason) {
			*r.standInNodeName = n.Name()
			return nil, placement.Reason{}
		}
	}
	return steps, nil
}

func TestEditNodeSortAndStandInsHooks(t *testing.T) {
	var standInNodeName string
	s := newSimulatorWithRegistry(t, newRegistryWithRule(t, 0, func() placement.Rule { return multiHookRule{&standInNodeName} }), newNode("n0", "cpu=2"))
	s.Fork()
	assert.Equal(t, "- n0 n0", placePodsAndFormatNodes(t, s, firstFitOptions, newReplicas(2, "cpu=2")...), "the stand-in uses no node resources")
	assert.Equal(t, "n0", standInNodeName)
	require.NoError(t, s.Revert())
	s.Cluster().Advance(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
	assert.Equal(t, "n0 n0 n0", placePodsAndFormatNodes(t, s, firstFitOptions, newReplicas(2, "cpu=2")...))
	s.Cluster().Advance(time.Time{})
	assert.Contains(t, s.Cluster().Utilization(), placement.Utilization{Resource: "cpu", Requested: 4000, Allocatable: 2000})
}

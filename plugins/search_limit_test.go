package plugins

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// searchLimitRule reaches its search limit on a node that has exactly one pod, and rejects a
// node that has more.
type searchLimitRule struct{}

func (searchLimitRule) Prepare(context.Context, *placement.Attempt) (placement.Steps, error) {
	return placement.Steps{Filter: func(node *placement.Node) placement.Reason {
		switch len(node.Pods()) {
		case 0:
			return placement.Reason{}
		case 1:
			return placement.Reason{Code: numa.SearchLimit.String()}
		default:
			return placement.Reason{Code: "Full"}
		}
	}}, nil
}

func TestSearchLimitDoesNotCausePreemption(t *testing.T) {
	pod := placetest.NewPod("pod", "cpu=8", withQuota("team"), placetest.WithPriority(10))
	firstVictim := placetest.NewPod("first", "cpu=4", withQuota("team"), placetest.WithNodeName("full"))
	secondVictim := placetest.NewPod("second", "cpu=4", withQuota("team"), placetest.WithNodeName("full"))
	startWithSearchLimitRule := func(t *testing.T, pluginNames ...string) *testFixture {
		fixture := newFixture(t, pod, firstVictim, secondVictim, placetest.NewNode("full", "cpu=8"), placetest.NewNode("unknown", "cpu=32"),
			placetest.NewPod("other", "cpu=1", placetest.WithNodeName("unknown"), placetest.WithPriority(20)))
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {min: {cpu: "16"}, max: {cpu: "16"}}`)
		require.NoError(t, fixture.set.registry.RegisterRule(placement.Definition{
			Name: "Limited",
			New:  func(placement.Setup) (placement.Rule, error) { return searchLimitRule{}, nil },
		}))
		return fixture.startPlugins(append(pluginNames, "Limited")...)
	}
	runWithFakeClock(t, "by PostFilter", func(t *testing.T) {
		fixture := startWithSearchLimitRule(t, ElasticQuota)
		cycle := fixture.NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		assert.Equal(t, fwk.UnschedulableAndUnresolvable, cycle.Filter("unknown").Code())
		assert.Empty(t, cycle.PostFilterAndGetNominatedNode())
		assert.Empty(t, fixture.waitForEvictions())
	})
	runWithFakeClock(t, "by DefaultPreemption", func(t *testing.T) {
		cycle := startWithSearchLimitRule(t).NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		require.Nil(t, cycle.CloneCycle().SimulateRemovePod(firstVictim).SimulateRemovePod(secondVictim).Filter("full"))
		require.NotNil(t, cycle.Filter("unknown"))
		assert.Equal(t, errPreemptionSkippedAtSearchLimit.Error(), cycle.CloneCycle().SimulateRemovePod(firstVictim).SimulateRemovePod(secondVictim).Filter("full").Message())
	})
	runWithFakeClock(t, "of a pod whose reprieve is unknown", func(t *testing.T) {
		fixture := startWithSearchLimitRule(t)
		cycle := fixture.NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		dryRun := cycle.CloneCycle().SimulateRemovePod(firstVictim).SimulateRemovePod(secondVictim)
		require.NotNil(t, dryRun.SimulateAddPod(firstVictim, "full").Filter("full"))
		status := fixture.Plugins[0].(*rulePlugin).RemovePod(t.Context(), dryRun, pod, podInfo{pod: firstVictim}, nil)
		assert.ErrorIs(t, status.AsError(), errPreemptionSkippedAtSearchLimit)
		assert.Nil(t, cycle.CloneCycle().SimulateRemovePod(firstVictim).SimulateRemovePod(secondVictim).Filter("full"), "other dry runs are unaffected")
	})
}

type podInfo struct {
	fwk.PodInfo
	pod *corev1.Pod
}

func (p podInfo) GetPod() *corev1.Pod { return p.pod }

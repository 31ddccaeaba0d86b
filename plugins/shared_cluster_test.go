package plugins

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

func TestCycleUsesLiveClusterUntilReserveOrTimeUpdate(t *testing.T) {
	pod, podAddedDuringCycle := placetest.NewPod("pod", "cpu=1"), placetest.NewPod("other", "cpu=1", placetest.WithNodeName("node"))
	// startCycle runs PreFilter with a rule that accepts only empty nodes, and then creates podAddedDuringCycle.
	startCycle := func(t *testing.T) (fixture *testFixture, prepareCount *int, filterAndReserve func() (filterStatus, reserveStatus *fwk.Status)) {
		fixture, prepareCount = newFixture(t, placetest.NewNode("node", "cpu=8"), pod), new(int)
		rule := placement.RuleFunc(func(context.Context, *placement.Attempt) (placement.Steps, error) {
			*prepareCount++
			return placement.Steps{Filter: func(node *placement.Node) (reason placement.Reason) {
				if len(node.Pods()) > 0 {
					reason.Code = "NotEmpty"
				}
				return reason
			}}, nil
		})
		require.NoError(t, fixture.set.registry.RegisterRule(placement.Definition{Name: "Empty", New: func(placement.Setup) (placement.Rule, error) { return rule, nil }}))
		cycle := fixture.startPlugins("Empty").NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		fixture.UpsertPod(podAddedDuringCycle)
		synctest.Wait()
		return fixture, prepareCount, func() (_, _ *fwk.Status) { return cycle.Filter("node"), cycle.Reserve("node") }
	}
	runWithFakeClock(t, "prepares once, and applies events after Reserve", func(t *testing.T) {
		fixture, prepareCount, filterAndReserve := startCycle(t)
		filterStatus, reserveStatus := filterAndReserve()
		assert.Nil(t, filterStatus)
		assert.Nil(t, reserveStatus)
		assert.Equal(t, 1, *prepareCount)
		assert.Len(t, fixture.set.cluster.Node("node").Pods(), 2)
	})
	runWithFakeClock(t, "ends within clusterTimeUpdatePeriod, and the cycle continues on a fork", func(t *testing.T) {
		fixture, _, filterAndReserve := startCycle(t)
		time.Sleep(clusterTimeUpdatePeriod)
		synctest.Wait()
		assert.NotNil(t, fixture.set.cluster.Pod(podAddedDuringCycle.UID))
		filterStatus, reserveStatus := filterAndReserve()
		assert.Nil(t, filterStatus)
		assert.Equal(t, "NotEmpty", reserveStatus.Message())
	})
}

func TestRulesWithoutObjects(t *testing.T) {
	pod := placetest.NewPod("pod", "cpu=2", withQuota("team"))
	runWithFakeClock(t, "are skipped without the lock, and enforced at Reserve once they have objects", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), pod).startPlugins(Names()...)
		cycle := fixture.NewCycle(pod)
		fixture.set.lockCluster()
		assert.Nil(t, cycle.PreFilter())
		assert.Len(t, cycle.FindFeasibleNodes(1), 1)
		fixture.set.unlockCluster()

		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {max: {cpu: "1"}}`)
		synctest.Wait()
		assert.Contains(t, cycle.Reserve("node").Message(), "limit 1")
		assert.Contains(t, fixture.NewCycle(pod).PreFilter().Message(), "limit 1")
	})
	runWithFakeClock(t, "reject a pod that requires a reservation", func(t *testing.T) {
		owner := pod.DeepCopy()
		owner.Annotations = map[string]string{reservation.AnnotationAffinity: `{"name":"missing"}`}
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), owner).startPlugins(Names()...)
		assert.True(t, fixture.NewCycle(owner).PreFilter().IsRejected())
	})
}

// The scheduling cycle calls Unreserve if another plugin rejects the pod at Reserve or Permit.
func TestUnreserveInSchedulingCycleMakesNoAPIRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture, a, _ := newSingleGPUFixture(t)
		fixture.Client.ClearActions()
		cycle := fixture.NewCycle(a)
		require.Nil(t, cycle.RunUntilReserved("node"))
		cycle.Unreserve()
		assert.Empty(t, fixture.Client.Actions())
		assert.Empty(t, fixture.set.forkCluster().Node("node").Pods())
	})
}

func TestSignPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"))
		fixture.UpsertCustomObject("Reservation", `metadata: {name: reserved, uid: reserved}, status: {phase: Available, nodeName: node},
			spec: {ttl: 0s, owners: [{object: {name: owner}}], template: {spec: {containers: [{resources: {requests: {cpu: "1"}}}]}}}`)
		plugin := fixture.startPlugins(Reservation).Plugins[0].(fwk.SignPlugin)
		signPod := func(pod *corev1.Pod) []fwk.SignFragment {
			fragments, status := plugin.SignPod(t.Context(), pod)
			require.Nil(t, status)
			return fragments
		}
		signature := signPod(placetest.NewPod("a", "cpu=1"))
		assert.Equal(t, signature, signPod(placetest.NewPod("b", "cpu=1")))
		assert.NotEqual(t, signature, signPod(placetest.NewPod("a", "cpu=2")))
		assert.NotEqual(t, signature, signPod(placetest.NewPod("a", "cpu=1", withQuota("team"))))
		_, status := plugin.SignPod(t.Context(), placetest.NewPod("owner", "cpu=1"))
		assert.True(t, status.IsRejected())
	})
}

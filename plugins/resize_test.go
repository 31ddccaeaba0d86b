package plugins

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/reservation"
)

// newResizingPod returns a pod of priority 10 on "node", whose resize from 2 to 4 CPUs is deferred.
func newResizingPod(options ...placetest.PodOption) *corev1.Pod {
	pod := placetest.NewPod("resizing", "cpu=4", append(options, placetest.WithNodeName("node"), placetest.WithPriority(10))...)
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonDeferred}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name:      pod.Spec.Containers[0].Name,
		Resources: &corev1.ResourceRequirements{Requests: placetest.ParseResources("cpu=2")},
	}}
	return pod
}

func TestRelevanceForPodResize(t *testing.T) {
	runWithFakeClock(t, "only plugins that restrict victims are relevant", func(t *testing.T) {
		var relevant []string
		for _, p := range newFixture(t).startPlugins(Names()...).Plugins {
			if p.Name() != KallotTopology && p.(interface{ IsRelevantForPodResize() bool }).IsRelevantForPodResize() {
				relevant = append(relevant, p.Name())
			}
		}
		assert.Equal(t, []string{ElasticQuota, Reservation, KallotPreemption, Coscheduling}, relevant)
	})
	runWithFakeClock(t, "a running gang member is not filtered, reserved or delayed", func(t *testing.T) {
		pod := newResizingPod(plugintest.WithLabel(gang.LabelPluginsPodGroup, "job"))
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), pod)
		fixture.UpsertCustomObject("PodGroup", `metadata: {name: job, namespace: ns}, spec: {minMember: 2}`)
		fixture.overloadNode("node")
		cycle := fixture.startPlugins(Names()...).NewCycle(pod)
		require.Nil(t, cycle.RunUntilReserved("node"))
		assert.Nil(t, cycle.Permit())
		cycle.Unreserve()
		assert.Len(t, fixture.set.forkCluster().Node("node").Pods(), 1)
	})
}

func TestResizePreemption(t *testing.T) {
	pod := newResizingPod(withQuota("a"))
	podInSameQuota := placetest.NewPod("same-quota", "cpu=4", withQuota("a"), placetest.WithNodeName("node"), placetest.WithPriority(5))
	podWithinOtherQuotaMin := placetest.NewPod("within-min", "cpu=2", withQuota("b"), placetest.WithNodeName("node"))
	// startWithQuotas returns a fixture in which "node" is full and cordoned, and evicting
	// the pod on "other" would cost the least.
	startWithQuotas := func(t *testing.T, podInSameQuota *corev1.Pod) *testFixture {
		node := placetest.NewNode("node", "cpu=8")
		node.Spec.Unschedulable = true
		fixture := newFixture(t, node, placetest.NewNode("other", "cpu=4"), placetest.NewNode("empty", "cpu=32"), pod, podInSameQuota, podWithinOtherQuotaMin,
			placetest.NewPod("other-node", "cpu=4", withQuota("a"), placetest.WithNodeName("other")))
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {min: {cpu: "12"}, max: {cpu: "12"}}`)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: b, namespace: ns}, spec: {min: {cpu: "2"}, max: {cpu: "2"}}`)
		return fixture.startPlugins(Names()...)
	}
	runWithFakeClock(t, "evicts on its node, and not below another quota's min", func(t *testing.T) {
		fixture := startWithQuotas(t, podInSameQuota)
		cycle := fixture.NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		assert.Contains(t, cycle.CloneCycle().SimulateRemovePod(podWithinOtherQuotaMin).Filter("node").Message(), "only ElasticQuota may evict")
		assert.Equal(t, "node", cycle.PostFilterAndGetNominatedNode())
		assert.Equal(t, []string{"same-quota"}, fixture.waitForEvictions())
	})
	runWithFakeClock(t, "evicts nothing while a victim terminates", func(t *testing.T) {
		terminating := podInSameQuota.DeepCopy()
		terminating.DeletionTimestamp = new(metav1.Now())
		fixture := startWithQuotas(t, terminating)
		cycle := fixture.NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		assert.Equal(t, "node", cycle.PostFilterAndGetNominatedNode())
		assert.Empty(t, fixture.waitForEvictions())
	})
	runWithFakeClock(t, "evicts nothing if it exceeds its quota, until the quota grows", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=5"), placetest.NewNode("empty", "cpu=32"), pod, podWithinOtherQuotaMin)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "3"}}`)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: b, namespace: ns}, spec: {max: {cpu: "2"}}`)
		cycle := fixture.startPlugins(Names()...).NewCycle(pod)
		require.True(t, cycle.PreFilter().IsRejected())
		assert.Empty(t, cycle.PostFilterAndGetNominatedNode())
		assert.Empty(t, fixture.waitForEvictions())

		fixture.UpsertPod(pod)
		assert.Empty(t, fixture.advanceClockAndTakeActivated())
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "4"}}`)
		assert.Equal(t, []string{"resizing"}, fixture.advanceClockAndTakeActivated())
	})
	runWithFakeClock(t, "does not evict a pod that Reservation protects", func(t *testing.T) {
		protected := placetest.NewPod("protected", "cpu=2", placetest.WithNodeName("node"), placetest.WithLabels(reservation.LabelDisablePreemptible+"=true"))
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), placetest.NewNode("other", "cpu=1"), pod, podInSameQuota, protected)
		fixture.UpsertCustomObject("Reservation", `metadata: {name: reserved, uid: reserved}, status: {phase: Available, nodeName: other},
			spec: {ttl: 0s, owners: [{object: {name: owner}}], template: {spec: {containers: [{resources: {requests: {cpu: "1"}}}]}}}`)
		cycle := fixture.startPlugins(Names()...).NewCycle(pod)
		require.Nil(t, cycle.PreFilter())
		assert.Equal(t, fwk.UnschedulableAndUnresolvable, cycle.CloneCycle().SimulateRemovePod(protected).Filter("node").Code())
		assert.Equal(t, "node", cycle.PostFilterAndGetNominatedNode())
		assert.Equal(t, []string{"same-quota"}, fixture.waitForEvictions())
	})
}

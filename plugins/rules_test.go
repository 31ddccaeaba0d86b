package plugins

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

func TestLoadAwareSamplesNodeMetricsAndExpiresSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := placetest.NewPod("a", "cpu=1")
		fixture := newFixture(t, placetest.NewNode("node", "cpu=10,memory=10Gi"), pod)
		setCPUUsage := func(cpu int) {
			fixture.UpsertCustomObject("NodeMetrics", fmt.Sprintf(`metadata: {name: node}, timestamp: %q, usage: {cpu: "%d"}`, time.Now().UTC().Format(time.RFC3339), cpu))
		}
		var isMetricsServerDown atomic.Bool
		fixture.DynamicClient.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			return isMetricsServerDown.Load(), nil, apierrors.NewServiceUnavailable("metrics-server is down")
		})
		fixture.RemoveCRD("NodeMetric")
		setCPUUsage(9)
		assert.Contains(t, fixture.startPlugins(LoadAwareScheduling).NewCycle(pod).RunUntilReserved("node").Message(), "cpu usage")
		setCPUUsage(1)
		time.Sleep(metricsSamplePeriod)
		assert.Equal(t, []string{"a"}, fixture.advanceClockAndTakeActivated())

		setCPUUsage(9)
		time.Sleep(metricsSamplePeriod)
		synctest.Wait()
		isMetricsServerDown.Store(true)
		time.Sleep(2 * time.Minute)
		assert.Contains(t, fixture.NewCycle(pod).RunUntilReserved("node").Message(), "cpu usage")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"a"}, fixture.advanceClockAndTakeActivated(), "the node is unmeasured once its samples have expired")
		assert.Nil(t, fixture.NewCycle(pod).RunUntilReserved("node"))
	})
}

func TestNUMAWritesCPUSetAnnotationAtPreBind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := placetest.NewPod("a", "cpu=2", placetest.WithLabels("koordinator.sh/qosClass=LSR")), placetest.NewPod("b", "cpu=2", placetest.WithLabels("koordinator.sh/qosClass=LSR"))
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), a, b)
		fixture.UpsertCustomObject("NodeResourceTopology", `metadata: {name: node, annotations: {node.koordinator.sh/cpu-topology: '{"detail":[{"id":0,"core":0},{"id":1,"core":0}]}'}}`)
		c := fixture.startPlugins(NodeNUMAResource).NewCycle(a)
		require.Nil(t, c.RunUntilReserved("node"))
		assert.Contains(t, c.PreBindAndGetStoredPod().Annotations[numa.AnnotationResourceStatus], `"cpuset":"0-1"`)
		assert.Equal(t, fwk.Unschedulable, fixture.NewCycle(b).RunUntilReserved("node").Code())
	})
}

func withQuota(name string) placetest.PodOption {
	return placetest.WithLabels(quota.LabelName + "=" + name)
}

func TestQuota(t *testing.T) {
	running, pending := placetest.NewPod("running", "cpu=4", withQuota("a"), placetest.WithNodeName("node")), placetest.NewPod("pending", "cpu=4", withQuota("a"))
	runWithFakeClock(t, "reports usage, and activates a pod when its quota grows", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), running, pending)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "4"}}`)
		assert.Equal(t, fwk.Unschedulable, fixture.startPlugins(ElasticQuota).NewCycle(pending).PreFilter().Code())
		assert.Equal(t, map[string]any{"used": map[string]any{"cpu": "4"}}, fixture.GetCustomObjectStatus("ElasticQuota", "ns", "a"))
		assert.Empty(t, fixture.advanceClockAndTakeActivated())
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "8"}}`)
		assert.Equal(t, []string{"pending"}, fixture.advanceClockAndTakeActivated())
	})
	runWithFakeClock(t, "rejects the victims of DefaultPreemption", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), running, pending)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "8"}}`)
		c := fixture.startPlugins(ElasticQuota).NewCycle(pending)
		require.Nil(t, c.PreFilter())
		assert.Contains(t, c.CloneCycle().SimulateRemovePod(running).Filter("node").Message(), "only ElasticQuota may evict")
	})
	runWithFakeClock(t, "revokes after the delay", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), running)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: a, namespace: ns}, spec: {max: {cpu: "2"}}`)
		require.NoError(t, fixture.enablePlugin(ElasticQuota, `{"monitorAllQuotas":true}`))
		fixture.startPlugins()
		time.Sleep(118 * time.Second)
		assert.Empty(t, fixture.ListEvictedOrPreemptedPods())
		time.Sleep(4 * time.Second)
		assert.Equal(t, []string{"running"}, fixture.ListEvictedOrPreemptedPods())
	})
}

func TestCoscheduling(t *testing.T) {
	withPodGroupLabel := placetest.WithLabels(gang.LabelPluginsPodGroup + "=job")
	a, b := placetest.NewPod("a", "cpu=1", withPodGroupLabel), placetest.NewPod("b", "cpu=1", withPodGroupLabel)
	// startWithWaitingMember returns a fixture in which pod a waits at Permit for pod b.
	startWithWaitingMember := func(t *testing.T) (*testFixture, *plugintest.Cycle) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=2"), a, b)
		fixture.UpsertCustomObject("PodGroup", `metadata: {name: job, namespace: ns}, spec: {minMember: 2, scheduleTimeoutSeconds: 10}`)
		c := fixture.startPlugins(Coscheduling).NewCycle(a)
		require.Nil(t, c.RunUntilReserved("node"))
		require.True(t, c.Permit().IsWait())
		require.Equal(t, []string{"b"}, fixture.advanceClockAndTakeActivated())
		return fixture, c
	}
	runWithFakeClock(t, "the last member allows the first", func(t *testing.T) {
		fixture, _ := startWithWaitingMember(t)
		assert.Equal(t, "Scheduling", fixture.GetCustomObjectStatus("PodGroup", "ns", "job")["phase"])
		c := fixture.NewCycle(b)
		require.Nil(t, c.RunUntilReserved("node"))
		assert.Empty(t, fixture.GetPermitDecision(a))
		assert.Nil(t, c.Permit())
		assert.Equal(t, "allowed", fixture.GetPermitDecision(a))
	})
	runWithFakeClock(t, "a member that is deleted rejects the first", func(t *testing.T) {
		fixture, _ := startWithWaitingMember(t)
		fixture.DeletePod(b)
		fixture.advanceClockAndTakeActivated()
		assert.Contains(t, fixture.GetPermitDecision(a), "1 of 2 members exist")
	})
	runWithFakeClock(t, "after a timeout the group backs off and is retried", func(t *testing.T) {
		fixture, c := startWithWaitingMember(t)
		time.Sleep(9*time.Second + minActivationInterval)
		assert.Contains(t, fixture.GetPermitDecision(a), "timed out")
		c.Unreserve()
		assert.Equal(t, fwk.UnschedulableAndUnresolvable, fixture.NewCycle(b).PreFilter().Code())
		assert.Subset(t, append(fixture.advanceClockAndTakeActivated(), fixture.advanceClockAndTakeActivated()...), []string{"a", "b"})
		assert.Nil(t, fixture.NewCycle(b).PreFilter())
	})
	runWithFakeClock(t, "consecutive rejections have different messages", func(t *testing.T) {
		fixture, c := startWithWaitingMember(t)
		time.Sleep(9*time.Second + minActivationInterval)
		firstRejectionMessage := fixture.GetPermitDecision(a)
		c.Unreserve()
		time.Sleep(2 * initialGangBackoff)
		c = fixture.NewCycle(a)
		require.Nil(t, c.RunUntilReserved("node"))
		require.True(t, c.Permit().IsWait())
		time.Sleep(10*time.Second + minActivationInterval)
		assert.Contains(t, fixture.GetPermitDecision(a), "timed out")
		assert.NotEqual(t, firstRejectionMessage, fixture.GetPermitDecision(a))
	})
	runWithFakeClock(t, "a native gang is left to the scheduler", func(t *testing.T) {
		nativeGangPod := placetest.NewPod("native", "cpu=1", placetest.WithSpec("schedulingGroup: {podGroupName: job}"))
		c := newFixture(t, placetest.NewNode("node", "cpu=2"), nativeGangPod).startPlugins(Coscheduling).NewCycle(nativeGangPod)
		require.Nil(t, c.RunUntilReserved("node"))
		assert.Nil(t, c.Permit())
	})
	runWithFakeClock(t, "admission ignores a resource that no node advertises", func(t *testing.T) {
		a, b := placetest.NewPod("a", "example.com/gpu=1", withPodGroupLabel), placetest.NewPod("b", "example.com/gpu=1", withPodGroupLabel)
		fixture := newFixture(t, placetest.NewNode("node", "cpu=2"), a, b)
		fixture.UpsertCustomObject("PodGroup", `metadata: {name: job, namespace: ns}, spec: {minMember: 2}`)
		assert.Nil(t, fixture.startPlugins(Coscheduling).NewCycle(a).PreFilter())
	})
}

func TestReservation(t *testing.T) {
	const reservationYAML = `metadata: {name: reserved, uid: reserved}, spec: {ttl: 0s, owners: [{object: {name: owner}}], template: {spec: {containers: [{resources: {requests: {cpu: "%d"}}}]}}}`
	owner, nonOwner := placetest.NewPod("owner", "cpu=4"), placetest.NewPod("non-owner", "cpu=4")
	runWithFakeClock(t, "is placed, and only its owner can use it", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=6"), owner, nonOwner)
		fixture.UpsertCustomObject("Reservation", fmt.Sprintf(reservationYAML, 4))
		status := fixture.startPlugins(Reservation).GetCustomObjectStatus("Reservation", "", "reserved")
		assert.Equal(t, []any{"Available", "node"}, []any{status["phase"], status["nodeName"]})
		assert.NotNil(t, fixture.NewCycle(nonOwner).RunUntilReserved("node"))
		c := fixture.NewCycle(owner)
		require.Nil(t, c.RunUntilReserved("node"))
		assert.Contains(t, c.PreBindAndGetStoredPod().Annotations[reservation.AnnotationAllocated], "reserved")
	})
	runWithFakeClock(t, "cannot use the resources of an assumed pod", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=6"), nonOwner).startPlugins(Reservation)
		require.Nil(t, fixture.NewCycle(nonOwner).RunUntilReserved("node"))
		fixture.UpsertCustomObject("Reservation", fmt.Sprintf(reservationYAML, 4))
		fixture.advanceClockAndTakeActivated()
		assert.Contains(t, fmt.Sprint(fixture.GetCustomObjectStatus("Reservation", "", "reserved")), "Insufficient cpu")
	})
	runWithFakeClock(t, "reports a validation error in its status", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=6"))
		fixture.UpsertCustomObject("Reservation", fmt.Sprintf(reservationYAML, -1))
		assert.Contains(t, fmt.Sprint(fixture.startPlugins(Reservation).GetCustomObjectStatus("Reservation", "", "reserved")), "negative")
	})
}

func TestNodeOvercommitmentReadsCustomNodeResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, pod := placetest.NewNode("node", "cpu=8,memory=16Gi"), placetest.NewPod("a", "cpu=1")
		node.Annotations = map[string]string{"katalyst.kubewharf.io/memory_overcommit_ratio": "2"}
		fixture := newFixture(t, node, pod)
		const customNodeResourceYAML = `metadata: {name: node, annotations: {katalyst.kubewharf.io/overcommit_memory_manager: %s}}`
		fixture.UpsertCustomObject("CustomNodeResource", fmt.Sprintf(customNodeResourceYAML, "Static"))
		assert.Equal(t, fwk.UnschedulableAndUnresolvable, fixture.startPlugins(NodeOvercommitment).NewCycle(pod).RunUntilReserved("node").Code())
		fixture.UpsertCustomObject("CustomNodeResource", fmt.Sprintf(customNodeResourceYAML, "None"))
		assert.Equal(t, []string{"a"}, fixture.advanceClockAndTakeActivated())
	})
}

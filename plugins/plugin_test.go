package plugins

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/numa"
)

const gpuDeviceYAML = `{type: gpu, minor: 0, health: true, resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: 16Gi}}`

// newSingleGPUFixture returns a fixture with one node that has one GPU, and two pending
// pods that each request 60% of it.
func newSingleGPUFixture(t *testing.T, morePlugins ...string) (fixture *testFixture, a, b *corev1.Pod) {
	a, b = placetest.NewPod("a", "koordinator.sh/gpu=60"), placetest.NewPod("b", "koordinator.sh/gpu=60")
	fixture = newFixture(t, placetest.NewNode("node", "cpu=8"), a, b)
	fixture.UpsertCustomObject("Device", "metadata: {name: node}, spec: {devices: ["+gpuDeviceYAML+"]}")
	return fixture.startPlugins(append(morePlugins, NodeNUMAResource, DeviceShare)...), a, b
}

func TestReserve(t *testing.T) {
	runWithFakeClock(t, "evaluates the live cluster, since the fork may be stale", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		staleCycle := fixture.NewCycle(b)
		require.Nil(t, staleCycle.PreFilter())
		require.Nil(t, fixture.NewCycle(a).RunUntilReserved("node"))
		assert.Nil(t, staleCycle.Filter("node"))
		assert.Equal(t, fwk.Unschedulable, staleCycle.Reserve("node").Code())
	})
	runWithFakeClock(t, "is reverted by Unreserve, which activates rejected pods", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		first := fixture.NewCycle(a)
		require.Nil(t, first.RunUntilReserved("node"))
		assert.Contains(t, fixture.NewCycle(b).RunUntilReserved("node").Message(), "GPU")
		assert.Empty(t, fixture.advanceClockAndTakeActivated())
		first.Unreserve()
		assert.Equal(t, []string{"b"}, fixture.advanceClockAndTakeActivated())
		assert.Nil(t, fixture.NewCycle(b).RunUntilReserved("node"))
	})
	runWithFakeClock(t, "is kept if a binding that returned an error took effect", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		first := fixture.NewCycle(a)
		require.Nil(t, first.RunUntilReserved("node"))
		stored := first.PreBindAndGetStoredPod()
		fixture.advanceClockAndTakeActivated()
		stored.Spec.NodeName = "node"
		fixture.Client.PrependReactor("get", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, stored, nil })
		first.Unreserve()
		assert.Equal(t, fwk.Unschedulable, fixture.NewCycle(b).RunUntilReserved("node").Code())
	})
	runWithFakeClock(t, "keeps no state for a pod that is deleted during its cycle", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		deletedPodCycle := fixture.NewCycle(a)
		require.Nil(t, deletedPodCycle.PreFilter())
		fixture.DeletePod(a)
		fixture.advanceClockAndTakeActivated()
		assert.Equal(t, errPodDeleted.Error(), deletedPodCycle.Reserve("node").Message())
		assert.Nil(t, fixture.set.forkCluster().Pod(a.UID))
		assert.Empty(t, fixture.set.unschedulablePods.lastCycleOutcomeByPod)
		assert.Nil(t, fixture.NewCycle(b).RunUntilReserved("node"))
	})
}

func TestPreBindReplacesAllocationAnnotations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture, a, _ := newSingleGPUFixture(t)
		a.Annotations = map[string]string{numa.AnnotationResourceStatus: `{"cpuset":"0-7"}`, "other": "stays"}
		fixture.UpsertPod(a)
		c := fixture.NewCycle(a)
		require.Nil(t, c.RunUntilReserved("node"))
		annotations := c.PreBindAndGetStoredPod().Annotations
		assert.Contains(t, annotations[deviceshare.AnnotationAllocated], `"minor":0`)
		assert.NotContains(t, annotations, numa.AnnotationResourceStatus)
		assert.Equal(t, "stays", annotations["other"])
	})
}

func TestScoresAreScaled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture, a, _ := newSingleGPUFixture(t)
		c, p := fixture.NewCycle(a), fixture.Plugins[1].(*rulePlugin)
		require.Nil(t, c.PreFilter())
		assert.True(t, fixture.Plugins[0].(*rulePlugin).PreScore(t.Context(), c, a, nil).IsSkip(), "there is no topology")
		require.Nil(t, p.PreScore(t.Context(), c, a, nil))
		raw, _ := p.Score(t.Context(), c, a, c.FindFeasibleNodes(1)[0])
		require.Less(t, raw, int64(100))
		list := fwk.NodeScoreList{{Name: "unknown"}, {Name: "node", Score: raw}}
		require.Nil(t, p.NormalizeScore(t.Context(), c, a, list))
		assert.Equal(t, fwk.NodeScoreList{{Name: "unknown"}, {Name: "node", Score: 100}}, list)
	})
}

func rejectAsForbidden(action clienttesting.Action) (isHandled bool, _ runtime.Object, err error) {
	return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no RBAC rule"))
}

func TestStartUpErrors(t *testing.T) {
	fixture := newFixture(t)
	fixture.DynamicClient.PrependReactor("list", "devices", rejectAsForbidden)
	require.ErrorContains(t, fixture.enablePlugin(DeviceShare, ""), "devices.scheduling.koordinator.sh is forbidden")
	require.ErrorContains(t, fixture.enablePlugin(Coscheduling, `{"defaultTimeout":"-1s"}`), "defaultTimeout")
	require.ErrorContains(t, fixture.enablePlugin(Coscheduling, `{"typo":1}`), "typo")
	require.ErrorContains(t, fixture.enablePlugin("Unknown", ""), "Unknown")

	fixture = newFixture(t)
	require.NoError(t, fixture.enablePlugin(Coscheduling, `{"defaultTimeout":"1s"}`))
	require.NoError(t, fixture.enablePlugin(DeviceShare, ""))
	fixture.ProfileName = "two"
	require.ErrorContains(t, fixture.enablePlugin(Coscheduling, ""), "all profiles must have the same args")
	require.NoError(t, fixture.enablePlugin(DeviceShare, ""))
	require.ErrorContains(t, fixture.set.startClusterOnce(), `profile "two" enables 1 of the 2`)
}

func TestEventHandler(t *testing.T) {
	var log []string
	f := &eventHandler{
		setObject:    func(obj apiObject) error { log = append(log, "set "+string(obj.GetUID())); return nil },
		removeObject: func(obj apiObject) { log = append(log, "remove "+string(obj.GetUID())) },
	}
	old, replacementPod := placetest.NewPod("old", ""), placetest.NewPod("new", "")
	f.OnUpdate(old, old)
	f.OnUpdate(old, replacementPod)
	f.OnDelete(cache.DeletedFinalStateUnknown{Obj: replacementPod})
	f.OnDelete(cache.DeletedFinalStateUnknown{})
	assert.Equal(t, []string{"set old", "remove old", "set new", "remove new"}, log)
}

func TestMalformedObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := placetest.NewPod("a", "cpu=2", withQuota("team"))
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), pod)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: invalid, namespace: ns}, spec: {max: 7}`)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {max: {cpu: "1"}}`)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: other, namespace: ns}, spec: {max: {cpu: "1"}}`)
		assert.Contains(t, fixture.startPlugins(ElasticQuota).NewCycle(pod).PreFilter().Message(), "limit 1", "a malformed quota must not hide a valid one")

		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {max: {cpu: lots}}`)
		fixture.advanceClockAndTakeActivated()
		assert.Contains(t, fixture.NewCycle(pod).PreFilter().Message(), "limit 1", "the last valid version must stay in effect")

		quotas := fixture.GetCustomResourceClient("ElasticQuota", "ns")
		require.NoError(t, quotas.Delete(t.Context(), "team", metav1.DeleteOptions{}))
		fixture.advanceClockAndTakeActivated()
		assert.Contains(t, fixture.NewCycle(pod).PreFilter().Message(), "does not exist", "the deletion must take effect")
	})
}

func TestPodUpdateQueueingHintSkipsStatusUpdates(t *testing.T) {
	pod := placetest.NewPod("a", "")
	rejected, relabelled := pod.DeepCopy(), placetest.NewPod("a", "", placetest.WithLabels("x=y"))
	rejected.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled}}
	hint, _ := isSchedulableAfterPodUpdate(klog.Background(), pod, pod, rejected)
	assert.Equal(t, fwk.QueueSkip, hint)
	hint, _ = isSchedulableAfterPodUpdate(klog.Background(), pod, pod, relabelled)
	assert.Equal(t, fwk.Queue, hint)
}

// Run with -race: cycles fork, filter in parallel and reserve while events arrive.
func TestCyclesRunConcurrentlyWithEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=64"))
		fixture.UpsertCustomObject("Device", "metadata: {name: node}, spec: {devices: ["+gpuDeviceYAML+"]}")
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {max: {cpu: "64"}}`)
		fixture.startPlugins(Names()...)
		var pods []*corev1.Pod
		for i := range 30 {
			pods = append(pods, placetest.NewPod(fmt.Sprint("pod-", i), "cpu=1,koordinator.sh/gpu=10", withQuota("team")))
			fixture.UpsertPod(pods[i])
		}
		fixture.advanceClockAndTakeActivated()

		var eventWaitGroup sync.WaitGroup
		eventWaitGroup.Go(func() {
			for i := range 40 {
				transient := placetest.NewPod(fmt.Sprint("transient-", i), "cpu=1", placetest.WithNodeName("node"))
				fixture.UpsertPod(transient)
				fixture.DeletePod(transient)
			}
		})
		reservedCount := 0
		for i, pod := range pods {
			c := fixture.NewCycle(pod)
			require.Nil(t, c.PreFilter())
			var filterWaitGroup sync.WaitGroup
			filterWaitGroup.Go(func() { c.Filter("node") })
			filterWaitGroup.Go(func() {
				c.CloneCycle().SimulateAddPod(pods[(i+1)%len(pods)], "node").SimulateRemovePod(pods[0]).Filter("node")
			})
			c.Filter("node")
			filterWaitGroup.Wait()
			if c.Reserve("node") == nil {
				reservedCount++
			}
		}
		eventWaitGroup.Wait()
		fixture.advanceClockAndTakeActivated()
		assert.Equal(t, 10, reservedCount)
		assert.Len(t, fixture.set.forkCluster().Node("node").Pods(), 10)
	})
}

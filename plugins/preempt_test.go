package plugins

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

func TestAsynchronousEvictions(t *testing.T) {
	pod := placetest.NewPod("pod", "cpu=2", withQuota("team"), placetest.WithPriority(10))
	startWithTwoCandidates := func(t *testing.T) (fixture *testFixture, runPostFilter func() string) {
		fixture = newFixture(t, pod, placetest.NewNode("a", "cpu=8"), placetest.NewNode("b", "cpu=8"),
			placetest.NewPod("on-a", "cpu=7", withQuota("team"), placetest.WithNodeName("a")),
			placetest.NewPod("on-b", "cpu=7", withQuota("team"), placetest.WithNodeName("b"), placetest.WithPriority(5)))
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {min: {cpu: "16"}, max: {cpu: "16"}}`)
		fixture.startPlugins(ElasticQuota)
		return fixture, func() string {
			cycle := fixture.NewCycle(pod)
			require.Nil(t, cycle.PreFilter())
			defer synctest.Wait()
			return cycle.PostFilterAndGetNominatedNode()
		}
	}
	runWithFakeClock(t, "are not repeated before the informer shows them", func(t *testing.T) {
		fixture, runPostFilter := startWithTwoCandidates(t)
		assert.Equal(t, "a", runPostFilter())
		assert.Equal(t, "a", runPostFilter())
		assert.Equal(t, []string{"on-a"}, fixture.waitForEvictions())
	})
	runWithFakeClock(t, "that fail activate the pod, which then selects another node", func(t *testing.T) {
		fixture, runPostFilter := startWithTwoCandidates(t)
		fixture.Client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name == "on-a", nil, errors.New("the budget is exhausted")
		})
		assert.Equal(t, "a", runPostFilter())
		assert.Equal(t, []string{"pod"}, fixture.TakeActivatedPodNames())
		assert.Equal(t, "b", runPostFilter())
		assert.Equal(t, []string{"on-b"}, fixture.waitForEvictions())
	})
}

func TestPreemptionUnderQuota(t *testing.T) {
	// newVictim returns a ready pod of the quota team.
	newVictim := func(name string) *corev1.Pod {
		pod := placetest.NewPod(name, "cpu=2", withQuota("team"), plugintest.WithLabel("app", "guarded"), placetest.WithNodeName("a"))
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		return pod
	}
	first, second := newVictim("first"), newVictim("second")
	preemptor := placetest.NewPod("preemptor", "cpu=4", withQuota("team"), placetest.WithPriority(10))
	startPreemption := func(t *testing.T, pluginNames []string, objects ...runtime.Object) *testFixture {
		fixture := newFixture(t, append(objects, preemptor, first, second, placetest.NewNode("a", "cpu=4"), placetest.NewNode("b", "cpu=2"))...)
		fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {min: {cpu: "4"}, max: {cpu: "4"}}`)
		cycle := fixture.startPlugins(pluginNames...).NewCycle(preemptor)
		require.NotNil(t, cycle.PreFilter())
		require.Equal(t, "a", cycle.PostFilterAndGetNominatedNode())
		return fixture
	}
	runWithFakeClock(t, "keeps the freed quota on every node until the preemptor is deleted", func(t *testing.T) {
		laterPod := placetest.NewPod("later", "cpu=2", withQuota("team"))
		higherPriority := placetest.NewPod("higher-priority", "cpu=2", withQuota("team"), placetest.WithPriority(20))
		fixture := startPreemption(t, Names(), laterPod, higherPriority)
		assert.ElementsMatch(t, []string{"first", "second"}, fixture.waitForEvictions())
		fixture.advanceClockAndTakeActivated()
		assert.Equal(t, fwk.Unschedulable, fixture.NewCycle(laterPod).RunUntilReserved("b").Code())
		assert.Nil(t, fixture.NewCycle(higherPriority).PreFilter())

		fixture.DeletePod(preemptor)
		assert.Contains(t, fixture.advanceClockAndTakeActivated(), "later")
		assert.Nil(t, fixture.NewCycle(laterPod).RunUntilReserved("b"))
	})
	budget := placetest.DecodeObject[policyv1.PodDisruptionBudget](
		`metadata: {name: guarded, namespace: ns}, spec: {selector: {matchLabels: {app: guarded}}}, status: {disruptionsAllowed: 1}`)
	runWithFakeClock(t, "violates a budget if there is no alternative", func(t *testing.T) {
		assert.ElementsMatch(t, []string{"first", "second"}, startPreemption(t, Names(), budget).waitForEvictions())
	})
	runWithFakeClock(t, "without KallotPreemption evicts nothing if a budget allows only one of two evictions", func(t *testing.T) {
		fixture := startPreemption(t, listRulePluginNames(), budget)
		assert.Empty(t, fixture.waitForEvictions())
		assert.Equal(t, []string{"preemptor"}, fixture.TakeActivatedPodNames())
	})
}

func TestPreemptionKeepsThePodThatAffinityNeeds(t *testing.T) {
	runWithFakeClock(t, "although it is the cheapest", func(t *testing.T) {
		preemptor := placetest.NewPod("preemptor", "cpu=3", placetest.WithPriority(10), placetest.WithSpec(
			"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host, labelSelector: {matchLabels: {app: db}}}]}}"))
		fixture := newFixture(t, preemptor, placetest.NewNode("a", "cpu=6", "host=a"),
			placetest.NewPod("db", "cpu=3", plugintest.WithLabel("app", "db"), placetest.WithNodeName("a")),
			placetest.NewPod("other", "cpu=3", placetest.WithPriority(5), placetest.WithNodeName("a")))
		cycle := fixture.startPlugins(Names()...).NewCycle(preemptor)
		cycle.PreFilter()
		require.Equal(t, "a", cycle.PostFilterAndGetNominatedNode())
		assert.Equal(t, []string{"other"}, fixture.waitForEvictions())
	})
}

func TestLaterPodDoesNotFragmentTheGPUOfANominee(t *testing.T) {
	runWithFakeClock(t, "although it is the least allocated", func(t *testing.T) {
		newRunningPod := func(name string, minor, percent int, priority int32) *corev1.Pod {
			pod := placetest.NewPod(name, fmt.Sprint("koordinator.sh/gpu=", percent), placetest.WithNodeName("a"), placetest.WithPriority(priority))
			pod.Annotations = map[string]string{deviceshare.AnnotationAllocated: fmt.Sprintf(`{"gpu":[{"minor":%d,"resources":{"koordinator.sh/gpu-memory-ratio":%d}}]}`, minor, percent)}
			return pod
		}
		preemptor, laterPod := placetest.NewPod("preemptor", "koordinator.sh/gpu=200", placetest.WithPriority(10)), placetest.NewPod("later", "koordinator.sh/gpu=50")
		fixture := newFixture(t, preemptor, laterPod, placetest.NewNode("a", "koordinator.sh/gpu=300"), newRunningPod("victim", 1, 100, 0), newRunningPod("kept", 2, 50, 20))
		var devices []string
		for minor := range 3 {
			devices = append(devices, strings.Replace(gpuDeviceYAML, "minor: 0", fmt.Sprint("minor: ", minor), 1))
		}
		fixture.UpsertCustomObject("Device", "metadata: {name: a}, spec: {devices: ["+strings.Join(devices, ",")+"]}")
		cycle := fixture.startPlugins(Names()...).NewCycle(preemptor)
		cycle.PreFilter()
		require.Equal(t, "a", cycle.PostFilterAndGetNominatedNode())
		synctest.Wait()

		cycle = fixture.NewCycle(laterPod)
		require.Nil(t, cycle.RunUntilReserved("a"))
		assert.Contains(t, cycle.PreBindAndGetStoredPod().Annotations[deviceshare.AnnotationAllocated], `"minor":2`)
	})
}

func TestPreemptionPluginRejectsInvalidConfiguration(t *testing.T) {
	fixture := newFixture(t)
	require.ErrorContains(t, fixture.enablePlugin(KallotPreemption, `{"nominationTimeout": "0s"}`), "nominationTimeout: 0s is not positive")
	require.ErrorContains(t, fixture.enablePlugin(KallotPreemption, `{"timeout": "1s"}`), "timeout")
	require.NoError(t, fixture.enablePlugin(KallotPreemption, ""))
	_, err := fixture.Plugins[0].(fwk.EnqueueExtensions).EventsToRegister(t.Context())
	assert.ErrorContains(t, err, "without another kallot plugin")
}

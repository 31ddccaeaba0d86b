package plugins

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

func TestGangRecovery(t *testing.T) {
	bindTime := time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
	newMember := func(name string, options ...placetest.PodOption) *corev1.Pod {
		pod := placetest.NewPod(name, "cpu=1", plugintest.WithLabel(gang.LabelPluginsPodGroup, "job"))
		pod.CreationTimestamp, pod.Spec.SchedulerName = metav1.NewTime(bindTime.Add(-time.Minute)), "one"
		for _, option := range options {
			option(pod)
		}
		return pod
	}
	setBound := func(pod *corev1.Pod) {
		pod.Spec.NodeName = "node"
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(bindTime)}}
	}
	setNominated := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "node" }
	setCreatedAfterBind := func(pod *corev1.Pod) { pod.CreationTimestamp = metav1.NewTime(bindTime.Add(time.Minute)) }
	setSucceeded := func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }
	setOtherScheduler := func(pod *corev1.Pod) { pod.Spec.SchedulerName = "other" }
	// startGang starts the plugin with two bound members of a gang whose minimum is 3.
	startGang := func(t *testing.T, pending ...*corev1.Pod) *testFixture {
		fixture := newFixture(t, placetest.NewNode("node", "cpu=8"), newMember("bound-0", setBound), newMember("bound-1", setBound))
		for _, pod := range pending {
			fixture.UpsertPod(pod)
		}
		fixture.UpsertCustomObject("PodGroup", `metadata: {name: job, namespace: ns}, spec: {minMember: 3, scheduleTimeoutSeconds: 30}`)
		return fixture.startPlugins(Coscheduling)
	}

	for name, c := range map[string]struct {
		pending   []*corev1.Pod
		isEvicted bool
	}{
		"an interrupted gang":               {[]*corev1.Pod{newMember("a")}, true},
		"an interrupted elastic gang":       {[]*corev1.Pod{newMember("a", setNominated), newMember("b")}, true},
		"a gang that has lost a member":     {nil, false},
		"a gang with a pending replacement": {[]*corev1.Pod{newMember("a", setCreatedAfterBind)}, false},
		"an elastic gang that has shrunk":   {[]*corev1.Pod{newMember("a"), newMember("b")}, false},
		"a gang with a succeeded member":    {[]*corev1.Pod{newMember("a"), newMember("b", setBound, setSucceeded)}, false},
		"the gang of another scheduler":     {[]*corev1.Pod{newMember("a", setOtherScheduler)}, false},
	} {
		runWithFakeClock(t, fmt.Sprint(name, " is evicted: ", c.isEvicted), func(t *testing.T) {
			fixture := startGang(t, c.pending...)
			time.Sleep(28 * time.Second)
			assert.Empty(t, fixture.waitForEvictions())
			time.Sleep(2 * time.Second)
			var expected []string
			if c.isEvicted {
				expected = []string{"bound-0", "bound-1"}
			}
			assert.Equal(t, expected, fixture.waitForEvictions())
		})
	}
	runWithFakeClock(t, "a gang that completes is not evicted, even if a member has finished", func(t *testing.T) {
		fixture := startGang(t, newMember("a"))
		fixture.DeletePod(newMember("bound-0"))
		fixture.advanceClockAndTakeActivated()
		fixture.UpsertPod(newMember("a", setBound))
		time.Sleep(time.Minute)
		assert.Empty(t, fixture.waitForEvictions())
		assert.Empty(t, fixture.set.permitCoordinator.partlyBoundGroupsByFirstGang)
	})
	for _, isEvicted := range []bool{false, true} {
		runWithFakeClock(t, fmt.Sprint("a replacement waits for its gang after an eviction of all members: ", isEvicted), func(t *testing.T) {
			fixture := startGang(t, newMember("bound-2", setBound), newMember("a", setCreatedAfterBind), newMember("b", setCreatedAfterBind), newMember("c", setCreatedAfterBind))
			for i := range 3 {
				victim := newMember(fmt.Sprint("bound-", i), setBound)
				victim.DeletionTimestamp = new(metav1.Now())
				if isEvicted {
					victim.Status.Conditions = append(victim.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
				}
				fixture.UpsertPod(victim)
			}
			fixture.advanceClockAndTakeActivated()
			cycle := fixture.NewCycle(newMember("a", setCreatedAfterBind))
			require.Nil(t, cycle.RunUntilReserved("node"))
			assert.Equal(t, isEvicted, cycle.Permit().IsWait())
		})
	}
	runWithFakeClock(t, "a member that never gets a cycle delays other pods by queueGateProgressTimeout", func(t *testing.T) {
		fixture, other := startGang(t, newMember("a")), placetest.NewPod("other", "cpu=1")
		plugin := fixture.Plugins[0].(fwk.PreEnqueuePlugin)
		assert.Nil(t, plugin.PreEnqueue(t.Context(), newMember("a")))
		assert.True(t, plugin.PreEnqueue(t.Context(), other).IsRejected())
		assert.Empty(t, fixture.advanceClockAndTakeActivated())
		time.Sleep(queueGateProgressTimeout)
		assert.Equal(t, []string{"other"}, fixture.advanceClockAndTakeActivated())
		assert.Nil(t, plugin.PreEnqueue(t.Context(), other))
	})
}

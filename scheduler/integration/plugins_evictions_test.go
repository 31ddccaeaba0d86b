package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/dra"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// waitForEvent waits for an Event about pod whose note contains noteSubstring.
func waitForEvent(t *testing.T, c *testcluster.Cluster, pod *corev1.Pod, reason, noteSubstring string) {
	t.Helper()
	c.WaitUntil(func() error {
		events, err := c.Client.EventsV1().Events(pod.Namespace).List(t.Context(), metav1.ListOptions{
			FieldSelector: fmt.Sprintf("regarding.uid=%s,reason=%s", pod.UID, reason),
		})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if strings.Contains(event.Note, noteSubstring) {
				return nil
			}
		}
		return fmt.Errorf("pod %s has no %s event with %q among %v", pod.Name, reason, noteSubstring, events.Items)
	})
}

// Without a disruption controller the budget's status is outdated, and the API server
// responds to an eviction with 429 and Retry-After. ElasticQuota uses the Eviction API only in a
// profile without KallotPreemption.
func TestThrottledEvictionDoesNotBlockScheduling(t *testing.T) {
	c := testcluster.New(t)
	victim := withLabels(newPodInQuota("team", "victim", "cpu=4"), "app", "guarded")
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "guarded"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(1)),
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
		},
	}
	c.Create(testcluster.NewNode("node", "cpu=5"), newQuota("team", "cpu=5", "cpu=100"), budget, victim)
	scheduler := c.StartScheduler(withDefaultPreemption)
	c.WaitUntilBound(victim)
	c.Update(victim, func() { // A budget does not protect a pending pod.
		victim.Status.Phase = corev1.PodRunning
		victim.Status.Conditions = append(victim.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	}, "status")

	preemptor := createAndSetPriorityClass(c, newPodInQuota("team", "preemptor", "cpu=4"), 10)
	c.Create(preemptor)
	// A PostFilter that waited for the eviction would never nominate the node.
	waitForValue(c, preemptor, "node", func() string { return preemptor.Status.NominatedNodeName })
	other := testcluster.NewPod("other")
	c.Create(other)
	c.WaitUntilBound(other)
	waitForEvent(t, c, preemptor, "FailedPreemption", "evicting pod default/victim")
	c.Get(victim)
	require.Nil(t, victim.DeletionTimestamp)

	c.Delete(budget)
	waitForEvent(t, c, victim, "Preempted", string(preemptor.UID))
	waitUntilTerminatingAndDelete(c, victim)
	c.WaitUntilBound(preemptor)
	waitForMetric(c, scheduler, `kallot_evictions_total{cause="preemption",result="evicted"}`, 1)
	assert.NotContains(t, string(scheduler.FetchResponseBody("/metrics")), `kallot_evictions_total{cause="preemption",result="failed"} 0`)
}

// withDefaultPreemption enables DefaultPreemption instead of KallotPreemption.
func withDefaultPreemption(config *configv1.KubeSchedulerConfiguration) {
	isPreemption := func(p configv1.Plugin) bool { return strings.HasSuffix(p.Name, "Preemption") }
	profilePlugins := config.Profiles[0].Plugins
	profilePlugins.MultiPoint.Enabled = slices.DeleteFunc(profilePlugins.MultiPoint.Enabled, isPreemption)
	profilePlugins.MultiPoint.Disabled = slices.DeleteFunc(profilePlugins.MultiPoint.Disabled, isPreemption)
	profilePlugins.PostFilter.Enabled = []configv1.Plugin{{Name: dra.Name}, {Name: plugins.ElasticQuota}}
}

func TestDeletingLastQuotaRestoresDefaultPreemption(t *testing.T) {
	c := testcluster.New(t)
	team, victim := newQuota("team", "cpu=4", "cpu=4"), newPodInQuota("team", "victim", "cpu=4")
	c.Create(testcluster.NewNode("node", "cpu=4"), team, victim)
	c.StartScheduler(withDefaultPreemption)
	c.WaitUntilBound(victim)
	preemptor := createAndSetPriorityClass(c, testcluster.NewPod("preemptor", "cpu=4"), 10)
	c.Create(preemptor)
	c.WaitUntilUnschedulable(preemptor, "only ElasticQuota may evict")

	c.Delete(team)
	waitUntilTerminatingAndDelete(c, victim)
	assert.Contains(t, listConditionReasons(victim), corev1.PodReasonPreemptionByScheduler)
	c.WaitUntilBound(preemptor)
}

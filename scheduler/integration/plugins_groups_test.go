package integration

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

func newPodInQuota(quotaName, name string, resourceQuantities ...string) *corev1.Pod {
	return withLabels(testcluster.NewPod(name, resourceQuantities...), quota.LabelName, quotaName)
}

func TestElasticQuota(t *testing.T) {
	c := testcluster.New(t)
	team := newQuota("team", "cpu=2", "cpu=4")
	first, second := newPodInQuota("team", "first", "cpu=3"), newPodInQuota("team", "second", "cpu=2")
	c.Create(testcluster.NewNode("node"), team, first)
	c.StartScheduler()
	c.WaitUntilBound(first)

	c.Create(second)
	c.WaitUntilUnschedulable(second, "team")
	waitForQuotaCPUUsage(c, team, 3)
	waitForValue(c, team, `{"cpu":"5"}`, func() string { return team.Annotations["quota.scheduling.koordinator.sh/request"] })

	c.Update(team, func() { team.Spec.Max = testcluster.ParseResources("cpu=5") })
	c.WaitUntilBound(second)
	waitForQuotaCPUUsage(c, team, 5)
}

// The lender's pod has preemptionPolicy Never, so only revocation can free resources for
// it.
func TestElasticQuotaRevokes(t *testing.T) {
	c := testcluster.New(t)
	kept, borrowed := createAndSetPriorityClass(c, newPodInQuota("borrower", "kept", "cpu=4"), 5), newPodInQuota("borrower", "borrowed", "cpu=4")
	c.Create(testcluster.NewNode("node", "cpu=8"), newQuota("borrower", "cpu=4", "cpu=8"), newQuota("lender", "cpu=4", "cpu=8"), kept, borrowed)
	c.StartScheduler(testcluster.WithPluginArgs(plugins.ElasticQuota, "{monitorAllQuotas: true, delayEvictTime: 1s, revokePodInterval: 100ms}"))
	c.WaitForMinBoundPodCount(2)

	c.CreateFromYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: non-preempting}, value: 0, preemptionPolicy: Never}")
	lenderPod := newPodInQuota("lender", "lender-pod", "cpu=4")
	lenderPod.Spec.PriorityClassName = "non-preempting"
	c.WaitUntil(func() error {
		_, err := c.Client.CoreV1().Pods(lenderPod.Namespace).Create(t.Context(), lenderPod, metav1.CreateOptions{})
		return err
	})
	waitUntilTerminatingAndDelete(c, borrowed)
	assert.Contains(t, listConditionReasons(borrowed), "EvictionByEvictionAPI")
	c.WaitUntilBound(lenderPod)
	c.Get(kept)
	assert.Nil(t, kept.DeletionTimestamp)
}

func listConditionReasons(pod *corev1.Pod) (reasons []string) {
	for _, condition := range pod.Status.Conditions {
		reasons = append(reasons, condition.Reason)
	}
	return reasons
}

// DefaultPreemption would evict the pod with the lowest priority, which is within its
// group's min.
func TestElasticQuotaChoosesVictims(t *testing.T) {
	c := testcluster.New(t)
	withinMin, borrowed := newPodInQuota("within-min", "within-min", "cpu=2"), createAndSetPriorityClass(c, newPodInQuota("borrower", "borrowed", "cpu=6"), 20)
	c.Create(testcluster.NewNode("node", "cpu=8"), newQuota("within-min", "cpu=2", "cpu=8"), newQuota("borrower", "cpu=0", "cpu=8"), newQuota("lender", "cpu=6", "cpu=8"))
	c.Create(withinMin, borrowed)
	c.StartScheduler()
	c.WaitForMinBoundPodCount(2)

	lenderPod := createAndSetPriorityClass(c, newPodInQuota("lender", "lender-pod", "cpu=2"), 10)
	c.Create(lenderPod)
	waitUntilTerminatingAndDelete(c, borrowed)
	c.WaitUntilBound(lenderPod)
	c.Get(withinMin)
	assert.Nil(t, withinMin.DeletionTimestamp)
}

func TestCoscheduling(t *testing.T) {
	c := testcluster.New(t)
	group, members := newPodGroup("job", 3), newGangMembers("job", 3, "cpu=2")
	c.Create(testcluster.NewNode("small", "cpu=5"), group, members[0], members[1])
	c.StartScheduler()
	c.WaitUntilUnschedulable(members[0], "2 of 3")

	c.Create(members[2])
	c.WaitUntilUnschedulable(members[2], "at most 2 of the 3 pods")
	require.Empty(t, c.ListBoundPods())

	c.Create(testcluster.NewNode("more", "cpu=2"))
	c.WaitForMinBoundPodCount(3)
	waitForValue(c, group, gang.PhaseScheduled, func() gang.Phase { return group.Status.Phase })

	for _, pod := range members {
		c.Update(pod, func() { pod.Status.Phase = corev1.PodSucceeded }, "status")
	}
	waitForValue(c, group, gang.PhaseFinished, func() gang.Phase { return group.Status.Phase })
}

// The last member matches no node, which the count of free resources does not reveal.
func TestCoschedulingReleasesNodes(t *testing.T) {
	c := testcluster.New(t)
	node, members := testcluster.NewNode("node", "cpu=6"), newGangMembers("job", 3, "cpu=2")
	members[2].Spec.NodeSelector = map[string]string{"disk": "fast"}
	c.Create(node, newPodGroup("job", 3), members[0], members[1], members[2])
	scheduler := c.StartScheduler()
	c.WaitUntilUnschedulable(members[0], "job-2")

	other := testcluster.NewPod("other", "cpu=6")
	c.Create(other)
	c.WaitUntilBound(other)
	c.Delete(other)

	// Members that activated each other without a backoff would make thousands of
	// attempts.
	attemptCountBefore := countSchedulingAttempts(t, scheduler)
	time.Sleep(2 * time.Second)
	assert.Less(t, countSchedulingAttempts(t, scheduler)-attemptCountBefore, 100)
	require.Empty(t, c.ListBoundPods())

	c.Update(node, func() { node.Labels["disk"] = "fast" })
	c.WaitForMinBoundPodCount(3)
}

func countSchedulingAttempts(t *testing.T, scheduler *testcluster.Scheduler) (sum int) {
	for line := range strings.Lines(string(scheduler.FetchResponseBody("/metrics"))) {
		if strings.HasPrefix(line, "scheduler_schedule_attempts_total{") {
			count, err := strconv.Atoi(strings.Fields(line)[1])
			require.NoError(t, err)
			sum += count
		}
	}
	require.NotZero(t, sum)
	return sum
}

// Evicting the victim frees resources for only one of the two members.
func TestCoschedulingEvictsOnlyForWholeGang(t *testing.T) {
	c := testcluster.New(t)
	victim, important := testcluster.NewPod("victim", "cpu=2"), createAndSetPriorityClass(c, testcluster.NewPod("important", "cpu=2"), 20)
	c.Create(testcluster.NewNode("node", "cpu=4"), newPodGroup("job", 2), victim, important)
	c.StartScheduler()
	c.WaitForMinBoundPodCount(2)

	members := newGangMembers("job", 2, "cpu=2")
	c.Create(createAndSetPriorityClass(c, members[0], 10), createAndSetPriorityClass(c, members[1], 10))
	c.WaitUntilUnschedulable(members[1], "preemption would not make the whole gang schedulable")
	c.Get(victim)
	require.Nil(t, victim.DeletionTimestamp)

	c.Delete(important)
	waitUntilTerminatingAndDelete(c, victim)
	c.WaitUntilBound(members[0])
	c.WaitUntilBound(members[1])
}

func TestCoschedulingCompetingGangs(t *testing.T) {
	c := testcluster.New(t)
	c.Create(testcluster.NewNode("node", "cpu=4"), newPodGroup("a", 4), newPodGroup("b", 4))
	a, b := newGangMembers("a", 4, "cpu=1"), newGangMembers("b", 4, "cpu=1")
	for i := range a {
		c.Create(a[i], b[i])
	}
	c.StartScheduler()
	bound := c.WaitForMinBoundPodCount(4)
	for i := range bound {
		assert.Equal(t, bound[0].Labels, bound[i].Labels)
	}
	for i := range bound {
		c.Delete(&bound[i])
	}
	c.WaitForMinBoundPodCount(4)
}

func waitForReservationPhase(c *testcluster.Cluster, r *reservation.Reservation, phase reservation.Phase) {
	waitForValue(c, r, phase, func() reservation.Phase { return r.Status.Phase })
}

func TestReservation(t *testing.T) {
	c := testcluster.New(t)
	reserved := newReservation("reserved", "cpu=6")
	c.Create(testcluster.NewNode("small", "cpu=1"), reserved)
	c.StartScheduler()
	waitForValue(c, reserved, true, func() bool {
		return len(reserved.Status.Conditions) == 1 && strings.Contains(reserved.Status.Conditions[0].Message, "Insufficient cpu")
	})

	c.Create(testcluster.NewNode("large", "cpu=8"))
	waitForReservationPhase(c, reserved, reservation.PhaseAvailable)
	assert.Equal(t, "large", reserved.Status.NodeName)

	nonOwner, owner := testcluster.NewPod("non-owner", "cpu=4"), withLabels(testcluster.NewPod("owner", "cpu=3"), "owner", "reserved")
	c.Create(nonOwner)
	c.WaitUntilUnschedulable(nonOwner, "reserv")
	c.Create(owner)
	assert.Equal(t, "large", c.WaitUntilBound(owner))
	assert.Contains(t, owner.Annotations[reservation.AnnotationAllocated], reserved.UID)

	waitForReservationPhase(c, reserved, reservation.PhaseSucceeded) // which releases the unused resources
	assert.Equal(t, "large", c.WaitUntilBound(nonOwner))
}

func TestReservationExpires(t *testing.T) {
	c := testcluster.New(t)
	reserved, nonOwner := newReservation("reserved", "cpu=8"), testcluster.NewPod("non-owner", "cpu=1")
	c.Create(testcluster.NewNode("node", "cpu=8"), reserved)
	scheduler := c.StartScheduler(testcluster.WithPluginArgs(plugins.Reservation, "gcDurationSeconds: 2"))
	waitForReservationPhase(c, reserved, reservation.PhaseAvailable)

	scheduler.Kill()
	c.Create(nonOwner)
	scheduler.Start()
	c.WaitUntilUnschedulable(nonOwner, "reserv")

	c.Update(reserved, func() { reserved.Spec.Expires = new(metav1.NewTime(time.Now().Add(2 * time.Second))) })
	c.WaitUntilBound(nonOwner)
	c.WaitUntil(func() error {
		list, err := c.Dynamic.Resource(reservation.SchemeGroupVersion.WithResource("reservations")).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(list.Items) > 0 {
			return errors.New("the reservation has not been deleted")
		}
		return err
	})
}

func TestReservationPreempts(t *testing.T) {
	c := testcluster.New(t)
	victim, reserved := testcluster.NewPod("victim", "cpu=6"), newReservation("reserved", "cpu=4")
	c.Create(testcluster.NewNode("node", "cpu=8"), victim)
	c.StartScheduler(testcluster.WithPluginArgs(plugins.Reservation, "enablePreemption: true"))
	c.WaitUntilBound(victim)
	c.Create(reserved)
	waitUntilTerminatingAndDelete(c, victim)
	waitForReservationPhase(c, reserved, reservation.PhaseAvailable)
}

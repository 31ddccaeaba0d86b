package quota_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/quota"
)

func TestAdmissionInATree(t *testing.T) {
	admitPod := func(a ledgerArgs, options ...podOption) quota.Reason {
		c := newTestLedger(t, a, 100, newTwoLevelTree()...).addPendingPodPerGroup(amountByGroup{"x": 15, "y": 15, "Q": 90})
		c.addPod("x1", "x", 20, setBound)
		c.addPod("y1", "y", 14, setBound)
		c.addPod("y2", "y", 16, setBound, setNonPreemptible)
		return c.Admit(c.addPod("new", "y", 5, options...))
	}
	require.False(t, admitPod(ledgerArgs{}).Refused())

	reason := admitPod(ledgerArgs{EnableCheckParentQuota: new(true)})
	require.Equal(t, quota.OverParentLimit, reason.Code)
	require.Equal(t, `parent quota "P" has insufficient capacity for the pod: gpu used 50 + requested 5 > limit 51 (its share of the 100 available, with a min of 40)`, reason.String())

	reason = admitPod(ledgerArgs{EnableCheckParentQuota: new(true)}, setNonPreemptible)
	require.Equal(t, quota.OverProtectedMin, reason.Code)
	require.Equal(t, `quota "y" has insufficient capacity for the pod: gpu used 16 + requested 5 > limit 20 (its min, which protected pods must fit in)`, reason.String())
}

func TestResourceNotListedInMaxIsNotLimited(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=100", newQuota("a", "", "cpu=4"))
	require.False(t, c.Admit(c.addPod("p", "a", "cpu=1 gpu=8")).Refused())
}

func TestRejectionNamesTheScaledMin(t *testing.T) { // koordinator#2393
	c := newTestLedger(t, ledgerArgs{}, 15, newQuota("a", 8, 8), newQuota("b", 8, 16)).addPendingPodPerGroup(amountByGroup{"b": 16})
	reason := c.Admit(c.addPod("p", "a", 8))
	require.Equal(t, []quota.Excess{{Resource: "gpu", Requested: 8, Limit: 7, Source: quota.FromScaledMin, Min: 8, ScaledMin: 7, Shared: 15}}, reason.Exceeded())
	require.Contains(t, reason.String(), "its min of 8 scaled to 7, since the 15 available do not cover all mins")
	require.Equal(t, 7, countGPUs(c.getStatus("a").ScaledMin))
}

func TestRejectionNamesEveryResource(t *testing.T) {
	const fiveResourcesFormat = "a=%[1]d b=%[1]d c=%[1]d d=%[1]d e=%[1]d"
	c := newTestLedger(t, ledgerArgs{}, fmt.Sprintf(fiveResourcesFormat, 9), newQuota("g", "", fmt.Sprintf(fiveResourcesFormat, 1)))
	var exceededResources []corev1.ResourceName
	for _, e := range c.Admit(c.addPod("p", "g", fmt.Sprintf(fiveResourcesFormat, 2))).Exceeded() {
		require.Equal(t, quota.FromMax, e.Source)
		exceededResources = append(exceededResources, e.Resource)
	}
	require.Equal(t, []corev1.ResourceName{"a", "b", "c", "d", "e"}, exceededResources)
}

func TestAdmissionChecksOnlyRequestedResources(t *testing.T) {
	const maxAmounts = "cpu=9 gpu=2"
	c := newTestLedger(t, ledgerArgs{EnableCheckParentQuota: new(true)}, "cpu=9 gpu=9",
		newQuota("P", "", maxAmounts, asParent), newQuota("x", "", maxAmounts, withParent("P")), newQuota("y", "", maxAmounts, withParent("P")))
	c.addPod("over", "x", 3, setBound)
	require.Zero(t, c.Admit(c.addPod("p", "x", "cpu=1")))
	require.Zero(t, c.AdmitGang([]*quota.Prepared{c.addPod("p", "x", "cpu=1")}))
	require.Equal(t, quota.OverLimit, c.Admit(c.addPod("p", "x", "cpu=1 gpu=1")).Code)
	require.False(t, c.Admit(c.addPod("q", "y", "cpu=1")).Refused())
}

func TestUnknownPodIsDemandOnlyDuringAdmit(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 10, newQuota("a", 0, 10))
	p := c.preparePod(newPod("p", "a", 4))
	require.False(t, c.Admit(p).Refused())
	c.requireRuntimeQuotas(amountByGroup{"a": 0})

	c.SetPrepared(p)
	require.True(t, c.Admit(c.preparePod(newPod("p", "a", 11))).Refused(), "the version passed to Admit counts")
	c.requireRuntimeQuotas(amountByGroup{"a": 4})
}

func TestReserveAndRelease(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 10, newQuota("a", 0, 10))
	requireUsage := func(used, requested int) {
		t.Helper()
		status := c.getStatus("a")
		require.Equal(t, []int{used, requested}, []int{countGPUs(status.Used), countGPUs(status.Request)})
	}
	p := c.addPod("p", "a", 6)
	c.Reserve(p)
	c.Reserve(p)
	c.addPod("p", "a", 6) // An update that still shows it pending.
	requireUsage(6, 6)
	require.False(t, c.Admit(p).Refused(), "it is not counted against itself")
	c.Release(p)
	c.Release(p)
	requireUsage(0, 6)

	c.Reserve(p)
	c.addPod("p", "a", 6, setBound, setTerminating)
	c.Release(p)
	requireUsage(6, 6)
	c.addPod("p", "a", 6, setBound, func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
	requireUsage(0, 0)

	c.Reserve(p) // The pod was removed during its scheduling cycle.
	c.Release(p)
	requireUsage(0, 0)
}

func TestGroupOf(t *testing.T) {
	withWorkNamespaceListed := withAnnotation(quota.AnnotationNamespaces, `["work"]`)
	c := newTestLedger(t, ledgerArgs{}, 10, newQuota("P", 0, 9, asParent))
	unlabelled, labelled := c.addPod("p", "", 1, setBound), c.addPod("q", "late", 2, setBound)
	requireUsage := func(p *quota.Prepared, name string, used int) {
		t.Helper()
		require.Equal(t, name, c.GroupOf(p))
		require.Equal(t, used, countGPUs(c.getStatus(name).Used))
	}
	c.setQuotas(newQuota("work", 0, 9))
	requireUsage(unlabelled, quota.DefaultGroup, 0)
	c.setQuotas(newQuota("lister", 0, 9, withWorkNamespaceListed))
	requireUsage(unlabelled, "lister", 1)
	c.RemoveQuota("quotas", "work")
	c.setQuotas(newQuota("work", 0, 9, func(q *quota.ElasticQuota) { q.Namespace = "work" }))
	requireUsage(unlabelled, "work", 1)
	requireUsage(labelled, quota.DefaultGroup, 0)
	c.setQuotas(newQuota("late", 0, 9))
	requireUsage(labelled, "late", 2)

	require.Equal(t, `quota "P" is a parent and cannot contain pods`, c.Admit(c.addPod("r", "P", 1)).String())
}

func TestAGangIsAdmittedAsAWhole(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{EnableCheckParentQuota: new(true)}, 100,
		newQuota("P", 9, 9, asParent), newQuota("x", 3, 6, withParent("P")), newQuota("y", 0, 6, withParent("P")), newQuota("z", 0, 6, withParent("P")))
	gang := []*quota.Prepared{c.addPod("1", "x", 2), c.addPod("2", "x", 2), c.addPod("3", "x", 2), c.addPod("4", "x", 2)}
	require.False(t, c.Admit(gang[3]).Refused())
	require.Equal(t, `quota "x" has insufficient capacity for 4 pods of the gang: gpu used 0 + requested 8 > limit 6 (its max)`, c.AdmitGang(gang).String())
	c.RemovePod("4")
	gang[3] = gang[2]
	c.Reserve(gang[0])
	require.False(t, c.AdmitGang(gang).Refused(), "placed and repeated members are counted once")

	c.Release(gang[0])
	nonPreemptibleGang := []*quota.Prepared{c.addPod("1", "x", 2, setNonPreemptible), c.addPod("2", "x", 2, setNonPreemptible)}
	require.Equal(t, quota.OverProtectedMin, c.AdmitGang(nonPreemptibleGang).Code)

	c.RemovePod("3")
	c.addPod("over", "z", 6, setBound)
	multiGroupGang := []*quota.Prepared{nonPreemptibleGang[0], c.addPod("5", "y", 2)}
	require.True(t, !c.Admit(multiGroupGang[0]).Refused() && !c.Admit(multiGroupGang[1]).Refused())
	require.Equal(t, quota.OverParentLimit, c.AdmitGang(multiGroupGang).Code)
}

func TestFairOrder(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("P", 0, 8, asParent), newQuota("x", 0, 8, withParent("P")), newQuota("y", 0, 8, withParent("P")), newQuota("b", 0, 8))
	c.addPod("old", "b", 1, setBound)
	var pods []*quota.Prepared
	var podNames, actual []string
	for _, p := range []struct {
		name, group string
		priority    int32
	}{
		{"urgent", "b", 9},
		{"x1", "x", 0}, {"x2", "x", 0}, {"free", "", 0}, {"y1", "y", 0}, {"y2", "y", 0}, {"b1", "b", 0}, {"b2", "b", 0},
	} {
		pods, podNames = append(pods, c.addPod(p.name, p.group, 1, withPriority(p.priority))), append(podNames, p.name)
	}
	for _, i := range c.Order(pods) {
		actual = append(actual, podNames[i])
	}
	// b starts with a load of 2/4. P goes first until its load is equal, alternating
	// x and y.
	require.Equal(t, []string{"urgent", "x1", "y1", "free", "x2", "b1", "y2", "b2"}, actual)
	require.InDelta(t, 0.25, c.Load(pods[0]), 0)
	require.Zero(t, c.Load(pods[1]))
}

func TestLoadIsTheDominantShare(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=10 gpu=10", newQuota("a", "", "cpu=10 gpu=10"))
	c.addPod("p", "a", "cpu=1 gpu=5", setBound)
	require.InDelta(t, 0.5, c.Load(c.addPod("q", "a", "cpu=9 gpu=5")), 0)
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{EnableCheckParentQuota: new(true)}, 100, newTwoLevelTree()...).addPendingPodPerGroup(amountByGroup{"x": 35, "Q": 90})
	admittedPod := c.addPod("fits", "x", 1)
	rejectedPod := c.addPod("big", "x", 99)
	transientPod := c.preparePod(newPod("passing", "y", 1))
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for range 100 {
			c.SetPrepared(transientPod)
			c.Reserve(transientPod)
			c.Release(transientPod)
			c.RemovePod("passing")
		}
	}))
	require.Zero(t, testing.AllocsPerRun(1, func() {
		if c.Admit(admittedPod).Refused() || !c.Admit(rejectedPod).Refused() {
			t.Error("unexpected admission result")
		}
	}))
}

func TestProtectedPodMinCheckCoversOnlyRequestedResources(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=9 gpu=9", newQuota("a", "cpu=2 gpu=2", "cpu=9 gpu=9"))
	c.addPod("over", "a", 3, setBound, setNonPreemptible)
	require.Zero(t, c.Admit(c.addPod("p", "a", "cpu=1", setNonPreemptible)))
}

func TestPreemptionIgnoresExcessInOtherResources(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=9 gpu=9", newQuota("a", "", "cpu=1 gpu=2"))
	c.addPod("gpus", "a", 3, setBound)
	c.addPod("cpus", "a", "cpu=1", setBound)
	preemptor := c.addPod("p", "a", "cpu=1", withPriority(1))
	require.Equal(t, "[cpus]", formatVictims(c.Preempt(preemptor, newNodeWithGPUShortfall(t, 0, "gpus", "cpus"), noDisruptionConstraints)))
}

func TestPodThatNamesAMissingQuotaIsRejectedUntilItExists(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9, newQuota("a", 0, 2))
	pod := c.addPod("p", "typo", 1)
	for _, reason := range []quota.Reason{c.Admit(pod), c.AdmitGang([]*quota.Prepared{pod})} {
		require.Equal(t, quota.Reason{Code: quota.UnknownGroup, Group: "typo"}, reason)
		require.True(t, reason.Unresolvable())
		require.Contains(t, reason.String(), `quota "typo"`)
	}
	require.Zero(t, c.setQuotas(newQuota("typo", 0, 2)).Admit(pod))
	c.RemoveQuota("quotas", "typo")
	require.Equal(t, quota.UnknownGroup, c.Admit(pod).Code)
	require.Zero(t, c.Admit(c.addPod("q", quota.DefaultGroup, 1)))
}

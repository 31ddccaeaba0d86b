package quota_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

var (
	revocationArgs          = ledgerArgs{MonitorAllQuotas: new(true)}
	noDisruptionConstraints quota.Disruptions
)

func countPodGPUs(p *corev1.Pod) int { return countGPUs(p.Spec.Containers[0].Resources.Requests) }

// newNodeWithGPUShortfall returns a node on which shortfall GPUs must be freed.
func newNodeWithGPUShortfall(t testing.TB, shortfall int, pods ...types.UID) quota.NodeTrial {
	freed := 0
	t.Cleanup(func() { require.Zero(t, freed, "the node was not restored") })
	return quota.NodeTrial{
		Pods:    pods,
		Remove:  func(p *corev1.Pod) { freed += countPodGPUs(p) },
		Restore: func(p *corev1.Pod) { freed -= countPodGPUs(p) },
		Fits:    func() bool { return freed >= shortfall },
	}
}

// formatVictims returns the names of the victims, or "none possible".
func formatVictims(victims quota.Victims, ok bool) string {
	if !ok {
		return "none possible"
	}
	return fmt.Sprint(listPodNames(victims.Pods))
}

// revokeAfterDelay advances the time past the delay, and returns all victims.
func (c testLedger) revokeAfterDelay(disruptions quota.Disruptions) (victimNames []string) {
	require.Empty(c.t, c.Revoke(startTime, disruptions))
	for _, r := range c.Revoke(startTime.Add(time.Hour), disruptions) {
		victimNames = append(victimNames, listPodNames(r.Pods)...)
	}
	return victimNames
}

func TestRevocationWaitsAndReprievesPodsThatFit(t *testing.T) {
	c := newTestLedger(t, revocationArgs, 15, newQuota("a", 0, 20))
	for i, gpuCount := range []int{1, 2, 5, 7} {
		c.addPod(fmt.Sprint("size", gpuCount), "a", gpuCount, setBound, withPriority(int32(i+1)))
	}
	revokeAt := func(seconds int) []quota.Revocation {
		return c.Revoke(startTime.Add(time.Duration(seconds)*time.Second), noDisruptionConstraints)
	}
	require.Empty(t, revokeAt(0))
	c.setNode("node", 10)
	require.Empty(t, revokeAt(120))
	revocations := revokeAt(121)
	require.Len(t, revocations, 1)
	require.Equal(t, "a", revocations[0].Group)
	require.Equal(t, []string{"size5"}, listPodNames(revocations[0].Pods))
	require.Empty(t, revokeAt(122), "the delay starts again")

	c.addPod("size5", "a", 5, setBound, withPriority(3), setTerminating)
	require.Empty(t, revokeAt(999), "a terminating pod counts as removed")
}

func TestRevocationRequiresMonitorAllQuotasAndRuntimeQuota(t *testing.T) {
	for _, a := range []ledgerArgs{{}, {MonitorAllQuotas: new(true), EnableRuntimeQuota: new(false)}} {
		c := newTestLedger(t, a, 1, newQuota("a", 0, 1))
		c.addPod("p", "a", 2, setBound)
		require.Empty(t, c.revokeAfterDelay(noDisruptionConstraints))
		require.Zero(t, c.RevokeInterval())
	}
	require.Equal(t, time.Second, newTestLedger(t, revocationArgs, 1).RevokeInterval())
}

func TestRevocationChecksEveryResource(t *testing.T) {
	c := newTestLedger(t, revocationArgs, "cpu=10 gpu=1", newQuota("a", "", "cpu=10 gpu=9"))
	c.addPod("p1", "a", "cpu=2", setBound, withPriority(1))
	c.addPod("p2", "a", "cpu=1 gpu=1", setBound, withPriority(2))
	c.addPod("p3", "a", "cpu=1 gpu=1", setBound, withPriority(3))
	require.Equal(t, []string{"p2"}, c.revokeAfterDelay(noDisruptionConstraints))
}

func TestRevocationSelectsAllEligiblePodsIfNoSetSuffices(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{MonitorAllQuotas: new(true), SystemQuotaGroupMax: parseResources(0)}, 9, newQuota("a", 0, 2))
	c.addPod("safe", "a", 3, setBound, setNonPreemptible)
	c.addPod("p", "a", 1, setBound)
	c.addPod("pending", "a", 1)
	c.addPod("daemon", quota.SystemGroup, 1, setBound)
	require.Equal(t, []string{"p"}, c.revokeAfterDelay(noDisruptionConstraints))
}

func TestVictimOrder(t *testing.T) {
	withStartMinute := func(minute int) podOption {
		return func(p *corev1.Pod) {
			p.Status.StartTime = &metav1.Time{Time: startTime.Add(time.Duration(minute) * time.Minute)}
		}
	}
	withBudgetLabel := func(p *corev1.Pod) { p.Labels["app"] = "db" }
	newDisruptions := func(disruptionsAllowed int32) quota.Disruptions {
		return quota.Disruptions{Budgets: []*policyv1.PodDisruptionBudget{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "work"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
			Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: disruptionsAllowed},
		}}}
	}
	for name, tc := range map[string]struct {
		a, b     []podOption
		d        quota.Disruptions
		expected string
	}{
		"the larger name":                                      {expected: "b"},
		"the later start":                                      {a: []podOption{withStartMinute(2)}, b: []podOption{withStartMinute(1)}, expected: "a"},
		"the one that has not started":                         {b: []podOption{withStartMinute(1)}, expected: "a"},
		"the lower priority":                                   {a: []podOption{withStartMinute(1)}, b: []podOption{withStartMinute(2), withPriority(1)}, expected: "a"},
		"a pod that its budget allows":                         {a: []podOption{withBudgetLabel}, b: []podOption{withPriority(1)}, d: newDisruptions(1), expected: "a"},
		"not a pod that violates its budget, koordinator#2651": {a: []podOption{withBudgetLabel}, b: []podOption{withPriority(1)}, d: newDisruptions(0), expected: "b"},
	} {
		c := newTestLedger(t, revocationArgs, 1, newQuota("g", 0, 9))
		c.addPod("a", "g", 1, append(tc.a, setBound)...)
		c.addPod("b", "g", 1, append(tc.b, setBound)...)
		require.Equal(t, []string{tc.expected}, c.revokeAfterDelay(tc.d), name)
	}
}

func TestPreemption(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 100, newQuota("a", 10, 10), newQuota("b", 0, 10))
	c.addPod("v1", "a", 2, setBound, withPriority(1))
	c.addPod("v2", "a", 3, setBound, withPriority(2))
	c.addPod("v3", "a", 3, setBound, withPriority(3))
	c.addPod("safe", "a", 2, setBound, setNonPreemptible)
	c.addPod("other", "b", 9, setBound)
	formatPreemptedPods := func(gpuCount, shortfall int, options ...podOption) string {
		return formatVictims(c.Preempt(c.addPod("new", "a", gpuCount, options...), newNodeWithGPUShortfall(t, shortfall, "v1", "v2", "v3", "safe", "other"), noDisruptionConstraints))
	}
	require.Equal(t, "[v2 v1]", formatPreemptedPods(4, 0, withPriority(9)))
	require.Equal(t, "[v3 v2]", formatPreemptedPods(4, 6, withPriority(9)), "the node needs more than the quota")
	require.Equal(t, "none possible", formatPreemptedPods(4, 9, withPriority(9)), "protected pods and other groups stay")
	require.Equal(t, "none possible", formatPreemptedPods(6, 0, withPriority(2)), "v1 alone cannot satisfy the quota")
	require.Equal(t, "none possible", formatPreemptedPods(4, 0, withPriority(9), func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) }))
}

func TestTheDefaultGroupIsNotPreempted(t *testing.T) { // koordinator#2449
	for expected, a := range map[string]ledgerArgs{"none possible": {}, "[v]": {DisableDefaultQuotaPreemption: new(false)}} {
		c := newTestLedger(t, a, 1)
		c.addPod("v", "", 1, setBound)
		require.Equal(t, expected, formatVictims(c.Preempt(c.addPod("new", "", 1, withPriority(1)), newNodeWithGPUShortfall(t, 1, "v"), noDisruptionConstraints)))
	}
}

// newBorrowingLedger runs pods of b on all 8 GPUs, 4 of which are the min of a.
func newBorrowingLedger(t *testing.T, args ledgerArgs, podGPURequests ...int) (c testLedger, pods []types.UID) {
	c = newTestLedger(t, args, 8, newQuota("a", 4, 8), newQuota("b", 4, 8))
	for i, gpuCount := range podGPURequests {
		pods = append(pods, types.UID(fmt.Sprint("b", i)))
		c.addPod(string(pods[i]), "b", gpuCount, setBound, withPriority(int32(100+i)))
	}
	return c, pods
}

func TestLenderReclaimsItsMin(t *testing.T) { // koordinator#1355
	c, pods := newBorrowingLedger(t, ledgerArgs{}, 2, 2, 2, 2)
	formatReclaimedPods := func(gpuCount, shortfall int) string {
		return formatVictims(c.Reclaim(c.addPod("new", "a", gpuCount), newNodeWithGPUShortfall(t, shortfall, pods...), noDisruptionConstraints))
	}
	require.Equal(t, "[b1 b0]", formatReclaimedPods(4, 4))
	require.Equal(t, "[b0]", formatReclaimedPods(1, 1))
	require.Equal(t, "none possible", formatReclaimedPods(5, 5), "the preemptor would exceed its runtime")
	require.Equal(t, "none possible", formatReclaimedPods(4, 6), "the victim group is within its runtime after two pods")

	c.addPod("b3", "b", 2, setBound, setTerminating)
	require.Equal(t, "[b3]", formatReclaimedPods(2, 2), "a terminating pod is selected first")
	pods = pods[:3]
	require.Equal(t, "[b0]", formatReclaimedPods(2, 2), "the victim group is within its runtime, and above its min")
	require.Equal(t, "none possible", formatReclaimedPods(4, 4), "a terminating pod counts against the excess")
}

func TestReclaimEvictsOneLargePodIfSmallOnesAreInsufficient(t *testing.T) {
	c, _ := newBorrowingLedger(t, ledgerArgs{}, 1, 4, 3)
	require.Equal(t, "[b1]", formatVictims(c.Reclaim(c.addPod("new", "a", "gpu=1"), newNodeWithGPUShortfall(t, 3, "b0", "b1"), noDisruptionConstraints)))
}

func TestNothingIsReclaimedIfRuntimeQuotaIsDisabled(t *testing.T) {
	c, pods := newBorrowingLedger(t, ledgerArgs{EnableRuntimeQuota: new(false)}, 9)
	require.Equal(t, "none possible", formatVictims(c.Reclaim(c.addPod("new", "a", 1), newNodeWithGPUShortfall(t, 1, pods...), noDisruptionConstraints)))
}

func TestReclaimReducesUsageToParentLimit(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{EnableCheckParentQuota: new(true)}, 99,
		newQuota("P", 4, 4, asParent), newQuota("x", 2, 4, withParent("P")), newQuota("y", 2, 4, withParent("P")), newQuota("unrelated", 0, 1))
	c.addPod("y1", "y", 2, setBound, withPriority(2))
	c.addPod("y2", "y", 2, setBound, withPriority(1))
	c.addPod("s", "unrelated", 2, setBound)
	p := c.addPod("new", "x", 2)
	require.Equal(t, quota.OverParentLimit, c.Admit(p).Code)
	require.Equal(t, "[y2]", formatVictims(c.Reclaim(p, newNodeWithGPUShortfall(t, 0, "y1", "y2", "s"), noDisruptionConstraints)))
}

func TestReclaimEvictsGangMembersAboveMinBeforeWholeGang(t *testing.T) {
	c, members := newBorrowingLedger(t, ledgerArgs{}, 2, 2, 2, 2)
	d := quota.Disruptions{GangOf: func(*corev1.Pod) (quota.Gang, bool) { return quota.Gang{ID: "g", Min: 3, Members: members}, true }}
	formatReclaimedPods := func(gpuCount int) string {
		return formatVictims(c.Reclaim(c.addPod("new", "a", gpuCount), newNodeWithGPUShortfall(t, gpuCount, "b0", "b1"), d))
	}
	require.Equal(t, "[b0]", formatReclaimedPods(2))
	require.Equal(t, "[b3 b2 b1 b0]", formatReclaimedPods(4), "with the members on other nodes")
	c.addPod("b3", "b", 2, setBound, setNonPreemptible)
	require.Equal(t, "none possible", formatReclaimedPods(4))
}

func TestGangIsReclaimedWithItsGangGroup(t *testing.T) {
	c, pods := newBorrowingLedger(t, ledgerArgs{}, 2, 2, 2, 2)
	d := quota.Disruptions{GangOf: func(pod *corev1.Pod) (quota.Gang, bool) {
		return quota.Gang{ID: pod.Name, Min: 1, Members: []types.UID{pod.UID}, GangGroupMembers: pods[:2]}, slices.Contains(pods[:2], pod.UID)
	}}
	require.Equal(t, "[b1 b0]", formatVictims(c.Reclaim(c.addPod("new", "a", 2), newNodeWithGPUShortfall(t, 2, "b0"), d)))
}

func TestVictimsCompareByCost(t *testing.T) {
	newVictims := func(violationCount int, priorities ...int32) quota.Victims {
		victims := quota.Victims{Violations: violationCount}
		for _, p := range priorities {
			victims.Pods = append(victims.Pods, newPod("p", "", 1, withPriority(p)))
		}
		return victims
	}
	earlierStartedVictims := newVictims(0, 5)
	earlierStartedVictims.Pods[0].Status.StartTime = &metav1.Time{Time: startTime}
	ascending := []quota.Victims{newVictims(0), newVictims(0, 1, 1, 1), newVictims(0, 5), earlierStartedVictims, newVictims(0, 5, 4), newVictims(0, 5, -9, -9), newVictims(1, 0)}
	for i := 1; i < len(ascending); i++ {
		require.Negative(t, ascending[i-1].Compare(ascending[i]), i)
		require.Positive(t, ascending[i].Compare(ascending[i-1]), i)
	}
}

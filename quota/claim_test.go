package quota_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

func newClaimID(name string) quota.ClaimID { return quota.ClaimID{Namespace: "work", Name: name} }

func newPendingClaim(name string, minGPUs, maxGPUs int64) quota.Claim {
	return quota.Claim{ID: newClaimID(name), Charge: quota.Charge{Amounts: quota.Amounts{"gpu": maxGPUs}}, MinAmounts: quota.Amounts{"gpu": minGPUs}}
}

func newAllocatedClaim(name string, gpuCount int64, consumers ...types.UID) quota.Claim {
	return quota.Claim{ID: newClaimID(name), Allocated: true, Consumers: consumers, Charge: quota.Charge{Amounts: quota.Amounts{"gpu": gpuCount}}}
}

func withClaim(name string) podOption {
	return func(p *corev1.Pod) {
		p.Spec.ResourceClaims = append(p.Spec.ResourceClaims, corev1.PodResourceClaim{ResourceClaimName: &name})
	}
}

func setSucceeded(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }

func (c testLedger) setClaims(claims ...quota.Claim) testLedger {
	c.t.Helper()
	for _, claim := range claims {
		require.NoError(c.t, c.SetClaim(claim))
	}
	return c
}

func (c testLedger) tryReserve(pod *quota.Prepared, claims ...quota.Claim) quota.Reason {
	c.t.Helper()
	reason, err := c.TryReserve(pod, claims...)
	require.NoError(c.t, err)
	return reason
}

func (c testLedger) requireUsage(group string, used, requested int) {
	c.t.Helper()
	status := c.getStatus(group)
	require.Equal(c.t, [2]int{used, requested}, [2]int{countGPUs(status.Used), countGPUs(status.ChildRequest)}, "used and requested")
}

// KAI-Scheduler#1930.
func TestSharedClaimIsChargedOnce(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 2)).setClaims(newPendingClaim("shared", 2, 2))
	var pods []*quota.Prepared
	for i := range 4 {
		pods = append(pods, c.addPod(fmt.Sprint(i), "a", "", withClaim("shared")))
	}
	c.requireUsage("a", 0, 2)
	require.Zero(t, c.AdmitGang(pods))
	for _, pod := range pods {
		require.Zero(t, c.Admit(pod))
		require.Zero(t, c.tryReserve(pod, newAllocatedClaim("shared", 2)))
		c.requireUsage("a", 2, 2)
	}
	for _, pod := range pods {
		c.requireUsage("a", 2, 2)
		c.Release(pod)
	}
	c.requireUsage("a", 0, 2)
}

// kubernetes#141510.
func TestFourClaimsAllocatedEightDevicesEachFitAQuotaOf32(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 64, newQuota("a", 0, 32))
	var pods []*quota.Prepared
	for i := range 5 {
		c.setClaims(newPendingClaim(fmt.Sprint(i), 1, 8))
		pods = append(pods, c.addPod(fmt.Sprint(i), "a", "", withClaim(fmt.Sprint(i))))
	}
	require.Zero(t, c.AdmitGang(pods), "admission tests the lower bounds")
	for i, pod := range pods[:4] {
		require.EqualValues(t, 32-8*i, c.GetHeadroom(pod)[0].Remaining["gpu"])
		require.Zero(t, c.tryReserve(pod, newAllocatedClaim(fmt.Sprint(i), 8)))
	}
	require.Equal(t, quota.OverLimit, c.Admit(pods[4]).Code)
	require.Equal(t, `quota "a" has insufficient capacity for the pod: gpu used 32 + requested 8 > limit 32 (its max)`,
		c.tryReserve(pods[4], newAllocatedClaim("4", 8)).String())
	c.requireUsage("a", 32, 40)
}

// kubernetes#141510.
func TestExhaustedDeviceClassLeavesHeadroomForAlternativeClass(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "", newQuota("a", "", "deviceclass/h100=0 "+string(a100Key)+"=2"))
	require.NoError(t, c.SetCapacity(quota.Capacity{Name: "pool", Amounts: quota.Amounts{h100Key: 8, a100Key: 8}}))
	claim := quota.Claim{ID: newClaimID("c"), Charge: quota.Charge{Amounts: quota.Amounts{h100Key: 1, a100Key: 2}}}
	pod := c.setClaims(claim).addPod("p", "a", "", withClaim("c"))
	require.Zero(t, c.Admit(pod))
	require.Equal(t, []quota.Headroom{{Group: "a", PendingClaims: []quota.ClaimID{claim.ID}, Remaining: quota.Amounts{h100Key: 0, a100Key: 2}}}, c.GetHeadroom(pod))

	claim.Charge = c.computeCharge(quota.DeviceAllocationResult{Class: h100Class})
	require.EqualValues(t, "deviceclass/h100", c.tryReserve(pod, claim).Exceeded()[0].Resource)
	claim.Charge = c.computeCharge(quota.DeviceAllocationResult{Class: a100Class}, quota.DeviceAllocationResult{Class: a100Class})
	require.Zero(t, c.tryReserve(pod, claim))
	used := c.getStatus("a").Used
	require.Contains(t, used, corev1.ResourceName("deviceclass/h100"))
	require.EqualValues(t, 2, getAmount(used, a100Key))
}

func TestDeviceCountKeyAndItsAliasShareOneTotal(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "", newQuota("a", "deviceclass/h100=2", "deviceclass/h100=8"), newQuota("b", "", string(h100Key)+"=8"))
	require.NoError(t, c.SetCapacity(quota.Capacity{Amounts: quota.Amounts{h100Key: 8}}))
	for _, group := range []string{"a", "b"} {
		workload, err := c.PrepareWorkload(quota.Workload{UID: types.UID(group), Group: group, Requests: quota.Amounts{"deviceclass/h100": 8}})
		require.NoError(t, err)
		c.SetPrepared(workload)
	}
	require.EqualValues(t, 5, getAmount(c.getStatus("a").Runtime, "deviceclass/h100"), "both share one total")
	require.EqualValues(t, 3, getAmount(c.getStatus("b").Runtime, h100Key))
	require.Equal(t, []corev1.ResourceName{"cpu", h100Key, "memory"}, c.ListLimitedKeys())
	require.ErrorContains(t, c.SetQuota(newQuota("c", "deviceclass/h100=1", string(h100Key)+"=1")), "counts the same devices")
}

func TestUnboundedTotalEnforcesOnlyMax(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "", newQuota("a", 2, 50), newQuota("b", 0, 70)).addPendingPodPerGroup(amountByGroup{"a": 99, "b": 99})
	require.Empty(t, c.ListIneffectiveMinWarnings())
	for _, name := range []string{"x", "y"} {
		require.NoError(t, c.SetCapacity(quota.Capacity{Name: name, Amounts: quota.Amounts{"gpu": quota.Unbounded}}))
	}
	c.requireRuntimeQuotas(amountByGroup{"a": 50, "b": 70})
	require.Len(t, c.ListIneffectiveMinWarnings(), 1)
	require.Contains(t, c.ListIneffectiveMinWarnings()[0], `"a": spec.min[gpu]`)
}

func TestGroupOfAClaim(t *testing.T) {
	withWorkNamespace := func(q *quota.ElasticQuota) { q.Namespace = "work" }
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("work", 0, 8, withWorkNamespace), newQuota("a", 0, 8), newQuota("b", 0, 8))
	claim := newAllocatedClaim("c", 2, "p", "q")
	c.setClaims(claim).addPod("q", "b", "", setBound, withClaim("c"))
	c.requireUsage("work", 2, 2)
	c.addPod("p", "a", "", setBound, withClaim("c"))
	c.requireUsage("a", 2, 2)
	c.addPod("p", "a", "", setBound, withClaim("c"), setSucceeded)
	c.requireUsage("a", 2, 2)
	claim.Group = "b"
	c.setClaims(claim).requireUsage("b", 2, 2)
	c.requireUsage("a", 0, 0)
	c.setClaims(newPendingClaim("c", 0, 0)).requireUsage("b", 0, 0)
}

func TestClaimThatNamesAnotherGroup(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 8))
	claim := newPendingClaim("c", 1, 3)
	claim.Group = "b"
	pod := c.setClaims(claim).addPod("p", "a", 1, withClaim("c"))
	require.Equal(t, quota.Reason{Code: quota.UnknownGroup, Group: "b"}, c.Admit(pod))
	require.Equal(t, quota.UnknownGroup, c.tryReserve(pod, claim).Code)

	c.setQuotas(newQuota("b", 0, 2))
	require.Equal(t, []quota.Headroom{
		{Group: "a", Remaining: quota.Amounts{"gpu": 1}},
		{Group: "b", PendingClaims: []quota.ClaimID{claim.ID}, Remaining: quota.Amounts{"gpu": 2}},
	}, c.GetHeadroom(pod))
	require.Equal(t, "b", c.tryReserve(pod, claim).Group)
	c.requireUsage("a", 0, 1)
}

func TestHeadroomIncludesParentAndNonPreemptibleLimits(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{EnableCheckParentQuota: new(true)}, 99,
		newQuota("P", 6, 6, asParent), newQuota("x", 1, 6, withParent("P")), newQuota("y", 0, 6, withParent("P")))
	c.addPod("sibling", "y", 4, setBound)
	claim := newPendingClaim("c", 0, 6)
	c.setClaims(claim)
	for _, row := range []struct {
		option    podOption
		remaining int64
		code      quota.Code
	}{{withPriority(0), 2, quota.OverParentLimit}, {setNonPreemptible, 1, quota.OverProtectedMin}} {
		pod := c.addPod("p", "x", "", withClaim("c"), row.option)
		c.addPod("other", "x", 6)
		require.Equal(t, row.remaining, c.GetHeadroom(pod)[0].Remaining["gpu"])
		require.Equal(t, row.code, c.tryReserve(pod, newAllocatedClaim("c", row.remaining+1)).Code)
		require.Zero(t, c.tryReserve(pod, newAllocatedClaim("c", row.remaining)))
		c.Release(pod)
	}
}

func TestNonPreemptibleWorkloadMustFitInMin(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 99, newQuota("a", 1, 6))
	workload := quota.Workload{UID: "w", Group: "a", Requests: quota.Amounts{"gpu": 2}}
	admitWorkload := func() quota.Code {
		prepared, err := c.PrepareWorkload(workload)
		require.NoError(t, err)
		c.SetPrepared(prepared)
		return c.Admit(prepared).Code
	}
	require.Zero(t, admitWorkload())
	workload.Protected = true
	require.Equal(t, quota.OverProtectedMin, admitWorkload())
}

// kueue#11927 is the last step: the caller sets the claim again when its class is deleted.
func TestPendingClaimIsDemandOfUngatedPods(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 8)).setClaims(newPendingClaim("c", 1, 4))
	c.requireUsage("a", 0, 0)
	c.addPod("p", "a", "", withClaim("c"), setGated)
	c.requireUsage("a", 0, 0)
	c.addPod("p", "a", "", withClaim("c"))
	c.requireUsage("a", 0, 4)
	c.setClaims(newPendingClaim("c", 0, 0)).requireUsage("a", 0, 0)
}

func TestExtendedResourceClaimReplacesTheRequest(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 2))
	pod := c.addPod("p", "a", 2)
	claim := newPendingClaim("p/extended", 2, 2)
	claim.Consumers = []types.UID{"p"}
	claim.ReplacedExtendedResources = []corev1.ResourceName{"gpu"}
	c.setClaims(claim).requireUsage("a", 0, 2)
	require.Zero(t, c.Admit(pod))
	require.Zero(t, c.tryReserve(pod, claim))
	c.requireUsage("a", 2, 2)

	claim.Allocated = true
	claim.Group = "a"
	c.setClaims(claim).addPod("p", "a", 2, setBound)
	c.requireUsage("a", 2, 2)
	c.RemovePod("p")
	c.requireUsage("a", 2, 2)
}

func TestFixedCountersOfASharedDeviceAreChargedOncePerGroup(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 99, newQuota("a", 0, 10), newQuota("b", 0, 10))
	for i, group := range []string{"a", "a", "b"} {
		claim := quota.Claim{ID: newClaimID(fmt.Sprint(i)), Charge: quota.Charge{OncePerSharedDevice: map[string]quota.Amounts{"mig": {"gpu": 10}}}}
		pod := c.addPod(fmt.Sprint(i), group, "")
		require.Equal(t, i == 1, c.GetHeadroom(pod)[0].AlreadyChargedDevices.Has("mig"))
		require.Zero(t, c.tryReserve(pod, claim))
		c.requireUsage(group, 10, 10)
	}
	c.RemoveClaim(newClaimID("0"))
	c.requireUsage("a", 10, 10)
	c.RemoveClaim(newClaimID("1"))
	c.requireUsage("a", 0, 0)
}

func TestHugeClaimsDoNotOverflow(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 8))
	c.setClaims(newPendingClaim("x", math.MaxInt64, math.MaxInt64), newPendingClaim("y", math.MaxInt64, math.MaxInt64))
	pod := c.addPod("p", "a", 1, withClaim("x"), withClaim("y"))
	require.Equal(t, quota.OverLimit, c.Admit(pod).Code)
	require.Equal(t, quota.OverLimit, c.tryReserve(pod, newAllocatedClaim("x", math.MaxInt64), newAllocatedClaim("y", math.MaxInt64)).Code)
	c.RemoveClaim(newClaimID("x"))
	c.RemoveClaim(newClaimID("y"))
	c.requireUsage("a", 0, 1)
}

func TestInvalidClaimsCapacitiesAndWorkloadsAreRejected(t *testing.T) {
	c := newEmptyLedger(t, ledgerArgs{})
	require.EqualError(t, c.SetClaim(newAllocatedClaim("c", -1)), `claim "work/c": Charge.Amounts[gpu] is -1, but must not be negative`)
	require.ErrorContains(t, c.SetClaim(newPendingClaim("c", 2, 1)), "MinAmounts[gpu] is 2")
	require.ErrorContains(t, c.SetClaim(quota.Claim{}), "ID.Name")
	require.ErrorContains(t, c.SetCapacity(quota.Capacity{Name: "pool", Amounts: quota.Amounts{"gpu": -1}}), `capacity "pool": Amounts[gpu]`)
	_, err := c.TryReserve(c.preparePod(newPod("p", "", 1)), newAllocatedClaim("c", -1))
	require.ErrorContains(t, err, "must not be negative")
	_, err = c.PrepareWorkload(quota.Workload{})
	require.ErrorContains(t, err, "UID")
	_, err = c.PrepareWorkload(quota.Workload{UID: "w", Requests: quota.Amounts{"gpu": -1}})
	require.ErrorContains(t, err, "Requests[gpu]")
	require.Zero(t, c.CountRecords())
}

// newLedgerWithClaimVictims gives group b all 4 GPUs: one claim of "sole", and one
// that "first" and "second" share.
func newLedgerWithClaimVictims(t *testing.T) (testLedger, quota.NodeTrial) {
	c := newTestLedger(t, revocationArgs, 4, newQuota("a", 4, 4), newQuota("b", 0, 4))
	node := quota.NodeTrial{Remove: func(*corev1.Pod) {}, Restore: func(*corev1.Pod) {}}
	for i, name := range []string{"no-claim", "sole", "first", "second"} {
		c.addPod(name, "b", "", setBound, withPriority(int32(i)))
		node.Pods = append(node.Pods, types.UID(name))
	}
	return c.setClaims(newAllocatedClaim("own", 1, "sole"), newAllocatedClaim("shared", 3, "first", "second")), node
}

func TestPreemptionFreesAClaimWithItsLastConsumer(t *testing.T) {
	c, node := newLedgerWithClaimVictims(t)
	selectVictims := func(gpuCount int64, priority int32) string {
		pod := c.setClaims(newPendingClaim("new", gpuCount, gpuCount)).addPod("new", "b", "", withClaim("new"), withPriority(priority))
		return formatVictims(c.Preempt(pod, node, noDisruptionConstraints))
	}
	require.Equal(t, "[sole]", selectVictims(1, 9))
	require.Equal(t, "[second first]", selectVictims(2, 9))
	require.Equal(t, "none possible", selectVictims(2, 3), "one consumer is not eligible")
}

func TestRevocationAndReclaimCountClaims(t *testing.T) {
	c, node := newLedgerWithClaimVictims(t)
	pod := c.setClaims(newPendingClaim("new", 1, 1)).addPod("new", "a", "", withClaim("new"))
	isFreed := false
	node.Remove = func(p *corev1.Pod) { isFreed = isFreed || p.Name == "sole" }
	node.Restore = func(p *corev1.Pod) { isFreed = isFreed && p.Name != "sole" }
	node.Fits = func() bool { return isFreed }
	require.Equal(t, "[sole]", formatVictims(c.Reclaim(pod, node, noDisruptionConstraints)))
	require.Equal(t, []string{"sole"}, testLedger{c.Fork(), t}.revokeAfterDelay(noDisruptionConstraints))

	c.addPod("sole", "b", "", setBound, setTerminating)
	require.Empty(t, c.revokeAfterDelay(noDisruptionConstraints), "the claim of a terminating pod counts as removed")
}

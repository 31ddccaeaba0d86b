package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/quota"
)

type (
	amountByGroup = map[string]int
	quotaList     = []*quota.ElasticQuota
)

func newTwoLevelTree() quotaList {
	return quotaList{newQuota("P", 40, 80, asParent), newQuota("x", 10, 20, withParent("P")), newQuota("y", 20, 80, withParent("P")), newQuota("Q", 40, 60)}
}

func TestRuntimeQuotas(t *testing.T) {
	overcommittedMinQuotas := quotaList{newQuota("a", 40, 100), newQuota("b", 30, 100), newQuota("c", 20, 100)}
	unequalWeightQuotas := quotaList{newQuota("a", 0, 20, withWeight(6)), newQuota("b", 0, 20, withWeight(6)), newQuota("c", 0, 20, withWeight(2))}
	equalWeightQuotas := quotaList{newQuota("c", 0, 8), newQuota("b", 0, 8), newQuota("a", 0, 8)}
	for name, tc := range map[string]struct {
		args               ledgerArgs
		total              any
		quotas             quotaList
		requests, expected amountByGroup
	}{
		"a second round shares what the first gave in excess": {
			total:    100,
			quotas:   quotaList{newQuota("A", 10, 100), newQuota("B", 15, 100, withWeight(60)), newQuota("C", 20, 100, withWeight(50)), newQuota("D", 15, 100, withWeight(80))},
			requests: amountByGroup{"A": 5, "B": 20, "C": 40, "D": 70}, expected: amountByGroup{"A": 5, "B": 20, "C": 35, "D": 40},
		},
		"an unused min is lent": {
			total: 64, quotas: quotaList{newQuota("a", 16, 32), newQuota("b", 16, 48), newQuota("c", 8, 24)},
			requests: amountByGroup{"a": 6, "b": 60, "c": 30}, expected: amountByGroup{"a": 6, "b": 39, "c": 19},
		},
		"an unlent min is kept": {
			total: 64, quotas: quotaList{newQuota("a", 16, 32, withoutLending), newQuota("b", 16, 48), newQuota("c", 8, 24)},
			requests: amountByGroup{"a": 6, "b": 60, "c": 30}, expected: amountByGroup{"a": 16, "b": 32, "c": 16},
		},
		"a min is lent up to the lending limit": {
			total: 20, quotas: quotaList{newQuota("a", 10, 20, withoutLending, withAnnotation(quota.AnnotationLendingLimit, `{"gpu": 3}`)), newQuota("b", 10, 20)},
			requests: amountByGroup{"a": 1, "b": 20}, expected: amountByGroup{"a": 7, "b": 13},
		},
		"ties go to the smaller name": {
			total: 8, quotas: equalWeightQuotas, requests: amountByGroup{"a": 8, "b": 8, "c": 8}, expected: amountByGroup{"a": 3, "b": 3, "c": 2},
		},
		"rounding leaves no unit unassigned, koordinator#2876": {
			total: 4, quotas: equalWeightQuotas, requests: amountByGroup{"a": 8, "b": 8, "c": 8}, expected: amountByGroup{"a": 2, "b": 1, "c": 1},
		},
		"mins are scaled": {
			total: 50, quotas: overcommittedMinQuotas, requests: amountByGroup{"a": 100, "b": 100, "c": 100}, expected: amountByGroup{"a": 23, "b": 16, "c": 11},
		},
		"mins are not scaled if scaling is disabled": {
			args:  ledgerArgs{EnableMinQuotaScale: new(false)},
			total: 50, quotas: overcommittedMinQuotas, requests: amountByGroup{"a": 100, "b": 100, "c": 100}, expected: amountByGroup{"a": 40, "b": 30, "c": 20},
		},
		"without sharing the limit is max": {
			args:  ledgerArgs{EnableRuntimeQuota: new(false)},
			total: 50, quotas: overcommittedMinQuotas, requests: amountByGroup{"a": 1}, expected: amountByGroup{"a": 100, "b": 100, "c": 100},
		},
		"two levels": {
			total: 100, quotas: newTwoLevelTree(),
			requests: amountByGroup{"x": 35, "y": 50, "Q": 90}, expected: amountByGroup{"P": 51, "Q": 49, "x": 14, "y": 37},
		},
		"a share of 10": {
			total: 10, quotas: unequalWeightQuotas, requests: amountByGroup{"a": 20, "b": 20, "c": 20}, expected: amountByGroup{"a": 4, "b": 4, "c": 2},
		},
		"can be larger than a share of 11": {
			total: 11, quotas: unequalWeightQuotas, requests: amountByGroup{"a": 20, "b": 20, "c": 20}, expected: amountByGroup{"a": 5, "b": 5, "c": 1},
		},
		"an idle group's unlent min propagates to its ancestors, koordinator#1583": {
			total: 20, quotas: quotaList{newQuota("P", 10, 20, asParent), newQuota("x", 10, 20, withParent("P"), withoutLending), newQuota("Q", 10, 20)},
			requests: amountByGroup{"Q": 20}, expected: amountByGroup{"Q": 10, "P": 10, "x": 10},
		},
		"weight 0 never borrows, however much is free": {
			total: 100, quotas: quotaList{newQuota("a", 2, "gpu=9 cpu=1", withAnnotation(quota.AnnotationSharedWeight, `{"gpu": 0, "cpu": 1}`))},
			requests: amountByGroup{"a": 9}, expected: amountByGroup{"a": 2},
		},
		"weights that are all 0 mean max": {
			total: 100, quotas: quotaList{newQuota("a", 2, 9, withWeight(0))}, requests: amountByGroup{"a": 9}, expected: amountByGroup{"a": 9},
		},
		"weights whose sum passes 64 bits": {
			total: 10, quotas: quotaList{newQuota("a", 0, "7Ei"), newQuota("b", 0, "7Ei"), newQuota("c", 0, "7Ei")},
			requests: amountByGroup{"a": 9, "b": 9, "c": 9}, expected: amountByGroup{"a": 4, "b": 3, "c": 3},
		},
		"a separate tree shares its own total": {
			total: 4,
			quotas: quotaList{
				newQuota("pool", 0, 99, asParent, withLabel(quota.LabelTreeID, "t"), withLabel(quota.LabelIsRoot, "true"),
					withAnnotation(quota.AnnotationTotalResource, `{"gpu": 10}`)),
				newQuota("x", 6, 20, withParent("pool"), withLabel(quota.LabelTreeID, "t")),
				newQuota("y", 2, 20, withParent("pool"), withLabel(quota.LabelTreeID, "t")),
				newQuota("a", 0, 20),
			},
			requests: amountByGroup{"x": 20, "y": 20, "a": 20}, expected: amountByGroup{"pool": 10, "x": 7, "y": 3, "a": 4},
		},
	} {
		t.Run(name, func(t *testing.T) {
			newTestLedger(t, tc.args, tc.total, tc.quotas...).addPendingPodPerGroup(tc.requests).requireRuntimeQuotas(tc.expected)
		})
	}
}

func TestMillicoresAreNotRounded(t *testing.T) { // koordinator#697
	c := newTestLedger(t, ledgerArgs{}, "cpu=8", newQuota("a", "", "cpu=4"))
	c.addPod("p", "a", "cpu=100m")
	runtime := c.getStatus("a").Runtime
	require.Equal(t, "100m", runtime.Cpu().String())
}

func TestBorrowerRuntimeQuotaDecreasesWhenLenderHasDemand(t *testing.T) { // koordinator#2342
	c := newTestLedger(t, ledgerArgs{}, 10, newQuota("a", 0, 10), newQuota("b", 10, 10))
	c.addPod("p", "a", 10, setBound)
	c.requireRuntimeQuotas(amountByGroup{"a": 10})
	c.addPendingPodPerGroup(amountByGroup{"b": 6}).requireRuntimeQuotas(amountByGroup{"a": 4})
}

func TestBuiltInGroupUsageIsSubtractedFromTotalOnce(t *testing.T) { // koordinator#2263
	c := newTestLedger(t, ledgerArgs{DefaultQuotaGroupMax: parseResources(50), SystemQuotaGroupMax: parseResources(50)}, 100, newQuota("g", 0, 100))
	c.addPod("unlabelled", "", 10, setBound)
	c.addPod("waiting", "", 30)
	c.addPendingPodPerGroup(amountByGroup{"g": 100}).requireRuntimeQuotas(amountByGroup{"g": 90, quota.DefaultGroup: 50, quota.RootGroup: 90})
	c.addPod("daemon", quota.SystemGroup, 5, setBound)
	c.requireRuntimeQuotas(amountByGroup{"g": 85})
}

func TestReaddedNodeIsCountedOnce(t *testing.T) { // koordinator#771
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("g", 0, 100)).addPendingPodPerGroup(amountByGroup{"g": 100})
	c.RemoveNode("node")
	c.requireRuntimeQuotas(amountByGroup{"g": 0})
	c.setNode("node", 8).setNode("node", 8).requireRuntimeQuotas(amountByGroup{"g": 8})
}

func TestAllSiblingsAreRescaled(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 60, newQuota("a", 60, 100), newQuota("b", 40, 100)).addPendingPodPerGroup(amountByGroup{"a": 100, "b": 100})
	c.requireRuntimeQuotas(amountByGroup{"a": 36, "b": 24})
	c.setNode("node", 100).requireRuntimeQuotas(amountByGroup{"a": 60})
}

func TestMovingAGroupSubtractsOnlyItsCappedDemand(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 100, newQuota("P", 0, 99, asParent), newQuota("a", 0, 10, withParent("P")), newQuota("b", 0, 99, withParent("P")))
	c.addPendingPodPerGroup(amountByGroup{"a": 30, "b": 20}).setQuotas(newQuota("a", 0, 10))
	require.Equal(t, 20, countGPUs(c.getStatus("P").ChildRequest))
}

func TestGuaranteedUsageIsNotReclaimed(t *testing.T) {
	c := newEmptyLedger(t, ledgerArgs{GuaranteeUsage: true}).setNode("node", 20).
		setQuotas(newQuota("P", 4, 20, asParent), newQuota("x", 2, 20, withParent("P")), newQuota("idle", 3, 20), newQuota("b", 5, 20))
	c.addPod("p", "x", 11, setBound)
	c.addPendingPodPerGroup(amountByGroup{"b": 20}).requireRuntimeQuotas(amountByGroup{"P": 11, "x": 11, "idle": 3, "b": 6})
	require.Equal(t, 11, countGPUs(c.getStatus("P").Allocated))
	require.Equal(t, 3, countGPUs(c.getStatus("idle").Guaranteed))
}

func TestHugeRequestsDoNotOverflowTotals(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 10, newQuota("a", 0, 10), newQuota("b", 0, 10)).addPendingPodPerGroup(amountByGroup{"a": 3, "b": 10})
	for _, name := range []string{"x", "y", "z"} {
		require.Equal(t, quota.OverLimit, c.Admit(c.addPod(name, "a", "7Ei")).Code)
	}
	c.requireRuntimeQuotas(amountByGroup{"a": 5, "b": 5})
	c.RemovePod("x")
	c.RemovePod("y")
	c.RemovePod("z")
	c.requireRuntimeQuotas(amountByGroup{"a": 3, "b": 7})
}

func TestStatusAnnotationFormatIsStable(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=8 memory=8Gi", newQuota("a", "cpu=2 memory=0", "cpu=4 memory=4Gi", withoutLending))
	c.addPod("p", "a", "cpu=500m memory=1Gi", setBound, setNonPreemptible)
	c.addPod("q", "a", "cpu=1 gpu=1", setNonPreemptible)
	require.Equal(t, map[string]string{
		"quota.scheduling.koordinator.sh/runtime":                 `{"cpu":"2","memory":"1Gi"}`,
		"quota.scheduling.koordinator.sh/request":                 `{"cpu":"2","memory":"1Gi"}`,
		"quota.scheduling.koordinator.sh/child-request":           `{"cpu":"1500m","memory":"1Gi"}`,
		"quota.scheduling.koordinator.sh/non-preemptible-request": `{"cpu":"1500m","memory":"1Gi"}`,
		"quota.scheduling.koordinator.sh/non-preemptible-used":    `{"cpu":"500m","memory":"1Gi"}`,
	}, c.getStatus("a").Annotations())
}

func TestGatedPodsAreNotDemand(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 4, 8), newQuota("b", 4, 8)).addPendingPodPerGroup(amountByGroup{"b": 8})
	require.Zero(t, c.Admit(c.addPod("p", "a", 4, setGated)), "a gated pod is not rejected for its own missing demand")
	c.requireRuntimeQuotas(amountByGroup{"a": 0, "b": 8})
	c.addPod("p", "a", 4)
	c.requireRuntimeQuotas(amountByGroup{"a": 4, "b": 4})
}

func TestUnschedulableNodeAddsOnlyItsUsage(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 8, newQuota("a", 0, 99)).setNode("other", 4)
	c.addPod("p", "a", 3, setBound)
	cordoned := newNode("node", 8)
	cordoned.Spec.Unschedulable = true
	require.NoError(t, c.SetNode(cordoned))
	c.requireRuntimeQuotas(amountByGroup{quota.RootGroup: 7})
	c.RemovePod("p")
	c.requireRuntimeQuotas(amountByGroup{quota.RootGroup: 4})
	c.setNode("node", 8).requireRuntimeQuotas(amountByGroup{quota.RootGroup: 12})
}

package quota_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/quota"
)

func newThreeLevelLedger(t *testing.T) testLedger {
	c := newTestLedger(t, ledgerArgs{}, 20, newQuota("A", 4, 9, asParent), newQuota("B", 4, 9, asParent, withParent("A")),
		newQuota("x", 3, 9, withParent("B"), withAnnotation(quota.AnnotationNamespaces, `["taken"]`)))
	c.addPod("p", "x", 2, setBound)
	return c
}

func (c testLedger) snapshotStatuses(groups ...string) map[string]quota.Status {
	statusByGroup := map[string]quota.Status{}
	for _, name := range groups {
		statusByGroup[name], _ = c.Status(name)
	}
	return statusByGroup
}

func TestInvalidQuotasAreRejected(t *testing.T) {
	var tooManyResources string
	for i := range quota.MaxResources + 1 {
		tooManyResources += fmt.Sprintf("r%d=1 ", i)
	}
	for expectedError, q := range map[string]*quota.ElasticQuota{
		"spec.min[gpu]: Invalid value: must not be negative": newQuota("x", -1, 9),
		"spec.max[gpu]: Invalid value: must not be negative": newQuota("x", "", -9),
		"spec.max[gpu]: Invalid value: is too large":         newQuota("x", 0, "1e30"),
		"spec.min[cpu]: Invalid value: is too large":         newQuota("x", "cpu=10P", "cpu=10P"),
		"above max, which is 2":                              newQuota("x", 3, 2),
		"spec.max[cpu]: Required value":                      newQuota("x", "cpu=0", 2),
		"spec: Too many: 257":                                newQuota("x", "", tooManyResources),
		"metadata.name: Required":                            newQuota("", 0, 1),
		"shared-weight][gpu]: Invalid":                       newQuota("x", 0, 1, withWeight(-1)),
		`shared-weight]: Invalid value: "{oops"`:             newQuota("x", 0, 1, withAnnotation(quota.AnnotationSharedWeight, "{oops")),
		"too large an exponent":                              newQuota("x", 0, 1, withAnnotation(quota.AnnotationSharedWeight, `{"gpu": "1e-999999999"}`)),
		`lending-limit]: Invalid value: "3"`:                 newQuota("x", 0, 1, withAnnotation(quota.AnnotationLendingLimit, "3")),
		`namespaces]: Invalid value: "a,b"`:                  newQuota("x", 0, 1, withAnnotation(quota.AnnotationNamespaces, "a,b")),
		`resource-keys]: Invalid value: "cpu"`:               newQuota("x", 0, 1, withAnnotation(quota.AnnotationStrictKeys, "cpu")),
		"is-root]: Required":                                 newQuota("new", 0, 1, withLabel(quota.LabelTreeID, "t")),
		"total-resource]: Required":                          newQuota("new", 0, 1, withLabel(quota.LabelTreeID, "t"), withLabel(quota.LabelIsRoot, "true")),
		`"B": the parents form a cycle`:                      newQuota("A", 4, 9, asParent, withParent("B")),
		`"new": the parents form a cycle`:                    newQuota("new", 0, 9, asParent, withParent("new")),
		`"absent": no such quota`:                            newQuota("x", 0, 9, withParent("absent")),
		"lacks the label":                                    newQuota("new", 0, 9, withParent("x")),
		"the group has children":                             newQuota("B", 4, 9, withParent("A")),
		`already listed by "x"`:                              newQuota("new", 0, 9, withAnnotation(quota.AnnotationNamespaces, `["taken"]`)),
		`children of "B" would sum to 5, above`:              newQuota("new", 2, 9, withParent("B")),
		`children of "B" would sum to 3, above`:              newQuota("B", 2, 9, asParent, withParent("A")),
		`"new" must list the same resources`:                 newQuota("new", "", "cpu=1", withParent("B")),
		`"B" must list the same resources`:                   newQuota("A", 4, "gpu=9 cpu=1", asParent),
		`in the min of "B" but not of its parent "A"`:        newQuota("A", "", 9, asParent),
		"must have the tree of its parent":                   newQuota("new", 0, 9, withParent("B"), withLabel(quota.LabelTreeID, "t")),
	} {
		t.Run(expectedError, func(t *testing.T) {
			c := newThreeLevelLedger(t)
			before := c.snapshotStatuses("A", "B", "x", "new", quota.RootGroup)
			require.ErrorContains(t, c.Validate(q), expectedError)
			err := c.SetQuota(q)
			require.ErrorContains(t, err, expectedError)
			require.ErrorContains(t, err, fmt.Sprintf("ElasticQuota %q", q.Name))
			require.Equal(t, before, c.snapshotStatuses("A", "B", "x", "new", quota.RootGroup))
		})
	}
}

func TestAChildsMinKeysAreAmongItsParents(t *testing.T) { // koordinator#1660
	c := newTestLedger(t, ledgerArgs{}, 9, newQuota("P", "cpu=10", "cpu=10 gpu=4", asParent))
	require.ErrorContains(t, c.SetQuota(newQuota("x", "cpu=1 gpu=1", "cpu=10 gpu=4", withParent("P"))), "spec.min[gpu]: Forbidden")
}

func TestOvercommittedForceUpdatedAndUnlimitedQuotasAreAccepted(t *testing.T) {
	newThreeLevelLedger(t).setQuotas(
		newQuota("huge", 1000, 1000), newQuota("wide", 0, 99, withParent("B")),
		newQuota("forced", 9, 9, withParent("B"), withLabel(quota.LabelAllowForceUpdate, "true")),
		newQuota("unlimited", "", "cpu=1844674407370955161"),
	)
}

func TestInvalidPodsAndNodesAreRejected(t *testing.T) {
	c := newThreeLevelLedger(t)
	before := c.snapshotStatuses("x", quota.RootGroup)
	require.ErrorContains(t, c.SetPod(newPod("p", "x", -1)), `"work/p"`)
	require.ErrorContains(t, c.SetPod(newPod("p", "x", "cpu=1e18")), "cpu")
	require.ErrorContains(t, c.SetPod(newPod("p", "x", 1, func(p *corev1.Pod) { p.UID = "" })), "metadata.uid")
	require.ErrorContains(t, c.SetNode(newNode("node", -1)), "status.allocatable[gpu]")
	require.Equal(t, before, c.snapshotStatuses("x", quota.RootGroup))
}

func TestInvalidArgumentsAreRejected(t *testing.T) {
	for _, a := range []ledgerArgs{{RevokePodInterval: &metav1.Duration{}}, {DelayEvictTime: &metav1.Duration{Duration: -1}}, {SystemQuotaGroupMax: parseResources(-1)}} {
		_, err := quota.NewLedger(a)
		require.Error(t, err)
	}
}

func TestDepthIsLimited(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9, newQuota("1", 0, 9, asParent), newQuota("top", 0, 9, asParent))
	for depth := 2; depth <= quota.MaxDepth; depth++ {
		c.setQuotas(newQuota(fmt.Sprint(depth), 0, 9, asParent, withParent(fmt.Sprint(depth-1))))
	}
	c.setQuotas(newQuota("leaf", 0, 9, withParent(fmt.Sprint(quota.MaxDepth-1)))).addPendingPodPerGroup(amountByGroup{"leaf": 4}).requireRuntimeQuotas(amountByGroup{"leaf": 4})
	require.ErrorContains(t, c.SetQuota(newQuota("deeper", 0, 9, withParent(fmt.Sprint(quota.MaxDepth)))), "32 groups deep")
	require.ErrorContains(t, c.SetQuota(newQuota("1", 0, 9, asParent, withParent("top"))), "32 groups deep")
}

func TestChildQuotaMayBeSetBeforeItsParent(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9).addPendingPodPerGroup(amountByGroup{"x": 3})
	require.ErrorIs(t, c.SetQuota(newQuota("x", 1, 9, withParent("P"))), quota.ErrConflict)
	require.ErrorContains(t, c.Conflicts(), "no such quota")
	c.setQuotas(newQuota("P", 1, 9, asParent)).requireRuntimeQuotas(amountByGroup{"x": 3})
	require.NoError(t, c.Conflicts())

	c.RemoveQuota("quotas", "P")
	require.ErrorIs(t, c.Conflicts(), quota.ErrConflict)
	c.setQuotas(newQuota("P", 1, 9, asParent)).requireRuntimeQuotas(amountByGroup{"x": 3})
}

func TestANameIsUniqueAcrossNamespaces(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9, newQuota("a", 0, 1)).addPendingPodPerGroup(amountByGroup{"a": 9})
	duplicate := newQuota("a", 0, 2, func(q *quota.ElasticQuota) { q.Namespace = "other" })
	require.ErrorContains(t, c.SetQuota(duplicate), `already used in namespace "quotas"`)
	c.RemoveQuota("other", "a")
	require.NoError(t, c.Conflicts())
	c.requireRuntimeQuotas(amountByGroup{"a": 1})

	require.ErrorIs(t, c.SetQuota(duplicate), quota.ErrConflict)
	require.ErrorIs(t, c.Conflicts(), quota.ErrConflict)
	c.RemoveQuota("quotas", "a")
	require.NoError(t, c.Conflicts())
	c.requireRuntimeQuotas(amountByGroup{"a": 2})
}

func TestCycleOfNewQuotasIsReportedInError(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9)
	require.Error(t, c.SetQuota(newQuota("a", 0, 9, asParent, withParent("b"))))
	require.ErrorContains(t, c.SetQuota(newQuota("b", 0, 9, asParent, withParent("a"))), "cycle")
}

func TestEditsThatAreOnlyValidTogether(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "gpu=9 cpu=9", newQuota("P", 0, 9, asParent), newQuota("x", 0, 9, withParent("P")))
	c.addPod("p", "x", "gpu=1 cpu=2", setBound)
	require.ErrorIs(t, c.SetQuota(newQuota("P", 0, "gpu=9 cpu=9", asParent)), quota.ErrConflict)
	c.setQuotas(newQuota("x", 0, "gpu=9 cpu=9", withParent("P")))
	require.NoError(t, c.Conflicts())
	used := c.getStatus("P").Used
	require.Equal(t, "2", used.Cpu().String())
}

func TestValidateRejectsForbiddenUpdatesAndRemovals(t *testing.T) {
	c := newThreeLevelLedger(t).setQuotas(newQuota("idle", 0, 9))
	maxBelowUsedQuota := newQuota("idle", 0, 1, withAnnotation(quota.AnnotationStrictKeys, `["gpu"]`))
	maxBelowUsedQuota.Status.Used = parseResources(2)
	for expectedError, q := range map[string]*quota.ElasticQuota{
		"the group has pods":            newQuota("x", 3, 9, withParent("B"), asParent),
		"below status.used, which is 2": maxBelowUsedQuota,
		"spec: Forbidden":               newQuota(quota.SystemGroup, "", 1),
		"cannot be edited":              newQuota(quota.RootGroup, "", 1),
		`already used in namespace`:     newQuota("idle", 0, 9, func(q *quota.ElasticQuota) { q.Namespace = "other" }),
		"cannot be changed": newQuota("idle", 0, 9, withLabel(quota.LabelTreeID, "t"), withLabel(quota.LabelIsRoot, "true"),
			withAnnotation(quota.AnnotationTotalResource, "{}")),
	} {
		require.ErrorContains(t, c.Validate(q), expectedError)
	}
	for _, q := range append(c.Builtins(), newQuota("idle", 0, 9, asParent), newQuota(quota.DefaultGroup, "", 1)) {
		require.NoError(t, c.Validate(q))
	}
	for name, expectedError := range map[string]string{"B": "children", "x": "pods name it", quota.DefaultGroup: "built in"} {
		require.ErrorContains(t, c.ValidateRemoval("quotas", name), expectedError)
	}
	require.NoError(t, c.ValidateRemoval("quotas", "idle"))
}

func TestBuiltInObjects(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{QuotaGroupNamespace: "here", DefaultQuotaGroupMax: parseResources(5)}, 9)
	p := c.addPod("p", "", 3)
	require.Len(t, c.Builtins(), 3)
	require.Equal(t, "here", c.Builtins()[0].Namespace)
	require.True(t, c.setQuotas(c.Builtins()...).setQuotas(newQuota(quota.DefaultGroup, "", 2)).Admit(p).Refused())
	c.RemoveQuota("quotas", quota.DefaultGroup)
	require.False(t, c.Admit(p).Refused())
}

func FuzzAnnotations(f *testing.F) {
	f.Add(`{"gpu": "3"}`, `{"gpu": 1}`, `["work"]`)
	f.Add(`{"gpu": "9223372036854775807"}`, `{"gpu": "1e40"}`, `null`)
	f.Add(`{"gpu": null}`, `{"cpu": "-1"}`, `["", "a", "a"]`)
	f.Fuzz(func(t *testing.T, weights, lending, namespaces string) {
		c := newTestLedger(t, ledgerArgs{}, 10, newQuota("b", 4, 10)).addPendingPodPerGroup(amountByGroup{"a": 10, "b": 10})
		err := c.SetQuota(newQuota("a", 4, 10, withAnnotation(quota.AnnotationSharedWeight, weights),
			withAnnotation(quota.AnnotationLendingLimit, lending), withAnnotation(quota.AnnotationNamespaces, namespaces)))
		if err != nil {
			c.requireRuntimeQuotas(amountByGroup{"b": 10})
			return
		}
		a, b := countGPUs(c.getStatus("a").Runtime), countGPUs(c.getStatus("b").Runtime)
		require.True(t, a >= 4 && b >= 4 && a+b == 10, "runtimes %d and %d", a, b)
	})
}

func TestEditCostIsIndependentOfTreeSizeDuringConflicts(t *testing.T) {
	countAllocations := func(groupCount int) float64 {
		c := newTestLedger(t, ledgerArgs{}, 100, newQuota("parent", 10, 100, asParent), newQuota("a", 1, 100, withParent("parent")), newQuota("b", 1, 100, withParent("parent")))
		for i := range groupCount {
			c.setQuotas(newQuota(fmt.Sprint("g", i), 0, 10))
		}
		require.ErrorIs(t, c.SetQuota(newQuota("a", 50, 100, withParent("parent"))), quota.ErrConflict)
		require.ErrorIs(t, c.SetQuota(newQuota("b", 50, 100, withParent("parent"))), quota.ErrConflict)
		versions, i := quotaList{newQuota("g0", 0, 11), newQuota("g0", 0, 12)}, 0
		return testing.AllocsPerRun(10, func() { c.setQuotas(versions[i%2]); i++ })
	}
	require.Less(t, countAllocations(1000), 1.5*countAllocations(10))
}
